"""The base class of tabular inputs, which are read in blocks to bound memory use."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from alansim.errors import InputError, KeyPath
from alansim.readers.headings import normalize_name
from alansim.schema.trace import TableSpec
from learners.arrays import Indices
from learners.parameters import format_suggestion

MAX_ROWS = 50_000_000
PADDING = " \t\r\n\"'\u00a0\u200b\ufeff"
SUPPORTED_FORMATS_HINT = (
    "Supported formats: CSV, TSV, space-separated columns, JSON Lines, Parquet, Mahimahi, and "
    "Apache, nginx, W3C, ELB and HAProxy logs."
)

Cells = Mapping[int, Any]
"""Non-null Arrow string arrays, by column index."""
Blocks = Iterator[tuple[Indices, Cells]]
"""Each block's line numbers (0 for a binary format) and cells."""


class InputTable(ABC):
    """A tabular file. Subclasses implement `iter_blocks`. An unnamed column's heading is `""`."""

    implied_columns: Mapping[str, str] = MappingProxyType({})
    """The default heading for each scenario key, where the format defines one."""
    start_columns: Sequence[str] = ()
    end_columns: Sequence[str] = ()
    """The headings that the format defines as a request's arrival time and end time."""
    delimiter: str | None = None

    def __init__(
        self, path: Path, spec: TableSpec, headings: Sequence[str], skipped_line_count: int = 0
    ):
        self.path, self.spec, self.skipped_line_count = path, spec, skipped_line_count
        self.headings = [heading.strip(PADDING) for heading in headings]
        self.notes: dict[str, str] = {}
        self.warnings: list[str] = []
        """Likely misreadings. `validate` and `run` print them, and `init` asks about them."""
        self.used_indices: set[int] = set()
        self.decimal_marks: set[str] = set()
        """The decimal marks that some column's values have determined."""

    @abstractmethod
    def iter_blocks(self, column_indices: Sequence[int]) -> Blocks:
        """Yield the columns at `column_indices` of every non-empty row."""

    def iter_text_blocks(self) -> Iterator[str]:
        """Yield the text after `skipped_line_count` lines, in blocks of complete lines."""
        with open_text(self.path, self.spec.encoding) as file:
            for _ in range(self.skipped_line_count):
                file.readline()
            while text := file.read(1 << 20) + file.readline():
                yield text if text.endswith("\n") else text + "\n"

    def iter_line_blocks(self) -> Iterator[tuple[Indices, Any]]:
        """Yield blocks of line numbers and lines, excluding blank lines and comments."""
        first_line_number = self.skipped_line_count + 1
        for text in self.iter_text_blocks():
            lines = pc.utf8_trim(pc.split_pattern([text], "\n").values, " \t\ufeff\x1a")
            is_data = pc.and_not(pc.not_equal(lines, ""), pc.starts_with(lines, "#"))
            yield first_line_number + np.flatnonzero(is_data), lines.filter(is_data)
            first_line_number += len(lines) - 1

    def read_blocks(self, column_indices: Sequence[int]) -> Iterator[tuple[int, Indices, Cells]]:
        """Yield the first row index, line numbers and cells of each non-empty block."""
        row_count = 0
        with translate_read_errors(self.path):
            iter_blocks = self._filter_blocks if self.spec.where else self.iter_blocks
            for line_numbers, cells in iter_blocks(column_indices):
                if row_count + len(line_numbers) > MAX_ROWS:
                    raise self.make_error(
                        f"the file exceeds the limit of {MAX_ROWS:,} rows. Split it."
                    )
                if len(line_numbers):
                    yield row_count, line_numbers, cells
                row_count += len(line_numbers)
        if not row_count:
            raise self.make_error("the file has no rows of data.")

    def get_filter_indices(self) -> list[int]:
        """Return the index of each column in `where`."""
        column_indices = []
        for key in map(str, self.spec.where):  # A scenario's keys are text, even if numeric.
            is_position = key.isdecimal() and key not in self.headings
            column_indices.append(
                self.find_column_index(int(key) if is_position else key, ("where", key))
            )
        return column_indices

    def _filter_blocks(self, column_indices: Sequence[int]) -> Blocks:
        """Yield the blocks of `iter_blocks` without the rows that `where` excludes."""
        conditions = list(zip(self.get_filter_indices(), self.spec.where.values(), strict=True))
        row_count = matched_count = 0
        examples: dict[str, list[str]] = {}
        for line_numbers, cells in self.iter_blocks(
            sorted({*column_indices, *(index for index, _ in conditions)})
        ):
            mask = np.ones(len(line_numbers), bool)
            for column_index, condition in conditions:
                texts, indices = factorize(trim_cells(cells[column_index]))
                allowed = set(texts if condition.is_ is None else condition.is_) - {*condition.not_}
                mask &= np.array([text in allowed for text in texts], bool)[indices]
                examples.setdefault(
                    self.get_column_name(column_index), [text[:30] for text in texts[:5]]
                )
            row_count, matched_count = row_count + len(mask), matched_count + int(mask.sum())
            yield (
                line_numbers[mask],
                {column_index: cells[column_index].filter(mask) for column_index in column_indices},
            )
        if row_count and not matched_count:
            message = f"none of the {row_count:,} rows matches. The first values are {examples}."
            raise InputError(message, ("where",), self.path)
        self.notes["rows that `where` excludes"] = f"{row_count - matched_count:,} of {row_count:,}"

    def read_labels(self, column_indices: Sequence[int], limit: int) -> set[str]:
        """Return the distinct results of `join_labels`, or an empty set if they exceed `limit`."""
        labels: set[str] = set()
        for *_, cells in self.read_blocks(column_indices):
            labels.update(join_labels(cells, column_indices).unique().to_pylist())
            if len(labels) > limit:
                return set()
        return labels

    def read_samples(self, column_indices: Sequence[int]) -> list[list[str]]:
        """Return the first 200 cells of each column in `column_indices`."""
        _, _, cells = next(self.read_blocks(column_indices))
        return [
            trim_cells(cells[column_index][:200]).to_pylist() for column_index in column_indices
        ]

    def read_cell(self, row: int, column_index: int) -> tuple[int, str]:
        """Return a cell's line number and text. It rereads the file, so use it only for errors."""
        first_row, line_numbers, cells = next(
            block for block in self.read_blocks([column_index]) if row < block[0] + len(block[1])
        )
        return int(line_numbers[row - first_row]), cells[column_index][
            row - first_row
        ].as_py().strip(PADDING)

    def make_error(self, message: str, line: int | None = None) -> InputError:
        return InputError(message, ("file",), self.path, line and int(line))

    def get_column_name(self, column_index: int) -> str:
        return self.headings[column_index][:60] or f"column {column_index + 1}"

    def format_columns(self) -> str:
        labels = [heading[:40] or str(i) for i, heading in enumerate(self.headings[:30], start=1)]
        return f"the columns of {self.path.name}: {', '.join(labels)}"

    def find_column_index(self, heading: str | int, key: KeyPath) -> int:
        if isinstance(heading, int):
            matches = [heading - 1] * (0 < heading <= len(self.headings))
        else:
            matches = [i for i, name in enumerate(self.headings) if name == heading] or [
                i
                for i, name in enumerate(self.headings)
                if normalize_name(name) == normalize_name(heading)
            ]
        if len(matches) == 1:
            return matches[0]
        if matches:
            alternatives = " or ".join(str(i + 1) for i in matches)
            raise InputError(
                f"several columns have the heading '{heading}'. Use position {alternatives}.", key
            )
        suggestion = format_suggestion(
            str(heading), map(self.get_column_name, range(len(self.headings)))
        )
        raise InputError(f"there is no column '{heading}' in {self.path.name}. {suggestion}", key)

    def format_notes(self) -> list[str]:
        """Return a summary line for each note, and one that lists the unused columns."""
        used_indices = self.used_indices.union(self.get_filter_indices())
        unused_names = [
            self.get_column_name(i) for i in range(len(self.headings)) if i not in used_indices
        ]
        if unused_names:
            suffix = f" and {len(unused_names) - 20:,} more" * (len(unused_names) > 20)
            self.notes["columns not used"] = ", ".join(unused_names[:20]) + suffix
        return [f"{topic}: {note}" for topic, note in self.notes.items()]


def trim_cells(cells: Any) -> Any:
    return pc.utf8_trim(cells, PADDING)


def join_labels(cells: Cells, column_indices: Sequence[int]) -> Any:
    """Join each row's cells at `column_indices` with `/`."""
    return pc.binary_join_element_wise(*(trim_cells(cells[index]) for index in column_indices), "/")


def factorize(cells: Any) -> tuple[list[str], Any]:
    """Return the distinct values of `cells`, and each cell's index among them."""
    encoded = cells.dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def open_text(path: Path, encoding: str) -> TextIO:
    """Open `path` as text, decompressing it if its suffix is .gz, .bz2, .zst or .lz4."""
    encoding = "utf-8-sig" if normalize_name(encoding) == "utf8" else encoding
    return io.TextIOWrapper(pa.input_stream(path), encoding, errors="replace")


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError, pa.ArrowException) as error:
        message = (
            f"the file cannot be read: {str(error)[:200].rstrip('. ')}. Check that it is not "
            "truncated, and that its suffix, `format` and `encoding` match its contents."
        )
        raise InputError(message, ("file",), path) from None
