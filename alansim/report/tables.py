"""A study's tables: ranking, service, costs, destinations, recovery and paired differences."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from alansim.errors import InputError
from alansim.experiments.metric_definitions import METRICS, MetricDefinition
from alansim.experiments.recovery import MIN_WINDOW_EPOCHS, MIN_WINDOW_REQUESTS, RECOVERY_FRACTION
from alansim.report import metric_lookup
from alansim.report.changes import describe_median, describe_recovery, get_recovery_epochs
from alansim.report.markup import ResultTable
from alansim.report.statistics import (
    Estimate,
    compute_paired_differences,
    get_censoring_note,
    group_by_variant,
    mark_censored,
)
from alansim.report.view import IDLE_ORACLE_NOTE, TRACE_INTERVALS_NOTE, ResultsView
from learners import Sees
from learners.parameters import format_suggestion

MAX_RECOVERY_COLUMNS = 3
"""With more changes than this, the ranking table pools their recovery in one column."""
_MAX_DESTINATION_COLUMNS = 8

_RECOVERY_NOTE = (
    f"Recovery: epochs until the mean over at least {MIN_WINDOW_EPOCHS} epochs and "
    f"{MIN_WINDOW_REQUESTS} requests "
    f"is {RECOVERY_FRACTION} of the oracle's."
)


def build_table(view: ResultsView, name: str) -> ResultTable:
    """Build the table `name`. Raises InputError if it is unknown or empty, or all runs failed."""
    if name not in TABLE_BUILDERS:
        raise InputError(f"unknown table '{name}'. {format_suggestion(name, TABLE_BUILDERS)}")
    if view.results.summary.empty:
        raise InputError(
            f"cannot build the table '{name}': every run failed.", file=view.results.path
        )
    table = TABLE_BUILDERS[name](view)
    if not table.rows:
        raise InputError(f"these results have no rows for the table '{name}'.")
    return table


def rank_learners(view: ResultsView, runs: pd.DataFrame) -> Iterator[tuple[int, str, pd.DataFrame]]:
    """Yield each learner's rank, name and runs, in descending order of performance."""
    groups = list(runs.groupby("learner", sort=False))
    means = np.round(
        [
            view.estimate_metric(learner_runs, METRICS["performance"]).value
            for _, learner_runs in groups
        ],
        12,
    )
    for i in np.argsort(-means, kind="stable"):
        name, learner_runs = groups[i]
        yield 1 + int(np.sum(means > means[i])), name, learner_runs


def build_ranking_table(view: ResultsView) -> ResultTable:
    changes = view.changes
    notes = [
        "Ranks are by performance, the mean reward. Settled: that of the last quarter.",
        "Regret: the oracle's performance minus the learner's, on the same seed.",
        *[_RECOVERY_NOTE] * bool(changes),
    ]
    if view.results.is_live:
        notes[1:] = ["This is a live run. It has no oracle to be compared with."]
        notes += view.results.provenance["cautions"]
        return _build_learner_table(
            view, "Performance", metric_lookup.get_table_metrics(view.summary, "ranking"), notes
        )
    if len(changes) > MAX_RECOVERY_COLUMNS:
        header = ["recovery"]
        notes.append(f"It pools the {len(changes):,} changes, and every seed, where it is judged.")
    else:
        header = [f"recovery {change.number}" for change in changes]
        notes += [f"Change {change.number}: {change}." for change in changes]

    def get_extra_cells(runs: pd.DataFrame) -> list[str]:
        if len(changes) > MAX_RECOVERY_COLUMNS:
            return [describe_median(get_recovery_epochs(runs, changes))]
        return _format_recovery_cells(view, runs)

    metrics = metric_lookup.get_table_metrics(view.summary, "ranking")
    return _build_learner_table(view, "Performance", metrics, notes, header, get_extra_cells)


def build_service_table(view: ResultsView) -> ResultTable:
    keys = ["learner", "seed", *view.results.varied]
    timings = pd.DataFrame(view.results.provenance["timings"]["runs"])

    def get_extra_cells(runs: pd.DataFrame) -> list[str]:
        return [f"{runs[keys].merge(timings, on=keys)['decision_us'].median():.2f}"]

    notes = [
        "Ranks are by performance. Latency is of completed requests.",
        "Decision: time in select and update for each request, the median over runs.",
    ]
    metrics = metric_lookup.get_table_metrics(view.summary, "service")
    return _build_learner_table(view, "Service", metrics, notes, ["decision (µs)"], get_extra_cells)


