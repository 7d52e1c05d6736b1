"""Prediction error of the simulator against loopback servers, and the cost of live learners.

Name the parts to run: delays, compression, ranking, trained, selector, rate, picture. Each prints
its tables for docs/benchmarks/model.md, and `picture` also writes docs/img/prediction.png.
"""

import contextlib
import gc
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from measure import format_interval, print_table, time_interleaved
from scipy import stats

import alansim
from alansim.live.run import SendDelayWarning
from alansim.model.services import Catalogue

ROOT = Path(__file__).parents[1]
EXAMPLE_SCENARIO = ROOT / "examples" / "compression.yaml"
PLOT_PATH = ROOT / "docs" / "img" / "prediction.png"
SEEDS = range(1, 6)
DURATION_S = 8
LEARNERS = ("thompson", "snap-drift")
MODELS = {"small": (10, 0.6), "medium": (30, 0.8), "large": (70, 0.95)}
"""Maps a model's name to its delay in ms and its quality."""


@contextlib.contextmanager
def start_server(script: str, *arguments: str) -> Iterator[str]:
    command = [sys.executable, str(ROOT / script), *arguments]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


@contextlib.contextmanager
def start_compression_server() -> Iterator[dict[str, str]]:
    with start_server("examples/compression_server.py", "--port", "0") as url:
        yield {name: f"{url}/{name}" for name in ("zlib", "bz2", "lzma")}


def build_scenario(
    types: dict[str, tuple[int, float]], slot_count: int, **overrides: Any
) -> dict[str, Any]:
    return {
        "duration": f"{DURATION_S} s",
        "epoch_length": 20,
        "decide_every": 1,
        "network": {"clients": ["edge"], "eeps": {"edge": {"slots": slot_count}}},
        "proxylets": {name: {"quality": quality} for name, (_, quality) in types.items()},
        "workload": {"arrivals": {"poisson": "25/s"}, "requests": {"size": "1 kB"}},
        "feedback": {"criteria": [{"weights": {"quality": 1}}]},
        **overrides,
    }


def run_live(
    profiled_scenario: Any, endpoints: dict[str, str], learner: str | None, **options: Any
) -> Any:
    return alansim.run_live(profiled_scenario, endpoints, learner, progress=False, **options)


def compare_latencies(scenario: Any, endpoints: dict[str, str], call_count: int) -> None:
    """Compare simulated and live latency at three loads. `random` chooses identically in both."""
    rows = []
    for load in (0.3, 0.6, 0.8):
        runs = []
        for seed in SEEDS:
            profiled_scenario = alansim.profile(
                scenario, endpoints, calls=call_count, progress=False
            ).scenario
            [eep] = profiled_scenario.layout.eeps.values()
            mean_size = profiled_scenario.settings.workload.requests.size.mean
            mean_demand = (
                Catalogue(profiled_scenario).compute_mean_demand(slice(None), 1, mean_size).mean()
            )
            rate_override = {"workload.arrivals.poisson": f"{load * eep.slots / mean_demand:.2f}/s"}
            live_results = run_live(
                profiled_scenario, endpoints, "random", seed=seed, set=rate_override
            )
            simulated = alansim.run(profiled_scenario, "random", seed=seed, set=rate_override)
            runs.append(
                (
                    live_results.summary["requests"][0],
                    alansim.Prediction(simulated, live_results).errors,
                )
            )
        row = [f"{load:.0%}", f"{statistics.median(request_count for request_count, _ in runs):,}"]
        for column in ("latency_p50_s", "latency_p95_s"):
            errors = [comparison["error"][column] for _, comparison in runs]
            latencies = [comparison["live"][column] for _, comparison in runs]
            row.append(f"{statistics.median(latencies) * 1000:.1f}")
            row.append(f"{statistics.median(map(abs, errors)):.1%}")
            row.append(f"{min(errors):+.0%} to {max(errors):+.0%}")
        rows.append(row)
    column_titles = (
        f"Live {percentile} (ms)|Median error|Errors".split("|") for percentile in ("p50", "p95")
    )
    print_table(("Load", "Requests", *itertools.chain(*column_titles)), rows)
    print(f"A run lasts {DURATION_S} s.", end=" ")


def benchmark_delays() -> None:
    types = {"short": (20, 1), "long": (60, 1)}
    with start_server("benchmarks/delay_server.py", "4") as url:
        endpoints = {name: f"{url}/{delay_ms}" for name, (delay_ms, _) in types.items()}
        compare_latencies(build_scenario(types, 4), endpoints, call_count=20)


