"""Sliding windows over epochs or time, one for each point of a curve."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from alansim.experiments.histogram import MAX_GROUPS


class SlidingWindows:
    """Windows that slide over at most 500 blocks of rows, aligned with the latency histograms.

    Only additive quantities, such as counts and durations, are summed over a window. Ratios and
    percentiles are computed from those sums, so each point is a statistic of its window's requests.

    `end_epochs` has the last epoch of each row, and `smooth` is the minimum window length in
    epochs. The row count of a block is a multiple of `step`. `epoch_times` maps each seed to its
    epochs' start times followed by the end time, and selects a time axis. If those times differ
    between seeds, `is_time_based` is true: a window covers the same time interval in every seed,
    and includes each block in proportion to its overlap.
    """

    def __init__(
        self,
        end_epochs: np.ndarray,
        smooth: int = 1,
        epoch_times: Mapping[int, np.ndarray] | None = None,
        step: int = 1,
    ) -> None:
        self._starts = np.arange(
            0, len(end_epochs), step * math.ceil(len(end_epochs) / step / MAX_GROUPS)
        )
        self._edges = np.r_[0, end_epochs][np.r_[self._starts, len(end_epochs)]]
        self.block_count = len(self._starts)
        self.length = min(math.ceil(smooth / self._edges[1]), self.block_count)
        """The number of blocks in a window."""
        self._edge_times = {
            seed: seed_times[self._edges] for seed, seed_times in (epoch_times or {}).items()
        }
        times = np.array(list(self._edge_times.values()) or [self._edges + 0.5])
        self.is_time_based = bool(np.ptp(times[:, 1:-1], axis=0).any())
        self.label = "Time (s)" if epoch_times else "Epoch"
        if self.is_time_based:
            self._edge_positions = np.linspace(times.min(), times.max(), self.block_count + 1)
            seconds = float(f"{self._edge_positions[self.length] - self._edge_positions[0]:.2g}")
            self.label += f", in windows of {seconds:,g} s"
        else:
            self._edge_positions = times.mean(axis=0)
            if (epochs := self._edges[self.length]) > 1:
                self.label += f", in windows of {epochs:,} epochs"
        self.x = (self._edge_positions[: -self.length] + self._edge_positions[self.length :]) / 2

    def sum_rows(self, values: Any, seeds: Iterable[int] = ()) -> np.ndarray:
        """Sum `values` over each window along the last axis, treating NaN as 0.

        If `is_time_based`, `seeds` must list the seeds of the first axis.
        """
        values = np.asarray(values, np.float64)
        blocks = np.add.reduceat(np.where(np.isfinite(values), values, 0), self._starts, axis=-1)
        if self.is_time_based:
            return np.array(
                [self.sum_blocks(*seed_blocks) for seed_blocks in zip(blocks, seeds, strict=True)]
            )
        return self.sum_blocks(blocks)

    def compute_ratio(self, numerators: Any, denominators: Any) -> np.ndarray:
        totals = self.sum_rows(denominators)
        return np.asarray(self.sum_rows(numerators) / np.where(totals > 0, totals, np.nan))

    def sum_blocks(self, blocks: np.ndarray, seed: Any = None) -> np.ndarray:
        """Sum `blocks` over each window along the last axis."""
        if self.length == 1 and not self.is_time_based:
            return blocks
        cumulative_sums = np.insert(blocks.cumsum(axis=-1), 0, 0, axis=-1)
        if self.is_time_based:
            positions = np.interp(
                self._edge_positions, self._edge_times[seed], np.arange(self.block_count + 1)
            )
            indices = positions.astype(int).clip(max=self.block_count - 1)
            cumulative_sums = cumulative_sums[..., indices] + blocks[..., indices] * (
                positions - indices
            )
        return np.asarray(
            cumulative_sums[..., self.length :] - cumulative_sums[..., : -self.length]
        )

    def find_blocks(self, epochs: Any) -> np.ndarray:
        return np.asarray(self._edges.searchsorted(epochs) - 1)
