"""The results of docs/benchmarks/claims.md: python benchmarks/snap_drift.py [PART...]

`bursts` also replays azure_llm_code.csv, if that trace is in the working directory.
"""

import copy
import functools
from pathlib import Path

import loaded
import numpy as np
import pandas as pd
from curves import FIRST_SETTLED_EPOCH, SEEDS, run_parts
from learner_comparison import AGGREGATE_THOMPSON, build_type_overrides
from measure import format_interval, print_table

import alansim
from alansim.experiments.recovery import count_recovery_epochs

DEFAULT_LEARNER, BASIC_LEARNER = "snap-drift", "snap-drift(metafiles=false, load=false)"
INPUT_VARIANTS = (
    *(f"{DEFAULT_LEARNER}({parameter})" for parameter in ("metafiles=false", "load=false")),
    *(BASIC_LEARNER, f"{DEFAULT_LEARNER}(feedback=rewards)"),
)
REDUCED_SEEDS = SEEDS[:10]
AZURE_TRACE = Path("azure_llm_code.csv")
FAILURE_CONFIG = {"eep": "edge", "mean_time_to_failure": "200 s", "mean_time_to_repair": "15 s"}
SCENARIO_VARIANTS = {
    "30 types": build_type_overrides(30),
    "short failures": {"failures": [FAILURE_CONFIG]},
}


@functools.cache
def load_scenario(name):
    if name != "Azure":
        return (
            alansim.load("mixed", SCENARIO_VARIANTS[name])
            if name in SCENARIO_VARIANTS
            else alansim.load(name)
        )
    document = copy.deepcopy(alansim.load("inference").document.data)
    workload, size_column = document["workload"], {"column": "ContextTokens", "unit": "4 B"}
    del document["epochs"], workload["arrivals"], workload["requests"]["size"]
    workload["trace"] = {
        "file": str(AZURE_TRACE),
        "time": "TIMESTAMP",
        "columns": {"size": size_column},
    }
    return alansim.load(document)


@functools.cache
def measure_curve(name, learner, seed):
    return alansim.run(load_scenario(name), learner, seed=seed).epochs.set_index("epoch")[
        "performance"
    ]


def measure_curves(name, learner, seeds=SEEDS):
    """Return performance as epochs × seeds."""
    return pd.DataFrame({seed: measure_curve(name, learner, seed) for seed in seeds})


def measure_settled_performance(name, learner, seeds=REDUCED_SEEDS):
    return measure_curves(name, learner, seeds).loc[FIRST_SETTLED_EPOCH[name] :].mean()


