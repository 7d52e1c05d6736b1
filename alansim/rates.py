"""A periodic, piecewise-constant rate, for link bandwidth or request arrivals."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


class RateSchedule:
    """`rates[i]` applies from `times[i]` to `times[i + 1]`. The period is `times[-1]`."""

    def __init__(self, times: ArrayLike, rates: ArrayLike) -> None:
        self.times = np.asarray(times, dtype=np.float64)
        self.rates = np.asarray(rates, dtype=np.float64)
        self.integrals = np.concatenate([[0.0], np.cumsum(self.rates * np.diff(self.times))])

    @property
    def mean(self) -> float:
        return float(self.integrals[-1] / self.times[-1])

    def integrate(self, time: Any) -> Any:
        """Return the integral of the rate from 0 to `time`."""
        cycle_count, remainder = divmod(time, self.times[-1])
        index = self.times.searchsorted(remainder, "right") - 1
        partial = self.integrals[index] + (remainder - self.times[index]) * self.rates[index]
        return cycle_count * self.integrals[-1] + partial

    def invert_integral(self, integral: Any) -> Any:
        """Return the earliest time at which the integral of the rate equals `integral`."""
        # Subtract one ulp, so that a zero-rate interval that starts exactly there is excluded.
        cycle_count, remainder = divmod(integral * (1 - 2**-52), self.integrals[-1])
        index = self.integrals.searchsorted(remainder, "right") - 1
        partial = self.times[index] + (remainder - self.integrals[index]) / self.rates[index]
        return cycle_count * self.times[-1] + partial
