"""The outer loop of one replica."""

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from learners.meta import SetupError, TrainingError
from learners.meta.inner_loop import InnerLoop
from learners.meta.losses import Loss
from learners.meta.methods import MamlMethod, MetaLearningMethod
from learners.meta.networks import NeuralNetwork, Weights
from learners.meta.tasks import TaskBatch, TaskSource

Checkpoint = dict[str, NDArray[Any]]
"""The complete training state.

The keys are `weights/NAME`, `optimiser/NAME/SLOT`, `training_loss` (one value per completed
iteration), `gradient_size` and `second_order_from` (an iteration index, or −1).
"""

GRADIENT_EMA_DECAY = 0.9
# Training has diverged if the median of the last DIVERGENCE_WINDOW losses exceeds DIVERGENCE_FACTOR
# times the untrained loss.
DIVERGENCE_FACTOR, DIVERGENCE_WINDOW = 10, 20


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """The complete configuration of a meta-training run, which `parallel.train` executes."""

    method: MetaLearningMethod
    network: NeuralNetwork
    loss: Loss
    source: TaskSource
    iterations: int
    batch: int
    """The number of tasks in a meta-batch, summed over all replicas."""
    seed: int
    decay: bool = False
    """Whether the outer learning rate decays to 0 on a cosine schedule."""
    chunk_size: int | None = None
    """The maximum number of tasks per forward pass, which bounds memory. None means no limit."""
    device: str = "cpu"
    dtype: torch.dtype = torch.float32
    checkpoint_every: int | None = None

    def sample_tasks(self, iteration: int, task_slice: slice) -> Iterator[TaskBatch]:
        # Seed per iteration, so that the tasks do not depend on resuming or on the replica count.
        tasks = self.source.sample(
            np.random.default_rng([self.seed, iteration]), self.batch, task_slice
        )
        return tasks.split(self.chunk_size or self.batch)

    def initialise_weights(self) -> Weights:
        weights = self.method.initialise_weights(
            self.network, torch.Generator().manual_seed(self.seed)
        )
        return {name: weight.to(self.dtype) for name, weight in weights.items()}


class IterationResult(NamedTuple):
    completed_iterations: int
    loss: float
    checkpoint: Checkpoint | None
    """Set after every `checkpoint_every` iterations and after the last, otherwise None."""
    cpu_seconds: float = 0.0
    """The CPU time of all replicas since the previous checkpoint, or 0 if `checkpoint` is None."""


