"""Hop-by-hop message transfers. Events are scheduled only at hops where a message may queue."""

from collections.abc import Callable
from math import inf
from typing import Any

from alansim.clock import IN_PROGRESS, Schedule
from alansim.network.messages import Message
from alansim.network.paths import NetworkPath

OnDelivery = Callable[[Any, float], None]
"""A callback that receives a message and its delivery time, as soon as that time is known."""


class TransferManager:
    def __init__(self, schedule: Schedule, register_deadline: Callable[[Any], None]) -> None:
        self._schedule, self._register_deadline = schedule, register_deadline
        self.in_transit_count = 0
        """The number of messages scheduled to reach a limited hop, including expired ones."""

    def send(
        self, message: Message, path: NetworkPath, size: float, now: float, on_delivery: OnDelivery
    ) -> None:
        """Send `size` bytes, which must be more than 0, along a path that has hops."""
        message.path, message.byte_count, message.on_delivery = path, size, on_delivery
        message.hop_index, message.delivery_time = 0, inf
        message.link_energy += size * path.energy
        self._forward_message(message, now)

    def fetch(
        self, message: Message, path: NetworkPath, size: float, now: float, on_delivery: OnDelivery
    ) -> None:
        """Simulate a round trip: an empty request, and a reply of `size` bytes along `path`."""
        message.path, message.byte_count, message.on_delivery = path, size, on_delivery
        message.hop_index = 0
        if size and path.hops:
            message.delivery_time = inf
            message.link_energy += size * path.energy
            self._schedule_hop(message, now + path.delay)
        else:
            message.delivery_time = now + path.delay + path.delay
            on_delivery(message, message.delivery_time)

    def _schedule_hop(self, message: Message, time: float) -> None:
        if time > message.deadline:
            self._register_deadline(message)
        self.in_transit_count += 1
        self._schedule(time, message, self._on_hop, IN_PROGRESS)

    def _on_hop(self, message: Message) -> None:
        self.in_transit_count -= 1
        if message.hop_index >= 0:
            self._forward_message(message, message.due_time)

    def _forward_message(self, message: Message, time: float) -> None:
        """Forward `message` until it is delivered or reaches a hop where it may queue."""
        hops, hop_index = message.path.hops, message.hop_index
        while True:
            time = hops[hop_index].transmit(time, message.byte_count)
            hop_index += 1
            if hop_index == len(hops):
                message.delivery_time = time
                message.on_delivery(message, time)
                return
            if hops[hop_index].is_limited:
                message.hop_index = hop_index
                self._schedule_hop(message, time)
                return
