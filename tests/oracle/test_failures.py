"""Tests that the oracle's expected reward accounts for random failures."""

import math

import pytest
from simulator.scenario_factory import SimulationResult, make_link, make_scenario

import alansim
from learners import Sees


def make_failure_scenario(component, **overrides):
    """Build a scenario with quality 0.9 on `far` and 0.8 on `near`. `component` has a 2 s MTTF."""
    network = {
        "links": [make_link("near", "far", 0.25)],
        "clients": ["near"],
        "eeps": {"near": {"slots": 99}, "far": {"slots": 99, "hardware": "gpu"}},
        "routing": ["near", "far"],
    }
    model = {"quality": 0.8, "execution_time": "1 s", "hardware": {"gpu": {"quality": 0.9}}}
    return make_scenario(
        network=network,
        proxylets={"a": model},
        failures=[component | {"mean_time_to_failure": "2 s", "mean_time_to_repair": "10 ms"}],
        feedback__criteria=[{"weights": {"quality": 1}}],
        **overrides,
    )


@pytest.mark.parametrize(
    ("component", "exposure_s"),
    [({"eep": "far"}, 1.25), ({"node": "far"}, 1.5), ({"link": ["near", "far"]}, 0.5)],
)
def test_expected_reward_equals_theory_and_simulation(component, exposure_s):
    scenario = make_failure_scenario(component, epochs=40)
    result = SimulationResult(scenario, lambda requests: requests.best([0, 1]), Sees.EVERYTHING)
    is_far = result.choices == 1
    expected = 0.9 * math.exp(-exposure_s / 2)
    assert result.get_chosen("expected_rewards")[is_far] == pytest.approx(expected)
    assert result.records.reward[is_far].mean() == pytest.approx(expected, abs=0.04)


def test_oracle_avoids_frequently_failing_eep():
    results = alansim.run(make_failure_scenario({"eep": "far"}, epochs=4), "oracle")
    assert set(results.requests["eep"]) == {"near"}
