"""On a trace, intervals and verdicts include the variance of the arrivals."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats

import alansim
from alansim.report import figure_registry
from alansim.report.statistics import NO_DIFFERENCE, estimate_mean, estimate_percentile
from alansim.report.view import ResultsView

FAST, SLOW = "fixed(choice=fast)", "fixed(choice=slow)"
LEARNERS = [FAST, SLOW]


def write_scenario(name="trace", seed=0, request_count=1200):
    """Write a deterministic scenario: one slot, no queue, and a Poisson trace at 10/s.

    By the Erlang B formula, a type with execution time t seconds completes 1 / (1 + 10 t) of the
    requests, so both types have an expected performance of 0.4.
    """
    times = np.random.default_rng(seed).exponential(0.1, request_count).cumsum()
    pd.DataFrame({"time": times}).to_csv(f"{name}.csv", index=False)
    scenario = {
        "epoch_length": 10,
        "network": {"clients": ["host"], "eeps": {"host": {"slots": 1, "queue": 0}}},
        "proxylets": {
            "fast": {"quality": 0.6, "execution_time": "50 ms"},
            "slow": {"quality": 0.8, "execution_time": "100 ms"},
        },
        "workload": {"trace": {"file": f"{name}.csv", "time": {"column": "time", "unit": "s"}}},
        "feedback": {"criteria": [{"weights": {"quality": 1}}]},
    }
    Path(f"{name}.yaml").write_text(yaml.safe_dump(scenario))
    return f"{name}.yaml"


def compare_learners(scenario, **options):
    return alansim.compare(scenario, LEARNERS, seeds=2, jobs=1, plot=False, **options)


def get_block_means(scenario, learner, first_request=0):
    rewards = alansim.run(scenario, learner).requests["reward"].to_numpy()
    return rewards[first_request:].reshape(6, -1).mean(axis=1)


def get_half_width(values):
    return np.ptp(stats.ttest_1samp(values, 0).confidence_interval()) / 2


def test_equal_learners_have_no_clear_difference_on_a_trace(run_cli):
    scenario = write_scenario()
    study = compare_learners(scenario, out="study")
    [pair] = study.differences().to_dict("records")
    first, second = (get_block_means(scenario, pair[side]) for side in ("first", "second"))
    expected = stats.ttest_rel(first, second).confidence_interval()
    assert (pair["low"], pair["high"]) == pytest.approx(expected)
    assert pair["verdict"] == NO_DIFFERENCE
    assert NO_DIFFERENCE in run_cli("table study -t differences")
    study.publish()
    assert "with no clear difference from" in Path("study/report.html").read_text()


def test_table_intervals_and_error_bars_use_block_variance():
    scenario = write_scenario()
    study = compare_learners(scenario)
    blocks, table = get_block_means(scenario, SLOW), study.table()
    [row] = (row for row in table.rows if SLOW in row)
    expected = (
        blocks,
        get_block_means(scenario, SLOW, 900),
        get_block_means(scenario, "oracle") - blocks,
    )
    assert row[3:] == [
        f"{block_means.mean():z.3f} ± {get_half_width(block_means):.3f}" for block_means in expected
    ]
    assert "6 consecutive blocks" in table.text()
    points = figure_registry.build_chart(ResultsView(study), "scatter").panels[0].series[1]
    assert np.ptp(points.interval) / 2 == pytest.approx(get_half_width(blocks))
    assert (
        "only for that part of this trace"
        in figure_registry.build_chart(ResultsView(study), "performance").caption
    )


def test_latency_intervals_use_block_variance():
    study = compare_learners(write_scenario(), set={"network.eeps.host.queue": 5})
    [row] = (row for row in study.table("service").rows if SLOW in row)
    assert not any(cell.startswith("0.0 ") or "± 0.0" in cell for cell in row[3:7])
    [pair] = study.differences("p50").to_dict("records")
    assert pair["high"] - pair["low"] > 0.01
    low, high = figure_registry.build_chart(ResultsView(study), "cdf").panels[0].series[1].interval
    assert (high - low).max() > 0.05


def test_blocks_are_computed_per_sweep_variant():
    scenario = write_scenario()
    study = alansim.sweep(scenario, {"epochs": [60, 120, 999]}, [SLOW], seeds=2, jobs=1)
    rewards = alansim.run(scenario, SLOW).requests["reward"].to_numpy()
    expected = [get_half_width(rewards[:n].reshape(6, -1).mean(axis=1)) for n in (600, 1200, 1200)]
    low, high = (
        figure_registry.build_chart(ResultsView(study), "performance").panels[0].series[0].interval
    )
    assert (high - low) / 2 == pytest.approx(expected)
    assert all(study.table(name).rows for name in ("ranking", "service"))


def test_suite_intervals_use_block_variance():
    scenario = write_scenario()
    suite = alansim.compare([scenario, "small.yaml"], ["fixed(choice=slow)"], seeds=2, jobs=1)
    block_means, oracle = (get_block_means(scenario, name) for name in (SLOW, "oracle"))
    share = block_means.sum() / oracle.sum()
    half_width = get_half_width((block_means - share * oracle) / oracle.mean())
    assert list(suite.shares.iloc[0, 3:]) == pytest.approx(
        share + np.array([0, -1, 1]) * half_width
    )
    mean_share = float(suite.table().rows[2][1].split()[0])
    assert mean_share == pytest.approx(suite.shares["share"].mean(), abs=0.001)


def test_metrics_without_blocks_have_no_interval():
    events = [{"epoch": 20, "node_down": "host"}, {"epoch": 30, "node_up": "host"}]
    study = compare_learners(write_scenario(), set={"events": events})
    assert not any("±" in row[-1] for row in study.table("recovery").rows)
    assert study.differences("backlog")["verdict"][0] == "too few blocks"
    study = compare_learners(write_scenario(), set={"epochs": 1})
    assert study.differences()["verdict"][0] == "too few blocks"
    assert "±" not in str(study.table().rows)


def test_intervals_cover_expected_value_over_independent_traces():
    covered = []
    for seed in range(20):
        study = compare_learners(write_scenario(seed=seed, request_count=300))
        [pair] = study.differences().to_dict("records")
        low, high = (
            figure_registry.build_chart(ResultsView(study), "scatter").panels[0].series[1].interval
        )
        covered += [pair["low"] < 0 < pair["high"], low[0] < 0.4 < high[0]]
    assert np.mean(covered) >= 0.85


@pytest.mark.parametrize("seed_count", [3, 10])
@pytest.mark.parametrize("deviations", [(0, 1, 0), (1, 1, 1), (1, 0.2, 0.2), (0.1, 0.1, 1)])
def test_intervals_cover_the_mean_whether_seeds_or_blocks_vary(seed_count, deviations):
    rng, shapes = np.random.default_rng(1), [(seed_count, 1), (1, 6), (seed_count, 6)]
    values = sum(
        deviation * rng.normal(size=(*shape, 4000))
        for deviation, shape in zip(deviations, shapes, strict=True)
    )
    _, low, high, _ = estimate_mean(values, by_block=True)
    assert 0.925 < np.mean((low < 0) & (high > 0)) < 0.985


def test_percentile_interval_includes_block_variance():
    rng, covered = np.random.default_rng(5), []
    for _ in range(300):
        latencies = np.exp(0.3 * rng.normal(size=(6, 1)) + 0.91**0.5 * rng.normal(size=(6, 100)))
        rows = {"block": np.arange(6).repeat(100), "latency_s": latencies.ravel(), "requests": 1}
        replays = pd.concat([pd.DataFrame(rows | {"seed": seed}) for seed in (1, 2)])
        _, low, high, _ = estimate_percentile(replays, 0.9)
        covered.append(low < np.exp(stats.norm.ppf(0.9)) < high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.035)
