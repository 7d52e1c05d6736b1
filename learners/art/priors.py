"""The priors and noise levels of credit reselection's models."""

import math
from typing import NamedTuple

import numpy as np

from learners.arrays import Floats, Indices

NOISES = (0.004, 0.016, 0.07)
"""The standard deviations of p over 50 requests that the models assume."""
FIELD_PENALTY = 6.0
"""A model of one field leads only if its log evidence exceeds that of the others by this much."""
MATCHED_FIELD_PENALTY = 2.0
"""The same, for the one model that matches the bands of bandwidth with the metafiles."""
CONTENTION = 7.0
"""Widens the type term's prior, in noise standard deviations.

A noisy p suggests contention, under which a type can cost other requests more than it earns.
"""
METAFILE_CONTENTION = 2.0
"""The same, for a model that reads the metafiles."""
WAIT_SPREAD = 0.5
"""The prior standard deviation of the coefficients of lateness and the three load features."""


class Prior(NamedTuple):
    """The prior deviation of each term of a value. The last four come from the metafiles."""

    type: float
    pattern: float
    pair: float
    similar_type: float = 0.0
    similar_pattern: float = 0.0
    trend: float = 0.0
    match: float = 0.0


CATEGORY_PRIORS = Prior(0.15, 0.25, 0.02), Prior(0.25, 0.2, 0.02), Prior(0.25, 0.05, 0.0)
"""In the last prior, the categories have nearly equal values."""
MIN_TYPE_SPREAD = CATEGORY_PRIORS[0].type
"""The minimum deviation of the type term in a model that does not read the metafiles."""
FIELD_PRIOR = Prior(0.15, 0.25, 0.0)
"""For a model that reads one field alone."""
METAFILE_PRIORS = (
    Prior(0.02, 0.02, 0.005, 0.03, 0.03, 0.5, 0.6),
    Prior(0.06, 0.08, 0.02, 0.12, 0.2, 0.3, 0.4),
)
"""In the first, the metafiles explain nearly all variance.

In the second, similar types have similar values.
"""


class DesignRowCounts(NamedTuple):
    """The number of design rows of each kind, in order."""

    types: int
    similarities: int
    trends: int
    matches: int
    """The bandwidth matches of the category and band, the time share, and lateness."""
    waits: int
    """The surge of arrivals, the wait as a share of the time to live, and the risk of a drop."""


class ModelPriors(NamedTuple):
    """Each prior paired with each noise level."""

    groups: Indices
    """Rows × features: the group of each coefficient."""
    spreads: Floats
    """Models × groups: the prior deviations."""
    noises: Floats
    penalties: Floats
    fields: Indices
    """The one field that each model reads, or −1."""
    metafile_weights: Floats
    """Each model's weight on the metafiles: 1 minus the share of the per-type terms."""


def build_models(
    rows: DesignRowCounts, centre: Floats, n_fields: int, n_categories: int, attention: bool
) -> ModelPriors:
    """Return the models for a design with these rows. `centre` is the mean of one field's bits."""
    # The features are a constant, the bits of each field, and a flag for each category.
    type_groups = np.repeat(np.arange(n_fields + 2), [1, *[len(centre)] * n_fields, n_categories])
    similarity_groups = type_groups + n_fields + 2
    unused_group = similarity_groups[-1]
    scalar_groups = [*[1] * rows.trends, *(2, 3, 4, 5)[: rows.matches], *(6, 7, 8)[: rows.waits]]
    groups = np.full((sum(rows), len(type_groups)), unused_group)
    first_scalar_row = rows.types + rows.similarities
    groups[: rows.types], groups[rows.types : first_scalar_row] = type_groups, similarity_groups
    groups[first_scalar_row:, 0] = [unused_group + group for group in scalar_groups]

    priors = [(-1, prior) for prior in CATEGORY_PRIORS]
    if attention:
        priors += [(field, FIELD_PRIOR) for field in range(n_fields)]
    if rows.matches:
        priors += [(-1, prior) for prior in METAFILE_PRIORS]
        priors += [(0, METAFILE_PRIORS[0]._replace(pair=0.0))] * attention
    field_norm = math.sqrt(max((centre * (1 - centre)).sum(), 0.25))

    def compute_spreads(field: int, prior: Prior, noise: float) -> list[float]:
        weights = np.full(n_fields, n_fields**-0.5) if field < 0 else np.eye(n_fields)[field]
        contention = METAFILE_CONTENTION if prior.match else CONTENTION
        by_category, by_band = (prior.match, 0.0) if field < 0 else (0.0, prior.match)
        return [
            *(np.hypot(prior.type, contention * noise), *(prior.pattern / field_norm * weights)),
            *(prior.pair, prior.similar_type, *(prior.similar_pattern / field_norm * weights), 0.0),
            *(prior.trend, by_category, by_band, by_category, *[WAIT_SPREAD] * 4),
        ]

    model_rows = [
        (
            compute_spreads(field, prior, noise),
            noise,
            field,
            prior.match and 1 - prior.type / MIN_TYPE_SPREAD,
        )
        for field, prior in priors
        for noise in NOISES
    ]
    deviations, noises, fields, metafile_weights = map(np.array, zip(*model_rows, strict=True))
    penalties = np.where(
        fields < 0, 0.0, np.where(metafile_weights, MATCHED_FIELD_PENALTY, FIELD_PENALTY)
    )
    return ModelPriors(groups, deviations, noises, penalties, fields, metafile_weights)
