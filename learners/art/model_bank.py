"""Bayesian linear regressions of the performance p, under several priors and noise levels."""

from typing import ClassVar

import numpy as np

from learners.arrays import Floats, Indices
from learners.art import credit_kernel
from learners.art.cusum import Cusum
from learners.interface import State
from learners.saved import Saved

WINDOW_SIZE, MERGED_SIZE = 128, 64
"""At most `WINDOW_SIZE` observations are kept. A full window is merged into `MERGED_SIZE`."""
DISCOUNT = 0.99
"""Each new observation multiplies the log evidence of the earlier ones by this."""
MAX_REGIME_COUNT = 3
"""Observations from before this many latest regimes are dropped."""
JUMP_THRESHOLD = 7.0
"""A residual of this many standard deviations under every model signals a change."""
CHANGE_PENALTY = 10.0
"""A new regime is accepted only if it raises the log evidence by this much."""
REVIEW_AGES = (4, 6, 8, 12, 16)
"""The ages at which a new regime is tested again, and reverted if that raises the evidence."""
BOUNDARY_NOISE = 25.0
"""Multiplies the noise variance of a regime's first observation, which may mix two regimes."""
MAX_EVIDENCE_GAP = 6.0
"""After a change, the maximum gap in log evidence to the best model at the same noise level."""


