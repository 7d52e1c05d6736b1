"""User-facing errors, which the commands print without a traceback."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

KeyPath = tuple[str | int, ...]
"""The path to a value in a scenario, such as `("network", "links", 0, "delay")`."""


class InputError(ValueError):
    """A scenario, a file or an argument is invalid. The commands exit with status 2.

    Args:
        message: What is invalid, and how to correct it.
        key: The path to the invalid value in the scenario. A scenario adds its file and line to an
            error that has only a key.
        file: The file that contains the invalid value, if known.
        line: The line number in `file`, if known.

    Examples:
        >>> print(InputError("must be >= 1, got 0.", ("epochs",), "small.yaml", 3))
        small.yaml:3: epochs: must be >= 1, got 0.
    """

    def __init__(
        self,
        message: str,
        key: KeyPath = (),
        file: Path | str | None = None,
        line: int | None = None,
    ) -> None:
        super().__init__(message, key, file, line)
        self.message, self.key, self.file, self.line = message, key, file, line

    def __str__(self) -> str:
        location = f"{self.file}:{self.line}" if self.file and self.line else str(self.file or "")
        return ": ".join(filter(None, (location, ".".join(map(str, self.key)), self.message)))


class RunError(RuntimeError):
    """A run could not finish, e.g. because its learner failed. The commands exit with status 1.

    Examples:
        >>> print(RunError("thompson failed at epoch 3"))
        thompson failed at epoch 3
    """


@contextlib.contextmanager
def prefix_error_key(*key: str | int) -> Iterator[None]:
    """Prepend `key` to the key of any `InputError` that is raised in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(error.message, (*key, *error.key), error.file, error.line) from None
