"""Compiled steps that turn a choice's reward on an idle network into its worth under load.

A learner with a compiled loop of its own calls `decide` for each row of a batch, in order.
"""

import math

import numpy as np
from numpy.typing import NDArray

from learners.arrays import Bits, Flags, Floats, Indices
from learners.load import tables as t
from learners.load.compiling import entry, inner

Arrays = tuple[Floats, Floats, Floats, Floats, Floats, Floats, Floats]
Inputs = tuple[
    Arrays, tuple[NDArray[np.int64], Bits, Floats, Floats], tuple[Indices, Floats, Indices]
]
"""What `LoadModel.inputs` returns."""

# A price has a lasting part, which learning moves, and a part that follows the queue at once.
LASTING_SLOPE = 2.0
"""The lasting part is 1 + this times as high at a full queue as at an empty one."""
FULL_PRICE = 0.35
"""At a full queue, the other part charges this much reward for a request of the mean length."""
DELAY_GAIN = 0.7
"""Where reward falls with latency, this share of the delay to a queue as long is charged too."""
LINK_GAIN = 1.5
"""Links cost more, since their queues are seen late, and outlast the requests that expire."""
WAIT_SPREAD = 0.2
"""The error in a predicted wait, as a share of it."""
FULL_CHANCE = 0.1
"""The chance that an EEP which looks full admits a request."""
NO_EEP_CHANCE = 1e-3
"""The same for a choice with no EEP. It is above 0 to keep the order if no choice has one."""
BLIND_QUEUE = 16.0
"""A blind model takes a bound that it has not seen to be twice the longest queue, or this."""


@inner
def work_of(work: Floats, bits: Bits) -> float:
    """The factor by which a request's bits say that its slot time differs from the mean."""
    factor = 1.0
    for bit in range(len(bits)):
        factor += (bits[bit] - work[t.BIT_MEAN, bit]) * work[t.BIT_WEIGHT, bit]
    return max(factor, 0.1)


@inner
def slot_time(choices: Floats, choice: int, size: float) -> float:
    """At a speed and a work of 1."""
    mean = choices[choice, t.TIME]
    return float(
        max(mean + choices[choice, t.PER_BYTE] * (size - choices[choice, t.SIZE]), mean / 20)
    )


@inner
def transit_time(choices: Floats, choice: int, size: float) -> float:
    """The time that a request spends outside its slot if it meets no queue."""
    return float(
        max(choices[choice, t.LEAST_TRANSIT], choices[choice, t.LEAST_TRANSIT_PER_BYTE] * size)
    )


@inner
def links_of(stations: Floats, eep: int) -> int:
    return eep + len(stations) // 2


@inner
def _eep(stations: Floats, where: Indices, row: int, choice: int) -> int:
    eep, none = where[row, choice] if len(where) else -1, len(stations) // 2 - 1
    return int(eep) if 0 <= eep < none else none


@inner
def queue_at(model: Arrays, station: int) -> tuple[float, float, float]:
    """A station's load, the wait there, and how near that is to dropping requests, from 0 to 1."""
    stations, queues, _, _, shared, clock, _ = model
    slots, since = stations[station, t.SLOTS], clock[t.SENT] - queues[station, t.AS_OF]
    each = queues[station, t.QUEUED_TIME] / slots
    gap = shared[t.GAP] if shared[t.GAP] else 1e12
    load = max(0.0, queues[station, t.LOAD] - since * gap / max(each, 1e-24))
    ahead = max(0.0, load + 1 - slots)
    fill = ahead * each * stations[station, t.URGENCY]
    room = max(stations[station, t.HIGHEST_LOAD] + 1 - slots, 1.0)
    if stations[station, t.BOUNDED]:
        fill = max(fill, ahead / room)
    elif clock[t.BLIND]:
        fill = max(fill, ahead / max(2 * room, BLIND_QUEUE))
    return load, ahead * each, fill


@inner
def _is_full(stations: Floats, station: int, load: float) -> bool:
    most = max(stations[station, t.HIGHEST_LOAD], stations[station, t.SLOTS])
    return bool(stations[station, t.BOUNDED] and load >= most)


