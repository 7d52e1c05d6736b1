"""The variables and lazy imports of the user's code, across runs, workers and resumed studies."""

import dataclasses
import functools
import itertools
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import alansim
from alansim import plugins
from learners import from_request

TWO_EEPS = {"network.eeps.origin": {}, "epochs": 2}
TERM_OVERRIDES = {"feedback.criteria": [{"weights": {"speed": 1}}], "epochs": 2}
TERM_CELL = """
import alansim

@alansim.reward_term
def speed(served):
    return (served["proxylet"] == PREFERRED) * 1.0
"""


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    for kind in plugins.REGISTERED_PLUGINS:
        monkeypatch.setitem(plugins.REGISTERED_PLUGINS, kind, {})


def run_script(source, *arguments):
    Path("script.py").write_text(source)
    command = [sys.executable, "script.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_pilot_runs_are_repeated_when_a_global_of_a_term_changes():
    notebook = {"__name__": "__main__"}
    exec(TERM_CELL, notebook)
    for name in ("fast", "middling"):
        notebook["PREFERRED"] = name
        requests = alansim.run("small.yaml", "best-fixed", set=TERM_OVERRIDES).requests
        assert set(requests["proxylet"]) == {name}


def test_pilot_runs_are_repeated_when_a_plugin_file_reads_other_data():
    Path("term.py").write_text(f"{TERM_CELL}\nwith open('name') as f: PREFERRED = f.read()")
    for name in ("fast", "middling"):
        Path("name").write_text(name)
        results = alansim.run("small.yaml", "best-fixed", set=TERM_OVERRIDES, plugins=["term.py"])
        assert set(results.requests["proxylet"]) == {name}


def test_changed_global_of_term_blocks_resume_and_reference_runs():
    notebook = {"__name__": "__main__", "PREFERRED": "fast"}
    exec(TERM_CELL, notebook)
    options = {"set": TERM_OVERRIDES, "plot": False}
    study_options = options | {"seeds": 1, "jobs": 1, "out": "study", "resume": True}
    for _ in range(2):
        alansim.compare("small.yaml", ["random"], **study_options)
    alansim.run("small.yaml", out="run", **options)
    notebook["PREFERRED"] = "slow"
    with pytest.raises(alansim.InputError, match="a plugin's state has changed"):
        alansim.compare("small.yaml", ["random"], **study_options)
    with pytest.raises(alansim.InputError, match="speed has changed"):
        alansim.load_results("run").table()


@pytest.mark.parametrize("make_counter", [lambda: iter(range(999)), itertools.count])
def test_each_run_starts_with_the_initial_state_of_a_script_plugin(make_counter):
    counter, limits, lock = make_counter(), {"edge": 0}, threading.Lock()

    @alansim.process
    def raise_limit(env, network):
        limits["edge"] += 5
        yield env.timeout(1)

    @alansim.routing_rule
    def route_overflow(request, eeps):
        with lock:
            return eeps[next(counter) >= limits["edge"]]

    overrides = TWO_EEPS | {"network.routing": "route_overflow", "processes": ["raise_limit"]}
    for _ in range(2):
        requests = alansim.run("small.yaml", set=overrides).requests
        assert list(requests["eep"]) == ["edge"] * 5 + ["origin"] * 35


def test_a_script_can_read_a_list_that_its_process_only_appends_to():
    samples, history = [], []

    @alansim.process
    def monitor(env, network):
        history.append(env.now)
        samples.append(len(history))
        yield env.timeout(1)

    options = {"seeds": 1, "jobs": 1, "out": "out", "resume": True, "plot": False}
    overrides = {"processes": ["monitor"], "epochs": 2}
    for _ in range(2):
        alansim.compare("small.yaml", ["random"], set=overrides, **options)
    assert len(samples) > 1 and set(samples) == {1}


class LinearPolicy:
    def __init__(self, weights):
        self.weights = weights

    def predict(self, observation):
        return self.weights.argmax(), None


@pytest.mark.parametrize("kind", ["function", "object", "rule"])
def test_resume_rejects_retrained_policy(kind):
    gymnasium = pytest.importorskip("gymnasium")
    from alansim.gym import from_policy

    env = gymnasium.make("alansim.gym:alansim/Selection-v0", scenario="small.yaml")
    weights = np.array([1.0, 0.0, 0.0])
    make_learner = {
        "function": lambda: from_policy(lambda observation, mask: weights.argmax(), env),
        "object": lambda: from_policy(LinearPolicy(weights), env),
        "rule": lambda: from_request(lambda request: weights.argmax()),
    }[kind]
    options = {"seeds": 1, "jobs": 1, "out": "out", "resume": True, "plot": False}
    compare = functools.partial(alansim.compare, "small.yaml", set={"epochs": 2}, **options)
    learner = make_learner()
    assert compare([learner]).summary.equals(compare([make_learner()]).summary)
    weights[2] = 2.0
    for retrained in (learner, make_learner()):
        with pytest.raises(alansim.InputError, match=r"cannot resume: the state of .* has changed"):
            compare([retrained])


RESUMED_SCRIPT = """
import sys
import alansim, gymnasium, torch
from alansim.gym import from_policy

torch.manual_seed(int(sys.argv[1]))
network, bias, names = torch.nn.Linear(25, 3), torch.zeros(3), {"slow", "middling", "fast"}

def policy(observation, mask):
    return int((network(torch.tensor(observation).float()) + bias).argmax()) % len(names)

env = gymnasium.make("alansim.gym:alansim/Selection-v0", scenario="small.yaml")
options = dict(seeds=1, jobs=1, out="out", resume=True, plot=False, set={"epochs": 2})
alansim.compare("small.yaml", [from_policy(policy, env)], **options)
"""


def test_another_process_resumes_only_with_the_same_torch_weights():
    pytest.importorskip("gymnasium")
    pytest.importorskip("torch")
    for _ in range(2):
        assert (process := run_script(RESUMED_SCRIPT, "1")).returncode == 0, process.stderr
    assert "the state of policy has changed" in run_script(RESUMED_SCRIPT, "2").stderr


LIBRARY = """
import alansim
from learners import from_request

@alansim.routing_rule
def farthest(request, eeps):
    return eeps[-1]

@from_request
def Fastest(request):
    return "fast"
"""


def test_plugin_file_provides_lazily_imported_names():
    Path("lazily_imported.py").write_text(LIBRARY)
    Path("entry.py").write_text(
        "lazy from lazily_imported import Fastest, farthest\nlazy from not_installed import unused"
    )
    overrides = TWO_EEPS | {"network.routing": "farthest"}
    results = alansim.run("small.yaml", "entry.py:Fastest", set=overrides, plugins=["entry.py"])
    assert set(results.requests["eep"]) == {"origin"}
    assert set(results.requests["proxylet"]) == {"fast"}
    assert not any(plugins.REGISTERED_PLUGINS.values())


LAZY_SCRIPT = """
lazy import not_installed
lazy import numpy as np
lazy import wsgiref.util
lazy from statistics import mode
import alansim
from learners import Learner

class Lazy(Learner):
    def select(self, requests):
        if wsgiref.util.is_hop_by_hop("Accept"):
            return not_installed.select(requests)
        return np.full(len(requests), mode([2, 2, 1]))

@alansim.reward_term
def speed(served):
    return np.where(served["proxylet"] == "fast", mode([0.25]), 0)

overrides = {"feedback.criteria": [{"weights": {"speed": 1}}], "epochs": 2}
study = alansim.compare("small.yaml", [Lazy], seeds=2, jobs=2, set=overrides)
print(list(study.summary["performance"]))
"""


def test_a_script_with_lazy_imports_runs_in_workers():
    process = run_script(LAZY_SCRIPT)
    assert process.stdout == "[0.25, 0.25]\n", process.stderr


def test_script_classes_are_copied_with_the_variables_that_they_share():
    observations, target = [], {"slots": 1}

    @dataclasses.dataclass
    class Controller:
        slot_count: int = 7
        call_count = 0

        def set_target(self):
            Controller.call_count += 1
            target["slots"] = self.slot_count

    class Config:
        def __init__(self, **values):
            self.values = values

        def __getattr__(self, name):
            return self.values[name]

    config = Config(delay=1)

    @alansim.process
    def control_slots(env, network):
        yield env.timeout(config.delay)
        Controller().set_target()
        observations.append((target["slots"], Controller.call_count))

    for _ in range(2):
        alansim.run("small.yaml", set={"processes": ["control_slots"], "epochs": 2})
    assert observations == [(7, 1)] * 2
    assert (target["slots"], Controller.call_count) == (1, 0)
