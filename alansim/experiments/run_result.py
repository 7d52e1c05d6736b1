"""The result of one run, and its checkpoint format."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

_SUMMARY_MEMBER = "figures.json"
_IPC_OPTIONS = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


@dataclass(frozen=True)
class RunResult:
    summary: dict[str, Any]
    timings: dict[str, float]
    tables: dict[str, pa.Table]
    """Tables by file name, without the identity columns."""

    def write(self, file: BinaryIO) -> None:
        """Write a checkpoint: a zip archive of Arrow files and JSON, which runs no code if read."""
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_SUMMARY_MEMBER, json.dumps([self.summary, self.timings]))
            for name, table in self.tables.items():
                with (
                    archive.open(name, "w", force_zip64=True) as member,
                    pa.ipc.new_stream(member, table.schema, options=_IPC_OPTIONS) as stream,
                ):
                    stream.write_table(table)

    @classmethod
    def read(cls, file: BinaryIO) -> RunResult | None:
        """Read a checkpoint. Return None if it is corrupt, as it may be after a power failure."""
        try:
            with zipfile.ZipFile(file) as archive:
                members = {name: archive.read(name) for name in archive.namelist()}
            summary, timings = json.loads(members.pop(_SUMMARY_MEMBER))
        except zipfile.BadZipFile, KeyError, ValueError:
            return None
        tables = {name: pa.ipc.open_stream(data).read_all() for name, data in members.items()}
        return cls(summary, timings, tables)


def build_table(columns: Mapping[str, Any]) -> pa.Table:
    """Build a table from arrays or lists, converting NaN to null.

    A text column may also be a pair (codes, names), where the code −1 means null.
    """

    def convert_column(column: Any) -> pa.Array:
        if not isinstance(column, tuple):
            # Arrow's NaN scan is slow, and columns usually have no NaN or only NaN.
            is_float = isinstance(column, np.ndarray) and column.dtype.kind == "f"
            nan_count = np.count_nonzero(np.isnan(column)) if is_float else None
            if nan_count == len(column):
                return pa.nulls(len(column), pa.float64())
            return pa.array(column, from_pandas=nan_count != 0)
        codes, names = column
        indices = pa.array(
            codes.astype(np.int32), mask=is_null if (is_null := codes < 0).any() else None
        )
        return pa.DictionaryArray.from_arrays(indices, pa.array(names, pa.string()), safe=False)

    return pa.table({name: convert_column(column) for name, column in columns.items()})
