"""Parses numeric columns. The unit comes from the scenario, the heading or the cells."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from alansim.errors import KeyPath
from alansim.readers.headings import split_unit
from alansim.readers.traces.columns import MultiNotationReader
from alansim.readers.traces.rows import Cells, InputTable, factorize, trim_cells
from alansim.schema import units
from alansim.schema.trace import Column
from learners.arrays import Floats

_EXAMPLE_UNITS = {"s": "ms", "B": "B", "bit/s": "kbit/s", "": "%"}
_GROUP_SEPARATORS = " '\u2019\u00a0\u202f\u2009"
DECIMAL_NOTATIONS = {"point": (".", ","), "comma": (",", ".")}
"""The decimal mark and the thousands separator of each notation."""
_NUMBER_AND_UNIT = r"^(?P<number>.*?)[\s\pZ]*(?P<unit>[\pL%/]*)$"


class NumberReader(MultiNotationReader):
    dtype = np.float64

    def __init__(self, table: InputTable, column: Column, key: KeyPath, dimension: units.Dimension):
        notations = [table.spec.decimal] if table.spec.decimal else DECIMAL_NOTATIONS
        super().__init__(table, column.column, key, notations)
        self.dimension = dimension
        self.unit = column.unit or split_unit(self.heading, dimension)[1]
        self.factor = (
            dimension.get_scale_factor(self.unit) if self.unit else None if dimension.unit else 1.0
        )
        expected = "a number" if self.unit else dimension.name
        self.parse_error_message = (
            f"is not {expected} in the column's notation. Correct it, or delete the row."
        )
        example = f"column: {column.column}, unit: '{_EXAMPLE_UNITS[dimension.unit]}'"
        self.unit_hint = f"Set the unit, as in `{key[-1]}: {{{example}}}`."

    def add_block(self, cells: Cells, first_row: int) -> None:
        if (values := self._cast_cells(cells[self.column_index])) is not None:
            self.buffer.extend(values.data)
        else:
            numbers, factors = self._split_units(trim_cells(cells[self.column_index]), first_row)
            parsed = {
                notation: parse_numbers(numbers, notation) * factors for notation in self.notations
            }
            self.store_parsed(
                {
                    notation: (parsed_values, ~np.isfinite(parsed_values))
                    for notation, parsed_values in parsed.items()
                },
                first_row,
            )
        if len(self.notations) == 1:
            self.table.decimal_marks.update(self.notations)

    def _cast_cells(self, cells: Any) -> Floats | None:
        """Fast path: cast `cells` with Arrow. Return None if they need the general parser."""
        if self.factor is None or "point" not in self.notations:
            return None
        try:
            cells[:1].cast(pa.float64())  # A failed cast still tries every cell.
            values: Floats = cells.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return None
        if "comma" in self.notations and b"." in cells.buffers()[2].to_pybytes():
            if np.isfinite(parse_numbers(cells[:100], "comma")).all():
                return None
            self.notations = ["point"]
        return values if np.isfinite(values).all() else None

    def _split_units(self, cells: Any, first_row: int) -> tuple[Any, Floats]:
        """Return the cells' numeric text, and each one's conversion factor to the column's unit."""
        numbers, cell_units = split_cells(cells)
        unit_names, unit_indices = factorize(cell_units)
        factors = np.full(len(unit_names), np.nan)
        for i, unit in enumerate(unit_names):
            with contextlib.suppress(ValueError):
                factors[i] = (
                    self.dimension.get_scale_factor(unit) / (self.factor or 1) if unit else 1
                )
        if self.factor is None and "" in unit_names:
            is_unitless = pc.and_(
                pc.equal(cell_units, ""), pc.match_substring_regex(cells, "[1-9]")
            )
            if (row := pc.index(is_unitless, True).as_py()) >= 0:
                raise self.make_error(first_row + row, f"has no unit. {self.unit_hint}")
        return numbers, factors[unit_indices]

    def choose_notation(self, row: int) -> str:
        """Resolve the decimal mark of a column whose cells are like 1.234, 1,234 or 1234."""
        has_point = "." in self.table.read_cell(row, self.column_index)[1]
        as_decimal, as_thousands = ("point", "comma") if has_point else ("comma", "point")
        known_marks = self.table.decimal_marks
        mark = next(iter(known_marks)) if len(known_marks) == 1 else None
        if self.table.delimiter != ";":  # A semicolon delimiter suggests decimal commas.
            mark = mark or ("point" if has_point else None)
        # Three digits after the mark are milliseconds in a time, but may be thousands in a size.
        elif (
            self.dimension is units.TIME
            and (np.abs(self.get_values_in_notation(as_thousands)) >= 1000).all()
        ):
            mark = mark or as_decimal
        has_fractional_bytes = (
            mark == as_decimal and self.dimension is units.SIZE and self.factor == 1
        )
        if mark and not has_fractional_bytes:
            return mark
        message = (
            "has a mark that may be a decimal mark or a thousands separator. Set `decimal: point` "
            "for 0.5, or `decimal: comma` for 0,5."
        )
        raise self.make_error(row, message, ("decimal",))

    def get_values(self, minimum: float = 0.0) -> Floats:
        """Return the column in the dimension's base unit. Raise InputError if out of range."""
        values: Floats = self.resolve_values()
        with np.errstate(over="ignore"):
            values *= self.factor or 1
        if values.min() < minimum:
            message = f"must be {'> 0' if minimum else '>= 0'}. Correct it, or delete the row."
            raise self.make_error(int((values < minimum).argmax()), message)
        if values.max() > (maximum := self.dimension.maximum):
            maximum_text = f"{maximum:g} {self.dimension.unit}".rstrip()
            message = f"exceeds the maximum of {maximum_text}. Check its unit. {self.unit_hint}"
            raise self.make_error(int((values > maximum).argmax()), message)
        self.add_note(
            f", {units.format_range(values.min(), values.max())} {self.dimension.unit}".rstrip()
        )
        return values

    def get_relative_seconds(self) -> Floats:
        """Return seconds since the earliest time. Subtracting before scaling keeps precision."""
        seconds: Floats = self.resolve_values()
        self.add_note(f", {seconds.min():,.15g} to {seconds.max():,.15g}")
        with np.errstate(over="ignore"):
            self.origin = seconds.min() * (self.factor or 1)
            shift_to_zero(seconds, max_error_ulps=2)
            seconds *= self.factor or 1
        return seconds

    def add_note(self, text: str) -> None:
        unit = f" in {self.unit}" if self.unit not in (None, "1") else ""
        super().add_note(unit + " with decimal commas" * ("point" not in self.notations) + text)


