import runpy
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest

import alansim

gymnasium = pytest.importorskip("gymnasium")
from_policy = pytest.importorskip("alansim.gym").from_policy
ENV_ID = "alansim.gym:alansim/Selection-v0"
ALL_FEATURES = ["backlog", "client", "fields"]
HIGH_LOAD = {"workload.arrivals.poisson": "12/s"}
BANDWIDTH_CRITERIA = [{"from_epoch": 1, "weights": {"bandwidth": 1}}]
ROUTING_RULES = ["round-robin", "two-choices", "least-delay"]
WITHDRAWN = {"events": [{"epoch": 1, "withdraw": "slow"}]}


def make_env(observe=None, overrides=None, scenario="small.yaml"):
    return gymnasium.make(ENV_ID, scenario=scenario, set=overrides, observe=observe)


def label_observation(env, observation):
    return dict(zip(env.unwrapped.observation_names, observation.tolist(), strict=True))


def run_episode(env, policy, seed):
    """Return the observations, the applied choices, and each request's reward."""
    observation, _ = env.reset(seed=seed)
    observations, choices, reward_by_id, done = [], [], {}, False
    while not done:
        assert observation in env.observation_space
        observations.append(observation)
        observation, _, done, _, info = env.step(policy(observation, env.action_masks()))
        choices.append(info["action"])
        reward_by_id |= dict(zip(info["ended"], info["rewards"], strict=True))
    assert observation in env.observation_space
    return (
        np.array(observations),
        choices,
        [reward_by_id[step] for step in range(len(observations))],
    )


def hash_observation(observation, mask):
    """A policy that hashes the observation to an action, and ignores the mask."""
    return zlib.crc32(observation.tobytes()) % len(mask)


@pytest.mark.parametrize("observe", [None, ALL_FEATURES])
def test_environment_passes_gymnasium_checks(observe):
    from gymnasium.utils.env_checker import check_env

    with warnings.catch_warnings(action="error"):
        check_env(make_env(observe).unwrapped)


def test_episode_rewards_match_run_with_the_same_choices():
    overrides = {"workload.arrivals.poisson": "12/s"}
    requests = alansim.run("small.yaml", seed=7, set=overrides).requests
    env = gymnasium.make(ENV_ID, scenario="small.yaml", set=overrides)
    env.reset(seed=7)
    next_arrivals = [*requests["arrival_s"][1:], np.inf]
    reward_by_id, total_reward = {}, 0
    for step, name in enumerate(requests["proxylet"]):
        _, reward, terminated, _, info = env.step(env.unwrapped.scenario.types.index(name))
        reward_by_id |= dict(zip(info["ended"], info["rewards"], strict=True))
        total_reward += reward
        assert set(reward_by_id) == set(
            requests["id"][: step + 1][requests["end_s"] <= next_arrivals[step]]
        )
        assert terminated == (step == len(requests) - 1)
    assert [reward_by_id[index] for index in requests["id"]] == list(requests["reward"])
    assert total_reward == pytest.approx(requests["reward"].sum())


def test_a_withdrawn_type_is_masked_and_replaced():
    env = gymnasium.make(
        ENV_ID, scenario="small.yaml", set={"events": [{"epoch": 1, "withdraw": "slow"}]}
    )
    assert list(env.reset(seed=1)[1]["action_mask"]) == [0, 1, 1]
    assert {env.step(0)[4]["action"] for _ in range(30)} == {1, 2}


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_vector_environments_run_past_an_episodes_end(mode):
    options = {"scenario": "small.yaml", "set": {"epochs": 2}}
    envs = gymnasium.make_vec(ENV_ID, 2, mode, **options)
    envs.reset(seed=[1, 2])
    steps = [envs.step(np.array([2, 2])) for _ in range(50)]
    envs.close()
    assert [index for index, step in enumerate(steps) if step[2].all()] == [39]
    expected_rewards = alansim.run(learner="custom.py:Fixed(type=2)", seed=2, **options).requests[
        "reward"
    ]
    assert sum(step[1][1] for step in steps[:40]) == pytest.approx(expected_rewards.sum())


def test_the_example_learns():
    rewards = runpy.run_path(str(Path(__file__).parents[2] / "examples/gym_agent.py"))["rewards"]
    assert np.mean(rewards[-1000:]) > 0.9 > 0.5 > np.mean(rewards[:100])


