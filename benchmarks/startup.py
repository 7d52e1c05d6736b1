"""Wall time of the commands, compared with Python's start-up and the dependencies' imports."""

import functools
import subprocess
import sys
import tempfile
import time

from measure import compute_ratios, format_interval, print_table, time_interleaved

BARE_PYTHON, DEPENDENCY_IMPORTS = "bare Python", "importing numba, pandas and pyplot"
BASELINE_BY_COMMAND = {
    "--version": BARE_PYTHON,
    "--help": BARE_PYTHON,
    "validate bandwidth": BARE_PYTHON,
    "run bandwidth": DEPENDENCY_IMPORTS,
    "run bandwidth --no-plot": DEPENDENCY_IMPORTS,
}


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:

        def make_python_call(*arguments: str) -> functools.partial[object]:
            command = [sys.executable, *arguments]
            return functools.partial(
                subprocess.run, command, cwd=directory, capture_output=True, check=True
            )

        calls = {
            BARE_PYTHON: make_python_call("-c", "pass"),
            DEPENDENCY_IMPORTS: make_python_call("-c", "import numba, pandas, matplotlib.pyplot"),
            **{
                subcommand: make_python_call("-m", "alansim", *subcommand.split())
                for subcommand in BASELINE_BY_COMMAND
            },
        }
        seconds = time_interleaved(calls, round_count=8, clock=time.perf_counter)
    rows = [
        (
            f"`alansim {subcommand}`",
            format_interval(seconds[subcommand]),
            f"{baseline}: {format_interval(seconds[baseline])}",
            ratio,
        )
        for subcommand, baseline in BASELINE_BY_COMMAND.items()
        for ratio in [
            format_interval(compute_ratios(seconds[subcommand], seconds[baseline]), ".1f")
        ]
    ]
    print_table(("Command, second run", "Seconds", "Baseline", "Ratio"), rows)


if __name__ == "__main__":
    main()
