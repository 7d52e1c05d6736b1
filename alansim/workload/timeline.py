"""The timeline of a scenario's events and random failures, aligned with its arrivals."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from alansim.clock import Clock
from alansim.errors import InputError
from alansim.random_streams import create_random_stream
from alansim.scenario.scenario import Scenario
from alansim.schema.conditions import ConditionChange, Conditions, format_component
from alansim.schema.events import Event, LinkRate, SlowDown
from learners.arrays import Floats

MAX_FAILURES = 100_000


class _Transition(NamedTuple):
    time: float
    first_id: int
    label: str
    apply: Callable[[Conditions], Conditions]
    event: Event | None = None


def build_timeline(scenario: Scenario, seed: int, arrivals: Floats) -> list[ConditionChange]:
    """Return the initial conditions, followed by every change in time order."""
    transitions = [
        *_generate_scripted_transitions(scenario, arrivals),
        *_generate_random_transitions(scenario, seed, arrivals),
    ]
    transitions.sort(key=lambda transition: transition[:2])
    changes = [
        ConditionChange(
            0.0, 0, _infer_initial_conditions(transitions, scenario.settings.events), ""
        )
    ]
    for transition in transitions:
        if transition.time < float("inf"):
            conditions = transition.apply(changes[-1].conditions)
            origin = (
                transition.event is not None,
                transition.event.time if transition.event else None,
            )
            changes.append(
                ConditionChange(
                    transition.time, transition.first_id, conditions, transition.label, *origin
                )
            )
    _validate_changes(scenario, changes, len(arrivals))
    return changes


def _generate_scripted_transitions(scenario: Scenario, arrivals: Floats) -> Iterator[_Transition]:
    for event in scenario.settings.events:
        if event.epoch is None:
            time = event.time or 0.0
            first_id = int(arrivals.searchsorted(time - Clock(arrivals[-1]).tolerance))
            # An event precedes a request that arrives at the same time.
            time = min([time, *arrivals[first_id : first_id + 1].tolist()])
        else:
            first_id = (event.epoch - 1) * scenario.settings.epoch_length
            time = float(arrivals[first_id]) if first_id < len(arrivals) else float("inf")
        yield _Transition(time, first_id, event.label, event.apply, event)


def _generate_random_transitions(
    scenario: Scenario, seed: int, arrivals: Floats
) -> Iterator[_Transition]:
    """Yield each random failure up to the last arrival, followed by its repair."""
    failures = scenario.settings.failures
    cycle_times = [
        failure.mean_time_to_failure + failure.mean_time_to_repair for failure in failures
    ]
    expected_count = sum(arrivals[-1] / cycle_time for cycle_time in cycle_times)
    if expected_count > MAX_FAILURES:
        message = (
            f"about {expected_count:,.0f} failures are expected, but the limit is "
            f"{MAX_FAILURES:,} per run. Increase `mean_time_to_failure`."
        )
        raise InputError(message, ("failures",))
    for cause, failure in enumerate(failures):
        [component] = failure.components
        rng, time = create_random_stream(seed, "failures", cause), 0.0
        while (failure_time := time + rng.exponential(failure.mean_time_to_failure)) <= arrivals[
            -1
        ]:
            time = failure_time + rng.exponential(failure.mean_time_to_repair)
            for transition_time, is_up, state_name in (
                (failure_time, False, "down"),
                (time, True, "up"),
            ):
                apply = partial(Conditions.with_availability, part=component, up=is_up, cause=cause)
                first_id = int(arrivals.searchsorted(transition_time))
                yield _Transition(
                    transition_time, first_id, f"{format_component(component)} {state_name}", apply
                )


def _infer_initial_conditions(
    transitions: list[_Transition], events: Sequence[Event]
) -> Conditions:
    """Return the conditions at 0 s. A type or component that is first enabled starts disabled."""
    conditions, referenced = Conditions(), set()
    for transition in transitions:
        if transition.event and not isinstance(transition.event, SlowDown | LinkRate):
            if (references := tuple(transition.event.get_references())) not in referenced:
                previous, conditions = (
                    conditions,
                    transition.event.infer_initial_conditions(conditions),
                )
                for kind, *name in conditions.failed_components - previous.failed_components:
                    if (
                        (other_kind := {"node": "eep", "eep": "node"}.get(kind), *name),
                    ) in referenced:
                        message = (
                            f"`{other_kind}_down` of {name[0]!r} is undone by `{other_kind}_up`, "
                            f"not by `{kind}_up`."
                        )
                        raise InputError(message, ("events", events.index(transition.event)))
            referenced.add(references)
    return conditions


def _validate_changes(scenario: Scenario, changes: list[ConditionChange], n_requests: int) -> None:
    classes = scenario.settings.workload.classes
    ends = [change.first_id for change in changes[1:]] + [n_requests]
    for change, end in zip(changes, ends, strict=True):
        if change.first_id >= end:
            continue
        context = f"after '{change.label}'" if change.label else "at the start"
        if len(change.conditions.withdrawn) == len(scenario.types):
            message = f"every proxylet type is withdrawn {context}. At least one must be available."
            raise InputError(message, ("events",))
        for name, request_class in classes.items():
            is_active = change.conditions.shares.get(name, request_class.share) or scenario.trace
            if (
                is_active
                and request_class.proxylets
                and change.conditions.withdrawn.issuperset(request_class.proxylets)
            ):
                key = ("workload", "classes", name, "proxylets")
                message = (
                    f"class {name!r} has no type left {context}: all of its `proxylets` "
                    f"({', '.join(request_class.proxylets)}) are withdrawn."
                )
                raise InputError(message, key)
        if classes and not any(
            change.conditions.shares.get(class_name, class_config.share)
            for class_name, class_config in classes.items()
        ):
            message = f"every class's `share` is 0 {context}. At least one must be > 0."
            raise InputError(message, ("events",))