def test_default_observation_equals_the_request_bits():
    env = make_env()
    assert env.observation_space == gymnasium.spaces.MultiBinary(25)
    observation, info = env.reset(seed=3)
    assert observation.dtype == info["action_mask"].dtype == np.int8
    assert list(observation) == list(alansim.Simulation("small.yaml", seed=3).offer().bits[0])


def test_fields_are_finite_logarithms_with_a_flag_for_no_limit():
    requests = {"size": "30 kB", "time_to_live": "2 s", "guarantee": 0.5}
    overrides = {"workload.requests": requests, "workload.fields": {"tilt": -3, "huge": 1e18}}
    env = make_env("fields", overrides)
    observation, _ = env.reset(seed=1)
    assert observation in env.observation_space
    values = {"bandwidth": 0, "time_to_live": np.log(21), "size": np.log(4), "loss": 0}
    values |= {"guarantee": np.log(1.5), "tilt": -np.log(4), "huge": np.log(1e18)}
    flags = {f"{name}:absent": name == "bandwidth" for name in values}
    assert dict(list(label_observation(env, observation).items())[25:]) == pytest.approx(
        values | {name: float(flag) for name, flag in flags.items()}
    )


def test_client_feature_matches_the_records():
    env = make_env("client", {"epochs": 1}, "offloading")
    observations, _, _ = run_episode(env, hash_observation, 2)
    clients = alansim.run("offloading", "random", seed=2, set={"epochs": 1}).requests["client"]
    for observation, client in zip(observations, clients, strict=True):
        active_names = [
            name for name, value in label_observation(env, observation).items() if value
        ]
        assert [name for name in active_names if name.startswith("client")] == [f"client={client}"]


@pytest.mark.parametrize(
    ("decide_every", "expected_loads"),
    [(1, [0, 1, 2, 3, 4, 5]), (3, [0, 0, 0, 3, 4, 4]), (4, [0, 0, 0, 0, 4, 4])],
)
def test_backlogs_are_read_when_a_learner_would_decide(decide_every, expected_loads):
    # One request arrives per second, and none ends before the last arrival.
    overrides = {"epochs": 2, "epoch_length": 4, "decide_every": decide_every}
    overrides |= {"workload.arrivals": {"periodic": "1 s"}, "workload.requests": {"size": "1 kB"}}
    overrides |= {"proxylets.slow.execution_time": "100 s", "feedback.criteria": BANDWIDTH_CRITERIA}
    env = make_env("backlog", overrides)
    observations, _, _ = run_episode(env, lambda *_: 0, 1)
    backlogs = [
        label_observation(env, observation)["backlog@fast"] for observation in observations[:6]
    ]
    assert backlogs == pytest.approx(np.log1p(np.array(expected_loads) / 2))


def test_the_order_of_observe_does_not_matter():
    first_env, second_env = (
        make_env(["size", "client", "loss", "backlog"]),
        make_env([*ALL_FEATURES[:2], "loss", "size"]),
    )
    assert list(first_env.reset(seed=1)[0]) == list(second_env.reset(seed=1)[0])


def test_unknown_observe_name_is_rejected_with_a_suggestion():
    with pytest.raises(alansim.InputError, match=r"'backlogs'\. Did you mean 'backlog'"):
        make_env(["backlogs"])
    with pytest.raises(alansim.InputError, match="Did you mean 'tilt'"):
        make_env(["tlit"], {"workload.fields": {"tilt": 1}})


def test_action_masks_are_found_through_wrappers():
    env = make_env(overrides=WITHDRAWN)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(1)
    wrapped = gymnasium.wrappers.RecordEpisodeStatistics(env)
    wrapped.reset(seed=1)
    env.action_masks()[:] = True  # This modifies only a copy.
    for mask in (env.action_masks(), wrapped.get_wrapper_attr("action_masks")()):
        assert mask.dtype == bool and list(mask) == [False, True, True]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_vector_observations_and_masks_match_a_single_environment(mode):
    envs = gymnasium.make_vec(
        ENV_ID, 2, mode, scenario="small.yaml", set=WITHDRAWN, observe=ALL_FEATURES
    )
    envs.reset(seed=[1, 2])
    observations = [envs.step(np.array([2, 2]))[0][1] for _ in range(30)]
    masks = envs.call("action_masks")
    envs.close()
    assert np.array_equal(
        observations, run_episode(make_env(ALL_FEATURES, WITHDRAWN), lambda *_: 2, 2)[0][1:31]
    )
    assert np.array_equal(masks, [[False, True, True]] * 2)


