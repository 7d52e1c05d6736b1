"""LinUCB: exploration by upper confidence bounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from learners.arrays import Indices
from learners.bandits.linear import LinearBandit
from learners.interface import Feedback, Requests
from learners.parameters import NonNegative


@dataclass(eq=False, kw_only=True)
class LinUcb(LinearBandit):
    """Chooses the type whose reward has the highest upper confidence bound.

    This is LinUCB with disjoint models (Li, Chu, Langford and Schapire, WWW 2010). It also takes
    the parameters of `LinearBandit`.

    Args:
        exploration: The distance of the bound above the estimate, in standard deviations.
    """

    source = "LinUCB"

    exploration: NonNegative = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        # Choices since the last feedback narrow a type's bound, so an epoch tries several types.
        self.pending_counts = np.zeros(self.problem.n_types)

    def select(self, requests: Requests) -> Indices:
        pending = None if self.published else self.pending_counts
        return self.choose_by_posterior(requests, float(self.exploration), pending=pending)

    def update(self, feedback: Feedback) -> None:
        self.pending_counts.fill(0)
        super().update(feedback)

    def stop_learning(self) -> None:
        super().stop_learning()
        # Without feedback the bounds would converge to the estimates, so use those directly.
        self.exploration = 0.0

    @classmethod
    def list_additions(cls, parameters: dict[str, Any]) -> list[str]:
        return [*super().list_additions(parameters), "bounds that narrow within an epoch"]
