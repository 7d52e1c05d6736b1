import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import alansim
from alansim import Simulation


def list_file_names(directory):
    return {file.name for file in Path(directory).iterdir()}


def test_run_command_writes_all_result_files(run_cli):
    output = run_cli("run small.yaml -l snap-drift")
    [out] = Path("results").iterdir()
    assert {file.name for file in out.iterdir()} >= {
        *("epochs.csv", "references.csv", "requests.parquet", "summary.json", "scenario.yaml"),
        *("provenance.json", "performance.png", "report.html"),
    }
    assert str(out / "performance.png") in output
    assert "alansim adds to the published method: credit reselection" in output
    assert (out / "performance.png").read_bytes().startswith(b"\x89PNG")
    assert set(pd.read_csv(out / "references.csv")["learner"]) == {"oracle", "random"}


def test_epochs_and_summary_match_pandas_aggregation_of_requests():
    results = alansim.run("small.yaml", set={"workload.arrivals.poisson": "15/s"})
    requests, epochs = results.requests, results.epochs.set_index("epoch")
    by_epoch = requests.groupby("epoch")
    assert set(requests["outcome"]) == {"completed", "rejected", "expired"}
    np.testing.assert_allclose(epochs["performance"], by_epoch["reward"].mean())
    np.testing.assert_allclose(epochs["latency_p95_s"], by_epoch["latency_s"].quantile(0.95))
    for column, prefix in (("outcome", ""), ("proxylet", "selected_")):
        for name, counts in pd.crosstab(requests["epoch"], requests[column]).items():
            assert list(epochs[prefix + name]) == list(counts)
    summary = results.summary.iloc[0]
    assert summary["performance"] == pytest.approx(requests["reward"].mean())
    assert summary["latency_p50_s"] == pytest.approx(requests["latency_s"].median())
    assert summary["settled_performance"] == pytest.approx(epochs["performance"][-3:].mean())


def test_partial_last_epoch_is_weighted_by_request_count():
    Path("times.csv").write_text("time\n" + "".join(f"{i}\n" for i in range(81)))
    trace = {"file": "times.csv", "time": {"column": "time", "unit": "s"}}
    results = alansim.run("small.yaml", set={"workload.arrivals": None, "workload.trace": trace})
    expected = results.requests["reward"][60:].mean()
    assert results.summary["settled_performance"][0] == pytest.approx(expected)


def test_edited_scenario_blocks_regret_computation(run_cli):
    run_cli("run small.yaml --out out --no-plot")
    file = Path("out/scenario.yaml")
    file.write_text(file.read_text().replace("4/s", "400/s"))
    assert "has changed since this run" in run_cli("table out", 2)


def test_unbounded_queue_growth_gives_warning(run_cli):
    command_line = (
        "run small.yaml --no-plot --set epochs=30 --set workload.requests.time_to_live=null"
    )
    assert "without bound" not in run_cli(command_line)
    overload_options = "--set network.eeps.edge.queue=null --set workload.arrivals.poisson=50/s"
    assert "without bound" in run_cli(f"{command_line} {overload_options}")


def test_null_override_removes_key():
    assert alansim.load("small.yaml", {"proxylets.slow": None}).types == ("middling", "fast")


def test_override_reaches_catalogue_type_with_dot_in_name():
    Path("types.yaml").write_text("llama-3.1: {quality: 0.8}\nqwen-2.5: {quality: 0.7}\n")
    criteria = [{"weights": {"quality": 1}}]
    overrides = {"proxylets": {"file": "types.yaml"}, "feedback.criteria": criteria}
    overrides |= {"proxylets.llama-3.1.quality": 0.9, "proxylets.qwen-2.5": None}
    proxylets = alansim.load("small.yaml", overrides).settings.proxylets
    assert {name: proxylet.quality for name, proxylet in proxylets.items()} == {"llama-3.1": 0.9}


