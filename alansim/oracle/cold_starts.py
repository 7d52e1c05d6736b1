"""Which types would start cold at an EEP, and what later requests would gain if one did."""

import itertools
import math
from collections import Counter, deque
from typing import NamedTuple

import numpy as np

from alansim.analysis.offered_load import compute_erlang_b
from alansim.model.services import Catalogue
from alansim.network.eep import Eep
from learners.arrays import Floats

_REMEMBERED = 4096
_HORIZON = 50
"""A cold start is worth what this many requests gain from it."""


class Cold(NamedTuple):
    """A cold start that a request may meet."""

    chance: float
    seconds: float
    share: float
    """Of the time that fetching the code and starting an instance would take together."""


class Sample(NamedTuple):
    """The latest requests × types, on a warm EEP with no wait."""

    scores: Floats
    losses: Floats
    """The reward lost by fetching the code and starting an instance."""
    loads: Floats
    """The slot time ÷ the gap between arrivals."""
    price: float
    """Of a second in a slot."""
    gap: float


class Warmth:
    """An EEP's code and instances, as the next request to get a slot would find them.

    They are read at each offer. The requests at the EEP are taken to be the last that were sent.
    """

    def __init__(self, eep: Eep, catalogue: Catalogue) -> None:
        own = catalogue.scenario.layout.eeps[eep.name]
        services = catalogue.service_indices_by_hardware[eep.hardware]
        self._eep, self._fetches = eep, bool(catalogue.scenario.layout.proxylet_server)
        self._start_ups: list[float] = np.nan_to_num(catalogue["start_up"][services]).tolist()
        self._code_sizes: list[float] = catalogue["code_size"][services].tolist()
        self._room = math.inf if own.cache is None else own.cache
        self._keep_alive = math.inf if own.keep_alive is None else own.keep_alive
        self.sent: deque[int] = deque(maxlen=_REMEMBERED)
        self._state: object = None
        """The sample, instances and code for which `_scores` and `_values` hold."""
        self._values: dict[tuple[int, int, int], float] = {}
        self.offer = -1

    def read(self, now: float) -> None:
        """Take up the present state."""
        eep, self._offered = self._eep, now
        self._now, self._idle = now, eep.instances.list_idle()
        latest = itertools.islice(reversed(self.sent), eep.scheduler.get_load())
        self._present = deque(reversed(list(latest)))
        self._cache = dict(eep.cache)
        for proxylet in self._present if self._fetches else ():
            self._install(proxylet)

    def drain(self, elapsed: float, count: float) -> None:
        """Go forward to this long after the offer, when `count` requests are left."""
        self._now, present = self._offered + elapsed, self._present
        while len(present) > count + 0.5:
            proxylet = present.popleft()
            if len(present) < self._eep.slots and self._start_ups[proxylet]:
                self._idle.append((proxylet, self._now))
        while self._idle and self._idle[0][1] + self._keep_alive <= self._now:
            del self._idle[0]

    def add(self, proxylet: int) -> None:
        """Suppose that a request for this type comes now."""
        if self._start_ups[proxylet] and len(self._present) < self._eep.slots:
            if (place := self._warm(proxylet)) is not None:
                del self._idle[place]
            elif self._ousted() is not None:
                del self._idle[0]
        self._present.append(proxylet)
        self._install(proxylet)

    def cold(self, proxylet: int, load: float = 0.0) -> Cold | None:
        """What a request for this type would meet, or None if it would start warm.

        `load` is the mean number of slots that would be busy if all requests were like it.
        """
        fetch, start_up, chance = 0.0, self._start_ups[proxylet], 1.0
        if path := self._eep.code_path:
            fetch = 2 * path.delay + sum(self._code_sizes[proxylet] / h.rate for h in path.hops)
        seconds = 0.0 if proxylet in self._cache else fetch
        if start_up and len(self._present) >= (slots := self._eep.slots):
            # It gets whichever instance falls free.
            chance -= sum(own == proxylet for own in self._last(slots)) / slots
        elif start_up and (place := self._warm(proxylet)) is not None:
            chance = self._unseen(proxylet, place, load) if self._now > self._offered else 0.0
        if seconds:
            seconds, chance = seconds + chance * start_up, 1.0
        else:
            seconds = start_up
        return Cold(chance, seconds, seconds / (fetch + start_up)) if seconds * chance else None

    def _unseen(self, proxylet: int, place: int, load: float) -> float:
        """The chance of a cold start all the same, since requests do not come evenly."""
        idle = self._now - max(self._idle[place][1], self._offered)
        expired = math.exp(-self._keep_alive / idle) if idle > 0 else 0.0
        instances = self._instances()
        if (total := instances.total()) < self._eep.slots:  # Types do not compete for room.
            load *= instances[proxylet] / total
        return max(expired, compute_erlang_b(load, instances[proxylet]))

    def gain(self, proxylet: int, loss: float, sample: Sample) -> float:
        """What later requests gain from a cold start that costs `loss`, net of what it displaces.

        It is at most `loss` either way, since another cold start would undo it.
        """
        instances = self._instances()
        if (state := (id(sample), frozenset(instances), frozenset(self._cache))) != self._state:
            self._state, self._sample, self._values = state, sample, {}
            colds = [None if instances[t] else self.cold(t) for t in range(len(self._start_ups))]
            seconds, shares = np.array([cold[1:] if cold else (0, 0) for cold in colds]).T
            self._scores = sample.scores - sample.losses * shares - sample.price * seconds

        def value(own: int, others: int) -> float:
            if (key := (proxylet, own, others)) not in self._values:
                scores = self._scores.copy()
                scores[:, proxylet] = sample.scores[:, proxylet]
                self._values[key] = self._value(own, others, scores, loss)
            return self._values[key]

        cached = proxylet in self._cache or not self._fetches
        gain = value(proxylet, instances[proxylet] if cached else 0)
        evicted = next(iter(self._cache), None) if len(self._cache) >= self._room else None
        if not cached and evicted is not None:
            gain -= value(evicted, 0)
        elif self._start_ups[proxylet] and (ousted := self._ousted()) is not None:
            gain -= value(ousted, instances[ousted] - 1)
        return max(-loss, min(gain, loss))

    def _value(self, own: int, others: int, scores: Floats, loss: float) -> float:
        """Of having a type's code, or an instance of it beside some `others`."""
        wanted = scores.argmax(axis=1) == own
        if not wanted.any():
            return 0.0
        second = np.delete(scores[wanted], own, axis=1).max(axis=1, initial=-np.inf)
        advantage = np.minimum(scores[wanted, own] - second, loss).mean()
        share = wanted.mean()
        if not self._start_ups[own]:
            return float(advantage * share * _HORIZON)
        load = self._sample.loads[wanted, own].sum() / len(scores)
        share *= compute_erlang_b(load, others) - compute_erlang_b(load, others + 1)
        # Each use keeps the instance alive, so this many are expected before it ends.
        uses = math.expm1(min(share * self._keep_alive / self._sample.gap, 20)) if share > 0 else 0
        return float(advantage * min(share * _HORIZON, uses))

    def _instances(self) -> Counter[int]:
        """By type, busy or idle."""
        return Counter([*self._last(self._eep.slots), *(own for own, _ in self._idle)])

    def _last(self, count: int) -> list[int]:
        return list(itertools.islice(reversed(self._present), count))

    def _warm(self, proxylet: int) -> int | None:
        """The place of the idle instance that a request would take."""
        places = range(len(self._idle) - 1, -1, -1)
        return next((place for place in places if self._idle[place][0] == proxylet), None)

    def _ousted(self) -> int | None:
        """The type whose instance would make room for a new one."""
        slots = self._eep.slots
        if len(self._present) >= slots:
            return self._present[-slots]
        starting = sum(bool(self._start_ups[own]) for own in self._present)
        return self._idle[0][0] if self._idle and len(self._idle) + starting >= slots else None

    def _install(self, proxylet: int) -> None:
        self._cache[proxylet] = self._cache.pop(proxylet, None)
        if len(self._cache) > self._room:
            del self._cache[next(iter(self._cache))]
