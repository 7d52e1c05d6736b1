"""A live run preserves its measurements after a signal or an error."""

import os
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import alansim
from alansim import InputError, RunError
from learners import Learner

pytestmark = pytest.mark.filterwarnings("ignore::alansim.live.run.SendDelayWarning")
PLUGIN = """\
import alansim

@alansim.reward_term
def failing_term(served):
    return served["quality"] * (1 // int(served["id"].max() < 600))
"""
TERM_OPTIONS = "--plugin=terms.py", "--set=feedback.criteria=[{weights: {failing_term: 1}}]"


def run_until_signal(server, signal_number, *options):
    """Run `live` in a subprocess, signal it at its 55th request, and return its exit status."""
    threshold_reached = threading.Event()
    server.on_request = lambda: len(server.requests) >= 55 and threshold_reached.set()
    arguments = [sys.executable, "-m", "alansim", "live", "small.yaml", "--set=epochs=1000"]
    with subprocess.Popen([*arguments, "--out=out", *options], stderr=subprocess.PIPE) as process:
        try:
            assert threshold_reached.wait(120)
            process.stderr.close()  # As after a hangup, a write to standard error fails.
            process.send_signal(signal_number)
            return process.wait(120)
        finally:
            process.kill()


@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGTERM])
def test_a_termination_signal_writes_all_results(server, signal_number):
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The child inherits SIG_IGN.
    try:
        assert run_until_signal(server, signal_number, *server.build_options()) > 0
    finally:
        signal.signal(signal.SIGHUP, previous_handler)
    assert len(pd.read_parquet("out/requests.parquet")) >= len(server.requests) >= 55
    assert not Path("out/live.journal").exists()
    assert "interrupted" in alansim.load_results("out").provenance["cautions"][0]


def test_results_open_after_sigkill_without_plugins(server, run_cli):
    Path("terms.py").write_text(PLUGIN)
    run_until_signal(server, signal.SIGKILL, *TERM_OPTIONS, *server.build_options(fine="hang"))
    Path("terms.py").unlink()
    results = alansim.load_results("out")
    requests = results.requests
    assert list(requests["id"]) == list(range(len(requests)))
    assert len(requests) == results.epochs["requests"].sum() >= 50
    assert set(requests.query("proxylet == 'fine'")["outcome"]) == {"failed"}
    assert set(requests.query("outcome == 'completed'")["reward"]) == {0.25}
    assert "did not finish" in results.table().text()
    run_cli("table", "out")
    run_cli("plot", "out")
    assert Path("out/performance.png").exists()
    results.save("copy", plot=False)
    pd.testing.assert_frame_equal(alansim.load_results("copy").requests, requests)

    journal = Path("out/live.journal")
    os.truncate(journal, journal.stat().st_size - 1)
    assert len(alansim.load_results("out").requests) == len(requests) - 10
    os.truncate(journal, 5)
    with pytest.raises(InputError, match="no complete entry"):
        alansim.load_results("out")


def test_an_error_in_a_term_keeps_the_measurements(server, run_cli):
    Path("terms.py").write_text(PLUGIN)
    arguments = (
        "small.yaml",
        "--set=epochs=1000",
        *TERM_OPTIONS,
        *server.build_options(),
        "--out=out",
    )
    output = run_cli("live", *arguments, status=1)
    assert "ZeroDivisionError" in output
    assert "kept in out" in output
    results = alansim.load_results("out")
    requests = results.requests
    assert 600 < len(requests) == len(server.requests) < 10_000
    assert requests["latency_s"].notna().all()
    assert requests["reward"][:100].notna().all()
    assert requests["reward"][600:].isna().all()
    rewards = requests["reward"][: requests["reward"].isna().argmax()]
    assert results.summary["performance"][0] == pytest.approx(rewards.mean())
    run_cli("table", "out")
    run_cli("plot", "out")


def test_results_open_if_no_request_could_be_scored(server, run_cli):
    Path("terms.py").write_text(PLUGIN.replace("600", "0"))
    run_cli("live", "small.yaml", *TERM_OPTIONS, *server.build_options(), "--out=out", status=1)
    assert alansim.load_results("out").summary["performance"].isna().all()
    run_cli("table", "out")
    run_cli("plot", "out")


@pytest.mark.parametrize("method", ["select", "update", "diagnostics", "close"])
def test_an_error_in_a_learner_keeps_the_measurements(server, method):
    class FailingLearner(Learner):
        def select(self, requests):
            return np.zeros(len(requests), int)

    def fail_after_requests(self, *arguments):
        if len(server.requests) >= 15:
            raise ValueError("expected")
        return original(self, *arguments)

    original = getattr(FailingLearner, method)
    setattr(FailingLearner, method, fail_after_requests)
    overrides = {"workload.arrivals": {"periodic": "20 ms"}, "epochs": 6}
    with pytest.raises(RunError, match="expected") as failure:
        alansim.run_live(
            "small.yaml", server.build_endpoints(), FailingLearner, set=overrides, out="out"
        )
    for results in (failure.value.results, alansim.load_results("out")):
        assert results.summary["completed"][0] == len(results.requests) == len(server.requests)


def test_a_full_disk_stops_the_run_and_keeps_the_journal(server):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit_file_size():
        if len(server.requests) >= 55:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))

    server.on_request = limit_file_size
    try:
        with pytest.raises(RunError, match="cannot write") as failure:
            alansim.run_live(
                "small.yaml", server.build_endpoints(), set={"epochs": 1000}, out="out"
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(failure.value.results.requests) == len(server.requests) < 10_000
    assert 50 <= len(alansim.load_results("out").requests) <= len(server.requests)
