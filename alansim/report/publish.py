"""Writes figure files and the self-contained HTML report."""

from dataclasses import replace
from importlib import resources

import jinja2
from plotly.offline import get_plotlyjs

from alansim.report import figure_registry, matplotlib_backend, plotly_backend, tables
from alansim.report.chart import Chart
from alansim.report.text_summary import summarise_results
from alansim.report.view import ResultsView

_MAX_TABLE_ROWS = 500


def write_report(view: ResultsView, format: str = "png", footnote: bool = True) -> dict[str, str]:
    """Write the first chart and `report.html`. Return the captions by file name."""
    charts = figure_registry.build_report_charts(view)
    captions = write_figures(view, dict(list(charts.items())[:1]), format, footnote)
    view.results.store.write("report.html", render_report(view, charts).encode())
    return captions | {"report.html": ""}


def write_figures(
    view: ResultsView, charts: dict[str, Chart], format: str, footnote: bool
) -> dict[str, str]:
    """Write one figure file per chart. Return the captions by file name."""
    for name, chart in charts.items():
        content = matplotlib_backend.encode_figure(
            matplotlib_backend.draw_chart(chart, footnote), format
        )
        view.results.store.write(f"{name}.{format}", content)
    return {f"{name}.{format}": chart.caption for name, chart in charts.items()}


def render_report(view: ResultsView, charts: dict[str, Chart]) -> str:
    results, report_tables = view.results, []
    for builder in tables.TABLE_BUILDERS.values() if len(results.summary) else ():
        if (
            builder is tables.build_recovery_table
            and len(view.changes) <= tables.MAX_RECOVERY_COLUMNS
        ):
            continue  # The ranking table already has a column for each change.
        table = builder(view)
        if len(table.rows) > _MAX_TABLE_ROWS:
            row_count = len(table.rows)
            note = f"The first {_MAX_TABLE_ROWS} of {row_count:,} rows: `alansim table` gives all."
            table = replace(table, rows=table.rows[:_MAX_TABLE_ROWS], notes=[note, *table.notes])
        report_tables += [table] if table.rows else []
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template).render(
        provenance=results.provenance,
        findings=summarise_results(view),
        failures=results.failures[:20],
        tables=report_tables,
        charts=charts,
        figures=[
            plotly_backend.build_figure(panel)
            for chart in charts.values()
            for panel in chart.panels
        ],
        plotly=get_plotlyjs(),
    )
