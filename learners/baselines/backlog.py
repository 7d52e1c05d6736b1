"""Two rules that work out when each choice would finish, and learn nothing."""

import functools
from typing import NamedTuple

import numpy as np

from learners.arrays import Flags, Floats, Indices
from learners.interface import Learner, LinkSpec, Paths, Problem, Requests, Sees
from learners.parameters import Positive

_LONG_AGO = 1e12
_NO_PATHS = Paths((), (), (), ())


class _Journeys(NamedTuple):
    """For one client, by choice. A time has two rows: seconds, and seconds for each byte."""

    held: Floats
    """In a slot."""
    travel: Floats
    """Outside the slot, on idle links."""
    fetch: Floats
    """Seconds to get the code."""
    links: Indices
    """Choices × the links that are crossed. Link 0 fills the rows up."""
    link_times: Floats
    """How long each byte of the request takes up each of those links."""


class EarliestFinish(Learner):
    """The choice that is expected to finish first, by its metafile, its paths and the queues.

    Each request ahead at an EEP is taken to need as long as this one. The queues on links, the
    warm instances, and the loads since they were last read follow from what the rule has itself
    sent. Ties are settled at random.
    """

    sees = Sees.NOTHING

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        super().__init__(problem, rng)
        names = [own.proxylet or own.name for own in problem.metafiles]
        self._proxylets = np.unique(names, return_inverse=True)[1]
        self._start_ups = np.array([own.start_up for own in problem.metafiles])
        self._journeys = functools.lru_cache(1 + 1_000_000 // problem.n_types)(self._find_journeys)
        # The last place is for a choice that has no EEP.
        self._speeds = [*(eep.speed for eep in problem.eeps), 1.0]
        self._slots = np.array([*(eep.slots for eep in problem.eeps), 1.0])
        self._reported, self._loads = np.zeros((2, len(self._slots)))
        self._mean_held = np.full(len(self._slots), _LONG_AGO)
        self._tried = np.zeros((len(self._slots), len(set(names))), bool)
        self._instances: dict[int, list[tuple[int, float]]] = {}
        """By EEP, each instance's type and when it will end, the least recently used first."""
        self._link_numbers: dict[LinkSpec, int] = {}
        self._queued, self._backed_up = np.zeros((2, 1))
        """Seconds of work on each link: now, and as of the last offer with all that it sent."""
        self._offered_at, self._n_offered, self._gap, self._report = 0.0, 0, _LONG_AGO, -1.0

    def select(self, requests: Requests) -> Indices:
        self._begin(requests)
        draws = self.rng.random(requests.available.shape)
        chosen = np.empty(len(requests), np.intp)
        for row, size in enumerate(np.fmax(requests.values["size"], 0).tolist()):
            if row:
                self._drain(self._gap)
            eeps = requests.eeps[row]
            journeys = self._journeys(requests.clients.item(row), tuple(eeps.tolist()))
            held = journeys.held[0] + size * journeys.held[1]
            ahead = requests.backlog[row] + ((self._loads - self._reported + 1) / self._slots)[eeps]
            now = requests.time + row * self._gap * (self._gap < _LONG_AGO)
            cold = self._cold_starts(eeps, requests.caches, journeys, now)
            times = held * np.maximum(ahead, 1) + cold + self._queued[journeys.links].sum(axis=1)
            times += journeys.travel[0] + size * journeys.travel[1]

            allowed = self._allowed(requests, row, times)
            first = allowed & (times == times[allowed].min())
            chosen[row] = choice = int(np.where(first, draws[row], -1).argmax())
            self._send(choice, eeps.item(choice), held.item(choice) + cold.item(choice), now)
            for work in (self._queued, self._backed_up):
                work[journeys.links[choice]] += size * journeys.link_times[choice]
        return chosen

    def _allowed(self, requests: Requests, row: int, times: Floats) -> Flags:
        """The choices of which the earliest is taken."""
        return requests.available[row]  # type: ignore[no-any-return]

    def _begin(self, requests: Requests) -> None:
        """Move on to this offer. Its requests are taken to be as far apart as the last one's."""
        elapsed, every = requests.time - self._offered_at, self.problem.load_reports
        supposed = self._gap * max(self._n_offered - 1, 0)
        self._drain(max(elapsed - supposed, 0.0) if elapsed else 0.0)
        self._backed_up = np.maximum(self._backed_up - elapsed, 0)
        self._queued = self._backed_up.copy()
        if elapsed > 0 and self._n_offered:
            self._gap = elapsed / self._n_offered
        self._offered_at, self._n_offered = requests.time, len(requests)
        report = requests.time // every if every else self._report + 1
        if report != self._report or (self._reported[:-1] != requests.load).any():
            self._report, self._reported[:-1] = report, requests.load
            self._loads = self._reported.copy()

    def _drain(self, seconds: float) -> None:
        ended = np.minimum(self._loads, self._slots) * seconds / self._mean_held
        self._loads = np.maximum(self._loads - ended, 0)
        self._queued = np.maximum(self._queued - seconds, 0)

    def _cold_starts(self, eeps: Indices, caches: Flags, journeys: _Journeys, now: float) -> Floats:
        """A type's first at an EEP is not counted, or the rule would never leave its first type."""
        seconds = journeys.fetch * ~caches[eeps, np.arange(len(eeps))]
        if self._instances:
            cold = np.ones(self._tried.shape)
            for eep, own in self._instances.items():
                if self._loads[eep] < self._slots[eep]:
                    cold[eep, [proxylet for proxylet, _ in self._idle(eep, now)]] = 0
                else:  # It will get whichever instance falls free.
                    for proxylet, _ in own:
                        cold[eep, proxylet] -= 1 / len(own)
            seconds += self._start_ups * cold[eeps, self._proxylets]
        return seconds * self._tried[eeps, self._proxylets]

    def _idle(self, eep: int, now: float) -> list[tuple[int, float]]:
        """The instances that the next request could take. Those used last are taken to be busy."""
        own = self._instances.setdefault(eep, [])
        own[:] = [one for one in own if one[1] > now]
        busy = min(round(self._loads[eep]), int(self._slots[eep]) - 1)
        return own[: max(len(own) - busy, 0)]

    def _send(self, choice: int, eep: int, held: float, now: float) -> None:
        proxylet = self._proxylets.item(choice)
        if self._start_ups[choice] and eep >= 0:
            warm = [one for one in self._idle(eep, now) if one[0] == proxylet]
            own = self._instances[eep]
            if warm or len(own) >= self._slots[eep]:
                own.remove(warm[-1] if warm else own[0])
            own.append((proxylet, now + held + self.problem.keep_alive[eep]))
        self._tried[eep, proxylet] = True
        self._loads[eep] += 1
        share = 1 / self._loads[eep] if self._mean_held[eep] < _LONG_AGO else 1
        self._mean_held[eep] = max((1 - share) * self._mean_held[eep] + share * held, 1e-12)

    def _find_journeys(self, client: int, eeps: tuple[int, ...]) -> _Journeys:
        find, times, uses = self.problem.paths, [], []
        found = {eep: find(eep, client) if find and eep >= 0 else _NO_PATHS for eep in set(eeps)}
        for own, eep in zip(self.problem.metafiles, eeps, strict=True):
            upload, reply, content, code = found[eep]
            speed, ratio = self._speeds[eep], own.output_ratio
            held = (
                own.execution_time / speed + 2 * _delay(content),
                8 / own.processing_rate / speed + _per_byte(content),
            )
            sending = ratio * max(_per_byte(reply), 8 / own.bandwidth)
            travel = 2 * _delay(reply), _per_byte(upload) + sending
            times.append((*held, *travel, 2 * _delay(code) + own.code_size * _per_byte(code)))
            use: dict[int, float] = {}
            for path, share in ((upload, 1.0), (content, 1.0), (reply, ratio)):
                for link in path if share else ():
                    number = self._link_numbers.setdefault(link, len(self._link_numbers) + 1)
                    use[number] = use.get(number, 0.0) + share * 8 / link.bandwidth
            uses.append(use)
        new = 0, len(self._link_numbers) + 1 - len(self._queued)
        self._queued, self._backed_up = np.pad(self._queued, new), np.pad(self._backed_up, new)
        links = np.zeros((len(eeps), max(map(len, uses))), np.intp)
        link_times, columns = np.zeros(links.shape), np.array(times).T
        for choice, use in enumerate(uses):
            links[choice, : len(use)], link_times[choice, : len(use)] = [*use], [*use.values()]
        return _Journeys(columns[:2], columns[2:4], columns[4], links, link_times)


class BestInTime(EarliestFinish):
    """The highest advertised quality that the queues leave time for, or else the earliest finish.

    A choice has time if it is expected to finish within `margin` × the request's time to live.
    Among choices of equal quality, the earliest is taken.
    """

    def __init__(
        self, problem: Problem, rng: np.random.Generator, *, margin: Positive = 0.5
    ) -> None:
        super().__init__(problem, rng)
        self._margin = margin
        self._quality = np.nan_to_num([own.quality for own in problem.metafiles])

    def _allowed(self, requests: Requests, row: int, times: Floats) -> Flags:
        late = times > self._margin * requests.values["time_to_live"].item(row)
        quality = np.where(requests.available[row], np.where(late, -1, self._quality), -2)
        return quality == quality.max()  # type: ignore[no-any-return]


def _delay(path: tuple[LinkSpec, ...]) -> float:
    return sum(link.delay for link in path)


def _per_byte(path: tuple[LinkSpec, ...]) -> float:
    return sum(8 / link.bandwidth for link in path)
