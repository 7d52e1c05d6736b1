"""The load model, and the learners that read the load, on simulated networks."""

from dataclasses import replace

import numpy as np
import pytest
from load_accessors import (
    get_completion_count,
    get_queue_capacity,
    get_saved_slot_count,
    get_slot_count,
    get_wait_slope,
    predict_slot_time,
)

import alansim
from learners import EepSpec, Metafile, Problem, Sees, registry
from learners.load import LoadModel
from learners.testing import environment

BANDITS = ["thompson", "linucb", "epsilon-greedy"]
MODELS = {
    "small": {"quality": 0.6, "execution_time": "20 ms"},
    "large": {"quality": 0.9, "execution_time": "200 ms"},
}


def build_scenario(rate, weights=None, **overrides):
    config = {
        "epochs": 40,
        "network": {
            "links": [{"ends": ["users", "edge"], "delay": "1 ms"}],
            "clients": ["users"],
            "eeps": {"edge": {"slots": 1}},
        },
        "proxylets": MODELS,
        "workload": {"arrivals": {"poisson": f"{rate}/s"}, "requests": {"time_to_live": "2 s"}},
        "feedback": {"criteria": [{"weights": weights or {"quality": 1}}]},
    }
    return alansim.load(config, {key.replace("__", "."): value for key, value in overrides.items()})


