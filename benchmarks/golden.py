"""Print a digest of each seeded output, to show that a refactoring changes no result.

Run it before and after the change, on one machine, and compare the two outputs with `diff`.

    python benchmarks/golden.py [SCENARIO.yaml ...] > digests.txt
"""

import hashlib
import sys
import tempfile
from pathlib import Path

import alansim

SCENARIO_DIRECTORY = Path(__file__).parents[1] / "scenarios"
MAIN_LEARNERS = ("thompson", "snap-drift", "oracle")
OTHER_LEARNERS = (
    *("random", "best-fixed", "idle-oracle", "rule-of-thumb", "earliest-finish", "best-in-time"),
    *("logistic", "nearest-neighbour", "perceptron", "mlp", "art", "lvq", "smart", "linucb"),
    *("epsilon-greedy", "thompson(feedback=performance)", "snap-drift(feedback=rewards)"),
)
REQUEST_COUNT = 600


def load_shortened_scenario(file):
    """Load a scenario, and limit it to about `REQUEST_COUNT` requests."""
    scenario = alansim.load(file)
    epoch_count = max(REQUEST_COUNT // scenario.settings.epoch_length, 1)
    if scenario.n_epochs <= epoch_count:
        return scenario
    return alansim.load(scenario, {"epochs": epoch_count, "duration": None})


def print_digests(label, directory):
    """Print the SHA-256 of each table in `directory`. The other files hold timings or paths."""
    for file in sorted(directory.iterdir()):
        if file.suffix in (".csv", ".parquet") or file.name == "summary.json":
            print(label, file.name, hashlib.sha256(file.read_bytes()).hexdigest()[:16])


def main(extra_files):
    """Run every bundled scenario, every learner that needs no torch, and one study."""
    files = [*sorted(SCENARIO_DIRECTORY.glob("*.yaml")), *map(Path, extra_files)]
    for file in files:
        scenario = load_shortened_scenario(file)
        uses_all_learners = file.stem in ("mixed", "offloading")
        for learner in MAIN_LEARNERS + OTHER_LEARNERS * uses_all_learners:
            with tempfile.TemporaryDirectory() as directory:
                alansim.run(scenario, learner, out=directory, plot=False)
                print_digests(f"{file.stem} {learner}", Path(directory))
    with tempfile.TemporaryDirectory() as directory:
        scenario = load_shortened_scenario(SCENARIO_DIRECTORY / "offloading.yaml")
        results = alansim.compare(
            scenario, ["thompson"], seeds=2, out=directory, plot=False, jobs=1
        )
        print_digests("compare", Path(directory))
        print(results.table().text())


if __name__ == "__main__":
    main(sys.argv[1:])
