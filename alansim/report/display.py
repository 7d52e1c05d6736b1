"""Display options for the results of a new run or study."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from alansim.experiments import provenance
from alansim.report.results import Results
from alansim.report.view import validate_display_options
from learners.registry import LearnerSpec


@dataclass(frozen=True)
class DisplayOptions:
    """The arguments of `alansim.run`, `sweep` and `run_live` that affect only presentation."""

    plot: bool
    names: Mapping[str, str]
    time: bool | None
    smooth: int | None

    def get_cli_options(
        self, specs: Sequence[LearnerSpec], varied: Iterable[str] = ()
    ) -> list[str]:
        """Validate the options against `specs` and `varied`, and return them as CLI arguments."""
        validate_display_options([*(spec.name for spec in specs), *varied], self.names, self.smooth)
        arguments = [
            f"--name={learner}={display_name}" for learner, display_name in self.names.items()
        ]
        arguments += [] if self.time is None else ["--time" if self.time else "--no-time"]
        return arguments + [f"--smooth={self.smooth}"] * bool(self.smooth)

    def apply(self, results: Results, progress: bool) -> Results:
        """Store `names` in the provenance, and write the figure and report if `plot` is set."""
        if self.names:
            results.provenance["names"] = dict(self.names)
            results.store.write_json(provenance.PROVENANCE_FILE, results.provenance)
        if self.plot and results.path:
            results.publish(progress, time=self.time, smooth=self.smooth)
        return results
