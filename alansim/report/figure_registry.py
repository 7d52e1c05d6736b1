"""Registry of a study's figures, by name and in report order."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from alansim.errors import InputError
from alansim.report import aggregate_charts, metric_lookup, network, sweeps
from alansim.report.chart import Chart, get_asterisk_note
from alansim.report.curves import EpochCurves, build_training_chart, make_smoothed_curves
from alansim.report.faceting import facet_chart
from alansim.report.view import ResultsView, join_sentences
from learners.parameters import format_suggestion

ChartBuilders = dict[str, Callable[[ResultsView], Chart]]


def build_report_charts(view: ResultsView) -> dict[str, Chart]:
    """Build all non-empty charts of the report, by name."""
    charts = {
        name: _finalise_chart(builder(view)) for name, builder in _get_builders(view)[0].items()
    }
    return {name: chart for name, chart in charts.items() if chart.panels}


def build_chart(view: ResultsView, name: str) -> Chart:
    """Build the chart `name`. Raises InputError if it is unknown or empty for these results."""
    report_builders, optional_builders = _get_builders(view)
    builder = (report_builders | optional_builders).get(name)
    if builder and (chart := builder(view)).panels:
        return _finalise_chart(chart)
    hint = format_suggestion(name, build_report_charts(view))
    if name == "cdf" and builder and view.is_approximate:
        hint = "They were stored without latency histograms. Run the study again."
    raise InputError(f"these results have no figure '{name}'. {hint}")


def _finalise_chart(chart: Chart) -> Chart:
    caption = join_sentences(chart.caption, get_asterisk_note(chart.panels))
    return facet_chart(replace(chart, caption=caption))


def _get_builders(view: ResultsView) -> tuple[ChartBuilders, ChartBuilders]:
    """Return the builders of the report's charts, and of those available only by name."""
    if view.results.summary.empty:
        return {}, {}
    report_builders: ChartBuilders
    optional_builders: ChartBuilders = {}
    if varied := view.results.varied:
        report_builders = {}
        for name, metric in metric_lookup.get_available_metrics(view.summary).items():
            optional_builders[name] = partial(sweeps.build_sweep_chart, measure=name)
            if metric.table and (not metric.hide_if_zero or view.summary[metric.column].any()):
                report_builders["latency" if name == "p95" else name] = optional_builders[name]
        for share_metrics in metric_lookup.get_destination_metrics(view.summary).values():
            optional_builders |= {
                metric.column: partial(sweeps.build_sweep_chart, measure=metric.column)
                for metric in share_metrics.values()
            }
        if len(varied) > 1:
            report_builders["lines"] = partial(
                sweeps.build_sweep_chart, measure="performance", as_lines=True
            )
        report_builders |= {
            "cdf": sweeps.build_latency_cdfs_chart,
            "epochs": sweeps.build_epoch_chart,
        }
    else:
        report_builders = {
            "performance": lambda view: EpochCurves(view).smooth_rewards().build_performance_chart()
        }
        # For a single run, the performance chart includes the selections panel.
        selection_builders = optional_builders if view.results.kind == "run" else report_builders
        selection_builders["selections"] = lambda view: (
            EpochCurves(view).smooth_selections().build_selections_chart()
        )
        report_builders["routes"] = lambda view: make_smoothed_curves(view).build_destination_chart(
            "route"
        )
        report_builders["eeps"] = lambda view: make_smoothed_curves(view).build_destination_chart(
            "EEP"
        )
        report_builders |= {
            "latency": lambda view: make_smoothed_curves(view).build_latency_chart(),
            "cdf": aggregate_charts.build_latency_cdf_chart,
        }
        report_builders["costs"] = lambda view: make_smoothed_curves(view).build_costs_chart()
    scatter_builders = optional_builders if view.results.kind == "run" else report_builders
    scatter_builders["scatter"] = aggregate_charts.build_scatter_chart
    report_builders |= {
        "queues": network.build_queues_chart,
        "links": network.build_links_chart,
        "map": network.build_map_chart,
    }
    report_builders["breakdown"] = network.build_breakdown_chart
    if not varied:
        report_builders["diagnostics"] = lambda view: (
            EpochCurves(view).smooth_rewards().build_diagnostics_chart()
        )
    return report_builders | {"training": build_training_chart}, optional_builders
