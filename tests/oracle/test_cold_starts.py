"""Tests of the oracle with cold starts, and where a fixed choice outperforms every price."""

import pytest
from simulator.scenario_factory import make_link, make_scenario

import alansim


def run_to_steady_state(scenario, learner="oracle"):
    return alansim.run(scenario, learner).requests.iloc[200:]


def make_cold_start_scenario(interarrival_time, **overrides):
    """Build a scenario in which `heavy` is better when warm, but expires on a cold start."""
    types = {
        "heavy": {"quality": 0.9, "execution_time": "10 ms", "start_up": "1.5 s"},
        "light": {"quality": 0.6, "execution_time": "10 ms"},
    }
    defaults = {
        "epochs": 12,
        "decide_every": 1,
        "network__eeps__edge": {"slots": 4, "keep_alive": "5 s"},
        "proxylets": types,
        "workload": {
            "arrivals": {"periodic": interarrival_time},
            "requests": {"time_to_live": "1 s"},
        },
        "feedback__criteria": [{"weights": {"quality": 1}}],
    }
    return make_scenario(**defaults | overrides)


def test_oracle_uses_cold_type_only_if_arrival_rate_keeps_it_warm():
    records = run_to_steady_state(
        make_cold_start_scenario("10 s", epochs=16, events=[{"epoch": 9, "surge": 5}])
    )
    assert set(records[records.epoch < 9].proxylet) == {"light"}
    assert set(records[records.epoch > 10].reward) == {0.9}


def test_oracle_includes_cold_start_energy():
    overrides = {
        "workload__requests": None,
        "network__eeps__edge": {"keep_alive": "5 s", "power": {"idle": "0 W", "busy": "10 W"}},
        "feedback": {
            "energy_budget": "20 J",
            "criteria": [{"weights": {"quality": 1, "energy": 1}}],
        },
    }
    scenario = make_cold_start_scenario("10 s", **overrides)
    assert set(run_to_steady_state(scenario, "idle-oracle").proxylet) == {"heavy"}
    assert set(run_to_steady_state(scenario).proxylet) == {"light"}


@pytest.mark.parametrize("decide_every", [1, 50])
@pytest.mark.parametrize("cost", ["code_size", "start_up"])
def test_oracle_keeps_best_two_types_when_capacity_is_two(cost, decide_every):
    # Each class matches one type. Class `c` is rare, and has half the fit on type `b`.
    cost_value = {"code_size": "1 MB", "start_up": "1 s"}[cost]
    rates = {"a": "100 kbit/s", "b": "1 Mbit/s", "c": "2 Mbit/s"}
    network = {
        "links": [make_link("edge", "store", bandwidth="8 Mbit/s")],
        "clients": ["edge"],
        "eeps": {"edge": {"slots": 2, "cache": 2}},
        "proxylet_server": "store" if cost == "code_size" else None,
    }
    classes = {
        name: {"bandwidth": rate, "share": 1 + 2 * (name != "c")} for name, rate in rates.items()
    }
    scenario = make_cold_start_scenario(
        "3 s",
        epochs=20,
        decide_every=decide_every,
        network=network,
        proxylets={name: {"bandwidth": rate, cost: cost_value} for name, rate in rates.items()},
        workload__classes=classes,
        workload__requests__time_to_live="1.2 s",
        feedback__criteria=[{"weights": {"fit": 1, "latency": 1}}],
    )
    records = run_to_steady_state(scenario)
    assert set(records.proxylet) == {"a", "b"}
    assert records.reward.mean() == pytest.approx(1 - 0.25 / 7, abs=0.01)
    assert run_to_steady_state(scenario, "idle-oracle").reward.mean() < 0.92


def test_oracle_uses_fixed_choice_that_outperforms_every_price():
    # Link queueing reduces the delivered bandwidth, which the oracle does not predict.
    types = {
        "raw": {"bandwidth": "8 Mbit/s"},
        "zip": {"bandwidth": "6 Mbit/s", "output_ratio": 0.5},
        "xz": {"bandwidth": "4 Mbit/s", "output_ratio": 0.1},
    }
    network = {"links": [make_link("user", "edge", bandwidth="8 Mbit/s")], "clients": ["user"]}
    scenario = make_scenario(
        epochs=20,
        network=network | {"eeps": {"edge": {}}},
        proxylets=types,
        workload={"arrivals": {"poisson": "8/s"}, "requests": {"size": "100 kB"}},
        feedback__criteria=[{"weights": {"bandwidth": 1}}],
    )
    oracle_reward, fixed_reward, idle_reward = (
        run_to_steady_state(scenario, name).reward.mean()
        for name in ("oracle", "best-fixed", "idle-oracle")
    )
    assert oracle_reward >= fixed_reward - 0.001 > idle_reward + 0.05
