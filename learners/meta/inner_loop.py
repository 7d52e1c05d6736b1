"""The inner loop, θ ← θ − α ∇L(support), vectorised over a batch of tasks.

`adapt_weights` supports any backbone. The two fast paths compute the inner gradient explicitly, so
that autograd differentiates only once. `vmap(grad(...))` is not used: it is slower, and in torch
2.13 its second-order gradients through normalisation layers can be incorrect.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from learners.meta.losses import Loss
from learners.meta.networks import (
    HEAD_WEIGHT_NAMES,
    MlpBackbone,
    NeuralNetwork,
    Weights,
    apply_linear,
)
from learners.meta.tasks import TaskBatch


@dataclass(frozen=True)
class InnerLoop:
    """Computes the query outputs after each step count in `steps`."""

    network: NeuralNetwork
    loss: Loss
    steps: Collection[int]
    second_order: bool

    def adapt_weights(
        self,
        weights: Weights,
        support: Tensor,
        targets: Tensor,
        inner_rates: Mapping[str, float | Tensor],
    ) -> Iterator[Weights]:
        """Yield per-task weights after each of `steps`. Only the keys of `inner_rates` adapt."""
        n_tasks, n_support = support.shape[:2]
        task_weights = {
            name: weight.expand(n_tasks, *weight.shape) for name, weight in weights.items()
        }
        for step in range(max(self.steps) + 1):
            if step:
                with torch.enable_grad():
                    current_weights = (
                        task_weights
                        if self.second_order
                        else {name: weight.detach() for name, weight in task_weights.items()}
                    )
                    trainable = [current_weights[name].requires_grad_() for name in inner_rates]
                    loss = self.loss.compute_sum(
                        self.network.compute_outputs(current_weights, support, n_support), targets
                    )
                    gradients = torch.autograd.grad(
                        loss / n_support, trainable, create_graph=self.second_order
                    )
                task_weights = task_weights | {
                    name: task_weights[name] - rate * gradient
                    for (name, rate), gradient in zip(inner_rates.items(), gradients, strict=True)
                }
            if step in self.steps:
                yield task_weights

    def predict_generic(
        self, weights: Weights, tasks: TaskBatch, inner_rates: Mapping[str, float | Tensor]
    ) -> Iterator[Tensor]:
        """Yield the query outputs for any backbone, using autograd for the inner gradients."""
        rows = torch.cat([tasks.support, tasks.query], 1)
        for task_weights in self.adapt_weights(
            weights, tasks.support, tasks.support_targets, inner_rates
        ):
            outputs = self.network.compute_outputs(task_weights, rows, tasks.n_support)
            yield outputs[:, tasks.n_support :]

    def predict_head_only(
        self, weights: Weights, tasks: TaskBatch, rate: float
    ) -> Iterator[Tensor]:
        """Yield the query outputs when only the head adapts. The backbone is evaluated once."""
        support, query = self.network.backbone.embed(weights, tasks.support, tasks.query)
        head = _FixedInputLayer(
            weights,
            HEAD_WEIGHT_NAMES,
            self._detach_if_first_order(support),
            rate,
            self.second_order,
        )
        for step in range(max(self.steps) + 1):
            if step:
                head.apply_gradient(
                    self.loss.compute_gradient(head.compute_outputs(), tasks.support_targets)
                )
            if step in self.steps:
                yield apply_linear(query, *head.compute_weights())

    def predict_mlp(self, weights: Weights, tasks: TaskBatch, rate: float) -> Iterator[Tensor]:
        """Yield an MLP's query outputs by explicit backpropagation, with per-task weights."""
        assert isinstance(self.network.backbone, MlpBackbone)
        first_names, *later_names = [*self.network.backbone.layer_names, HEAD_WEIGHT_NAMES]
        first_layer = _FixedInputLayer(weights, first_names, tasks.support, rate, self.second_order)
        later_layers = [_expand_per_task(weights, names, tasks.n_tasks) for names in later_names]
        for step in range(max(self.steps) + 1):
            if step:
                later_layers = self._step_mlp(first_layer, later_layers, tasks.support_targets)
            if step in self.steps:
                features = tasks.query
                for layer in [first_layer.compute_weights(), *later_layers[:-1]]:
                    features = apply_linear(features, *layer).relu_()
                yield apply_linear(features, *later_layers[-1])

    def _step_mlp(
        self,
        first_layer: "_FixedInputLayer",
        later_layers: list[tuple[Tensor, Tensor]],
        targets: Tensor,
    ) -> list[tuple[Tensor, Tensor]]:
        graph_layers = [
            (self._detach_if_first_order(weight), self._detach_if_first_order(bias))
            for weight, bias in later_layers
        ]
        inputs = [first_layer.compute_outputs().relu()]
        for layer in graph_layers[:-1]:
            inputs.append(apply_linear(inputs[-1], *layer).relu_())
        output_gradient = self.loss.compute_gradient(
            apply_linear(inputs[-1], *graph_layers[-1]), targets
        )
        updated_layers = []
        for rows, layer, (weight, _) in zip(
            inputs[::-1], later_layers[::-1], graph_layers[::-1], strict=True
        ):
            updated_layers.append(
                _apply_sgd_step(*layer, rows, output_gradient, first_layer.rate_per_row)
            )
            # ReLU's backward kernel: passes the gradient where the activation is positive.
            output_gradient = torch.ops.aten.threshold_backward(
                output_gradient.bmm(weight), rows.detach(), 0
            )
        first_layer.apply_gradient(output_gradient)
        return updated_layers[::-1]

    def _detach_if_first_order(self, tensor: Tensor) -> Tensor:
        """Detach `tensor` in first-order mode, which treats the inner gradients as constants."""
        return tensor if self.second_order else tensor.detach()


