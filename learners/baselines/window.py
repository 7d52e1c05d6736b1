"""The base class of the classifiers that train on a sliding window of labels."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from learners.arrays import Bits, Floats, Indices
from learners.baselines.backlog_limit import BacklogLimit
from learners.interface import Feedback, Learner, Problem, Requests, Sees, State
from learners.parameters import Count


@dataclass(eq=False)
class WindowClassifier(Learner):
    """Trains on the latest labels, oldest first. Before the first, it chooses at random.

    Args:
        problem: The selection problem.
        rng: The source of randomness.
        window: The number of latest labels to train on.
        load: Whether a `BacklogLimit` excludes choices that are too slow for the current backlog.
    """

    sees = Sees.LABELS
    fitted_attributes: ClassVar[tuple[str, ...]] = ()
    """The attributes, all arrays, that `fit` sets."""
    former_defaults: ClassVar = {"load": False}

    problem: Problem
    rng: np.random.Generator
    _: KW_ONLY
    window: Count = 25
    load: bool = True

    def __post_init__(self) -> None:
        self.bits = np.zeros((0, self.problem.n_bits), np.uint8)
        self.labels = np.zeros(0, np.intp)
        self._limit = BacklogLimit(self.problem)

    @abstractmethod
    def fit(self) -> None:
        """Learn from `bits` and `labels`, which have just changed."""

    @abstractmethod
    def compute_scores(self, bits: Bits) -> Floats:
        """Return finite scores, requests × types."""

    def select(self, requests: Requests) -> Indices:
        if (
            self.load
            and (allowed := self._limit.filter_choices(requests)) is not requests.available
        ):
            requests = replace(requests, available=allowed)
        if not len(self.labels):
            return requests.best(self.rng.random(requests.available.shape))
        # A matrix product's last digits vary with the number of rows. Rounding keeps ties stable.
        return requests.best(self.compute_scores(requests.bits).round(9))

    def update(self, feedback: Feedback) -> None:
        assert feedback.labels is not None
        self._limit.update(feedback)
        labelled = feedback.labels >= 0
        if labelled.any():
            self.bits = np.vstack([self.bits, feedback.bits[labelled]])[-self.window :]
            self.labels = np.append(self.labels, feedback.labels[labelled])[-self.window :]
            self.fit()

    @classmethod
    def addition(cls, **parameters: Any) -> str | None:
        return "a limit on the backlog" if parameters.get("load", True) else None

    def stop_learning(self) -> None:
        self._limit.frozen = True

    def encode_targets(self) -> Floats:
        """Return the labels, one-hot."""
        targets: Floats = (self.labels[:, None] == np.arange(self.problem.n_types)).astype(float)
        return targets

    def state(self) -> State:
        arrays = {
            name: getattr(self, name).copy() for name in ("bits", "labels", *self.fitted_attributes)
        }
        return arrays | self._limit.state()

    def load_state(self, state: State) -> None:
        for name in ("bits", "labels", *self.fitted_attributes):
            setattr(self, name, state[name].copy())
        self._limit.load_state(state)


def append_bias(rows: Bits | Floats) -> Floats:
    """Return `rows` as floats, with a trailing column of ones."""
    extended = np.ones((len(rows), rows.shape[1] + 1))
    extended[:, :-1] = rows
    return extended


def compute_log_softmax(scores: Floats) -> Floats:
    """Return the log of the softmax of each row of `scores`."""
    shifted = scores - scores.max(axis=1, keepdims=True)
    log_probabilities: Floats = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return log_probabilities