def test_network_samples_match_request_records():
    overrides = {"workload.requests.time_to_live": None, "workload.arrivals.poisson": "9/s"}
    results = alansim.run("small.yaml", set=overrides)
    requests, eeps, links = results.requests, results.eeps, results.links
    assert (eeps["queue_length"] * eeps["duration_s"]).sum() == pytest.approx(
        requests["wait_s"].sum()
    )
    assert eeps["cold_starts"].sum() == requests["cold_start"].sum() > 3
    replies = links[links["to"] == "campus"]
    completed_bytes = requests.query("outcome == 'completed'")["size_bytes"].sum()
    assert replies["bytes"].sum() == pytest.approx(completed_bytes)
    assert (replies["utilisation"] * replies["duration_s"]).sum() == pytest.approx(
        completed_bytes * 8 / 1e8
    )
    assert results.breakdown["requests"].sum() == len(requests)


def test_api_cli_and_stored_scenario_give_identical_output(run_cli, read_outputs):
    alansim.run("small.yaml", "thompson", seed=3, set={"epochs": 9}, out="python", plot=False)
    run_cli("run small.yaml -l thompson --seed 3 --set epochs=9 --out cli --no-plot")
    run_cli("run cli/scenario.yaml --out rerun --no-plot")
    stored_command = json.loads(Path("cli/provenance.json").read_text())["command"]
    run_cli(stored_command.removeprefix("alansim ") + " --out repeated --no-plot")
    alansim.run("small.yaml", "thompson", seed=3, set={"epochs": 9}).save("saved", plot=False)
    assert (
        read_outputs("python")
        == read_outputs("cli")
        == read_outputs("repeated")
        == read_outputs("saved")
    )
    assert read_outputs("cli") == read_outputs("rerun")


def test_api_writes_no_files_without_out(working_directory, read_outputs):
    alansim.run("small.yaml", out="bare", plot=False)
    initial_paths = sorted(working_directory.rglob("*"))
    for results in (alansim.run("small.yaml"), alansim.load_results("bare")):
        assert results.plot()._repr_png_().startswith(b"\x89PNG")
        assert "<table>" in results._repr_html_()
    assert sorted(working_directory.rglob("*")) == initial_paths


def test_plot_runs_references_skipped_by_no_plot(run_cli):
    run_cli("run small.yaml --out out --no-plot")
    assert not {"references.csv", "performance.png", "report.html"} & list_file_names("out")
    run_cli("plot out --format pdf")
    assert {"references.csv", "performance.pdf", "report.html"} <= list_file_names("out")
    assert "Did you mean 'queues'" in run_cli("plot out -f queue", 2)


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("run small.yaml -l snapdrift", "Did you mean 'snap-drift'"),
        ("run small.yaml -l 'snap-drift(drift=2)'", "at least 0 and at most 1"),
        ("run small.yaml --set epoch=3", "epochs"),
        ("run small.yaml --set epochs", "KEY=VALUE"),
        ("run small.yaml --set learner=custom.py:Fixed", "add -l"),
        ("run small.yaml --frozen", "--load-learner"),
        ("run smal.yaml", "no such file"),
        ("run small.yaml --out custom.py", "not a writable directory"),
        ("run small.yaml --out .", "not an empty directory"),
        ("compare small.yaml -l random --out custom.py/out", "not a writable directory"),
        ("run small.yaml --out out --save-learner out/epochs.csv", "conflicts with the results"),
        ("run small.yaml --save-learner custom.py/l.safetensors", "not a writable directory"),
        ("run small.yaml -l custom.py:Logging --save-learner l.safetensors", "nothing to save"),
        ("sweep small.yaml --vary network.eeps.edge.speed=1,1.0", "distinct values"),
        ("sweep small.yaml --vary network.eeps.edge.slots=1 --vary network.eeps={}", "only one"),
        (
            "sweep small.yaml -l 'custom.py:Fixed(type=1)' --vary learner.type=0,1",
            "already sets this parameter",
        ),
        ("compare small.yaml -l random -l random", "twice"),
        ("compare small.yaml --resume", "--out"),
        ("sweep small.yaml --vary epochs=3,-1", "epochs"),
        ("sweep small.yaml --vary learner.rate=1,2", "none of the learners has this parameter"),
        ("sweep small.yaml --vary epochs=1,2 --seeds 99999", "100,000 runs"),
        ("plot .", "Expected the output of run, compare or sweep"),
        ("init small", "exists already"),
    ],
)
def test_invalid_input_exits_2_and_writes_nothing(run_cli, command_line, message):
    assert message in run_cli(command_line, 2)
    assert list_file_names(".") == {"custom.py", "small.yaml"}


