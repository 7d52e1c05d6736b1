"""What can be learned of the load from the mean reward alone, with no outcomes or latencies.

The signs are which requests have ended by each feedback, and the loads that the EEPs report.

- A Kalman filter corrects the advertised slot times by the observed utilisation.
- A request that ends while many earlier ones still wait was rejected, which reveals a queue bound.
- A link is queueing if recent requests have left the EEP but not returned. Their return rate
  estimates its capacity.
- No lost reward is observed, so the price follows the predicted risk of a drop.
- A learner that decides many requests at once sees a burst late, so it reserves capacity for the
  usual arrival rate.
"""

import math

import numpy as np
from numpy.typing import NDArray

from learners.arrays import Floats, Indices
from learners.interface import Feedback, Problem
from learners.load import tables as t
from learners.load.compiling import entry, inner
from learners.load.pricing import Arrays, links_of, queue_at, slot_time
from learners.load.stations import learn_traffic, move_prices
from learners.saved import Saved

FEWEST = 20
"""Slot times and links are revised after at least this many requests."""
KINDS = 64
"""With more types than this, neighbours in the list share a correction of their times."""
SPREAD, SHARED_SPREAD, OWN_SPREAD = 0.3, 0.5, 0.35
"""An advertised time may be off by the first share of itself. All may be off together by the second
share of the median time, as when content is fetched, and each alone by the third."""
FORGETTING = 0.002
"""The share of that uncertainty which returns at each revision, since times can change."""
HARM = 0.5
"""The reward that a drop is taken to lose."""
IN_TIME = 0.7
"""A request that ends within about this share of its time to live is taken not to have expired."""
BY_CHANCE = 3
"""This many of the latest requests may be on their way back where there is no queue."""
STANDING = 0.05
"""The share of the time to live by which replies must be late to show a link's queue."""
CREEP, PROBE = 0.02, 0.1
"""A revision that finds no queue raises a link's speed by the first share if it was fully used,
and by the second if its queue is not CONFIRMED."""
BACK_OFF = 0.75
"""Multiplies a link's speed when its queue is longer than was predicted."""

# `signs` has a row for each EEP.
(
    ENDED,  # How many of its requests have ended.
    LATEST,  # The highest SERIAL among those.
    LATEST_IN_TIME,  # The same, among those that ended in time.
    LATEST_BYTES,  # Its links have carried the bytes of all requests up to that one.
    LEAST_DELAY,  # What its replies take with no queue, beyond what is advertised.
    ENDED_TIME,  # The slot time of those that have ended since the last revision.
    WAS_SENT,  # At the last revision: how many it had been sent.
    WAS_BACKLOGGED,  # Whether requests were waiting for a slot.
    WAS_DELAYED,  # Whether replies were waiting for its links.
    CONFIRMED,  # Whether they have done so at two revisions in a row.
    WAS_CARRIED,  # LATEST_BYTES.
    CARRYING_TIME,  # The seconds since that last changed.
) = range(12)
SIGN_COLUMNS = 12


