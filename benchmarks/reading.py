"""Time and peak memory of reading traces, compared with pandas.

python benchmarks/reading.py [csv] [day-first] [json] [others] [memory]
"""

import multiprocessing
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from measure import (
    compute_ratios,
    format_interval,
    print_table,
    read_peak_megabytes,
    time_interleaved,
)

from alansim.readers.traces import Trace, TraceSpec, read_trace

ROW_COUNT = 1_000_000
CLIENTS = [f"site{i}" for i in range(8)]
TRACE_CONFIG = {
    "time": "time",
    "columns": {"size": {"column": "size", "unit": "B"}, "client": "client"},
}


def generate_requests(day_index: int = 0) -> pa.Table:
    """Return `ROW_COUNT` requests over about 22 hours, with millisecond timestamps."""
    rng = np.random.default_rng(day_index)
    offsets = rng.exponential(80, ROW_COUNT).cumsum().astype("m8[ms]")
    return pa.table(
        {
            "time": np.datetime64("2024-03-14") + np.timedelta64(day_index, "D") + offsets,
            "client": pa.array(CLIENTS).take(rng.integers(len(CLIENTS), size=ROW_COUNT)),
            "size": rng.lognormal(9, 1, ROW_COUNT).astype(int),
        }
    )


def write_csv(path: Path, table: pa.Table) -> None:
    is_new_file = not path.exists()
    with path.open("ab") as file:
        options = pyarrow.csv.WriteOptions(include_header=is_new_file, quoting_style="none")
        pyarrow.csv.write_csv(table, file, options)


def read_with_alansim(path: Path, config: dict = TRACE_CONFIG) -> Trace:
    return read_trace(TraceSpec.model_validate({"file": str(path), **config}), Path(), CLIENTS)


def benchmark_csv(directory: Path, date_format: str | None) -> None:
    path, table = directory / f"{bool(date_format)}.csv", generate_requests()
    if date_format:
        table = table.set_column(0, "time", pc.strftime(table["time"], date_format))
    write_csv(path, table)
    read_with_pandas = partial(
        pd.read_csv, path, parse_dates=["time"], date_format=date_format and f"{date_format}.%f"
    )
    compare_with_pandas(
        f"CSV, {'day-first' if date_format else 'ISO'} dates", path, read_with_pandas
    )


def compare_with_pandas(title: str, path: Path, read_with_pandas: partial) -> None:
    name, times = (
        f"pandas.{read_with_pandas.func.__name__}",
        pd.to_datetime(read_with_pandas()["time"]),
    )
    np.testing.assert_allclose(
        read_with_alansim(path).arrivals, (times - times[0]).dt.total_seconds()
    )
    seconds = time_interleaved(
        {
            "alansim": partial(read_with_alansim, path),
            name: read_with_pandas,
            f"{name}, engine=pyarrow": partial(read_with_pandas, engine="pyarrow"),
        }
    )
    print_table(
        [title, "CPU seconds", "alansim's ÷ this"],
        [
            (
                name,
                format_interval(durations),
                format_interval(compute_ratios(seconds["alansim"], durations), ".2f"),
            )
            for name, durations in seconds.items()
        ],
    )


def benchmark_json_lines(directory: Path) -> None:
    path = directory / "t.jsonl"
    generate_requests().to_pandas().to_json(path, orient="records", lines=True, date_format="iso")
    read_with_pandas = partial(pd.read_json, path, lines=True)
    compare_with_pandas("JSON Lines, ISO dates", path, read_with_pandas)


def benchmark_other_formats(directory: Path) -> None:
    table, parquet_path, log_path = (
        generate_requests(),
        directory / "t.parquet",
        directory / "access.log",
    )
    pyarrow.parquet.write_table(table, parquet_path)
    timestamps = pc.strftime(table["time"].cast(pa.timestamp("s"), safe=False), "%d/%b/%Y:%H:%M:%S")
    with log_path.open("w") as file:
        for timestamp, size in zip(timestamps.to_pylist(), table["size"].to_pylist(), strict=True):
            file.write(
                f'192.0.2.{size % 250} - - [{timestamp} +0000] "GET /page/{size} HTTP/1.1" '
                f'200 {size} "https://example.org/" "Mozilla/5.0 (X11; Linux x86_64)"\n'
            )
    seconds = time_interleaved(
        {
            "Parquet": partial(read_with_alansim, parquet_path),
            "access log": partial(read_with_alansim, log_path, {}),
        }
    )
    print_table(
        ["Format", "CPU seconds"],
        [(name, format_interval(durations)) for name, durations in seconds.items()],
    )


def _read_and_report(path: Path) -> None:
    start = time.process_time()
    row_count = len(read_with_alansim(path).arrivals)
    seconds = time.process_time() - start
    print_table(
        ["Rows of CSV", "CPU seconds", "Peak memory of the process, MB"],
        [(f"{row_count:,}", f"{seconds:.1f}", f"{read_peak_megabytes():.0f}")],
    )


def benchmark_memory(directory: Path) -> None:
    path = directory / "long.csv"
    for day_index in range(10):
        write_csv(path, generate_requests(day_index))
    child = multiprocessing.get_context("spawn").Process(target=_read_and_report, args=(path,))
    child.start()
    child.join()


PARTS = {
    "csv": partial(benchmark_csv, date_format=None),
    "day-first": partial(benchmark_csv, date_format="%d/%m/%Y %H:%M:%S"),
    "json": benchmark_json_lines,
    "others": benchmark_other_formats,
    "memory": benchmark_memory,
}

if __name__ == "__main__":
    for part_name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as temporary_directory:
            PARTS[part_name](Path(temporary_directory))
