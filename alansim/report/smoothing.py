"""Measures the noise of curves and selects the shortest adequate smoothing window."""

from collections.abc import Callable

import numpy as np

from alansim.report.statistics import Estimate

_MAX_NOISE = 0.1
"""The half width of a 95% interval, for curves in the range 0 to 1."""
_MIN_NOISE_REDUCTION = 1.1
"""The factor by which a longer window must reduce noise, since it also blurs changes."""
_MAX_RUN_FRACTION = 0.1
_WINDOW_LENGTHS = [digit * 10**power for power in range(9) for digit in (1, 2, 5)]


def choose_window_length(
    min_length: int, epoch_count: int, get_noise: Callable[[int], list[float]]
) -> int:
    """Return the shortest window, in epochs, with acceptable or near-minimal noise in all curves.

    `get_noise(length)` returns `measure_noise` of every curve for a window of `length` epochs.
    """
    max_length = max(int(_MAX_RUN_FRACTION * epoch_count), min_length)
    lengths = np.unique(np.clip(_WINDOW_LENGTHS, min_length, max_length)).tolist()
    noise = []
    for length in lengths:
        noise.append(get_noise(length))
        if max(noise[-1], default=0) <= _MAX_NOISE:
            break
    limits = np.maximum(_MAX_NOISE, _MIN_NOISE_REDUCTION * np.min(noise, axis=0))
    return int(lengths[(np.array(noise) <= limits).argmax(axis=0).max(initial=0)])


def measure_noise(curve: Estimate, lag: int) -> float:
    """Return the larger of the mean interval half width and the half width implied by jitter.

    Points that are `lag` apart share no epochs. For normal noise, 1.96 standard deviations equal
    1.74 times their mean absolute difference.
    """
    jitter = _compute_finite_mean(abs(curve.value[lag:] - curve.value[:-lag]))
    return max(1.74 * jitter, _compute_finite_mean(np.asarray(curve.high - curve.low)) / 2)


def _compute_finite_mean(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(finite.mean()) if len(finite) else 0.0
