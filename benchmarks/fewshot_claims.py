"""The papers' comparisons, over several training seeds.

python benchmarks/fewshot_claims.py OUT sine requests
python benchmarks/fewshot_claims.py OUT omniglot --omniglot DIRECTORY

Each run's metrics are saved in OUT, so an interrupted benchmark resumes.
"""

import argparse
import functools
import hashlib
import json
import statistics
from pathlib import Path

import numpy as np
from measure import format_interval, print_table

import alansim
from alansim.simulation.simulation import Simulation
from learners import Sees, meta
from learners.meta import TrainingError
from learners.meta.fewshot.experiment import FewShotExperiment
from learners.meta.fewshot.settings import resolve
from learners.meta.losses import CrossEntropyLoss
from learners.meta.method_registry import make_method
from learners.meta.networks import MlpBackbone, NeuralNetwork
from learners.meta.parallel import train
from learners.meta.selection import LABEL_POOL_ROW_COUNT, POOL_TASK_COUNT, LabelPool
from learners.meta.training import TrainingJob, extract_weights, use_single_thread

CHECKPOINT_COUNT = 20
# Part of each run's cache key, so that a code change invalidates the saved metrics.
SOURCE_CODE = b"".join(
    file.read_bytes() for file in sorted(Path(meta.__file__).parent.rglob("*.py"))
)
# The first variant of each comparison is the baseline. Neither paper decays its outer rate.
LOOK_AHEAD = {
    "anil, 0.001": {"method": "anil", "outer_rate": 0.001},
    "anil, 0.009": {"method": "anil", "outer_rate": 0.009},
    "laanil, 0.009": {"method": "laanil", "outer_rate": 0.009},
}
MULTI_STAGE = {
    "maml": {"method": "maml"},
    "mlo-maml": {"method": "mlo-maml"},
    "no multi-step loss": {"method": "mlo-maml", "anneal": 0},
    "no first-order stage": {"method": "mlo-maml", "latest_switch": 0},
}
# Of the fine-tuning rates from 0.005 to 0.1, the default 0.01 has the best validation score.
PRETRAINED = {"pretrained": {"method": "pretrained"}}


def apply_defaults(variants, **settings):
    return {name: settings | variant for name, variant in variants.items()}


def make_data_job(data, seed, **overrides):
    """Return the job, and a function from weights and a split to per-task scores."""
    checkpoint_interval = overrides["iterations"] // CHECKPOINT_COUNT
    settings = resolve(
        data, **overrides, seed=seed, workers=1, checkpoint_every=checkpoint_interval
    )
    experiment = FewShotExperiment(settings)
    task_counts = {"val": settings.validation_tasks, "test": settings.test_tasks}
    steps = [experiment.test_steps]

    def compute_scores(weights, split):
        return experiment.compute_scores(weights, split, task_counts[split], steps)[0]

    return experiment.job, compute_scores


@functools.cache
def make_practice_pool(seed, n_tasks):
    problem = Simulation(alansim.load("continuous"), Sees.LABELS).problem
    examples = problem.practice.sample(np.random.default_rng(seed), n_tasks, LABEL_POOL_ROW_COUNT)
    return LabelPool(*examples, problem.n_types, max_support=25)


def make_request_job(seed, method, iterations, decay, **parameters):
    """Return the job, and a function that scores held-out practice tasks with 1 to 25 labels."""
    pool = make_practice_pool(seed, POOL_TASK_COUNT)
    held_out_pool = make_practice_pool(0, POOL_TASK_COUNT)
    job = TrainingJob(
        method=make_method(method, parameters),
        network=NeuralNetwork(MlpBackbone((pool.bits.shape[2], 64, 64)), pool.n_types),
        loss=CrossEntropyLoss(),
        source=pool,
        iterations=iterations,
        batch=16,
        seed=seed,
        decay=decay,
        checkpoint_every=iterations // CHECKPOINT_COUNT,
    )

    def compute_scores(weights, split):
        rng, accuracies = np.random.default_rng([0, len(split)]), []
        for _ in range(10 if split == "val" else 100):
            tasks = held_out_pool.sample(rng, 20, slice(None))
            steps = [job.method.last_step]
            (outputs,) = job.method.predict(job.network, job.loss, weights, tasks, steps)
            accuracies.append((outputs.argmax(2) == tasks.query_targets).double().mean(1))
        return np.concatenate(accuracies)

    return job, compute_scores


