"""Regret, and how long a learner takes to recover after each change."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from alansim.experiments.columns import list_change_columns
from alansim.experiments.metrics import compute_settled_mean
from alansim.scenario.scenario import Scenario
from alansim.schema.conditions import ConditionChange
from learners.arrays import Floats

MIN_WINDOW_EPOCHS = 5
MIN_WINDOW_REQUESTS = 250
"""The recovery window spans at least `MIN_WINDOW_EPOCHS` epochs and this many requests."""
RECOVERY_FRACTION = 0.9
COLLAPSE_FRACTION = 0.25


def group_scripted_changes(scenario: Scenario) -> dict[tuple[int | None, float | None], list[str]]:
    """Group the labels of the scripted changes by (epoch, time). Each group is one change.

    The order is the scenario's, criteria first, so the numbering is the same for every seed.
    """
    settings = scenario.settings
    labels: dict[tuple[int | None, float | None], list[str]] = {}
    for criterion in settings.feedback.criteria[1:]:
        labels.setdefault((criterion.from_epoch, None), []).append(criterion.label)
    for event in settings.events:
        labels.setdefault((event.epoch, event.time), []).append(event.label)
    return labels


def build_change_columns(
    scenario: Scenario, changes: Sequence[ConditionChange], request_count: int
) -> dict[str, Any]:
    """Return the summary columns with each change's label and epoch."""
    settings = scenario.settings
    first_ids = {change.stated_time: change.first_id for change in changes}
    columns: dict[str, Any] = {}
    for number, ((epoch, time), labels) in enumerate(
        group_scripted_changes(scenario).items(), start=1
    ):
        first_id = (epoch - 1) * settings.epoch_length if epoch else first_ids[time]
        if 0 < first_id < request_count:
            columns[f"change_{number}"] = ", ".join(labels)
            columns[f"change_{number}_epoch"] = scenario.get_epoch(first_id)
    return columns


def compare_with_oracle(
    summary: Mapping[str, Any],
    performance: Floats,
    oracle: Mapping[str, Any],
    is_idle_oracle: bool = False,
) -> dict[str, float]:
    """Return the summary columns for regret and recovery.

    `summary` is a run's summary and `performance` its per-epoch performance. `oracle` has the
    oracle's epoch columns for the same seed. With `is_idle_oracle` (release 0.1's oracle),
    recovery is NaN where the oracle overloaded the network, since even random matches it there.
    """
    oracle_reward, requests = oracle["performance"], oracle["requests"]
    regrets = oracle_reward - performance
    columns = {
        "regret": float(np.average(regrets, weights=requests)),
        "settled_regret": compute_settled_mean(regrets, requests),
    }
    starts = {
        name: int(summary[f"{name}_epoch"]) - 1 for name in list_change_columns(list(summary))
    }
    window = compute_recovery_window(int(requests[0]))
    weights = requests / requests[0]  # The last epoch may be short.
    learner_reward, oracle_reward = performance * weights, oracle_reward * weights
    recoveries = {}
    for start, stop in itertools.pairwise([*sorted(set(starts.values())), len(regrets)]):
        segment = slice(start, stop)
        expected = (oracle["idle_performance"] * weights)[segment].sum() if is_idle_oracle else 0
        is_collapsed = oracle_reward[segment].sum() < COLLAPSE_FRACTION * expected
        epochs = count_recovery_epochs(learner_reward[segment], oracle_reward[segment], window)
        recoveries[start] = math.nan if is_collapsed else epochs
    return columns | {f"{name}_recovery": recoveries[start] for name, start in starts.items()}


def compute_recovery_window(epoch_length: int) -> int:
    """Return the number of epochs over which a learner is compared with the oracle."""
    return max(MIN_WINDOW_EPOCHS, math.ceil(MIN_WINDOW_REQUESTS / epoch_length))


def count_recovery_epochs(
    performance: Floats, oracle: Floats, window: int = MIN_WINDOW_EPOCHS
) -> float:
    """Count the epochs before the first `window` whose mean reaches 0.9 of the oracle's.

    The result is infinite if there is no such window. It is NaN if there is no full window in which
    the oracle's performance is positive, as when every EEP is down.
    """
    if len(performance) < window:
        return math.nan
    learner_sums, oracle_sums = (
        np.convolve(curve, np.ones(window), "valid") for curve in (performance, oracle)
    )
    if not oracle_sums.any():
        return math.nan
    recovered_epochs = np.flatnonzero(
        (oracle_sums > 0) & (learner_sums >= RECOVERY_FRACTION * oracle_sums)
    )
    return float(recovered_epochs[0]) if len(recovered_epochs) else math.inf
