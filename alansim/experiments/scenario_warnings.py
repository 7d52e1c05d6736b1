"""Warnings about scenario values that are valid but probably unintended."""

from collections.abc import Iterator

from alansim.analysis.overload import list_overload_warnings
from alansim.experiments.learner_config import read_saved_learner
from alansim.scenario.scenario import Scenario
from alansim.scenario.validation import get_migrated_values
from alansim.schema.conditions import format_component
from alansim.workload.arrivals import compute_mean_rate
from alansim.workload.encoder import Encoder
from alansim.workload.source import RequestSource
from learners.parameters import format_suggestion

_MAX_WARNINGS = 12


def collect_warnings(scenario: Scenario, detailed: bool = False) -> list[str]:
    """Return the warnings that are stored with the results. `validate` sets `detailed`."""
    process_caveat = " That is before any process changes the slots." * bool(
        scenario.settings.processes
    )
    checks = (
        _describe_migration,
        _check_saved_learner,
        _check_trace,
        _check_hardware,
        _check_scripted_changes,
    )
    other_warnings = [warning for check in checks for warning in check(scenario)]
    return [
        warning + process_caveat for warning in list_overload_warnings(scenario, detailed)
    ] + other_warnings[:_MAX_WARNINGS]


def _describe_migration(scenario: Scenario) -> Iterator[str]:
    version = scenario.settings.version
    for key, value in get_migrated_values(scenario.settings, scenario.document.data).items():
        yield (
            f"The scenario states `version: {version}`, so `{key}` is {value}, that format's "
            "default. Remove `version` to use the current default."
        )


def _check_saved_learner(scenario: Scenario) -> Iterator[str]:
    if not (saved := read_saved_learner(scenario)):
        return
    scenario_edges = Encoder.from_scenario(scenario).edges
    if fields := [
        name for name, edges in saved.encoder.edges.items() if edges != scenario_edges.get(name)
    ]:
        yield (
            f"The loaded learner keeps the encoder's edges that it was saved with. For "
            f"{', '.join(fields)} they differ from this scenario's, which it does not use."
        )


def _check_trace(scenario: Scenario) -> Iterator[str]:
    if not (trace := scenario.trace):
        return
    yield from trace.warnings
    if trace.time_resolution:
        yield (
            f"{trace.tied_fraction:.0%} of the requests have the same arrival time as the "
            "previous one. If "
            f"this is due to the trace's time resolution, add `spread_ties: "
            f"{trace.time_resolution}`."
        )
    workload = scenario.settings.workload
    for name in trace.fields:
        if any(
            getattr(group, name, None) for group in (workload.requests, *workload.classes.values())
        ):
            yield f"The trace gives each request's {name}, so the scenario's value is ignored."


def _check_hardware(scenario: Scenario) -> Iterator[str]:
    known_hardware = dict.fromkeys(
        hardware
        for proxylet in scenario.settings.proxylets.values()
        for hardware in proxylet.hardware
    )
    eep_by_hardware = {eep.hardware: name for name, eep in reversed(scenario.layout.eeps.items())}
    for hardware, name in eep_by_hardware.items():
        if hardware and hardware not in known_hardware:
            yield (
                f"No type has properties for the hardware '{hardware}' of EEP {name}, so each "
                "type's defaults are used. "
                f"{format_suggestion(hardware, known_hardware) if known_hardware else ''}"
            ).strip()


def _check_scripted_changes(scenario: Scenario) -> Iterator[str]:
    settings = scenario.settings
    for criterion in settings.feedback.criteria:
        if criterion.from_epoch > scenario.n_epochs:
            yield f"The criterion from epoch {criterion.from_epoch} comes after the end."
    if not settings.events:
        return
    expected_duration = scenario.n_requests / compute_mean_rate(scenario)
    for event in settings.events:
        if (
            event.epoch > scenario.n_epochs
            if event.epoch
            else (event.time or 0) > expected_duration
        ):
            yield f"'{event.label}' comes after the expected end."
    for component in sorted(
        RequestSource(scenario, settings.seed).changes[0].conditions.failed_components
    ):
        yield f"{format_component(component)} starts down, since its first event brings it up."