class ModelBank(Saved):
    """A bank of models that share their observations. `credit_kernel` gives the equations.

    Each model has a log evidence, which sums how well it predicted each observation. The model
    with the highest evidence minus penalty is the `leader`, and decisions are drawn from it.

    A regime is the time between two changes. Its coefficients θ have correlation `retention`
    with those of other regimes. A CUSUM test proposes a change, and the evidence accepts or
    rejects it, since a noisier model may explain the same residuals.
    """

    saved = (
        *("n", "designs", "performances", "noise_scales", "regimes", "age"),
        *("evidence", "leader", "monitored", "fall", "rise"),
    )
    stored_as: ClassVar = {
        "regimes": "eras",
        "monitored": "watcher",
        "fall": "alarm.fall",
        "rise": "alarm.rise",
    }

    def __init__(
        self,
        n_types: int,
        groups: Indices,
        spreads: Floats,
        noises: Floats,
        penalties: Floats,
        retention: float,
        *,
        restarts: bool = True,
        by_type: bool = False,
    ) -> None:
        """Create the models, with no observations.

        Args:
            n_types: The number of leading design rows that belong to types.
            groups: Each coefficient's group, as rows × features.
            spreads: The prior standard deviations, as models × groups.
            noises: Each model's noise standard deviation.
            penalties: Each model's penalty in log evidence.
            retention: The correlation of θ between regimes.
            restarts: Whether to detect changes. If not, there is one regime.
            by_type: Whether each observation covers a single type.
        """
        self._priors = groups, spreads**2, noises
        self._n_types, self._groups, self._spreads = n_types, groups, spreads
        self._penalties, self._retention = penalties, float(retention)
        self._restarts, self._by_type = restarts, by_type

        self.n = 0
        self.designs = np.zeros((*groups.shape, WINDOW_SIZE), np.float32)
        self.performances, self.noise_scales = np.zeros((2, WINDOW_SIZE))
        self.regimes = np.zeros(WINDOW_SIZE, np.int64)
        self.age = 0
        """Observations made in the latest regime."""
        self.evidence = np.zeros(len(noises))
        self.leader = int(penalties.argmin())
        self.monitored = self.leader
        """The model whose residuals are tested. It follows the leader while both sums are 0."""
        self.fall, self.rise = Cusum(), Cusum()

        self._active_feature_count = 0
        """The features from this index on have always been 0."""
        self._nonzero = np.zeros(self.designs.shape[:2], np.bool_)
        self._factors = np.zeros((len(noises), WINDOW_SIZE * (WINDOW_SIZE + 1) // 2))
        self._whitened, self._effective_noise, self._log_densities = np.zeros(
            (3, len(noises), WINDOW_SIZE)
        )
        self._residuals = np.zeros(len(noises))

    def observe(self, design: Floats, performance: float, noise_scale: float) -> bool:
        """Add an observation, and return whether a new regime has begun.

        `design` is rows × features, and may omit trailing features that have always been 0.
        `noise_scale` multiplies each model's noise variance.
        """
        if self.n == WINDOW_SIZE:
            self._merge_observations()
        index = self.n
        self._active_feature_count = max(self._active_feature_count, design.shape[1])
        self.designs[:, : design.shape[1], index] = design
        self.performances[index], self.noise_scales[index] = performance, noise_scale
        self.regimes[index] = self.regimes[index - 1] if index else 0
        self.n += 1
        self.age += 1
        self._fit_from(index)
        self.evidence *= DISCOUNT
        self.evidence += self._log_densities[:, index]
        changed = self._restarts and self._detect_change()
        self.leader = int((self.evidence - self._penalties).argmax())
        if self.fall.total == self.rise.total == 0:
            self.monitored = self.leader
        return changed

    def sample_posterior(
        self, rng: np.random.Generator, scale: float, n_features: int
    ) -> tuple[Floats, float]:
        """Draw the leader's θ, rows × the first `n_features`, with its deviation × `scale`.

        The second result is the intercept: p when every feature is 0.
        """
        observation_count, model = self.n, self.leader
        theta = np.empty((len(self.designs), n_features))
        latest_regime = self.regimes[observation_count - 1] if observation_count else 0
        normals = rng.standard_normal(
            (latest_regime + 2 if latest_regime else 1, theta.size + 1 + observation_count)
        )
        normals *= scale
        data = self.designs, self._nonzero, self.regimes, self._retention
        prior = self._groups, self._spreads[model]
        fit = self._factors[model], self._whitened[model], self._effective_noise[model]
        return theta, credit_kernel.sample_posterior(
            observation_count, *data, *prior, *fit, normals, theta
        )

    def load_state(self, state: State, prefix: str = "") -> None:
        super().load_state(state, prefix)
        self.check_index("n", WINDOW_SIZE)
        self.check_index("regimes", MAX_REGIME_COUNT - 1)
        self._active_feature_count = self.designs.shape[1]
        self._fit_from(0)

    def _fit_from(self, start: int) -> None:
        """Fit every model again to the observations from `start` on."""
        if start == 0:
            self._nonzero[:] = False
        data = self.designs, self._nonzero, self.performances, self.noise_scales, self.regimes
        fits = (
            self._factors,
            self._whitened,
            self._effective_noise,
            self._residuals,
            self._log_densities,
        )
        sizes = start, self.n, self._n_types, self._active_feature_count
        arguments = *sizes, *data, self._retention, *self._priors, *fits
        credit_kernel.extend_factors(*arguments)

    def _detect_change(self) -> bool:
        """Test for a change, or review a recent one. Return whether a regime has begun."""
        residual = float(self._residuals[self.monitored])
        length = max(self.fall.add(-residual), self.rise.add(residual))
        if (
            not length
            and abs(residual) > JUMP_THRESHOLD
            and np.abs(self._residuals).min() > JUMP_THRESHOLD
        ):
            length = 1
        if length := min(length, self.age - 1, REVIEW_AGES[-1]):
            self.fall, self.rise = Cusum(), Cusum()
            if self._shift_if_better(length, 1, BOUNDARY_NOISE):
                self._begin_regime(length)
                return True
        elif self.age in REVIEW_AGES and self.age < self.n and self._shift_if_better(self.age, -1):
            self.age = int(np.count_nonzero(self.regimes[: self.n] == self.regimes[self.n - 1]))
        return False

    def _shift_if_better(self, length: int, step: int, noise_factor: float = 1.0) -> bool:
        """Try `_shift_regime`, and keep it only if the best model's evidence rises."""
        previous_evidence = self.evidence.max()
        self._shift_regime(length, step, noise_factor)
        if self.evidence.max() > previous_evidence:
            return True
        self._shift_regime(length, -step, 1 / noise_factor)
        return False

    def _shift_regime(self, length: int, step: int, noise_factor: float) -> None:
        """Move the last `length` observations to the next (`step` 1) or previous (−1) regime."""
        start, n = self.n - length, self.n
        self.evidence -= self._log_densities[:, start:n].sum(axis=1)
        self.regimes[start:n] += step
        self.noise_scales[start] *= noise_factor
        self._fit_from(start)
        self.evidence += self._log_densities[:, start:n].sum(axis=1) - step * CHANGE_PENALTY

    def _begin_regime(self, length: int) -> None:
        """Commit an accepted change, and drop the oldest regime if there are too many."""
        self.age, observation_count = length, self.n
        if self.regimes[observation_count - 1] == MAX_REGIME_COUNT:
            start = int(np.searchsorted(self.regimes[:observation_count], 1))
            self.n -= start
            for array in self.designs, self.performances, self.noise_scales, self.regimes:
                array[..., : self.n] = array[..., start:observation_count]
            self.regimes[: self.n] -= 1
            self.regimes[self.n :] = 0
            self._fit_from(0)
        # Another prior may now fit better, so limit the gaps within each noise level.
        noises = self._priors[-1]
        best_at_noise = np.where(noises == noises[:, None], self.evidence, -np.inf).max(axis=1)
        np.maximum(self.evidence, best_at_noise - MAX_EVIDENCE_GAP, out=self.evidence)

    def _merge_observations(self) -> None:
        """Compact the window by a precision-weighted mean of similar adjacent observations."""
        if self._by_type:
            older = slice(WINDOW_SIZE - REVIEW_AGES[-1])
            types = self.designs[: self._n_types, 0, older].argmax(axis=0)
            order = np.lexsort((types, self.regimes[older]))
            for array in self.designs, self.performances, self.noise_scales:
                array[..., older] = array[..., order]
        rows, scales = self.designs[self._nonzero], self.noise_scales
        distances = (np.diff(rows) ** 2).sum(axis=0) / (scales[1:] + scales[:-1])
        # The latest observations are not merged, since they may contain an undetected change.
        distances[np.diff(self.regimes) > 0] = distances[-REVIEW_AGES[-1] :] = np.inf
        n = self.n = MERGED_SIZE
        starts = np.append(0, 1 + np.sort(np.argsort(-distances, kind="stable")[: n - 1]))
        precision = np.add.reduceat(1 / scales, starts)
        self.designs[self._nonzero, :n] = np.add.reduceat(rows / scales, starts, axis=1) / precision
        self.performances[:n] = np.add.reduceat(self.performances / scales, starts) / precision
        # The floor accounts for the misspecification of a linear model.
        self.noise_scales[:n] = np.maximum(1 / precision, 0.02)
        self.regimes[:n] = self.regimes[starts]
        self._fit_from(0)
