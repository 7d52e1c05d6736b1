"""Every built-in learner passes the checks, and every check detects its fault."""

import itertools

import numpy as np
import pytest

from learners import Learner, Sees, checks, registry

BUILT_IN = [
    name
    for name, entry in registry.get_entry_points().items()
    if entry.module.startswith("learners.") and not entry.module.startswith("learners.meta")
]
VARIANTS = [
    "thompson(load=false)",
    "thompson(feedback=performance)",
    "snap-drift(reselect=provisional)",
    "snap-drift(reselect=none, training=interleaved)",
]


def run_checks(learner):
    return {result.name: result for result in checks.check(registry.find(learner))}


def filter_by_status(results, status):
    return [name for name, result in results.items() if result.status == status]


@pytest.mark.parametrize("name", [*BUILT_IN, *VARIANTS])
def test_built_in_passes(name):
    not_passed = [result for result in run_checks(name).values() if result.status != "passed"]
    assert [result for result in not_passed if "which is optional" not in result.detail] == []


class ConformingLearner(Learner):
    """Implements every optional method correctly."""

    sees = Sees.REWARDS

    def __init__(self, problem, rng):
        self.rng = rng
        self.weights = np.zeros((problem.n_bits, problem.n_types))

    def compute_scores(self, requests):
        return requests.bits @ self.weights

    def select(self, requests):
        return requests.best(self.compute_scores(requests).round(9))

    def update(self, feedback):
        for bits, choices, reward in zip(
            feedback.bits, feedback.types, feedback.rewards, strict=True
        ):
            self.weights[:, choices] += 0.05 * bits * (reward - bits @ self.weights[:, choices])

    def state(self):
        return {"weights": self.weights.copy()}

    def load_state(self, state):
        self.weights = state["weights"].copy()

    def diagnostics(self):
        return {"size": np.abs(self.weights).sum()}

    @classmethod
    def prepare(cls, problem, rng):
        return {"weights": rng.uniform(0.1, 0.11, (problem.n_bits, problem.n_types))}


def make_variant(**methods):
    return type("Variant", (ConformingLearner,), methods)


def store_choices(self, requests):
    self.choices = ConformingLearner.select(self, requests)
    return self.choices


def pair_with_last_choices(self, feedback):
    if hasattr(self, "choices"):
        np.bincount(self.choices, feedback.rewards)
    ConformingLearner.update(self, feedback)


def centre_rewards(self, feedback):
    feedback.rewards -= 0.1
    ConformingLearner.update(self, feedback)


def zero_clients(self, requests):
    requests.clients[:] = 0
    return ConformingLearner.select(self, requests)


def count_calls(self, requests):
    self.weights[:, 0] += 0.01
    return requests.bits @ self.weights


def compute_noisy_scores(self, requests):
    return self.rng.normal(requests.bits @ self.weights, 0.01)


def alias_weights(self, state):
    self.weights = state["weights"]


def ignore_weights(self, state):
    self.loaded_state = state


def store_ids(self, requests):
    vars(self).setdefault("pending", []).extend(requests.ids.tolist())
    return ConformingLearner.select(self, requests)


def make_minimal_learner(**members):
    return type("Bare", (Learner,), {"select": lambda s, r: r.available.argmax(axis=1)} | members)


def do_nothing(self, *arguments):
    pass


