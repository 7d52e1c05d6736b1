"""Runs one learner on one seed, from the first request to the last."""

import contextlib
import gc
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter

from alansim.experiments.metrics import MetricsAccumulator
from alansim.experiments.network_metrics import (
    NetworkSampler,
    RequestBreakdown,
    build_network_tables,
    compute_sample_interval,
)
from alansim.experiments.recovery import build_change_columns
from alansim.experiments.run_result import RunResult
from alansim.oracle.calibration import Calibration
from alansim.random_streams import create_random_stream
from alansim.scenario.scenario import Scenario
from alansim.simulation.agent import Agent
from alansim.simulation.request_log import Records, Sink
from alansim.simulation.simulation import Simulation
from alansim.workload.encoder import Encoder
from learners import State
from learners.registry import LearnerSpec


@dataclass(frozen=True)
class RunSetup:
    """The inputs of a run, other than its seed."""

    scenario: Scenario
    spec: LearnerSpec
    encoder: Encoder
    state: State | None = None
    frozen: bool = False
    sampled_seed: int | None = None
    """The seed on which the network's load, the breakdown and the events are recorded."""
    calibration: Calibration | None = None
    """The results of the oracle's pilots, so that workers do not repeat them."""


class Runner:
    """Drives one simulation with one learner. Each of `sinks` also receives the records."""

    def __init__(self, setup: RunSetup, seed: int, sinks: Sequence[Sink] = ()) -> None:
        self._start_time, self._setup = perf_counter(), setup

        def dispatch_records(records: Records) -> None:
            for receiver in receivers:
                receiver(records)

        self._simulation = simulation = Simulation(
            setup.scenario,
            setup.spec.sees,
            seed=seed,
            sink=dispatch_records,
            encoder=setup.encoder,
            calibration=setup.calibration,
        )
        request_count = simulation.arrivals.request_count
        self._metrics = MetricsAccumulator(
            setup.scenario, request_count, simulation.first_arrival_time
        )
        receivers = [self._metrics.add_records, *sinks]
        self._sampler = NetworkSampler(simulation) if seed == setup.sampled_seed else None
        if self._sampler:
            self._breakdown = RequestBreakdown(setup.scenario, setup.encoder)
            receivers.append(self._breakdown)
        self.state: State = {}
        self.epoch_count = math.ceil(request_count / setup.scenario.settings.epoch_length)
        """The epoch count for this seed. With a `duration`, it varies between seeds."""

    def run(
        self, progress: Callable[[int], None] | None = None, keep_state: bool = False
    ) -> RunResult:
        """Run the simulation to its end, periodically calling `progress` with the epoch.

        With `keep_state`, the learner's final state is stored in `state`. Raises `LearnerError`.
        """
        setup, simulation = self._setup, self._simulation
        seed, rng = simulation.seed, create_random_stream(simulation.seed, "learner")
        agent = Agent(setup.spec, simulation.problem, rng, setup.state, setup.frozen, seed)
        with contextlib.closing(agent):
            with _raise_gc_threshold():
                self._run_epochs(agent, progress)
            if keep_state:
                self.state = agent.get_state()
        summary, tables = self._metrics.finish(self._final_epoch_backlog)
        summary |= build_change_columns(setup.scenario, simulation.changes, simulation.issued_count)
        timings = {
            "run_s": perf_counter() - self._start_time,
            "decision_us": agent.decision_time / simulation.issued_count * 1e6,
        }
        if self._sampler:
            tables |= build_network_tables(simulation, self._sampler, self._breakdown)
        return RunResult(summary, timings, tables)

    def _run_epochs(self, agent: Agent, progress: Callable[[int], None] | None) -> None:
        simulation, metrics, sampler = self._simulation, self._metrics, self._sampler
        progress_interval = math.ceil(1000 / simulation.scenario.settings.epoch_length)
        reading_interval = compute_sample_interval(
            simulation.scenario, len(simulation.problem.eeps)
        )
        while not simulation.done:
            epoch = simulation.epoch
            self._final_epoch_backlog = simulation.in_flight_count
            while simulation.epoch == epoch and not simulation.done:
                choices = agent.select(simulation.offer(), epoch, simulation.always_available)
                feedback = simulation.issue(choices)
            performance = math.nan if feedback is None else feedback.performance
            agent.update(feedback, epoch)
            if agent.has_diagnostics:
                metrics.add_diagnostics(epoch, agent.get_diagnostics(epoch))
            metrics.end_epoch(epoch, simulation.time, simulation.completed_count, performance)
            if metrics.needs_eep_totals and (epoch % reading_interval == 0 or simulation.done):
                metrics.add_eep_totals(epoch, simulation.network.get_eep_totals(simulation.time))
            if sampler and (epoch % sampler.sample_interval == 0 or simulation.done):
                sampler.record_sample(epoch)
            if progress and (epoch % progress_interval == 0 or simulation.done):
                progress(epoch)


@contextlib.contextmanager
def _raise_gc_threshold() -> Iterator[None]:
    """Raise the GC threshold. Requests form no cycles, and collection takes 20% of a run."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
