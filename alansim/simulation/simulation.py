"""A simulation that advances one step at a time."""

import math
import operator
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from alansim.errors import InputError, RunError
from alansim.model.services import Catalogue
from alansim.network.network import Network
from alansim.network.observations import OBSERVED_COLUMNS
from alansim.oracle.calibration import PILOT_SEED, Calibration, Ended
from alansim.oracle.references import References
from alansim.plugins import PluginError
from alansim.scenario.scenario import Scenario
from alansim.simulation.agent import build_feedback, validate_choices
from alansim.simulation.loading import ScenarioLike, load
from alansim.simulation.problem import build_problem
from alansim.simulation.request_log import RequestLog, Sink
from alansim.workload.arrival_process import ArrivalProcess
from alansim.workload.encoder import Encoder
from alansim.workload.source import RequestSource
from learners import Feedback, Requests, Sees
from learners.arrays import Indices

MIN_BATCH_SIZE = 4096
"""The minimum number of requests generated and prepared at once, so that a step only slices."""
MAX_IN_FLIGHT = 500_000

_END_COLUMN, _SLOT_TIME_COLUMN = (
    OBSERVED_COLUMNS.index("end_s"),
    OBSERVED_COLUMNS.index("slot_time_s"),
)
_NO_OFFER_MESSAGE = "no requests are on offer. Call offer() before each step()."


