"""Each direction of a link is a hop, which transmits entire messages in FIFO order."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from alansim.clock import Clock
from alansim.rates import RateSchedule
from alansim.scenario.layout import NetworkLayout
from alansim.schema.conditions import Component, ConditionChange, make_link_component

_END_OF_TIME = 1e30


class Hop:
    """One direction of a link. `rate` is in bytes per second."""

    def __init__(
        self, ends: tuple[str, str], delay: float, bandwidth: float, loss: float, clock: Clock
    ) -> None:
        self.ends, self.delay, self.loss, self._clock = ends, delay, loss, clock
        self.rate = bandwidth / 8
        self.is_limited = bandwidth < math.inf
        self.energy = 0.0
        """Joules per byte."""
        self.busy_until = 0.0
        self.reserved_time = 0.0
        """The seconds of transmission, both completed and queued."""
        self.byte_count = 0.0
        self.queueing_delay = 0.0
        """The total queueing delay of all messages, including those still queued, in seconds."""

    def compute_send_end(self, start: Any, size: Any) -> Any:
        """Return the time at which `size` bytes, started at `start`, are sent. Accepts arrays."""
        return start + size / self.rate

    def transmit(self, now: float, size: float) -> float:
        """Enqueue a message of `size` bytes, and return the time at which it is fully received."""
        self.byte_count += size
        if not self.is_limited:
            return now + self.delay
        start = now
        if self.busy_until > now:
            start = self._clock.correct_rounding(self.busy_until)
            self.queueing_delay += start - now
        self.busy_until = end_time = self.compute_send_end(start, size)
        self.reserved_time += end_time - start
        return end_time + self.delay  # type: ignore[no-any-return]

    def get_busy_time(self, now: float) -> float:
        return (
            self.reserved_time - (self.busy_until - now)
            if self.busy_until > now
            else self.reserved_time
        )

    def clear(self, now: float) -> None:
        """Drop all queued messages."""
        self.reserved_time, self.busy_until = self.get_busy_time(now), now


class VaryingHop(Hop):
    """A hop whose rate follows `schedule`, including during a transmission."""

    schedule: RateSchedule

    def compute_send_end(self, start: Any, size: Any) -> Any:
        end_time = self.schedule.invert_integral(self.schedule.integrate(start) + 8 * size)
        return (
            np.maximum(end_time, start)
            if isinstance(end_time, np.ndarray)
            else max(float(end_time), start)
        )


def build_hops(
    layout: NetworkLayout, changes: Sequence[ConditionChange], clock: Clock
) -> dict[tuple[str, str], Hop]:
    schedules = {**layout.rate_traces, **_build_scripted_schedules(layout, changes)}
    hops = {}
    for link in layout.links.values():
        component = make_link_component(*link.ends)
        for ends in (link.ends, link.ends[::-1]):
            reverse_bandwidth = layout.reverse_bandwidths.get(ends)
            schedule = None if reverse_bandwidth else schedules.get(component)
            properties = link.delay, reverse_bandwidth or link.bandwidth, link.loss
            hops[ends] = hop = (VaryingHop if schedule else Hop)(ends, *properties, clock)
            hop.energy = 8 * layout.link_energy.get(component, 0.0)
            if schedule and isinstance(hop, VaryingHop):
                hop.schedule = schedule
    return hops


def _build_scripted_schedules(
    layout: NetworkLayout, changes: Sequence[ConditionChange]
) -> dict[Component, RateSchedule]:
    times = [change.time for change in changes] + [_END_OF_TIME]
    return {
        component: RateSchedule(
            times,
            [
                change.conditions.link_rates.get(component, layout.links[component].bandwidth)
                for change in changes
            ],
        )
        for component in (changes[-1].conditions.link_rates if changes else ())
    }
