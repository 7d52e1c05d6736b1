"""Drives a learner outside the simulator, and tracks load, epochs and rewards."""

import itertools
import math
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alansim.experiments.journal import SIMULATOR_ONLY_COLUMNS
from alansim.experiments.runner import RunSetup
from alansim.experiments.saved_learner import SavedLearner
from alansim.live.load_tracker import LoadTracker
from alansim.live.term_validation import MeasuredRequests
from alansim.model.choices import Choices
from alansim.model.measures import FIELD_COLUMNS
from alansim.model.rewards import Criteria
from alansim.network.paths import NULL_PATH
from alansim.network.phase import Phase
from alansim.random_streams import create_random_stream
from alansim.simulation.agent import Agent, build_feedback
from alansim.simulation.problem import build_problem
from alansim.simulation.request_log import assemble_records
from alansim.workload.population import FieldValues, sample_typical_requests
from learners import FIELDS, Outcome, Requests, registry
from learners.arrays import Flags, Floats, Indices

DEFAULT_TIMEOUT = 60.0
"""The timeout in seconds for a request with no time to live, unless its caller still awaits it."""
MAX_IN_FLIGHT = 20_000
"""Above this in-flight count, the oldest requests expire early."""

COMPLETED, REJECTED, EXPIRED, _, FAILED = map(int, Outcome)

_ENDED_COLUMNS = (
    *("id", "outcome", "end_s", "slot_time_s", "execution_s", "pace_bps"),
    *("eep", "arrival_s", "choice", "client", "class"),
)
"""The columns of an ended request, before its fields. `execution_s` is NaN unless reported."""
_WARM_UP_REQUEST_COUNT = 1000
_TIME_TO_LIVE_INDEX = FIELDS.index("time_to_live")

Bits = NDArray[np.uint8]


