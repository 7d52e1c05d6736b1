"""Features of the metafiles for credit reselection: similarities, trends and advertised times."""

import math

import numpy as np

from learners.arrays import Floats
from learners.interface import Metafile, Problem

RANK = 12
"""The number of principal components of the similarity kernel."""
RBF_CENTRES = np.linspace(0, 1, 7)
RBF_WIDTH = 0.17
"""Each property is scaled to 0..1, and expanded in Gaussian basis functions of this width."""
LOG_SCALE_PROPERTIES = "bandwidth", "execution_time", "processing_rate"
LINEAR_SCALE_PROPERTIES = "quality", "price", "output_ratio", "loss", "start_up"


def compute_trends(problem: Problem) -> Floats:
    """Return properties × choices: the centred properties in which a value may be linear."""
    metafiles, rows = problem.metafiles, []
    for name in "quality", "bandwidth", "execution_time", "price":
        values = _get_property(metafiles, name)
        if name == "execution_time":
            values = values / get_eep_speeds(problem)
        varies = np.isfinite(values).all() and np.ptp(values) > 0
        rows.append((values - values.mean()) / values.max() if varies else np.zeros(len(metafiles)))
    return np.array(rows)


def compute_similarities(problem: Problem) -> Floats:
    """Return Φ, components × choices, such that ΦᵀΦ is a kernel over the advertised properties.

    The kernel sums a smooth kernel for each property and attribute that varies, and one for the
    route. It is centred, and its diagonal has a mean of 1.
    """
    metafiles = problem.metafiles
    with np.errstate(divide="ignore"):
        properties = [np.log(_get_property(metafiles, name)) for name in LOG_SCALE_PROPERTIES]
    properties += [_get_property(metafiles, name) for name in LINEAR_SCALE_PROPERTIES]
    for name in sorted({name for metafile in metafiles for name in metafile.attributes}):
        properties.append(
            np.array([metafile.attributes.get(name, math.nan) for metafile in metafiles])
        )
    routes = np.array([metafile.route for metafile in metafiles])
    blocks = [routes == np.unique(routes)[:, None]]
    for values in properties:
        finite_values = values[np.isfinite(values)]
        if len(finite_values) and np.ptp(finite_values) > 0:
            scaled = np.clip(
                (values - finite_values.min()) / np.ptp(finite_values), -RBF_WIDTH, 1 + RBF_WIDTH
            )
            blocks.append(
                np.nan_to_num(np.exp(-(((scaled - RBF_CENTRES[:, None]) / RBF_WIDTH) ** 2)))
            )
    features = np.concatenate(blocks, dtype=float)
    _, singular_values, axes = np.linalg.svd(features - features.mean(axis=1, keepdims=True), False)
    # The shape depends only on the choice count, so a saved state loads with other metafiles.
    basis = np.zeros((min(RANK, len(metafiles) - 1), len(metafiles)))
    components = (singular_values[:, None] * axes)[singular_values > 1e-6][: len(basis)]
    basis[: len(components)] = components
    # The sign of a component is arbitrary, and would make the draws depend on the LAPACK in use.
    basis *= np.sign(basis @ np.sqrt(np.arange(len(metafiles)) + 2.0))[:, None]
    return np.asarray(basis * math.sqrt(len(metafiles) / max((basis**2).sum(), 1e-12)))


def compute_advertised_costs(problem: Problem) -> Floats:
    """Return choices × 3: log(bandwidth), seconds per request and seconds per byte."""
    metafiles, speed = problem.metafiles, get_eep_speeds(problem)
    bandwidth = _get_property(metafiles, "bandwidth")
    per_byte = 8 / _get_property(metafiles, "processing_rate") / speed
    per_byte += 8 * _get_property(metafiles, "output_ratio") / bandwidth
    return np.column_stack(
        [np.log(bandwidth), _get_property(metafiles, "execution_time") / speed, per_byte]
    )


def get_eep_speeds(problem: Problem) -> Floats:
    """Return the speed of each choice's EEP, or the mean speed if its route names none."""
    by_name = {eep.name: eep.speed for eep in problem.eeps}
    mean = sum(by_name.values()) / len(by_name) if by_name else 1.0
    return np.array([by_name.get(metafile.route, mean) for metafile in problem.metafiles])


def _get_property(metafiles: tuple[Metafile, ...], name: str) -> Floats:
    return np.array([getattr(metafile, name) for metafile in metafiles], float)
