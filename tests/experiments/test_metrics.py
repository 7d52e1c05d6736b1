"""The result files must agree with the request records, at any epoch length."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numba.core.compiler_lock import global_compiler_lock

import alansim
from alansim.experiments.metric_definitions import METRICS, MetricDefinition
from alansim.experiments.metrics import MetricsAccumulator
from learners import Learner, Outcome, Sees

PERCENTILE_LEVELS = [0, 0.5, 0.95, 0.99, 1]


@pytest.mark.parametrize(
    ("epochs", "epoch_length", "epochs_per_group"), [(12, 20, 1), (1001, 1, 3)]
)
def test_histogram_latencies_are_within_one_percent(epochs, epoch_length, epochs_per_group):
    overrides = {
        "epochs": epochs,
        "epoch_length": epoch_length,
        "workload.arrivals.poisson": "15/s",
    }
    results = alansim.run("small.yaml", set=overrides)
    completed = results.requests.dropna(subset="latency_s")
    last_epoch = np.minimum(
        np.ceil(completed["epoch"] / epochs_per_group) * epochs_per_group, epochs
    )
    expected = completed.assign(last_epoch=last_epoch).sort_values(["last_epoch", "latency_s"])
    rows = results.latencies.loc[lambda table: table.index.repeat(table["requests"])]
    assert list(rows["epoch"]) == list(expected["last_epoch"])
    assert list(rows["epochs"]) == list((expected["last_epoch"] - 1) % epochs_per_group + 1)
    np.testing.assert_allclose(rows["latency_s"], expected["latency_s"], rtol=0.01)


def test_histogram_keeps_zero_latency_and_is_empty_without_completions():
    single_node = {
        "network": {"clients": ["local"], "eeps": {"local": {}}},
        "workload.requests": None,
    }
    zero_latency = single_node | {"proxylets": {"instant": {"bandwidth": "1 Mbit/s"}}}
    zero_latency["feedback"] = {"criteria": [{"from_epoch": 1, "weights": {"bandwidth": 1}}]}
    assert set(alansim.run("small.yaml", set=zero_latency).latencies["latency_s"]) == {0}
    assert alansim.run("small.yaml", set={"workload.requests.time_to_live": "1 ms"}).latencies.empty


def test_study_stores_histograms_of_each_run():
    key = "workload.arrivals.poisson"
    sweep_latencies = alansim.sweep(
        "small.yaml", {key: ["1/s", "9/s"]}, ["random"], seeds=2
    ).latencies
    run_latencies = alansim.run("small.yaml", seed=2, set={key: "9/s"}).latencies
    rows = sweep_latencies[(sweep_latencies[key] == "9/s") & (sweep_latencies["seed"] == 2)].drop(
        columns=key
    )
    pd.testing.assert_frame_equal(rows.reset_index(drop=True), run_latencies)


def test_throughput_pools_with_simultaneous_arrivals():
    Path("times.csv").write_text("time\n" + "".join(f"{i // 3}\n" for i in range(90)))
    trace = {"file": "times.csv", "time": {"column": "time", "unit": "s"}}
    overrides = {
        "workload.arrivals": None,
        "workload.trace": trace,
        "epoch_length": 1,
        "epochs": 90,
    }
    results = alansim.run("small.yaml", set=overrides)
    end_times = results.requests.query("outcome == 'completed'")["end_s"]
    epochs = results.epochs
    assert (epochs["duration_s"] == 0).sum() == 60
    assert list(epochs["completions"].cumsum()) == [
        (end_times <= time).sum() for time in epochs["time_s"]
    ]
    pooled = epochs["completions"].sum() / epochs["duration_s"].sum()
    assert pooled == pytest.approx(len(end_times) / results.requests["end_s"].max())


def test_random_does_not_recover_from_an_outage_at_epoch_length_one():
    overrides = {"epoch_length": 1, "epochs": 1500, "events.0.epoch": 101, "events.1.epoch": 1201}
    summary = alansim.compare("outage", ["random", "oracle"], seeds=2, set=overrides).summary
    assert list(summary["change_1_recovery"]) == [math.inf, math.inf, 0, 0]


def test_metric_definition_adds_column_to_files_tables_and_plots(monkeypatch):
    def get_size(records):
        return records["size_bytes"]

    size_metric = MetricDefinition(
        "requested_bytes", "Requested", "kB", 1e-3, table="costs", request_values=get_size
    )
    monkeypatch.setitem(METRICS, "requested", size_metric)
    monkeypatch.setitem(
        METRICS, "absent", replace(size_metric, column="absent", is_applicable=lambda _: False)
    )
    requests = alansim.run("small.yaml").requests
    results = alansim.compare("small.yaml", ["random"], seeds=1, jobs=1)
    by_epoch, mean = requests.groupby("epoch")["size_bytes"].mean(), requests["size_bytes"].mean()
    np.testing.assert_allclose(results.epochs["requested_bytes"], by_epoch)
    assert results.summary["requested_bytes"][0] == pytest.approx(mean)
    assert "absent" not in results.summary
    table = results.table("costs")
    assert (table.header[-1], table.rows[0][-1]) == ("requested (kB)", f"{mean / 1000:.1f}")
    np.testing.assert_allclose(results.plot("costs").axes[-1].lines[-2].get_ydata(), by_epoch / 1e3)


def test_metrics_accumulate_without_simulation():
    metrics = MetricsAccumulator(
        alansim.load("small.yaml", {"epochs": 2, "epoch_length": 2}), 4, 10.0
    )
    records = {
        "id": [0, 1, 2, 3],
        "epoch": [1, 1, 2, 2],
        "proxylet": [0, 2, 2, 2],
        **{name: [0] * 4 for name in ("route", "eep", "cold_start", "charge", "time_to_live_s")},
        "outcome": [0, 0, 0, Outcome.FAILED],
        "latency_s": [0.1, 0.3, 0.8, math.nan],
        "reward": [1, 0.5, 0.25, 0],
    }
    metrics.add_records({name: np.array(values) for name, values in records.items()})
    metrics.end_epoch(1, time=11, completed=2, feedback=0.75)
    metrics.end_epoch(2, time=15, completed=3, feedback=0.125)
    summary, tables = metrics.finish(backlog=0)
    assert (summary["performance"], summary["failed"]) == (1.75 / 4, 1)
    assert summary["latency_mean_s"] == pytest.approx(0.4)
    assert tables["epochs.csv"]["throughput_per_s"].to_pylist() == [2, 0.25]


def test_decision_time_excludes_compilation(monkeypatch):
    now = [0.0]  # A fake clock that only the learner advances.
    for module in "learners.timing", "learners.compiled":
        monkeypatch.setattr(f"{module}.perf_counter", lambda: now[0])

    class CompilesFirst(Learner):
        sees = Sees.NOTHING

        def select(self, requests):
            with global_compiler_lock:
                now[0] += 30 * (requests.ids[0] == 0)
                with global_compiler_lock:
                    now[0] += 20 * (requests.ids[0] == 0)
            now[0] += 2e-6 * len(requests)
            return requests.best(np.zeros(self.problem.n_types))

    results = alansim.run("bandwidth", CompilesFirst, set={"epochs": 3})
    assert results.provenance["timings"]["runs"][0]["decision_us"] == pytest.approx(2, abs=1e-3)
