"""The overhead of studies: python benchmarks/studies.py [overhead] [report] [jobs]"""

import filecmp
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import format_interval, print_table


def run_alansim(command: str, output_directory: Path) -> tuple[float, float]:
    """Return the wall time in seconds, and the peak memory of the largest process in MB."""
    start = time.perf_counter()
    arguments = [sys.executable, "-m", "alansim", *command.split(), "--out", str(output_directory)]
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, arguments)
    return time.perf_counter() - start, usage.ru_maxrss / 1000


def benchmark_overhead(directory: Path) -> None:
    """Sweep only the oracle, so that provenance.json times every run and none is added."""
    rows = []
    for seed_count in (10, 100, 1000):
        command = "sweep mixed -l oracle --set epochs=2 --jobs 1 --no-plot"
        command += f" --vary network.eeps.edge.slots=1,2,3,4,5,6,7,8,9,10 --seeds {seed_count}"
        overheads_ms, totals = [], []
        for repeat in range(3 if seed_count < 1000 else 2):
            total, peak_mb = run_alansim(
                command, output_directory := directory / f"{seed_count}-{repeat}"
            )
            runs = json.loads((output_directory / "provenance.json").read_text())["timings"]["runs"]
            overheads_ms.append((total - sum(run["run_s"] for run in runs)) / len(runs) * 1000)
            totals.append(total)
        rows.append(
            (f"{len(runs):,}", f"{min(totals):.1f}", f"{max(overheads_ms):.1f}", f"{peak_mb:.0f}")
        )
    header = "Runs of 100 requests", "Seconds", "Overhead per run, start-up included (ms)", "MB"
    print_table(header, rows)


def benchmark_report(directory: Path) -> None:
    rows = []
    for epoch_count in (200, 20_000):
        seconds, peak_mb = run_alansim(
            f"run mixed --set epochs={epoch_count}",
            output_directory := directory / f"{epoch_count}",
        )
        size_mb = (output_directory / "report.html").stat().st_size / 1e6
        rows.append((f"{epoch_count * 50:,}", f"{seconds:.1f}", f"{peak_mb:.0f}", f"{size_mb:.1f}"))
    print_table(("`run mixed` with plots: requests", "Seconds", "MB", "report.html (MB)"), rows)


def benchmark_jobs(directory: Path, round_count: int = 3) -> None:
    command = "compare congested -l snap-drift -l thompson --seeds 20 --set epochs=1200 --no-plot"
    seconds: dict[int, list[float]] = {1: [], 2: []}
    for repeat in range(round_count):
        for job_count, durations in seconds.items():
            durations.append(
                run_alansim(f"{command} --jobs {job_count}", directory / f"{job_count}-{repeat}")[0]
            )
            print(f"{job_count} jobs: {durations[-1]:.1f} s", file=sys.stderr)
    names = [file.name for file in (directory / "1-0").glob("*.csv")]
    are_identical = (
        filecmp.cmpfiles(directory / "1-0", directory / "2-0", names, shallow=False)[0] == names
    )
    speedups = [
        serial_s / parallel_s for serial_s, parallel_s in zip(*seconds.values(), strict=True)
    ]
    row = (
        *(format_interval(durations, ".1f") for durations in seconds.values()),
        format_interval(speedups, ".2f"),
        are_identical,
    )
    print_table(("`compare`, 1 job (s)", "2 jobs (s)", "Speed-up", "Identical files"), [row])


if __name__ == "__main__":
    parts = {"overhead": benchmark_overhead, "report": benchmark_report, "jobs": benchmark_jobs}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as temporary_directory:
            parts[name](Path(temporary_directory))
