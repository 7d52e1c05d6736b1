"""Per-class means and distributions of request fields, from a trace or from the scenario."""

import numpy as np

from alansim.scenario.scenario import Scenario
from alansim.schema.distributions import ChoiceDistribution, Distribution
from alansim.workload.population import get_field_distribution, get_request_classes
from learners.arrays import Floats

_MAX_EMPIRICAL_VALUES = 1024


def compute_class_means(scenario: Scenario) -> tuple[Floats, Floats]:
    """Return each class's initial share of the requests, and its mean request size."""
    trace, classes = scenario.trace, get_request_classes(scenario.settings.workload).values()
    shares = np.array([request_class.share for request_class in classes])
    if trace and trace.classes is not None:
        shares = np.bincount(trace.classes, minlength=len(classes)).astype(np.float64)
    return shares / shares.sum(), np.array(
        [size.mean for size in _get_class_distributions(scenario, "size")]
    )


def get_work_distributions(scenario: Scenario) -> list[Distribution]:
    """Return the distribution of `work` for each class."""
    return _get_class_distributions(scenario, "work")


def _get_class_distributions(scenario: Scenario, field: str) -> list[Distribution]:
    trace, workload = scenario.trace, scenario.settings.workload
    classes = get_request_classes(workload).values()
    if not (trace and field in trace.fields):
        return [get_field_distribution(workload, request_class, field) for request_class in classes]
    column = trace.fields[field]
    if trace.classes is None:
        return [_build_empirical_distribution(column)] * len(classes)
    ends = np.bincount(trace.classes, minlength=len(classes)).cumsum()
    return [
        _build_empirical_distribution(values)
        for values in np.split(column[trace.classes.argsort()], ends[:-1])
    ]


def _build_empirical_distribution(values: Floats) -> Distribution:
    """Approximate `values` by the means of equal-sized slices, which preserves a long tail."""
    sorted_values = np.sort(np.nan_to_num(values)) if len(values) else np.zeros(1)
    edges = np.linspace(0, len(sorted_values), min(len(sorted_values), _MAX_EMPIRICAL_VALUES) + 1)
    cumulative_sums = np.interp(
        edges, np.arange(len(sorted_values) + 1), np.append(0, sorted_values.cumsum())
    )
    return ChoiceDistribution(tuple((np.diff(cumulative_sums) / np.diff(edges)).tolist()))
