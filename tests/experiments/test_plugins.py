"""Custom reward terms, routing rules and processes, through the commands and the Python API."""

import importlib.metadata
import json
import shlex
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import alansim
from alansim import plugins
from learners import registry, user_code

EXAMPLES = Path(__file__).parents[2] / "examples"

SCENARIO = """\
epochs: 6
epoch_length: 30
network:
  links:
    - {ends: [phone, edge], delay: 5 ms}
    - {ends: [edge, cloud], delay: 40 ms}
  clients: [phone]
  eeps: {edge: {slots: 1}, cloud: {slots: 1}}
  routing: emptiest
proxylets:
  small: {quality: 0.6, execution_time: 50 ms}
  large: {quality: 0.9, execution_time: {exponential: 200 ms}}
workload:
  arrivals: {poisson: 6/s}
feedback:
  criteria:
    - {weights: {useful: 1}}
processes: [autoscale]
learner: random
"""

PLUGIN_SOURCE = """\
import alansim

@alansim.reward_term
def useful(served):
    return served["quality"] * (served["latency_s"] < 0.2)

@alansim.routing_rule
def emptiest(request, eeps):
    return min(eeps, key=lambda eep: eep.load)

@alansim.process
def autoscale(env, network):
    while True:
        yield env.timeout(10)
        edge = network.eeps["edge"]
        edge.slots = max(1, edge.load)
"""
TERM_EXPRESSION = 'served["quality"] * (served["latency_s"] < 0.2)'
RULE_EXPRESSION = "min(eeps, key=lambda eep: eep.load)"
STUDY_COMMAND = "compare with_plugins.yaml --plugin plugin.py -l random --seeds 2 --no-plot"


@pytest.fixture(autouse=True)
def plugin_files(working_directory, monkeypatch):
    Path("with_plugins.yaml").write_text(SCENARIO)
    Path("plugin.py").write_text(PLUGIN_SOURCE)
    for kind in plugins.REGISTERED_PLUGINS:
        monkeypatch.setitem(plugins.REGISTERED_PLUGINS, kind, {})


def measure_performance(*plugin_paths):
    return alansim.run("with_plugins.yaml", plugins=plugin_paths).summary["performance"][0]


def test_reward_term_routing_rule_and_process_take_effect(run_cli):
    assert "the routing rule emptiest" in run_cli("validate with_plugins.yaml --plugin plugin.py")
    run_cli("run with_plugins.yaml --plugin plugin.py --out r --no-plot")
    requests = alansim.load_results("r").requests
    assert np.allclose(requests["reward"], requests["quality"] * (requests["latency_s"] < 0.2))
    assert set(requests["eep"]) == {"edge", "cloud"}
    Path("plugin.py").write_text(PLUGIN_SOURCE.replace("max(1, edge.load)", "50"))
    scaled_requests = alansim.run("with_plugins.yaml", plugins=["plugin.py"]).requests.query(
        "eep == 'edge'"
    )
    assert (
        scaled_requests.query("arrival_s > 10")["wait_s"].max()
        == 0
        < scaled_requests["wait_s"].max()
    )


def test_stateful_plugin_file_gives_same_results_in_workers(run_cli, read_outputs):
    stateful_source = PLUGIN_SOURCE.replace(RULE_EXPRESSION, "eeps[next(counter) % 7 == 0]")
    Path("plugin.py").write_text(
        f"import itertools\ncounter = itertools.count()\n{stateful_source}"
    )
    run_cli(f"{STUDY_COMMAND} --jobs 1 --out one")
    stored_command = shlex.split(json.loads(Path("one/provenance.json").read_text())["command"])
    run_cli([*stored_command[1:], "--jobs", "2", "--no-plot", "--out", "two"])
    assert read_outputs("one") == read_outputs("two")


