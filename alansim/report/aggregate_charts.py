"""Charts of whole runs: the latency distribution, and scatter plots of two measures."""

import textwrap
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from alansim.report import metric_lookup
from alansim.report.chart import Chart, Panel, Series
from alansim.report.statistics import estimate_cdf, group_by_variant
from alansim.report.view import ResultsView, join_sentences

_MAX_LABELLED_POINTS = 8

Distribution = tuple[str, Callable[..., Series], pd.DataFrame]
"""One CDF line: its label, a series factory that takes `x` and `y`, and its runs."""


def build_latency_cdf_chart(view: ResultsView) -> Chart:
    """Build the latency CDF of completed requests, and its complement on a log scale."""
    return build_cdf_chart(view, build_cdf_panels(view, group_by_learner(view, view.summary)))


def build_cdf_chart(
    view: ResultsView, panels: list[Panel], note: str = "", columns: int = 1
) -> Chart:
    text = "The latency of completed requests, to within 1%."
    caption = join_sentences(text, view.describe_pooling(), note, view.describe_legend())
    return Chart("Latency distribution", caption, panels, columns)


def group_by_learner(view: ResultsView, runs: pd.DataFrame) -> list[Distribution]:
    groups = runs.groupby("learner", sort=False)
    return [
        (view.get_label(name), partial(view.build_series, name), learner_runs)
        for name, learner_runs in groups
    ]


def build_cdf_panels(
    view: ResultsView, distributions: list[Distribution], title: str = ""
) -> list[Panel]:
    """Return the CDF and tail panels, or no panels if no request completed.

    Panels with a `title` use a shared legend, so the completion rates go in the tail's title.
    """
    cdf_series, tail_series, completion_labels = [], [], []
    for label, make_series, runs in distributions:
        if (rows := view.get_histograms(runs)).empty:
            continue
        latencies, share = estimate_cdf(rows)
        # Step function: each latency has two points, P(X < x) and P(X <= x).
        x = latencies.repeat(2) * 1000
        y, low, high = (np.r_[0, values.repeat(2)[:-1]] for values in share[:3])
        if (completed_share := runs["completed"].sum() / runs["requests"].sum()) < 0.9995:
            completion_labels.append(f"{label} {completed_share:.1%}")
            label += f" ({completed_share:.1%} completed)" * (not title)
        band = (low, high) if np.isfinite(share.low).any() else None
        cdf_series.append(make_series(x, y, label=label, interval=band))
        tail_series.append(make_series(x[:-1], 1 - y[:-1], label=label))
    if not cdf_series:
        return []
    # Use a log x axis if the maximum latency exceeds 30 times the smallest median.
    log_x = (
        0
        < 30 * min(series.x[series.y.searchsorted(0.5)] for series in cdf_series)
        < max(line.x[-1] for line in cdf_series)
    )
    if log_x:
        min_x = (
            min(series.x[(series.x > 0) & (series.y >= 0.001)].min() for series in cdf_series) / 1.2
        )
        cdf_series, tail_series = (
            [replace(line, x=line.x.clip(min_x)) for line in lines]
            for lines in (cdf_series, tail_series)
        )
    tail_title = title
    if title and completion_labels:
        tail_title += "\n" + textwrap.fill(f"Completed: {', '.join(completion_labels)}", 42)
    return [
        Panel(
            cdf_series,
            "Latency (ms)",
            "Share within (CDF)",
            title,
            y_max=1.03,
            log_x=log_x,
            height=2,
        ),
        Panel(
            tail_series,
            "Latency (ms)",
            "Share slower (1 − CDF)",
            tail_title,
            log_x=log_x,
            log_y=True,
            height=2,
        ),
    ]


def build_scatter_chart(view: ResultsView) -> Chart:
    """Build a scatter plot of `view.y` against `view.x`, with a point per learner and variant."""
    x_metric, y_metric = (
        metric_lookup.find_metric(view.summary, name) for name in (view.x, view.y)
    )
    varied, series = list(view.results.varied), []
    for name, runs in view.summary.groupby("learner", sort=False):
        variants = {
            ", ".join(map(str, variant.values())): variant_runs
            for variant, variant_runs in group_by_variant(runs, varied)
        }
        points = [
            [view.estimate_metric(variant_runs, metric)[:3] for metric in (x_metric, y_metric)]
            for variant_runs in variants.values()
        ]
        x, y = np.transpose(points, (1, 2, 0))
        style = view.get_style(name)
        style = style._replace(marker=style.marker or "diamond", size=0.8 * (len(varied) == 1))
        intervals = (y[1], y[2]), (x[1], x[2])
        label_fields = list(variants), 1 < len(variants) <= _MAX_LABELLED_POINTS
        censored = np.array(
            [
                any(view.is_censored(variant_runs, metric) for metric in (x_metric, y_metric))
                for variant_runs in variants.values()
            ]
        )
        learner_series = Series(
            view.get_label(name), x[0], y[0], style, "points", *intervals, *label_fields
        )
        series.append(replace(learner_series, censored=censored))
    title = f"{y_metric.label} against {metric_lookup.lowercase_heading(x_metric.label)}"
    keys = " and ".join(map(view.get_display_name, varied))
    text = f"{title}." + f" A learner has a point for each {keys}." * bool(varied)
    caption = join_sentences(
        text,
        x_metric.note,
        y_metric.note,
        view.describe_pooling(x_metric, y_metric),
        view.describe_legend(),
    )
    return Chart(title, caption, [Panel(series, x_metric.heading, y_metric.heading, height=3.2)])
