"""Energy metrics and latency percentiles account for dropped requests."""

from pathlib import Path

import numpy as np
import pytest

import alansim

# On the phone, `small` takes 100 ms at 2 W.
SCENARIO = {
    "epochs": 10,
    "epoch_length": 20,
    "network": {
        "links": [{"ends": ["phone", "edge"], "energy": "100 nJ/bit"}],
        "clients": ["phone"],
        "eeps": {
            "phone": {"slots": 1, "power": {"idle": "1 W", "busy": "3 W"}},
            "edge": {"slots": 1, "power": {"idle": "0 W", "busy": "10 W"}},
        },
        "routing": ["local", "edge"],
    },
    "proxylets": {
        "small": {"quality": 0.5, "execution_time": "100 ms", "output_ratio": 0},
    },
    "workload": {
        "content": "client",
        "arrivals": {"periodic": "1 s"},
        "requests": {"size": "10 kB", "time_to_live": "500 ms"},
    },
    "feedback": {"criteria": [{"weights": {"quality": 1}}]},
}


def get_cells(table):
    return {row[1]: dict(zip(table.header, row, strict=True)) for row in table.rows}


def test_energy_is_divided_by_completed_request_count():
    # The first four requests of every five expire after 50 ms, in which they use 0.1 J.
    deadlines = "\n".join(f"{i},{0.5 if i % 5 == 4 else 0.05}" for i in range(200))
    Path("trace.csv").write_text(f"time,deadline\n{deadlines}\n")
    columns = {"time_to_live": {"column": "deadline", "unit": "s"}}
    trace = {"file": "trace.csv", "time": {"column": "time", "unit": "s"}, "columns": columns}
    overrides = {
        "workload.arrivals": None,
        "workload.trace": trace,
        "epoch_length": 2,
        "epochs": 100,
    }
    overrides["workload.requests.time_to_live"] = None
    run = alansim.run(SCENARIO, "fixed(choice=small@local)", set=overrides)
    [summary] = run.summary.to_dict("records")
    assert summary["energy_j"] / summary["requests"] == pytest.approx(0.12)
    assert summary["energy_per_completed_j"] == pytest.approx(0.6)
    [cells] = get_cells(run.table("costs")).values()
    assert cells["energy per completed request (J)"] == "0.600"
    assert "energy per request (J)" not in cells
    # The energy of epochs with no completed requests is included.
    figure = run.plot("costs", smooth=5)
    [axes] = (axes for axes in figure.axes if axes.get_ylabel().startswith("Energy per"))
    assert axes.lines[-1].get_ydata() == pytest.approx(0.6)


def test_client_energy_counts_only_slots_on_client_nodes():
    learners = ["fixed(choice=small@local)", "fixed(choice=small@edge)"]
    study = alansim.compare(SCENARIO, learners, seeds=2, jobs=1)
    means = study.summary.groupby("learner", sort=False).mean(numeric_only=True)
    assert list(means["energy_per_completed_j"]) == pytest.approx([0.2, 1.008])
    assert list(means["client_energy_per_completed_j"]) == pytest.approx([0.2, 0])
    cell = get_cells(study.table("costs"))[learners[0]]["client energy per completed request (J)"]
    assert cell == "0.200 ± 0.000"
    assert study.differences("energy-per-completed")["difference"][0] == pytest.approx(0.808)


def test_energy_per_completed_request_is_derived_if_column_is_missing():
    study = alansim.compare(SCENARIO, ["fixed(choice=small@local)"], seeds=2, jobs=1)
    study.summary = study.summary.drop(columns=study.summary.filter(like="per_completed").columns)
    [cells] = get_cells(study.table("costs")).values()
    assert cells["energy per completed request (J)"] == "0.200 ± 0.000"


def make_timeout_scenario(time_to_live):
    """Latency is uniform from 0 to 1 s, so a `time_to_live` of t seconds completes a share t."""
    return {
        "epochs": 40,
        "network": {"clients": ["host"], "eeps": {"host": {"slots": 99}}},
        "proxylets": {"only": {"quality": 1, "execution_time": {"uniform": ["0 s", "1 s"]}}},
        "workload": {"arrivals": {"poisson": "5/s"}, "requests": {"time_to_live": time_to_live}},
        "feedback": {"criteria": [{"weights": {"quality": 1}}]},
    }


def count_asterisks(axes):
    return sum(text.get_text() == "*" for text in axes.texts)


@pytest.mark.parametrize(
    ("time_to_live", "expected"),
    [("2 s", [False] * 3), ("980 ms", [False, False, True]), ("800 ms", [True] * 3)],
)
def test_percentile_is_marked_censored_if_incomplete_requests_would_raise_it(
    time_to_live, expected
):
    run = alansim.run(make_timeout_scenario(time_to_live), "random", out="run")
    latencies, levels = run.requests["latency_s"], [0.5, 0.95, 0.99]
    uncensored_percentiles = np.quantile(latencies.fillna(np.inf), levels, method="higher")
    assert list(uncensored_percentiles > 1.05 * latencies.quantile(levels)) == expected
    table = run.table("service")
    assert [cell.endswith(" *") for cell in table.rows[0][3:6]] == expected
    for text in (table.text(), table.latex(), table.html(), Path("run/report.html").read_text()):
        assert ("counted as the slowest" in text) == any(expected)
    assert table.latex().count("{*} &") == sum(expected)
    figure = run.plot("latency")
    assert bool(count_asterisks(figure.axes[0])) == any(expected)
    assert ("counted as the slowest" in figure.caption) == any(expected)


def test_sweeps_and_differences_mark_censored_percentiles():
    scenario, key = make_timeout_scenario("2 s"), "workload.requests.time_to_live"
    values, options = {key: ["2 s", "800 ms"]}, {"seeds": 2, "jobs": 1}
    sweep = alansim.sweep(scenario, values, ["random", "rule-of-thumb"], **options)
    assert count_asterisks(sweep.plot("latency").axes[0]) == 2
    assert count_asterisks(sweep.plot("scatter", x="p50").axes[0]) == 2
    assert not count_asterisks(sweep.plot("failures").axes[0])
    rows = sweep.table("differences", measure="p95").rows
    assert [row[-2].endswith(" *") for row in rows] == [False, True]
    sweep = alansim.sweep(scenario, values | {"epochs": [4, 8]}, ["random"], **options)
    cells = sweep.plot("latency").axes[0].texts
    assert [cell.get_text().endswith("*") for cell in cells] == [False, True] * 2
