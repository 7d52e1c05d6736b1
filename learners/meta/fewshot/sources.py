"""Task sources: sine regression, and N-way K-shot image classification."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from learners.meta import SetupError
from learners.meta.fewshot.pixels import PixelStore, load_decoded_images
from learners.meta.fewshot.settings import SINE, FewShotSettings
from learners.meta.fewshot.splits import FilesByClass, find_splits
from learners.meta.tasks import TaskBatch, TaskSource

MAX_ABS_INPUT, MIN_AMPLITUDE, TEST_QUERY_COUNT = 5.0, 0.1, 100
MAX_ROTATION, MAX_SCALE_FACTOR, MAX_SHIFT = math.radians(15), 1.15, 0.075
NORMALISATION_SAMPLE_SIZE = 1000


class SplitSources(NamedTuple):
    by_split: dict[str, TaskSource]
    fingerprint: str
    """A hash of the images, which prevents resuming on different data."""
    classes: dict[str, list[str]]


@dataclass(frozen=True)
class SineTaskSource:
    """y = a sin(x + b), with a from 0.1 to `amplitude`, b from 0 to π and x from −5 to 5."""

    amplitude: float
    shots: int
    queries: int

    def sample(self, rng: np.random.Generator, n_tasks: int, task_slice: slice) -> TaskBatch:
        amplitudes = rng.uniform(MIN_AMPLITUDE, self.amplitude, (n_tasks, 1, 1))[task_slice]
        phases = rng.uniform(0, np.pi, (n_tasks, 1, 1))[task_slice]
        inputs = [
            rng.uniform(-MAX_ABS_INPUT, MAX_ABS_INPUT, (n_tasks, n, 1))
            for n in (self.shots, self.queries)
        ]
        arrays = (
            array
            for x in inputs
            for array in (x[task_slice], amplitudes * np.sin(x[task_slice] + phases))
        )
        return TaskBatch._make(torch.tensor(array, dtype=torch.float32) for array in arrays)


@dataclass(frozen=True, kw_only=True)
class EpisodeTaskSource:
    """Samples `ways` classes in random order, with `shots` + `queries` distinct images of each."""

    pixels: PixelStore
    classes: tuple[range, ...]
    """The indices of each class's images in `pixels`."""
    ways: int
    shots: int
    queries: int
    mean: NDArray[np.float32]
    std: NDArray[np.float32]
    augment: tuple[str, ...]
    flatten: bool

    def sample(self, rng: np.random.Generator, n_tasks: int, task_slice: slice) -> TaskBatch:
        seeds = rng.integers(2**63, size=n_tasks)[task_slice]
        images = torch.stack([self._sample_images(np.random.default_rng(seed)) for seed in seeds])
        inputs = images.flatten(2) if self.flatten else images.permute(0, 1, 4, 2, 3)
        targets = torch.arange(self.ways).repeat(len(seeds), self.shots + self.queries)
        return TaskBatch.from_rows(inputs, targets, self.ways * self.shots)

    def _sample_images(self, rng: np.random.Generator) -> Tensor:
        """Return rows × height × width × channels, with the classes interleaved."""
        classes = [self.classes[i] for i in rng.choice(len(self.classes), self.ways, replace=False)]
        images_per_class = self.shots + self.queries
        rows = [
            class_rows.start + rng.choice(len(class_rows), images_per_class, replace=False)
            for class_rows in classes
        ]
        images = torch.from_numpy((self.pixels[np.ravel(rows, "F")] - self.mean) / self.std)
        return self._augment_images(rng, images) if self.augment else images

    def _augment_images(self, rng: np.random.Generator, images: Tensor) -> Tensor:
        n_images = len(images)

        def sample_uniform(augmentation: str, bound: float) -> NDArray[np.float64]:
            return rng.uniform(-bound, bound, n_images) * (augmentation in self.augment)

        # A 90° rotation defines a new class, so it is shared by all images of a class in a task.
        turns = np.resize(rng.integers(4, size=self.ways), n_images) * ("turn" in self.augment)
        angle = turns * np.pi / 2 + sample_uniform("rotate", MAX_ROTATION)
        scale = MAX_SCALE_FACTOR ** sample_uniform("scale", 1)
        mirror = np.where(sample_uniform("flip", 1) < 0, -1, 1)
        cos, sin = scale * np.cos(angle), scale * np.sin(angle)
        # Grid coordinates span [−1, 1], hence the factor of 2.
        shift_x, shift_y = (sample_uniform("shift", 2 * MAX_SHIFT) for _ in "xy")
        matrices = np.array(
            [[mirror * cos, -sin, shift_x], [mirror * sin, cos, shift_y]], np.float32
        )
        maps = images.permute(0, 3, 1, 2)
        grid = functional.affine_grid(
            torch.from_numpy(matrices).permute(2, 0, 1), [*maps.shape], align_corners=False
        )
        transformed = functional.grid_sample(maps, grid, padding_mode="border", align_corners=False)
        return transformed.permute(0, 2, 3, 1)


