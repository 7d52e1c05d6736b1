import errno
import os
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import alansim
from alansim.api import FailedRunsWarning
from learners import Learner, Sees, from_request

SWEEP = "sweep small.yaml --vary network.eeps.edge.slots=1,3 -l custom.py:Logging --seeds 3"
SWEEP += " --no-plot --jobs 1"


def pop_run_log():
    path = Path(os.environ["RUN_LOG"])
    entries = path.read_text().split()
    path.unlink()
    return entries


def test_compare_matches_single_runs():
    compared = alansim.compare("small.yaml", ["random", "oracle"], seeds=2, first_seed=4)
    single_run = alansim.run("small.yaml", "random", seed=5)
    rows = compared.epochs.query("learner == 'random' and seed == 5").reset_index(drop=True)
    pd.testing.assert_frame_equal(rows.drop(columns="idle_performance"), single_run.epochs)
    scores = compared.summary.pivot(index="seed", columns="learner", values="performance")
    regret = compared.summary.query("learner == 'random'")["regret"]
    assert list(regret) == pytest.approx(list(scores["oracle"] - scores["random"]))


def test_sweep_varies_scenario_keys_and_learner_parameters():
    vary = {"learner.type": [0, 2], "proxylets.slow.bandwidth": ["100 kbit/s", "400 kbit/s"]}
    overrides = {"epochs": 5, "workload.requests": None, "network.eeps.edge.queue": None}
    summary = alansim.sweep("small.yaml", vary, ["custom.py:Fixed"], seeds=1, set=overrides).summary
    # The reward is the chosen type's bandwidth ÷ 1 Mbit/s.
    assert list(summary["performance"]) == pytest.approx([0.1, 0.4, 1, 1])
    assert list(summary["learner.type"]) == [0, 0, 2, 2]


def test_output_is_independent_of_job_count_for_dynamic_class(read_outputs):
    round_robin = from_request(lambda request: request.id % 3)
    for jobs in (1, 2):
        learners = [round_robin, "custom.py:Fixed", "thompson"]
        alansim.compare("small.yaml", learners, seeds=3, jobs=jobs, out=f"{jobs}", plot=False)
    assert read_outputs("1") == read_outputs("2")


@pytest.mark.parametrize(("signal", "kill_at"), [("SIGKILL", 1), ("SIGKILL", 5), ("SIGINT", 3)])
@pytest.mark.usefixtures("default_sigint_handler")
def test_killed_sweep_resumes_with_identical_output(run_cli, read_outputs, signal, kill_at):
    run_cli(f"{SWEEP} --out complete")
    expected_runs = pop_run_log()
    environment = os.environ | {"KILL_AT": str(kill_at), "SIGNAL": signal}
    process = subprocess.run(["alansim", *SWEEP.split(), "--out", "killed"], env=environment)
    assert process.returncode == (130 if signal == "SIGINT" else -9)
    assert pop_run_log() == expected_runs[:kill_at]
    Path("killed/.epochs.csv.partial").write_text("partial file left by a killed process")
    assert "--resume" in run_cli("plot killed", 2)
    assert "--resume" in run_cli(f"{SWEEP} --out killed", 2)
    run_cli(f"{SWEEP} --out killed --resume")
    assert pop_run_log() == expected_runs[kill_at - 1 :]
    run_cli(f"{SWEEP} --out killed --resume")
    assert not Path(os.environ["RUN_LOG"]).exists()
    assert read_outputs("killed") == read_outputs("complete")


@pytest.mark.parametrize("allowed_writes", [2, 6, 15, 18, 22])
def test_full_disk_is_reported_and_sweep_resumes(
    run_cli, read_outputs, monkeypatch, allowed_writes
):
    run_cli(f"{SWEEP} --out complete")
    expected_runs, original_open, opened_paths = pop_run_log(), Path.open, []

    def open_until_full(path, mode="r", *arguments, **options):
        opened_paths.extend([path] if mode == "wb" else [])
        if mode == "wb" and len(opened_paths) > allowed_writes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return original_open(path, mode, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_until_full)
        output = run_cli(f"{SWEEP} --out full", 1)
    assert "No space left on device" in output
    assert "--resume --out full" in output
    run_cli(f"{SWEEP} --out full --resume")
    assert len(pop_run_log()) <= len(expected_runs) + 1
    assert read_outputs("full") == read_outputs("complete")


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("small.yaml", "400 ms", "300 ms", "the scenario has changed"),
        ("custom.py", "rng.integers(3", "rng.integers(2", "the source of custom.py:Logging"),
        ("times.csv", "7\n", "7.5\n", "an input file has changed"),
    ],
)
def test_resume_rejects_changed_input(run_cli, file, old, new, message):
    Path("times.csv").write_text("time\n" + "".join(f"{i}\n" for i in range(30)))
    trace = "trace: {file: times.csv, time: {column: time, unit: s}}"
    scenario = Path("small.yaml")
    scenario.write_text(scenario.read_text().replace("arrivals: {poisson: 4/s}", trace))
    run_cli(f"{SWEEP} --out out")
    Path(file).write_text(Path(file).read_text().replace(old, new))
    assert message in run_cli(f"{SWEEP} --out out --resume", 2)


