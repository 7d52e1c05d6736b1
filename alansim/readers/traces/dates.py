"""Parses date columns. `strptime` runs once per distinct day, and the time of day is added."""

import contextlib
import functools
import re
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from alansim.errors import KeyPath
from alansim.readers.traces.columns import MultiNotationReader
from alansim.readers.traces.numbers import NumberReader
from alansim.readers.traces.rows import Cells, InputTable, factorize, trim_cells
from alansim.schema import units
from alansim.schema.trace import Column
from learners.arrays import Floats

_HOUR_NS, _DAY_NS = 3600 * 10**9, 86_400 * 10**9
_ZONE_PATTERN = r"(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?)"
_DATE_PATTERN = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*)?(?P<day>[^:]*?\d)(?:(?:[T:_-]|,? +(?:at )?)"
    r"(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    f"[ \u00a0\u202f]*(?P<meridiem>[AP]M)? *{_ZONE_PATTERN}?)?]?$"
)
_GROUP_BY_CODE = {
    "H": "hour",
    "I": "hour",
    "M": "minute",
    "S": "second",
    "f": "fraction",
    "p": "meridiem",
}
_PATTERN_BY_CODE = {"Y": r"\d{4}", "j": r"\d{1,3}", "f": r"\d+"} | dict.fromkeys("aAbBp", r"\pL+")
"""The regular expression for each strptime code that is not one or two digits."""
_UNAMBIGUOUS_LAYOUTS = (
    "%Y %m %d",
    "%Y %b %d",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%d %b %y",
)
_LAYOUTS_BY_ORDER = {
    "day first": (*_UNAMBIGUOUS_LAYOUTS, "%d %m %Y", "%d %m %y"),
    "month first": (*_UNAMBIGUOUS_LAYOUTS, "%m %d %Y", "%m %d %y"),
    "year first": (*_UNAMBIGUOUS_LAYOUTS, "%y %m %d"),
}


@functools.lru_cache(maxsize=1 << 14)
def _parse_day(text: str, layouts: tuple[str, ...]) -> datetime | None:
    """Parse `text` in one of `layouts`. Years are limited so that int64 ns differences fit."""
    words = " ".join(re.findall(r"[^\W\d_]+|\d+", text[:60]))
    for layout in (layout for layout in layouts if layout.count(" ") == words.count(" ")):
        with contextlib.suppress(ValueError, re.error):
            day = datetime.strptime(words, layout)
            return day if 1900 <= day.year < 2190 else None
    return None


def _parse_hour(text: str, layouts: tuple[str, ...], time_zone: str | None) -> float:
    """Return the Unix time of `text`, formatted `DAY|HOUR|AM or PM|ZONE`, or NaN if invalid."""
    day_text, hour_text, meridiem, zone = text.upper().rsplit("|", 3)
    day, hour = _parse_day(day_text, layouts), int(hour_text or 0)
    offset = re.sub(r"\D", "", zone) or "0"
    hours, minutes = divmod(int(offset), 100) if len(offset) > 2 else (int(offset), 0)
    if not day or hour > (12 if meridiem else 23) or hours > 14 or meridiem not in ("", "AM", "PM"):
        return np.nan
    tzinfo = ZoneInfo(time_zone) if time_zone and not zone else UTC
    timestamp = day.replace(
        hour=hour % 12 + 12 * (meridiem == "PM") if meridiem else hour, tzinfo=tzinfo
    )
    if timestamp.utcoffset() != timestamp.replace(fold=1).utcoffset():  # Ambiguous under DST.
        return np.nan
    return timestamp.timestamp() - (hours * 3600 + minutes * 60) * (-1 if "-" in zone else 1)


def is_date(text: str) -> bool:
    match = re.match(_DATE_PATTERN, text[:80], re.ASCII)
    return bool(
        match and any(_parse_day(match["day"], layouts) for layouts in _LAYOUTS_BY_ORDER.values())
    )


