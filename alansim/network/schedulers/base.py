"""The interface between an EEP and its scheduler."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from alansim.model.numbers import Numbers
from alansim.network.schedulers.slot_pool import SlotPool
from alansim.plugins import SCHEDULER, register_plugin
from alansim.schema.network import EepConfig


class ScheduledJob(Protocol):
    """A request, as a scheduler sees it.

    Attributes:
        id: The request's number in the run, from 0.
        size: Its size in bytes.
        guarantee: Its `guarantee`, from 0 to 1.
        deadline: The time at which it expires, or infinity.
        execution_time: The seconds that it needs on this EEP, in a dedicated slot.
        server_time: The slot-seconds that it used, which its energy follows from. When `release`
            is called, this is the time since its start. Overwrite it there if it shared a slot.
    """

    id: int
    size: float
    guarantee: float
    deadline: float
    execution_time: float
    server_time: float

    @property
    def proxylet(self) -> int:
        """The index of its type in the scenario."""

    @property
    def has_ended(self) -> bool:
        """Whether it has an outcome."""


class SchedulerHost(Protocol):
    """An EEP, as its scheduler sees it.

    Attributes:
        config: The EEP's keys in the scenario.
        waiting_count: The number of jobs that have been submitted and not started.
        queue_capacity: The limit on `waiting_count`.
    """

    config: EepConfig
    waiting_count: int
    queue_capacity: int

    def start(self, job: Any, now: float) -> None:
        """End the job's wait. It gets its code, instance and content, and then executes."""

    def finish(self, job: Any, now: float) -> None:
        """End the job's execution now. This calls `release`, and sends the reply."""

    def run_to_completion(self, job: Any, now: float) -> None:
        """Call `finish` after the job's `execution_time`, unless it ends sooner."""

    def call_at(self, time: float, callback: Callable[[float], None]) -> None:
        """Schedule `callback(now)` for `time`. It precedes that time's expiries and arrivals."""


class Scheduler(ABC):
    """Decides when each request at one EEP runs. There is one instance per EEP.

    A subclass is a plugin, which `network.eeps.NAME.scheduler` selects by the class's name. It
    starts jobs with `self.eep.start`, and reports the slots in use with `self.slots.add_busy`.
    The EEP applies `queue`, `speed`, timeouts and outages, and meters time and energy.

    Args:
        eep: The EEP whose requests it schedules.

    Attributes:
        eep: That EEP.
        slots: Its slots: `slots.total` exist, and `slots.busy` are in use.

    Examples:
        >>> class NewestFirst(Scheduler):
        ...     def __init__(self, eep):
        ...         super().__init__(eep)
        ...         self.stack = []
        ...
        ...     def submit(self, job, now):
        ...         self.stack.append(job)
        ...         self.dispatch(now)
        ...
        ...     def dispatch(self, now):
        ...         while self.stack and self.slots.busy < self.slots.total:
        ...             self.slots.add_busy(1, now)
        ...             self.eep.start(self.stack.pop(), now)
        ...
        ...     def cancel(self, job, now):
        ...         self.stack.remove(job)
        ...
        ...     def release(self, job, now):
        ...         self.slots.add_busy(-1, now)
        ...
        ...     def get_load(self):
        ...         return self.slots.busy + len(self.stack)
        >>> import alansim
        >>> overrides = {"epochs": 2, "network.eeps.edge.scheduler": "NewestFirst"}
        >>> len(alansim.run("inference", "random", set=overrides).requests)
        100
    """

    def __init_subclass__(cls, is_builtin: bool = False) -> None:
        """Register a user's subclass as a plugin."""
        if not is_builtin:
            register_plugin(SCHEDULER, cls)

    def __init__(self, eep: SchedulerHost) -> None:
        self.eep, self.slots = eep, SlotPool(eep.config)

    @abstractmethod
    def submit(self, job: ScheduledJob, now: float) -> None:
        """Start or queue a job that has just reached the EEP.

        If it is not started and the EEP's `queue` is full, it is rejected, and `cancel` follows.
        """

    @abstractmethod
    def dispatch(self, now: float) -> None:
        """Start any waiting jobs that can run. It is called after jobs leave or slots change."""

    @abstractmethod
    def cancel(self, job: ScheduledJob, now: float) -> None:
        """Remove a waiting job that has expired, failed or been rejected."""

    @abstractmethod
    def release(self, job: ScheduledJob, now: float) -> None:
        """Release the resources of a started job that has finished, expired or failed."""

    @abstractmethod
    def get_load(self) -> int:
        """Return the number of jobs that are running or waiting."""

    def execute(self, job: ScheduledJob, now: float) -> None:
        """Run a started job, which now has its code, instance and content.

        By default it finishes after its `execution_time`. To share slots or to pre-empt jobs,
        override this, and call `self.eep.finish` from a `self.eep.call_at` callback.
        """
        self.eep.run_to_completion(job, now)

    def is_full(self) -> bool:
        """Return whether a job that arrived now would be rejected."""
        is_busy = self.slots.busy >= self.slots.total
        return is_busy and self.eep.waiting_count >= self.eep.queue_capacity

    @classmethod
    def predict_latency(cls, service_time: Numbers, load: Numbers, slots: Numbers) -> Numbers:
        """Predict the seconds from a request's arrival at an EEP until its reply leaves.

        The rule `least-delay` calls it for many EEPs at once. The default
        holds if no slot idles while a job waits, and every job needs as long as this one.

        Args:
            service_time: The seconds that the request needs in a slot, with EEPs on the last axis.
            load: The requests that are at or in transit to each EEP.
            slots: Each EEP's number of slots.

        Returns:
            An array with the shape of `service_time`.
        """
        return service_time * np.maximum((load + 1) / slots, 1)
