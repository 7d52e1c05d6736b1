"""Tests of the image backbones against unoptimised reference implementations."""

import pytest

pytest.importorskip("torch")

import torch
from torch.nn import functional

from learners.meta.convnets import CONVNETS, Cnn4
from learners.meta.inner_loop import InnerLoop
from learners.meta.losses import CrossEntropyLoss
from learners.meta.method_registry import METHODS, make_method
from learners.meta.networks import NeuralNetwork
from learners.meta.tasks import TaskBatch

N_SUPPORT = 4


def perturb_weights(weights):
    """Add noise to `weights`. Some gains become negative, which tests the early pooling."""
    generator = torch.Generator().manual_seed(0)
    return {
        name: (
            weight.double()
            + torch.randn(weight.shape, generator=generator) * (1.5 if "gain" in name else 0.05)
        ).requires_grad_()
        for name, weight in weights.items()
    }


def make_images(channels, size, n_rows=7):
    generator = torch.Generator().manual_seed(1)
    return (
        torch.randn(2, n_rows, channels, size, size, generator=generator, dtype=torch.float64) + 1
    )


def compute_reference_features(name, weights, maps):
    def apply_unit(unit_name, maps):
        kernel, gain, bias = (
            weights[f"{unit_name}.{suffix}"] for suffix in ("kernel", "gain", "bias")
        )
        maps = functional.conv2d(maps, kernel, padding="same")
        variance, mean = torch.var_mean(maps[:N_SUPPORT], (0, 2, 3), correction=0, keepdim=True)
        return (maps - mean) / (variance + 1e-5).sqrt() * gain[:, None, None] + bias[:, None, None]

    if name == "resnet12":
        for block in (f"block{i}" for i in (1, 2, 3, 4)):
            hidden = functional.leaky_relu(apply_unit(f"{block}.conv1", maps), 0.1)
            hidden = functional.leaky_relu(apply_unit(f"{block}.conv2", hidden), 0.1)
            total = apply_unit(f"{block}.conv3", hidden) + apply_unit(f"{block}.shortcut", maps)
            maps = functional.max_pool2d(functional.leaky_relu(total, 0.1), 2)
        return maps.mean((2, 3))
    for i, pooled in enumerate({"cnn4": [1, 1, 1, 1], "vgg": [1, 1, 0, 1, 0, 1, 0, 0]}[name], 1):
        maps = functional.max_pool2d(apply_unit(f"conv{i}", maps).relu(), 1 + pooled)
    return maps.permute(0, 2, 3, 1).flatten(1) if name == "cnn4" else maps.mean((2, 3))


@pytest.mark.parametrize(
    ("name", "channels", "size", "width"),
    [("cnn4", 1, 28, 10), ("cnn4", 3, 33, 28), ("vgg", 3, 17, 2), ("resnet12", 3, 16, 4)],
)
def test_features_and_gradients_match_reference(name, channels, size, width):
    backbone, inputs = CONVNETS[name](channels, size, width), make_images(channels, size)
    weights = perturb_weights(backbone.initialise_weights(torch.Generator().manual_seed(0)))
    assert any((weight < 0).any() for name, weight in weights.items() if "gain" in name)
    actual = torch.cat(backbone.embed(weights, *inputs.tensor_split([N_SUPPORT], 1)), 1)
    expected = torch.stack([compute_reference_features(name, weights, task) for task in inputs])
    assert actual.shape == (2, 7, backbone.n_features)
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-10)
    gradients = (
        torch.autograd.grad(features.sin().sum(), [*weights.values()])
        for features in (actual, expected)
    )
    torch.testing.assert_close(*gradients, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "channels", "size", "width"),
    [("cnn4", 1, 28, 10), ("cnn4", 3, 33, 28), ("vgg", 3, 17, 2), ("resnet12", 3, 16, 4)],
)
def test_per_task_weights_match_reference_to_second_order(name, channels, size, width):
    backbone, inputs = CONVNETS[name](channels, size, width), make_images(channels, size)
    initial_weights = [
        perturb_weights(backbone.initialise_weights(torch.Generator().manual_seed(seed)))
        for seed in (0, 1)
    ]
    stacked = {
        key: torch.stack([initial_weights[0][key], -2 * initial_weights[1][key]])
        for key in initial_weights[0]
    }
    task_weights = [{key: weight[task] for key, weight in stacked.items()} for task in (0, 1)]

    def compute_derivatives(features):
        gradients = torch.autograd.grad(
            features.sin().sum(), [*stacked.values()], create_graph=True
        )
        squared_norm = sum(gradient.square().sum() for gradient in gradients)
        return (
            features,
            gradients,
            torch.autograd.grad(squared_norm, [*stacked.values()], retain_graph=True),
        )

    actual = backbone.embed_per_task(stacked, inputs, N_SUPPORT)
    expected = torch.stack(
        [compute_reference_features(name, *task) for task in zip(task_weights, inputs, strict=True)]
    )
    torch.testing.assert_close(*map(compute_derivatives, (actual, expected)), rtol=1e-6, atol=1e-7)


