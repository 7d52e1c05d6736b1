"""`compare` on several scenarios."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import alansim
from alansim.experiments import suite
from alansim.scenario import bundled

COMPARE_COMMAND = "compare small.yaml other/small.yaml --seeds 3 --jobs 1 --no-plot"


@pytest.fixture(autouse=True)
def second_scenario(working_directory):
    Path("other").mkdir()
    text = Path("small.yaml").read_text().replace("seed: 1", "seed: 5")
    Path("other/small.yaml").write_text(text.replace("epochs: 12", "duration: 50 s"))


def test_share_is_learner_reward_divided_by_oracle_reward():
    files = ["small.yaml", "other/small.yaml"]
    results = alansim.compare(files, ["random"], seeds=4, jobs=1)
    assert list(results.studies) == ["small", "small-2"] == list(results.summary["scenario"][::4])
    for file, row in zip(files, results.shares.itertuples(), strict=True):
        summary = alansim.compare(file, ["random", "oracle"], seeds=4, jobs=1).summary
        rewards = (summary["performance"] * summary["requests"]).to_numpy().reshape(2, 4)
        assert row.share == pytest.approx(rewards[0].sum() / rewards[1].sum())
        standard_error = stats.sem(rewards[0] - row.share * rewards[1]) / rewards[1].mean()
        assert (row.low, row.high) == pytest.approx(
            stats.t.interval(0.95, 3, row.share, standard_error)
        )
    *_, mean_row, worst_row = results.table().rows
    assert mean_row[1].startswith(f"{results.shares['share'].mean():.3f} ± ")
    assert worst_row == ["worst", f"{results.shares['share'].min():.3f}"]
    plotted_shares = results.plot().axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(
        plotted_shares, [*results.shares["share"], results.shares["share"].mean()]
    )
    saved = results.save("saved", plot=False)
    pd.testing.assert_frame_equal(saved.shares, pd.read_csv("saved/shares.csv"))


def test_commands_accept_suite_and_study_directories(run_cli, read_outputs):
    assert "Share of the oracle" in run_cli(
        f"{COMPARE_COMMAND} -l random -l custom.py:Fixed --out r"
    )
    run_cli(
        "compare small.yaml --seeds 3 --jobs 1 --no-plot -l random -l custom.py:Fixed --out one"
    )
    assert read_outputs("r/small") == read_outputs("one")
    assert "| Custom |" in run_cli("table r --format markdown --name custom.py:Fixed=Custom")
    assert "Service on small" in run_cli("table r/small-2 -t service")
    assert "subdirectory" in run_cli("table r -t service", status=2)
    assert "subdirectory" in run_cli("plot r -f latency", status=2)
    run_cli("plot r --format svg")
    assert "small-2" in Path("r/shares.svg").read_text()
    stored_command = shlex.split(alansim.load_results("r").provenance["command"])[1:]
    run_cli([*stored_command, "--jobs", "1", "--no-plot", "--out", "rerun"])
    assert Path("rerun/shares.csv").read_bytes() == Path("r/shares.csv").read_bytes()


def test_interrupted_suite_resumes_without_repeating_runs(
    run_cli, monkeypatch, default_sigint_handler
):
    command_line = f"{COMPARE_COMMAND} -l custom.py:Logging --out r"
    monkeypatch.setenv("KILL_AT", "5")
    monkeypatch.setenv("SIGNAL", "SIGINT")
    assert "--resume" in run_cli(command_line, status=130)
    assert "unfinished" in run_cli("table r", status=2)
    assert "--resume" in run_cli(command_line, status=2)
    assert "list of scenarios has changed" in run_cli(f"{command_line} outage --resume", status=2)
    assert "the seeds (small) has changed" in run_cli(
        f"{command_line} --seeds 4 --resume", status=2
    )
    run_cli(f"{command_line} --resume")
    assert len(Path("../run_log").read_text().split()) == 6 + 1
    assert alansim.load_results("r").shares["share"].notna().all()


def test_failed_runs_are_recorded_and_retried(run_cli, monkeypatch):
    command_line = f"{COMPARE_COMMAND} -l custom.py:Raising --out r"
    assert "injected error" in run_cli(command_line, status=1)
    results = alansim.load_results("r")
    assert len(results.failures) == 6 and results.shares["share"].isna().all()
    monkeypatch.setenv("FIXED", "1")
    assert "failed" not in run_cli(f"{command_line} --resume")


def test_every_scenario_is_validated_before_any_run(run_cli):
    assert "Did you mean 'outage'" in run_cli(
        f"{COMPARE_COMMAND} outge -l random --out r", status=2
    )
    assert "no choice 'fast'" in run_cli(
        f"{COMPARE_COMMAND} inference -l fixed(choice=fast) --out r", status=2
    )
    assert "twice" in run_cli(f"{COMPARE_COMMAND} small.yaml --out r", status=2)
    assert not Path("r").exists()


def test_scenarios_and_learners_accept_iterators():
    results = alansim.compare(Path().rglob("small.yaml"), iter(["random"]), seeds=1)
    assert list(results.shares["learner"]) == ["random"] * 2


def test_all_expands_to_bundled_scenarios_with_several_choices():
    assert set(bundled.list_names()) - set(suite.expand_scenarios("all")) == {
        "reference-job",
        "serverless",
    }
    assert suite.expand_scenarios(["small.yaml", "all"]) == [
        "small.yaml",
        *suite.expand_scenarios("all"),
    ]
