"""Request deadlines, served by a single timer.

A SimPy timeout cannot be cancelled, so one timeout per request would keep the request in memory for
its entire time to live, even if it ended earlier.
"""

import heapq
import math
from collections.abc import Callable

from alansim.clock import EXPIRY, Schedule, Timer
from alansim.network.eep import PENDING
from alansim.network.messages import Job


class DeadlineTimer:
    def __init__(self, schedule: Schedule, expire: Callable[[Job], None]) -> None:
        self._schedule, self._expire = schedule, expire
        self._heap: list[tuple[float, int, Job]] = []
        self._purge_threshold = 1024
        self._timer: Timer | None = None
        self._next_deadline = math.inf

    def register(self, job: Job) -> None:
        """Expire `job` at its deadline, unless it has ended by then."""
        if job.deadline == math.inf or job.has_deadline_timer:
            return
        job.has_deadline_timer = True
        if len(self._heap) > self._purge_threshold:
            self._heap = sorted(entry for entry in self._heap if entry[2].outcome == PENDING)
            self._purge_threshold = 2 * len(self._heap) + 1024
        heapq.heappush(self._heap, (job.deadline, job.id, job))
        if job.deadline < self._next_deadline:
            self._set_timer()

    def _set_timer(self) -> None:
        heap, self._next_deadline = self._heap, math.inf
        while heap and heap[0][2].outcome != PENDING:
            heapq.heappop(heap)
        if heap:
            self._next_deadline, self._timer = heap[0][0], Timer()
            self._schedule(self._next_deadline, self._timer, self._on_timer, EXPIRY)

    def _on_timer(self, timer: Timer) -> None:
        if timer is not self._timer:
            return
        # Expire one job per event: its released slot may let the next job meet the same deadline.
        if self._heap and self._heap[0][0] <= self._next_deadline:
            self._expire(heapq.heappop(self._heap)[2])
        self._set_timer()
