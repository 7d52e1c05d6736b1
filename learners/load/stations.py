"""Compiled steps that follow how busy each EEP and its links are, and move their prices."""

import math

import numpy as np
from numpy.typing import NDArray

from learners.arrays import Floats
from learners.load import tables as t
from learners.load.compiling import inner
from learners.load.pricing import Arrays, links_of

PRICE_STEP = 0.0025
"""For each request. A larger step makes the price oscillate."""
HARM_WEIGHT = 3.0
"""A price settles where the idle capacity is worth this many times the reward lost in its queue."""
RATE_MEMORY, RATE_BLOCK = 80, 10
"""The requests over which the arrival rate is averaged, and the fewest in one measurement."""
STANDING = 0.1
"""Links count as a queue once their standing delay has been this share of the time to live."""
MARGIN = 0.85
"""Replies can arrive in bunches, so links may be this much slower than they have seemed."""
SPEED_STEP, LOAD_STEP = 0.2, 0.7
"""The shares of the error in links' predicted waits that go into their speed and their load."""
LINK_RISE, LINK_FALL = 0.15, 0.5
"""The steps by which a standing delay follows longer and shorter ones."""


@inner
def follow(mean: float, value: float) -> float:
    """A moving mean, which starts at its first value."""
    return mean + (value - mean) / t.MEMORY if mean else value


@inner
def _longest_wait(own: Floats, use: float, waiting: float, n: float) -> None:
    """Loads are seen only now and then, so allow for several times the usual wait at this use."""
    kept, slots = math.exp(-n / t.MEMORY), own[t.SLOTS]
    own[t.USE] += (1 - kept) * (use - own[t.USE])
    use = min(own[t.USE], 0.95)
    # Sakasegawa's approximation of the mean wait.
    waiting_share = use ** (math.sqrt(2 * (slots + 1)) - 1)
    usual = waiting_share / (1 - use) * own[t.MEAN_TIME] / slots if waiting_share > 1e-3 else 0.0
    own[t.LONGEST_WAIT] = max(kept * own[t.LONGEST_WAIT], 8 * usual + 2 * waiting)


@inner
def _learn_gap(model: Arrays, time: float) -> None:
    shared, clock = model[4], model[5]
    n, elapsed = clock[t.SENT] - clock[t.GAP_AT], time - clock[t.GAP_TIME]
    if n >= RATE_BLOCK and elapsed > 0:
        # The mean of rates, and not of gaps, or one silence would hide the bursts around it.
        rate = 1 / shared[t.GAP] if shared[t.GAP] else n / elapsed
        shared[t.GAP] = 1 / (rate + (1 - math.exp(-n / RATE_MEMORY)) * (n / elapsed - rate))
        clock[t.GAP_AT], clock[t.GAP_TIME] = clock[t.SENT], time


