"""Tests of the gradient-based learners with `feedback=rewards`."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

import alansim
from alansim.errors import InputError
from learners import Metafile, Problem, Sees, checks, registry
from learners.meta.losses import HuberLoss
from learners.meta.methods import AnilMethod, MamlMethod
from learners.meta.networks import MlpBackbone, NeuralNetwork
from learners.meta.reward_model import RewardModel, describe_choices
from learners.testing import environment

SMALL_PARAMETERS = {"feedback": "rewards", "iterations": 6, "batch": 2, "width": 16}


def make_spec(name, **parameters):
    return registry.find(name).with_parameters(SMALL_PARAMETERS | parameters)


def make_reward_model(method, scale=1.0):
    network = NeuralNetwork(MlpBackbone((7, 8, 8)), 1)
    generator = torch.Generator().manual_seed(1)
    weights = {
        name: scale * torch.randn(weight.shape, generator=generator, dtype=torch.float64) / 3
        for name, weight in network.initialise_weights(generator).items()
    }
    checkpoint = {f"weights/{name}": weight.numpy() for name, weight in weights.items()}
    return RewardModel(method, network, checkpoint | {"descriptions": np.eye(3)}), weights


def make_observations(count=20):
    rng = np.random.default_rng(0)
    return (
        rng.integers(2, size=(count, 4), dtype=np.uint8),
        rng.integers(3, size=count),
        rng.random(count),
    )


@pytest.mark.parametrize("method", [MamlMethod(), AnilMethod()])
def test_adaptation_matches_sgd_on_a_torch_module(method):
    reward_model, weights = make_reward_model(method)
    bits, choices, rewards = make_observations()
    reward_model.adapt(bits, choices, rewards)

    nn = torch.nn
    reference = nn.Sequential(
        nn.Linear(7, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1)
    )
    reference.double().load_state_dict(
        dict(zip(reference.state_dict(), weights.values(), strict=True))
    )
    trainable = reference[-1] if isinstance(method, AnilMethod) else reference
    optimiser = torch.optim.SGD(trainable.parameters(), lr=0.1)
    inputs = torch.tensor(np.hstack([bits, np.eye(3)[choices]]))
    for _ in range(5):
        optimiser.zero_grad()
        nn.HuberLoss()(reference(inputs)[:, 0], torch.tensor(4 * rewards - 2)).backward()
        optimiser.step()
    expected = (reference(inputs)[:, 0].detach().numpy() + 2) / 4
    np.testing.assert_allclose(reward_model.predict_chosen(bits, choices), expected, atol=1e-6)
    np.testing.assert_allclose(
        reward_model.predict_all(bits)[np.arange(20), choices], expected, atol=1e-6
    )


def test_huber_gradient_matches_autograd():
    outputs, targets = torch.linspace(-3, 3, 12).view(2, 6, 1), torch.full((2, 6, 1), 0.3)
    gradient = torch.func.grad(HuberLoss().compute_sum)(outputs, targets)
    torch.testing.assert_close(HuberLoss().compute_gradient(outputs, targets), gradient)


def test_inner_rate_is_reduced_when_steps_overshoot():
    reward_model, _ = make_reward_model(MamlMethod(inner_rate=100.0))
    bits, choices, rewards = make_observations()
    initial_error = np.abs(reward_model.predict_chosen(bits, choices) - rewards).mean()
    reward_model.adapt(bits, choices, rewards)
    assert np.abs(reward_model.predict_chosen(bits, choices) - rewards).mean() < initial_error


def test_choice_descriptions_contain_property_ranks():
    metafiles = Metafile("a", 1e6), Metafile("b"), Metafile("c", 10.0)
    descriptions = describe_choices(Problem(3, 25, metafiles))
    np.testing.assert_array_equal(descriptions[:, :3], np.eye(3))
    np.testing.assert_allclose(descriptions[:, 3], [0, 2 / 3, -2 / 3])
    # Properties that are equal for all choices are omitted.
    assert descriptions.shape == (3, 4)


def test_choice_descriptions_encode_type_and_route():
    pairs = [(proxylet, route) for proxylet in "ab" for route in "xy"]
    metafiles = tuple(
        Metafile(f"{proxylet_name}@{route_name}", proxylet=proxylet_name, route=route_name)
        for proxylet_name, route_name in pairs
    )
    expected = [[1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1]]
    np.testing.assert_array_equal(describe_choices(Problem(4, 25, metafiles)), expected)


@pytest.mark.parametrize(
    "name", ["laanil", "mlo-maml", "maml", "fomaml", "anil", "meta-sgd", "pretrained"]
)
def test_reward_learner_passes_the_learner_checks(name):
    results = checks.check(make_spec(name, steps=2, reward_window=50))
    assert [result for result in results if result.status != "passed"] == []


def test_meta_training_improves_early_performance():
    learners = [make_spec("laanil", iterations=count, batch=4, width=64) for count in (1, 250)]
    scenario = alansim.load("continuous", set={"epochs": 2})
    epochs = alansim.compare(scenario, learners, seeds=3, first_seed=1001, jobs=1).epochs
    second_epoch = epochs[epochs["epoch"] == 2].groupby("learner")["performance"].mean()
    assert second_epoch[learners[1].name] > second_epoch[learners[0].name] + 0.05


def test_learner_recovers_from_a_criterion_change():
    criteria = [
        {"weights": {"long_execution": 1}},
        {"from_epoch": 13, "weights": {"short_execution": 1}},
    ]
    changes = {"feedback.criteria": criteria, "epochs": 24}
    scenario = alansim.load("criteria-switch", set=changes)
    learner_epochs, oracle_epochs = (
        alansim.run(scenario, learner).epochs for learner in (make_spec("laanil"), "oracle")
    )
    oracle_ratio = (learner_epochs["performance"] / oracle_epochs["performance"]).to_numpy()
    assert oracle_ratio[9:12].mean() > 0.9 > oracle_ratio[12] and oracle_ratio[-3:].mean() > 0.9
    assert learner_epochs["restarts"].iloc[-1] == 1


def test_saved_learner_keeps_its_feedback_level_and_runs_frozen(tmp_path):
    file, scenario = tmp_path / "saved.safetensors", alansim.load("mixed", set={"epochs": 15})
    trained = alansim.run(scenario, make_spec("mlo-maml"), save_learner=file)
    loaded = alansim.load(scenario, set={"saved_learner": {"file": str(file), "frozen": True}})
    frozen = alansim.run(loaded, "mlo-maml")
    assert list(frozen.summary["sees"]) == ["rewards"]
    first, *_, last = trained.epochs["performance"]
    assert frozen.epochs["performance"].mean() > 0.9 * last > 2 * first
    with pytest.raises(
        InputError, match=r"predict rewards, but feedback=labels\. Use feedback=rewards"
    ):
        alansim.run(loaded, "mlo-maml(feedback=labels)")


def test_weights_trained_on_labels_are_rejected():
    problem, rng = environment.build_problem(Sees.LABELS), np.random.default_rng(0)
    state = make_spec("anil", feedback="labels").prepare(problem, rng)
    with pytest.raises(
        ValueError, match=r"predict labels, but feedback=rewards\. Use feedback=labels"
    ):
        make_spec("anil").create_learner(problem, rng, state)


def test_learner_avoids_overloading_the_slot_with_the_slowest_type():
    # The offered load on the single slot is 2.0 with `best`, and 0.2 with `quick`.
    scenario = {
        "epochs": 30,
        "network": {"clients": ["edge"], "eeps": {"edge": {"slots": 1}}},
        "proxylets": {
            "best": {"execution_time": "200 ms", "quality": 0.9},
            "quick": {"execution_time": "20 ms", "quality": 0.7},
        },
        "workload": {"arrivals": {"poisson": "10/s"}, "requests": {"time_to_live": "2 s"}},
        "feedback": {"criteria": [{"weights": {"quality": 1}}]},
    }
    epochs = alansim.run(alansim.load(scenario), make_spec("laanil"), seed=1001).epochs
    assert epochs["performance"].iloc[10:].mean() > 0.7


@pytest.mark.parametrize("fault", ["loss", "slowdown"])
def test_best_route_is_chosen_under_loss_and_after_a_transient_slowdown(fault):
    link = {"ends": ["edge", "cloud"], "loss": 0.5 * (fault == "loss")}
    slowdown = [
        {"epoch": 20, "slow_down": {"proxylet": "large", "execution": 100}},
        {"epoch": 23, "slow_down": {"proxylet": "large"}},
    ]
    scenario_config = {
        "epochs": 100,
        "network": {
            "links": [link],
            "clients": ["edge"],
            "eeps": {"edge": {"slots": 32}, "cloud": {"slots": 32, "hardware": "fast"}},
            "routing": ["edge", "cloud"],
        },
        "proxylets": {
            "small": {"quality": 0.5, "execution_time": "2 ms"},
            "large": {
                "quality": 0.8,
                "execution_time": "10 ms",
                "hardware": {"fast": {"quality": 0.9}},
            },
        },
        "workload": {"arrivals": {"poisson": "50/s"}, "requests": {"time_to_live": "200 ms"}},
        "events": slowdown if fault == "slowdown" else [],
        "feedback": {"criteria": [{"weights": {"quality": 1}}]},
    }
    learner = "laanil(feedback=rewards, iterations=6, batch=2, width=16)"
    performance = alansim.run(alansim.load(scenario_config), learner).epochs["performance"]
    assert performance.iloc[-15:].mean() > {"loss": 0.77, "slowdown": 0.87}[fault]
