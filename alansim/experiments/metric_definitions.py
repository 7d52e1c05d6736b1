"""Metric definitions. One entry in `METRICS` defines a metric for every file, table and plot."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alansim.model.services import Catalogue
from alansim.model.terms import TERMS
from alansim.simulation.request_log import Records
from alansim.workload.population import get_field_distribution, get_request_classes
from learners import Outcome

Limits = tuple[float, float]
FRACTION_LIMITS, NON_NEGATIVE_LIMITS, UNBOUNDED_LIMITS = (
    (0.0, 1.0),
    (0.0, math.inf),
    (-math.inf, math.inf),
)

ROUTE_PREFIX, EEP_PREFIX = "routed_", "sent_to_"
"""The prefixes of the columns that count the requests of each route, and of each EEP."""


@dataclass(frozen=True)
class MetricDefinition:
    """A result column: how it is computed, pooled over runs and displayed."""

    column: str
    label: str
    unit: str = ""
    scale: float = 1
    """The factor from the column's unit to `unit`."""
    limits: Limits = NON_NEGATIVE_LIMITS
    """The valid range, before scaling. Confidence intervals are clipped to it."""
    digits: int = 1
    table: str = ""
    """The table that includes the metric, if any. A sweep's report then also plots it."""
    note: str = ""
    """An optional explanation for captions."""
    denominator: str | None = "requests"
    """The denominator column, by which epochs and runs are weighted when pooled."""
    is_total: bool = False
    """Whether the column holds a total that must be divided by `denominator`."""
    numerator: str = ""
    """Another metric's total column, if this metric is that column divided by `denominator`."""
    percentile: float | None = None
    """For a percentile of latency, its level. These are pooled through the histograms."""
    request_values: Callable[[Records], NDArray[Any]] | None = None
    """Returns each request's contribution. If set, `epochs.csv` and the summary get the column."""
    eep_total: str = ""
    """An alternative to `request_values`: one of `EEP_TOTALS`, summed over the EEPs."""
    is_applicable: Callable[[Catalogue], object] = lambda _: True
    """Whether a scenario's results have the column."""
    is_count: bool = False
    axis_starts_at_zero: bool = True
    """Whether a plot's axis starts at 0."""
    hide_if_zero: bool = False
    """Whether tables and plots omit the metric when it is always 0."""

    @property
    def heading(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    @property
    def source_column(self) -> str:
        """The column that `compute_totals` reads."""
        return self.numerator or self.column

    def compute_totals(self, rows: Any) -> tuple[Any, Any]:
        """Return the numerators and denominators of `rows`, from the summary or the epochs."""
        denominators = rows[self.denominator] if self.denominator else 1
        return rows[self.source_column] * (
            1 if self.is_total or self.numerator else denominators
        ), denominators


def _define_percentage_metric(
    column: str,
    label: str,
    digits: int = 2,
    denominator: str = "requests",
    hide_if_zero: bool = False,
    **fields: Any,
) -> MetricDefinition:
    """Define a count of requests that is displayed as a percentage of `denominator`."""
    return MetricDefinition(
        column,
        label,
        "%",
        100,
        FRACTION_LIMITS,
        digits,
        denominator=denominator,
        is_total=True,
        is_count=True,
        hide_if_zero=hide_if_zero,
        **fields,
    )


def _select_completed_values(field: str) -> Callable[[Records], NDArray[Any]]:
    return lambda records: np.where(records["outcome"] == Outcome.COMPLETED, records[field], 0)


def _has_deadline(records: Records) -> NDArray[Any]:
    return np.asarray(~np.isnan(records["time_to_live_s"]))


def _has_deadlines(catalogue: Catalogue) -> bool:
    trace, workload = catalogue.scenario.trace, catalogue.scenario.settings.workload
    if trace and "time_to_live" in trace.fields:
        return True
    groups = get_request_classes(workload).values()
    return not all(
        math.isnan(get_field_distribution(workload, group, "time_to_live").mean) for group in groups
    )


def _has_client_power(catalogue: Catalogue) -> bool:
    layout = catalogue.scenario.layout
    return any(layout.eeps[name].power for name in layout.eeps.keys() & layout.clients)


def _define_energy_metrics(
    name: str, label: str, note: str, **fields: Any
) -> dict[str, MetricDefinition]:
    """Define an energy total in joules, per issued request and per completed request."""
    stem = name.replace("-", "_")
    return {
        name: MetricDefinition(
            *(f"{stem}_j", f"{label} per issued request", "J"),
            digits=3,
            note=note,
            is_total=True,
            **fields,
        ),
        f"{name}-per-completed": MetricDefinition(
            *(f"{stem}_per_completed_j", f"{label} per completed request", "J"),
            digits=3,
            table="costs",
            note=note,
            denominator="completed",
            numerator=f"{stem}_j",
        ),
    }


METRICS = {
    "performance": MetricDefinition(
        "performance", "Performance", "", 1, FRACTION_LIMITS, 3, "ranking"
    ),
    "settled": MetricDefinition(
        "settled_performance", "Settled", "", 1, FRACTION_LIMITS, 3, "ranking"
    ),
    "regret": MetricDefinition("regret", "Regret", "", 1, (-1, 1), 3, "ranking"),
    "p50": MetricDefinition(
        "latency_p50_s", "p50 latency", "ms", 1000, table="service", percentile=0.5
    ),
    "p95": MetricDefinition(
        "latency_p95_s", "p95 latency", "ms", 1000, table="service", percentile=0.95
    ),
    "p99": MetricDefinition(
        "latency_p99_s", "p99 latency", "ms", 1000, table="service", percentile=0.99
    ),
    "failures": MetricDefinition(
        "failure_rate", "Not completed", "%", 100, FRACTION_LIMITS, 2, "service"
    ),
    "expired": _define_percentage_metric("expired", "Expired"),
    "throughput": MetricDefinition(
        "throughput_per_s", "Throughput", "requests/s", denominator="duration_s"
    ),
    "quality": MetricDefinition(
        *("quality", "Quality", "", 1, FRACTION_LIMITS, 3, "costs"),
        note="Quality is the mean over completed requests.",
        denominator="completed",
        request_values=_select_completed_values("quality"),
        is_applicable=TERMS["quality"].is_defined,
        axis_starts_at_zero=False,
    ),
    "with-deadline": _define_percentage_metric(
        "deadlines", "With a deadline", request_values=_has_deadline, is_applicable=_has_deadlines
    ),
    "missed-deadlines": _define_percentage_metric(
        "missed_deadlines",
        "Missed deadlines",
        table="costs",
        note="A request with a time to live misses its deadline if it does not complete.",
        denominator="deadlines",
        request_values=lambda records: (
            _has_deadline(records) & (records["outcome"] != Outcome.COMPLETED)
        ),
        is_applicable=_has_deadlines,
    ),
    **_define_energy_metrics(
        "energy",
        "Energy",
        "Energy is that of the slots and links that all requests used, completed or not.",
        request_values=lambda records: records["energy_j"],
        is_applicable=lambda catalogue: catalogue.has_energy,
    ),
    **_define_energy_metrics(
        "client-energy",
        "Client energy",
        "Client energy is that of the slots on the clients' nodes, without links.",
        request_values=lambda records: records["client_energy_j"],
        is_applicable=_has_client_power,
    ),
    **_define_energy_metrics(
        "eep-energy",
        "Whole EEP energy",
        "Whole EEP energy is all that the EEPs draw, also when idle.",
        eep_total="energy",
        is_applicable=lambda catalogue: any(
            eep.power for eep in catalogue.scenario.layout.eeps.values()
        ),
    ),
    "cold-starts": _define_percentage_metric(
        "cold_starts",
        "Cold starts",
        digits=3,
        table="costs",
        request_values=lambda records: records["cold_start"],
        hide_if_zero=True,
    ),
    "instances": MetricDefinition(
        *("instances", "Instances"),
        digits=2,
        table="costs",
        note="Instances are the mean over time, of all EEPs together.",
        denominator="duration_s",
        eep_total="instance_time",
        is_applicable=lambda catalogue: catalogue.has_instances,
    ),
    "mean-latency": MetricDefinition(
        *("latency_mean_s", "Mean latency", "ms", 1000),
        denominator="completed",
        request_values=_select_completed_values("latency_s"),
    ),
    "charge": MetricDefinition(
        *("charge", "Charge per request"),
        digits=3,
        is_total=True,
        request_values=lambda records: records["charge"],
    ),
}
"""Metrics by user-facing name.

The accumulator computes those without `request_values` or `eep_total` directly.
"""


def define_routing_metrics(columns: Iterable[str], prefix: str) -> dict[str, MetricDefinition]:
    """Define the percentage of requests for each route or EEP whose column starts with `prefix`."""
    names = (name.removeprefix(prefix) for name in columns if name.startswith(prefix))
    label_prefix = "Route" if prefix == ROUTE_PREFIX else "EEP"
    return {
        name: _define_percentage_metric(prefix + name, f"{label_prefix} {name}", digits=1)
        for name in names
    }
