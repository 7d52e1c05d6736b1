"""Schema of a scenario's `encoding` and `feedback` sections."""

import itertools
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from alansim.errors import InputError
from alansim.schema.values import (
    Bandwidth,
    Count,
    Energy,
    Name,
    NonNegativeInt,
    Number,
    Section,
    Share,
    Size,
    Time,
)


def _check_ascending(values: list[Any]) -> list[Any]:
    if any(previous > value for previous, value in itertools.pairwise(values)):
        raise ValueError(f"values must be in ascending order, got {values!r:.60}.")
    return values


def _check_schedule(steps: list[Any]) -> list[Any]:
    if steps[0].from_epoch != 1:
        raise InputError(
            f"the first `from_epoch` must be 1, got {steps[0].from_epoch}.", (0, "from_epoch")
        )
    for i, (previous, step) in enumerate(itertools.pairwise(steps), start=1):
        if step.from_epoch <= previous.from_epoch:
            message = (
                f"`from_epoch` must be > the previous {previous.from_epoch}, got {step.from_epoch}."
            )
            raise InputError(message, (i, "from_epoch"))
    return steps


class Edges(Section):
    bandwidth: Annotated[list[Bandwidth], AfterValidator(_check_ascending)] | None = None
    """Edges between the bands of `bandwidth`, from lowest to highest."""
    time_to_live: Annotated[list[Time], AfterValidator(_check_ascending)] | None = None
    """Edges between the bands of `time_to_live`, from lowest to highest."""
    size: Annotated[list[Size], AfterValidator(_check_ascending)] | None = None
    """Edges between the bands of `size`, from lowest to highest."""
    loss: Annotated[list[Share], AfterValidator(_check_ascending)] | None = None
    """Edges between the bands of `loss`, from lowest to highest."""
    guarantee: Annotated[list[Share], AfterValidator(_check_ascending)] | None = None
    """Edges between the bands of `guarantee`, from lowest to highest."""


class Encoding(Section):
    bits_per_field: Annotated[Count, Field(ge=2, le=64)] = 5
    """A field has one band fewer than bits, and so two edges fewer."""
    edges: Edges | None = None
    """By default, quantiles of the workload or the trace, moved into any wide gaps."""
    fields: list[Name] = []
    """The names in `workload.fields` that are encoded as additional bits."""

    @model_validator(mode="after")
    def _check_edge_counts(self) -> Self:
        for name, edges in self.edges or ():
            if edges and len(edges) > self.bits_per_field - 2:
                raise InputError(
                    f"{self.bits_per_field} bits allow {self.bits_per_field - 2} edges, got "
                    f"{len(edges)}. Remove some, or set `bits_per_field` to {len(edges) + 2}.",
                    ("edges", name),
                )
        return self


class Criterion(Section):
    from_epoch: Count = 1
    """It scores the requests issued from this epoch on. The first must be 1."""
    weights: dict[str, Number]
    """The reward is the mean of these terms, with these weights."""

    @property
    def label(self) -> str:
        return " + ".join(term for term, weight in self.weights.items() if weight)

    @field_validator("weights")
    @classmethod
    def _check_weights(cls, weights: dict[str, float]) -> dict[str, float]:
        if not any(weights.values()):
            raise ValueError(f"at least one weight must be > 0, got {weights}.")
        return weights


class ScriptedPerformance(Section):
    from_epoch: Count = 1
    """It applies from this epoch on. The first must be 1."""
    performance: Share
    """The performance that is reported to learners."""


class ChargingLevel(Section):
    from_guarantee: Share
    """It applies to requests with at least this `guarantee`."""
    factor: Number
    """Multiplies the type's price. Below the first level the factor is 1."""


class FeedbackConfig(Section):
    criteria: Annotated[
        list[Criterion], Field(min_length=1, max_length=10_000), AfterValidator(_check_schedule)
    ]
    """The reward criteria, in order of epoch."""
    labels_per_epoch: NonNegativeInt = 5
    """The number of requests per epoch whose best type is revealed to learners that see labels."""
    energy_budget: Energy | None = None
    """The term `energy` is 1 − a request's energy ÷ this."""
    profile: (
        Annotated[list[ScriptedPerformance], Field(min_length=1), AfterValidator(_check_schedule)]
        | None
    ) = None
    """A scripted performance that learners get instead of the real one. Rewards are unchanged."""
    charging: list[ChargingLevel] = []
    """Prices by quality of service, from the lowest guarantee up."""

    @field_validator("charging")
    @classmethod
    def _check_level_order(cls, levels: list[ChargingLevel]) -> list[ChargingLevel]:
        _check_ascending([level.from_guarantee for level in levels])
        return levels
