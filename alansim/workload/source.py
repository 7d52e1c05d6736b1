"""Generation of a run's requests in batches."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from alansim.clock import Clock
from alansim.random_streams import create_random_stream
from alansim.scenario.scenario import Scenario
from alansim.schema.conditions import Conditions
from alansim.workload.arrival_process import ArrivalProcess, OpenLoopArrivals
from alansim.workload.mobility import MobilityModel
from alansim.workload.population import DRAWS_PER_REQUEST, FieldValues, Population
from learners.arrays import Floats, Indices


@dataclass(frozen=True)
class RequestBatch:
    """Consecutive requests. The draws are uniform numbers, the same for every learner."""

    ids: Indices
    """Request ids, which count from 0 in order of arrival."""
    epochs: Indices
    arrivals: Floats
    clients: Indices
    classes: Indices
    values: FieldValues
    work: Floats
    execution_draws: Floats
    loss_draws: Floats
    label_draws: Floats
    routing_draws: Floats
    phases: list[tuple[Conditions, slice]]
    """The conditions and the rows of each interval between condition changes."""

    def __len__(self) -> int:
        return len(self.arrivals)

    @property
    def first_id(self) -> int:
        return self.ids.item(0)

    def __getitem__(self, rows: slice) -> RequestBatch:
        """Return the requests in `rows`, with no `phases`."""
        arrays = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return RequestBatch(phases=[], **arrays)


class RequestSource:
    """Generates requests. Each uses one row of uniform draws, so batch size has no effect."""

    def __init__(
        self, scenario: Scenario, seed: int, arrivals: ArrivalProcess | None = None
    ) -> None:
        self._scenario = scenario
        workload, clients = scenario.settings.workload, scenario.layout.clients
        self.arrivals = arrivals or OpenLoopArrivals(scenario, seed)
        self.clock, self.changes = Clock(span := self.arrivals.horizon), self.arrivals.changes
        with scenario.document.locate_errors():
            self._mobility = workload.mobility and MobilityModel(
                workload.mobility, clients, seed, span
            )
        self._first_ids = np.array([change.first_id for change in self.changes])
        self._population = Population(workload, seed)
        self._get_rng = functools.cache(functools.partial(create_random_stream, seed))
        self._drawn_count = 0

    def draw(self, count: int) -> RequestBatch:
        first_id, trace = self._drawn_count, self._scenario.trace
        arrivals = self.arrivals.take(count)
        self._drawn_count += len(arrivals)
        uniform_draws = self._get_rng("requests").random((len(arrivals), DRAWS_PER_REQUEST + 4))
        client_draws, execution_draws, loss_draws, label_draws = uniform_draws[
            :, DRAWS_PER_REQUEST:
        ].T

        phases = list(self._split_into_phases(first_id, self._drawn_count))
        trace_rows, population = slice(first_id, self._drawn_count), self._population
        if trace and trace.classes is not None:
            classes = trace.classes[trace_rows]
            values = population.draw_fields(classes, uniform_draws[:, 1:DRAWS_PER_REQUEST])
        else:
            classes, values = (
                np.empty(len(uniform_draws), np.intp),
                np.empty(len(uniform_draws), population.dtype),
            )
            for conditions, rows in phases:
                classes[rows], values[rows] = population.draw(
                    uniform_draws[rows, :DRAWS_PER_REQUEST], conditions
                )
        population.add_user_fields(values, lambda name: self._get_rng(f"field {name}"))
        work = population.draw_work(classes, self._get_rng("work").random(len(uniform_draws)))
        for name, column in trace.fields.items() if trace else ():
            (work if name == "work" else values[name])[:] = column[trace_rows]

        if trace and trace.clients is not None:
            clients = trace.clients[trace_rows]
        elif self._mobility:
            clients = self._mobility.get_clients(client_draws, arrivals)
        else:
            clients = (client_draws * len(self._scenario.layout.clients)).astype(np.intp)
        draws = (
            execution_draws,
            loss_draws,
            label_draws,
            self._get_rng("routing").random(len(uniform_draws)),
        )
        ids = np.arange(first_id, self._drawn_count)
        epochs = self._scenario.get_epoch(ids)
        return RequestBatch(ids, epochs, arrivals, clients, classes, values, work, *draws, phases)

    def _split_into_phases(self, start: int, stop: int) -> Iterator[tuple[Conditions, slice]]:
        phase_start = start
        while phase_start < stop:
            next_index = int(self._first_ids.searchsorted(phase_start, "right"))
            phase_end = (
                stop if next_index == len(self.changes) else min(stop, self._first_ids[next_index])
            )
            yield (
                self.changes[next_index - 1].conditions,
                slice(phase_start - start, int(phase_end) - start),
            )
            phase_start = int(phase_end)
