"""Executes a study's runs in this process, in a process pool or on a Dask cluster."""

import functools
import itertools
import os
import pickle
import shutil
import signal
import tempfile
import threading
import time
import uuid
import warnings
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent import futures
from dataclasses import replace
from pathlib import Path
from typing import Any

import loky

from alansim.errors import InputError, RunError
from alansim.experiments.plan import RunTask
from alansim.experiments.run_result import RunResult
from alansim.experiments.runner import Runner, RunSetup
from alansim.plugins import list_plugins
from alansim.user_state import serialize
from alansim.version import __version__

Runs = Iterable[tuple[RunTask, RunSetup]]
RunOutcomes = Generator[tuple[RunTask, RunResult | str]]
"""Each finished run, with its result or its error message."""

_RemoteCalls = Iterator[tuple[RunTask, tuple[Any, ...]]]
"""Each run with the arguments of `_run_remotely`."""

_WORKER_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)
# loky would treat the memory of importing torch as a leak, and restart the worker.
_WORKER_ENVIRONMENT["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e15"
_WORKER_DIED_MESSAGE = "the run killed its process, or ran out of memory."
_MAX_INLINE_PICKLE_BYTES = 100_000
"""A larger pickle, such as a trace, is sent once instead of with each run."""
_WORKER_TIMEOUT_S = 60.0
"""How long a study waits for a replacement after a Dask cluster has lost its last worker."""


def run_in_process(runs: Runs) -> RunOutcomes:
    """Execute `runs` sequentially."""
    for task, setup in runs:
        yield task, _execute_run(setup, task.seed)


def run_in_pool(runs: Runs, jobs: int) -> RunOutcomes:
    """Execute `runs` in a loky pool, which needs no `__main__` guard and detects dead workers."""
    with tempfile.TemporaryDirectory(prefix="alansim-") as directory:
        initializer_options = {"initializer": _start_worker, "initargs": (os.getpid(), directory)}
        create_pool = functools.partial(
            loky.ProcessPoolExecutor, env=_WORKER_ENVIRONMENT, **initializer_options
        )
        calls = _serialize_runs(runs, functools.partial(_SharedFile, directory))
        while True:
            running: dict[RunTask, tuple[Any, ...]] = {}
            executor = create_pool(jobs)
            try:
                yield from _submit_runs(executor, calls, running, 2 * jobs)
                return
            except futures.BrokenExecutor:
                pass
            finally:
                executor.shutdown(kill_workers=True)
            # One of these runs killed its worker. Rerun each in isolation to identify it.
            for task, arguments in running.items():
                with create_pool(1) as isolated_pool:
                    try:
                        yield task, isolated_pool.submit(_run_remotely, *arguments).result()
                    except futures.BrokenExecutor:
                        yield task, _WORKER_DIED_MESSAGE


def connect_to_scheduler(address: str) -> Any:
    """Return a Dask client for a `with` block. Raise InputError if `address` is unreachable."""
    try:
        import distributed
    except ImportError:
        raise InputError('--scheduler requires Dask. In a clone: pip install ".[dask]"') from None
    try:
        return distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        message = f"cannot connect to a Dask scheduler at {address} ({error}). Check the address."
        raise InputError(message) from None


def run_on_cluster(runs: Runs, client: Any) -> RunOutcomes:
    """Execute `runs` on Dask workers, which need no files. Dask retries a lost worker's runs."""
    import distributed

    def share_bytes(content: bytes) -> Any:
        # Scattered data would be lost with its worker. The scheduler can repeat a task.
        with warnings.catch_warnings(action="ignore"):  # Dask warns of any large task.
            return client.submit(bytes, content, pure=False)

    calls = _serialize_runs(runs, share_bytes)
    running: dict[Any, RunTask] = {}
    finished = distributed.as_completed(loop=client.loop)
    monitor = _WorkerMonitor(client)
    while True:
        free_capacity = 4 * max(monitor.count_threads(), 8) - len(running)
        for task, arguments in itertools.islice(calls, max(free_capacity, 0)):
            future = client.submit(_run_remotely, *arguments, pure=False)
            running[future] = task
            finished.add(future)
        if not running:
            return
        poll_deadline = time.monotonic() + 1
        while not finished.has_ready() and time.monotonic() < poll_deadline:
            time.sleep(0.005)
        for future in finished.next_batch(block=False):
            try:
                result = future.result(timeout=_WORKER_TIMEOUT_S)
            except TimeoutError:  # Its worker was lost before it sent the result.
                finished.add(future)
                continue
            except distributed.KilledWorker:
                result = _WORKER_DIED_MESSAGE
            except (futures.CancelledError, OSError) as error:
                raise RunError(f"the Dask scheduler was lost ({error}).") from None
            yield running.pop(future), result


class _WorkerMonitor:
    """Detects the loss of all workers. The first may take any time to start, as under SLURM."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._had_workers = False
        self._deadline: float | None = None

    def count_threads(self) -> int:
        """Count the workers' threads. Raises RunError after `_WORKER_TIMEOUT_S` without any."""
        try:
            thread_count: int = sum(self._client.nthreads().values())
        except OSError as error:
            raise RunError(f"the Dask scheduler was lost ({error}).") from None
        if thread_count:
            self._had_workers, self._deadline = True, None
        elif self._had_workers:
            self._deadline = self._deadline or time.monotonic() + _WORKER_TIMEOUT_S
            if time.monotonic() > self._deadline:
                raise RunError(
                    f"the Dask cluster lost all its workers, and none joined within "
                    f"{_WORKER_TIMEOUT_S:g} s. Start workers, and repeat the study with --resume."
                )
        return thread_count


class _SharedFile:
    """A temporary file that is deleted with this object. It is unpickled as a `Path`."""

    def __init__(self, directory: str, content: bytes) -> None:
        self._path = Path(directory, uuid.uuid4().hex)
        try:
            self._path.write_bytes(content)
        except OSError as error:
            raise RunError(f"cannot write {self._path}: {error.strerror}.") from None
        weakref.finalize(self, self._path.unlink, missing_ok=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return Path, (self._path,)


def _start_worker(parent_pid: int, directory: str) -> None:
    """Ignore SIGINT. If the parent process dies, remove `directory` and exit."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        shutil.rmtree(directory, ignore_errors=True)
        os._exit(1)

    if os.name == "posix":  # On other systems, an orphan's parent pid does not change.
        threading.Thread(target=watch_parent, daemon=True).start()


def _submit_runs(
    executor: Any, calls: _RemoteCalls, running: dict[RunTask, Any], max_in_flight: int
) -> RunOutcomes:
    """Submit up to `max_in_flight` runs at a time. Unfinished runs remain in `running`."""
    tasks = {}
    while True:
        for task, arguments in itertools.islice(calls, max_in_flight - len(running)):
            running[task] = arguments
            tasks[executor.submit(_run_remotely, *arguments)] = task
        if not running:
            return
        for future in futures.wait(tasks, return_when=futures.FIRST_COMPLETED).done:
            result, task = future.result(), tasks.pop(future)
            del running[task]
            yield task, result


def _serialize_runs(runs: Runs, share_bytes: Callable[[bytes], Any]) -> _RemoteCalls:
    """Pickle each setup once, and its trace separately, since setups usually share a trace."""
    share_bytes, previous_setup = functools.lru_cache(4)(share_bytes), None
    for task, setup in runs:
        if setup is not previous_setup:
            previous_setup, scenario = setup, setup.scenario
            parts = replace(setup, scenario=replace(scenario, trace=None)), scenario.trace
            try:
                pickles = [serialize(part) for part in parts]
            except (pickle.PicklingError, TypeError, NameError) as error:
                component_names = " or ".join(
                    [setup.spec.name, *map(str, list_plugins(scenario.plugins))]
                )
                message = f"{component_names} cannot be sent to a worker ({error}). Use --jobs 1."
                raise RunError(message) from None
            payloads = [
                share_bytes(part) if len(part) > _MAX_INLINE_PICKLE_BYTES else part
                for part in pickles
            ]
        yield task, (*payloads, task.seed, __version__)


@functools.lru_cache(maxsize=4)
def _unpickle_payload(payload: bytes | Path) -> Any:
    return pickle.loads(payload.read_bytes() if isinstance(payload, Path) else payload)


def _run_remotely(
    setup_payload: bytes | Path, trace_payload: bytes | Path, seed: int, version: str
) -> RunResult | str:
    if version != __version__:
        return f"a worker has alansim {__version__}. Install {version} there."
    try:
        setup = _unpickle_payload(setup_payload)
        scenario = replace(setup.scenario, trace=_unpickle_payload(trace_payload))
    except Exception as error:
        return f"a worker cannot load the run: {error}. Install the same packages there."
    return _execute_run(replace(setup, scenario=scenario), seed)


def _execute_run(setup: RunSetup, seed: int) -> RunResult | str:
    try:
        return Runner(setup, seed).run()
    except (RunError, InputError) as error:
        return str(error)
