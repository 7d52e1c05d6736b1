"""Request bodies: the user's files, or synthetic text of the requested size."""

from pathlib import Path

import numpy as np

from alansim.errors import InputError
from alansim.random_streams import create_random_stream
from alansim.scenario.scenario import Scenario
from alansim.simulation.loading import load
from learners.arrays import Floats

MAX_BYTES = 1_000_000_000
"""The size limit for one synthetic body, and for the total of the user's files."""
MAX_FILES = 10_000

_VOCABULARY_SIZE, _MAX_TEXT_BYTES = 5000, 4_000_000


class Payloads:
    """Random words with Zipf-distributed frequencies, which compress like natural language."""

    def prepare(self, requested_sizes: Floats) -> Floats:
        """Return the body size to send for each requested size. Raises InputError if too large."""
        sizes = np.asarray(requested_sizes.round())
        if (max_size := int(sizes.max())) > MAX_BYTES:
            message = f"`size` must be at most {MAX_BYTES:,} bytes, got {max_size:,}."
            raise InputError(message, ("workload",))
        rng, text_length = (
            create_random_stream(0, "payloads"),
            max_size + min(max_size, _MAX_TEXT_BYTES),
        )
        letters = rng.integers(ord("a"), ord("z") + 1, (_VOCABULARY_SIZE, 9), np.uint8)
        words = [
            bytes(row[:word_length])
            for row, word_length in zip(letters, rng.integers(2, 10, _VOCABULARY_SIZE), strict=True)
        ]
        ranks = _VOCABULARY_SIZE ** rng.random(min(text_length, _MAX_TEXT_BYTES) // 5 + 2)
        text = b" ".join([words[rank] for rank in ranks.astype(int).tolist()])
        self._text = memoryview(text * (text_length // len(text) + 1))
        return sizes

    def get_body(self, size: float, draw: float) -> bytes | memoryview:
        """Return a body of a prepared `size`, selected by the uniform variate `draw`."""
        start = int(draw * (len(self._text) - size))
        return self._text[start : start + int(size)]


class FilePayloads(Payloads):
    """The files in a directory tree, excluding hidden ones."""

    def __init__(self, directory: Path) -> None:
        paths, total_bytes = [], 0
        for path in directory.rglob("*"):
            is_hidden = any(part.startswith(".") for part in path.relative_to(directory).parts)
            if path.is_file() and not is_hidden:
                paths.append(path)
                total_bytes += path.stat().st_size
                if len(paths) > MAX_FILES or total_bytes > MAX_BYTES:
                    limits = f"{MAX_FILES:,} files and {MAX_BYTES:,} bytes"
                    raise InputError(
                        f"payloads exceeds the limit of {limits}. Use a smaller sample.",
                        file=directory,
                    )
        if not paths:
            raise InputError(
                "no payloads found. payloads must be a directory that contains files.",
                file=directory,
            )
        self._contents_by_size: dict[float, list[bytes]] = {}
        for path in sorted(paths):
            try:
                content = path.read_bytes()
            except OSError as error:
                raise InputError(
                    f"cannot read the payload file: {error.strerror}.", file=path
                ) from None
            self._contents_by_size.setdefault(len(content), []).append(content)
        self.sizes = sorted(size for size, files in self._contents_by_size.items() for _ in files)

    def prepare(self, requested_sizes: Floats) -> Floats:
        sizes = np.array(self.sizes, np.float64)
        return np.asarray(sizes[((sizes[1:] + sizes[:-1]) / 2).searchsorted(requested_sizes)])

    def get_body(self, size: float, draw: float) -> bytes | memoryview:
        files = self._contents_by_size[size]
        return files[int(draw * len(files))]


def load_payloads(scenario: Scenario, directory: str | Path | None) -> tuple[Payloads, Scenario]:
    """Return the payloads, and `scenario` with `size` sampled from the files in `directory`."""
    if directory is None:
        return Payloads(), scenario
    files = FilePayloads(Path(directory).expanduser())
    if scenario.trace and "size" in scenario.trace.fields:
        return files, scenario
    classes = scenario.settings.workload.classes
    overrides = {
        f"workload.classes.{name}.size": None for name, config in classes.items() if config.size
    }
    sizes = {"workload.requests.size": {"choice": [f"{size} B" for size in files.sizes]}}
    return files, load(scenario, overrides | sizes)
