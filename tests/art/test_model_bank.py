import numpy as np
import pytest
from scipy import linalg, stats

from learners.art.credit_kernel import LEVEL_SPREAD, PRIOR_MEAN
from learners.art.model_bank import MAX_REGIME_COUNT, WINDOW_SIZE, ModelBank

GROUPS = np.array([0, 1, 1, 2])
SPREADS = np.array([[0.2, 0.1, 0.05], [0.1, 0.3, 0.0]])
NOISES = np.array([0.02, 0.05])
RETENTION = 0.6


def create_bank(penalties=(0.0, 0.0)):
    return ModelBank(3, np.tile(GROUPS, (3, 1)), SPREADS, NOISES, np.array(penalties), RETENTION)


def generate_observations(rng, n, theta, level=0.0):
    """Return (design, performance, noise scale) tuples, with noise too small for outliers."""
    designs = rng.uniform(-0.5, 0.5, (n, 3, 4)).astype(np.float32).astype(float)
    designs *= rng.random((n, 3, 1)) < 0.7
    p = PRIOR_MEAN + level + (designs * theta).sum(axis=(1, 2)) + rng.normal(0, 0.005, n)
    return list(zip(designs, p, rng.uniform(0.5, 2, n), strict=True))


def compute_posterior(model, data, regimes):
    """Return the last regime's posterior of θ and the level, by direct Bayesian regression."""
    designs, p, scales = map(np.array, zip(*data, strict=True))
    n_regimes = regimes[-1] + 1
    x = np.column_stack([designs.reshape(len(p), -1), np.ones(len(p))])
    x = np.array(
        [np.kron(np.eye(n_regimes)[regime], row) for regime, row in zip(regimes, x, strict=True)]
    )
    variances = np.append(np.tile(SPREADS[model, GROUPS], 3), LEVEL_SPREAD) ** 2 + 1e-14
    prior = np.kron(RETENTION + (1 - RETENTION) * np.eye(n_regimes), np.diag(variances))
    weighted = x.T / (NOISES[model] ** 2 * scales)
    covariance = np.linalg.inv(np.linalg.inv(prior) + weighted @ x)
    return (covariance @ weighted @ (p - PRIOR_MEAN))[-13:], covariance[-13:, -13:]


def assert_sample_distribution(bank, mean, covariance, rng):
    expected_mean = mean + PRIOR_MEAN * (np.arange(13) == 12)
    np.testing.assert_allclose(
        np.append(*bank.sample_posterior(rng, 0.0, 4)), expected_mean, atol=1e-6
    )
    nondegenerate = np.flatnonzero(np.diag(covariance) > 1e-10)
    draws = np.array(
        [np.append(*bank.sample_posterior(rng, 1.0, 4)) - expected_mean for _ in range(4000)]
    )[:, nondegenerate]
    whitened = linalg.solve(
        np.linalg.cholesky(covariance[np.ix_(nondegenerate, nondegenerate)]), draws.T
    )
    np.testing.assert_allclose(whitened @ whitened.T / 4000, np.eye(len(nondegenerate)), atol=0.09)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def theta(rng):
    return rng.normal(0, 0.1, (3, 4)) * [1, 1, 1, 0]


@pytest.mark.parametrize("model", [0, 1])
def test_samples_match_reference_posterior(model, rng, theta):
    bank = create_bank(penalties=1e9 * (np.arange(2) != model))
    data = generate_observations(rng, 15, theta)
    assert not any(bank.observe(*observation) for observation in data)
    assert_sample_distribution(bank, *compute_posterior(model, data, [0] * 15), rng)


def test_evidence_sums_predictive_log_densities(rng, theta):
    bank = create_bank()
    *data, (design, p, scale) = generate_observations(rng, 10, theta)
    for observation in data:
        bank.observe(*observation)
    before = bank.evidence.copy()
    bank.observe(design, p, scale)
    x, densities = np.append(design, 1), []
    for model in range(2):
        mean, covariance = compute_posterior(model, data, [0] * 9)
        spread = np.sqrt(x @ covariance @ x + NOISES[model] ** 2 * scale)
        densities.append(stats.norm.logpdf(p, PRIOR_MEAN + x @ mean, spread))
    assert np.diff(bank.evidence - 0.99 * before) == pytest.approx(np.diff(densities), abs=1e-6)


