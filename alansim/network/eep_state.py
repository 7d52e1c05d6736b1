"""The loads and caches of all EEPs, as learners and routing rules read them."""

import functools
from array import array

import numpy as np

from alansim.scenario.scenario import Scenario
from learners.arrays import Flags, Floats, Indices


class EepState:
    """The state that learners and routing rules may read, as arrays indexed by EEP."""

    def __init__(self, scenario: Scenario) -> None:
        eeps = scenario.layout.eeps.values()
        self.counts = array("q", bytes(8 * len(eeps) + 8))
        """The count of requests at or in transit to each EEP. `array` is faster than NumPy."""
        self._current_load: Indices = np.frombuffer(self.counts, np.int64)
        report_interval = scenario.settings.network.load_reports
        # The last entry is for EEP index −1, which means no EEP.
        self._reported_load = self._current_load.copy() if report_interval else self._current_load
        self._slots = np.array([*(eep.slots for eep in eeps), 1.0])
        self.load, self.slots = self._reported_load[:-1], self._slots[:-1]
        """`load` equals `counts`, or its value at the last report if `load_reports` is set."""
        self.capacity = np.array([eep.slots * eep.speed for eep in eeps])
        shape = len(eeps), len(scenario.types)
        self.cached: Flags = np.full(shape, not scenario.layout.proxylet_server)
        self.fetching: Flags = np.zeros(shape, bool)
        self._n_routes = len(scenario.routes)
        self._cached_by_choice: Flags | None = None
        # Cached because a small network has few distinct load vectors.
        self._get_load_and_backlog = functools.lru_cache(256)(self._compute_load_and_backlog)

    def report_load(self, _: object) -> None:
        self._reported_load[:] = self._current_load

    def mark_cached(self, eep: int, proxylet: int, is_cached: bool) -> None:
        self.cached[eep, proxylet], self._cached_by_choice = is_cached, None

    def take_snapshot(self, eeps: Indices) -> tuple[Indices, Flags, Floats, Indices]:
        """Return immutable copies of `load`, `caches`, `backlog` and `eeps` for `Requests`."""
        if self._cached_by_choice is None:
            self._cached_by_choice = self.cached.repeat(self._n_routes, axis=1)
            self._cached_by_choice.flags.writeable = False
        load, backlog = self._get_load_and_backlog(self._reported_load.tobytes())
        return load, self._cached_by_choice, backlog[eeps], eeps

    def _compute_load_and_backlog(self, counts: bytes) -> tuple[Indices, Floats]:
        load = np.frombuffer(counts, np.int64)
        return load[:-1], load / self._slots

    def resize(self, eep: int, slots: int, speed: float) -> None:
        self.slots[eep], self.capacity[eep] = slots, slots * speed
        self._get_load_and_backlog.cache_clear()
