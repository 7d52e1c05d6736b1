"""Base classes that parse a column's cells into values, one block at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alansim.errors import InputError, KeyPath
from alansim.readers.traces.rows import Cells, InputTable

ParsedBlock = tuple[NDArray[Any], NDArray[np.bool_]]
"""Parsed values, and a mask of the cells that failed to parse."""


class ColumnReader(ABC):
    """Parses one column. `key` is the scenario key that selects the column."""

    def __init__(self, table: InputTable, heading: str | int, key: KeyPath) -> None:
        self.table, self.key = table, key
        self.column_index = table.find_column_index(heading, key)
        self.column_indices = [self.column_index]
        self.heading = table.get_column_name(self.column_index)

    @abstractmethod
    def add_block(self, cells: Cells, first_row: int) -> None: ...

    def make_error(self, row: int, message: str, key: KeyPath = ()) -> InputError:
        line, cell = self.table.read_cell(int(row), self.column_index)
        row_filter = f"`where: {{{self.table.headings[self.column_index] or self.column_index + 1}"
        empty_cell_detail = (
            f"is empty. Give it a value, or skip such rows with {row_filter}: {{not: ''}}}}`."
        )
        detail = f"has '{cell[:60]}', which {message}" if cell else empty_cell_detail
        location = "" if line else f"{'matching ' * bool(self.table.spec.where)}row {row + 1:,}: "
        return InputError(
            f"{location}{self.heading} {detail}", key or self.key, self.table.path, line
        )

    def add_note(self, text: str) -> None:
        self.table.notes[str(self.key[-1])] = f"{self.heading}{text}"


def read_columns(table: InputTable, *readers: ColumnReader | None) -> None:
    """Pass every block of `table` to each of `readers`, in one pass over the file."""
    table.used_indices = {
        column_index for reader in readers if reader for column_index in reader.column_indices
    }
    for first_row, _, cells in table.read_blocks(sorted(table.used_indices)):
        for reader in filter(None, readers):
            reader.add_block(cells, first_row)


class MultiNotationReader(ColumnReader):
    """Parses a column in every candidate notation, such as day first and month first.

    A notation is dropped when a cell fails to parse in it. The first notation's values are stored
    in full, and the others' only for blocks where they differ.
    """

    dtype: type[np.generic]
    origin: float
    """The earliest time, in seconds on the file's clock. Set by `get_relative_seconds`."""
    parse_error_message: str
    """The error message for a cell that is invalid in every notation."""

    def __init__(
        self, table: InputTable, heading: str | int, key: KeyPath, notations: Iterable[str]
    ):
        super().__init__(table, heading, key)
        self.notations = list(notations)
        self.buffer = bytearray()  # Grows in place; concatenating blocks would copy.
        self._differences: list[tuple[str, int, NDArray[Any]]] = []

    @abstractmethod
    def choose_notation(self, row: int) -> str:
        """Return the notation to use when the candidates first differ at `row`, or raise."""

    def store_parsed(self, parsed: dict[str, ParsedBlock], first_row: int) -> None:
        self.notations = [
            notation for notation, (_, is_invalid) in parsed.items() if not is_invalid.any()
        ]
        if not self.notations:  # Report the notation that parsed the most rows.
            row = max(int(is_invalid.argmax()) for _, is_invalid in parsed.values())
            raise self.make_error(first_row + row, self.parse_error_message)
        primary_values, *other_values = (parsed[notation][0] for notation in self.notations)
        self.buffer.extend(primary_values.data)
        for notation, values in zip(self.notations[1:], other_values, strict=True):
            if (values != primary_values).any():
                self._differences.append((notation, first_row, values))

    def get_values_in_notation(self, notation: str) -> NDArray[Any]:
        values = np.frombuffer(self.buffer, self.dtype)
        differences = [difference for difference in self._differences if difference[0] == notation]
        values = values.copy() if differences else values
        for _, row, block in differences:
            values[row : row + len(block)] = block
        return values

    def resolve_values(self) -> NDArray[Any]:
        """Return the column in its resolved notation and release the buffer. Call it once."""
        values, *other_values = map(self.get_values_in_notation, self.notations)
        if rows := [
            int((values != alternative).argmax())
            for alternative in other_values
            if (values != alternative).any()
        ]:
            self.notations = [self.choose_notation(min(rows))]
            values = self.get_values_in_notation(self.notations[0])
        self.buffer, self._differences = bytearray(), []
        return values
