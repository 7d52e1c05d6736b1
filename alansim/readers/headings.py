"""Normalises column and attribute names, parses their units, and reports ambiguities."""

import contextlib
import re
import shlex
import unicodedata
from pathlib import Path

from alansim.errors import InputError
from alansim.schema.units import Dimension

_BRACKETED_UNIT = re.compile(r"(.+?)\s*[(\[]\s*([^\d()\[\]]+?)\s*[)\]]")
# As a bare suffix, `min` may mean minimum, and `d` and `h` are too ambiguous to be units.
_SUFFIXED_UNIT = re.compile(
    r"(?:(.+)[_ .](?!(?:min|d|h|day|hour)$)|(?=\w*(?i:bytes|bits|bps|seconds)))"
    r"([^\W\d_]+(?:/[^\W\d_]+)?|%)"
)
_CAMEL_CASE_UNIT = re.compile(
    r"(\w*[a-z]{2})((?:[KMG]i?)?B|[KMG]?Bytes|[KMG]bps|Ms|Us|Ns|Secs?|Seconds)"
)


def fold_case(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def normalize_name(name: str) -> str:
    """Return `name` without case, whitespace and punctuation, for comparing names."""
    return re.sub(r"[\W_]+", "", fold_case(name)) or name.strip()


def split_unit(name: str, dimension: Dimension) -> tuple[str, str | None]:
    """Split `name`, such as `delay_ms`, into a stem and a unit. The unit is None if absent."""
    name = re.sub(r"(?i)[_ ]per[_ ]", "/", unicodedata.normalize("NFKC", name.strip()[:200]))
    for pattern in _BRACKETED_UNIT, _CAMEL_CASE_UNIT, _SUFFIXED_UNIT:
        stem, unit_text = match.groups("") if (match := pattern.fullmatch(name)) else ("", "")
        if re.fullmatch(r"Bps|[KMGT]?B/S", unit_text):  # It may mean bits or bytes.
            break
        # An upper-case heading has `MS` for `ms`, but `MBps` must not be lower-cased to `mbps`.
        is_case_insensitive = (
            unit_text.isupper() or unit_text.istitle() or re.search("(?i)byte|bit", unit_text)
        )
        for unit in filter(None, (unit_text, unit_text.lower() if is_case_insensitive else "")):
            with contextlib.suppress(ValueError):
                if dimension.get_scale_factor(unit):
                    return stem, unit
    return name, None


def format_unit_ambiguity(
    description: str, option: str, column_name: object, example_units: str
) -> str:
    """Format a message that lists several `example_units`, so that no wrong one is pasted."""
    argument = shlex.quote(f"{column_name}:UNIT")
    return (
        f"In what unit is {description}? Give {option} {argument}, with a unit such as "
        f"{example_units}."
    )


def raise_ambiguities(ambiguities: list[str], file: Path | None) -> None:
    """Raise an InputError that lists `ambiguities`, unless it is empty."""
    if ambiguities:
        raise InputError("\n  - ".join(("the file is ambiguous:", *ambiguities)), file=file)