def test_learner_error_reports_epoch_and_user_traceback(run_cli):
    output = run_cli("run small.yaml -l custom.py:Raising --no-plot", 1)
    assert "custom.py:Raising failed at epoch 3" in output
    assert 'raise KeyError("injected error")' in output
    assert "runner.py" not in output
    assert "invalid choice" in run_cli("run small.yaml -l 'custom.py:Fixed(type=3)' --no-plot", 1)
    assert not Path("results").exists()


@pytest.mark.parametrize("signal", ["SIGINT", "SIGTERM"])
@pytest.mark.usefixtures("default_sigint_handler")
def test_interrupted_run_leaves_no_files(signal):
    process = subprocess.run(
        ["alansim", "run", "small.yaml", "-l", "custom.py:Logging"],
        env=os.environ | {"KILL_AT": "1", "SIGNAL": signal},
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (130, "Interrupted.\n")
    assert not Path("results").exists()


@pytest.mark.parametrize(
    "command_line", ["--help", "--version", "fewshot --help", "validate bandwidth"]
)
def test_lightweight_commands_skip_slow_imports(command_line):
    arguments = [sys.executable, "-X", "importtime", "-m", "alansim", *command_line.split()]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {row.rpartition("|")[2].strip() for row in process.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numba", "torch", "matplotlib", "pandas"}


def test_validate_reports_analytic_load(run_cli):
    # 4/s × (40 ms round trip + 8 ms for 10 kB + 10 to 400 ms) ÷ 2 slots; 4/s × 80 kbit ÷ 10 Mbit/s.
    output = run_cli("validate small.yaml")
    assert "EEP edge: 4 requests/s, 12% to 90% of its slots" in output
    assert re.search(r"origin → edge: up to 0.3(19|2) Mbit/s, 3.2% of its rate", output)
    assert "campus → edge: 2 ms" in output


@pytest.mark.parametrize("name", ["", "mixed", "elsewhere/replayed-log.yaml"])
def test_init_writes_runnable_scenario(run_cli, name):
    scenario_path = run_cli(f"init {name}").split()[1].removesuffix(".")
    assert "performance" in run_cli(f"run {scenario_path} -l random --set epochs=2 --no-plot")


def test_learners_and_check_learner_commands(run_cli):
    output = run_cli("learners snap-drift custom.py:Fixed")
    assert "[sees performance]" in output
    assert "Added by alansim: credit reselection" in output
    assert "type=0" in output
    assert "failed" not in run_cli("check-learner random")
    assert "failed" in run_cli("check-learner 'custom.py:Fixed(type=99)'", 1)


def test_references_run_once_and_not_on_attribute_access(monkeypatch):
    alansim.run("small.yaml", "oracle")  # Cache the pilot runs, so they are not counted below.
    simulations, original_init = [], Simulation.__init__

    def record_and_init(self, *arguments, **options):
        simulations.append(self)
        original_init(self, *arguments, **options)

    monkeypatch.setattr(Simulation, "__init__", record_and_init)
    results = alansim.run("small.yaml", "rule-of-thumb")
    with pytest.warns(UserWarning, match="run_references"):
        assert results.references.empty
    assert len(simulations) == 1
    assert results.table().rows
    assert set(results.references["learner"]) == {"oracle", "random"}
    results.plot()
    pd.testing.assert_frame_equal(results.save("out").references, results.references)
    assert "references.csv" in list_file_names("out")
    assert len(simulations) == 3
