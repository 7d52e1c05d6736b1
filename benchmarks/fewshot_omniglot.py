"""Long training runs on Omniglot, 5-way 5-shot on unseen characters, over several seeds.

python benchmarks/fewshot_omniglot.py OMNIGLOT OUT --device cuda --jobs 15

An interrupted run resumes from its directory in OUT.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from measure import format_interval, print_table

from learners.meta.fewshot.folder import Folder
from learners.meta.fewshot.settings import resolve
from learners.meta.methods import LaAnilMethod

LAANIL_RATES = {"inner_rate": LaAnilMethod.inner_rate, "outer_rate": LaAnilMethod.outer_rate}
# The methods for each preset. If there are two, the first is the baseline.
COMPARISONS = {
    "mlo-maml-omniglot": {"maml": {"iterations": 2000}, "mlo-maml": {"iterations": 2000}},
    "mlo-maml-omniglot-cpu": {"mlo-maml": {}},
    "laanil-omniglot-cpu": {"anil": LAANIL_RATES, "laanil": {}},
}


def run_training(options, preset, method, seed):
    """Train or resume one run, and return its accuracy metrics in percent."""
    output_directory = options.out / f"{preset}-{method}-{seed}"
    if output_directory.exists():
        run = Folder.open(output_directory, data=str(options.omniglot), device=options.device)
    else:
        overrides = COMPARISONS[preset][method] | {"method": method, "seed": seed, "workers": 1}
        overrides |= {"device": options.device, "test_tasks": 2000}
        run = Folder.create(output_directory, resolve(options.omniglot, preset, **overrides))
    result, validation_scores = run.finish(), 100 * run.checkpoint["history"][:, 2]
    return {
        "size": f"{result['iterations']:,} × {run.experiment.settings.batch}",
        "test": 100 * result["mean"],
        "jitter": np.sqrt(
            np.mean(np.diff(validation_scores[len(validation_scores) // 2 - 1 :]) ** 2) / 2
        ),
        "early": validation_scores[len(validation_scores) // 4 - 1],
    }


def make_table_rows(preset, runs):
    baseline = None
    for method, method_runs in runs.items():
        test_scores = np.array([run["test"] for run in method_runs])
        yield [
            f"`{preset}`",
            f"`{method}`",
            method_runs[0]["size"],
            format_interval(test_scores, ".2f"),
            "" if baseline is None else format_interval(test_scores - baseline, ".2f"),
            *(
                format_interval((run[key] for run in method_runs), ".2f")
                for key in ("jitter", "early")
            ),
        ]
        baseline = test_scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("omniglot", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        futures = {
            (preset, method): [
                pool.submit(run_training, options, preset, method, seed + 1)
                for seed in range(options.seeds)
            ]
            for preset, methods in COMPARISONS.items()
            for method in methods
        }
    table = []
    for preset, methods in COMPARISONS.items():
        table += make_table_rows(
            preset,
            {name: [future.result() for future in futures[preset, name]] for name in methods},
        )
    header = [
        "Preset",
        "Method",
        "Size",
        "Test, % correct",
        "Minus the row above",
        "Jitter",
        "Early",
    ]
    print_table(header, table)


if __name__ == "__main__":
    main()
