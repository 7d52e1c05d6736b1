"""An execution environment for proxylets (EEP), which hosts a scheduler."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from alansim.network.code_cache import CodeCache
from alansim.network.eep_state import EepState
from alansim.network.instances import InstancePool
from alansim.network.paths import NetworkPath
from alansim.network.schedulers.base import Scheduler
from alansim.schema.network import EepConfig

PENDING = -1
"""The outcome of a request that has none yet."""

IN_TRANSIT, WAITING, RUNNING, REPLYING = range(4)
"""The stages of a request."""

EEP_TOTALS = (
    *("slot_time", "slot_time_available", "energy", "queue_time", "instance_time"),
    *("hits", "cold_starts"),
)

JobCallback = Callable[[Any, float], None]


class LifecycleSteps(NamedTuple):
    """The request lifecycle's callbacks, which an EEP calls."""

    call_at: Callable[[float, Callable[[float], None]], None]
    prepare: JobCallback | None
    """Acquires a job's code, instance and content, then calls `Eep.execute`. None if unneeded."""
    execute_on_event: JobCallback
    finish: JobCallback
    run_to_completion: JobCallback


class Eep:
    """The run-time state of an EEP. It meters the queue, and `scheduler` orders the jobs."""

    scheduler: Scheduler
    execute: JobCallback
    get_client_path: Callable[[int], NetworkPath | None]

    def __init__(
        self,
        index: int,
        name: str,
        config: EepConfig,
        hardware: int,
        state: EepState,
        tolerance: float,
    ) -> None:
        self.index, self.name, self.speed, self.hardware = index, name, config.speed, hardware
        self.config, self._state = config, state
        self.queue_capacity = sys.maxsize if config.queue is None else config.queue
        self.waiting_count = 0
        # Queue time is this offset + `waiting_count` × now, so it needs no update as time passes.
        self.queue_time_offset = 0.0
        on_change = functools.partial(state.mark_cached, index)
        self.cache = CodeCache(math.inf if config.cache is None else config.cache, on_change)
        keep_alive = math.inf if config.keep_alive is None else config.keep_alive
        self.instances = InstancePool(config.slots, keep_alive, tolerance)
        self.content_path: NetworkPath | None = None
        self.code_path: NetworkPath | None = None
        self.hits = self.cold_starts = 0

    def attach(self, scheduler_class: type[Scheduler], steps: LifecycleSteps) -> None:
        """Create the scheduler, and connect it to the request lifecycle."""
        self.call_at, self.finish = steps.call_at, steps.finish
        self.run_to_completion = steps.run_to_completion
        self.scheduler = scheduler_class(self)
        self._slot_pool = self.scheduler.slots
        # The default `execute` reads no state, so it can be called ahead of the simulation clock.
        is_default = scheduler_class.execute is Scheduler.execute
        self.execute = steps.run_to_completion if is_default else steps.execute_on_event
        self._prepare = steps.prepare or self.execute

    @property
    def slots(self) -> int:
        return self._slot_pool.total

    @property
    def load(self) -> int:
        """The number of requests that are at this EEP or in transit to it."""
        return self._state.counts[self.index]

    def start(self, job: Any, now: float) -> None:
        stage = job.stage
        if stage > WAITING or job.outcome != PENDING:
            raise ValueError(f"cannot start job {job.id}, which has already started or ended.")
        if stage == WAITING:
            self.waiting_count -= 1
            self.queue_time_offset += now
        job.stage, job.start_time, job.wait_time = RUNNING, now, now - job.due_time
        job.slot_power = self._slot_pool.power
        self._prepare(job, now)

    def dispatch(self, now: float) -> None:
        """Let the scheduler start waiting jobs, if there are any."""
        if self.waiting_count:
            self.scheduler.dispatch(now)

    def resize(self, slots: int, now: float) -> None:
        self._slot_pool.resize(slots, now)
        self._state.resize(self.index, slots, self.speed)
        self.instances.set_limit(slots, now)
        self.scheduler.dispatch(now)

    def set_available(self, is_up: bool, now: float) -> None:
        """Mark the EEP as up or down. Going down clears its code and instances, and its power."""
        self._slot_pool.set_powered(is_up, now)
        if not is_up:
            self.cache.evict_all()
            self.instances.trim_idle(0, now)

    def get_queue_time(self, now: float) -> float:
        """Return the seconds that all requests have waited here, from 0 s to `now`."""
        return self.queue_time_offset + self.waiting_count * now

    def get_totals(self, now: float) -> tuple[float, ...]:
        """Return the values that `EEP_TOTALS` names, from 0 s to `now`."""
        return (
            *self._slot_pool.get_totals(now),
            self.get_queue_time(now),
            self.instances.get_total_time(now),
            self.hits,
            self.cold_starts,
        )