def benchmark_compression() -> None:
    overrides = {"duration": f"{DURATION_S} s", "workload.requests.time_to_live": "60 s"}
    with start_compression_server() as endpoints:
        compare_latencies(alansim.load(EXAMPLE_SCENARIO, overrides), endpoints, call_count=100)


@contextlib.contextmanager
def start_model_server() -> Iterator[tuple[Any, dict[str, str]]]:
    """Serve and profile three models on two slots. All but `small` overload in the burst."""
    burst_scenario = build_scenario(
        MODELS, 2, events=[{"time": "2 s", "surge": 5}, {"time": "5 s", "surge": 1}]
    )
    burst_scenario["workload"]["requests"]["time_to_live"] = "300 ms"
    with start_server("benchmarks/delay_server.py", "2") as url:
        endpoints = {name: f"{url}/{delay_ms}" for name, (delay_ms, _) in MODELS.items()}
        yield (
            alansim.profile(burst_scenario, endpoints, calls=40, progress=False).scenario,
            endpoints,
        )


def benchmark_ranking() -> None:
    names = [*(f"fixed(choice={name})" for name in MODELS), *LEARNERS]
    simulated_scores, live_scores = ({name: [] for name in names} for _ in range(2))
    with start_model_server() as (profiled_scenario, endpoints):
        for seed, name in itertools.product(SEEDS, names):
            simulated_scores[name].append(
                alansim.run(profiled_scenario, name, seed=seed).summary["performance"][0]
            )
            live_scores[name].append(
                run_live(profiled_scenario, endpoints, name, seed=seed).summary["performance"][0]
            )
    ranked_names = sorted(names, key=lambda name: -np.mean(simulated_scores[name]))
    rows = [
        (f"`{name}`", format_interval(simulated_scores[name]), format_interval(live_scores[name]))
        for name in ranked_names
    ]
    print_table(("Learner", "Simulated", "Live"), rows)
    significant_pairs = [
        (better, worse)
        for better, worse in itertools.combinations(ranked_names, 2)
        if any(
            stats.ttest_rel(scores[better], scores[worse]).pvalue < 0.05
            for scores in (simulated_scores, live_scores)
        )
    ]
    reversed_pairs = [
        f"{better} and {worse}"
        for better, worse in significant_pairs
        if np.mean(live_scores[better]) <= np.mean(live_scores[worse])
    ]
    print(
        f"{len(significant_pairs)} of the 10 pairs differ at p < 0.05, simulated or live.", end=" "
    )
    print(f"Of those, reversed when live: {', '.join(reversed_pairs) or 'none'}.\n")
    print(f"A run lasts {DURATION_S} s, and the burst is from 2 s to 5 s.", end=" ")


def benchmark_pretraining() -> None:
    """Compare untrained and pretrained learners on the first 100 requests, at 50 per second."""
    steady_overrides = {"events": [], "workload.arrivals.poisson": "50/s", "duration": None}
    rows = []
    with (
        start_model_server() as (profiled_scenario, endpoints),
        tempfile.TemporaryDirectory() as directory,
    ):
        for name in LEARNERS:
            scores = []
            for seed in range(1, 2 * len(SEEDS) + 1):
                file, test_overrides = (
                    Path(directory, f"{name}-{seed}"),
                    steady_overrides | {"epochs": 5},
                )
                training_overrides = steady_overrides | {"epochs": 500}
                alansim.run(
                    profiled_scenario,
                    name,
                    seed=1000 + seed,
                    set=training_overrides,
                    save_learner=file,
                )
                runs = [
                    run_live(
                        profiled_scenario,
                        endpoints,
                        name,
                        seed=seed,
                        set=test_overrides,
                        load_learner=saved_file,
                    )
                    for saved_file in (None, file)
                ]
                scores.append([run.summary["performance"][0] for run in runs])
            untrained_scores, pretrained_scores = np.transpose(scores)
            rows.append(
                (
                    f"`{name}`",
                    *map(
                        format_interval,
                        (untrained_scores, pretrained_scores, pretrained_scores - untrained_scores),
                    ),
                )
            )
    print_table(("Learner", "Untrained", "Trained in simulation", "Difference"), rows)


