"""Reads results files as DataFrames, and validates their contents."""

import contextlib
import functools
import io
import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import compute, csv, parquet

from alansim.errors import InputError
from alansim.experiments import provenance
from alansim.experiments.columns import (
    COUNT_TYPE,
    NUMBER_TYPE,
    REQUIRED_COLUMNS,
    SELECTED_PREFIX,
    TEXT_TYPE,
    get_column_types,
    list_change_columns,
)
from alansim.experiments.store import Store
from alansim.experiments.writer import FORMULA_PATTERN
from alansim.scenario.document import parse_value

_REFERENCE_COLUMNS = {"learner", "seed", "epoch", "performance", "idle_performance", "requests"}


class StudyData:
    """The stored tables of a run or a study. Accessing them never runs a simulation.

    Each table is read on first access, and raises `InputError` if its file is damaged. A table that
    the study did not write is empty.

    Args:
        store: The store that contains the results files.

    Attributes:
        provenance: The content of `provenance.json`.

    Raises:
        InputError: The provenance, the summary or `epochs.csv` is missing.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.provenance = provenance.read_provenance(store)
        for name in ("epochs.csv", "summary.json" if self.kind == "run" else "summary.csv"):
            if not store.has_file(name):
                raise make_damaged_file_error(store, name, "the file is missing")

    @property
    def path(self) -> Path | None:
        """The results directory, or None if the results are in memory."""
        return self.store.path

    @property
    def kind(self) -> str:
        """The command that produced the results: "run", "compare" or "sweep"."""
        return str(self.provenance["kind"])

    @property
    def is_live(self) -> bool:
        """Whether this is a run on real services."""
        return bool(self.provenance.get("live"))

    @property
    def varied(self) -> dict[str, list[Any]]:
        """The values of each key that a sweep varied."""
        return dict(self.provenance.get("varied", {}))

    @property
    def failures(self) -> list[dict[str, Any]]:
        """The failed runs, each with its `learner`, `seed` and `error`."""
        return list(self.provenance.get("failures", ()))

    @functools.cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each run: its performance, outcomes, latency and, in a study, regret."""
        if self.kind != "run":
            return self.read("summary.csv")
        run_summary = self.read_mapping("summary.json", REQUIRED_COLUMNS["summary.csv"])
        return pd.DataFrame(
            [{key: math.nan if value is None else value for key, value in run_summary.items()}]
        )

    @functools.cached_property
    def epochs(self) -> pd.DataFrame:
        """A row for each epoch of each run: performance, outcomes, latency and selections."""
        return self.read("epochs.csv")

    @functools.cached_property
    def references(self) -> pd.DataFrame:
        """The columns of `epochs` for the reference runs of the oracle and random."""
        return self.read("references.csv")

    def read_reference_curves(self) -> pd.DataFrame:
        """Read only the columns of `references` that figures and regret require.

        Returns:
            One row per epoch of each reference run. It is empty if there are no such runs.

        Raises:
            InputError: `references.csv` is damaged.

        Examples:
            >>> import alansim
            >>> results = alansim.run("bandwidth", "random", set={"epochs": 2}).run_references()
            >>> "performance" in results.read_reference_curves()
            True
        """
        return self.read("references.csv", _REFERENCE_COLUMNS.__contains__)

    @functools.cached_property
    def requests(self) -> pd.DataFrame:
        """One row per request, with its fields, choice and outcome. Only `run` writes it."""
        return self._read_parquet("requests.parquet", categories=False)

    @functools.cached_property
    def latencies(self) -> pd.DataFrame:
        """Latency histograms of the completed requests, with a relative accuracy of 1%.

        A row counts the `requests` in the bin at `latency_s` that were issued in the `epochs`
        epochs ending at `epoch`. In a sweep over `epochs`, that column contains the varied value
        instead. Text columns are categorical. The table is empty for results written by alansim
        0.1.0.
        """
        return self._read_parquet("latencies.parquet", categories=True)

    @functools.cached_property
    def eeps(self) -> pd.DataFrame:
        """Each EEP's utilisation, queue, cache hits and energy by epoch, on the first seed."""
        return self.read("eeps.csv")

    @functools.cached_property
    def links(self) -> pd.DataFrame:
        """The bytes and utilisation of each direction of a link by epoch, on the first seed."""
        return self.read("links.csv")

    @functools.cached_property
    def breakdown(self) -> pd.DataFrame:
        """Latency and drop rate by class and by time to live, on the first seed."""
        return self.read("breakdown.csv")

    @functools.cached_property
    def events(self) -> pd.DataFrame:
        """The scripted events and random failures that happened, on the first seed."""
        return self.read("events.csv")

    @functools.cached_property
    def training(self) -> pd.DataFrame:
        """The loss at each iteration of each meta-learner's training."""
        return self.read("training.csv")

    def read(self, name: str, columns: Callable[[str], bool] | None = None) -> pd.DataFrame:
        """Read a CSV file of the results.

        Args:
            name: The file name, such as "epochs.csv".
            columns: A predicate that selects columns by name. `learner` is always included, and
                None selects all columns.

        Returns:
            The table, which is empty if the file does not exist.

        Raises:
            InputError: The file cannot be parsed, or its columns or row counts do not match the
                provenance.

        Examples:
            >>> import alansim
            >>> results = alansim.run("bandwidth", "random", set={"epochs": 2})
            >>> results.read("epochs.csv", lambda column: column == "epoch").shape
            (2, 2)
        """
        if not (store := self._get_store(name)).has_file(name):
            return pd.DataFrame()
        manifest = self.provenance.get("contents", {}).get(name)
        parse_options = csv.ParseOptions(newlines_in_values=True)
        with _open_results_file(store, name) as file:
            if not file.seek(0, io.SEEK_END):
                raise ValueError("it is empty")
            file.seek(-1, io.SEEK_END)
            if file.read() not in b"\r\n":
                raise ValueError("no final line break, so the file may be truncated")
            file.seek(0)
            header = pd.read_csv(file, nrows=0).columns.tolist()
            if "learner" not in header:
                raise ValueError("no column `learner`, or the separator is not a comma")
            _require_columns(
                header,
                manifest["columns"] if manifest else self._get_format_1_columns(name, header),
            )
            types = get_column_types(name, header, self.varied)
            types = {
                column: column_type
                for column, column_type in types.items()
                if column == "learner" or not columns or columns(column)
            }
            # pandas saves a count as "1.0" in a column with empty cells.
            parse_types = {
                column: NUMBER_TYPE
                if column_type == COUNT_TYPE and column != "seed"
                else column_type
                for column, column_type in types.items()
            }
            convert_options = csv.ConvertOptions(
                column_types=parse_types,
                include_columns=list(types),
                null_values=[""],
                strings_can_be_null=True,
            )
            file.seek(0)
            # A block must fit a full row, and a summary has three columns per event.
            read_options = csv.ReadOptions(
                use_threads=False, block_size=(1 << 20) + 256 * len(header)
            )
            table = csv.read_csv(file, read_options, parse_options, convert_options)
            table = pa.table(
                {
                    column: _restore_column(table[column], data_type)
                    for column, data_type in types.items()
                }
            )
        row_counts = {
            entry["values"]: entry["counts"]
            for entry in table["learner"].value_counts().to_pylist()
        }
        for learner, expected_count in (
            manifest["rows"] if manifest else self._get_format_1_row_counts(name)
        ).items():
            if row_counts.get(learner, 0) != expected_count:
                unit = "epochs" if name in ("epochs.csv", "references.csv") else "rows"
                mismatch = (
                    "lacks" if row_counts.get(learner, 0) < expected_count else "has too many"
                )
                raise make_damaged_file_error(
                    store,
                    name,
                    f"the file {mismatch} {unit} of {learner}: "
                    f"expected {expected_count}, got {row_counts.get(learner, 0)}",
                )
        frame = table.to_pandas(use_threads=False)
        del table
        pa.default_memory_pool().release_unused()  # Else Arrow retains the table's memory.
        return frame

    @functools.cached_property
    def choices(self) -> list[str]:
        """The names of the choices: types, or `TYPE@ROUTE` if there are several routes."""
        with _open_results_file(self.store, "epochs.csv") as file:
            header = pd.read_csv(file, nrows=0).columns
        return [
            name.removeprefix(SELECTED_PREFIX)
            for name in header
            if name.startswith(SELECTED_PREFIX)
        ]

    def read_mapping(self, name: str, keys: Iterable[str]) -> dict[str, Any]:
        """Read a JSON or YAML file of the results.

        Args:
            name: The file name, such as "scenario.yaml".
            keys: The required top-level keys.

        Returns:
            The file's top-level mapping.

        Raises:
            InputError: The file is missing, cannot be parsed, or lacks one of `keys`.

        Examples:
            >>> import alansim
            >>> results = alansim.run("bandwidth", "random", set={"epochs": 2})
            >>> results.read_mapping("summary.json", ["epochs"])["epochs"]
            2
        """
        with _open_results_file(self.store, name) as file:
            data = json.load(file) if name.endswith(".json") else parse_value(file.read().decode())
            _require_columns(data if isinstance(data, dict) else (), keys)
        return dict(data)

    def _get_store(self, name: str) -> Store:
        return self.store

    def _read_parquet(self, name: str, categories: bool) -> pd.DataFrame:
        if not self.store.has_file(name):
            return pd.DataFrame()
        with _open_results_file(self.store, name) as file:
            return parquet.read_table(file).to_pandas(strings_to_categorical=categories)

    def _get_format_1_columns(self, name: str, header: list[str]) -> list[str]:
        """Return the required columns of `name` in format 1, whose provenance omits them."""
        if not self._get_format_1_row_counts("summary.csv"):
            return []
        extra_columns = [f"{change}_epoch" for change in list_change_columns(header)]
        extra_columns += (
            self.varied if name in ("summary.csv", "epochs.csv", "references.csv") else []
        )
        extra_columns += ["regret"] if name == "summary.csv" and not self.failures else []
        return [*REQUIRED_COLUMNS[name], *extra_columns]

    def _get_format_1_row_counts(self, name: str) -> dict[str, int]:
        """Return each learner's expected row count in format 1, whose provenance omits it."""
        learners = self.provenance["learners"]
        if name == "summary.csv":
            seeds = self.provenance.get("seeds", [None])
            run_counts = Counter(
                dict.fromkeys(learners, math.prod(map(len, [seeds, *self.varied.values()])))
            )
            return run_counts - Counter(failure["learner"] for failure in self.failures)
        if name == "epochs.csv" and "epochs" not in self.varied and len(self.summary):
            return dict(self.summary.groupby("learner")["epochs"].sum())
        if name == "references.csv" and self.kind == "run":
            return {
                learner: self.summary["epochs"][0]
                for learner in ("oracle", "random")
                if learner not in learners
            }
        return {}


