"""Small synthetic image data sets. Each class is a random pattern plus Gaussian noise."""

import zipfile

import numpy as np
from PIL import Image

SPLITS = {"train": range(6), "val": range(6, 9), "test": range(9, 12)}


def write_class_images(directory, seed, n_images=5):
    rng = np.random.default_rng(seed)
    pattern = np.kron(rng.uniform(0, 255, (4, 4, 3)), np.ones((4, 4, 1)))
    directory.mkdir(parents=True)
    for index in range(n_images):
        pixels = (pattern + rng.normal(0, 25, pattern.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(directory / f"{seed}-{index}.png")


def write_dataset_with_lists(root, image_subdirectory=".", list_subdirectory="."):
    (root / list_subdirectory).mkdir(parents=True, exist_ok=True)
    for split, classes in SPLITS.items():
        for index in classes:
            write_class_images(root / image_subdirectory / f"class{index:02}", index)
        (root / list_subdirectory / f"{split}.txt").write_text(
            "".join(f"class{i:02}\n" for i in classes)
        )
    return root


def write_dataset_with_split_directories(root, prefix=""):
    for split, classes in SPLITS.items():
        for index in classes:
            write_class_images(root / f"{prefix}{split}" / f"class{index:02}", index)
    return root


def write_mini_imagenet_layout(root):
    write_dataset_with_lists(root)
    (root / "images").mkdir()
    for split, classes in SPLITS.items():
        (root / f"{split}.txt").unlink()
        files = [file for i in classes for file in sorted((root / f"class{i:02}").iterdir())]
        rows = [f"{file.name},{file.parent.name}\r\n" for file in files]
        (root / f"{split}.csv").write_text("".join(["filename,label\r\n", *rows]))
        for file in files:
            file.rename(root / "images" / file.name)
    return root


def write_omniglot_layout(root, zipped):
    for part, alphabets in (("images_background", range(11)), ("images_evaluation", (11, 12))):
        for alphabet in alphabets:
            for character in (1, 2):
                directory = (
                    root / "extracted" / part / f"Alphabet{alphabet:02}" / f"character{character}"
                )
                write_class_images(directory, 2 * alphabet + character, n_images=3)
        with zipfile.ZipFile(root / f"{part}.zip", "w") as archive:
            archive.writestr(f"__MACOSX/{part}/a/b/._1.png", "not an image")
            for file in (root / "extracted" / part).rglob("*"):
                archive.write(file, file.relative_to(root / "extracted"))
    return root if zipped else root / "extracted"
