"""A single-layer perceptron, trained by the delta rule."""

from dataclasses import dataclass

import numpy as np

from learners.arrays import Bits, Floats
from learners.baselines.window import WindowClassifier, append_bias
from learners.parameters import Count, Share


@dataclass(eq=False, kw_only=True)
class Perceptron(WindowClassifier):
    """One linear unit for each type, trained by the delta rule.

    After each feedback it makes one pass over the window, with Widrow and Hoff's (1960) update w ←
    w + rate × (target − w·x) x / ‖x‖². It also takes the parameters of `WindowClassifier`.

    Args:
        window: The number of latest labels to train on.
        rate: The learning rate.
    """

    source = "delta rule"
    fitted_attributes = ("weights",)

    window: Count = 50
    rate: Share = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.weights = np.zeros((self.problem.n_bits + 1, self.problem.n_types))

    def fit(self) -> None:
        inputs = append_bias(self.bits)
        steps = self.rate * inputs / inputs.sum(axis=1, keepdims=True)
        for x, step, target in zip(inputs, steps[:, :, None], self.encode_targets(), strict=True):
            self.weights += step * (target - x @ self.weights)

    def compute_scores(self, bits: Bits) -> Floats:
        return append_bias(bits) @ self.weights
