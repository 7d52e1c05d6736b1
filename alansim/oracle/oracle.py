"""The oracle of one run: the idle network's choices, until requests begin to queue.

Pricing is slower than the idle rule, so it starts only when one of these holds:

- An EEP is full, or a request's EEP has a load of twice its slots.
- The mean wait exceeds `_NOTICEABLE` of the time to live, or one interarrival time.
- Recurring cold starts cost more than `_NOTICEABLE_LOSS`.
- A load-aware rule diverts a request to an EEP with other hardware, price or power.
"""

import bisect
from collections.abc import Callable, Iterator

import numpy as np

from alansim.clock import Clock
from alansim.model.rewards import Criteria
from alansim.network.network import Network
from alansim.network.phase import Phase
from alansim.oracle.forecast import ROWS, Forecast, eep_kinds, forecasts
from alansim.oracle.pricing import Prices, Pricing, Traffic
from alansim.workload.source import RequestBatch
from learners.arrays import Flags, Floats, Indices

_RECENT = 32
"""The traffic is judged from this many requests, or from a whole offer if that has more."""
_LOOK_EVERY = 16
_NOTICEABLE = 0.01
"""A mean wait of this share of the time to live."""
_NOTICEABLE_LOSS = 0.005
"""In mean reward, to cold starts."""
_CALM = 500
"""After this many requests in which no price has mattered, the network counts as idle again."""


