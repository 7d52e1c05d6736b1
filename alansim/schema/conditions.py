"""The simulation conditions that events change."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

Component = tuple[str, ...]
"""A component that can fail: `("node", A)`, `("eep", A)` or `("link", A, B)`."""


def make_link_component(source: str, target: str) -> Component:
    return ("link", source, target) if source < target else ("link", target, source)


def format_component(component: Component) -> str:
    kind, *names = component
    return {"node": "", "eep": "EEP ", "link": "link "}[kind] + "–".join(names)


class SlowdownFactors(NamedTuple):
    """The slowdown factors of a proxylet type, relative to its configured properties."""

    execution: float = 1.0
    bandwidth: float = 1.0


@dataclass(frozen=True)
class Conditions:
    outages: frozenset[tuple[Component, int]] = frozenset()
    """Each failed component and its cause, so that a random repair leaves a scripted outage."""
    link_rates: Mapping[Component, float] = field(default_factory=dict)
    withdrawn: frozenset[str] = frozenset()
    slowdowns: Mapping[str, SlowdownFactors] = field(default_factory=dict)
    shares: Mapping[str, float] = field(default_factory=dict)
    """The class shares that events have overridden."""
    new_patterns: tuple[int, ...] = ()

    @functools.cached_property
    def failed_components(self) -> frozenset[Component]:
        return frozenset(component for component, _ in self.outages)

    def with_availability(self, part: Component, *, up: bool, cause: int = -1) -> Conditions:
        outage = {(part, cause)}
        return replace(self, outages=self.outages - outage if up else self.outages | outage)


@dataclass(frozen=True)
class ConditionChange:
    """`conditions` apply from `time`, and from the request with id `first_id`."""

    time: float
    first_id: int
    conditions: Conditions
    label: str
    scripted: bool = True
    """False for a random failure or repair."""
    stated_time: float | None = None
    """The event's `time` in the scenario. `time` differs by rounding if a request arrives then."""
