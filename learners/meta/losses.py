"""Loss functions. Outputs are tasks × rows × outputs."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional


class Loss(ABC):
    @abstractmethod
    def compute_sum(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the loss summed over all tasks and rows."""

    @abstractmethod
    def compute_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the gradient of `compute_sum` with respect to `outputs`, differentiably."""

    def compute_mean(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.compute_sum(outputs, targets) / (outputs.shape[0] * outputs.shape[1])


class SquaredErrorLoss(Loss):
    """Squared error. Targets have the same shape as the outputs."""

    def compute_sum(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(outputs, targets, reduction="sum")

    def compute_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return 2 * (outputs - targets)


class HuberLoss(Loss):
    """Huber loss with δ = 1. Targets have the same shape as the outputs.

    Its gradient is bounded, so inner steps that overshoot do not diverge.
    """

    def compute_sum(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.huber_loss(outputs, targets, reduction="sum")

    def compute_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).clamp(-1, 1)


class CrossEntropyLoss(Loss):
    """Cross-entropy. Targets are class indices, tasks × rows.

    Softmax is applied with the classes on axis 1, where torch vectorises over the rows.
    """

    def compute_sum(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs.mT, targets, reduction="sum")

    def compute_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        probabilities = outputs.mT.softmax(1)
        return (probabilities - torch.zeros_like(probabilities).scatter_(1, targets[:, None], 1)).mT
