"""Writes typed tables to the CSV and Parquet files of the results."""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from alansim.experiments.columns import get_identity_types
from alansim.experiments.store import Store

FORMULA_PATTERN = r"'*[=+\-@\t\r]"
"""Text with this prefix is escaped with an apostrophe, to prevent spreadsheet formula injection."""

_BATCH_ROW_COUNT = 1 << 16
_Append = Callable[[pa.Table], None]


class TableWriter(contextlib.ExitStack):
    """Appends tables to files in a store, which are committed if the `with` block succeeds.

    `varied` has a sweep's values. `headers` gives the columns of the CSV files whose tables differ
    in their columns. Any other file has the columns of its first table.
    """

    def __init__(
        self,
        store: Store,
        varied: Mapping[str, Sequence[Any]] | None = None,
        headers: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        super().__init__()
        self._store, self._types = store, get_identity_types(varied or {})
        self._headers = headers or {}
        self._appenders: dict[str, _Append] = {}
        self.contents: dict[str, dict[str, Any]] = {}
        """Each CSV file's columns and row count per learner, for later integrity checks."""

    def append(
        self, name: str, table: pa.Table, identity_columns: Mapping[str, Any] | None = None
    ) -> None:
        """Append `table` to the file `name`, with `identity_columns` prepended to each row."""
        for start in range(0, max(len(table), 1), _BATCH_ROW_COUNT):
            rows = table.slice(start, _BATCH_ROW_COUNT)
            leading_columns = {
                key: pa.repeat(pa.scalar(value, self._types[key]), len(rows))
                for key, value in (identity_columns or {}).items()
            }
            rows = pa.table(
                leading_columns
                | dict(zip(rows.column_names, rows.columns, strict=True))
                | leading_columns
            )
            if name not in self._appenders:
                self._appenders[name] = self._open_file(name, rows.schema)
            self._appenders[name](rows)

    def _open_file(self, name: str, schema: pa.Schema) -> _Append:
        file = self.enter_context(self._store.open_for_writing(name))
        if name.endswith(".parquet"):
            return self.enter_context(_open_parquet_writer(file, schema))
        header, row_counts = list(self._headers.get(name, schema.names)), Counter[str]()
        self.contents[name] = {"columns": header, "rows": row_counts}
        header_line = io.StringIO()  # Arrow would put every name in quotes.
        csv.writer(header_line, lineterminator="\n").writerow(header)
        file.write(header_line.getvalue().encode())

        def append_rows(table: pa.Table) -> None:
            columns = dict(
                zip(table.column_names, map(_escape_formulas, table.columns), strict=True)
            )
            null_column = pa.nulls(len(table))
            rows = pa.table({column: columns.get(column, null_column) for column in header})
            pyarrow.csv.write_csv(rows, file, pyarrow.csv.WriteOptions(include_header=False))
            for learner in table["learner"].value_counts().to_pylist():
                row_counts[learner["values"]] += learner["counts"]

        return append_rows


def format_cell(value: Any) -> Any:
    """Convert `value` for a CSV cell: escape formulas, and replace NaN with None."""
    if isinstance(value, str):
        return f"'{value}" if re.match(FORMULA_PATTERN, value) else value
    return None if value != value else value


def _escape_formulas(column: pa.ChunkedArray) -> Any:
    if not (pa.types.is_string(column.type) or pa.types.is_dictionary(column.type)):
        return column
    text = column.combine_chunks().dictionary_encode()
    cells = pa.array(map(format_cell, text.dictionary.to_pylist()), pa.string())
    return cells.take(text.indices)


@contextlib.contextmanager
def _open_parquet_writer(file: BinaryIO, schema: pa.Schema) -> Iterator[_Append]:
    """Yield an append function that buffers small tables into row groups."""
    options: dict[str, Any] = {"compression": "zstd"}
    if "id" in schema.names:
        # Request values rarely repeat, so dictionaries and statistics would only cost time.
        text_columns = [field.name for field in schema if pa.types.is_dictionary(field.type)]
        options = {"use_dictionary": text_columns, "write_statistics": ["id", "epoch", "arrival_s"]}
    pending: list[pa.Table] = []
    # Without the Arrow schema, readers load names as strings instead of categoricals.
    with pyarrow.parquet.ParquetWriter(file, schema, store_schema=False, **options) as writer:

        def append_rows(table: pa.Table) -> None:
            if sum(map(len, pending)) >= _BATCH_ROW_COUNT or len(pending) >= 256:
                writer.write_table(pa.concat_tables(pending))
                pending.clear()
            pending.append(table)

        yield append_rows
        writer.write_table(pa.concat_tables(pending))
