"""Argument handling that the functions which run a learner share."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from alansim.errors import InputError
from alansim.experiments.learner_config import (
    LearnerLike,
    attach_saved_learner,
    check_parameters,
    resolve_learner,
    split_overrides,
)
from alansim.experiments.store import DirectoryStore, require_writable
from alansim.plugins import ENTRY_POINT_GROUP, Plugin, PluginLike
from alansim.scenario.document import convert_to_builtins, dump_yaml
from alansim.scenario.scenario import Scenario
from alansim.simulation.loading import ScenarioLike, load
from learners import Learner, Sees, registry, user_code

OptionalPath = str | Path | None


def load_with_learners(
    scenario: ScenarioLike,
    learners: Sequence[LearnerLike | None],
    overrides: Mapping[str, Any],
    plugins: Sequence[PluginLike],
    load_path: OptionalPath,
    frozen: bool,
) -> tuple[Scenario, list[registry.LearnerSpec]]:
    """Load the scenario and the learners, applying `overrides` and the learner at `load_path`."""
    if frozen and not load_path:
        raise InputError("--frozen requires --load-learner.")
    loaded_scenario, parameters = (
        load(scenario, overrides, plugins=plugins),
        split_overrides(overrides)[1],
    )
    if load_path:
        loaded_scenario = attach_saved_learner(loaded_scenario, load_path, frozen, parameters)
    specs = [resolve_learner(loaded_scenario, learner, parameters) for learner in learners]
    check_parameters(specs, parameters)
    return loaded_scenario, specs


def check_save_path(spec: registry.LearnerSpec, file: Path, out: OptionalPath) -> None:
    """Raise InputError unless `spec` can be saved to `file` without overwriting a result file."""
    if spec.sees is not Sees.NOTHING and spec.learner.state is Learner.state:
        raise InputError(f"{spec.name} has nothing to save. Implement `state` and `load_state`.")
    if file.exists():
        raise InputError("the file exists already. Pass a new path to --save-learner.", file=file)
    output_directory = out and DirectoryStore(out).path.resolve()
    has_results_suffix = file.suffix in (".csv", ".html", ".json", ".parquet", ".png", ".yaml")
    if output_directory == file.resolve() or (
        output_directory == file.resolve().parent and has_results_suffix
    ):
        message = (
            "this --save-learner path conflicts with the results. Use the suffix .safetensors."
        )
        raise InputError(message, file=file)
    require_writable(file.parent)


def format_command_line(
    kind: str,
    scenario: ScenarioLike | list[str | Path],
    specs: list[registry.LearnerSpec],
    plugins: Collection[Plugin],
    overrides: Mapping[str, Any] | None,
    load_path: OptionalPath,
    frozen: bool,
    extra_arguments: Sequence[str] = (),
) -> str:
    """Return the command line that reproduces a run or study.

    A scenario that was built in Python is referenced as the results' `scenario.yaml`.
    """
    arguments = ["alansim", kind]
    if isinstance(scenario, str | Path | list):
        arguments += map(str, scenario if isinstance(scenario, list) else [scenario])
        for key, value in (overrides or {}).items():
            arguments += ["--set", f"{key}={format_flow_values([convert_to_builtins(value)])}"]
        arguments += ["--load-learner", str(load_path)] * bool(load_path) + ["--frozen"] * frozen
    else:
        arguments.append("scenario.yaml")
    for spec in specs:
        arguments += ["-l", spec.name]
    for path in dict.fromkeys(Path(plugin.file.path) for plugin in plugins if plugin.file):
        is_below_cwd = path.is_relative_to(Path.cwd())
        arguments += ["--plugin", str(path.relative_to(Path.cwd()) if is_below_cwd else path)]
    notes = []
    if any(not spec.plugin and spec.target not in registry.get_entry_points() for spec in specs):
        notes.append("pass each Python class as FILE.py:Class")
    if any(
        not plugin.file and plugin.name not in user_code.find_entry_points(ENTRY_POINT_GROUP)
        for plugin in plugins
    ):
        notes.append("pass each Python function in a --plugin FILE.py")
    return "  # ".join([shlex.join([*arguments, *extra_arguments]), *notes])


def format_flow_values(values: list[Any]) -> str:
    """Format `values` as comma-separated YAML flow values, as `--vary` accepts them."""
    return " ".join(dump_yaml(values, flow=True).split())[1:-1]
