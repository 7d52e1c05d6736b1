"""Range annotations for learners' parameters, and validation against them."""

import difflib
import inspect
import types
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Interval
from pydantic import ConfigDict, TypeAdapter, ValidationError

from learners.interface import Learner, Sees

# Annotate a learner's parameter with one of these to set its range.
Share = Annotated[float, Interval(ge=0, le=1)]
Positive = Annotated[float, Interval(gt=0)]
NonNegative = Annotated[float, Interval(ge=0)]
Count = Annotated[int, Interval(ge=1, le=100_000)]

_BOUND_DESCRIPTIONS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
_TYPE_DESCRIPTIONS = {int: "an integer", float: "a number", bool: "true or false", str: "text"}


class LearnerSpecError(ValueError):
    """A learner cannot be found, loaded or created, or a parameter is invalid."""


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the valid name closest to `name`, or else lists all."""
    names = list(valid_names)
    by_lower_case = {valid_name.lower(): valid_name for valid_name in names}
    if matches := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean '{by_lower_case[matches[0]]}'?"
    suffix = ", ..." if len(names) > 30 else "."
    return f"Choose from {', '.join(names[:30])}{suffix}" if names else "There are none."


@dataclass(frozen=True)
class Parameter:
    """An argument of a learner's `__init__`."""

    name: str
    annotation: Any
    default: Any

    @property
    def valid_values_description(self) -> str:
        """A description of the valid values."""
        return _describe_annotation(self.annotation)

    def validate(self, value: Any) -> Any:
        """Return `value` converted to the annotated type, or raise LearnerSpecError."""
        config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
        adapter: TypeAdapter[Any] = TypeAdapter(self.annotation, config=config)
        # "none" is a literal option of some parameters, and means None for others.
        for candidate in (value, None) if value == "none" else (value,):
            try:
                return adapter.validate_python(candidate)
            except ValidationError:
                continue
        raise LearnerSpecError(
            f"{self.name} must be {self.valid_values_description}, not {value!r}."
        )


def get_parameters(learner: type[Learner]) -> dict[str, Parameter]:
    """Return the arguments of `__init__` after the problem and the generator."""
    try:
        hints = typing.get_type_hints(learner.__init__, include_extras=True)
    except NameError:  # Annotations that only a type checker can resolve.
        hints = {}
    arguments = _get_init_arguments(learner)[3:]
    return {
        argument.name: Parameter(argument.name, hints.get(argument.name, Any), argument.default)
        for argument in arguments
        if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
    }


def _get_init_arguments(learner: type[Learner]) -> list[inspect.Parameter]:
    from annotationlib import Format  # Here, since `learners.meta` must load on Python 3.12.

    signature = inspect.signature(learner.__init__, annotation_format=Format.FORWARDREF)
    return list(signature.parameters.values())


def get_feedback_levels(learner: type[Learner]) -> tuple[str, ...]:
    """Return the values of `Sees` that the parameter `feedback` accepts, if it has one."""
    parameter = get_parameters(learner).get("feedback")
    values = typing.get_args(parameter.annotation) if parameter else ()
    return values if all(value in [level.value for level in Sees] for value in values) else ()


def resolve_parameters(learner: type[Learner], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Validate the `overrides` parameters and add the defaults. Raises LearnerSpecError."""
    parameters = get_parameters(learner)
    values = {name: parameter.default for name, parameter in parameters.items()}
    accepts_any_keyword = any(
        argument.kind is argument.VAR_KEYWORD for argument in _get_init_arguments(learner)
    )
    for name, value in overrides.items():
        if name in parameters:
            values[name] = parameters[name].validate(value)
        elif name in learner.removed_parameters:
            raise LearnerSpecError(
                f"parameter '{name}' was removed; delete {name}={value!r}. "
                f"{learner.removed_parameters[name]}"
            )
        elif accepts_any_keyword:
            values[name] = value
        elif name != "feedback":
            raise LearnerSpecError(
                f"there is no parameter '{name}'. {format_suggestion(name, parameters)}"
            )
        elif value != learner.sees.value:
            raise LearnerSpecError(f"feedback must be {learner.sees.value}, not {value!r}.")
    for name, value in values.items():
        if value is inspect.Parameter.empty:
            raise LearnerSpecError(f"{name} has no default. Add ({name}=VALUE) after the name.")
    return values


def _describe_annotation(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return " or ".join(map(str, arguments))
    if origin is Annotated:
        bounds = [
            f"{description} {getattr(constraint, bound):g}"
            for constraint in arguments[1:]
            for bound, description in _BOUND_DESCRIPTIONS.items()
            if getattr(constraint, bound, None) is not None
        ]
        return f"{_describe_annotation(arguments[0])}, {' and '.join(bounds)}".rstrip(", ")
    if origin in (typing.Union, types.UnionType):
        return " or ".join(
            "none" if member is type(None) else _describe_annotation(member) for member in arguments
        )
    return _TYPE_DESCRIPTIONS.get(annotation, "any value" if annotation is Any else str(annotation))
