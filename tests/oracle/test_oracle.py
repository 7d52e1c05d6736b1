"""Tests of the oracle under load, against analytical results."""

import numpy as np
import pytest
from simulator.scenario_factory import (
    SimulationResult,
    make_link,
    make_random_scenario,
    make_scenario,
    simulate_records,
)

import alansim
from alansim.oracle import calibration
from alansim.simulation import simulation
from learners import Sees

MODELS = {
    "large": {"quality": 0.9, "execution_time": "400 ms"},
    "small": {"quality": 0.6, "execution_time": "10 ms"},
}


def make_single_slot_scenario(rate, **overrides):
    """Build a scenario with one slot and a 1 s timeout. `large` has a capacity of 2.5/s."""
    defaults = {
        "epochs": 20,
        "proxylets": MODELS,
        "workload": {
            "arrivals": {"periodic": f"{1 / rate} s"},
            "requests": {"time_to_live": "1 s"},
        },
        "feedback__criteria": [{"weights": {"quality": 1}}],
    }
    return make_scenario(**defaults | overrides)


def select_oracle_choices(requests):
    return requests.references.oracle()


def run_oracle(scenario):
    return simulate_records(scenario, select_oracle_choices, sees=Sees.EVERYTHING)


@pytest.fixture
def pilot_runs(monkeypatch):
    """Record each pilot simulation that this process creates."""
    runs, original_init = [], simulation.Simulation.__init__

    def record_init(self, scenario, *arguments, **options):
        if options.get("seed") == calibration.PILOT_SEED:
            runs.append(self)
        original_init(self, scenario, *arguments, **options)

    calibration._kept.cache_clear()
    monkeypatch.setattr(simulation.Simulation, "__init__", record_init)
    return runs


@pytest.mark.parametrize("decide_every", [1, 50])
def test_oracle_saturates_slot_with_optimal_mixture(decide_every):
    # At 5 requests/s, a fraction x of `large` saturates the slot if 0.4 x + 0.01 (1 − x) = 0.2.
    optimal_reward = 0.6 + 0.3 * 0.19 / 0.39
    records = run_oracle(make_single_slot_scenario(5, decide_every=decide_every)).iloc[200:]
    assert optimal_reward - 0.02 < records.reward.mean() < optimal_reward + 0.003


def test_oracle_prices_link_capacity():
    # The link's capacity is 2.5 large replies per second, and no request waits for a slot.
    types = {
        "large": {"quality": 0.9, "output_ratio": 1},
        "small": {"quality": 0.6, "output_ratio": 0.025},
    }
    network = {
        "links": [make_link("user", "edge", bandwidth="1 Mbit/s")],
        "clients": ["user"],
        "eeps": {"edge": {}},
    }
    overrides = {"proxylets": types, "network": network, "workload__requests__size": "50 kB"}
    records = run_oracle(make_single_slot_scenario(5, decide_every=1, **overrides)).iloc[200:]
    assert records.reward.mean() == pytest.approx(0.6 + 0.3 * 0.19 / 0.39, abs=0.02)


@pytest.mark.parametrize("routing", ["learner", "least-loaded"])
@pytest.mark.parametrize("decide_every", [1, 50])
def test_oracle_uses_second_eep_and_adapts_to_its_outage(routing, decide_every):
    network = {
        "links": [make_link("edge", "far", 0.01)],
        "clients": ["edge"],
        "eeps": {"edge": {}, "far": {}},
        "routing": routing,
    }
    events = [{"epoch": 8, "eep_down": "far"}, {"epoch": 15, "eep_up": "far"}]
    scenario = make_single_slot_scenario(
        4, network=network, events=events, decide_every=decide_every
    )
    rewards = run_oracle(scenario).groupby("epoch").reward.mean()
    assert min(rewards.loc[3:7].mean(), rewards.loc[16:].mean()) > 0.87
    assert rewards.loc[9:14].mean() > 0.74  # One slot allows 0.785.


