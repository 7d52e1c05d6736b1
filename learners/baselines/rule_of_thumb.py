"""A static policy that matches the requested bandwidth."""

import numpy as np

from learners.arrays import Indices
from learners.interface import Learner, Problem, Requests, Sees


class RuleOfThumb(Learner):
    """The advertised bandwidth nearest to the requested one, or the highest if that is unset."""

    sees = Sees.NOTHING

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        # Infinity becomes the largest float, so that such a type ranks above an unavailable one.
        self.advertised = np.nan_to_num([metafile.bandwidth for metafile in problem.metafiles])

    def select(self, requests: Requests) -> Indices:
        requested = requests.values["bandwidth"][:, None]
        scores = -np.abs(self.advertised - requested)
        return requests.best(np.where(np.isnan(requested), self.advertised, scores))
