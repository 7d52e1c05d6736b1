"""The reference policy that makes the same choice for every request."""

from typing import ClassVar

import numpy as np

from learners.arrays import Indices
from learners.interface import Learner, Problem, Requests, Sees, State


class BestFixed(Learner):
    """The single choice with the highest simulated reward under the current criterion.

    Without `Requests.references`, as in `check-learner`, it takes the choice with the highest
    running mean of `expected_rewards`, over the requests for which that choice was available.
    """

    sees = Sees.EVERYTHING
    removed_parameters: ClassVar = {
        "idle": "best-fixed always accounts for load; use idle-oracle to ignore it."
    }
    frozen = False

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.criterion: int | None = None
        self.totals = np.zeros(problem.n_types)
        self.counts = np.zeros(problem.n_types)

    def select(self, requests: Requests) -> Indices:
        assert requests.expected_rewards is not None
        if self.frozen:
            return requests.best(self.totals / np.maximum(self.counts, 1))
        if requests.references:
            self.criterion, self.totals = requests.criterion, requests.references.best_fixed()
            self.counts = np.zeros(len(self.totals))  # A loaded state may hold running means.
            return requests.best(self.totals)
        if requests.criterion != self.criterion:
            self.criterion = requests.criterion
            self.totals, self.counts = np.zeros((2, len(self.totals)))
        rewards = np.where(requests.available, requests.expected_rewards, 0)
        totals = np.vstack([self.totals, rewards]).cumsum(axis=0)
        counts = np.vstack([self.counts, requests.available]).cumsum(axis=0)
        self.totals, self.counts = totals[-1], counts[-1]
        return requests.best(totals[1:] / np.maximum(counts[1:], 1))

    def stop_learning(self) -> None:
        self.frozen = True

    def state(self) -> State:
        return {"criterion": self.criterion, "totals": self.totals, "counts": self.counts}

    def load_state(self, state: State) -> None:
        self.criterion = state["criterion"]
        self.totals, self.counts = state["totals"], state["counts"]
