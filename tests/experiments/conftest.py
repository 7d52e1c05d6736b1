import os
import sys
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from alansim.cli import cli

SMALL_SCENARIO = """\
seed: 1
epochs: 12
epoch_length: 20
network:
  links:
    - {ends: [campus, edge], delay: 2 ms, bandwidth: 100 Mbit/s}
    - {ends: [edge, origin], delay: 20 ms, bandwidth: 10 Mbit/s}
  clients: [campus]
  eeps:
    edge: {slots: 2, queue: 8, cache: 2}
  server: origin
  proxylet_server: origin
proxylets:
  slow: {bandwidth: 200 kbit/s, execution_time: 400 ms, code_size: 10 kB}
  middling: {bandwidth: 500 kbit/s, execution_time: {exponential: 50 ms}, code_size: 10 kB}
  fast: {bandwidth: 1 Mbit/s, execution_time: 10 ms, code_size: 10 kB}
workload:
  arrivals: {poisson: 4/s}
  requests:
    size: {uniform: [5 kB, 15 kB]}
    time_to_live: {uniform: [0.5 s, 3 s]}
feedback:
  criteria:
    - {from_epoch: 1, weights: {bandwidth: 1}}
    - {from_epoch: 7, weights: {long_execution: 1}}
learner: random
"""

LEARNER_SOURCE = """\
import os, pathlib, signal, time
import numpy as np
from learners import Learner, Sees

class Fixed(Learner):
    sees = Sees.NOTHING
    def __init__(self, problem, rng, *, type: int = 0):
        self.type = type
    def select(self, requests):
        return np.full(len(requests), self.type)

class Counting(Learner):
    "Selects a type according to its update count."
    def __init__(self, problem, rng):
        self.updates = 0
    def select(self, requests):
        return np.full(len(requests), self.updates // 12 % 3)
    def update(self, feedback):
        self.updates += 1
    def state(self):
        return {"updates": self.updates}
    def load_state(self, state):
        self.updates = state["updates"]

class Logging(Learner):
    "Logs each run, and sends itself SIGNAL on run number KILL_AT."
    def __init__(self, problem, rng):
        self.rng, run_log = rng, pathlib.Path(os.environ["RUN_LOG"])
        with run_log.open("a") as file:
            file.write(f"{rng.integers(10**9)}\\n")
        if len(run_log.read_text().split()) >= float(os.environ.get("KILL_AT", "inf")):
            try:
                run_log.with_name("killed").touch(exist_ok=False)
            except FileExistsError:  # Only one of several workers dies.
                return
            os.kill(os.getpid(), signal.Signals[os.environ.get("SIGNAL", "SIGKILL")])
            time.sleep(5)
    def select(self, requests):
        return self.rng.integers(3, size=len(requests))

class Raising(Learner):
    def select(self, requests):
        if requests.ids[0] == 40 and not os.environ.get("FIXED"):
            raise KeyError("injected error")
        return np.zeros(len(requests), int)

class Crashing(Learner):
    def select(self, requests):
        os._exit(3)
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Run each test in a directory that contains small.yaml and custom.py."""
    directory = tmp_path / "a café"
    directory.mkdir()
    (directory / "small.yaml").write_text(SMALL_SCENARIO)
    (directory / "custom.py").write_text(textwrap.dedent(LEARNER_SOURCE))
    monkeypatch.chdir(directory)
    monkeypatch.setenv("RUN_LOG", str(tmp_path / "run_log"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return directory


@pytest.fixture
def run_cli():
    def invoke_cli(command_line, status=0):
        result = CliRunner().invoke(cli, command_line, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return invoke_cli


@pytest.fixture
def read_outputs():
    """Return a function that reads the deterministic files of an output directory."""

    def read(directory):
        excluded_files = ("provenance.json", "report.html", "performance.png")
        files = {
            file.name: file.read_bytes()
            for file in Path(directory).iterdir()
            if file.name not in excluded_files
        }
        assert "epochs.csv" in files
        return files

    return read
