"""Assignment of image files to classes, and of classes to splits."""

import csv
import io
import zipfile
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from learners.meta import SetupError
from learners.parameters import format_suggestion

IMAGE_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
SPLIT_NAMES = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}
OMNIGLOT_PARTS = ("images_background", "images_evaluation")
# The (train, val) fractions of the classes, from the MLO-MAML paper and from mini-ImageNet.
OMNIGLOT_SPLIT_FRACTIONS, DEFAULT_SPLIT_FRACTIONS = (1150 / 1623, 50 / 1623), (0.64, 0.16)


class ImageFile(NamedTuple):
    path: Path
    member: str = ""
    """The member name if `path` is a zip archive, otherwise empty."""

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)


FilesByClass = dict[str, list[ImageFile]]
Splits = dict[str, FilesByClass]


def is_omniglot(data_path: Path) -> bool:
    return data_path.stem in OMNIGLOT_PARTS or any(
        _find_omniglot_part(data_path, part) for part in OMNIGLOT_PARTS
    )


def find_splits(data_path: Path, lists_directory: Path | None, random_split: bool) -> Splits:
    """Return the disjoint class sets of `train`, `val` (possibly empty) and `test`."""
    if not data_path.exists():
        raise SetupError(
            f"{data_path}: no such directory. DATA must be an image directory or sine."
        )
    if lists_directory and random_split:
        raise SetupError(f"--lists {lists_directory} and --split random are mutually exclusive.")
    try:
        if is_omniglot(data_path):
            return _find_omniglot_splits(
                data_path.parent if data_path.stem in OMNIGLOT_PARTS else data_path,
                lists_directory,
                random_split,
            )
        return _find_directory_splits(data_path, lists_directory, random_split)
    except OSError as error:
        raise SetupError(
            f"{error.filename or data_path}: cannot read the path ({error.strerror})."
        ) from None


def _find_omniglot_splits(
    directory: Path, lists_directory: Path | None, random_split: bool
) -> Splits:
    background, evaluation = (_find_characters(directory, part) for part in OMNIGLOT_PARTS)
    _check_disjoint(directory, dict(zip(OMNIGLOT_PARTS, (background, evaluation), strict=True)))
    if lists_directory:
        return _split_by_lists(lists_directory, directory, background | evaluation)
    if random_split:
        return _split_randomly(background | evaluation, OMNIGLOT_SPLIT_FRACTIONS)
    # Hold out every tenth alphabet, so that validation, like the test, uses unseen alphabets.
    held_out = sorted({name.split("/")[0] for name in background})[9::10]
    val = {name: files for name, files in background.items() if name.split("/")[0] in held_out}
    train = {name: files for name, files in background.items() if name not in val}
    return {"train": train, "val": val, "test": evaluation}


def _find_omniglot_part(directory: Path, part: str) -> Path | None:
    return next(
        (path for path in (directory / f"{part}.zip", directory / part) if path.exists()), None
    )


def _find_characters(directory: Path, part: str) -> FilesByClass:
    source = _find_omniglot_part(directory, part)
    if source is None:
        raise SetupError(
            f"{directory}: Omniglot's {part} is missing. Add {part}.zip or a {part} directory."
        )
    if source.is_dir():
        files = _find_images(source)
    else:
        try:
            with zipfile.ZipFile(source) as archive:
                members = [name for name in archive.namelist() if _is_image(PurePosixPath(name))]
        except zipfile.BadZipFile:
            raise SetupError(f"{source}: the zip archive is corrupt. Download it again.") from None
        files = [ImageFile(source, name) for name in members]
    characters = defaultdict(list)
    for parts, file in sorted(
        (Path(image.member or image.path).parts[-3:], image) for image in files
    ):
        characters["/".join(parts[:-1])].append(file)
    return dict(characters)


def _find_directory_splits(
    data_path: Path, lists_directory: Path | None, random_split: bool
) -> Splits:
    if not data_path.is_dir():
        raise SetupError(f"{data_path}: DATA must be a directory, got a file. Extract it first.")
    root = next(
        (data_path / name for name in ("images", "data") if (data_path / name).is_dir()), data_path
    )
    if _find_split_entries(data_path, directories=True).keys() >= {"train", "test"}:
        root = data_path
    split_directories = _find_split_entries(root, directories=True)
    if split_directories.keys() >= {"train", "test"}:
        splits: Splits = {split: {} for split in SPLIT_NAMES} | {
            split_name: _find_classes(split_directory)
            for split_name, split_directory in split_directories.items()
        }
        _check_disjoint(root, splits)
        if not (lists_directory or random_split):
            return splits
        classes = splits["train"] | splits["val"] | splits["test"]
    else:
        classes = _find_classes(root)
    candidate_directories = (
        data_path,
        data_path / "split",
        data_path / "splits",
        data_path / "splits" / "bertinetto",
    )
    lists_directory = lists_directory or next(
        (
            candidate
            for candidate in candidate_directories
            if _find_split_entries(candidate, directories=False)
        ),
        None,
    )
    if lists_directory and not random_split:
        return _split_by_lists(lists_directory, root, classes)
    if not classes:
        raise SetupError(
            f"{root}: no subdirectory contains images. Use one subdirectory per class."
        )
    if random_split:
        return _split_randomly(classes, DEFAULT_SPLIT_FRACTIONS)
    raise SetupError(
        f"{data_path}: no splits are defined for the {len(classes)} classes. Add train.txt, "
        "val.txt and test.txt with one class per line, or use --split random."
    )


