"""Results of `compare` on several scenarios: each learner's share of the oracle's reward."""

import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from alansim.errors import InputError
from alansim.experiments import provenance
from alansim.experiments.metric_definitions import METRICS, NON_NEGATIVE_LIMITS
from alansim.experiments.run_result import build_table
from alansim.experiments.store import DirectoryStore, Store
from alansim.experiments.writer import TableWriter
from alansim.report.blocks import get_totals
from alansim.report.chart import Chart, Panel, Series, VerticalMark
from alansim.report.faceting import facet_chart, partition_learners
from alansim.report.markup import ResultTable
from alansim.report.results import Results
from alansim.report.statistics import Estimate, combine_ratios, estimate_mean, estimate_ratio
from alansim.report.study_data import make_damaged_file_error
from alansim.report.view import ResultsView, join_sentences
lazy from alansim.report.matplotlib_backend import CaptionedFigure, draw_chart, encode_figure

SHARES_NAME = "shares"
"""The name of the suite's table and figure, and the stem of their files."""

_RewardTotals = tuple[np.ndarray, np.ndarray, Any]
"""A learner's and the oracle's total rewards, per seed or seed × block, and the train seeds."""

_MEAN_LABEL = "mean"
_MAX_COLUMNS = 6
"""The table is transposed if the learner count exceeds both this and the row count."""
_MISSING_ESTIMATE = Estimate(math.nan)
_TITLE = "Share of the oracle's performance"


