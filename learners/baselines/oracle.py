"""The oracles: the reference for regret, and its variant that ignores load."""

import numpy as np

from learners.arrays import Indices
from learners.interface import Learner, Problem, Requests, Sees


class IdleOracle(Learner):
    """The choice with the highest expected reward on an idle network with warm caches."""

    sees = Sees.EVERYTHING

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self._expected: list[float] = []

    def select(self, requests: Requests) -> Indices:
        assert requests.expected_rewards is not None
        choices, expected = self._compute_choices(requests), requests.expected_rewards
        self._expected += map(expected.item, range(len(choices)), choices.tolist())
        return choices

    def diagnostics(self) -> dict[str, float]:
        expected, self._expected = self._expected, []
        return {"idle_performance": sum(expected) / len(expected)} if expected else {}

    def _compute_choices(self, requests: Requests) -> Indices:
        assert requests.expected_rewards is not None
        return requests.best(requests.expected_rewards)


class Oracle(IdleOracle):
    """The best expected reward at the current load, minus a charge for the capacity used."""

    def _compute_choices(self, requests: Requests) -> Indices:
        return (
            requests.references.oracle()
            if requests.references
            else super()._compute_choices(requests)
        )
