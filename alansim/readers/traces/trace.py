"""Converts a table to requests in arrival order, or to a link's rate schedule."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from alansim.errors import InputError
from alansim.rates import RateSchedule
from alansim.readers.headings import split_unit
from alansim.readers.traces.columns import read_columns
from alansim.readers.traces.counts import CountReader
from alansim.readers.traces.dates import DateReader, make_time_reader
from alansim.readers.traces.formats import open_table
from alansim.readers.traces.labels import ClassReader, ClientReader
from alansim.readers.traces.numbers import NumberReader, shift_to_zero
from alansim.readers.traces.rows import InputTable
from alansim.schema import units
from alansim.schema.trace import (
    DIMENSIONS,
    WORK,
    ClientColumn,
    Column,
    RateTraceSpec,
    TraceSpec,
    Window,
    get_rate_dimension,
)
from learners.arrays import Floats, Indices

MAX_SPAN_SECONDS = 20 * 365.25 * 86400
"""In seconds. float64 still resolves microseconds here, and an outlier in 1970 exceeds it."""
_MAX_FIELD_SAMPLES = 100_000
_WINDOW_BOUND_FACTOR = 1 - 2.0**-50
"""Lowers a window's bounds, so that a time just below one by rounding error counts as on it."""


@dataclass(frozen=True)
class Trace:
    arrivals: Floats
    """Sorted seconds since the first request. Ties keep the file's order."""
    fields: dict[str, Floats]
    """The request fields in the file, in bit/s, seconds, bytes and fractions."""
    clients: Indices | None
    """Indices into the scenario's clients, if the file has a client column."""
    notes: tuple[str, ...]
    """Summary lines for `validate`."""
    field_samples: dict[str, Floats]
    """Each field's values over the entire file, ignoring `window`, subsampled if large."""
    classes: Indices | None = None
    """Indices into `class_names`, if the file has a class column."""
    class_names: tuple[str, ...] = ()
    """The sorted class names of the entire file."""
    tied_fraction: float = 0.0
    """The fraction of requests whose logged time (arrival or end) equals the previous one."""
    time_resolution: str = ""
    """The smallest time step, formatted for `spread_ties`, if over 10% of requests are tied."""
    warnings: tuple[str, ...] = ()
    """Likely misreadings, each with the key that resolves it."""
    origin: float = 0.0
    """The file's earliest arrival, in seconds on the file's clock."""


