import numpy as np
import pytest

from learners import Feedback, Outcome, Problem, Sees, registry
from learners.bandits import kernels, summed_rewards
from learners.testing import environment

BANDITS = ["thompson", "linucb", "epsilon-greedy"]


def create_learner(name, n_types=environment.N_TYPES, seed=1):
    return registry.find(name).create_learner(Problem(n_types, 25), np.random.default_rng(seed))


def run_epochs(learner, env, epoch_count, get_rewards, epoch_length=50, outcome=Outcome.COMPLETED):
    """Return each epoch's mean reward. `reward(requests)` returns requests × types."""
    means = []
    for _ in range(epoch_count):
        requests = env.generate_requests(epoch_length)
        requests.available = np.ones((epoch_length, learner.problem.n_types), bool)
        types = learner.select(requests)
        rewards = get_rewards(requests)[np.arange(epoch_length), types]
        outcomes = np.full(epoch_length, outcome, np.int8)
        learner.update(Feedback(0, 0, requests.ids, requests.bits, types, rewards, outcomes))
        means.append(rewards.mean())
    return np.array(means)


def test_posterior_matches_ridge_regression():
    learner = create_learner("thompson(drift=0, prior=0.5, type_spread=0.3, bit_spread=0.1)")
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(60, 25), dtype=np.uint8)
    x = np.c_[bits, np.ones(60)]
    rewards = 0.5 + bits @ rng.normal(0, 0.01, 25)
    for i in range(60):
        # Clamp the noise to its minimum, since the closed form needs a known noise variance.
        learner.statistics[:, kernels.NOISE] = -1e3
        rows = slice(i, i + 1)
        columns = np.array([i]), bits[rows], np.array([2]), rewards[rows], np.zeros(1, np.int8)
        learner.update(Feedback(0, 0, *columns))

    precision = np.diag(1 / np.append(np.full(25, 0.1**2), 0.3**2))
    covariance = np.linalg.inv(precision + x.T @ x / kernels.MIN_NOISE)
    prior = np.append(np.zeros(25), 0.5)
    mean = covariance @ (precision @ prior + x.T @ rewards / kernels.MIN_NOISE)
    np.testing.assert_allclose(learner.covariances[2], covariance, atol=1e-10)
    np.testing.assert_allclose(learner.means[2], mean, atol=1e-9)
    assert (learner.means[0] == prior).all()


def test_thompson_selects_type_with_its_probability_of_being_optimal():
    from scipy.stats import norm

    learner = create_learner("thompson(exploration=1)", n_types=2)
    rng = np.random.default_rng(0)
    roots = rng.normal(0, 0.01, (2, 26, 26))
    learner.covariances[:] = roots @ roots.transpose(0, 2, 1)
    learner.means[0, -1] += 0.15
    requests = environment.take_rows(
        environment.SyntheticEnvironment(Sees.REWARDS).generate_requests(1), np.zeros(20_000, int)
    )
    requests.available = np.ones((20_000, 2), bool)
    x = np.append(requests.bits[0], 1)
    probability = norm.cdf(-0.15 / np.sqrt(x @ learner.covariances.sum(axis=0) @ x))
    assert learner.select(requests).mean() == pytest.approx(probability, abs=0.01)


@pytest.mark.parametrize("deviation", [0.03, 0.2])
def test_noise_is_estimated_without_restart(deviation):
    learner, rng = create_learner("thompson", n_types=1), np.random.default_rng(0)
    run_epochs(
        learner,
        environment.SyntheticEnvironment(Sees.REWARDS),
        200,
        lambda r: rng.normal(0.5, deviation, (50, 1)),
    )
    assert learner.statistics[0, kernels.NOISE] ** 0.5 == pytest.approx(deviation, rel=0.15)
    assert learner.diagnostics()["restarts"] == 0


@pytest.mark.parametrize("name", BANDITS)
def test_learns_each_class_and_recovers_from_a_change(name):
    learner, env = create_learner(name), environment.SyntheticEnvironment(Sees.REWARDS)
    before = run_epochs(learner, env, 40, environment.compute_expected_rewards)
    assert learner.diagnostics()["restarts"] == 0
    after = run_epochs(learner, env, 15, lambda r: environment.compute_expected_rewards(r)[:, ::-1])
    assert before[-10:].mean() > 0.93
    assert after[0] < 0.5
    assert after[-5:].mean() > 0.9
    assert learner.diagnostics()["restarts"] == 1


@pytest.mark.parametrize("name", BANDITS)
def test_adapts_to_gradual_reward_decrease(name):
    learner, env = create_learner(name, n_types=2), environment.SyntheticEnvironment(Sees.REWARDS)
    levels = iter(np.linspace(0.9, 0.2, 200))
    means = run_epochs(learner, env, 200, lambda r: np.tile([next(levels), 0.6], (50, 1)))
    assert means[120:].mean() > 0.58