def build_costs_table(view: ResultsView) -> ResultTable:
    metrics = metric_lookup.get_table_metrics(view.summary, "costs")
    notes = ["Ranks are by performance.", *(metric.note for metric in metrics)]
    return _build_learner_table(view, "Quality and costs", metrics, notes)


def build_destination_table(view: ResultsView) -> ResultTable:
    """Build the table of request shares by route and by EEP."""
    metrics, notes = [], ["Ranks are by performance."]
    for kind, share_metrics in metric_lookup.get_destination_metrics(view.summary).items():
        top_names = metric_lookup.find_busiest_destinations(
            view.summary, share_metrics, _MAX_DESTINATION_COLUMNS
        )
        metrics += [metric for name, metric in share_metrics.items() if name in top_names]
        if len(top_names) < len(share_metrics):
            notes.append(
                f"The {len(top_names)} most used of {len(share_metrics):,} {kind}s: "
                "the summary has all."
            )
    return _build_learner_table(view, "Share of requests by destination", metrics, notes)


def build_recovery_table(view: ResultsView) -> ResultTable:
    """Build one row per change and learner, omitting those where recovery is not evaluated."""
    varied, rows = list(view.results.varied), []
    for values, runs in group_by_variant(view.summary, varied):
        cells = {
            name: _format_recovery_cells(view, learner_runs)
            for _, name, learner_runs in rank_learners(view, runs)
        }
        rows += [
            [
                *map(str, values.values()),
                f"{change.number}: {change}",
                *_get_learner_cells(view, name),
                learner_cells[i],
            ]
            for i, change in enumerate(view.changes)
            for name, learner_cells in cells.items()
            if learner_cells[i] != "n/a"
        ]
    header = [*varied, "change", "learner", "sees", "recovery"]
    notes = [_RECOVERY_NOTE, "Changes after which it cannot be judged are left out."]
    return _build_annotated_table(view, "Recovery from each change", header, rows, notes)


def build_differences_table(view: ResultsView, max_pairs: int | None = None) -> ResultTable:
    """Build the table of paired differences. Over the pair limit, list only adjacent ranks."""
    varied = list(view.results.varied)
    metric = metric_lookup.find_metric(view.summary, view.measure)
    pairs = compute_paired_differences(view.summary, varied, metric, view.blocks)
    min_value, max_value = metric.limits
    limits = min_value - max_value, max_value - min_value
    comparative = "better" if metric.column == "performance" else "higher"
    notes = ["Intervals are not corrected for the number of pairs."]
    if max_pairs is not None and len(pairs) > max_pairs:
        pair_count, pairs = len(pairs), pairs.drop_duplicates([*varied, "first"])
        notes.append(f"{len(pairs)} of {pair_count} pairs: `alansim table -t differences` has all.")
    censored_keys = {
        (learner, *values.values())
        for values, runs in group_by_variant(view.summary, varied)
        for learner, learner_runs in runs.groupby("learner")
        if view.is_censored(learner_runs, metric)
    }

    def format_difference(pair: dict[Any, Any]) -> str:
        difference = Estimate(pair["difference"], pair["low"], pair["high"], limits).rescale(
            metric.scale
        )
        pair_keys = {(pair[side], *(pair[key] for key in varied)) for side in ("first", "second")}
        return mark_censored(
            difference.format_text(metric.digits + 1), bool(pair_keys & censored_keys)
        )

    rows = [
        [
            *(str(pair[key]) for key in varied),
            *_get_learner_cells(view, pair["first"]),
            *_get_learner_cells(view, pair["second"]),
            format_difference(pair),
            f"first is {comparative}" if pair["low"] > 0 else pair["verdict"],
        ]
        for pair in pairs.to_dict("records")
    ]
    header = [*varied, "first", "sees", "second", "sees", "first − second", "verdict"]
    title = f"Differences in {metric_lookup.lowercase_heading(metric.heading)}, paired by seed,"
    return _build_annotated_table(view, title, header, rows, notes)