def shift_to_zero(times: Floats, max_error_ulps: int) -> None:
    """Subtract the minimum from `times` in place, and round off the floating-point error.

    In float64, 1700000000.3 − 1700000000.2 is 0.0999999, which would separate simultaneous events.
    `max_error_ulps` bounds the error of a difference, in units in the last place.
    """
    if minimum := times.min():
        error = max_error_ulps * np.spacing(max(abs(minimum), abs(times.max())))
        times -= minimum
        if 1e-18 < error < 1:
            times.round(int(-np.log10(error)), out=times)


def split_cells(cells: Any) -> Any:
    """Split `cells` into two string arrays: the numbers and the units."""
    return pc.extract_regex(pc.replace_substring(cells, "\n", " "), _NUMBER_AND_UNIT).flatten()


def parse_numbers(cells: Any, notation: str) -> Floats:
    """Parse `cells` in `notation`, a key of `DECIMAL_NOTATIONS`. An invalid cell gives NaN."""
    decimal, thousands = DECIMAL_NOTATIONS[notation]
    separator = f"[{thousands}{_GROUP_SEPARATORS}]"
    integer_part = rf"(\d+|[1-9]\d{{0,2}}({separator}\d{{3}})+)"
    pattern = rf"^[-+]?({integer_part}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d{{1,3}})?$"
    normalized = pc.if_else(pc.match_substring_regex(cells, pattern), cells, "nan")
    normalized = pc.replace_substring(
        pc.replace_substring_regex(normalized, separator, ""), decimal, "."
    )
    return np.asarray(normalized.cast(pa.float64()))
