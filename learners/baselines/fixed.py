"""A baseline that always makes one choice."""

from typing import Any

import numpy as np

from learners.arrays import Indices
from learners.interface import Learner, Problem, Requests, Sees
from learners.parameters import LearnerSpecError, format_suggestion


class Fixed(Learner):
    """Always makes one `choice`, named TYPE or TYPE@ROUTE. By default it is the first.

    If that choice is unavailable for a request, it falls back to the same type by another route,
    then to another type by the same route, then to the first available choice.

    Args:
        problem: The selection problem.
        rng: Unused.
        choice: The name of the choice.

    Raises:
        LearnerSpecError: If `problem` has no choice with that name.
    """

    sees = Sees.NOTHING

    def __init__(
        self, problem: Problem, rng: np.random.Generator, *, choice: str | int = ""
    ) -> None:
        by_name = {metafile.name: metafile for metafile in problem.metafiles}
        self.check_problem(problem, choice=choice)
        preferred = by_name.get(str(choice), problem.metafiles[0])
        self._scores = np.array(
            [
                4.0 * (metafile is preferred)
                + 2 * (metafile.proxylet == preferred.proxylet)
                + (metafile.route == preferred.route)
                for metafile in problem.metafiles
            ]
        )

    @classmethod
    def check_problem(cls, problem: Problem, **parameters: Any) -> None:
        choice, names = str(parameters["choice"]), [metafile.name for metafile in problem.metafiles]
        if choice and choice not in names:
            raise LearnerSpecError(
                f"there is no choice '{choice}'. {format_suggestion(choice, names)}"
            )

    def select(self, requests: Requests) -> Indices:
        return requests.best(self._scores)