def test_file_plugins_are_scoped_to_one_call():
    expected, loaded = (
        measure_performance("plugin.py"),
        alansim.load("with_plugins.yaml", plugins=["plugin.py"]),
    )
    with pytest.raises(alansim.InputError, match=r"with_plugins.yaml:\d+.*--plugin FILE.py"):
        measure_performance()
    Path("other").mkdir()
    Path("other/plugin.py").write_text(
        PLUGIN_SOURCE.replace(TERM_EXPRESSION, 'served["quality"] * 0 + 0.25')
    )
    assert measure_performance("other/plugin.py") == 0.25
    with pytest.raises(
        alansim.InputError, match=r"useful is at .*plugin.py:3 and at .*plugin.py:3"
    ):
        measure_performance("plugin.py", "other/plugin.py")
    assert measure_performance("plugin.py", "./plugin.py") == expected
    Path("plugin.py").write_text(
        PLUGIN_SOURCE.replace(TERM_EXPRESSION, 'served["quality"] * 0 + 0.5')
    )
    assert measure_performance("plugin.py") == 0.5
    assert alansim.run(loaded, seed=1).summary["performance"][0] == expected


def test_function_plugin_is_sent_to_workers():
    def make_constant_term(value):
        @alansim.reward_term
        def useful(served):
            return np.full(len(served["id"]), value)

        return useful

    first_term, _ = make_constant_term(0.25), make_constant_term(0.75)
    overrides = {"network.routing": "nearest", "processes": []}
    assert alansim.run("with_plugins.yaml", set=overrides).summary["performance"][0] == 0.75
    study = alansim.compare(
        "with_plugins.yaml", ["random"], set=overrides, plugins=[first_term], seeds=2, jobs=2
    )
    assert list(study.summary["performance"]) == [0.25, 0.25]
    assert "--plugin FILE.py" in study.provenance["command"]


def test_sweep_can_vary_plugin_absent_from_scenario():
    varied = {"network.routing": ["nearest", "emptiest"]}
    overrides = {"network.routing": "nearest"}
    study = alansim.sweep(
        "with_plugins.yaml", varied, set=overrides, plugins=["plugin.py"], seeds=1, jobs=1
    )
    assert study.summary["latency_mean_s"].nunique() == 2


def test_edited_plugin_blocks_resume_and_reference_runs(run_cli):
    run_cli(f"{STUDY_COMMAND} --jobs 1 --out study")
    run_cli("run with_plugins.yaml --plugin plugin.py --out r --no-plot")
    assert "--plugin FILE.py" in run_cli("table r", status=2)
    assert "regret" in run_cli("table r --plugin plugin.py")
    run_cli(f"{STUDY_COMMAND} --out study --resume")
    Path("plugin.py").write_text(PLUGIN_SOURCE.replace("0.2", "0.3"))
    assert "a plugin has changed" in run_cli(f"{STUDY_COMMAND} --out study --resume", status=2)
    assert "useful has changed" in run_cli("plot r --plugin plugin.py", status=2)
    run_cli("table study")


@pytest.mark.parametrize(
    "command_line",
    ["run with_plugins.yaml --plugin plugin.py -l oracle", f"{STUDY_COMMAND} --jobs 1"],
)
@pytest.mark.parametrize(
    ("old", "new", "expected_text"),
    [
        (
            TERM_EXPRESSION,
            "1 / 0",
            ["reward term useful failed", 'plugin.py", line 5', "ZeroDivisionError"],
        ),
        (
            TERM_EXPRESSION,
            'served["quality"] * float("nan")',
            ["reward term useful", "plugin.py:3", "NaN"],
        ),
        (TERM_EXPRESSION, "[[1.0]]", ["reward term useful", "plugin.py:3", "shape (1, 1)"]),
        (
            RULE_EXPRESSION,
            "eeps[9]",
            ["routing rule emptiest failed", 'plugin.py", line 9', "IndexError"],
        ),
        (RULE_EXPRESSION, "0", ["routing rule emptiest", "plugin.py:7", "one of its `eeps`"]),
        ('eeps["edge"]', 'eeps["ege"]', ["process autoscale failed", 'plugin.py", line 15']),
    ],
)
def test_plugin_error_names_plugin(run_cli, command_line, old, new, expected_text):
    Path("plugin.py").write_text(PLUGIN_SOURCE.replace(old, new))
    output = run_cli(command_line, status=1)
    assert all(text in output for text in expected_text), output
    assert str(Path(alansim.__file__).parent) not in output


