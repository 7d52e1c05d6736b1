"""Compares a simulation with a live run of the same scenario, and reports the error."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from alansim.errors import InputError
from alansim.experiments.columns import SELECTED_PREFIX
from alansim.experiments.metric_definitions import FRACTION_LIMITS, METRICS
from alansim.report import aggregate_charts, matplotlib_backend, metric_lookup
from alansim.report.chart import Chart, Panel, Series, get_palette_style
from alansim.report.curves import EpochCurves
from alansim.report.markup import ResultTable
from alansim.report.statistics import get_censoring_note
from alansim.report.study_data import StudyData
from alansim.report.view import ResultsView, join_sentences
from alansim.scenario.scenario import replace_paths_with_hashes
from alansim.scenario.validation import get_migrated_values
from alansim.schema.settings import ScenarioSettings

_MEASURES = (
    *("p50", "p95", "p99", "mean-latency"),
    *("performance", "settled", "failures", "throughput"),
)
_STYLES = {"simulated": get_palette_style(0), "live": get_palette_style(1)}


class Prediction:
    """A comparison of a simulation with a live run, which measures the prediction error.

    Args:
        first: The results of the simulation or of the live run. The simulation is a single run, or
            a comparison that includes the live run's learner.
        second: The other results. The order does not matter.
        names: Display names by learner.
        time: Whether the x axis is time instead of epochs. See `Results.plot`.
        smooth: The window length in epochs. See `Results.plot`.

    Attributes:
        simulated: The results of the simulation.
        live: The results of the live run.

    Raises:
        InputError: The results are not one simulation and one live run, the simulation has no
            unique result for the live run's learner, or `names` or `smooth` is invalid.

    Examples:
        A second simulation, marked as live, replaces the result of `alansim.run_live` here.

        >>> import alansim
        >>> simulated = alansim.run("bandwidth", "random", set={"epochs": 2})
        >>> live = alansim.run("bandwidth", "random", set={"epochs": 2})
        >>> live.provenance["live"] = True
        >>> float(Prediction(simulated, live).errors.loc["performance", "error"])
        0.0
    """

    def __init__(
        self,
        first: StudyData,
        second: StudyData,
        *,
        names: Mapping[str, str] | None = None,
        time: bool | None = None,
        smooth: int | None = None,
    ) -> None:
        if first.is_live == second.is_live:
            kind = "live runs" if first.is_live else "simulations"
            raise InputError(f"expected one simulation and one live run, got two {kind}.")
        simulated, live = (second, first) if first.is_live else (first, second)
        [learner] = live.provenance["learners"]
        if simulated.varied or not (
            simulated.kind == "run" or learner in list(simulated.summary.get("learner", ()))
        ):
            message = (
                f"expected a run, or a comparison that includes the learner {learner}, "
                f"got results of `{simulated.kind}` with {list(simulated.provenance['learners'])}."
            )
            raise InputError(message, file=simulated.path)
        variant = {} if simulated.kind == "run" else {"learner": learner}
        self._views = {
            "simulated": ResultsView(simulated, {}, time, smooth).select_variant(variant),
            "live": ResultsView(live, names or {}, time, smooth),
        }
        self.simulated, self.live = simulated, live

    @property
    def errors(self) -> pd.DataFrame:
        """One row per measure, with its `simulated` and `live` values and the relative `error`.

        The error is (simulated − live) ÷ live. The index consists of summary column names.
        """
        measures = [METRICS[name] for name in _MEASURES]
        values = {
            side: [
                float(view.estimate_metric(view.summary, measure).value) / measure.scale
                for measure in measures
            ]
            for side, view in self._views.items()
        }
        frame = pd.DataFrame(values, [measure.column for measure in measures])
        return frame.assign(error=frame["simulated"] / frame["live"].where(frame["live"] > 0) - 1)

    def table(self) -> ResultTable:
        """Build the table of simulated and live measures.

        Returns:
            A table with one row per measure. The error is absolute for shares, and relative to the
                live value for the other measures.

        Raises:
            InputError: A results file is damaged.

        Examples:
            >>> import alansim
            >>> runs = [alansim.run("bandwidth", "random", set={"epochs": 2}) for _ in range(2)]
            >>> runs[1].provenance["live"] = True  # Replaces alansim.run_live in this example.
            >>> Prediction(*runs).table().header
            ['measure', 'simulated', 'live', 'error']
        """
        rows, errors = [], self.errors
        for measure in (metric_lookup.find_metric(self.live.summary, name) for name in _MEASURES):
            value_cells = [
                view.format_estimate(view.summary, measure) for view in self._views.values()
            ]
            simulated, live, relative_error = errors.loc[measure.column]
            error = "" if np.isnan(relative_error) else f"{relative_error:+z.1%}"
            if measure.limits == FRACTION_LIMITS:
                error = f"{(simulated - live) * measure.scale:+z.{measure.digits}f}"
            rows.append([measure.heading, *value_cells, error])
        error_note = (
            "The error is simulated − live: absolute for shares, otherwise relative to live."
        )
        error_note = join_sentences(
            error_note, get_censoring_note(cell for row in rows for cell in row)
        )
        return ResultTable(
            self._title, ["measure", *self._views, "error"], rows, [error_note, *self._notes]
        )

    def plot(self, footnote: bool = True) -> matplotlib_backend.CaptionedFigure:
        """Plot the simulated and live latency, performance and selections.

        Args:
            footnote: Whether to draw the caption below the panels.

        Returns:
            A matplotlib figure with a `caption` attribute.

        Raises:
            InputError: A results file is damaged.

        Examples:
            >>> import alansim
            >>> runs = [alansim.run("bandwidth", "random", set={"epochs": 2}) for _ in range(2)]
            >>> runs[1].provenance["live"] = True  # Replaces alansim.run_live in this example.
            >>> len(Prediction(*runs).plot().axes)
            4
        """
        panels_by_side: dict[str, list[Panel]] = {}
        counts = {
            side: view.epochs.filter(regex=f"^{SELECTED_PREFIX}").sum()
            for side, view in self._views.items()
        }
        selected = pd.concat(counts, axis=1).fillna(0)  # Aligned by choice name.
        for side, view in self._views.items():
            # A run with no completed requests has no latency panels.
            latency_panels = [
                panel
                for panel in aggregate_charts.build_latency_cdf_chart(view).panels
                if isinstance(panel, Panel)
            ]
            panels_by_side[side] = [
                EpochCurves(view).build_performance_panel(),
                _build_selections_panel(selected[side]),
                *latency_panels,
            ]
        panels, templates = [], sorted(panels_by_side.values(), key=len)[-1]
        for index, template in enumerate(templates):
            series = [
                replace(side_panels[index].series[0], label=side, style=_STYLES[side])
                for side, side_panels in panels_by_side.items()
                if index < len(side_panels)
            ]
            panels.append(replace(template, series=series, height=2))
        errors = self.errors["error"]
        p50, p95 = errors["latency_p50_s"], errors["latency_p95_s"]
        text = f"The simulated p50 latency is off by {p50:+z.1%}, and the p95 by {p95:+z.1%}."
        caption = join_sentences(f"{self._title}.", text * bool(np.isfinite(p50)), *self._notes)
        chart = Chart(self._title, caption, panels[2:] + panels[:2], columns=2)
        return matplotlib_backend.draw_chart(chart, footnote)

    def __repr__(self) -> str:
        return self.table().text()

    @property
    def _title(self) -> str:
        view = self._views["live"]
        learner = view.get_label(view.summary["learner"].iloc[0])
        return f"Simulated and live: {learner} on {view.results.provenance['scenario']}"

    @property
    def _notes(self) -> list[str]:
        simulated, live = self._views.values()
        runs, live_run = simulated.summary, live.summary.iloc[0]
        name, notes = (
            runs["learner"].iloc[0],
            [simulated.describe_pooling(), live.describe_additions()],
        )
        simulated_start, live_start = (
            simulated.learners[name]["start"],
            live.learners[live_run["learner"]]["start"],
        )
        if (name, simulated_start) != (live_run["learner"], live_start):
            notes.append(f"The simulation has another learner: {simulated.get_label(name)}.")
        if live_run["seed"] not in set(runs["seed"]):
            notes.append("The seeds differ, and so do the requests.")
        if _read_scenario(self.simulated) != _read_scenario(self.live):
            notes.append("The scenarios differ.")
        return [*filter(None, notes), *live.results.provenance["cautions"]]


def _read_scenario(results: StudyData) -> dict[str, Any]:
    """Return the stored scenario without its seed, its learner and the paths of its files.

    The provenance's `world_sha256` depends on the seed, so it cannot compare a study with a run.
    """
    data = results.read_mapping("scenario.yaml", ("network", "proxylets", "workload"))
    settings = ScenarioSettings.model_construct(**data)
    data |= {"decide_every": settings.decide_every} | get_migrated_values(settings, data)
    for key in ("version", "seed", "learner", "saved_learner"):
        data.pop(key, None)
    return replace_paths_with_hashes(data, results.provenance["inputs"])


def _build_selections_panel(counts: pd.Series) -> Panel:
    x, shares = np.arange(len(counts)), (counts / counts.sum()).to_numpy()
    ticks = {float(i): name.removeprefix(SELECTED_PREFIX) for i, name in enumerate(counts.index)}
    return Panel(
        [Series("", x, shares, get_palette_style(0), "bar")], "", "Share of requests", ticks=ticks
    )
