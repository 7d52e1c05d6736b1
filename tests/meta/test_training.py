import math

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from meta import synthetic_jobs

from learners.meta import TrainingError
from learners.meta.method_registry import METHODS
from learners.meta.methods import AnilMethod, FoMamlMethod, LaAnilMethod, MamlMethod, MloMamlMethod
from learners.meta.networks import MlpBackbone
from learners.meta.parallel import train
from learners.meta.training import Replica, extract_weights


@pytest.mark.parametrize("name", ["maml", "fomaml", "anil", "laanil", "mlo-maml"])
def test_training_reduces_the_loss_on_held_out_tasks(name):
    job = synthetic_jobs.make_job(
        METHODS[name](outer_rate=0.02, steps=2), MlpBackbone((6, 24)), iterations=40, batch=8
    )
    held_out = job.source.sample(np.random.default_rng(99), 200, slice(None))

    def compute_loss(weights):
        (outputs,) = job.method.predict(job.network, job.loss, weights, held_out, [2])
        return job.loss.compute_mean(outputs, held_out.query_targets)

    assert compute_loss(extract_weights(train(job))) < 0.9 * compute_loss(job.initialise_weights())


def test_laanil_step_matches_the_nadam_formula():
    job = synthetic_jobs.make_job(LaAnilMethod(weight_decay=0.01), iterations=1)
    initial = torch.cat([weight.flatten() for weight in job.initialise_weights().values()])
    gradient = Replica(job).compute_meta_gradient(0, True)[0] + 0.01 * initial
    # The first NAdam step (Dozat), with torch's momentum schedule. For Adam, `factor` would be 1.
    momentum_1, momentum_2 = (0.9 * (1 - 0.5 * 0.96 ** (0.004 * t)) for t in (1, 2))
    factor = 1 + momentum_2 * (1 - 0.9) / (1 - momentum_1 * momentum_2)
    expected = initial - 0.009 * factor * gradient / (gradient.abs() + 1e-8)
    trained = extract_weights(train(job))
    torch.testing.assert_close(
        torch.cat([trained[name].flatten() for name in job.initialise_weights()]), expected
    )


def test_step_weights_anneal_from_uniform_to_the_last_step():
    method = MloMamlMethod(steps=4)
    assert method.compute_step_weights(0) == pytest.approx(dict.fromkeys(range(5), 0.2))
    assert method.compute_step_weights(0.5) == pytest.approx(
        {0: 0.1, 1: 0.1, 2: 0.1, 3: 0.1, 4: 0.6}
    )
    assert (
        method.compute_step_weights(1)
        == MloMamlMethod(steps=4, anneal=0.3).compute_step_weights(0.3)
        == {4: 1}
    )


@pytest.mark.parametrize(
    "parameters",
    [{}, {"anneal": 0.5}, {"anneal": 0.3}, {"latest_switch": 1}, {"earliest_switch": 1}],
)
def test_second_order_multi_step_loss_runs_even_if_gradient_stays_above_sigma(parameters):
    job = synthetic_jobs.make_job(MloMamlMethod(sigma=0, **parameters))
    switch_iteration = train(job)["second_order_from"].item()
    assert 0 < switch_iteration < job.iterations
    assert (
        len(job.method.compute_step_weights(switch_iteration / job.iterations))
        == job.method.steps + 1
    )


@pytest.mark.parametrize(("sigma", "switch_iteration"), [(1e9, 3), (0, 9)])
def test_switch_to_second_order_is_within_its_bounds(sigma, switch_iteration):
    method = MloMamlMethod(sigma=sigma, earliest_switch=0.25, latest_switch=0.75)
    assert train(synthetic_jobs.make_job(method))["second_order_from"] == switch_iteration


def test_mlo_maml_equals_fomaml_until_gradient_is_below_sigma():
    results = list(
        Replica(synthetic_jobs.make_job(FoMamlMethod(), checkpoint_every=1)).run_iterations()
    )
    magnitudes = [result.checkpoint["gradient_size"].item() for result in results]
    switch_iteration = int(np.argmin(magnitudes[:-3])) + 1
    method = MloMamlMethod(
        sigma=magnitudes[switch_iteration - 1], anneal=0, earliest_switch=0, latest_switch=1
    )
    trained = train(synthetic_jobs.make_job(method))
    is_equal = trained["training_loss"] == results[-1].checkpoint["training_loss"]
    assert trained["second_order_from"] == switch_iteration
    assert is_equal[: switch_iteration + 1].all() and not is_equal[switch_iteration + 1 :].any()


@pytest.mark.parametrize("method", [LaAnilMethod(), MloMamlMethod(sigma=0)])
def test_resumed_training_is_bit_identical(method):
    job, results = synthetic_jobs.make_job(method, decay=True, checkpoint_every=4), []
    uninterrupted = train(job, on_iteration=results.append)
    checkpoints = [result.checkpoint for result in results if result.checkpoint]
    assert len(checkpoints) == 3
    for checkpoint in checkpoints:
        np.testing.assert_equal(train(job, start_checkpoint=checkpoint), uninterrupted)


def test_checkpoint_with_different_shapes_is_rejected():
    checkpoint = train(synthetic_jobs.make_job(AnilMethod(), iterations=1))
    with pytest.raises(TrainingError, match=r"head.weight has shape \(3, 7\), expected \(3, 9\)"):
        train(
            synthetic_jobs.make_job(AnilMethod(), MlpBackbone((6, 8, 9))),
            start_checkpoint=checkpoint,
        )


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (
            synthetic_jobs.make_job(MamlMethod(inner_rate=1e6), regression=True),
            "inner steps overshoot",
        ),
        (
            synthetic_jobs.make_job(AnilMethod(inner_rate=1e3), iterations=3),
            "loss grew from 1.1 .* Lower inner_rate",
        ),
        (synthetic_jobs.make_job(AnilMethod(outer_rate=1e3)), r"Lower outer_rate \(1000\)"),
        (
            synthetic_jobs.make_job(
                MamlMethod(), source=synthetic_jobs.ClusterTaskSource(scale=math.nan)
            ),
            "iteration 1: .* not finite",
        ),
    ],
)
def test_divergence_error_states_its_cause(job, cause):
    with pytest.raises(TrainingError, match=cause):
        train(job)


def test_training_restores_torch_thread_count_and_rng_state():
    initial = torch.get_num_threads(), torch.get_rng_state()
    train(synthetic_jobs.make_job(AnilMethod(), iterations=1))
    assert torch.get_num_threads() == initial[0]
    assert torch.equal(torch.get_rng_state(), initial[1])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_rejected():
    with pytest.raises(TrainingError, match="Use device=cpu"):
        train(synthetic_jobs.make_job(MamlMethod(), device="cuda"), n_workers=2)
