"""Fits an execution time, a random term plus a term proportional to size, to measurements."""

from typing import NamedTuple

import numpy as np

from alansim.schema.distributions import Quantiles
from learners.arrays import Floats
from learners.support.intervals import compute_t_quantile

_QUANTILE_LEVELS = np.linspace(0, 1, 21)


class ExecutionTimeFit(NamedTuple):
    fixed_time: Quantiles
    """The distribution of the size-independent time, in seconds."""
    seconds_per_byte: float

    @classmethod
    def from_samples(cls, sizes: Floats, seconds: Floats) -> ExecutionTimeFit:
        """Fit the samples, preserving their mean, which determines utilization and queueing."""
        seconds_per_byte, centered_sizes = 0.0, sizes - sizes.mean()
        if sum_of_squares := float(centered_sizes @ centered_sizes):
            slope = float(centered_sizes @ seconds) / sum_of_squares
            standard_error = (seconds - slope * centered_sizes).std(ddof=2) / sum_of_squares**0.5
            # A slope that is not statistically significant would extrapolate badly.
            threshold = compute_t_quantile(len(sizes) - 2, 0.99) * standard_error
            if slope > threshold and np.ptp(seconds):
                seconds_per_byte = min(slope, seconds.mean() / sizes.mean())
        residuals = seconds - seconds_per_byte * sizes
        knots, mean = np.quantile(residuals, _QUANTILE_LEVELS), max(residuals.mean(), 0)
        # One outlier would otherwise inflate the mean of the last quantile interval.
        excess = (Quantiles(tuple(knots)).mean - mean) * 2 * (len(knots) - 1)
        knots[-1] = max(knots[-1] - excess, knots[-2])
        knots = knots.clip(0)
        knots *= mean / (Quantiles(tuple(knots)).mean or 1)
        return cls(Quantiles(tuple(knots.tolist())), seconds_per_byte)
