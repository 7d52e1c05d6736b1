"""A limit, learned from labels, on a choice's queueing delay."""

import numpy as np

from learners.arrays import Flags, Floats
from learners.interface import Feedback, Problem, Requests, State

_LABEL_WINDOW = 100
_MIN_QUEUE_BACKLOG = 1.5
"""The minimum backlog that counts as a queue. Smaller ones occur even under light load."""


class BacklogLimit:
    """Excludes choices whose estimated delay exceeds that of every recent label.

    The delay is a choice's advertised slot time × the backlog at its EEP. Only labels whose
    requests met a queue count. A choice with no queue is never excluded.
    """

    def __init__(self, problem: Problem) -> None:
        self._execution_times = np.array(
            [metafile.execution_time for metafile in problem.metafiles]
        )
        self._times_per_byte = np.array(
            [8 / metafile.processing_rate for metafile in problem.metafiles]
        )
        self._speeds = np.array([*(eep.speed for eep in problem.eeps), 1.0])
        self._label_delays: list[float] = []
        self._in_flight_delays: dict[int, Floats] = {}
        self.frozen = False

    def filter_choices(self, requests: Requests) -> Flags:
        """Return the available choices within the limit, or else those with the lowest delay."""
        backlog, available = requests.backlog, requests.available
        if not (
            len(self._execution_times) and backlog.size and backlog.max() >= _MIN_QUEUE_BACKLOG
        ):
            return available
        sizes = np.fmax(requests.values["size"], 0)[:, None]
        times = (self._execution_times + sizes * self._times_per_byte) / self._speeds[requests.eeps]
        delays = np.where(available, times * backlog * (backlog >= _MIN_QUEUE_BACKLOG), np.inf)
        if not self.frozen:
            self._in_flight_delays.update(zip(requests.ids.tolist(), delays, strict=True))
        limits = np.maximum(
            delays.min(axis=1, keepdims=True), max(self._label_delays, default=np.inf)
        )
        allowed: Flags = available & (delays <= limits)
        return allowed

    def update(self, feedback: Feedback) -> None:
        """Record the delays of the labelled choices of the requests that have ended."""
        assert feedback.labels is not None
        if not self._in_flight_delays:
            return
        for request_id, label in zip(feedback.ids.tolist(), feedback.labels.tolist(), strict=True):
            if (
                (delays := self._in_flight_delays.pop(request_id, None)) is not None
                and label >= 0
                and delays[label]
            ):
                self._label_delays.append(delays.item(label))
        del self._label_delays[:-_LABEL_WINDOW]

    def state(self) -> State:
        return {"delays": np.array(self._label_delays)}

    def load_state(self, state: State) -> None:
        self._label_delays = list(state.get("delays", ()))
