"""Snap-drift under load, on small networks with known optimal policies."""

import dataclasses

import numpy as np
import pytest
from load_accessors import get_link_rate, get_mean_slot_time
from numpy.lib import recfunctions as rfn

import alansim
from learners import Sees
from learners.art.snap_drift import SnapDrift

TYPES = {
    "fast": {"quality": 0.6, "execution_time": "10 ms", "output_ratio": 0.05},
    "accurate": {"quality": 0.9, "execution_time": "200 ms"},
}


def build_scenario(rate, types=TYPES, slots=1, link_bandwidth="1 Gbit/s", **config):
    links = [{"ends": ["user", "edge"], "delay": "1 ms", "bandwidth": link_bandwidth}]
    requests = {"size": "50 kB", "time_to_live": "3 s"}
    return {
        "epochs": 60,
        "network": {"links": links, "clients": ["user"], "eeps": {"edge": {"slots": slots}}},
        "proxylets": types,
        "workload": {"arrivals": {"poisson": f"{rate}/s"}, "requests": requests},
        "feedback": {"criteria": [{"weights": {"quality": 1}}]},
        **config,
    }


def run_snap_drift(config, seed=1, **parameters):
    """Return the learner, and the performance of each feedback."""
    simulation = alansim.Simulation(
        config, Sees(parameters.get("feedback", "performance")), seed=seed
    )
    learner = SnapDrift(simulation.problem, np.random.default_rng(seed), **parameters)
    performances = []
    while not simulation.done:
        if feedback := simulation.step(learner.select(simulation.offer())):
            learner.update(feedback)
            performances.append(feedback.performance)
    return learner, np.array(performances)


@pytest.mark.parametrize("decide_every", [1, 50])
def test_mixes_two_types_to_saturate_slot(decide_every):
    # At 10 requests/s the slot can serve 47% of them with `accurate`, for a reward of 0.742.
    _, performances = run_snap_drift(build_scenario(10, decide_every=decide_every))
    assert (0.6 + 0.742) / 2 < performances[20:].mean() < 0.742
    assert performances.min() > 0.5


def test_returns_to_better_type_after_surge():
    events = [{"epoch": 21, "surge": 20}, {"epoch": 41, "surge": 1}]
    learner, performances = run_snap_drift(build_scenario(2, decide_every=1, events=events))
    assert performances[24:40].mean() > 0.59
    assert performances[46:].mean() > 0.88
    assert not learner.map.bank.regimes.any()


@pytest.mark.parametrize(("feedback", "tolerance"), [("performance", 0.25), ("rewards", 0.01)])
def test_inaccurate_execution_time_is_corrected(feedback, tolerance):
    types = TYPES | {"accurate": TYPES["accurate"] | {"advertised": {"execution_time": "30 ms"}}}
    types["unused"] = {"quality": 0.1, "execution_time": "300 ms"}
    learner, performances = run_snap_drift(
        build_scenario(10, types, decide_every=1), feedback=feedback
    )
    assert get_mean_slot_time(learner.map.load, 1) == pytest.approx(0.2, rel=tolerance)
    assert performances[30:].mean() > 0.66


def test_bottleneck_link_rate_is_estimated():
    # The link carries 500 kB/s, and `accurate` alone would send twice that.
    learner, performances = run_snap_drift(build_scenario(20, slots=50, link_bandwidth="4 Mbit/s"))
    assert get_link_rate(learner.map.load) == pytest.approx(500e3, rel=0.4)
    assert performances[20:].mean() > 0.62


def test_idle_network_adds_no_charge():
    learner, performances = run_snap_drift(build_scenario(10, slots=50))
    assert get_link_rate(learner.map.load) == np.inf
    assert np.median(performances[20:]) == pytest.approx(0.9)


def test_avoids_type_that_would_miss_request_deadline():
    # `accurate` sends a reply of over 50 kB too slowly, and one category cannot identify those.
    accurate = {"quality": 0.9, "execution_time": "1 ms", "bandwidth": "400 kbit/s"}
    config = build_scenario(10, TYPES | {"accurate": accurate}, slots=50)
    config["workload"]["requests"] = {"size": {"uniform": ["0 B", "100 kB"]}, "time_to_live": "1 s"}
    assert run_snap_drift(config, categories=1)[1][20:].mean() == pytest.approx(
        (0.9 + 0.6) / 2, abs=0.03
    )


def test_epoch_larger_than_request_buffer_is_not_inferred_as_queueing():
    learner, _ = run_snap_drift(build_scenario(10, slots=50, epochs=4, epoch_length=6000))
    assert get_link_rate(learner.map.load) == np.inf
    assert learner.map.bank.noise_scales.max() < 10


def test_custom_fields_do_not_change_choices():
    config = build_scenario(10, epochs=10, decide_every=1)
    simulation = alansim.Simulation(config)
    baseline, extended = (SnapDrift(simulation.problem, np.random.default_rng(1)) for _ in range(2))
    while not simulation.done:
        requests = simulation.offer()
        values = rfn.append_fields(requests.values, "priority", [7.0], usemask=False)
        types = baseline.select(requests)
        assert extended.select(dataclasses.replace(requests, values=values)) == types
        if feedback := simulation.step(types):
            baseline.update(feedback)
            extended.update(feedback)


def test_frozen_loaded_learner_avoids_overload():
    config = build_scenario(10, decide_every=50)
    state = run_snap_drift(config)[0].state()
    simulation = alansim.Simulation(config, seed=2)
    frozen = SnapDrift(simulation.problem, np.random.default_rng(2))
    frozen.load_state(state)
    frozen.stop_learning()
    performances = []
    while not simulation.done:
        performances.append(simulation.step(frozen.select(simulation.offer())).performance)
    assert np.mean(performances) > 0.66
    assert all(np.array_equal(value, state[key]) for key, value in frozen.state().items())


@pytest.mark.parametrize("feedback", ["performance", "rewards"])
@pytest.mark.parametrize("length", [1, 50])
def test_learns_without_advertised_properties_or_request_fields(feedback, length):
    config = build_scenario(10, {"a": {"quality": 0.2}, "b": {"quality": 0.8}}, epoch_length=length)
    config["epochs"], config["workload"]["requests"] = 1000 // length, {}
    performances = run_snap_drift(config, feedback=feedback)[1]
    assert performances[len(performances) // 2 :].mean() > 0.75


def test_only_credit_reselection_takes_rewards():
    with pytest.raises(alansim.InputError, match="requires reselect=credit"):
        alansim.run(build_scenario(1), "snap-drift(reselect=none, feedback=rewards)")


@pytest.mark.parametrize("name", ["ids", "values", "backlog", "eeps"])
def test_wrong_array_shape_is_rejected(name):
    simulation = alansim.Simulation(build_scenario(1, decide_every=50))
    learner, requests = SnapDrift(simulation.problem, np.random.default_rng(1)), simulation.offer()
    setattr(requests, name, getattr(requests, name)[:3])
    with pytest.raises(ValueError, match=f"requests.{name} must have shape"):
        learner.select(requests)


def test_noise_in_the_load_does_not_reorder_types_of_nearly_equal_times():
    """Otherwise the price would favour a slower type, and rise to its maximum."""
    study = alansim.compare("congested", ["snap-drift"], seeds=12, first_seed=1031, jobs=1)
    assert study.summary["settled_performance"].min() > 0.7