def read_trace(
    spec: TraceSpec,
    base_directory: Path,
    clients: Sequence[str],
    user_columns: Mapping[str, Column] | None = None,
) -> Trace:
    """Read the requests of a trace whose file is relative to `base_directory`.

    `user_columns` maps user-defined fields, which may be any finite numbers. An InputError's key is
    relative to `spec`, or is `("fields", NAME)` for a user-defined field.
    """
    time_column = spec.time or spec.end or spec.gap
    table = open_table(
        spec, base_directory, spec.counts_from or (time_column.column if time_column else None)
    )
    implied_columns = {
        key: Column(column=heading) for key, heading in table.implied_columns.items()
    }
    time_column = time_column or implied_columns.get("time")
    if not (time_column or spec.counts_from):
        message = (
            f"the trace requires a time column. Set `time:` to one of {table.format_columns()}."
        )
        raise InputError(message, ("time",))
    gap_reader = NumberReader(table, spec.gap, ("gap",), units.TIME) if spec.gap else None
    key = ("end",) if spec.end else ("time",)
    time_reader = (
        make_time_reader(table, time_column, key, spec.date)
        if time_column and not gap_reader
        else None
    )
    duration_reader = (
        NumberReader(table, spec.duration, ("duration",), units.TIME) if spec.duration else None
    )
    count_column = spec.count or spec.counts_from
    count_reader = CountReader(table, count_column, spec) if count_column else None
    deadline_reader = (
        make_time_reader(table, spec.deadline, ("deadline",)) if spec.deadline else None
    )
    field_readers = {
        name: NumberReader(table, column, ("columns", name), dimension)
        for name, dimension in DIMENSIONS.items()
        if (column := getattr(spec.columns, name) or implied_columns.get(name))
    }
    minimums = dict.fromkeys(("bandwidth", "time_to_live"), units.MIN_MAGNITUDE)
    for name, column in (user_columns or {}).items():
        unitless_column = Column(column=column.column, unit=column.unit or "1")
        field_readers[name] = NumberReader(table, unitless_column, ("fields", name), WORK)
        minimums[name] = -np.inf
    client_column = spec.columns.client or (
        implied_columns and ClientColumn(column=implied_columns["client"].column)
    )
    client_reader = ClientReader(table, client_column, clients) if client_column else None
    class_reader = ClassReader(table, spec.columns.class_) if spec.columns.class_ else None
    read_columns(
        table,
        gap_reader,
        time_reader,
        duration_reader,
        count_reader,
        deadline_reader,
        *field_readers.values(),
        client_reader,
        class_reader,
    )
    if time_reader:
        _check_time_column(table, time_reader.heading, is_end=bool(duration_reader))

    if gap_reader:
        arrivals = _accumulate_gaps(gap_reader.get_values())
    else:
        arrivals = time_reader.get_relative_seconds() if time_reader else np.zeros(1)
    full_columns = {}
    elapsed = duration_reader.get_values() if duration_reader else 0.0
    if deadline_reader and time_reader:
        full_columns["time_to_live"] = _compute_time_to_live(
            deadline_reader, arrivals - elapsed, time_reader.origin
        )
    # The clock's resolution applies to the ends, so their ties are spread first.
    if duration_reader:
        order = np.argsort(arrivals, kind="stable")
        if spec.spread_ties:
            arrivals[order] = _spread_ties(arrivals[order], spec.spread_ties)
        tied_fraction, resolution = _measure_ties(arrivals[order])
        arrivals -= elapsed
    origin = (time_reader.origin if time_reader else 0.0) + arrivals.min()
    arrivals -= arrivals.min()
    rows: Indices | slice = slice(None)
    if count_reader:
        arrivals, rows = count_reader.expand_rows(arrivals)
    elif out_of_order_count := np.count_nonzero(arrivals[1:] < arrivals[:-1]):
        rows = np.argsort(arrivals, kind="stable")
        arrivals = arrivals[rows]
        table.notes["rows earlier than the row above, now in order"] = f"{out_of_order_count:,}"
    if spec.window:
        window_indices = _find_window_indices(spec.window, arrivals, table)
        rows = window_indices if isinstance(rows, slice) else rows[window_indices]
        arrivals = arrivals[window_indices]
    shift_to_zero(arrivals, max_error_ulps=8)
    if not duration_reader:
        if spec.spread_ties:
            arrivals = _spread_ties(arrivals, spec.spread_ties)
        tied_fraction, resolution = (
            (0.0, "") if spec.count_type == "batch" else _measure_ties(arrivals)
        )
    if spec.time_scale != 1:
        table.notes["time_scale"] = f"{arrivals[-1]:,.3f} s of the trace, times {spec.time_scale:g}"
        arrivals *= spec.time_scale
    _check_span(arrivals[-1])

    values, field_samples = {}, {}
    full_columns |= {
        name: reader.get_values(minimums.get(name, 0.0)) for name, reader in field_readers.items()
    }
    for name in list(full_columns):
        full_column = full_columns.pop(name)
        values[name] = full_column[rows]
        field_samples[name] = full_column[:: -(-len(full_column) // _MAX_FIELD_SAMPLES)].copy()
    client_indices = client_reader.get_values()[rows] if client_reader else None
    classes, class_names = class_reader.get_values() if class_reader else (None, ())
    classes = None if classes is None else classes[rows]
    summary = f"{table.path.name}: {len(arrivals):,} requests over {arrivals[-1]:,.3f} s"
    notes = summary, *table.format_notes()
    return Trace(
        arrivals,
        values,
        client_indices,
        notes,
        field_samples,
        classes,
        class_names,
        tied_fraction,
        resolution,
        tuple(table.warnings),
        origin,
    )


def _accumulate_gaps(gaps: Floats) -> Floats:
    """Return the cumulative sum of `gaps`, with an exact coarse part to limit rounding error."""
    coarse = np.round(gaps * 2**20) / 2**20
    return np.asarray(coarse.cumsum() + (gaps - coarse).cumsum())


def _compute_time_to_live(
    deadline_reader: DateReader | NumberReader, seconds: Floats, origin: float
) -> Floats:
    """Subtract arrivals, given as `seconds` after `origin`, from a column of deadlines."""
    values: Floats = deadline_reader.get_relative_seconds() - seconds
    # float64 resolves Unix times to under a microsecond.
    values += round(deadline_reader.origin - origin, 6 if abs(origin) > 1e6 else 9)
    if values.min() <= 0:
        raise deadline_reader.make_error(
            int((values <= 0).argmax()), "is not after the request's arrival."
        )
    return values


def _check_time_column(table: InputTable, heading: str, is_end: bool) -> None:
    """Warn if a column of arrivals is read as ends, or a column of ends as arrivals."""
    if is_end and (heading in table.start_columns or re.match("(?i)start", heading)):
        hint = f"Write `time: {heading}` instead of `end` and `duration`."
        table.warnings.append(f"{heading} is each request's arrival, not its end. {hint}")
    elif not is_end and heading in table.end_columns:
        hint = f"Write `time: {table.start_columns[0]}`."
        table.warnings.append(f"{heading} is each request's end in this log format. {hint}")


def _measure_ties(times: Floats) -> tuple[float, str]:
    """Return the fraction of sorted `times` that repeat and, if over 10%, the smallest step."""
    tied_fraction = np.count_nonzero(times[1:] == times[:-1]) / len(times)
    if tied_fraction <= 0.1 or times[0] == times[-1]:
        return tied_fraction, ""
    step = np.diff(np.unique(times)).min()
    return tied_fraction, f"{step:.3g} s" if step < 100 else f"{step:.0f} s"


def _find_window_indices(window: Window, arrivals: Floats, table: InputTable) -> Indices:
    bounds = np.array([window.start, window.end or np.inf]) * _WINDOW_BOUND_FACTOR
    start, stop = np.searchsorted(arrivals, bounds).tolist()
    if start == stop:
        message = (
            f"[{window.start:g} s, {window.end or np.inf:g} s) contains no request. The last "
            f"request is at {arrivals[-1]:,.3f} s."
        )
        raise InputError(message, ("window",))
    if excluded_count := len(arrivals) - (stop - start):
        table.notes["rows outside the window"] = f"{excluded_count:,}"
    return np.arange(start, stop)


def _spread_ties(arrivals: Floats, resolution: float) -> Floats:
    """Spread tied `arrivals` evenly over `resolution`, or up to the next time if sooner."""
    group_starts = np.flatnonzero(np.diff(arrivals, prepend=-np.inf))
    counts = np.diff(group_starts, append=len(arrivals))
    steps = np.minimum(np.diff(arrivals[group_starts], append=np.inf), resolution) / counts
    ranks = np.arange(len(arrivals)) - np.repeat(group_starts, counts)
    spread: Floats = arrivals + ranks * np.repeat(steps, counts)
    return spread


def _check_span(seconds: float) -> None:
    if not seconds <= MAX_SPAN_SECONDS:
        message = (
            f"the times span {seconds / MAX_SPAN_SECONDS * 20:,.0f} years, and the limit is 20."
        )
        raise InputError(f"{message} Check their unit, and look for an outlier.", ("file",))


def read_rate_trace(spec: RateTraceSpec, base_directory: Path) -> tuple[RateSchedule, list[str]]:
    """Return a link's rate schedule in bit/s, and summary lines for `validate`."""
    table = open_table(spec, base_directory, spec.time.column if spec.time else 1)
    times, rates = (
        _read_mahimahi(table) if spec.format == "mahimahi" else _read_rate_columns(table, spec)
    )
    _check_span(times[-1])
    if not rates.any():
        raise InputError(
            "every rate is 0; at least one must be > 0. Check the `rate` column.", ("rate",)
        )
    schedule = RateSchedule(times, rates)
    summary = f"a mean rate of {schedule.mean / 1e6:,.4g} Mbit/s over {times[-1]:,.3f} s, repeated"
    notes = table.format_notes() + table.warnings
    return schedule, [f"{table.path.name}: {summary}", *(f"  {note}" for note in notes)]


def _read_rate_columns(table: InputTable, spec: RateTraceSpec) -> tuple[Floats, Floats]:
    """Return times and rates. The last rate lasts for the median step, or 1 s if there is none.

    If `spec.unit` is a size, each row is the amount transferred since the previous row.
    """
    if len(table.headings) == 1:
        raise InputError(
            "expected >= 2 columns, got 1. For a Mahimahi trace, set `format: mahimahi`.",
            ("format",),
        )
    extra_indices = range(2, len(table.headings))
    if spec.rate is None and extra_indices and any(map(any, table.read_samples(extra_indices))):
        message = f"the file has several columns. Set `rate:` to one of {table.format_columns()}."
        raise InputError(message, ("rate",))
    default_time_column = Column(column=1, unit=split_unit(table.headings[0], units.TIME)[1] or "s")
    time_reader = make_time_reader(table, spec.time or default_time_column, ("time",))
    column = Column(column=spec.rate or 2, unit=spec.unit)
    dimension = get_rate_dimension(spec.unit) if spec.unit else units.BANDWIDTH
    rate_reader = NumberReader(table, column, ("rate",), dimension)
    rate_reader.unit_hint = "Set the unit beside `file`, as in `unit: Mbit/s`."
    read_columns(table, time_reader, rate_reader)
    times, time_indices, counts = np.unique(
        time_reader.get_relative_seconds(), return_inverse=True, return_counts=True
    )
    totals = np.bincount(time_indices, rate_reader.get_values())
    if dimension is units.SIZE:
        return times, totals[1:] * 8 / np.diff(times)
    if duplicate_count := np.count_nonzero(counts > 1):
        table.notes["times that have several rows, whose rates are averaged"] = (
            f"{duplicate_count:,}"
        )
    last_step = np.median(np.diff(times)) if len(times) > 1 else 1.0
    end = max(times[-1] + last_step, np.nextafter(times[-1], np.inf))
    return np.append(times, end), totals / counts


def _read_mahimahi(table: InputTable) -> tuple[Floats, Floats]:
    """Return times and rates. Each line is the time in ms of one 1,500-byte packet."""
    reader = NumberReader(table, Column(column=1, unit="ms"), ("time",), units.TIME)
    read_columns(table, reader)
    packet_times = reader.get_values()
    if len(table.headings) > 1 or not packet_times.any():
        raise table.make_error(
            f"a Mahimahi trace must have 1 column and a last time > 0, got {len(table.headings)} "
            f"columns and {packet_times.max():g} s."
        )
    # The trace is cyclic, so time 0 is equivalent to its last time.
    ends, packet_counts = np.unique(
        np.where(packet_times, packet_times, packet_times.max()), return_counts=True
    )
    times = np.append(0.0, ends)
    return times, packet_counts * 1500 * 8 / np.diff(times)
