"""Timed events. Each class defines one event's key, references, effect and label."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, PlainValidator, model_validator

from alansim.errors import InputError
from alansim.schema.conditions import (
    Component,
    Conditions,
    SlowdownFactors,
    format_component,
    make_link_component,
)
from alansim.schema.values import (
    Bandwidth,
    Count,
    Duration,
    Factor,
    LinkEnds,
    Name,
    Number,
    Section,
    Time,
)
from learners.parameters import format_suggestion

EVENT_CLASSES: dict[str, type[Event]] = {}
"""The event classes by key, which is the field that each subclass adds."""


class Event(Section):
    epoch: Count | None = None
    """The event occurs just before this epoch's first request. Set this or `time`."""
    time: Time | None = None
    """The event occurs at this time from the start."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        EVENT_CLASSES.update({key: cls for key in cls.model_fields if key not in ("epoch", "time")})

    @model_validator(mode="after")
    def _check_trigger(self) -> Self:
        if (self.epoch is None) == (self.time is None):
            raise ValueError(
                f"set exactly one of `epoch` and `time`, got {self.epoch} and {self.time}."
            )
        return self

    @property
    def kind(self) -> str:
        return list(type(self).model_fields)[-1]

    @property
    def label(self) -> str:
        raise NotImplementedError

    def get_references(self) -> Iterable[Component]:
        """Return the names that the scenario must define, such as `("proxylet", NAME)`."""
        return ()

    def infer_initial_conditions(self, initial_conditions: Conditions) -> Conditions:
        """Return the initial conditions implied if this is the first event on its component."""
        return initial_conditions

    def apply(self, conditions: Conditions) -> Conditions:
        return conditions


def make_component(kind: str, name: Any) -> Component:
    return make_link_component(*name) if kind == "link" else (kind, name)


class _AvailabilityEvent(Event):
    """An event whose key gives the component type and new state, such as `link_down`."""

    up: ClassVar[bool] = False

    @property
    def component(self) -> Component:
        return make_component(self.kind.partition("_")[0], getattr(self, self.kind))

    @property
    def label(self) -> str:
        return f"{format_component(self.component)} {'up' if self.up else 'down'}"

    def get_references(self) -> Iterable[Component]:
        return [self.component]

    def infer_initial_conditions(self, initial_conditions: Conditions) -> Conditions:
        return initial_conditions.with_availability(self.component, up=not self.up)

    def apply(self, conditions: Conditions) -> Conditions:
        return conditions.with_availability(self.component, up=self.up)


class LinkDown(_AvailabilityEvent):
    link_down: LinkEnds
    """The link between these nodes goes down, and routes avoid it."""


class LinkUp(_AvailabilityEvent):
    up = True
    link_up: LinkEnds
    """The link recovers."""


class NodeDown(_AvailabilityEvent):
    node_down: Name
    """The node goes down, with its links and any EEP, client or server on it."""


class NodeUp(_AvailabilityEvent):
    up = True
    node_up: Name
    """The node recovers."""


class EepDown(_AvailabilityEvent):
    eep_down: Name
    """The EEP goes down and loses its cache. Its node still forwards."""


class EepUp(_AvailabilityEvent):
    up = True
    eep_up: Name
    """The EEP recovers."""


class LinkRateConfig(Section):
    ends: LinkEnds
    """The link, which must have a `bandwidth`."""
    bandwidth: Bandwidth
    """The new bandwidth."""


class LinkRate(Event):
    link_rate: LinkRateConfig
    """A link's bandwidth changes, also for messages in transit."""

    @property
    def component(self) -> Component:
        return make_link_component(*self.link_rate.ends)

    @property
    def label(self) -> str:
        return f"{format_component(self.component)} at {self.link_rate.bandwidth / 1e6:g} Mbit/s"

    def get_references(self) -> Iterable[Component]:
        return [self.component]

    def apply(self, conditions: Conditions) -> Conditions:
        rates = {**conditions.link_rates, self.component: self.link_rate.bandwidth}
        return replace(conditions, link_rates=rates)


class Surge(Event):
    """A change of arrival rate. It is applied to the arrival times, and not to `Conditions`."""

    surge: Annotated[Factor, Field(ge=0.001, le=1e6)]
    """Requests arrive at this many times the configured rate. 1 ends a surge."""

    @property
    def label(self) -> str:
        return f"load × {self.surge:g}"