def benchmark_selector(request_count: int = 10_000) -> None:
    sizes = np.random.default_rng(1).uniform(2e4, 1e5, 1000).tolist()

    def serve_requests(selector: alansim.Selector, reports_outcomes: bool = True) -> None:
        for size in sizes * (request_count // len(sizes)):
            selection = selector.choose(size=size)
            if reports_outcomes:
                selector.report(selection)

    names = ("fixed", "random", "linucb", *LEARNERS)
    rows = {name: [f"`{name}`"] for name in names}
    for epoch_length in (50, 20):
        selectors = {
            name: alansim.Selector(EXAMPLE_SCENARIO, name, set={"epoch_length": epoch_length})
            for name in names
        }
        seconds = time_interleaved(
            {
                name: lambda selector=selector: serve_requests(selector)
                for name, selector in selectors.items()
            }
        )
        for name in names:
            rows[name].append(
                format_interval(
                    [duration / request_count * 1e6 for duration in seconds[name]], ".1f"
                )
            )
    print_table(("Learner", "µs, epochs of 50", "µs, epochs of 20"), rows.values())

    memory_rows = []
    for reports_outcomes in (True, False):
        overrides = {"workload.requests.time_to_live": "1 h"}
        selector, resident_mb = alansim.Selector(EXAMPLE_SCENARIO, "thompson", set=overrides), []
        for _ in range(3):
            for _ in range(10):
                serve_requests(selector, reports_outcomes)
            gc.collect()
            page_count = int(Path("/proc/self/statm").read_text().split()[1])
            resident_mb.append(f"{page_count * os.sysconf('SC_PAGE_SIZE') / 1e6:.0f}")
        memory_rows.append(("All" if reports_outcomes else "None", *resident_mb))
    print_table(("Reported", "MB after 100,000 requests", "200,000", "300,000"), memory_rows)


def benchmark_send_rate(duration_s: float = 5) -> None:
    rows = []
    with start_server("benchmarks/delay_server.py", "1") as url:
        for arrival_rate in (1000, 2000):
            overrides = {
                "duration": f"{duration_s} s",
                "workload.arrivals.poisson": f"{arrival_rate}/s",
            }
            endpoints, runs = dict.fromkeys(MODELS, f"{url}/0"), []
            for seed in SEEDS:
                start = time.process_time()
                live_results = run_live(
                    build_scenario(MODELS, 100), endpoints, "thompson", seed=seed, set=overrides
                )
                cpu_fraction, run = (
                    (time.process_time() - start) / duration_s,
                    live_results.summary.iloc[0],
                )
                send_delays = live_results.requests["send_delay_s"].quantile([0.5, 0.99]) * 1000
                runs.append(
                    [
                        run["throughput_per_s"],
                        *send_delays,
                        cpu_fraction,
                        run["late"] / run["requests"],
                    ]
                )
            formats = ",.0f", ".2f", ".1f", ".0%"
            medians = map(format, np.median(runs, axis=0)[:-1], formats, strict=True)
            on_time_count = sum(run[-1] <= 0.01 for run in runs)
            rows.append((f"{arrival_rate:,}", *medians, f"{on_time_count} of {len(runs)}"))
    header = "Completed per second", "Send delay, p50 (ms)", "p99 (ms)", "Client CPU"
    print_table(("Requests per second", *header, "Runs with ≤ 1% late"), rows)
    print(f"A run lasts {duration_s} s.", end=" ")


def plot_prediction() -> None:
    """Plot one simulated and one live run of `EXAMPLE_SCENARIO`."""
    with start_compression_server() as endpoints:
        profiled_scenario = alansim.profile(EXAMPLE_SCENARIO, endpoints, progress=False).scenario
        live_results = run_live(profiled_scenario, endpoints, None)
    prediction = alansim.Prediction(alansim.run(profiled_scenario), live_results)
    prediction.plot().savefig(PLOT_PATH, dpi=180)
    print_table(prediction.table().header, prediction.table().rows)


PARTS = {
    "delays": benchmark_delays,
    "compression": benchmark_compression,
    "ranking": benchmark_ranking,
    "trained": benchmark_pretraining,
    "selector": benchmark_selector,
    "rate": benchmark_send_rate,
    "picture": plot_prediction,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", SendDelayWarning)
    for part in sys.argv[1:]:
        PARTS[part]()
        print(f"The machine's load average was {os.getloadavg()[0]:.1f}.\n")