def measure_training(job, compute_scores):
    validation_curve, cpu_seconds = [], []

    def record_checkpoint(result):
        if result.checkpoint:
            validation_curve.append(
                compute_scores(extract_weights(result.checkpoint), "val").mean()
            )
            cpu_seconds.append(result.cpu_seconds)

    try:
        checkpoint = train(job, on_iteration=record_checkpoint)
    except TrainingError:
        return None
    with use_single_thread():
        test_scores = compute_scores(extract_weights(checkpoint), "test")
    return {
        "test": test_scores.mean(),
        "over tasks": test_scores.std(ddof=1),
        "early": validation_curve[CHECKPOINT_COUNT // 4 - 1],
        # Computed from first differences, so that a steady trend does not count as instability.
        "jitter": np.sqrt(np.mean(np.diff(validation_curve[CHECKPOINT_COUNT // 2 - 1 :]) ** 2) / 2),
        "switch": checkpoint["second_order_from"].item() / job.iterations,
        "cpu": sum(cpu_seconds),
    }


def compare_variants(options, title, make_job, variants, scale):
    """Print a comparison table. Variants are interleaved, so timing drift affects all equally."""
    runs, n_seeds = {name: {} for name in variants}, options.seeds
    for seed in range(1, n_seeds + 1):
        for name, overrides in variants.items():
            digest = hashlib.sha256(repr((title, seed, overrides)).encode() + SOURCE_CODE)
            path = options.out / f"{digest.hexdigest()[:16]}.json"
            if not path.exists():
                path.write_text(json.dumps(measure_training(*make_job(seed, **overrides))))
            if (run := json.loads(path.read_text())) and np.isfinite(run["test"]):
                runs[name][seed] = run
    number_format = ".3f" if scale == 1 else ".1f"

    def format_cell(values, format_spec=number_format):
        values = list(values)
        return format_interval(values, format_spec) if len(values) > 1 else "–"

    rows, names = [], list(variants)
    for name, runs_by_seed in runs.items():
        scaled = {
            key: [scale * run[key] for run in runs_by_seed.values()]
            for key in ("test", "over tasks", "early", "jitter")
        }
        baselines = [
            baseline
            for baseline in names[: names.index(name)]
            if baseline.startswith(("anil", "maml"))
        ]
        differences = (
            format_cell(
                scale * (runs_by_seed[shared_seed]["test"] - runs[baseline][shared_seed]["test"])
                for shared_seed in runs_by_seed.keys() & runs[baseline]
            )
            for baseline in baselines
        )
        rows.append(
            [
                name,
                f"{len(runs_by_seed)} of {n_seeds}",
                format_cell(scaled["test"]),
                "; ".join(differences),
                f"{statistics.stdev(scaled['test']):{number_format}}"
                if len(runs_by_seed) > 1
                else "–",
                *(format_cell(scaled[key]) for key in ("over tasks", "jitter", "early")),
                format_cell((run["switch"] for run in runs_by_seed.values()), ".2f"),
                format_cell((run["cpu"] for run in runs_by_seed.values()), ".1f"),
            ]
        )
    header = [title, "Finished", "Test", "Minus the baselines'", "SD over seeds", "SD over tasks"]
    print_table([*header, "Jitter", "At a quarter", "Second order from", "CPU, s"], rows)


def compare_on_sines(options):
    make_job, defaults = functools.partial(make_data_job, "sine"), {"iterations": 5000}
    compare_variants(
        options, "Sine, MSE", make_job, apply_defaults(MULTI_STAGE | PRETRAINED, **defaults), 1
    )
    paper_variants = {name: MULTI_STAGE[name] for name in ("maml", "mlo-maml")}
    paper_variants = apply_defaults(paper_variants, preset="mlo-maml-sine", iterations=2000)
    compare_variants(options, "Sine at the paper's settings, MSE", make_job, paper_variants, 1)
    look_ahead = apply_defaults(LOOK_AHEAD, iterations=2000, decay=False)
    compare_variants(options, "Sine, MSE", make_job, look_ahead, 1)


def compare_on_requests(options):
    defaults = {"iterations": 1000, "decay": False}
    look_ahead = apply_defaults(LOOK_AHEAD, **defaults, inner_rate=0.108)
    compare_variants(options, "Requests, % correct", make_request_job, look_ahead, 100)
    multi_stage = apply_defaults(MULTI_STAGE, **defaults, outer_rate=0.003, sigma=0.002)
    compare_variants(options, "Requests, % correct", make_request_job, multi_stage, 100)


def compare_on_omniglot(options):
    make_job = functools.partial(make_data_job, options.omniglot)
    defaults = {"split": "random", "width": 16, "batch": 4, "decay": False, "validation_tasks": 20}
    defaults |= {"test_tasks": 300, "iterations": 300}
    look_ahead = apply_defaults(LOOK_AHEAD, **defaults, inner_rate=0.108)
    compare_variants(options, "Omniglot, % correct", make_job, look_ahead, 100)
    defaults |= {"shots": 1, "queries": 2, "steps": 3, "inner_rate": 0.1, "outer_rate": 0.003}
    compare_variants(
        options,
        "Omniglot, 1-shot, % correct",
        make_job,
        apply_defaults(MULTI_STAGE, **defaults),
        100,
    )


def main():
    parts = {
        "sine": compare_on_sines,
        "requests": compare_on_requests,
        "omniglot": compare_on_omniglot,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--omniglot", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if "omniglot" in options.parts and not options.omniglot:
        parser.error("omniglot needs --omniglot DIRECTORY")
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