@pytest.mark.parametrize(
    ("scenario", "observe", "overrides"),
    [
        ("small.yaml", None, WITHDRAWN),
        (
            "small.yaml",
            ALL_FEATURES,
            HIGH_LOAD | {"workload.fields": {"tilt": {"uniform": [-1, 1]}}},
        ),
        (
            "small.yaml",
            ALL_FEATURES,
            HIGH_LOAD | {"decide_every": 7, "network.load_reports": "1 s"},
        ),
        ("offloading", ALL_FEATURES, {"epochs": 4}),
        (
            "load-balancing",
            ALL_FEATURES,
            {"epochs": 4, "decide_every": 7, "network.routing": ROUTING_RULES},
        ),
        (
            "load-balancing",
            ALL_FEATURES,
            {"epochs": 4, "decide_every": 1, "network.routing": ROUTING_RULES},
        ),
    ],
)
def test_an_episode_and_a_run_of_one_policy_give_the_same_records(scenario, observe, overrides):
    env, run_observations = make_env(observe, overrides, scenario), []
    observations, choices, rewards = run_episode(env, hash_observation, 5)

    def record_observation(observation, mask):
        run_observations.append(observation)
        return hash_observation(observation, mask)

    results = alansim.run(scenario, from_policy(record_observation, env), seed=5, set=overrides)
    assert (
        np.array_equal(run_observations, observations)
        and run_observations[0].dtype == observations.dtype
    )
    selected = results.requests["proxylet"].astype(str)
    if "@" in (names := env.unwrapped.scenario.choices)[0]:
        selected = selected + "@" + results.requests["route"].astype(str)
    assert list(selected) == [names[choice] for choice in choices]
    assert list(results.requests["reward"]) == rewards
    replaced_count = sum(
        hash_observation(observation, names) != choice
        for observation, choice in zip(observations, choices, strict=True)
    )
    assert results.epochs["replaced_actions"].sum() == replaced_count
    assert (replaced_count > 0) == (overrides is WITHDRAWN)


def test_a_policy_keeps_the_edges_that_it_was_trained_with():
    # Every request of small.yaml is below these edges.
    env, observations = make_env(overrides={"encoding.edges.size": ["1 MB", "2 MB", "3 MB"]}), []
    alansim.run("small.yaml", from_policy(lambda bits, mask: observations.append(bits) or 0, env))
    assert {tuple(bits[10:15]) for bits in observations} == {(1, 1, 0, 0, 0)}


class RecurrentModel:
    """Selects the available choices round-robin, with the step count as its state."""

    def predict(self, observation, state, episode_start, deterministic=False, action_masks=None):
        assert deterministic and list(episode_start) == [state is None]
        step_count, available = state or 0, np.flatnonzero(action_masks)
        return np.array(available[step_count % len(available)]), step_count + 1


class StatelessModel:
    observation_space = gymnasium.spaces.MultiBinary(25)

    def predict(self, observation, deterministic=False):
        return np.array(2 * deterministic), None


def test_predict_gets_only_supported_arguments_and_state_resets_per_run():
    overrides = WITHDRAWN | {"epochs": 7, "epoch_length": 3}
    learner = from_policy(RecurrentModel(), make_env())
    for _ in range(2):
        selected = alansim.run("small.yaml", learner, set=overrides).requests["proxylet"]
        assert list(selected) == (["middling", "fast"] * 11)[:21]
    selected = alansim.run("small.yaml", from_policy(StatelessModel(), make_env())).requests[
        "proxylet"
    ]
    assert set(selected) == {"fast"}


AGENT_SOURCE = f"""\
import gymnasium
from alansim.gym import from_policy

env = gymnasium.make("{ENV_ID}", scenario="small.yaml", observe=["size"])
agent = from_policy(lambda observation, mask: 1 + (observation[25] > 0.7), env)
"""


def test_compare_uses_the_policy_name_and_marks_it_as_trained(run_cli):
    Path("agent.py").write_text(AGENT_SOURCE)
    output = run_cli("compare small.yaml -l agent.py:agent --seeds 2 --jobs 2 --out out --no-plot")
    assert "agent.py:agent, trained on small" in output
    learner = from_policy(
        lambda observations, mask: 1 + (observations[25] > 0.7), make_env("size"), "by size"
    )
    results = alansim.compare("small.yaml", [learner], seeds=2, jobs=2)
    assert "by size, trained on small" in results.table().markdown()
    api_summary = results.summary.query("learner == 'by size'")
    cli_summary = alansim.load_results("out").summary.query("learner == 'agent.py:agent'")
    assert list(api_summary["sees"]) == ["rewards"] * 2
    assert list(api_summary["performance"]) == pytest.approx(list(cli_summary["performance"]))


