"""The return type of `run`, `compare`, `sweep` and `load_results`."""

import shutil
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import pandas as pd

from alansim.experiments import single_run
from alansim.experiments.store import DirectoryStore, MemoryStore, Store
from alansim.plugins import PluginLike
from alansim.report import figure_registry, statistics, tables
from alansim.report.blocks import find_trace_blocks
from alansim.report.markup import ResultTable
from alansim.report.study_data import StudyData
from alansim.report.view import ResultsView
from alansim.scenario.document import Document, dump_yaml
from alansim.scenario.scenario import Scenario, rebase_paths
lazy from alansim.report.matplotlib_backend import CaptionedFigure, draw_chart
lazy from alansim.report.publish import write_report

_REFERENCES_FILE = "references.csv"


class Results(StudyData):
    """The results of a run or a study, returned by `run`, `compare`, `sweep` and `load_results`.

    The attributes `summary`, `epochs`, `requests` and the other tables are DataFrames. Each is read
    on first access, and raises `InputError` if its file is damaged. A table that the study did not
    write is empty.

    Accessing an attribute never runs a simulation. The figures and tables of a single run compare
    it with the oracle and random, so the methods that build them call `run_references` first.

    Args:
        store: The store that contains the results files.
        scenario: The scenario for the reference runs. None loads it from `store` when needed.
        plugins: The plugins required to load the stored scenario.

    Attributes:
        provenance: The command, versions, parameters and timings.

    Raises:
        InputError: The provenance, the summary or `epochs.csv` is missing.

    Examples:
        >>> import alansim
        >>> results = alansim.run("bandwidth", "random", set={"epochs": 2})
        >>> results.epochs["epoch"].tolist()
        [1, 2]
    """

    def __init__(
        self, store: Store, scenario: Scenario | None = None, plugins: Sequence[PluginLike] = ()
    ) -> None:
        super().__init__(store)
        self._scenario, self._plugins, self._pending_store = scenario, plugins, MemoryStore()

    @property
    def references(self) -> pd.DataFrame:
        """The columns of `epochs` for the reference runs of the oracle and random.

        For a single run without a plot, it warns and is empty until `run_references` is called.
        """
        if self._lacks_references:
            message = "the references have not been run. Call run_references() first."
            warnings.warn(message, stacklevel=2)
            return pd.DataFrame()
        return super().references

    def run_references(self, *, write: bool = False, progress: bool = False) -> Self:
        """Run the oracle and random on the requests of a single run, unless already run.

        Args:
            write: Whether to write `references.csv` to the results directory.
            progress: Whether to show a progress bar for a long run.

        Returns:
            This object.

        Raises:
            InputError: The stored scenario, an input file or a plugin has changed since the run.

        Examples:
            >>> import alansim
            >>> results = alansim.run("bandwidth", "rule-of-thumb", set={"epochs": 2})
            >>> sorted(set(results.run_references().references["learner"]))
            ['oracle', 'random']
        """
        if self._lacks_references:
            target = self.store if write else self._pending_store
            scenario = self._scenario or single_run.load_stored_scenario(self.store, self._plugins)
            single_run.run_references(self.store, target, scenario, progress)
        elif write and self._pending_store.has_file(_REFERENCES_FILE):
            self.store.write(_REFERENCES_FILE, self._pending_store.read(_REFERENCES_FILE))
        return self

    def table(
        self,
        name: str = "ranking",
        *,
        names: Mapping[str, str] | None = None,
        measure: str = ResultsView.measure,
    ) -> ResultTable:
        """Build a table of the results.

        Args:
            name: "ranking", "service", "costs", "places", "recovery" or "differences".
            names: Display names by learner or varied key.
            measure: The measure that "differences" compares, such as "quality" or
                "missed-deadlines".

        Returns:
            A table to print, or to format with its `markdown`, `latex`, `csv` or `html` method.

        Raises:
            InputError: `name`, `measure` or a key of `names` is unknown, the table has no rows, or
                every run failed.

        Examples:
            >>> import alansim
            >>> results = alansim.run("bandwidth", "random", set={"epochs": 2})
            >>> results.table("service", names={"random": "Baseline"}).rows[0][:2]
            ['1', 'Baseline']
        """
        if name in ("ranking", "recovery"):
            self.run_references()
        return tables.build_table(ResultsView(self, names or {}, measure=measure), name)

    def differences(self, measure: str = "performance") -> pd.DataFrame:
        """Compare each pair of learners, paired by seed.

        Args:
            measure: The name of a measure or of a `summary` column. A measure such as
                "missed-deadlines" compares shares, and its column, "missed_deadlines", compares
                counts.

        Returns:
            One row per pair, with the mean `difference`, its 95% interval from `low` to `high`, and
                a `verdict`. Values are in the column's unit, and shares range from 0 to 1. On a
                trace, the interval includes the variance over blocks of the trace.

        Raises:
            InputError: `measure` is unknown.

        Examples:
            >>> import alansim
            >>> options = {"seeds": 2, "jobs": 1, "set": {"epochs": 2}}
            >>> results = alansim.compare("bandwidth", ["random", "oracle"], **options)
            >>> results.differences()["first"].tolist()
            ['oracle']
        """
        return statistics.compute_paired_differences(
            self.summary, list(self.varied), measure, find_trace_blocks(self)
        )

    def plot(
        self,
        name: str = "performance",
        *,
        names: Mapping[str, str] | None = None,
        time: bool | None = None,
        smooth: int | None = None,
        x: str = ResultsView.x,
        y: str = ResultsView.y,
        footnote: bool = True,
    ) -> CaptionedFigure:
        """Plot one figure of the results.

        Args:
            name: One of the names that `figures()` returns, or "scatter".
            names: Display names by learner or varied key.
            time: Whether the x axis of curves is time in seconds instead of epochs. None selects
                time if the epoch of a scripted change varies widely between seeds.
            smooth: The number of epochs pooled in each point. None derives it from the noise.
            x: The scatter plot's x measure, such as "p95" or a column of `summary`.
            y: The scatter plot's y measure.
            footnote: Whether to draw the caption below the panels.

        Returns:
            A matplotlib figure with a `caption` attribute.

        Raises:
            InputError: The results have no figure `name`, or `names`, `smooth`, `x` or `y` is
                invalid.

        Examples:
            >>> import alansim
            >>> results = alansim.run("bandwidth", "random", set={"epochs": 2})
            >>> results.plot("performance").axes[0].get_ylabel()
            'Performance (mean reward)'
        """
        view = ResultsView(self.run_references(), names or {}, time, smooth, x, y)
        return draw_chart(figure_registry.build_chart(view, name), footnote)

    def figures(self) -> list[str]:
        """List the figures available for these results.

        Returns:
            The names to pass to `plot`, in report order.

        Raises:
            InputError: A results file is damaged, or `run_references` fails.

        Examples:
            >>> import alansim
            >>> alansim.run("bandwidth", "random", set={"epochs": 2}).figures()[0]
            'performance'
        """
        return list(figure_registry.build_report_charts(ResultsView(self.run_references())))

    def save(self, folder: str | Path, plot: bool = True) -> Results:
        """Write the same files as the corresponding command.

        Args:
            folder: The output directory, which must be new or empty.
            plot: Whether to also write `performance.png` and `report.html`.

        Returns:
            The results in the output directory.

        Raises:
            InputError: The output directory is not empty.

        Examples:
            >>> import alansim, tempfile
            >>> results = alansim.run("bandwidth", "random", set={"epochs": 2})
            >>> with tempfile.TemporaryDirectory() as directory:
            ...     saved = results.save(f"{directory}/run", plot=False)
            ...     (saved.path / "epochs.csv").exists()
            True
        """
        target = DirectoryStore(folder)
        with target.begin_transaction():
            for name in self.store.list_files():
                with self.store.open(name) as source, target.open_for_writing(name) as destination:
                    shutil.copyfileobj(source, destination)
            data = Document.read(target.path / "scenario.yaml").data
            rebased_data = rebase_paths(data, self.path or Path(), target.path)
            target.write("scenario.yaml", dump_yaml(rebased_data).encode())
        saved = Results(target, self._scenario, self._plugins)
        saved._pending_store = self._pending_store
        if plot:
            saved.publish()
        return saved

    def publish(
        self, progress: bool = False, *, time: bool | None = None, smooth: int | None = None
    ) -> None:
        """Write `performance.png` and `report.html` to the store of these results.

        Args:
            progress: Whether to show a progress bar for the reference runs.
            time: Whether the x axis is time instead of epochs. See `plot`.
            smooth: The window length in epochs. See `plot`.

        Raises:
            InputError: `smooth` is invalid, a results file is damaged, or `run_references` fails.

        Examples:
            >>> import alansim
            >>> results = alansim.run("bandwidth", "random", set={"epochs": 2})
            >>> results.publish()
            >>> results.store.has_file("report.html")
            True
        """
        write_report(
            ResultsView(self.run_references(write=True, progress=progress), {}, time, smooth)
        )

    @property
    def _lacks_references(self) -> bool:
        is_simulated_run = self.kind == "run" and not self.is_live
        return is_simulated_run and not self._get_store(_REFERENCES_FILE).has_file(_REFERENCES_FILE)

    def _get_store(self, name: str) -> Store:
        return self._pending_store if self._pending_store.has_file(name) else self.store

    def __repr__(self) -> str:
        learners = ", ".join(self.provenance["learners"])
        return f"<Results of {self.kind} {self.provenance['scenario']}: {learners}>"

    def _repr_html_(self) -> str:
        return self.table().html() if len(self.summary) else "<p>Every run failed.</p>"
