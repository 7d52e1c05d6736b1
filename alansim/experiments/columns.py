"""The columns of each result file, and their types."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from alansim.experiments.metric_definitions import EEP_PREFIX, METRICS, ROUTE_PREFIX
from learners import Outcome
from learners.registry import LearnerSpec

IDENTITY_COLUMNS = ("learner", "sees", "seed")
OUTCOME_COLUMNS = [outcome.name.lower() for outcome in Outcome]
PERCENTILES = {"latency_p50_s": 0.5, "latency_p95_s": 0.95, "latency_p99_s": 0.99}
SELECTED_PREFIX = "selected_"
TEXT_TYPE, COUNT_TYPE, NUMBER_TYPE = pa.string(), pa.int64(), pa.float64()


def make_identity_columns(spec: LearnerSpec, seed: int) -> dict[str, Any]:
    """Return the identity columns, with which each row of a run starts."""
    return dict(zip(IDENTITY_COLUMNS, (spec.name, spec.sees.value, seed), strict=True))


def get_identity_types(varied: Mapping[str, Sequence[Any]]) -> dict[str, pa.DataType]:
    """Return the types of all identity columns, given a sweep's `varied` values."""
    fixed_types = {
        "learner": TEXT_TYPE,
        "sees": TEXT_TYPE,
        "seed": COUNT_TYPE,
        "train_seed": COUNT_TYPE,
    }
    return fixed_types | {key: pa.array(values).type for key, values in varied.items()}


def list_change_columns(columns: Sequence[str]) -> list[str]:
    """Return the columns `change_1`, `change_2`, ..., which label the scripted changes."""
    return [name for name in columns if name.removeprefix("change_").isdecimal()]


def _make_schema(
    count_columns: str, number_columns: str, text_columns: str = ""
) -> dict[str, pa.DataType]:
    groups = (
        (count_columns, COUNT_TYPE),
        (number_columns, NUMBER_TYPE),
        (f"learner {text_columns}", TEXT_TYPE),
    )
    return {name: data_type for names, data_type in groups for name in names.split()}


_COUNT_COLUMNS = f"seed requests cold_starts {' '.join(OUTCOME_COLUMNS)}"
_RATE_COLUMNS = f"performance throughput_per_s {' '.join(PERCENTILES)}"
_EPOCH_SCHEMA = _make_schema(f"epoch {_COUNT_COLUMNS}", f"feedback time_s {_RATE_COLUMNS}", "sees")
REQUIRED_COLUMNS = {
    "epochs.csv": _EPOCH_SCHEMA,
    "references.csv": _EPOCH_SCHEMA,
    "summary.csv": _make_schema(
        f"epochs backlog {_COUNT_COLUMNS}",
        f"settled_performance failure_rate latency_mean_s charge duration_s {_RATE_COLUMNS}",
        "sees",
    ),
    "eeps.csv": _make_schema(
        "epoch epochs cold_starts", "duration_s utilisation queue_length cache_hit_rate", "eep"
    ),
    "links.csv": _make_schema("epoch epochs", "duration_s bytes utilisation", "from to"),
    "breakdown.csv": _make_schema("requests", "drop_rate latency_mean_s performance", "by group"),
    "events.csv": _make_schema("epoch", "time_s", "event") | {"scripted": pa.bool_()},
    "training.csv": _make_schema("train_seed iteration", "loss", "problem"),
}
"""The columns that each CSV file has had since alansim 0.1.0, with their types."""


def get_column_types(
    file: str, header: Sequence[str], varied: Mapping[str, Sequence[Any]]
) -> dict[str, pa.DataType]:
    """Return the type of each column in `header`. An undeclared column is float64."""
    count_columns = [
        "completions",
        "cache_hits",
        *(name for name in header if name.startswith(SELECTED_PREFIX)),
    ]
    count_metric_columns = {metric.column for metric in METRICS.values() if metric.is_count}
    # The columns after the selection counts are learner diagnostics, with arbitrary names.
    builtin_columns = itertools.takewhile(lambda name: not name.startswith(SELECTED_PREFIX), header)
    count_columns += [
        name
        for name in builtin_columns
        if name in count_metric_columns or name.startswith((ROUTE_PREFIX, EEP_PREFIX))
    ]
    declared_types = (
        dict.fromkeys(count_columns, COUNT_TYPE)
        | REQUIRED_COLUMNS[file]
        | get_identity_types(varied)
    )
    for change in list_change_columns(header):
        declared_types |= {change: TEXT_TYPE, f"{change}_epoch": COUNT_TYPE}
    return {name: declared_types.get(name, NUMBER_TYPE) for name in header}