def test_stored_scenario_names_the_saved_learner_when_compared_with_a_policy():
    alansim.run("small.yaml", "custom.py:Counting", save_learner="saved.safetensors")
    learners = [from_policy(hash_observation, make_env()), "custom.py:Counting"]
    options = {"load_learner": "saved.safetensors", "out": "out", "plot": False}
    alansim.compare("small.yaml", learners, seeds=1, jobs=1, **options)
    assert "learner: custom.py:Counting" in Path("out/scenario.yaml").read_text()


@pytest.mark.parametrize(
    ("training_overrides", "run_overrides", "message"),
    [
        ({"decide_every": 1}, {"decide_every": 20}, "`decide_every` was 1, and is now 20"),
        ({}, {"network.load_reports": "2 s"}, "`network.load_reports` was not set"),
        ({}, {"proxylets.new": {"bandwidth": "1 Mbit/s"}}, "choices slow, middling, fast, and"),
        ({}, {"network.clients": ["edge"]}, "clients campus, and this scenario has edge"),
        ({"workload.fields": {"tilt": 1}}, {}, "the policy observes 'tilt'"),
    ],
)
def test_incompatible_scenario_is_rejected_before_any_run(
    training_overrides, run_overrides, message
):
    learner = from_policy(hash_observation, make_env(ALL_FEATURES, training_overrides))
    with pytest.raises(alansim.InputError, match=f"hash_observation: .*{message}"):
        alansim.compare("small.yaml", [learner], set=run_overrides)


def test_different_backlog_interval_is_allowed_if_shorter_unobserved_or_allow_stale():
    every_request, every_epoch = {"decide_every": 1}, {"decide_every": 20}
    for learner, overrides in [
        (from_policy(hash_observation, make_env("backlog", every_epoch)), every_request),
        (from_policy(hash_observation, make_env("size", every_request)), every_epoch),
        (
            from_policy(hash_observation, make_env("backlog", every_request), allow_stale=True),
            every_epoch,
        ),
    ]:
        assert len(alansim.run("small.yaml", learner, set=overrides).requests) == 240


def test_policy_incompatible_with_its_environment_is_rejected():
    normalized_env = gymnasium.wrappers.NormalizeObservation(make_env(ALL_FEATURES))
    for arguments, message in [
        ((StatelessModel(), make_env("backlog")), r"MultiBinary\(25\).*Box of shape \(28,\)"),
        ((hash_observation, normalized_env), "a wrapper of env changes"),
        ((hash_observation, "small.yaml"), "one environment from gymnasium.make"),
        (("ppo.zip", make_env()), "got str"),
        ((hash_observation, make_env(), "oracle"), "'oracle' is an installed learner"),
    ]:
        with pytest.raises(alansim.InputError, match=message):
            from_policy(*arguments)


@pytest.mark.parametrize("algorithm", ["MaskablePPO", "RecurrentPPO"])
def test_stable_baselines_model_is_snapshotted_by_from_policy(algorithm):
    contrib = pytest.importorskip("sb3_contrib")
    env, is_masked = make_env(ALL_FEATURES, WITHDRAWN), algorithm == "MaskablePPO"
    network = "MlpPolicy" if is_masked else "MlpLstmPolicy"
    model = getattr(contrib, algorithm)(network, env, n_steps=64, n_epochs=1, batch_size=64, seed=1)
    learner, state = from_policy(model.learn(64), env, "ppo"), None

    def predict_action(observation, mask):
        nonlocal state
        options = {"action_masks": mask} if is_masked else {"state": state}
        action, state = model.predict(observation, deterministic=True, **options)
        return action

    _, _, rewards = run_episode(make_env(ALL_FEATURES, WITHDRAWN), predict_action, 1)
    assert from_policy(model.learn(64), env).source != learner.source
    results = alansim.compare("small.yaml", [learner], seeds=1, jobs=2, set=WITHDRAWN)
    performance = results.summary.query("learner == 'ppo'")["performance"].item()
    assert performance == pytest.approx(np.mean(rewards))
