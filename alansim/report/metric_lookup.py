"""Looks up the metrics available in a summary, by name or by table."""

import math
from dataclasses import replace

import pandas as pd

from alansim.errors import InputError
from alansim.experiments.metric_definitions import (
    EEP_PREFIX,
    FRACTION_LIMITS,
    METRICS,
    NON_NEGATIVE_LIMITS,
    ROUTE_PREFIX,
    UNBOUNDED_LIMITS,
    Limits,
    MetricDefinition,
    define_routing_metrics,
)
from learners.parameters import format_suggestion


def get_available_metrics(summary: pd.DataFrame) -> dict[str, MetricDefinition]:
    """Return the metrics whose columns are in `summary`, by name."""
    return {name: metric for name, metric in METRICS.items() if metric.source_column in summary}


def _adjust_precision(summary: pd.DataFrame, metric: MetricDefinition) -> MetricDefinition:
    """Give an unbounded `metric` two significant digits for the smallest learner median."""
    if math.isfinite(metric.limits[1]):
        return metric
    numerators, denominators = metric.compute_totals(summary)
    values = (numerators / denominators * metric.scale).abs().groupby(summary["learner"]).median()
    if not (min_value := values[values > 1e-9].min()) > 0:
        return metric
    return replace(metric, digits=max(metric.digits, 1 - math.floor(math.log10(min_value))))


def get_table_metrics(summary: pd.DataFrame, table: str) -> list[MetricDefinition]:
    """Return the metrics of `table`, omitting all-zero ones that set `hide_if_zero`."""
    metrics = [
        metric for metric in get_available_metrics(summary).values() if metric.table == table
    ]
    return [
        _adjust_precision(summary, candidate)
        for candidate in metrics
        if not candidate.hide_if_zero or summary[candidate.column].any()
    ]


def join_notes(metrics: list[MetricDefinition]) -> str:
    return " ".join(metric.note for metric in metrics if metric.note)


def find_metric(summary: pd.DataFrame, name: str) -> MetricDefinition:
    """Return the metric or numeric summary column `name`. Raises InputError if it is unknown."""
    available_metrics = get_available_metrics(summary)
    destination_metrics = (
        candidate
        for prefix in (ROUTE_PREFIX, EEP_PREFIX)
        for candidate in define_routing_metrics(summary, prefix).values()
    )
    by_column = {
        candidate.column: candidate
        for candidate in (*available_metrics.values(), *destination_metrics)
    }
    if metric := available_metrics.get(name) or by_column.get(name):
        return _adjust_precision(summary, metric)
    # Exclude recovery columns, whose mean would omit the seeds that never recover.
    columns = [
        column for column in summary.select_dtypes("number") if not column.startswith("change_")
    ]
    if name not in columns:
        raise InputError(
            f"unknown measure '{name}'. {format_suggestion(name, [*available_metrics, *columns])}"
        )
    label = name.replace("_", " ").capitalize()
    metric = MetricDefinition(
        name, label, limits=infer_limits(summary[name]), digits=3, denominator=None
    )
    return _adjust_precision(summary, metric)


def get_destination_metrics(summary: pd.DataFrame) -> dict[str, dict[str, MetricDefinition]]:
    """Return the request share metrics under "route" and "EEP", for each kind with several."""
    routes, eeps = (
        define_routing_metrics(summary, prefix) for prefix in (ROUTE_PREFIX, EEP_PREFIX)
    )
    if routes.keys() == eeps.keys():  # Each route is an EEP.
        routes = {}
    return {kind: metrics for kind, metrics in (("route", routes), ("EEP", eeps)) if metrics}


def find_busiest_destinations(
    summary: pd.DataFrame, shares: dict[str, MetricDefinition], max_count: int
) -> list[str]:
    """Return the `max_count` names in `shares` with the highest request counts, descending."""
    counts = pd.Series({name: summary[metric.column].sum() for name, metric in shares.items()})
    return list(counts.nlargest(max_count).index)


def lowercase_heading(heading: str) -> str:
    """Lowercase the first letter of `heading`, unless it starts with an abbreviation."""
    return heading if heading[:2].isupper() else heading[0].lower() + heading[1:]


def group_most_frequent(counts: pd.Series, max_count: int) -> dict[str, list[str]]:
    """Return one group for each of the `max_count` largest `counts`, and one for the rest."""
    largest = set(counts.nlargest(max_count).index)
    remaining_names = [name for name in counts.index if name not in largest]
    groups = {name: [name] for name in counts.index if name in largest}
    return groups | ({f"{len(remaining_names)} more": remaining_names} if remaining_names else {})


def infer_limits(values: pd.Series) -> Limits:
    """Return the narrowest of the standard limits that contains `values`."""
    if values.min() < 0:
        return UNBOUNDED_LIMITS
    return FRACTION_LIMITS if values.max() <= 1 else NON_NEGATIVE_LIMITS
