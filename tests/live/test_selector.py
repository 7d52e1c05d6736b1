import asyncio
import gc
import math
import multiprocessing
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import alansim
from alansim import InputError, Selector
from alansim.live import selector as selector_module
from alansim.workload.encoder import Encoder
from learners import Learner, Outcome, Sees


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(selector_module, "perf_counter", lambda: now[0])
    return now


@pytest.fixture
def spy():
    class SpyLearner(Learner):
        sees = Sees.REWARDS

        def select(self, requests):
            self.offers.append(requests)
            choice_count = self.problem.n_types
            return requests.best(1.0 * (np.arange(choice_count) == requests.ids[0] % choice_count))

        def update(self, feedback):
            self.feedback_batches.append(feedback)

    SpyLearner.offers, SpyLearner.feedback_batches = [], []
    return SpyLearner


def replay_simulation(requests, overrides, spy, clock, report_expired=True):
    """Replay `requests` through a selector. Returns the simulation's offers and feedback."""
    offers, feedback = spy.offers[:], spy.feedback_batches[:-1]
    spy.offers.clear()
    spy.feedback_batches.clear()
    selector, selections = Selector("small.yaml", spy, set=overrides), {}
    rows = list(requests.itertuples())
    events = [(row.arrival_s, row.id, 0, row) for row in rows]
    events += [(row.end_s, row.id, 1, row) for row in rows]
    for time, _, is_end, row in sorted(events):
        clock[0] = time
        if not is_end:
            fields = {"priority": row.priority} if "priority" in requests else {}
            fields |= {"size": row.size_bytes, "time_to_live": row.time_to_live_s}
            selections[row.id] = selector.choose(**fields)
        elif report_expired or row.outcome != "expired":
            assert selector.report(selections[row.id], row.outcome)
    return offers, feedback


def assert_same_feedback(actual, expected):
    for live, simulated in zip(actual, expected, strict=True):
        for name in live.__slots__:
            value = pytest.approx(getattr(simulated, name), nan_ok=True, abs=1e-9)
            assert getattr(live, name) == value, name


@pytest.mark.parametrize("load_reports", [None, "30 ms"])
def test_replayed_simulation_gives_identical_requests_and_feedback(clock, spy, load_reports):
    """The selector gets only arrivals and ends, and must infer the load and slot times."""
    weights = {"latency": 1, "quality": 2, "price": 1, "short_execution": 1, "energy": 1}
    overrides = {
        "epochs": 30,
        "decide_every": 1,
        "network.eeps.edge": {"slots": 2, "queue": 4, "power": {"idle": "1 W", "busy": "9 W"}},
        "network.links": [{"ends": ["phone", "edge"], "energy": "1000 nJ/bit"}],
        "network.clients": ["phone"],
        "network.load_reports": load_reports,
        "workload.content": "client",
        "feedback.energy_budget": "0.3 J",
        "proxylets.fine.output_ratio": 0.5,
        "proxylets.fine.execution_time": {"exponential": "20 ms"},
        "workload.requests.time_to_live": {"uniform": ["10 ms", "80 ms"]},
        "workload.fields": {"priority": {"uniform": [-1, 1]}},
        "encoding.fields": ["priority"],
        "feedback.criteria": [{"weights": weights}, {"from_epoch": 9, "weights": {"latency": 1}}],
    }
    requests = alansim.run("small.yaml", spy, set=overrides).requests
    assert set(requests["outcome"]) == {"completed", "rejected", "expired"}
    offers, expected_feedback = replay_simulation(requests, overrides, spy, clock)
    for live, simulated in zip(spy.offers, offers, strict=True):
        for name in ("ids", "bits", "clients", "available", "load", "backlog", "eeps", "caches"):
            assert np.array_equal(getattr(live, name), getattr(simulated, name)), name
        assert live.values.tobytes() == simulated.values.tobytes()
    assert len(expected_feedback) == 29
    assert_same_feedback(spy.feedback_batches, expected_feedback)


def test_an_outage_gives_the_same_feedback_as_in_a_simulation(clock, spy):
    events = [{"time": "0.3 s", "eep_down": "edge"}, {"time": "0.5 s", "eep_up": "edge"}]
    overrides = {"epochs": 20, "decide_every": 1, "events": events}
    requests = alansim.run("small.yaml", spy, set=overrides).requests
    assert set(requests["outcome"]) == {"completed", "failed"}
    _, expected = replay_simulation(requests, overrides, spy, clock)
    assert_same_feedback(spy.feedback_batches, expected)


