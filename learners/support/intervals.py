"""Student's t intervals."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike


def compute_t_quantile(degrees_of_freedom: ArrayLike, confidence: float = 0.95) -> Any:
    """Return the half-width of a two-sided t interval, in standard errors."""
    return scipy.special.stdtrit(degrees_of_freedom, (1 + confidence) / 2)


def compute_half_width(sample: ArrayLike) -> float:
    """Return the half-width of the 95% t interval for the mean of independent values."""
    values = np.asarray(sample)
    return float(compute_t_quantile(len(values) - 1) * np.sqrt(values.var(ddof=1) / len(values)))
