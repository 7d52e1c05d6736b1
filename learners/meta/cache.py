"""A disk cache of trained weights, keyed by a hash of their dependencies."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from platformdirs import user_cache_path
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from learners.support.files import open_atomic

Arrays = dict[str, NDArray[Any]]


def get_cache_directory() -> Path:
    """Return the cache directory: `ALANSIM_CACHE` if set, otherwise the platform's user cache."""
    return Path(os.environ.get("ALANSIM_CACHE") or user_cache_path("alansim")).expanduser()


def load_or_compute(
    name: str, dependencies: Mapping[str, object], compute_arrays: Callable[[], Arrays]
) -> Arrays:
    """Return the cached arrays for `dependencies`, calling `compute_arrays` on a cache miss.

    A corrupt entry counts as a miss. Failure to write an entry logs a warning.
    """
    key = json.dumps(dependencies, sort_keys=True)
    path = (
        get_cache_directory()
        / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.safetensors"
    )
    arrays = read_arrays(path)
    if arrays is None:
        arrays = compute_arrays()
        try:
            write_arrays(path, arrays, key)
        except OSError as error:
            logging.getLogger(__name__).warning(
                f"Cannot cache {name} in {path.parent} ({error.strerror}), so the next run will "
                "retrain it. Set ALANSIM_CACHE to a writable directory."
            )
    return arrays


def read_arrays(path: Path) -> Arrays | None:
    """Return the arrays stored at `path`, or None if the file is missing or corrupt."""
    try:
        with safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            digest = (file.metadata() or {}).get("sha256")
    except (OSError, SafetensorError):
        return None
    return arrays if digest == _compute_digest(arrays) else None


def write_arrays(path: Path, arrays: Arrays, settings_json: str) -> None:
    """Write `arrays` atomically, with a checksum and `settings_json` as metadata."""
    with open_atomic(path) as file:
        file.write(save(arrays, {"settings": settings_json, "sha256": _compute_digest(arrays)}))


def _compute_digest(arrays: Arrays) -> str:
    # safetensors validates a file's length, but not its contents.
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