class Simulation:
    """One run of a scenario, driven by the caller's loop.

    Call `offer` to get requests, make a choice for each, and pass the choices to `step`, until
    `done` is True. The same choices give the same records, whatever the batch size.

    Args:
        scenario: A YAML file, a bundled name, a mapping with a file's keys, or a `Scenario`.
        sees: The information that requests and feedback include.
        seed: Overrides the scenario's seed.
        sink: Called with the columns of `requests.parquet` for completed epochs, in order.
            Categorical columns hold indices into the scenario's names.
        encoder: Overrides the scenario's encoder, for example with a saved learner's.
        immediate_feedback: Whether to return feedback after every step, not once per epoch.
        calibration: The results of the oracle's pilot runs, if already computed.
        arrivals: Overrides the scenario's arrival process.

    Attributes:
        problem: The `Problem` to construct a learner with.
        epoch: The 1-based epoch of the next request.
        time: The next arrival time in seconds, or the end time once `done` is True.
        done: Whether every request has been issued and has ended.
        issued_count: The number of requests issued.
        always_available: The choices that are available to every request in the current batch.
        completed_count: The number of completed requests that feedback has covered.

    Raises:
        InputError: `scenario` is invalid.

    Examples:
        >>> simulation = Simulation(load("bandwidth", {"epochs": 2, "epoch_length": 5}))
        >>> while not simulation.done:
        ...     feedback = simulation.step([0] * len(simulation.offer()))
        >>> simulation.issued_count
        10
    """

    def __init__(
        self,
        scenario: ScenarioLike,
        sees: Sees = Sees.REWARDS,
        *,
        seed: int | None = None,
        sink: Sink | None = None,
        encoder: Encoder | None = None,
        immediate_feedback: bool = False,
        calibration: Calibration | None = None,
        arrivals: ArrivalProcess | None = None,
    ) -> None:
        self.scenario = scenario = load(scenario)
        settings = scenario.settings
        self.sees = sees
        self.seed = settings.seed if seed is None else seed
        self.encoder = encoder or Encoder.from_scenario(scenario)
        self.problem = build_problem(scenario, self.encoder, sees)
        self._source = RequestSource(scenario, self.seed, arrivals)
        self.arrivals, self.changes = self._source.arrivals, self._source.changes
        catalogue = Catalogue(scenario)
        self.network = Network(catalogue, self.changes, self._source.clock)

        self.epoch = 1
        self.time = 0.0
        self.issued_count = 0
        self.completed_count = 0
        self.done = False
        self._epoch_length, self._request_count = settings.epoch_length, self.arrivals.request_count
        self._decide_every = settings.decide_every
        self._always_immediate = self._is_immediate = immediate_feedback
        self._ended_count = 0
        self._offered_count = self._batch_row = self._batch_end = 0
        self._choice_names = scenario.choices
        self._epoch_label_count = 0
        self._sink = sink
        performance_profile = settings.feedback.profile or ()
        self._performance_by_epoch = {
            step.from_epoch: step.performance for step in performance_profile
        }
        self._scripted_performance: float | None = None
        self._log = RequestLog(catalogue)
        self._references = None
        if sees in (Sees.LABELS, Sees.EVERYTHING):
            criteria, clock = self._log.criteria, self._source.clock
            self._references = References(self.network, criteria, clock, run_pilot, calibration)
        self.first_arrival_time = self.arrivals.peek()
        self._prepare_next_batch()
        self._begin_epoch()
        self._offer_end = min(self._epoch_end, self._batch_end)

    @property
    def in_flight_count(self) -> int:
        """The number of issued requests that feedback has not yet covered."""
        return self.issued_count - self._ended_count

    def offer(self, limit: int | None = None) -> Requests:
        """Return the next requests of the current epoch.

        Args:
            limit: The maximum number of requests. Defaults to the scenario's `decide_every`.

        Returns:
            The requests that the next `step` needs choices for.

        Raises:
            RuntimeError: `done` is True.
            ValueError: `limit` is less than 1.

        Examples:
            >>> Simulation("bandwidth").offer(3).ids.tolist()
            [0, 1, 2]
        """
        if self.done:
            raise RuntimeError("offer() was called after the run is over: done is True.")
        if limit is not None and limit < 1:
            raise ValueError(f"limit must be at least 1, got {limit!r}.")
        self._is_immediate = self._always_immediate or limit is not None
        remaining_count, requested_count = (
            self._offer_end - self.issued_count,
            limit or self._decide_every,
        )
        self._offered_count = (
            requested_count if requested_count < remaining_count else remaining_count
        )
        batch = self._batch
        start = self._batch_row
        rows = slice(start, start + self._offered_count)
        requests = Requests(
            batch.ids[rows],
            self._bits[rows],
            batch.values[rows],
            batch.clients[rows],
            self._available[rows],
            *self.network.get_state(rows),
            self.time,
        )
        if references := self._references:
            criterion = self._log.criteria.get_active_index(self.epoch)
            references.offered(rows, requests.eeps, criterion)
            if self.sees is Sees.LABELS:
                row = self.issued_count - self._log.first_id
                self._log.columns["label"][row : row + self._offered_count] = references.oracle()
            else:
                requests.expected_rewards = references.state.expected[rows]
                requests.criterion, requests.references = criterion, references
        return requests

    def step(self, types: ArrayLike) -> Feedback | None:
        """Issue the offered requests, and process events up to the next arrival or the end.

        Args:
            types: One choice index for each offered request.

        Returns:
            Feedback on the requests that ended since the last feedback, or None if none did.
            Unless `offer` was called with a `limit`, it is None until the end of the epoch.

        Raises:
            RuntimeError: No requests are on offer.
            ValueError: `types` is not one available index for each request.
            RunError: Too many requests are in flight.

        Examples:
            >>> simulation = Simulation(load("bandwidth", {"epochs": 1, "epoch_length": 2}))
            >>> requests = simulation.offer(2)
            >>> simulation.step([0, 1]).types.tolist()
            [0, 1]
        """
        if not self._offered_count:
            raise RuntimeError(_NO_OFFER_MESSAGE)
        available = self._available[self._batch_row : self._batch_row + self._offered_count]
        names = self._choice_names
        return self.issue(validate_choices(types, available, names, self.always_available))

    def step_first(self, choice: int) -> Feedback | None:
        """Like `step`, for the first offered request only. The others remain on offer.

        Args:
            choice: The choice index for that request.

        Returns:
            Feedback or None, as for `step`.

        Raises:
            RuntimeError: No requests are on offer, or `sees` is `LABELS` or `EVERYTHING`, for
                which the oracle decides all offered requests at once.
            ValueError: `choice` is not available.
            RunError: Too many requests are in flight.

        Examples:
            >>> simulation = Simulation("bandwidth")
            >>> requests = simulation.offer(3)
            >>> feedback = simulation.step_first(0)
            >>> simulation.issued_count
            1
        """
        if self._references:
            raise RuntimeError(
                f"step_first() does not support sees={self.sees}; use offer(1) and step()."
            )
        if not self._offered_count:
            raise RuntimeError(_NO_OFFER_MESSAGE)
        if (choice := operator.index(choice)) not in self.always_available:
            available = self._available[self._batch_row : self._batch_row + 1]
            validate_choices([choice], available, self._choice_names)
        return self.issue([choice])

    def issue(self, choices: list[int]) -> Feedback | None:
        """Like `step`, without validation, for a caller that has already validated the choices.

        Args:
            choices: One available choice index for each offered request.

        Returns:
            Feedback or None, as for `step`.

        Raises:
            RunError: Too many requests are in flight.

        Examples:
            >>> simulation = Simulation("bandwidth")
            >>> feedback = simulation.issue([0] * len(simulation.offer(2)))
            >>> simulation.issued_count
            2
        """
        self.network.issue_requests(choices)
        if self._references:
            self._references.state.issued(choices)
        choice_count, arrival_times = len(choices), self._batch.arrivals
        self.issued_count += choice_count
        self._offered_count -= choice_count
        self._batch_row = row = self._batch_row + choice_count
        is_batch_end = self.issued_count == self._batch_end
        next_arrival_time = self.arrivals.peek() if is_batch_end else arrival_times.item(row)
        self.done = next_arrival_time == math.inf
        self.time = arrival_times.item(-1) if self.done else next_arrival_time
        self.network.advance(next_arrival_time)
        is_epoch_end = self.issued_count == self._epoch_end
        feedback = (
            self._collect_feedback(next_arrival_time)
            if is_epoch_end or self._is_immediate
            else None
        )

        if self.done:
            self._log.flush(self._sink, is_final=True)
        elif self.issued_count == self._offer_end:
            if is_batch_end:
                self._log.flush(self._sink)
                self._prepare_next_batch()
            if is_epoch_end:
                self.epoch += 1
                self._begin_epoch()
            self._offer_end = min(self._epoch_end, self._batch_end)
        return feedback

    def _collect_feedback(self, next_arrival_time: float) -> Feedback | None:
        if (observed := self.network.collect_ended(next_arrival_time)) is None:
            return None
        ids, rows, choices, outcomes, rewards, latencies = self._log.record(observed)
        sees, ended_count = self.sees, ids.size
        self._ended_count += ended_count
        self.completed_count += ended_count - int(np.count_nonzero(outcomes))
        if self.done:
            duration = self.scenario.settings.duration or 0.0
            self.time = max(self.time, duration, float(observed[:, _END_COLUMN].max()))

        performance = self._scripted_performance
        if performance is None:
            performance = (
                rewards.item() if ended_count == 1 else float(np.add.reduce(rewards))
            ) / ended_count
        bits = self._log.columns["bits"].take(rows, 0)
        slot_times = observed[:, _SLOT_TIME_COLUMN].copy()
        feedback = build_feedback(
            sees,
            self.time,
            performance,
            ids,
            bits,
            choices,
            rewards,
            outcomes,
            latencies,
            slot_times,
        )
        if sees is Sees.LABELS:
            feedback.labels = self._sample_labels(rows)
        return feedback

    def _sample_labels(self, rows: Indices) -> Indices:
        """Return labels for `rows`, spreading an epoch's quota in proportion to requests issued."""
        columns = self._log.columns
        epoch_issued_count = (
            self._epoch_length
            if self.done
            else self.issued_count - (self.epoch - 1) * self._epoch_length
        )
        label_quota = (
            self.scenario.settings.feedback.labels_per_epoch
            * epoch_issued_count
            // self._epoch_length
        )
        sampled_indices = (
            columns["label_draw"].take(rows).argsort()[: label_quota - self._epoch_label_count]
        )
        self._epoch_label_count += len(sampled_indices)
        labels = np.full(len(rows), -1, np.intp)
        labels[sampled_indices] = columns["label"].take(rows[sampled_indices])
        return labels

    def _begin_epoch(self) -> None:
        if max(self.in_flight_count, self.network.in_transit_message_count) > MAX_IN_FLIGHT:
            raise RunError(
                f"at epoch {self.epoch:,}, over {MAX_IN_FLIGHT:,} requests are in flight. "
                + self.network.describe_overload(self.time)
            )
        self._scripted_performance = self._performance_by_epoch.get(
            self.epoch, self._scripted_performance
        )
        self._epoch_label_count = 0
        self._epoch_end = min(self.epoch * self._epoch_length, self._request_count)

    def _prepare_next_batch(self) -> None:
        # Larger batches are faster, unless the references allocate tables for them. Scaling with
        # the log's length keeps the cost of copying it linear in the number of requests.
        batch_size = max(len(self._log) // 4, 0 if self._references else 4 * MIN_BATCH_SIZE)
        batch_size = max(MIN_BATCH_SIZE, min(batch_size, 1_000_000 // self.problem.n_types))
        self._batch = batch = self._source.draw(
            math.ceil(batch_size / self._epoch_length) * self._epoch_length
        )
        self._batch_row, self._batch_end = 0, self.issued_count + len(batch)
        self._bits = self.encoder.encode(batch.values)
        self._available = self.network.prepare_batch(batch)
        self.always_available = frozenset(np.flatnonzero(self._available.all(axis=0)).tolist())
        for array in (batch.ids, self._bits, batch.values, batch.clients):
            array.flags.writeable = False
        labels = {}
        if self._references:
            self._references.state.prepare(batch, self._available)
            labels = {"label": np.empty(len(batch), np.intp), "label_draw": batch.label_draws}
        self._log.extend(batch, bits=self._bits, **labels)


def run_pilot(
    scenario: Scenario, sees: Sees, select: Callable[[Requests], Indices], calibration: Calibration
) -> Ended:
    """Yield the ids and rewards of a calibration run. It ends early if the simulation fails."""
    offer_limit = None if sees is Sees.EVERYTHING else scenario.settings.epoch_length
    try:
        simulation = Simulation(scenario, sees, seed=PILOT_SEED, calibration=calibration)
        while not simulation.done:
            if feedback := simulation.step(select(simulation.offer(offer_limit))):
                assert feedback.rewards is not None
                yield feedback.ids, feedback.rewards
    except PluginError:
        raise
    except InputError, RunError:  # `PILOT_SEED` gives no arrivals, or overloads the network.
        pass
