"""Loads `proxylets: {file: CATALOGUE}`: a YAML file of types, or a table with a row per type."""

import difflib
import functools
import os
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from alansim.errors import InputError, KeyPath, prefix_error_key
from alansim.readers.headings import normalize_name, split_unit
from alansim.readers.traces.formats import open_table
from alansim.readers.traces.numbers import DECIMAL_NOTATIONS, parse_numbers
from alansim.readers.traces.rows import trim_cells
from alansim.scenario.document import Document, parse_value
from alansim.scenario.layout import require_known_name
from alansim.scenario.validation import validate_settings
from alansim.schema import units
from alansim.schema.distributions import DISTRIBUTION_CLASSES
from alansim.schema.services import Proxylet, ServiceProperties
from alansim.schema.settings import MAX_TYPES, ScenarioSettings
from alansim.schema.trace import TableSpec

_NUMERAL = re.compile(r"[-+]?[.,]?[0-9](?:[\d.,]|[\s'\u2019](?=\d))*(?:[eE][-+]?\d+)?")
_UNIT_SUFFIX = re.compile(r"(.+?)(?:\s*[(\[]\s*(.+?)\s*[)\]]|[_ ]((?i:[kmgt]i?b|bps)))")
_TIME_KEYS = frozenset({"execution_time", "processing_rate"})


def validate_with_catalogue(document: Document, base_directory: Path) -> ScenarioSettings:
    """Validate a scenario's values. Keys beside a catalogue's `file` add, change or drop types."""
    data, proxylets = document.data, document.data.get("proxylets")
    # A type named `file` has a mapping as its value, and not a path.
    if not (isinstance(proxylets, dict) and isinstance(proxylets.get("file"), str)):
        _check_spelling(document, ())
        return validate_settings(data)
    path = base_directory / os.path.expanduser(proxylets["file"])  # noqa: PTH111, Path's raises on ~x
    if not path.is_file():
        message = f"there is no file {path}. The path is relative to the scenario."
        raise InputError(message, ("proxylets", "file"))
    is_table = path.suffix.lower() not in (".yaml", ".yml")
    catalogue = _read_table(path) if is_table else Document.read(path)
    _check_spelling(document, catalogue.data)
    overrides = {name: keys for name, keys in proxylets.items() if name != "file"}
    types = _merge_overrides(catalogue.data, overrides, ("proxylets",))
    for name in (name for name, keys in overrides.items() if keys is None):
        require_known_name(name, catalogue.data, "proxylet type", ("proxylets", name))
        del types[name]
    try:
        settings = validate_settings(data | {"proxylets": types})
    except InputError as error:
        section, key = error.key[:1], error.key[1:]
        if section != ("proxylets",) or _contains_key(overrides, key[:2]):
            raise
        with catalogue.locate_errors():
            raise InputError(error.message, key) from None
    _check_added_types(settings, catalogue.data)
    with catalogue.locate_errors():
        _check_missing_times(settings, catalogue.data, is_table)
    return settings


def _check_added_types(settings: ScenarioSettings, catalogue_names: Collection[str]) -> None:
    """Reject a misspelt override, which would add a type that takes no time or costs nothing."""
    types = settings.proxylets
    name_by_folded = {name.casefold(): name for name in catalogue_names if name in types}
    for name in (name for name in types if name not in catalogue_names):
        for match in difflib.get_close_matches(name.casefold(), name_by_folded, 1):
            missing = _list_costs(types[name_by_folded[match]]) - _list_costs(types[name])
            if missing or match == name.casefold():
                keys = " and ".join(f"`{key}`" for key in sorted(missing))
                hint = f"set its {keys}" if missing else "give it a distinct name"
                raise InputError(
                    f"the catalogue has no type '{name}'. Did you mean '{name_by_folded[match]}'? "
                    f"To add a type, {hint}.",
                    ("proxylets", name),
                )


def _list_costs(proxylet: Proxylet) -> set[str]:
    """Return which of `execution_time` (or an equivalent) and `price` the type sets anywhere."""
    explicit_keys = proxylet.model_fields_set.union(
        *(properties.model_fields_set for properties in proxylet.hardware.values())
    )
    return explicit_keys & {"price"} | ({"execution_time"} if explicit_keys & _TIME_KEYS else set())


