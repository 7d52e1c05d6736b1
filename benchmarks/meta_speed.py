"""The meta-learning core against torchopt with vmap, and two workers against one.

.venv-bench/bin/python benchmarks/meta_speed.py peer
.venv/bin/python benchmarks/meta_speed.py workers      # needs two idle cores
"""

import argparse
import dataclasses
import time

import numpy as np
import torch
from measure import compute_ratios, format_interval, print_table, time_interleaved
from torch.nn import functional

from learners.meta.losses import CrossEntropyLoss
from learners.meta.methods import AnilMethod, MamlMethod
from learners.meta.networks import MlpBackbone, NeuralNetwork
from learners.meta.parallel import choose_worker_count, train
from learners.meta.tasks import TaskBatch
from learners.meta.training import Replica, TrainingJob

BATCH_SIZE, WAYS, SHOTS, QUERIES, INPUT_WIDTH = 32, 5, 5, 15, 32
REPEATS, ROUNDS = 10, 15
WORKERS_HEADER = ["Job", "1 worker, ms", "2 workers, ms", "Ratio", "Start, s", "Loss gap", "auto"]


@dataclasses.dataclass
class ConstantTaskSource:
    """Returns the same tasks on every call, which excludes sampling from the timings."""

    tasks: TaskBatch

    def sample(self, rng, n_tasks, task_slice):
        return TaskBatch._make(tensor[task_slice] for tensor in self.tasks)


def make_mlp_job(method, width, iterations=1):
    torch.manual_seed(0)
    centres, tensors = torch.randn(BATCH_SIZE, WAYS, INPUT_WIDTH), []
    for count in (SHOTS, QUERIES):
        inputs = centres.repeat(1, count, 1) + torch.randn(BATCH_SIZE, WAYS * count, INPUT_WIDTH)
        tensors += [inputs, torch.arange(WAYS).repeat(BATCH_SIZE, count)]
    return TrainingJob(
        method=method,
        network=NeuralNetwork(MlpBackbone((INPUT_WIDTH, width, width)), WAYS),
        loss=CrossEntropyLoss(),
        source=ConstantTaskSource(TaskBatch(*tensors)),
        iterations=iterations,
        batch=BATCH_SIZE,
        seed=0,
    )


def compute_torchopt_gradient(job, weights):
    """Return the meta-gradient from torchopt's functional SGD under vmap, without nn.Module."""
    import torchopt

    sgd = torchopt.sgd(job.method.inner_rate)

    def embed_rows(parameters, rows):
        for weight, bias in job.network.backbone.layer_names:
            rows = functional.linear(rows, parameters[weight], parameters[bias]).relu()
        return rows

    def compute_head_loss(parameters, features, targets):
        outputs = functional.linear(features, parameters["head.weight"], parameters["head.bias"])
        return functional.cross_entropy(outputs, targets)

    def compute_network_loss(parameters, rows, targets):
        return compute_head_loss(parameters, embed_rows(parameters, rows), targets)

    def compute_query_loss(support, support_targets, query, query_targets):
        parameters = {name: weights[name] for name in job.method.get_inner_rates(weights)}
        loss_function = compute_network_loss
        if isinstance(job.method, AnilMethod):
            support = embed_rows(weights, support)
            query = embed_rows(weights, query)
            loss_function = compute_head_loss
        state = sgd.init(parameters)
        for _ in range(job.method.steps):
            gradients = torch.func.grad(loss_function)(parameters, support, support_targets)
            updates, state = sgd.update(gradients, state, inplace=False)
            parameters = torchopt.apply_updates(parameters, updates, inplace=False)
        return loss_function(parameters, query, query_targets)

    losses = torch.func.vmap(compute_query_loss)(*job.source.tasks)
    gradients = torch.autograd.grad(losses.mean(), list(weights.values()))
    return torch.cat([gradient.flatten() for gradient in gradients])


def benchmark_torchopt(method):
    job = make_mlp_job(method, 64)
    replica = Replica(job)
    replica.weights["head.weight"].detach().normal_(0, 0.1)
    implementations = {
        "alansim": lambda: replica.compute_meta_gradient(0, second_order=True)[0],
        "torchopt": lambda: compute_torchopt_gradient(job, replica.weights),
    }
    torch.testing.assert_close(
        *(compute_gradient() for compute_gradient in implementations.values())
    )
    seconds = time_interleaved(
        {
            name: lambda function=function: [function() for _ in range(REPEATS)]
            for name, function in implementations.items()
        },
        ROUNDS,
    )
    throughputs = [
        format_interval([REPEATS * BATCH_SIZE / duration for duration in durations], ",.0f")
        for durations in seconds.values()
    ]
    speed_up = format_interval(compute_ratios(seconds["torchopt"], seconds["alansim"]), ".2f")
    return [type(method).__name__.removesuffix("Method").upper(), *throughputs, speed_up]


def time_training(job, n_workers):
    """Return the start-up seconds (two iterations), median iteration seconds and checkpoint."""
    timestamps, start_time = [], time.perf_counter()
    checkpoint = train(
        job, n_workers, on_iteration=lambda result: timestamps.append(time.perf_counter())
    )
    return timestamps[1] - start_time, np.median(np.diff(timestamps[1:])), checkpoint


def benchmark_two_workers(name, job):
    n_rows = job.source.tasks.n_support + job.source.tasks.query.shape[1]
    one_worker_runs, two_worker_runs = zip(
        *([time_training(job, n_workers) for n_workers in (1, 2)] for _ in range(4)), strict=True
    )
    durations = [[run[1] for run in runs] for runs in (one_worker_runs, two_worker_runs)]
    losses = [runs[0][2]["training_loss"] for runs in (one_worker_runs, two_worker_runs)]
    return [
        name,
        *(
            format_interval([1000 * duration for duration in seconds], ".1f")
            for seconds in durations
        ),
        format_interval(compute_ratios(*durations), ".2f"),
        format_interval([run[0] for run in two_worker_runs], ".1f"),
        f"{abs(losses[0] - losses[1]).max():.0e}",
        choose_worker_count(job.network, job.batch, n_rows, 10_000, "cpu"),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["peer", "workers"])
    torch.set_num_threads(1)
    if parser.parse_args().part == "peer":
        header = ["Tasks per CPU-second", "alansim", "torchopt + vmap", "Ratio"]
        print_table(header, [benchmark_torchopt(method) for method in (AnilMethod(), MamlMethod())])
    else:
        rows = []
        for method, width, iterations in (
            (AnilMethod(), 64, 100),
            (AnilMethod(inner_rate=0.001), 1024, 10),
        ):
            job = dataclasses.replace(
                make_mlp_job(method, width, iterations), chunk_size=BATCH_SIZE // 2
            )
            rows.append(benchmark_two_workers(f"ANIL, MLP of width {width}", job))
        print_table(WORKERS_HEADER, rows)


if __name__ == "__main__":
    main()