def test_failed_run_is_recorded_and_other_runs_finish(run_cli, monkeypatch):
    command_line = "compare small.yaml -l custom.py:Raising -l random --seeds 2 --out out --jobs 1"
    assert "custom.py:Raising failed at epoch 3" in run_cli(command_line, 1)
    results = alansim.load_results("out")
    assert list(results.summary["learner"]) == ["random"] * 2
    assert [failure["seed"] for failure in results.failures] == [1, 2]
    assert "injected error" in Path("out/report.html").read_text()
    monkeypatch.setenv("FIXED", "yes")
    run_cli(f"{command_line} --resume --no-plot")
    assert len(alansim.load_results("out").summary) == 4


def test_study_reports_failure_of_every_run(run_cli):
    assert "2 of the runs failed" in run_cli("compare small.yaml -l custom.py:Raising --seeds 2", 1)


def test_process_crash_fails_only_its_run_also_on_resume():
    for _ in range(2):
        with pytest.warns(
            FailedRunsWarning, match="Crashing failed on seed 1: the run killed its process"
        ):
            options = {"seeds": 1, "out": "out", "resume": True, "plot": False}
            results = alansim.compare("small.yaml", ["custom.py:Crashing", "random"], **options)
        assert list(results.summary["learner"]) == ["random"]
    assert "custom.py:Crashing failed in 1 of its runs" in results.table().latex()


def test_resume_detects_change_in_module_imported_by_plugin(run_cli):
    Path("local_module.py").write_text("RATE = 1")
    Path("custom.py").write_text(Path("custom.py").read_text() + "import local_module")
    run_cli(f"{SWEEP} --out out")
    Path("local_module.py").write_text("RATE = 2")
    assert "the source of" in run_cli(f"{SWEEP} --out out --resume", 2)


def test_run_cannot_mutate_prepared_state_of_next_run():
    class MutatingLearner(Learner):
        @classmethod
        def prepare(cls, problem, rng):
            return {"updates": [0]}

        def load_state(self, state):
            self.updates = state["updates"]

        def select(self, requests):
            return [min(self.updates[0], 2)] * len(requests)

        def update(self, feedback):
            self.updates[0] += 1

    epochs = alansim.compare("small.yaml", [MutatingLearner], seeds=3).epochs
    assert list(epochs.query("epoch == 1")["selected_slow"]) == [20] * 3


def test_addition_names_the_varied_values_that_enable_it():
    vary = {"learner.reselect": ["none", "credit"]}
    results = alansim.sweep("small.yaml", vary, ["snap-drift"], seeds=1)
    addition = "credit reselection, reading metafiles and load"
    assert f"{addition} at learner.reselect = credit (snap-drift)." in results.table().text()


def test_training_runs_once_per_training_seed():
    trainings = []

    class Trained(Learner):
        sees = Sees.NOTHING

        @classmethod
        def prepare(cls, problem, rng):
            trainings.append(int(rng.integers(10**9)))
            return {"type": len(trainings)}

        def load_state(self, state):
            self.type = state["type"]

        def select(self, requests):
            return [self.type] * len(requests)

    vary = {"network.eeps.edge.slots": [2, 4]}
    results = alansim.sweep("small.yaml", vary, [Trained], seeds=4, train_seeds=2, jobs=1)
    assert len(set(trainings)) == len(trainings) == 2
    fast_counts = results.epochs.groupby("train_seed")["selected_fast"].mean()
    assert fast_counts.to_dict() == {1: 0, 2: 20}
