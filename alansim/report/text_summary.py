"""Text summary of a run or study, for the terminal and the HTML report."""

import math
from typing import Any

import pandas as pd

from alansim.experiments.metric_definitions import METRICS
from alansim.report import metric_lookup
from alansim.report.changes import describe_median, describe_recovery, get_recovery_epochs
from alansim.report.statistics import (
    Estimate,
    compute_paired_differences,
    get_censoring_note,
    group_by_variant,
    mark_censored,
)
from alansim.report.tables import rank_learners
from alansim.report.view import ResultsView
from learners import Outcome, Sees

_OVERLOAD_NOTE = (
    "If a queue grows without bound, latency depends on the run's length: see `validate`."
)
_PERFORMANCE = METRICS["performance"]
_MAX_LISTED_CHANGES = 12
_MAX_LISTED_DESTINATIONS = 6


def summarise_results(view: ResultsView) -> list[str]:
    lines = _summarise_run(view) if view.results.kind == "run" else _summarise_study(view)
    return lines + [f"Note: {warning}" for warning in view.results.provenance["cautions"]]


def _summarise_study(view: ResultsView) -> list[str]:
    failure_count = len(view.results.failures)
    lines = [f"{failure_count} of the runs failed, and are left out."] if failure_count else []
    if (summary := view.summary).empty:
        return lines
    if len(names := summary["learner"][_has_long_backlog(summary)].unique()):
        learner_list = ", ".join(map(view.get_display_name, names))
        lines.append(f"{learner_list} ended some runs with a long backlog. {_OVERLOAD_NOTE}")
    return lines + (_summarise_sweep(view) if view.results.varied else _summarise_comparison(view))


def _summarise_run(view: ResultsView) -> list[str]:
    results = view.results
    run: dict[str, Any] = results.store.read_json("summary.json")
    # A live run has no performance if a reward term failed in its first epoch.
    run |= {key: math.nan for key in ("performance", "settled_performance") if run[key] is None}
    outcome_counts = [
        f"{run[name]:,} {name}" for outcome in Outcome if run[name := outcome.name.lower()]
    ]
    start = view.learners[run["learner"]]["start"]
    details = ", ".join(filter(None, (f"sees {run['sees']}", start, "live" * results.is_live)))
    lines = [
        f"{view.get_display_name(run['learner'])} ({details}) on {results.provenance['scenario']}, "
        f"seed {run['seed']}: performance {run['performance']:.3f} over {run['epochs']:,} epochs, "
        f"and {run['settled_performance']:.3f} in the last quarter."
    ]
    if run["addition"]:
        lines.append(f"alansim adds to the published method: {run['addition']}.")
    if results.store.has_file("references.csv") and not view.only_choice:
        lines += _compare_with_references(view)
    lines.append(f"{run['requests']:,} requests: {', '.join(outcome_counts)}.")
    if run["completed"]:
        metrics = (
            metric_lookup.find_metric(results.summary, name) for name in ("p50", "p95", "p99")
        )
        texts = [
            mark_censored(
                f"{run[metric.column] * metric.scale:,.{metric.digits}f} {metric.unit}",
                view.is_censored(results.summary, metric),
            )
            for metric in metrics
        ]
        lines.append("Latency: median {}, p95 {}, p99 {}.".format(*texts))
        lines += filter(None, [get_censoring_note(texts)])
    lines += _describe_costs_and_destinations(view)
    if _has_long_backlog(run):
        lines.append(f"{run['backlog']:,} requests were under way near the end. {_OVERLOAD_NOTE}")
    return lines


def _describe_costs_and_destinations(view: ResultsView) -> list[str]:
    """Return the lines on a single run's costs and its request shares by route and EEP."""
    summary = view.results.summary
    lines = [f"{text[0].upper()}{text[1:]}." for text in [_format_costs(view, summary)] if text]
    for kind, shares in metric_lookup.get_destination_metrics(summary).items():
        top_names = metric_lookup.find_busiest_destinations(
            summary, shares, _MAX_LISTED_DESTINATIONS
        )
        parts = [
            f"{name} {view.estimate_metric(summary, shares[name]).value:.1f}%" for name in top_names
        ]
        suffix = f", and {len(shares) - len(top_names):,} more" * (len(shares) > len(top_names))
        lines.append(f"Requests by {kind}: {', '.join(parts)}{suffix}.")
    return lines


