"""Selection quality of the few-shot learners: python benchmarks/meta_selection.py PART..."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from measure import format_interval, print_table

import alansim
from learners import registry
from learners.meta import selectors
from learners.meta.training import extract_weights

SEED_COUNT, TRAIN_SEED_COUNT = 20, 4
PAPER_LEARNERS = ["laanil", "mlo-maml"]
REWARD_LEARNERS = [f"{name}(feedback=rewards)" for name in PAPER_LEARNERS]
BASELINES = ["maml", "fomaml", "anil", "meta-sgd", "protonet", "matching-net", "siamese"]
NON_META_LEARNERS = ["pretrained", "logistic", "nearest-neighbour"]
PLOT_PATH = Path(__file__).parents[1] / "docs" / "img" / "few-labels.png"


def measure_performance(scenario, learners, changes=None, train_seeds=TRAIN_SEED_COUNT):
    """Return each learner's performance table, epochs × seeds."""
    results = alansim.compare(
        scenario,
        [*learners, "oracle"],
        set=changes,
        seeds=SEED_COUNT,
        first_seed=1,
        train_seeds=train_seeds,
        jobs=1,
    )
    assert not len(results.failures), results.failures
    return {
        name: rows.pivot(index="epoch", columns="seed", values="performance")
        for name, rows in results.epochs.groupby("learner", sort=False)
    }


def compute_oracle_ratio(tables, name, first_epoch, last_epoch):
    return (
        tables[name].loc[first_epoch:last_epoch].mean()
        / tables["oracle"].loc[first_epoch:last_epoch].mean()
    )


def compare_with_few_labels(scenario, learners):
    tables = measure_performance(scenario, [*learners, *NON_META_LEARNERS], {"epochs": 40})
    regret = {name: (tables["oracle"] - table).loc[2:6].mean() for name, table in tables.items()}
    print_table(
        [scenario, "Regret, epochs 2–6", "Minus logistic's", "Share of oracle, epochs 7–40"],
        (
            [
                name,
                format_interval(regret[name], ".4f"),
                format_interval(regret[name] - regret["logistic"], ".4f"),
                format_interval(compute_oracle_ratio(tables, name, 7, 40)),
            ]
            for name in tables
            if name != "oracle"
        ),
    )
    return tables


def compare_on_mixed():
    return compare_with_few_labels("mixed", [*PAPER_LEARNERS, *BASELINES])


def compare_on_continuous():
    return compare_with_few_labels("continuous", PAPER_LEARNERS)


def plot_regret():
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    comparisons = {"mixed": compare_on_mixed, "continuous": compare_on_continuous}
    for axes, (scenario, compare) in zip(figure.subplots(1, 2), comparisons.items(), strict=True):
        tables = compare()
        for name, marker in zip([*PAPER_LEARNERS, "logistic", "pretrained"], "os^v", strict=True):
            regret = (tables["oracle"] - tables[name]).loc[2:12]
            mean = regret.mean(axis=1)
            half_width = 2.093 * regret.sem(axis=1)  # Student's t quantile for 20 seeds.
            axes.plot(mean, marker=marker, markersize=4, label=name)
            axes.fill_between(mean.index, mean - half_width, mean + half_width, alpha=0.12)
        axes.set(title=scenario, xlabel="Epoch (5 new labels in each)", ylabel="Regret")
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(title="Sees labels", frameon=False, ncols=2)
    PLOT_PATH.parent.mkdir(exist_ok=True)
    figure.savefig(PLOT_PATH, dpi=110)


def measure_switch_recovery():
    tables, rows = measure_performance("criteria-switch", PAPER_LEARNERS, train_seeds=1), []
    for name in PAPER_LEARNERS:
        for change_epoch in (101, 201):
            oracle_ratios = (tables[name] / tables["oracle"]).loc[change_epoch : change_epoch + 99]
            epochs = (oracle_ratios < 0.9).cumprod().sum()
            recovered_ratio = compute_oracle_ratio(
                tables, name, change_epoch + 9, change_epoch + 99
            )
            rows.append(
                [
                    name,
                    change_epoch,
                    format_interval(epochs, ".1f"),
                    epochs.max(),
                    format_interval(recovered_ratio),
                ]
            )
    print_table(["Learner", "Change", "Epochs under 0.9", "Worst", "From the 10th on"], rows)


