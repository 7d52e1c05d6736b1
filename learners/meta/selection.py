"""Meta-training on practice tasks, and adaptation to labels during a run."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from learners.arrays import Bits, Floats, Indices
from learners.interface import PracticeTasks
from learners.meta import SetupError, cache
from learners.meta.losses import CrossEntropyLoss, HuberLoss
from learners.meta.methods import MetaLearningMethod
from learners.meta.networks import NeuralNetwork
from learners.meta.parallel import choose_worker_count, train
from learners.meta.reward_model import make_examples
from learners.meta.tasks import TaskBatch
from learners.meta.training import TrainingJob, find_device, load_trained_weights, use_single_thread
from learners.support.progress import show_progress

POOL_TASK_COUNT, LABEL_POOL_ROW_COUNT, REWARD_POOL_ROW_COUNT = 1500, 64, 192
MAX_SUPPORT_SIZE, QUERY_SIZE = 40, 16
MAX_TENSOR_ELEMENTS = 2**25
"""The approximate maximum number of tensor elements that the inner loops hold in memory."""


@dataclasses.dataclass(frozen=True)
class LabelPool:
    """Pre-labelled practice tasks. Each sample selects new rows and permutes the type indices."""

    bits: Bits
    labels: Indices
    n_types: int
    max_support: int

    def sample(self, rng: np.random.Generator, n_tasks: int, task_slice: slice) -> TaskBatch:
        # The label window starts empty, so train on every support size.
        n_support = int(rng.integers(self.max_support)) + 1
        rows = _sample_pool_indices(rng, self.bits, n_tasks, n_support, task_slice)
        permutations = _sample_permutations(rng, n_tasks, self.n_types)[task_slice]
        labels = torch.from_numpy(np.take_along_axis(permutations, self.labels[rows], axis=1))
        return TaskBatch.from_rows(torch.tensor(self.bits[rows]).float(), labels, n_support)


@dataclasses.dataclass(frozen=True)
class RewardPool:
    """Practice tasks with the reward of one choice per row. Each sample selects new rows."""

    bits: Bits
    choices: Indices
    rewards: Floats
    descriptions: Floats
    max_support: int

    def sample(self, rng: np.random.Generator, n_tasks: int, task_slice: slice) -> TaskBatch:
        n_support = int(rng.integers(self.max_support // 5, self.max_support)) + 1
        rows = _sample_pool_indices(rng, self.bits, n_tasks, n_support, task_slice)
        descriptions = self.descriptions[self.choices[rows]]
        return TaskBatch.from_rows(
            *make_examples(self.bits[rows], descriptions, self.rewards[rows]), n_support
        )


def meta_train(
    name: str,
    method: MetaLearningMethod,
    network: NeuralNetwork,
    practice: PracticeTasks,
    *,
    seed: int,
    window: int,
    descriptions: Floats | None,
    iterations: int,
    batch: int,
    workers: int | None,
    device: str,
) -> cache.Arrays:
    """Return the trained weights and the training curve, from the cache if possible.

    The network predicts labels if `descriptions` is None, and rewards otherwise.
    """
    find_device(device)
    max_support = min(window, MAX_SUPPORT_SIZE)
    n_rows = max_support // 2 + QUERY_SIZE
    n_workers = workers or choose_worker_count(network, batch, n_rows, iterations, device)
    settings: dict[str, Any] = {
        "method": method,
        "network": network,
        "iterations": iterations,
        "batch": batch,
        "seed": seed,
        "device": device,
        "chunk_size": _compute_chunk_size(method, network),
    }

    def train_weights() -> cache.Arrays:
        with show_progress(f"Meta-training {name}", iterations, "iterations") as update_progress:
            rng = np.random.default_rng(seed).spawn(1)[0]
            n_tasks = min(POOL_TASK_COUNT, iterations * batch)
            if descriptions is None:
                label_samples = practice.sample(rng, n_tasks, LABEL_POOL_ROW_COUNT)
                label_pool = LabelPool(*label_samples, network.n_outputs, max_support)
                job = TrainingJob(
                    **settings, loss=CrossEntropyLoss(), source=label_pool, decay=True
                )
            else:
                reward_samples = practice.sample_rewards(rng, n_tasks, REWARD_POOL_ROW_COUNT)
                reward_pool = RewardPool(*reward_samples, descriptions, max_support)
                job = TrainingJob(**settings, loss=HuberLoss(), source=reward_pool, decay=True)
            checkpoint = train(
                job,
                n_workers,
                on_iteration=lambda result: update_progress(
                    result.completed_iterations, f"loss {result.loss:.3f}"
                ),
            )
        if descriptions is not None:
            checkpoint["descriptions"] = descriptions
        return {key: array for key, array in checkpoint.items() if not key.startswith("optimiser/")}

    source_code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    dependencies = {key: repr(value) for key, value in settings.items()} | {
        "practice": practice.fingerprint,
        "support": max_support,
        "descriptions": None if descriptions is None else descriptions.tolist(),
        "workers": n_workers,
        "code": hashlib.sha256(source_code).hexdigest(),
        "torch": torch.__version__,
        "numpy": np.__version__,
    }
    return cache.load_or_compute(name, dependencies, train_weights)


class LabelAdapter:
    """Runs the inner loop on labels, in float64 so that choices do not depend on batch size."""

    def __init__(
        self, method: MetaLearningMethod, network: NeuralNetwork, checkpoint: cache.Arrays
    ) -> None:
        if "descriptions" in checkpoint:
            raise SetupError(
                "the saved weights predict rewards, but feedback=labels. Use feedback=rewards."
            )
        self._method, self._network = method, network
        self._initial_weights = load_trained_weights(checkpoint, method, network)

    def adapt(self, bits: Bits, labels: Indices) -> None:
        """Adapt from the meta-trained weights, so that earlier calls have no effect."""
        support = torch.tensor(bits[None]).double(), torch.tensor(labels[None])
        with use_single_thread():
            self._predict = self._method.make_predictor(
                self._network, CrossEntropyLoss(), self._initial_weights, *support
            )

    def compute_scores(self, bits: Bits) -> Floats:
        """Return the scores, requests × types. `adapt` must have been called."""
        with use_single_thread():
            return self._predict(torch.tensor(bits[None]).double())[0].numpy()


def _compute_chunk_size(method: MetaLearningMethod, network: NeuralNetwork) -> int:
    weights = method.initialise_weights(network, torch.Generator())
    n_adapted = sum(weights[name].numel() for name in method.get_inner_rates(weights))
    n_activations = LABEL_POOL_ROW_COUNT * (network.backbone.n_features + network.n_outputs)
    return max(1, MAX_TENSOR_ELEMENTS // (max(method.last_step, 1) * (n_adapted + n_activations)))


def _sample_pool_indices(
    rng: np.random.Generator, pool: Bits, n_tasks: int, n_support: int, task_slice: slice
) -> tuple[Indices, Indices]:
    """Return an index into `pool` that selects random tasks, and random rows of each."""
    task_indices = rng.integers(len(pool), size=(n_tasks, 1))[task_slice]
    row_permutations = _sample_permutations(rng, n_tasks, pool.shape[1])
    return task_indices, row_permutations[task_slice, : n_support + QUERY_SIZE]


def _sample_permutations(rng: np.random.Generator, count: int, length: int) -> Indices:
    return rng.random((count, length)).argsort(axis=1)
