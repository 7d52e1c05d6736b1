"""Performance by epoch on the reported seeds, for the learning benchmarks."""

import argparse

import pandas as pd

import alansim

SEEDS = range(1, 21)
FIRST_SETTLED_EPOCH = {"bandwidth": 28, "mixed": 100, "congested": 100, "continuous": 100}

_curve_cache = {}


def measure_curves(scenario, learner, overrides=None, seeds=SEEDS):
    """Return performance as epochs × seeds. `overrides` maps scenario keys to values."""
    if (key := (scenario, learner, repr(overrides), seeds)) not in _curve_cache:
        loaded_scenario = alansim.load(scenario, set=overrides)
        epochs = pd.concat(
            alansim.run(loaded_scenario, learner, seed=seed).epochs for seed in seeds
        )
        _curve_cache[key] = epochs.pivot(index="epoch", columns="seed", values="performance")
    return _curve_cache[key]


def measure_regret(scenario, learner, overrides=None, seeds=SEEDS):
    return measure_curves(scenario, "oracle", overrides, seeds) - measure_curves(
        scenario, learner, overrides, seeds
    )


def measure_settled_performance(scenario, learner):
    return measure_curves(scenario, learner).loc[FIRST_SETTLED_EPOCH[scenario] :].mean()


def run_parts(description, parts):
    """Call the functions in `parts` whose keys are on the command line, or all of them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    for name in parser.parse_args().parts or parts:
        if name not in parts:
            parser.error(f"PART must be one of {', '.join(parts)}, got {name!r}")
        parts[name]()
