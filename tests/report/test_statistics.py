"""Interval estimates, paired differences and recovery times."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from alansim.experiments.recovery import compare_with_oracle, count_recovery_epochs
from alansim.report.changes import describe_recovery
from alansim.report.statistics import (
    NO_DIFFERENCE,
    compute_paired_differences,
    estimate_mean,
    estimate_percentile,
    estimate_ratio,
)


def make_summary(**scores):
    return pd.DataFrame(
        {"learner": name, "sees": "rewards", "requests": 100, "seed": seed, "performance": value}
        for name, values in scores.items()
        for seed, value in enumerate(values)
    )


def test_t_intervals_match_scipy():
    values = np.random.default_rng(1).random((7, 3))
    np.testing.assert_allclose(
        estimate_mean(values)[1:3], stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert estimate_mean([0.5]).format_text() == "0.500"
    assert estimate_mean([1, math.nan, 3]).format_text(1) == "2.0 ± 12.7"


def test_interval_is_clipped_to_limits():
    assert estimate_mean([0.9, 1], limits=(0, 1)).format_text() == "0.950 [0.315, 1.000]"
    assert estimate_mean([1, 1], limits=(0, 1)).format_text() == "1.000 ± 0.000"


def test_ratio_of_totals_has_nominal_coverage():
    rng = np.random.default_rng(4)
    denominators = rng.integers(50, 200, (10, 4000))
    numerators = rng.binomial(denominators, 0.3)
    value, low, high, _ = estimate_ratio(numerators, denominators)
    np.testing.assert_allclose(value, numerators.sum(0) / denominators.sum(0))
    assert np.mean((low < 0.3) & (high > 0.3)) == pytest.approx(0.95, abs=0.02)


def test_pooled_percentile_has_nominal_coverage():
    rng, covered = np.random.default_rng(5), []
    for _ in range(300):
        # Each seed has a random scale factor. The pooled distribution is standard log-normal.
        latencies = np.exp(0.3 * rng.normal(size=(10, 1)) + 0.91**0.5 * rng.normal(size=(10, 100)))
        rows = {"seed": np.arange(10).repeat(100), "latency_s": latencies.ravel(), "requests": 1}
        value, low, high, _ = estimate_percentile(pd.DataFrame(rows), 0.9)
        assert value == pytest.approx(np.quantile(latencies, 0.9))
        covered.append(low < np.exp(stats.norm.ppf(0.9)) < high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.035)


def test_percentile_interval_includes_lower_bin_with_cdf_near_level():
    fast_counts = [47, 49, 52]
    rows = {"seed": [0, 1, 2] * 2, "latency_s": [1.0] * 3 + [2.0] * 3}
    counts = pd.DataFrame(rows | {"requests": fast_counts + [100 - n for n in fast_counts]})
    assert estimate_percentile(counts, 0.5)[:3] == pytest.approx((2, 0.99, 2.02), rel=0.001)


def test_intervals_have_nominal_coverage_with_shared_train_seeds():
    rng = np.random.default_rng(2)
    train_seeds = np.arange(20) % 4
    values = rng.normal(size=(4, 4000))[train_seeds] + 0.3 * rng.normal(size=(20, 4000))
    for groups, coverage in ((train_seeds, 0.95), (None, 0.55)):
        _, low, high, _ = estimate_mean(values, groups)
        assert np.mean((low < 0) & (high > 0)) == pytest.approx(coverage, abs=0.03)


def test_differences_are_paired_by_seed():
    rng = np.random.default_rng(3)
    seed_effects = rng.random(10)
    a, b, c = (seed_effects + gain + 0.01 * rng.normal(size=10) for gain in (0, 0.03, 0))
    pairs = compute_paired_differences(make_summary(a=a, b=b, c=c), [], "performance")
    [row] = pairs.query("first == 'b' and second == 'a'").to_dict("records")
    assert (row["low"], row["high"]) == pytest.approx(stats.ttest_rel(b, a).confidence_interval())
    assert list(pairs["verdict"]) == ["b is higher", "b is higher", NO_DIFFERENCE]


def test_single_seed_and_equal_scores_give_no_significant_difference():
    for scores, verdict in (
        ({"a": [1], "b": [0]}, "too few seeds"),
        ({"a": [1, 2], "b": [1, 2]}, NO_DIFFERENCE),
    ):
        assert list(
            compute_paired_differences(make_summary(**scores), [], "performance")["verdict"]
        ) == [verdict]


def test_recovery_epochs_match_worked_example():
    oracle = np.full(10, 0.8)
    # The five-epoch mean from epoch 4 is (0.5 + 4 × 0.8) ÷ 5 = 0.74, which exceeds 0.9 × 0.8.
    assert count_recovery_epochs(np.array([0, 0, 0.5, 0.5, *[0.8] * 6]), oracle) == 3
    assert count_recovery_epochs(0.89 * oracle, oracle) == math.inf
    assert math.isnan(count_recovery_epochs(oracle[:4], oracle[:4]))
    assert math.isnan(count_recovery_epochs(0 * oracle, 0 * oracle))


def test_recovery_after_next_change_is_ignored():
    run_summary = {"change_1": "a", "change_1_epoch": 3, "change_2": "b", "change_2_epoch": 9}
    performance = np.array([1, 1, *[0] * 6, *[1] * 6])
    oracle = dict.fromkeys(("performance", "idle_performance"), np.ones(14))
    oracle["requests"] = np.full(14, 50)
    metrics = compare_with_oracle(run_summary, performance, oracle)
    assert (metrics["change_1_recovery"], metrics["change_2_recovery"]) == (math.inf, 0)
    assert metrics["regret"] == pytest.approx(6 / 14)
    overloaded_metrics = compare_with_oracle(
        run_summary,
        performance,
        oracle | {"performance": 1 - 0.8 * performance},
        is_idle_oracle=True,
    )
    assert overloaded_metrics["change_1_recovery"] == math.inf
    assert math.isnan(overloaded_metrics["change_2_recovery"])


def test_unrecovered_seeds_are_counted():
    def format_recovery(*epochs):
        return describe_recovery(np.array(epochs, float), max_recovery_epochs=50)

    assert format_recovery(4, 5, 6) == "5.0 ± 2.5"
    assert format_recovery(7, 39) == "23.0 [0.0, 50.0]"
    assert format_recovery(4, 6, math.inf) == "median 6, 1 of 3 not recovered"
    assert format_recovery(7, 39, *[math.inf] * 8) == "8 of 10 not recovered"
    assert format_recovery(math.inf, math.inf) == "not recovered"
    assert format_recovery(4, 4, math.nan) == "4.0 ± 0.0 (n/a in 1)"
    pairs = compute_paired_differences(
        make_summary(a=[1, 2, math.inf], b=[3, 4, 5]), [], "performance"
    )
    assert list(pairs["verdict"]) == ["some seeds did not recover"]