class Mix(Event):
    mix: Annotated[dict[Name, Number], Field(min_length=1)]
    """New shares for these classes. Other classes are unchanged."""

    @property
    def label(self) -> str:
        return "mix shifts"

    def get_references(self) -> Iterable[Component]:
        return [("class", name) for name in self.mix]

    def apply(self, conditions: Conditions) -> Conditions:
        return replace(conditions, shares={**conditions.shares, **self.mix})


class NewPatterns(Event):
    new_patterns: Count
    """The number of patterns to add. They rank first under `zipf`."""

    @property
    def label(self) -> str:
        return f"{self.new_patterns} new patterns"

    def apply(self, conditions: Conditions) -> Conditions:
        return replace(conditions, new_patterns=(*conditions.new_patterns, self.new_patterns))


class Withdraw(Event):
    withdraw: Name
    """The type can no longer be chosen. Requests already assigned to it continue."""

    @property
    def label(self) -> str:
        return f"{self.withdraw} withdrawn"

    def get_references(self) -> Iterable[Component]:
        return [("proxylet", self.withdraw)]

    def apply(self, conditions: Conditions) -> Conditions:
        return replace(conditions, withdrawn=conditions.withdrawn | {self.withdraw})


class Introduce(Event):
    introduce: Name
    """The type can be chosen."""

    @property
    def label(self) -> str:
        return f"{self.introduce} arrives"

    def get_references(self) -> Iterable[Component]:
        return [("proxylet", self.introduce)]

    def infer_initial_conditions(self, initial_conditions: Conditions) -> Conditions:
        return replace(
            initial_conditions, withdrawn=initial_conditions.withdrawn | {self.introduce}
        )

    def apply(self, conditions: Conditions) -> Conditions:
        return replace(conditions, withdrawn=conditions.withdrawn - {self.introduce})


class SlowDownConfig(Section):
    proxylet: Name
    """The type."""
    execution: Factor = 1.0
    """Multiplies its configured execution time."""
    bandwidth: Factor = 1.0
    """Divides its configured bandwidth."""


class SlowDown(Event):
    slow_down: SlowDownConfig
    """A type performs differently for the requests issued from now on."""

    @property
    def slowdown(self) -> SlowdownFactors:
        return SlowdownFactors(self.slow_down.execution, self.slow_down.bandwidth)

    @property
    def label(self) -> str:
        return f"{self.slow_down.proxylet} {'slows' if max(self.slowdown) > 1 else 'speeds up'}"

    def get_references(self) -> Iterable[Component]:
        return [("proxylet", self.slow_down.proxylet)]

    def apply(self, conditions: Conditions) -> Conditions:
        slowings = {**conditions.slowdowns, self.slow_down.proxylet: self.slowdown}
        return replace(conditions, slowdowns=slowings)


def _parse_event(data: Any) -> Event:
    if not isinstance(data, dict):
        raise ValueError(
            f"expected a mapping such as {{epoch: 50, eep_down: NAME}}, got {data!r:.60}."
        )
    keys = [key for key in data if key not in ("epoch", "time")]
    for key in keys:
        if key not in EVENT_CLASSES:
            raise InputError(
                f"unknown key '{key}'. {format_suggestion(key, [*EVENT_CLASSES, 'epoch', 'time'])}",
                (key,),
            )
    if len(keys) != 1:
        raise ValueError(
            f"an event requires exactly one of {', '.join(EVENT_CLASSES)}, got {keys}."
        )
    return EVENT_CLASSES[keys[0]].model_validate(data)


AnyEvent = Annotated[Event, PlainValidator(_parse_event)]


class Failure(Section):
    """A component with exponentially distributed times to failure and to repair."""

    link: LinkEnds | None = None
    """The link that fails. Set this, `node` or `eep`."""
    node: Name | None = None
    """The node that fails."""
    eep: Name | None = None
    """The EEP that fails."""
    mean_time_to_failure: Duration
    """Measured from the start, and from each repair."""
    mean_time_to_repair: Duration
    """Measured from each failure."""

    @property
    def components(self) -> list[Component]:
        name_by_kind = {"link": self.link, "node": self.node, "eep": self.eep}
        return [make_component(kind, name) for kind, name in name_by_kind.items() if name]

    @model_validator(mode="after")
    def _check_single_component(self) -> Self:
        if len(self.components) != 1:
            raise ValueError(
                "set exactly one of `link`, `node` and `eep`, got "
                f"{[component[0] for component in self.components]}."
            )
        return self
