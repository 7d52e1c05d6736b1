"""Tests of the overload warnings that `validate` and `run` print."""

import pytest
from click.testing import CliRunner
from simulator.scenario_factory import make_link, make_scenario

from alansim.cli import cli
from alansim.scenario.document import dump_yaml

LOW_BANDWIDTH_NETWORK = {"links": [make_link("a", "edge", bandwidth="80 kB/s")], "clients": ["a"]}


@pytest.fixture
def run_command(tmp_path):
    def run(command, scenario):
        (file := tmp_path / "scenario.yaml").write_text(dump_yaml(scenario.document.data))
        extra_arguments = ["-l", "random", "--no-plot", "--out", str(tmp_path / "out")] * (
            command == "run"
        )
        return CliRunner().invoke(cli, [command, str(file), *extra_arguments]).output

    return run


def test_run_names_an_overloaded_eep(run_command):
    stdout = run_command("run", make_scenario(proxylets__a__execution_time="1030 ms"))
    assert "Every choice leaves EEP edge overloaded: it is offered 103% of its capacity" in stdout


def test_run_names_an_overloaded_link(run_command):
    network = LOW_BANDWIDTH_NETWORK | {"eeps": {"edge": {"slots": 9}}}
    stdout = run_command(
        "run", make_scenario(network=network, workload__requests={"size": "100 kB"})
    )
    assert "the link edge → a overloaded: it is offered 125%" in stdout


def test_balanced_eeps_are_not_reported_as_overloaded(run_command):
    network = LOW_BANDWIDTH_NETWORK | {
        "eeps": {"edge": {}, "a": {"speed": 3}},
        "routing": "least-loaded",
    }
    stdout = run_command(
        "validate", make_scenario(network=network, workload__arrivals={"poisson": "3.6/s"})
    )
    assert "EEP a: 2.7 requests/s, 90% of its slots" in stdout and "overload" not in stdout


def test_run_summarises_route_overloads_and_validate_lists_them(run_command):
    network = {"links": [make_link("a", "edge")], "clients": ["a"], "routing": "learner"}
    scenario = make_scenario(
        network=network | {"eeps": {"edge": {}, "a": {}}}, workload__arrivals={"poisson": "1.5/s"}
    )
    stdout = run_command("run", scenario)
    assert stdout.count("Sending all") == 1 and "any one of the 2 routes" in stdout
    assert run_command("validate", scenario).count("overloaded: it is offered 150%") == 2


LOW_RATE_STATE = {"rate": "0.1/s", "mean_duration": "90 s"}


@pytest.mark.parametrize(
    ("overrides", "peak"),
    [
        (
            {
                "workload__arrivals": {
                    "bursty": [LOW_RATE_STATE, {"rate": "3/s", "mean_duration": "9 s"}]
                }
            },
            300,
        ),
        ({"workload__arrivals": {"daily": {"mean": "0.8/s", "swing": 0.5}}}, 120),
        ({"workload__arrivals__poisson": "0.5/s", "events": [{"time": "5 s", "surge": 4}]}, 200),
    ],
)
def test_validate_and_run_report_peak_load(run_command, overrides, peak):
    assert f"; {peak}% at the peak" in run_command("validate", make_scenario(**overrides))
    assert f"it is then offered {peak}%" in run_command("run", make_scenario(**overrides))


def test_trace_peak_rate_uses_busiest_window(run_command, make_trace_scenario):
    times = [*range(0, 200, 4), *(201 + index / 100 for index in range(50))]
    assert "peak is 2.7/s, in the trace's busiest 20 s" in run_command(
        "validate", make_trace_scenario(times)
    )


def test_validate_reports_truncation_and_unconfigured_hardware(run_command):
    eeps = {f"e{index}": {"hardware": "tpu"} for index in range(14)}
    network = {"links": [make_link("a", name) for name in eeps], "clients": ["a"], "eeps": eeps}
    events = [{"time": f"{index} s", "surge": 1} for index in range(1, 16)]
    stdout = run_command(
        "validate", make_scenario(network=network | {"routing": "learner"}, events=events)
    )
    assert "at 12 s.\n  and 3 more" in stdout and "first 12 of 14 routes" in stdout
    assert "properties for the hardware tpu" in stdout