class Driver:
    """Feeds real requests to an `Agent`, and scores them.

    Call `select`, then `start_request` and `end_request` for each request, and `end_epoch` between
    epochs. Times are seconds from the start. `sink` receives each epoch's ended requests and their
    rewards, which are NaN if a term raised an error. `timeout` replaces a missing time to live.
    It is not thread-safe, and raises `LearnerError` and `PluginError`.
    """

    def __init__(
        self,
        setup: RunSetup,
        sink: Callable[[MeasuredRequests, Floats], None] | None = None,
        timeout: float = math.inf,
        warm_up: bool = True,
        stream_index: int = 0,
    ) -> None:
        self.setup, scenario, spec = setup, setup.scenario, setup.spec
        self._settings = settings = scenario.settings
        self.network, self.choices = Phase.create_initial(scenario), Choices(scenario)
        self._sink, self._load_tracker = sink, LoadTracker(scenario)
        self._score_requests: Callable[[MeasuredRequests], Floats] = Criteria(scenario).score
        self._timeout = timeout
        self._eep_by_choice = self.choices.tile_by_type(self.network.default_eeps)
        self._column_names = (*_ENDED_COLUMNS, *FIELD_COLUMNS, *settings.workload.fields)
        self._epoch_length = settings.epoch_length
        self._eep_configs = list(scenario.layout.eeps.values())
        self.term_names = {
            name
            for criterion in settings.feedback.criteria
            for name, weight in criterion.weights.items()
            if weight
        }
        """The names of the reward terms with a nonzero weight."""
        self.in_flight: dict[int, tuple[Bits, float, tuple[Any, ...]]] = {}
        """Each request's bits, its deadline, and its columns from `eep` onward."""
        self._ended_requests: list[tuple[tuple[float, ...], Bits, int]] = []
        """Each request's row, its bits, and the outcome to report to the learner."""
        self.sent_count = self.completed_count = self._next_scan_count = 0
        self.performance = math.nan
        if warm_up and spec.target in registry.get_entry_points():
            Driver(setup, warm_up=False)._warm_up_jit()
        problem = build_problem(scenario, setup.encoder, spec.sees)
        rng = create_random_stream(settings.seed, "learner", stream_index)
        self.agent = Agent(spec, problem, rng, setup.state, setup.frozen)

    def get_eeps(self, clients: Indices) -> Indices:
        """Return the EEP that each choice uses, as a read-only `clients` × choices array."""
        eeps = self._eep_by_choice.take(clients, 0)
        eeps.flags.writeable = False
        return eeps

    def select(
        self,
        time: float,
        bits: Bits,
        values: FieldValues,
        clients: Indices,
        available: Flags,
        eeps: Indices | None = None,
        always_available: frozenset[int] = frozenset(),
    ) -> list[int]:
        """Return the learner's choices for the next requests to be sent.

        A caller may cache `eeps`, which is `get_eeps(clients)`, and `always_available`, which is
        the set of choices available to all these requests.
        """
        load_tracker, sent_count = self._load_tracker, self.sent_count
        if time > load_tracker.next_event_time:
            load_tracker.advance(time)
        ids = np.arange(sent_count, sent_count + clients.size)
        load, caches, backlog, eeps = load_tracker.take_snapshot(
            self.get_eeps(clients) if eeps is None else eeps
        )
        requests = Requests(
            ids, bits, values, clients, available, load, caches, backlog, eeps, time
        )
        return self.agent.select(requests, sent_count // self._epoch_length + 1, always_available)

    def start_request(
        self,
        time: float,
        choice: int,
        bits: Bits,
        values: Sequence[float],
        client: int,
        class_index: int,
    ) -> float:
        """Record the next request as in flight, and return its deadline."""
        time_to_live, eep = values[_TIME_TO_LIVE_INDEX], self._eep_by_choice.item(client, choice)
        deadline = time + (time_to_live if time_to_live == time_to_live else self._timeout)
        self.in_flight[self.sent_count] = (
            bits,
            deadline,
            (eep, time, choice, client, class_index, *values),
        )
        delay = self.network.table.client_delays.item(eep, client)
        self._load_tracker.add_request(self.sent_count, eep, time, delay, deadline)
        self.sent_count += 1
        return deadline

    def end_request(
        self,
        id: int,
        outcome: int,
        time: float,
        bandwidth: float = math.nan,
        execution: float = math.nan,
    ) -> bool:
        """Record the outcome of request `id`. Return False if it is not in flight."""
        if id not in self.in_flight:
            return False
        bits, deadline, row = self.in_flight.pop(id)
        eep = row[0]
        if time > deadline:
            outcome, time = EXPIRED, deadline
        load_tracker, reported_outcome = self._load_tracker, outcome
        if time > load_tracker.next_event_time:
            load_tracker.advance(time)
        if outcome == REJECTED:
            # A simulated EEP rejects only when its queue is full. Other rejections are outages.
            eep_config = self._eep_configs[eep]
            if (
                eep_config.queue is None
                or load_tracker.counts[eep] <= eep_config.slots + eep_config.queue
            ):
                reported_outcome = FAILED
        slot_time = load_tracker.remove_request(id, time, outcome)
        if execution == execution:  # Not NaN.
            slot_time = execution
        self._ended_requests.append(
            ((id, outcome, time, slot_time, execution, bandwidth, *row), bits, reported_outcome)
        )
        return True

    def end_epoch(self, time: float, awaited_ids: Container[int] = ()) -> float:
        """Score the ended requests and update the learner. Return their mean reward, or NaN.

        A request with no deadline expires after `DEFAULT_TIMEOUT`, unless it is in `awaited_ids`.
        """
        if self.sent_count >= self._next_scan_count:
            excess_count = len(self.in_flight) - MAX_IN_FLIGHT
            for index, (id, (_, deadline, row)) in enumerate(list(self.in_flight.items())):
                if deadline == math.inf and id not in awaited_ids:
                    deadline = row[1] + DEFAULT_TIMEOUT
                if index < excess_count or deadline < time:
                    self.end_request(id, EXPIRED, time)
            # An interval proportional to the in-flight count amortizes the scan.
            self._next_scan_count = self.sent_count + len(self.in_flight) // 8
        if not self._ended_requests:
            return math.nan
        ended, self._ended_requests = sorted(self._ended_requests), []
        rows, bits, outcomes = zip(*ended, strict=True)
        matrix = np.fromiter(itertools.chain.from_iterable(rows), np.float64)
        records = self.build_records(matrix.reshape(len(rows), -1))
        self.completed_count += int(np.count_nonzero(records["completed"]))
        rewards = np.where(records["completed"], np.nan, 0.0)
        try:
            rewards = self._score_requests(records)
        finally:
            if self._sink:
                self._sink(records, rewards)
        self.performance = float(np.add.reduce(rewards)) / len(rewards)
        if self.agent.accepts_feedback:
            feedback = build_feedback(
                self.setup.spec.sees,
                time,
                self.performance,
                records["id"],
                np.array(bits),
                records["choice"],
                rewards,
                np.array(outcomes, np.int8),
                records["latency_s"],
                records["slot_time_s"],
            )
            self.agent.update(feedback, self.sent_count // self._epoch_length + 1)
        return self.performance

    def describe_in_flight(self, first_id: int, time: float) -> MeasuredRequests | None:
        """Return the in-flight requests with ids >= `first_id`, as if they had failed at `time`."""
        rows = [
            (id, FAILED, time, 0.0, math.nan, math.nan, *self.in_flight[id][2])
            for id in range(first_id, self.sent_count)
            if id in self.in_flight
        ]
        return self.build_records(np.array(rows)) if rows else None

    def create_examples(self) -> MeasuredRequests:
        """Return synthetic completed requests that cover every choice."""
        eeps, choice_count = self._eep_by_choice.max(axis=0), len(self.choices)
        clients = self._eep_by_choice.argmax(axis=0)
        values = sample_typical_requests(self._settings.workload)[
            : max(_WARM_UP_REQUEST_COUNT, choice_count)
        ]
        rows = []
        for id, fields in enumerate(values.tolist()):
            choice = id % choice_count
            request_columns = eeps[choice], 0.0, choice, clients[choice], 0
            rows.append((id, COMPLETED, 0.001, 0.001, 0.001, 1e6, *request_columns, *fields))
        return self.build_records(np.array(rows))

    def build_records(self, rows: Floats) -> MeasuredRequests:
        """Convert the `rows` of ended requests to the columns of reward terms and records."""
        columns = np.ascontiguousarray(rows.T)
        catalogue, route_count = self.network.catalogue, len(self.setup.scenario.routes)
        records = assemble_records(
            MeasuredRequests, self._column_names, columns, catalogue, route_count
        )
        for name in ("id", "outcome", "choice", "client", "class"):
            records[name] = records[name].astype(np.intp)
        completed, records["transit_s"] = records["completed"], np.zeros(len(rows))
        records["latency_s"] = np.where(completed, records["latency_s"], np.nan)
        records.unmeasured_columns = set(SIMULATOR_ONLY_COLUMNS)
        if not np.isnan(records["execution_s"][completed]).any():
            records.unmeasured_columns.remove("execution_s")
        if self._settings.workload.classes and (records["class"][completed] < 0).any():
            records.unmeasured_columns.add("class")
        records["execution_s"] = records["slot_time_s"]  # The built-in terms accept the estimate.
        if records.catalogue.has_energy:
            indices = records["eep"].tolist(), records["client"].tolist()
            energy_rates = [*map(self._get_energy_rates, *indices, strict=True)]
            records["slot_power_w"], content, reply = np.array(energy_rates).T
            joules_per_byte = content + reply * records.get_service_property("output_ratio")
            records["link_energy_j"] = records["size_bytes"] * joules_per_byte
        if not self._settings.workload.classes:
            records["class"][:] = -1
        return records

    def export_learner(self) -> SavedLearner:
        """Return a snapshot of the learner that can be written to a file."""
        setup, spec, load_state = self.setup, self.setup.spec, self.agent.get_state()
        return SavedLearner(
            spec.name, spec.parameters, self.choices.names, setup.encoder, load_state
        )

    def _get_energy_rates(self, eep: int, client: int) -> tuple[float, float, float]:
        """Return the configured watts per slot, and the joules per byte of content and of reply."""
        scenario, table = self.setup.scenario, self.network.table
        eep_config, content = (
            self._eep_configs[eep],
            table.get_path_from_server(eep, scenario.content_server),
        )
        if scenario.has_uploads:
            content = table.get_path_from_client(eep, client)
        reply = table.get_path_to_client(eep, client)
        return (
            eep_config.compute_slot_power(eep_config.slots),
            (content or NULL_PATH).energy,
            (reply or NULL_PATH).energy,
        )

    def _warm_up_jit(self) -> None:
        """Process synthetic requests and close, so that no real request triggers compilation."""
        self._score_requests = lambda records: 0.5 * records["completed"]  # Bypasses plugin terms.
        values = sample_typical_requests(self._settings.workload)[:_WARM_UP_REQUEST_COUNT]
        clients = np.zeros(_WARM_UP_REQUEST_COUNT, np.intp)
        columns: list[Any] = [self.setup.encoder.encode(values), values, clients]
        columns.append(self._eep_by_choice[clients] >= 0)
        for column in columns:
            column.flags.writeable = False
        batch_sizes = itertools.cycle([1, min(self._settings.decide_every, 8)])
        while self.sent_count < _WARM_UP_REQUEST_COUNT:
            rows = slice(self.sent_count, self.sent_count + next(batch_sizes))
            for choice in self.select(
                self.sent_count / 1000, *(column[rows] for column in columns)
            ):
                id, time = self.sent_count, self.sent_count / 1000
                self.start_request(time, choice, columns[0][id], values.item(id), 0, 0)
                self.end_request(id - 3, COMPLETED if id % 10 else EXPIRED, time, math.inf)
                if id % 25 == 24:
                    self.end_epoch(time)
        self.agent.close()
