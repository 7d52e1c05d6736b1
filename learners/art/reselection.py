"""Maps from category to type, which the snap-drift slides do not specify."""

import copy
from typing import ClassVar, Self

import numpy as np

from learners.art.pending_requests import RECORD_DTYPE, PendingRequests
from learners.interface import Feedback
from learners.load import LoadModel
from learners.saved import Saved


class FixedMap(Saved):
    """Assigns the categories to types at random, once, so that only the weight rule learns."""

    saved: ClassVar[tuple[str, ...]] = ("preferences", "stale")
    deciding_bits = 0, 0
    """The bit range of the field whose bands replace the categories, if there is one."""
    advertised_costs, lateness = np.zeros((0, 3)), 0.0
    """Each choice's advertised costs, and the penalty for an advertised deadline miss."""
    load: LoadModel | None = None
    """The model that charges the choices for the load, if any."""

    def __init__(self, n_categories: int, n_types: int, rng: np.random.Generator) -> None:
        self.rng = rng
        self.preferences = np.zeros((n_categories, n_types))
        """A category takes the available type that is highest in its row."""
        self.stale = True
        self.pending: PendingRequests | None = None
        self.scratch_records = np.zeros(1, RECORD_DTYPE), 0
        """A scratch table that receives the request records while `pending` is None."""

    def refresh(self) -> None:
        """Recompute `preferences` if feedback has made them stale."""
        if self.stale:
            self.reselect()
            self.stale = False

    def copy_frozen(self) -> Self:
        """Return a copy for a frozen run, whose selections do not modify this map."""
        frozen_map = copy.copy(self)
        frozen_map.preferences, frozen_map.pending = self.preferences.copy(), None
        return frozen_map

    def reselect(self) -> None:
        """Fill `preferences`."""
        n_categories, n_types = self.preferences.shape
        self.rng.random(out=self.preferences)
        assigned = np.resize(self.rng.permutation(n_types), n_categories)
        self.preferences[np.arange(n_categories), assigned] = 1

    def update(self, feedback: Feedback) -> None:
        """Learn from the performance p, if the map learns."""


class ProvisionalMap(FixedMap):
    """Reassigns each category to one random type with probability 1 − p, and reverts if p falls.

    After a fall the previous map is measured again, since the network may have changed.
    """

    saved = (*FixedMap.saved, "kept", "kept_p", "reward", "n_pooled")
    stored_as: ClassVar = {"n_pooled": "covered"}
    MIN_SAMPLE_SIZE = 20
    """The minimum number of requests on which a map is evaluated."""

    def __init__(self, n_categories: int, n_types: int, rng: np.random.Generator) -> None:
        super().__init__(n_categories, n_types, rng)
        self.kept = self.preferences.copy()
        self.kept_p = self.reward = 0.0
        self.n_pooled = 0

    def update(self, feedback: Feedback) -> None:
        self.reward += float(feedback.performance) * len(feedback.ids)
        self.n_pooled += len(feedback.ids)
        if self.n_pooled < self.MIN_SAMPLE_SIZE:
            return
        p, self.reward, self.n_pooled = self.reward / self.n_pooled, 0.0, 0
        if p < self.kept_p:
            self.preferences[:], self.kept_p = self.kept, 0.0
            return
        self.kept[:], self.kept_p = self.preferences, p
        is_reassigned = self.rng.random(len(self.kept)) < 1 - p
        self.preferences[is_reassigned] = self.rng.random(self.kept.shape[1])