COUNTER = itertools.count()
FAULTS = {
    "no __init__ arguments": ("starts", make_variant(__init__=lambda self: None), "TypeError"),
    "one choice": ("shapes and ranges", make_variant(select=lambda s, r: 0), "shape ()"),
    "a column": ("shapes and ranges", make_variant(select=lambda s, r: r.bits[:, :1]), "(30, 1)"),
    "floats": ("shapes and ranges", make_variant(select=lambda s, r: np.zeros(len(r))), "float64"),
    "index out of range": (
        "shapes and ranges",
        make_variant(select=lambda s, r: [6] * len(r)),
        "type 6",
    ),
    "negative": ("shapes and ranges", make_variant(select=lambda s, r: [-1] * len(r)), "type -1"),
    "squeezed output": (
        "shapes and ranges",
        make_variant(select=lambda s, r: ConformingLearner.select(s, r).squeeze()),
        "for 1 requests",
    ),
    "reads feedback above its level": (
        "shapes and ranges",
        make_variant(sees=Sees.LABELS),
        "NoneType",
    ),
    "updaet": ("member names", make_minimal_learner(updaet=do_nothing), "Did you mean 'update'?"),
    "updte in a subclass": (
        "member names",
        make_variant(updte=do_nothing),
        "Did you mean 'update'?",
    ),
    "loadState": ("member names", make_variant(loadState=do_nothing), "Did you mean 'load_state'?"),
    "staet": ("member names", make_variant(staet=do_nothing), "Did you mean 'state'?"),
    "diagnostic": (
        "member names",
        make_variant(diagnostic=do_nothing),
        "Did you mean 'diagnostics'?",
    ),
    "prepair": (
        "member names",
        make_variant(prepair=classmethod(do_nothing)),
        "Did you mean 'prepare'?",
    ),
    "see": (
        "member names",
        make_minimal_learner(update=do_nothing, see=Sees.REWARDS),
        "Did you mean 'sees'?",
    ),
    "sees on self": (
        "member names",
        make_minimal_learner(
            update=do_nothing, __init__=lambda s, *_: setattr(s, "sees", Sees.REWARDS)
        ),
        "on the class",
    ),
    "learn": ("member names", make_minimal_learner(learn=do_nothing), "no update method"),
    "no update": ("member names", make_minimal_learner(sees=Sees.REWARDS), "no update method"),
    "learns in select": (
        "stays frozen",
        make_variant(compute_scores=count_calls),
        "'weights' changed",
    ),
    "leaks memory": (
        "stays frozen",
        make_variant(select=store_ids, stop_learning=do_nothing),
        "memory",
    ),
    "argmax": (
        "chooses available types",
        make_variant(select=lambda s, r: s.compute_scores(r).round(9).argmax(axis=1)),
        "requests.best",
    ),
    "assumes immediate feedback": (
        "takes late feedback",
        make_variant(select=store_choices, update=pair_with_last_choices),
        "requests that ended",
    ),
    "writes to feedback": (
        "leaves inputs unchanged",
        make_variant(update=centre_rewards),
        ".rewards",
    ),
    "writes to requests": (
        "leaves inputs unchanged",
        make_variant(select=zero_clients),
        ".clients",
    ),
    "private generator": (
        "repeatability",
        make_variant(
            compute_scores=lambda s, r: np.random.default_rng(next(COUNTER)).random((len(r), 6))
        ),
        "from rng",
    ),
    "batch mean": (
        "no use of later rows",
        make_variant(compute_scores=lambda s, r: (r.bits - r.bits.mean(axis=0)) @ s.weights),
        "later requests",
    ),
    "next row": (
        "no use of later rows",
        make_variant(compute_scores=lambda s, r: np.vstack([r.bits[1:], r.bits[-1:]]) @ s.weights),
        "later requests",
    ),
    "counts calls": (
        "any split of a batch",
        make_variant(compute_scores=count_calls),
        "calls of select",
    ),
    "object in state": ("state round trip", make_variant(state=lambda s: {"rng": s.rng}), "'rng'"),
    "loads nothing": (
        "state round trip",
        make_variant(load_state=ignore_weights),
        "'weights' differs",
    ),
    "incomplete state": (
        "state round trip",
        make_variant(state=lambda s: {}, load_state=ignore_weights),
        "chose differently",
    ),
    "incomplete state with random choices": (
        "state round trip",
        make_variant(
            state=lambda s: {}, load_state=ignore_weights, compute_scores=compute_noisy_scores
        ),
        "chose differently",
    ),
    "nondeterministic prepare": (
        "preparation",
        make_variant(
            prepare=lambda problem, rng: {"weights": np.full((25, 6), next(COUNTER) / 1e4)}
        ),
        "a different 'weights'",
    ),
    "mutates prepared state": (
        "preparation",
        make_variant(load_state=alias_weights),
        "a run changed",
    ),
    "string metric": ("diagnostics", make_variant(diagnostics=lambda s: {"a": "b"}), "{'a': 'b'}"),
}


@pytest.mark.parametrize(
    "learner", [ConformingLearner, make_variant(compute_scores=compute_noisy_scores)]
)
def test_conforming_learner_passes_every_check(learner):
    assert len(filter_by_status(run_checks(learner), "passed")) == len(checks.CHECKS)


@pytest.mark.parametrize(("name", "learner", "detail"), FAULTS.values(), ids=FAULTS)
def test_fault_is_detected(name, learner, detail):
    result = run_checks(learner)[name]
    assert result.status == "failed"
    assert detail in result.detail


def test_every_check_is_covered_by_a_fault():
    assert {name for name, _, _ in FAULTS.values()} == set(run_checks(ConformingLearner))


def test_missing_optional_methods_are_skipped():
    results = run_checks(make_minimal_learner())
    optional = ["state round trip", "stays frozen", "preparation", "diagnostics"]
    assert filter_by_status(results, "skipped") == ["member names", *optional]
    assert filter_by_status(results, "failed") == []


def test_helpers_with_similar_names_are_not_misspellings():
    def update(self, feedback):
        return [self.closer() for _ in feedback.ids]

    learner = make_minimal_learner(
        update=update, closer=do_nothing, stats=do_nothing, clone=do_nothing, seed=1, updates=0
    )
    assert run_checks(learner)["member names"].status == "passed"


def test_memory_growth_without_stop_learning_is_skipped_with_hint():
    results = run_checks(make_variant(select=store_ids))
    assert filter_by_status(results, "failed") == []
    assert "stop_learning" in results["stays frozen"].detail


def test_different_order_of_draws_is_not_a_failure():
    def draw_twice(self, requests):
        return self.rng.random((len(requests), 6)) + self.rng.random((len(requests), 6))

    results = run_checks(make_variant(compute_scores=draw_twice))
    assert filter_by_status(results, "skipped") == ["any split of a batch"]
    assert filter_by_status(results, "failed") == []


def test_traceback_starts_at_learner_frame():
    results = run_checks(make_variant(select=lambda self, requests: 1 / 0))
    assert filter_by_status(results, "failed") == ["shapes and ranges"]
    detail = results["shapes and ranges"].detail
    assert "ZeroDivisionError" in detail
    assert detail.count('File "') == 1
    assert __file__ in detail


def test_every_created_learner_is_closed_once():
    created, closed = [], []

    def initialise(self, problem, rng):
        ConformingLearner.__init__(self, problem, rng)
        created.append(self)

    run_checks(make_variant(__init__=initialise, close=lambda self: closed.append(self)))
    assert created
    assert sorted(map(id, created)) == sorted(map(id, closed))
