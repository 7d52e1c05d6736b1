"""Validates the user's HTTP headers. A value may be a secret, so no error message includes one."""

import re
from collections.abc import Collection, Mapping

from alansim.errors import InputError

Headers = Mapping[str, str | Mapping[str, str]]
"""Header values by header name, and mappings of further headers by the name of a choice."""

NAME_PATTERN = r"[\w!#$%&'*+.^`|~-]+"
"""A field name as RFC 9110 defines it, under `re.ASCII`."""


def resolve_headers(headers: Headers, choices: Collection[str]) -> dict[str, dict[str, str]]:
    """Return each choice's headers. Per-choice headers override shared ones. Raises InputError."""
    shared = {name: value for name, value in headers.items() if not isinstance(value, Mapping)}
    resolved = {choice: _validate_headers(shared) for choice in choices}
    for choice, value in headers.items():
        if isinstance(value, Mapping):
            if choice not in choices:
                names = ", ".join(choices)
                raise InputError(f"headers has a choice with no endpoint. Use one of {names}.")
            resolved[choice] |= _validate_headers(value)
    return resolved


def _validate_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the headers with their names in title case, since names are case-insensitive."""
    for name, value in headers.items():
        if not (isinstance(name, str) and re.fullmatch(NAME_PATTERN, name, re.ASCII)):
            raise InputError("a header name is not valid. Use a name such as Content-Type.")
        if name.lower() in ("content-length", "transfer-encoding"):
            raise InputError(f"the header {name} is computed from the request body. Remove it.")
        if not (isinstance(value, str) and value.isprintable()):
            raise InputError(f"the header {name} must be a string without control characters.")
    return {name.title(): value for name, value in headers.items()}