def test_slot_times_exclude_the_delay_of_links(clock, spy):
    overrides = {
        "epochs": 20,
        "decide_every": 1,
        "network.links": [{"ends": ["phone", "edge"], "delay": "50 ms"}],
        "network.clients": ["phone"],
        "proxylets.fine.execution_time": {"exponential": "15 ms"},
    }
    requests = alansim.run("small.yaml", spy, set=overrides).requests
    assert requests["wait_s"].max() > 0
    _, expected = replay_simulation(requests, overrides, spy, clock)
    assert_same_feedback(spy.feedback_batches, expected)


def test_an_unreported_request_leaves_the_load_at_its_deadline(clock, spy):
    overrides = {"epochs": 20, "decide_every": 1, "workload.requests.time_to_live": "20 ms"}
    overrides |= {"proxylets.fine.execution_time": {"exponential": "20 ms"}}
    requests = alansim.run("small.yaml", spy, set=overrides).requests
    offers, feedback = replay_simulation(requests, overrides, spy, clock, report_expired=False)
    assert [list(offer.load) for offer in spy.offers] == [list(offer.load) for offer in offers]
    assert_same_feedback(spy.feedback_batches, feedback)


def test_rejection_without_a_full_queue_is_reported_as_a_failure(clock, spy):
    selector = Selector("small.yaml", spy, set={"epoch_length": 1})
    selector.report(selector.choose(size=1), "rejected")
    selector.choose(size=1)
    assert (list(spy.feedback_batches[0].outcomes), list(spy.feedback_batches[0].slot_times)) == (
        [Outcome.FAILED],
        [0],
    )


def test_a_value_on_an_edge_gets_the_encoders_bits(spy):
    scenario = alansim.load("small.yaml", {"encoding.edges": {"size": ["1 kB", "2 kB"]}})
    selector, encoder = Selector(scenario, spy), Encoder.from_scenario(scenario)
    for size in (999, 1000, 1000.5, 2000, 1999, 2001, 0):
        selector.choose(size=size)
    assert all(np.array_equal(offer.bits, encoder.encode(offer.values)) for offer in spy.offers)


def test_reported_latency_and_execution_override_measured_values(clock, spy):
    overrides = {"epoch_length": 3, "feedback.criteria": [{"weights": {"latency": 1}}]}
    selector = Selector("small.yaml", spy, set=overrides)
    first, second, third = (selector.choose(size=1, time_to_live=2) for _ in range(3))
    assert selector.report(second, latency=0.5, execution=0.25)
    assert selector.report(first, latency=3)
    assert selector.report(third, Outcome.LOST)
    assert not selector.report(second)
    selector.choose(size=1)
    [feedback] = spy.feedback_batches
    assert list(feedback.rewards) == [0, 0.75, 0]
    assert list(feedback.outcomes) == [Outcome.EXPIRED, Outcome.COMPLETED, Outcome.LOST]
    assert (feedback.slot_times[1], selector.performance) == (0.25, 0.25)


def test_performance_feedback_omits_per_request_values(spy):
    spy.sees = Sees.PERFORMANCE
    selector = Selector("small.yaml", spy)
    for _ in range(11):
        selector.report(selector.choose(size=1))
    [feedback] = spy.feedback_batches
    assert (feedback.performance, feedback.rewards, feedback.latencies, feedback.slot_times) == (
        0.5,
        *[None] * 3,
    )


def measure_healthy_share(selector, request_count, outcome="failed"):
    """Return the share of selections of `plain`, while the higher-quality `fine` fails."""
    names = []
    for _ in range(request_count):
        selection = selector.choose(size=2000)
        selector.report(
            selection, outcome if selection.name == "fine" else "completed", latency=0.001
        )
        names.append(selection.name)
    return names.count("plain") / request_count


@pytest.mark.parametrize("in_flight_count", [0, 2])
@pytest.mark.parametrize("outcome", ["failed", "rejected"])
@pytest.mark.parametrize("learner", ["thompson", "linucb", "epsilon-greedy", "snap-drift"])
def test_learners_avoid_a_service_that_fails_or_rejects(clock, learner, outcome, in_flight_count):
    selector = Selector("small.yaml", learner)
    for _ in range(in_flight_count):
        selector.choose(size=2000)
    measure_healthy_share(selector, 1000, outcome)
    assert measure_healthy_share(selector, 200, outcome) > 0.8


