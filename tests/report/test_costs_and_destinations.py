"""Quality, deadline, energy, instance and destination metrics match single-seed runs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import alansim
from alansim.report import figure_registry
from alansim.report.view import ResultsView

SCENARIO = """\
duration: 60 s
epoch_length: 20
network:
  links:
    - {ends: [phone, edge], delay: 5 ms, bandwidth: 10 Mbit/s, energy: 100 nJ/bit}
    - {ends: [edge, cloud], delay: 40 ms}
  clients: [phone]
  eeps:
    edge: {slots: 2, queue: 1, keep_alive: 1 s, power: {idle: 5 W, busy: 25 W}}
    cloud: {slots: 4, keep_alive: 2 s}
  routing: [edge, least-loaded]
proxylets:
  small: {quality: 0.6, execution_time: 50 ms, start_up: 100 ms}
  large: {quality: 0.9, execution_time: {exponential: 300 ms}, start_up: 100 ms}
workload:
  content: client
  arrivals:
    bursty: [{rate: 2/s, mean_duration: 20 s}, {rate: 14/s, mean_duration: 10 s}]
  requests: {size: 10 kB}
  classes:
    urgent: {time_to_live: 400 ms}
    background: {}
feedback:
  criteria: [{weights: {quality: 1}}]
learner: random
"""
SEEDS = [1, 2, 3]
LEARNERS = ["random", "fixed(choice=large@edge)"]


@pytest.fixture(scope="module")
def scenario_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("costs") / "costs.yaml"
    path.write_text(SCENARIO)
    return path


@pytest.fixture(scope="module")
def study(scenario_path):
    return alansim.compare(scenario_path, LEARNERS, seeds=len(SEEDS), jobs=1)


@pytest.fixture(scope="module")
def runs(scenario_path):
    return {
        name: [alansim.run(scenario_path, name, seed=seed) for seed in SEEDS] for name in LEARNERS
    }


def concat_tables(runs, table="requests"):
    return pd.concat([getattr(run, table) for run in runs])


def compute_miss_rate(requests):
    return (requests.dropna(subset="time_to_live_s")["outcome"] != "completed").mean()


def compute_mean_quality(requests):
    return requests.query("outcome == 'completed'")["quality"].mean()


def parse_cells(table, learner):
    [row] = (row for row in table.rows if learner in row)
    return {
        key: float(cell.split()[0]) for key, cell in zip(table.header[3:], row[3:], strict=True)
    }


def test_tables_pool_seeds_with_unequal_epoch_counts(study, runs):
    random_runs = runs["random"]
    assert len({run.summary["epochs"][0] for run in random_runs}) > 1
    requests, eeps = concat_tables(random_runs), concat_tables(random_runs, "eeps")
    completed = (requests["outcome"] == "completed").sum()
    instance_time = (eeps["instances"] * eeps["duration_s"]).sum()
    assert parse_cells(study.table("costs"), "random") == {
        "quality": round(compute_mean_quality(requests), 3),
        "missed deadlines (%)": round(100 * compute_miss_rate(requests), 2),
        "energy per completed request (J)": round(requests["energy_j"].sum() / completed, 3),
        "whole EEP energy per completed request (J)": round(eeps["energy_j"].sum() / completed, 3),
        "cold starts (%)": round(100 * requests["cold_start"].mean(), 3),
        "instances": round(
            instance_time / concat_tables(random_runs, "summary")["duration_s"].sum(), 2
        ),
    }
    assert parse_cells(study.table("places"), "random") == {
        f"{kind} {name} (%)": round(100 * share, 1)
        for kind in ("route", "EEP")
        for name, share in requests[kind.lower()].value_counts(normalize=True).items()
    }


def test_eep_energy_is_idle_energy_plus_request_energy(scenario_path):
    run = alansim.run(
        scenario_path, "fixed(choice=small@edge)", set={"network.links.0.energy": None}
    )
    expected = 5 * run.epochs["time_s"].iloc[-1] + run.requests["energy_j"].sum()
    assert run.summary["eep_energy_j"][0] == pytest.approx(expected)
    assert run.epochs["eep_energy_j"].sum() == pytest.approx(expected)


def test_sparse_eep_sampling_preserves_totals(scenario_path, runs, monkeypatch):
    monkeypatch.setattr("alansim.experiments.network_metrics.MAX_SAMPLES", 10)
    sparse_run, default_run = alansim.run(scenario_path, seed=1), runs["random"][0]
    assert not np.allclose(sparse_run.epochs["instances"], default_run.epochs["instances"])
    pd.testing.assert_frame_equal(sparse_run.summary, default_run.summary)


def test_curve_point_pools_only_seeds_that_reach_its_epoch(study, runs):
    requests, view = concat_tables(runs["random"]), ResultsView(study, smooth=1)
    epochs = requests.groupby("epoch")
    curves = {
        ("performance", 0): epochs["reward"].mean(),
        ("costs", 0): epochs.apply(compute_mean_quality),
        ("costs", 1): 100 * epochs.apply(compute_miss_rate),
        ("routes", 0): epochs["route"].apply(lambda routes: (routes == "edge").mean()),
        ("eeps", 0): epochs["eep"].apply(lambda eeps: (eeps == "edge").mean()),
        ("latency", 0): 1000 * epochs["latency_s"].median(),
    }
    for (name, panel), expected in curves.items():
        chart = figure_registry.build_chart(view, name)
        tolerance = 0.01 if name == "latency" else 1e-9
        np.testing.assert_allclose(chart.panels[panel].series[0].y, expected, rtol=tolerance)
        assert "Seeds differ" in chart.caption


def test_time_axis_pools_the_same_interval_in_every_seed(scenario_path):
    """With bursty arrivals, the outage starts at a different epoch in each seed."""
    events = [{"time": "25 s", "node_down": "edge"}, {"time": "40 s", "node_up": "edge"}]
    overrides = {"epoch_length": 1, "duration": "50 s", "events": events}
    study = alansim.compare(scenario_path, ["random"], seeds=3, jobs=1, set=overrides)
    assert np.ptp(study.summary["change_1_epoch"]) > 50
    requests = concat_tables(
        [alansim.run(scenario_path, seed=seed, set=overrides) for seed in SEEDS]
    )
    assert study.plot(time=False).axes[0].get_xlabel().startswith("Epoch")
    view = ResultsView(study, smooth=40)
    [panel] = figure_registry.build_chart(view, "performance").panels
    assert [mark.x for mark in panel.marks] == [25, 40]
    reward, p50 = panel.series[0], figure_registry.build_chart(view, "latency").panels[0].series[0]
    half_width = 20 * (reward.x[1] - reward.x[0])
    assert not reward.y[(reward.x - half_width > 27) & (reward.x + half_width < 38)].any()
    windows = [requests[abs(requests["arrival_s"] - x) < half_width] for x in reward.x]
    # Each single-request epoch is distributed over the time until the next epoch.
    assert np.abs([window["reward"].mean() for window in windows] - reward.y).mean() < 0.01
    medians = np.array([1000 * window["latency_s"].median() for window in windows])
    assert np.nanmedian(abs(p50.y / medians - 1)) < 0.02


def test_histogram_blocks_align_across_seeds_of_unequal_length(scenario_path):
    overrides = {"epoch_length": 1, "duration": "170 s"}
    study = alansim.compare(scenario_path, ["random"], seeds=3, jobs=1, set=overrides)
    assert np.ceil(study.summary["epochs"] / 500).nunique() > 1
    requests = concat_tables(
        [alansim.run(scenario_path, seed=seed, set=overrides) for seed in SEEDS]
    )
    [series] = figure_registry.build_chart(ResultsView(study, smooth=1), "latency").panels[0].series
    blocks = (requests["epoch"] - 1) // round(series.x[1] - series.x[0])
    np.testing.assert_allclose(
        series.y, 1000 * requests.groupby(blocks)["latency_s"].median(), 0.01
    )


def test_paired_difference_equals_difference_of_pooled_values(study, runs):
    for name, statistic in {
        "quality": compute_mean_quality,
        "missed-deadlines": compute_miss_rate,
    }.items():
        [pair] = study.differences(name).to_dict("records")
        first, second = (statistic(concat_tables(runs[pair[side]])) for side in ("first", "second"))
        assert pair["low"] < pair["difference"] == pytest.approx(first - second)
    counts = study.summary.pivot(index="seed", columns="learner", values="missed_deadlines")
    [pair] = study.differences("missed_deadlines").to_dict("records")
    interval = stats.ttest_rel(counts[pair["first"]], counts[pair["second"]]).confidence_interval()
    assert (pair["low"], pair["high"]) == pytest.approx(interval)


def test_cli_accepts_cost_measures_and_detects_missing_epoch(study, run_cli):
    study.save("r", plot=False)
    run_cli("plot r -f scatter -x sent_to_cloud -y quality --time -f costs")
    assert "in missed deadlines (%)" in run_cli("table r -t differences --measure missed-deadlines")
    epochs = pd.read_csv("r/epochs.csv")
    epochs.loc[0, "seed"] = 2
    epochs.to_csv("r/epochs.csv", index=False)
    assert "lacks epochs of random" in run_cli("plot r", status=2)


def test_inapplicable_metrics_and_tables_are_omitted(run_cli):
    output = run_cli("run small.yaml --set network.proxylet_server=null --out r --no-plot")
    results = alansim.load_results("r")
    assert not results.summary.filter(regex="quality|energy|instances|routed_|sent_to_").size
    assert results.table("costs").header[3:] == ["missed deadlines (%)"]
    assert "Missed deadlines" in output and "Requests by" not in output
    assert "no rows for the table" in run_cli("table r -t places", status=2)
    assert "no rows for the table" in run_cli("table r -t differences", status=2)
    assert "requires -t differences" in run_cli("table r --measure p95", status=2)
    results = alansim.run("bandwidth", "random", set={"epochs": 2})
    with pytest.raises(alansim.InputError, match="no rows for the table 'recovery'"):
        results.table("recovery")


def test_hundred_choices_are_grouped_by_type_and_by_eep():
    eeps = {f"e{i}": {} for i in range(20)}
    scenario = {
        "epochs": 3,
        "network": {
            "links": [{"ends": ["c", eep]} for eep in eeps],
            "clients": ["c"],
            "eeps": eeps,
        },
        "proxylets": {f"t@{i}": {"quality": i / 5} for i in range(5)},
        "workload": {"arrivals": {"poisson": "5/s"}},
        "feedback": {"criteria": [{"weights": {"quality": 1}}]},
    }
    run = alansim.run(scenario, "random", set={"network.routing": "learner"})
    type_series = figure_registry.build_chart(ResultsView(run), "selections").panels[0].series
    shares = pd.crosstab(run.requests["epoch"], run.requests["proxylet"], normalize="index")
    assert {series.label: list(series.y) for series in type_series} == shares.to_dict("list")
    eep_series = figure_registry.build_chart(ResultsView(run), "eeps").panels[0].series
    assert (len(eep_series), eep_series[-1].label) == (11, "10 more")
    assert sum(series.y for series in eep_series) == pytest.approx(1)


def test_sweeps_over_routing_duration_and_power_write_reports(scenario_path, run_cli):
    for index, vary in enumerate(
        [
            "network.routing=nearest,learner,[edge,two-choices]",
            "decide_every=1,5 --vary duration=20s,40s",
            "network.eeps.edge.power=null,{idle:\\ 1W,busy:\\ 2W}",
        ]
    ):
        run_cli(f"sweep {scenario_path} --vary {vary} --seeds 2 --jobs 1 --out r{index}")
        assert "Missed deadlines" in Path(f"r{index}/report.html").read_text()
    eep_energy = alansim.load_results("r2").summary["eep_energy_j"]
    assert list(eep_energy.notna()) == [False, False, True, True]
    run_cli("plot r0 -f sent_to_cloud -f quality")