@inner
def _quote(model: Arrays, station: int) -> tuple[float, float, bool]:
    """The wait at a station, the price of a second in it, and whether it is full."""
    own, shared = model[0][station], model[4]
    load, wait, fill = queue_at(model, station)
    price = own[t.PRICE] * (1 + LASTING_SLOPE * fill)
    price /= own[t.SLOTS] * max(shared[t.GAP], 1e-12)
    if wait > 0:
        late = DELAY_GAIN * shared[t.WAIT_SLOPE] * wait * own[t.URGENCY]
        price += (FULL_PRICE * fill**2 + late) / model[1][station, t.QUEUED_TIME]
    return wait, price, _is_full(model[0], station, load)


@inner
def _join(model: Arrays, station: int, seconds: float) -> tuple[float, float]:
    """Add a request to a station's load. Return its wait, and how full it found the queue."""
    own = model[1][station]
    load, wait, fill = queue_at(model, station)
    own[t.QUEUED_TIME] += (seconds - own[t.QUEUED_TIME]) / (load + 1)
    own[t.LOAD] = load if _is_full(model[0], station, load) else load + 1
    own[t.AS_OF] = model[5][t.SENT]
    return wait, fill


@inner
def _chance_in_time(
    model: Arrays, choice: int, held: float, size: float, delay: float, urgency: float
) -> float:
    """The chance that a request that is in time on an idle network still is after `delay`."""
    choices = model[2]
    idle = held + transit_time(choices, choice, size)
    slack, spread = 1 / urgency - idle, 0.7 * choices[choice, t.SPREAD] * held + 0.05 * idle + 1e-9
    late = (delay - slack) / (spread + WAIT_SPREAD * delay)
    if late < -8:
        return 1.0
    return min(1.0, (1 + math.exp(min(-slack / spread, 0.0))) / (1 + math.exp(min(late, 30.0))))