def train_load_model(scenario, choice):
    """Make one `choice` throughout. Return the model, and the second half's reward columns."""
    simulation = alansim.Simulation(scenario)
    model, rewards = LoadModel(simulation.problem), []
    scores = 1e6 * (np.arange(simulation.problem.n_types) == choice)
    while not simulation.done:
        feedback = simulation.step(model.choose(simulation.offer(), scores))
        if feedback:
            rewards.append([feedback.rewards, *model.update(feedback)])
    return model, np.concatenate(rewards[len(rewards) // 2 :], axis=1)


def test_idle_rewards_exclude_effect_of_waiting():
    model, (rewards, idle, variances) = train_load_model(
        build_scenario(4, {"quality": 1, "latency": 1}), 1
    )
    expected_idle_reward = (0.9 + 1 - 0.202 / 2) / 2
    assert get_wait_slope(model) == pytest.approx(0.5, abs=0.02)
    assert rewards.mean() < expected_idle_reward - 0.05
    assert idle[variances < 1].mean() == pytest.approx(expected_idle_reward, abs=0.005)


def test_slot_times_are_learned_despite_inaccurate_metafile():
    large = {"processing_rate": "1 MB/s", "advertised": {"execution_time": "1 ms"}}
    overrides = {"proxylets": {"large": MODELS["large"] | large}, "network__eeps__edge__speed": 2}
    model, _ = train_load_model(
        build_scenario(1, workload__requests__size={"uniform": ["0 B", "200 kB"]}, **overrides), 0
    )
    learned = [predict_slot_time(model, 0, size) for size in (5e4, 15e4)]
    assert learned == pytest.approx([0.25, 0.35], rel=0.05)


@pytest.mark.parametrize("name", BANDITS)
def test_load_model_changes_no_choice_without_queueing(name):
    idle = build_scenario(10, {"quality": 1, "latency": 1}, network__eeps__edge__slots=64)
    with_load, without_load = (alansim.run(idle, f"{name}(load={load})") for load in (True, False))
    assert with_load.requests["proxylet"].equals(without_load.requests["proxylet"])
    assert not with_load.epochs["slot_price"].any()


@pytest.mark.parametrize("decide_every", [1, 50])
@pytest.mark.parametrize("name", [*BANDITS, "thompson(feedback=performance)"])
def test_overloaded_eep_reaches_90_percent_of_optimum(name, decide_every):
    # At 10 requests/s, one slot can serve 4 of 9 requests with `large`.
    bound = 0.6 + 0.3 * 4 / 9
    results = alansim.run(build_scenario(10, epochs=80, decide_every=decide_every), name)
    assert results.epochs["performance"][40:].mean() > 0.9 * bound


@pytest.mark.parametrize("name", BANDITS)
def test_a_burst_causes_no_restart_and_the_better_service_returns(name):
    events = [{"epoch": 21, "surge": 15}, {"epoch": 41, "surge": 1}]
    epochs = alansim.run(build_scenario(2, epochs=60, events=events), name).epochs
    assert epochs["performance"][25:40].mean() > 0.57
    assert epochs["performance"][45:].mean() > 0.88
    assert not epochs["restarts"].any()


@pytest.mark.parametrize("name", ["thompson", "thompson(feedback=performance)"])
def test_bottleneck_link_is_priced(name):
    types = {
        "small": {"quality": 0.6, "output_ratio": 0.1},
        "large": {"quality": 0.9, "output_ratio": 1},
    }
    links = [{"ends": ["users", "edge"], "delay": "1 ms", "bandwidth": "1 Mbit/s"}]
    overrides = {"proxylets": types, "network__links": links, "workload__requests__size": "25 kB"}
    epochs = alansim.run(build_scenario(10, epochs=200, **overrides), name).epochs
    assert epochs["performance"][40:].mean() > 0.9 * (0.6 + 0.3 * 4 / 9)


@pytest.mark.parametrize("queue", [4, 40, None])
def test_queue_capacity_is_inferred_from_aggregate_feedback(queue):
    """With a link delay, the highest load would also count the requests in transit."""
    scenario = build_scenario(
        10, network__eeps__edge__queue=queue, network__links__0__delay="0 s", workload__requests={}
    )
    simulation = alansim.Simulation(scenario, Sees.PERFORMANCE)
    model = LoadModel(simulation.problem, blind=True)
    while not simulation.done:
        if feedback := simulation.step(model.choose(simulation.offer(), np.array([0, 1e6]))):
            model.update(feedback)
    assert get_queue_capacity(model) == queue


def test_stale_reports_do_not_concentrate_load_on_one_eep():
    network = {
        "links": [{"ends": ["users", name], "delay": "1 ms"} for name in "abc"],
        "clients": ["users"],
        "eeps": {name: {"slots": 1} for name in "abc"},
        "routing": "learner",
        "load_reports": "4 s",
    }
    overrides = {"network": network, "proxylets": {"large": MODELS["large"]}, "decide_every": 1}
    stale = build_scenario(11, {"latency": 1}, **overrides)
    least_delay_scenario = alansim.load(stale, {"network.routing": "least-delay"})
    runs = (
        (stale, "thompson"),
        (stale, "earliest-finish"),
        (stale, "random"),
        (least_delay_scenario, "random"),
    )
    thompson, heuristic, random, least_delay = (
        alansim.run(*arguments).epochs["performance"][10:].mean() for arguments in runs
    )
    assert min(thompson, heuristic) > random > least_delay


def test_added_slots_are_not_inferred_as_queueing():
    problem = environment.build_problem(Sees.REWARDS)
    model = LoadModel(replace(problem, eeps=(EepSpec("edge", 1, 1.0), *problem.eeps[1:])))
    model.choose(
        environment.SyntheticEnvironment(Sees.REWARDS).generate_requests(1),
        np.zeros(environment.N_TYPES),
    )
    assert get_slot_count(model) == environment.SLOTS
    assert get_saved_slot_count(model) == 1


def test_request_buffer_grows_with_requests_in_flight():
    model, (_, idle, _) = train_load_model(build_scenario(2, epochs=6, epoch_length=6000), 1)
    assert get_completion_count(model) > 0.9 * 6 * 6000
    assert idle.mean() == pytest.approx(0.9, abs=0.01)


def test_saved_learner_keeps_prices_and_adapts_to_other_eeps(tmp_path):
    file = tmp_path / "learner.safetensors"
    alansim.run(build_scenario(10), "thompson", save_learner=file)
    load_options = {"load_learner": file, "frozen": True, "seed": 2}
    assert alansim.run(build_scenario(10), **load_options).epochs["performance"].mean() > 0.65
    scaled_up = alansim.run(build_scenario(10, network__eeps__edge__slots=64), **load_options)
    assert scaled_up.epochs["performance"].mean() > 0.89


@pytest.mark.parametrize(
    ("name", "backlog", "time_to_live", "expected"),
    [
        ("earliest-finish", (0, 0), 9, "small@far"),
        ("earliest-finish", (0, 2), 9, "small@near"),
        ("best-in-time(margin=1)", (0, 2), 9, "large@near"),
        ("best-in-time(margin=1)", (9, 2), 1.3, "large@far"),
        ("best-in-time(margin=1)", (9, 2), 1.2, "small@far"),
        ("best-in-time(margin=1)", (9, 2), 0.01, "small@far"),
        ("best-in-time(margin=1)", (9, 2), np.nan, "large@far"),
    ],
)
def test_backlog_heuristics_select_expected_choice(name, backlog, time_to_live, expected):
    """With a backlog of 2, `large@far` takes 1 s ÷ a speed of 2 × (2 + 1 ÷ 2 slots) = 1.25 s."""
    metafiles = tuple(
        Metafile(f"{proxylet}@{route}", execution_time=time, quality=quality)
        for proxylet, time, quality in (("small", 0.1, 0.6), ("large", 1.0, 0.9))
        for route in ("near", "far")
    )
    problem = Problem(4, 25, metafiles, eeps=(EepSpec("near", 1, 1.0), EepSpec("far", 2, 2.0)))
    requests = environment.SyntheticEnvironment(Sees.NOTHING).generate_requests(1)
    requests.available, requests.values["time_to_live"] = np.ones((1, 4), bool), time_to_live
    requests.eeps, requests.backlog = np.array([[0, 1, 0, 1]]), np.tile(backlog, (1, 2))
    [choice] = (
        registry.find(name).create_learner(problem, np.random.default_rng(1)).select(requests)
    )
    assert metafiles[choice].name == expected


def test_processing_rate_is_in_bits_per_second():
    """1 MB at 8 Mbit/s takes 1 s, which is longer than the other choice's 0.5 s."""
    metafiles = Metafile("by size", processing_rate=8e6), Metafile("flat", execution_time=0.5)
    problem = Problem(2, 25, metafiles, eeps=(EepSpec("edge", 1, 1.0),))
    requests = environment.SyntheticEnvironment(Sees.NOTHING).generate_requests(1)
    requests.values["size"], requests.load = 1e6, np.zeros(1, np.intp)
    requests.available = np.ones((1, 2), bool)
    requests.backlog, requests.eeps = np.zeros((1, 2)), np.zeros((1, 2), np.intp)
    heuristic = registry.find("earliest-finish").create_learner(problem, np.random.default_rng(0))
    assert heuristic.select(requests).tolist() == [1]
    requests.values["size"] = 0.4e6
    assert heuristic.select(requests).tolist() == [0]
    assert predict_slot_time(LoadModel(problem), 0, 1e6) == pytest.approx(1.0)
