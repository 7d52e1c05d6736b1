import multiprocessing
import os
import tempfile

import numpy as np
import pytest

pytest.importorskip("torch")

from meta import synthetic_jobs

from learners.meta import TrainingError
from learners.meta.methods import AnilMethod, MloMamlMethod
from learners.meta.networks import MlpBackbone, NeuralNetwork
from learners.meta.parallel import choose_worker_count, train


@pytest.fixture(autouse=True)
def check_for_leaks(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield
    assert not multiprocessing.active_children()
    assert not list(tmp_path.glob("alansim-*"))


def test_two_workers_match_one_and_stop_on_keyboard_interrupt():
    # Five tasks split unevenly, and training passes the switch to second order.
    job = synthetic_jobs.make_job(
        MloMamlMethod(sigma=0, latest_switch=0.00005), iterations=100_000, checkpoint_every=10
    )
    checkpoints = []

    def interrupt_at_checkpoint(result):
        if result.checkpoint:
            checkpoints.append(result.checkpoint)
            raise KeyboardInterrupt

    for n_workers in (1, 2):
        with pytest.raises(KeyboardInterrupt):
            train(job, n_workers, on_iteration=interrupt_at_checkpoint)
    serial, parallel = checkpoints
    assert serial["second_order_from"] == 5
    # Adam's first moments are linear in the gradients, so they would expose a scaling error.
    assert "optimiser/head.weight/exp_avg" in serial
    for name in serial:
        np.testing.assert_allclose(
            parallel[name], serial[name], rtol=1e-8, atol=1e-12, err_msg=name
        )


def test_workers_resume_from_a_checkpoint():
    job, results = synthetic_jobs.make_job(AnilMethod(), checkpoint_every=6), []
    serial = train(job, on_iteration=results.append)
    parallel = train(job, 2, start_checkpoint=results[5].checkpoint)
    np.testing.assert_allclose(parallel["training_loss"], serial["training_loss"], rtol=1e-9)


@pytest.mark.parametrize(
    ("killed", "message"),
    [(True, "worker 2 was killed by signal 9"), (False, "(?s)worker 2.*an unreadable task")],
)
def test_worker_failure_raises_with_its_cause(killed, message):
    with pytest.raises(TrainingError, match=message):
        train(
            synthetic_jobs.make_job(
                AnilMethod(), source=synthetic_jobs.FailingTaskSource(killed=killed)
            ),
            2,
        )


def test_more_workers_than_tasks_are_rejected():
    with pytest.raises(TrainingError, match=r"workers must be between 1 and batch \(5\), got 6"):
        train(synthetic_jobs.make_job(AnilMethod()), 6)


def test_auto_uses_several_workers_only_for_large_jobs_outside_a_pool(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2}, raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 3)
    small, large = (NeuralNetwork(MlpBackbone((25, width, width)), 8) for width in (64, 1024))
    assert choose_worker_count(small, 16, 30, 2000, "cpu") == 1
    assert choose_worker_count(large, 16, 30, 2000, "cpu") == 3
    assert choose_worker_count(large, 16, 30, 10, "cpu") == 1
    assert choose_worker_count(large, 16, 30, 2000, "cuda") == 1
    monkeypatch.setattr(multiprocessing, "parent_process", object)
    assert choose_worker_count(large, 16, 30, 2000, "cpu") == 1
