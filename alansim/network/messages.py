"""The messages in the network: jobs and code fetches."""

import math
from collections.abc import Callable
from typing import Any

from alansim.clock import Timer
from alansim.model.services import Service
from alansim.network.eep import PENDING, Eep
from alansim.network.instances import Instance
from alansim.network.paths import NetworkPath
from alansim.network.phase import Phase


class Message(Timer):
    """An entity that sends bytes along a path, one transfer at a time."""

    __slots__ = (
        "byte_count",
        "deadline",
        "delivery_time",
        "hop_index",
        "link_energy",
        "on_delivery",
        "path",
    )

    deadline: float
    path: NetworkPath
    hop_index: int
    """The index of the next hop, or −1 if an outage has aborted the transfer."""
    byte_count: float
    link_energy: float
    """The joules used by all of its started transfers."""
    delivery_time: float
    """The end time of the transfer, or infinity until its last hop is reserved."""
    on_delivery: Callable[[Any, float], None]


class Job(Message):
    """A request in the network. `Dispatcher.create_jobs` sets its fields, to avoid `__init__`."""

    __slots__ = (
        *("choice", "client", "eep", "eep_index", "end_time", "execution_time", "guarantee"),
        *("has_deadline_timer", "id", "instance", "is_cold_start", "loss_draw", "outcome"),
        *("output_size", "phase", "reply_time", "server_time", "service", "size", "slot_power"),
        *("stage", "start_time", "transit_time", "wait_time"),
    )

    id: int
    phase: Phase
    client: int
    size: float
    guarantee: float
    loss_draw: float

    choice: int
    eep_index: int
    """The index of its EEP, or −1 if none is assigned."""
    eep: Eep
    service: Service
    execution_time: float
    """The seconds of execution on its EEP."""
    output_size: float

    stage: int
    outcome: int
    has_deadline_timer: bool
    """Whether it is registered with the `DeadlineTimer`."""
    is_cold_start: bool
    instance: Instance | None
    wait_time: float
    start_time: float
    """The time at which its scheduler started it."""
    reply_time: float
    server_time: float
    """The slot-seconds that it used."""
    slot_power: float
    transit_time: float
    end_time: float

    @property
    def proxylet(self) -> int:
        return self.service.proxylet

    @property
    def has_ended(self) -> bool:
        return self.outcome != PENDING


class CodeFetch(Message):
    """The transfer of a type's code to an EEP, with the jobs that wait for it."""

    def __init__(self, eep: Eep, proxylet: int) -> None:
        self.eep, self.proxylet = eep, proxylet
        self.jobs: list[Job] = []
        self.deadline, self.link_energy = math.inf, 0.0