def average_last_quarter(table):
    return table.iloc[-len(table) // 4 :].mean()


def format_signed_interval(values):
    return format_interval(values, "+.3f").replace("± +", "± ")


def print_relative_performance(numbers, cases):
    def build_row(learner, seeds):
        relative_scores = loaded.measure_relative_performance(learner, numbers, seeds)
        worst_scores = relative_scores.loc[relative_scores.mean(axis=1).idxmin()]
        return [
            f"`{learner}`",
            len(seeds),
            format_interval(relative_scores.mean()),
            format_interval(worst_scores),
        ]

    print_table(
        ["Learner", "Seeds", "Mean", "Worst scenario"], (build_row(*case) for case in cases)
    )


def benchmark_under_load():
    print_relative_performance(
        loaded.REPORTED, [(DEFAULT_LEARNER, SEEDS), *((name, SEEDS[:5]) for name in INPUT_VARIANTS)]
    )


def benchmark_held_out():
    print_relative_performance(
        loaded.HELD_OUT,
        [(name, SEEDS) for name in (DEFAULT_LEARNER, AGGREGATE_THOMPSON, "thompson")],
    )


def benchmark_idle():
    def build_row(name):
        aggregate = average_last_quarter if name in SCENARIO_VARIANTS else pd.DataFrame.mean
        default_regret, basic_regret = (
            aggregate(measure_curves(name, "idle-oracle") - measure_curves(name, learner))
            for learner in (DEFAULT_LEARNER, BASIC_LEARNER)
        )
        return [
            name,
            format_interval(default_regret),
            format_interval(basic_regret),
            format_signed_interval(default_regret - basic_regret),
        ]

    names = "misleading", *SCENARIO_VARIANTS, "bandwidth", "criteria-switch", "mixed", "continuous"
    print_table(
        ["Regret on", f"`{DEFAULT_LEARNER}`", "No metafiles or load", "Difference"],
        map(build_row, names),
    )


def benchmark_bursts():
    def count_recovered_seeds(learner):
        learner_scores, oracle_scores = (
            measure_curves("flash-crowd", learner),
            measure_curves("flash-crowd", "oracle"),
        )
        epochs = [
            [
                count_recovery_epochs(
                    learner_scores[seed].loc[start : start + 79],
                    oracle_scores[seed].loc[start : start + 79],
                )
                for seed in SEEDS
            ]
            for start in (81, 161)
        ]
        return np.isfinite(epochs).all(axis=0).sum()

    def generate_rows():
        learners = DEFAULT_LEARNER, BASIC_LEARNER
        yield "`flash-crowd`: seeds that recover twice", *map(count_recovered_seeds, learners)
        if AZURE_TRACE.exists():
            yield (
                "Azure, whole run",
                *(format_interval(measure_curves("Azure", learner).mean()) for learner in learners),
            )
        oracle_scores = average_last_quarter(measure_curves("offloading", "oracle", REDUCED_SEEDS))
        learner_scores = [
            average_last_quarter(measure_curves("offloading", learner, REDUCED_SEEDS))
            for learner in learners
        ]
        yield "`offloading`, settled", *map(format_interval, learner_scores)
        yield (
            "The same ÷ the oracle's",
            *(format_interval(scores / oracle_scores) for scores in learner_scores),
        )

    print_table(["", f"`{DEFAULT_LEARNER}`", "No metafiles or load"], generate_rows())


def benchmark_ablations():
    variants = (
        *("reselect=none", "reselect=provisional", "categories=1", "attention=false"),
        *("category_vigilance=0", "training=interleaved"),
    )
    learners = (
        "random",
        DEFAULT_LEARNER,
        *INPUT_VARIANTS,
        *(f"{DEFAULT_LEARNER}({parameter})" for parameter in variants),
    )
    print_table(
        ["Learner", *(f"`{name}`" for name in FIRST_SETTLED_EPOCH)],
        (
            [
                f"`{learner}`",
                *(
                    format_interval(measure_settled_performance(name, learner))
                    for name in FIRST_SETTLED_EPOCH
                ),
            ]
            for learner in learners
        ),
    )
    weight_rule_scores = measure_settled_performance(
        "bandwidth", f"{DEFAULT_LEARNER}(reselect=none)", SEEDS
    )
    label = f"The weight rule alone: best of {len(SEEDS)} seeds on `bandwidth`"
    print(f"{label}: {weight_rule_scores.max():.3f}\n")


def benchmark_weight_rules():
    def format_difference(name, rule, reselect):
        suffix = "" if reselect == "credit" else f"(reselect={reselect})"
        return format_signed_interval(
            measure_settled_performance(name, rule + suffix)
            - measure_settled_performance(name, DEFAULT_LEARNER + suffix)
        )

    print_table(
        ["Minus `snap-drift`", "`reselect`", *(f"`{name}`" for name in FIRST_SETTLED_EPOCH)],
        (
            [
                f"`{rule}`",
                reselect,
                *(format_difference(name, rule, reselect) for name in FIRST_SETTLED_EPOCH),
            ]
            for reselect in ("credit", "provisional", "none")
            for rule in ("art", "lvq")
        ),
    )


PARTS = {
    "idle": benchmark_idle,
    "bursts": benchmark_bursts,
    "under_load": benchmark_under_load,
    "held_out": benchmark_held_out,
    "ablations": benchmark_ablations,
    "weight_rules": benchmark_weight_rules,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
