"""Least squares on summed rewards (Efroni, Merlis and Mannor, AAAI 2021).

The mean reward of some requests is linear in the mean of their features, so it can train a linear
model. A request's features are its bits and a 1, in the block of its choice.
"""

import math

import numpy as np

from learners.arrays import Bits, Floats
from learners.bandits import kernels
from learners.interface import Feedback, State
from learners.saved import Saved

MIN_BLOCK_SIZE = 20
"""The minimum number of ended requests in one observation."""
WINDOW = 256
"""The maximum number of observations. The dual form is solved, which scales to many types."""
INITIAL_NOISE, MIN_NOISE, NOISE_WINDOW = 0.05**2, 0.01**2, 20
MAX_DROP_PROBABILITY = 0.01
"""The mean drop probability above which a block is excluded from change detection."""
RISK_NOISE = 1.0
"""The standard deviation added to a block's mean reward, per unit of drop probability."""


def predict_scores(bits: Bits, weights: Floats) -> Floats:
    """Return the rewards under `weights`, which has a row for each type, as requests × types."""
    # A matrix product's last digits vary with the number of rows. Rounding keeps ties stable.
    scores: Floats = (bits @ weights[:, :-1].T + weights[:, -1]).round(9)
    return scores


class SummedRewards(Saved):
    """A Bayesian linear regression of each block's mean reward on its mean features.

    Args:
        n_types: The number of types.
        means: The prior means of one type's weights.
        variances: The prior variances of one type's weights.
        exploration: Multiplies the posterior's deviation in each draw.
        threshold: The log odds of a change at which all observations are discarded.
        rng: The source of randomness.
    """

    saved = ("features", "performances", "added", "count", "noise", "statistics", "mean", "draw")

    def __init__(
        self,
        n_types: int,
        means: Floats,
        variances: Floats,
        exploration: float,
        threshold: float,
        rng: np.random.Generator,
    ) -> None:
        self._prior, self._variances = np.tile(means, n_types), np.tile(variances, n_types)
        self._exploration, self._threshold, self._rng = exploration, threshold, rng
        self.features = np.zeros((WINDOW, len(self._prior)))
        self.performances = np.zeros(WINDOW)
        self.added = np.zeros(WINDOW)
        """Each observation's variance beyond the noise, due to drops under load."""
        self._gram = np.zeros((WINDOW, WINDOW))
        self.count, self.restarts, self.noise = 0, 0, INITIAL_NOISE
        self.statistics = np.zeros(kernels.N_STATISTICS)
        self.mean = np.tile(means, (n_types, 1))
        self.draw = self.mean.copy()
        """A posterior sample. It is constant for a block, so that its effect is measurable."""
        self._sums, self._ended_count = np.zeros_like(self.mean), 0
        self._reward = self._risk = 0.0
        self._fit_model()

    def update(self, feedback: Feedback, risk: float) -> None:
        """Add the requests to the block, and learn if it is complete.

        `risk` is their summed probability of having been dropped because of the load.
        """
        np.add.at(self._sums[:, :-1], feedback.types, feedback.bits)
        self._sums[:, -1] += np.bincount(feedback.types, minlength=len(self._sums))
        self._reward += feedback.performance * len(feedback.ids)
        self._risk += risk
        self._ended_count += len(feedback.ids)
        if self._ended_count < MIN_BLOCK_SIZE:
            return
        x, p = self._sums.ravel() / self._ended_count, self._reward / self._ended_count
        risk = self._risk / self._ended_count
        self._sums[:], self._reward, self._risk, self._ended_count = 0, 0.0, 0.0, 0
        added = (RISK_NOISE * risk) ** 2

        products = self.features @ (self._variances * x)
        variance = x @ (self._variances * x)
        observed_products = products[: len(self._inverse)]
        predictive_variance = (
            max(float(variance - observed_products @ self._inverse @ observed_products), 0.0)
            + self.noise
            + added
        )
        error = p - float(self.mean.ravel() @ x)
        evidence = kernels.update_change_statistics(
            self.statistics, error / math.sqrt(predictive_variance)
        )
        if risk > MAX_DROP_PROBABILITY:  # A burst lowers the mean reward, but is not a change.
            self.statistics[:] = 0
        elif evidence > self._threshold:
            self.count, self.statistics[:], self.restarts = 0, 0, self.restarts + 1
        sample = min(error**2 / predictive_variance, kernels.CLIP**2) * self.noise
        self.noise = max(MIN_NOISE, self.noise + (sample - self.noise) / NOISE_WINDOW)

        row = self.count % WINDOW
        products[row] = variance
        self.features[row], self.performances[row], self.added[row] = x, p, added
        self._gram[row] = self._gram[:, row] = products
        self.count += 1
        self._fit_model()

    def _invert_gram(self) -> None:
        n = min(self.count, WINDOW)
        self._inverse = np.linalg.inv(self._gram[:n, :n] + np.diag(self.noise + self.added[:n]))

    def _fit_model(self) -> None:
        """Sample by Matheron's rule: a prior sample, corrected by its residuals."""
        self._invert_gram()
        features = self.features[: len(self._inverse)]

        def solve_weights(errors: Floats) -> Floats:
            weights: Floats = self._variances * (self._inverse @ errors @ features)
            return weights

        mean = self._prior + solve_weights(
            self.performances[: len(features)] - features @ self._prior
        )
        noises = np.sqrt(self.noise + self.added[: len(features)])
        perturbation = self._rng.normal(0, np.sqrt(self._variances))
        perturbation -= solve_weights(self._rng.normal(features @ perturbation, noises))
        self.mean.flat[:], self.draw.flat[:] = mean, mean + self._exploration * perturbation

    def load_state(self, state: State, prefix: str = "") -> None:
        super().load_state(state, prefix)
        self._gram[:] = (self.features * self._variances) @ self.features.T
        self._invert_gram()
