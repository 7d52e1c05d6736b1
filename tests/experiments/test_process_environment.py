"""Concurrent commands, unwritable directories, terminals and scripts."""

import os
import pty
import subprocess
from pathlib import Path

import pytest

import alansim
from learners import from_request


@pytest.mark.parametrize(
    "second_command", ["run small.yaml", "compare small.yaml -l random --resume"]
)
def test_output_directory_is_locked_against_second_command(second_command):
    processes = []

    def run_second_command(request):
        if request.id == 0:
            arguments = ["alansim", *second_command.split(), "--out", "out", "--no-plot"]
            processes.append(subprocess.run(arguments, capture_output=True, text=True))
        return 0

    results = alansim.run("small.yaml", from_request(run_second_command), out="out", plot=False)
    assert (processes[0].returncode, "another command" in processes[0].stderr) == (2, True)
    assert len(results.requests) == 240


def test_concurrent_runs_without_home_directory_or_utf8(read_outputs):
    """HOME is below a regular file, so not even root can create it."""
    unwritable_home = str(Path("custom.py/home").resolve())
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": unwritable_home,
        "XDG_CACHE_HOME": unwritable_home,
    }
    environment |= {"PYTHONIOENCODING": "ascii"}
    arguments = ["alansim", "run", "small.yaml", "-l", "thompson"]
    runs = [
        subprocess.Popen(arguments, env=environment, stdin=subprocess.DEVNULL) for _ in range(2)
    ]
    assert [run.wait() for run in runs] == [0, 0]
    first, second = Path("results").iterdir()
    assert read_outputs(first) == read_outputs(second)
    assert (first / "performance.png").exists()
    assert b"campus" in subprocess.check_output(
        ["alansim", "validate", "small.yaml"], env=environment
    )


def test_progress_bar_is_shown_on_terminal():
    controller_fd, terminal_fd = pty.openpty()
    arguments = ["alansim", "run", "small.yaml", "--no-plot"]
    environment = os.environ | {"TERM": "xterm"}
    output = subprocess.check_output(arguments, stderr=terminal_fd, env=environment, text=True)
    assert b"12/12" in os.read(controller_fd, 1 << 16)
    assert output.startswith("random (sees nothing)")
    os.close(controller_fd)
    os.close(terminal_fd)


def test_script_needs_no_main_guard_under_spawn():
    Path("study.py").write_text(
        "import multiprocessing, alansim\n"
        "multiprocessing.set_start_method('spawn')\n"
        "print(len(alansim.compare('small.yaml', ['random'], seeds=2, jobs=2).summary))\n"
    )
    assert subprocess.check_output(["python", "study.py"]) == b"2\n"


def test_learner_with_lazy_imports_and_undefined_annotations_runs_in_workers():
    Path("modern.py").write_text(
        "from typing import TYPE_CHECKING\n"
        "lazy import numpy as np\n"
        "from learners import Learner, Sees\n"
        "if TYPE_CHECKING:\n"
        "    from learners import Problem\n"
        "class Constant(Learner):\n"
        "    sees = Sees.NOTHING\n"
        "    def __init__(self, problem: Problem, rng, type: int = 0):\n"
        "        super().__init__(problem, rng)\n"
        "        self.type = type\n"
        "    def select(self, requests):\n"
        "        return np.full(len(requests), self.type)\n"
    )
    results = alansim.compare("small.yaml", ["modern.py:Constant(type=1)"], seeds=2, jobs=2)
    assert (len(results.summary), results.failures) == (2, [])


@pytest.mark.skipif(os.name != "posix", reason="it checks POSIX permissions")
def test_stale_lock_file_is_writable_by_other_users(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    previous_umask = os.umask(0o077)
    try:
        alansim.run("small.yaml", out="out", plot=False)
    finally:
        os.umask(previous_umask)
    assert [file.stat().st_mode & 0o777 for file in tmp_path.glob("*.lock")] == [0o666]
