"""Tests that compare GPU and CPU results. They are skipped without a GPU."""

import dataclasses

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("PIL")

import torch
from meta import image_datasets, synthetic_jobs

from learners.meta.fewshot.experiment import FewShotExperiment
from learners.meta.fewshot.folder import Folder
from learners.meta.fewshot.settings import resolve
from learners.meta.method_registry import METHODS, make_method
from learners.meta.methods import LaAnilMethod, MloMamlMethod
from learners.meta.parallel import train
from learners.meta.training import Replica, extract_weights

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SMALL_SETTINGS = {
    "ways": 3,
    "shots": 2,
    "queries": 2,
    "size": 16,
    "width": 32,
    "batch": 4,
    "workers": 1,
}
SMALL_SETTINGS |= {"iterations": 6, "checkpoint_every": 3, "test_tasks": 20, "validation_tasks": 2}


@pytest.fixture
def make_settings(tmp_path):
    image_datasets.write_dataset_with_lists(tmp_path / "data")
    return lambda **overrides: resolve(tmp_path / "data", **SMALL_SETTINGS | overrides)


@pytest.mark.parametrize(
    ("method", "n_workers"),
    [*((make_method(name, {}), 1) for name in METHODS), (LaAnilMethod(), 2), (MloMamlMethod(), 2)],
)
def test_resumed_gpu_training_matches_cpu(method, n_workers):
    job, results = synthetic_jobs.make_job(method, checkpoint_every=4), []
    cpu_result = train(job, on_iteration=results.append)
    gpu_result = train(
        dataclasses.replace(job, device="cuda"), n_workers, start_checkpoint=results[3].checkpoint
    )
    torch.testing.assert_close(
        extract_weights(gpu_result), extract_weights(cpu_result), rtol=1e-6, atol=1e-7
    )


@pytest.mark.parametrize("method", ["laanil", "mlo-maml"])
@pytest.mark.parametrize("backbone", ["cnn4", "vgg", "resnet12"])
def test_gpu_meta_gradient_on_images_matches_cpu(make_settings, method, backbone):
    job = FewShotExperiment(make_settings(method=method, backbone=backbone, width=10)).job
    # Use float64, because GPU convolutions round float32 inputs to TF32.
    tasks = job.source.sample(np.random.default_rng(0), job.batch, slice(None))
    tasks = tasks._replace(support=tasks.support.double(), query=tasks.query.double())
    job = dataclasses.replace(
        job, source=synthetic_jobs.FixedBatchSource(tasks), dtype=torch.float64
    )
    cpu_result, gpu_result = (
        Replica(dataclasses.replace(job, device=device)).compute_meta_gradient(0, True)[0].cpu()
        for device in ("cpu", "cuda")
    )
    assert cpu_result.count_nonzero() > len(cpu_result) / 2
    assert (gpu_result - cpu_result).norm() < 1e-8 * cpu_result.norm()


@pytest.mark.parametrize("method", ["laanil", "mlo-maml"])
def test_gpu_training_is_deterministic_and_resumes_exactly(make_settings, method):
    job, results = FewShotExperiment(make_settings(method=method, device="cuda")).job, []
    expected = extract_weights(train(job, on_iteration=results.append))
    for checkpoint in (None, results[2].checkpoint):
        torch.testing.assert_close(
            extract_weights(train(job, start_checkpoint=checkpoint)), expected, rtol=0, atol=0
        )


def test_gpu_checkpoint_has_the_same_score_on_cpu(make_settings, tmp_path):
    gpu_result = Folder.create(
        tmp_path / "out", make_settings(method="maml", device="cuda")
    ).finish()
    cpu_result = Folder.open(tmp_path / "out", device="cpu").test()
    assert cpu_result["mean"] == pytest.approx(gpu_result["mean"], abs=0.02)
