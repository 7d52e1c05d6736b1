"""The scheduler `fixed-slots`: each request runs to completion in a dedicated slot."""

import heapq
from collections import deque

from alansim.network.schedulers.base import ScheduledJob, Scheduler, SchedulerHost


class PriorityQueue:
    """Jobs by descending `guarantee`, and then in order of arrival."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, ScheduledJob]] = []
        self._sequence_number = 0
        self._purge_threshold = 1024

    def append(self, job: ScheduledJob) -> None:
        if len(self._heap) > self._purge_threshold:  # Starved jobs expire before they are popped.
            self._heap = sorted(entry for entry in self._heap if not entry[2].has_ended)
            self._purge_threshold = 2 * len(self._heap) + 1024
        self._sequence_number += 1
        heapq.heappush(self._heap, (-job.guarantee, self._sequence_number, job))

    def popleft(self) -> ScheduledJob:
        return heapq.heappop(self._heap)[2]


class FixedSlots(Scheduler, is_builtin=True):
    """Serves the queue in the order of the EEP's `discipline`, without pre-emption.

    It inlines `SlotPool.add_busy`, because those calls would be on every request's path.
    """

    def __init__(self, eep: SchedulerHost) -> None:
        super().__init__(eep)
        self._queue: deque[ScheduledJob] | PriorityQueue = (
            PriorityQueue() if eep.config.discipline == "priority" else deque()
        )

    def submit(self, job: ScheduledJob, now: float) -> None:
        slots, eep = self.slots, self.eep
        if slots.busy < slots.total:
            slots.busy += 1
            slots.busy_time_offset -= now
            eep.start(job, now)
        elif eep.waiting_count < eep.queue_capacity:
            self._queue.append(job)

    def dispatch(self, now: float) -> None:
        slots, eep = self.slots, self.eep
        while eep.waiting_count and slots.busy < slots.total:
            job = self._queue.popleft()
            if not job.has_ended:
                slots.busy += 1
                slots.busy_time_offset -= now
                eep.start(job, now)

    def cancel(self, job: ScheduledJob, now: float) -> None:
        """Leave the job in the queue, where `dispatch` skips it. Removal would take O(n) time."""

    def release(self, job: ScheduledJob, now: float) -> None:
        slots = self.slots
        if slots.busy > slots.total:
            slots.add_busy(-1, now)
        else:
            slots.busy -= 1
            slots.busy_time_offset += now

    def get_load(self) -> int:
        return self.slots.busy + self.eep.waiting_count
