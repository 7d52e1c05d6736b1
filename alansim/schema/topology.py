"""Schema of a scenario's `network.topology` section."""

import math
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, WrapValidator, model_validator

from alansim.schema import units
from alansim.schema.trace import Unit
from alansim.schema.values import (
    Bandwidth,
    Name,
    NonNegativeInt,
    Section,
    Share,
    Time,
    check_positive,
)


class Defaults(Section):
    """Values for the links that do not specify them."""

    bandwidth: (
        Annotated[
            Bandwidth,
            WrapValidator(lambda value, parse: math.inf if value == "unlimited" else parse(value)),
        ]
        | None
    ) = None
    """For links that have no bandwidth. It may be `unlimited`."""
    delay: Time | None = None
    """For links that have no delay, length or coordinates."""
    loss: Share = 0.0
    """For links that have no loss."""


class Attribute(Section):
    """A link attribute in a topology file, and the unit of its values."""

    shorthand_key = "attribute"

    attribute: Name | None = None
    """The attribute name. By default, the first recognised name that the file has."""
    unit: Unit | None = None
    """The unit of its unitless values, such as `Mbit/s`."""


def _make_unit_validator(dimension: units.Dimension) -> AfterValidator:
    def check_unit(config: Attribute) -> Attribute:
        if config.unit is not None:
            check_positive(dimension.get_scale_factor(config.unit))
        return config

    return AfterValidator(check_unit)


class Attributes(Section):
    name: Name | None = None
    """The attribute that holds the node name."""
    bandwidth: Annotated[Attribute, _make_unit_validator(units.BANDWIDTH)] | None = None
    """The attribute that holds the link bandwidth."""
    delay: Annotated[Attribute, _make_unit_validator(units.TIME)] | None = None
    """The attribute that holds the link delay."""
    loss: Annotated[Attribute, _make_unit_validator(units.SHARE)] | None = None
    """The attribute that holds the link loss rate."""


class TopologySpec(Section):
    shorthand_key = "file"

    file: Annotated[str, Field(min_length=1)] | None = None
    """GraphML, GML, GEXF, node-link JSON or YAFS's JSON. Set this, `topohub` or `generator`."""
    topohub: Name | None = None
    """A topohub name, such as `sndlib/germany50`."""
    generator: Name | None = None
    """The name of a networkx random graph generator."""
    parameters: dict[str, Any] = Field(default_factory=dict)
    """The generator's parameters, such as `{n: 100, m: 2}`."""
    seed: NonNegativeInt = 1
    """The generator's seed. It is independent of the run's, so every run has the same network."""
    attributes: Attributes = Field(default_factory=Attributes)
    """Maps the file's attributes to node names and link quantities."""
    defaults: Defaults = Field(default_factory=Defaults)
    """Values for the links that do not specify them."""

    @model_validator(mode="before")
    @classmethod
    def _reject_misplaced_defaults(cls, value: Any) -> Any:
        if isinstance(value, dict):
            for name in Defaults.model_fields:
                if name in value:
                    raise ValueError(
                        f"{name!r} must be under `defaults`: defaults: {{{name}: ...}}."
                    )
        return value

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        sources = [
            key for key in ("file", "topohub", "generator") if getattr(self, key) is not None
        ]
        if len(sources) != 1:
            raise ValueError(
                f"set exactly one of `file`, `topohub` and `generator`, got {sources}."
            )
        if not self.generator and (self.parameters or self.seed != 1):
            raise ValueError(f"`parameters` and `seed` require `generator`, got `{sources[0]}`.")
        return self
