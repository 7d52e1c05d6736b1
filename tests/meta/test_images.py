"""Tests of image data sets: directory layouts, splits, decoding and task sampling."""

import io
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("PIL")

import torch
from meta import image_datasets
from PIL import Image

from learners.meta import SetupError
from learners.meta.fewshot import pixels
from learners.meta.fewshot.settings import resolve
from learners.meta.fewshot.sources import SineTaskSource, open_sources
from learners.meta.fewshot.splits import find_splits

OMNIGLOT_PATH = Path(__file__).parents[3] / "shared" / "data" / "omniglot"
CLASS_NAMES = {
    split: [f"class{i:02}" for i in indices] for split, indices in image_datasets.SPLITS.items()
}


@pytest.fixture
def dataset(tmp_path):
    return image_datasets.write_dataset_with_lists(tmp_path / "data set")


def open_small_sources(dataset, **overrides):
    return open_sources(
        resolve(dataset, **{"ways": 2, "shots": 2, "queries": 1, "size": 16} | overrides)
    )


def sample_tasks(source, n_tasks=6, task_slice=slice(None)):
    return source.sample(np.random.default_rng(0), n_tasks, task_slice)


def test_all_layouts_yield_the_same_classes_and_pixels(tmp_path, dataset):
    layouts = [
        image_datasets.write_dataset_with_lists(tmp_path / "cifar", "data", "splits/bertinetto"),
        image_datasets.write_dataset_with_lists(tmp_path / "cub", "images", "split"),
        image_datasets.write_dataset_with_split_directories(tmp_path / "cifar_fs", "meta-"),
        image_datasets.write_dataset_with_split_directories(tmp_path / "fc100"),
        image_datasets.write_mini_imagenet_layout(tmp_path / "mini"),
    ]
    for layout in layouts:
        assert open_small_sources(layout)[1:] == (
            open_small_sources(dataset).fingerprint,
            CLASS_NAMES,
        )


def test_zipped_and_extracted_omniglot_are_equal(tmp_path):
    zipped, extracted = (
        image_datasets.write_omniglot_layout(tmp_path / str(is_zipped), is_zipped)
        for is_zipped in (True, False)
    )
    expected, *others = (
        open_small_sources(path)[1:]
        for path in (zipped, zipped / "images_background.zip", extracted)
    )
    assert others == [expected, expected]
    alphabets = {
        split: {name[8:10] for name in class_names} for split, class_names in expected[1].items()
    }
    assert (len(alphabets["train"]), alphabets["val"], alphabets["test"]) == (
        10,
        {"09"},
        {"11", "12"},
    )
    (zipped / "images_evaluation.zip").write_text("truncated")
    with pytest.raises(SetupError, match=r"images_evaluation\.zip: the zip archive is corrupt"):
        open_small_sources(zipped)


@pytest.mark.skipif(not OMNIGLOT_PATH.exists(), reason="needs Omniglot")
@pytest.mark.parametrize(
    ("random_split", "train_count", "test_count"), [(True, 1150, 423), (False, None, 659)]
)
def test_omniglot_splits_are_disjoint(random_split, train_count, test_count):
    splits = find_splits(OMNIGLOT_PATH, None, random_split)
    names = [name for classes in splits.values() for name in classes]
    assert len(names) == len(set(names)) == 1623
    assert len(splits["test"]) == test_count and train_count in (None, len(splits["train"]))
    assert {len(files) for classes in splits.values() for files in classes.values()} == {20}


def test_hidden_files_and_list_formatting_are_ignored(dataset):
    original = open_small_sources(dataset).fingerprint
    for ignored_name in (
        ".DS_Store",
        "class00/.DS_Store",
        "class00/._0-0.png",
        "class01/Thumbs.db",
    ):
        (dataset / ignored_name).write_text("not an image")
    image_datasets.write_class_images(dataset / "class02" / ".ipynb_checkpoints", 99)
    (dataset / "class03" / "3-4.png").rename(dataset / "class03" / "3-4.PNG")
    (dataset / "test.txt").write_text("\ufeffclass11 \r\n\r\nclass09/\r\nclass10\r\nclass10")
    assert open_small_sources(dataset)[1:] == (original, CLASS_NAMES)


@pytest.mark.parametrize(
    ("mode", "colour", "options", "expected"),
    [
        ("L", 90, {}, [90] * 3),
        ("1", 1, {}, [255] * 3),
        ("I;16", 90 * 257, {}, [90] * 3),
        ("RGBA", (9, 9, 9, 0), {}, [255] * 3),
        ("RGBA", (0, 255, 0, 128), {}, [127, 255, 127]),
        ("LA", (90, 255), {}, [90] * 3),
        ("P", 0, {"transparency": 0}, [255] * 3),
        ("CMYK", (255, 0, 0, 0), {"format": "TIFF"}, [0, 255, 255]),
    ],
)
def test_images_of_any_mode_are_converted_to_rgb(mode, colour, options, expected):
    Image.new(mode, (30, 7), colour).save(file := io.BytesIO(), **{"format": "PNG"} | options)
    assert list(pixels.decode_image(file, 16, 3)) == expected * 256


