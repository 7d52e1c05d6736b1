"""The compiled parts of credit reselection.

An observation is a performance p with a design x, rows × features: the mean, over the requests
that p covers, of each request's features in its chosen type's row. Any further rows hold the
features that the types share. The model is

    p = PRIOR_MEAN + level + Σ x·θ + noise

with independent normal priors on the level and on θ. It is solved over the observations, not over
θ, so that the cost is linear in the number of types.
"""

import math

import numpy as np
from numpy.typing import NDArray

from learners.arrays import Flags, Floats, Indices
from learners.compiled import compiled

PRIOR_MEAN = 0.5
LEVEL_SPREAD = 0.15
OUTLIER_THRESHOLD = 3.0
"""Residuals beyond this many standard deviations are down-weighted as outliers."""
MAX_RESIDUAL = 10.0
"""In the evidence, residuals are clipped to this many standard deviations."""


@compiled(inline="always")
def _solve_triangular(factor: Floats, x: Floats, n: int) -> None:
    """x ← L⁻¹·x, where `factor` holds L in packed row-major form."""
    for j in range(n):
        row, remainder = factor[j * (j + 1) // 2 :], x[j]
        for k in range(j):
            remainder -= row[k] * x[k]
        x[j] = remainder / row[j]


@compiled(fastmath=True, error_model="numpy")
def extend_factors(
    start: int,
    stop: int,
    n_types: int,
    n_features: int,
    designs: NDArray[np.float32],
    nonzero: Flags,
    performances: Floats,
    noise_scales: Floats,
    regimes: NDArray[np.int64],
    retention: float,
    groups: Indices,
    variances: Floats,
    noises: Floats,
    factors: Floats,
    whitened: Floats,
    effective_noise: Floats,
    residuals: Floats,
    log_densities: Floats,
) -> None:
    """Extend each model's Cholesky factor L by the observations from `start` to `stop`.

        (L·Lᵀ)ᵢⱼ = (LEVEL_SPREAD² + Σ xᵢ·xⱼ·variance) · ρᵢⱼ + noiseᵢ·δᵢⱼ
        ρᵢⱼ      = 1 within a regime, and `retention` between two
        whitened = L⁻¹·(p − PRIOR_MEAN)

    `designs` is rows × features × observations, and `nonzero` marks the features that have been
    used, which are among the first `n_features`. Of the first `n_types` rows, one whose first
    feature is 0 is all 0.
    A coefficient's variance is that of its group. `factors` holds each L in packed row-major form.
    Each observation's log density goes in `log_densities`, and the last one's standardised residual
    in `residuals`. `effective_noise` gets its noise variance, which is raised for an outlier.
    """
    n_models, n_groups = variances.shape
    products = np.empty((n_groups, stop))
    for n in range(start, stop):
        for group in range(n_groups):
            for j in range(n + 1):
                products[group, j] = 0.0
        for design_row in range(designs.shape[0]):
            if design_row < n_types and designs[design_row, 0, n] == 0:
                continue
            for feature in range(n_features):
                x = np.float64(designs[design_row, feature, n])
                if x != 0:
                    feature_values = designs[design_row, feature]
                    product = products[groups[design_row, feature]]
                    nonzero[design_row, feature] = True
                    for j in range(n + 1):
                        product[j] += x * feature_values[j]
        for model in range(n_models):
            row = factors[model, n * (n + 1) // 2 :]
            for j in range(n + 1):
                row[j] = LEVEL_SPREAD**2
            for group in range(n_groups):
                variance, product = variances[model, group], products[group]
                if variance > 0:
                    for j in range(n + 1):
                        row[j] += variance * product[j]
            for j in range(n):
                row[j] *= 1.0 if regimes[j] == regimes[n] else retention
            _solve_triangular(factors[model], row, n)
            error, model_variance = performances[n] - PRIOR_MEAN, row[n]
            for j in range(n):
                error -= row[j] * whitened[model, j]
                model_variance -= row[j] ** 2
            predictive_variance = model_variance + noises[model] ** 2 * noise_scales[n]
            robust_variance = max(predictive_variance, (error / OUTLIER_THRESHOLD) ** 2)
            row[n] = math.sqrt(robust_variance)
            whitened[model, n] = error / row[n]
            effective_noise[model, n] = robust_variance - model_variance
            residuals[model] = error / math.sqrt(predictive_variance)
            log_densities[model, n] = (
                -(math.log(predictive_variance) + min(residuals[model] ** 2, MAX_RESIDUAL**2)) / 2
            )


@compiled(fastmath=True)
def sample_posterior(
    n: int,
    designs: NDArray[np.float32],
    nonzero: Flags,
    regimes: NDArray[np.int64],
    retention: float,
    groups: Indices,
    spreads: Floats,
    factor: Floats,
    whitened: Floats,
    effective_noise: Floats,
    normals: Floats,
    theta: Floats,
) -> float:
    """Put a draw from one model's posterior for the latest regime in `theta`, rows × features.

    Matheron's rule: draw θ₀ from the prior, and the observations p₀ that it would give; then

        θ = θ₀ + cov(θ, p) · (L·Lᵀ)⁻¹ · (p − p₀)

    `normals` has a row for each regime and, if there are several, one for their shared component. A
    row has a number for each element of θ, one for the level and one for each observation. Zeros
    give the posterior mean. Returns PRIOR_MEAN + the sampled level.
    """
    n_rows, n_features = theta.shape
    latest_regime = regimes[n - 1] if n else 0
    shared_weight = math.sqrt(retention) if latest_regime else 0.0
    regime_weight, shared_normals = math.sqrt(1 - shared_weight**2), normals[len(normals) - 1]
    level_index = n_rows * n_features
    # First θ₀ goes in `theta` and p₀ in `weights`, which then becomes (L·Lᵀ)⁻¹ · (p − p₀).
    weights = np.empty(n)
    start = 0
    for regime in range(latest_regime + 1):
        stop = start
        while stop < n and regimes[stop] == regime:
            weights[stop] = LEVEL_SPREAD * (
                regime_weight * normals[regime, level_index]
                + shared_weight * shared_normals[level_index]
            )
            weights[stop] += (
                math.sqrt(effective_noise[stop]) * normals[regime, level_index + 1 + stop]
            )
            stop += 1
        simulated = weights[start:stop]
        for design_row in range(n_rows):
            for feature in range(n_features):
                flat_index = design_row * n_features + feature
                spread = spreads[groups[design_row, feature]]
                value = spread * (
                    regime_weight * normals[regime, flat_index]
                    + shared_weight * shared_normals[flat_index]
                )
                theta[design_row, feature] = value
                if nonzero[design_row, feature] and value != 0:
                    feature_values = designs[design_row, feature, start:stop]
                    for j in range(stop - start):
                        simulated[j] += value * feature_values[j]
        start = stop
    _solve_triangular(factor, weights, n)
    for j in range(n):
        weights[j] = whitened[j] - weights[j]
    for j in range(n - 1, -1, -1):
        row = factor[j * (j + 1) // 2 :]
        solved = weights[j] / row[j]
        for k in range(j):
            weights[k] -= row[k] * solved
        weights[j] = solved if regimes[j] == latest_regime else retention * solved
    for design_row in range(n_rows):
        for feature in range(n_features):
            spread = spreads[groups[design_row, feature]]
            if nonzero[design_row, feature] and spread > 0:
                feature_values, correction = designs[design_row, feature], 0.0
                for j in range(n):
                    correction += feature_values[j] * weights[j]
                theta[design_row, feature] += spread**2 * correction
    prior_level = LEVEL_SPREAD * (
        regime_weight * normals[latest_regime, level_index]
        + shared_weight * shared_normals[level_index]
    )
    return float(PRIOR_MEAN + prior_level + LEVEL_SPREAD**2 * weights.sum())