def test_saved_learner_loads_in_a_selector_and_a_simulation(clock):
    with Selector("small.yaml", "thompson") as selector:
        measure_healthy_share(selector, 500)
        selector.save("learned")
        with pytest.raises(InputError, match="exists already"):
            selector.save("learned")
    restored = Selector("small.yaml", load_learner="learned", frozen=True)
    assert measure_healthy_share(restored, 100) > 0.9
    overrides = {"workload.requests.size": "2 kB"}
    run = alansim.run("small.yaml", set=overrides, load_learner="learned", frozen=True)
    assert (run.requests["proxylet"] == "plain").mean() > 0.9


def test_threads_and_coroutines_share_one_selector(spy):
    selector = Selector("small.yaml", spy)

    async def handle_request():
        selection = selector.choose(size=1)
        await asyncio.sleep(0)
        assert selector.report(selection)
        return selection.id

    async def handle_requests():
        return [
            id
            for _ in range(20)
            for id in await asyncio.gather(*(handle_request() for _ in range(25)))
        ]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(6) as executor:
            ids = list(executor.map(lambda _: asyncio.run(handle_requests()), range(6)))
    finally:
        sys.setswitchinterval(interval)
    assert sorted(np.ravel(ids)) == list(range(3000))
    selector.choose(size=1)
    assert sorted(np.concatenate([feedback.ids for feedback in spy.feedback_batches])) == list(
        range(3000)
    )
    assert (list(spy.offers[-1].load), selector.in_flight_count) == ([0], 1)


def test_requests_that_are_never_reported_expire(clock, spy):
    selector = Selector("small.yaml", spy, set={"workload.requests.time_to_live": None})
    unreported = [selector.choose(size=1, time_to_live=ttl) for ttl in [1, math.nan] * 5]
    del unreported[1:]
    for time, expected_count in ((59, 5), (61, 0)):
        clock[0] = time
        for _ in range(10):
            selector.report(selector.choose(size=1))
        assert selector.in_flight_count == expected_count
    assert list(spy.feedback_batches[0].ids) == [0, 2, 4, 6, 8]
    assert set(spy.feedback_batches[0].outcomes) == {Outcome.EXPIRED}
    assert not selector.report(unreported[0])


def test_request_without_time_to_live_completes_after_default_timeout(clock, spy):
    selector = Selector("small.yaml", spy, set={"workload.requests.time_to_live": None})
    selection = selector.choose(size=1)
    clock[0] = 90
    for _ in range(30):
        selector.report(selector.choose(size=1))
    assert selector.report(selection)
    for _ in range(10):
        selector.choose(size=1)
    feedback = spy.feedback_batches[-1]
    assert (feedback.ids[0], feedback.outcomes[0], feedback.latencies[0]) == (0, 0, 90)


def test_a_selection_from_another_selector_is_rejected(clock):
    first, second = Selector("small.yaml"), Selector("small.yaml")
    selection, other_selection = first.choose(size=1), second.choose(size=1)
    for invalid in (other_selection, 0):
        with pytest.raises(InputError, match="not from this selector"):
            first.report(invalid)
    assert first.in_flight_count == 1
    assert len(selection) == 5
    assert first.report(pickle.loads(pickle.dumps(selection)))


def run_in_fork(function):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function()))
    child.start()
    try:
        assert receiver.poll(30), "the child process did not respond"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_during_choose_does_not_deadlock_the_child():
    selecting = threading.Event()

    class BlockingLearner(Learner):
        def select(self, requests):
            selecting.set()
            threading.Event().wait(0.5)
            return requests.best(np.zeros(2))

    selector = Selector("small.yaml", BlockingLearner)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(selector.choose, size=1)
        assert selecting.wait(30)
        assert run_in_fork(lambda: selector.report(selector.choose(size=1)))
    assert run_in_fork(lambda: selector.report(future.result())) is False
    assert selector.report(future.result())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("learner", ["random", "thompson"])
def test_forked_children_make_different_choices(clock, learner):
    selector = Selector("small.yaml", learner, set={"epoch_length": 1000})
    selector.choose(size=1)

    def choose_names():
        return [selector.choose(size=1).name for _ in range(200)]

    assert run_in_fork(choose_names) != run_in_fork(choose_names)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_inherits_the_learner_state(clock):
    selector = Selector("small.yaml", "thompson")
    measure_healthy_share(selector, 500, "expired")
    assert run_in_fork(lambda: measure_healthy_share(selector, 10, "expired")) > 0.7


