"""Results combined with display options: the input of every figure and table."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from alansim.errors import InputError
from alansim.experiments.histogram import BIN_RATIO
from alansim.experiments.metric_definitions import MetricDefinition
from alansim.experiments.provenance import uses_idle_oracle
from alansim.experiments.recovery import compare_with_oracle
from alansim.report.blocks import BLOCK_COUNT, TraceBlocks, find_trace_blocks, get_totals
from alansim.report.changes import ScriptedChange, find_changes
from alansim.report.chart import GREY, MAX_LINES, Series, Style, VerticalMark, get_palette_style
from alansim.report.statistics import (
    Estimate,
    estimate_percentile,
    estimate_ratio,
    is_censored,
    mark_censored,
)
from alansim.report.study_data import StudyData, group_epochs_by_learner
from alansim.report.windows import SlidingWindows
from learners.parameters import format_suggestion

IDLE_ORACLE_NOTE = (
    "The oracle here is the idle-network oracle of alansim 0.1, now called idle-oracle."
)
TRACE_INTERVALS_NOTE = (
    f"On a trace, which every seed replays, intervals are over {BLOCK_COUNT} consecutive blocks "
    "of it as well as over the seeds. A value that cannot be split into blocks has no interval."
)

_TRACE_BANDS_NOTE = (
    "Every seed replays the same trace, so a band holds only for that part of this trace. "
    "The tables' intervals cover the variation of the arrivals too."
)
_REFERENCE_LEARNERS = {
    "oracle": ("everything", Style("#000000", "dashed", size=0.9)),
    "random": ("nothing", Style(GREY, "dotted", "triangle-down", size=0.9)),
}
_CURVE_COLUMNS = {"learner", "seed", "train_seed", "epoch", "performance", "requests", "time_s"}
_MAX_LABELLED_CHANGES, _MAX_NUMBERED_CHANGES, _MAX_UNLABELLED_MARKS = 3, 20, 100
_MAX_CHANGE_SPREAD = 0.05
"""The fraction of a run by which a change's epoch may vary before the x axis becomes time."""


