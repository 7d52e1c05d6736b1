"""Delimited text. The delimiter and header are inferred from the first lines; Arrow parses."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from alansim.errors import InputError
from alansim.readers.headings import normalize_name
from alansim.readers.traces.dates import is_date
from alansim.readers.traces.logs import SPACED_CELL, SpaceSeparatedTable
from alansim.readers.traces.rows import PADDING, Blocks, InputTable
from alansim.schema.trace import TableSpec
from learners.arrays import Indices

_DELIMITERS = "\t;|,"
"""In order of preference: a comma on every line may be a decimal mark."""
_BLANK_CHARACTERS = PADDING + _DELIMITERS + "\x1a"
_VALUE_PATTERN = re.compile(r"[-+]?[.,]?\d[\d.,:/ eETZ+-]*(?:[a-zA-Z/%]{1,6})?")
_NUMERIC_HEADING = re.compile(r"\d{1,3}(\.\d+)?[a-zA-Z%]{0,2}")
_TEXT_HEADING = re.compile(r"(?i)(?!(n/?a|nan|null|none)$)\W*[^\W\d]")
_QUOTED_CELL = re.compile(r'(?<![^\n\t;|,])"(?:[^"]++|"")*+"(?![^\n\t;|,])')
_TOTAL_LABEL = re.compile("(?i) *(grand )?totals?[: ]*")
_MAX_CELL_LENGTH = 1 << 24

Row = tuple[int, list[str]]
"""A line number and the line's cells."""


def _is_blank_or_comment(line: str) -> bool:
    return not line.strip(_BLANK_CHARACTERS) or line.lstrip(' \t"').startswith("#")