def test_request_class_is_optional_if_classes_have_equal_fields(spy):
    overrides = {"workload.classes": {"a": {}, "b": {}}}
    assert Selector("small.yaml", spy, set=overrides).choose(size=1).id == 0
    selector = Selector("small.yaml", spy, set=overrides | {"workload.classes.b.loss": 0.5})
    with pytest.raises(InputError, match=r"loss: is required.*request_class"):
        selector.choose(size=1)


@pytest.mark.parametrize(
    "name", ["reported_outcome", "available", "request_class", "self", "field_values"]
)
def test_a_field_may_have_the_name_of_an_argument_or_an_internal_column(spy, name):
    @alansim.reward_term
    def read_field(served):
        return served[name]

    overrides = {"workload.fields": {name: {"uniform": [0, 1]}}, "epoch_length": 1}
    overrides |= {"feedback.criteria": [{"weights": {"read_field": 1}}]}
    selector = Selector("small.yaml", spy, set=overrides, plugins=[read_field])
    if name in ("available", "request_class"):
        with pytest.raises(InputError, match="in a mapping"):
            selector.choose(size=1, **{name: 0.25})
        selector.report(selector.choose({name: 0.25}, size=1))
    else:
        selector.report(selector.choose(size=1, **{name: 0.25}))
    selector.choose({name: 0}, size=1)
    assert selector.performance == 0.25


def test_memory_is_bounded_even_if_nothing_is_reported(clock, monkeypatch):
    monkeypatch.setattr("alansim.live.driver.MAX_IN_FLIGHT", 200)
    selector, block_counts = Selector("small.yaml"), []
    for _ in range(3):
        for size in range(3000):
            selector.choose(size=size)
        gc.collect()
        block_counts.append(sys.getallocatedblocks())
    assert selector.in_flight_count <= 240
    assert block_counts[2] - block_counts[1] < 500


def test_classes_clients_and_routes_determine_available_choices(spy):
    overrides = {
        "network.links": [{"ends": ["phone", "edge"]}, {"ends": ["laptop", "edge"]}],
        "network.clients": ["phone", "laptop"],
        "network.eeps.laptop": {"slots": 4},
        "network.routing": ["edge", "local"],
        "workload.classes": {"hard": {"proxylets": ["fine"], "loss": 0.5}, "easy": {}},
    }
    selector = Selector("small.yaml", spy, set=overrides)
    assert selector.choose(size=1, request_class="hard")[:3] == ("fine@edge", "fine", "edge")
    easy_request = {"size": 1, "request_class": "easy", "client": "laptop"}
    assert selector.choose(**easy_request, available={"fine@local"}).name == "fine@local"
    selector.choose(**easy_request)
    first, _, last = spy.offers
    assert (first.eeps.tolist(), first.values["loss"][0]) == ([[0, -1, 0, -1]], 0.5)
    assert (last.eeps.tolist(), last.backlog.tolist()) == ([[0, 1, 0, 1]], [[0.5, 0.25] * 2])
    with pytest.raises(InputError, match="request_class"):
        selector.choose(size=1, loss=0)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "size: is required"),
        ({"sise": 1}, "no field 'sise'"),
        ({"size": "1 kB"}, "size: must be a number"),
        ({"size": -1}, "size: must be from"),
        ({"size": math.nan}, "size: must be from"),
        ({"size": 1, "loss": 3}, "loss: must be from 0 to 1"),
        ({"size": 1, "client": "unknown"}, "no client 'unknown'"),
        ({"size": 1, "available": []}, "no choice in"),
        ({"size": 1, "available": ["fnie"]}, "no choice 'fnie'"),
    ],
)
def test_invalid_request_is_rejected_without_consuming_an_id(fields, message):
    selector = Selector("small.yaml")
    with pytest.raises(InputError, match=message):
        selector.choose(**fields)
    assert selector.choose(size=1).id == 0


def test_invalid_report_is_rejected_and_can_be_retried():
    selector = Selector("bandwidth", "random")
    fields = dict.fromkeys(("bandwidth", "time_to_live", "size", "loss", "guarantee"), 1)
    selection = selector.choose(**fields)
    invalid_values = {"latency": -1}, {"latency": math.nan}, {"execution": math.inf}
    for options in (
        {"outcome": "ok"},
        {"outcome": True},
        {},
        *({"bandwidth": 1} | values for values in invalid_values),
    ):
        with pytest.raises(InputError):
            selector.report(selection, **options)
    assert selector.report(selection, bandwidth=1e6)


@pytest.mark.parametrize("learner", ["oracle", "logistic"])
def test_a_learner_that_needs_the_simulator_is_rejected(learner):
    with pytest.raises(InputError, match=f"{learner} needs"):
        Selector("small.yaml", learner)