def open_sources(settings: FewShotSettings) -> SplitSources:
    """Open the `train`, `test` and optional `val` splits. Only `train` is augmented."""
    if settings.data != SINE:
        return _open_image_sources(settings)
    assert settings.amplitude
    train = SineTaskSource(settings.amplitude, settings.shots, settings.queries)
    test = SineTaskSource(settings.amplitude, settings.shots, TEST_QUERY_COUNT)
    validation = {"val": test} if settings.validation_tasks else {}
    return SplitSources({"train": train, "test": test, **validation}, SINE, {})


def _open_image_sources(settings: FewShotSettings) -> SplitSources:
    assert settings.ways and settings.size and settings.channels
    lists_directory = Path(settings.lists) if settings.lists else None
    splits = find_splits(Path(settings.data), lists_directory, settings.split == "random")
    used_splits = [
        "train",
        *(["val"] if splits["val"] and settings.validation_tasks else []),
        "test",
    ]
    for split in used_splits:
        _check_split_size(settings, split, splits[split])

    # Sort by class name, so that the cache key does not depend on the split.
    classes = dict(sorted((splits["train"] | splits["val"] | splits["test"]).items()))
    files = [file for class_files in classes.values() for file in class_files]
    pixels = load_decoded_images(files, settings.size, settings.channels)
    boundaries = itertools.pairwise(itertools.accumulate(map(len, classes.values()), initial=0))
    rows_by_class = dict(zip(classes, itertools.starmap(range, boundaries), strict=True))

    training_indices = np.concatenate([rows_by_class[name] for name in splits["train"]])
    sample = pixels[training_indices[:: 1 + len(training_indices) // NORMALISATION_SAMPLE_SIZE]]
    mean, std = sample.mean((0, 1, 2)), sample.std((0, 1, 2)).clip(1)
    by_split: dict[str, TaskSource] = {
        split: EpisodeTaskSource(
            pixels=pixels,
            classes=tuple(rows_by_class[name] for name in splits[split]),
            ways=settings.ways,
            shots=settings.shots,
            queries=settings.queries,
            mean=mean.astype(np.float32),
            std=std.astype(np.float32),
            augment=(settings.augment or ()) if split == "train" else (),
            flatten=settings.backbone == "mlp",
        )
        for split in used_splits
    }
    return SplitSources(
        by_split, pixels.digest, {split: [*names] for split, names in splits.items()}
    )


def _check_split_size(settings: FewShotSettings, split: str, classes: FilesByClass) -> None:
    assert settings.ways
    validation_hint = ", or skip validation with --validation-tasks 0" if split == "val" else ""
    if len(classes) < settings.ways:
        raise SetupError(
            f"{settings.data}: --ways {settings.ways} needs {settings.ways} classes, but the "
            f"{split} split has {len(classes)}. Lower --ways or add classes{validation_hint}."
        )
    required_count = settings.shots + settings.queries
    name = min(classes, key=lambda name: len(classes[name]))
    if len(classes[name]) < required_count:
        raise SetupError(
            f"{settings.data}: --shots {settings.shots} and --queries {settings.queries} need "
            f"{required_count} images of each class, but '{name}' ({split}) has "
            f"{len(classes[name])}. Lower them or add images{validation_hint}."
        )
