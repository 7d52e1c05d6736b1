"""Sweep charts: a metric against one varied key as lines, or against two as heat maps."""

import itertools
import math
import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from alansim.experiments.metric_definitions import MetricDefinition
from alansim.report import aggregate_charts, metric_lookup
from alansim.report.chart import Chart, HeatMap, Panel, Series, get_palette_style
from alansim.report.curves import EpochCurves
from alansim.report.statistics import Estimate, group_by_variant, mark_censored
from alansim.report.view import ResultsView, join_sentences

_MAX_PANELS = 12
_MISSING_ESTIMATE = Estimate(math.nan), False

_Estimates = dict[Any, tuple[Estimate, bool]]
"""Maps (learner, *varied values) to a metric's estimate and whether it is censored."""


def build_sweep_chart(view: ResultsView, measure: str, as_lines: bool = False) -> Chart:
    varied, metric = view.results.varied, metric_lookup.find_metric(view.summary, measure)
    estimates = {
        tuple(values.values()): (view.estimate_metric(runs, metric), view.is_censored(runs, metric))
        for values, runs in group_by_variant(view.summary, ["learner", *varied])
    }
    build_panels = _build_line_panels if as_lines or len(varied) == 1 else _build_heat_maps
    panels = build_panels(view, estimates, metric)
    note = f"These are the first {_MAX_PANELS} of {len(panels)} panels: see summary.csv."
    note *= len(panels) > _MAX_PANELS
    caption = join_sentences(
        metric.note, view.describe_pooling(metric) or "One seed.", note, view.describe_legend()
    )
    return Chart(metric.heading, caption, panels[:_MAX_PANELS], columns=min(len(panels), 2))


def build_epoch_chart(view: ResultsView) -> Chart:
    """Build one performance panel per variant, or none if there are over `_MAX_PANELS`."""
    varied, panels = view.results.varied, []
    notes: dict[str, None] = {}
    if math.prod(map(len, varied.values())) <= _MAX_PANELS:
        for values, _ in group_by_variant(view.summary, list(varied)):
            curves = EpochCurves(view.select_variant(values)).smooth_rewards()
            panel = curves.build_performance_panel()
            notes |= dict.fromkeys([curves.describe_smoothing(), curves.describe_seed_lengths()])
            panels.append(
                replace(panel, title=_format_title(view, values), y_label="Performance", height=2)
            )
    caption = join_sentences(
        view.describe_pooling(by_epoch=True),
        *notes,
        view.describe_marks(has_titles=True),
        view.describe_legend("oracle"),
    )
    return Chart("Performance by epoch", caption, panels, columns=2)


def build_latency_cdfs_chart(view: ResultsView) -> Chart:
    """Build a row of CDF panels per variant. With one learner, the first key's values are lines."""
    varied = list(view.results.varied)
    line_key = varied.pop(0) if view.summary["learner"].nunique() == 1 else None
    groups, panels = list(group_by_variant(view.summary, varied)), []
    for values, runs in groups[:_MAX_PANELS]:
        if line_key:
            order = view.results.varied[line_key]
            distributions: list[aggregate_charts.Distribution] = [
                (str(value), partial(_make_series, order.index(value)), value_runs)
                for value, value_runs in runs.groupby(line_key, sort=False)
            ]
        else:
            distributions = aggregate_charts.group_by_learner(view, runs)
        panels += aggregate_charts.build_cdf_panels(
            view, distributions, _format_title(view, values)
        )
    note = f"Each line is for one value of {view.get_display_name(line_key)}. " if line_key else ""
    if len(groups) > _MAX_PANELS:
        note += f"These are the first {_MAX_PANELS} of {len(groups)} combinations."
    return aggregate_charts.build_cdf_chart(view, panels, note, columns=2 if varied else 1)


def _make_series(style_index: int, x: np.ndarray, y: np.ndarray, **fields: Any) -> Series:
    return Series(x=x, y=y, style=get_palette_style(style_index), **fields)


def _build_line_panels(
    view: ResultsView, estimates: _Estimates, metric: MetricDefinition
) -> list[Any]:
    (key, values), *other_keys = view.results.varied.items()
    x = _compute_positions(values)
    ticks = dict(sorted(zip(x.tolist(), map(str, values), strict=True)))
    order = x.argsort()
    panels = []
    for other_values in itertools.product(*(values for _, values in other_keys)):
        series = []
        for name in view.summary["learner"].unique():
            points = [
                estimates.get((name, values[i], *other_values), _MISSING_ESTIMATE) for i in order
            ]
            y, low, high = np.array([estimate[:3] for estimate, _ in points]).T
            series_fields = {
                "interval": (low, high),
                "censored": np.array([is_censored for _, is_censored in points]),
            }
            series.append(view.build_series(name, x[order], y, shape="points", **series_fields))
        title = _format_title(view, dict(zip(dict(other_keys), other_values, strict=True)))
        panels.append(
            Panel(
                series, view.get_display_name(key), metric.heading, title, ticks=ticks, height=2.6
            )
        )
    return panels


def _compute_positions(values: list[Any]) -> np.ndarray:
    """Return x positions for `values`: indices, unless they are distinct numbers in one unit.

    Numbers use a log scale if they are positive and span a factor of at least 30.
    """
    matches = [re.fullmatch(r"(-?\d+\.?\d*(?:e[-+]?\d+)?)\s*(\D*)", str(value)) for value in values]
    numbers = np.array([float(match[1]) for match in matches if match])
    if len(set(numbers)) < len(values) or len({match[2] for match in matches if match}) > 1:
        return np.arange(len(values))
    return np.log(numbers) if 0 < 30 * numbers.min() <= numbers.max() else numbers


def _build_heat_maps(
    view: ResultsView, estimates: _Estimates, metric: MetricDefinition
) -> list[Any]:
    (x_key, columns), (y_key, rows), *other_keys = view.results.varied.items()
    means = [cell.value for cell, _ in estimates.values() if np.isfinite(cell.value)] or [0]
    limits, label = (min(means), max(means)), metric.heading
    panels = []
    for other_values in itertools.product(*(values for _, values in other_keys)):
        for name in view.summary["learner"].unique():
            cells = [
                [estimates.get((name, x, y, *other_values), _MISSING_ESTIMATE) for x in columns]
                for y in rows
            ]
            texts = [[_format_cell(*cell, metric) for cell in row] for row in cells]
            variant_title = _format_title(
                view, dict(zip(dict(other_keys), other_values, strict=True))
            )
            title = f"{view.get_label(name)}\n{variant_title}".strip()
            ticks = [str(x) for x in columns], [str(y) for y in rows]
            values = np.array([[cell.value for cell, _ in row] for row in cells])
            axis_labels = view.get_display_name(x_key), view.get_display_name(y_key)
            panels.append(HeatMap(values, texts, *ticks, *axis_labels, title, label, limits))
    return panels


def _format_cell(estimate: Estimate, censored: bool, metric: MetricDefinition) -> str:
    # A non-breaking space prevents a line break after "±".
    return mark_censored(estimate.format_text(metric.digits).replace("± ", "±\xa0"), censored)


def _format_title(view: ResultsView, values: dict[str, Any]) -> str:
    return "\n".join(f"{view.get_display_name(key)} = {value}" for key, value in values.items())
