"""Schema of a request trace and of a link's bandwidth trace."""

import zoneinfo
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, model_validator

from alansim.schema import units
from alansim.schema.values import Duration, Factor, Section, Time, check_positive


class _WorkDimension(units.Dimension):
    """A dimensionless number, or a time converted to seconds."""

    def get_scale_factor(self, unit: object) -> float:
        try:
            return units.TIME.get_scale_factor(unit)
        except ValueError:
            return super().get_scale_factor(unit)


WORK = _WorkDimension("a plain number or a time", "", "0.001 or ms")
DIMENSIONS = {
    "bandwidth": units.BANDWIDTH,
    "time_to_live": units.TIME,
    "size": units.SIZE,
    "loss": units.SHARE,
    "guarantee": units.SHARE,
    "work": WORK,
}
Format = Literal["csv", "tsv", "quoted", "parquet", "access-log", "mahimahi"]


def _check_heading(value: Any) -> Any:
    if (isinstance(value, str) and value.strip()) or (type(value) is int and value >= 1):
        return value
    raise ValueError(f"a column must be a heading or a position >= 1, got {value!r:.60}.")


def _check_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(
            f"'{name}' is not an encoding. Use one such as utf-16 or cp1252."
        ) from None
    return name


def _check_time_zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ValueError(f"'{name}' is not a time zone. Use one such as Europe/Paris.") from None
    return name


Heading = Annotated[str | int, BeforeValidator(_check_heading)]
Unit = Annotated[str, BeforeValidator(str)]


def _format_cell(value: Any) -> str:
    if isinstance(value, dict | list):
        raise ValueError(f"expected a cell's text, a list of texts or {{not: ...}}, got {value!r}.")
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)


class RowCondition(Section):
    """A filter on one column. A string or a list of strings is shorthand for `is`."""

    is_: list[str] | None = Field(default=None, alias="is")
    """Keep a row only if its cell is one of these texts."""
    not_: list[str] = Field(default=[], alias="not")
    """Skip a row if its cell is one of these texts. `''` is an empty cell."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return {
            key: [*map(_format_cell, cells if isinstance(cells, list) else [cells])]
            for key, cells in (value if isinstance(value, dict) else {"is": value}).items()
        }


class LabelColumn(Section):
    shorthand_key = "column"

    column: Heading
    """Its heading, or its position from 1."""

    @model_validator(mode="before")
    @classmethod
    def _expand_heading(cls, value: Any) -> Any:
        return value if isinstance(value, dict | LabelColumn) else {"column": _check_heading(value)}


class ClassColumn(LabelColumn):
    group: Heading | None = None
    """A column that qualifies the name, as an application does a function's: `GROUP/NAME`."""


class Column(LabelColumn):
    """A numeric column and its unit."""

    unit: Unit | None = None
    """The unit of its values, such as `ms` or `4 B`. By default the heading's."""

    def get_scale_factor(self, dimension: units.Dimension) -> float | None:
        return None if self.unit is None else check_positive(dimension.get_scale_factor(self.unit))


class ClientColumn(LabelColumn):
    spread: StrictBool | None = None
    """Whether to hash the cells onto the clients, instead of reading them as clients' names."""


def _make_unit_validator(dimension: units.Dimension) -> AfterValidator:
    def check_unit(column: Column) -> Column:
        column.get_scale_factor(dimension)
        return column

    return AfterValidator(check_unit)


TimeColumn = Annotated[Column, _make_unit_validator(units.TIME)]
ShareColumn = Annotated[Column, _make_unit_validator(units.SHARE)]


class Columns(Section):
    bandwidth: Annotated[Column, _make_unit_validator(units.BANDWIDTH)] | None = None
    """The column that gives `bandwidth`."""
    time_to_live: TimeColumn | None = None
    """The column that gives `time_to_live`."""
    size: Annotated[Column, _make_unit_validator(units.SIZE)] | None = None
    """The column that gives `size`."""
    loss: ShareColumn | None = None
    """The column that gives `loss`."""
    guarantee: ShareColumn | None = None
    """The column that gives `guarantee`."""
    work: Annotated[Column, _make_unit_validator(WORK)] | None = None
    """The column that gives `work`: plain numbers, or durations, which count in seconds."""
    class_: ClassColumn | None = Field(default=None, alias="class")
    """The column that names each request's class."""
    client: ClientColumn | None = None
    """The column of each request's client. By default clients are drawn uniformly."""


class Window(Section):
    """From `start` up to but not including `end`, both counted from the first request."""

    start: Time = 0.0
    """The inclusive start, measured from the first request."""
    end: Duration | None = None
    """The exclusive end. By default the end of the trace."""

    @model_validator(mode="before")
    @classmethod
    def _expand_pair(cls, value: Any) -> Any:
        if isinstance(value, list) and len(value) == 2:
            return {"start": value[0], "end": value[1]}
        return value

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.end is not None and self.end <= self.start:
            raise ValueError(f"`end` must be > `start` ({self.start:g} s), got {self.end:g} s.")
        return self


