"""The oracle's picture of the queue at an EEP or on one direction of a link."""

from collections import deque

from alansim.network.eep import Eep
from alansim.network.links import Hop, VaryingHop

_REMEMBERED = 4096
_DONE_ALREADY = 0.25
"""Of the time that a request in a slot needs. It is 0 for exponential times, and ½ for fixed."""


class Queue:
    """A fluid model: `count` requests need `work` seconds in all of `slots` servers.

    It is read from the network at each offer. Among requests that are offered together, it is
    carried forward with the oracle's own choices.
    """

    __slots__ = ("count", "offer", "room", "slots", "time", "work")

    def __init__(self) -> None:
        self.offer = -1
        self.count = self.work = self.time = 0.0
        self.slots, self.room = 1, float("inf")

    def read(self, now: float, gap: float) -> None:
        """Take up the present state, where requests arrive `gap` seconds apart."""
        raise NotImplementedError

    def drain(self, time: float) -> None:
        """Go forward to this long after the offer."""
        if self.work:
            busy = self.count if self.count < self.slots else self.slots
            left = max(0.0, 1 - busy * (time - self.time) / self.work)
            self.count *= left
            self.work *= left
        else:
            self.count = 0.0
        self.time = time

    @property
    def wait(self) -> float:
        """How long a request that came now would wait."""
        ahead = self.count + 1 - self.slots
        return ahead / self.count * self.work / self.slots if ahead > 0 else 0.0


class SlotQueue(Queue):
    """Those present are taken to be the last that were sent there, with their expected times."""

    __slots__ = ("eep", "sent", "travel_time")

    def __init__(self, eep: Eep) -> None:
        super().__init__()
        self.eep = eep
        self.travel_time = 0.0
        """Seconds until a request that leaves now is there. `read` predicts the queue by then."""
        self.sent = deque([0.0], _REMEMBERED)
        """The running total of expected slot time, after each request that was sent."""

    def read(self, now: float, gap: float) -> None:
        eep, sent = self.eep, self.sent
        self.slots = slots = eep.slots
        self.room = slots + eep.queue_capacity
        present, count = eep.scheduler.get_load(), float(eep.load)
        known = min(eep.load, len(sent) - 1)
        mean = (sent[-1] - sent[-1 - known]) / known if known else gap * slots
        if count > present and mean and (rounds := self.travel_time / mean):
            # Those in transit arrive evenly. Each stays for `mean`, unless every slot is busy.
            remaining = present * max(1 - rounds, 0) + (count - present) * min(1 / rounds, 1)
            count = max(remaining, count - slots * rounds)
        self.count = count
        self.work = mean * (count - _DONE_ALREADY * min(count, slots))


class LinkQueue(Queue):
    __slots__ = ("hop", "rate")

    def __init__(self, hop: Hop) -> None:
        super().__init__()
        self.hop, self.rate = hop, hop.rate

    def read(self, now: float, gap: float) -> None:
        hop = self.hop
        self.work = max(hop.busy_until - now, 0.0)
        self.count = self.work / gap
        if isinstance(hop, VaryingHop):
            # A measured rate may change with every packet, so take the last second's.
            start = max(now - 1, 0.0)
            self.rate = (
                max(float(hop.schedule.integrate(start + 1) - hop.schedule.integrate(start)), 1) / 8
            )
