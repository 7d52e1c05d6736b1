"""Executes the plan of a `compare` or `sweep`, with checkpoints, and writes the result tables."""

import contextlib
import functools
import itertools
import sys
from collections.abc import Mapping
from dataclasses import replace
from time import perf_counter
from typing import Any

import loky

from alansim.errors import InputError, RunError
from alansim.experiments import executors, provenance
from alansim.experiments.columns import IDENTITY_COLUMNS, make_identity_columns
from alansim.experiments.learner_config import describe_initial_state
from alansim.experiments.learner_setup import LearnerPreparer, calibrate_setup
from alansim.experiments.network_metrics import describe_network
from alansim.experiments.plan import RunTask, StudyPlan
from alansim.experiments.recovery import compare_with_oracle
from alansim.experiments.run_result import RunResult, build_table
from alansim.experiments.runner import RunSetup
from alansim.experiments.store import DirectoryStore, Store
from alansim.experiments.writer import TableWriter
from alansim.plugins import PluginError
from alansim.simulation.agent import LearnerError
from alansim.workload.encoder import Encoder
from learners.support.progress import show_progress

PLAN_FILE = "plan.json"
_CHECKPOINT_DIRECTORY = "runs"
_POOL_THRESHOLD_REQUESTS = 200_000
"""A study with fewer requests in total finishes before a process pool has started."""


