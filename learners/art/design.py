"""Compiled loops that build observations from ended requests, and values from coefficients."""

import math

import numpy as np
from numpy.typing import NDArray

from learners.arrays import Bits, Floats, Indices
from learners.art.pending_requests import Record, Records
from learners.compiled import compiled

MEAN_WINDOW = 100
"""The window, in requests, of a category's mean pattern and typical request."""
COUNT, LOG_BANDWIDTH, INVERSE_TIME_TO_LIVE, BYTES_PER_SECOND = range(TYPICAL_COLUMN_COUNT := 4)
"""A typical request: the means of log(bandwidth), 1 ÷ time to live and size ÷ time to live."""


@compiled(boundscheck=True)
def accumulate_features(
    bits: Bits,
    types: Indices,
    records: Records,
    waits: Floats,
    risks: Floats,
    surge: float,
    centre: Floats,
    advertised_costs: Floats,
    first_match_row: int,
    sums: Floats,
    means: Floats,
    counts: NDArray[np.int64],
    typical: Floats,
) -> tuple[int, int]:
    """Add requests' features (1, centred bits, one-hot category) to `sums`, by type.

    If there are `advertised_costs`, the four rows from `first_match_row` get the match features of
    the choices. If there are `waits` and `risks`, the last three rows get the `surge` and those.
    Each request also updates its category's mean features and typical request. A request with no
    EEP has a wait of NaN, and is skipped.

    Returns the number of requests added, and the highest category among them plus 1.
    """
    n_bits, n_categories = len(centre), len(counts)
    added_count = category_count = 0
    for row in range(len(types)):
        choice, category = types[row], int(records[row].category)
        if len(waits) and math.isnan(waits[row]):
            continue
        added_count, category_count = added_count + 1, max(category_count, category + 1)
        sums[choice, 0] += 1
        for i in range(n_bits):
            sums[choice, 1 + i] += bits[row, i] - centre[i]
        if category < 0:
            continue
        sums[choice, 1 + n_bits + category] += 1
        counts[category] = min(counts[category] + 1, MEAN_WINDOW)
        step = 1 / counts[category]
        for i in range(n_bits):
            means[category, i] += step * (bits[row, i] - centre[i] - means[category, i])
        if len(waits):
            sums[-3, 0] += surge
            sums[-2, 0] += waits[row]
            sums[-1, 0] += risks[row]
        if len(advertised_costs):
            band = n_categories + bits[row, : len(typical) - n_categories].argmax()
            for typical_row in category, band:
                _update_typical_request(typical[typical_row], records[row])
            cost = advertised_costs[choice]
            sums[first_match_row, 0] += _compute_bandwidth_match(typical[category], cost)
            sums[first_match_row + 1, 0] += _compute_bandwidth_match(typical[band], cost)
            sums[first_match_row + 2, 0] += _compute_time_share(typical[category], cost)
            sums[first_match_row + 3, 0] += compute_lateness(records[row], cost)
    return added_count, category_count


@compiled(boundscheck=True)
def average_features(
    sums: Floats, request_count: int, basis: Floats, n_shared: int, shares: Floats, x: Floats
) -> float:
    """Write the mean of `sums` to the design `x`, reset `sums`, and update the types' `shares`.

    The rows after the types' get the first `n_shared` features of those, weighted by `basis`.
    Returns the share of the requests that changed type.
    """
    n_types, switched_share = len(shares), 0.0
    for row in range(len(x)):
        for feature in range(x.shape[1]):
            x[row, feature], sums[row, feature] = sums[row, feature] / request_count, 0.0
    for choice in range(n_types):
        switched_share += abs(x[choice, 0] - shares[choice]) / 2
        shares[choice] = x[choice, 0]
        for row in range(len(basis) if shares[choice] else 0):
            for feature in range(n_shared):
                x[n_types + row, feature] += basis[row, choice] * x[choice, feature]
    return switched_share


@compiled()
def compute_values(
    theta: Floats,
    basis: Floats,
    patterns: Floats,
    first_feature: int,
    has_pair_terms: bool,
    level: float,
    values: Floats,
) -> None:
    """Fill `values`, patterns × types, from the coefficients θ, which are rows × features.

    The patterns' bits are the features from `first_feature` on. With `has_pair_terms`, a
    feature for each pattern follows. Further rows of `values` get the `level` and the per-type
    terms only.
    """
    n_types, (n_patterns, n_bits) = values.shape[1], patterns.shape
    for choice in range(n_types):
        coefficients = theta[choice]
        for row in range(len(basis)):
            for feature in range(len(coefficients)):
                coefficients[feature] += basis[row, choice] * theta[n_types + row, feature]
        for row in range(len(values)):
            values[row, choice] = level + coefficients[0]
        for row in range(n_patterns):
            value = coefficients[1 + n_bits + row] if has_pair_terms else 0.0
            for bit in range(n_bits):
                value += patterns[row, bit] * coefficients[first_feature + bit]
            values[row, choice] += value


@compiled()
def add_matches(
    typical: Floats,
    advertised_costs: Floats,
    bandwidth_weight: float,
    time_weight: float,
    values: Floats,
) -> None:
    """Add to `values` each typical request's matches with each choice, with these weights."""
    for row in range(len(typical)):
        for choice in range(len(advertised_costs)):
            request, cost = typical[row], advertised_costs[choice]
            bandwidth_term = bandwidth_weight * _compute_bandwidth_match(request, cost)
            values[row, choice] += bandwidth_term + time_weight * _compute_time_share(request, cost)


@compiled(inline="always")
def compute_lateness(record: Record, cost: Floats) -> float:
    """Return 0 to 1 as the advertised time goes from 0.9 to 1.1 of the time to live."""
    time_share = (cost[1] + cost[2] * record.size) / record.time_to_live
    return min(max(float(time_share - 0.9) / 0.2, 0.0), 1.0)


@compiled(inline="always")
def _update_typical_request(typical: Floats, record: Record) -> None:
    typical[COUNT] = min(typical[COUNT] + 1, MEAN_WINDOW)
    step = 1 / typical[COUNT]
    log_bandwidth = math.log(record.bandwidth) if 1 < record.bandwidth < math.inf else 0.0
    typical[LOG_BANDWIDTH] += step * (log_bandwidth - typical[LOG_BANDWIDTH])
    typical[INVERSE_TIME_TO_LIVE] += step * (
        1 / record.time_to_live - typical[INVERSE_TIME_TO_LIVE]
    )
    typical[BYTES_PER_SECOND] += step * (
        record.size / record.time_to_live - typical[BYTES_PER_SECOND]
    )


@compiled(inline="always")
def _compute_bandwidth_match(typical: Floats, cost: Floats) -> float:
    """Return min ÷ max of the requested and the advertised bandwidth, minus 0.5."""
    return math.exp(-abs(typical[LOG_BANDWIDTH] - cost[0])) - 0.5 if cost[0] < math.inf else 0.0


@compiled(inline="always")
def _compute_time_share(typical: Floats, cost: Floats) -> float:
    """Return the share of the time to live that the choice would take on an idle network."""
    time_share = cost[1] * typical[INVERSE_TIME_TO_LIVE] + cost[2] * typical[BYTES_PER_SECOND]
    return min(float(time_share), 1.0)
