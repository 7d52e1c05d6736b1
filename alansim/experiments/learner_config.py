"""Resolves a run's learner from the arguments, the scenario or a saved learner."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from alansim.errors import InputError
from alansim.experiments.saved_learner import SavedLearner
from alansim.scenario.document import convert_to_builtins
from alansim.scenario.scenario import Scenario
from alansim.simulation.loading import load
from alansim.simulation.problem import build_problem
from alansim.workload.encoder import Encoder
from learners import Learner, registry
from learners.parameters import LearnerSpecError, format_suggestion
from learners.registry import LearnerSpec

LearnerLike = str | type[Learner] | LearnerSpec


def split_overrides(overrides: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split `overrides` into scenario keys and learner parameters (`learner.PARAMETER`)."""
    scenario_overrides, parameters = {}, {}
    for key, value in overrides.items():
        if key.startswith("learner.") and key != "learner.name":
            parameters[key.removeprefix("learner.")] = convert_to_builtins(value)
        else:
            scenario_overrides[key] = value
    return scenario_overrides, parameters


def apply_parameters(spec: LearnerSpec, parameters: Mapping[str, Any]) -> LearnerSpec:
    """Return `spec` with the `parameters` that it accepts. Raise InputError for a bad value."""
    applicable = {name: value for name, value in parameters.items() if name in spec.parameters}
    try:
        return spec.with_parameters(applicable) if applicable else spec
    except LearnerSpecError as error:
        raise InputError(str(error)) from None


def check_parameters(specs: Sequence[LearnerSpec], names: Iterable[str]) -> None:
    """Raise InputError if `names` includes a parameter that none of `specs` accepts."""
    known_names = sorted({name for spec in specs for name in spec.parameters})
    for name in names:
        if name not in known_names:
            feedback_levels = ", ".join(
                f"{spec.name} sees only {spec.sees.value}" for spec in specs
            )
            hint = (
                f"{feedback_levels}."
                if name == "feedback"
                else format_suggestion(name, known_names)
            )
            message = f"none of the learners has this parameter. {hint}"
            raise InputError(message, ("learner", name))


def read_saved_learner(scenario: Scenario) -> SavedLearner | None:
    if not (saved_config := scenario.settings.saved_learner):
        return None
    with scenario.document.locate_errors():
        saved = SavedLearner.read(scenario.directory / Path(saved_config.file).expanduser())
        saved.check_compatibility(scenario)
    return saved


def attach_saved_learner(
    scenario: Scenario, file: Path | str, frozen: bool, parameters: Mapping[str, Any]
) -> Scenario:
    """Return `scenario` with its learner replaced by the one in `file`, with `parameters`."""
    path = Path(file).expanduser().resolve()
    target = registry.parse_expression(SavedLearner.read(path).learner)[0]
    learner = {"name": target, **parameters} if parameters else target
    return load(
        scenario, {"saved_learner": {"file": str(path), "frozen": frozen}, "learner": learner}
    )


def describe_initial_state(scenario: Scenario, spec: LearnerSpec) -> str | None:
    """Return the label for a loaded learner in tables and legends, or None if it is not loaded."""
    saved_config, saved = scenario.settings.saved_learner, read_saved_learner(scenario)
    if saved_config and saved and matches_saved_learner(saved, spec):
        return "loaded and frozen" if saved_config.frozen else "loaded"
    return None


def check_saved_is_used(scenario: Scenario, specs: Sequence[LearnerSpec]) -> None:
    if (saved := read_saved_learner(scenario)) and not any(
        matches_saved_learner(saved, spec) for spec in specs
    ):
        with scenario.document.locate_errors():
            message = f"the file holds {saved.learner}, which is not being run. Select it with -l."
            raise InputError(message, ("saved_learner",))


def check_learner_compatibility(scenario: Scenario, specs: Iterable[LearnerSpec]) -> None:
    """Raise InputError if a parameter is invalid for `scenario`, such as an unknown choice."""
    for spec in (spec for spec in specs if spec.overrides_member("check_problem")):
        problem = build_problem(scenario, Encoder.from_scenario(scenario), spec.sees)
        try:
            spec.learner.check_problem(problem, **spec.parameters)
        except ValueError as error:
            raise InputError(f"{spec.name}: {error}") from None


def resolve_learner(
    scenario: Scenario,
    learner: LearnerLike | None = None,
    parameters: Mapping[str, Any] | None = None,
) -> LearnerSpec:
    """Return `learner` with the `parameters` that it accepts, or by default the scenario's.

    A saved learner keeps its other parameters. Those added since it was saved take the learner's
    `former_defaults`.
    """
    spec, saved = _find_learner(scenario, learner), read_saved_learner(scenario)
    if learner is not None:
        spec = apply_parameters(spec, parameters or {})
    if not (saved and matches_saved_learner(saved, spec)):
        return spec
    restored_parameters = {
        name: value
        for name, value in {**spec.learner.former_defaults, **saved.parameters}.items()
        if name not in spec.explicit_parameters and spec.parameters.get(name, value) != value
    }
    try:
        return spec.with_parameters(restored_parameters) if restored_parameters else spec
    except LearnerSpecError as error:
        raise InputError(str(error), ("saved_learner",)) from None


def _find_learner(scenario: Scenario, learner: LearnerLike | None) -> LearnerSpec:
    """Look up `learner`, or the scenario's learner, which is never loaded from a file path."""
    if learner is not None:
        try:
            return registry.find(learner)
        except LearnerSpecError as error:
            raise InputError(str(error)) from None
    parameters = dict(scenario.settings.learner)
    name = parameters.pop("name")
    with scenario.document.locate_errors():
        try:
            if parameters:
                target, inline_parameters = registry.parse_expression(name)
                name = registry.format_expression(target, inline_parameters | parameters)
            return registry.find(name, files=False)
        except LearnerSpecError as error:
            invalid_names = [
                key for key in parameters if f" {key} " in str(error) or f"'{key}'" in str(error)
            ]
            raise InputError(str(error), ("learner", *invalid_names[:1])) from None


def matches_saved_learner(saved: SavedLearner, spec: LearnerSpec) -> bool:
    """Return whether `saved` is the learner of `spec`. Class names are compared without paths."""
    target = registry.parse_expression(saved.learner)[0]
    return target.rpartition(":")[2] == spec.target.rpartition(":")[2]


def check_learner(scenario: Scenario) -> str:
    """Validate the scenario's learner and return its name. A bare name does not import numba."""
    settings = scenario.settings
    name = str(settings.learner["name"])
    if (
        len(settings.learner) == 1
        and name in registry.get_entry_points()
        and not settings.saved_learner
    ):
        return name
    spec = resolve_learner(scenario)
    check_saved_is_used(scenario, [spec])
    check_learner_compatibility(scenario, [spec])
    return spec.name