class TableSpec(Section):
    """A tabular file, and the format options that its contents may not determine."""

    shorthand_key = "file"

    file: Annotated[str, Field(min_length=1)]
    """The path, relative to the scenario. Text may be compressed."""
    format: Format | None = None
    """By default it is recognised from the contents."""
    delimiter: Literal[",", ";", "\t", "|", " "] | None = None
    """By default it is inferred from the first lines. A space matches any run of spaces."""
    encoding: Annotated[str, AfterValidator(_check_encoding)] = "utf-8"
    """The character encoding."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, if the numbers are ambiguous."""
    day_first: StrictBool | None = None
    """Whether days come before months, if the dates are ambiguous."""
    date_format: str | None = None
    """A strptime format, for dates that are not recognised by default."""
    time_zone: Annotated[str, AfterValidator(_check_time_zone)] | None = None
    """For dates that name no zone, such as `Europe/Paris`."""
    day_rollover: StrictBool | None = None
    """For bare times of day: whether a step back of over an hour starts the next day."""
    where: dict[Heading, RowCondition] = {}
    """Read only the rows that meet a condition on each column, as in `{status: [200, 304]}`."""


class TraceSpec(TableSpec):
    """Recorded requests."""

    time: TimeColumn | None = None
    """The column of arrival times: dates, or numbers with a unit."""
    end: TimeColumn | None = None
    """Instead of `time`: a request arrives at its end minus its `duration`."""
    duration: TimeColumn | None = None
    """The column to subtract from `end`."""
    gap: TimeColumn | None = None
    """Instead of `time`: the column of each request's time since the one before."""
    count: Heading | None = None
    """The column of request counts for the interval that begins at `time`."""
    count_type: Literal["interval", "rate", "cumulative", "batch"] | None = None
    """Whether `count` is per interval (the default), per second, a running total, or a batch."""
    counts_from: Heading | None = None
    """Instead of `time`: this column and each after it count the requests of one interval."""
    interval: Duration | None = None
    """The length of each count's interval. By default the smallest step between times."""
    deadline: TimeColumn | None = None
    """A column of points in time, on the clock of `time` or `end`. It gives `time_to_live`."""
    date: Heading | None = None
    """The column of dates, if it is separate from the time of day."""
    columns: Columns = Field(default_factory=Columns)
    """The columns that give the requests' fields and clients."""
    window: Window | None = None
    """Replay only this time range. `[START, END]` is equivalent."""
    spread_ties: Duration | None = None
    """The resolution of the times. Requests that share a time are spread evenly over it."""
    time_scale: Factor = 1.0
    """Multiplies every time. 0.5 doubles the load."""

    @model_validator(mode="before")
    @classmethod
    def _reject_misplaced_columns(cls, value: Any) -> Any:
        if isinstance(value, dict):
            for name in (*DIMENSIONS, "class", "client"):
                if name in value:
                    raise ValueError(f"'{name}' must be under `columns`: columns: {{{name}: ...}}.")
        return value

    @model_validator(mode="after")
    def _check_key_combinations(self) -> Self:
        time_columns = [self.time, self.end, self.gap, self.counts_from]
        if (self.end is None) != (self.duration is None) or time_columns.count(None) < 3:
            keys = "time", "end", "duration", "gap", "counts_from"
            raise ValueError(
                "set one of `time`, `end` with `duration`, `gap` and `counts_from`, got "
                f"{[key for key in keys if getattr(self, key)]}."
            )
        if self.count and any(time_columns[1:]):
            raise ValueError(f"`count: {self.count}` requires `time`, the start of each interval.")
        if self.interval and not (self.count or self.counts_from):
            raise ValueError(f"`interval: {self.interval:g} s` requires `count` or `counts_from`.")
        if self.count_type and not self.count:
            raise ValueError(f"`count_type: {self.count_type}` requires `count`.")
        if self.interval and self.count_type in ("cumulative", "batch"):
            raise ValueError(f"`interval` does not apply to `count_type: {self.count_type}`.")
        if self.deadline and (self.gap or self.count or self.counts_from):
            raise ValueError("`deadline` cannot be used with `gap`, `count` or `counts_from`.")
        if self.deadline and self.columns.time_to_live:
            raise ValueError("`deadline` and `columns.time_to_live` are both set. Remove one.")
        if self.format == "mahimahi":
            raise ValueError("`format: mahimahi` applies only to a link's `bandwidth_trace`.")
        return self


def get_rate_dimension(unit: str) -> units.Dimension:
    """Return SIZE if `unit` is a size (the amount transferred per row), or else BANDWIDTH."""
    try:
        units.SIZE.get_scale_factor(unit)
    except ValueError:
        return units.BANDWIDTH
    return units.SIZE


def _check_rate_unit(unit: str) -> str:
    check_positive(get_rate_dimension(unit).get_scale_factor(unit))
    return unit


class RateTraceSpec(TableSpec):
    """A link's measured rate. By default, seconds or dates and then the rate."""

    time: TimeColumn | None = None
    """The column of times. By default the first."""
    rate: Heading | None = None
    """The column of rates. By default the second of two."""
    unit: Annotated[Unit, AfterValidator(_check_rate_unit)] | None = None
    """By default the heading or the cells give it. `B` means bytes since the row before."""
