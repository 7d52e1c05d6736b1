"""Stateless neural networks: a backbone followed by a linear head."""

import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

Weights = dict[str, Tensor]

HEAD_WEIGHT_NAMES = ("head.weight", "head.bias")


class Backbone(ABC):
    """Maps inputs to features. It stores no weights or statistics, and must be picklable."""

    @property
    @abstractmethod
    def n_features(self) -> int: ...

    @property
    @abstractmethod
    def multiplication_count(self) -> int:
        """The approximate number of multiplications needed to embed one row."""

    @abstractmethod
    def initialise_weights(self, generator: torch.Generator) -> Weights: ...

    @abstractmethod
    def embed(self, weights: Weights, support: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        """Return the support and query features, tasks × rows × features, with shared weights.

        Batch statistics must be computed from each task's support set only.
        """

    def embed_per_task(self, weights: Weights, inputs: Tensor, n_support: int) -> Tensor:
        """Embed `inputs` with per-task weights. The first `n_support` rows are the support set."""
        features = []
        for rows, *tensors in zip(inputs, *weights.values(), strict=True):
            task_weights = dict(zip(weights, tensors, strict=True))
            support_and_query = rows[None, :n_support], rows[None, n_support:]
            features.append(torch.cat(self.embed(task_weights, *support_and_query), 1))
        return torch.cat(features)


@dataclass(frozen=True)
class MlpBackbone(Backbone):
    """Fully connected layers with ReLU. `widths[0]` is the input width."""

    widths: tuple[int, ...]
    gain: float = 2.0
    """The initial weight variance times the fan-in. 2 preserves the scale of the features."""

    @property
    def n_features(self) -> int:
        return self.widths[-1]

    @property
    def multiplication_count(self) -> int:
        return sum(n_in * n_out for n_in, n_out in itertools.pairwise(self.widths))

    @property
    def layer_names(self) -> list[tuple[str, str]]:
        """The names of each layer's weight and bias."""
        return [(f"layer{i}.weight", f"layer{i}.bias") for i in range(1, len(self.widths))]

    def initialise_weights(self, generator: torch.Generator) -> Weights:
        weights = {}
        for (weight_name, bias_name), (n_in, n_out) in zip(
            self.layer_names, itertools.pairwise(self.widths), strict=True
        ):
            weights[weight_name] = (
                torch.randn(n_out, n_in, generator=generator) * (self.gain / n_in) ** 0.5
            )
            weights[bias_name] = torch.zeros(n_out)
        return weights

    def embed(self, weights: Weights, support: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        def embed_rows(rows: Tensor) -> Tensor:
            return self.embed_per_task(weights, rows.flatten(0, 1), 0).view(*rows.shape[:2], -1)

        # Rows are independent, and two passes are faster than concatenating and splitting.
        return embed_rows(support), embed_rows(query)

    def embed_per_task(self, weights: Weights, inputs: Tensor, n_support: int) -> Tensor:
        for weight_name, bias_name in self.layer_names:
            inputs = apply_linear(inputs, weights[weight_name], weights[bias_name]).relu_()
        return inputs


@dataclass(frozen=True)
class NeuralNetwork:
    backbone: Backbone
    n_outputs: int

    @property
    def multiplication_count(self) -> int:
        return self.backbone.multiplication_count + self.backbone.n_features * self.n_outputs

    def initialise_weights(self, generator: torch.Generator) -> Weights:
        # A zero head is symmetric in the outputs, which suits tasks with permuted classes.
        head = torch.zeros(self.n_outputs, self.backbone.n_features), torch.zeros(self.n_outputs)
        head_weights = dict(zip(HEAD_WEIGHT_NAMES, head, strict=True))
        return self.backbone.initialise_weights(generator) | head_weights

    def compute_outputs(self, weights: Weights, inputs: Tensor, n_support: int) -> Tensor:
        """Return tasks × rows × outputs. Every weight must have a leading task axis."""
        features = self.backbone.embed_per_task(weights, inputs, n_support)
        return apply_linear(features, *(weights[name] for name in HEAD_WEIGHT_NAMES))


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Apply a linear layer whose `weight` and `bias` are shared or have a leading task axis."""
    if weight.ndim == 2:
        return functional.linear(inputs, weight, bias)
    return bias[:, None].baddbmm(inputs, weight.mT)