class Suite:
    """The results of a comparison on several scenarios, returned by `compare` and `load_results`.

    Args:
        store: The store that contains the suite's provenance.
        studies: The results by scenario name. None loads them from the subdirectories of `store`.

    Attributes:
        studies: Each scenario's `Results`, by the name of its subdirectory.
        provenance: The content of `provenance.json`, including the command.
        path: The results directory, or None if the results are in memory.

    Raises:
        InputError: The provenance lists no scenarios, or a study's files are missing.

    Examples:
        >>> import alansim
        >>> suite = alansim.compare(["bandwidth"], ["random"], seeds=1, jobs=1, set={"epochs": 2})
        >>> list(suite.studies)
        ['bandwidth']
    """

    def __init__(self, store: Store, studies: Mapping[str, Results] | None = None) -> None:
        self.store, self.path, self.provenance = (
            store,
            store.path,
            provenance.read_provenance(store),
        )
        names = self.provenance.get("scenarios")
        if not (names and isinstance(names, list)):
            raise make_damaged_file_error(
                store,
                provenance.PROVENANCE_FILE,
                f"scenarios must be a non-empty list, got {names!r}",
            )
        self.studies = dict(
            studies or {name: Results(DirectoryStore(f"{self.path}/{name}")) for name in names}
        )

    @property
    def failures(self) -> list[dict[str, Any]]:
        """The failed runs, each with its `scenario`, `learner`, `seed` and `error`."""
        return [
            {"scenario": name} | run
            for name, study in self.studies.items()
            for run in study.failures
        ]

    @functools.cached_property
    def summary(self) -> pd.DataFrame:
        """The concatenated summaries of all studies, with a leading `scenario` column."""
        rows = pd.concat({name: study.summary for name, study in self.studies.items()})
        return rows.reset_index(level=0, names="scenario").reset_index(drop=True)

    @property
    def shares(self) -> pd.DataFrame:
        """A row for each scenario and learner, with its `share` and 95% interval, `low` to `high`.

        The share is the learner's performance ÷ the oracle's, on the same seeds.
        """
        rows = [
            (scenario, name, metadata["sees"], *map(float, self._estimates[name][i][:3]))
            for i, scenario in enumerate(self.studies)
            for name, metadata in self._make_view().learners.items()
        ]
        return pd.DataFrame(rows, columns=["scenario", "learner", "sees", "share", "low", "high"])

    def table(
        self, name: str = SHARES_NAME, *, names: Mapping[str, str] | None = None
    ) -> ResultTable:
        """Build the table of shares by scenario, with each learner's mean and minimum.

        Args:
            name: Must be "shares".
            names: Display names by learner.

        Returns:
            A table of the same type as `Results.table` returns.

        Raises:
            InputError: `name` is not "shares", or `names` is invalid.

        Examples:
            >>> import alansim
            >>> options = {"seeds": 1, "jobs": 1, "set": {"epochs": 2}}
            >>> suite = alansim.compare(["bandwidth"], ["random"], **options)
            >>> [row[0] for row in suite.table().rows]
            ['bandwidth', 'mean', 'worst']
        """
        self._validate_name(name, "table")
        view, learners = self._make_view(names), self._list_displayed_learners()
        columns = [self._estimates[learner] for learner in learners]
        rows = [
            [row, *(estimates[i].format_text() for estimates in columns)]
            for i, row in enumerate(self._list_row_labels())
        ]
        minima = (
            Estimate(np.min([estimate.value for estimate in estimates[:-1]]))
            for estimates in columns
        )
        rows.append(["worst", *(estimate.format_text() for estimate in minima)])
        header = ["scenario", *map(view.get_label, learners)]
        if len(learners) > max(len(rows), _MAX_COLUMNS):
            header, *rows = map(list, zip(["learner", *header[1:]], *rows, strict=True))
        return ResultTable(
            _TITLE, header, rows, [*self._format_notes(), view.describe_legend().strip()]
        )

    def plot(
        self,
        name: str = SHARES_NAME,
        *,
        names: Mapping[str, str] | None = None,
        footnote: bool = True,
    ) -> CaptionedFigure:
        """Plot each learner's share on each scenario.

        Args:
            name: Must be "shares".
            names: Display names by learner.
            footnote: Whether to draw the caption below the panels.

        Returns:
            A matplotlib figure with a `caption` attribute.

        Raises:
            InputError: `name` is not "shares", or `names` is invalid.

        Examples:
            >>> import alansim
            >>> options = {"seeds": 1, "jobs": 1, "set": {"epochs": 2}}
            >>> alansim.compare(["bandwidth"], ["random"], **options).plot().axes[0].get_ylabel()
            'Share of the oracle'
        """
        self._validate_name(name, "figure")
        view, learners, rows = (
            self._make_view(names),
            self._list_displayed_learners(),
            self._list_row_labels(),
        )
        x = np.arange(len(rows))
        series = []
        learner_groups = partition_learners([name for name in learners if name != "random"])
        for learner in learners:
            # In each facet, `random` is leftmost, followed by that facet's learners.
            baseline = ["random"] * ("random" in learners)
            facet_learners = baseline + next(
                (group for group in learner_groups if learner in group), learner_groups[0]
            )
            y, low, high = np.array([estimate[:3] for estimate in self._estimates[learner]]).T
            style = view.get_style(learner)
            style = style._replace(marker=style.marker or "diamond", size=0)
            positions = x + 0.7 * (
                (facet_learners.index(learner) + 0.5) / len(facet_learners) - 0.5
            )
            series.append(
                view.build_series(
                    learner, positions, y, style=style, shape="points", interval=(low, high)
                )
            )
        x_range = np.array([-0.5, len(rows) - 0.5])
        series.append(
            Series(view.get_display_name("oracle"), x_range, np.ones(2), view.get_style("oracle"))
        )
        separators = [VerticalMark(position - 0.5, "") for position in x[1:].tolist()]
        panel = Panel(
            series,
            "",
            "Share of the oracle",
            marks=separators,
            ticks=dict(enumerate(rows)),
            height=3.6,
        )
        caption = join_sentences(*self._format_notes(), view.describe_legend())
        return draw_chart(facet_chart(Chart(_TITLE, caption, [panel])), footnote)

    def save(self, folder: str | Path, plot: bool = True) -> Suite:
        """Write the same files as the `compare` command.

        Args:
            folder: The output directory, which must be new or empty.
            plot: Whether to also write the figures and the HTML reports.

        Returns:
            The suite in the output directory.

        Raises:
            InputError: The output directory is not empty.

        Examples:
            >>> import alansim, tempfile
            >>> options = {"seeds": 1, "jobs": 1, "set": {"epochs": 2}}
            >>> suite = alansim.compare(["bandwidth"], ["random"], **options)
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     saved = suite.save(f"{directory}/suite", plot=False)
            ...     (saved.path / "shares.csv").exists()
            True
        """
        target = DirectoryStore(folder)
        with target.acquire_lock():
            target.require_empty()
            for name, study in self.studies.items():
                study.save(target.path / name, plot)
            for name in self.store.list_files():
                target.write(name, self.store.read(name))
        saved = Suite(target)
        saved.publish(plot)
        return saved

    def publish(self, plot: bool = True) -> None:
        """Write `shares.csv` to the suite's store.

        Args:
            plot: Whether to also write `shares.png`.

        Raises:
            InputError: A results file is damaged.

        Examples:
            >>> import alansim
            >>> options = {"seeds": 1, "jobs": 1, "set": {"epochs": 2}}
            >>> suite = alansim.compare(["bandwidth"], ["random"], **options)
            >>> suite.publish()
            >>> suite.store.has_file("shares.png")
            True
        """
        with TableWriter(self.store) as writer:
            writer.append(f"{SHARES_NAME}.csv", build_table(dict(self.shares.items())))
        if plot:
            self.store.write(f"{SHARES_NAME}.png", encode_figure(self.plot(), "png"))

    @functools.cached_property
    def _estimates(self) -> dict[str, list[Estimate]]:
        """Each learner's share on each scenario, followed by the mean over the scenarios."""
        view, estimates = self._make_view(), {}
        for learner in view.learners:
            totals = [_sum_rewards(study_view, learner) for study_view in self._study_views]
            scenario_shares = [
                estimate_ratio(rewards, oracle, train_seeds, NON_NEGATIVE_LIMITS, rewards.ndim > 1)
                if oracle.any()
                else _MISSING_ESTIMATE
                for rewards, oracle, train_seeds in totals
            ]
            mean_share = _MISSING_ESTIMATE
            if all(len(oracle) == view.seed_count and oracle.any() for _, oracle, _ in totals):
                mean_share = _estimate_mean_share(totals)
            if any(math.isnan(estimate.low) for estimate in scenario_shares):
                mean_share = Estimate(mean_share.value)
            estimates[learner] = [*scenario_shares, mean_share]
        return estimates

    @functools.cached_property
    def _study_views(self) -> list[ResultsView]:
        return [ResultsView(study) for study in self.studies.values()]

    def _make_view(self, names: Mapping[str, str] | None = None) -> ResultsView:
        """Return a view of the first study. All studies have the same learners and seed count."""
        return ResultsView(next(iter(self.studies.values())), names or {})

    def _list_displayed_learners(self) -> list[str]:
        return [name for name in self._estimates if name != "oracle"] or ["oracle"]

    def _list_row_labels(self) -> list[str]:
        return [*self.studies, _MEAN_LABEL]

    def _format_notes(self) -> list[str]:
        notes = ["A share is a learner's mean reward ÷ the oracle's, on the same requests."]
        pooling_note = max((view.describe_pooling() for view in self._study_views), key=len)
        notes += filter(None, [pooling_note, "In the mean, each scenario counts the same."])
        if failure_count := len(self.failures):
            notes.append(
                f"{failure_count} runs failed and are left out. Their learners have no mean."
            )
        return notes

    def _validate_name(self, name: str, output_kind: str) -> None:
        if name != SHARES_NAME:
            raise InputError(
                f"a suite has only the {output_kind} '{SHARES_NAME}', got {name!r}. "
                "Use one scenario's subdirectory, or `studies` in Python.",
                file=self.path,
            )

    def __repr__(self) -> str:
        return f"<Suite of {', '.join(self.studies)}: {', '.join(self._make_view().learners)}>"

    def _repr_html_(self) -> str:
        return self.table().html()


