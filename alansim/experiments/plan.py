"""The runs of a comparison or sweep: values × learners × seeds, in a fixed order."""

import functools
import hashlib
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from alansim.errors import InputError
from alansim.experiments import provenance
from alansim.experiments.learner_config import (
    apply_parameters,
    check_learner_compatibility,
    check_parameters,
    check_saved_is_used,
    split_overrides,
)
from alansim.experiments.scenario_warnings import collect_warnings
from alansim.plugins import Plugin, hash_plugins, list_plugins, resolve_plugins
from alansim.scenario.document import convert_to_builtins, dump_yaml
from alansim.scenario.scenario import Scenario, rebase_paths
from alansim.simulation.loading import load
from alansim.user_state import hash_state
from alansim.version import __version__
from learners import registry
from learners.registry import LearnerSpec

MAX_RUNS = 100_000


class RunTask(NamedTuple):
    """One run: indices into `StudyPlan.variants` and `StudyPlan.specs`, and a seed."""

    variant: int
    learner: int
    seed: int


class StudyPlan:
    """Enumerates a study's runs, and validates every combination of values before the first run.

    `specs` is `compared_specs` plus the oracle, which regret requires. A variant is one combination
    of the values in `vary`, and `varied` has those values formatted for tables.
    """

    def __init__(
        self,
        scenario: Scenario,
        specs: Sequence[LearnerSpec],
        seeds: range,
        vary: Mapping[str, Sequence[Any]],
        train_seeds: int,
    ) -> None:
        self.base_scenario, self.seeds, self.train_seeds = scenario, seeds, train_seeds
        self.vary = {
            key: [convert_to_builtins(value) for value in values] for key, values in vary.items()
        }
        self._numeric_keys = {
            key for key, values in self.vary.items() if set(map(type, values)) <= {int, float}
        }
        self.varied = {
            key: [self.format_value(key, value) for value in self.vary[key]] for key in vary
        }
        self.compared_specs = list(specs)
        names = [spec.name for spec in specs]
        self.specs = [*specs] if "oracle" in names else [*specs, registry.find("oracle")]
        self.oracle_index = [spec.name for spec in self.specs].index("oracle")
        self._validate_plan()
        combinations = itertools.product(*self.vary.values())
        self.variants = [dict(zip(self.vary, values, strict=True)) for values in combinations]
        # A variant with a trace can be large, so the cache is then small.
        self.get_scenario = functools.lru_cache(4 if scenario.trace else 1024)(self._load_variant)
        self.input_hashes: dict[str, str] = {}
        self.warnings: dict[str, None] = {}
        self.plugins: dict[str, Plugin] = {}
        self.request_count = 0
        for variant in range(len(self.variants)):
            variant_scenario = self.get_scenario(variant)
            check_saved_is_used(variant_scenario, specs)
            if variant_scenario.settings.saved_learner:
                self._reject_varied_edges()
            self.warnings |= dict.fromkeys(collect_warnings(variant_scenario))
            self.request_count += variant_scenario.n_requests * len(self.specs) * len(seeds)
            for key, digest in variant_scenario.file_hashes.items():
                if self.input_hashes.setdefault(key, digest) != digest:
                    self.input_hashes[f"{key} at {self.get_varied_columns(variant)}"] = digest
            self.plugins |= {
                str(plugin): plugin for plugin in list_plugins(variant_scenario.plugins)
            }
            check_learner_compatibility(
                variant_scenario,
                [self.get_spec(variant, index) for index in range(len(self.specs))],
            )

    def __len__(self) -> int:
        return math.prod(map(len, self.vary.values())) * len(self.specs) * len(self.seeds)

    def iter_tasks(self) -> Iterator[RunTask]:
        ranges = range(len(self.variants)), range(len(self.specs)), self.seeds
        return itertools.starmap(RunTask, itertools.product(*ranges))

    def get_spec(self, variant: int, learner_index: int) -> LearnerSpec:
        """Return the learner's spec with the variant's parameters, and its name unchanged."""
        spec, parameters = self.specs[learner_index], split_overrides(self.variants[variant])[1]
        return replace(apply_parameters(spec, parameters), name=spec.name)

    def describe_addition(self, learner_index: int) -> str | None:
        """Describe alansim's addition to the published method, which may differ by variant."""
        settings_by_addition: dict[str | None, dict[str, None]] = {}
        for variant in range(len(self.variants)):
            parameters = split_overrides(self.get_varied_columns(variant))[1]
            values = [f"learner.{name} = {value}" for name, value in parameters.items()]
            addition = self.get_spec(variant, learner_index).addition
            settings_by_addition.setdefault(addition, {})[", ".join(values)] = None
        if len(settings_by_addition) == 1:
            return next(iter(settings_by_addition))
        return "; ".join(
            f"{addition} at {' or '.join(settings)}"
            for addition, settings in settings_by_addition.items()
            if addition
        )

    def get_train_seed(self, task: RunTask) -> int | None:
        """Return the training seed, assigned round-robin, or None if there is no training."""
        if not self.specs[task.learner].has_prepare:
            return None
        return 1 + (task.seed - self.seeds.start) % self.train_seeds

    def get_varied_columns(self, variant: int) -> dict[str, Any]:
        """Return the variant's values, formatted for tables."""
        return {key: self.format_value(key, value) for key, value in self.variants[variant].items()}

    def format_value(self, key: str, value: Any) -> Any:
        if key in self._numeric_keys or (value and isinstance(value, str)):
            return value
        return " ".join(dump_yaml([value], flow=True).split())[1:-1]

    def compute_fingerprint(self) -> dict[str, Any]:
        """Hash everything that must be unchanged for `--resume`. The keys appear in errors."""
        scenario = self.base_scenario
        data = json.dumps(
            rebase_paths(scenario.document.data, scenario.directory, scenario.directory)
        )
        descriptions = {spec.name: provenance.describe_learner(spec) for spec in self.specs}
        parts: dict[str, Any] = {
            "the scenario": data,
            "the list of learners": list(descriptions),
            "the seeds": [self.seeds.start, self.seeds.stop, self.train_seeds],
            "what is varied": self.vary,
            "an input file": self.input_hashes,
            "alansim's version": __version__,
            **{f"the source of {name}": description for name, description in descriptions.items()},
            **{f"the state of {spec.name}": hash_state(spec.learner) for spec in self.specs},
        }
        if self.plugins:
            parts["a plugin"] = provenance.describe_plugins(
                plugin for _, plugin in sorted(self.plugins.items())
            )
            parts["a plugin's state"] = hash_plugins(resolve_plugins({}, self.plugins.values()))
        return {
            label: hashlib.sha256(json.dumps(part, default=repr).encode()).hexdigest()
            for label, part in parts.items()
        }

    def _load_variant(self, variant: int) -> Scenario:
        return load(self.base_scenario, split_overrides(self.variants[variant])[0])

    def _reject_varied_edges(self) -> None:
        for key in self.vary:
            if key == "encoding" or key.startswith("encoding.edges"):
                message = "a loaded learner keeps its saved edges. Sweep without loading it."
                raise InputError(message, (key,))

    def _validate_plan(self) -> None:
        names = [spec.name for spec in self.compared_specs]
        if not names:
            raise InputError("learners must not be empty.")
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"learners lists {repeated[0]} twice. Remove one.")
        if not self.seeds or self.seeds.start < 0:
            raise InputError(
                "seeds must be >= 1 and first_seed >= 0, got "
                f"seeds={self.seeds.stop - self.seeds.start} and first_seed={self.seeds.start}."
            )
        if not 1 <= self.train_seeds <= len(self.seeds):
            raise InputError(
                f"train_seeds must be between 1 and seeds ({len(self.seeds)}), "
                f"got {self.train_seeds}."
            )
        parameters = split_overrides(self.vary)[1]
        check_parameters(self.compared_specs, parameters)
        for spec, name in itertools.product(self.compared_specs, parameters):
            if name in spec.explicit_parameters:
                message = f"{spec.name} already sets this parameter, so it cannot be varied."
                raise InputError(message, ("learner", name))
        for key, values in self.varied.items():
            if key in ("seed", "learner", "learner.name"):
                option = "--seeds" if key == "seed" else "-l once per learner"
                raise InputError(f"this key cannot be in --vary. Use {option}.", (key,))
            if key == "feedback":
                message = "this key conflicts with a result column. Vary one of its nested keys."
                raise InputError(message, (key,))
            if nested_keys := [
                other for other in self.vary if other.startswith((f"{key}.", f"{key}["))
            ]:
                raise InputError(
                    f"this key contains {nested_keys[0]}. Vary only one of them.", (key,)
                )
            if not values or len(set(values)) < len(values):
                raise InputError(f"expected one or more distinct values, got {values}.", (key,))
        if (run_count := self.__len__()) > MAX_RUNS:
            raise InputError(
                f"a study may have at most {MAX_RUNS:,} runs, got {run_count:,}. Split it."
            )
