"""The Python API of the commands. No files are written unless `out` is given."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, overload

from alansim.errors import InputError
from alansim.experiments import provenance, single_run, suite
from alansim.experiments.arguments import (
    OptionalPath,
    check_save_path,
    format_command_line,
    format_flow_values,
    load_with_learners,
)
from alansim.experiments.journal import JOURNAL_FILE
from alansim.experiments.learner_config import LearnerLike
from alansim.experiments.live_results import RecoveredDirectoryStore
from alansim.experiments.plan import StudyPlan
from alansim.experiments.store import DirectoryStore, MemoryStore, Store
from alansim.experiments.sweep import PLAN_FILE, Study
from alansim.plugins import PluginLike, list_plugins
from alansim.report.display import DisplayOptions
from alansim.report.results import Results
from alansim.report.suite import Suite
from alansim.simulation.loading import ScenarioLike
from learners import registry

DEFAULT_SEEDS = 10
DEFAULT_LEARNERS = (
    "random",
    "rule-of-thumb",
    "snap-drift(reselect=none)",
    "snap-drift",
    "snap-drift(categories=1)",
    "thompson",
    "laanil",
    "mlo-maml",
    "oracle",
)


def run(
    scenario: ScenarioLike,
    learner: LearnerLike | None = None,
    *,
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
    progress: bool = False,
) -> Results:
    """Run one learner on one seed, and record every request.

    Args:
        scenario: A YAML file, the name of a bundled scenario, a mapping with a file's keys, or
            a `Scenario` from `alansim.load`.
        learner: A name such as "thompson", "NAME(PARAMETER=VALUE, ...)", "FILE.py:Class", or a
            subclass of `learners.Learner`. Defaults to the scenario's learner.
        seed: Overrides the scenario's seed.
        set: Overrides values by dotted key, as in `{"network.eeps.edge.slots": 2}`. The key
            "learner.PARAMETER" sets a parameter of the learner.
        plugins: Python files, or decorated functions, with the reward terms, routing rules and
            processes that the scenario names.
        out: A new or empty output directory. If None, the results stay in memory.
        plot: Whether to write the plot and the report to `out`. They compare the learner with the
            oracle and random, which takes two more runs.
        names: Display names for learners and varied keys. They are stored with the results, and
            apply to every later plot and table.
        time: Whether to plot curves against seconds instead of epochs. By default, true if a timed
            event falls in different epochs in different runs.
        smooth: The number of epochs pooled in each point of a curve.
        save_learner: A new file to write the learner to after the run.
        load_learner: A file written by `save_learner`, which holds the learner's initial state.
        frozen: Whether to disable updates of the loaded learner.
        progress: Whether to show progress on standard error.

    Returns:
        The results of the run.

    Raises:
        InputError: The scenario or an argument is invalid. Nothing has been written.
        RunError: The learner or a plugin failed, or a file could not be written.

    Examples:
        >>> import alansim
        >>> results = alansim.run("bandwidth", "random", set={"epochs": 2})
        >>> results.epochs["epoch"].tolist()
        [1, 2]
    """
    overrides = {**(set or {}), **({} if seed is None else {"seed": seed})}
    loaded_scenario, [spec] = load_with_learners(
        scenario, [learner], overrides, plugins, load_learner, frozen
    )
    display = DisplayOptions(plot, names or {}, time, smooth)
    display_arguments = display.get_cli_options([spec])
    save_path = Path(save_learner).expanduser() if save_learner else None
    if save_path:
        check_save_path(spec, save_path, out)
    store = _create_store(out)
    command = format_command_line(
        "run",
        scenario,
        [spec],
        list_plugins(loaded_scenario.plugins),
        overrides,
        load_learner,
        frozen,
        display_arguments,
    )
    with store.begin_transaction():
        final_learner = single_run.run_single(
            loaded_scenario, spec, store, command, bool(save_path), progress
        )
    if save_path:
        final_learner.write(save_path)
    return display.apply(Results(store, loaded_scenario), progress)


_Learners = Sequence[LearnerLike] | None


@overload
def compare(
    scenario: Literal["all"] | list[Any] | tuple[Any, ...],
    learners: _Learners = None,
    **options: Any,
) -> Suite: ...
@overload
def compare(scenario: ScenarioLike, learners: _Learners = None, **options: Any) -> Results: ...
def compare(scenario: Any, learners: _Learners = None, **options: Any) -> Results | Suite:
    """Run each learner on several seeds. For each seed, all learners receive the same requests.

    Args:
        scenario: As for `run`, or a list of scenarios, or "all" for the bundled scenarios that have
            more than one choice.
        learners: A list of learners, each as for `run`. Defaults to random, rule-of-thumb,
            snap-drift and two of its ablations, thompson, the oracle, and if torch is installed,
            laanil and mlo-maml.
        **options: The keyword arguments of `sweep`: `seeds`, `first_seed`, `train_seeds`, `jobs`,
            `scheduler`, `set`, `plugins`, `out`, `resume`, `plot`, `names`, `time`, `smooth`,
            `load_learner`, `frozen` and `progress`.

    Returns:
        `Results` for one scenario. For a list or "all", a `Suite` with each learner's share of the
        oracle's reward and the `Results` of each scenario.

    Raises:
        InputError: A scenario or an argument is invalid. No run has started.
        RunError: A file could not be written, or the connection to the scheduler was lost.

    Examples:
        >>> import alansim
        >>> results = alansim.compare("bandwidth", ["random"], seeds=2, set={"epochs": 2})
        >>> results.summary["learner"].tolist()
        ['random', 'random']
    """
    if learners is None:
        learners = [name for name in DEFAULT_LEARNERS if not _is_unavailable(name)]
    # An iterator, such as the result of a glob, can be consumed only once.
    scenario, learners = (
        list(value) if isinstance(value, Iterator) else value for value in (scenario, learners)
    )
    if suite.is_suite(scenario):
        return _compare_suite(suite.expand_scenarios(scenario), learners, **options)
    return sweep(scenario, {}, learners, **options)


def sweep(
    scenario: ScenarioLike,
    vary: Mapping[str, Sequence[Any]],
    learners: Sequence[LearnerLike] | None = None,
    *,
    seeds: int = DEFAULT_SEEDS,
    first_seed: int | None = None,
    train_seeds: int = 1,
    jobs: int | None = None,
    scheduler: str | None = None,
    set: Mapping[str, Any] | None = None,
    plugins: Sequence[PluginLike] = (),
    out: OptionalPath = None,
    resume: bool = False,
    plot: bool = True,
    names: Mapping[str, str] | None = None,
    time: bool | None = None,
    smooth: int | None = None,
    load_learner: OptionalPath = None,
    frozen: bool = False,
    progress: bool = False,
) -> Results:
    """Run every combination of parameter values, learners and seeds.

    A failed run is listed in the results' `failures`, with a warning. The other runs continue.

    Args:
        scenario: As for `run`.
        vary: A list of values for each dotted key of the scenario, or for "learner.PARAMETER", as
            in `{"network.eeps.edge.slots": [1, 2, 4]}`.
        learners: A list of learners, each as for `run`. Defaults to the scenario's learner.
        seeds: The number of seeds per combination.
        first_seed: The first seed. Defaults to the scenario's seed.
        train_seeds: The number of times that a meta-learner is trained. The trained states are
            assigned to the seeds round-robin.
        jobs: The number of processes. Defaults to one per core, or to 1 for a small study.
        scheduler: The address of a Dask scheduler to send the runs to.
        set: As for `run`.
        plugins: As for `run`.
        out: As for `run`.
        resume: Whether to continue the study in `out`, skipping its finished runs.
        plot: As for `run`.
        names: As for `run`.
        time: As for `run`.
        smooth: As for `run`.
        load_learner: As for `run`.
        frozen: As for `run`.
        progress: As for `run`.

    Returns:
        The results of all runs, with a column for each key of `vary`.

    Raises:
        InputError: The scenario, an argument or a combination is invalid. No run has started.
        RunError: A file could not be written, or the connection to the scheduler was lost.

    Examples:
        >>> import alansim
        >>> vary = {"epoch_length": [5, 10]}
        >>> results = alansim.sweep("bandwidth", vary, ["random"], seeds=1, set={"epochs": 2})
        >>> results.summary["requests"].tolist()
        [10, 20]
    """
    store, display = _create_store(out, resume), DisplayOptions(plot, names or {}, time, smooth)
    plan_arguments = seeds, first_seed, train_seeds, set, plugins, load_learner, frozen
    plan, format_command = _build_plan(scenario, vary, learners, display, *plan_arguments)
    Study(plan, store, format_command(scenario)).run(resume, jobs, scheduler, progress)
    results = Results(store)
    _warn_about_failures(results.failures, len(plan))
    return display.apply(results, progress)


def load_results(directory: str | Path, *, plugins: Sequence[PluginLike] = ()) -> Results | Suite:
    """Open the results that `run`, `compare` or `sweep` wrote, in this or an earlier release.

    No code in the directory is executed.

    Args:
        directory: The output directory of the run or study.
        plugins: As for `run`. Required only if the scenario names a plugin and the oracle has not
            been run on it yet.

    Returns:
        A `Suite` for a comparison on several scenarios, otherwise `Results`.

    Raises:
        InputError: `directory` contains no results, or an unfinished study. For a corrupt table,
            it is raised when the table is first read.

    Examples:
        >>> import alansim, tempfile
        >>> with tempfile.TemporaryDirectory() as out:
        ...     _ = alansim.run("bandwidth", "random", set={"epochs": 2}, out=out, plot=False)
        ...     alansim.load_results(out).kind
        'run'
    """
    store = DirectoryStore(directory)
    if store.has_file(JOURNAL_FILE):
        return Results(RecoveredDirectoryStore(directory))
    if store.has_file(PLAN_FILE) and not store.has_file(provenance.PROVENANCE_FILE):
        raise InputError(
            "this study is unfinished. Repeat its command with --resume.", file=directory
        )
    if provenance.read_provenance(store).get("kind") == suite.SUITE_KIND:
        return Suite(store)
    return Results(store, plugins=plugins)


class FailedRunsWarning(UserWarning):
    """Some runs of a study failed, and are missing from its tables."""


def _compare_suite(
    scenarios: list[ScenarioLike],
    learners: _Learners,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: OptionalPath = None,
    resume: bool = False,
    plot: bool = True,
    names: Mapping[str, str] | None = None,
    time: bool | None = None,
    smooth: int | None = None,
    progress: bool = False,
    **plan_options: Any,
) -> Suite:
    store, display = _create_store(out, resume), DisplayOptions(plot, names or {}, time, smooth)
    studies = {}
    plans_and_commands = (
        _build_plan(scenario, {}, learners, display, **plan_options) for scenario in scenarios
    )
    plans, commands = zip(*plans_and_commands, strict=True)
    directory_names = suite.make_directory_names(plans)
    scenario_files = [
        scenario if isinstance(scenario, str | Path) else f"{name}/scenario.yaml"
        for scenario, name in zip(scenarios, directory_names, strict=True)
    ]
    with suite.open_suite(
        store, dict(zip(directory_names, plans, strict=True)), commands[0](scenario_files), resume
    ):
        for name, scenario, plan, format_command in zip(
            directory_names, scenarios, plans, commands, strict=True
        ):
            study_store = _create_store(store.path and store.path / name)
            Study(plan, study_store, format_command(scenario)).run(
                resume, jobs, scheduler, progress
            )
            studies[name] = display.apply(Results(study_store), progress)
    results = Suite(store, studies)
    _warn_about_failures(results.failures, sum(map(len, plans)))
    results.publish(plot and bool(out))
    return results


def _build_plan(
    scenario: ScenarioLike,
    vary: Mapping[str, Sequence[Any]],
    learners: _Learners,
    display: DisplayOptions,
    seeds: int = DEFAULT_SEEDS,
    first_seed: int | None = None,
    train_seeds: int = 1,
    set: Mapping[str, Any] | None = None,
    plugins: Sequence[PluginLike] = (),
    load_learner: OptionalPath = None,
    frozen: bool = False,
) -> tuple[StudyPlan, Callable[[Any], str]]:
    """Return a study's plan, and a function that formats its command line for given scenarios."""
    if not isinstance(seeds, Integral):
        raise InputError(
            f"seeds must be an integer count, got {seeds!r}; use first_seed to set the first seed."
        )
    for key, values in vary.items():
        if isinstance(values, str) or not hasattr(values, "__iter__"):
            raise InputError(f"vary must map this key to a list of values, got {values!r}.", (key,))
    requested_learners = (
        [learners] if learners is None or isinstance(learners, str | type) else learners
    )
    loaded_scenario, specs = load_with_learners(
        scenario, requested_learners, set or {}, plugins, load_learner, frozen
    )
    display_arguments = display.get_cli_options(specs, vary)
    start_seed = loaded_scenario.settings.seed if first_seed is None else first_seed
    plan = StudyPlan(
        loaded_scenario, specs, range(start_seed, start_seed + seeds), vary, train_seeds
    )

    def format_command(scenario_argument: Any) -> str:
        extra_arguments = [
            f"--vary={key}={format_flow_values(values)}" for key, values in plan.vary.items()
        ]
        extra_arguments += ["--seeds", str(seeds)]
        # In a suite, the default first seed differs between scenarios.
        if first_seed is not None or not isinstance(scenario_argument, list):
            extra_arguments += ["--first-seed", str(start_seed)]
        extra_arguments += ["--train-seeds", str(train_seeds)] if train_seeds > 1 else []
        kind = "sweep" if vary else "compare"
        return format_command_line(
            kind,
            scenario_argument,
            specs,
            plan.plugins.values(),
            set,
            load_learner,
            frozen,
            extra_arguments + display_arguments,
        )

    return plan, format_command


def _create_store(out: OptionalPath, resume: bool = False) -> Store:
    if resume and not out:
        raise InputError("--resume requires --out, the output directory of the study.")
    return DirectoryStore(out) if out else MemoryStore()


def _warn_about_failures(failures: list[dict[str, Any]], run_count: int) -> None:
    if failures:
        message = f"{len(failures)} of {run_count} runs failed. First error: {failures[0]['error']}"
        warnings.warn(message, FailedRunsWarning, stacklevel=3)


def _is_unavailable(name: str) -> bool:
    return bool(
        registry.load_registered(registry.parse_expression(name)[0]).get_unavailable_reason()
    )
