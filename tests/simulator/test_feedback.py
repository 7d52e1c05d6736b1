"""Tests of reward terms, expected rewards, and the feedback at each `Sees` level."""

import math

import numpy as np
import pytest
from pytest import approx
from simulator.scenario_factory import (
    SimulationResult,
    make_link,
    make_random_policy,
    make_random_scenario,
    make_scenario,
    simulate_records,
)

from alansim import InputError, Simulation, load
from alansim.simulation.agent import InvalidActionError
from learners import Sees

TYPES = {
    "a": {"bandwidth": "2 kB/s", "execution_time": "1 s", "price": 1, "loss": "2%"},
    "b": {"bandwidth": "8 kB/s", "execution_time": "4 s", "price": 5, "output_ratio": 0.5},
}
NETWORK = {
    "links": [make_link("user", "edge", 0.5, bandwidth="4 kB/s")],
    "clients": ["user"],
    "eeps": {"edge": {}},
}
# Type a is limited by its 2 kB/s in requests 0 and 1. Type b is limited by the link's 4 kB/s in
# request 2, and sends 0 bytes in request 3. Request 4 expires.
REQUESTS = {
    "size": [4000, 4000, 4000, 0, 0],
    "time_to_live": [10, 20, 10, 10, 1],
    "bandwidth": [8000, 8000, 128_000, 32_000, 8000],
    "loss": [0.02, 0.01, 0, 0, 0],
    "guarantee": [0.1, 0.9, 0.5, 0.1, 0.1],
}


@pytest.fixture
def make_five_request_scenario(make_trace_scenario):
    def build_scenario(weights, **overrides):
        defaults = {
            "network": NETWORK,
            "proxylets": TYPES,
            "feedback__criteria__0__weights": weights,
        }
        return make_trace_scenario([0, 20, 40, 60, 80], REQUESTS, **defaults, **overrides)

    return build_scenario


@pytest.mark.parametrize("steps", [[1], [5]])
@pytest.mark.parametrize(
    ("weights", "rewards"),
    [
        ({"bandwidth": 1}, [2 / 8, 2 / 8, 4 / 8, 1]),
        ({"long_execution": 1}, [1 / 4, 1 / 4, 1, 1]),
        ({"short_execution": 1}, [3 / 4, 3 / 4, 0, 0]),
        ({"latency": 1}, [1 - 4 / 10, 1 - 4 / 20, 1 - 5.5 / 10, 1 - 5 / 10]),
        ({"price": 1}, [4 / 5, 4 / 5, 0, 0]),
        ({"fit": 1}, [1 / 2, 0, 1 / 4, 1 / 2]),
        ({"price": 3, "long_execution": 1, "fit": 0}, [0.6625, 0.6625, 0.25, 0.25]),
    ],
)
def test_reward_terms_match_analytical_values(make_five_request_scenario, weights, rewards, steps):
    records = simulate_records(make_five_request_scenario(weights), [0, 0, 1, 1, 1], steps=steps)
    assert list(records.reward) == approx([*rewards, 0])


def test_charging_levels_multiply_the_price(make_five_request_scenario):
    levels = [{"from_guarantee": 0.5, "factor": 1.5}, {"from_guarantee": 0.8, "factor": 2}]
    records = simulate_records(
        make_five_request_scenario({"price": 1}, feedback__charging=levels), [0, 0, 1, 1, 1]
    )
    assert list(records.charge) == [1, 2, 7.5, 5, 0]
    assert list(records.reward) == approx([0.9, 0.8, 0.25, 0.5, 0])


def test_term_is_clipped_to_unit_interval():
    records = simulate_records(make_scenario(proxylets__a__execution_time={"exponential": "1 s"}))
    assert records.execution_s.max() > 1
    assert list(records.reward) == approx(list(records.execution_s.clip(upper=1)))


@pytest.mark.parametrize("term", ["bandwidth", "latency", "price", "fit"])
def test_undefined_term_raises_input_error(term):
    with pytest.raises(InputError, match=f"{term}: the term '{term}' is undefined"):
        make_scenario(feedback__criteria=[{"weights": {term: 1}}])


def test_feedback_scores_ended_requests_with_criterion_at_issue_time(make_trace_scenario):
    criteria = [
        {"weights": {"long_execution": 1}},
        {"from_epoch": 2, "weights": {"short_execution": 1}},
    ]
    scenario = make_trace_scenario(
        [0, 0.1, 0.2, 0.3, 3.5], epoch_length=2, feedback__criteria=criteria
    )
    empty_feedback, first, last = SimulationResult(scenario, steps=[2]).feedbacks
    assert empty_feedback is None
    assert (first.time, list(first.ids), list(first.rewards)) == (3.5, [0, 1, 2], [1, 1, 0])
    assert first.performance == approx(2 / 3)
    assert (last.time, list(last.ids), list(last.latencies)) == (5, [3, 4], [3.7, 1.5])


def test_scripted_profile_overrides_performance_but_not_rewards():
    profile = [{"performance": 0.2}, {"from_epoch": 3, "performance": 0.7}]
    result = SimulationResult(make_scenario(epochs=4, feedback__profile=profile), steps=[50])
    assert [feedback.performance for feedback in result.feedbacks] == [0.2, 0.2, 0.7, 0.7]
    assert set(result.records.reward) == {1}


