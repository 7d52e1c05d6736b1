"""A linear classifier, refitted to the latest labels."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from learners.arrays import Bits, Floats
from learners.baselines.window import WindowClassifier, append_bias, compute_log_softmax
from learners.parameters import Positive


@dataclass(eq=False, kw_only=True)
class Logistic(WindowClassifier):
    """Multinomial logistic regression on the latest labels.

    It minimises the labels' summed cross-entropy + `penalty` × ‖weights‖² / 2, and also takes the
    parameters of `WindowClassifier`.

    Args:
        penalty: The strength of the L2 regularisation.
    """

    source = "logistic regression"
    fitted_attributes = ("weights",)

    penalty: Positive = 0.003

    def __post_init__(self) -> None:
        super().__post_init__()
        self.weights = np.zeros((self.problem.n_bits + 1, self.problem.n_types))

    def fit(self) -> None:
        # Only the types in the window are fitted, so the cost is independent of `n_types`.
        labelled_types = np.unique(self.labels)
        inputs, targets = append_bias(self.bits), self.encode_targets()[:, labelled_types]

        def compute_loss_and_gradient(flat_weights: Floats) -> tuple[float, Floats]:
            log_probabilities = compute_log_softmax(
                inputs @ flat_weights.reshape(-1, len(labelled_types))
            )
            loss = self.penalty * (flat_weights @ flat_weights) / 2 - np.vdot(
                targets, log_probabilities
            )
            return float(loss), (
                inputs.T @ (np.exp(log_probabilities) - targets)
            ).ravel() + self.penalty * flat_weights

        initial_weights = self.weights[:, labelled_types].ravel()
        result = minimize(
            compute_loss_and_gradient, initial_weights, jac=True, method="L-BFGS-B", tol=1e-4
        )
        self.weights[:] = 0
        self.weights[:, labelled_types] = result.x.reshape(-1, len(labelled_types))

    def compute_scores(self, bits: Bits) -> Floats:
        scores = append_bias(bits) @ self.weights
        is_unlabelled = np.bincount(self.labels, minlength=self.problem.n_types) == 0
        return np.where(is_unlabelled, scores.min(axis=1, keepdims=True) - 1, scores)
