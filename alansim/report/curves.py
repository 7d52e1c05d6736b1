"""Time series charts: performance, selections, latency and learner diagnostics."""

import functools
import math
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from alansim.experiments.columns import OUTCOME_COLUMNS, PERCENTILES, SELECTED_PREFIX
from alansim.experiments.metric_definitions import (
    FRACTION_LIMITS,
    NON_NEGATIVE_LIMITS,
    ROUTE_PREFIX,
    Limits,
    MetricDefinition,
    define_routing_metrics,
)
from alansim.report import metric_lookup
from alansim.report.chart import (
    LIGHT_GREY,
    Chart,
    Panel,
    Series,
    Style,
    get_palette_style,
)
from alansim.report.smoothing import choose_window_length, measure_noise
from alansim.report.statistics import (
    Estimate,
    estimate_percentile,
    estimate_ratio,
    get_train_seeds,
    is_censored,
)
from alansim.report.study_data import group_epochs_by_learner
from alansim.report.view import ResultsView, join_sentences
from alansim.report.windows import SlidingWindows
from learners.support.palette import TOL_MUTED

_TARGET_WINDOW_REQUESTS = 500
"""The target number of requests per smoothed point, if `smooth` is unset."""
_EXECUTION_BANDS = {"up to 300 ms": 0.3, "301 to 600 ms": 0.6, "over 600 ms": math.inf}
_FAILURE_OUTCOMES = OUTCOME_COLUMNS[1:]

_ColumnGroups = dict[str, list[str]]
"""Maps a series label to the columns that are summed for it."""


