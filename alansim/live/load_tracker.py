"""Infers each EEP's load and slot times from the requests that this client has sent."""

import heapq
import math
from collections import OrderedDict, defaultdict
from dataclasses import dataclass

from alansim.network.eep_state import EepState
from alansim.scenario.scenario import Scenario
from learners import Outcome

_OUTCOMES_WITH_REPLY = {int(Outcome.COMPLETED), int(Outcome.LOST)}
_REJECTED = int(Outcome.REJECTED)


@dataclass(slots=True)
class _TrackedRequest:
    """`arrival_time` and `slot_start` are times at the EEP. `delay` is the one-way delay."""

    eep: int
    delay: float
    arrival_time: float
    slot_start: float | None = None
    """None while the request is assumed to be queued."""
    is_released: bool = False
    """Whether the request has been removed from the load."""


class LoadTracker(EepState):
    """Models each EEP as a FIFO queue with the configured `slots`, all code, and one client."""

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        self.cached[:] = True
        self._slot_counts: list[float] = self.slots.tolist()
        self._report_interval, self._last_report_index = scenario.settings.network.load_reports, 0.0
        self._requests: dict[int, _TrackedRequest] = {}
        self._queues: dict[int, OrderedDict[int, _TrackedRequest]] = defaultdict(OrderedDict)
        self._deadlines: list[tuple[float, int]] = []
        """A heap of deadlines and ids, from which ended requests are deleted lazily."""
        self.next_event_time = -math.inf
        """`advance` has no effect up to this time, so callers skip it."""

    def advance(self, time: float) -> None:
        """Apply the deadlines and load reports before `time`. Call it before reading the load."""
        while self._deadlines and self._deadlines[0][0] < time:
            deadline, id = heapq.heappop(self._deadlines)
            if id in self._requests:
                self._report_if_due(deadline)
                self._release_request(id, deadline)
        if self._report_interval:
            self._report_if_due(time)
        else:
            self.next_event_time = self._deadlines[0][0] if self._deadlines else math.inf

    def add_request(self, id: int, eep: int, time: float, delay: float, deadline: float) -> None:
        """Count a request from `time` until `remove_request` or `deadline`, whichever is first."""
        if time > self.next_event_time:
            self.advance(time)
        request = self._requests[id] = _TrackedRequest(eep, delay, time + delay)
        if self.counts[eep] < self._slot_counts[eep]:
            request.slot_start = request.arrival_time
        else:
            self._queues[eep][id] = request
        self.counts[eep] += 1
        if deadline < math.inf:
            if len(self._deadlines) > 2 * len(self._requests) + 64:
                self._deadlines = sorted(
                    entry for entry in self._deadlines if entry[1] in self._requests
                )
            heapq.heappush(self._deadlines, (deadline, id))
            if deadline < self.next_event_time:
                self.next_event_time = deadline

    def remove_request(self, id: int, time: float, outcome: int) -> float:
        """Remove a request that ended at `time`. Return its slot time in seconds.

        Call `advance(time)` first.
        """
        request, has_reply = self._requests[id], outcome in _OUTCOMES_WITH_REPLY
        slot_end = time - request.delay * has_reply
        if not request.is_released:
            self._release_request(id, slot_end)
        del self._requests[id]
        if request.slot_start is None and has_reply:  # The server has more slots than configured.
            request.slot_start = request.arrival_time
        if request.slot_start is None or outcome == _REJECTED:
            return 0.0
        return slot_end - request.slot_start if slot_end > request.slot_start else 0.0

    def _release_request(self, id: int, time: float) -> None:
        request = self._requests[id]
        request.is_released, queue = True, self._queues[request.eep]
        self.counts[request.eep] -= 1
        if request.slot_start is None:
            del queue[id]
        elif queue:
            successor = queue.popitem(last=False)[1]
            successor.slot_start = max(time, successor.arrival_time)

    def _report_if_due(self, time: float) -> None:
        if (
            self._report_interval
            and (report_index := time // self._report_interval) > self._last_report_index
        ):
            self._last_report_index = report_index
            self.report_load(None)
