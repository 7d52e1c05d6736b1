"""The interface that supplies a run's arrival times."""

import math
from abc import ABC, abstractmethod

from alansim.scenario.scenario import Scenario
from alansim.schema.conditions import ConditionChange
from alansim.workload.arrivals import generate_arrival_times
from alansim.workload.timeline import build_timeline
from learners.arrays import Floats


class ArrivalProcess(ABC):
    """Supplies arrival times in order. It may generate them lazily.

    Attributes:
        request_count: The number of requests in the run.
        horizon: A time that no arrival is later than. It sets the resolution of the clock.
        changes: The initial conditions, then each event with the first request that it affects.
    """

    request_count: int
    horizon: float
    changes: list[ConditionChange]

    @abstractmethod
    def peek(self) -> float:
        """Return the next arrival time that `take` will give, or infinity after the last."""

    @abstractmethod
    def take(self, max_count: int) -> Floats:
        """Return the next arrival times: at most `max_count`, and at least one until the last."""


class OpenLoopArrivals(ArrivalProcess):
    """Arrivals that do not depend on the network, so that all are drawn at once, as `times`."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        with scenario.document.locate_errors():
            self.times = generate_arrival_times(scenario, seed)
            self.changes = build_timeline(scenario, seed, self.times)
        self.request_count, self.horizon = len(self.times), float(self.times[-1])
        self._next_index = 0

    def peek(self) -> float:
        is_exhausted = self._next_index == self.request_count
        return math.inf if is_exhausted else self.times.item(self._next_index)

    def take(self, max_count: int) -> Floats:
        times = self.times[self._next_index : self._next_index + max_count]
        self._next_index += len(times)
        return times
