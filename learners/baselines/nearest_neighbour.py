"""A distance-weighted nearest-neighbour classifier."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from learners.arrays import Bits, Floats
from learners.baselines.window import WindowClassifier
from learners.parameters import NonNegative, Positive


@dataclass(eq=False, kw_only=True)
class NearestNeighbour(WindowClassifier):
    """A vote of the latest labels, weighted by Hamming distance.

    It also takes the parameters of `WindowClassifier`.

    Args:
        reach: The distance, in bits, over which a vote's weight falls by a factor of e.
        relevance: A bit's weight is the share of its variance that the labels explain, to this
            power. At 0, all bits have equal weight.
    """

    source = "distance-weighted nearest neighbours"
    fitted_attributes = ("weights",)

    reach: Positive = 0.5
    relevance: NonNegative = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.weights = np.ones(self.problem.n_bits)

    def fit(self) -> None:
        targets = self.encode_targets()
        deviations = self.bits - self.bits.mean(axis=0)
        between_class_variance = (1 / np.maximum(targets.sum(axis=0), 1)) @ (
            targets.T @ deviations
        ) ** 2
        explained_share = between_class_variance / np.maximum((deviations**2).sum(axis=0), 1e-9)
        self.weights = (explained_share / max(explained_share.max(), 1e-9)) ** self.relevance

    def compute_scores(self, bits: Bits) -> Floats:
        # Σ weight × |a − b| = Σ weight × (a + b − 2ab), and the term in a is the same for all b.
        distances = (1 - 2.0 * bits) @ (self.bits * self.weights).T
        votes = np.exp((distances.min(axis=1, keepdims=True) - distances) / self.reach)
        # The floor ranks a distant label above no label when the near ones are unavailable.
        scores: Floats = np.log(np.maximum(votes, 1e-200) @ self.encode_targets() + 1e-300)
        return scores

    @classmethod
    def addition(cls, **parameters: Any) -> str | None:
        description = "bits weighted by relevance" if parameters["relevance"] else None
        return ", ".join(filter(None, (description, super().addition(**parameters)))) or None
