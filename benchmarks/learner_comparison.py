"""The learning results of docs/benchmarks/learners.md.

    python benchmarks/learner_comparison.py [PART...]

The part `vowpal` needs the packages in requirements.txt.
The part `trace` needs AZURE_LLM_TRACE (see oracle.py).
"""

from pathlib import Path

import loaded
import numpy as np
from curves import SEEDS, measure_curves, measure_regret, run_parts
from measure import format_interval, print_table
from oracle import ROUTING_RULES, load_azure_scenario

import alansim
from alansim.experiments.recovery import count_recovery_epochs
from learners import registry

VOWPAL = f"{Path(__file__).with_name('vowpal.py')}:VowpalWabbit"
REDUCED_SEEDS = SEEDS[:5]
AGGREGATE_THOMPSON = "thompson(feedback=performance)"
IDLE_SCENARIOS = "bandwidth", "criteria-switch", "mixed", "misleading", "continuous"
IDLE_LEARNERS = (
    *("random", "rule-of-thumb", AGGREGATE_THOMPSON, "epsilon-greedy", "linucb", "thompson"),
    *("smart", "perceptron", "mlp", "logistic", "nearest-neighbour"),
)
LOADED_SCENARIOS = "congested", "flash-crowd", "offloading", "load-balancing"
LOAD_LEARNERS = (
    *("thompson", "linucb", "epsilon-greedy", "thompson(load=false)", AGGREGATE_THOMPSON),
    *("best-in-time", "earliest-finish"),
)
RECOVERY_TOLERANCE, RECOVERY_EPOCH = 0.1, 15
"""The target after an outage: within the tolerance of settled performance by that epoch."""


def get_seeds(learner):
    return SEEDS if learner in ("thompson", "oracle") else REDUCED_SEEDS


def print_learner_table(learners, columns, build_cells):
    """Print one row per learner, with the cells from `build_cells(learner, seeds)`."""
    print_table(
        ["Learner", "Sees", "Seeds", *columns],
        (
            [f"`{name}`", registry.find(name).sees.value, len(seeds), *build_cells(name, seeds)]
            for name, seeds in zip(learners, map(get_seeds, learners), strict=True)
        ),
    )


def benchmark_regret():
    def build_cells(name, seeds):
        return [
            format_interval(measure_regret(scenario, name, seeds=seeds).mean())
            for scenario in IDLE_SCENARIOS
        ]

    print_learner_table(
        IDLE_LEARNERS, [f"`{scenario}`" for scenario in IDLE_SCENARIOS], build_cells
    )


def benchmark_generated():
    def build_cells(name, seeds):
        relative_scores = loaded.measure_relative_performance(name, loaded.REPORTED, seeds)
        return [
            format_interval(relative_scores.mean()),
            format_interval(relative_scores.loc[relative_scores.mean(axis=1).idxmin()]),
        ]

    print_learner_table(LOAD_LEARNERS, ["Mean", "Worst scenario"], build_cells)


