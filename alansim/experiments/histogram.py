"""Latency histograms, from which any percentile of any span of epochs can be read to 1%."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from learners.arrays import Floats

MAX_GROUPS = 500
"""The maximum number of histograms in a run of the expected length. Each may span epochs."""

BIN_RATIO = 1.02
"""The upper edge of a bin ÷ its lower edge."""

_BINS_PER_SIDE = 10_000
"""The number of bins below 1 s, and above it. The range exceeds any realistic latency."""
_CHUNK_SIZE = 1 << 16


def build_latency_histograms(
    latencies: Floats, epoch_length: int, expected_epochs: int
) -> dict[str, NDArray[Any]]:
    """Count a run's latencies in logarithmic bins, for each group of epochs.

    `latencies` has a value for each request in order of arrival, NaN unless it completed. The group
    size follows from `expected_epochs`, so that it is the same for every seed. Returns the columns
    of `latencies.parquet`, without empty bins.
    """
    epoch_count = math.ceil(len(latencies) / epoch_length)
    epochs_per_group = math.ceil(expected_epochs / MAX_GROUPS)
    requests_per_group = epochs_per_group * epoch_length
    chunk_size = requests_per_group * math.ceil(_CHUNK_SIZE / requests_per_group)
    chunk_counts = []
    for start in range(0, len(latencies), chunk_size):
        ids = start + np.flatnonzero(~np.isnan(latencies[start : start + chunk_size]))
        bins = np.ceil(
            np.log(latencies[ids].clip(BIN_RATIO**-_BINS_PER_SIDE)) / math.log(BIN_RATIO)
        )
        cells = (
            ids // requests_per_group * 2 * _BINS_PER_SIDE
            + bins.clip(-_BINS_PER_SIDE, _BINS_PER_SIDE - 1).astype(np.int64)
            + _BINS_PER_SIDE
        )
        chunk_counts.append(np.unique(cells, return_counts=True))
    cells, request_counts = map(np.concatenate, zip(*chunk_counts, strict=True))
    groups, bins = np.divmod(cells, 2 * _BINS_PER_SIDE)
    last_epochs = np.minimum((groups + 1) * epochs_per_group, epoch_count)
    return {
        "epoch": last_epochs.astype(np.int32),
        "epochs": (last_epochs - groups * epochs_per_group).astype(np.int32),
        # The harmonic mean of the edges is within 1% of both. The lowest bin is for 0.
        "latency_s": np.where(
            bins > 1, 2 * BIN_RATIO ** (bins - _BINS_PER_SIDE) / (1 + BIN_RATIO), 0.0
        ),
        "requests": request_counts.astype(np.int32),
    }
