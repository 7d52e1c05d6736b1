"""Per-epoch and summary metrics of a run, accumulated from a stream of request records."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from alansim.experiments.columns import (
    IDENTITY_COLUMNS,
    OUTCOME_COLUMNS,
    PERCENTILES,
    SELECTED_PREFIX,
)
from alansim.experiments.histogram import build_latency_histograms
from alansim.experiments.metric_definitions import EEP_PREFIX, METRICS, ROUTE_PREFIX
from alansim.experiments.run_result import build_table
from alansim.model.services import Catalogue
from alansim.network.eep import EEP_TOTALS
from alansim.scenario.scenario import Scenario
from alansim.schema.settings import ScenarioSettings
from alansim.simulation.request_log import Records
from learners.arrays import Floats

MAX_DESTINATION_COLUMNS = 32
"""With more routes or EEPs than this, only the summary has their request counts."""


class MetricsAccumulator:
    """Builds the rows of `epochs.csv`, the latency histograms and the summary of one run.

    It does not depend on a simulation. Pass the request records to `add_records` in order, in whole
    epochs. Call `end_epoch` when the first request of the next epoch arrives, and `finish` once at
    the end. `excluded_columns` names the columns that cannot be computed from the records.
    """

    def __init__(
        self,
        scenario: Scenario,
        request_count: int,
        start_time: float,
        excluded_columns: Sequence[str] = (),
    ) -> None:
        self._epoch_length = scenario.settings.epoch_length
        epoch_count = math.ceil(request_count / self._epoch_length)
        self._choices, self._route_count = scenario.choices, len(scenario.routes)
        self._expected_epochs = scenario.n_epochs
        self._reward = np.zeros(epoch_count)
        self._outcomes = np.zeros((epoch_count, len(OUTCOME_COLUMNS)), np.int32)
        self._selections = np.zeros((epoch_count, len(self._choices)), np.int32)
        destinations = {
            "route": (ROUTE_PREFIX, scenario.routes),
            "eep": (EEP_PREFIX, list(scenario.layout.eeps)),
        }
        self._destination_counts = {
            field: _DestinationCounts([prefix + name for name in names], epoch_count)
            for field, (prefix, names) in destinations.items()
            if len(names) > 1
        }
        self._percentiles = np.zeros((len(PERCENTILES), epoch_count))
        self._latencies = np.empty(request_count)
        catalogue = Catalogue(scenario)
        included = (metric for metric in METRICS.values() if metric.column not in excluded_columns)
        self._metrics = [metric for metric in included if metric.is_applicable(catalogue)]
        self._totals = {
            metric.column: np.zeros(epoch_count)
            for metric in self._metrics
            if metric.request_values
        }
        self.needs_eep_totals = any(metric.eep_total for metric in self._metrics)
        self._last_sample = 0, np.zeros(len(EEP_TOTALS))
        self._times = np.full(epoch_count + 1, start_time)
        self._completed = np.zeros(epoch_count + 1, np.int64)
        self._feedback = np.full(epoch_count, np.nan)
        self._diagnostics: dict[str, Floats] = defaultdict(lambda: np.full(epoch_count, np.nan))

    def add_records(self, records: Records) -> None:
        """Accumulate the `records` of whole epochs, all of whose requests have ended."""
        first_epoch = int(records["epoch"][0])
        epoch_offsets = records["epoch"] - first_epoch
        epoch_count = int(epoch_offsets[-1]) + 1
        epochs = slice(first_epoch - 1, first_epoch - 1 + epoch_count)
        self._reward[epochs] = np.bincount(epoch_offsets, records["reward"])
        choices = records["proxylet"] * self._route_count + records["route"]
        for counts, values in ((self._outcomes, records["outcome"]), (self._selections, choices)):
            counts[epochs] = _count_by_row(epoch_offsets, values, epoch_count, counts.shape[1])
        for field, counter in self._destination_counts.items():
            counter.add(records[field], epoch_offsets, epochs)
        for metric in self._metrics:
            if metric.request_values:
                self._totals[metric.column][epochs] = np.bincount(
                    epoch_offsets, metric.request_values(records)
                )
        latencies, start = records["latency_s"], int(records["id"][0])
        self._latencies[start : start + len(epoch_offsets)] = latencies
        latencies_by_epoch = np.full((epoch_count, self._epoch_length), np.nan)
        latencies_by_epoch.reshape(-1)[: len(epoch_offsets)] = latencies
        self._percentiles[:, epochs] = _compute_percentiles(
            latencies_by_epoch, self._outcomes[epochs, 0]
        )

    def end_epoch(self, epoch: int, time: float, completed: int, feedback: float) -> None:
        """Record the time, the cumulative `completed` count, and the `feedback` value or NaN."""
        self._times[epoch], self._completed[epoch] = time, completed
        self._feedback[epoch - 1] = feedback

    def add_eep_totals(self, epoch: int, totals: Sequence[float]) -> None:
        """Record the network's cumulative EEP `totals`. Required at least for the last epoch.

        Call this after `end_epoch`. The increase since the previous call is divided among the
        epochs in proportion to their durations.
        """
        previous_epoch, previous_totals = self._last_sample
        current_totals = np.nansum(np.reshape(totals, (-1, len(EEP_TOTALS))), axis=0)
        deltas = dict(zip(EEP_TOTALS, current_totals - previous_totals, strict=True))
        self._last_sample = epoch, current_totals
        durations = np.diff(self._times[previous_epoch : epoch + 1])
        total_duration = durations.sum()
        fractions = durations / total_duration if total_duration else 1 / len(durations)
        for metric in (metric for metric in self._metrics if metric.eep_total):
            if metric.column not in self._totals:
                self._totals[metric.column] = np.zeros(len(self._reward))
            self._totals[metric.column][previous_epoch:epoch] = (
                max(deltas[metric.eep_total], 0) * fractions
            )

    def add_diagnostics(self, epoch: int, diagnostics: Mapping[str, float]) -> None:
        """Record the learner's `diagnostics` for `epoch`."""
        for name, value in diagnostics.items():
            self._diagnostics[name][epoch - 1] = value

    def finish(self, backlog: int) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        """Return the summary, and the tables by file name.

        `backlog` is the number of requests in flight at the start of the last epoch.
        """
        histograms = build_latency_histograms(
            self._latencies, self._epoch_length, self._expected_epochs
        )
        requests, outcomes = self._outcomes.sum(axis=1), self._outcomes.sum(axis=0)
        percentiles = _compute_percentiles(self._latencies[None], outcomes[:1])[:, 0].tolist()
        del self._latencies  # Free memory before a long run writes its tables.
        request_count, completed = int(requests.sum()), int(outcomes[0])
        duration = float(self._times[-1] - self._times[0])
        summary = {
            "epochs": len(requests),
            "requests": request_count,
            "performance": float(self._reward.sum()) / request_count,
            "settled_performance": compute_settled_mean(self._reward / requests, requests),
            **dict(zip(OUTCOME_COLUMNS, outcomes.tolist(), strict=True)),
            "failure_rate": 1 - completed / request_count,
            **{
                name: value.item()
                for name, value in self._aggregate_metrics(requests, np.sum).items()
            },
            **dict(zip(PERCENTILES, percentiles, strict=True)),
            "backlog": backlog,
            "duration_s": duration,
            "throughput_per_s": completed / duration if duration else math.nan,
        }
        for counter in self._destination_counts.values():
            summary |= dict(zip(counter.columns, counter.counts.sum(axis=0).tolist(), strict=True))
        tables = {
            "epochs.csv": self._build_epoch_columns(requests),
            "latencies.parquet": histograms,
        }
        return summary, {name: build_table(columns) for name, columns in tables.items()}

    def _aggregate_metrics(self, requests: NDArray[Any], aggregate: Any) -> dict[str, NDArray[Any]]:
        """Return the columns that `METRICS` defines, applying `aggregate` to the epoch totals."""
        totals = {"requests": requests, "duration_s": np.diff(self._times)} | self._totals
        totals |= dict(zip(OUTCOME_COLUMNS, self._outcomes.T, strict=True))
        columns = {}
        for metric in (metric for metric in self._metrics if metric.source_column in self._totals):
            values = aggregate(totals[metric.source_column])
            if metric.denominator and not metric.is_total:
                values = divide_or_nan(values, aggregate(totals[metric.denominator]))
            columns[metric.column] = values.astype(np.int64) if metric.is_count else values
        return columns

    def _build_epoch_columns(self, requests: NDArray[Any]) -> dict[str, NDArray[Any]]:
        durations, completions = np.diff(self._times), np.diff(self._completed)
        columns = {
            "epoch": np.arange(1, len(requests) + 1),
            "performance": self._reward / requests,
            "feedback": self._feedback,
            "time_s": self._times[1:],
            "duration_s": durations,
            "completions": completions,
            "throughput_per_s": divide_or_nan(completions, durations),
            "requests": requests,
            **dict(zip(OUTCOME_COLUMNS, self._outcomes.T, strict=True)),
            **self._aggregate_metrics(requests, np.asarray),
            **dict(zip(PERCENTILES, self._percentiles, strict=True)),
        }
        for counter in self._destination_counts.values():
            if counter.is_per_epoch:
                columns |= dict(zip(counter.columns, counter.counts.T, strict=True))
        columns |= {
            SELECTED_PREFIX + name: self._selections[:, i] for i, name in enumerate(self._choices)
        }
        reserved_names = {*IDENTITY_COLUMNS, "train_seed", *ScenarioSettings.model_fields}
        for name, values in self._diagnostics.items():
            is_unused = name not in columns and name not in reserved_names
            is_valid = (
                is_unused and str(name).isidentifier() and not name.startswith(SELECTED_PREFIX)
            )
            columns[name if is_valid else f"learner_{name}"] = values
        return columns


