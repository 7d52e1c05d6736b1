"""Format detection, and the JSON Lines and Parquet tables."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq

from alansim.errors import InputError
from alansim.readers.traces.delimited import open_delimited
from alansim.readers.traces.logs import AccessLog, W3CLog, detect_log_format
from alansim.readers.traces.rows import (
    SUPPORTED_FORMATS_HINT,
    Blocks,
    InputTable,
    open_text,
    translate_read_errors,
)
from alansim.schema.trace import TableSpec

_HEAD_LENGTH = 1 << 18
_JSON_TYPES = {str: pa.string(), int: pa.float64(), float: pa.float64(), bool: pa.bool_()}
_OBJECT_LIST = pa.list_(pa.struct([]))
_ARCHIVE_SIGNATURE = re.compile(r"PK\x03\x04|Rar!\x1a|7z..'\x1c|.{257}ustar[\0 ]", re.DOTALL)
_W3C_CELL = r'"(?:[^"]|"")*"|\S+'
JsonPath = tuple[str, ...]
"""The key path of a value in a JSON object."""


def open_table(
    spec: TableSpec, base_directory: Path, heading: str | int | None = None
) -> InputTable:
    """Open `spec.file` in its detected format. `heading` is a column that the file must have."""
    path = base_directory / os.path.expanduser(spec.file)  # noqa: PTH111, Path's raises on ~x
    with translate_read_errors(path):
        if not path.is_file():
            message = f"there is no file {path}. The path is relative to the scenario."
            raise InputError(message, ("file",))
        with open_text(path, spec.encoding) as file:
            text = file.read(_HEAD_LENGTH)
        head_lines = text.split("\n")[: -1 if len(text) == _HEAD_LENGTH else None][:200]
        if spec.format == "parquet" or (not spec.format and text.startswith("PAR1\x15")):
            return ParquetTable(path, spec)
    if _ARCHIVE_SIGNATURE.match(text) or path.suffix == ".tgz":
        message = f"{path.name} is an archive or a workbook. Extract the table, or save it as CSV."
        raise InputError(f"{message} {SUPPORTED_FORMATS_HINT}", ("file",), path)
    if text.count("\0") > len(text) / 20 or text.count("\ufffd") > len(text) / 4:
        message = (
            f"the file is not {spec.encoding} text. Save it as CSV in UTF-8, or set `encoding`, "
            "such as utf-16. A compressed file's name must end in .gz, .bz2 or .zst. "
            f"{SUPPORTED_FORMATS_HINT}"
        )
        raise InputError(message, ("file",), path)
    if not spec.format and re.match(r'((#|//).*\n)*\s*(\{\s*"|\[\s*[{\[]|<[?!\w][^>]*>\s*<)', text):
        return JsonLinesTable(path, spec, head_lines)
    if not spec.format and (fields := W3CLog.FIELDS_LINE.search("\n".join(head_lines[:20]))):
        headings = fields[1].split()
        cell_pattern = r"[^\t]+" if "\t" in "".join(head_lines[-3:]) else _W3C_CELL
        if not re.search("[,;|]", fields[1]):
            return W3CLog(path, spec, headings, 0, cell_pattern)
    format_name = detect_log_format(head_lines, by_position=isinstance(heading, int))
    if spec.format == "access-log" or (format_name and not spec.format):
        return AccessLog(path, spec, head_lines, format_name or "common or combined")
    return open_delimited(path, spec, head_lines, heading)


class JsonLinesTable(InputTable):
    """JSON Lines. The columns are the key paths that hold a scalar in `head_lines`.

    After them come the key paths that hold a list of objects, whose cells are the lists' lengths.
    """

    def __init__(self, path: Path, spec: TableSpec, head_lines: Sequence[str]) -> None:
        samples: dict[JsonPath, list[Any]] = {}
        for line in head_lines:
            with contextlib.suppress(ValueError, RecursionError):
                for keys, value in _iter_leaves(json.loads(line)):
                    samples.setdefault(keys, []).append(value)
        list_keys = [keys for keys in samples if {*map(type, samples[keys])} == {list}]
        scalars = {keys: [v for v in samples[keys] if type(v) is not list] for keys in samples}
        self._types = {keys: _infer_type(values) for keys, values in scalars.items() if values}
        self._types |= dict.fromkeys(list_keys, _OBJECT_LIST)
        super().__init__(path, spec, [".".join(keys) for keys in self._types])
        is_document = re.match(r"\s*(\[|\{\s*$|.*\[\s*$)", "".join(head_lines[:1]))
        if is_document or not self._types or (list_keys and not any(head_lines[1:])):
            raise self.make_error(
                "the file is one JSON or XML document, not one request per line. Convert a JSON "
                f"array with jq -c '.[]'. {SUPPORTED_FORMATS_HINT}"
            )

    def iter_blocks(self, column_indices: Sequence[int]) -> Blocks:
        key_paths = {
            column_index: list(self._types)[column_index] for column_index in column_indices
        }
        schema = pa.schema(
            _build_struct_type({keys: self._types[keys] for keys in key_paths.values()})
        )
        parse_options = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore")

        def parse_lines(lines: Any) -> Any:
            """Return the parsed rows, or None unless each line is exactly one row."""
            text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
            read_options = pyarrow.json.ReadOptions(
                use_threads=False, block_size=text.as_buffer().size
            )
            with contextlib.suppress(pa.ArrowInvalid):
                rows = pyarrow.json.read_json(
                    pa.BufferReader(text.as_buffer()), read_options, parse_options
                )
                return rows if len(rows) == len(lines) else None
            return None

        for line_numbers, lines in (block for block in self.iter_line_blocks() if len(block[0])):
            if (rows := parse_lines(lines)) is None:
                invalid_index = next(
                    (i for i in range(len(lines)) if not parse_lines(lines[i : i + 1])), 0
                )
                message = (
                    "expected one JSON object with the value types of earlier lines, got "
                    f"{lines[invalid_index].as_py()[:80]!r}."
                )
                raise self.make_error(message, line_numbers[invalid_index])
            objects = rows.to_struct_array().combine_chunks()
            cells = {
                column_index: pc.struct_field(objects, keys)
                for column_index, keys in key_paths.items()
            }
            cells |= {
                index: column.value_lengths()
                for index, column in cells.items()
                if column.type == _OBJECT_LIST
            }
            yield (
                line_numbers,
                {column_index: _cast_to_string(column) for column_index, column in cells.items()},
            )


def _iter_leaves(value: Any, keys: JsonPath = ()) -> Iterator[tuple[JsonPath, Any]]:
    if isinstance(value, dict):
        for key in filter(str.isprintable, value):
            yield from _iter_leaves(value[key], (*keys, key))
    elif keys and (type(value) in _JSON_TYPES or (value and {*map(type, value)} == {dict})):
        yield keys, value


def _infer_type(values: Sequence[Any]) -> Any:
    """Return a key's Arrow type. Short integers are floats, since fractions may follow them."""
    if {*map(type, values)} == {int} and 10**10 <= max(map(abs, values)) < 10**38:
        return pa.decimal128(38, 0)
    return _JSON_TYPES[type(values[0])]


