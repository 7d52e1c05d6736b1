"""The learners under loss, repeated failures, brief faults and distance."""

import numpy as np
import pytest
from load_accessors import split_choice_columns

import alansim
from learners import Feedback, Outcome, Sees, registry
from learners.testing import environment

BANDITS = ["thompson", "linucb", "epsilon-greedy"]
REWARD_LEARNERS = [*BANDITS, "snap-drift(feedback=rewards)"]
LEARNERS = [*REWARD_LEARNERS, "thompson(feedback=performance)", "snap-drift"]
QUALITY_REWARD = {"criteria": [{"weights": {"quality": 1}}]}


def build_two_route_scenario(loss=0.0, **config):
    """`remote` has a quality of 0.95, and `nearby` one of 0.8."""
    remote_properties = {"fast": {"quality": 0.95}}
    return {
        "epochs": 80,
        "decide_every": 1,
        "network": {
            "links": [{"ends": ["nearby", "remote"], "loss": loss}],
            "clients": ["nearby"],
            "eeps": {"nearby": {"slots": 8}, "remote": {"slots": 8, "hardware": "fast"}},
            "routing": ["nearby", "remote"],
        },
        "proxylets": {
            "model": {"quality": 0.8, "execution_time": "10 ms", "hardware": remote_properties}
        },
        "workload": {"arrivals": {"poisson": "20/s"}, "requests": {"time_to_live": "1 s"}},
        "feedback": QUALITY_REWARD,
    } | config


def build_slowdown_scenario(rate, slots=None):
    """`large` misses every deadline for 2 s, from about request 1,000. 4,500 requests follow."""
    start = 1000 / rate
    return {
        "duration": f"{start + 2 + 4500 / rate} s",
        "decide_every": 1,
        "network": {"clients": ["edge"], "eeps": {"edge": {"slots": slots or rate}}},
        "proxylets": {
            "small": {"quality": 0.55, "execution_time": "2 ms"},
            "large": {"quality": 0.9, "execution_time": "10 ms"},
        },
        "workload": {"arrivals": {"poisson": f"{rate}/s"}, "requests": {"time_to_live": "200 ms"}},
        "events": [
            {"time": f"{start} s", "slow_down": {"proxylet": "large", "execution": 100}},
            {"time": f"{start + 2} s", "slow_down": {"proxylet": "large"}},
        ],
        "feedback": QUALITY_REWARD,
    }


def measure_final_reward(config, learner, request_count=1000):
    rewards = alansim.run(alansim.load(config), learner).requests["reward"]
    return rewards.iloc[-request_count:].mean()


def run_epochs(learner, env, epoch_count, rewards, failing_choice=None):
    """Return each request's choice. `rewards(requests)` is requests × choices."""
    history = []
    for _ in range(epoch_count):
        requests = env.generate_requests(50)
        choices = learner.select(requests)
        failed = choices == failing_choice
        received_rewards = np.where(failed, 0.0, rewards(requests)[np.arange(50), choices])
        outcomes = np.where(failed, Outcome.FAILED, Outcome.COMPLETED).astype(np.int8)
        columns = requests.ids, requests.bits, choices, received_rewards, outcomes
        learner.update(Feedback(env.issued_count / 10, received_rewards.mean(), *columns))
        history.append(choices)
    return np.concatenate(history)


def create_learner(name):
    return registry.find(name).create_learner(
        environment.build_problem(Sees.REWARDS), np.random.default_rng(1)
    )


def get_rising_rewards(requests):
    return np.tile([0.2, 0.3, 0.4, 0.5, 0.6, 0.9], (len(requests), 1))


@pytest.mark.parametrize(
    "learner",
    [*REWARD_LEARNERS, "thompson(load=false)", "snap-drift(feedback=rewards, load=false)"],
)
def test_a_lossy_route_is_avoided(learner):
    assert measure_final_reward(build_two_route_scenario(loss=0.45), learner, 2000) > 0.77


