"""The `plot` and `table` commands, which render stored results."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from alansim.cli.options import PATH_TYPE, display_options, name_option, plugin_option
lazy from alansim.api import load_results
lazy from alansim.report import figure_registry, matplotlib_backend, publish, suite
lazy from alansim.report.prediction import Prediction
lazy from alansim.report.view import ResultsView


@click.command()
@click.argument("directory", type=PATH_TYPE)
@click.argument("other_directory", type=PATH_TYPE, required=False)
@click.option(
    "-f",
    "--figure",
    "figures",
    multiple=True,
    metavar="NAME",
    help="Such as latency, cdf, costs, eeps, scatter or map, or `all`. Repeatable.",
)
@click.option(
    "--format", type=click.Choice(["png", "svg", "pdf"], case_sensitive=False), default="png"
)
@display_options
@click.option("-x", default="failures", show_default=True, help="The scatter plot's x measure.")
@click.option("-y", default="performance", show_default=True, help="The scatter plot's y measure.")
@click.option(
    "--footnote/--no-footnote", default=True, help="Draw the caption in the figure, or print it."
)
@plugin_option
def plot(
    directory: Path,
    other_directory: Path | None,
    figures: tuple[str, ...],
    format: str,
    footnote: bool,
    plugins: tuple[str, ...],
    **options: Any,
) -> None:
    """Write figures to a results directory.

    Without --figure, write the performance plot and report.html. Given a simulated and a live
    results directory, write a figure that compares them to the live directory.
    """
    if other_directory:
        display_options = {name: options[name] for name in ("names", "time", "smooth")}
        prediction = _load_prediction(directory, other_directory, "figures", **display_options)
        figure, name = prediction.plot(footnote), f"prediction.{format}"
        prediction.live.store.write(name, matplotlib_backend.encode_figure(figure, format))
        click.echo(f"{prediction.live.path / name}" + f"\n{figure.caption}" * (not footnote))
        return
    results = load_results(directory, plugins=plugins)
    if isinstance(results, suite.Suite):
        for name in figures or [suite.SHARES_NAME]:
            figure = results.plot(
                suite.SHARES_NAME if name == "all" else name,
                names=options["names"],
                footnote=footnote,
            )
        results.store.write(
            name := f"{suite.SHARES_NAME}.{format}",
            matplotlib_backend.encode_figure(figure, format),
        )
        click.echo(f"{directory / name}" + f"\n{figure.caption}" * (not footnote))
        return
    view = ResultsView(results, **options)
    results.run_references(write=True, progress=True)
    if figures:
        charts = figure_registry.build_report_charts(view) if "all" in figures else {}
        charts |= {
            name: figure_registry.build_chart(view, name) for name in figures if name != "all"
        }
        captions = publish.write_figures(view, charts, format, footnote)
    else:
        captions = publish.write_report(view, format, footnote)
    for name, caption in captions.items():
        click.echo(directory / name if footnote else f"{directory / name}\n{caption}".strip())


@click.command()
@click.argument("directory", type=PATH_TYPE)
@click.argument("other_directory", type=PATH_TYPE, required=False)
@click.option(
    "-t",
    "--table",
    "name",
    type=click.Choice(
        ["ranking", "service", "costs", "places", "recovery", "differences", "shares"],
        case_sensitive=False,
    ),
    default="ranking",
    show_default=True,
)
@click.option(
    "--format",
    type=click.Choice(["text", "markdown", "latex", "csv"], case_sensitive=False),
    default="text",
)
@click.option(
    "--measure",
    default="performance",
    show_default=True,
    help="The measure that `differences` compares.",
)
@name_option
@plugin_option
def table(
    directory: Path,
    other_directory: Path | None,
    name: str,
    format: str,
    plugins: tuple[str, ...],
    **options: Any,
) -> None:
    """Print a table of results as text, Markdown, LaTeX or CSV.

    Given a simulated and a live results directory, compare them and print the prediction error.
    """
    if options["measure"] != "performance" and name != "differences":
        raise click.UsageError(
            f"--measure {options['measure']} requires -t differences, got -t {name}."
        )
    if other_directory:
        result_table = _load_prediction(
            directory, other_directory, "name", names=options["names"]
        ).table()
    elif isinstance(results := load_results(directory, plugins=plugins), suite.Suite):
        result_table = results.table(
            suite.SHARES_NAME if name == "ranking" else name, names=options["names"]
        )
    else:
        result_table = results.table(name, **options)
    click.echo(getattr(result_table, format)())


def _load_prediction(
    directory: Path, other_directory: Path, excluded_parameter: str, **options: Any
) -> Any:
    if (
        click.get_current_context().get_parameter_source(excluded_parameter)
        is not ParameterSource.DEFAULT
    ):
        raise click.UsageError(
            "--figure and --table require a single results directory, "
            f"got {directory} and {other_directory}."
        )
    first, second = load_results(directory), load_results(other_directory)
    if isinstance(first, suite.Suite) or isinstance(second, suite.Suite):
        path = directory if isinstance(first, suite.Suite) else other_directory
        raise click.UsageError(
            f"{path} contains several scenarios. Pass one scenario's subdirectory."
        )
    return Prediction(first, second, **options)
