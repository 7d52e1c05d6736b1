"""The network's interface: issue requests, advance the clock, and collect the results."""

import bisect
import heapq
import math
import sys
from collections.abc import Sequence
from operator import attrgetter
from typing import NoReturn

from alansim.clock import REPORT, Clock, Timer
from alansim.errors import RunError
from alansim.model.services import Catalogue
from alansim.network.dispatch import Dispatcher
from alansim.network.eep import Eep
from alansim.network.eep_state import EepState
from alansim.network.lifecycle import FAILED, RequestLifecycle
from alansim.network.messages import Job
from alansim.network.observations import pack_observations
from alansim.network.outages import apply_outage, is_down
from alansim.network.paths import RoutingTables
from alansim.network.phase import Router
from alansim.network.processes import start_processes
from alansim.network.schedulers.registry import SCHEDULERS
from alansim.plugins import PROCESS, PluginError
from alansim.schema import network as schema
from alansim.schema.conditions import ConditionChange
from alansim.workload.source import RequestBatch
from learners.arrays import Flags, Floats, Indices
from learners.user_code import format_user_traceback

_get_due_time, _get_id = attrgetter("due_time"), attrgetter("id")


class Network:
    """For each batch, call `prepare_batch`, then `issue_requests`, `advance`, `collect_ended`."""

    def __init__(
        self, catalogue: Catalogue, changes: Sequence[ConditionChange], clock: Clock
    ) -> None:
        scenario = catalogue.scenario
        self._changes, self._clock = changes, clock
        self.router = Router(catalogue, RoutingTables(scenario, changes, clock))
        self._graph = self.router.tables.graph
        self._state = state = EepState(scenario)
        *self._eeps, self._null_eep = (
            Eep(index, name, eep_config, catalogue.hardware.item(index), state, clock.tolerance)
            for index, (name, eep_config) in enumerate(
                [*scenario.layout.eeps.items(), ("", schema.EepConfig())]
            )
        )
        self._processes = scenario.settings.processes
        self._user_schedulers = sorted({e.config.scheduler for e in self._eeps} - SCHEDULERS.keys())
        # The user's code may schedule events for ever, so the run then ends with its last job.
        self._has_user_timers = bool(self._processes or self._user_schedulers)
        try:
            self._lifecycle = RequestLifecycle(catalogue, self._eeps, state, clock)
        except Exception as error:
            self._raise_for_plugins(error)
        self._lifecycle.set_routing_table(
            self.router.tables[changes[0].conditions.failed_components]
        )
        for eep in self._eeps:
            eep.set_available(not is_down(eep, changes[0].conditions.failed_components), 0.0)
        self._event_loop_methods = (
            self._lifecycle.env.peek,
            self._lifecycle.env.step,
            self._lifecycle.arrive,
        )
        self._route_counts = [0] * len(scenario.routes)
        self._report_interval, self._last_report_index = scenario.settings.network.load_reports, 0
        self._duration = scenario.settings.duration or 0.0
        if self._processes:
            plugins = [catalogue.plugins[PROCESS][name] for name in self._processes]
            start_processes(plugins, self._lifecycle)
        self._n_collected = 0
        self._applied_change_count = 1
        self._n_started = 0
        self._issued: list[Job] = []
        self._arriving: list[Job] = []
        """The jobs that have not yet left their clients or reached their EEPs."""
        self._future_ends: list[tuple[float, int, Job]] = []
        """A heap of the jobs whose end time is known and is in the future."""
        self._in_flight: list[Job] | None = None
        """The jobs that an outage could affect, or None if the run has no outages."""
        if any(change.conditions.outages for change in changes):
            self._in_flight = []
        self._purge_threshold = 0

    # Issue

    def prepare_batch(self, batch: RequestBatch) -> Flags:
        """Load the next `batch`, and return its availability mask as requests × choices."""
        eeps, self._batch = [*self._eeps, self._null_eep], batch
        self._dispatcher = Dispatcher(batch, self.router, eeps, self._clock)
        return self._dispatcher.available

    def issue_requests(self, choices: list[int]) -> None:
        """Issue the next requests of the batch, one for each of `choices`. Call `advance` next."""
        self._issued = self._dispatcher.create_jobs(choices, self._state)

    # Advance

    def advance(self, until: float) -> None:
        """Process events up to `until`: the next arrival time, or infinity after the last."""
        jobs, changes = self._issued, self._changes
        if self._report_interval:
            self._schedule_reports(self._report_interval, until)
        try:
            while self._applied_change_count < len(changes):
                change = changes[self._applied_change_count]
                preceding_count = change.first_id - self._n_started
                if change.time > until or preceding_count > len(jobs):
                    break
                # A change after the last arrival applies only if it precedes the end of the run.
                if until == math.inf and preceding_count == len(jobs):
                    self._process_events(jobs, 0.0)
                    jobs = []
                    if not self._advance_within_run(change.time):
                        break
                self._process_events(jobs[:preceding_count], change.time)
                jobs = jobs[preceding_count:]
                self._apply_change(change, changes[self._applied_change_count - 1])
                self._applied_change_count += 1
            self._process_events(jobs, until)
            if until == math.inf:
                self._check_all_ended()
        except Exception as error:
            self._raise_for_plugins(error)

    def _check_all_ended(self) -> None:
        if count := self._count_pending():
            raise ValueError(f"{count:,} jobs were never started or never finished.")

    def _raise_for_plugins(self, error: Exception) -> NoReturn:
        """Raise `error`, as a RunError that names the user's code if any can have caused it."""
        sources = [f"the scheduler {name}" for name in self._user_schedulers]
        sources += [f"a process that {name} started" for name in self._processes]
        if not sources or isinstance(error, RunError):
            raise error
        details = format_user_traceback(error.__cause__ or error)
        raise PluginError(f"{' or '.join(sources)} failed:\n{details}") from error

    def _schedule_reports(self, interval: float, until: float) -> None:
        """Schedule the last load report before each arrival. Earlier reports are never read."""
        first_row = self._issued[0].id - self._batch.first_id
        arrivals = self._batch.arrivals[first_row : first_row + len(self._issued)].tolist()
        for time in arrivals + [until] * (until < math.inf):
            if (
                report_index := int((time + self._clock.tolerance) / interval)
            ) > self._last_report_index:
                self._last_report_index = report_index
                self._lifecycle.schedule(
                    report_index * interval, Timer(), self._state.report_load, REPORT
                )

    def _process_events(self, jobs: list[Job], until: float) -> None:
        """Add `jobs` to the arriving jobs, and process them and SimPy's events up to `until`.

        At equal times, SimPy's events are processed first.
        """
        arriving, tolerance = self._arriving, self._clock.tolerance
        peek, step, arrive = self._event_loop_methods
        until = until + tolerance if until < math.inf else sys.float_info.max
        self._n_started += len(jobs)
        arriving += jobs
        if len(arriving) > 1:
            arriving.sort(key=_get_due_time)
        self._arriving = []
        if arriving and arriving[-1].due_time > until:
            due_count = bisect.bisect_right(arriving, until, key=_get_due_time)
            arriving, self._arriving = arriving[:due_count], arriving[due_count:]
        for job in arriving:
            now = job.due_time + tolerance
            while peek() <= now:
                step()
            if job.eep_index >= 0:
                arrive(job)
            else:
                self._process_departure(job)
        if self._has_user_timers and until == sys.float_info.max:
            until = self._drain_events()
        while peek() <= until:
            step()
        if self._in_flight is not None:
            self._in_flight += jobs
            if len(self._in_flight) > self._purge_threshold:
                self._in_flight = [
                    job
                    for job in self._in_flight
                    if job.end_time > until or job.delivery_time == math.inf
                ]
                self._purge_threshold = 2 * len(self._in_flight) + 256

    def _advance_within_run(self, time: float) -> bool:
        """Process events up to `time`. Return True if the simulation ends at or after `time`."""
        while self._count_pending():
            next_time = min([self._lifecycle.env.peek(), *map(_get_due_time, self._arriving[:1])])
            if next_time > time:
                return True
            self._process_events([], next_time)
        return self._get_end_time() >= time

    def _drain_events(self) -> float:
        """Process events until every job has an end time. Return the end time of the run."""
        while self._count_pending() and self._lifecycle.env.peek() < math.inf:
            self._lifecycle.env.step()
        return self._get_end_time()

    def _count_pending(self) -> int:
        """Return the number of issued jobs that have no end time yet."""
        return (
            self._n_started
            - self._n_collected
            - len(self._future_ends)
            - len(self._lifecycle.ended)
        )

    def _get_end_time(self) -> float:
        end_times = [job.end_time for job in self._lifecycle.ended] + [
            end for end, _, _ in self._future_ends
        ]
        return max([self._duration, *end_times])

    def _process_departure(self, job: Job) -> None:
        self._dispatcher.assign_eep(job, self._state, self._route_counts)
        if job.eep_index < 0:
            self._lifecycle.end(job, job.due_time, FAILED)
        else:
            self._lifecycle.depart(job, job.due_time)

    def _apply_change(self, change: ConditionChange, previous: ConditionChange) -> None:
        lifecycle, down, previous_down = (
            self._lifecycle,
            change.conditions.failed_components,
            previous.conditions.failed_components,
        )
        if down != previous_down:
            lifecycle.set_routing_table(self.router.tables[down])
        if down - previous_down:
            apply_outage(
                lifecycle, self._graph, self._in_flight or (), down - previous_down, change.time
            )
            # The outage may have changed end times in the heap.
            lifecycle.ended += [job for _, _, job in self._future_ends]
            self._future_ends.clear()
        for eep in self._eeps if down != previous_down else ():
            if is_down(eep, down) != is_down(eep, previous_down):
                eep.set_available(not is_down(eep, down), change.time)

    # Read

    def collect_ended(self, until: float) -> Floats | None:
        """Return an `OBSERVED` row for each job that newly ended by `until`, by id, or None."""
        jobs, future_ends = [], self._future_ends
        until += self._clock.tolerance
        for job in self._lifecycle.ended:
            if job.end_time <= until:
                jobs.append(job)
            else:
                heapq.heappush(future_ends, (job.end_time, job.id, job))
        self._lifecycle.ended.clear()
        while future_ends and future_ends[0][0] <= until:
            jobs.append(heapq.heappop(future_ends)[2])
        jobs.sort(key=_get_id)
        self._n_collected += len(jobs)
        return pack_observations(jobs) if jobs else None

    def get_state(self, rows: slice) -> tuple[Indices, Flags, Floats, Indices]:
        """Return `load`, `caches`, `backlog` and `eeps` of `Requests`, for `rows` of the batch."""
        return self._state.take_snapshot(
            self._dispatcher.get_eeps(rows, self._state, self._route_counts)
        )

    @property
    def eeps(self) -> list[Eep]:
        return self._eeps

    @property
    def hops(self) -> list[tuple[str, str]]:
        """The endpoints of each direction of each link."""
        return list(self._graph.hops)

    def get_eep_totals(self, now: float) -> list[float]:
        """Return the `EEP_TOTALS` values of all EEPs up to `now`, concatenated."""
        return [total for eep in self._eeps for total in eep.get_totals(now)]

    def get_hop_totals(self, now: float) -> list[float]:
        """Return the busy seconds and byte count of all hops up to `now`, concatenated."""
        return [
            total
            for hop in self._graph.hops.values()
            for total in (hop.get_busy_time(now), hop.byte_count)
        ]

    @property
    def in_transit_message_count(self) -> int:
        return self._lifecycle.transfers.in_transit_count

    def describe_overload(self, now: float) -> str:
        """Return a message that identifies the overloaded link or EEP and suggests a fix."""
        eep = max(self._eeps, key=attrgetter("waiting_count"))
        hop = max(self._graph.hops.values(), key=attrgetter("busy_until"), default=None)
        if hop and hop.busy_until - now > now / 100 and eep.waiting_count < self._n_started / 100:
            return (
                f"The link from '{hop.ends[0]}' to '{hop.ends[1]}' is overloaded: it has "
                f"{hop.busy_until - now:,.0f} s of messages queued. Lower the load or the sizes, "
                "or raise its `bandwidth`."
            )
        if eep.waiting_count:
            return (
                f"EEP '{eep.name}' is overloaded: {eep.waiting_count:,} requests are queued. "
                "Lower the load, add `slots`, or set `queue` or `time_to_live`."
            )
        return "Requests arrive faster than they end. Lower the load, or reduce `time_to_live`."
