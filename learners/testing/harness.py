"""Runs a learner in the synthetic environment, for the conformance checks."""

import copy
import functools
from contextlib import ExitStack

import numpy as np

from learners.arrays import Indices
from learners.interface import Feedback, Requests, Sees, State
from learners.registry import LearnerSpec
from learners.testing import environment


class CheckFailedError(Exception):
    """The learner violates the interface. The message says how to fix it."""


class CheckSkippedError(Exception):
    """A check does not apply. The message gives the reason."""


class LearnerUnderTest:
    """A learner's spec and problem, from which each check creates new instances."""

    def __init__(self, spec: LearnerSpec) -> None:
        self.spec = spec
        self.problem = environment.build_problem(spec.sees)
        self.exit_stack = ExitStack()

    def prepare(self) -> State | None:
        return self.spec.prepare(self.problem, np.random.default_rng(0))

    @functools.cached_property
    def prepared_state(self) -> State | None:
        return self.prepare()

    def require_methods(self, *methods: str) -> None:
        for method in methods:
            if not self.spec.overrides_member(method):
                raise CheckSkippedError(f"the learner has no {method} method, which is optional.")


class LearnerHarness:
    """A new learner instance in a new synthetic environment."""

    def __init__(
        self,
        subject: LearnerUnderTest,
        seed: int = 1,
        state: State | None = None,
        frozen: bool = False,
    ) -> None:
        self.env = environment.SyntheticEnvironment(subject.spec.sees)
        self.rng = np.random.default_rng(seed)
        self.initial_rng = copy.deepcopy(self.rng)
        state = copy.deepcopy(subject.prepared_state) if state is None else state
        self.learner = subject.spec.create_learner(subject.problem, self.rng, state, frozen)
        subject.exit_stack.callback(self.learner.close)

    def select(self, requests: Requests) -> Indices:
        request_count, n_types = requests.available.shape
        choices = np.asarray(self.learner.select(requests))
        if choices.shape != (request_count,):
            raise CheckFailedError(
                f"select returned shape {choices.shape} for {request_count} requests. "
                "Return one type index for each request."
            )
        if choices.dtype.kind not in "iu":
            raise CheckFailedError(
                f"select returned {choices.dtype} values. Return integer type indices."
            )
        if len(out_of_range := choices[(choices < 0) | (choices >= n_types)]):
            raise CheckFailedError(
                f"select returned type {out_of_range[0]}, expected 0 to {n_types - 1}."
            )
        return choices.astype(np.intp)

    def send_feedback(self, feedback: Feedback) -> None:
        if self.learner.sees is not Sees.NOTHING:
            self.learner.update(feedback)

    def run_epochs(self, epoch_count: int, epoch_length: int = 30, batch_count: int = 1) -> Indices:
        """Run the epochs, each split into `batch_count` batches, and return the choices."""
        history = []
        for _ in range(epoch_count):
            requests = self.env.generate_requests(epoch_length)
            batches = np.array_split(np.arange(epoch_length), batch_count)
            history.append(
                np.concatenate(
                    [self.select(environment.take_rows(requests, rows)) for rows in batches]
                )
            )
            self.send_feedback(self.env.compute_feedback(requests, history[-1]))
        return np.concatenate(history)

    def has_used_rng(self) -> bool:
        """Return whether the learner has drawn from its generator or spawned another."""
        current, initial = self.rng.bit_generator, self.initial_rng.bit_generator
        return current.state != initial.state or repr(current.seed_seq) != repr(initial.seed_seq)
