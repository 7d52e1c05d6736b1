"""Invalid services and routes exit with status 2, and the error has the file, line and key."""

import pytest
from click.testing import CliRunner

from alansim.cli import cli

VALID_SCENARIO = """\
epochs: 2
network:
  links:
    - {ends: [user, edge], energy: 300 nJ/bit}
    - {ends: [edge, random], reverse_bandwidth: 1 Mbit/s}
  clients: [user]
  eeps:
    edge: {hardware: gpu, power: {idle: 10 W, busy: 30 W}, keep_alive: 1 min}
    random: {}
  routing:
    - nearest
    - edge
proxylets:
  a: {quality: 0.8, start_up: 1 s, hardware: {gpu: {processing_rate: 25 MB/s}}}
  b: {quality: 0.9, execution_time: {pareto: {shape: 2, scale: 1 s}}, attributes: {mass: 1}}
workload:
  arrivals: {periodic: 100 ms}
  fields: {heat: {quantiles: [-1, 0, 5]}}
  classes:
    x: {proxylets: [a], work: 2}
encoding: {fields: [heat]}
feedback:
  energy_budget: 2 J
  criteria: [{weights: {quality: 1, energy: 1}}]
"""
EDGE_KEY, POWER_KEY = "network.eeps.edge", "network.eeps.edge.power"
WEIGHTS_KEY = "feedback.criteria.0.weights"


@pytest.fixture
def run_validate(tmp_path, monkeypatch):
    def run_validate(text):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "s.yaml").write_text(text)
        return CliRunner().invoke(cli, ["validate", "s.yaml"], catch_exceptions=False)

    return run_validate


def test_valid_scenario_is_accepted(run_validate):
    assert run_validate(VALID_SCENARIO).exit_code == 0


@pytest.mark.parametrize(
    ("old", "new", "line", "key", "expected"),
    [
        ("- edge", "- local", 12, "network.routing.1", "no client can use 'local'"),
        ("- edge", "- random", 12, "network.routing.1", "both a rule and an EEP"),
        ("- edge", "- egde", 12, "network.routing.1", "Did you mean 'edge'?"),
        ("- edge", "- user", 12, "network.routing.1", "no routing rule or EEP 'user'"),
        ("- edge", "- learner", 12, "network.routing.1", "no routing rule or EEP 'learner'"),
        ("- edge", "- nearest", 10, "network.routing", "each route once"),
        ("[edge, random]", "[moon, random]", 9, "network.eeps.random", "no client has a route"),
        ("[a]", "[]", 20, "workload.classes.x.proxylets", "at least 1"),
        ("[a]", "[c]", 20, "workload.classes.x.proxylets.0", "no proxylet type 'c'"),
        (
            "encoding:",
            "events: [{epoch: 2, withdraw: a}]\nencoding:",
            20,
            "workload.classes.x.proxylets",
            "no type left",
        ),
        ("30 W", "30 J", 8, f"{POWER_KEY}.busy", "not a unit for a power"),
        ("30 W", "30 kWh", 8, f"{POWER_KEY}.busy", "not a unit for a power"),
        ("30 W", "30", 8, f"{POWER_KEY}.busy", "has no unit"),
        ("30 W", "5 W", 8, f"{POWER_KEY}.busy", ">= `idle`"),
        ("300 nJ/bit", "300 nJ", 4, "network.links.0.energy", "300 nJ/bit"),
        ("2 J", "2 W", 23, "feedback.energy_budget", "not a unit for an energy"),
        ("2 J", "0 J", 23, "feedback.energy_budget", "above 0"),
        ("2 J", "null", 24, f"{WEIGHTS_KEY}.energy", "`feedback.energy_budget`"),
        ("quality: 0.9, ", "", 24, f"{WEIGHTS_KEY}.quality", "`quality` on every proxylet type"),
        ("0.9", "90", 15, "proxylets.b.quality", "above 1"),
        ("25 MB/s", "25 MB", 14, "proxylets.a.hardware.gpu.processing_rate", "not a unit"),
        ("hardware: gpu", "hardware: GPU", 8, f"{EDGE_KEY}.hardware", "spell this 'gpu'"),
        ("1 min", "-1 min", 8, f"{EDGE_KEY}.keep_alive", "negative"),
        ("shape: 2", "shape: 1", 15, "proxylets.b.execution_time", "mean is infinite"),
        ("[-1, 0, 5]", "[0, -1, 5]", 18, "workload.fields.heat", "ascending order"),
        ("work: 2", "work: 2 s", 20, "workload.classes.x.work", "not a unit"),
        ("{heat: {", "{size: 1, heat: {", 18, "workload.fields.size", "is reserved"),
        ("mass", "heat", 15, "proxylets.b.attributes.heat", "is reserved"),
        ("[heat]", "[haet]", 21, "encoding.fields.0", "Did you mean 'heat'?"),
        ("100 ms", "0 ms", 17, "workload.arrivals.periodic", "above 0"),
        ("epochs: 2", "epochs: 2\nduration: 1 h", 2, "duration", "only one of"),
        ("epochs: 2", "duration: 1000 d", 1, "duration", "100,000,000 requests"),
        ("epochs: 2", "epochs: 2\ndecide_every: 51", 2, "decide_every", "(50), got 51"),
        ("epochs: 2", "epochs: 2\nprocesses: [grow]", 2, "processes.0", "no process 'grow'"),
    ],
)
def test_error_has_file_line_key_and_cause(run_validate, old, new, line, key, expected):
    assert VALID_SCENARIO.count(old) == 1
    result = run_validate(VALID_SCENARIO.replace(old, new))
    assert result.exit_code == 2
    assert f"s.yaml:{line}: {key}: " in result.output and expected in result.output


def test_choice_limit_is_checked_before_routing(run_validate, monkeypatch):
    monkeypatch.delattr("alansim.network.phase.RoutingTables")
    types = "".join(f"  t{i}: {{quality: 1}}\n" for i in range(998))
    text = VALID_SCENARIO.replace("workload:", types + "workload:").replace(
        "- edge", "- edge\n    - cached"
    )
    result = run_validate(text)
    assert result.exit_code == 2
    assert "s.yaml:10: network.routing: 1,000 types × 3 routes" in result.output