class EpochCurves:
    """Builds time series from the epochs of a run, a comparison or one sweep variant."""

    def __init__(self, view: ResultsView, default_window_length: int = 1, step: int = 1) -> None:
        self._view, store = view, view.results.store
        # In a sweep over `epochs`, the summary stores the requested count, which can exceed the
        # length of a trace.
        varies_epochs = "epochs" in view.results.varied
        lengths = (
            view.epochs.groupby("seed")["epoch"]
            if varies_epochs
            else view.summary.groupby("seed")["epochs"]
        )
        self._epoch_counts = lengths.max().astype(int)
        self._max_epoch_count = int(self._epoch_counts.max())
        self._runs = group_epochs_by_learner(store, view.epochs, self._epoch_counts)
        self._references = group_epochs_by_learner(store, view.references, self._epoch_counts)
        if view.only_choice:  # All learners have identical results, so omit the references.
            self._references = {}
        self._step = step
        self._set_window_length(default_window_length)

    def smooth_rewards(self) -> Self:
        """Lengthen the window if the performance curves are noisy, unless `smooth` is set."""
        return self._smooth_noise(
            lambda: [self._estimate_reward(runs) for runs in self._runs.values()]
        )

    def smooth_selections(self) -> Self:
        """Lengthen the window if the stacked selection shares are noisy, unless `smooth` is set."""

        def get_boundaries() -> list[Estimate]:
            stacks = (self._build_selections_panel(runs).series for runs in self._runs.values())
            return [
                Estimate(y)
                for stack in stacks
                for y in np.cumsum([series.y for series in stack], 0)[:-1]
            ]

        return self._smooth_noise(get_boundaries)

    def _smooth_noise(self, get_curves: Callable[[], list[Estimate]]) -> Self:
        def get_noise(length: int) -> list[float]:
            self._set_window_length(length)
            return [measure_noise(curve, self._windows.length) for curve in get_curves()]

        if not self._view.smooth:
            self._set_window_length(
                choose_window_length(self._window_length, self._max_epoch_count, get_noise)
            )
        return self

    def _set_window_length(self, length: int) -> None:
        self._window_length = length
        self._windows = self._view.make_windows(
            np.arange(1, self._max_epoch_count + 1), length, self._step
        )

    def describe_smoothing(self) -> str:
        text = (
            "Single epochs are noisy, so the curves are smoothed over the window that the axis "
            "gives. --smooth sets it."
        )
        return text if self._windows.length > 1 and not self._view.smooth else ""

    def build_performance_chart(self) -> Chart:
        panels = [self.build_performance_panel()]
        if self._view.results.kind == "run" and not self._view.only_choice:
            [runs] = self._runs.values()
            panels += [self._build_selections_panel(runs), *self._build_execution_band_panels(runs)]
        caption = self._format_caption(
            "Performance is the mean reward of the requests.", *self._references
        )
        return Chart("Performance", caption, panels)

    def build_performance_panel(self) -> Panel:
        runs = self._runs | self._references
        panel = self._build_learner_panel("Performance (mean reward)", self._estimate_reward, runs)
        return replace(panel, y_max=1.03, height=2.2 if len(runs) < 5 else 3)

    def build_selections_chart(self) -> Chart:
        panels = [
            replace(self._build_selections_panel(runs), title=self._view.get_label(name))
            for name, runs in self._runs.items()
        ]
        return self._build_shares_chart("Selections", self._selection_groups[0], panels)

    def build_destination_chart(self, kind: str) -> Chart:
        """Build the chart of each learner's request shares by `kind`: "route" or "EEP"."""
        epochs = self._view.epochs
        metrics = metric_lookup.get_destination_metrics(self._view.summary).get(kind, {})
        columns = {
            name: [metric.column] for name, metric in metrics.items() if metric.column in epochs
        }
        groups, has_titles = self._merge_rare_groups(columns), self._view.results.kind != "run"
        panels = [
            replace(
                self._build_stacked_panel(runs, groups, "Share of requests"),
                title=self._view.get_label(name) * has_titles,
            )
            for name, runs in self._runs.items()
            if groups
        ]
        return self._build_shares_chart(f"Requests by {kind}", kind, panels)

    def build_costs_chart(self) -> Chart:
        def estimate_metric(runs: pd.DataFrame, metric: MetricDefinition) -> Estimate:
            estimate = self._estimate_ratio(runs, *metric.compute_totals(runs), metric.limits)
            return estimate.rescale(metric.scale)

        metrics = metric_lookup.get_table_metrics(self._view.summary, "costs")
        metrics = [metric for metric in metrics if metric.source_column in self._view.epochs]
        panels = [
            replace(
                self._build_learner_panel(
                    textwrap.fill(metric.heading, 14),
                    functools.partial(estimate_metric, metric=metric),
                ),
                from_zero=metric.axis_starts_at_zero,
            )
            for metric in metrics
        ]
        return Chart(
            "Quality and costs", self._format_caption(metric_lookup.join_notes(metrics)), panels
        )

    def build_latency_chart(self) -> Chart:
        def estimate_share(runs: pd.DataFrame, outcomes: list[str]) -> Estimate:
            return self._estimate_ratio(runs, runs[outcomes].sum(axis=1), runs["requests"])

        unit = "(ms, approximate)" if self._view.is_approximate else "(ms)"
        columns = {column.split("_")[1]: column for column in PERCENTILES}
        if self._view.results.kind == "run":
            [runs] = self._runs.values()
            latencies = {
                name: self._estimate_percentile(runs, column) for name, column in columns.items()
            }
            panel = self._build_line_panel(f"Latency\n{unit}", latencies)
            series = [self._mark_censored(line, runs, columns[line.label]) for line in panel.series]
            panels = [
                replace(panel, series=series),
                self._build_line_panel(
                    "Share of requests",
                    {name: estimate_share(runs, [name]) for name in _FAILURE_OUTCOMES},
                ),
            ]
        else:
            panels = []
            runs_by_label = {self._view.get_label(name): runs for name, runs in self._runs.items()}
            for name, column in list(columns.items())[:2]:
                estimator = functools.partial(self._estimate_percentile, column=column)
                panel = self._build_learner_panel(f"{name} latency\n{unit}", estimator)
                series = [
                    self._mark_censored(line, runs_by_label[line.label], column)
                    for line in panel.series
                ]
                panels.append(replace(panel, series=series))
            panels.append(
                self._build_learner_panel(
                    "Share not completed", lambda runs: estimate_share(runs, _FAILURE_OUTCOMES)
                )
            )
        panels.append(self._build_learner_panel("Completed a second", self._estimate_throughput))
        text = "Latency is of completed requests."
        if self._view.is_approximate:
            text += " It is approximate: these older results give only each epoch's percentiles."
        return Chart("Latency and failures", self._format_caption(text), panels)

    def build_diagnostics_chart(self) -> Chart:
        """Build the chart of the columns that follow the selection counts in `epochs.csv`."""
        epochs = self._view.epochs
        last_selection_index = max(
            i for i, name in enumerate(epochs) if name.startswith(SELECTED_PREFIX)
        )

        def estimate_mean(runs: pd.DataFrame, name: str) -> Estimate:
            return self._estimate_ratio(
                runs, runs[name], runs[name].notna(), metric_lookup.infer_limits(epochs[name])
            )

        panels = [
            self._build_learner_panel(
                name.replace("_", " ").capitalize(), functools.partial(estimate_mean, name=name)
            )
            for name in epochs.columns[last_selection_index + 1 :][:12]
        ]
        return Chart(
            "Diagnostics", self._format_caption("What the learners report of themselves."), panels
        )

    def _format_caption(self, text: str, *references: str) -> str:
        view = self._view
        return join_sentences(
            text,
            view.describe_pooling(by_epoch=True),
            self.describe_smoothing(),
            self.describe_seed_lengths(),
            view.describe_marks(),
            view.describe_legend(*references),
        )

    def describe_seed_lengths(self) -> str:
        """Return the caption note on seeds that differ in epoch times or epoch counts."""
        if self._windows.is_time_based:
            return "A point is of the requests that arrived in its window, in any seed."
        text = "Seeds differ in their numbers of epochs, and a point is of those that reach it."
        return text if self._epoch_counts.nunique() > 1 else ""

    def _build_shares_chart(self, title: str, group_kind: str, panels: list[Panel]) -> Chart:
        view, seed_suffix = self._view, " of all seeds" * (self._view.seed_count > 1)
        text = f"The share of the requests{seed_suffix} that was given to each {group_kind}."
        notes = self.describe_smoothing(), self.describe_seed_lengths()
        marks_note = view.describe_marks(has_titles=any(panel.title for panel in panels))
        caption = join_sentences(text, *notes, marks_note, view.describe_legend())
        return Chart(title, caption, panels, columns=min(len(panels), 3))

    def _reshape_by_seed(self, runs: pd.DataFrame, values: Any) -> np.ndarray:
        """Reshape `values` to seeds × epochs, padded with NaN after each seed's last epoch."""
        lengths = self._epoch_counts[runs["seed"].unique()].to_numpy()
        grid = np.full((len(lengths), self._max_epoch_count), np.nan)
        grid[np.arange(self._max_epoch_count) < lengths[:, None]] = np.ravel(values)
        return grid

    def _estimate_ratio(
        self,
        runs: pd.DataFrame,
        numerators: Any,
        denominators: Any,
        limits: Limits = FRACTION_LIMITS,
    ) -> Estimate:
        seeds = runs["seed"].unique()
        numerators, denominators = (
            self._windows.sum_rows(self._reshape_by_seed(runs, values), seeds)
            for values in (numerators, denominators)
        )
        return estimate_ratio(numerators, denominators, get_train_seeds(runs), limits)

    def _estimate_reward(self, runs: pd.DataFrame) -> Estimate:
        return self._estimate_ratio(runs, runs["performance"] * runs["requests"], runs["requests"])

    def _mark_censored(self, series: Series, runs: pd.DataFrame, column: str) -> Series:
        completed_share = self._estimate_ratio(runs, runs["completed"], runs["requests"]).value
        histograms, level = self._view.get_histograms(runs), PERCENTILES[column]
        censored = is_censored(histograms, level, completed_share, self._windows)
        return replace(series, censored=censored)

    def _estimate_percentile(self, runs: pd.DataFrame, column: str) -> Estimate:
        if len(histograms := self._view.get_histograms(runs)):
            return estimate_percentile(histograms, PERCENTILES[column], self._windows).rescale(1000)
        weights = runs["completed"]
        estimate = self._estimate_ratio(runs, runs[column] * weights, weights, NON_NEGATIVE_LIMITS)
        return estimate.rescale(1000)

    def _estimate_throughput(self, runs: pd.DataFrame) -> Estimate:
        if "completions" in runs:
            return self._estimate_ratio(
                runs, runs["completions"], runs["duration_s"], NON_NEGATIVE_LIMITS
            )
        # Older results store only the throughput and end time of each epoch.
        summary = self._view.summary
        learner_summary = summary[summary["learner"] == runs["learner"].iloc[0]].sort_values("seed")
        end_times = self._reshape_by_seed(runs, runs["time_s"])
        seconds = np.diff(
            end_times, prepend=end_times[:, -1:] - learner_summary[["duration_s"]].to_numpy()
        )
        completions = self._reshape_by_seed(runs, runs["throughput_per_s"]) * seconds
        return self._estimate_ratio(runs, completions, seconds, NON_NEGATIVE_LIMITS)

    def _build_learner_panel(
        self,
        y_label: str,
        estimator: Callable[[pd.DataFrame], Estimate],
        learners: dict[str, pd.DataFrame] | None = None,
    ) -> Panel:
        view, series = self._view, []
        for name, runs in (learners or self._runs).items():
            y, low, high, _ = estimator(runs)
            if np.isfinite(y).any():
                band = (low, high) if np.isfinite(low).any() else None
                series.append(view.build_series(name, self._windows.x, y, interval=band))
        return self._build_panel(series, y_label)

    def _build_line_panel(self, y_label: str, lines: dict[str, Estimate]) -> Panel:
        series = [
            Series(label, self._windows.x, line.value, get_palette_style(index))
            for index, (label, line) in enumerate(lines.items())
        ]
        return self._build_panel(series, y_label)

    def _build_panel(self, series: list[Series], y_label: str, **fields: Any) -> Panel:
        return Panel(series, self._windows.label, y_label, marks=self._view.marks, **fields)

    def _build_area_series(
        self, runs: pd.DataFrame, label: str, columns: list[str], colour: str
    ) -> Series:
        shares = self._estimate_ratio(runs, runs[columns].sum(axis=1), runs["requests"]).value
        return Series(label, self._windows.x, shares, Style(colour), "area")

    def _build_stacked_panel(
        self, runs: pd.DataFrame, groups: _ColumnGroups, y_label: str
    ) -> Panel:
        group_colours = zip(groups.items(), (*TOL_MUTED, LIGHT_GREY), strict=False)
        series = [self._build_area_series(runs, *group, colour) for group, colour in group_colours]
        return self._build_panel(series, y_label, y_max=1, height=max(1.6, 0.2 * len(series)))

    def _merge_rare_groups(self, columns: _ColumnGroups) -> _ColumnGroups:
        """Keep the most frequent groups in scenario order, and merge the remainder into one."""
        epochs = self._view.epochs
        counts = pd.Series(
            {name: epochs[members].to_numpy().sum() for name, members in columns.items()},
            dtype=float,
        )
        groups = metric_lookup.group_most_frequent(counts, len(TOL_MUTED))
        return {
            label: [column for name in members for column in columns[name]]
            for label, members in groups.items()
        }

    @functools.cached_property
    def _columns_by_type(self) -> _ColumnGroups:
        """The selection columns of each proxylet type. They are adjacent, one per route."""
        columns = [name for name in self._view.epochs if name.startswith(SELECTED_PREFIX)]
        routes = [
            f"@{name}" for name in define_routing_metrics(self._view.summary, ROUTE_PREFIX)
        ] or [""]
        return {
            columns[i].removeprefix(SELECTED_PREFIX).removesuffix(routes[0]): columns[
                i : i + len(routes)
            ]
            for i in range(0, len(columns), len(routes))
        }

    @functools.cached_property
    def _selection_groups(self) -> tuple[str, _ColumnGroups]:
        """The grouping's name and groups: by choice if the palette suffices, otherwise by type."""
        types = self._columns_by_type
        choices = {
            column.removeprefix(SELECTED_PREFIX): [column]
            for columns in types.values()
            for column in columns
        }
        if len(types) < len(choices) and (len(choices) <= len(TOL_MUTED) or len(types) == 1):
            return "choice", self._merge_rare_groups(choices)
        return "proxylet type", self._merge_rare_groups(types)

    def _build_selections_panel(self, runs: pd.DataFrame) -> Panel:
        return self._build_stacked_panel(runs, self._selection_groups[1], "Share of selections")

    def _build_execution_band_panels(self, runs: pd.DataFrame) -> Iterator[Panel]:
        """Yield a panel of selections by execution time band, if execution time is rewarded."""
        results = self._view.results
        scenario = results.read_mapping("scenario.yaml", ["feedback"])
        weights = [criterion["weights"] for criterion in scenario["feedback"]["criteria"]]
        if not any(
            term_weights.get("long_execution") or term_weights.get("short_execution")
            for term_weights in weights
        ):
            return
        bands: dict[str, list[str]] = {band: [] for band in _EXECUTION_BANDS}
        for name, seconds in results.provenance["mean_execution_s"].items():
            band = next(
                band
                for band, upper_bound in _EXECUTION_BANDS.items()
                if seconds <= upper_bound + 1e-12
            )
            bands[band] += self._columns_by_type[name]
        colours = "#C6DBEF", "#6BAED6", "#08519C"
        series = [
            self._build_area_series(runs, f"execution {band}", columns, colour)
            for (band, columns), colour in zip(bands.items(), colours, strict=True)
            if columns
        ]
        if len(series) > 1:
            yield self._build_panel(series, "Share", y_max=1, height=0.9)


def make_smoothed_curves(view: ResultsView) -> EpochCurves:
    """Return curves pooled over up to 5% of a run, since percentiles need many requests."""
    summary, histograms = view.summary, view.results.latencies
    requests_per_epoch = summary["requests"].sum() / summary["epochs"].sum() * view.seed_count
    window_length = min(_TARGET_WINDOW_REQUESTS / requests_per_epoch, summary["epochs"].max() / 20)
    step = histograms["epochs"].max() if len(histograms) else 1
    return EpochCurves(view, math.ceil(window_length), step).smooth_rewards()


def build_training_chart(view: ResultsView) -> Chart:
    series, loss_table = [], view.results.training
    for name, rows in loss_table.groupby("learner", sort=False) if len(loss_table) else ():
        losses = rows.groupby("iteration")["loss"].mean()
        windows = SlidingWindows(np.arange(1, len(losses) + 1), math.ceil(len(losses) / 200))
        x, y = (windows.compute_ratio(values, losses.notna()) for values in (losses.index, losses))
        series.append(view.build_series(name, x, y))
    panels = [Panel(series, "Iteration", "Loss", height=2.2)] if series else []
    text = "The loss on practice tasks, before the first request."
    return Chart("Training", join_sentences(text, view.describe_legend()), panels)
