"""`alansim live` as a function."""

import contextlib
import sys
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np

from alansim.errors import InputError, RunError
from alansim.experiments import single_run
from alansim.experiments.arguments import (
    OptionalPath,
    check_save_path,
    format_command_line,
    load_with_learners,
)
from alansim.experiments.journal import JOURNAL_FILE, Journal
from alansim.experiments.learner_config import LearnerLike
from alansim.experiments.learner_setup import LearnerPreparer
from alansim.experiments.live_results import write_requests
from alansim.experiments.run_result import RunResult
from alansim.experiments.saved_learner import SavedLearner
from alansim.experiments.store import DirectoryStore, MemoryStore, Store
from alansim.live import run_notes
from alansim.live.client import format_hosts, resolve_endpoints
from alansim.live.headers import Headers
from alansim.live.payloads import load_payloads
from alansim.live.runner import LiveRunner
from alansim.live.validation import check_for_live_run
from alansim.plugins import PluginLike, list_plugins
from alansim.report.display import DisplayOptions
from alansim.report.results import Results
from alansim.simulation.loading import ScenarioLike
from alansim.workload.arrivals import compute_peak_rate
from alansim.workload.encoder import Encoder
from learners.support.progress import show_progress


class SendDelayWarning(UserWarning):
    """A live run sent over 1% of its requests late."""