def _check_missing_times(
    settings: ScenarioSettings, catalogue_names: Collection[str], is_table: bool
) -> None:
    """Reject a catalogue's type that has no time on an EEP's hardware, where another has one."""
    types = {name: keys for name, keys in settings.proxylets.items() if name in catalogue_names}
    for hardware in dict.fromkeys(eep.hardware or "" for eep in settings.network.eeps.values()):
        time_keys: dict[str, KeyPath] = {}
        for name, proxylet in types.items():
            for prefix, properties in {
                (): proxylet,
                ("hardware", hardware): proxylet.hardware.get(hardware, ServiceProperties()),
            }.items():
                if explicit_keys := properties.model_fields_set & _TIME_KEYS:
                    time_keys[name] = (*prefix, min(explicit_keys))
        for name, proxylet in types.items():
            # As in a scenario, a YAML type may omit its time altogether.
            requires_time = is_table or "execution_time" in _list_costs(proxylet)
            if time_keys and name not in time_keys and requires_time:
                raise InputError(
                    f"{'this cell is empty' if is_table else 'this key is missing'}, so '{name}' "
                    "would take no time. Give its time, or 0 if that is intended, or drop the "
                    f"type with `{name}: null` beside `file`.",
                    (name, *next(iter(time_keys.values()))),
                )


def _check_spelling(document: Document, catalogue_names: Collection[str]) -> None:
    """Reject an override under a misspelt type or class, which would add one with defaults."""
    for *section, name in document.implied_keys:
        if section not in (["proxylets"], ["workload", "classes"]):
            continue
        entries = functools.reduce(
            lambda parent, key: parent.get(str(key)) or {}, section, document.data
        )
        known_names = [entry for entry in entries if (*section, entry) not in document.implied_keys]
        known_names += catalogue_names if section == ["proxylets"] else []
        if name not in known_names and (
            matches := difflib.get_close_matches(str(name), known_names, 1)
        ):
            message = f"'{name}' is not defined. Did you mean '{matches[0]}'?"
            raise InputError(f"{message} To add it, set its entire mapping.", (*section, name))


def _contains_key(values: Any, key: KeyPath) -> bool:
    if key and isinstance(values, dict):
        return key[0] in values and (len(key) == 1 or _contains_key(values[key[0]], key[1:]))
    return bool(key)


def _merge_overrides(base: Any, overrides: Any, key: KeyPath) -> Any:
    """Apply `overrides` to `base` at `key`. A mapping from indices changes the items of a list."""
    if (
        isinstance(base, list)
        and isinstance(overrides, dict)
        and all(map(str.isdecimal, overrides))
    ):
        if any(int(index) >= len(base) for index in overrides):
            raise InputError(
                f"the list has {len(base)} items, indexed from 0; got indices {[*overrides]}.", key
            )
        item_overrides = {int(index): item for index, item in overrides.items()}
        return [item_overrides.get(index, item) for index, item in enumerate(base)]
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    if key[-1] in ServiceProperties.model_fields.keys() - {"attributes"} and (
        overrides.keys() - base
    ) & {*DISTRIBUTION_CLASSES}:
        return overrides  # Another kind of distribution shares no parameters with this one.
    return base | {
        name: _merge_overrides(base.get(name), item, (*key, name))
        for name, item in overrides.items()
    }


def _read_table(path: Path) -> Document:
    with prefix_error_key("proxylets"):
        table = open_table(TableSpec(file=str(path)), Path(), "name")
        rows: list[tuple[Any, ...]] = []
        for _, lines, cells in table.read_blocks(range(len(table.headings))):
            rows += zip(
                lines.tolist(),
                *(trim_cells(column).to_pylist() for column in cells.values()),
                strict=True,
            )
            if len(rows) > MAX_TYPES:
                raise table.make_error(f"the catalogue exceeds the limit of {MAX_TYPES:,} types.")
    columns = dict(enumerate(map(_parse_heading, table.headings)))
    name_index = next(
        (i for i, heading in enumerate(table.headings) if normalize_name(heading) == "name"), 0
    )
    if columns.pop(name_index)[0][0] in Proxylet.model_fields:
        raise InputError(f"expected a `name` column, got headings {table.headings}.", (), path)
    for index, (_, unit) in columns.items():
        if not unit:
            _check_heading_unit(table.headings[index], path)
    numerals = {match[0] for _, *row in rows for i in columns if (match := _NUMERAL.match(row[i]))}
    numbers = _parse_numerals(sorted(numerals), table.delimiter)
    document = Document({}, path)
    for line, *texts in rows:
        name = unicodedata.normalize("NFC", texts[name_index])
        if not name or name in document.data:
            raise InputError(
                f"`name` must be non-empty and unique, got {name!r}.", ("name",), path, line
            )
        if sum(map(bool, texts)) == 1:
            raise InputError(
                f"the row of {name!r} has no values. Complete or delete it.", (name,), path, line
            )
        document.data[name], document.lines[name,] = {}, line
        for i, (key, unit) in columns.items():
            try:
                if texts[i]:
                    _set_nested_key(document.data[name], key, _parse_cell(texts[i], unit, numbers))
            except InputError as error:
                raise InputError(error.message, (name, *key), path, line) from None
    return document


