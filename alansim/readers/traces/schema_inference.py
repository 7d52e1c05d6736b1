"""Infers a trace's scenario keys for `alansim init`, and reports ambiguities."""

import operator
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from alansim.errors import InputError
from alansim.readers.headings import (
    format_unit_ambiguity,
    normalize_name,
    raise_ambiguities,
    split_unit,
)
from alansim.readers.traces.counts import is_on_grid
from alansim.readers.traces.dates import is_date
from alansim.readers.traces.formats import open_table
from alansim.readers.traces.labels import MAX_CLASSES
from alansim.readers.traces.numbers import DECIMAL_NOTATIONS, parse_numbers, split_cells
from alansim.readers.traces.rows import SUPPORTED_FORMATS_HINT, InputTable
from alansim.readers.traces.trace import Trace
from alansim.schema import units
from alansim.schema.trace import DIMENSIONS, TableSpec
from learners.arrays import Floats

_HEADINGS_BY_KEY = {
    "time": "timestamp time datetime date ts t epoch unixtime when arrival arrivaltime arrivedat "
    "start starttime startedat starttimestamp submittime createdat timelocal",
    "end": "end endtime endtimestamp endedat finishtime finishedat completedat",
    "gap": "gap iat interarrival interarrivaltime",
    "duration": "duration executiontime exectime processingtime servicetime runtime",
    "count": "count requestcount requests numrequests invocations hits arrivals",
    "rate": "rate throughput bitrate bandwidth capacity",
    "size": "size bytes payload payloadsize requestsize responsesize filesize objectsize "
    "contentlength bytessent bodybytessent scbytes",
    "work": "work",
    "class": "class func function functionname hashfunction",
    "client": "client clientip clientid cip remoteaddr srcip ip host site node user userid app "
    "requestclientip",
    "time_to_live": "ttl timetolive timeout deadline",
    "bandwidth": "bandwidth",
    "loss": "loss",
    "guarantee": "guarantee",
}
"""The recognised headings for each key, without unit, case and punctuation."""
_SIZE_STEMS = "body content request response object file blob length len"
"""These stems are recognised as a size only with a unit, as in `body_bytes`."""
_TOKEN_HEADINGS = {
    key: re.compile(rf"(usage|num|n)?(({stems})(tokens?(count)?|toks|len|length)|({others})tokens)")
    for key, stems, others in (
        ("size", "input|prompt|prefill", "context|request"),
        ("work", "output|completion|generated|decode", "response|"),
    )
}
_START_HEADING = "(?i)start|begin|arriv|submit|request.?creation"
_ARRIVAL_KEYS = "time", "end", "gap", "duration"
_TIME_KEYS = *_ARRIVAL_KEYS, "deadline"
_TIMESTAMP_KEYS = "time", "end", "deadline"
_DIMENSIONS = {**dict.fromkeys(_TIME_KEYS, units.TIME), **DIMENSIONS, "rate": units.BANDWIDTH}
_EXAMPLE_UNITS = {
    "s": "s, ms, us or d (days)",
    "B": "B, kB or kbit",
    "bit/s": "Mbit/s",
    "": "% or 1",
}
_AGGREGATE_HEADING = (
    "(?i)^(value)?$|_total$|count|requests|invocations|rate|throughput|goodput|[brq]ps|bandwidth"
)
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])([0-2]\d([0-5]\d){0,2})?")