@inner
def _read_loads(model: Arrays, loads: Indices) -> None:
    """Take up the EEPs' loads, unless they are a report that has been read before."""
    stations, queues, _, _, shared, clock, _ = model
    n = min(len(loads), len(queues) // 2 - 1)
    new = (clock[t.SENT] - clock[t.REPORT_AT]) * shared[t.GAP] >= 2 * clock[t.REPORT_INTERVAL]
    for eep in range(n):
        new |= loads[eep] != queues[eep, t.REPORTED]
    if new:
        clock[t.REPORT_AT] = clock[t.SENT]
        for eep in range(n):
            queues[eep, t.REPORTED] = queues[eep, t.LOAD] = loads[eep]
            queues[eep, t.AS_OF] = clock[t.SENT]
            queues[eep, t.PEAK_LOAD] = max(queues[eep, t.PEAK_LOAD], loads[eep])
            queues[eep, t.READINGS] += 1
            queues[eep, t.READ_USE] += min(loads[eep] / stations[eep, t.SLOTS], 1.0)


@inner
def _read_slots(stations: Floats, loads: Indices, backlogs: Floats, where: Indices) -> None:
    """A process may change an EEP's slots. They show as its load ÷ its backlog."""
    for choice in range(backlogs.shape[1]):
        eep, backlog = _eep(stations, where, 0, choice), backlogs[0, choice]
        if eep < min(len(loads), len(stations) // 2 - 1) and loads[eep] and 0 < backlog < math.inf:
            stations[eep, t.SLOTS] = max(1, round(loads[eep] / backlog))


@inner
def _charge(
    model: Arrays,
    scores: Floats,
    where: Indices,
    row: int,
    size: float,
    factor: float,
    urgency: float,
) -> None:
    """Take from one request's `scores` what it would lose by waiting, and what it costs others."""
    stations, _, choices, _, shared, _, _ = model
    eep, wait, price, byte_price, full = -1, 0.0, 0.0, 0.0, False
    for choice in range(len(scores)):
        own = _eep(stations, where, row, choice)
        if own != eep:
            eep, links = own, links_of(stations, own)
            wait, price, full = _quote(model, eep)
            link_wait, link_price, _ = _quote(model, links)
            wait, byte_price = wait + link_wait, LINK_GAIN * link_price / stations[links, t.SPEED]
        held = slot_time(choices, choice, size) * factor / stations[eep, t.SPEED]
        chance = (FULL_CHANCE if full else 1.0) * (1 - choices[choice, t.FAILURE_RATE])
        if eep == len(stations) // 2 - 1:
            chance *= NO_EEP_CHANCE
        if wait * urgency > 0:
            chance *= _chance_in_time(model, choice, held, size, wait, urgency)
        earned = chance * (scores[choice] - shared[t.WAIT_SLOPE] * min(wait * urgency, 1.0))
        scores[choice] = earned - price * held - byte_price * size * choices[choice, t.LINK_BYTES]


@inner
def _send(
    model: Arrays, id: int, choice: int, eep: int, size: float, factor: float, urgency: float
) -> None:
    """Add a request to the load of its EEP and its links, and keep what learning will need."""
    stations, queues, choices, _, _, clock, sent = model
    held = slot_time(choices, choice, size) * factor / stations[eep, t.SPEED]
    links, carried = links_of(stations, eep), size * choices[choice, t.LINK_BYTES]
    wait, fill = _join(model, eep, held)
    link_wait, link_fill = _join(model, links, carried / stations[links, t.SPEED])
    queues[links, t.BYTES_SENT] += carried
    queues[links, t.SO_FAR] += carried
    queues[eep, t.SO_FAR] += 1
    queues[links, t.TRANSIT] += (
        transit_time(choices, choice, size) - queues[links, t.TRANSIT]
    ) / 20
    clock[t.SENT] += 1
    # Count the request at the measured rate, or a retry of a failing choice would last an epoch.
    optimism = choices[choice, t.MEASURED_FAILURE_RATE] - choices[choice, t.FAILURE_RATE]
    choices[choice, t.FAILURE_RATE] += optimism / (1 + t.PRIOR_SUCCESS_COUNT)

    risk, delay = min(max(fill, link_fill), 1.0) ** 3, wait + link_wait
    if clock[t.BLIND] and delay * urgency > 0:
        risk = max(risk, 1 - _chance_in_time(model, choice, held, size, delay, urgency))
    own = sent[id % len(sent)]
    own[t.ID], own[t.EEP], own[t.SENT_SIZE], own[t.SENT_URGENCY] = id, eep, size, urgency
    own[t.SLOT_WAIT], own[t.LINK_WAIT], own[t.SLOT_TIME], own[t.RISK] = wait, link_wait, held, risk
    own[t.SERIAL], own[t.BYTES_SO_FAR] = queues[eep, t.SO_FAR], queues[links, t.SO_FAR]


@inner
def best(scores: Floats, available: Flags) -> int:
    """The first available choice with the highest score."""
    found = -1
    for choice in range(len(scores)):
        if available[choice] and (found < 0 or scores[choice] > scores[found]):
            found = choice
    return found


@inner
def decide(inputs: Inputs, row: int, scores: Floats, available: Flags) -> int:
    """Choose for one request and send it. Its `scores` are left net of the charges."""
    model, (ids, bits, sizes, times_to_live), (loads, backlogs, where) = inputs
    if row == 0:
        _read_loads(model, loads)
        _read_slots(model[0], loads, backlogs, where)
    size = sizes[row] if sizes[row] > 0 else 0.0
    urgency = 1 / max(times_to_live[row], 1e-9) if times_to_live[row] >= 0 else 0.0
    factor = work_of(model[3], bits[row])
    _charge(model, scores, where, row, size, factor, urgency)
    choice = best(scores, available)
    _send(model, ids[row], choice, _eep(model[0], where, row, choice), size, factor, urgency)
    return choice


@entry
def choose(inputs: Inputs, scores: Floats, available: Flags) -> Indices:
    chosen = np.empty(len(scores), np.intp)
    for row in range(len(scores)):
        chosen[row] = decide(inputs, row, scores[row], available[row])
    return chosen
