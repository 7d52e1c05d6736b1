"""Behaviour that user-defined learners and their source files depend on."""

import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

import alansim
from learners import Requests

NAN, INF = np.nan, np.inf
CACHED_KERNEL_PLUGIN = """
from numba import njit
from learners import Learner

@njit(cache=True)
def select_first(available):
    return available.argmax(axis=1)

class First(Learner):
    def select(self, requests):
        return select_first(requests.available)
"""


def run_python(working_directory, *arguments):
    return subprocess.run(
        [sys.executable, *arguments], cwd=working_directory, capture_output=True, text=True
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("scores", "available", "expected"),
    [
        ([0.1, NAN, 0.5], [1, 1, 1], 2),
        ([NAN, -INF, 0.5], [1, 1, 0], 1),
        ([0.9, NAN, NAN], [0, 1, 1], 1),
        ([0.9, -INF, -INF], [0, 1, 1], 1),
        ([NAN, 1e30, INF], [1, 1, 1], 2),
    ],
)
def test_best_ranks_nan_last_and_returns_available_types(scores, available, expected, dtype):
    requests = Requests(np.arange(2), None, None, None, np.array([available] * 2, bool), None, None)
    for score_input in (scores, np.array([scores] * 2, dtype)):
        assert requests.best(score_input).tolist() == [expected] * 2


@pytest.mark.parametrize("name", ["snap-drift", "smart", "best-fixed"])
def test_a_frozen_run_saves_the_learner_that_it_loaded(name, tmp_path):
    before, after, overrides = tmp_path / "before", tmp_path / "after", {"epochs": 10}
    alansim.run("mixed", name, set=overrides, save_learner=before)
    alansim.run(
        "mixed", name, set=overrides, seed=2, load_learner=before, frozen=True, save_learner=after
    )
    np.testing.assert_equal(load_file(after), load_file(before))


def test_a_plugin_that_numba_caches_can_be_imported_afterwards(tmp_path):
    (tmp_path / "plugin.py").write_text(CACHED_KERNEL_PLUGIN)
    call_kernel = "; import numpy as np; print(select_first(np.eye(2, dtype=bool)))"
    load_as_plugin = "from learners.registry import find; "
    load_as_plugin += (
        "select_first = find('plugin.py:First').learner.select.__globals__['select_first']"
    )
    for setup_code in (load_as_plugin, "from plugin import select_first"):
        process = run_python(tmp_path, "-c", setup_code + call_kernel)
        assert process.stdout == "[0 1]\n", process.stderr


def test_file_that_shadows_learners_package_is_reported(tmp_path):
    (tmp_path / "learners.py").write_text("from learners import Learner")
    (tmp_path / "script.py").write_text("import alansim; alansim.run('mixed')")
    assert (
        f"{tmp_path / 'learners.py'} shadows alansim's" in run_python(tmp_path, "script.py").stderr
    )
