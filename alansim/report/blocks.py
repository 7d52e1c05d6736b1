"""Batch means for trace replays: splits each run into consecutive blocks of epochs.

Every seed replays the same arrivals, so the variance over seeds excludes that of the arrivals. The
variance over blocks estimates it.
"""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from alansim.experiments.metric_definitions import MetricDefinition
from alansim.report.study_data import StudyData
from learners.arrays import Floats, Indices

BLOCK_COUNT = 6
"""Kept small, since long blocks remain nearly independent under autocorrelated load."""

_SETTLED_PREFIX = "settled_"


class TraceBlocks:
    """The totals of a study's runs in `BLOCK_COUNT` blocks with equal epoch counts.

    All learners and seeds share the blocks. A run with fewer than `BLOCK_COUNT` epochs has empty
    blocks.
    """

    def __init__(self, results: StudyData) -> None:
        self._results, self._summary = results, results.summary
        self._keys = ["learner", "seed", *results.varied]
        self._totals: dict[MetricDefinition, tuple[Floats, Floats]] = {}

    def get_totals(self, runs: pd.DataFrame, metric: MetricDefinition) -> tuple[Floats, Floats]:
        """Return `metric.totals(runs)` as runs × blocks, where `runs` are summary rows.

        If `epochs.csv` does not record `metric`, the run's totals are assigned to the first block.
        """
        if metric not in self._totals:
            self._totals[metric] = self._split_totals(metric)
        rows = self._summary.index.get_indexer(runs.index)
        numerators, denominators = self._totals[metric]
        return numerators[rows], denominators[rows]

    @functools.cached_property
    def histograms(self) -> pd.DataFrame:
        """`Results.latencies`, with the `block` of each row."""
        if (rows := self._results.latencies).empty:
            return rows
        return rows.assign(block=self._find_blocks(rows["epoch"], self._find_runs(rows)))

    def _split_totals(self, metric: MetricDefinition) -> tuple[Floats, Floats]:
        run_numerators, run_denominators = (
            np.asarray(totals, np.float64).reshape(-1, 1)
            for totals in metric.compute_totals(self._summary)
        )
        if metric.percentile and len(self.histograms):
            numerators, denominators = self._sum_percentiles(metric.percentile)
        elif {metric.source_column, metric.denominator or "requests"} <= set(self._epochs):
            numerators, denominators = self._sum_epochs(metric)
        else:
            denominators = np.eye(1, BLOCK_COUNT).repeat(len(self._summary), axis=0)
            numerators = 0 * denominators
        # The blocks determine only the variance. Rescale them to the summary's run totals.
        total = denominators.sum(axis=1, keepdims=True)
        scale = np.divide(run_denominators, total, out=np.ones_like(total), where=total > 0)
        shares = np.divide(denominators, total, out=np.zeros_like(denominators), where=total > 0)
        remainder = run_numerators - scale * numerators.sum(axis=1, keepdims=True)
        with np.errstate(invalid="ignore"):  # A recovery can be infinite.
            return scale * numerators + shares * remainder, scale * denominators

    def _sum_epochs(self, metric: MetricDefinition) -> tuple[Floats, Floats]:
        epochs, is_settled = self._epochs, metric.column.startswith(_SETTLED_PREFIX)
        runs = epochs["run"].to_numpy()
        blocks = self._find_blocks(epochs["epoch"], runs, 1 / 4 if is_settled else 1)
        if metric.denominator or is_settled:
            totals = replace(metric, denominator=metric.denominator or "requests").compute_totals(
                epochs
            )
        else:  # The summary stores the sum of the column.
            request_counts = self._summary["requests"].to_numpy()[runs]
            totals = epochs[metric.column], epochs["requests"] / request_counts
        return self._sum_by_block(runs, blocks, *totals)

    def _sum_percentiles(self, level: float) -> tuple[Floats, Floats]:
        """Return each block's percentile at `level`, with weight 1 for each non-empty block."""
        rows = self.histograms.assign(run=self._find_runs(self.histograms)).sort_values("latency_s")
        counts = rows.groupby(["run", "block"])["requests"]
        upper_bins = rows[counts.cumsum() >= level * counts.transform("sum")]
        percentile_bins = upper_bins.drop_duplicates(["run", "block"])
        return self._sum_by_block(
            percentile_bins["run"], percentile_bins["block"], percentile_bins["latency_s"], 1
        )

    def _sum_by_block(
        self, runs: Any, blocks: Any, numerators: Any, denominators: Any
    ) -> tuple[Floats, Floats]:
        """Sum by run and block, skipping negative `blocks` and treating NaN as 0."""
        included, shape = np.asarray(blocks) >= 0, (len(self._summary), BLOCK_COUNT)
        cells = np.asarray(runs * BLOCK_COUNT + blocks)[included]
        numerator_sums, denominator_sums = (
            np.bincount(cells, np.nan_to_num(values[included]), np.prod(shape)).reshape(shape)
            for values in np.broadcast_arrays(numerators, denominators)
        )
        return np.asarray(numerator_sums, np.float64), np.asarray(denominator_sums, np.float64)

    def _find_runs(self, rows: pd.DataFrame) -> Indices:
        """Return the summary index of the run that each of `rows` belongs to."""
        runs, keys = (
            pd.MultiIndex.from_frame(frame[self._keys]) for frame in (self._summary, rows)
        )
        return np.asarray(runs.get_indexer(keys))

    def _find_blocks(self, epochs: pd.Series, runs: Indices, tail_fraction: float = 1) -> Indices:
        """Return block indices over a run's `tail_fraction`, negative for earlier epochs."""
        epoch_counts = self._epoch_counts[runs]
        lengths = np.ceil(epoch_counts * tail_fraction).astype(np.intp)
        offsets = epochs.to_numpy() - 1 - (epoch_counts - lengths)
        return np.asarray(offsets * BLOCK_COUNT // lengths)

    @functools.cached_property
    def _epoch_counts(self) -> Indices:
        """Each run's epoch count. In a sweep over `epochs`, the summary's may be higher."""
        return np.bincount(self._epochs["run"], minlength=len(self._summary))

    @functools.cached_property
    def _epochs(self) -> pd.DataFrame:
        """The summary columns that are also recorded per epoch, plus the `run` index."""
        epochs = self._results.read("epochs.csv", {"epoch", *self._summary}.__contains__)
        epochs["failure_rate"] = 1 - epochs["completed"] / epochs["requests"]
        epochs[f"{_SETTLED_PREFIX}performance"] = epochs["performance"]
        keys = ["epoch", *self._keys[1:]]
        references = self._results.read("references.csv", {*keys, "performance"}.__contains__)
        oracle = references if len(references) else epochs
        oracle = oracle.loc[oracle["learner"] == "oracle", [*keys, "performance"]]
        oracle_performance = epochs[keys].merge(oracle, how="left", on=keys)["performance"]
        epochs["regret"] = epochs[f"{_SETTLED_PREFIX}regret"] = (
            oracle_performance - epochs["performance"]
        )
        return epochs.assign(run=self._find_runs(epochs))


def find_trace_blocks(results: StudyData) -> TraceBlocks | None:
    """Return the blocks if at least two seeds replay a trace, and otherwise None."""
    provenance = results.provenance
    if len(provenance.get("seeds", ())) < 2 or not provenance["inputs"] or results.summary.empty:
        return None
    workload = results.read_mapping("scenario.yaml", ["workload"])["workload"]
    varies_trace = any(
        key.startswith("workload.trace") or (key == "workload" and "trace:" in str(values))
        for key, values in results.varied.items()
    )
    return TraceBlocks(results) if workload.get("trace") or varies_trace else None


def get_totals(runs: pd.DataFrame, metric: MetricDefinition, blocks: TraceBlocks | None) -> Any:
    """Return the numerators and denominators of `metric`: per run, or runs × `blocks`."""
    if blocks:
        return blocks.get_totals(runs, metric)
    return np.broadcast_arrays(
        *(np.asarray(totals, np.float64) for totals in metric.compute_totals(runs))
    )
