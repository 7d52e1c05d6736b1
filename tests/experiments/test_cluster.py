"""Tests with a real Dask scheduler and workers on loopback, without the study's files."""

import functools
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import loky
import pytest

import alansim

RULE_SOURCE = (
    "import alansim\n@alansim.routing_rule\ndef select_first(request, eeps):\n    return eeps[0]\n"
)


@pytest.fixture
def scheduler(tmp_path):
    pytest.importorskip("distributed")
    remote_directory = tmp_path / "another machine"
    remote_directory.mkdir()
    address_options = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    address_options += ["--scheduler-file", "scheduler.json"]
    environment = os.environ | {"KILL_AT": "3"}

    def start_dask(*arguments):
        return subprocess.Popen(
            ["dask", *arguments, *address_options], cwd=remote_directory, env=environment
        )

    processes = [start_dask("scheduler", "--port", "0")]
    processes += [start_dask("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
    try:
        file = remote_directory / "scheduler.json"
        while not (file.exists() and file.read_text().endswith("}")):
            assert processes[0].poll() is None
            time.sleep(0.1)
        yield json.loads(file.read_text())["address"], processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_cluster_output_is_unchanged_after_worker_loss(run_cli, read_outputs, scheduler):
    address, workers = scheduler
    Path("times.csv").write_text("time\n" + "".join(f"{i / 4}\n" for i in range(200)))
    trace = "trace: {file: times.csv, time: {column: time, unit: s}}"
    scenario = Path("small.yaml")
    scenario.write_text(scenario.read_text().replace("arrivals: {poisson: 4/s}", trace))
    Path("rule.py").write_text(RULE_SOURCE)
    command_line = (
        "sweep small.yaml --vary network.eeps.edge.slots=1,3 -l custom.py:Logging --no-plot"
    )
    command_line += " --plugin rule.py --set network.routing=select_first"
    run_cli(f"{command_line} --seeds 4 --scheduler {address} --out remote")
    assert {worker.poll() for worker in workers} == {None, -9}
    run_cli(f"{command_line} --seeds 4 --jobs 1 --out local")
    assert read_outputs("remote") == read_outputs("local")


def test_pickled_setup_runs_without_input_files(working_directory, tmp_path):
    import cloudpickle

    from alansim.experiments.runner import RunSetup
    from alansim.workload.encoder import Encoder
    from learners import registry

    Path("times.csv").write_text("time\n0\n1\n2\n")
    trace = {"file": "times.csv", "time": {"column": "time", "unit": "s"}}
    scenario = alansim.load("small.yaml", {"workload.arrivals": None, "workload.trace": trace})
    pickled = cloudpickle.dumps(
        RunSetup(scenario, registry.find("custom.py:Fixed"), Encoder.from_scenario(scenario))
    )
    for file in ("times.csv", "custom.py", "small.yaml"):
        Path(file).unlink()
    code = (
        "import pickle, sys; from alansim.experiments.runner import Runner;"
        "print(Runner(pickle.load(sys.stdin.buffer), 1).run().summary['requests'])"
    )
    assert subprocess.check_output(["python", "-c", code], input=pickled, cwd=tmp_path) == b"3\n"


@pytest.fixture
def run_long_trace_sweep():
    """A sweep over a trace whose arrival times alone take 800 kB."""
    Path("times.csv").write_text("time\n" + "".join(f"{i / 4}\n" for i in range(100_000)))
    trace = {"file": "times.csv", "time": {"column": "time", "unit": "s"}}
    overrides = {"workload.arrivals": None, "workload.trace": trace, "epochs": 2}
    vary = {"network.eeps.edge.slots": [1, 3]}
    return functools.partial(alansim.sweep, "small.yaml", vary, ["random"], seeds=3, set=overrides)


def record_submitted_sizes(monkeypatch, executor):
    sizes, submit = [], executor.submit

    def record_and_submit(self, function, *arguments, **options):
        sizes.extend(len(argument) for argument in arguments if isinstance(argument, bytes))
        return submit(self, function, *arguments, **options)

    monkeypatch.setattr(executor, "submit", record_and_submit)
    return sizes


def test_trace_is_sent_to_cluster_once(scheduler, run_long_trace_sweep, monkeypatch):
    sizes = record_submitted_sizes(monkeypatch, pytest.importorskip("distributed").Client)
    assert run_long_trace_sweep(scheduler=scheduler[0]).summary.equals(
        run_long_trace_sweep(jobs=1).summary
    )
    assert 800_000 < sum(sizes) < 2 * 800_000


def test_pool_shares_trace_through_temporary_file(run_long_trace_sweep, monkeypatch, tmp_path):
    sizes = record_submitted_sizes(monkeypatch, loky.ProcessPoolExecutor)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert run_long_trace_sweep(jobs=2).summary.equals(run_long_trace_sweep(jobs=1).summary)
    assert 0 < sum(sizes) < 800_000
    assert not list(tmp_path.glob("alansim-*"))


def test_study_stops_after_losing_all_workers_and_resumes(scheduler, monkeypatch):
    address, workers = scheduler
    with pytest.importorskip("distributed").Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
    workers[0].kill()  # The other kills itself in its third run.
    monkeypatch.setattr("alansim.experiments.executors._WORKER_TIMEOUT_S", 1.0)
    options = {"seeds": 4, "out": "out", "plot": False, "resume": True}
    with pytest.raises(alansim.RunError, match=r"lost all its workers.*--resume"):
        alansim.compare("small.yaml", ["custom.py:Logging"], scheduler=address, **options)
    assert len(alansim.compare("small.yaml", ["custom.py:Logging"], jobs=1, **options).summary) == 4
