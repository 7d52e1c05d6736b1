"""The base class and value types of the schema."""

from typing import Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Strict,
    model_validator,
)

from alansim.errors import InputError
from alansim.schema import units
from learners.parameters import format_suggestion

MAX_NAME_LENGTH = 200


class Section(BaseModel):
    """A mapping in a scenario. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    shorthand_key: ClassVar[str] = ""
    """The key that a string sets when given instead of the mapping, as in `topology: FILE`."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if cls.shorthand_key and isinstance(data, str):
            return {cls.shorthand_key: data}
        known_keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in known_keys:
                raise InputError(
                    f"unknown key '{key}'. {format_suggestion(str(key), known_keys)}", (key,)
                )
        return data


def check_positive(value: float) -> float:
    if value <= 0:
        raise ValueError(f"must be above 0, got {value:g}.")
    return value


def _check_identifier(name: str) -> str:
    if not name.isidentifier() or name.startswith("_"):
        raise ValueError(f"must be a Python identifier that does not start with `_`, got {name!r}.")
    return name


def _coerce_name(value: Any) -> Any:
    return str(value) if isinstance(value, int) and not isinstance(value, bool) else value


Time = Annotated[float, BeforeValidator(units.TIME.parse)]
Size = Annotated[float, BeforeValidator(units.SIZE.parse)]
Share = Annotated[float, BeforeValidator(units.SHARE.parse)]
Number = Annotated[float, BeforeValidator(units.NUMBER.parse)]
SignedNumber = Annotated[float, BeforeValidator(units.SIGNED.parse)]
Power = Annotated[float, BeforeValidator(units.POWER.parse)]
Energy = Annotated[float, BeforeValidator(units.ENERGY.parse), AfterValidator(check_positive)]
EnergyPerBit = Annotated[float, BeforeValidator(units.ENERGY_PER_BIT.parse)]
Bandwidth = Annotated[float, BeforeValidator(units.BANDWIDTH.parse), AfterValidator(check_positive)]
Rate = Annotated[float, BeforeValidator(units.RATE.parse), AfterValidator(check_positive)]
Duration = Annotated[Time, AfterValidator(check_positive)]
Factor = Annotated[Number, AfterValidator(check_positive)]
NonNegativeInt = Annotated[int, Strict(), Field(ge=0, le=10**18)]
Count = Annotated[int, Strict(), Field(ge=1, le=10**9)]
Name = Annotated[
    str, BeforeValidator(_coerce_name), Field(min_length=1, max_length=MAX_NAME_LENGTH)
]
Identifier = Annotated[Name, AfterValidator(_check_identifier)]
LinkEnds = Annotated[list[Name], Field(min_length=2, max_length=2)]
