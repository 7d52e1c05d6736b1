"""The compiled loops that learn from one feedback."""

import math

import numpy as np
from numpy.typing import NDArray

from learners.arrays import Bits, Floats, Indices
from learners.interface import Outcome
from learners.load import tables as t
from learners.load.compiling import entry, inner
from learners.load.estimates import learn_slopes, learn_slot_time, learn_transit
from learners.load.pricing import Arrays, links_of, transit_time
from learners.load.stations import (
    bound_link_waits,
    follow,
    learn_link_speeds,
    learn_traffic,
    move_prices,
    split_delay,
)

COMPLETED, REJECTED, EXPIRED, LOST, FAILED = map(int, Outcome)

EXCUSED = 10.0
"""The variance of a reward of 0 that waiting explains. It is finite so that a choice which never
completes is given up in the end."""
WAIT_NOISE, STALL_NOISE = 0.3, 3.0
"""Scale the uncertainty that a wait, and a stall on a link, add to a reward."""
CREEP, QUEUED_CREEP = 0.005, 0.0003
"""How fast a least transit time rises toward longer ones, and how fast while there is a queue."""


@inner
def _learn_completed(
    model: Arrays, totals: Floats, request: Floats, choice: int, outside: float
) -> tuple[float, float]:
    """`outside` is the part of its latency outside its slot. Return its two waits."""
    stations, choices = model[0], model[2]
    eep, size = int(request[t.EEP]), request[t.SENT_SIZE]
    links, carried = links_of(stations, eep), size * choices[choice, t.LINK_BYTES]
    queueing = stations[eep, t.RECENT_WAIT] + stations[links, t.RECENT_WAIT] > 0.1 * outside
    learn_transit(choices[choice], size, outside, QUEUED_CREEP if queueing else CREEP)
    if carried:
        own = stations[links]
        totals[links, t.DELIVERED] += carried
        own[t.LEAST_SPEED] = max(own[t.LEAST_SPEED], carried / outside)
        own[t.MEAN_TIME] = follow(own[t.MEAN_TIME], carried / own[t.LEAST_SPEED])
    delay = max(0.0, outside - transit_time(choices, choice, size))
    wait, rest = split_delay(model, totals, request, delay, delay)
    stations[eep, t.RECENT_WAIT] = wait
    return wait, rest


@inner
def _learn_expired(
    model: Arrays, totals: Floats, request: Floats, choice: int, held: float
) -> tuple[float, float, float]:
    """Return its two waits, as far as they can be told, and the time that it had to spare."""
    life, expected = 1 / request[t.SENT_URGENCY], request[t.SLOT_TIME]
    slack = life - max(held, expected) - transit_time(model[2], choice, request[t.SENT_SIZE])
    if slack <= 0:
        return 0.0, 0.0, math.inf
    wait = max(model[0][int(request[t.EEP]), t.RECENT_WAIT], request[t.SLOT_WAIT])
    if held < 0.9 * expected:
        wait = max(wait, life - held)
    delay = max(slack, request[t.LINK_WAIT])
    wait, rest = split_delay(model, totals, request, delay, wait)
    return wait, rest, slack


@entry
def learn(
    model: Arrays,
    last: Floats,
    time: float,
    ids: NDArray[np.int64],
    bits: Bits,
    types: Indices,
    rewards: Floats,
    outcomes: NDArray[np.int8],
    latencies: Floats,
    held: Floats,
) -> tuple[Floats, Floats]:
    """Learn from ended requests. Return the fields of `IdleRewards`."""
    stations, _, _, _, shared, _, sent = model
    totals, waits = np.zeros((len(stations), t.TOTAL_COLUMNS)), np.zeros((len(ids), 3))
    n, elapsed = learn_traffic(model, totals, time, ids, held)
    bound_link_waits(model, totals, n, elapsed)
    for row in range(len(ids)):
        outcome, choice, request = outcomes[row], types[row], sent[ids[row] % len(sent)]
        if request[t.ID] != ids[row] or outcome in (LOST, FAILED):
            continue
        eep, urgency = int(request[t.EEP]), request[t.SENT_URGENCY]
        # A slot time that an expiry cut short says only that it was at least so long.
        if outcome == COMPLETED or held[row] > request[t.SLOT_TIME]:
            seconds = held[row] * stations[eep, t.SPEED]
            learn_slot_time(model, choice, bits[row], request[t.SENT_SIZE], seconds)
        if outcome == COMPLETED:
            shared[t.COMPLETIONS] += 1
            shared[t.MEAN_REWARD] = follow(shared[t.MEAN_REWARD], rewards[row])
            outside = max(latencies[row] - held[row], 1e-9)
            wait, rest = _learn_completed(model, totals, request, choice, outside)
            waits[row, 0], waits[row, 1] = wait, rest
            if stations[links_of(stations, eep), t.SPEED] < math.inf:
                waits[row, 2] = rest / max(outside - wait, 1e-9)
            learn_slopes(
                shared,
                last,
                choice,
                bits[row],
                (wait + rest) * urgency,
                waits[row, 2],
                rewards[row],
            )
        elif outcome == REJECTED:
            stations[eep, t.BOUNDED] = 1
            totals[eep, t.HARM] += shared[t.MEAN_REWARD]
        elif urgency > 0:
            waits[row, 0], waits[row, 1], waits[row, 2] = _learn_expired(
                model, totals, request, choice, held[row]
            )

    idle = _idle_rewards(model, totals, waits, ids, rewards, outcomes, held)
    learn_link_speeds(model, totals, n, elapsed)
    move_prices(model, totals, n)
    return idle


@entry
def _idle_rewards(
    model: Arrays,
    totals: Floats,
    waits: Floats,
    ids: NDArray[np.int64],
    rewards: Floats,
    outcomes: NDArray[np.int8],
    held: Floats,
) -> tuple[Floats, Floats]:
    """Give each request back what waiting took, and count that as harm done by its stations.

    A row of `waits` has the wait for a slot and that on links. Then comes, for a completed request,
    the share of its transit that it was stalled, and for an expired one, the time it had to spare.
    """
    stations, shared, sent = model[0], model[4], model[6]
    idle_rewards, variances = rewards.copy(), np.zeros(len(ids))
    for row in range(len(ids)):
        outcome, request = outcomes[row], sent[ids[row] % len(sent)]
        if outcome in (REJECTED, LOST, FAILED):
            variances[row] = math.inf
        if not waits[row, 0] + waits[row, 1]:
            continue
        eep = int(request[t.EEP])
        links = links_of(stations, eep)
        wait = waits[row, 0] + min(waits[row, 1], 2 * totals[links, t.PEAK_WAIT])
        lost = 0.0
        if outcome == COMPLETED:
            waited, slope = wait * request[t.SENT_URGENCY], shared[t.WAIT_SLOPE]
            lost = slope * waited
            idle_rewards[row] += lost
            unsure = slope + 0.1 / (1 + 10 * shared[t.WAIT_SQUARES])
            variances[row] = unsure * (WAIT_NOISE * waited) ** 2
            stalled = shared[t.STALL_SLOPE] * waits[row, 2]
            variances[row] += (STALL_NOISE * waits[row, 2]) ** 2 * (shared[t.STALL_SLOPE] + 0.1)
            totals[links, t.HARM] += stalled
        elif 2 * wait > waits[row, 2]:
            lost, variances[row] = shared[t.MEAN_REWARD], EXCUSED if held[row] else math.inf
        if lost:
            totals[eep, t.HARM] += lost * waits[row, 0] / wait
            totals[links, t.HARM] += lost * (1 - waits[row, 0] / wait)
    return idle_rewards, variances
