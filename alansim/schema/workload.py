"""Schema of a scenario's `workload` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, field_validator, model_validator

from alansim.errors import InputError
from alansim.schema import distributions
from alansim.schema.distributions import (
    BandwidthDistribution,
    Distribution,
    NumberDistribution,
    ShareDistribution,
    SizeDistribution,
    TimeDistribution,
)
from alansim.schema.trace import Column, TraceSpec
from alansim.schema.units import RATE, SIGNED
from alansim.schema.values import (
    Count,
    Duration,
    Identifier,
    Name,
    Number,
    Rate,
    Section,
    Share,
    Time,
)

MAX_PATTERNS = 1_000_000


class RequestFields(Section):
    bandwidth: BandwidthDistribution | None = None
    """The requested bandwidth. By default none."""
    time_to_live: TimeDistribution | None = None
    """It expires this long after it arrives. By default never."""
    size: SizeDistribution | None = None
    """The size of the content. By default 0."""
    loss: ShareDistribution | None = None
    """The loss tolerated. By default 0."""
    guarantee: ShareDistribution | None = None
    """The completion guarantee, for priority and charging. By default 0."""
    work: NumberDistribution | None = None
    """Multiplies a type's `execution_time`. By default 1. It is hidden from learners."""

    @field_validator("bandwidth", "time_to_live")
    @classmethod
    def _check_positive_mean(cls, value: Any) -> Any:
        if value is not None and value.mean == 0:
            raise ValueError("the mean must be above 0, got 0. For no limit, omit the key.")
        return value


class RequestClass(RequestFields):
    share: Number = 1.0
    """Its fraction of the requests, relative to the other classes' shares."""
    proxylets: Annotated[list[Name], Field(min_length=1)] | None = None
    """The types that can serve it. By default all."""


class BurstState(Section):
    rate: Annotated[float, BeforeValidator(RATE.parse)]
    """Poisson arrivals in this state. It may be 0."""
    mean_duration: Duration
    """The state lasts an exponential time with this mean."""


class DailyCycle(Section):
    mean: Rate
    """The rate averaged over one period."""
    swing: Share = 0.5
    """The rate is mean × (1 + swing × cos(2π (t − peak) ÷ period))."""
    period: Duration = 86_400.0
    """The length of a day."""
    peak: Time | None = None
    """The time of the peak rate. By default half the period."""


class Arrivals(Section):
    poisson: Rate | None = None
    """Poisson arrivals at a steady rate."""
    bursty: Annotated[list[BurstState], Field(min_length=2)] | None = None
    """Markov-modulated arrivals: these states in turn, starting with the first."""
    daily: DailyCycle | None = None
    """Poisson arrivals whose rate rises and falls."""
    periodic: Duration | None = None
    """Regular arrivals this far apart, the first at 0 s."""

    @property
    def mean(self) -> float:
        """The long-run mean rate, in requests per second."""
        if self.bursty:
            cycle_duration = sum(state.mean_duration for state in self.bursty)
            return sum(state.rate * state.mean_duration for state in self.bursty) / cycle_duration
        return self.daily.mean if self.daily else self.poisson or 1 / (self.periodic or 1)

    @model_validator(mode="after")
    def _check_single_process(self) -> Self:
        keys = [key for key, value in self if value is not None]
        if len(keys) != 1:
            raise ValueError(
                f"set exactly one of `poisson`, `bursty`, `daily` and `periodic`, got {keys}."
            )
        if self.bursty and not any(state.rate for state in self.bursty):
            raise InputError("at least one state's `rate` must be > 0, got all 0.", ("bursty",))
        return self


class Mobility(Section):
    users: Annotated[Count, Field(le=1_000_000)]
    """The number of users. Each request comes from one of them, drawn uniformly."""
    stay: Duration
    """The mean of the exponential time that a user stays at one client."""
    path: Annotated[list[Name], Field(min_length=2)] | None = None
    """Clients that all users visit in turn, from the first. By default they move at random."""


def _parse_user_field(value: Any) -> Distribution | Column:
    if isinstance(value, dict) and "column" in value:
        return Column.model_validate(value)
    return distributions.parse_distribution(SIGNED, value)


UserField = Annotated[Distribution | Column, PlainValidator(_parse_user_field)]


class Workload(Section):
    arrivals: Arrivals | None = None
    """When requests arrive. Set this or `trace`."""
    trace: TraceSpec | None = None
    """Recorded requests to replay."""
    requests: RequestFields | None = None
    """The fields of every request, unless its class or the trace gives them."""
    classes: Annotated[dict[Name, RequestClass], Field(max_length=1000)] = {}
    """Request classes, by name."""
    fields: Annotated[dict[Identifier, UserField], Field(max_length=100)] = {}
    """User-defined request fields: a distribution, or `{column: HEADING}` of the trace."""
    patterns: Annotated[Count, Field(le=MAX_PATTERNS)] | None = None
    """Draw this many requests once, split among the classes by share, and sample them."""
    zipf: Annotated[Number, Field(le=10)] = 0.0
    """Within a class, the pattern of rank k is drawn in proportion to 1 ÷ k^zipf."""
    content: Literal["server", "client"] = "server"
    """With `client`, a request carries its `size` bytes to the EEP, and nothing is fetched."""
    mobility: Mobility | None = None
    """Users who move between the clients."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (self.arrivals is None) == (self.trace is None):
            actual = "both" if self.trace else "neither"
            raise ValueError(f"set exactly one of `arrivals` and `trace`, got {actual}.")
        if self.classes and not any(request_class.share for request_class in self.classes.values()):
            raise InputError("at least one `share` must be > 0, got all 0.", ("classes",))
        for name, field in self.fields.items():
            if isinstance(field, Column) and not self.trace:
                raise InputError(
                    f"`column: {field.column}` requires `workload.trace`.", ("fields", name)
                )
        if self.zipf and not self.patterns:
            raise InputError(f"`zipf: {self.zipf:g}` requires `patterns`.", ("zipf",))
        if self.patterns and self.patterns < len(self.classes):
            message = (
                f"must be >= the number of classes ({len(self.classes)}), got {self.patterns}."
            )
            raise InputError(message, ("patterns",))
        return self