class Replica:
    """Computes one slice of each meta-gradient. `all_reduce` sums a vector over all replicas."""

    def __init__(
        self,
        job: TrainingJob,
        start_checkpoint: Checkpoint | None = None,
        rank: int = 0,
        n_replicas: int = 1,
        all_reduce: Callable[[Tensor], Tensor] = lambda vector: vector,
    ) -> None:
        self.job, self._all_reduce = job, all_reduce
        self.device = find_device(job.device, rank)
        self._task_slice = slice(
            rank * job.batch // n_replicas, (rank + 1) * job.batch // n_replicas
        )
        self.weights = {
            name: weight.to(self.device).requires_grad_()
            for name, weight in job.initialise_weights().items()
        }
        self._optimiser = job.method.make_optimiser(self.weights.values())
        self._losses: list[float] = []
        self._gradient_magnitude = 0.0
        second_order = job.method.starts_second_order or job.method.should_start_second_order(
            0, math.inf
        )
        self._second_order_from = 0 if second_order else -1
        self._untrained_loss = self._compute_unadapted_loss()
        if start_checkpoint is not None:
            self._resume_from_checkpoint(start_checkpoint)

    def run_iterations(self) -> Iterator[IterationResult]:
        job, cpu_seconds = self.job, 0.0
        while len(self._losses) < job.iterations:
            start_time = time.process_time()
            self._run_iteration()
            cpu_seconds += time.process_time() - start_time
            completed_iterations, loss = len(self._losses), self._losses[-1]
            if (
                completed_iterations % (job.checkpoint_every or job.iterations)
                and completed_iterations < job.iterations
            ):
                yield IterationResult(completed_iterations, loss, None)
            else:
                yield IterationResult(
                    completed_iterations,
                    loss,
                    self.make_checkpoint(),
                    float(self._all_reduce(torch.tensor(cpu_seconds))),
                )
                cpu_seconds = 0.0

    def compute_meta_gradient(self, iteration: int, second_order: bool) -> tuple[Tensor, float]:
        """Return the meta-batch's gradient, flattened in the weights' order, and its loss."""
        job = self.job
        step_weights = job.method.compute_step_weights(iteration / job.iterations)
        loop = InnerLoop(job.network, job.loss, step_weights.keys(), second_order)
        weights = list(self.weights.values())
        total = weights[0].new_zeros(sum(weight.numel() for weight in weights) + 1)
        for tasks in job.sample_tasks(iteration, self._task_slice):
            tasks = tasks.to(self.device)
            objective, loss = job.method.compute_objective(loop, self.weights, tasks, step_weights)
            gradients = torch.autograd.grad(objective, weights, materialize_grads=True)
            vector = torch.cat([tensor.reshape(-1) for tensor in (*gradients, loss.detach())])
            total.add_(vector, alpha=tasks.n_tasks / job.batch)
        total = self._all_reduce(total)
        return total[:-1], float(total[-1])

    def make_checkpoint(self) -> Checkpoint:
        tensors = {f"weights/{name}": weight for name, weight in self.weights.items()}
        for name, weight in self.weights.items():
            slots = self._optimiser.state[weight]
            tensors |= {f"optimiser/{name}/{slot}": value for slot, value in slots.items()}
        return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()} | {
            "training_loss": np.array(self._losses),
            "gradient_size": np.array(self._gradient_magnitude),
            "second_order_from": np.array(self._second_order_from),
        }

    def _resume_from_checkpoint(self, start_checkpoint: Checkpoint) -> None:
        saved_weights = extract_weights(start_checkpoint)
        check_shapes(saved_weights, self.weights)
        for name, weight in self.weights.items():
            weight.detach().copy_(saved_weights[name])
            slots = _extract_by_prefix(f"optimiser/{name}/", start_checkpoint)
            # torch keeps an optimiser's scalars, such as the step count, on the CPU.
            self._optimiser.state[weight] = {
                slot: torch.empty_like(weight).copy_(value) if value.ndim else value
                for slot, value in slots.items()
            }
        self._losses = start_checkpoint["training_loss"].tolist()
        self._gradient_magnitude = start_checkpoint["gradient_size"].item()
        self._second_order_from = start_checkpoint["second_order_from"].item()

    def _run_iteration(self) -> None:
        job, iteration = self.job, len(self._losses)
        gradient, loss = self.compute_meta_gradient(iteration, self._second_order_from >= 0)
        gradient_magnitude = float(gradient.abs().mean())
        self._losses.append(loss)
        self._raise_if_diverged(gradient_magnitude)

        ema_decay = GRADIENT_EMA_DECAY if iteration else 0.0
        self._gradient_magnitude = (
            ema_decay * self._gradient_magnitude + (1 - ema_decay) * gradient_magnitude
        )
        if self._second_order_from < 0 and job.method.should_start_second_order(
            (iteration + 1) / job.iterations, self._gradient_magnitude
        ):
            self._second_order_from = iteration + 1

        if job.decay:
            cosine = (1 + math.cos(math.pi * iteration / job.iterations)) / 2
            self._optimiser.param_groups[0]["lr"] = job.method.outer_rate * cosine
        weights = self.weights.values()
        weight_gradients = torch.split(gradient, [weight.numel() for weight in weights])
        for weight, weight_gradient in zip(weights, weight_gradients, strict=True):
            weight.grad = weight_gradient.view_as(weight)
        self._optimiser.step()

    def _raise_if_diverged(self, gradient_magnitude: float) -> None:
        completed_iterations = len(self._losses)
        loss_limit = DIVERGENCE_FACTOR * self._untrained_loss
        median_loss = statistics.median(self._losses[-DIVERGENCE_WINDOW:])
        if not math.isfinite(self._losses[-1]):
            description = f"the loss is {self._losses[-1]}"
        elif not math.isfinite(gradient_magnitude):
            description = "the meta-gradient overflowed"
        elif (
            completed_iterations >= min(DIVERGENCE_WINDOW, self.job.iterations)
            and median_loss > loss_limit
        ):
            description = f"the loss grew from {self._untrained_loss:.3g} to {median_loss:.3g}"
        else:
            return
        method = self.job.method
        inner_setting = (
            f"inner_rate ({method.inner_rate:g})" if isinstance(method, MamlMethod) else None
        )
        outer_setting = f"outer_rate ({method.outer_rate:g})"
        if not math.isfinite(self._untrained_loss):
            cause = "The tasks contain values that are not finite or too large. Rescale them."
        elif inner_setting is None:
            cause = f"The outer steps are unstable. Lower {outer_setting}."
        elif self._compute_unadapted_loss() <= loss_limit:
            cause = f"The inner steps overshoot. Lower {inner_setting}, or else {outer_setting}."
        else:
            cause = f"The outer steps are unstable. Lower {outer_setting}, or else {inner_setting}."
        raise TrainingError(
            f"meta-training diverged at iteration {completed_iterations}: {description}. {cause}"
        )

    def _compute_unadapted_loss(self) -> float:
        """Return the unadapted loss on the whole first meta-batch, identical on all replicas."""
        job, total = self.job, 0.0
        for tasks in job.sample_tasks(0, slice(None)):
            tasks = tasks.to(self.device)
            (outputs,) = job.method.predict(job.network, job.loss, self.weights, tasks, [0])
            total += float(job.method.compute_query_loss(job.loss, outputs, tasks)) * tasks.n_tasks
        return total / job.batch