def make_damaged_file_error(store: Store, name: str, reason: str) -> InputError:
    """Return the InputError for the unusable results file `name`."""
    return InputError(
        f"{reason}. Restore the file, or repeat the run.", file=(store.path or Path()) / name
    )


def group_epochs_by_learner(
    store: Store, epochs: pd.DataFrame, epoch_counts: pd.Series
) -> dict[str, pd.DataFrame]:
    """Group `epochs` by learner, with each group sorted by seed and epoch.

    `epoch_counts` has the number of epochs of each seed. Rows of other seeds are dropped.
    """
    runs = {}
    names = epochs["learner"].unique() if len(epochs) else []
    for name in names:
        rows = epochs[epochs["learner"] == name] if len(names) > 1 else epochs
        rows = (
            rows
            if (has_known_seed := rows["seed"].isin(epoch_counts.index)).all()
            else rows[has_known_seed]
        )
        if (counts := rows["seed"].value_counts()).ne(epoch_counts[counts.index]).any():
            raise make_damaged_file_error(
                store, "epochs.csv", f"this file or references.csv lacks epochs of {name}"
            )
        is_sorted = (rows["seed"] * epoch_counts.max() + rows["epoch"]).is_monotonic_increasing
        if len(rows):
            runs[name] = rows if is_sorted else rows.sort_values(["seed", "epoch"])
    return runs


@contextlib.contextmanager
def _open_results_file(store: Store, name: str) -> Iterator[Any]:
    try:
        with store.open(name) as file:
            yield file
    except (ValueError, OSError) as error:
        raise make_damaged_file_error(store, name, f"the file is damaged ({error})") from None


def _require_columns(header: Iterable[str], columns: Iterable[str]) -> None:
    if missing := set(columns).difference(header):
        raise ValueError(f"no column `{min(missing)}`")


def _restore_column(column: pa.ChunkedArray, data_type: pa.DataType) -> pa.ChunkedArray:
    """Cast `column` to `data_type`, or for text, remove the apostrophe that escapes a formula."""
    if data_type == TEXT_TYPE:
        return compute.replace_substring_regex(column, f"^'({FORMULA_PATTERN})", r"\1")
    return column.cast(data_type)
