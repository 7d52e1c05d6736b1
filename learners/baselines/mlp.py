"""A multilayer perceptron with one hidden layer."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Interval

from learners.arrays import Bits, Floats
from learners.baselines.window import WindowClassifier, append_bias, compute_log_softmax
from learners.parameters import Count, Share


@dataclass(eq=False, kw_only=True)
class Mlp(WindowClassifier):
    """A tanh hidden layer and a softmax, trained by backpropagation on the latest labels.

    Backpropagation is from Rumelhart, Hinton and Williams (1986). The loss is the window's mean
    cross-entropy + `decay` × ‖weights‖² / 2. It also takes the parameters of `WindowClassifier`.

    Args:
        window: The number of latest labels to train on.
        hidden: The number of hidden units.
        rate: The learning rate.
        steps: The number of gradient steps after each feedback.
        decay: The weight decay.
    """

    source = "multilayer perceptron"
    fitted_attributes = ("first", "second")

    window: Count = 10
    hidden: Annotated[int, Interval(ge=1, le=4096)] = 64
    rate: Share = 0.1
    steps: Count = 10
    decay: Share = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        n_inputs = self.problem.n_bits + 1
        self.first = self.rng.normal(0, n_inputs**-0.5, (n_inputs, self.hidden))
        self.second = np.zeros((self.hidden + 1, self.problem.n_types))

    def fit(self) -> None:
        inputs, targets = append_bias(self.bits), self.encode_targets()
        for _ in range(self.steps):
            hidden = append_bias(np.tanh(inputs @ self.first))
            errors = (np.exp(compute_log_softmax(hidden @ self.second)) - targets) / len(inputs)
            hidden_errors = (errors @ self.second[:-1].T) * (1 - hidden[:, :-1] ** 2)
            self.first -= self.rate * (inputs.T @ hidden_errors + self.decay * self.first)
            self.second -= self.rate * (hidden.T @ errors + self.decay * self.second)

    def compute_scores(self, bits: Bits) -> Floats:
        return append_bias(np.tanh(append_bias(bits) @ self.first)) @ self.second