def test_change_starts_regime_correlated_with_previous(rng, theta):
    bank = create_bank(penalties=(0.0, 1e9))
    data = generate_observations(rng, 30, theta) + generate_observations(rng, 8, theta, level=0.45)
    data[30] = (*data[30][:2], 0.5)
    changes = [bank.observe(*observation) for observation in data]
    assert np.flatnonzero(changes).tolist() == [30]
    data[30] = (*data[30][:2], 0.5 * 25)
    assert_sample_distribution(bank, *compute_posterior(0, data, [0] * 30 + [1] * 8), rng)


def test_without_restarts_there_is_one_regime(rng, theta):
    bank = ModelBank(
        3, np.tile(GROUPS, (3, 1)), SPREADS, NOISES, np.zeros(2), RETENTION, restarts=False
    )
    data = generate_observations(rng, 30, theta) + generate_observations(rng, 8, theta, level=0.45)
    assert not any(bank.observe(*observation) for observation in data)


def test_shared_rows_give_the_posterior_of_a_kernel_over_the_types(rng):
    basis, groups = np.array([[1.0, -1.0, 0.0]]), np.array([[0], [0], [0], [1]])
    bank = ModelBank(3, groups, np.array([[0.05, 0.3]]), NOISES[:1], np.zeros(1), RETENTION)
    x = np.array([[0.5, 0.5, 0], [0.75, 0, 0.25], [0, 0.25, 0.75]])
    p = PRIOR_MEAN + x @ [0.2, -0.2, 0.0]
    for shares, performance in zip(x, p, strict=True):
        bank.observe(np.append(shares, basis @ shares)[:, None], performance, 1.0)
    theta = bank.sample_posterior(rng, 0.0, 1)[0].ravel()
    prior = 0.05**2 * np.eye(3) + 0.3**2 * basis.T @ basis
    covariance = x @ prior @ x.T + LEVEL_SPREAD**2 + NOISES[0] ** 2 * np.eye(3)
    expected = prior @ x.T @ linalg.solve(covariance, p - PRIOR_MEAN)
    np.testing.assert_allclose(theta[:3] + theta[3:] @ basis, expected, atol=1e-6)


def test_persistent_shift_is_detected_and_transient_outlier_is_not(rng, theta):
    bank = create_bank()
    design = generate_observations(rng, 1, theta)[0][0]
    levels = [0.5] * 30 + [0.4] + [0.5] * 20 + [0.42] * 16
    assert sum(bank.observe(design, p, 1.0) for p in levels) == 1
    assert bank.regimes[: bank.n].tolist() == [0] * 51 + [1] * 16


def test_merging_preserves_rare_observations(rng, theta):
    bank = create_bank(penalties=(0.0, 1e9))
    data = generate_observations(rng, 20, theta)
    data += [data[-1]] * 3 * WINDOW_SIZE
    assert not any(bank.observe(*observation) for observation in data)
    mean, _ = compute_posterior(0, data, [0] * len(data))
    np.testing.assert_allclose(bank.sample_posterior(rng, 0.0, 4)[0].ravel(), mean[:12], atol=1e-3)


def test_only_the_latest_regimes_are_kept(rng, theta):
    bank = create_bank()
    design = generate_observations(rng, 1, theta)[0][0]
    for p in np.repeat([0.2, 0.8] * 4, 10):
        bank.observe(design, p, 1.0)
    assert bank.regimes[: bank.n].tolist() == np.repeat(range(MAX_REGIME_COUNT), 10).tolist()


def test_regime_is_reverted_when_performance_returns(rng, theta):
    bank = create_bank()
    design = generate_observations(rng, 1, theta)[0][0]
    changes = [bank.observe(design, p, 1.0) for p in [0.5] * 30 + [0.1] + [0.5] * 16]
    assert changes[30]
    assert not bank.regimes[: bank.n].any()
