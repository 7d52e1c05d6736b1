"""Plotted and tabulated statistics match those computed from the request records."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import alansim
from learners import from_request

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "experiments" / "formats" / "0.1.0"
MM1_SCENARIO = {
    "epochs": 10_000,
    "epoch_length": 1,
    "network": {"clients": ["host"], "eeps": {"host": {"slots": 1}}},
    "proxylets": {"only": {"execution_time": {"exponential": "50 ms"}}},
    "workload": {"arrivals": {"poisson": "8/s"}},
    "feedback": {"criteria": [{"weights": {"short_execution": 1}}]},
}


def get_curves(axes):
    """Return the x and y data of each curve, excluding markers and vertical marks."""
    lines = [line for line in axes.lines if line.get_linestyle() != "None"]
    return [line.get_xydata().T for line in lines if line.get_transform() == axes.transData]


def collect_requests(learner, count, **overrides):
    runs = (alansim.run("small.yaml", learner, seed=1 + i, set=overrides) for i in range(count))
    return [run.requests for run in runs]


def test_mm1_percentiles_and_throughput_match_theory_with_single_request_epochs():
    latency, _, throughput = alansim.run(MM1_SCENARIO, "random").plot("latency").axes
    p50, p95, _ = (y.mean() for _, y in get_curves(latency))
    # The sojourn time of an M/M/1 queue is exponential, with rate mu - lambda.
    assert (p50, p95) == pytest.approx(-1000 / 12 * np.log([0.5, 0.05]), rel=0.08)
    assert get_curves(throughput)[0][1].mean() == pytest.approx(8, rel=0.03)


@pytest.mark.parametrize(("epochs", "length", "smooth"), [(12, 20, 1), (30, 3, 7), (1001, 1, 60)])
def test_curve_points_match_requests_in_each_window(epochs, length, smooth):
    overrides = {"epochs": epochs, "epoch_length": length}
    requests = pd.concat(collect_requests("random", 3, **overrides))
    results = alansim.compare("small.yaml", ["random"], seeds=3, set=overrides)
    axes = [*results.plot("latency", smooth=smooth).axes[:3], results.plot(smooth=smooth).axes[0]]
    (x, p50), (_, p95), (_, failures), (_, reward) = (
        get_curves(panel_axes)[0] for panel_axes in axes
    )
    for i in range(0, len(x) - 1, 1 + len(x) // 20):
        window_requests = requests[abs(requests["epoch"] - x[i]) < smooth / 2]
        assert len(window_requests) == 3 * smooth * length
        assert (p50[i], p95[i]) == pytest.approx(
            window_requests["latency_s"].quantile([0.5, 0.95]) * 1e3, 0.01
        )
        assert failures[i] == pytest.approx((window_requests["outcome"] != "completed").mean())
        assert reward[i] == pytest.approx(window_requests["reward"].mean())


def test_load_is_weighted_by_duration_and_cache_hit_rate_by_count():
    learner = from_request(lambda request: request.id // 5 % 3)
    single_criterion = {"feedback.criteria": [{"weights": {"bandwidth": 1}}]}
    short_epochs, single_epoch = (
        alansim.run(
            "small.yaml",
            learner,
            set=single_criterion | {"epochs": count, "epoch_length": 200 // count},
        )
        for count in (200, 1)
    )
    plotted_values = [
        get_curves(axes)[0][1][0] for axes in short_epochs.plot("queues", smooth=200).axes[:3]
    ]
    assert plotted_values == pytest.approx(
        single_epoch.eeps.loc[0, ["queue_length", "utilisation", "cache_hit_rate"]].tolist()
    )
    [rate] = get_curves(short_epochs.plot("latency", smooth=200).axes[2])[0][1]
    assert rate == pytest.approx(single_epoch.summary["throughput_per_s"][0])


def test_table_cdf_and_scatter_pool_all_requests():
    requests = pd.concat(collect_requests("random", 4))
    latencies = requests["latency_s"].dropna() * 1000
    results = alansim.compare("small.yaml", ["random"], seeds=4)
    table = results.table("service")
    cells = dict(zip(table.header, table.rows[0], strict=True))
    for p in (50, 95, 99):
        tabulated_value = float(cells[f"p{p} latency (ms)"].split()[0])
        assert tabulated_value == pytest.approx(latencies.quantile(p / 100), rel=0.01)

    cdf_axes, tail_axes = results.plot("cdf").axes
    assert tail_axes.get_yscale() == "log"
    for (x, share), is_tail in ((get_curves(cdf_axes)[0], False), (get_curves(tail_axes)[0], True)):
        cdf = 1 - share if is_tail else share
        lower_cdf, upper_cdf = (
            np.sort(latencies).searchsorted(x * factor) / len(latencies) for factor in (0.99, 1.01)
        )
        assert ((lower_cdf - 1e-9 <= cdf) & (cdf <= upper_cdf + 1e-9)).all()

    [marker] = results.plot("scatter", x="expired", y="mean-latency").axes[0].lines
    [point] = marker.get_xydata()
    assert tuple(point) == pytest.approx(
        (100 * (requests["outcome"] == "expired").mean(), latencies.mean())
    )


def test_time_axis_matches_arrival_times():
    results = alansim.run("small.yaml")
    starts = results.requests.groupby("epoch")["arrival_s"].min().to_numpy()
    axes = results.plot(time=True).axes[0]
    np.testing.assert_allclose(get_curves(axes)[0][0][:-1], (starts[:-1] + starts[1:]) / 2)
    assert axes.lines[-1].get_xdata()[0] == pytest.approx(starts[6])


def test_intervals_are_clipped_to_metric_limits():
    overrides = {"epoch_length": 2, "epochs": 20}
    results = alansim.compare("small.yaml", ["random", "thompson"], seeds=2, set=overrides)
    for axes in (results.plot().axes[0], results.plot("latency").axes[2]):
        y_values = np.concatenate(
            [
                path.vertices[:, 1]
                for collection in axes.collections
                for path in collection.get_paths()
            ]
        )
        assert (y_values.min(), y_values.max()) == (0, 1)
    for value, half_width in re.findall(r"([\d.]+) ± ([\d.]+)", results.table("service").text()):
        assert float(half_width) <= float(value)


def test_unrecovered_seeds_are_reported_in_ranking():
    results = alansim.compare("small.yaml", ["random"], seeds=4, out="out", plot=False)
    summary = results.summary.assign(change_1_recovery=[0, 1, np.inf, np.inf])
    summary.to_csv("out/summary.csv", index=False)
    assert alansim.load_results("out").table().rows[0][-1] == "2 of 4 not recovered"


@pytest.mark.parametrize("kind", ["run", "compare"])
def test_format_1_percentiles_are_labelled_approximate(kind, run_cli):
    results = alansim.load_results(shutil.copytree(FORMAT_1_DIRECTORY / kind, "old"))
    figure = results.plot("latency", time=True, smooth=2)
    assert "approximate" in figure.axes[0].get_ylabel()
    assert "approximate" in figure.caption
    assert ("approximate" in results.table("service").text()) == (kind == "compare")
    rates = get_curves(results.plot("latency", smooth=99).axes[-1])[0][1]
    first_learner_runs = results.summary[
        results.summary["learner"] == results.summary["learner"][0]
    ]
    assert rates == pytest.approx(
        [first_learner_runs["completed"].sum() / first_learner_runs["duration_s"].sum()]
    )
    assert "Run the study again" in run_cli("plot old -f cdf", 2)


def compute_latency_cells(execution):
    overrides = {"epochs": 200, "proxylets.only.execution_time": execution}
    overrides |= {"network.eeps.host.slots": 99}
    results = alansim.compare(MM1_SCENARIO, ["random"], seeds=3, jobs=1, set=overrides)
    return results, results.table("service").rows[0][3:6]


def test_percentile_interval_reflects_histogram_resolution():
    assert compute_latency_cells("100 ms")[1] == ["100.0 ± 0.0"] * 3
    assert compute_latency_cells("30 us")[1] == ["0.030 ± 0.000"] * 3
    # All of these latencies fall in one bin of the histograms.
    results, cells = compute_latency_cells({"uniform": ["99 ms", "100 ms"]})
    for cell, expected in zip(cells, (99.5, 99.95, 99.99), strict=True):
        value, half_width = map(float, cell.split(" ± "))
        assert 0 < half_width < 0.5 and abs(value - expected) <= half_width
    [band] = results.plot("latency", smooth=100).axes[0].collections
    y_values = band.get_paths()[0].vertices[:, 1]
    assert y_values.min() <= 99 and y_values.max() >= 100
