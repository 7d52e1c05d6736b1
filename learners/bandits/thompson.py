"""Thompson sampling: exploration by sampling from the posterior."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from learners.arrays import Floats, Indices
from learners.bandits.linear import LinearBandit
from learners.bandits.summed_rewards import SummedRewards, predict_scores
from learners.interface import Feedback, Requests, Sees
from learners.parameters import NonNegative
from learners.recovery import PolicyRetry
from learners.saved import Saved

# A mean reward carries little information, so it needs a lower prior, wider samples and an
# earlier restart. These multiply `prior`, `exploration` and `threshold`.
SUMMED_PRIOR, SUMMED_EXPLORATION, SUMMED_THRESHOLD = 0.6, 2.0, 0.3


@dataclass(eq=False, kw_only=True)
class Thompson(LinearBandit):
    """Samples each type's reward from a linear posterior and chooses the highest.

    This is linear Thompson sampling (Agrawal and Goyal, ICML 2013). It also takes the parameters of
    `LinearBandit`.

    Args:
        exploration: Multiplies the posterior's standard deviation.
        feedback: With `performance`, it learns from each epoch's mean reward only, by least squares
            on summed rewards (Efroni, Merlis and Mannor, AAAI 2021).

    Example:
        >>> from learners import Problem
        >>> learner = Thompson(Problem(n_types=2, n_bits=3), np.random.default_rng(0), prior=0.5)
        >>> means, deviations = learner.predict(np.array([[1, 0, 1]], np.uint8))
        >>> means.tolist()
        [[0.5, 0.5]]
    """

    source = "linear Thompson sampling"
    removed_parameters: ClassVar = {"harm": "The load model (load=true, the default) replaces it."}

    exploration: NonNegative = 0.3
    feedback: Literal["rewards", "performance"] = "rewards"

    def __post_init__(self) -> None:
        self.sees = Sees(self.feedback)
        super().__post_init__()
        self._normals, self._next_normal_row = np.empty((0, self.problem.n_types)), 0
        self._summed, self._is_learning = None, True
        self._retry: PolicyRetry[Floats] | None = None
        self._next_id = 0
        if self.sees is Sees.PERFORMANCE:
            self._retry = PolicyRetry(self.rng) if self._prober else None
            self._prober = None
            prior = self.problem.n_types, SUMMED_PRIOR * self.prior_means, self.variances
            scaled = SUMMED_EXPLORATION * self.exploration, SUMMED_THRESHOLD * self.threshold
            self._summed = SummedRewards(*prior, *scaled, self.rng)

    def select(self, requests: Requests) -> Indices:
        if self._summed:
            if len(requests.ids):
                self._next_id = requests.ids.item(-1) + 1
            weights = self._retry.trial_policy if self._retry else None
            if weights is None:
                weights = self._summed.draw if self._is_learning else self._summed.mean
            return self.choose(requests, predict_scores(requests.bits, weights))
        start, stop = self._next_normal_row, self._next_normal_row + len(requests.ids)
        if stop > len(self._normals):
            start, stop = 0, stop - start
            self._refill_normals(stop)
        draws, self._next_normal_row = self._normals[start:stop], stop
        return self.choose_by_posterior(requests, float(self.exploration), draws)

    def _refill_normals(self, row_count: int) -> None:
        """Buffer at least `row_count` rows of normal draws, since one large call is faster."""
        remaining = self._normals[self._next_normal_row :]
        new_row_count = max(row_count - len(remaining), 1024 // self.problem.n_types)
        self._normals = np.vstack(
            [remaining, self.rng.standard_normal((new_row_count, self.problem.n_types))]
        )

    def update(self, feedback: Feedback) -> None:
        if self._summed:
            if self._retry:
                self._retry.update(feedback, self._next_id, self._summed.mean.copy)
            risk = self.load_model.update(feedback).variances.sum() if self.load_model else 0.0
            self._summed.update(feedback, float(risk))
            self.n_restarts = self._summed.restarts
            return
        super().update(feedback)

    def stop_learning(self) -> None:
        super().stop_learning()
        self._is_learning, self._retry = False, None

    def get_components(self) -> dict[str, Saved | None]:
        return super().get_components() | {"summed.": self._summed}