def _build_struct_type(types: Mapping[JsonPath, Any]) -> Any:
    """Return the Arrow struct type whose leaves have `types`."""
    children = {
        field_name: {
            key_path[1:]: leaf_type
            for key_path, leaf_type in types.items()
            if key_path[:1] == (field_name,)
        }
        for field_name, *_ in types
    }
    return pa.struct(
        {
            field_name: child_types.get(()) or _build_struct_type(child_types)
            for field_name, child_types in children.items()
        }
    )


class ParquetTable(InputTable):
    def __init__(self, path: Path, spec: TableSpec) -> None:
        self._names = pq.read_schema(path).names
        super().__init__(path, spec, self._names)

    def iter_blocks(self, column_indices: Sequence[int]) -> Blocks:
        names = [self._names[column_index] for column_index in column_indices]
        if repeated := [name for name in names if self._names.count(name) > 1]:
            raise self.make_error(f"two columns are named '{repeated[0]}'. Rename one.")
        with pq.ParquetFile(self.path, pre_buffer=False) as file:
            for batch in file.iter_batches(columns=names, use_threads=False):
                cells = {
                    index: _cast_to_string(batch[self._names[index]]) for index in column_indices
                }
                yield np.zeros(len(batch), np.intp), cells


def _cast_to_string(cells: Any) -> Any:
    """Cast `cells` to strings. The cast is lossless, so the text parsers apply to any format."""
    data_type = cells.type
    if pa.types.is_timestamp(data_type) and data_type.tz:
        cells, suffix = cells.cast(pa.timestamp(data_type.unit)), "Z"
    else:
        suffix = f" {data_type.unit}" if pa.types.is_duration(data_type) else ""
    if pa.types.is_nested(data_type):  # The column reader will reject the type's name.
        return pa.repeat(str(data_type), len(cells))
    text = cells.cast(pa.string())
    return (pc.binary_join_element_wise(text, suffix, "") if suffix else text).fill_null("")
