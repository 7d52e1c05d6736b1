"""The default bin edges of an encoded field: quantiles, moved into any large gaps in the values."""

import itertools

import numpy as np

from learners.arrays import Floats

MIN_GAP_RATIO = 2.0
"""The minimum ratio between the values on the two sides of a gap."""
MAX_FRACTION_IN_GAP = 0.005
"""The maximum fraction of the values inside a gap."""
MIN_GROUP_FRACTION = 0.008
"""The minimum fraction of the values on each side of a gap, which excludes distribution tails."""


def compute_default_edges(
    values: Floats, balanced_values: Floats, max_count: int
) -> tuple[float, ...]:
    """Return at most `max_count` bin edges, from two samples of a field.

    Quantiles are computed from `values`. Gaps are detected in `balanced_values`, in which all
    classes have equal shares, so that a rare class with distinct values gets a separate bin.
    """
    values, balanced_values = (
        np.sort(sample[~np.isnan(sample)]) for sample in (values, balanced_values)
    )
    has_variation = len(values) and values[0] < values[-1]
    quantile_edges = (
        _compute_quantile_edges(values, np.linspace(0, 1, max_count + 2)[1:-1])
        if has_variation
        else []
    )
    # Ratios are not meaningful for a field with negative values.
    gaps = _find_gaps(balanced_values)[:max_count] if (balanced_values >= 0).all() else []
    edges = []
    for low, high in list(gaps):
        if edges_in_gap := [edge for edge in quantile_edges if low <= edge < high]:
            edges.append(edges_in_gap[0])
            quantile_edges.remove(edges_in_gap[0])
            gaps.remove((low, high))
    for low, high in gaps:
        edges.append(midpoint := float(np.sqrt(low * high)))
        if quantile_edges:
            rank_offsets = values.searchsorted(quantile_edges, "right") - values.searchsorted(
                midpoint, "right"
            )
            del quantile_edges[np.abs(rank_offsets).argmin()]
    return tuple(sorted(edges + quantile_edges))


def _compute_quantile_edges(sorted_values: Floats, levels: Floats) -> list[float]:
    """Return the quantiles at `levels`. A duplicate edge is moved down to the next lower value."""
    edges: list[float] = np.quantile(sorted_values, levels).tolist()
    for index, (edge, next_edge) in enumerate(itertools.pairwise([*edges, sorted_values[-1]])):
        if edge == next_edge:
            lower_values = sorted_values[sorted_values < edge]
            if len(lower_values) and (index == 0 or lower_values[-1] > edges[index - 1]):
                edges[index] = float(lower_values[-1])
    return edges


def _find_gaps(sorted_values: Floats) -> list[tuple[float, float]]:
    """Return the lower and upper bound of each gap, in descending order of width."""
    log_values, value_count = np.log(sorted_values.clip(1e-300)), len(sorted_values)
    window, margin = (
        max(1, int(MAX_FRACTION_IN_GAP * value_count)),
        int(MIN_GROUP_FRACTION * value_count),
    )
    widths = log_values[window:] - log_values[:-window]
    is_gap = widths >= np.log(MIN_GAP_RATIO)
    is_gap[:margin] = is_gap[len(is_gap) - margin :] = False
    gaps = []
    for start, stop in np.flatnonzero(np.diff(is_gap, prepend=False, append=False)).reshape(-1, 2):
        index = start + np.diff(log_values[start : stop + window]).argmax()
        gaps.append(
            (-widths[start:stop].max(), sorted_values.item(index), sorted_values.item(index + 1))
        )
    return [(low, high) for _, low, high in sorted(gaps)]