def test_image_cache_is_rebuilt_only_if_stale_or_corrupt(dataset, cache_directory, monkeypatch):
    calls, decode_image = [], pixels.decode_image
    monkeypatch.setattr(
        pixels, "decode_image", lambda *args: calls.append(1) or decode_image(*args)
    )
    fingerprint = open_small_sources(dataset).fingerprint
    assert open_small_sources(dataset, split="random").fingerprint == fingerprint
    assert len(calls) == 60
    [entry] = cache_directory.iterdir()
    entry.write_bytes(bytes(100) + entry.read_bytes()[100:])
    assert open_small_sources(dataset).fingerprint == fingerprint and len(calls) == 120
    (dataset / "class00" / "0-0.png").write_bytes((dataset / "class01" / "1-0.png").read_bytes())
    assert open_small_sources(dataset).fingerprint != fingerprint


def make_file_writer(name, text):
    return lambda dataset: (dataset / name).write_text(text)


def truncate_image(dataset):
    file = dataset / "class07" / "7-1.png"
    file.write_bytes(file.read_bytes()[:200])


@pytest.mark.parametrize(
    ("modify_dataset", "overrides", "message"),
    [
        (
            make_file_writer("test.txt", "class09\nclass10\nclass02"),
            {},
            "'class02' is in both train and",
        ),
        (
            make_file_writer("val.txt", "class06\nclass7"),
            {},
            r"val.txt:2: .* Did you mean 'class07'",
        ),
        (make_file_writer("class04/4-2.png", "<html>"), {}, r"4-2.png: cannot read this image"),
        (truncate_image, {}, r"7-1.png: cannot read this image"),
        (lambda dataset: (dataset / "test.txt").unlink(), {}, "test.txt or test.csv is required"),
        (
            lambda dataset: [path.unlink() for path in dataset.glob("*.txt")],
            {},
            "12 classes.* --split random",
        ),
        (lambda dataset: None, {"ways": 4}, "--ways 4 needs 4 classes, but the val split has 3"),
        (
            lambda dataset: (dataset / "class10/10-0.png").unlink(),
            {"shots": 4},
            r"'class10' \(test\) has 4",
        ),
    ],
)
def test_invalid_dataset_raises_and_is_not_cached(
    dataset, cache_directory, modify_dataset, overrides, message
):
    modify_dataset(dataset)
    with pytest.raises(SetupError, match=message):
        open_small_sources(dataset, **overrides)
    assert not list(cache_directory.glob("*"))


def test_task_has_distinct_images_from_the_classes_of_its_split(dataset):
    for split, source in open_small_sources(dataset).by_split.items():
        all_images = (source.pixels[np.arange(60)] - source.mean) / source.std
        tasks = sample_tasks(source, 30)
        images = torch.cat([tasks.support, tasks.query], 1).permute(0, 1, 3, 4, 2).flatten(2)
        indices = torch.cdist(images, torch.tensor(all_images).flatten(1)[None]).argmin(2)
        targets = torch.cat([tasks.support_targets, tasks.query_targets], 1)
        for task_indices, labels in zip(indices.tolist(), targets.tolist(), strict=True):
            pairs = {(index // 5, label) for index, label in zip(task_indices, labels, strict=True)}
            assert len(set(task_indices)) == 6 and len(pairs) == len(dict(pairs)) == 2
        assert set((indices // 5).flatten().tolist()) == set(image_datasets.SPLITS[split])


def test_augmentation_applies_only_to_training_and_rotates_per_class(dataset):
    unaugmented, rotated, flipped = (
        open_small_sources(dataset, augment=augment).by_split
        for augment in ([], ["turn"], ["flip"])
    )
    torch.testing.assert_close(
        sample_tasks(rotated["test"]), sample_tasks(unaugmented["test"]), rtol=0, atol=0
    )
    original, augmented = (
        sample_tasks(by_split["train"], 12).support for by_split in (unaugmented, rotated)
    )
    differences = torch.stack(
        [(original.rot90(k, (3, 4)) - augmented).abs().amax((2, 3, 4)) for k in range(4)]
    )
    min_differences, turns = differences.min(0)
    assert min_differences.max() < 1e-4 and len(turns.unique()) == 4
    assert torch.equal(turns[:, :2], turns[:, 2:])
    augmented = sample_tasks(flipped["train"], 12).support
    unchanged, mirrored = (
        (candidate - augmented).abs().amax((2, 3, 4)) < 1e-4
        for candidate in (original, original.flip(4))
    )
    assert (unchanged ^ mirrored).all() and unchanged.any() and mirrored.any()


def test_task_is_independent_of_the_task_slice(dataset):
    episodes = open_small_sources(dataset, augment=["rotate", "scale", "shift"]).by_split["train"]
    for source in (episodes, SineTaskSource(5, 10, 10)):
        for full_batch, sliced_batch in zip(
            sample_tasks(source), sample_tasks(source, task_slice=slice(2, 5)), strict=True
        ):
            assert torch.equal(full_batch[2:5], sliced_batch)


def test_sine_targets_have_the_analytic_mean_square():
    tasks = sample_tasks(SineTaskSource(5, 10, 10), 4000)
    mean_square = (5**3 - 0.1**3) / (3 * 4.9) / 2
    assert tasks.query_targets.square().mean() == pytest.approx(mean_square, rel=0.04)