def run_live(
    scenario: ScenarioLike,
    endpoints: Mapping[str, str],
    learner: LearnerLike | None = None,
    *,
    headers: Headers | None = None,
    payloads: OptionalPath = None,
    seed: int | None = None,
    set: Mapping[str, Any] | None = None,
    plugins: Sequence[PluginLike] = (),
    out: OptionalPath = None,
    plot: bool = True,
    names: Mapping[str, str] | None = None,
    time: bool | None = None,
    smooth: int | None = None,
    save_learner: OptionalPath = None,
    load_learner: OptionalPath = None,
    frozen: bool = False,
    progress: bool = True,
) -> Results:
    """Send a scenario's requests to real services in real time, with a learner choosing for each.

    Each request is an HTTP POST, sent at its arrival time whether or not earlier ones have ended.
    Requires the `live` extra.

    Args:
        scenario: A YAML file, a bundled name, a mapping with a file's keys, or a `Scenario`.
        endpoints: The URL of each type, or of each "TYPE@ROUTE" if there are several routes.
        learner: A learner's name, specification or class. Defaults to the scenario's.
        headers: HTTP headers by name. A mapping under a choice's name applies to that choice only.
        payloads: A directory of files to send. Defaults to synthetic text of each request's `size`.
        seed: Overrides the scenario's seed.
        set: Scenario overrides by dotted key.
        plugins: Python files or decorated functions that define the scenario's plugins.
        out: The output directory. By default, results are kept in memory.
        plot: Whether to write plots and the report to `out`.
        names: Display names by learner name.
        time: Whether plots use time instead of epochs on the x-axis.
        smooth: The smoothing window of plots, in epochs.
        save_learner: A new file to save the final learner to.
        load_learner: A saved learner to start from.
        frozen: Whether to disable learning.
        progress: Whether to print the planned traffic and a progress bar to standard error.

    Returns:
        The results, as from `alansim.run` but without the simulator-only columns.

    Raises:
        InputError: The scenario, the learner or an argument is invalid. Nothing has been sent.
        RunError: The learner or a reward term failed, or a file could not be written.
        KeyboardInterrupt: Re-raised after the partial results are written. If any request was
            sent, this exception and a `RunError` have the attribute `results`.

    Warns:
        SendDelayWarning: Over 1% of the requests were sent late.

    Examples:
        This needs `examples/compression_server.py` to be running.

        >>> urls = {name: f"http://127.0.0.1:8080/{name}" for name in ("zlib", "bz2", "lzma")}
        >>> results = run_live("examples/compression.yaml", urls, "thompson")  # doctest: +SKIP
    """
    overrides = {**(set or {}), **({} if seed is None else {"seed": seed})}
    loaded, [spec] = load_with_learners(
        scenario, [learner], overrides, plugins, load_learner, frozen
    )
    check_for_live_run(loaded, spec)
    resolved_endpoints = resolve_endpoints(loaded, endpoints, headers or {})
    if missing_names := [name for name in loaded.choices if name not in resolved_endpoints]:
        raise InputError(
            f"no endpoint for {', '.join(missing_names)}. Add --endpoint {missing_names[0]}=URL."
        )
    if learner_path := Path(save_learner).expanduser() if save_learner else None:
        check_save_path(spec, learner_path, out)
    bodies, loaded = load_payloads(loaded, payloads)
    display = DisplayOptions(plot, names or {}, time, smooth)
    extra_arguments = [
        argument for name in resolved_endpoints for argument in ("--endpoint", f"{name}=URL")
    ]
    for key, value in (headers or {}).items():
        labels = [f"{key}={name}" for name in value] if isinstance(value, Mapping) else [key]
        extra_arguments += [f"--header={label}: VALUE" for label in labels]
    extra_arguments += ["--payloads", str(payloads)] * bool(payloads) + display.get_cli_options(
        [spec]
    )
    command = format_command_line(
        "live",
        scenario,
        [spec],
        list_plugins(loaded.plugins),
        overrides,
        load_learner,
        frozen,
        extra_arguments,
    )

    store: Store = DirectoryStore(out) if out else MemoryStore()
    preparer, journal = (
        LearnerPreparer(),
        Journal(store.path / JOURNAL_FILE if store.path else None),
    )
    saved_learner: SavedLearner | None = None
    final_results: Results | None = None

    def write_results(target: Store) -> Results:
        result = write_requests(target, loaded, setup.encoder, runner.source, runner.measurements)
        metadata = {"live": True, "cautions": list(run_notes.generate_notes(runner))}
        single_run.write_run(target, setup, preparer, result, command, metadata)
        return Results(target, loaded)

    def finish_run() -> None:
        nonlocal final_results, saved_learner
        runner.finish()
        try:
            final_results = write_results(store)
        except RunError:  # The journal remains on disk.
            final_results = write_results(MemoryStore())
            raise
        journal.delete()
        saved_learner = runner.driver.export_learner() if learner_path else None

    error: BaseException | None = None
    with store.begin_transaction():
        setup = preparer.build_setup(loaded, spec, Encoder.from_scenario(loaded))
        runner = LiveRunner(setup, resolved_endpoints, bodies)
        arrivals = runner.arrival_times
        try:
            with contextlib.closing(runner.driver.agent), ThreadPoolExecutor(1) as executor:
                # Reading the journal needs the scenario and the provenance beside it.
                metadata = {"live": True}
                single_run.write_run(
                    store, setup, preparer, RunResult({}, {}, {}), command, metadata
                )
                if progress:
                    max_requests_per_second = (
                        arrivals.searchsorted(arrivals + 1) - np.arange(len(arrivals))
                    ).max()
                    print(
                        f"Sending {len(arrivals):,} requests to "
                        f"{format_hosts(resolved_endpoints)} over {arrivals[-1]:,.1f} s. "
                        f"The peak rate is {compute_peak_rate(loaded)[0]:,.6g}/s, "
                        f"with {max_requests_per_second:,} in the busiest second.",
                        file=sys.stderr,
                    )
                with show_progress(spec.name, len(arrivals), "requests", progress) as advance:
                    runner.run(journal, advance)
                    # The measurements cannot be reproduced, so ignore Ctrl-C while writing them.
                    write_future = executor.submit(finish_run)
                    while not write_future.done():
                        with contextlib.suppress(KeyboardInterrupt):
                            wait([write_future])
                    write_future.result()
        except BaseException as exception:
            if not runner.driver.sent_count:
                raise
            error = exception  # Raising inside the store's context would delete the results.
    if saved_learner and learner_path and not runner.error:
        saved_learner.write(learner_path)
    if error := runner.error or error or (KeyboardInterrupt() if runner.interrupted else None):
        error.results = final_results  # type: ignore[attr-defined]
        if out and store.has_file(JOURNAL_FILE):
            error.add_note(f"The requests up to the last epoch written are kept in {out}")
        else:
            location = out or "this error's `results`"
            error.add_note(
                f"The {runner.driver.sent_count:,} requests so far are kept in {location}"
            )
        raise error
    assert final_results is not None
    display.apply(final_results, progress=False)
    if delay_warning := run_notes.describe_send_delays(runner):
        warnings.warn(delay_warning, SendDelayWarning, stacklevel=2)
    return final_results
