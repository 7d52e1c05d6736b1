"""An open-loop load generator that sends a scenario's requests to real endpoints."""

import asyncio
import contextlib
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import numpy as np

from alansim.experiments.journal import EpochEnd, Journal, Measurements
from alansim.experiments.runner import RunSetup
from alansim.live.client import TIMEOUT_CAUSE, Endpoint, HttpClient
from alansim.live.driver import DEFAULT_TIMEOUT, Driver
from alansim.live.payloads import Payloads
from alansim.live.term_validation import MeasuredRequests, check_terms
from alansim.workload.source import RequestSource
from learners import Outcome
from learners.arrays import Floats

GRACE_PERIOD = 2.0
"""After Ctrl-C or an error, in-flight requests have this many seconds to end."""


class LiveRunner:
    """Schedules arrivals on the calling thread, since asyncio's timers have 1 ms resolution.

    Everything else runs on the client's event loop, so Ctrl-C never interrupts a step.
    """

    def __init__(self, setup: RunSetup, endpoints: dict[str, Endpoint], payloads: Payloads) -> None:
        scenario, settings = setup.scenario, setup.scenario.settings
        self.source = RequestSource(scenario, settings.seed)
        self._batch = batch = self.source.draw(self.source.arrivals.request_count)
        self.arrival_times = batch.arrivals
        with scenario.document.locate_errors():
            batch.values["size"] = payloads.prepare(batch.values["size"])
        self.driver = driver = Driver(setup, self._buffer_rows, DEFAULT_TIMEOUT)
        check_terms(driver.create_examples())
        routes, self._bits = driver.network.default_eeps >= 0, setup.encoder.encode(batch.values)
        available = [
            driver.choices.get_availability_mask(
                conditions, batch.classes[rows], routes[batch.clients[rows]]
            )
            for conditions, rows in batch.phases
        ]
        self._request_columns: list[Any] = [
            self._bits,
            batch.values,
            batch.clients,
            np.vstack(available),
        ]
        for column in self._request_columns:
            column.flags.writeable = False
        self._endpoints, self._payloads = list(endpoints.values()), payloads
        self._epoch_length = settings.epoch_length
        self._decide_every = settings.decide_every
        self._pending_choices: list[int] = []
        self._pending_rows: list[Floats] = []
        """The rows for the next entry of the journal."""
        self._journaled_count = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._stop_event = threading.Event()

        self.measurements = Measurements(scenario, len(batch))
        self.error: Exception | None = None
        """The first error, which stopped the run."""
        self.send_delays = np.full(len(batch), np.nan)
        """The seconds from each request's arrival until it was passed to the HTTP client."""
        self.failure_counts = Counter[tuple[str, str]]()
        """The number of requests that did not complete, by choice and cause."""
        self.cancelled_count = 0
        self.interrupted = False

    def run(self, journal: Journal, progress: Callable[[int], None]) -> None:
        """Return once every request has ended, or soon after Ctrl-C or an `error`."""
        self._journal = journal
        with contextlib.suppress(KeyboardInterrupt), HttpClient() as self._client:
            self._start_time = perf_counter()
            try:
                with self._stop_on_error():
                    for id, arrival in enumerate(self._batch.arrivals.data):
                        if self._stop_event.wait(arrival - self._get_elapsed_time()):
                            break
                        self._client.loop.call_soon_threadsafe(self._handle_arrival, id)
                        progress(id + 1)
                self._client.run(self._drain_tasks(GRACE_PERIOD if self.error else None))
            except KeyboardInterrupt:
                self.interrupted = True
                self._stop_event.set()
                self._client.run(self._drain_tasks(GRACE_PERIOD))
        if not self.driver.sent_count:
            raise self.error or KeyboardInterrupt

    def finish(self) -> None:
        """End the in-flight requests and the last epoch, which completes `measurements`."""
        driver, end_time = self.driver, self._get_elapsed_time()
        self.cancelled_count = sum(
            driver.end_request(id, Outcome.FAILED, end_time) for id in list(driver.in_flight)
        )
        duration = driver.setup.scenario.settings.duration
        with self._stop_on_error():
            self._end_epoch(end_time if self._stop_event.is_set() else max(end_time, duration or 0))

    @contextlib.contextmanager
    def _stop_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error = self.error or error
            self._stop_event.set()

    def _get_elapsed_time(self) -> float:
        return perf_counter() - self._start_time

    def _buffer_rows(self, records: MeasuredRequests, rewards: Floats) -> None:
        extra_columns = {"reward": rewards, "send_delay_s": self.send_delays[records["id"]]}
        names = self.measurements.column_names
        self._pending_rows.append(
            np.column_stack(
                [extra_columns[name] if name in extra_columns else records[name] for name in names]
            )
        )

    def _handle_arrival(self, id: int) -> None:
        if self._stop_event.is_set():
            return
        batch, driver = self._batch, self.driver
        arrival = batch.arrivals.item(id)
        with self._stop_on_error():
            if id and id % self._epoch_length == 0:
                self._end_epoch(arrival)
            if not self._pending_choices:  # Select in the same batches as a simulation.
                rows = slice(
                    id, id + min(self._decide_every, self._epoch_length - id % self._epoch_length)
                )
                self._pending_choices = driver.select(
                    arrival, *(column[rows] for column in self._request_columns)
                )[::-1]
        if self.error:
            return
        choice, origin = (
            self._pending_choices.pop(),
            (batch.clients.item(id), batch.classes.item(id)),
        )
        deadline = driver.start_request(
            arrival, choice, self._bits[id], batch.values.item(id), *origin
        )
        task = self._client.loop.create_task(self._send_request(id, choice, arrival, deadline))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _send_request(self, id: int, choice: int, arrival: float, deadline: float) -> None:
        batch, endpoint, now = self._batch, self._endpoints[choice], self._get_elapsed_time()
        self.send_delays[id] = max(now - arrival, 0)
        outcome, cause, bandwidth = Outcome.EXPIRED, "expired before it was sent", math.nan
        if now < deadline:
            size, draw = batch.values["size"].item(id), batch.execution_draws.item(id)
            body = self._payloads.get_body(size, draw)
            outcome, cause, _, bandwidth = await self._client.post(endpoint, body, deadline - now)
            if (now := self._get_elapsed_time()) > deadline:
                cause = TIMEOUT_CAUSE
        self.driver.end_request(id, outcome, max(now, arrival), bandwidth)
        if cause:
            self.failure_counts[self.driver.choices.names[choice], cause] += 1

    async def _drain_tasks(self, timeout: float | None) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)

    def _end_epoch(self, time: float) -> None:
        """Record the epoch's measurements, even if a term or the learner raises an error."""
        driver, performance, diagnostics = self.driver, math.nan, {}
        with self._stop_on_error():
            performance = driver.end_epoch(time)
            diagnostics = driver.agent.get_diagnostics(
                math.ceil(driver.sent_count / self._epoch_length)
            )
        if in_flight := driver.describe_in_flight(self._journaled_count, time):
            self._buffer_rows(in_flight, np.zeros(len(in_flight["id"])))
        self._journaled_count = driver.sent_count
        counts = driver.sent_count, driver.completed_count, len(driver.in_flight)
        epoch_end = EpochEnd(time, *counts, driver.agent.decision_time, performance, diagnostics)
        rows, self._pending_rows = np.vstack([self.measurements.rows[:0], *self._pending_rows]), []
        self.measurements.add_epoch(epoch_end, rows)
        self._journal.append(epoch_end, rows)
