"""A synthetic environment for testing learners: four request classes, six types, no network."""

from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from learners.interface import FIELDS, EepSpec, Feedback, Metafile, Outcome, Problem, Requests, Sees

N_TYPES, BITS_PER_FIELD = 6, 5
BANDWIDTHS = 100e3 * 2.0 ** np.arange(N_TYPES)
BEST_TYPES = np.array([4, 0, 5, 2])
"""The optimal type of each class."""
BANDS = np.array([[2, 0, 3, 1, 2], [0, 2, 1, 3, 0], [3, 3, 2, 0, 1], [1, 1, 0, 2, 3]])
"""The band of each field, as classes × fields."""
LOSS_PROBABILITY = 0.02
SLOTS = 8
EEPS = EepSpec("edge", SLOTS, 1.0), EepSpec("spare", SLOTS, 1.0)


def draw_bits(rng: np.random.Generator, classes: NDArray[np.intp]) -> NDArray[np.uint8]:
    """Encode each class's bands, replacing 10% with random ones. Band k sets bits k and k + 1."""
    bands = BANDS[classes]
    random_bands = rng.integers(BITS_PER_FIELD - 1, size=bands.shape)
    offsets = np.arange(BITS_PER_FIELD) - np.where(
        rng.random(bands.shape) < 0.1, random_bands, bands
    ).reshape(*bands.shape, 1)
    bits: NDArray[np.uint8] = ((offsets == 0) | (offsets == 1)).astype(np.uint8)
    return bits.reshape(*classes.shape, -1)


@dataclass(frozen=True)
class SyntheticPracticeTasks:
    """Practice tasks with the same classes and random optimal types."""

    fingerprint: str = "synthetic"

    def sample(
        self, rng: np.random.Generator, n_tasks: int, n_rows: int
    ) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
        classes = rng.integers(len(BANDS), size=(n_tasks, n_rows))
        best_types = rng.integers(N_TYPES, size=(n_tasks, len(BANDS)))
        return draw_bits(rng, classes), np.take_along_axis(best_types, classes, axis=1)

    def sample_rewards(
        self, rng: np.random.Generator, n_tasks: int, n_rows: int
    ) -> tuple[NDArray[np.uint8], NDArray[np.intp], NDArray[np.float64]]:
        bits, best_types = self.sample(rng, n_tasks, n_rows)
        choices = rng.integers(N_TYPES, size=best_types.shape)
        return bits, choices, 0.5 ** np.abs(choices - best_types)


def build_problem(sees: Sees) -> Problem:
    """Return the environment's `Problem` for a learner with the feedback level `sees`."""
    metafiles = tuple(
        Metafile(
            f"type-{i}",
            bandwidth,
            execution_time=0.1 + i / 20,
            code_size=1e4,
            price=1.0 + i,
            quality=0.5 + i / 20,
            proxylet=f"type-{i}",
            route="nearest",
        )
        for i, bandwidth in enumerate(BANDWIDTHS.tolist())
    )
    practice = SyntheticPracticeTasks() if sees in (Sees.LABELS, Sees.REWARDS) else None
    return Problem(N_TYPES, len(FIELDS) * BITS_PER_FIELD, metafiles, practice, EEPS)


def compute_expected_rewards(requests: Requests) -> NDArray[np.float64]:
    """Return requests × types: min ÷ max of the requested and the type's bandwidth."""
    ratios = requests.values["bandwidth"][:, None] / BANDWIDTHS
    rewards: NDArray[np.float64] = np.minimum(ratios, 1 / ratios)
    return rewards


def take_rows(requests: Requests, indices: slice | NDArray[np.intp]) -> Requests:
    """Return a copy of the requests at `indices`."""
    columns = {field.name: getattr(requests, field.name) for field in fields(requests)}
    for name in (
        "ids",
        "bits",
        "values",
        "clients",
        "available",
        "backlog",
        "eeps",
        "expected_rewards",
    ):
        if columns[name] is not None:
            columns[name] = columns[name][indices].copy()
    return Requests(**columns)


class SyntheticEnvironment:
    """Generates requests and rewards. Every instance uses the same random seed."""

    def __init__(self, sees: Sees, first_id: int = 0) -> None:
        self.sees = sees
        self.rng = np.random.default_rng(0)
        self.issued_count = first_id

    def generate_requests(
        self, request_count: int, unavailable_probability: float = 0.0
    ) -> Requests:
        """Generate requests, with each type unavailable at the given probability."""
        classes = self.rng.integers(len(BANDS), size=request_count)
        values = np.zeros(request_count, [(field, np.float64) for field in FIELDS])
        for field, bands, step in zip(FIELDS, BANDS.T, (0, 4, 2e4, 0.01, 0.2), strict=True):
            values[field] = (bands[classes] + self.rng.uniform(0.5, 1, request_count)) * step
        values["bandwidth"] = BANDWIDTHS[BEST_TYPES[classes]] * self.rng.uniform(
            0.95, 1.05, request_count
        )
        draws = self.rng.random((request_count, N_TYPES))
        requests = Requests(
            ids=self.issued_count + np.arange(request_count),
            bits=draw_bits(self.rng, classes),
            values=values,
            clients=classes % 2,
            available=draws
            >= np.minimum(unavailable_probability, draws.max(axis=1, keepdims=True)),
            load=np.array([3, 0]),
            caches=np.arange(2 * N_TYPES).reshape(2, -1) % 4 == 0,
            backlog=np.full((request_count, N_TYPES), 3 / SLOTS),
            eeps=np.zeros((request_count, N_TYPES), np.intp),
        )
        self.issued_count += request_count
        if self.sees is Sees.EVERYTHING:
            return replace(
                requests, expected_rewards=compute_expected_rewards(requests), criterion=0
            )
        return requests

    def compute_feedback(self, requests: Requests, types: NDArray[np.intp]) -> Feedback:
        """Return the feedback for choosing `types` for `requests`."""
        request_count = len(requests)
        expected = compute_expected_rewards(requests)
        is_lost = self.rng.random(request_count) < LOSS_PROBABILITY
        rewards = np.where(is_lost, 0, expected[np.arange(request_count), types])
        feedback = Feedback(
            self.issued_count / 10,
            float(rewards.mean()),
            requests.ids.copy(),
            requests.bits.copy(),
            types.copy(),
        )
        if self.sees is Sees.REWARDS:
            feedback.rewards = rewards
            feedback.outcomes = np.where(is_lost, Outcome.LOST, Outcome.COMPLETED).astype(np.int8)
            feedback.latencies = np.where(is_lost, np.nan, 0.1 + types / 20)
            feedback.slot_times = 0.1 + types / 20
        if self.sees is Sees.LABELS:
            feedback.labels = np.where(
                self.rng.permutation(request_count) < 5, requests.best(expected), -1
            )
        return feedback
