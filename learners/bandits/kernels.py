"""The bandits' compiled loops: a Kalman filter for each type, a test for change, and the choices.

A type's reward is x·w plus noise, where x is the request's bits followed by a 1. The weights w
have a normal posterior (`means`, `covariances`), and `variances` is the diagonal of their prior.
"""

import math

import numpy as np
from numpy.typing import NDArray

from learners.arrays import Bits, Flags, Floats, Indices
from learners.compiled import compiled
from learners.load.compiling import inner
from learners.load.pricing import Inputs, best, decide

# `statistics` has a row for each type, and a last row for all types. Its columns are the noise
# variance, the reward count, the total count at the latest reward, and three CUSUM statistics.
NOISE, COUNT, LAST_UPDATE, RISE_CUSUM, FALL_CUSUM, VARIANCE_CUSUM = range(6)
N_STATISTICS = 6

INITIAL_NOISE = 0.15**2
MIN_NOISE = 0.01**2
NOISE_WINDOW = 200
POOLED_WEIGHT = 5
"""In a type's noise estimate, the estimate over all types counts as this many rewards."""

# The tested changes, in predictive standard deviations. Errors are clipped, so that a few
# consecutive lost replies do not signal a change.
MEAN_SHIFT, DEVIATION_RATIO, CLIP = 1.0, 3.0, 3.0


@compiled(inline="always")
def _find_active_features(bits: Bits, buffer: NDArray[np.uintp]) -> NDArray[np.uintp]:
    """Return the indices at which x is 1."""
    n = 0
    for bit in range(len(bits)):
        buffer[n] = bit
        n += bits[bit] != 0
    buffer[n] = len(bits)
    return buffer[: n + 1]


@compiled(inline="always")
def _compute_staleness(statistics: Floats, type_: int, drift: float) -> float:
    """Return the share of its prior variance that a type has regained since its last reward."""
    rewards_since = statistics[-1, COUNT] - statistics[type_, LAST_UPDATE]
    return min(1.0, float(drift * rewards_since / (len(statistics) - 1)))


@compiled(inline="always")
def _predict(
    means: Floats,
    covariances: Floats,
    statistics: Floats,
    variances: Floats,
    drift: float,
    bits: Bits,
    optimism: float,
    features: NDArray[np.uintp],
    out: Floats,
) -> None:
    """Write x·w to `out[0]` and √(xᵀΣx) to `out[1]`. `allocate_buffers` allocates the buffers."""
    for row in range(len(bits)):
        x = _find_active_features(bits[row], features[row])
        features[row, -1], out[0, -1, row] = len(x), 0.0
        for i in x:
            out[0, -1, row] += variances[i]
    # Type by type, so that each covariance is fetched from memory once.
    for type_ in range(len(means)):
        staleness = _compute_staleness(statistics, type_, drift)
        for row in range(len(bits)):
            mean, variance = 0.0, out[0, -1, row] * staleness
            for a in range(np.intp(features[row, -1])):
                i, covariance_sum = features[row, a], 0.0
                mean += means[type_, i]
                if optimism > 0:
                    for b in range(a):
                        covariance_sum += covariances[type_, i, features[row, b]]
                    variance += covariances[type_, i, i] + 2 * covariance_sum
            out[0, type_, row], out[1, type_, row] = mean, math.sqrt(max(variance, 0.0))


@compiled()
def allocate_buffers(means: Floats, row_count: int) -> tuple[NDArray[np.uintp], Floats]:
    """Allocate buffers for each row's feature indices and count, predictions and prior variance."""
    n_types, size = means.shape
    return np.empty((row_count, size + 1), np.uintp), np.empty((2, n_types + 1, row_count))


@compiled()
def predict(
    means: Floats,
    covariances: Floats,
    statistics: Floats,
    variances: Floats,
    drift: float,
    bits: Bits,
    optimism: float,
) -> tuple[Floats, Floats]:
    """Return x·w and, if `optimism` > 0, √(xᵀΣx). Both are types × requests."""
    features, out = allocate_buffers(means, len(bits))
    _predict(means, covariances, statistics, variances, drift, bits, optimism, features, out)
    return out[0, :-1], out[1, :-1]


@inner
def choose(
    means: Floats,
    covariances: Floats,
    statistics: Floats,
    variances: Floats,
    drift: float,
    bits: Bits,
    available: Flags,
    optimism: float,
    draws: Floats | None,
    pending: Floats | None,
    load: Inputs | None,
    features: NDArray[np.uintp],
    out: Floats,
    scores: Floats,
    choices: Indices,
) -> None:
    """Write to `choices`, for each request, the available type with the best bound or draw.

    That is x·w + optimism × √(xᵀΣx). `features`, `out` and `scores` are scratch buffers.
    `draws` (requests × types) multiply the second term. `pending` counts each type's choices
    since the last feedback, and divides that term by √(1 + count). The charges of the `load`
    model are subtracted.
    """
    for row in range(len(bits)):
        block_row = row % len(features)
        if block_row == 0:
            block = bits[row : row + len(features)]
            _predict(
                means, covariances, statistics, variances, drift, block, optimism, features, out
            )
        for type_ in range(len(means)):
            bonus = optimism * out[1, type_, block_row]
            if draws is not None:
                bonus *= draws[row, type_]
            if pending is not None:
                bonus /= math.sqrt(1 + pending[type_])
            scores[type_] = out[0, type_, block_row] + bonus
        if load is None:
            choices[row] = best(scores, available[row])
        else:
            choices[row] = decide(load, row, scores, available[row])
        if pending is not None:
            pending[choices[row]] += 1