class _ColumnSample:
    """Properties inferred from a column's first cells. `name` identifies it in a scenario."""

    def __init__(self, table: InputTable, column_index: int, cells: Sequence[str]) -> None:
        self.column_index, self.heading = column_index, table.headings[column_index]
        cells = [cell for cell in cells if cell]
        is_unique = self.heading and table.headings.count(self.heading) == 1
        self.name = self.heading if is_unique else column_index + 1
        examples = list(dict.fromkeys(cell[:30] for cell in cells))[:2]
        self.description = f"{self.name!s:.40} ({', '.join(examples)})"
        numbers, cell_units = split_cells(pa.array(cells, pa.string()))
        parsed = (parse_numbers(numbers, notation) for notation in DECIMAL_NOTATIONS)
        values = max((array[np.isfinite(array)].tolist() for array in parsed), key=len)
        half_count = len(cells) / 2
        self.is_date = sum(map(is_date, cells)) > half_count
        self.has_date_and_time = self.is_date and any(
            re.search(r"\d:\d|_\d\d\.", cell) for cell in cells
        )
        self.is_time_of_day = (
            sum(bool(re.match(r"\d\d?:\d\d", cell)) for cell in cells) > half_count
        )
        self.is_numeric = len(values) > half_count and not self.is_date
        self.has_units = sum(map(bool, cell_units.to_pylist())) > half_count
        sequence = cells if self.is_date else values
        # Repeated dates with no time of day imply that another column has the times.
        is_ordered = operator.lt if self.is_date and not self.has_date_and_time else operator.le
        self.is_sorted = sum(map(is_ordered, sequence, sequence[1:], strict=False)) >= 0.9 * (
            len(sequence) - 1
        )
        self.is_timestamp_like = (
            self.is_sorted and len({*values}) > half_count and {*np.diff(values)} != {1}
        )
        """True if it increases like a timestamp, and unlike a constant or a row number."""
        low, high = min(values, default=0), max(values, default=0)
        scales = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}.items()
        self.date_unit = "".join(
            unit_name for unit_name, scale in scales if 6.3e8 < low / scale <= high / scale < 2.2e9
        )
        """The unit in which the values are Unix times from 1990 to 2040, or empty."""
        self.date_format = ""
        """The strptime format, if the values could be unpunctuated dates such as 2024031418."""
        if cells and all(map(_COMPACT_DATE.fullmatch, cells)):
            self.date_format, self.date_unit = "%Y%m%d%H%M%S"[: len(cells[0]) - 2], ""
        # Integers in the range of Unix times may be ids.
        is_integral = self.date_unit in ("s", "ns") and not any(value % 1 for value in values)
        unit = split_unit(self.heading, units.TIME)[1] or (self.date_unit and not is_integral)
        self.is_temporal = bool(self.has_date_and_time or unit)
        """True if the cells or the heading's unit show that the column holds times."""

    def is_recognised_as(self, key: str) -> bool:
        stem, unit = split_unit(self.heading, _DIMENSIONS.get(key, units.NUMBER))
        # An empty stem matches a heading that is only a unit, such as `kbytes`.
        stems_with_unit = {"time": [""], "rate": [""], "size": ["", *_SIZE_STEMS.split()]}
        known_stems = _HEADINGS_BY_KEY[key].split() + (stems_with_unit.get(key, []) if unit else [])
        has_valid_type = (
            self.is_numeric
            or key in ("class", "client")
            or (self.is_date and key in _ARRIVAL_KEYS[:2])
        )
        return has_valid_type and (normalize_name(stem) in known_stems or self.is_token_count(key))

    def is_token_count(self, key: str) -> bool:
        """Return True if the heading names input tokens (`size`) or output tokens (`work`)."""
        return key in _TOKEN_HEADINGS and bool(
            _TOKEN_HEADINGS[key].fullmatch(normalize_name(self.heading))
        )


