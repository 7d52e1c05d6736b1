"""The boundary around a learner, shared by simulated runs, live runs and `Selector`."""

import contextlib
import copy
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from alansim.errors import RunError
from alansim.plugins import PluginError
from learners import Feedback, Learner, Problem, Requests, Sees, State
from learners.arrays import Flags, Floats, Indices
from learners.registry import LearnerSpec
from learners.timing import get_time_excluding_jit
from learners.user_code import format_user_traceback


class InvalidActionError(ValueError):
    """The choices are not one available index for each request."""


class LearnerError(RunError):
    """A learner raised an exception or returned an invalid choice."""


class Agent:
    """A learner with its construction, validation, timing and error handling.

    Every method raises `LearnerError` if the learner raises an exception.

    Args:
        spec: The learner's class and parameters.
        problem: The problem passed to its constructor.
        rng: Its random number generator.
        state: Its initial state. It gets a copy, so that no run affects the next.
        frozen: Whether to disable learning.
        seed: The seed to name in error messages, if any.

    Attributes:
        accepts_feedback: Whether `update` passes feedback to the learner.
        has_diagnostics: Whether the learner overrides `Learner.diagnostics`.
        decision_time: Seconds spent in `select` and `update`, excluding JIT compilation.
    """

    def __init__(
        self,
        spec: LearnerSpec,
        problem: Problem,
        rng: np.random.Generator,
        state: State | None = None,
        frozen: bool = False,
        seed: int | None = None,
    ) -> None:
        self.spec = spec
        self._seed_suffix = "" if seed is None else f", on seed {seed}"
        self._choice_names = [metafile.name for metafile in problem.metafiles]
        with wrap_learner_errors(spec, f"to start{self._seed_suffix}"):
            self._learner = learner = spec.create_learner(
                problem, rng, copy.deepcopy(state), frozen
            )
        self.accepts_feedback = learner.sees is not Sees.NOTHING and not frozen
        self.has_diagnostics = type(learner).diagnostics is not Learner.diagnostics
        self.decision_time = 0.0

    def select(
        self, requests: Requests, epoch: int, always_available: frozenset[int] = frozenset()
    ) -> list[int]:
        """Return the learner's choices for `requests`, checked by `validate_choices`."""
        available = requests.available
        start = get_time_excluding_jit()
        try:
            types = self._learner.select(requests)
        except Exception, SystemExit:
            with wrap_learner_errors(self.spec, self._describe_epoch(epoch)):
                raise
        self.decision_time += get_time_excluding_jit() - start
        try:
            return validate_choices(types, available, self._choice_names, always_available)
        except InvalidActionError as error:
            raise LearnerError(
                f"{self.spec.name} failed {self._describe_epoch(epoch)}: "
                f"select returned an invalid choice: {error}"
            ) from None

    def update(self, feedback: Feedback | None, epoch: int) -> None:
        """Pass `feedback` to the learner, unless it is None or `accepts_feedback` is False."""
        if feedback is None or not self.accepts_feedback:
            return
        start = get_time_excluding_jit()
        try:
            self._learner.update(feedback)
        except Exception, SystemExit:
            with wrap_learner_errors(self.spec, self._describe_epoch(epoch)):
                raise
        self.decision_time += get_time_excluding_jit() - start

    def get_diagnostics(self, epoch: int) -> dict[str, float]:
        """Return the learner's diagnostics for `epoch`, which has just ended."""
        try:
            diagnostics = self._learner.diagnostics()
            return {str(name): float(value) for name, value in diagnostics.items()}
        except Exception, SystemExit:
            with wrap_learner_errors(self.spec, self._describe_epoch(epoch)):
                raise

    def get_state(self) -> State:
        """Return a copy of the learner's state."""
        with wrap_learner_errors(self.spec, "to return its state"):
            return copy.deepcopy(self._learner.state())

    def close(self) -> None:
        """Release the learner's resources."""
        with wrap_learner_errors(self.spec, "to close"):
            self._learner.close()

    def _describe_epoch(self, epoch: int) -> str:
        return f"at epoch {epoch}{self._seed_suffix}"


@contextlib.contextmanager
def wrap_learner_errors(spec: LearnerSpec, context: str) -> Iterator[None]:
    """Convert an exception in a learner's code to a `LearnerError` that names the learner."""
    try:
        yield
    except PluginError:  # Raised by a user's reward term that the oracle called.
        raise
    except (Exception, SystemExit) as error:
        raise LearnerError(
            f"{spec.name} failed {context}:\n{format_user_traceback(error)}"
        ) from error


def validate_choices(
    types: ArrayLike,
    available: Flags,
    choice_names: Sequence[str],
    always_available: frozenset[int] = frozenset(),
) -> list[int]:
    """Return `types` as a list, after checking it against the requests × choices mask `available`.

    `always_available` lists choices known to be available in every row, which skip the lookup.

    Raises:
        InvalidActionError: `types` is not one available index for each row of `available`.
    """
    request_count, choice_count = available.shape
    try:
        array = np.asarray(types)
    except TypeError, ValueError:
        array = np.asarray(None)
    if array.shape != (request_count,) or array.dtype.kind not in "iu":
        raise InvalidActionError(
            f"types must be integers of shape ({request_count},), "
            f"got {array.dtype} of shape {array.shape}."
        )
    choices: list[int] = array.tolist()
    if not always_available.issuperset(choices):
        for row, choice in enumerate(choices):
            if not 0 <= choice < choice_count:
                raise InvalidActionError(f"types must be in 0..{choice_count - 1}, got {choice}.")
            if not available.item(row, choice):
                raise InvalidActionError(
                    f"type {choice} ({choice_names[choice]}) is not available. "
                    "Choose among requests.available."
                )
    return choices


def build_feedback(
    sees: Sees,
    time: float,
    performance: float,
    ids: NDArray[np.int64],
    bits: NDArray[np.uint8],
    choices: Indices,
    rewards: Floats,
    outcomes: NDArray[np.int8],
    latencies: Floats,
    slot_times: Floats,
) -> Feedback:
    """Return `Feedback` with only the attributes that `sees` permits. The caller adds labels."""
    if sees is Sees.REWARDS or sees is Sees.EVERYTHING:
        return Feedback(
            time, performance, ids, bits, choices, rewards, outcomes, latencies, None, slot_times
        )
    return Feedback(time, performance, ids, bits, choices)
