"""Time each feature through the command line and through Python, on a small and a larger input.

No peer has these features. The inputs are generated here, and nothing was tuned to them.
"""

import functools
import io
import itertools
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml
from measure import print_table, time_interleaved

import alansim
from alansim.scenario.template import ScenarioTemplate

AUTOSCALER_PLUGIN = Path(__file__).resolve().parents[1] / "examples" / "autoscaler.py"
AUTOSCALED_SCENARIO = AUTOSCALER_PLUGIN.with_name("autoscaled.yaml")
INPUT_SIZES = {"sndlib/abilene": 3_000, "topozoo/TataNld": 20_000}
"""Maps a topology to the row count of its trace."""


def write_scenario(directory: Path, topology: str, row_count: int) -> Path:
    rng = np.random.default_rng(row_count)
    columns = rng.exponential(0.05, row_count).cumsum(), rng.lognormal(9, 1, row_count).round()
    trace = directory / f"{row_count}.csv"
    np.savetxt(trace, np.c_[columns], "%.4f,%d", header="time_s,size_bytes", comments="")
    scenario = yaml.safe_load(ScenarioTemplate(directory, trace, topology).text)
    eep = next(iter(scenario["network"]["eeps"]))
    scenario["failures"] = [
        {"eep": eep, "mean_time_to_failure": "1 min", "mean_time_to_repair": "9 s"}
    ]
    (file := directory / f"{row_count}.yaml").write_text(yaml.safe_dump(scenario))
    return file


def time_features(directory: Path, topology: str, row_count: int) -> dict[str, tuple[float, float]]:
    file, epoch_count = write_scenario(directory, topology, row_count), row_count // 50
    output_paths = (str(directory / f"{file.stem}-{index}") for index in itertools.count())
    results_path = alansim.run(file, out=next(output_paths)).path
    learners, sweep_values = ["snap-drift", "thompson"], {"learner.drift": [0.02, 0.1]}
    length_overrides = {"epochs": epoch_count, "duration": None}
    no_plot_options = "--no-plot --out {out}"
    features = {
        "`validate`, `load`": (f"validate {file}", lambda: alansim.load(file)),
        "`run --no-plot`": (
            f"run {file} {no_plot_options}",
            lambda: alansim.run(file, out=next(output_paths), plot=False),
        ),
        "`run`": (f"run {file} --out {{out}}", lambda: alansim.run(file, out=next(output_paths))),
        "`compare`, 2 learners × 2 seeds": (
            f"compare {file} -l snap-drift -l thompson --seeds 2 {no_plot_options}",
            lambda: alansim.compare(file, learners, seeds=2),
        ),
        "`sweep`, 2 values × 1 seed": (
            f"sweep {file} --vary learner.drift=0.02,0.1 --seeds 1 {no_plot_options}",
            lambda: alansim.sweep(file, sweep_values, seeds=1),
        ),
        "`plot`": (f"plot {results_path}", lambda: alansim.load_results(results_path).publish()),
        "`plot`, the latency CDF": (
            f"plot {results_path} -f cdf",
            lambda: alansim.load_results(results_path).plot("cdf").savefig(io.BytesIO()),
        ),
        "`run offloading --no-plot`": (
            f"run offloading --set epochs={epoch_count} {no_plot_options}",
            lambda: alansim.run(
                "offloading", set={"epochs": epoch_count}, out=next(output_paths), plot=False
            ),
        ),
        "`run --no-plot`, with the autoscaler": (
            f"run {AUTOSCALED_SCENARIO} --plugin {AUTOSCALER_PLUGIN} --set epochs={epoch_count} "
            f"--set duration=null {no_plot_options}",
            lambda: alansim.run(
                AUTOSCALED_SCENARIO, set=length_overrides, plugins=[AUTOSCALER_PLUGIN]
            ),
        ),
        "`compare`, 2 scenarios × 1 learner and seed": (
            f"compare {file} mixed -l thompson --seeds 1 {no_plot_options}",
            lambda: alansim.compare([file, "mixed"], ["thompson"], seeds=1),
        ),
    }

    def run_command(command: str) -> None:
        arguments = shlex.split(command.format(out=next(output_paths)))
        subprocess.run(
            [sys.executable, "-m", "alansim", *arguments], check=True, capture_output=True
        )

    mean_seconds = {}
    for name, (command, function) in features.items():
        seconds = time_interleaved(
            {"shell": functools.partial(run_command, command), "python": function},
            2,
            time.perf_counter,
        )
        mean_seconds[name] = statistics.fmean(seconds["shell"]), statistics.fmean(seconds["python"])
    return mean_seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        small, large = (time_features(directory, *size) for size in INPUT_SIZES.items())
    column_titles = [
        f"{count:,} requests, {interface}"
        for count in INPUT_SIZES.values()
        for interface in ("command", "Python")
    ]
    rows = [
        (name, *(f"{seconds:.2f}" for seconds in (*small[name], *large[name]))) for name in small
    ]
    print_table(("Seconds, mean of 2", *column_titles), rows)


if __name__ == "__main__":
    main()
