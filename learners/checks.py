"""Conformance checks for learners, which `alansim check-learner` runs."""

import copy
import gc
import json
import numbers
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from learners import member_validation
from learners.arrays import Indices
from learners.interface import Feedback, Requests, Sees, State
from learners.registry import LearnerSpec
from learners.testing import environment
from learners.testing.harness import (
    CheckFailedError,
    CheckSkippedError,
    LearnerHarness,
    LearnerUnderTest,
)
from learners.user_code import format_user_traceback


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check."""

    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str = ""
    """The failure and how to fix it, or the reason for the skip."""


def check_construction(subject: LearnerUnderTest) -> None:
    LearnerHarness(subject)


def check_member_names(subject: LearnerUnderTest) -> None:
    spec, unused = subject.spec, member_validation.find_unused_members(subject.spec.learner)
    for name, owner in unused.items():
        if suggestion := member_validation.suggest_member_name(name, owner):
            raise CheckFailedError(f"member '{name}' is unused. Did you mean '{suggestion}'?")
    if LearnerHarness(subject).learner.sees is not spec.sees:
        raise CheckFailedError(
            "self.sees is set on the instance, where it is ignored. Set it on the class."
        )
    if spec.sees not in (Sees.NOTHING, Sees.EVERYTHING) and not spec.overrides_member("update"):
        # A learner with the default `sees` and no unused method is a static policy.
        has_unused_method = any(callable(getattr(spec.learner, name)) for name in unused)
        raise (
            CheckFailedError
            if has_unused_method or spec.overrides_member("sees")
            else CheckSkippedError
        )(
            f"sees is {spec.sees.name}, but the learner has no update method. "
            "Add update(self, feedback), or set sees = Sees.NOTHING."
        )


def check_shapes_and_ranges(subject: LearnerUnderTest) -> None:
    harness = LearnerHarness(subject)
    for epoch_length in (30, 1, 2, environment.N_TYPES, 300):
        harness.run_epochs(3, epoch_length)


def check_availability(subject: LearnerUnderTest) -> None:
    harness = LearnerHarness(subject)
    for unavailable_probability in (0.5, 0, 0, 0, 0, 0, 0, 0.2, 0.5, 1):
        requests = harness.env.generate_requests(30, unavailable_probability)
        choices = harness.select(environment.take_rows(requests, slice(None)))
        if not requests.available[np.arange(len(choices)), choices].all():
            raise CheckFailedError(
                "select returned a type for which requests.available is False. "
                "Use requests.best(scores), which returns the best available type."
            )
        harness.send_feedback(harness.env.compute_feedback(requests, choices))


def check_delayed_feedback(subject: LearnerUnderTest) -> None:
    harness = LearnerHarness(subject)
    requests = harness.env.generate_requests(240)
    choices = np.zeros(len(requests), np.intp)
    issue_epochs = requests.ids // 20
    end_epochs = issue_epochs + np.where(issue_epochs % 4 == 0, 1, 0) + (requests.ids % 7 == 0) * 3
    for epoch in range(end_epochs.max() + 1):
        if len(issued_rows := np.flatnonzero(issue_epochs == epoch)):
            choices[issued_rows] = harness.select(environment.take_rows(requests, issued_rows))
        if len(ended_rows := np.flatnonzero(end_epochs == epoch)):
            try:
                harness.send_feedback(
                    harness.env.compute_feedback(
                        environment.take_rows(requests, ended_rows), choices[ended_rows]
                    )
                )
            except Exception as error:
                raise CheckFailedError(
                    "feedback covers the requests that ended, not the last batch of select. "
                    f"Use feedback.ids, bits and types.\n{_format_learner_traceback(error)}"
                ) from None


def check_input_immutability(subject: LearnerUnderTest) -> None:
    def call_and_compare(method: Callable[[Any], Any], argument: Requests | Feedback) -> Any:
        before = copy.deepcopy(argument)
        result = method(argument)
        for name in (field.name for field in fields(argument)):
            if not _is_equal(getattr(argument, name), getattr(before, name)):
                argument_name = type(argument).__name__.lower()
                raise CheckFailedError(
                    f"the learner mutated {argument_name}.{name}. Modify a copy instead."
                )
        return result

    harness = LearnerHarness(subject)
    for _ in range(5):
        requests = harness.env.generate_requests(30)
        call_and_compare(
            harness.send_feedback,
            harness.env.compute_feedback(requests, call_and_compare(harness.select, requests)),
        )


def check_determinism(subject: LearnerUnderTest) -> None:
    if not _is_deterministic(subject):
        raise CheckFailedError(
            "two runs with the same seed returned different choices. Draw all randomness "
            "from rng, and store learned state on self, not on the class or in a module."
        )


def check_causality(subject: LearnerUnderTest) -> None:
    def select_first_half(epoch_count: int, later_rows: slice | int) -> Indices:
        harness = LearnerHarness(subject)
        for _ in range(epoch_count):
            harness.run_epochs(1)
        requests, order = harness.env.generate_requests(60), np.arange(60)
        order[30:] = order[later_rows]
        modified_requests = environment.take_rows(requests, order)
        modified_requests.ids = requests.ids
        return harness.select(modified_requests)[:30]

    _require_determinism(subject)
    for epoch_count in (0, 6):
        expected = select_first_half(epoch_count, slice(30, None))
        # Replace rows 30 to 59 with copies of one request, for five different requests.
        if any(
            not _is_equal(select_first_half(epoch_count, row), expected) for row in range(55, 60)
        ):
            raise CheckFailedError(
                "a choice depends on later requests in the batch, which have not arrived yet. "
                "Do not use a mean, maximum or ordering of the whole batch."
            )


def check_batch_invariance(subject: LearnerUnderTest) -> None:
    _require_determinism(subject)
    unsplit = LearnerHarness(subject)
    if _is_equal(unsplit.run_epochs(8), LearnerHarness(subject).run_epochs(8, batch_count=7)):
        return
    if unsplit.has_used_rng():
        raise CheckSkippedError(
            "the choices depend on the batch size, possibly through the order of random draws. "
            "To make them independent of it, draw one array with a row for each request."
        )
    raise CheckFailedError(
        "the choices changed when an epoch was split into several batches. "
        "Count requests or updates, not calls of select."
    )


def check_state_round_trip(subject: LearnerUnderTest) -> None:
    subject.require_methods("state", "load_state")
    trained = LearnerHarness(subject)
    trained.run_epochs(20)
    state = _copy_as_serialized(trained.learner.state(), "state")
    loaded = [LearnerHarness(subject, seed, copy.deepcopy(state)) for seed in (2, 3, 4)]
    if name := _find_differing_key(_copy_as_serialized(loaded[0].learner.state(), "state"), state):
        raise CheckFailedError(
            f"'{name}' differs after load_state. Load every key that state returns."
        )

    is_stochastic = trained.has_used_rng()
    trained.rng.bit_generator.state = loaded[0].rng.bit_generator.state
    requests = environment.SyntheticEnvironment(
        subject.spec.sees, trained.env.issued_count
    ).generate_requests(600)
    original = trained.select(requests)
    copies = [harness.select(harness.env.generate_requests(600)) for harness in loaded]
    # A learner may buffer random draws. Its copies then only need a similar mean reward.
    rewards = environment.compute_expected_rewards(requests)[
        np.arange(600), [original, *copies]
    ].mean(axis=1)
    if not (
        _is_equal(copies[0], original) or (is_stochastic and rewards[1:].max() > rewards[0] - 0.05)
    ):
        raise CheckFailedError(
            "after load_state, the learner chose differently from the original. "
            "Return every learned value from state."
        )
    loaded[0].send_feedback(
        loaded[0].env.compute_feedback(
            environment.SyntheticEnvironment(subject.spec.sees).generate_requests(600), copies[0]
        )
    )
    loaded[0].run_epochs(2)


def check_frozen_state(subject: LearnerUnderTest) -> None:
    subject.require_methods("state", "load_state")
    trained = LearnerHarness(subject)
    trained.run_epochs(20)
    state = _copy_as_serialized(trained.learner.state(), "state")
    frozen = LearnerHarness(subject, state=copy.deepcopy(state), frozen=True)

    def select_batches() -> None:
        for _ in range(10):
            frozen.select(frozen.env.generate_requests(300, unavailable_probability=0.2))
            frozen.learner.diagnostics()

    select_batches()
    if name := _find_differing_key(_copy_as_serialized(frozen.learner.state(), "state"), state):
        raise CheckFailedError(
            f"'{name}' changed in a frozen run. Learn only in update, "
            "or add a stop_learning method that disables learning in select."
        )
    # Retaining 3,000 requests takes at least 8 bytes for each.
    if _measure_retained_bytes(select_batches) > 20_000:
        raise (
            CheckFailedError
            if subject.spec.overrides_member("stop_learning")
            else CheckSkippedError
        )(
            "memory use grows in a frozen run, in which update is never called. "
            "Store no per-request data after stop_learning."
        )


def check_preparation(subject: LearnerUnderTest) -> None:
    subject.require_methods("prepare")
    if subject.prepared_state is None:
        return
    shared = _copy_as_serialized(subject.prepared_state, "prepare")
    if name := _find_differing_key(_copy_as_serialized(subject.prepare(), "prepare"), shared):
        raise CheckFailedError(
            f"prepare returned a different '{name}' for the same seed. "
            "Draw all randomness from rng."
        )
    LearnerHarness(subject, state=shared).run_epochs(5)
    if name := _find_differing_key(_copy_as_serialized(subject.prepared_state, "prepare"), shared):
        raise CheckFailedError(
            f"a run changed '{name}', which other runs share. Copy it in load_state."
        )


def check_diagnostics(subject: LearnerUnderTest) -> None:
    subject.require_methods("diagnostics")
    harness = LearnerHarness(subject)
    for _ in range(5):
        harness.run_epochs(1)
        metrics = harness.learner.diagnostics()
        if not isinstance(metrics, dict) or not all(
            isinstance(name, str) and isinstance(value, numbers.Real)
            for name, value in metrics.items()
        ):
            raise CheckFailedError(f"diagnostics returned {metrics!r}. Return a dict[str, float].")


CHECKS = {
    "starts": check_construction,
    "shapes and ranges": check_shapes_and_ranges,
    "member names": check_member_names,
    "chooses available types": check_availability,
    "takes late feedback": check_delayed_feedback,
    "leaves inputs unchanged": check_input_immutability,
    "repeatability": check_determinism,
    "no use of later rows": check_causality,
    "any split of a batch": check_batch_invariance,
    "state round trip": check_state_round_trip,
    "stays frozen": check_frozen_state,
    "preparation": check_preparation,
    "diagnostics": check_diagnostics,
}
"""The check functions, by the name that is reported."""
PREREQUISITE_CHECKS = (check_construction, check_shapes_and_ranges)
"""If one of these fails, the remaining checks are skipped."""


def check(spec: LearnerSpec) -> Iterator[CheckResult]:
    """Run every conformance check on a learner.

    An exception that the learner raises is reported as a failed check.

    Args:
        spec: The learner and its parameters, from `registry.find`.

    Yields:
        The result of each check, in the order of `CHECKS`.

    Example:
        >>> from learners import checks, registry
        >>> results = checks.check(registry.find("random"))
        >>> [result.name for result in results if result.status == "failed"]
        []
    """
    subject, failed_prerequisite = LearnerUnderTest(spec), ""
    for name, run_check in CHECKS.items():
        if failed_prerequisite:
            yield CheckResult(
                name, "skipped", f"requires the check '{failed_prerequisite}' to pass."
            )
            continue
        try:
            with subject.exit_stack:
                run_check(subject)
            result = CheckResult(name, "passed")
        except CheckSkippedError as reason:
            result = CheckResult(name, "skipped", str(reason))
        except CheckFailedError as failure:
            result = CheckResult(name, "failed", str(failure))
        except Exception as error:
            result = CheckResult(
                name,
                "failed",
                f"the learner raised an exception.\n{_format_learner_traceback(error)}",
            )
        if result.status == "failed" and run_check in PREREQUISITE_CHECKS:
            failed_prerequisite = name
        yield result


def _is_deterministic(subject: LearnerUnderTest) -> bool:
    return _is_equal(LearnerHarness(subject).run_epochs(10), LearnerHarness(subject).run_epochs(10))


def _require_determinism(subject: LearnerUnderTest) -> None:
    if not _is_deterministic(subject):
        raise CheckSkippedError("requires the check 'repeatability' to pass.")


def _measure_retained_bytes(action: Callable[[], None]) -> int:
    with ExitStack() as cleanup:
        if not tracemalloc.is_tracing():
            tracemalloc.start()
            cleanup.callback(tracemalloc.stop)
        before = tracemalloc.get_traced_memory()[0]
        action()
        gc.collect()
        return tracemalloc.get_traced_memory()[0] - before


def _copy_as_serialized(state: Any, method: str) -> State:
    """Return a copy of `state` as it would be read from a file. Raises CheckFailedError."""
    if not (isinstance(state, dict) and all(isinstance(name, str) for name in state)):
        raise CheckFailedError(
            f"{method} returned a {type(state).__name__}. Return a dict with str keys."
        )
    saved = {}
    for name, value in state.items():
        try:
            is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
            saved[name] = value.copy() if is_array else json.loads(json.dumps(value))
        except (TypeError, ValueError):
            raise CheckFailedError(
                f"{method} returned '{name}' as a {type(value).__name__}, which cannot be saved. "
                "Return a numeric array or a JSON-serializable value."
            ) from None
    return saved


def _find_differing_key(first: State, second: State) -> str | None:
    return next(
        (name for name in first | second if not _is_equal(first.get(name), second.get(name))), None
    )


def _is_equal(first: Any, second: Any) -> bool:
    try:
        np.testing.assert_equal(first, second)
    except AssertionError:
        return False
    return True


def _format_learner_traceback(error: Exception) -> str:
    frames, harness_modules = error.__traceback__, (__name__, LearnerHarness.__module__)
    while (
        frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__") in harness_modules
    ):
        frames = frames.tb_next
    return format_user_traceback(error.with_traceback(frames))
