"""Data-parallel training: workers split each meta-batch and all-reduce its gradient.

The calling process only monitors the workers. It joins no collective operation, so it cannot block
in one when a worker exits.
"""

import contextlib
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Generator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from torch import Tensor, distributed

from learners.meta import SetupError, TrainingError
from learners.meta.networks import NeuralNetwork
from learners.meta.training import (
    Checkpoint,
    IterationResult,
    Replica,
    TrainingJob,
    find_device,
    use_deterministic_kernels,
)

# Forward multiplications per worker that amortise one all-reduce, and the process start-up.
MIN_ITERATION_MULTIPLICATIONS, MIN_TOTAL_MULTIPLICATIONS = 1e8, 1e11


def train(
    job: TrainingJob,
    n_workers: int = 1,
    start_checkpoint: Checkpoint | None = None,
    on_iteration: Callable[[IterationResult], object] = lambda result: None,
) -> Checkpoint:
    """Run `job` to completion.

    Args:
        job: The training configuration.
        n_workers: The number of worker processes. With 1, training runs in this process.
        start_checkpoint: The checkpoint to resume from, or None to start from initial weights.
        on_iteration: Called in this process after each iteration.

    Returns:
        The last checkpoint.

    Raises:
        SetupError: `n_workers`, `job.device` or `start_checkpoint` is invalid.
        TrainingError: Training diverged or a worker failed.
    """
    check_worker_count(job, n_workers)
    results = (
        _train_in_process(job, start_checkpoint)
        if n_workers == 1
        else _train_in_workers(job, start_checkpoint, n_workers)
    )
    latest_checkpoint = start_checkpoint
    with contextlib.closing(results):
        for result in results:
            on_iteration(result)
            latest_checkpoint = result.checkpoint or latest_checkpoint
    assert latest_checkpoint is not None
    return latest_checkpoint


def check_worker_count(job: TrainingJob, n_workers: int) -> None:
    find_device(job.device)
    if not 1 <= n_workers <= job.batch:
        raise SetupError(f"workers must be between 1 and batch ({job.batch}), got {n_workers}.")


def choose_worker_count(
    network: NeuralNetwork, batch_size: int, n_rows: int, iterations: int, device: str
) -> int:
    """Choose a worker count from an operation count, not timings, so that it is reproducible."""
    if device != "cpu" or multiprocessing.parent_process() is not None:
        # Inside a process pool, the other cores are already in use.
        return 1
    n_cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    multiplications = network.multiplication_count * batch_size * n_rows
    useful_workers = int(
        min(
            multiplications / MIN_ITERATION_MULTIPLICATIONS,
            multiplications * iterations / MIN_TOTAL_MULTIPLICATIONS,
        )
    )
    return max(1, min(n_cores, batch_size, useful_workers))


def _train_in_process(
    job: TrainingJob, start_checkpoint: Checkpoint | None
) -> Generator[IterationResult, None, None]:
    with use_deterministic_kernels():
        yield from Replica(job, start_checkpoint).run_iterations()


def _train_in_workers(
    job: TrainingJob, start_checkpoint: Checkpoint | None, n_workers: int
) -> Generator[IterationResult, None, None]:
    if multiprocessing.current_process().daemon:
        raise TrainingError(
            "workers must be 1 in a daemonic process, which cannot start child processes, got "
            f"{n_workers}."
        )
    context = multiprocessing.get_context("spawn")
    processes: dict[Connection, BaseProcess] = {}
    with contextlib.ExitStack() as cleanup:
        store_path = Path(
            cleanup.enter_context(tempfile.TemporaryDirectory(prefix="alansim-")), "store"
        )
        for rank in range(n_workers):
            pipe, child_pipe = context.Pipe()
            cleanup.enter_context(pipe)
            process = context.Process(
                target=_run_worker,
                args=(child_pipe, store_path, rank, n_workers),
                name=f"worker {rank + 1}",
            )
            with child_pipe:
                process.start()
                cleanup.callback(_kill_worker, process)
            processes[pipe] = process
        # Sent by pipe, because `Process.start` blocks forever on large arguments if the child exits
        # early.
        for pipe, worker in processes.items():
            try:
                pipe.send((job, start_checkpoint))
            except OSError:
                raise _make_worker_exit_error(worker) from None
        yield from _receive_results(processes)


def _receive_results(
    processes: dict[Connection, BaseProcess],
) -> Generator[IterationResult, None, None]:
    active_pipes = list(processes)
    while active_pipes:
        ready_pipes = wait(active_pipes)
        messages = []
        for pipe in [pipe for pipe in active_pipes if pipe in ready_pipes]:
            try:
                messages.append((pipe, pipe.recv()))
            except (EOFError, OSError):
                # Raise before handling any message: other workers' errors are side effects of this
                # exit.
                raise _make_worker_exit_error(processes[pipe]) from None
        for pipe, message in messages:
            if isinstance(message, TrainingError):
                raise message
            if message is None:
                active_pipes.remove(pipe)
            else:
                yield message


def _make_worker_exit_error(worker: BaseProcess) -> TrainingError:
    worker.join(5)
    if worker.exitcode is not None and worker.exitcode < 0:
        reason = f"was killed by signal {-worker.exitcode}. If memory ran out, use fewer workers."
    else:
        reason = (
            f"exited with status {worker.exitcode}. A script that sets workers > 1 must guard its "
            'entry point with `if __name__ == "__main__":`.'
        )
    return TrainingError(f"meta-training {worker.name} {reason}")


def _kill_worker(worker: BaseProcess) -> None:
    worker.kill()
    worker.join()


def _run_worker(pipe: Connection, store_path: Path, rank: int, n_workers: int) -> None:
    # The parent process handles Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent_monitor = threading.Thread(
        target=_exit_with_parent, args=[store_path.parent], daemon=True
    )
    parent_monitor.start()
    failure = None
    try:
        job, start_checkpoint = pipe.recv()
        # Bind to loopback. By default gloo listens on the address that the hostname resolves to.
        os.environ["GLOO_SOCKET_IFNAME"] = next(
            name for _, name in socket.if_nameindex() if name.startswith("lo")
        )
        rendezvous = distributed.FileStore(str(store_path), n_workers)  # type: ignore[attr-defined]
        distributed.init_process_group("gloo", store=rendezvous, rank=rank, world_size=n_workers)
        with use_deterministic_kernels():
            for result in Replica(
                job, start_checkpoint, rank, n_workers, _all_reduce
            ).run_iterations():
                if rank == 0:
                    pipe.send(result)
    except TrainingError as error:
        failure = error
    except Exception:
        failure = TrainingError(f"meta-training worker {rank + 1}:\n{traceback.format_exc()}")
    # The parent process may have exited.
    with contextlib.suppress(OSError):
        pipe.send(failure)
    # Exiting now would fail the other workers' all-reduce, and their errors would mask this one.
    parent_monitor.join()


def _all_reduce(vector: Tensor) -> Tensor:
    # Reduce on the CPU, so that gloo supports any number of replicas on any number of GPUs.
    total = vector.cpu()
    distributed.all_reduce(total)
    return total.to(vector.device)


def _exit_with_parent(store_directory: Path) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    shutil.rmtree(store_directory, ignore_errors=True)
    os._exit(1)