@compiled(inline="always")
def update_change_statistics(type_statistics: Floats, error: float) -> float:
    """Update the CUSUMs for a rise, a fall and a larger variance, and return the highest."""
    z = max(-CLIP, min(CLIP, error))
    variance_log_ratio = (1 - DEVIATION_RATIO**-2) * z * z / 2 - math.log(DEVIATION_RATIO)
    type_statistics[RISE_CUSUM] = max(
        0.0, type_statistics[RISE_CUSUM] + MEAN_SHIFT * (z - MEAN_SHIFT / 2)
    )
    type_statistics[FALL_CUSUM] = max(
        0.0, type_statistics[FALL_CUSUM] - MEAN_SHIFT * (z + MEAN_SHIFT / 2)
    )
    type_statistics[VARIANCE_CUSUM] = max(0.0, type_statistics[VARIANCE_CUSUM] + variance_log_ratio)
    return float(
        max(
            type_statistics[RISE_CUSUM],
            type_statistics[FALL_CUSUM],
            type_statistics[VARIANCE_CUSUM],
        )
    )


@compiled(inline="always")
def _estimate_noise(statistics: Floats, type_: int) -> float:
    count = statistics[type_, COUNT]
    pooled_noise = (count * statistics[type_, NOISE] + POOLED_WEIGHT * statistics[-1, NOISE]) / (
        count + POOLED_WEIGHT
    )
    return max(MIN_NOISE, float(pooled_noise))


@compiled()
def get_noise_variances(statistics: Floats) -> Floats:
    """Return the variance of each type's reward around x·w."""
    variances = np.empty(len(statistics) - 1)
    for type_ in range(len(variances)):
        variances[type_] = _estimate_noise(statistics, type_)
    return variances


@compiled(inline="always")
def _record_reward(statistics: Floats, type_: int, noise: float) -> None:
    """Count a reward, and update the noise estimates with the sample `noise`."""
    type_statistics = statistics[type_]
    type_statistics[COUNT] += 1
    statistics[-1, COUNT] += 1
    type_statistics[LAST_UPDATE] = statistics[-1, COUNT]
    type_statistics[NOISE] += (noise - type_statistics[NOISE]) / min(
        type_statistics[COUNT], NOISE_WINDOW
    )
    pooled_count = min(statistics[-1, COUNT] + POOLED_WEIGHT, NOISE_WINDOW)
    statistics[-1, NOISE] += (noise - statistics[-1, NOISE]) / pooled_count


@compiled()
def learn(
    means: Floats,
    covariances: Floats,
    statistics: Floats,
    variances: Floats,
    drift: float,
    threshold: float,
    bits: Bits,
    types: Indices,
    rewards: Floats,
    added_variances: Floats,
    start: int,
) -> int:
    """Learn from the rows from `start` on. Return the first row that signals a change, or −1.

    `added_variances` is each reward's variance beyond its type's noise. A row with an infinite one
    is skipped.
    """
    size = len(variances)
    buffer = np.empty(size, np.uintp)
    gain = np.empty(size)
    for row in range(start, len(bits)):
        if added_variances[row] == math.inf:
            continue
        type_ = types[row]
        x = _find_active_features(bits[row], buffer)
        mean, covariance, type_statistics = means[type_], covariances[type_], statistics[type_]

        # The weights follow a random walk, with their variance capped at the prior's.
        staleness = _compute_staleness(statistics, type_, drift)
        for i in range(size):
            covariance[i, i] = min(variances[i], covariance[i, i] + staleness * variances[i])

        gain[:] = 0.0  # Σx
        error, variance = rewards[row], 0.0
        for i in x:
            error -= mean[i]
            for j in range(size):
                gain[j] += covariance[i, j]
        for i in x:
            variance += gain[i]

        # A reward with an added variance above 1 is excluded from noise and change estimates.
        if added_variances[row] <= 1:
            noise = _estimate_noise(statistics, type_)
            if (
                update_change_statistics(
                    type_statistics, error / math.sqrt(variance + noise + added_variances[row])
                )
                > threshold
            ):
                return row
            # The error before the update times the error after it has the noise as its mean.
            _record_reward(
                statistics, type_, error * error * noise / (variance + noise + added_variances[row])
            )

        # w ← w + Σx · error / s and Σ ← Σ − Σx (Σx)ᵀ / s, with s = xᵀΣx + noise.
        scale = 1 / math.sqrt(variance + _estimate_noise(statistics, type_) + added_variances[row])
        for i in range(size):
            gain[i] *= scale
            mean[i] += gain[i] * error * scale
        for i in range(size):
            for j in range(size):
                covariance[i, j] -= gain[i] * gain[j]
    return -1
