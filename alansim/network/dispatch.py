"""Conversion of a learner's choices to jobs, each with an EEP, a service and an execution time."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from math import inf, nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alansim.clock import Clock
from alansim.model.choices import Choices
from alansim.network.eep import IN_TRANSIT, PENDING, Eep
from alansim.network.eep_state import EepState
from alansim.network.messages import Job
from alansim.network.phase import Phase, Router
from alansim.network.routing import RoutingRequest
from alansim.workload.source import RequestBatch
from learners.arrays import Indices


class Dispatcher:
    """Precomputes, for an entire batch, every value that does not depend on the load."""

    def __init__(self, batch: RequestBatch, router: Router, eeps: list[Eep], clock: Clock) -> None:
        catalogue, scenario = router.catalogue, router.catalogue.scenario
        self._batch, self._first_id = batch, batch.first_id
        self._eeps, self._rules = eeps, router.rules
        choices, request_count = Choices(scenario), len(batch)
        self._choice_pairs = list(
            zip(choices.proxylets.tolist(), choices.routes.tolist(), strict=True)
        )
        self._types = np.arange(len(scenario.types))
        self._dynamic_routes = [route for route, rule in enumerate(router.rules) if rule.dynamic]
        self._phases = [(Phase(router, conditions), rows) for conditions, rows in batch.phases]
        self._phase_indices = np.repeat(
            range(len(self._phases)), [rows.stop - rows.start for _, rows in self._phases]
        )
        self._cached_selection: tuple[int, Indices] | None = None
        """The row of the last single-request offer, and its EEP for each choice."""
        # The first request is offered at 0 s, and a process may change slots before it leaves.
        self._early_offer_row = 0 if scenario.settings.processes and not batch.first_id else -1

        self.available = np.empty((request_count, len(choices)), bool)
        self._default_eeps = np.empty((request_count, len(router.rules)), np.intp)
        """Requests × routes: the EEP, or −1 for none. For a dynamic rule it is the nearest."""
        delays = np.empty(self._default_eeps.shape)
        sizes, n_services = np.ascontiguousarray(batch.values["size"]), len(catalogue.properties)
        demands = catalogue.service_model.get_demands(batch)
        requests = {"id": batch.ids[:, None], "size_bytes": sizes[:, None]}
        output_sizes = catalogue.service_model.get_output_size(requests, np.arange(n_services))
        for phase, rows in self._phases:
            clients = batch.clients[rows]
            self._default_eeps[rows] = default_eeps = phase.default_eeps[clients]
            delays[rows] = phase.table.client_delays[default_eeps, clients[:, None]]
            self.available[rows] = choices.get_availability_mask(
                phase.conditions, batch.classes[rows], default_eeps >= 0
            )
            demands[rows] *= [service.slowdown for service in phase.services]
        self.available.flags.writeable = False
        self._default_eeps_by_choice = choices.tile_by_type(self._default_eeps)

        # If the EEP is known and the path needs no events, the job's first event is at the EEP.
        deadlines = np.fmin(
            clock.correct_rounding(batch.arrivals + batch.values["time_to_live"]), np.inf
        )
        is_direct = self._default_eeps >= 0
        # Such a job counts as load from its issue, so nothing may read the load between offers.
        is_direct &= not (self._dynamic_routes or scenario.settings.network.load_reports)
        eep_arrival_times = batch.arrivals[:, None] + np.where(is_direct, delays, 0)
        is_direct &= eep_arrival_times - deadlines[:, None] <= clock.tolerance
        if scenario.has_uploads:
            is_direct[sizes > 0] = False
        start_times = np.where(
            is_direct, clock.correct_rounding(eep_arrival_times), batch.arrivals[:, None]
        )

        # Flat memoryviews have the fastest scalar indexing.
        self._direct_eeps = np.where(is_direct, self._default_eeps, -1).reshape(-1).data
        self._start_times, self._demands = start_times.reshape(-1).data, demands.reshape(-1).data
        self._n_routes, self._n_services = len(router.rules), n_services
        self._output_sizes = output_sizes.reshape(-1).data
        columns = batch.clients, sizes, batch.values["guarantee"], deadlines, batch.loss_draws
        phases = (itertools.repeat(phase, rows.stop - rows.start) for phase, rows in self._phases)
        self._requests = zip(
            itertools.count(),
            itertools.chain(*phases),
            *map(_iterate_scalars, columns),
            strict=False,
        )

    def get_eeps(self, rows: slice, state: EepState, route_counts: list[int]) -> Indices:
        """Return requests × choices: the EEP that each choice would use in `state`, or −1."""
        if not self._dynamic_routes:
            return self._default_eeps_by_choice[rows]
        if self._cached_selection and self._cached_selection[0] == rows.start == rows.stop - 1:
            return self._cached_selection[1]
        eeps, is_single_request = (
            self._default_eeps_by_choice[rows].copy(),
            rows.stop - rows.start == 1,
        )
        is_single_request &= rows.start != self._early_offer_row
        keys = self._phase_indices[rows].tolist(), self._batch.clients[rows].tolist()
        by_client = defaultdict(list)
        for offset, key in enumerate(zip(*keys, strict=True)):
            by_client[key].append(offset)
        for (phase, client), offsets in by_client.items():
            candidates = self._phases[phase][0].table.get_candidates(client)
            for route in self._dynamic_routes if len(candidates.eeps) else ():
                rule, columns = self._rules[route], eeps[:, route :: self._n_routes]
                select = rule.select if is_single_request else rule.predict
                is_per_request = len(offsets) == 1 or rule.varies_by_request(candidates.table)
                for offset in offsets if is_per_request else offsets[:1]:
                    row, sequence_number = rows.start + offset, route_counts[route] + offset
                    request = RoutingRequest(
                        self._batch, row, self._types, candidates, sequence_number
                    )
                    columns[offset if is_per_request else offsets] = candidates.eeps[
                        select(request, state)
                    ]
        # A single offered request departs in this same state, so its selection is reusable.
        self._cached_selection = (rows.start, eeps) if is_single_request else None
        eeps.flags.writeable = False
        return eeps

    def create_jobs(self, choices: list[int], state: EepState) -> list[Job]:
        """Create the next jobs, one for each of `choices`. Unrouted jobs start at their clients."""
        choice_pairs, eeps, direct_eeps, start_times = (
            self._choice_pairs,
            self._eeps,
            self._direct_eeps,
            self._start_times,
        )
        demands, n_routes, n_services = self._demands, self._n_routes, self._n_services
        jobs, first_id, load, output_sizes = [], self._first_id, state.counts, self._output_sizes
        for choice, request in zip(choices, self._requests):  # noqa: B905
            job = Job()
            row, phase, job.client, job.size, job.guarantee, job.deadline, job.loss_draw = request
            job.id, job.phase, job.choice = first_id + row, phase, choice
            proxylet, route = choice_pairs[choice]
            job.due_time = start_times[flat_index := row * n_routes + route]
            job.eep_index = eep_index = direct_eeps[flat_index]
            load[eep_index] += eep_index >= 0
            job.eep = eep = eeps[eep_index]
            job.service = service = phase.services_by_hardware[eep.hardware][proxylet]
            job.execution_time = demands[flat_index := row * n_services + service.index] / eep.speed
            job.output_size = output_sizes[flat_index]
            job.stage, job.outcome, job.instance = IN_TRANSIT, PENDING, None
            job.end_time, job.wait_time = inf, nan
            job.is_cold_start = job.has_deadline_timer = False
            job.server_time = job.transit_time = job.delivery_time = 0.0
            job.slot_power = job.link_energy = 0.0
            jobs.append(job)
        return jobs

    def assign_eep(self, job: Job, state: EepState, route_counts: list[int]) -> None:
        """Assign an EEP to a job as it leaves its client. `eep_index` stays −1 if none is up."""
        row, (proxylet, route) = job.id - self._first_id, self._choice_pairs[job.choice]
        rule, job.eep_index = self._rules[route], self._default_eeps.item(row, route)
        if self._cached_selection and self._cached_selection[0] == row:
            job.eep_index = self._cached_selection[1].item(job.choice)
        elif rule.dynamic and job.eep_index >= 0:
            candidates = job.phase.table.get_candidates(job.client)
            request = RoutingRequest(self._batch, row, proxylet, candidates, route_counts[route])
            job.eep_index = candidates.eeps.item(rule.select(request, state))
        route_counts[route] += 1
        job.eep = eep = self._eeps[job.eep_index]
        job.service = service = job.phase.services_by_hardware[eep.hardware][proxylet]
        flat_index = row * self._n_services + service.index
        job.execution_time = self._demands[flat_index] / eep.speed
        job.output_size = self._output_sizes[flat_index]


def _iterate_scalars(column: NDArray[Any]) -> Iterable[Any]:
    """Iterate over `column` lazily as Python scalars, which keeps the working set small."""
    if (column == column[0]).all():
        return itertools.repeat(column.item(0), len(column))
    return np.ascontiguousarray(column).data