def test_oracle_accounts_for_hardware_selected_by_routing_rule():
    # The nearest EEP is too slow for `large`, and every other request goes to the far one.
    types = MODELS | {"large": {"quality": 0.9, "execution_time": "2 s"}}
    types["large"]["hardware"] = {"gpu": {"execution_time": "10 ms"}}
    types["small"] = {"quality": 0.6, "execution_time": "200 ms"}
    network = {
        "links": [make_link("edge", "far", 0.01)],
        "clients": ["edge"],
        "eeps": {"edge": {}, "far": {"hardware": "gpu"}},
        "routing": "least-loaded",
    }
    overrides = {"workload__arrivals": {"poisson": "30/s"}, "decide_every": 1}
    records = run_oracle(
        make_single_slot_scenario(1, network=network, proxylets=types, **overrides)
    ).iloc[200:]
    large_fraction = (records.proxylet == "large").groupby(records.eep).mean()
    assert large_fraction["edge"] < 0.1 < 0.9 < large_fraction["far"]


def test_oracle_reduces_demand_during_surge_and_recovers():
    events = [{"epoch": 6, "surge": 20}, {"epoch": 12, "surge": 1}]
    records = run_oracle(make_single_slot_scenario(1, events=events, decide_every=1))
    large_fraction = (records.proxylet == "large").groupby(records.epoch).mean()
    assert min(large_fraction.loc[:5].min(), large_fraction.loc[13:].min()) == 1
    assert records[records.epoch.between(7, 11)].reward.mean() > 0.6


def test_oracle_equals_idle_oracle_and_runs_no_pilots_without_queueing(pilot_runs):
    runs = [alansim.run("mixed", name, set={"epochs": 30}) for name in ("oracle", "idle-oracle")]
    assert runs[0].requests.equals(runs[1].requests)
    assert runs[0].requests["proxylet"].nunique() > 3
    assert not pilot_runs


def test_oracle_ignores_queueing_that_does_not_reduce_reward():
    records = run_oracle(make_single_slot_scenario(10, workload__requests=None))
    assert records.wait_s.max() > 100
    assert set(records.proxylet) == {"large"}


def test_pilot_runs_are_shared_across_seeds_and_learners(pilot_runs):
    scenario = make_single_slot_scenario(5, epochs=6)
    alansim.run(scenario, "idle-oracle")
    assert not pilot_runs
    alansim.run(scenario, "oracle")
    assert (pilot_count := len(pilot_runs)) > 1
    alansim.compare(scenario, ["logistic"], seeds=2, first_seed=7, jobs=1)
    assert len(pilot_runs) == pilot_count


def test_pilot_runs_stop_early_and_stay_within_budget(pilot_runs):
    events = [{"epoch": 2, "surge": 2}]
    alansim.run(make_single_slot_scenario(2.5, epochs=160, events=events), "oracle")
    lengths = [pilot.issued_count for pilot in pilot_runs]
    assert min(lengths) < 500
    # The limit is a budget of four runs, the run that exceeds it, and one run with no prices.
    assert 8000 < sum(lengths) < 6 * 8000


def test_best_fixed_runs_no_pilot_without_queueing(pilot_runs):
    alansim.run(
        make_single_slot_scenario(0.1), "best-fixed"
    )  # The slot is busy for 4% of the time.
    assert not pilot_runs
    alansim.run(make_single_slot_scenario(0.15), "best-fixed")
    assert pilot_runs


def test_workers_receive_pilot_results(pilot_runs, monkeypatch):
    def run_fake_pool(runs, jobs):
        runs = list(runs)
        calibration._kept.cache_clear()
        pilot_runs.clear()
        return alansim.experiments.executors.run_in_process(runs)

    study = make_single_slot_scenario(5, epochs=6), ["best-fixed", "logistic", "oracle"]
    serial_summary = alansim.compare(*study, seeds=2, jobs=1).summary
    monkeypatch.setattr("alansim.experiments.executors.run_in_pool", run_fake_pool)
    assert alansim.compare(*study, seeds=2, jobs=2).summary.equals(serial_summary)
    assert not pilot_runs