def _translate_date_format(date_format: str) -> tuple[str, str]:
    """Return a regular expression with `_DATE_PATTERN`'s groups, and the day's strptime layout."""
    pattern, layout = "(?i)^", []
    for code, expansion in {"%c": "%a %b %d %X %Y", "%x": "%m/%d/%y", "%X": "%H:%M:%S"}.items():
        date_format = date_format.replace(code, expansion)
    for i, token in enumerate(re.findall(r"%.|\s+|.", date_format)):
        if not (code := token[1:].strip("%") if token[0] == "%" else ""):
            pattern += r"\s+" if token.isspace() else re.escape(token[0])
        elif code in "zZ":
            pattern += _ZONE_PATTERN.replace("zone", f"zone{i}")
        else:
            group = _GROUP_BY_CODE.get(code, "day")
            pattern += f"(?P<{group}{i}>{_PATTERN_BY_CODE.get(code, '[0-9]{1,2}')})"
            layout += [token] * (code not in _GROUP_BY_CODE)
    return pattern + "$", " ".join(layout)


class DateReader(MultiNotationReader):
    dtype = np.int64

    def __init__(
        self, table: InputTable, heading: str | int, key: KeyPath, date_column: str | int | None
    ) -> None:
        spec = table.spec
        orders = {None: list(_LAYOUTS_BY_ORDER), True: ["day first"], False: ["month first"]}[
            spec.day_first
        ]
        self._pattern = _DATE_PATTERN
        self._layouts = {order: _LAYOUTS_BY_ORDER[order] for order in orders}
        self.parse_error_message = (
            "is not a date and time in the column's format. Correct it, delete the row, or set "
            "the format, as in `date_format: '%d.%m.%Y %H:%M:%S'`."
        )
        if spec.date_format and "%" in spec.date_format:
            self._pattern, layout = _translate_date_format(spec.date_format)
            self._layouts = {"as given": (layout,)}
            self.parse_error_message = f"does not match `date_format: '{spec.date_format}'`."
        if spec.time_zone:
            self.parse_error_message += " An hour that DST repeats or skips requires a UTC offset."
        super().__init__(table, heading, key, self._layouts)
        if date_column is not None:
            self.column_indices.insert(0, table.find_column_index(date_column, ("date",)))
        self._has_zone: bool | None = None

    def add_block(self, cells: Cells, first_row: int) -> None:
        spec, dates = self.table.spec, cells[self.column_index]
        if len(self.column_indices) > 1:
            dates = pc.binary_join_element_wise(
                *(trim_cells(cells[index]) for index in self.column_indices), " "
            )
        for zone in () if spec.date_format or spec.time_zone else (None, "UTC"):
            # ISO 8601 timestamps need only an Arrow cast.
            with contextlib.suppress(pa.ArrowInvalid):
                dates[:1].cast(pa.timestamp("ns", zone))  # A failed cast still tries every cell.
                self.buffer.extend(dates.cast(pa.timestamp("ns", zone)).to_numpy().view("i8").data)
                return self._check_zones(np.array([bool(zone)]), first_row)
        encoded = trim_cells(dates).dictionary_encode()  # A log repeats each second many times.
        matches = pc.extract_regex(encoded.dictionary, self._pattern)
        rows = encoded.indices.to_numpy()

        def extract_group(name: str) -> Any:
            groups = [
                matches.field(field.name) for field in matches.type if field.name.startswith(name)
            ]
            groups = groups if name == "day" else groups[:1]
            return pc.binary_join_element_wise(*groups or [pa.repeat("", len(matches))], " ")

        fraction = pc.ascii_rpad(pc.utf8_slice_codeunits(extract_group("fraction"), 0, 9), 9, "0")
        minute, second, nanosecond = (
            pc.ascii_lpad(digits, 1, "0").cast(pa.int64()).to_numpy()
            for digits in (extract_group("minute"), extract_group("second"), fraction)
        )
        is_invalid = (minute > 59) | (second > 60) | matches.is_null().to_numpy(False)
        hours, hour_indices = factorize(
            pc.binary_join_element_wise(
                *map(extract_group, ("day", "hour", "meridiem", "zone")), "|"
            )
        )
        parsed = {}
        for notation in self.notations:
            layouts = self._layouts[notation]
            hour_starts = np.array([_parse_hour(hour, layouts, spec.time_zone) for hour in hours])[
                hour_indices
            ]
            seconds = np.nan_to_num(hour_starts).astype(np.int64) + minute * 60 + second
            parsed[notation] = (
                (seconds * 10**9 + nanosecond)[rows],
                (is_invalid | np.isnan(hour_starts))[rows],
            )
        self.store_parsed(parsed, first_row)
        return self._check_zones(
            pc.not_equal(extract_group("zone"), "").to_numpy(False)[rows], first_row
        )

    def _check_zones(self, has_zone: Any, first_row: int) -> None:
        self._has_zone = bool(has_zone[0]) if self._has_zone is None else self._has_zone
        if not self.table.spec.time_zone and (is_mismatch := has_zone != self._has_zone).any():
            message = (
                f"has {'no' if self._has_zone else 'a'} time zone, unlike the first row. "
                "Set `time_zone`, such as UTC, for the dates that have none."
            )
            raise self.make_error(first_row + is_mismatch.argmax(), message, ("time_zone",))

    def choose_notation(self, row: int) -> str:
        option_by_notation = {"day first": "`day_first: true`", "month first": "`day_first: false`"}
        options = (
            option_by_notation.get(notation, "`date_format: '%y/%m/%d %H:%M:%S'`")
            for notation in self.notations
        )
        message = (
            f"could be read {' or '.join(self.notations)}, and no date in the file resolves the "
            "order."
        )
        raise self.make_error(row, f"{message} Add {' or '.join(options)}.", ("day_first",))

    def get_relative_seconds(self) -> Floats:
        """Return seconds since the earliest time."""
        values = self.resolve_values()
        if self._layouts == {"as given": ("",)}:
            rollover = self.table.spec.day_rollover
            if rollover is not False:
                _unwrap_midnights(values, rollover)
            if rollover is None and (
                restart_count := np.count_nonzero(np.diff(values) < -_HOUR_NS)
            ):
                self.table.warnings.append(
                    f"{self.heading} has no dates, and steps back by over an hour at "
                    f"{restart_count:,} "
                    "rows. Set `day_rollover: true` if each starts the next day, or "
                    "`day_rollover: false` if all rows are of one day."
                )
            is_multi_day = np.ptp(values) >= _DAY_NS
            description = (
                "follow one another over several days" if is_multi_day else "lie within 24 hours"
            )
            self.add_note(f", with no dates, so all rows are taken to {description}")
        else:
            bounds = (np.datetime64(int(t) // 10**9, "s") for t in (values.min(), values.max()))
            zone = " UTC" if self._has_zone or self.table.spec.time_zone else ""
            self.add_note(", {} to {}".format(*bounds).replace("T", " ") + zone)
        self.origin = int(values.min()) / 10**9
        values -= values.min()
        seconds: Floats = values.view(np.float64)
        for chunk in np.array_split(values.view(np.uint64), 16):  # In place, to save memory.
            chunk.view(np.float64)[:] = chunk / 10**9
        return seconds


def _unwrap_midnights(times: NDArray[np.int64], rollover: bool | None) -> None:
    """Add a day to `times`, in place, after each backward step.

    With `rollover`, any step of over an hour counts. Otherwise the step must exceed 12 hours, and
    the rows must be in order or span less than a day.
    """
    steps = np.diff(times, prepend=times[0])
    if not (is_midnight := steps < (-_HOUR_NS if rollover else -_DAY_NS // 2)).any():
        return
    # A request just before midnight may be logged just after it.
    is_late = steps > _DAY_NS - _HOUR_NS
    unwrapped = times + _DAY_NS * (is_midnight.cumsum() - is_late.cumsum())
    steps = np.diff(unwrapped, prepend=unwrapped[0])
    is_continuous = steps.min() > -_HOUR_NS and steps[is_midnight].max() < _HOUR_NS
    if rollover or is_continuous or np.ptp(unwrapped) < _DAY_NS:
        times[:] = unwrapped


def make_time_reader(
    table: InputTable, column: Column, key: KeyPath, date_column: str | int | None = None
) -> DateReader | NumberReader:
    """Return a date or number reader for `column`. `date_column` holds separate dates."""
    [sample] = table.read_samples([table.find_column_index(column.column, key)])
    cells = [cell for cell in sample if cell][:9]
    date_count = sum(is_date(cell) or bool(re.search(r"\d:\d", cell)) for cell in cells)
    if date_column is not None or table.spec.date_format or date_count > len(cells) / 2:
        return DateReader(table, column.column, key, date_column)
    return NumberReader(table, column, key, units.TIME)