def _find_split_entries(directory: Path, *, directories: bool) -> dict[str, Path]:
    """Return each split's subdirectory if `directories` is set, otherwise its list file."""
    suffixes = ("",) if directories else (".txt", ".csv")
    entries = sorted(directory.iterdir()) if directory.is_dir() else []
    return {
        split: path
        for split, names in SPLIT_NAMES.items()
        for path in entries
        if path.stem.lower().removeprefix("meta-") in names and path.suffix.lower() in suffixes
        if path.is_dir() == directories
    }


def _split_by_lists(directory: Path, root: Path, classes: FilesByClass) -> Splits:
    list_paths = _find_split_entries(directory, directories=False)
    for split in ("train", "test"):
        if split not in list_paths:
            raise SetupError(
                f"{directory}: {split}.txt or {split}.csv is required, but neither exists."
            )
    listed_splits = {
        split: _read_split_list(path, root, classes) for split, path in list_paths.items()
    }
    _check_disjoint(directory, listed_splits)
    return {split: listed_splits.get(split, {}) for split in SPLIT_NAMES}


def _read_split_list(path: Path, root: Path, classes: FilesByClass) -> FilesByClass:
    """Read a split list: one class per line, or mini-ImageNet's `filename,label` rows."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise SetupError(f"{path}: the file is not valid UTF-8. Save it as UTF-8.") from None
    if path.suffix.lower() == ".csv":
        rows = [[cell.strip() for cell in row] for row in csv.reader(io.StringIO(text))]
    else:
        rows = [[line.strip()] for line in text.split("\n")]
    listed_classes: FilesByClass = defaultdict(list)
    first_lines: dict[Path, int] = {}
    for line, row in enumerate(rows, 1):
        if not any(row) or (line == 1 and row[0].lower() == "filename"):
            continue
        if len(row) == 1:
            name = row[0].rstrip("/")
            if name not in classes:
                raise SetupError(
                    f"{path}:{line}: {root} has no subdirectory '{name}' with images. "
                    + format_suggestion(name, classes)
                )
            listed_classes[name] = classes[name]
            continue
        search_directories = (root, root / row[1], root.parent)
        file = next(
            (
                directory / row[0]
                for directory in search_directories
                if (directory / row[0]).is_file()
            ),
            None,
        )
        if file is None:
            raise SetupError(f"{path}:{line}: image {root / row[0]} does not exist. Fix the row.")
        if first_lines.setdefault(file, line) != line:
            raise SetupError(f"{path}:{line}: {row[0]} duplicates line {first_lines[file]}.")
        listed_classes[row[1]].append(ImageFile(file))
    return dict(sorted(listed_classes.items()))


def _split_randomly(classes: FilesByClass, fractions: tuple[float, float]) -> Splits:
    """Split with a fixed seed, so that all experiments have the same test classes."""
    order = np.random.default_rng(0).permutation(sorted(classes))
    groups = np.split(order, np.round(np.cumsum(fractions) * len(order)).astype(int))
    return {
        split: {name: classes[name] for name in sorted(group.tolist())}
        for split, group in zip(SPLIT_NAMES, groups, strict=True)
    }


def _check_disjoint(path: Path, splits: Splits) -> None:
    split_by_member: dict[object, str] = {}
    for split, classes in splits.items():
        for name, files in classes.items():
            for kind, member in (("class", name), *(("image", file) for file in files)):
                if split_by_member.setdefault(member, split) != split:
                    raise SetupError(
                        f"{path}: the {kind} '{member}' is in both {split_by_member[member]} and "
                        f"{split}. The splits must be disjoint, so that test classes are unseen."
                    )


def _find_classes(directory: Path) -> FilesByClass:
    class_directories = sorted(
        path for path in directory.iterdir() if path.is_dir() and not _is_ignored(path.name)
    )
    return {path.name: files for path in class_directories if (files := _find_images(path))}


def _find_images(directory: Path) -> list[ImageFile]:
    paths = sorted(path for path in directory.rglob("*") if _is_image(path.relative_to(directory)))
    return [ImageFile(path) for path in paths if not path.is_dir()]


def _is_image(path: Path | PurePosixPath) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not any(map(_is_ignored, path.parts))


def _is_ignored(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")
