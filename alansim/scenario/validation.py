"""Validates a document's values against the schema, and converts errors to InputError."""

from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from alansim.errors import InputError
from alansim.schema.settings import VERSION, ScenarioSettings

_MAPPING_MESSAGE = "expected a mapping ({{KEY: VALUE, ...}}), got {input}."
_MESSAGE_TEMPLATES = {
    "missing": "this required key is missing.",
    "int_type": "expected an unquoted integer, got {input}.",
    "string_type": "expected a string, got {input}. Quote it if it is a name.",
    "list_type": "expected a list ([A, B, ...]), got {input}.",
    "dict_type": _MAPPING_MESSAGE,
    "model_type": _MAPPING_MESSAGE,
    "greater_than_equal": "must be at least {ge:,}, got {input}.",
    "less_than_equal": "must be at most {le:,}, got {input}.",
    "too_short": "the length must be at least {min_length}, got {actual_length}.",
    "too_long": "the length must be at most {max_length:,}, got {actual_length}.",
    "literal_error": "expected {expected}, got {input}.",
}


def validate_settings(data: dict[str, Any]) -> ScenarioSettings:
    if isinstance(version := data.get("version"), int) and version > VERSION:
        message = f"`version` must be <= {VERSION}, got {version}. Upgrade alansim."
        raise InputError(message, ("version",))
    if data.get("decide_every") is None:  # An override of None restores the default.
        data = {key: value for key, value in data.items() if key != "decide_every"}
    settings = validate_section(ScenarioSettings, data)
    return settings.model_copy(update=get_migrated_values(settings, data))


def get_migrated_values(settings: ScenarioSettings, data: dict[str, Any]) -> dict[str, Any]:
    """Return the former default of each key that `data`, in an older format, does not set."""
    if settings.version == 1 and data.get("decide_every") is None:
        return {"decide_every": settings.epoch_length}
    return {}


def validate_section[Model: BaseModel](model: type[Model], data: dict[str, Any]) -> Model:
    """Validate `data` as `model`. Raise InputError for the first invalid key."""
    try:
        return model.model_validate(data)
    except ValidationError as errors:
        raise _convert_error(errors.errors()[0]) from None


def _convert_error(error: ErrorDetails) -> InputError:
    key = tuple(part for part in error["loc"] if part != "[key]")
    context = error.get("ctx", {})
    cause = context.get("error")
    if isinstance(cause, InputError):
        return InputError(cause.message, (*key, *cause.key), cause.file, cause.line)
    if cause:
        return InputError(str(cause), key)
    input_text = "null" if error["input"] is None else f"{error['input']!r:.60}"
    if error["type"] not in _MESSAGE_TEMPLATES:
        return InputError(f"{error['msg']}, got {input_text}.", key)
    return InputError(_MESSAGE_TEMPLATES[error["type"]].format(input=input_text, **context), key)