def average_last_quarter(curve):
    return curve.iloc[-len(curve) // 4 :].mean()


def benchmark_bundled():
    def build_cells(name, seeds):
        curve_by_scenario = {
            scenario: measure_curves(scenario, name, seeds=seeds) for scenario in LOADED_SCENARIOS
        }
        return [
            format_interval(
                curve.mean() if scenario == "flash-crowd" else average_last_quarter(curve)
            )
            for scenario, curve in curve_by_scenario.items()
        ]

    print_learner_table(
        (*LOAD_LEARNERS, "best-fixed", "oracle"),
        [f"`{scenario}`" for scenario in LOADED_SCENARIOS],
        build_cells,
    )
    thompson_scores, oracle_scores = (
        average_last_quarter(measure_curves("offloading", name)) for name in ("thompson", "oracle")
    )
    print(
        f"thompson ÷ the oracle on `offloading`: "
        f"{format_interval(thompson_scores / oracle_scores)}\n"
    )
    for rule in ROUTING_RULES:
        curve = measure_curves("load-balancing", "random", {"network.routing": rule}, REDUCED_SEEDS)
        print(f"`load-balancing` under `{rule}`: {format_interval(average_last_quarter(curve))}")

    thompson_scores, oracle_scores = (
        measure_curves("flash-crowd", name) for name in ("thompson", "oracle")
    )
    start, end = (event.epoch for event in alansim.load("flash-crowd").settings.events)
    for boundary, span in ("start", slice(start, end - 1)), ("end", slice(end, None)):
        epochs = [
            count_recovery_epochs(thompson_scores.loc[span, seed], oracle_scores.loc[span, seed])
            for seed in SEEDS
        ]
        print(f"Epochs to recover from the {boundary} of `flash-crowd`'s surge: {sorted(epochs)}")


def benchmark_trace():
    scenario = load_azure_scenario()

    def build_cells(name, seeds):
        runs = (alansim.run(scenario, name, seed=seed) for seed in seeds)
        return [format_interval(run.summary["performance"].item() for run in runs)]

    print_learner_table(LOAD_LEARNERS, ["Azure trace"], build_cells)


def benchmark_vowpal():
    def build_row(scenario):
        # The best setting of each method in tune.py's search.
        names = "thompson", f"{VOWPAL}(method=epsilon, baseline=0.5)", VOWPAL
        thompson_regret, *vowpal_regrets = (
            measure_regret(scenario, name, seeds=REDUCED_SEEDS).mean() for name in names
        )
        return [
            f"`{scenario}`",
            *(format_interval(values, ".4f") for values in (thompson_regret, *vowpal_regrets)),
        ]

    print_table(
        ["Regret", "`thompson`", "VW ε-greedy", "VW SquareCB"],
        map(build_row, ("criteria-switch", "mixed")),
    )


def benchmark_outage():
    scenario = alansim.load("outage")
    failure_epoch, repair_epoch = (event.epoch for event in scenario.settings.events)
    spans = {
        "the cut": slice(failure_epoch, repair_epoch - 1),
        "the repair": slice(repair_epoch, None),
    }

    def build_row(learner, event):
        curve = measure_curves("outage", learner).loc[spans[event]]
        settled_level = curve.iloc[len(curve) // 2 :].mean()
        deficits = settled_level - curve
        unrecovered_epochs = np.flatnonzero(deficits.mean(axis=1) > RECOVERY_TOLERANCE)
        recovered_count = int((deficits.iloc[RECOVERY_EPOCH - 1] <= RECOVERY_TOLERANCE).sum())
        return [
            f"`{learner}`",
            event,
            format_interval(settled_level),
            unrecovered_epochs.max(initial=-1) + 1,
            recovered_count,
        ]

    header = [
        "Learner",
        "After",
        "Settled",
        f"Epochs until the mean stays within {RECOVERY_TOLERANCE}",
    ]
    print_table(
        [*header, f"Seeds within {RECOVERY_TOLERANCE} in epoch {RECOVERY_EPOCH}"],
        (
            build_row(name, event)
            for name in ("snap-drift", "thompson", "oracle")
            for event in spans
        ),
    )


def build_type_overrides(type_count):
    bandwidths = np.random.default_rng(0).permutation(np.geomspace(30, 2200, type_count))
    type_configs = (
        {"bandwidth": f"{bandwidth:.0f} kbit/s", "execution_time": "100 ms"}
        for bandwidth in bandwidths
    )
    return {"proxylets": {f"type-{i}": type_config for i, type_config in enumerate(type_configs)}}


def benchmark_stress_cases():
    def build_link_overrides(**access_properties):
        origin_link = {"ends": ["edge", "origin"], "delay": "20 ms"}
        return {
            "network.links": [
                {"ends": ["campus", "edge"], "delay": "2 ms"} | access_properties,
                origin_link,
            ]
        }

    def build_mix_event(epoch, share):
        return {"epoch": epoch, "mix": {"video": share, "bulk": share}}

    slowdown = {"proxylet": "text-compress", "bandwidth": 8}
    failure_config = {"eep": "edge", "mean_time_to_failure": "200 s", "mean_time_to_repair": "15 s"}
    high_rate_overrides = {
        "workload.arrivals": {"poisson": "200/s"},
        "network.eeps.edge": {"slots": 500},
    }
    cases = {
        "1 request per epoch": {"epoch_length": 1, "epochs": 10_000},
        "1,000 requests per epoch, 60 epochs": {"epoch_length": 1000, "epochs": 60},
        "2 types": build_type_overrides(2),
        "30 types": build_type_overrides(30),
        "200 types": build_type_overrides(200),
        "a best type withdrawn": {"events": [{"epoch": 101, "withdraw": "text-compress"}]},
        "a best type slows": {"events": [{"epoch": 101, "slow_down": slowdown}]},
        "two classes start late": {"events": [build_mix_event(1, 0), build_mix_event(101, 5)]},
        "feedback 10 or more epochs late for slow replies": high_rate_overrides
        | build_link_overrides(),
        "15% of replies lost": build_link_overrides(loss="15%"),
        "the EEP fails for about 1 epoch in 17": {"failures": [failure_config]},
    }

    def format_regret(learner, overrides):
        return format_interval(
            average_last_quarter(measure_regret("mixed", learner, overrides, REDUCED_SEEDS))
        )

    learners = "thompson(load=false)", "thompson"
    print_table(
        ["`mixed`, with", *(f"`{name}`" for name in learners)],
        ([case, *(format_regret(name, cases[case]) for name in learners)] for case in cases),
    )


PARTS = {
    "generated": benchmark_generated,
    "bundled": benchmark_bundled,
    "trace": benchmark_trace,
    "regrets": benchmark_regret,
    "outage": benchmark_outage,
    "stress": benchmark_stress_cases,
    "vowpal": benchmark_vowpal,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
