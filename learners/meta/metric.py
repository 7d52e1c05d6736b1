"""Metric-based methods, which classify a query by feature similarity and have no inner loop."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from learners.meta.inner_loop import InnerLoop
from learners.meta.losses import Loss
from learners.meta.methods import MetaLearningMethod
from learners.meta.networks import NeuralNetwork, Weights
from learners.meta.tasks import TaskBatch

ABSENT_CLASS_SCORE = -1e9
"""The score of a class that has no support example."""
IGNORE_INDEX = -100
"""The target value that torch's cross-entropy ignores."""


@dataclass(frozen=True, kw_only=True)
class MetricMethod(MetaLearningMethod):
    @abstractmethod
    def compute_scores(
        self, weights: Weights, support: Tensor, membership: Tensor, query: Tensor
    ) -> Tensor:
        """Return a score per query and class, from the features and one-hot `membership`.

        The score of a class that has no support example must be finite.
        """

    def initialise_weights(self, network: NeuralNetwork, generator: torch.Generator) -> Weights:
        return network.backbone.initialise_weights(generator)

    def compute_query_outputs(
        self, loop: InnerLoop, weights: Weights, tasks: TaskBatch
    ) -> Iterator[Tensor]:
        support, query = loop.network.backbone.embed(weights, tasks.support, tasks.query)
        outputs = self._classify_queries(
            loop.network, weights, support, tasks.support_targets, query
        )
        return (outputs for _ in loop.steps)

    def compute_query_loss(self, loss: Loss, outputs: Tensor, tasks: TaskBatch) -> Tensor:
        # Ignore queries whose class has no support example, since they cannot be predicted.
        has_support = _compute_same_class_mask(tasks).any(2)
        return loss.compute_mean(outputs, tasks.query_targets.where(has_support, IGNORE_INDEX))

    def make_predictor(
        self, network: NeuralNetwork, loss: Loss, weights: Weights, support: Tensor, targets: Tensor
    ) -> Callable[[Tensor], Tensor]:
        def predict_query(query: Tensor) -> Tensor:
            support_features, query_features = network.backbone.embed(weights, support, query)
            return self._classify_queries(
                network, weights, support_features, targets, query_features
            )

        return predict_query

    def _classify_queries(
        self,
        network: NeuralNetwork,
        weights: Weights,
        support: Tensor,
        targets: Tensor,
        query: Tensor,
    ) -> Tensor:
        membership = functional.one_hot(targets, network.n_outputs).to(support.dtype)
        absent = membership.sum(1, keepdim=True) == 0
        return self.compute_scores(weights, support, membership, query).masked_fill(
            absent, ABSENT_CLASS_SCORE
        )


@dataclass(frozen=True, kw_only=True)
class ProtoNetMethod(MetricMethod):
    """Scores a class by the negative squared distance to the mean of its support features."""

    def compute_scores(
        self, weights: Weights, support: Tensor, membership: Tensor, query: Tensor
    ) -> Tensor:
        prototypes = _normalise_columns(membership).mT @ support
        # −‖q − p‖² without ‖q‖², which is the same for every class.
        return 2 * query @ prototypes.mT - prototypes.square().sum(2)[:, None]


@dataclass(frozen=True, kw_only=True)
class MatchingNetMethod(MetricMethod):
    """Scores a class by softmax attention over cosine similarity, with a learned scale."""

    def initialise_weights(self, network: NeuralNetwork, generator: torch.Generator) -> Weights:
        return super().initialise_weights(network, generator) | {
            "log_sharpness": torch.tensor([math.log(10)])
        }

    def compute_scores(
        self, weights: Weights, support: Tensor, membership: Tensor, query: Tensor
    ) -> Tensor:
        cosines = functional.normalize(query, dim=2) @ functional.normalize(support, dim=2).mT
        probabilities = (weights["log_sharpness"].exp() * cosines).softmax(2) @ membership
        return probabilities.clamp(min=1e-30).log()


@dataclass(frozen=True, kw_only=True)
class SiameseMethod(MetricMethod):
    """Predicts whether two rows have the same class, from a weighted L1 feature distance.

    A class's score is the mean log odds over its support examples.
    """

    def initialise_weights(self, network: NeuralNetwork, generator: torch.Generator) -> Weights:
        n_features = network.backbone.n_features
        return super().initialise_weights(network, generator) | {
            "pair.weight": torch.full([n_features], -(n_features**-0.5)),
            "pair.bias": torch.zeros(1),
        }

    def compute_scores(
        self, weights: Weights, support: Tensor, membership: Tensor, query: Tensor
    ) -> Tensor:
        return _compute_log_odds(weights, support, query) @ _normalise_columns(membership)

    def compute_objective(
        self, loop: InnerLoop, weights: Weights, tasks: TaskBatch, step_weights: dict[int, float]
    ) -> tuple[Tensor, Tensor]:
        support, query = loop.network.backbone.embed(weights, tasks.support, tasks.query)
        log_odds = _compute_log_odds(weights, support, query)
        same_class = _compute_same_class_mask(tasks)
        # In each task, positive and negative pairs have equal total weight.
        pair_groups = torch.stack([same_class, ~same_class], 3).flatten(1, 2).to(log_odds.dtype)
        losses = functional.softplus(log_odds.where(~same_class, -log_odds)).flatten(1)
        with torch.no_grad():
            outputs = self._classify_queries(
                loop.network, weights, support, tasks.support_targets, query
            )
        balanced_loss = (losses[:, None] @ _normalise_columns(pair_groups)).mean()
        return balanced_loss, self.compute_query_loss(loop.loss, outputs, tasks)


def _compute_log_odds(weights: Weights, support: Tensor, query: Tensor) -> Tensor:
    """Return the log odds that each pair has the same class: tasks × query × support."""
    distances = (query[:, :, None] - support[:, None]).abs()
    return distances @ weights["pair.weight"] + weights["pair.bias"]


def _compute_same_class_mask(tasks: TaskBatch) -> Tensor:
    return tasks.query_targets[:, :, None] == tasks.support_targets[:, None]


def _normalise_columns(membership: Tensor) -> Tensor:
    """Scale each column to sum to 1, so that a matrix product averages over its group."""
    return membership / membership.sum(1, keepdim=True).clamp(min=1)