class _DestinationCounts:
    """Request counts per route or EEP: one row per epoch, or one row in total if there are many."""

    def __init__(self, columns: list[str], epoch_count: int) -> None:
        self.columns, self.is_per_epoch = columns, len(columns) <= MAX_DESTINATION_COLUMNS
        self.counts = np.zeros((epoch_count if self.is_per_epoch else 1, len(columns)), np.int32)

    def add(
        self, destination_indices: NDArray[Any], epoch_offsets: NDArray[Any], epochs: slice
    ) -> None:
        rows = self.counts[epochs] if self.is_per_epoch else self.counts
        # A request with no EEP has index −1.
        rows += _count_by_row(
            epoch_offsets * self.is_per_epoch,
            destination_indices + 1,
            len(rows),
            len(self.columns) + 1,
        )[:, 1:]


def _count_by_row(
    rows: NDArray[Any], values: NDArray[Any], row_count: int, value_count: int
) -> NDArray[Any]:
    """Return a (`row_count`, `value_count`) array of each value's frequency in each row."""
    counts = np.bincount(rows * value_count + values, minlength=row_count * value_count)
    return counts.reshape(row_count, value_count)


def compute_settled_mean(epoch_values: Floats, requests: NDArray[Any]) -> float:
    """Return the mean of `epoch_values` over the last quarter, weighted by `requests`."""
    last_quarter = slice(-math.ceil(len(epoch_values) / 4), None)
    return float(np.average(epoch_values[last_quarter], weights=requests[last_quarter]))


def divide_or_nan(numerator: NDArray[Any], denominator: NDArray[Any]) -> Floats:
    """Divide elementwise, returning NaN where `denominator` is 0."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan))


def _compute_percentiles(rows: Floats, counts: NDArray[np.integer]) -> Floats:
    """Sort each row in place, and interpolate the percentiles of its first `counts` values."""
    rows.sort()
    ranks = np.array([*PERCENTILES.values()])[:, None] * np.maximum(counts - 1, 0)
    row_indices = np.arange(len(rows))
    low, high = (
        rows[row_indices, round_rank(ranks).astype(np.intp)] for round_rank in (np.floor, np.ceil)
    )
    return np.asarray(low + (high - low) * (ranks % 1))
