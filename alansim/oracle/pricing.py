"""The choice with the best expected reward after its wait, less a charge for the capacity used.

    price = (base ÷ gap + backlog × n × urgency) ÷ slots

A link counts as one slot. `gap` is the recent mean interarrival time, so prices rise in a surge.
`n` counts the requests at the link, or those that will be at the EEP when this one arrives, and
is scaled down while slots are free. `urgency` adds the reciprocals of the time to live, of the
time in which a full queue's requests arrive, and of `_PATIENCE` gaps.

Requests that are offered together are taken to arrive one gap apart, and each choice is added to
the queues that the next request sees.
"""

import functools
import math
from typing import NamedTuple

from alansim.model.services import Catalogue
from alansim.network.network import Network
from alansim.network.paths import NetworkPath, RoutingTable
from alansim.network.phase import Phase
from alansim.oracle.cold_starts import Sample, Warmth
from alansim.oracle.forecast import LEVELS, Forecast, Tables, eep_kinds
from alansim.oracle.queues import LinkQueue, Queue, SlotQueue
from learners.arrays import Indices

_PATIENCE = 200
"""In gaps between arrivals. A backlog of this length counts as long even without a deadline."""
_ROOMY = 20
"""A link that could carry all the traffic this many times over is left out."""
_CACHED_PATHS = 100_000
_MOST_WEIGHED = 5
"""For one request, only this many cold starts are credited with what later requests gain."""
_SAMPLE, _RESAMPLE = 256, 32
"""A cold start is judged by this many of the latest requests, which are renewed this often."""


class Prices(NamedTuple):
    """The oracle's constants.

    A choice that keeps a whole EEP or link busy for t seconds is charged
    t × (base ÷ the gap between arrivals + backlog × the requests there ÷ their patience).
    At an EEP, that is multiplied by `eeps`.
    """

    base: float
    backlog: float
    eeps: float = 1.0


class Traffic(NamedTuple):
    """What the latest requests were like."""

    gap: float
    """Seconds between arrivals."""
    urgency: float
    """The mean of 1 ÷ time to live."""
    size: float