@dataclass(frozen=True)
class ResultsView:
    """Results with the options of `Results.plot`. Raises InputError if an option is invalid."""

    results: StudyData
    names: Mapping[str, str] = field(default_factory=dict)
    time: bool | None = None
    smooth: int | None = None
    x: str = "failures"
    y: str = "performance"
    measure: str = "performance"
    """The measure that the "differences" table compares."""
    variant: Mapping[str, Any] = field(default_factory=dict)
    """A filter on the runs: required values of varied keys, or of "seed"."""
    _file_cache: dict[str, pd.DataFrame] = field(default_factory=dict)

    def __post_init__(self) -> None:
        validate_display_options(
            [*self.learners, *self.results.varied], self._display_names, self.smooth
        )

    @functools.cached_property
    def _display_names(self) -> dict[str, str]:
        """The display names stored in the provenance, overridden by `names`."""
        names = {**self.results.provenance.get("names", {}), **self.names}
        used_names = {*self.learners, *self.results.varied, *_REFERENCE_LEARNERS, *names.values()}
        if "random" in self.learners and self.only_choice and self.only_choice not in used_names:
            names.setdefault("random", self.only_choice)
        return names

    @property
    def only_choice(self) -> str | None:
        """The name of the scenario's only choice, or None if it has several."""
        return choices[0] if len(choices := self.results.choices) == 1 else None

    def _is_reference(self, learner: str) -> bool:
        return learner in _REFERENCE_LEARNERS and not (learner == "random" and self.only_choice)

    def select_variant(self, variant: Mapping[str, Any]) -> Self:
        return replace(self, variant=variant)

    @property
    def learners(self) -> dict[str, dict[str, Any]]:
        return dict(self.results.provenance["learners"])

    @property
    def has_idle_oracle(self) -> bool:
        """Whether the oracle in these results is that of release 0.1."""
        return uses_idle_oracle(self.results.provenance)

    @property
    def seed_count(self) -> int:
        return len(self.results.provenance.get("seeds", [0]))

    @functools.cached_property
    def blocks(self) -> TraceBlocks | None:
        """The blocks of the trace, if the seeds replay one."""
        return find_trace_blocks(self.results)

    @functools.cached_property
    def summary(self) -> pd.DataFrame:
        """One row per run. For a single run, regret and recovery are added from the references."""
        summary = self._filter_rows(self.results.summary)
        if self.results.kind != "run" or self.references.empty:
            return summary
        [run_summary] = summary.to_dict("records")
        epoch_counts = summary.set_index("seed")["epochs"]
        runs = group_epochs_by_learner(self.results.store, self.references, epoch_counts)
        runs |= group_epochs_by_learner(self.results.store, self.epochs, epoch_counts)
        oracle = {column: values.to_numpy() for column, values in runs["oracle"].items()}
        performance = runs[run_summary["learner"]]["performance"].to_numpy()
        return pd.DataFrame(
            [
                run_summary
                | compare_with_oracle(run_summary, performance, oracle, self.has_idle_oracle)
            ]
        )

    @functools.cached_property
    def epochs(self) -> pd.DataFrame:
        varied = self.results.varied
        return self._read_curves("epochs.csv") if varied else self._filter_rows(self.results.epochs)

    @functools.cached_property
    def references(self) -> pd.DataFrame:
        varied = self.results.varied
        return (
            self._read_curves("references.csv") if varied else self.results.read_reference_curves()
        )

    @functools.cached_property
    def changes(self) -> list[ScriptedChange]:
        varied = any(key.startswith(("events", "feedback.criteria")) for key in self.results.varied)
        times = {} if varied else self.results.provenance.get("change_times_s", {})
        return find_changes(self.summary, times)

    def _read_curves(self, name: str) -> pd.DataFrame:
        """Read and cache only the curve columns of the file `name`, which is large in a sweep."""
        if name not in self._file_cache:
            columns = {*_CURVE_COLUMNS, *self.results.varied}
            self._file_cache[name] = self.results.read(name, columns.__contains__)
        return self._filter_rows(self._file_cache[name])

    def _filter_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        for key, value in self.variant.items() if len(rows) else ():
            rows = rows[rows[key] == value]
        return rows

    @property
    def is_approximate(self) -> bool:
        """Whether percentiles are approximate, because the results have no latency histograms."""
        return bool(self.results.latencies.empty and self.results.summary["completed"].any())

    def get_histograms(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Return the latency histograms of `runs`, which must share one learner and variant."""
        key = tuple(runs[column].iloc[0] for column in ("learner", *self.results.varied))
        rows = self.blocks.histograms if self.blocks else self.results.latencies
        return rows.iloc[self._histogram_rows.get(key, [])]

    @functools.cached_property
    def _histogram_rows(self) -> dict[tuple[Any, ...], np.ndarray]:
        rows, keys = self.results.latencies, ["learner", *self.results.varied]
        groups = rows.groupby(keys, observed=True).indices if len(rows) else {}
        return {key if len(keys) > 1 else (key,): indices for key, indices in groups.items()}

    def estimate_metric(self, runs: pd.DataFrame, metric: MetricDefinition) -> Estimate:
        """Estimate `metric` over all requests of one learner's `runs`, in its display unit."""
        numerators, denominators = get_totals(runs, metric, self.blocks)
        estimate = estimate_ratio(
            numerators, denominators, runs.get("train_seed"), metric.limits, bool(self.blocks)
        )
        if metric.percentile:
            # The pooled percentile lies between the exact per-seed percentiles. If their range is
            # less than one histogram bin, their mean is the more accurate estimate.
            spans_bins = runs[metric.column].max() > BIN_RATIO * runs[metric.column].min()
            if (spans_bins or self.blocks) and len(rows := self.get_histograms(runs)):
                pooled = estimate_percentile(rows, metric.percentile)
                estimate = pooled if spans_bins else pooled._replace(value=estimate.value)
        return estimate.rescale(metric.scale)

    def is_censored(self, runs: pd.DataFrame, metric: MetricDefinition) -> bool:
        """Return whether `metric` is a percentile that incomplete requests would have raised."""
        if not metric.percentile:
            return False
        completed_share = runs["completed"].sum() / runs["requests"].sum()
        return bool(is_censored(self.get_histograms(runs), metric.percentile, completed_share))

    def format_estimate(self, runs: pd.DataFrame, metric: MetricDefinition) -> str:
        text = self.estimate_metric(runs, metric).format_text(metric.digits)
        return mark_censored(text, self.is_censored(runs, metric))

    def describe_pooling(self, *metrics: MetricDefinition, by_epoch: bool = False) -> str:
        """Return the caption text on how seeds are pooled, for totals or for curves `by_epoch`."""
        if self.seed_count == 1:
            return ""
        text = f"Values are of the requests of {self.seed_count} seeds, with 95% intervals."
        if self.blocks:
            text += f" {_TRACE_BANDS_NOTE if by_epoch else TRACE_INTERVALS_NOTE}"
        if any(metric.percentile for metric in metrics) and self.is_approximate:
            text += " Percentiles are approximate: these older results store only per-seed values."
        return text

    def get_display_name(self, name: str) -> str:
        """Return the display name of a learner or a varied key."""
        return self._display_names.get(name, name)

    def get_label(self, learner: str) -> str:
        """Return the label of `learner`, with a dagger if alansim extends its published method."""
        metadata = self.learners.get(learner, {})
        text = self.get_display_name(learner) + " †" * bool(metadata.get("addition"))
        return f"{text}, {metadata['start']}" if metadata.get("start") else text

    def get_style(self, learner: str) -> Style:
        """Return the style of `learner`, which is the same in every figure."""
        if self._is_reference(learner):
            return _REFERENCE_LEARNERS[learner][1]
        return get_palette_style(
            [name for name in self.learners if not self._is_reference(name)].index(learner)
        )

    def build_series(self, learner: str, x: np.ndarray, y: np.ndarray, **overrides: Any) -> Series:
        """Build a series with the label and style of `learner`, unless `overrides` sets them."""
        fields: Any = {
            "label": self.get_label(learner),
            "style": self.get_style(learner),
        } | overrides
        return Series(x=x, y=y, learner="" if self._is_reference(learner) else learner, **fields)

    def describe_additions(self) -> str:
        """Return the footnote for the daggers in the labels, or "" if there are none."""
        names_by_addition = self._group_names_by_value(
            {name: metadata["addition"] for name, metadata in self.learners.items()}
        )
        parts = "; ".join(f"{addition} ({names})" for addition, names in names_by_addition.items())
        return parts and f"† alansim adds to the published method: {parts}."

    def describe_legend(self, *references: str) -> str:
        """Return the caption text on each learner's information level and on the daggers."""
        if self.only_choice:
            return join_sentences(
                f"The only choice is {self.only_choice}.", self.describe_additions()
            )
        sees = {name: metadata["sees"] for name, metadata in self.learners.items()}
        levels = self._group_names_by_value(
            sees | {name: _REFERENCE_LEARNERS[name][0] for name in references}
        )
        parts = "; ".join(f"{level} ({names})" for level, names in levels.items())
        oracle_note = f"{IDLE_ORACLE_NOTE} " * (
            self.has_idle_oracle and "oracle" in (*sees, *references)
        )
        return f"What each learner sees: {parts}. {oracle_note}{self.describe_additions()}"

    def _group_names_by_value(self, values: Mapping[str, str | None]) -> dict[str, str]:
        return {
            value: ", ".join(
                self.get_display_name(name) for name in values if values[name] == value
            )
            for value in values.values()
            if value
        }

    @functools.cached_property
    def has_time_axis(self) -> bool:
        """Whether the x axis is time: `time` if set, otherwise whether a change's epoch varies."""
        if self.time is not None:
            return self.time
        max_spread = max(2, _MAX_CHANGE_SPREAD * self.summary["epochs"].max())
        return any(
            change.time and change.max_epoch - change.min_epoch > max_spread
            for change in self.changes
        )

    @functools.cached_property
    def epoch_times(self) -> dict[int, np.ndarray]:
        """Each seed's epoch start times followed by its end time. Empty for an epoch axis."""
        if not self.has_time_axis:
            return {}
        end_time_table = self.epochs.groupby(["epoch", "seed"])["time_s"].mean().unstack()
        durations = self.summary.groupby("seed")["duration_s"].mean()
        # Pad a seed that has fewer epochs with its end time.
        return {
            seed: np.r_[end_times.iloc[-1] - durations[seed], end_times]
            for seed, end_times in end_time_table.ffill().items()
        }

    def make_windows(
        self, end_epochs: np.ndarray, default_length: int = 1, step: int = 1
    ) -> SlidingWindows:
        """Return windows of `smooth` epochs, or of `default_length` epochs if `smooth` is unset."""
        return SlidingWindows(end_epochs, self.smooth or default_length, self.epoch_times, step)

    @functools.cached_property
    def marks(self) -> list[VerticalMark]:
        """One line per change: labelled, numbered or unlabelled as the number of changes grows."""
        change_count, positions = len(self.changes), self._compute_change_positions()
        labelled_marks = [
            VerticalMark(
                x, change.label if change_count <= _MAX_LABELLED_CHANGES else change.number
            )
            for x, change in zip(positions, self.changes, strict=True)
        ]
        labelled_marks, unlabelled_positions = (
            ([], positions) if change_count > _MAX_NUMBERED_CHANGES else (labelled_marks, [])
        )
        if self.results.kind == "run" and len(events := self.results.events):
            event_positions = events["time_s"] if self.has_time_axis else events["epoch"] - 0.5
            unlabelled_positions += list(event_positions[~events["scripted"]])
        # Keep one unlabelled mark per 1/`_MAX_UNLABELLED_MARKS` of the run.
        step = max(unlabelled_positions, default=0) / _MAX_UNLABELLED_MARKS or 1
        return labelled_marks + [
            VerticalMark(x, "") for x in {x // step: x for x in unlabelled_positions}.values()
        ]

    def _compute_change_positions(self) -> list[float]:
        """Return each change's x position: its scheduled time, or the start of its first epoch."""
        if not self.has_time_axis:
            return [change.epoch - 0.5 for change in self.changes]
        starts = np.mean(list(self.epoch_times.values()), axis=0)
        return [change.time or float(starts[int(change.epoch) - 1]) for change in self.changes]

    def describe_marks(self, has_titles: bool = False) -> str:
        """Return the caption text for the marks, which titled or faceted panels do not label."""
        text = ""
        has_titles = has_titles or len(self.learners.keys() - _REFERENCE_LEARNERS) > MAX_LINES
        if 0 < len(self.changes) <= _MAX_NUMBERED_CHANGES and (
            has_titles or len(self.changes) > _MAX_LABELLED_CHANGES
        ):
            descriptions = (
                f"({change.number}) " * (len(self.changes) > _MAX_LABELLED_CHANGES)
                + (str(change) if has_titles else change.label)
                for change in self.changes
            )
            text = f"Vertical lines: {'; '.join(descriptions)}. "
        return text + "Faint lines mark events." * any(not mark.label for mark in self.marks)


def validate_display_options(
    valid_names: Iterable[str], names: Mapping[str, str], smooth: int | None
) -> None:
    """Raise InputError if `names` or `smooth` is invalid. `valid_names` are learners and keys."""
    known_names = dict.fromkeys([*valid_names, *_REFERENCE_LEARNERS])
    for name in names:
        if name not in known_names:
            raise InputError(
                f"names has an unknown learner or varied key '{name}'. "
                f"{format_suggestion(name, known_names)}"
            )
    display_names = [names.get(name, name) for name in known_names]
    are_strings = all(isinstance(text, str) and text for text in display_names)
    if not are_strings or len(set(display_names)) < len(display_names):
        raise InputError(f"names must be distinct non-empty strings, got {dict(names)!r}.")
    if smooth is not None and not (isinstance(smooth, Integral) and smooth > 0):
        raise InputError(f"smooth must be an integer epoch count >= 1, got {smooth!r}.")


def join_sentences(*texts: str) -> str:
    return " ".join(text.strip() for text in texts if text)