class Oracle:
    """Call `prepare` for each batch, `choose` at an offer, and `issued` after it.

    It reads the network, the fields of the requests on offer, and past arrival times. `prices`
    gives those in force at a request, or else the preferences of `best-fixed`. Runs on one seed
    may keep their forecasts in `shared`.
    """

    def __init__(
        self,
        network: Network,
        criteria: Criteria,
        clock: Clock,
        prices: Callable[[int], Prices | Floats],
        shared: dict[int, Forecast] | None,
    ) -> None:
        self._network, self._criteria, self._clock = network, criteria, clock
        self._prices, self._shared = prices, shared
        self._pricing = Pricing(network)
        self._kinds = kinds if any(kinds := eep_kinds(network.router)) else []
        self._hops = [hop for hop in network.router.tables.graph.hops.values() if hop.is_limited]
        self._look_every = max(_LOOK_EVERY, (len(self._hops) + len(network.eeps)) // 4)
        self._looked = 0
        self._waited = 0.0
        self._cold_starts, self._counts_cold = 0, False
        self._priced_until = 0
        self._past = np.zeros((0, 3))
        self._priced: tuple[slice, Indices] | None = None

    def prepare(self, batch: RequestBatch, available: Flags) -> None:
        """Take the next requests."""
        self._first_id, known = batch.first_id, {} if self._shared is None else self._shared
        made = list(forecasts(batch, available, self._network, self._criteria, self._clock, known))
        # A shared forecast's own phase belongs to another run's network.
        router = self._network.router
        self._forecasts = [(each, Phase(router, each.phase.conditions)) for each in made]
        self._starts = [each.requests.first_id - batch.first_id for each in made]
        self._available, self._epochs = available, batch.epochs
        self._cold_losses: dict[Forecast, float] = {}
        self.expected: Floats = np.concatenate([each.idle for each, _ in self._forecasts])
        """Requests × choices, on an idle network."""
        self._idle_choices: Indices = np.where(available, self.expected, -1.0).argmax(axis=1)
        self.expected.flags.writeable = self._idle_choices.flags.writeable = False
        lives = batch.values["time_to_live"]
        urgency = 1 / np.where(lives > 0, lives, np.inf)
        fresh = np.stack([batch.arrivals, urgency, batch.values["size"]], axis=1)
        self._offset = len(kept := self._past[-ROWS:])
        self._past = np.concatenate([kept, fresh])
        self._totals = np.concatenate([np.zeros((1, 2)), self._past[:, 1:].cumsum(axis=0)])

    def choose(self, rows: slice, eeps: Indices) -> Indices:
        """For these rows of the batch, which are on offer and whose choices lead to these EEPs."""
        first, idle = self._first_id + rows.start, self._idle_choices[rows]
        self._priced = None
        if eeps.shape[1] == 1:
            return idle
        if (count := first - self._looked) >= self._look_every:
            self._looked = first
            if self._queues_matter(count, rows) | self._cold_starts_matter(count, rows):
                self._priced_until = first + _CALM
        eep = eeps.item(usual := idle.item(0))
        if self._crowded(eep) or (self._kinds and self._diverted(rows, usual, eep)):
            self._priced_until = first + _CALM
        if first >= self._priced_until or not (traffic := self._traffic(rows)):
            return idle
        if not isinstance(prices := self._prices(first), Prices):
            self._priced_until = first + max(_CALM, 2 * len(idle))
            preferences = prices[self._criteria.get_active_index(self._epochs.item(rows.start))]
            fixed: Indices = np.where(self._available[rows], preferences, -1).argmax(axis=1)
            return fixed
        pricing, now = self._pricing, self._past.item(self._offset + rows.start, 0)
        pricing.begin(now, prices, traffic, len(idle) > 1)
        choices = [pricing.choose(*place, own) for place, own in zip(self._places(rows), eeps)]  # noqa: B905
        if choices != idle.tolist():
            self._priced_until = first + max(_CALM, 2 * len(idle))
        self._priced = rows, eeps
        return np.array(choices)

    def issued(self, choices: list[int]) -> None:
        """Take note of what was really chosen for the last offer."""
        if self._priced:
            rows, eeps = self._priced
            for i, (forecast, _, row) in enumerate(self._places(rows)):
                choice = choices[i]
                self._pricing.sent(forecast, row, choice, eeps.item(i, choice))
            self._priced = None

    def _places(self, rows: slice) -> Iterator[tuple[Forecast, Phase, int]]:
        for row in range(rows.start, rows.stop):
            which = bisect.bisect_right(self._starts, row) - 1
            yield *self._forecasts[which], row - self._starts[which]

    def _traffic(self, rows: slice) -> Traffic | None:
        """Of the requests up to the first on offer. None if they all came at once."""
        last = self._offset + rows.start
        count = min(last, max(_RECENT, rows.stop - rows.start))
        past, totals = self._past, self._totals
        now = past.item(last, 0)
        if past.item(last - count, 0) == now:  # A log may give times only to the second.
            count = last + 1 - int(past[:last, 0].searchsorted(now))
            if count > last:
                return None
        span = now - past.item(last - count, 0)
        urgency = totals.item(last, 0) - totals.item(last - count, 0)
        size = totals.item(last, 1) - totals.item(last - count, 1)
        return Traffic(span / count, urgency / count, size / count)

    def _crowded(self, index: int) -> bool:
        """Whether a request waits for each of this EEP's slots, as at the start of a burst."""
        eep = self._network.eeps[index]
        return eep.load >= 2 * eep.slots

    def _diverted(self, rows: slice, choice: int, eep: int) -> bool:
        """Whether a rule that reads the load sends the first request to another kind of EEP."""
        forecast, phase, row = next(self._places(rows))
        route = choice % len(rules := phase.router.rules)
        nearest = phase.default_eeps.item(forecast.requests.clients.item(row), route)
        return rules[route].spread == "capacity" and self._kinds[eep] != self._kinds[nearest]

    def _queues_matter(self, count: int, rows: slice) -> bool:
        """Whether the last `count` requests have waited noticeably, or some are turned away."""
        now, eeps = self._past.item(self._offset + rows.start, 0), self._network.eeps
        waited = sum([eep.get_queue_time(now) for eep in eeps])
        waited += sum([hop.queueing_delay for hop in self._hops])
        mean_wait, self._waited = (waited - self._waited) / count, waited
        if any(eep.scheduler.is_full() for eep in eeps):
            return True
        if mean_wait <= self._clock.tolerance or not (traffic := self._traffic(rows)):
            return False
        return mean_wait * traffic.urgency > _NOTICEABLE or mean_wait > traffic.gap

    def _cold_starts_matter(self, count: int, rows: slice) -> bool:
        """Whether they have cost the last `count` requests noticeably. Each type is allowed one."""
        catalogue = self._network.router.catalogue
        allowed = len(catalogue.scenario.types)
        total = sum(
            [e.cold_starts - allowed for e in self._network.eeps if e.cold_starts > allowed]
        )
        new, self._cold_starts = total - self._cold_starts, total
        if new <= 1:
            return False
        forecast, _, row = next(self._places(rows))
        if forecast not in self._cold_losses:
            self._cold_losses[forecast] = forecast.cold_loss(slice(max(row - _RECENT, 0), row + 1))
        if new / count * self._cold_losses[forecast] <= _NOTICEABLE_LOSS:
            return False
        if not self._counts_cold:
            self._counts_cold = True
            self._pricing.count_cold_starts(catalogue)
        return True
