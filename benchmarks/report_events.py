"""The time to write the summary plot and the report, by the number of scripted events."""

import functools
import tempfile
import warnings
from pathlib import Path

from measure import compute_ratios, format_interval, print_table, time_interleaved

import alansim


def run_with_events(command: str, event_count: int, directory: Path) -> None:
    """Run `command` with one event per epoch, so that each event has a recovery time."""
    events = [{"epoch": 2 + i, "surge": 1 + i % 2} for i in range(event_count)]
    options = {
        "set": {"epochs": event_count + 1, "epoch_length": 2, "events": events},
        "out": directory,
    }
    if command == "run":
        alansim.run("outage", "random", **options)
    else:
        alansim.compare("outage", ["random"], seeds=2, jobs=1, **options)


def publish_report(directory: Path) -> None:
    with warnings.catch_warnings(action="error"):
        alansim.load_results(directory).publish()


def main() -> None:
    rows = []
    for command in ("run", "compare"):
        with tempfile.TemporaryDirectory() as root:
            directories = {
                str(event_count): Path(root, str(event_count)) for event_count in (1_000, 10_000)
            }
            for event_count, directory in directories.items():
                run_with_events(command, int(event_count), directory)
            jobs = {
                event_count: functools.partial(publish_report, directory)
                for event_count, directory in directories.items()
            }
            small_durations, large_durations = time_interleaved(jobs, round_count=3).values()
        rows.append(
            [
                f"`{command}`",
                *(
                    format_interval(values, ".1f")
                    for values in (
                        small_durations,
                        large_durations,
                        compute_ratios(large_durations, small_durations),
                    )
                ),
            ]
        )
    print_table(["Report of", "1,000 events (CPU s)", "10,000 events (CPU s)", "Ratio"], rows)


if __name__ == "__main__":
    main()
