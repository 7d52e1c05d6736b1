"""The oracle under load, compared with the best fixed map and the learners, and its CPU cost.

The part `trace` replays the file that AZURE_LLM_TRACE names: the code trace of Microsoft's
Azure LLM inference dataset 2023.
"""

import os
import time
from pathlib import Path

import loaded
import numpy as np
from curves import run_parts
from measure import format_interval, print_table

import alansim
from alansim.experiments.learner_config import resolve_learner
from alansim.experiments.learner_setup import LearnerPreparer
from alansim.experiments.runner import Runner
from alansim.oracle import calibration
from alansim.workload.encoder import Encoder

SEEDS = loaded.REPORTED_SEEDS
REDUCED_SEEDS = SEEDS[:5]
"""The seeds of every learner except the oracle."""
REFERENCES = ("oracle", "idle-oracle", "best-fixed")
LEARNERS = "best-fixed", "thompson", "best-in-time"
BUNDLED_LEARNERS = (
    *LEARNERS,
    *("linucb", "epsilon-greedy", "snap-drift", "nearest-neighbour"),
    *("earliest-finish", "rule-of-thumb"),
)
ROOT = Path(__file__).parents[1]
ROUTING_RULES = ("random", "round-robin", "least-loaded", "two-choices", "least-delay")


def get_seeds(learner):
    return SEEDS if learner == "oracle" else REDUCED_SEEDS


def measure_performance(scenario, learner, seeds=None):
    seeds = seeds or get_seeds(learner)
    setup = LearnerPreparer().build_setup(
        scenario, resolve_learner(scenario, learner, {}), Encoder.from_scenario(scenario)
    )
    return np.array([Runner(setup, seed).run().summary["performance"] for seed in seeds])


def benchmark_generated():
    seeds = SEEDS[:10]
    relative_scores = {
        name: loaded.measure_relative_performance(name, loaded.REPORTED, get_seeds(name)[:10])
        for name in REFERENCES[:2]
    }
    rows = []
    for number in loaded.REPORTED:
        properties, best_map_scores = (
            loaded.draw_properties(number),
            loaded.measure_best_map(number, seeds),
        )
        decision_interval = "each request" if properties["each_request"] else "each epoch"
        arrivals = "bursty" if properties["bursty"] else "Poisson"
        description = (
            number,
            properties["network"],
            " + ".join(properties["weights"]),
            arrivals,
            properties["load"],
            decision_interval,
        )
        rows.append(
            [
                *description,
                format_interval(best_map_scores),
                *(format_interval(scores.loc[number]) for scores in relative_scores.values()),
            ]
        )
    rows.append(
        [
            "Mean",
            *[""] * 6,
            *(format_interval(scores.mean()) for scores in relative_scores.values()),
        ]
    )
    header = ["Scenario", "Network", "Reward", "Arrivals", "Load", "Decides", "Best map"]
    print_table([*header, *(f"`{name}` ÷ it" for name in relative_scores)], rows)


def benchmark_bundled():
    names = "congested", "flash-crowd", "inference", "offloading", "load-balancing"
    scenarios = {f"`{name}`": alansim.load(name) for name in names}
    epoch_length = scenarios["`flash-crowd`"].settings.epoch_length
    per_epoch = alansim.load("flash-crowd", {"decide_every": epoch_length})
    scenarios[f"`flash-crowd`, `decide_every: {epoch_length}`"] = per_epoch
    print_table(
        ["Scenario", *(f"`{name}`" for name in REFERENCES)],
        (
            [
                name,
                *(
                    format_interval(measure_performance(scenario, learner))
                    for learner in REFERENCES
                ),
            ]
            for name, scenario in scenarios.items()
        ),
    )


def measure_differences(scenario, learners):
    """Return the oracle's performance, and each learner's performance minus the oracle's."""
    oracle_scores = measure_performance(scenario, "oracle", SEEDS[:3])
    return oracle_scores, {
        name: measure_performance(scenario, name, SEEDS[:3]) - oracle_scores for name in learners
    }


