"""Page's CUSUM test, which signals that the network or the criterion may have changed."""

from learners.saved import Saved

# In standard deviations. With these, a signal takes at least three large residuals.
CLIP, ALLOWANCE, THRESHOLD = 4.0, 1.25, 6.0


class Cusum(Saved):
    """The cumulative sum of standardised residuals beyond an allowance, in one direction."""

    saved = ("total", "length")

    def __init__(self) -> None:
        self.total = 0.0
        self.length = 0
        """Observations since the total was last zero."""

    def add(self, residual: float) -> int:
        """Add a residual, and return the number of observations since the change, or 0 if none."""
        self.total = max(0.0, self.total + min(residual, CLIP) - ALLOWANCE)
        self.length = self.length + 1 if self.total else 0
        return self.length if self.total > THRESHOLD else 0
