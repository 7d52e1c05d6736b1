"""Batches of few-shot tasks, and the protocol for sampling them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor


class TaskBatch(NamedTuple):
    """The support and query sets of several tasks. Each tensor is tasks × rows × item shape."""

    support: Tensor
    support_targets: Tensor
    query: Tensor
    query_targets: Tensor

    @classmethod
    def from_rows(cls, inputs: Tensor, targets: Tensor, n_support: int) -> TaskBatch:
        """Split each task's rows into a support set of `n_support` rows and a query set."""
        support, query = np.s_[:, :n_support], np.s_[:, n_support:]
        return cls(inputs[support], targets[support], inputs[query], targets[query])

    @property
    def n_tasks(self) -> int:
        return self.support.shape[0]

    @property
    def n_support(self) -> int:
        return self.support.shape[1]

    def split(self, chunk_size: int) -> Iterator[TaskBatch]:
        return map(
            TaskBatch._make, zip(*(torch.split(tensor, chunk_size) for tensor in self), strict=True)
        )

    def to(self, device: torch.device) -> TaskBatch:
        return TaskBatch._make(tensor.to(device) for tensor in self)


class TaskSource(Protocol):
    """Samples meta-batches. It is copied to each worker process, so it must be picklable."""

    def sample(self, rng: np.random.Generator, n_tasks: int, task_slice: slice) -> TaskBatch:
        """Sample `n_tasks` tasks and return `task_slice`. No task may depend on the slice."""
