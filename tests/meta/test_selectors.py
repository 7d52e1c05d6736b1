import subprocess
import sys

import numpy as np
import pytest

from alansim.simulation.loading import load
from alansim.simulation.simulation import Simulation
from learners import Problem, Sees, checks, registry
from learners.parameters import LearnerSpecError

LEARNER_NAMES = ["laanil", "mlo-maml", "maml", "fomaml", "anil", "pretrained"]
LEARNER_NAMES += ["meta-sgd", "protonet", "matching-net", "siamese"]
SMALL_PARAMETERS = {"iterations": 6, "batch": 2, "width": 32}


def make_spec(name, **parameters):
    pytest.importorskip("torch")
    return registry.find(name).with_parameters(SMALL_PARAMETERS | parameters)


def make_simulation(scenario="mixed", changes=None, sees=Sees.LABELS):
    """Return a simulation that offers each epoch's requests as one batch."""
    defaults = {"epochs": 18, "decide_every": load(scenario).settings.epoch_length}
    return Simulation(load(scenario, defaults | (changes or {})), sees, seed=1001)


def prepare_state(spec, problem, seed=1):
    return spec.prepare(problem, np.random.default_rng(seed))


def run_learner(spec, simulation):
    learner = spec.create_learner(
        simulation.problem, np.random.default_rng(0), prepare_state(spec, simulation.problem)
    )
    choices = []
    while not simulation.done:
        choices.append(learner.select(simulation.offer()))
        if feedback := simulation.step(choices[-1]):
            learner.update(feedback)
    return learner, np.array(choices)


def test_learners_import_without_torch_and_report_install_command():
    code = (
        "import sys; sys.modules['torch'] = None\n"
        "from learners.meta.selectors import LaAnil; print(LaAnil.get_unavailable_reason())"
    )
    stdout = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert 'pip install ".[meta]"' in stdout


@pytest.mark.parametrize("name", LEARNER_NAMES)
def test_learner_adapts_to_a_criterion_change_within_one_window(name):
    criteria = [{"weights": {"bandwidth": 1}}, {"from_epoch": 9, "weights": {"long_execution": 1}}]
    simulation = make_simulation("criteria-switch", {"feedback.criteria": criteria, "epochs": 15})
    _, choices = run_learner(make_spec(name), simulation)
    assert {simulation.scenario.types[i] for i in choices[7]} == {"tcp-bridge"}
    assert {simulation.scenario.types[i] for i in choices[-1]} == {"video-recode"}


@pytest.mark.parametrize("name", LEARNER_NAMES)
def test_learner_passes_the_learner_checks(name):
    results = checks.check(make_spec(name))
    assert {result.name for result in results if result.status != "passed"} <= {"diagnostics"}


@pytest.mark.parametrize("name", ["laanil", "mlo-maml"])
def test_short_meta_training_distinguishes_the_four_request_classes(name):
    _, choices = run_learner(make_spec(name, iterations=50, batch=4), make_simulation())
    oracle = make_simulation(sees=Sees.EVERYTHING)
    optimal_choices = []
    while not oracle.done:
        optimal_choices.append(oracle.offer().expected_rewards.argmax(axis=1))
        oracle.step(optimal_choices[-1])
    assert (choices == optimal_choices)[6:].mean() > 0.9


def test_restored_learner_makes_the_same_choices_for_any_batch_size():
    spec, simulation = make_spec("mlo-maml", window=12), make_simulation()
    learner, _ = run_learner(spec, simulation)
    state = learner.state()
    assert len(state["labels"]) == 12
    restored = spec.create_learner(simulation.problem, np.random.default_rng(5), state)
    new_simulation = make_simulation()
    batched, unbatched = learner.select(new_simulation.offer()), []
    for _ in batched:
        unbatched.append(restored.select(new_simulation.offer(1)))
        new_simulation.step(unbatched[-1])
    np.testing.assert_array_equal(np.concatenate(unbatched), batched)


def test_cache_key_includes_seed_parameters_and_tasks(cache_directory, capsys):
    problem = make_simulation().problem
    baseline = prepare_state(make_spec("laanil"), problem)
    assert baseline["training_loss"].shape == (6,)
    captured = capsys.readouterr()
    assert "Meta-training laanil" in captured.err and not captured.out

    np.testing.assert_equal(prepare_state(make_spec("laanil"), make_simulation().problem), baseline)
    assert not capsys.readouterr().err

    changes = {"window": 9, "steps": 2, "weight_decay": 0.1, "width": 8, "batch": 3}
    variants = [
        prepare_state(make_spec("laanil", **{key: value}), problem)
        for key, value in changes.items()
    ]
    variants.append(prepare_state(make_spec("laanil"), problem, seed=2))
    variants.append(prepare_state(make_spec("laanil"), make_simulation("continuous").problem))
    assert len({state["training_loss"].tobytes() for state in [baseline, *variants]}) == 8
    assert len(list(cache_directory.glob("*.safetensors"))) == 8


def test_diverged_training_raises_and_is_not_cached(cache_directory):
    with pytest.raises(LearnerSpecError, match=r"maml: meta-training diverged.*inner_rate"):
        prepare_state(make_spec("maml", inner_rate=1e4), make_simulation().problem)
    assert not cache_directory.exists()


def test_weights_for_another_problem_are_rejected():
    state = prepare_state(make_spec("anil"), make_simulation().problem)
    with pytest.raises(LearnerSpecError, match=r"head.bias has shape \(8,\), expected \(10,\)"):
        make_spec("anil").create_learner(
            make_simulation("criteria-switch").problem, np.random.default_rng(0), state
        )


def test_problem_without_practice_tasks_is_rejected():
    with pytest.raises(LearnerSpecError, match="needs practice tasks"):
        prepare_state(make_spec("anil"), Problem(3, 25))