@pytest.mark.parametrize(
    ("sees", "expected_fields"),
    [
        (Sees.PERFORMANCE, set()),
        (Sees.REWARDS, {"rewards", "outcomes", "latencies"}),
        (Sees.LABELS, {"labels"}),
        (Sees.EVERYTHING, {"rewards", "outcomes", "latencies", "expected_rewards", "criterion"}),
    ],
)
def test_sees_level_limits_visible_fields(sees, expected_fields):
    result = SimulationResult(make_scenario(decide_every=50), sees=sees)
    fields = dict.fromkeys(("rewards", "outcomes", "latencies", "labels"), result.feedbacks[0])
    fields |= dict.fromkeys(("expected_rewards", "criterion"), result.offers[0])
    assert {
        name for name, source in fields.items() if getattr(source, name) is not None
    } == expected_fields


@pytest.mark.parametrize("steps", [[None], [1]])
def test_labels_equal_oracle_choices_and_respect_limit(steps):
    scenario = load("mixed", {"epochs": 10})
    best_choices = (
        SimulationResult(scenario, sees=Sees.EVERYTHING)
        .get_offered("expected_rewards")
        .argmax(axis=1)
    )
    feedbacks = list(
        filter(None, SimulationResult(scenario, sees=Sees.LABELS, steps=steps).feedbacks)
    )
    ids, labels = (
        np.concatenate([getattr(feedback, name) for feedback in feedbacks])
        for name in ("ids", "labels")
    )
    assert 45 <= (labels >= 0).sum() <= 50
    assert list(labels[labels >= 0]) == list(best_choices[ids[labels >= 0]])


@pytest.mark.parametrize("seed", range(40))
def test_expected_reward_equals_simulated_reward_for_isolated_request(seed):
    document = make_random_scenario(seed).document.data
    overrides = {"network.proxylet_server": None, "failures": [], "workload.mobility": None}
    overrides |= {
        f"network.links.{index}.loss": 0 for index in range(len(document["network"]["links"]))
    }
    for index, (name, type_config) in enumerate(document["proxylets"].items()):
        for variant, key in enumerate(
            [name, *[f"{name}.hardware.gpu"] * ("hardware" in type_config)]
        ):
            overrides[f"proxylets.{key}.execution_time"] = f"{50 + 70 * index - 30 * variant} ms"
            overrides[f"proxylets.{key}.start_up"] = None
    overrides |= {"workload.requests.work": 0.7, "workload.classes.y.work": 1.6, "processes": []}
    overrides |= {"workload.arrivals": {"poisson": "6/h"}, "duration": None, "epochs": 6}
    scenario = load(document, overrides)
    result = SimulationResult(scenario, make_random_policy(scenario), Sees.EVERYTHING)
    records, expected_rewards = result.records, result.get_chosen("expected_rewards")
    is_isolated = (records.arrival_s.diff() > 60) & (records.arrival_s.diff(-1) < -60)
    # Round-robin depends on earlier choices, which the expected reward does not model.
    is_isolated &= (records.route != "round-robin") | (len(scenario.routes) == 1)
    assert is_isolated.any()
    np.testing.assert_allclose(
        expected_rewards[is_isolated], records.reward[is_isolated], rtol=0, atol=1e-9
    )


def test_expected_reward_averages_quantiles_and_includes_loss(make_trace_scenario):
    network = NETWORK | {"links": [make_link("user", "edge", 0.5, loss="20%")]}
    scenario = make_trace_scenario(
        [0],
        {"time_to_live": [3]},
        network=network,
        proxylets__a__execution_time={"exponential": "1 s"},
        feedback__criteria=[{"weights": {"latency": 1}}],
    )
    latencies = [1 - math.log(1 - (index + 0.5) / 16) for index in range(16)]
    expected = 0.8 * sum(max(1 - latency / 3, 0) for latency in latencies) / 16
    assert Simulation(scenario, Sees.EVERYTHING).offer().expected_rewards[0, 0] == approx(expected)


def test_metafile_contains_advertised_properties():
    type_config = {
        "execution_time": {"uniform": ["1 s", "3 s"]},
        "price": 2,
        "advertised": {"price": 0},
    }
    [metafile] = Simulation(make_scenario(proxylets__a=type_config)).problem.metafiles
    assert (metafile.name, metafile.execution_time, metafile.price) == ("a", 2, 0)


def test_metafiles_with_nan_quality_compare_by_other_properties():
    first, equal, different = (
        Simulation(make_scenario(proxylets__a={"execution_time": time})).problem.metafiles
        for time in ("1 s", "1 s", "2 s")
    )
    assert math.isnan(first[0].quality)
    assert first == equal != different
    assert len({first, equal, different}) == 2


@pytest.mark.parametrize("choice", [[0], [0.0, 0.0], [0, 1], [-1, 0], None, [[0], [0, 0]], "ab"])
def test_invalid_choice_raises_and_can_be_retried(choice):
    simulation = Simulation(make_scenario(epoch_length=2, decide_every=2))
    simulation.offer()
    with pytest.raises(InvalidActionError):
        simulation.step(choice)
    assert len(simulation.step([0, 0]).ids) == 2


def test_step_first_matches_batched_step():
    scenario = load("mixed", {"epochs": 3, "network.routing": "least-loaded"})
    rewards = [[], []]
    batched, stepped = (
        Simulation(
            scenario, sink=lambda records, collected=collected: collected.extend(records["reward"])
        )
        for collected in rewards
    )
    while not batched.done:
        batched.step(batched.offer().ids % 8)
        for choice in stepped.offer().ids % 8:
            stepped.step_first(choice)
    assert rewards[0] == rewards[1]
    assert len(rewards[0]) == 150

    labelled = Simulation(scenario, Sees.LABELS)
    labelled.offer()
    with pytest.raises(RuntimeError, match=r"use offer\(1\)"):
        labelled.step_first(0)
