"""Result storage: in memory, or in a directory whose files are written atomically."""

import contextlib
import hashlib
import io
import itertools
import json
import math
import os
import shutil
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from alansim.errors import InputError, RunError
from learners.support.files import PARTIAL_SUFFIX, open_atomic


class Store(ABC):
    path: Path | None = None

    @abstractmethod
    def open_for_writing(self, name: str) -> contextlib.AbstractContextManager[BinaryIO]: ...

    @abstractmethod
    def open(self, name: str) -> BinaryIO: ...

    @abstractmethod
    def has_file(self, name: str) -> bool: ...

    @abstractmethod
    def list_files(self) -> list[str]: ...

    @abstractmethod
    def remove_directory(self, name: str) -> None: ...

    def acquire_lock(self) -> contextlib.AbstractContextManager[None]:
        """Return a context manager that locks the store against other writers."""
        return contextlib.nullcontext()

    def begin_transaction(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def write(self, name: str, content: bytes) -> None:
        with self.open_for_writing(name) as file:
            file.write(content)

    def write_json(self, name: str, value: Any) -> None:
        text = json.dumps(_replace_non_finite(value), indent=2, ensure_ascii=False, default=repr)
        self.write(name, f"{text}\n".encode())

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read(name))
        except OSError, KeyError, ValueError:
            raise InputError(
                "the file is missing or corrupt. Expected the output of run, compare or sweep.",
                file=(self.path or Path()) / name,
            ) from None


class MemoryStore(Store):
    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}

    @contextlib.contextmanager
    def open_for_writing(self, name: str) -> Iterator[BinaryIO]:
        file = io.BytesIO()
        yield file
        self._files[name] = file.getvalue()

    def open(self, name: str) -> BinaryIO:
        return io.BytesIO(self._files[name])

    def has_file(self, name: str) -> bool:
        return name in self._files

    def list_files(self) -> list[str]:
        return sorted(self._files)

    def remove_directory(self, name: str) -> None:
        self._files = {
            key: content for key, content in self._files.items() if not key.startswith(f"{name}/")
        }


class DirectoryStore(Store):
    path: Path

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()

    @contextlib.contextmanager
    def open_for_writing(self, name: str) -> Iterator[BinaryIO]:
        target = self.path / name
        try:
            with open_atomic(target) as file:
                yield file
        except OSError as error:
            raise RunError(f"cannot write {target}: {error.strerror or error}.") from error

    def open(self, name: str) -> BinaryIO:
        return (self.path / name).open("rb")

    def has_file(self, name: str) -> bool:
        return (self.path / name).is_file()

    def list_files(self) -> list[str]:
        return sorted(file.name for file in self.path.iterdir() if file.is_file())

    def remove_directory(self, name: str) -> None:
        shutil.rmtree(self.path / name, ignore_errors=True)

    def remove(self, *patterns: str) -> None:
        for pattern in patterns:
            for file in self.path.glob(pattern):
                file.unlink()

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        # The lock file is outside the directory, which may not exist yet. Exit releases the lock.
        digest = hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()[:32]
        # The file remains after release, so every user must be able to open it for writing.
        lock_path = Path(tempfile.gettempdir(), f"alansim-output-{digest}.lock")
        try:
            lock = filelock.FileLock(lock_path, timeout=0, mode=0o666).acquire()
        except filelock.Timeout, PermissionError:
            message = "another command is writing to this directory. Wait, or change --out."
            raise InputError(message, file=self.path) from None
        with lock:
            require_writable(self.path)
            self.remove(f".*{PARTIAL_SUFFIX}")  # Only a killed process leaves any.
            yield

    def require_empty(self, hint: str = "") -> None:
        if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
            message = f"--out is not an empty directory. Use a new one{hint}."
            raise InputError(message, file=self.path)

    @contextlib.contextmanager
    def begin_transaction(self) -> Iterator[None]:
        """Lock the empty or absent directory, and restore that state if the block raises."""
        with self.acquire_lock():
            self.require_empty()
            created_directories = [
                directory for directory in (self.path, *self.path.parents) if not directory.exists()
            ]
            try:
                yield
            except BaseException:
                with contextlib.suppress(OSError):
                    self.remove("*")
                    for directory in created_directories:
                        directory.rmdir()
                raise


def require_writable(directory: Path) -> None:
    """Raise InputError unless `directory` is writable or can be created."""
    existing_ancestor = next(
        path for path in (directory, *directory.absolute().parents) if os.path.lexists(path)
    )
    if not (existing_ancestor.is_dir() and os.access(existing_ancestor, os.W_OK)):
        message = f"{existing_ancestor} is not a writable directory."
        raise InputError(message, file=directory)


def make_output_path(name: str) -> Path:
    """Return an unused path under `results/`. The pid distinguishes concurrent commands."""
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    paths = (Path("results", stem + "+" * count) for count in itertools.count())
    return next(path for path in paths if not path.exists())


def _replace_non_finite(value: Any) -> Any:
    """Replace NaN and infinity, which JSON cannot represent, with None."""
    if isinstance(value, dict):
        return {str(key): _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
