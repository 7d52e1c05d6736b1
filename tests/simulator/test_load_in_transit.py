"""Tests that the load seen by rules, learners and the oracle includes requests in transit."""

import collections

import pytest
from simulator.scenario_factory import SimulationResult, make_link, make_scenario, simulate_records

import alansim


def make_star_network(eep_count, delay, routing, **link_keys):
    names = [f"e{index}" for index in range(eep_count)]
    return {
        "links": [make_link("user", name, delay, **link_keys) for name in names],
        "clients": ["user"],
        "eeps": {name: {} for name in names},
        "routing": routing,
    }


@pytest.mark.parametrize("routing", ["e0", "least-loaded"])
def test_request_counts_as_load_from_departure_until_it_leaves_the_eep(
    make_trace_scenario, routing
):
    """Transit takes 2 s and execution 1 s. Request 1 expires in transit, at 1.5 s."""
    network = make_star_network(1, 2, routing)
    times, timeouts = [0, 0.5, 1, 1.75, 3.5, 20], [99, 1, 99, 99, 99, 99]
    result = SimulationResult(
        make_trace_scenario(times, {"time_to_live": timeouts}, network=network)
    )
    assert result.get_offered("load").tolist() == [0, 1, 2, 2, 2, 0]


def test_load_report_omits_requests_that_have_not_left(make_trace_scenario):
    network = make_star_network(1, 10, "e0") | {"load_reports": "2 s"}
    result = SimulationResult(make_trace_scenario([0, 1, 2.5, 3], network=network), steps=[3])
    assert result.get_offered("load").tolist() == [0, 2]


def test_least_loaded_spreads_a_burst_over_distant_eeps(make_trace_scenario):
    records = simulate_records(
        make_trace_scenario([0] * 12, network=make_star_network(4, 0.05, "least-loaded"))
    )
    assert list(collections.Counter(records.eep).values()) == [3] * 4


def test_least_loaded_splits_uploads_that_queue_on_the_links():
    network = make_star_network(2, 0.001, "least-loaded", bandwidth="8 Mbit/s")
    network["links"][1]["delay"] = "2 ms"
    workload = {"arrivals": {"poisson": "15/s"}, "content": "client"}
    scenario = make_scenario(
        epochs=20,
        network=network,
        proxylets={"a": {"execution_time": "1 ms", "output_ratio": 0}},
        workload=workload | {"requests": {"size": "100 kB"}},
    )
    records = simulate_records(scenario)
    assert (records.eep == "e0").mean() == pytest.approx(0.5, abs=0.1)
    assert records.latency_s.median() < 0.2


@pytest.mark.parametrize("learner", ["oracle", "thompson", "snap-drift"])
def test_policy_outperforms_random_on_distant_eeps(learner):
    scenario = make_scenario(
        epochs=20,
        network=make_star_network(12, 0.05, "learner"),
        proxylets={"a": {"execution_time": "40 ms", "quality": 1}},
        workload={"arrivals": {"poisson": "150/s"}, "requests": {"time_to_live": "300 ms"}},
        feedback__criteria=[{"weights": {"quality": 1, "latency": 1}}],
    )
    policy, baseline = (
        alansim.run(scenario, name).summary["performance"].item() for name in (learner, "random")
    )
    assert policy > baseline


def test_learner_reacts_to_each_arrival_by_default():
    """`large` takes 400 ms, so most of a batch of 50 requests would expire."""
    models = {
        "large": {"quality": 0.9, "execution_time": "400 ms"},
        "small": {"quality": 0.6, "execution_time": "10 ms"},
    }
    scenario = make_scenario(
        epochs=10,
        proxylets=models,
        workload={"arrivals": {"poisson": "10/s"}, "requests": {"time_to_live": "1 s"}},
        feedback__criteria=[{"weights": {"quality": 1}}],
    )
    assert alansim.run(scenario, "best-in-time").summary["performance"].item() > 0.6