def _parse_numerals(numerals: list[str], delimiter: str | None) -> dict[str, float]:
    """Parse the `numerals` that are unambiguous, given the table's decimal mark."""
    cells = pa.array(numerals, pa.string())
    point, comma = (parse_numbers(cells, notation) for notation in DECIMAL_NOTATIONS)
    if len(valid_parses := [values for values in (point, comma) if np.isfinite(values).all()]) == 1:
        [values] = valid_parses
    else:  # As in a trace, a point is the decimal mark unless the delimiter is a semicolon.
        has_decimal_point = np.array(
            ["," not in numeral and delimiter != ";" for numeral in numerals], bool
        )
        values = np.where((point == comma) | has_decimal_point, point, np.nan)
    return {
        numeral: value
        for numeral, value in zip(numerals, values.tolist(), strict=True)
        if np.isfinite(value)
    }


def _parse_cell(text: str, unit: str | None, numbers: dict[str, float]) -> Any:
    """Convert a cell's `text` to a scenario value, with `unit` as its default unit."""
    if not (numeral := _NUMERAL.match(text)):
        # Other text is not parsed, since YAML would read `#DIV/0!` as a comment.
        return parse_value(text) if text.startswith("{") else text
    if numeral[0] not in numbers:
        message = f"the separators in '{text}' are ambiguous."
        raise InputError(f"{message} Use one decimal mark throughout, and no thousands separator.")
    unit = text[numeral.end() :] or unit
    return f"{numbers[numeral[0]]} {unit}" if unit else numbers[numeral[0]]


def _parse_heading(heading: str) -> tuple[list[str], str | None]:
    """Return the key path that `heading` names, and the unit of its unitless numbers."""
    first, dot, rest = heading.partition(".")
    if dot and normalize_name(first) == "attributes":
        return ["attributes", rest], None
    splits = (
        split_unit(heading, dimension)
        for dimension in (units.TIME, units.SIZE, units.BANDWIDTH, units.SHARE)
    )
    stem, unit = next((split for split in splits if all(split)), (heading, None))
    first, _, rest = stem.partition(".")
    hardware, _, last = rest.rpartition(".")  # A hardware name is case-sensitive and may have dots.
    first, last = (re.sub(r"[\s-]+", "_", word.strip().lower()) for word in (first, last))
    return [first, *filter(None, (hardware, last))], unit


def _check_heading_unit(heading: str, path: Path) -> None:
    """Reject a known key with an unusable unit, which would be reported as an unknown key."""
    if not (match := _UNIT_SUFFIX.fullmatch(heading.strip())):
        return
    key, unit = _parse_heading(match[1])[0], match[2] or match[3]
    if key[0] == "attributes" or key[-1] not in ServiceProperties.model_fields:
        return
    if size := re.fullmatch(r"(?i)([kmgt]i?)?b(ps|/s)?", unit):
        prefix, rate = (size[1] or "").capitalize(), "/s" if size[2] else ""
        hint = f"may mean bits or bytes. Write {prefix}bit{rate} or {prefix}B{rate}"
    else:
        hint = f"is not a unit of `{key[-1]}`. Correct or remove it"
    raise InputError(f"'{unit}' in the heading '{heading}' {hint}.", (), path)


def _set_nested_key(mapping: Any, key: list[str], value: Any) -> None:
    for part in key[:-1]:
        mapping = mapping.setdefault(part, {}) if isinstance(mapping, dict) else None
    if not isinstance(mapping, dict) or key[-1] in mapping:
        raise InputError(f"two columns set `{'.'.join(key)}`. Remove one.")
    mapping[key[-1]] = value
