"""The published reference and JSON Schema."""

import json
import runpy
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from simulator.scenario_factory import make_random_scenario

from alansim import load
from alansim.scenario import bundled

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def validator():
    json_schema = json.loads((DOCS / "scenario.schema.json").read_text(encoding="utf-8"))
    Draft202012Validator.check_schema(json_schema)
    return Draft202012Validator(json_schema)


def test_generated_files_are_up_to_date():
    for name, text in runpy.run_path(str(DOCS / "make_reference.py"))["generate_files"]().items():
        assert (DOCS / name).read_text(encoding="utf-8") == text, "run docs/make_reference.py"


def test_json_schema_accepts_valid_scenarios(validator):
    generated = {"generator": "random_tree", "parameters": {"n": 5}, "defaults": {"delay": 0}}
    central = {"topology": generated, "clients": "all", "eeps": {"most_central": 2}}
    scenarios = [*map(load, bundled.list_names()), *map(make_random_scenario, range(10))]
    for scenario in [*scenarios, load("mixed", {"network": central})]:
        validator.validate(scenario.document.data)


@pytest.mark.parametrize(
    "overrides",
    [
        {"network.eeps.edge.slost": 1},
        {"network.eeps.edge.slots": 0},
        {"network.links.0.delay": 2},
        {"network.links.0.delay": "-2 ms"},
        {"network.routing": []},
        {"workload.requests": {"size": {"uniform": ["1 kB"]}}},
        {"feedback.criteria.0.weights": {"fit": -1}},
        {"events": [{"surge": 2, "withdraw": "tcp-bridge"}]},
    ],
)
def test_json_schema_rejects_invalid_scenarios(validator, overrides):
    assert not validator.is_valid(load("mixed").document.with_overrides(overrides).data)
