"""The request lifecycle, from the client to an EEP and back, in chronological order.

SimPy orders the events that contend for a slot, a cache or a link. A delay without contention is
added and not scheduled, so a step may receive a time that is ahead of SimPy's clock.
"""

import math
from collections.abc import Callable

import simpy

from alansim.clock import ARRIVAL, IN_PROGRESS, Clock, Timer
from alansim.model.services import Catalogue
from alansim.network.deadlines import DeadlineTimer
from alansim.network.eep import IN_TRANSIT, PENDING, REPLYING, RUNNING, WAITING, Eep, LifecycleSteps
from alansim.network.eep_state import EepState
from alansim.network.messages import CodeFetch, Job
from alansim.network.paths import RoutingTable
from alansim.network.schedulers.registry import get_scheduler_classes
from alansim.network.transfers import TransferManager
from learners import Outcome

COMPLETED, REJECTED, EXPIRED, LOST, FAILED = map(int, Outcome)


class RequestLifecycle:
    """The steps of the request lifecycle. Each step calls or schedules the next."""

    def __init__(
        self, catalogue: Catalogue, eeps: list[Eep], state: EepState, clock: Clock
    ) -> None:
        self.env = simpy.Environment()
        self.eeps, self.tolerance = eeps, clock.tolerance
        self.ended: list[Job] = []
        """The jobs whose end time is known. It may be in the future."""
        self.fetches: dict[tuple[int, int], CodeFetch] = {}
        """The code fetches in progress, keyed by EEP index and type index."""
        self._state, self._load = state, state.counts
        self.schedule = clock.make_schedule_function(self.env)
        self._register_deadline = DeadlineTimer(self.schedule, self._expire_job).register
        self.transfers = TransferManager(self.schedule, self._register_deadline)
        # Steps that the scenario does not need are skipped here, to avoid a check per request.
        self._scenario = scenario = catalogue.scenario
        self._uploads, self._fetches_code = (
            scenario.has_uploads,
            bool(scenario.layout.proxylet_server),
        )
        # `_on_instance_ready` and `_on_code_ready` are the steps that follow each acquisition.
        self._on_instance_ready = (
            self._fetch_content if scenario.content_server else self._execute_job
        )
        self._on_code_ready = (
            self._acquire_instance if catalogue.has_instances else self._on_instance_ready
        )
        prepare = self._acquire_code if self._fetches_code else self._on_code_ready
        steps = LifecycleSteps(
            self._call_at,
            None if prepare == self._execute_job else prepare,
            self._execute_on_event,
            self._finish_execution,
            self._run_to_completion,
        )
        for eep, scheduler_class in zip(eeps, get_scheduler_classes(catalogue), strict=True):
            eep.attach(scheduler_class, steps)

    def set_routing_table(self, table: RoutingTable) -> None:
        """Use the paths of `table` for all subsequent messages."""
        layout = table.graph.layout
        for eep in self.eeps:
            eep.get_client_path = table.make_client_path_lookup(eep.index)
            eep.content_path = table.get_path_from_server(eep.index, self._scenario.content_server)
            eep.code_path = table.get_path_from_server(eep.index, layout.proxylet_server)

    # 1. The request leaves its client for an EEP.

    def depart(self, job: Job, now: float) -> None:
        table = job.phase.table
        self._load[job.eep_index] += 1
        if (
            self._uploads
            and job.size
            and (path := table.get_path_from_client(job.eep_index, job.client))
            and path.hops
        ):
            self.transfers.send(job, path, job.size, now, self._schedule_arrival)
        else:
            self._schedule_arrival(job, now + table.client_delays.item(job.eep_index, job.client))

    def _schedule_arrival(self, job: Job, time: float) -> None:
        if time - job.deadline > self.tolerance:
            self._register_deadline(job)
        else:
            self.schedule(time, job, self.arrive, ARRIVAL)

    # 2. The EEP's scheduler starts it or queues it, or it is rejected.

    def arrive(self, job: Job) -> None:
        if job.outcome != PENDING:
            return
        eep, now = job.eep, job.due_time
        eep.scheduler.submit(job, now)
        if job.stage != IN_TRANSIT:
            return
        if eep.waiting_count < eep.queue_capacity:
            job.stage = WAITING
            eep.waiting_count += 1
            eep.queue_time_offset -= now
            if job.deadline < math.inf:
                self._register_deadline(job)
        else:
            self.abort(job, now, REJECTED)
            eep.scheduler.cancel(job, now)

    # 3. Once it has started, the EEP gets its code, an instance and its content, and executes it.

    def _acquire_code(self, job: Job, now: float) -> None:
        eep, proxylet = job.eep, job.service.proxylet
        if eep.cache.touch(proxylet):
            eep.hits += 1
            self._on_code_ready(job, now)
            return
        eep.cold_starts += 1
        job.is_cold_start = True
        if (key := (job.eep_index, proxylet)) not in self.fetches:
            if (path := eep.code_path) is None:
                self.schedule(now, job, self._on_no_path, IN_PROGRESS)
                return
            fetch = self.fetches[key] = CodeFetch(eep, proxylet)
            self._state.fetching[key] = True
            self.transfers.fetch(
                fetch, path, job.service.properties.code_size, now, self._schedule_code_arrival
            )
        self.fetches[key].jobs.append(job)
        self._register_deadline(job)

    def _schedule_code_arrival(self, fetch: CodeFetch, time: float) -> None:
        self.schedule(time, fetch, self._on_code_arrival, IN_PROGRESS)

    def _on_code_arrival(self, fetch: CodeFetch) -> None:
        if fetch.hop_index >= 0:
            self.remove_fetch(fetch)
            fetch.eep.cache.install(fetch.proxylet)
            for job in fetch.jobs:
                if job.outcome == PENDING:
                    self._on_code_ready(job, fetch.due_time)

    def remove_fetch(self, fetch: CodeFetch) -> None:
        del self.fetches[fetch.eep.index, fetch.proxylet]
        self._state.fetching[fetch.eep.index, fetch.proxylet] = False

    def _acquire_instance(self, job: Job, now: float) -> None:
        eep, start_up = job.eep, job.service.properties.start_up
        if start_up is None:
            self._on_instance_ready(job, now)
            return
        job.instance = instance = eep.instances.acquire(job.service.proxylet, start_up, now)
        # Start-up continues after a job expires, so an idle instance may not be ready yet.
        is_cold = instance.ready_time - now > self.tolerance or not instance.is_used
        instance.is_used = True
        # Count each job once. If code is fetched, `_acquire_code` has already counted a hit.
        if not job.is_cold_start:
            eep.hits += (not is_cold) - self._fetches_code
            eep.cold_starts += is_cold
        if not is_cold:
            self._on_instance_ready(job, now)
            return
        job.is_cold_start = True
        if instance.ready_time - job.deadline > self.tolerance:
            self._register_deadline(job)
        else:
            self.schedule(instance.ready_time, job, self._on_instance_started, IN_PROGRESS)

    def _on_instance_started(self, job: Job) -> None:
        if job.outcome == PENDING:
            self._on_instance_ready(job, job.due_time)

    def _fetch_content(self, job: Job, now: float) -> None:
        if path := job.eep.content_path:
            self.transfers.fetch(job, path, job.size, now, self._execute_job)
        else:
            self.schedule(now, job, self._on_no_path, IN_PROGRESS)

    def _execute_job(self, job: Job, time: float) -> None:
        job.eep.execute(job, time)

    def _execute_on_event(self, job: Job, time: float) -> None:
        """Call the scheduler's overridden `execute` when the simulation clock reaches `time`."""
        self._register_deadline(job)
        self.schedule(time, job, self._on_prepared, IN_PROGRESS)

    def _on_prepared(self, job: Job) -> None:
        if job.outcome == PENDING:
            job.eep.scheduler.execute(job, job.due_time)

    def _call_at(self, time: float, callback: Callable[[float], None]) -> None:
        if not time >= self.env.now - 2 * self.tolerance:
            raise ValueError(f"call_at needs a time of at least {self.env.now:g} s, got {time!r}.")
        self.schedule(time, Timer(), lambda timer: callback(timer.due_time), IN_PROGRESS)

    def _run_to_completion(self, job: Job, time: float) -> None:
        time += job.execution_time
        if time - job.deadline > self.tolerance:
            self._register_deadline(job)
        else:
            self.schedule(time, job, self._on_executed, IN_PROGRESS)

    def _finish_execution(self, job: Job, now: float) -> None:
        if job.stage != RUNNING or job.outcome != PENDING:
            raise ValueError(f"cannot finish job {job.id}, which is not running.")
        if getattr(job, "callbacks", None):  # The job's timer is still scheduled.
            raise ValueError(f"cannot finish job {job.id} unless `execute` is overridden.")
        job.due_time = now
        self._on_executed(job)

    # 4. The scheduler releases it, and the reply goes to the client.

    def _on_executed(self, job: Job) -> None:
        if job.outcome != PENDING:
            return
        eep, now, size = job.eep, job.due_time, job.output_size
        job.stage, job.reply_time, job.server_time = REPLYING, now, now - job.start_time
        self._load[job.eep_index] -= 1
        if job.instance:
            eep.instances.release(job.instance, now)
        eep.scheduler.release(job, now)
        path = eep.get_client_path(job.client)
        if path is None:
            self.end(job, now, FAILED)
        elif size and path.hops:
            self.transfers.send(job, path, size, now, self._deliver_reply)
        else:
            job.path, job.byte_count = path, size
            self._deliver_reply(job, now + path.delay)
        if eep.waiting_count:
            eep.scheduler.dispatch(now)

    def _deliver_reply(self, job: Job, time: float) -> None:
        """End `job`, whose reply the links deliver at `time`, applying its type's bandwidth."""
        if job.outcome != PENDING:
            return
        path = job.path
        if job.byte_count:
            job.transit_time = time - job.reply_time - path.delay
            rate_limited_time = (
                job.reply_time + 8 * job.byte_count / job.service.bandwidth + path.delay
            )
            time = rate_limited_time if rate_limited_time > time else time
        job.delivery_time = time
        if time - job.deadline > self.tolerance:
            self.end(job, job.deadline, EXPIRED)
        else:
            job.end_time, job.outcome = time, LOST if job.loss_draw < path.loss else COMPLETED
            self.ended.append(job)

    # Termination, which happens exactly once per request.

    def end(self, job: Job, time: float, outcome: int) -> None:
        job.end_time = time
        job.outcome = outcome
        self.ended.append(job)

    def abort(self, job: Job, now: float, outcome: int) -> None:
        """End `job` at any stage, and release its slot or queue entry. Its transfer continues."""
        self.end(job, now, outcome)
        eep = job.eep
        self._load[job.eep_index] -= job.stage != REPLYING
        if job.stage == WAITING:
            eep.waiting_count -= 1
            eep.queue_time_offset += now
            eep.scheduler.cancel(job, now)
        elif job.stage == RUNNING:
            job.server_time = now - job.start_time
            if job.instance:
                eep.instances.release(job.instance, now)
            eep.scheduler.release(job, now)

    def _expire_job(self, job: Job) -> None:
        self._abort_and_dispatch(job, job.deadline, EXPIRED)

    def _on_no_path(self, job: Job) -> None:
        self._abort_and_dispatch(job, job.due_time, FAILED)

    def _abort_and_dispatch(self, job: Job, now: float, outcome: int) -> None:
        if job.outcome == PENDING:
            self.abort(job, now, outcome)
            job.eep.dispatch(now)