class Study:
    """Executes a plan's runs, writes a checkpoint after each, and then writes the tables."""

    def __init__(self, plan: StudyPlan, store: Store, command: str) -> None:
        self._plan, self._store, self._command = plan, store, command
        self._preparer = LearnerPreparer()
        self._failures: dict[RunTask, str] = {}
        self._epoch_columns: dict[RunTask, tuple[str, ...]] = {}

    def run(self, resume: bool, jobs: int | None, scheduler: str | None, progress: bool) -> None:
        """Execute the study. The arguments are those of `alansim.sweep`."""
        if jobs is not None and jobs < 1:
            raise InputError(f"jobs must be >= 1, got {jobs}.")
        with self._store.acquire_lock():
            if not self._is_complete(resume):
                start_time = perf_counter()
                self._run_missing_tasks(jobs, scheduler, progress)
                self._write_results(perf_counter() - start_time)
            if not self._failures:  # After failures, `--resume` needs the checkpoints.
                self._store.remove_directory(_CHECKPOINT_DIRECTORY)

    def _run_missing_tasks(self, jobs: int | None, scheduler: str | None, progress: bool) -> None:
        plan, store = self._plan, self._store
        with contextlib.ExitStack() as stack:
            client = scheduler and stack.enter_context(executors.connect_to_scheduler(scheduler))
            self._prepare_learners()
            metadata = {
                "format": provenance.FORMAT_VERSION,
                "fingerprint": plan.compute_fingerprint(),
            }
            store.write_json(PLAN_FILE, metadata)
            default_spec = min(
                plan.compared_specs,
                key=lambda spec: not describe_initial_state(plan.base_scenario, spec),
            )
            provenance.write_scenario(
                store, plan.base_scenario, seed=plan.seeds.start, learner=default_spec.name
            )
            for task in plan.iter_tasks():
                if result := self._read_checkpoint(task):
                    self._record_columns(task, result)
            tasks = [task for task in plan.iter_tasks() if task not in self._epoch_columns]
            runs = self._iter_setups(tasks, for_workers=bool(client or self._get_pool_size(jobs)))
            if client:
                outcomes = executors.run_on_cluster(runs, client)
            elif tasks and (pool_size := self._get_pool_size(jobs)):
                outcomes = executors.run_in_pool(runs, min(pool_size, len(tasks)))
            else:
                outcomes = executors.run_in_process(runs)
            stack.callback(outcomes.close)
            update_progress = stack.enter_context(
                show_progress(plan.base_scenario.name, len(plan), "runs", progress)
            )
            for finished_count, (task, outcome) in enumerate(outcomes, len(plan) - len(tasks) + 1):
                if isinstance(outcome, RunResult):
                    with store.open_for_writing(_get_checkpoint_name(task)) as file:
                        outcome.write(file)
                    self._record_columns(task, outcome)
                else:
                    self._record_failure(task, outcome)
                update_progress(finished_count)

    def _is_complete(self, resume: bool) -> bool:
        store = self._store
        is_resuming = check_resumable(store, self._plan.compute_fingerprint(), resume)
        return (
            is_resuming
            and store.has_file(provenance.PROVENANCE_FILE)
            and not provenance.read_provenance(store)["failures"]
        )

    def _get_pool_size(self, jobs: int | None) -> int:
        """Return the worker count, or 0 for no pool. Plugins use a pool, to isolate crashes."""
        if jobs:
            return jobs if jobs > 1 else 0
        plan = self._plan
        has_plugin_file = any(plugin.file for plugin in plan.plugins.values())
        if has_plugin_file or any(spec.plugin for spec in plan.specs):
            return int(loky.cpu_count())
        is_large = plan.request_count > _POOL_THRESHOLD_REQUESTS
        return self._get_pool_size(loky.cpu_count()) if is_large else 0

    def _prepare_learners(self) -> None:
        """Train learners and validate a saved one before any run competes for the cores."""
        plan = self._plan
        tasks = (
            task for task in plan.iter_tasks() if task.seed - plan.seeds.start < plan.train_seeds
        )
        saved = plan.base_scenario.settings.saved_learner
        for _ in self._iter_setups([task for task in tasks if saved or plan.get_train_seed(task)]):
            pass

    def _iter_setups(self, tasks: list[RunTask], for_workers: bool = False) -> executors.Runs:
        plan = self._plan
        get_encoder = functools.lru_cache(1)(
            lambda variant: Encoder.from_scenario(plan.get_scenario(variant))
        )
        for (variant, learner_index), group in itertools.groupby(tasks, key=lambda task: task[:2]):
            setups: dict[int, RunSetup] = {}
            is_sampled = variant == 0 and learner_index < len(plan.compared_specs)
            sampled_seed = plan.seeds.start if is_sampled else None
            for task in group:
                train_seed = plan.get_train_seed(task) or 1
                try:
                    if train_seed not in setups:
                        scenario = plan.get_scenario(variant)
                        spec = plan.get_spec(variant, learner_index)
                        setup = self._preparer.build_setup(
                            scenario, spec, get_encoder(variant), train_seed
                        )
                        setup = calibrate_setup(setup) if for_workers else setup
                        setups[train_seed] = replace(setup, sampled_seed=sampled_seed)
                except (LearnerError, PluginError) as failure:
                    self._record_failure(task, str(failure))
                else:
                    yield task, setups[train_seed]

    def _record_failure(self, task: RunTask, message: str) -> None:
        name = self._plan.specs[task.learner].name
        prefix = "" if message.startswith(name) else f"{name} failed on seed {task.seed}: "
        self._failures[task] = prefix + message

    def _read_checkpoint(self, task: RunTask) -> RunResult | None:
        if not self._store.has_file(name := _get_checkpoint_name(task)):
            return None
        with self._store.open(name) as file:
            return RunResult.read(file)

    def _record_columns(self, task: RunTask, result: RunResult) -> None:
        """Record the run's epoch columns, since the header of `epochs.csv` is their union."""
        self._epoch_columns[task] = tuple(map(sys.intern, result.tables["epochs.csv"].column_names))

    def _get_identity_columns(self, task: RunTask) -> dict[str, Any]:
        plan = self._plan
        columns = make_identity_columns(plan.specs[task.learner], task.seed)
        columns |= plan.get_varied_columns(task.variant)
        if any(spec.has_prepare for spec in plan.specs):
            columns["train_seed"] = plan.get_train_seed(task)
        return columns

    def _write_tables(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Merge the checkpoints one at a time. Return the files' metadata and the run timings."""
        plan, compared_count = self._plan, len(self._plan.compared_specs)
        tasks = sorted(self._epoch_columns)
        leading_columns = list(self._get_identity_columns(next(plan.iter_tasks())))
        columns = (self._epoch_columns[task] for task in tasks if task.learner < compared_count)
        header = list(dict.fromkeys(itertools.chain(leading_columns, ["epoch"], *columns)))
        headers = {"epochs.csv": header, "references.csv": header}
        rows, timings = [], []
        with TableWriter(self._store, plan.varied, headers) as writer:
            writer.append("epochs.csv", build_table({"learner": []}))  # Even if every run failed.
            for task in tasks:
                if (result := self._read_checkpoint(task)) is None:
                    raise RunError(
                        f"{_get_checkpoint_name(task)} is missing from the output directory."
                    )
                identity_columns = self._get_identity_columns(task)
                if task.learner >= compared_count:
                    writer.append("references.csv", result.tables["epochs.csv"], identity_columns)
                    continue
                # The network tables cover only the first variant of a sweep.
                unvaried_columns = {key: identity_columns[key] for key in IDENTITY_COLUMNS}
                for name, table in result.tables.items():
                    is_varied = name in ("epochs.csv", "latencies.parquet")
                    writer.append(name, table, identity_columns if is_varied else unvaried_columns)
                row = result.summary | identity_columns | self._compare_with_oracle(task, result)
                rows.append({sys.intern(name): value for name, value in row.items()})
                timings.append(identity_columns | result.timings)
            names = dict.fromkeys(itertools.chain(leading_columns, *rows))
            writer.append(
                "summary.csv",
                build_table({name: [row.get(name) for row in rows] for name in names}),
            )
            self._preparer.write_training_curves(writer)
        return writer.contents, timings

    def _write_results(self, elapsed_seconds: float) -> None:
        plan, store = self._plan, self._store
        if isinstance(store, DirectoryStore):  # These files are stale once failed runs are retried.
            store.remove(provenance.PROVENANCE_FILE, "performance.png", "report.html")
        contents, timings = self._write_tables()
        store.write_json("network.json", describe_network(plan.get_scenario(0)))
        kind = "sweep" if plan.vary else "compare"
        metadata = provenance.build_provenance(
            kind, plan.base_scenario, plan.compared_specs, self._command
        )
        metadata |= {
            "cautions": list(plan.warnings)[:12],
            "inputs": plan.input_hashes,
            "plugins_sha256": provenance.describe_plugins(plan.plugins.values()),
            "seeds": list(plan.seeds),
            "varied": plan.varied,
            "contents": contents,
            "failures": [
                self._get_identity_columns(task) | {"error": message}
                for task, message in sorted(self._failures.items())
            ],
            "timings": {
                "total_s": elapsed_seconds,
                "prepare": self._preparer.timings,
                "runs": timings,
            },
        }
        for learner_index, spec in enumerate(plan.compared_specs):
            metadata["learners"][spec.name]["addition"] = plan.describe_addition(learner_index)
        store.write_json(provenance.PROVENANCE_FILE, metadata)

    def _compare_with_oracle(self, task: RunTask, result: RunResult) -> dict[str, float]:
        if not (oracle := self._read_checkpoint(task._replace(learner=self._plan.oracle_index))):
            return {}
        oracle_epochs, learner_epochs = oracle.tables["epochs.csv"], result.tables["epochs.csv"]
        curves = {name: oracle_epochs[name].to_numpy() for name in oracle_epochs.column_names}
        return compare_with_oracle(result.summary, learner_epochs["performance"].to_numpy(), curves)


def check_resumable(store: Store, fingerprint: Mapping[str, Any], resume: bool) -> bool:
    """Return whether `store` holds this study. Raise InputError if it holds anything else."""
    if not isinstance(store, DirectoryStore):
        return False
    if not (resume and store.has_file(PLAN_FILE)):
        store.require_empty(", or add --resume" if store.has_file(PLAN_FILE) else "")
        return False
    stored_fingerprint = provenance.read_provenance(store, PLAN_FILE).get("fingerprint", {})
    for label, digest in fingerprint.items():
        if stored_fingerprint.get(label) != digest:
            message = f"cannot resume: {label} has changed. Revert it, or use a new --out."
            raise InputError(message, file=store.path)
    return True


def _get_checkpoint_name(task: RunTask) -> str:
    return f"{_CHECKPOINT_DIRECTORY}/{task.variant}-{task.learner}-{task.seed}.zip"
