"""A study's scripted changes, and the formatting of recovery times."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from alansim.experiments.columns import list_change_columns
from alansim.report.statistics import Estimate, estimate_mean


class ScriptedChange(NamedTuple):
    """A scripted event or reward criterion switch, aggregated over the runs."""

    number: str
    label: str
    epoch: float
    """The first affected epoch. For a change scheduled by time, the median over the runs."""
    min_epoch: float
    max_epoch: float
    """The minimum and maximum of `epoch` over the runs."""
    max_recovery_epochs: float
    """The maximum number of epochs between this change and the next, or the end of the run."""
    time: float | None
    """In seconds, or None if the change is scheduled by epoch."""

    def __str__(self) -> str:
        epochs = "–".join(
            dict.fromkeys(f"{epoch:.0f}" for epoch in (self.min_epoch, self.max_epoch))
        )
        schedule = f"{self.time:,g} s (epoch {epochs})" if self.time else f"epoch {epochs}"
        return f"{self.label}, at {schedule}"


def find_changes(summary: pd.DataFrame, times: Mapping[str, float]) -> list[ScriptedChange]:
    """Extract the changes from `summary`. `times` maps change numbers to scheduled times."""
    # There may be 10,000 changes, so extract all columns in one pandas operation.
    names = list_change_columns(list(summary))
    labels = summary[names].to_numpy(object).T
    epochs = summary[[f"{name}_epoch" for name in names]].to_numpy(np.float64).T
    end_epoch = summary["epochs"].max() + 1
    last_epochs = np.nan_to_num(epochs, nan=end_epoch).max(axis=1)
    stops = np.sort(np.r_[last_epochs, end_epoch])
    changes = []
    for name, run_labels, start_epochs, last_epoch in zip(
        names, labels, epochs, last_epochs, strict=True
    ):
        if len(valid_epochs := np.sort(start_epochs[~np.isnan(start_epochs)])):
            unique_labels = list(
                dict.fromkeys(text for text in run_labels if isinstance(text, str))
            )
            label = " or ".join(unique_labels[:3]) + " ..." * (len(unique_labels) > 3)
            stop = stops[min(stops.searchsorted(last_epoch, "right"), len(names))]
            number = name.removeprefix("change_")
            epoch_fields = (
                valid_epochs[len(valid_epochs) // 2],
                valid_epochs[0],
                valid_epochs[-1],
                stop - valid_epochs[0],
            )
            changes.append(ScriptedChange(number, label, *epoch_fields, times.get(number)))
    return changes


def get_recovery_epochs(runs: pd.DataFrame, changes: list[ScriptedChange]) -> np.ndarray:
    """Return recovery epochs as changes × runs: inf if unrecovered, NaN if not evaluated."""
    columns = [f"change_{change.number}_recovery" for change in changes]
    return np.asarray(runs.reindex(columns=columns).to_numpy(np.float64).T)


def describe_recovery(
    epochs: np.ndarray,
    max_recovery_epochs: float,
    train_seeds: Any = None,
    with_interval: bool = True,
) -> str:
    """Format the mean of `epochs` if all runs recovered, and otherwise the median."""
    evaluated_count = int(np.sum(~np.isnan(epochs)))
    if evaluated_count and np.isfinite(epochs[~np.isnan(epochs)]).all():
        estimate = estimate_mean(epochs, train_seeds, (0, max_recovery_epochs))
        text = (estimate if with_interval else Estimate(estimate.value)).format_text(
            int(evaluated_count > 1)
        )
    else:
        text = describe_median(epochs)
    return text + f" (n/a in {len(epochs) - evaluated_count})" * (0 < evaluated_count < len(epochs))


def describe_median(epochs: np.ndarray) -> str:
    """Format the median of `epochs`, ranking unrecovered runs last, and their count."""
    evaluated_epochs = epochs[~np.isnan(epochs)]
    unrecovered_count = np.isinf(evaluated_epochs).sum()
    if unrecovered_count == len(evaluated_epochs):
        return "not recovered" if unrecovered_count else "n/a"
    parts = [f"median {median:g}"] if np.isfinite(median := np.median(evaluated_epochs)) else []
    return ", ".join(
        parts
        + [f"{unrecovered_count} of {len(evaluated_epochs)} not recovered"]
        * bool(unrecovered_count)
    )