def test_standard_backbones_have_published_sizes():
    def count_kernel_weights(backbone):
        return sum(unit.n_in * unit.n_out * unit.kernel_size**2 for unit in backbone.iter_units())

    assert (Cnn4(1, 28).n_features, Cnn4(3, 32).n_features, Cnn4(3, 84, 32).n_features) == (
        (64, 256, 800)
    )
    assert count_kernel_weights(Cnn4(1, 28)) == 9 * 64 + 3 * 9 * 64 * 64
    assert round(count_kernel_weights(CONVNETS["vgg"](3, 32)) / 1e6, 1) == 9.2
    assert round(count_kernel_weights(CONVNETS["resnet12"](3, 84)) / 1e6, 1) == 8.0


def make_episode(name):
    method, network = make_method(name, {"steps": 2}), NeuralNetwork(Cnn4(1, 16, 10), 2)
    inputs, targets = make_images(1, 16), torch.arange(7).repeat(2, 1) % 2
    tasks = TaskBatch(inputs[:, :4], targets[:, :4], inputs[:, 4:], targets[:, 4:])
    weights = perturb_weights(method.initialise_weights(network, torch.Generator().manual_seed(0)))
    return method, network, weights, tasks


@pytest.mark.parametrize("name", ["laanil", "mlo-maml", "meta-sgd", "protonet", "siamese"])
def test_cnn4_meta_gradient_matches_finite_differences(name):
    method, network, weights, tasks = make_episode(name)
    step_weights = method.compute_step_weights(0.1)
    loop = InnerLoop(network, CrossEntropyLoss(), step_weights, second_order=True)
    generator = torch.Generator().manual_seed(2)
    perturbation = {
        key: 1e-8 * torch.randn(weight.shape, generator=generator).double()
        for key, weight in weights.items()
    }
    loss, loss_plus, loss_minus = (
        method.compute_objective(
            loop,
            {key: weight + sign * perturbation[key] for key, weight in weights.items()},
            tasks,
            step_weights,
        )[0]
        for sign in (0, 1, -1)
    )
    gradients = torch.autograd.grad(loss, [*weights.values()])
    directional_derivative = sum(
        (gradient * delta).sum()
        for gradient, delta in zip(gradients, perturbation.values(), strict=True)
    )
    assert directional_derivative.item() == pytest.approx(
        (loss_plus - loss_minus).item() / 2, rel=1e-5, abs=0
    )


@pytest.mark.parametrize("name", METHODS)
def test_image_prediction_is_independent_of_other_queries(name):
    method, network, weights, tasks = make_episode(name)
    altered_query = tasks.query.clone()
    altered_query[:, 1:] *= -9
    steps = [method.last_step]
    batched, with_altered_query, unbatched = (
        method.predict(network, CrossEntropyLoss(), weights, modified_tasks, steps)[0][:, 0]
        for query in (tasks.query, altered_query, tasks.query[:, :1])
        for modified_tasks in [tasks._replace(query=query, query_targets=None)]
    )
    torch.testing.assert_close(
        (with_altered_query, unbatched), (batched, batched), rtol=1e-10, atol=1e-10
    )
