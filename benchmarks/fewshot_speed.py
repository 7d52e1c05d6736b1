"""Meta-gradients on CNN4 against higher, torchopt and torch.func, and two workers against one.

.venv-bench/bin/python benchmarks/fewshot_speed.py peers
.venv/bin/python benchmarks/fewshot_speed.py workers      # needs two idle cores
.venv-bench/bin/python benchmarks/fewshot_speed.py gpu    # needs CUDA
"""

import argparse
import dataclasses
import statistics
import time

import torch
from measure import compute_ratios, format_interval, print_table, time_interleaved
from meta_speed import WORKERS_HEADER, ConstantTaskSource, benchmark_two_workers
from torch import nn
from torch.nn import functional

from learners.meta.convnets import Cnn4
from learners.meta.losses import CrossEntropyLoss
from learners.meta.methods import AnilMethod, MamlMethod
from learners.meta.networks import NeuralNetwork
from learners.meta.tasks import TaskBatch
from learners.meta.training import Replica, TrainingJob, use_deterministic_kernels

BATCH_SIZE, WAYS, IMAGE_SIZE, WIDTH, ROUNDS = 8, 5, 28, 64, 12
LAYOUTS = {"": torch.contiguous_format, ", channels last": torch.channels_last}


def make_cnn_job(method, queries, iterations=1, shots=1, batch_size=BATCH_SIZE):
    torch.manual_seed(0)
    tensors = []
    for count in (shots, queries):
        images = torch.randn(batch_size, WAYS * count, 1, IMAGE_SIZE, IMAGE_SIZE)
        tensors += [images, torch.arange(WAYS).repeat(batch_size, count)]
    return TrainingJob(
        method=method,
        network=NeuralNetwork(Cnn4(1, IMAGE_SIZE, WIDTH), WAYS),
        loss=CrossEntropyLoss(),
        source=ConstantTaskSource(TaskBatch(*tensors)),
        iterations=iterations,
        batch=batch_size,
        seed=0,
        chunk_size=1,
    )


def adapt_with_higher(head, method, support, targets, query):
    import higher

    sgd = torch.optim.SGD(head.parameters(), lr=method.inner_rate)
    with higher.innerloop_ctx(head, sgd, copy_initial_weights=False) as (adapted_head, optimiser):
        for _ in range(method.steps):
            optimiser.step(functional.cross_entropy(adapted_head(support), targets))
        return adapted_head(query)


def adapt_with_torchopt(head, method, support, targets, query):
    import torchopt

    initial_state = torchopt.extract_state_dict(head)
    sgd = torchopt.MetaSGD(head, lr=method.inner_rate)
    for _ in range(method.steps):
        sgd.step(functional.cross_entropy(head(support), targets))
    outputs = head(query)
    torchopt.recover_state_dict(head, initial_state)
    return outputs


def make_body_and_head():
    layers = []
    for n_in in (1, WIDTH, WIDTH, WIDTH):
        layers += [nn.Conv2d(n_in, WIDTH, 3, padding=1, bias=False)]
        layers += [nn.BatchNorm2d(WIDTH, track_running_stats=False), nn.ReLU(True), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten()), nn.Linear(WIDTH, WAYS)


def make_reference_gradient(job, adapt, layout):
    """Return a meta-gradient function that uses torch's batch norm over support and query."""
    body, head = make_body_and_head()
    body.to(memory_format=layout)

    def compute_meta_gradient():
        for support, support_targets, query, query_targets in zip(*job.source.tasks, strict=True):
            support_features, query_features = body(torch.cat([support, query])).split(
                [len(support), len(query)]
            )
            outputs = adapt(head, job.method, support_features, support_targets, query_features)
            functional.cross_entropy(outputs, query_targets).backward()

    return compute_meta_gradient


def benchmark_libraries(queries):
    job = make_cnn_job(AnilMethod(), queries)
    replica = Replica(job)
    replica.weights["head.weight"].detach().normal_(0, 0.1)
    implementations = {"alansim": lambda: replica.compute_meta_gradient(0, second_order=True)} | {
        name + variant: make_reference_gradient(job, adapt, layout)
        for variant, layout in LAYOUTS.items()
        for name, adapt in (("higher", adapt_with_higher), ("torchopt", adapt_with_torchopt))
    }
    print_throughput(
        f"{queries} queries per class",
        "Tasks per CPU-second",
        BATCH_SIZE,
        time_interleaved(implementations, ROUNDS),
    )


def benchmark_gpu(device="cuda", batch_size=16):
    """Benchmark MAML at the size of the MLO-MAML paper's Omniglot experiment."""
    job = make_cnn_job(MamlMethod(inner_rate=0.01), 5, shots=5, batch_size=batch_size)
    tasks, method = job.source.tasks.to(device), job.method
    job = dataclasses.replace(
        job, source=ConstantTaskSource(tasks), device=device, chunk_size=batch_size
    )
    replica, network = Replica(job), nn.Sequential(*make_body_and_head()).to(device)

    def run_alansim():
        with use_deterministic_kernels():
            replica.compute_meta_gradient(0, second_order=True)

    def run_higher():
        for support, support_targets, query, query_targets in zip(*tasks, strict=True):
            outputs = adapt_with_higher(network, method, support, support_targets, query)
            functional.cross_entropy(outputs, query_targets).backward()

    def compute_loss(weights, images, targets):
        outputs = torch.func.functional_call(network, weights, images)
        return functional.cross_entropy(outputs, targets)

    def compute_query_loss(support, support_targets, query, query_targets):
        adapted_weights = dict(network.named_parameters())
        for _ in range(method.steps):
            gradients = torch.func.grad(compute_loss)(adapted_weights, support, support_targets)
            adapted_weights = {
                name: adapted_weights[name] - method.inner_rate * gradients[name]
                for name in adapted_weights
            }
        return compute_loss(adapted_weights, query, query_targets)

    def read_synchronised_clock():
        torch.get_device_module(device).synchronize()
        return time.perf_counter()

    implementations = {"alansim": run_alansim, "higher": run_higher}
    implementations["torch.func, vmap"] = lambda: (
        torch.vmap(compute_query_loss)(*tasks).mean().backward()
    )
    print_throughput(
        "MAML",
        "Tasks per second",
        batch_size,
        time_interleaved(implementations, ROUNDS, read_synchronised_clock),
    )


def print_throughput(title, unit, batch_size, seconds):
    print_table(
        [title, unit, "alansim's ratio"],
        (
            [
                name,
                format_interval([batch_size / duration for duration in durations], ".1f"),
                format_interval(compute_ratios(durations, seconds["alansim"]), ".2f")
                if name != "alansim"
                else "",
            ]
            for name, durations in sorted(
                seconds.items(), key=lambda item: statistics.fmean(item[1])
            )
        ),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["peers", "workers", "gpu"])
    torch.set_num_threads(1)
    part = parser.parse_args().part
    if part == "gpu":
        benchmark_gpu()
    elif part == "peers":
        for queries in (5, 15):
            benchmark_libraries(queries)
    else:
        # MLO-MAML is excluded, because its cost per iteration changes during training.
        jobs = {
            "ANIL": make_cnn_job(AnilMethod(), 15, 20),
            "MAML": make_cnn_job(MamlMethod(steps=2), 1, 20),
        }
        print_table(
            WORKERS_HEADER,
            [benchmark_two_workers(f"{name}, CNN4", job) for name, job in jobs.items()],
        )


if __name__ == "__main__":
    main()
