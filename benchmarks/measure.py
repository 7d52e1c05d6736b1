"""Benchmark utilities: interleaved timing, intervals and Markdown tables."""

import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

lazy from learners.support.intervals import compute_half_width


def time_interleaved(
    functions: Mapping[str, Callable[[], object]],
    round_count: int = 5,
    clock: Callable[[], float] = time.process_time,
) -> dict[str, list[float]]:
    """Return each function's seconds per round, after one warm-up call.

    Calls are interleaved, so that a change in machine speed affects all functions equally.
    """
    seconds: dict[str, list[float]] = {name: [] for name in functions}
    for function in functions.values():
        function()
    for _ in range(round_count):
        for name, function in functions.items():
            start = clock()
            function()
            seconds[name].append(clock() - start)
    return seconds


def compute_ratios(numerators: Sequence[float], denominators: Sequence[float]) -> list[float]:
    return [
        numerator / denominator
        for numerator, denominator in zip(numerators, denominators, strict=True)
    ]


def format_interval(values: Iterable[float], format_spec: str = ".3f") -> str:
    """Format the mean and the half-width of its 95% t interval."""
    sample = list(values)
    half_width = compute_half_width(sample)
    return f"{statistics.fmean(sample):{format_spec}} ± {half_width:{format_spec}}"


def read_peak_megabytes() -> float:
    """Return this process's peak RSS. getrusage is unsuitable: it inherits the parent's peak."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