def _format_recovery_cells(view: ResultsView, runs: pd.DataFrame) -> list[str]:
    train_seeds = runs.get("train_seed")
    pairs = zip(get_recovery_epochs(runs, view.changes), view.changes, strict=True)
    # On a trace, all seeds have the same arrivals at a change, so an interval over the seeds would
    # be too narrow.
    return [
        describe_recovery(
            epochs, change.max_recovery_epochs, train_seeds, with_interval=not view.blocks
        )
        for epochs, change in pairs
    ]


def _get_learner_cells(view: ResultsView, name: str) -> tuple[str, str]:
    return view.get_label(name), view.learners[name]["sees"]


def _build_learner_table(
    view: ResultsView,
    title: str,
    metrics: list[MetricDefinition],
    notes: list[str],
    header: Sequence[str] = (),
    get_extra_cells: Callable[[pd.DataFrame], list[str]] = lambda _: [],
) -> ResultTable:
    """Build one row per learner from `metrics` and `get_extra_cells`. No metrics give no rows."""
    varied, rows = list(view.results.varied), []
    for values, runs in group_by_variant(view.summary, varied) if metrics else ():
        for rank, learner, learner_runs in rank_learners(view, runs):
            label, sees = _get_learner_cells(view, learner)
            label += f" ({len(learner_runs)} of {view.seed_count} seeds)" * (
                len(learner_runs) < view.seed_count
            )
            metric_cells = [view.format_estimate(learner_runs, metric) for metric in metrics]
            rows.append(
                [
                    *map(str, values.values()),
                    str(rank),
                    label,
                    sees,
                    *metric_cells,
                    *get_extra_cells(learner_runs),
                ]
            )
    headings = [metric_lookup.lowercase_heading(metric.heading) for metric in metrics]
    header = [*varied, "rank", "learner", "sees", *headings, *header]
    if view.is_approximate and view.seed_count > 1 and any(metric.percentile for metric in metrics):
        notes = [*notes, "Percentiles are approximate: these older results give only each seed's."]
    return _build_annotated_table(view, title, header, rows, notes)


def _build_annotated_table(
    view: ResultsView, title: str, header: list[str], rows: list[list[str]], notes: list[str]
) -> ResultTable:
    """Build a table, adding the common title suffix and the notes on learners and failed runs."""
    summary, notes = view.summary, [*notes, view.describe_additions()]
    key_count = len(view.results.varied)
    header = [*map(view.get_display_name, header[:key_count]), *header[key_count:]]
    title += f" on {view.results.provenance['scenario']}"
    if view.seed_count > 1:
        title += f": {view.seed_count} seeds, with 95% intervals"
    notes.append(get_censoring_note(cell for row in rows for cell in row))
    if view.blocks:
        notes.append(TRACE_INTERVALS_NOTE)
    if any(re.search(r"(^|\()n/a", cell) for row in rows for cell in row):
        reason = "itself collapses" if view.has_idle_oracle else "scores nothing"
        notes.append(f"n/a: too few epochs follow the change, or the oracle {reason} there.")
    if view.has_idle_oracle and any("oracle" in text for text in [*notes, *map(str, rows)]):
        notes.append(IDLE_ORACLE_NOTE)
    if (summary["sees"] == Sees.LABELS.value).any():
        notes.append("Learners that see labels get them from an oracle, which no real network has.")
    if "train_seed" in summary and (training_count := summary["train_seed"].nunique()):
        coverage = (
            f"are over {training_count} trainings"
            if training_count > 1
            else "leave out its variance"
        )
        notes.append(f"Where a learner is trained beforehand, intervals {coverage}.")
    failure_counts = Counter(failure["learner"] for failure in view.results.failures)
    for name, count in failure_counts.items():
        display_name = view.get_display_name(name)
        notes.append(f"{display_name} failed in {count} of its runs, which are left out.")
    return ResultTable(title, header, rows, list(filter(None, notes)))


TABLE_BUILDERS: dict[str, Callable[[ResultsView], ResultTable]] = {
    "ranking": build_ranking_table,
    "service": build_service_table,
    "costs": build_costs_table,
    "places": build_destination_table,
    "recovery": build_recovery_table,
    "differences": build_differences_table,
}
