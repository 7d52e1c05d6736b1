"""Time resolution and event ordering that are independent of floating-point rounding.

In floating point, 0.2 + 0.1 > 0.3. Each run therefore has a tick: a power of ten that is much
larger than such errors and much smaller than any duration in a scenario. Times within one tick are
simultaneous.
"""

import math
from collections.abc import Callable
from typing import Any

import simpy
from simpy.events import EventPriority

IN_PROGRESS, EXPIRY, PROCESS, REPORT, ARRIVAL = map(EventPriority, (1, 2, 3, 4, 5))
"""The priorities of simultaneous events: slots are released first, and arrivals come last."""

_SIGNIFICANT_DIGITS = 14
_MIN_SPAN_SECONDS = 10_000.0
_RELATIVE_ROUNDING_ERROR = 2.0**-50
_ROUNDING_OFFSET = 2.0**52
"""Adding and then subtracting this rounds to an integer, and is faster than `round`."""


class Timer:
    """A minimal, reusable event for SimPy's `schedule` and `step`.

    A job subclasses this, which makes a run about 10% faster than a `Timeout` for each step.
    """

    __slots__ = ("callbacks", "due_time")

    _ok = True
    callbacks: tuple[Callable[[Any], None], ...]
    due_time: float
    """The scheduled time. SimPy's `now` is rounded to the tick."""


Schedule = Callable[[float, Timer, Callable[[Any], None], EventPriority], None]


class Clock:
    """The time resolution of a run whose last request arrives after `span` seconds."""

    def __init__(self, span: float = 0.0) -> None:
        decade = math.ceil(math.log10(max(span, _MIN_SPAN_SECONDS)))
        self._ticks_per_second = 10.0 ** (_SIGNIFICANT_DIGITS - decade)
        self._power_of_two = 2.0 ** math.ceil(decade * math.log2(10))
        self.tolerance = 0.5 / self._ticks_per_second

    def correct_rounding(self, time: Any) -> Any:
        """Round `time` to its tick if the difference is within floating-point error.

        This prevents errors from accumulating over a busy period. `time` is a finite number or an
        array of them.
        """
        error = (
            time * self._ticks_per_second + _ROUNDING_OFFSET - _ROUNDING_OFFSET
        ) / self._ticks_per_second - time
        return time + error * (abs(error) <= time * _RELATIVE_ROUNDING_ERROR)

    def make_schedule_function(self, env: simpy.Environment) -> Schedule:
        """Return a function that schedules `callback(timer)` on `env`, by tick and priority."""
        ticks_per_second, power_of_two = self._ticks_per_second, self._power_of_two
        schedule_event: Callable[..., None] = env.schedule
        schedule_event(Timer(), ARRIVAL, math.inf)  # `peek` is slow when nothing is scheduled.

        def schedule_at(
            time: float, timer: Timer, callback: Callable[[Any], None], priority: EventPriority
        ) -> None:
            # `correct_rounding`, inlined because it runs for every event.
            tick = (
                time * ticks_per_second + _ROUNDING_OFFSET - _ROUNDING_OFFSET
            ) / ticks_per_second
            error = time * _RELATIVE_ROUNDING_ERROR
            timer.due_time = tick if -error <= tick - time <= error else time
            timer.callbacks = (callback,)
            # SimPy adds the delay to `now`. The sum is exact if both are on one binary grid.
            delay = tick + power_of_two - power_of_two - env.now
            schedule_event(timer, priority, delay if delay > 0.0 else 0.0)

        return schedule_at
