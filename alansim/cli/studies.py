"""The `run`, `compare` and `sweep` commands."""

import shlex
import warnings
from pathlib import Path
from typing import Any

import click

from alansim.cli import options
from alansim.errors import RunError
lazy from alansim import api
lazy from alansim.experiments.sweep import PLAN_FILE
lazy from alansim.report import tables
lazy from alansim.report.suite import Suite
lazy from alansim.report.text_summary import summarise_results
lazy from alansim.report.view import ResultsView

_MAX_PRINTED_ROWS = 40


@click.command()
@options.scenario_argument
@options.plugin_option
@options.single_run_options
def run(scenario: str, **option_values: Any) -> None:
    """Run one learner on one seed.

    SCENARIO is a YAML file, or the name of a bundled one such as `bandwidth`.
    """
    arguments = options.build_api_arguments(scenario, **option_values)
    print_run_summary(
        api.run(scenario, progress=True, **arguments), arguments["out"], arguments["plot"]
    )


@click.command()
@click.argument("scenarios", nargs=-1, required=True, metavar="SCENARIO...")
@options.study_options
def compare(scenarios: tuple[str, ...], learners: tuple[str, ...], **option_values: Any) -> None:
    """Compare learners over several seeds. For each seed, all receive the same requests.

    Given several scenarios, or `all` for the bundled ones, it scores each learner by its share of
    the oracle on each.

    With no -l: random, rule-of-thumb, snap-drift (weight rule alone, default, one category),
    thompson, the oracle, and if torch is installed, laanil and mlo-maml.
    """
    _run_study(
        api.compare,
        scenarios if scenarios[1:] else scenarios[0],
        learners=learners or None,
        **option_values,
    )


@click.command()
@click.option(
    "--vary",
    multiple=True,
    required=True,
    metavar="KEY=A,B,C",
    help="A scenario's key, or learner.PARAMETER, and its values. Repeatable.",
)
@click.argument("scenario")
@options.study_options
def sweep(vary: tuple[str, ...], learners: tuple[str, ...], **option_values: Any) -> None:
    """Run every combination of some values, learners and seeds."""
    varied_values = options.parse_assignments(vary, "--vary", as_lists=True)
    _run_study(api.sweep, vary=varied_values, learners=learners or None, **option_values)


def _run_study(study_function: Any, scenario: str | tuple[str, ...], **option_values: Any) -> None:
    name = scenario if isinstance(scenario, str) else "several"
    arguments = options.build_api_arguments(name, **option_values)
    output_directory, plot = arguments["out"], arguments["plot"]
    try:
        with warnings.catch_warnings(action="ignore", category=api.FailedRunsWarning):
            results = study_function(scenario, progress=True, **arguments)
        if isinstance(results, Suite):
            click.echo(
                f"{results.table().text()}\n\n"
                f"Results: {output_directory}, with a subdirectory for each scenario"
            )
            if plot:
                click.echo(f"Plot:    {results.path}/shares.png")
        else:
            if len(results.summary):
                _print_tables(results)
            _print_output_paths(results.path, has_plot=plot and len(results.summary) > 0)
        if results.failures:
            first_errors = {
                failure["learner"]: failure["error"] for failure in reversed(results.failures)
            }
            heading = f"{len(results.failures)} of the runs failed. First error per learner:"
            raise RunError("\n".join([heading, *reversed(first_errors.values())]))
    except (KeyboardInterrupt, RunError) as error:
        if output_directory and (output_directory / PLAN_FILE).exists():
            resume_options = f"--resume --out {shlex.quote(str(output_directory))}"
            error.add_note(
                f"Finished runs are kept. To continue, repeat this with {resume_options}"
            )
        raise


def _print_tables(results: Any) -> None:
    view, learner_count = ResultsView(results), len(results.provenance["learners"])
    if (
        len(results.summary) <= _MAX_PRINTED_ROWS * len(results.provenance["seeds"])
        or not results.varied
    ):
        result_tables = [tables.build_ranking_table(view)]
        if not results.varied:
            result_tables += [
                tables.build_service_table(view),
                tables.build_costs_table(view),
                tables.build_destination_table(view),
            ]
        if learner_count > 1:
            result_tables.append(tables.build_differences_table(view, max_pairs=10))
        for table in (table for table in result_tables if table.rows):
            click.echo(f"{table.text()}\n")
    click.echo("\n".join(summarise_results(view)))


def print_run_summary(results: Any, output_directory: Path, has_plot: bool) -> None:
    click.echo("\n".join(summarise_results(ResultsView(results))))
    _print_output_paths(output_directory, has_plot)


def _print_output_paths(output_directory: Path, has_plot: bool) -> None:
    click.echo(f"Results: {output_directory}")
    if has_plot:
        click.echo(f"Plot:    {output_directory / 'performance.png'}")
        click.echo(f"Report:  {output_directory / 'report.html'}")
