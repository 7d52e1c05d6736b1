"""Tests of every method and fast path against a per-task loop and finite differences."""

import pytest

pytest.importorskip("torch")

import torch
from meta import synthetic_jobs
from torch.nn import functional

from learners.meta.inner_loop import InnerLoop
from learners.meta.method_registry import METHODS
from learners.meta.methods import MamlMethod
from learners.meta.networks import MlpBackbone
from learners.meta.training import Replica

BACKBONES = {
    "mlp": MlpBackbone((6, 8, 7)),
    "shallow": MlpBackbone((6, 5)),
    "normalised": synthetic_jobs.BatchNormBackbone(),
}
# Expected weights at 25% of training, when early steps have 3/4 of their initial weight of 1/4.
STEP_WEIGHTS = {"mlo-maml": [3 / 16, 3 / 16, 3 / 16, 7 / 16], "pretrained": [1, 0, 0, 0]}
QUARTER_ITERATION = 3
GRADIENT_BASED_METHODS = [
    name for name, method in METHODS.items() if issubclass(method, MamlMethod)
]


def make_perturbed_replica(job):
    """Return a replica with noise added to its weights, since a zero head would mask errors."""
    replica, generator = Replica(job), torch.Generator().manual_seed(0)
    for weight in replica.weights.values():
        weight.detach().add_(torch.randn(weight.shape, generator=generator), alpha=0.2)
    return replica


def compute_reference_loss(job, weights, support, rows, targets):
    if isinstance(job.network.backbone, MlpBackbone):
        for weight, bias in job.network.backbone.layer_names:
            rows = functional.linear(rows, weights[weight], weights[bias]).relu()
    else:
        _, (rows,) = job.network.backbone.embed(weights, support[None], rows[None])
    outputs = functional.linear(rows, weights["head.weight"], weights["head.bias"])
    if job.source.regression:
        return ((outputs - targets) ** 4).sum(1).mean() / 20
    return functional.cross_entropy(outputs, targets)


def compute_reference_objective(name, job, weights, second_order):
    """Evaluate the papers' equations directly, one task at a time."""
    adapted_keys = [key for key in weights if key.startswith("head" if "anil" in name else "")]
    adapted_keys = [key for key in adapted_keys if not key.startswith("rate.")]
    (tasks,) = job.sample_tasks(QUARTER_ITERATION, slice(None))
    total = 0
    for support, support_targets, query, query_targets in zip(*tasks, strict=True):
        task_weights = dict(weights)
        for step_weight in STEP_WEIGHTS.get(name, [0, 0, 0, 1]):
            total += step_weight * compute_reference_loss(
                job, task_weights, support, query, query_targets
            )
            loss = compute_reference_loss(job, task_weights, support, support, support_targets)
            gradients = torch.autograd.grad(
                loss,
                [task_weights[key] for key in adapted_keys],
                create_graph=second_order,
                retain_graph=True,
            )
            for key, gradient in zip(adapted_keys, gradients, strict=True):
                task_weights[key] = (
                    task_weights[key] - weights.get(f"rate.{key}", job.method.inner_rate) * gradient
                )
    return total / job.batch


@pytest.mark.parametrize("second_order", [False, True])
@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("name", GRADIENT_BASED_METHODS)
def test_meta_gradient_matches_per_task_loop(name, backbone, regression, second_order):
    job = synthetic_jobs.make_job(METHODS[name](steps=3), BACKBONES[backbone], regression, batch=2)
    replica = make_perturbed_replica(job)
    objective = compute_reference_objective(name, job, replica.weights, second_order)
    expected = torch.autograd.grad(objective, list(replica.weights.values()))
    gradient, _ = replica.compute_meta_gradient(QUARTER_ITERATION, second_order)
    torch.testing.assert_close(
        gradient, torch.cat([tensor.flatten() for tensor in expected]), rtol=1e-10, atol=1e-12
    )


@pytest.mark.parametrize("backbone", ["mlp", "normalised"])
@pytest.mark.parametrize("name", ["maml", "anil", "laanil", "mlo-maml", "meta-sgd"])
def test_only_second_order_gradient_matches_finite_differences(name, backbone):
    job = synthetic_jobs.make_job(METHODS[name](steps=3), BACKBONES[backbone], batch=2)
    replica = make_perturbed_replica(job)
    generator = torch.Generator().manual_seed(1)
    perturbation = {
        key: 1e-6 * torch.randn(weight.shape, generator=generator)
        for key, weight in replica.weights.items()
    }
    loss_plus, loss_minus = (
        compute_reference_objective(
            name,
            job,
            {key: weight + sign * perturbation[key] for key, weight in replica.weights.items()},
            False,
        )
        for sign in (1, -1)
    )
    direction = torch.cat([tensor.flatten() for tensor in perturbation.values()]).double()
    expected = (loss_plus - loss_minus).item() / 2
    first_order_slope, second_order_slope = (
        float(replica.compute_meta_gradient(QUARTER_ITERATION, second_order)[0] @ direction)
        for second_order in (False, True)
    )
    assert second_order_slope == pytest.approx(expected, rel=1e-6, abs=0)
    assert first_order_slope != pytest.approx(expected, rel=1e-3, abs=0)


@pytest.mark.parametrize("name", ["maml", "anil"])
def test_generic_path_matches_fast_path(name):
    job = synthetic_jobs.make_job(METHODS[name]())
    weights, (tasks,) = make_perturbed_replica(job).weights, job.sample_tasks(0, slice(None))
    loop = InnerLoop(job.network, job.loss, [0, 2, 5], second_order=False)
    generic = list(loop.predict_generic(weights, tasks, job.method.get_inner_rates(weights)))
    fast = job.method.predict(job.network, job.loss, weights, tasks, [0, 2, 5])
    torch.testing.assert_close(fast, generic, rtol=1e-10, atol=1e-12)


def test_chunking_does_not_change_the_gradient():
    unchunked, chunked = (
        make_perturbed_replica(
            synthetic_jobs.make_job(MamlMethod(), chunk_size=chunk_size)
        ).compute_meta_gradient(0, True)
        for chunk_size in (None, 2)
    )
    torch.testing.assert_close(chunked, unchunked, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("name", ["maml", "anil"])
def test_prediction_is_independent_of_other_queries(name):
    job = synthetic_jobs.make_job(METHODS[name](), synthetic_jobs.BatchNormBackbone())
    weights, (tasks,) = make_perturbed_replica(job).weights, job.sample_tasks(0, slice(None))
    (batched,) = job.method.predict(job.network, job.loss, weights, tasks, [5])
    single_query = tasks._replace(query=tasks.query[:, :1], query_targets=None)
    (unbatched,) = job.method.predict(job.network, job.loss, weights, single_query, [5])
    torch.testing.assert_close(unbatched, batched[:, :1])
