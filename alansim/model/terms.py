"""The built-in reward terms. To add one, decorate its function with `@register_term`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from alansim.model.measures import Measure, RequestRecords
from alansim.model.numbers import EPSILON, Numbers, maximum, minimum, where
from alansim.model.services import Catalogue
from alansim.workload.population import get_field_distribution, get_request_classes


class RewardTerm(NamedTuple):
    score: Measure
    requirement: str
    """The scenario keys that the term requires, as text for an error message."""
    is_defined: Callable[[Catalogue], object]


TERMS: dict[str, RewardTerm] = {}


def register_term(
    name: str, requirement: str, is_defined: Callable[[Catalogue], object]
) -> Callable[[Measure], Measure]:
    """Return a decorator that registers a scoring function as the term `name`."""

    def register(score: Measure) -> Measure:
        TERMS[name] = RewardTerm(score, requirement, is_defined)
        return score

    return register


def _has_field_on_all_requests(field: str, catalogue: Catalogue) -> bool:
    trace, workload = catalogue.scenario.trace, catalogue.scenario.settings.workload
    if trace and field in trace.fields:
        return not np.isnan(trace.fields[field]).any()
    classes = get_request_classes(workload).values()
    return not any(
        math.isnan(get_field_distribution(workload, request_class, field).mean)
        for request_class in classes
    )


@register_term(
    "bandwidth",
    "`bandwidth` on every proxylet type",
    lambda catalogue: catalogue.max_bandwidth < math.inf,
)
def score_bandwidth(records: RequestRecords) -> Numbers:
    return records["delivered_bps"] / records.catalogue.max_bandwidth


@register_term(
    "long_execution",
    "`execution_time` on at least one type",
    lambda catalogue: catalogue.max_execution_time,
)
def score_long_execution(records: RequestRecords) -> Numbers:
    return records["execution_s"] / records.catalogue.max_execution_time


@register_term(
    "short_execution",
    "`execution_time` on at least one type",
    lambda catalogue: catalogue.max_execution_time,
)
def score_short_execution(records: RequestRecords) -> Numbers:
    return 1 - score_long_execution(records)


@register_term(
    "latency",
    "`time_to_live` on every request",
    lambda catalogue: _has_field_on_all_requests("time_to_live", catalogue),
)
def score_latency(records: RequestRecords) -> Numbers:
    return 1 - records["latency_s"] / maximum(records["time_to_live_s"], EPSILON)


@register_term("price", "`price` on at least one type", lambda catalogue: catalogue.max_charge)
def score_price(records: RequestRecords) -> Numbers:
    return 1 - records["charge"] / records.catalogue.max_charge


@register_term(
    "fit",
    "`bandwidth` on every request",
    lambda catalogue: _has_field_on_all_requests("bandwidth", catalogue),
)
def score_fit(records: RequestRecords) -> Numbers:
    delivered, requested = records["delivered_bps"], records["bandwidth_bps"]
    is_loss_acceptable = records.get_service_property("loss") <= records["loss"]
    return where(
        is_loss_acceptable, minimum(delivered, requested) / maximum(delivered, requested), 0.0
    )


@register_term(
    "quality",
    "`quality` on every proxylet type",
    lambda catalogue: not np.isnan(catalogue["quality"]).any(),
)
def score_quality(records: RequestRecords) -> Numbers:
    return records["quality"]


@register_term(
    "energy",
    "`feedback.energy_budget`, and `power` on an EEP or `energy` on a link",
    lambda catalogue: catalogue.has_energy and catalogue.scenario.settings.feedback.energy_budget,
)
def score_energy(records: RequestRecords) -> Numbers:
    return 1 - records["energy_j"] / records.catalogue.scenario.settings.feedback.energy_budget