def _sum_rewards(view: ResultsView, learner: str) -> _RewardTotals:
    """Return the total rewards of `learner` and the oracle, on the seeds that both finished."""
    if "regret" not in (summary := view.summary):
        return np.zeros(0), np.zeros(0), None
    runs = summary[summary["learner"] == learner].dropna(subset="regret").sort_values("seed")
    rewards, regret = (
        get_totals(runs, METRICS[name], view.blocks)[0] for name in ("performance", "regret")
    )
    # Round off floating-point error, so that a zero oracle total is exactly 0.
    return rewards, (rewards + regret).round(6), runs.get("train_seed")


def _estimate_mean_share(totals: list[_RewardTotals]) -> Estimate:
    """Estimate the mean share, treating each seed and block as one observation across scenarios.

    The scenarios are dependent: a seed has the same random streams in all of them, and they may
    replay the same trace.
    """
    shares = [combine_ratios([(1, values, oracle)]) for values, oracle, _ in totals]
    by_block = any(values.ndim > 1 for values in shares)
    if by_block:
        # Fill a scenario's missing blocks with its mean for that seed.
        shares = [values.reshape(len(values), -1) for values in shares]
        shares = [
            np.where(np.isnan(share), np.nanmean(share, axis=1, keepdims=True), share)
            for share in shares
        ]
    return estimate_mean(sum(shares) / len(shares), totals[0][2], NON_NEGATIVE_LIMITS, by_block)