def _format_costs(view: ResultsView, runs: pd.DataFrame) -> str:
    parts = []
    for metric in metric_lookup.get_table_metrics(view.summary, "costs"):
        if not math.isnan(value := view.estimate_metric(runs, metric).value):
            unit = metric.unit if metric.unit == "%" else f" {metric.unit}".rstrip()
            parts.append(
                f"{metric_lookup.lowercase_heading(metric.label)} {value:,.{metric.digits}f}{unit}"
            )
    return ", ".join(parts)


def _has_long_backlog(runs: Any) -> Any:
    return (runs["backlog"] > 200) & (runs["backlog"] > 0.02 * runs["requests"])


def _compare_with_references(view: ResultsView) -> list[str]:
    scores = ", ".join(
        f"{view.get_display_name(name)} {view.estimate_metric(rows, _PERFORMANCE).value:.3f}"
        for name, rows in view.references.groupby("learner")
    )
    lines = [f"On the same requests: {scores}. Regret {view.summary['regret'][0]:z.3f}."]
    epochs = get_recovery_epochs(view.summary, view.changes)
    if len(epochs) > _MAX_LISTED_CHANGES:
        return [
            *lines,
            f"Epochs to recover, of {len(epochs):,} changes: {describe_median(epochs)}.",
        ]
    return lines + [
        f"Epochs to recover after {change}: "
        f"{describe_recovery(change_epochs, change.max_recovery_epochs)}."
        for change, change_epochs in zip(view.changes, epochs, strict=True)
    ]


def _summarise_comparison(view: ResultsView) -> list[str]:
    pairs, lines = compute_paired_differences(view.summary, [], "performance", view.blocks), []
    for level in Sees:
        if ranking := list(rank_learners(view, view.summary[view.summary["sees"] == level.value])):
            _, name, runs = ranking[0]
            score = view.estimate_metric(runs, _PERFORMANCE).format_text()
            margin = _describe_margin(view, pairs, name, ranking[1][1]) if ranking[1:] else ""
            costs = f" It has {text}." if (text := _format_costs(view, runs)) else ""
            display_name = view.get_display_name(name)
            lines.append(f"Seeing {level.value}: {display_name} scores {score}{margin}.{costs}")
    return lines


def _describe_margin(view: ResultsView, pairs: pd.DataFrame, best: str, runner_up: str) -> str:
    pair_names, runner_up_name = {best, runner_up}, view.get_display_name(runner_up)
    pair = pairs[pairs["first"].isin(pair_names) & pairs["second"].isin(pair_names)].iloc[0]
    if pair["low"] > 0 and pair["first"] == best:
        difference = Estimate(pair["difference"], pair["low"], pair["high"], (-1, 1))
        return f", ahead of {runner_up_name} by {difference.format_text()}"
    if math.isnan(pair["low"]):
        return f", with {pair['verdict']} to tell it from {runner_up_name}"
    return f", with no clear difference from {runner_up_name}"


def _summarise_sweep(view: ResultsView) -> list[str]:
    lines = []
    for name, runs in view.summary.groupby("learner", sort=False):
        scores = [
            (
                view.estimate_metric(variant_runs, _PERFORMANCE),
                ", ".join(f"{key} = {value}" for key, value in values.items()),
            )
            for values, variant_runs in group_by_variant(runs, list(view.results.varied))
        ]
        low, high = (select(scores, key=lambda score: score[0].value) for select in (min, max))
        range_text = (
            f"from {low[0].format_text()} at {low[1]} to {high[0].format_text()} at {high[1]}"
        )
        score_text = (
            range_text if low[0].value < high[0].value else f"{low[0].format_text()} throughout"
        )
        lines.append(f"{view.get_label(name)} (sees {runs['sees'].iloc[0]}) scores {score_text}.")
    return lines + list(filter(None, [view.describe_additions()]))
