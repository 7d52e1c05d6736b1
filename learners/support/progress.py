"""A progress bar on standard error."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Protocol

from rich import progress
from rich.console import Console

_LOG_INTERVAL_S = 30


class ProgressCallback(Protocol):
    def __call__(self, completed: int, status: str = "", /) -> None: ...


@contextlib.contextmanager
def show_progress(
    label: str, total: int, unit: str, enabled: bool = True
) -> Iterator[ProgressCallback]:
    """Yield a callback that takes the completed count. Without a terminal, log periodically."""
    if enabled and sys.stderr.isatty():
        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn(unit + " {task.fields[status]}"),
            progress.TimeRemainingColumn(),
        )
        with progress.Progress(
            *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
        ) as bar:
            task = bar.add_task(label, total=total, status="")
            yield lambda completed, status="": bar.update(task, completed=completed, status=status)
        return
    last_log_time = time.monotonic()

    def log_progress(completed: int, status: str = "") -> None:
        nonlocal last_log_time
        if enabled and (completed == total or time.monotonic() - last_log_time > _LOG_INTERVAL_S):
            line = f"{label}: {completed:,} of {total:,} {unit} {status}"
            print(line.rstrip(), file=sys.stderr, flush=True)
            last_log_time = time.monotonic()

    yield log_progress