def benchmark_learners():
    """Print the best learner on each bundled scenario that has more than one choice."""
    rows = []
    for file in sorted(ROOT.glob("scenarios/*.yaml")):
        if len((scenario := alansim.load(file)).choices) > 1:
            _, differences = measure_differences(scenario, BUNDLED_LEARNERS)
            best_learner = max(differences, key=lambda name: differences[name].mean())
            rows.append(
                [f"`{file.stem}`", f"`{best_learner}`", format_interval(differences[best_learner])]
            )
    print_table(["Scenario", "Best learner", "Performance − the oracle's"], rows)


def benchmark_edge_cases():
    rows, learners = [], ("idle-oracle", *LEARNERS)
    for file in sorted(ROOT.glob("benchmarks/tuning/oracle/*.yaml")):
        oracle_scores, differences = measure_differences(
            alansim.load(file, plugins=[ROOT / "examples/autoscaler.py"]), learners
        )
        title = file.read_text().splitlines()[0].removeprefix("# ")
        rows.append(
            [title, format_interval(oracle_scores), *map(format_interval, differences.values())]
        )
    print_table(["Scenario", *(f"`{name}`" for name in ("oracle", *learners))], rows)


def benchmark_routing_rules():
    rows = []
    for rule in ROUTING_RULES:
        scenario = alansim.load("load-balancing", {"network.routing": rule})
        rows.append([f"`{rule}`", format_interval(measure_performance(scenario, "random"))])
    print_table(["Routing rule on `load-balancing`", "Performance"], rows)


def load_azure_scenario():
    document = alansim.load("inference").document.data
    size_column = {"column": "ContextTokens", "unit": "4 B"}
    trace_config = {
        "file": os.environ["AZURE_LLM_TRACE"],
        "time": "TIMESTAMP",
        "columns": {"size": size_column},
    }
    workload = {"content": "client", "trace": trace_config, "requests": {"time_to_live": "1 s"}}
    return alansim.load(
        {key: value for key, value in document.items() if key != "epochs"} | {"workload": workload}
    )


def benchmark_trace():
    supervised_learners = (
        "laanil",
        "mlo-maml",
        "logistic",
        "nearest-neighbour",
        "logistic(load=false)",
    )
    scenario, learners = (
        load_azure_scenario(),
        (*REFERENCES, *supervised_learners, "laanil(feedback=rewards)", "random"),
    )
    rows = (
        [f"`{name}`", format_interval(measure_performance(scenario, name, REDUCED_SEEDS))]
        for name in learners
    )
    print_table(["Learner", "Performance"], rows)


def benchmark_cost():
    """Print CPU time as a multiple of an `idle-oracle` run, using the minimum of two repeats."""

    def time_run(scenario, learner):
        start = time.process_time()
        measure_performance(scenario, learner, [1])
        return time.process_time() - start

    rows = []
    idle_scenarios = "mixed", "criteria-switch", "drifting-mix", "replayed-log"
    loaded_scenarios = (
        "outage",
        "congested",
        "flash-crowd",
        "inference",
        "offloading",
        "load-balancing",
    )
    for name in (*idle_scenarios, *loaded_scenarios, "serverless"):
        scenario, timings = alansim.load(name), []
        for _ in range(2):
            calibration._kept.cache_clear()
            learners = "idle-oracle", "oracle", "oracle", "best-fixed", "best-fixed"
            timings.append([time_run(scenario, learner) for learner in learners])
        idle_s, first_oracle_s, cached_oracle_s, first_fixed_s, cached_fixed_s = np.min(
            timings, axis=0
        )
        durations = (
            cached_oracle_s,
            max(first_oracle_s - cached_oracle_s, 0),
            cached_fixed_s,
            max(first_fixed_s - cached_fixed_s, 0),
        )
        rows.append(
            [f"`{name}`", f"{idle_s:.2f} s", *(f"{seconds / idle_s:.1f}" for seconds in durations)]
        )
    header = ["A run of `oracle`", "Pilot runs", "A run of `best-fixed`", "Pilot runs"]
    print_table(["Scenario", "A run of `idle-oracle`", *header], rows)


PARTS = {
    "generated": benchmark_generated,
    "bundled": benchmark_bundled,
    "learners": benchmark_learners,
    "edge_cases": benchmark_edge_cases,
    "rules": benchmark_routing_rules,
    "trace": benchmark_trace,
    "cost": benchmark_cost,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
