"""Tests that `fewshot` directories written by earlier releases can be opened and resumed.

Each release's `completed` directory was written by:

    alansim fewshot train sine -m mlo-maml --width 4 --batch 2 --steps 2 --iterations 6
        --checkpoint-every 3 --test-tasks 4 --validation-tasks 2 --no-plot

Its `interrupted` directory was written by the same command with `--cpu-minutes 1e-9`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("PIL")

from learners.meta.fewshot.folder import Folder, read_checkpoint

FORMATS_DIRECTORY = Path(__file__).parent / "formats"
RELEASES = ["0.2.0"]


def assert_matches_stored_result(result, directory):
    expected = json.loads((directory / "result.json").read_text())
    assert result.keys() >= expected.keys()
    for key in ("method", "measure", "iterations", "second_order_from"):
        assert result[key] == expected[key]
    for key in ("mean", "variance", "mean_by_step"):
        assert result[key] == pytest.approx(expected[key], rel=1e-5)


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("name", ["interrupted", "completed"])
def test_stored_checkpoint_reproduces_its_result(release, name):
    directory = FORMATS_DIRECTORY / release / name
    assert_matches_stored_result(Folder.open(directory).test(), directory)


@pytest.mark.parametrize("release", RELEASES)
def test_interrupted_run_resumes_to_the_stored_final_checkpoint(release, tmp_path):
    completed_directory = FORMATS_DIRECTORY / release / "completed"
    directory = shutil.copytree(FORMATS_DIRECTORY / release / "interrupted", tmp_path / "run")
    run = Folder.open(directory)
    assert run.completed_iterations == 3
    assert_matches_stored_result(run.finish(), completed_directory)

    actual, expected = read_checkpoint(directory), read_checkpoint(completed_directory)
    # `history` contains timings.
    for name in expected.keys() - {"history", "origin"}:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-4, atol=1e-6, err_msg=name)