class Inference(Saved):
    """Corrects a `LoadModel`'s slot times and links, and moves its prices by predicted drops."""

    saved = ("corrections", "covariance", "usual_rate")

    def __init__(self, problem: Problem, model: Arrays) -> None:
        stations, choices = model[0], model[2]
        names = [file.proxylet or file.name for file in problem.metafiles] or [""] * len(choices)
        places = {name: place for place, name in enumerate(dict.fromkeys(names))}
        n_kinds = min(len(places), KINDS)
        kinds = np.array([places[name] for name in names], np.intp) * n_kinds // len(places)
        advertised = choices[:, t.TIME].copy()
        times = np.bincount(kinds, advertised) / np.bincount(kinds)
        prior = SPREAD**2 * (np.outer(times, times) + np.diag(times**2))
        # A wider prior for each type lets noise reorder the quick ones, and the price then errs.
        usual = np.median(times) or times.mean()
        prior += usual**2 * (SHARED_SPREAD**2 + OWN_SPREAD**2 * np.eye(n_kinds))
        self.corrections, self.covariance = np.zeros(n_kinds), prior.copy()
        """What to add to the advertised times, and the covariance of that estimate."""
        signs = np.zeros((len(stations) // 2 - 1, SIGN_COLUMNS))
        signs[:, LEAST_DELAY] = math.inf
        self._seen = signs, np.zeros((len(signs), n_kinds)), kinds
        self._filter = advertised, prior, self.corrections, self.covariance
        self._revised_at = self._time = self._sent = 0.0
        self.usual_rate, self._in_batches = 0.0, problem.decide_every >= FEWEST
        """Requests a second, over about ten revisions."""
        self.due = False
        """Whether `revise` should be given the next loads."""
        self.waits = np.zeros(0)
        """Each wait of the last feedback, as a share of the time to live. NaN if it had no EEP."""
        self.surge = 0.0
        """The share of the latest requests that the run's mean rate does not explain."""

    def update(self, model: Arrays, feedback: Feedback) -> Floats:
        """Count the requests that have ended, and return each one's predicted risk of a drop."""
        time, sent = float(feedback.time), model[5].item(t.SENT)
        risks, self.waits = _count(model, *self._seen, time, feedback.ids, feedback.types)
        if (n := sent - self._sent) >= FEWEST and time > self._time:
            usual = (time - self._time) * sent / time
            # Chance explains two standard deviations of a Poisson count.
            self.surge = max(1 - (1 + 2 / math.sqrt(n)) * usual / n, 0.0)
            rate = n / (time - self._time)
            self.usual_rate += (rate - self.usual_rate) * (0.1 if self.usual_rate else 1)
            if self._in_batches:
                # A burst is seen a batch late, so a quiet spell must keep room for it.
                model[4][t.GAP] = min(model[4].item(t.GAP), 1 / self.usual_rate)
            self._time, self._sent, self.due = time, sent, True
        return risks

    def revise(self, model: Arrays, loads: Indices) -> None:
        """Learn from the first loads after a feedback."""
        _revise(model, *self._seen, *self._filter, loads, self._time - self._revised_at)
        self._revised_at, self.due = self._time, False


@inner
def _surprise(model: Arrays, own: Floats, eep: int, gap: float) -> float:
    """The risk that is shown by more of an EEP's requests being under way than was predicted."""
    stations, queues = model[0], model[1]
    links = links_of(stations, eep)
    extra = queues[eep, t.SO_FAR] - own[ENDED] - queue_at(model, eep)[0] - BY_CHANCE
    delay = extra * gap - queues[links, t.TRANSIT]
    return float(min(max(delay * stations[eep, t.URGENCY], 0.0), 1.0) ** 3)


@entry
def _count(
    model: Arrays,
    signs: Floats,
    counts: Floats,
    kinds: Indices,
    time: float,
    ids: NDArray[np.int64],
    types: Indices,
) -> tuple[Floats, Floats]:
    """Add ended requests to `signs`, and to `counts`, which is EEPs × kinds. Move the prices."""
    stations, queues, choices, _, shared, clock, sent = model
    totals = np.zeros((len(stations), t.TOTAL_COLUMNS))
    risks, waits, forgotten = np.zeros(len(ids)), np.zeros(len(ids)), 0
    n, elapsed = learn_traffic(model, totals, time, ids, risks[:0])
    gap = elapsed / n if n >= FEWEST else shared[t.GAP]
    for row in range(len(ids)):
        request, choice = sent[ids[row] % len(sent)], types[row]
        if request[t.ID] != ids[row]:
            forgotten += 1
            continue
        risks[row], eep, size = request[t.RISK], int(request[t.EEP]), request[t.SENT_SIZE]
        if eep >= len(signs):
            waits[row] = math.nan
            continue
        own, links = signs[eep], links_of(stations, eep)
        wait = request[t.LINK_WAIT] + request[t.SLOT_WAIT]
        waits[row] = min(wait * request[t.SENT_URGENCY], 1.0)
        on_links = request[t.LINK_WAIT] / max(wait, 1e-12)
        totals[eep, t.HARM] += HARM * risks[row] * (1 - on_links)
        totals[links, t.HARM] += HARM * risks[row] * on_links
        totals[links, t.BUSY] += size * choices[choice, t.LINK_BYTES] / stations[links, t.SPEED]
        own[ENDED] += 1
        own[ENDED_TIME] += slot_time(choices, choice, size) / stations[eep, t.SPEED]
        counts[eep, kinds[choice]] += 1
        age = (clock[t.SENT] - ids[row]) * gap
        own[LATEST] = max(own[LATEST], request[t.SERIAL])
        if request[t.SERIAL] > own[LATEST_IN_TIME] and age * request[t.SENT_URGENCY] < IN_TIME:
            own[LATEST_IN_TIME], own[LATEST_BYTES] = request[t.SERIAL], request[t.BYTES_SO_FAR]
    # Those that `sent` had no room for must not seem to be under way for ever.
    for eep in range(len(signs) if forgotten else 0):
        signs[eep, ENDED] += forgotten * queues[eep, t.SO_FAR] / max(clock[t.SENT], 1.0)
    for row in range(len(ids)):
        request = sent[ids[row] % len(sent)]
        eep = int(request[t.EEP])
        if request[t.ID] == ids[row] and eep < len(signs):
            risks[row] = max(risks[row], _surprise(model, signs[eep], eep, gap))
    move_prices(model, totals, n)
    return risks, waits


@inner
def _hold_up(model: Arrays, eep: int, latest: float, delay: float) -> None:
    """Put a `delay` that was not predicted in the notes on an EEP's requests after the `latest`."""
    sent, count = model[6], int(model[5][t.SENT])
    for id in range(count - 1, max(count - len(sent), 0) - 1, -1):
        request = sent[id % len(sent)]
        if request[t.EEP] == eep:
            if request[t.SERIAL] <= latest:
                return
            request[t.LINK_WAIT] = max(request[t.LINK_WAIT], delay)
            request[t.RISK] = max(request[t.RISK], min(delay * request[t.SENT_URGENCY], 1.0))


@inner
def _revise_links(model: Arrays, own: Floats, eep: int, load: float, elapsed: float) -> None:
    """Look for a queue of replies, and estimate the rate at which it is served, much as TCP does.

    Such a queue holds up every reply, so it shows as a run of the latest requests that have left
    the EEP and have not ended.
    """
    stations, queues, clock = model[0], model[1], model[5]
    links, sent = links_of(stations, eep), queues[eep, t.SO_FAR]
    station, queue = stations[links], queues[links]
    own[CARRYING_TIME] += elapsed
    if sent == own[WAS_SENT] or not queue[t.SO_FAR]:
        return
    gap, life = elapsed / (sent - own[WAS_SENT]), 1 / max(station[t.URGENCY], 1e-9)
    # Expiries hide how long a queue is. But slow replies expire too, so first make sure of one.
    latest = max(own[LATEST_IN_TIME], own[ENDED]) if own[CONFIRMED] else own[LATEST]
    held_up = sent - latest - load - BY_CHANCE
    delay = max(held_up * gap - queue[t.TRANSIT], 0.0)
    own[LEAST_DELAY] = min(own[LEAST_DELAY] + 0.002 * life, delay, 0.1 * life)
    delay -= own[LEAST_DELAY]
    rate = (own[LATEST_BYTES] - own[WAS_CARRIED]) / own[CARRYING_TIME]
    speed, known = station[t.SPEED], station[t.SPEED] < math.inf
    noticed = STANDING * life
    if own[CONFIRMED] and queue[t.TRANSIT]:
        # A reply that is late by part of its own sending time already gets less bandwidth.
        noticed = min(noticed, queue[t.TRANSIT] / 4)
    delayed, wait = delay > noticed, queue_at(model, links)[1]
    if not delayed:
        # A link that has had little to carry has shown nothing of its speed.
        growth = CREEP * min(rate / speed, 1.0) ** 4 if own[CONFIRMED] else PROBE
        speed = min(max(speed * (1 + growth), rate), 1e15) if known else speed
    elif not known:
        # If none came back in time, the queue is longer than the delay can show.
        offered = (queue[t.SO_FAR] - own[WAS_CARRIED]) / (own[CARRYING_TIME] + delay)
        speed = rate or BACK_OFF * offered
    elif own[WAS_DELAYED] and rate:
        speed += (rate - speed) / 2
    elif delay > wait:
        speed = max(BACK_OFF * speed, min(rate, speed))
    if delayed and delay > wait:
        _hold_up(model, eep, own[LATEST_IN_TIME], delay)
    if 0 < speed < math.inf:
        if rate:
            wait = min(wait, (sent - own[LATEST_IN_TIME] + 1) * gap)
        station[t.SPEED], queue[t.QUEUED_TIME] = speed, queue[t.SO_FAR] / sent / speed
        queue[t.LOAD], queue[t.AS_OF] = max(wait, delay) / queue[t.QUEUED_TIME], clock[t.SENT]
    if rate:
        own[WAS_CARRIED], own[CARRYING_TIME] = own[LATEST_BYTES], 0.0
    own[CONFIRMED] = own[CONFIRMED] or (delayed and own[WAS_DELAYED])
    own[WAS_SENT], own[WAS_DELAYED] = sent, delayed


@entry
def _correct(h: Floats, error: float, noise: float, mean: Floats, covariance: Floats) -> None:
    """One step of a Kalman filter: h · (the truth − `mean`) was seen to be `error`."""
    n = len(h)
    spread, variance = np.zeros(n), noise
    for i in range(n):
        for j in range(n):
            spread[i] += covariance[i, j] * h[j]
        variance += h[i] * spread[i]
    for i in range(n):
        mean[i] += spread[i] * error / variance
        for j in range(n):
            covariance[i, j] -= spread[i] * spread[j] / variance


@entry
def _revise(
    model: Arrays,
    signs: Floats,
    counts: Floats,
    kinds: Indices,
    advertised: Floats,
    prior: Floats,
    corrections: Floats,
    covariance: Floats,
    loads: Indices,
    elapsed: float,
) -> None:
    """Learn from the last `elapsed` seconds and from the present `loads`, and begin new sums.

    By the utilisation law, the share of slots that were busy is the slot time of the requests
    that ended ÷ the slot time on offer. That is one equation in the types' execution times.
    """
    stations, queues, choices, _, _, clock, _ = model
    for i in range(len(prior)):
        for j in range(len(prior)):
            covariance[i, j] += FORGETTING * (prior[i, j] - covariance[i, j])
    for eep in range(min(len(signs), len(loads))):
        own, queue, h, slots = signs[eep], queues[eep], counts[eep], stations[eep, t.SLOTS]
        # An old report leaves out those sent since, which are not to be taken for replies.
        load = max(loads[eep], queue_at(model, eep)[0] if clock[t.REPORT_INTERVAL] else 0.0)
        _revise_links(model, own, eep, load, elapsed)
        # A request that ends while many before it still wait for a slot was rejected.
        overtaken = queue[t.SO_FAR] - own[LATEST_IN_TIME] < (loads[eep] - slots) / 4
        if overtaken and not clock[t.REPORT_INTERVAL]:
            stations[eep, t.BOUNDED] = 1
        backlog, readings, n = loads[eep] / slots, max(queue[t.READINGS], 1.0), 0.0
        busy = (queue[t.READ_USE] * (1 - 1 / readings) + min(backlog, 1.0)) / readings
        expected = own[ENDED_TIME] / (slots * elapsed)
        for kind in range(len(h)):
            n += h[kind]
            h[kind] /= stations[eep, t.SPEED] * slots * elapsed
        # Dropped requests end too, so an EEP that is full as expected confirms nothing.
        if n and min(expected, busy) < 1:
            noise = 0.01 + 0.3 * expected**2 / n
            if backlog <= 1 or not own[WAS_BACKLOGGED]:
                noise += 0.2 / slots / min(readings, 10.0)
            _correct(h, busy - min(expected, 1.0), noise, corrections, covariance)
        for kind in range(len(h)):
            h[kind] = 0.0
        own[WAS_BACKLOGGED], own[ENDED_TIME] = backlog > 1, 0.0
        queue[t.READINGS] = queue[t.READ_USE] = 0.0
    for choice in range(len(choices)):
        time = advertised[choice]
        choices[choice, t.TIME] = max(time + corrections[kinds[choice]], 0.3 * time)
