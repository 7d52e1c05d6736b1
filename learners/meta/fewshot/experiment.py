"""An in-memory experiment: builds the training job from the settings, and evaluates weights."""

import math
from collections.abc import Collection, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from learners.meta import SetupError
from learners.meta.fewshot.settings import SINE, FewShotSettings
from learners.meta.fewshot.sources import open_sources
from learners.meta.losses import CrossEntropyLoss, SquaredErrorLoss
from learners.meta.method_registry import make_method
from learners.meta.methods import MetaLearningMethod
from learners.meta.networks import HEAD_WEIGHT_NAMES, Weights
from learners.meta.parallel import check_worker_count, choose_worker_count
from learners.meta.tasks import TaskBatch
from learners.meta.training import TrainingJob, find_device, use_deterministic_kernels
from learners.support.intervals import compute_half_width

# Forward multiplications per chunk, sized for a CPU's cache or a few GB of GPU memory.
CHUNK_MULTIPLICATIONS = {"cpu": 5e8, "cuda": 5e10}
MAX_WEIGHT_COUNT = 10**8


def summarise_scores(scores: NDArray[np.float64]) -> dict[str, float]:
    """Return the mean of `scores`, the half-width of its 95% t interval, and the variance."""
    with np.errstate(invalid="ignore"):
        variance = float(scores.var(ddof=1))
        half_width = compute_half_width(scores)
    return {"mean": float(scores.mean()), "half_interval": half_width, "variance": variance}


class FewShotExperiment:
    """A training job and its data. Raises SetupError if the settings do not match the data."""

    def __init__(self, settings: FewShotSettings) -> None:
        self.device = find_device(settings.device)
        method, network = make_method(settings.method, vars(settings)), settings.make_network()
        n_rows = (settings.ways or 1) * (settings.shots + settings.queries)
        with torch.device("meta"):
            placeholder_weights = method.initialise_weights(network, torch.Generator())
        n_weights = sum(weight.numel() for weight in placeholder_weights.values())
        if n_weights > MAX_WEIGHT_COUNT:
            raise SetupError(
                f"the network must have at most {MAX_WEIGHT_COUNT:,} weights, got {n_weights:,} "
                f"with --width {settings.width}. Lower --width or --size."
            )
        self.sources = open_sources(settings)
        task_multiplications = (
            n_rows
            * network.multiplication_count
            * _count_backbone_passes(method, placeholder_weights)
        )
        self.job = TrainingJob(
            method=method,
            network=network,
            loss=SquaredErrorLoss() if settings.data == SINE else CrossEntropyLoss(),
            source=self.sources.by_split["train"],
            iterations=settings.iterations,
            batch=settings.batch,
            seed=settings.seed,
            decay=settings.decay,
            chunk_size=int(
                np.clip(CHUNK_MULTIPLICATIONS[settings.device] // task_multiplications, 1, 1024)
            ),
            device=settings.device,
            checkpoint_every=settings.checkpoint_every,
        )
        self.n_workers = (
            choose_worker_count(
                network, settings.batch, n_rows, settings.iterations, settings.device
            )
            if settings.workers == "auto"
            else settings.workers
        )
        check_worker_count(self.job, self.n_workers)
        self.settings = settings.apply_overrides(workers=self.n_workers)
        self.metric_name = "mse" if settings.data == SINE else "accuracy"
        self.test_steps = method.last_step if settings.test_steps is None else settings.test_steps

    def sample_tasks(self, split: str, n_tasks: int) -> Iterator[TaskBatch]:
        """Yield the tasks of `split`, which do not depend on the method or the training seed."""
        seed = np.random.SeedSequence(0, spawn_key=tuple(split.encode()))
        chunk_size = self.job.chunk_size or n_tasks
        for start in range(0, n_tasks, chunk_size):
            rng, task_slice = np.random.default_rng(seed), slice(start, start + chunk_size)
            yield self.sources.by_split[split].sample(rng, n_tasks, task_slice)

    def predict(self, weights: Weights, tasks: TaskBatch, steps: Collection[int]) -> list[Tensor]:
        job = self.job
        device_weights = {name: weight.to(self.device) for name, weight in weights.items()}
        with use_deterministic_kernels():
            outputs = job.method.predict(
                job.network, job.loss, device_weights, tasks.to(self.device), steps
            )
        return [step_outputs.cpu() for step_outputs in outputs]

    def compute_scores(
        self, weights: Weights, split: str, n_tasks: int, steps: Collection[int]
    ) -> NDArray[np.float64]:
        """Return the accuracy or mean squared error, `steps` (ascending) × tasks."""
        chunk_scores = []
        for tasks in self.sample_tasks(split, n_tasks):
            outputs = torch.stack(self.predict(weights, tasks, steps)).double()
            if self.metric_name == "mse":
                errors = (outputs - tasks.query_targets).square().mean((2, 3))
                chunk_scores.append(errors.nan_to_num(math.inf, math.inf))
            else:
                correct = (outputs.argmax(3) == tasks.query_targets) & outputs.isfinite().all(3)
                chunk_scores.append(correct.double().mean(2))
        return torch.cat(chunk_scores, 1).numpy()


def _count_backbone_passes(method: MetaLearningMethod, weights: Weights) -> int:
    """Return the number of forward passes through the backbone per task."""
    adapts_backbone = bool(method.get_inner_rates(weights).keys() - set(HEAD_WEIGHT_NAMES))
    return 1 + method.last_step * adapts_backbone