@pytest.mark.parametrize("learner", REWARD_LEARNERS)
def test_a_route_with_little_loss_is_still_preferred(learner):
    assert measure_final_reward(build_two_route_scenario(loss=0.04), learner, 2000) > 0.89


@pytest.mark.parametrize("learner", BANDITS)
def test_repeatedly_failing_eep_is_avoided(learner):
    failure = {"eep": "remote", "mean_time_to_failure": "15 ms", "mean_time_to_repair": "1 ms"}
    config = build_two_route_scenario(epochs=40, failures=[failure])
    config["workload"]["arrivals"] = {"poisson": "100/s"}
    assert measure_final_reward(config, learner) > 0.77


@pytest.mark.parametrize("name", REWARD_LEARNERS)
def test_a_failing_service_is_avoided_and_is_used_again_after_it_recovers(name):
    learner, env = create_learner(name), environment.SyntheticEnvironment(Sees.REWARDS)
    run_epochs(learner, env, 20, get_rising_rewards)
    during = run_epochs(learner, env, 120, get_rising_rewards, failing_choice=5)
    after = run_epochs(learner, env, 90, get_rising_rewards)
    assert np.mean(during[-3000:] == 5) < 0.03
    assert np.mean(after[4000:] == 5) > 0.9


@pytest.mark.parametrize(("rate", "slots"), [(50, None), (2000, None), (120, 2)])
@pytest.mark.parametrize("learner", LEARNERS)
def test_a_choice_is_used_again_after_a_brief_slowdown(learner, rate, slots):
    assert measure_final_reward(build_slowdown_scenario(rate, slots), learner, 500) > 0.85


@pytest.mark.parametrize("name", BANDITS)
def test_a_choice_that_was_faulty_from_the_start_is_found(name):
    learner, env = create_learner(name), environment.SyntheticEnvironment(Sees.REWARDS)
    run_epochs(learner, env, 20, lambda r: get_rising_rewards(r) * (np.arange(6) != 5))
    assert np.mean(run_epochs(learner, env, 90, get_rising_rewards)[4000:] == 5) > 0.9


@pytest.mark.parametrize("name", BANDITS)
def test_a_frozen_learner_sends_no_probes(name):
    name += "(epsilon=0)" if name == "epsilon-greedy" else "(exploration=0)"
    learner, env = create_learner(name), environment.SyntheticEnvironment(Sees.REWARDS)
    run_epochs(learner, env, 40, get_rising_rewards)
    learner.stop_learning()
    assert (learner.select(env.generate_requests(4000)) == 5).all()


def test_a_state_with_no_failure_rates_loads():
    learner = create_learner("thompson")
    run_epochs(learner, environment.SyntheticEnvironment(Sees.REWARDS), 5, get_rising_rewards)
    state = learner.state()
    state["load.choices"] = split_choice_columns(state["load.choices"])[0]
    loaded = create_learner("thompson")
    loaded.load_state(state)
    estimates, failure_statistics = split_choice_columns(loaded.load_model.choices)
    assert (estimates == state["load.choices"]).all()
    assert not failure_statistics.any()


@pytest.mark.parametrize("learner", LEARNERS)
def test_distant_eeps_are_balanced_no_worse_than_random(learner):
    names = [f"eep-{index}" for index in range(12)]
    config = {
        "epochs": 30,
        "decide_every": 1,
        "network": {
            "links": [{"ends": ["users", name], "delay": "60 ms"} for name in names],
            "clients": ["users"],
            "eeps": {name: {} for name in names},
            "routing": "learner",
        },
        "proxylets": {"model": {"quality": 1, "execution_time": "40 ms"}},
        "workload": {"arrivals": {"poisson": "160/s"}, "requests": {"time_to_live": "300 ms"}},
        "feedback": {"criteria": [{"weights": {"quality": 1, "latency": 1}}]},
    }
    assert measure_final_reward(config, learner, 500) >= measure_final_reward(config, "random", 500)
