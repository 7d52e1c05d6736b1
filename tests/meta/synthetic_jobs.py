"""Small training jobs, and a custom backbone and loss that have no fast path.

Worker processes unpickle these classes, so they must be in an importable module.
"""

import dataclasses
import os
import signal

import torch
from torch.nn import functional

from learners.meta.losses import CrossEntropyLoss, Loss
from learners.meta.networks import Backbone, MlpBackbone, NeuralNetwork
from learners.meta.tasks import TaskBatch
from learners.meta.training import TrainingJob


class BatchNormBackbone(Backbone):
    """A convolution with batch statistics from the support."""

    n_features, multiplication_count = 8, 24

    def initialise_weights(self, generator):
        return {"kernel": torch.randn(2, 1, 3, generator=generator), "gain": torch.ones(2, 1)}

    def embed(self, weights, support, query):
        inputs, n_support = torch.cat([support, query], 1), support.shape[1]
        maps = functional.conv1d(inputs.flatten(0, 1)[:, None], weights["kernel"])
        maps = maps.unflatten(0, inputs.shape[:2])
        variance, mean = torch.var_mean(maps[:, :n_support], (1, 3), keepdim=True)
        features = ((maps - mean) / variance.sqrt() * weights["gain"]).tanh().flatten(2)
        return features.tensor_split([n_support], 1)


class QuarticLoss(Loss):
    def compute_sum(self, outputs, targets):
        return ((outputs - targets) ** 4).sum() / 20

    def compute_gradient(self, outputs, targets):
        return (outputs - targets) ** 3 / 5


@dataclasses.dataclass
class ClusterTaskSource:
    """Three classes around random centres, or the centres themselves as regression targets."""

    regression: bool = False
    scale: float = 1.0

    def sample(self, rng, n_tasks, task_slice):
        labels = torch.tensor(rng.integers(3, size=(n_tasks, 11)))
        centres = torch.tensor(rng.normal(size=(n_tasks, 3, 6)))
        centres = centres.take_along_dim(labels[..., None], 1)
        inputs = (
            self.scale * (centres + torch.tensor(rng.normal(0, 0.3, centres.shape)))[task_slice]
        )
        targets = (centres[..., :3] / 2 if self.regression else labels)[task_slice]
        return TaskBatch(inputs[:, :7], targets[:, :7], inputs[:, 7:], targets[:, 7:])


@dataclasses.dataclass
class FailingTaskSource(ClusterTaskSource):
    """Fails only in the last worker, while the first waits in an all-reduce."""

    killed: bool = False

    def sample(self, rng, n_tasks, task_slice):
        if task_slice.start and self.killed:
            os.kill(os.getpid(), signal.SIGKILL)
        if task_slice.start:
            raise ValueError("an unreadable task")
        return super().sample(rng, n_tasks, task_slice)


@dataclasses.dataclass
class FixedBatchSource:
    tasks: TaskBatch

    def sample(self, rng, n_tasks, task_slice):
        return TaskBatch._make(tensor[task_slice] for tensor in self.tasks)


def make_job(method, backbone=None, regression=False, **overrides):
    settings = {
        "method": method,
        "network": NeuralNetwork(backbone or MlpBackbone((6, 8, 7)), 3),
        "loss": QuarticLoss() if regression else CrossEntropyLoss(),
        "source": ClusterTaskSource(regression),
        "iterations": 12,
        "batch": 5,
        "seed": 1,
        "dtype": torch.float64,
    }
    return TrainingJob(**settings | overrides)