class _FixedInputLayer:
    """A linear layer whose inputs X are the same at every step.

    Let A be the sum of the output gradients so far, and Z the initial outputs. The weight is then
    W − α AᵀX and the outputs on X are Z − α (XXᵀ + 1) A, so a step only updates A.
    """

    def __init__(
        self,
        weights: Weights,
        names: tuple[str, str],
        inputs: Tensor,
        rate: float,
        second_order: bool,
    ) -> None:
        self.rate_per_row = rate / inputs.shape[1]
        self._inputs = inputs
        self._initial_weights = _expand_per_task(weights, names, len(inputs))
        self._gram = inputs.bmm(inputs.mT) + 1
        outputs = apply_linear(inputs, *(weights[name] for name in names))
        self._outputs = outputs if second_order else outputs.detach()
        self._gradient_sum: Tensor | None = None

    def apply_gradient(self, output_gradient: Tensor) -> None:
        self._gradient_sum = (
            output_gradient if self._gradient_sum is None else self._gradient_sum + output_gradient
        )

    def compute_outputs(self) -> Tensor:
        if self._gradient_sum is None:
            return self._outputs
        return self._outputs.baddbmm(self._gram, self._gradient_sum, alpha=-self.rate_per_row)

    def compute_weights(self) -> tuple[Tensor, Tensor]:
        if self._gradient_sum is None:
            return self._initial_weights
        return _apply_sgd_step(
            *self._initial_weights, self._inputs, self._gradient_sum, self.rate_per_row
        )


def _expand_per_task(
    weights: Weights, names: tuple[str, str], n_tasks: int
) -> tuple[Tensor, Tensor]:
    return weights[names[0]].expand(n_tasks, -1, -1), weights[names[1]].expand(n_tasks, -1)


def _apply_sgd_step(
    weight: Tensor, bias: Tensor, inputs: Tensor, output_gradient: Tensor, rate: float
) -> tuple[Tensor, Tensor]:
    new_weight = weight.baddbmm(output_gradient.mT, inputs, alpha=-rate)
    return new_weight, bias.sub(output_gradient.sum(1), alpha=rate)
