"""The example learners run, learn, and pass the checks. The example package installs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import alansim
from learners import checks, registry

EXAMPLE_DIRECTORY = Path(__file__).parents[1] / "examples"
GREEDY_LEARNER = f"{EXAMPLE_DIRECTORY}/greedy.py:Greedy"
RULE_LEARNER = f"{EXAMPLE_DIRECTORY}/rule.py:by_size"
TABLE_LEARNER = f"{EXAMPLE_DIRECTORY}/plugin/alansim_table.py:Table"


@pytest.mark.parametrize(
    "learner", [GREEDY_LEARNER, RULE_LEARNER, TABLE_LEARNER], ids=["greedy", "rule", "table"]
)
def test_example_passes_learner_checks(learner):
    details = [result.detail for result in checks.check(registry.find(learner)) if result.detail]
    assert [detail for detail in details if "which is optional" not in detail] == []


@pytest.mark.parametrize(
    ("learner", "scenario"), [(GREEDY_LEARNER, "bandwidth"), (TABLE_LEARNER, "mixed")]
)
def test_example_learns(learner, scenario):
    results = alansim.run(alansim.load(scenario, set={"epochs": 60}), learner=learner)
    performance = results.epochs["performance"]
    assert performance.iloc[0] < 0.6
    assert performance.tail(10).mean() > 0.9


def test_rule_chooses_by_size():
    requests = alansim.run(alansim.load("mixed", set={"epochs": 2}), learner=RULE_LEARNER).requests
    is_large = requests["size_bytes"] > 100_000
    assert set(requests["proxylet"][is_large]) == {"tcp-bridge"}
    assert set(requests["proxylet"][~is_large]) == {"speech-codec"}


def test_installed_package_is_found_by_name(tmp_path):
    source, target = (
        shutil.copytree(EXAMPLE_DIRECTORY / "plugin", tmp_path / "source"),
        tmp_path / "site",
    )
    offline_options = [
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--disable-pip-version-check",
    ]
    pip_command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        *offline_options,
        "--target",
        target,
        source,
    ]
    subprocess.run(pip_command, check=True)
    script = "from learners import registry; print(registry.find('table(rate=0.2)').parameters)"
    script += "; import alansim; alansim.load('mixed', {'network.routing': 'emptiest'})"
    process = subprocess.run(
        [sys.executable, "-c", script],
        env={**os.environ, "PYTHONPATH": str(target)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert process.stdout.strip() == "{'rate': 0.2}" and not process.returncode, process.stderr
