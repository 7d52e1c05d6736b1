"""Creates a learner from a function."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from learners.interface import Learner, Request, Requests, Sees


def from_request(choose: Callable[[Request], int | str]) -> type[Learner]:
    """Create a learner from a static policy, which receives no feedback.

    It works as a decorator, and `-l file.py:function` then names the learner.

    Args:
        choose: Takes one `Request`, and returns the index or name of an available type.

    Returns:
        A `Learner` subclass with the name and docstring of `choose`.

    Example:
        >>> @from_request
        ... def choose_by_size(request):
        ...     return "small" if request.size > 1e6 else "large"
        >>> choose_by_size.sees
        <Sees.NOTHING: 'nothing'>
    """

    class FunctionLearner(Learner):
        sees = Sees.NOTHING

        def select(self, requests: Requests) -> NDArray[np.intp]:
            index_by_name = {metafile.name: i for i, metafile in enumerate(self.problem.metafiles)}
            choices = map(choose, requests)
            return np.array(
                [index_by_name[choice] if isinstance(choice, str) else choice for choice in choices]
            )

    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(FunctionLearner, attribute, getattr(choose, attribute, "rule"))
    return FunctionLearner