def test_plugin_error_in_worker_names_plugin(run_cli):
    Path("plugin.py").write_text(PLUGIN_SOURCE.replace(TERM_EXPRESSION, "1 / 0"))
    output = run_cli(f"{STUDY_COMMAND} --jobs 2", status=1)
    assert "return 1 / 0" in output
    for learner in "random", "oracle":
        assert f"{learner} failed on seed 1: the reward term useful failed" in output


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        (None, "no file plugin.py"),
        ("x = 1\n", "defines no plugin"),
        ("1 / 0\n", "ZeroDivisionError"),
    ],
)
def test_invalid_plugin_file_is_rejected(run_cli, text, expected_text):
    Path("plugin.py").unlink()
    if text:
        Path("plugin.py").write_text(text)
    assert expected_text in run_cli("run with_plugins.yaml --plugin plugin.py", status=2)
    assert not Path("results").exists()


def test_installed_plugin_is_imported_only_when_named(monkeypatch):
    project = tomllib.loads((EXAMPLES / "plugin/pyproject.toml").read_text())["project"]
    declared_entries = project["entry-points"][plugins.ENTRY_POINT_GROUP].items()
    entries = [
        importlib.metadata.EntryPoint(*pair, plugins.ENTRY_POINT_GROUP) for pair in declared_entries
    ]
    entry_points = importlib.metadata.EntryPoints([*registry.get_entry_points().values(), *entries])
    monkeypatch.setattr(user_code, "_get_entry_points", lambda: entry_points)
    monkeypatch.syspath_prepend(EXAMPLES / "plugin")
    monkeypatch.delitem(sys.modules, "alansim_extras", raising=False)
    alansim.load("small.yaml")
    assert "alansim_extras" not in sys.modules
    packaged = alansim.run("with_plugins.yaml", set={"processes": []})
    from_file = alansim.run("with_plugins.yaml", set={"processes": []}, plugins=["plugin.py"])
    assert packaged.requests.equals(from_file.requests)
    assert "useful" in packaged.provenance["plugins_sha256"]["reward term"]
    assert not any(plugins.REGISTERED_PLUGINS.values())


def test_example_autoscaler_halves_failure_rate():
    varied, plugin_paths = {"processes": [[], ["autoscale"]]}, [EXAMPLES / "autoscaler.py"]
    study = alansim.sweep(
        EXAMPLES / "autoscaled.yaml", varied, plugins=plugin_paths, seeds=1, jobs=1
    )
    static_rate, autoscaled_rate = study.summary["failure_rate"]
    assert autoscaled_rate < static_rate / 2


def test_unknown_fixed_choice_is_rejected_before_any_run(run_cli):
    for subcommand in "run", "compare -l random":
        output = run_cli(
            f"{subcommand} offloading -l fixed(choice=levit-256@egde) --out r", status=2
        )
        assert "Did you mean 'levit-256@edge'?" in output
    run_cli("sweep offloading -l fixed --vary learner.choice=levit-256@edge,x --out r", status=2)
    run_cli("validate offloading --set learner=fixed(choice=x)", status=2)
    assert not Path("r").exists()
    results = alansim.run("offloading", "fixed(choice=levit-256@edge)", set={"epochs": 2})
    assert set(results.requests["proxylet"] + results.requests["eep"]) == {"levit-256edge"}


def test_unknown_hardware_gives_warning(run_cli):
    hardware_option = "--set proxylets.fast.hardware.gpu.execution_time=1ms"
    command_line = f"small.yaml {hardware_option} --set network.eeps.edge.hardware"
    for subcommand in "validate", "run --no-plot":
        assert "'gpus' of EEP edge" in (output := run_cli(f"{subcommand} {command_line}=gpus"))
        assert "Did you mean 'gpu'?" in output
    assert "hardware" not in run_cli(f"validate {command_line}=gpu")
