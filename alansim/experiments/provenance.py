"""The metadata for reproducing a study: versions, parameters and hashes."""

import ast
import contextlib
import functools
import hashlib
import importlib.metadata
import inspect
import json
import marshal
import platform
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import learners
from alansim.errors import InputError
from alansim.experiments.learner_config import describe_initial_state
from alansim.experiments.recovery import group_scripted_changes
from alansim.experiments.scenario_warnings import collect_warnings
from alansim.experiments.store import Store
from alansim.plugins import Plugin, list_plugins
from alansim.scenario.document import dump_yaml
from alansim.scenario.scenario import Scenario, get_content_addressed_data, rebase_paths
from alansim.user_state import hash_state
from alansim.version import __version__
from learners.registry import LearnerSpec
from learners.user_code import SourceFile

FORMAT_VERSION = 1
PROVENANCE_FILE = "provenance.json"

_PACKAGES = ("numpy", "scipy", "simpy", "numba", "pyarrow", "networkx", "topohub", "torch")


def build_provenance(
    kind: str, scenario: Scenario, specs: Sequence[LearnerSpec], command: str
) -> dict[str, Any]:
    settings = scenario.settings
    return {
        "format": FORMAT_VERSION,
        "kind": kind,
        "scenario": scenario.name,
        "command": command,
        "versions": dict(_get_versions()),
        "learners": {
            spec.name: describe_learner(spec)
            | {"start": describe_initial_state(scenario, spec) or _describe_training(spec)}
            for spec in specs
        },
        "plugins_sha256": describe_plugins(list_plugins(scenario.plugins)),
        "script_plugins_sha256": hash_script_plugins(scenario),
        "oracle": "oracle",
        "world_sha256": hash_environment(scenario),
        "cautions": collect_warnings(scenario),
        "inputs": scenario.file_hashes,
        "change_times_s": {
            str(number): time
            for number, (_, time) in enumerate(group_scripted_changes(scenario), 1)
            if time
        },
        "mean_execution_s": {
            name: proxylet.execution_time.mean for name, proxylet in settings.proxylets.items()
        },
    }


def uses_idle_oracle(provenance: Mapping[str, Any]) -> bool:
    """Return whether the results use release 0.1's oracle, which is now `idle-oracle`."""
    return "oracle" not in provenance


def hash_environment(scenario: Scenario) -> str:
    """Hash the simulated environment, independently of the learner and of file locations."""
    data = get_content_addressed_data(scenario)
    for key in ("version", "learner", "saved_learner"):
        data.pop(key, None)
    data["seed"] = scenario.settings.seed
    if scenario.settings.version > 1:  # Format 1 has another default, and its digests are stored.
        data["decide_every"] = scenario.settings.decide_every
    return hashlib.sha256(json.dumps(sorted(data.items()), default=repr).encode()).hexdigest()


def describe_learner(spec: LearnerSpec) -> dict[str, Any]:
    return {
        "sees": spec.sees.value,
        "parameters": spec.parameters,
        "source": spec.learner.source,
        "addition": spec.addition,
        "source_sha256": _hash_source(spec.learner, spec.plugin.file if spec.plugin else None),
    }


def describe_plugins(plugins: Iterable[Plugin]) -> dict[str, dict[str, str]]:
    """Return the hash of each plugin's source, by kind and name."""
    hashes: dict[str, dict[str, str]] = {}
    for plugin in plugins:
        hashes.setdefault(plugin.kind, {})[plugin.name] = _hash_source(plugin.function, plugin.file)
    return hashes


def hash_script_plugins(scenario: Scenario) -> dict[str, str]:
    """Hash each plugin of a script or notebook with its variables, which its source omits."""
    plugins = (
        plugin
        for plugin in list_plugins(scenario.plugins)
        if plugin.function.__module__ == "__main__"
    )
    return {str(plugin): hash_state(plugin.function) for plugin in plugins}


def read_provenance(store: Store, name: str = PROVENANCE_FILE) -> dict[str, Any]:
    content = store.read_json(name)
    version = content.get("format") if isinstance(content, dict) else None
    file = (store.path or Path()) / name
    if not isinstance(version, int):
        message = f"format must be an integer, got {version!r}. Expected alansim's results."
        raise InputError(message, file=file)
    if version > FORMAT_VERSION:
        message = f"format must be <= {FORMAT_VERSION}, got {version}. Upgrade alansim."
        raise InputError(message, file=file)
    return dict(content)


def write_scenario(store: Store, scenario: Scenario, **resolved: Any) -> None:
    data = {"version": scenario.settings.version, **scenario.document.data, **resolved}
    store.write(
        "scenario.yaml", dump_yaml(rebase_paths(data, scenario.directory, store.path)).encode()
    )


def _describe_training(spec: LearnerSpec) -> str | None:
    return f"trained on {spec.learner.trained_on}" if spec.learner.trained_on else None


def _hash_source(code: Any, source: SourceFile | None) -> str:
    """Hash `source` and its local imports, or else the package that defines `code`."""
    if source:
        local_imports = _read_local_imports(source.source, Path(source.path).parent, {})
        return hashlib.sha256(b"".join([source.source, *local_imports.values()])).hexdigest()
    module = sys.modules.get(code.__module__)
    file = getattr(module, "__file__", None)
    digest = hashlib.sha256()
    if module and file and Path(file).is_file():
        is_in_package = module.__package__ and Path(file).parent != Path(learners.__file__).parent
        for path in sorted(Path(file).parent.glob("*.py")) if is_in_package else [Path(file)]:
            digest.update(path.read_bytes())
    else:  # A notebook's code has no file.
        methods = [method for _, method in inspect.getmembers(code, inspect.isfunction)]
        for function in [code] if inspect.isfunction(code) else methods:
            compiled = function.__code__
            digest.update(marshal.dumps((compiled.co_code, repr(compiled.co_consts))))
    return digest.hexdigest()


def _read_local_imports(
    source: bytes, directory: Path, sources: dict[Path, bytes]
) -> dict[Path, bytes]:
    """Add the modules in `directory` that `source` imports, transitively, to `sources`."""
    for node in ast.walk(ast.parse(source)):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        names += [node.module] if isinstance(node, ast.ImportFrom) and node.module else []
        for package_name in (name.partition(".")[0] for name in names):
            for path in sorted(
                [*directory.glob(f"{package_name}.py"), *directory.glob(f"{package_name}/**/*.py")]
            ):
                if path not in sources:
                    sources[path] = path.read_bytes()
                    with contextlib.suppress(SyntaxError):
                        _read_local_imports(sources[path], directory, sources)
    return sources


@functools.cache
def _get_versions() -> dict[str, str]:
    versions = {"alansim": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        for distribution in importlib.metadata.distributions(name=package):
            versions.setdefault(package, distribution.version)
    return versions
