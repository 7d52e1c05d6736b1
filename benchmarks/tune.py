"""Choose learners' defaults, with the same budget for each: python benchmarks/tune.py LEARNER...

Settings are drawn at random from `SPACES` in tuning/*_spaces.py. Each runs once on every scenario
in tuning/, and the best few run again on more seeds. The score is the performance over all epochs,
standardised across the settings on each scenario, so that the noisiest scenario does not
dominate. Neither these scenarios nor these seeds are used for any reported result.
"""

import argparse
import itertools
import random
import runpy
import time
from pathlib import Path

import numpy as np
from measure import print_table

import alansim
from learners import registry

TUNING_DIRECTORY = Path(__file__).parent / "tuning"
SETTING_COUNT, SHORTLIST_SIZE = 48, 8
SCREENING_SEED, SHORTLIST_SEEDS = 1001, range(1002, 1007)
MIN_STANDARD_DEVIATION = 0.005


def read_spaces():
    files = sorted(TUNING_DIRECTORY.glob("*_spaces.py"))
    return {name: space for file in files for name, space in runpy.run_path(file)["SPACES"].items()}


def draw_settings(space):
    grid = [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]
    return random.Random(SCREENING_SEED).sample(grid, min(SETTING_COUNT, len(grid)))


def measure_performance(learner, scenarios, seed):
    runs = (alansim.run(scenario, learner=learner, seed=seed) for scenario in scenarios.values())
    return [run.epochs["performance"].mean() for run in runs]


def tune_learner(name, space, scenarios):
    start = time.process_time()
    spec = registry.find(name)
    learners = [spec.with_parameters(setting).name for setting in draw_settings(space)]
    results = {
        learner: [measure_performance(learner, scenarios, SCREENING_SEED)] for learner in learners
    }

    screening_results = np.concatenate(list(results.values()))
    means, deviations = (
        screening_results.mean(axis=0),
        np.maximum(screening_results.std(axis=0), MIN_STANDARD_DEVIATION),
    )

    def compute_score(learner):
        return np.mean((np.array(results[learner]) - means) / deviations)

    ranking = sorted(learners, key=compute_score, reverse=True)
    for learner in ranking[:SHORTLIST_SIZE]:
        results[learner] += [
            measure_performance(learner, scenarios, seed) for seed in SHORTLIST_SEEDS
        ]
    ranking[:SHORTLIST_SIZE] = sorted(ranking[:SHORTLIST_SIZE], key=compute_score, reverse=True)

    print_table(
        ["Setting", "Seeds", "Score", *scenarios],
        (
            [learner, len(results[learner]), f"{compute_score(learner):.2f}"]
            + [f"{mean:.3f}" for mean in np.mean(results[learner], axis=0)]
            for learner in ranking
        ),
    )
    is_default = registry.find(ranking[0]).parameters == spec.parameters
    print(f"Best: {ranking[0]}, which is {'' if is_default else 'NOT '}the default.")
    print(f"{time.process_time() - start:.0f} CPU-seconds\n", flush=True)


def main():
    spaces = read_spaces()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("learners", nargs="+", choices=list(spaces))
    names = parser.parse_args().learners
    scenarios = {path.stem: alansim.load(path) for path in sorted(TUNING_DIRECTORY.glob("*.yaml"))}
    for name in names:
        tune_learner(name, spaces[name], scenarios)


if __name__ == "__main__":
    main()
