"""Schema of the proxylet types, and of the properties that every service has."""

import math
from typing import Annotated, Any, Self

from pydantic import Field, field_validator

from alansim.schema.distributions import Constant, TimeDistribution
from alansim.schema.values import (
    Bandwidth,
    Identifier,
    Name,
    Number,
    Section,
    Share,
    SignedNumber,
    Size,
    Time,
)


class ServiceProperties(Section):
    bandwidth: Bandwidth = math.inf
    """The maximum rate at which it sends a reply."""
    execution_time: TimeDistribution = Constant(0.0)
    """How long it runs for a request whose `work` is 1, on an EEP of speed 1."""
    processing_rate: Bandwidth = math.inf
    """It runs for a further `size` ÷ this, on an EEP of speed 1."""
    start_up: Time | None = None
    """How long a new instance takes to start. Without it, the type needs no instances."""
    code_size: Size = 0.0
    """The size of the code that a cold start fetches."""
    output_ratio: Number = 1.0
    """The reply's size ÷ the request's `size`."""
    loss: Share = 0.0
    """The share of its output that it drops. It counts only in the `fit` term."""
    price: Number = 0.0
    """The charge for a completed request."""
    quality: Share | None = None
    """The quality of its output, such as a model's accuracy."""
    attributes: Annotated[dict[Identifier, SignedNumber], Field(max_length=100)] = {}
    """User-defined numbers, for custom reward terms and learners."""

    def get_mean(self, name: str) -> float:
        """Return the property or attribute `name`: a distribution's mean, or NaN if unset."""
        value = (
            getattr(self, name)
            if name in ServiceProperties.model_fields
            else self.attributes.get(name)
        )
        return math.nan if value is None else float(getattr(value, "mean", value))

    def with_overrides(self, other: ServiceProperties) -> Self:
        """Return a copy with the properties that `other` sets explicitly."""
        overrides = {name: getattr(other, name) for name in other.model_fields_set}
        return self.model_copy(
            update=overrides | {"attributes": self.attributes | other.attributes}
        )


class Proxylet(ServiceProperties):
    hardware: Annotated[dict[Name, ServiceProperties], Field(max_length=100)] = {}
    """On an EEP with this `hardware`, these properties override the type's."""
    advertised: ServiceProperties | None = None
    """The properties that its metafile reports to learners, where they differ from the actual."""

    @field_validator("advertised", mode="before")
    @classmethod
    def _drop_null_properties(cls, value: Any) -> Any:
        return (
            {key: item for key, item in value.items() if item is not None}
            if isinstance(value, dict)
            else value
        )