def make_unadapted_spec(learner_class):
    """Return a learner that uses the unadapted network, instead of choosing randomly."""

    class UnadaptedLearner(learner_class):
        def select(self, requests):
            weights = {name: weight[None] for name, weight in extract_weights(self.state()).items()}
            bits = torch.tensor(requests.bits[None], dtype=torch.float32)
            return requests.best(self._make_network().compute_outputs(weights, bits, 0)[0].numpy())

    name = f"{learner_class.method_name}, network unadapted"
    return registry.create_spec(name, UnadaptedLearner, {"iterations": 200}, name)


def compare_without_labels():
    changes = {"epochs": 40, "feedback.labels_per_epoch": 0}
    networks = [make_unadapted_spec(selectors.LaAnil), make_unadapted_spec(selectors.MloMaml)]
    tables = measure_performance(
        "mixed", [*PAPER_LEARNERS, "best-fixed", "random"], changes, train_seeds=1
    )
    tables |= measure_performance("mixed", networks, changes, train_seeds=SEED_COUNT)
    rows = ([name, format_interval(table.mean())] for name, table in tables.items())
    print_table(["With no labels", "Performance"], rows)


def compare_with_thompson(scenario, learners, epochs=None, train_seeds=1):
    """Print the regret with reward feedback, over `epochs` epochs or the whole run."""
    results = alansim.compare(
        scenario,
        ["thompson", *learners],
        set={"epochs": epochs} if epochs else None,
        seeds=SEED_COUNT,
        first_seed=1,
        train_seeds=train_seeds,
        jobs=1,
    )
    assert not len(results.failures), results.failures
    regret = results.summary.pivot(index="seed", columns="learner", values="regret")
    print_table(
        [scenario, "Regret", "Minus thompson's, paired"],
        (
            [
                name,
                format_interval(regret[name], ".4f"),
                format_interval(regret[name] - regret["thompson"], ".4f"),
            ]
            for name in ["thompson", *learners]
        ),
    )


def compare_on_early_rewards():
    for scenario in ("mixed", "continuous"):
        compare_with_thompson(
            scenario, [*REWARD_LEARNERS, "laanil(feedback=rewards, iterations=1)"], 20, 2
        )


def compare_on_full_runs():
    for scenario in ("continuous", "misleading", "criteria-switch"):
        compare_with_thompson(scenario, REWARD_LEARNERS)


def measure_cpu_seconds(code, cache_directory):
    start_seconds = sum(os.times()[2:4])
    environment = os.environ | {"ALANSIM_CACHE": cache_directory}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True, capture_output=True)
    return sum(os.times()[2:4]) - start_seconds


def measure_training_cost():
    scripts = {
        learner: f"import alansim; alansim.run('mixed', {learner!r})"
        for learner in [*PAPER_LEARNERS, "logistic"]
    }
    rows = []
    for name, code in (scripts | {"import torch": "import torch"}).items():
        seconds = []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as cache_directory:
                seconds.append(
                    (
                        measure_cpu_seconds(code, cache_directory),
                        measure_cpu_seconds(code, cache_directory),
                    )
                )
        rows.append(
            [name, *(format_interval(samples, ".1f") for samples in zip(*seconds, strict=True))]
        )
    print_table(["CPU-seconds", "First use", "Cached"], rows)


def main():
    parts = {
        "mixed": compare_on_mixed,
        "continuous": compare_on_continuous,
        "picture": plot_regret,
        "switch": measure_switch_recovery,
        "no_labels": compare_without_labels,
        "rewards": compare_on_early_rewards,
        "rewards_elsewhere": compare_on_full_runs,
        "cost": measure_training_cost,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
