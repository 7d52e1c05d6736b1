"""The `feedback` parameter sets a learner's feedback level wherever it is used or reported."""

import json

import pytest
from click.testing import CliRunner

import alansim
from alansim.cli.plugins import list_learners
from alansim.errors import InputError
from learners import checks, registry
from learners.parameters import LearnerSpecError

LEARNER_SOURCE = """
from typing import Literal

import numpy as np

from learners import Learner


class Configurable(Learner):
    def __init__(self, problem, rng, feedback: Literal["performance", "rewards"] = "performance"):
        self.level, self.rewards = feedback, 0

    def select(self, requests):
        return requests.best(np.zeros(requests.available.shape))

    def update(self, feedback):
        assert self.sees.value == self.level
        assert (feedback.rewards is not None) == (self.level == "rewards")
        self.rewards += len(feedback.rewards) if self.level == "rewards" else 0

    def state(self):
        return {"rewards": self.rewards}

    def load_state(self, state):
        self.rewards = state["rewards"]


class Gain(Learner):
    def __init__(self, problem, rng, feedback: float = 0.5):
        pass
"""


@pytest.fixture
def learner_spec(tmp_path):
    (tmp_path / "configurable.py").write_text(LEARNER_SOURCE)
    return f"{tmp_path / 'configurable.py'}:Configurable"


@pytest.fixture
def short_scenario():
    return alansim.load("bandwidth", set={"epochs": 3})


def test_results_report_feedback_level(learner_spec, short_scenario, tmp_path):
    expected_levels = {learner_spec: "performance", f"{learner_spec}(feedback=rewards)": "rewards"}
    study = alansim.compare(
        short_scenario, learners=list(expected_levels), seeds=1, jobs=1, out=tmp_path / "out"
    )
    assert (
        dict(zip(study.summary["learner"], study.summary["sees"], strict=True)) == expected_levels
    )
    learner_provenance = json.loads((tmp_path / "out" / "provenance.json").read_text())["learners"]
    assert {name: learner_provenance[name]["sees"] for name in expected_levels} == expected_levels
    for name, level in expected_levels.items():
        assert f"[sees {level}]" in CliRunner().invoke(list_learners, [name]).output


def test_checks_use_requested_feedback_level(learner_spec):
    results = checks.check(registry.find(f"{learner_spec}(feedback=rewards)"))
    assert [result for result in results if result.status == "failed"] == []


def test_saved_learner_keeps_feedback_level(learner_spec, short_scenario, tmp_path):
    file = tmp_path / "configurable.safetensors"
    alansim.run(short_scenario, learner=f"{learner_spec}(feedback=rewards)", save_learner=file)
    loaded = alansim.load(short_scenario, set={"saved_learner": {"file": str(file)}})
    assert list(alansim.run(loaded, learner=learner_spec).summary["sees"]) == ["rewards"]


def test_unsupported_feedback_level_error_lists_supported_levels(learner_spec, short_scenario):
    with pytest.raises(
        LearnerSpecError, match="feedback must be performance or rewards, not 'labels'"
    ):
        registry.find(f"{learner_spec}(feedback=labels)")
    with pytest.raises(LearnerSpecError, match="feedback must be labels, not 'rewards'"):
        registry.find("logistic(feedback=rewards)")
    assert registry.find("logistic(feedback=labels)").sees.value == "labels"
    with pytest.raises(InputError, match="logistic sees only labels"):
        alansim.sweep(
            short_scenario, {"learner.feedback": ["rewards"]}, learners=["logistic"], seeds=1
        )


def test_numeric_feedback_parameter_is_not_a_level(learner_spec):
    spec = registry.find(learner_spec.replace(":Configurable", ":Gain(feedback=0.1)"))
    assert (spec.sees.value, spec.parameters) == ("performance", {"feedback": 0.1})
