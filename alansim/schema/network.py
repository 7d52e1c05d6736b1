"""Schema of a scenario's `network` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidatorFunctionWrapHandler, field_validator, model_validator

from alansim.errors import InputError
from alansim.schema.topology import TopologySpec
from alansim.schema.trace import RateTraceSpec
from alansim.schema.values import (
    Bandwidth,
    Count,
    Duration,
    EnergyPerBit,
    Factor,
    LinkEnds,
    Name,
    NonNegativeInt,
    Number,
    Power,
    Section,
    Share,
    Time,
)

MAX_EEPS = 2000


class LinkConfig(Section):
    ends: LinkEnds
    """The two nodes that it joins. Naming a node here creates it."""
    delay: Time | None = None
    """Propagation time, each way. By default the topology's, or from the ends' distance, or 0."""
    bandwidth: Bandwidth | None = None
    """The rate of each direction. By default no limit, or the topology's."""
    bandwidth_trace: RateTraceSpec | None = None
    """Measured rates to replay, instead of `bandwidth`."""
    reverse_bandwidth: Bandwidth | None = None
    """The rate from the second end to the first. Events and traces do not change it."""
    loss: Share | None = None
    """The probability that a reply is lost on this link. By default 0, or the topology's."""
    energy: EnergyPerBit | None = None
    """The energy to transmit one bit, in either direction."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.ends[0] == self.ends[1]:
            raise InputError(f"`ends` must be two different nodes, got {self.ends}.", ("ends",))
        if self.bandwidth and self.bandwidth_trace:
            raise ValueError("set only one of `bandwidth` and `bandwidth_trace`, got both.")
        return self


class PowerDraw(Section):
    idle: Power = 0.0
    """The power with no slot in use."""
    busy: Power
    """The power with every slot in use."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.busy < self.idle:
            raise InputError(
                f"`busy` is the total power and must be >= `idle` ({self.idle:g} W), got "
                f"{self.busy:g} W.",
                ("busy",),
            )
        return self


class EepConfig(Section):
    scheduler: Name = "fixed-slots"
    """How it runs its requests: `fixed-slots`, or the name of a custom `Scheduler` subclass."""
    slots: Count = 1
    """The number of requests that it can serve concurrently."""
    queue: NonNegativeInt | None = None
    """The queue capacity, excluding the slots. By default no limit."""
    cache: NonNegativeInt | None = None
    """The number of types whose code it can cache. By default no limit."""
    speed: Factor = 1.0
    """Execution times here are divided by this."""
    discipline: Literal["fifo", "priority"] = "fifo"
    """`priority` serves the highest `guarantee` first, with no pre-emption."""
    hardware: Name | None = None
    """The machine type, which selects properties from a type's `hardware`."""
    keep_alive: Time | None = None
    """The idle timeout of an instance. By default none."""
    power: PowerDraw | None = None
    """It draws idle + (busy − idle) × the share of its slots in use."""
    price: Number = 0.0
    """This is added to the charge of a request that ran here."""

    def compute_slot_power(self, slot_count: int) -> float:
        """Return the watts that one busy slot adds, out of `slot_count` slots."""
        return (self.power.busy - self.power.idle) / slot_count if self.power else 0.0


class CentralEepConfig(EepConfig):
    most_central: Count
    """Put an EEP on this many nodes, those with the least delay to all others."""


class NetworkConfig(Section):
    topology: TopologySpec | None = None
    """Nodes and links from a file, from topohub or from a generator."""
    links: list[LinkConfig] = []
    """More links. For a link that the topology has, only the keys set here are replaced."""
    clients: Annotated[list[Name], Field(min_length=1)] | None
    """The nodes that requests come from. `all` is every node."""
    eeps: Annotated[dict[Name, EepConfig], Field(min_length=1, max_length=MAX_EEPS)]
    """The execution environments, by the node that each is on."""
    server: Name | None = None
    """The node that content is fetched from. Without it, each EEP has the content."""
    proxylet_server: Name | None = None
    """The node that code is fetched from. Without it, all code is installed."""
    routing: Annotated[list[Name], Field(min_length=1)] = ["nearest"]
    """A rule or an EEP; or several, for the learner to choose among. `learner` lists every EEP."""
    load_reports: Duration | None = None
    """Learners and rules see loads as of the last multiple of this time. By default, fresh."""

    @field_validator("routing", mode="before")
    @classmethod
    def _wrap_in_list(cls, value: Any) -> Any:
        return value if isinstance(value, list) else [value]

    @field_validator("clients", mode="before")
    @classmethod
    def _expand_all(cls, value: Any) -> Any:
        if value != "all" and not isinstance(value, list):
            raise ValueError(f"`clients` must be a list of nodes or `all`, got {value!r:.60}.")
        return None if value == "all" else value

    @field_validator("eeps", mode="wrap")
    @classmethod
    def _parse_placement_rule(
        cls, value: Any, validate_by_name: ValidatorFunctionWrapHandler
    ) -> Any:
        if isinstance(value, dict) and "most_central" in value:
            return {"most_central": CentralEepConfig.model_validate(value)}
        return validate_by_name(value)
