"""Tests of `best-fixed` against each fixed choice, and of results stored with the idle oracle."""

import json
from pathlib import Path

import numpy as np
import pytest
from simulator.scenario_factory import make_scenario, simulate_records

import alansim

RELEASED_RESULTS_DIRECTORY = Path(__file__).parents[1] / "experiments" / "formats" / "0.1.0"


def make_model_scenario(model_count, rate, **overrides):
    """Build a scenario whose models take longer as quality increases, up to 1 s."""
    times = np.geomspace(0.01, 1, model_count).tolist()
    types = {
        f"m{index}": {"quality": 0.5 + 0.4 * index / model_count, "execution_time": f"{time:.4f} s"}
        for index, time in enumerate(times)
    }
    defaults = {
        "epochs": 20,
        "proxylets": types,
        "workload": {"arrivals": {"poisson": f"{rate}/s"}, "requests": {"time_to_live": "2 s"}},
        "feedback__criteria": [{"weights": {"quality": 1}}],
    }
    return make_scenario(**defaults | overrides)


@pytest.mark.parametrize(("model_count", "rate"), [(5, 0.01), (5, 6), (30, 6)])
def test_best_fixed_matches_reward_of_best_single_choice(model_count, rate):
    scenario = make_model_scenario(model_count, rate)
    requests = alansim.run(scenario, "best-fixed").requests
    assert requests["proxylet"].nunique() == 1
    best_reward = max(
        simulate_records(scenario, choice).reward.mean() for choice in range(model_count)
    )
    assert requests["reward"].mean() > best_reward - 0.02


def test_best_fixed_selects_per_criterion_and_replaces_withdrawn_choice():
    criteria = [{"weights": {"quality": 1}}, {"from_epoch": 11, "weights": {"latency": 1}}]
    events = [{"epoch": 19, "withdraw": "m0"}]
    scenario = make_model_scenario(5, 6, feedback__criteria=criteria, events=events)
    proxylets = alansim.run(scenario, "best-fixed").requests["proxylet"]
    assert list(proxylets) == ["m2"] * 500 + ["m0"] * 400 + ["m1"] * 100


@pytest.mark.parametrize("kind", ["run", "compare"])
def test_released_results_are_labelled_idle_oracle(kind):
    assert "idle-oracle" in str(alansim.load_results(RELEASED_RESULTS_DIRECTORY / kind).table())
    assert "idle-oracle" in alansim.load_results(RELEASED_RESULTS_DIRECTORY / kind).plot().caption


def test_run_without_oracle_provenance_uses_idle_oracle(tmp_path):
    scenario, output_directory = make_model_scenario(5, 6, epochs=6), tmp_path / "run"
    alansim.run(scenario, "random", out=output_directory, plot=False)

    def load_reference():
        results = alansim.load_results(output_directory).run_references()
        curve = results.references.query("learner == 'oracle'")["performance"]
        return curve.mean(), "idle-oracle" in str(results.table())

    oracle_summary, idle_summary = (
        alansim.run(scenario, name).summary for name in ("oracle", "idle-oracle")
    )
    assert oracle_summary["performance"][0] > idle_summary["performance"][0] + 0.3
    assert load_reference() == (pytest.approx(oracle_summary["performance"][0]), False)
    provenance = json.loads((output_directory / "provenance.json").read_text())
    del provenance["oracle"]  # Release 0.1.0 did not write this key.
    (output_directory / "provenance.json").write_text(json.dumps(provenance))
    assert load_reference() == (pytest.approx(idle_summary["performance"][0]), True)