class SchemaInference:
    """Adds the inferred entries to `keys`, or raises an InputError that lists the ambiguities.

    `options` maps a key to `COLUMN[:UNIT]` or `none`. `assumptions` lists the assumptions by key.
    """

    def __init__(self, spec: TableSpec, options: Mapping[str, str], keys: dict[str, Any]) -> None:
        time_option = options.get("time", "1").rsplit(":", 1)[0]  # Identifies the header row.
        heading = keys.get("counts_from") or (None if time_option.isdecimal() else time_option)
        self.table = table = open_table(spec, Path(), heading)
        if {"1", "2", "3"} <= {*table.headings} and "time" not in options:
            keys.setdefault("counts_from", "1")
        first_count_index = (
            table.find_column_index(keys["counts_from"], ("counts_from",))
            if "counts_from" in keys
            else 0
        )
        samples = table.read_samples(range(first_count_index or len(table.headings)))
        if "HashFunction" in table.headings and "counts_from" in keys:  # Azure Functions format.
            keys.setdefault("interval", "1 min")
        if Path(spec.file).suffix.lower() in (".up", ".down") and len(samples) == 1 and not options:
            keys.setdefault("format", "mahimahi")
        self.keys = keys
        self.options = ({"client": "host"} if table.implied_columns else {}) | {**options}
        if table.implied_columns and not options.keys() & {"time", "end", "gap"}:
            self.options["time"] = table.implied_columns["time"]
        self._unused_options = {
            key for key in (*_HEADINGS_BY_KEY, "deadline") if options.get(key, "none") != "none"
        }
        self.unused_columns = [
            _ColumnSample(table, i, cells) for i, cells in enumerate(samples) if any(cells)
        ]
        self.has_functions = False
        """Whether the classes are serverless functions."""
        self.assumptions: dict[str, list[str]] = defaultdict(list)
        self._ambiguities: list[str] = []
        self._deadline_column: _ColumnSample | None = None
        if keys.get("format") != "mahimahi":
            may_be_rate = len(self.unused_columns) == 2 and {*options} <= {"time"}
            self._select_column(
                "rate", self._find_recognised_columns("rate") if may_be_rate else []
            )
            if "counts_from" not in keys:
                self._select_time_column()
        self.is_rate = "rate" in keys or keys.get("format") == "mahimahi"
        if not self.is_rate:
            self._check_metric_column()
            self._check_aggregate_rows()
            self._select_field_columns()
        elif "rate" not in options:
            self.assumptions["rate" if "rate" in keys else "format"] = [
                "a link's rate, not requests"
            ]
        raise_ambiguities(self._ambiguities, table.path)
        for key in sorted(self._unused_options):
            raise InputError(
                f"--{key.replace('_', '-')} {options[key]} conflicts with the other options. "
                "Remove it."
            )

    def _select_time_column(self) -> None:
        columns = self.unused_columns
        options = self.options
        time_columns = self._find_recognised_columns("time")
        eligible = [
            column
            for column in columns
            if column.is_date or column.is_numeric or column.is_time_of_day
        ]
        if not (eligible or options):
            raise self.table.make_error(
                f"none of {self.table.format_columns()} holds dates or numbers. "
                f"{SUPPORTED_FORMATS_HINT}"
            )
        timestamps = [
            column
            for column in columns
            if column.has_date_and_time
            or (column.date_unit and (column.is_sorted or column in time_columns))
        ]
        times_of_day = [column for column in columns if column.is_time_of_day]
        dates = [
            column
            for column in columns
            if column.is_date and normalize_name(column.heading) in ("date", "day", "")
        ]
        has_separate_date = len(dates) == len(times_of_day) == 1 and not dates[0].has_date_and_time
        has_only_times_of_day = times_of_day and not timestamps and "date_format" in self.keys
        # A column named `time` may hold durations, which are unordered.
        sorted_columns = [
            column
            for column in time_columns
            if not times_of_day and (column.is_sorted or "stamp" in normalize_name(column.heading))
        ]
        candidates = {
            "time": times_of_day
            if has_separate_date or has_only_times_of_day
            else [column for column in time_columns if column in (timestamps or sorted_columns)],
            "gap": [] if timestamps else self._find_recognised_columns("gap"),
            "end": self._find_recognised_columns("end")
            if self._find_recognised_columns("duration")
            else [],
        }
        key = max(candidates, key=lambda key: (key in options, bool(candidates[key])))
        if key not in options and not candidates[key]:
            increasing = [
                column
                for column in eligible
                if column.is_timestamp_like
                and not any(timestamp.is_date for timestamp in timestamps)
            ]
            alternatives = {
                *time_columns,
                *self._find_recognised_columns("gap"),
                *timestamps,
                *increasing,
                *times_of_day,
            }
            candidates[key] = [
                column
                for column in alternatives
                if len(alternatives) == 1 and column.is_sorted and column.is_temporal
            ]
            self.assumptions[key].append("the only time column")
        if (column := self._select_column(key, candidates[key], eligible)) is None:
            return
        if column.is_time_of_day and has_separate_date:
            self.keys.setdefault("date", dates[0].name)
        elif column.is_time_of_day and not self.keys.keys() & {"date", "date_format"}:
            self._ambiguities.append(
                f"{column.description} has times of day with no date. Give --key date=COLUMN, or "
                "--key date_format=%H:%M:%S if no column has the date."
            )
        other_names = [
            str(column.name)
            for column in self.unused_columns
            if column.has_date_and_time and not column.is_recognised_as("end")
        ]
        if other_names and key not in options:
            self.assumptions[key].append(
                f"by its heading; other time columns: {', '.join(other_names)}"
            )
        is_start = column.heading in self.table.start_columns or re.search(
            _START_HEADING, column.heading
        )
        if key == "time" and is_start:
            if "duration" in options and "work" not in options:  # Nothing is subtracted.
                self._select_column(
                    "duration", [], [column for column in columns if column.is_numeric]
                )
        elif key == "end" or (key == "time" and "duration" in options):
            if key == "time":
                hint = "for starts, as Apache logs them, give --work instead of --duration"
                self.assumptions[key].append(f"these are ends, as nginx logs them: {hint}")
            self.keys["end"] = self.keys.pop(key)
            self.assumptions["end"] = self.assumptions.pop(key, [])
            self._select_column(
                "duration",
                self._find_recognised_columns("duration"),
                [column for column in columns if column.is_numeric],
            )
        elif key == "time" and column.is_recognised_as("end"):
            hint = "give --duration COLUMN:UNIT to subtract each request's duration"
            self.assumptions[key].append(f"these are ends, used as arrivals: {hint}")
        elif key == "time":
            for duration_column in self._find_numeric_columns(
                "(?i)^(duration|request_time|time-taken)"
            )[:1]:
                hint = f"give --duration {duration_column.name} if they are ends, as in most logs"
                self.assumptions[key].append(f"these are arrivals: {hint}")

    def _find_columns(self, pattern: str) -> list[_ColumnSample]:
        return [
            column
            for column in self.unused_columns
            if re.fullmatch(pattern, column.heading, re.IGNORECASE)
        ]

    def _check_metric_column(self) -> None:
        """Ask for a filter if rows are samples of several metrics, as k6 and Prometheus write."""
        if self.options.get("count") != "none":
            for column in self._find_columns("metric|metric.?name|__name__"):
                if self._has_several_values(column):
                    self._ambiguities.append(
                        f"The rows are samples of several metrics, named in {column.description}. "
                        "Give "
                        f"--where {column.name}=NAME for the requests' metric (k6's http_reqs), "
                        "or --count none if each row is one request."
                    )

    def _check_aggregate_rows(self) -> None:
        """Ask for a filter if Locust's `Aggregated` rows repeat the counts of the other rows."""
        if column := next(iter(self._find_columns("name")), None):
            names = self.table.read_labels([column.column_index], limit=MAX_CLASSES)
            if "Aggregated" in names and len(names) > 1:
                self._ambiguities.append(
                    f"The Aggregated rows of {column.description} sum the other rows. Give "
                    f"--where {column.name}=Aggregated, or another value."
                )

    def _check_model_column(self) -> None:
        """Ask before durations that depend on the logged model become every type's `work`."""
        for column in filter(
            self._has_several_values, self._find_columns(r"(.*\.)?model(.?(name|id))?")
        ):
            self._ambiguities.append(
                f"The durations depend on {column.description}, but would apply to every type. "
                "Give "
                f"--work none to replay only the arrivals, --where {column.name}=NAME to keep one "
                "model's rows, or --work COLUMN to use the durations regardless."
            )

    def _has_several_values(self, column: _ColumnSample) -> bool:
        return not self.table.read_labels([column.column_index], limit=1)

    def _select_field_columns(self) -> None:
        if "duration" in self.keys and "work" not in self.options:
            duration = self.keys["duration"] if "end" in self.keys else self.keys.pop("duration")
            self.keys.setdefault("columns", {})["work"] = duration
            self._check_model_column()
        else:
            work = self._select_column(
                "work",
                self._find_recognised_columns("duration") + self._find_recognised_columns("work"),
            )
            if work and work.is_recognised_as("duration") and "work" not in self.options:
                self._check_model_column()
        self._select_column(
            "size",
            self._find_recognised_columns("size"),
            self._find_numeric_columns("(?i)size|byte"),
        )
        absolute_deadlines = [
            column for column in self._find_columns("deadline.*") if column.date_unit
        ]
        has_deadline = self._select_column(
            "deadline", absolute_deadlines * ("time_to_live" not in self.options)
        )
        time_to_live = self._select_column(
            "time_to_live", [] if has_deadline else self._find_recognised_columns("time_to_live")
        )
        if (
            time_to_live
            and "deadline" in normalize_name(time_to_live.heading)
            and "time_to_live" not in self.options
        ):
            self._deadline_column = time_to_live
            self.assumptions["time_to_live"].append(
                "counted from the arrival, and not a point in time"
            )
        self._select_class_column()
        for key in "loss", "guarantee", "client":
            self._select_column(key, self._find_recognised_columns(key))
        # Without another per-request field, a bandwidth column may be a link's rate.
        is_request_trace = self._has_request_field() or "count" in self.options
        self._select_column(
            "bandwidth", self._find_recognised_columns("bandwidth") if is_request_trace else []
        )
        self._select_column("count", [])

    def _select_class_column(self) -> None:
        """Select the class column. A function's name is qualified by its application."""
        column = self._select_column("class", self._find_recognised_columns("class"))
        self.has_functions = bool(column and "func" in normalize_name(column.heading))
        applications = self._find_columns("(hash)?app(lication)?(.?(name|id))?")
        if self.has_functions and applications:
            self.keys["columns"]["class"] = {"column": column.name, "group": applications[0].name}

    def check_trace(self, trace: Trace, time_scale: float) -> None:
        """Ask about the reader's warnings, and about deadlines that may be points in time."""
        self._ambiguities += trace.warnings
        if column := self._deadline_column:
            values = trace.fields["time_to_live"]
            if np.ptp(values) and (values > trace.origin + trace.arrivals / time_scale).all():
                self._ambiguities.append(
                    f"Is {column.description} a point in time? Give --deadline COLUMN[:UNIT] if it "
                    "is, "
                    "or --time-to-live COLUMN[:UNIT] if it counts from the arrival."
                )
        raise_ambiguities(self._ambiguities, self.table.path)

    def select_count_column(self, arrivals: Floats) -> bool:
        """Return True if the rows at `arrivals` are interval counts, which have a regular step."""
        configured_keys = {"count", "rate", "counts_from", "gap"} & {*self.options, *self.keys}
        if configured_keys or self.table.implied_columns:  # A server logs single requests.
            return False
        steps, count_columns = np.diff(np.unique(arrivals)), self._find_recognised_columns("count")
        # A high-rate log with 1 s resolution also has a regular step, but many rows per step.
        is_sparse = len(steps) > 1 and (len(steps) == len(arrivals) - 1 or steps.min() >= 60)
        is_regular = is_sparse and is_on_grid(steps) and np.median(steps) < 2 * steps.min()
        aggregate_columns = self._find_numeric_columns(_AGGREGATE_HEADING)
        ambiguous_columns = self._find_numeric_columns("") if is_regular else aggregate_columns
        # Sizes may be totals if the step is >= 1 min, or is regular beside a rate or a count.
        may_be_totals = is_regular and (steps.min() >= 60 or aggregate_columns)
        if is_regular and count_columns and np.allclose(steps, steps[0]):
            self._select_column("count", count_columns)
        elif count_columns or (
            ambiguous_columns and (may_be_totals or not self._has_request_field())
        ):
            self._ambiguities.append(
                "What does each row represent? Give --count COLUMN if it counts an interval's "
                "requests (with "
                "--key count_type=rate, cumulative or batch for requests per second, a running "
                "total or requests that arrive at once), --rate COLUMN if it is a link's rate, or "
                "--count none if it is one request:" + _format_candidates(ambiguous_columns)
            )
        elif is_regular and np.allclose(steps, steps[0]) and "size" in self.keys.get("columns", ()):
            self.assumptions["size"].append("of one request, though rows come at a steady step")
        raise_ambiguities(self._ambiguities, self.table.path)
        return "count" in self.keys

    def _has_request_field(self) -> bool:
        """Return True if a selected column implies that each row is one request."""
        keys = {*self.keys, *self.keys.get("columns", ())}
        return bool({"size", "work", "time_to_live", "deadline", "guarantee"} & keys)

    def _find_recognised_columns(self, key: str) -> list[_ColumnSample]:
        return [column for column in self.unused_columns if column.is_recognised_as(key)]

    def _find_numeric_columns(self, pattern: str) -> list[_ColumnSample]:
        """Return the unused numeric columns whose heading contains `pattern`."""
        return [
            column
            for column in self.unused_columns
            if column.is_numeric and re.search(pattern, column.heading)
        ]

    def _select_column(
        self,
        key: str,
        candidates: list[_ColumnSample],
        ambiguous_columns: Sequence[_ColumnSample] = (),
    ) -> Any:
        """Assign to `key` the option's column or the only candidate, or record an ambiguity."""
        name, unit, flag = self.options.get(key), None, f"--{key.replace('_', '-')}"
        if key not in _ARRIVAL_KEYS and (
            name == "none" or not (name or candidates or ambiguous_columns)
        ):
            return None
        if name:
            self._unused_options.discard(key)
            if ":" in name and key in _DIMENSIONS and name not in self.table.headings:
                name, unit = name.rsplit(":", 1)
            column_index = self.table.find_column_index(
                int(name) if name.isdecimal() else name, (flag,)
            )
            candidates = [
                _ColumnSample(self.table, column_index, self.table.read_samples([column_index])[0])
            ]
        if len(candidates) != 1:
            alternative = "--gap, --end or --rate" if key in _ARRIVAL_KEYS else f"{flag} none"
            alternative += ", or --key format=mahimahi for a link" * (len(self.table.headings) == 1)
            hint = f"Give {flag} COLUMN{'[:UNIT]' * (key in _DIMENSIONS)} (or {alternative}):"
            self._ambiguities.append(
                f"Which column is the {key}? "
                f"{hint}{_format_candidates(candidates or ambiguous_columns)}"
            )
            return None
        [column], unit = candidates, unit or self._infer_unit(key, candidates[0], flag)
        self.unused_columns = [
            alternative
            for alternative in self.unused_columns
            if alternative.column_index != column.column_index
        ]
        if key == "rate":
            self.keys |= {"rate": column.name} | ({"unit": unit} if unit else {})
        else:
            section = (
                self.keys if key in (*_TIME_KEYS, "count") else self.keys.setdefault("columns", {})
            )
            section[key] = {"column": column.name, "unit": unit} if unit else column.name
        return column

    def _infer_unit(self, key: str, column: _ColumnSample, flag: str) -> str | None:
        """Return the unit to write in the scenario, or None if it is implied or must be asked."""
        dimension, name = _DIMENSIONS.get(key), normalize_name(column.heading)
        heading_unit = dimension and split_unit(column.heading, dimension)[1]
        if not dimension or not column.is_numeric or column.has_units or heading_unit:
            return None
        if key in _TIMESTAMP_KEYS and "date_format" in self.keys:
            return None
        if self.table.headings == ["app", "func", "end_timestamp", "duration"]:  # Azure's format.
            return "s"
        if key == "size" and name in ("contentlength", "bytessent", "bodybytessent", "scbytes"):
            return "B"
        if key in _TOKEN_HEADINGS and (
            name.endswith("tokens") or any(map(column.is_token_count, _TOKEN_HEADINGS))
        ):
            self.assumptions[key].append("this much for each token")
            return "4 B" if key == "size" else "10 ms"
        if key in _TIMESTAMP_KEYS and column.date_unit:
            self.assumptions[key].append("the unit in which these numbers are dates")
            return column.date_unit
        if key != "work" or column.is_recognised_as("duration"):
            example_units = _EXAMPLE_UNITS[dimension.unit if key != "work" else "s"]
            example_units += ", or B for the bytes since the row before" * (key == "rate")
            if key == "time_to_live" and "deadline" in name:
                example_units += ", or --deadline instead if these are points in time"
            if key in ("time", "end") and column.date_format:
                example_units += f", or --key date_format={column.date_format} if these are dates"
            self._ambiguities.append(
                format_unit_ambiguity(column.description, flag, column.name, example_units)
            )
        return None


def _format_candidates(columns: Sequence[_ColumnSample]) -> str:
    return "".join(f"\n      {column.description}" for column in columns[:20])