def test_rewards_from_before_a_change_are_ignored():
    learner, env = create_learner("thompson"), environment.SyntheticEnvironment(Sees.REWARDS)
    run_epochs(learner, env, 20, environment.compute_expected_rewards)
    delayed_requests = env.generate_requests(10)
    run_epochs(learner, env, 1, lambda r: np.zeros((50, environment.N_TYPES)))
    means = learner.means.copy()
    learner.update(env.compute_feedback(delayed_requests, np.zeros(10, np.intp)))
    assert (learner.means == means).all()


@pytest.mark.parametrize("outcome", [Outcome.LOST, Outcome.FAILED, Outcome.EXPIRED])
def test_lost_and_failed_requests_do_not_change_the_regression(outcome):
    learner, env = create_learner("thompson"), environment.SyntheticEnvironment(Sees.REWARDS)
    run_epochs(learner, env, 20, environment.compute_expected_rewards)
    means = learner.means.copy()
    run_epochs(learner, env, 3, lambda r: np.zeros((50, environment.N_TYPES)), outcome=outcome)
    assert (learner.means == means).all() == (outcome is not Outcome.EXPIRED)


def test_linucb_tries_every_type_within_the_first_epoch():
    assert (
        len(
            set(
                create_learner("linucb").select(
                    environment.SyntheticEnvironment(Sees.REWARDS).generate_requests(50)
                )
            )
        )
        == environment.N_TYPES
    )


def test_epsilon_is_asymptotic_exploration_probability():
    learner = create_learner("epsilon-greedy(epsilon=0.3)", n_types=2)
    env = environment.SyntheticEnvironment(Sees.REWARDS)
    means = run_epochs(learner, env, 100, lambda r: np.tile([0.0, 1.0], (50, 1)))
    assert means[20:].mean() == pytest.approx(1 - 0.3 / 2, abs=0.02)


@pytest.mark.parametrize("name", BANDITS)
@pytest.mark.parametrize("n_types", [1, 1000])
def test_learns_with_1_or_1000_types(name, n_types):
    levels = np.random.default_rng(0).permutation(np.linspace(1, 0, n_types))
    learner, env = create_learner(name, n_types), environment.SyntheticEnvironment(Sees.REWARDS)
    means = run_epochs(learner, env, 30, lambda r: np.tile(levels, (len(r), 1)), epoch_length=400)
    assert means[-1] > 0.85


@pytest.mark.parametrize("name", BANDITS)
@pytest.mark.parametrize("setting", ["restarts=false", "published=true"])
def test_restarts_can_be_disabled(name, setting):
    learner, env = (
        create_learner(f"{name}({setting})"),
        environment.SyntheticEnvironment(Sees.REWARDS),
    )
    run_epochs(learner, env, 20, environment.compute_expected_rewards)
    run_epochs(learner, env, 5, lambda r: environment.compute_expected_rewards(r)[:, ::-1])
    assert learner.diagnostics()["restarts"] == 0
    addition = registry.find(f"{name}({setting})").addition
    assert addition is None if "published" in setting else addition.startswith("a price on load")


def test_summed_rewards_posterior_matches_ridge_regression(monkeypatch):
    monkeypatch.setattr(summed_rewards, "WINDOW", 8)
    rng, prior, variances = np.random.default_rng(0), np.array([0, 0, 0.5]), np.full(3, 0.04)
    model, rows, means = summed_rewards.SummedRewards(2, prior, variances, 1.0, np.inf, rng), [], []
    for _ in range(11):
        bits, types = rng.integers(2, size=(20, 2), dtype=np.uint8), rng.integers(2, size=20)
        rows.append((np.eye(2)[types].T @ np.c_[bits, np.ones(20)]).ravel() / 20)
        means.append(rng.uniform(0.4, 0.6))
        model.update(Feedback(0, means[-1], np.arange(20), bits, types), 0.0)

    x, y = np.array(rows[-8:]), np.array(means[-8:])
    covariance = np.linalg.inv(np.eye(6) / 0.04 + x.T @ x / model.noise)
    mean = covariance @ (np.tile(prior, 2) / 0.04 + x.T @ y / model.noise)
    np.testing.assert_allclose(model.mean.ravel(), mean, atol=1e-9)
    draws = [model._fit_model() or model.draw.flatten() for _ in range(3000)]
    np.testing.assert_allclose(np.cov(np.transpose(draws)), covariance, atol=0.003)


def test_mean_reward_suffices_to_learn_classes_and_detect_change():
    learner = create_learner("thompson(feedback=performance)")
    env = environment.SyntheticEnvironment(Sees.PERFORMANCE)
    means = []
    for epoch in range(400):
        requests = env.generate_requests(50)
        types = learner.select(requests)
        rewards = environment.compute_expected_rewards(requests)[:, :: 1 if epoch < 200 else -1]
        means.append(rewards[np.arange(50), types].mean())
        learner.update(Feedback(epoch + 1, means[-1], requests.ids, requests.bits, types))
    # The best single type earns about 0.45.
    assert min(np.mean(means[170:200]), np.mean(means[370:])) > 0.75
    assert learner.diagnostics()["restarts"] == 1