def open_delimited(
    path: Path, spec: TableSpec, head_lines: list[str], known_heading: str | int | None
) -> InputTable:
    """Infer the delimiter and the header from `head_lines`. `known_heading` is in the header."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_LENGTH))
    joined_text = _QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", " "), "\n".join(head_lines))
    lines = [line for line in joined_text.split("\n") if not _is_blank_or_comment(line)]
    delimiter = spec.delimiter or {"tsv": "\t", "quoted": " "}.get(spec.format or "")
    delimiter = delimiter or _infer_delimiter(lines or [""], spec)
    is_regular = spec.format != "quoted" and len({len(line.split()) for line in lines}) == 1
    cell_pattern = r"\S+" if is_regular else SPACED_CELL
    if delimiter == " ":
        rows = [
            (line_number, re.findall(cell_pattern, line))
            for line_number, line in enumerate(head_lines, start=1)
        ]
    else:
        records = csv.reader(head_lines, delimiter=delimiter)
        rows = [(records.line_num, cells) for cells in records]
    rows = [
        (line_number, cells)
        for line_number, cells in rows
        if "".join(cells).strip(_BLANK_CHARACTERS)
    ]
    if not rows:
        raise InputError("the file has no rows of data.", ("file",), path)
    skipped_line_count, headings = _find_header(rows, known_heading, delimiter)
    width = _get_trailing_mode([len(cells) for _, cells in rows])
    has_numbered_headings = any(re.match(r"\D*[a-z]\W+1\W+2\W+3\b", line) for line in lines[:9])
    # Numbered headings mark counts in wide form.
    if has_numbered_headings and known_heading is None and _count_non_empty(headings) < 4:
        skipped_line_count, headings = _find_header(rows, "1", delimiter)
    title_rows = [
        (line_number, cells)
        for line_number, cells in rows
        if line_number <= skipped_line_count - bool(headings)
    ]
    for line_number, cells in title_rows:
        if (
            len(cells) == len(headings) > 1
            and _has_values(cells[:1])
            and _count_non_empty(cells) > 1
        ):
            message = (
                f"this data row precedes the header on line {skipped_line_count}. Move the "
                "header up."
            )
            raise InputError(message, ("file",), path, line_number)
    if headings and headings[0].startswith("#"):  # A header may be written as a comment.
        headings[0] = headings[0].lstrip("# ")
        headings = headings[delimiter == " " and not headings[0] :]
    # A delimiter may trail the header alone, or the rows alone.
    body = [headings, *(cells for line_number, cells in rows if line_number > skipped_line_count)]
    if headings and any("".join(cells[min(width, len(headings)) :]).strip() for cells in body):
        width = len(headings)
    headings = (headings + [""] * width)[:width]
    table: InputTable = DelimitedTable(path, spec, headings, skipped_line_count)
    if delimiter == " ":
        table = SpaceSeparatedTable(path, spec, headings, skipped_line_count, cell_pattern)
    table.delimiter = delimiter
    if title_rows:
        table.notes["lines of text above the table, not read"] = str(len(title_rows))
    return table


def _infer_delimiter(lines: Sequence[str], spec: TableSpec) -> str:
    """Return the delimiter of the first run of lines with equal counts, skipping any title."""
    unquoted = [re.sub(r'"[^"]*"', "x", line) for line in lines[:45]]
    delimiters = [
        candidate
        for candidate in _DELIMITERS
        if spec.date_format or any(_is_separated_by(line, candidate) for line in lines)
    ]
    for start, delimiter in itertools.product(range(min(max(len(lines) - 1, 1), 40)), delimiters):
        counts = {line.count(delimiter) for line in unquoted[start : start + 5]}
        if len(counts) == 1 and counts != {0}:
            return delimiter
    # The counts are inconsistent. Parsing will report the line number.
    for delimiter in delimiters:
        if sum(delimiter in line for line in lines) > len(lines) / 2:
            return delimiter
    last_line = lines[-1].strip(PADDING)
    is_single_cell = (
        " " not in last_line or is_date(last_line) or re.fullmatch(r"[\d.,]+ [^\W\d]+", last_line)
    )
    return "\t" if is_single_cell or spec.date_format else " "


def _is_separated_by(line: str, delimiter: str) -> bool:
    """Return True if `delimiter` separates values or headings in `line`, unlike one in a URL."""
    cells = line.split(delimiter)
    return len(cells) > 1 and (_has_values(cells) or not _has_values(re.split(r"[\s;|,]", line)))


def _count_non_empty(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip(PADDING)) for cell in cells)


def _has_values(cells: Sequence[str]) -> bool:
    texts = [cell.strip(PADDING) for cell in cells]
    return any(_VALUE_PATTERN.fullmatch(text) or is_date(text) for text in texts)


def _get_trailing_mode(counts: Sequence[int]) -> int:
    """Return the mode of the last 20 `counts`, which come from data rows and not a title."""
    return Counter(reversed(counts[-20:])).most_common(1)[0][0]


def _is_numeric_header(cells: Sequence[str], body: Sequence[Row]) -> bool:
    """Return True if `cells` is a header with numeric headings, such as `50%`, above `body`."""
    texts = [cell.strip(PADDING) for cell in cells]
    if not body or not all(_NUMERIC_HEADING.fullmatch(t) for t in texts if _has_values([t])):
        return False
    return any(
        _TEXT_HEADING.match(text)
        and not _has_values([text])
        and all(_has_values(row[i : i + 1]) for _, row in body[:20])
        for i, text in enumerate(texts)
    )


def _find_header(rows: Sequence[Row], heading: str | int | None, delimiter: str) -> Row:
    """Return the number of lines before the data, and the headings (empty if there are none)."""
    if isinstance(heading, str):
        matching_rows = [
            row for row in rows if normalize_name(heading) in map(normalize_name, row[1])
        ]
        if matching_rows:  # A title may contain the heading too, but has fewer cells.
            return max(
                matching_rows, key=lambda row: (not _has_values(row[1]), _count_non_empty(row[1]))
            )
    typical_count = _get_trailing_mode([_count_non_empty(cells) for _, cells in rows])
    header: Row = 0, []
    for index, (line_number, cells) in enumerate(rows):
        is_full = _count_non_empty(header[1]) < typical_count <= _count_non_empty(cells)
        if is_full and _has_values(cells) and _is_numeric_header(cells, rows[index + 1 :]):
            return line_number, cells
        if not _has_values(cells):
            is_candidate = delimiter != " " or len(cells) - (cells[0] == "#") == typical_count
            header = (
                (line_number, cells)
                if is_candidate and _count_non_empty(cells) >= _count_non_empty(header[1])
                else header
            )
        elif cells[0][:2] != "# " and (
            _count_non_empty(cells) >= typical_count or not cells[0][:1].isalpha()
        ):
            # A single cell is a title, unless the commas below it could be decimal marks.
            is_title = (
                typical_count > 1 and not _count_non_empty(header[1][1:]) and delimiter != ","
            )
            # With no header, the data start at the first full-width row, even with empty cells.
            full_width_rows = (
                row for row in rows if len(row[1]) >= typical_count and row[1][0][:1] != "#"
            )
            data_line_numbers = (
                row_line_number
                for row_line_number, texts in full_width_rows
                if _count_non_empty(texts) > 2 and _has_values(texts)
            )
            return (
                (min(line_number, next(data_line_numbers, line_number)) - 1, [])
                if is_title
                else header
            )
    return rows[0]


class DelimitedTable(InputTable):
    def iter_blocks(self, column_indices: Sequence[int]) -> Blocks:
        for line_numbers, content in self._iter_record_blocks():
            rows, irregular_rows = self._parse_block(content)
            row_indices = np.delete(
                np.arange(len(line_numbers)), [row.number - 1 for row in irregular_rows]
            )
            if irregular_rows := [
                row for row in irregular_rows if not _is_blank_or_comment(row.text)
            ]:
                padded = "".join(
                    self._pad_row(row, line_numbers[row.number - 1]) for row in irregular_rows
                )
                row_indices = np.append(row_indices, [row.number - 1 for row in irregular_rows])
                rows = pa.concat_tables([rows, self._parse_block(padded.encode())[0]])
                rows = rows.take(row_indices.argsort())
                self.notes["some rows omit their last cells"] = "those are read as empty"
            columns = [column.combine_chunks() for column in rows.columns]
            line_numbers = (
                line_numbers[np.sort(row_indices)]
                if len(rows) < len(line_numbers)
                else line_numbers
            )
            if (mask := _mask_non_empty_rows(columns)) is not None:
                line_numbers = line_numbers[mask]
                columns = [column.filter(mask) for column in columns]
            last_label = columns[0][-1].as_py() if len(line_numbers) else ""
            if (
                _TOTAL_LABEL.fullmatch(last_label)
                and pc.equal(columns[0], last_label).true_count == 1
            ):
                raise self.make_error(
                    f"the row labelled {last_label!r} holds totals. Delete it.", line_numbers[-1]
                )
            yield (
                line_numbers,
                {column_index: columns[column_index] for column_index in column_indices},
            )

    def _parse_block(self, content: bytes) -> tuple[Any, list[Any]]:
        """Return the rows with the expected cell count, and a list of the irregular rows."""
        column_types = {str(i): pa.string() for i in range(len(self.headings))}
        irregular_rows: list[Any] = []
        rows = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=1 << 30, column_names=[*column_types]
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=lambda row: irregular_rows.append(row) or "skip",  # type: ignore[func-returns-value]
            ),
            pyarrow.csv.ConvertOptions(column_types=column_types, check_utf8=False),
        )
        return rows, irregular_rows

    def _pad_row(self, row: Any, line_number: int) -> str:
        if row.actual_columns > row.expected_columns:
            message = f"expected {row.expected_columns} cells, got {row.actual_columns}."
            hint = f"Check for an unquoted {self.delimiter!r}, or set `delimiter`."
            raise self.make_error(f"{message} {hint}", line_number)
        return f"{row.text}{str(self.delimiter) * (row.expected_columns - row.actual_columns)}\n"

    def _iter_record_blocks(self) -> Iterator[tuple[Indices, bytes]]:
        """Yield blocks of complete rows, with each row's first line number."""
        terminators = f"{self.delimiter}\n"
        first_line_number = self.skipped_line_count + 1
        texts = self.iter_text_blocks()
        quoted_cell = re.compile(rf'(?<![^{terminators}])"(?:[^"]++|"")*+("(?=[{terminators}]))?')
        open_quote = rf'(?:^|[{terminators}])"(?:[^"\n]|"")*\n'
        for text in texts:
            offset, line_offset = 0, 0
            continuation_lines: list[int] = []
            has_multiline_cell = '"' in text and pc.match_substring_regex(text, open_quote).as_py()
            while has_multiline_cell and (cell := quoted_cell.search(text, offset)):
                if cell.end() == len(text) < _MAX_CELL_LENGTH and (next_text := next(texts, "")):
                    text += next_text
                    continue
                line_offset += text.count("\n", offset, cell.start())
                offset, newline_count = cell.end(), cell[0].count("\n")
                if newline_count:
                    if not cell[1]:
                        message = f"the quoted cell {cell[0][:30]!r} is not terminated."
                        raise self.make_error(message, first_line_number + line_offset)
                    self.notes["some quoted cells run over several lines"] = "each is one cell"
                    continuation_lines += range(line_offset + 1, line_offset + newline_count + 1)
                    line_offset += newline_count
            content = text.encode()
            line_count = int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")))
            yield (
                np.delete(
                    np.arange(first_line_number, first_line_number + line_count), continuation_lines
                ),
                content,
            )
            first_line_number += line_count


def _mask_non_empty_rows(columns: list[Any]) -> Any:
    """Return a mask of the rows that have a non-blank cell, or None if all do."""
    is_empty = pa.scalar(True)
    for cells in columns:
        is_empty = pc.and_(is_empty, pc.equal(pc.utf8_ltrim(cells, _BLANK_CHARACTERS), ""))
        if not is_empty.true_count:
            return None
    return ~is_empty.to_numpy(False)