@pytest.mark.parametrize("decide_every", [1, 50])
def test_future_trace_rows_do_not_affect_choices(tmp_path, decide_every):
    interarrival_times, choices = np.random.default_rng(0).exponential(0.2, 1200), []
    for time_scale in (0.02, 20):
        # The last offer that is compared starts with request 600.
        times = np.r_[interarrival_times[:601], interarrival_times[601:] * time_scale].cumsum()
        np.savetxt(file := tmp_path / f"{time_scale}.csv", times, "%.6f", header="t", comments="")
        trace = {"file": str(file), "time": {"column": "t", "unit": "s"}}
        workload = {"trace": trace, "requests": {"time_to_live": "1 s"}}
        records = run_oracle(
            make_single_slot_scenario(1, epochs=None, workload=workload, decide_every=decide_every)
        )
        choices.append(records.proxylet.tolist())
    common_count = 600 + decide_every
    assert choices[0][:common_count] == choices[1][:common_count]
    assert set(choices[0][500:common_count]) == {"large", "small"}
    assert choices[0] != choices[1]


def test_oracle_prices_requests_with_equal_timestamps(tmp_path):
    (file := tmp_path / "log.csv").write_text(
        "t\n" + "".join(f"{index // 60}\n" for index in range(480))
    )
    trace = {"file": str(file), "time": {"column": "t", "unit": "s"}}
    workload = {"trace": trace, "requests": {"time_to_live": "1 s"}}
    records = run_oracle(
        make_single_slot_scenario(1, epochs=None, workload=workload, decide_every=1)
    )
    assert records.reward[120:].mean() > 0.58


def test_oracle_does_not_observe_request_work():
    scenario = make_single_slot_scenario(
        2, epochs=40, decide_every=1, workload__requests__work={"choice": [0.1, 1.9]}
    )
    records = run_oracle(scenario)
    shares = (records.proxylet == "large").groupby(records.work).mean()
    assert 0.2 < shares.mean() < 0.95
    assert shares.max() - shares.min() < 0.06


def test_labels_equal_oracle_choices_in_learners_network_state():
    scenario = make_single_slot_scenario(5, epochs=8, decide_every=1, feedback__labels_per_epoch=20)
    learner_choices, oracle_choices = (np.arange(400) % 3 == 0).astype(int), []

    def record_oracle_choices(requests):
        oracle_choices.extend(select_oracle_choices(requests))
        return learner_choices[requests.ids]

    simulate_records(scenario, record_oracle_choices, sees=Sees.EVERYTHING)
    feedbacks = list(
        filter(None, SimulationResult(scenario, learner_choices, Sees.LABELS).feedbacks)
    )
    ids, labels = (
        np.concatenate([getattr(feedback, name) for feedback in feedbacks])
        for name in ("ids", "labels")
    )
    assert labels[labels >= 0].tolist() == np.take(oracle_choices, ids[labels >= 0]).tolist()
    assert {0, 1} <= set(labels)


def test_repeated_oracle_query_has_no_side_effects():
    def query_twice(requests):
        select_oracle_choices(requests)
        return select_oracle_choices(requests)

    scenario = make_single_slot_scenario(5, epochs=6)
    assert simulate_records(scenario, query_twice, sees=Sees.EVERYTHING).equals(
        run_oracle(scenario)
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(8))
def test_oracle_selects_available_choices_on_random_networks(seed):
    result = SimulationResult(
        make_random_scenario(seed), select_oracle_choices, Sees.EVERYTHING, steps=(1, 7, None)
    )
    assert result.get_chosen("available").all()
