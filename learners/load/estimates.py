"""Compiled estimates of how long a choice takes, and of what waiting does to a reward."""

from learners.arrays import Bits, Floats
from learners.load import tables as t
from learners.load.compiling import inner
from learners.load.pricing import Arrays, slot_time, work_of


@inner
def learn_slot_time(model: Arrays, choice: int, bits: Bits, size: float, seconds: float) -> None:
    """A line in size for the choice, times a factor from the bits that all choices share."""
    choices, work, shared = model[2], model[3], model[4]
    own, factor = choices[choice], work_of(work, bits)
    expected = slot_time(choices, choice, size) * factor
    error = min(seconds / max(expected, 1e-9) - 1, 3.0)
    own[t.OBSERVED] += 1
    for bit in range(len(bits)):
        centred = bits[bit] - work[t.BIT_MEAN, bit]
        work[t.BIT_MEAN, bit] += centred / min(shared[t.COMPLETIONS] + 1, 10 * t.MEMORY)
        if own[t.OBSERVED] > 5:
            work[t.BIT_WEIGHT, bit] += 0.002 * error * factor * centred
    if own[t.OBSERVED] == 1:
        own[t.TIME], own[t.SIZE] = slot_time(choices, choice, size), size
    else:
        own[t.SPREAD] += (abs(error) - own[t.SPREAD]) / min(own[t.OBSERVED], t.MEMORY)
    # The first time may include a cold start, so it soon counts for little.
    step = max(2 / (own[t.OBSERVED] + 1.5), 1 / t.MEMORY)
    larger, longer = size - own[t.SIZE], seconds / factor - own[t.TIME]
    own[t.SIZE] += step * larger
    own[t.TIME] += step * longer
    own[t.SIZE_VARIANCE] = (1 - step) * (own[t.SIZE_VARIANCE] + step * larger**2)
    own[t.COVARIANCE] = (1 - step) * (own[t.COVARIANCE] + step * larger * longer)
    if own[t.OBSERVED] > 3 and own[t.SIZE_VARIANCE] > 0:
        slope = own[t.COVARIANCE] / own[t.SIZE_VARIANCE]
        own[t.PER_BYTE] = max(0.0, min(slope, own[t.TIME] / own[t.SIZE]))


@inner
def learn_transit(own: Floats, size: float, seconds: float, creep: float) -> None:
    """Queues only add to it, so keep the least. That creeps up, in case a route got slower."""
    for column, value in (
        (t.LEAST_TRANSIT, seconds),
        (t.LEAST_TRANSIT_PER_BYTE, seconds / max(size, 1.0)),
    ):
        if own[column] == 0 or value < own[column]:
            own[column] = value
        else:
            own[column] += creep * (min(value, 2 * own[column]) - own[column])


@inner
def _regress(sums: Floats, x: float, y: float) -> None:
    """`sums` are a slope from 0 to 1, Σx² and Σxy. They forget only as x brings news."""
    kept = 1 - min(abs(x), 0.1) / 10
    sums[1], sums[2] = kept * sums[1] + x * x, kept * sums[2] + x * y
    sums[0] = max(0.0, min(sums[2] / (sums[1] + 0.01), 1.0))


@inner
def learn_slopes(
    shared: Floats,
    last: Floats,
    choice: int,
    bits: Bits,
    waited: float,
    stalled: float,
    reward: float,
) -> None:
    """Compare the request with the last that had the same bits and choice, kept by their hash."""
    key = choice + 1
    for bit in bits:
        key = (key * 31 + bit) % 1_000_003
    own = last[key % len(last)]
    if own[0] == key:
        longer, slower, lost = waited - own[1], stalled - own[2], own[3] - reward
        _regress(shared[t.WAIT_SLOPE :], longer, lost - shared[t.STALL_SLOPE] * slower)
        _regress(shared[t.STALL_SLOPE :], slower, lost - shared[t.WAIT_SLOPE] * longer)
    own[0], own[1], own[2], own[3] = key, waited, stalled, reward
