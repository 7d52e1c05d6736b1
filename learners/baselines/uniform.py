"""Uniformly random choices."""

from learners.arrays import Indices
from learners.interface import Learner, Requests, Sees


class Random(Learner):
    """Any available type, with equal probability."""

    sees = Sees.NOTHING

    def select(self, requests: Requests) -> Indices:
        return requests.best(self.rng.random(requests.available.shape))