class Pricing:
    """Call `begin` at each offer, and then `choose` for its requests in order."""

    def __init__(self, network: Network) -> None:
        catalogue, rules = network.router.catalogue, network.router.rules
        self._scenario, self._n_routes = catalogue.scenario, len(rules)
        self._most_bytes = max(1.0, float(catalogue["output_ratio"].max()))
        self._slots = [SlotQueue(eep) for eep in network.eeps]
        self._kinds = eep_kinds(network.router)
        self._link = functools.cache(LinkQueue)
        self._balanced = [rule.dynamic and rule.spread == "capacity" for rule in rules]
        self._links = functools.lru_cache(_CACHED_PATHS)(self._find_links)
        self._offer = 0
        self._warmth: list[Warmth] = []
        self._samples: dict[tuple[int, int], tuple[int, Sample]] = {}

    def count_cold_starts(self, catalogue: Catalogue) -> None:
        """From now on, allow for them."""
        self._warmth = [Warmth(queue.eep, catalogue) for queue in self._slots]

    def begin(self, now: float, prices: Prices, traffic: Traffic, together: bool) -> None:
        """Start an offer, of several requests if `together`."""
        self._offer += 1
        self._now, self._gap, self._together, self._elapsed = now, traffic.gap, together, 0.0
        self._base, self._backlog = prices.base / traffic.gap, prices.backlog
        self._at_eeps = prices.eeps
        self._urgency = traffic.urgency + 1 / (_PATIENCE * traffic.gap)
        self._roomy = _ROOMY * self._most_bytes * traffic.size / traffic.gap

    def choose(self, forecast: Forecast, phase: Phase, row: int, eeps: Indices) -> int:
        """For one of the forecast's requests, whose choices would now lead to these EEPs."""
        table, n_routes, first = phase.table, self._n_routes, row * len(eeps)
        ways: dict[int, Way] = {}
        self._weighed = 0
        best, best_score, best_use = -1, -math.inf, None
        for kind, tables in enumerate(every := forecast.tables):
            rewards, (n_available, client, size) = tables.rewards, tables.rows[row]
            for choice in tables.ranked[first : first + n_available]:
                cell = first + choice
                if rewards[cell * LEVELS] <= best_score:
                    break
                if (eep := eeps.item(choice)) < 0:
                    continue
                if self._together and self._balanced[choice % n_routes]:
                    eep = -1
                if (way := ways.get(eep)) is None:
                    way = ways[eep] = self._way(table, eep, client, size)
                queue, wait, slot_price, reply_price, content_price, _, _ = way
                if kind != self._kinds[queue.eep.index]:
                    continue
                slot_time = tables.slot_times[cell]
                if queue.eep.index != (usual := tables.eeps[cell]):
                    scaled = slot_time * self._slots[usual].eep.speed / queue.eep.speed
                    delays = table.client_delays
                    further = delays.item(queue.eep.index, client) - delays.item(usual, client)
                    wait, slot_time = max(0.0, wait + scaled - slot_time + 2 * further), scaled
                if queue.count >= queue.room:
                    reward = 0.0
                elif eep < 0 and len(every) > 1:
                    reward = self._anywhere(every, cell, wait)
                else:
                    reward = tables.reward(cell, wait)
                reply = tables.replies[cell]
                score = reward - slot_price * slot_time - reply_price * reply - content_price
                if self._warmth and score > best_score:
                    lost, starting = self._cold_start(forecast, tables, cell, way, wait, reward)
                    score, slot_time = score - lost, slot_time + starting
                if score > best_score:
                    best, best_score, best_use = choice, score, (way, slot_time, reply)
        if self._together:
            if best_use:
                _add(*best_use, size)
                if self._warmth:
                    self._warmth[best_use[0].queue.eep.index].add(best // n_routes)
            self._elapsed += self._gap
        return best if best_use else tables.ranked[first]

    def sent(self, forecast: Forecast, row: int, choice: int, eep: int) -> None:
        """Note the choice that was really made, which under labels is the learner's."""
        if eep >= 0:
            queue = self._slots[eep]
            tables = forecast.tables[self._kinds[eep]]
            cell = row * forecast.idle.shape[1] + choice
            speed = self._slots[tables.eeps[cell]].eep.speed / queue.eep.speed
            queue.sent.append(queue.sent[-1] + tables.slot_times[cell] * speed)
            if self._warmth:
                self._warmth[eep].sent.append(choice // self._n_routes)

    def _anywhere(self, every: list[Tables], cell: int, wait: float) -> float:
        """The reward if a rule will spread the requests in proportion to the EEPs' capacities."""
        capacities = [queue.eep.slots * queue.eep.speed for queue in self._slots]
        rewards = [tables.reward(cell, wait) for tables in every]
        total = sum(rewards[kind] * own for kind, own in zip(self._kinds, capacities, strict=True))
        return total / sum(capacities)

    def _cold_start(
        self, forecast: Forecast, tables: Tables, cell: int, way: Way, wait: float, reward: float
    ) -> tuple[float, float]:
        """What starting cold takes from a choice's score, and what it adds to its slot time."""
        (row, choice), eep = divmod(cell, forecast.idle.shape[1]), way.queue.eep.index
        (proxylet, route), warmth = divmod(choice, self._n_routes), self._warmth[eep]
        if warmth.offer != self._offer:
            warmth.offer = self._offer
            warmth.read(self._now)
        warmth.drain(self._elapsed, way.queue.count)
        if not (cold := warmth.cold(proxylet, tables.slot_times[cell] / self._gap)):
            return 0.0, 0.0
        late = reward - tables.reward(cell, wait + cold.seconds)
        loss = max(late, min(cold.share * forecast.cold_losses.item(cell), reward), 0.0)
        loss += way.slot_price * cold.seconds
        if row >= _RESAMPLE // 2 and cold.chance > 0.5 and self._weighed < _MOST_WEIGHED:
            self._weighed += 1
            now = forecast.requests.first_id + row
            if now >= self._samples.get((eep, route), (0,))[0]:
                latest = slice(max(row - _SAMPLE, 0), row), slice(route, None, self._n_routes)
                rewards, times = (array[latest] for array in tables.arrays)
                scores, losses = rewards - way.slot_price * times, forecast.cold_losses[latest]
                sample = Sample(scores, losses, times / self._gap, way.slot_price, self._gap)
                self._samples[eep, route] = now + _RESAMPLE, sample
            loss -= warmth.gain(proxylet, loss, self._samples[eep, route][1])
        return cold.chance * loss, cold.chance * cold.seconds

    def _way(self, table: RoutingTable, eep: int, client: int, size: float) -> Way:
        if eep < 0:
            # A rule that reads the load will spread these requests as they leave.
            queues = [self._slots[each] for each in table.get_candidates(client).eeps.tolist()]
            queue = min(queues, key=lambda q: self._current(q).count / q.slots / q.eep.speed)
        else:
            queue = self._slots[eep]
            queue.travel_time = table.client_delays.item(eep, client)
            if self._scenario.has_uploads:
                for link in self._links(table, eep, client)[0]:
                    queue.travel_time += self._current(link).work + size / link.rate
            self._current(queue)
        wait, prices, used = queue.wait, [], []
        for links in self._links(table, queue.eep.index, client):
            price, narrow = 0.0, [link for link in links if link.rate < self._roomy]
            for link in narrow:
                wait += self._current(link).work
                price += self._price(link) / link.rate
            prices.append(price)
            used.append(narrow)
        slot_price = self._price(queue) * self._at_eeps
        return Way(queue, wait, slot_price, prices[1], prices[0] * size, used[0], used[1])

    def _current(self, queue: Queue) -> Queue:
        if queue.offer != self._offer:
            queue.offer, queue.time = self._offer, 0.0
            queue.read(self._now, self._gap)
        if queue.time < self._elapsed:
            queue.drain(self._elapsed)
        return queue

    def _price(self, queue: Queue) -> float:
        """Of one slot for one second."""
        count, slots = queue.count, queue.slots
        delayed = count if count + 1 >= slots else count * (count + 1) / slots
        urgency = self._urgency + 1 / (queue.room * self._gap)
        return (self._base + self._backlog * delayed * urgency) / slots

    def _find_links(self, table: RoutingTable, eep: int, client: int) -> list[list[LinkQueue]]:
        """Those that the content crosses, and those that the reply does."""
        content: NetworkPath | None = table.get_path_from_server(eep, self._scenario.content_server)
        if self._scenario.has_uploads:
            content = table.get_path_from_client(eep, client)
        paths = content, table.get_path_to_client(eep, client)
        return [
            [self._link(h) for h in path.hops if h.is_limited] if path else [] for path in paths
        ]


class Way(NamedTuple):
    """One request's way through one EEP."""

    queue: SlotQueue
    wait: float
    """At the EEP and on the links."""
    slot_price: float
    reply_price: float
    """Of a byte."""
    content_charge: float
    content_links: list[LinkQueue]
    reply_links: list[LinkQueue]


def _add(way: Way, slot_time: float, reply: float, size: float) -> None:
    if way.queue.count < way.queue.room:
        way.queue.count += 1
        way.queue.work += slot_time
    for links, sent in ((way.content_links, size), (way.reply_links, reply)):
        for link in links:
            link.count += 1
            link.work += sent / link.rate