@inner
def learn_traffic(
    model: Arrays, totals: Floats, time: float, ids: NDArray[np.int64], held: Floats
) -> tuple[float, float]:
    """Learn how busy each station is. Return the requests and seconds since the last feedback."""
    stations, queues, _, _, _, clock, sent = model
    _learn_gap(model, time)
    n, elapsed = clock[t.SENT] - clock[t.FEEDBACK_AT], max(time - clock[t.FEEDBACK_TIME], 1e-12)
    clock[t.FEEDBACK_AT], clock[t.FEEDBACK_TIME] = clock[t.SENT], time
    for row in range(len(ids)):
        request = sent[ids[row] % len(sent)]
        if request[t.ID] == ids[row]:
            eep, seconds = int(request[t.EEP]), held[row] if len(held) else request[t.SLOT_TIME]
            own = stations[eep]
            totals[eep, t.BUSY] += seconds
            own[t.MEAN_TIME] = follow(own[t.MEAN_TIME], seconds)
            own[t.URGENCY] = follow(own[t.URGENCY], request[t.SENT_URGENCY])
            stations[links_of(stations, eep), t.URGENCY] = own[t.URGENCY]
    for eep in range(len(stations) // 2 - 1):
        own, slots, peak = stations[eep], stations[eep, t.SLOTS], queues[eep, t.PEAK_LOAD]
        own[t.HIGHEST_LOAD], queues[eep, t.PEAK_LOAD] = max(own[t.HIGHEST_LOAD], peak), 0
        waiting = max(0.0, peak + 1 - slots) * own[t.MEAN_TIME] / slots
        _longest_wait(own, totals[eep, t.BUSY] / (slots * elapsed), waiting, n)
    return n, elapsed


@inner
def bound_link_waits(model: Arrays, totals: Floats, n: float, elapsed: float) -> None:
    """Work out the queues that the bytes sent would have made, at the links' least speeds."""
    stations, queues = model[0], model[1]
    for links in range(len(stations) // 2, len(stations) - 1):
        own, queue, speed = stations[links], queues[links], MARGIN * stations[links, t.LEAST_SPEED]
        carried, queue[t.BYTES_SENT] = queue[t.BYTES_SENT], 0
        if speed:
            totals[links, t.BUSY] = carried / own[t.SPEED]
            queue[t.BYTES_LEFT] = max(0.0, queue[t.BYTES_LEFT] + carried - speed * elapsed)
            _longest_wait(own, carried / (speed * elapsed), queue[t.BYTES_LEFT] / speed, n)


@inner
def split_delay(
    model: Arrays, totals: Floats, request: Floats, delay: float, wait: float
) -> tuple[float, float]:
    """Of a request's `delay`, at most `wait` was for a slot. Return that part, and the links'."""
    stations, queues = model[0], model[1]
    eep = int(request[t.EEP])
    links = links_of(stations, eep)
    wait = min(wait, delay, max(stations[eep, t.LONGEST_WAIT], 2 * request[t.SLOT_WAIT]))
    rest = min(delay - wait, stations[links, t.LONGEST_WAIT])
    # A standing queue delays every request, and a slow client only some, so follow the least.
    more = rest - stations[links, t.RECENT_WAIT]
    stations[links, t.RECENT_WAIT] += more * (LINK_RISE if more > 0 else LINK_FALL)
    more = request[t.LINK_WAIT] - queues[links, t.EXPECTED_WAIT]
    queues[links, t.EXPECTED_WAIT] += more * (LINK_RISE if more > 0 else LINK_FALL)
    totals[links, t.PEAK_WAIT] = max(totals[links, t.PEAK_WAIT], stations[links, t.RECENT_WAIT])
    return wait, rest


@inner
def learn_link_speeds(model: Arrays, totals: Floats, n: float, elapsed: float) -> None:
    """Correct the links' speeds and loads by how their waits differed from those predicted."""
    stations, queues = model[0], model[1]
    for links in range(len(stations) // 2, len(stations) - 1):
        own, queue = stations[links], queues[links]
        kept = math.exp(-n / (2 * t.MEMORY))
        queue[t.BYTES_DELIVERED] = kept * queue[t.BYTES_DELIVERED] + totals[links, t.DELIVERED]
        queue[t.DELIVERY_TIME] = kept * queue[t.DELIVERY_TIME] + elapsed
        own[t.LEAST_SPEED] = max(
            own[t.LEAST_SPEED], queue[t.BYTES_DELIVERED] / queue[t.DELIVERY_TIME]
        )
        if not (totals[links, t.DELIVERED] or totals[links, t.PEAK_WAIT]):
            continue
        seen, expected = own[t.RECENT_WAIT], queue[t.EXPECTED_WAIT]
        if own[t.SPEED] == math.inf:
            if seen * own[t.URGENCY] < STANDING:
                continue
            own[t.SPEED], queue[t.QUEUED_TIME] = own[t.LEAST_SPEED], own[t.MEAN_TIME]
        weight = min(n / t.MEMORY, 1.0)
        error = (expected - seen) / (expected + seen + 2 * own[t.MEAN_TIME])
        own[t.SPEED] = max(
            own[t.SPEED] * math.exp(SPEED_STEP * weight * error), MARGIN * own[t.LEAST_SPEED]
        )
        change = LOAD_STEP * weight * (seen - expected)
        queue[t.LOAD] = max(0.0, queue[t.LOAD] + change / max(queue[t.QUEUED_TIME], 1e-12))
        queue[t.EXPECTED_WAIT] += change


@inner
def move_prices(model: Arrays, totals: Floats, n: float) -> None:
    """A price rises with the reward that a queue took, and falls with the capacity left idle."""
    stations, shared = model[0], model[4]
    step = min(PRICE_STEP, 0.5 / max(n, 1.0))
    for station in range(len(stations)):
        own = stations[station]
        used = totals[station, t.BUSY] / (own[t.SLOTS] * max(shared[t.GAP], 1e-12))
        rise = HARM_WEIGHT * totals[station, t.HARM] - own[t.PRICE] * max(n - used, 0.05 * n)
        own[t.PRICE] = min(1.0, own[t.PRICE] + step * rise)
