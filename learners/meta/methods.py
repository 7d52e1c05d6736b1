"""Gradient-based meta-learning methods: MAML and its variants."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from learners.meta.inner_loop import InnerLoop
from learners.meta.losses import Loss
from learners.meta.networks import HEAD_WEIGHT_NAMES, MlpBackbone, NeuralNetwork, Weights
from learners.meta.tasks import TaskBatch

RATE_PREFIX = "rate."
"""The key prefix of a weight's learned inner learning rates."""


@dataclass(frozen=True, kw_only=True)
class MetaLearningMethod(ABC):
    """The outer loop's interface to a method: initial weights, query outputs and objective."""

    outer_rate: float = 0.001

    starts_second_order: ClassVar[bool] = True

    @property
    def last_step(self) -> int:
        return 0

    @abstractmethod
    def compute_query_outputs(
        self, loop: InnerLoop, weights: Weights, tasks: TaskBatch
    ) -> Iterator[Tensor]:
        """Yield the query outputs after each of `loop.steps`."""

    @abstractmethod
    def make_predictor(
        self, network: NeuralNetwork, loss: Loss, weights: Weights, support: Tensor, targets: Tensor
    ) -> Callable[[Tensor], Tensor]:
        """Adapt to `support` and return a predictor. The backbone must not use batch norm."""

    def initialise_weights(self, network: NeuralNetwork, generator: torch.Generator) -> Weights:
        """Return the initial values of all tensors that the outer loop optimises."""
        return network.initialise_weights(generator)

    def get_inner_rates(self, weights: Weights) -> dict[str, float | Tensor]:
        """Return the inner learning rate of each weight that the inner loop updates."""
        return {}

    def compute_query_loss(self, loss: Loss, outputs: Tensor, tasks: TaskBatch) -> Tensor:
        return loss.compute_mean(outputs, tasks.query_targets)

    def compute_step_weights(self, progress: float) -> dict[int, float]:
        """Return the weight of each step's query loss, at fraction `progress` of training."""
        return {self.last_step: 1.0}

    def should_start_second_order(self, progress: float, gradient_magnitude: float) -> bool:
        """Return whether to switch to second-order gradients.

        `gradient_magnitude` is the exponential moving average of the mean absolute meta-gradient.
        """
        return False

    def make_optimiser(self, weights: Iterable[Tensor]) -> torch.optim.Optimizer:
        return torch.optim.Adam(weights, lr=self.outer_rate, foreach=True)

    def compute_objective(
        self, loop: InnerLoop, weights: Weights, tasks: TaskBatch, step_weights: dict[int, float]
    ) -> tuple[Tensor, Tensor]:
        """Return the outer objective, and the query loss after the last of `loop.steps`."""
        outputs = self.compute_query_outputs(loop, weights, tasks)
        losses = [
            self.compute_query_loss(loop.loss, step_outputs, tasks) for step_outputs in outputs
        ]
        terms = [
            step_weights[step] * loss for step, loss in zip(sorted(loop.steps), losses, strict=True)
        ]
        return torch.stack(terms).sum(), losses[-1]

    def predict(
        self,
        network: NeuralNetwork,
        loss: Loss,
        weights: Weights,
        tasks: TaskBatch,
        steps: Collection[int],
    ) -> list[Tensor]:
        """Return the query outputs after each of `steps`, ascending. Query targets are unused."""
        with torch.no_grad():
            return list(
                self.compute_query_outputs(InnerLoop(network, loss, steps, False), weights, tasks)
            )


@dataclass(frozen=True, kw_only=True)
class MamlMethod(MetaLearningMethod):
    """Learns initial weights that minimise the query loss after `steps` steps on the support."""

    steps: int = 5
    inner_rate: float = 0.1

    @property
    def last_step(self) -> int:
        return self.steps

    def get_inner_rates(self, weights: Weights) -> dict[str, float | Tensor]:
        return dict.fromkeys(weights, self.inner_rate)

    def compute_query_outputs(
        self, loop: InnerLoop, weights: Weights, tasks: TaskBatch
    ) -> Iterator[Tensor]:
        if isinstance(loop.network.backbone, MlpBackbone):
            return loop.predict_mlp(weights, tasks, self.inner_rate)
        return loop.predict_generic(weights, tasks, self.get_inner_rates(weights))

    def make_predictor(
        self, network: NeuralNetwork, loss: Loss, weights: Weights, support: Tensor, targets: Tensor
    ) -> Callable[[Tensor], Tensor]:
        loop = InnerLoop(network, loss, [self.steps], second_order=False)
        (task_weights,) = loop.adapt_weights(
            weights, support, targets, self.get_inner_rates(weights)
        )
        return lambda query: network.compute_outputs(task_weights, query, 0)