def extract_weights(checkpoint: Checkpoint) -> Weights:
    return _extract_by_prefix("weights/", checkpoint)


def load_trained_weights(
    checkpoint: Checkpoint, method: MetaLearningMethod, network: NeuralNetwork
) -> Weights:
    """Return the checkpoint's weights in float64. Raise SetupError on a shape mismatch."""
    weights = extract_weights(checkpoint)
    check_shapes(weights, method.initialise_weights(network, torch.Generator()))
    return {name: weight.double() for name, weight in weights.items()}


def check_shapes(saved_weights: Weights, expected_weights: Weights) -> None:
    for name in sorted(saved_weights.keys() | expected_weights.keys()):
        saved_shape, expected_shape = (
            tuple(weights[name].shape) if name in weights else "none (missing)"
            for weights in (saved_weights, expected_weights)
        )
        if saved_shape != expected_shape:
            raise SetupError(
                f"the saved weights do not match the network: {name} has shape {saved_shape}, "
                f"expected {expected_shape}. Use the settings that they were trained with, or "
                "retrain."
            )


def _extract_by_prefix(prefix: str, checkpoint: Checkpoint) -> Weights:
    return {
        name.removeprefix(prefix): torch.tensor(array)
        for name, array in checkpoint.items()
        if name.startswith(prefix)
    }


def find_device(device_name: str, rank: int = 0) -> torch.device:
    """Return the device of replica `rank`, assigning GPUs round-robin, or raise SetupError."""
    if device_name == "cpu":
        return torch.device("cpu")
    if device_name != "cuda":
        raise SetupError(f"device must be 'cpu' or 'cuda', got {device_name!r}.")
    if not torch.cuda.is_available():
        has_cuda_build = torch.backends.cuda.is_built()  # type: ignore[no-untyped-call]
        reason = "finds no GPU" if has_cuda_build else "was built without CUDA"
        raise SetupError(f"device=cuda, but torch {torch.__version__} {reason}. Use device=cpu.")
    return torch.device("cuda", rank % torch.cuda.device_count())


@contextlib.contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit torch to one thread, because rounding depends on the thread count."""
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)


@contextlib.contextmanager
def use_deterministic_kernels() -> Iterator[None]:
    """Limit torch to one thread, and cuDNN to deterministic kernels."""
    with use_single_thread(), torch.backends.cudnn.flags(enabled=True, deterministic=True):
        yield