@dataclass(frozen=True, kw_only=True)
class FoMamlMethod(MamlMethod):
    """MAML without second derivatives."""

    starts_second_order = False


@dataclass(frozen=True, kw_only=True)
class AnilMethod(MamlMethod):
    """MAML in which the inner loop updates only the head."""

    def get_inner_rates(self, weights: Weights) -> dict[str, float | Tensor]:
        return dict.fromkeys(HEAD_WEIGHT_NAMES, self.inner_rate)

    def compute_query_outputs(
        self, loop: InnerLoop, weights: Weights, tasks: TaskBatch
    ) -> Iterator[Tensor]:
        return loop.predict_head_only(weights, tasks, self.inner_rate)


@dataclass(frozen=True, kw_only=True)
class LaAnilMethod(AnilMethod):
    """ANIL with NAdam's look-ahead step and an L2 penalty. `parallel.train` runs the replicas."""

    inner_rate: float = 0.108
    outer_rate: float = 0.009
    weight_decay: float = 1e-4

    def make_optimiser(self, weights: Iterable[Tensor]) -> torch.optim.Optimizer:
        return torch.optim.NAdam(
            weights, lr=self.outer_rate, weight_decay=self.weight_decay, foreach=True
        )


@dataclass(frozen=True, kw_only=True)
class MloMamlMethod(MamlMethod):
    """MAML with a multi-step loss, first-order until the meta-gradient falls below `sigma`.

    The paper's equation 11 is the multi-step loss with its second-order gradient. It applies from
    the switch to second order until `anneal`. To keep that interval non-empty, `latest_switch` is
    replaced by `anneal / 2` if `latest_switch >= anneal`. `anneal=0` disables the multi-step loss.
    """

    sigma: float = 0.001
    anneal: float = 1.0
    """The fraction of training from which only the last step's loss has non-zero weight."""
    earliest_switch: float = 0.1
    latest_switch: float = 0.5

    starts_second_order = False

    def compute_step_weights(self, progress: float) -> dict[int, float]:
        # The paper's equation 11 sums from step 0, the loss before any adaptation.
        if progress >= self.anneal:
            return super().compute_step_weights(progress)
        early_weight = (1 - progress / self.anneal) / (self.steps + 1)
        last_weight = 1 - self.steps * early_weight
        return dict.fromkeys(range(self.steps), early_weight) | {self.steps: last_weight}

    def should_start_second_order(self, progress: float, gradient_magnitude: float) -> bool:
        converged = progress >= self.earliest_switch and gradient_magnitude <= self.sigma
        latest_switch = (
            self.anneal / 2 if 0 < self.anneal <= self.latest_switch else self.latest_switch
        )
        return converged or progress >= latest_switch


@dataclass(frozen=True, kw_only=True)
class PretrainedMethod(MamlMethod):
    """Joint training on all tasks, with no inner loop. `steps` applies only to fine-tuning."""

    def compute_step_weights(self, progress: float) -> dict[int, float]:
        return {0: 1.0}


@dataclass(frozen=True, kw_only=True)
class MetaSgdMethod(MamlMethod):
    """MAML that also learns a per-weight inner learning rate, initialised to `inner_rate`."""

    steps: int = 1

    def initialise_weights(self, network: NeuralNetwork, generator: torch.Generator) -> Weights:
        weights = network.initialise_weights(generator)
        return weights | {
            RATE_PREFIX + name: torch.full_like(weight, self.inner_rate)
            for name, weight in weights.items()
        }

    def get_inner_rates(self, weights: Weights) -> dict[str, float | Tensor]:
        return {
            name: weights[RATE_PREFIX + name]
            for name in weights
            if not name.startswith(RATE_PREFIX)
        }

    def compute_query_outputs(
        self, loop: InnerLoop, weights: Weights, tasks: TaskBatch
    ) -> Iterator[Tensor]:
        return loop.predict_generic(weights, tasks, self.get_inner_rates(weights))
