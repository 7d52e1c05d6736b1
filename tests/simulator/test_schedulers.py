"""Tests that a user-defined scheduler needs only the public interface."""

from pathlib import Path

import pandas as pd
import pytest
from pytest import approx
from simulator.scenario_factory import (
    SimulationResult,
    make_random_policy,
    make_random_scenario,
    make_scenario,
    simulate_records,
)

import alansim

EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "earliest_deadline.py"


class FirstComeFirstServed(alansim.Scheduler):
    """Equivalent to `fixed-slots`, but uses `call_at` timers and removes cancelled jobs eagerly."""

    def __init__(self, eep):
        super().__init__(eep)
        self.queue = []

    def submit(self, job, now):
        self.queue.append(job)
        self.dispatch(now)

    def dispatch(self, now):
        while self.queue and self.slots.busy < self.slots.total:
            self.slots.add_busy(1, now)
            self.eep.start(self.queue.pop(0), now)

    def execute(self, job, now):
        def finish(now):
            if not job.has_ended:
                self.eep.finish(job, now)

        self.eep.call_at(now + job.execution_time, finish)

    def cancel(self, job, now):
        self.queue.remove(job)

    def release(self, job, now):
        self.slots.add_busy(-1, now)

    def get_load(self):
        return self.slots.busy + len(self.queue)


class NeverStarts(FirstComeFirstServed):
    def dispatch(self, now):
        pass


class StartsTwice(FirstComeFirstServed):
    def submit(self, job, now):
        self.eep.start(job, now)
        self.eep.start(job, now)


class RaisesError(FirstComeFirstServed):
    def release(self, job, now):
        raise KeyError("no such slot")


class Incomplete(alansim.Scheduler):
    def submit(self, job, now):
        pass


class PredictsNoWait(FirstComeFirstServed):
    @classmethod
    def predict_latency(cls, service_time, load, slots):
        return service_time


def test_example_serves_the_earliest_deadline_first(make_trace_scenario):
    """Each request takes 1 s. First come, first served would let the last one expire."""
    base = make_trace_scenario([0, 0.1, 0.2, 0.3], {"time_to_live": [9, 9, 3, 2]})
    overrides = {"network.eeps.edge.scheduler": "EarliestDeadlineFirst"}
    records = simulate_records(alansim.load(base, overrides, plugins=[EXAMPLE_PATH]))
    assert list(records.end_s) == approx([1, 4, 3, 2])
    assert set(records.outcome) == {"completed"}
    assert list(simulate_records(base).outcome) == ["completed"] * 3 + ["expired"]


def test_example_runs_in_worker_processes():
    overrides = {"epochs": 2, "network.eeps.edge.scheduler": "EarliestDeadlineFirst"}
    scenario = alansim.load("inference", overrides, plugins=[EXAMPLE_PATH])
    serial, parallel = (
        alansim.compare(scenario, ["random"], seeds=2, jobs=job_count).summary
        for job_count in (1, 2)
    )
    pd.testing.assert_frame_equal(serial, parallel)


@pytest.mark.parametrize("seed", range(100, 120))
def test_equivalent_plugin_gives_the_same_records_as_fixed_slots(seed):
    scenario = make_random_scenario(seed)
    names = list(scenario.layout.eeps)
    built_in = alansim.load(scenario, {f"network.eeps.{name}.discipline": "fifo" for name in names})
    overrides = {f"network.eeps.{name}.discipline": None for name in names}
    overrides |= {f"network.eeps.{name}.scheduler": "FirstComeFirstServed" for name in names}
    plugin = alansim.load(built_in, overrides)
    expected, actual = (
        SimulationResult(variant, make_random_policy(variant)) for variant in (built_in, plugin)
    )
    pd.testing.assert_frame_equal(actual.records, expected.records, rtol=1e-9)
    pd.testing.assert_frame_equal(actual.get_eep_totals(), expected.get_eep_totals(), rtol=1e-9)


def test_least_delay_uses_latency_prediction_of_each_scheduler(make_trace_scenario):
    network = {
        "links": [{"ends": ["user", name]} for name in "xy"],
        "clients": ["user"],
        "eeps": {"x": {"speed": 2.5}, "y": {"scheduler": "PredictsNoWait"}},
        "routing": "least-delay",
    }
    assert "".join(simulate_records(make_trace_scenario([0] * 6, network=network)).eep) == "xxyyyy"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("NeverStarts", "50 jobs were never started"),
        ("StartsTwice", "cannot start job 0"),
        ("RaisesError", "no such slot"),
    ],
)
def test_faulty_scheduler_raises_run_error_with_its_name(name, message):
    with pytest.raises(alansim.RunError, match=f"(?s)the scheduler {name} failed.*{message}"):
        simulate_records(make_scenario(network__eeps__edge__scheduler=name))


@pytest.mark.parametrize(
    ("eep", "message"),
    [
        ({"scheduler": "fixed_slots"}, "scheduler: .*fixed-slots"),
        ({"scheduler": "Incomplete"}, "must define cancel, dispatch, get_load, release"),
        ({"scheduler": "NeverStarts", "discipline": "priority"}, "discipline: .*not to Never"),
    ],
)
def test_invalid_scheduler_settings_raise_input_error(eep, message):
    with pytest.raises(alansim.InputError, match=message):
        make_scenario(network__eeps__edge=eep)


class ProcessorSharing(FirstComeFirstServed):
    """Runs every job at once, at min(1, slots ÷ their number) of full speed."""

    def __init__(self, eep):
        super().__init__(eep)
        self.remaining, self.rate, self.update_time, self.version = {}, 1.0, 0.0, 0

    def submit(self, job, now):
        self.eep.start(job, now)

    def execute(self, job, now):
        self.dispatch(now)
        self.remaining[job] = job.execution_time
        self.dispatch(now)

    def release(self, job, now):
        self.dispatch(now)
        del self.remaining[job]
        self.dispatch(now)

    def dispatch(self, now):
        for job in self.remaining:
            self.remaining[job] -= self.rate * (now - self.update_time)
        self.rate = min(1, self.slots.total / max(len(self.remaining), 1))
        self.update_time, self.version = now, self.version + 1
        if self.remaining:
            job, version = min(self.remaining, key=self.remaining.get), self.version
            self.eep.call_at(
                now + max(self.remaining[job], 0) / self.rate,
                lambda now: version == self.version and self.eep.finish(job, now),
            )


class PollsPeriodically(FirstComeFirstServed):
    def __init__(self, eep):
        super().__init__(eep)
        self.poll_queue(0.0)

    def submit(self, job, now):
        self.queue.append(job)

    def poll_queue(self, now):
        self.dispatch(now)
        self.eep.call_at(now + 1, self.poll_queue)


class SchedulesInThePast(FirstComeFirstServed):
    def execute(self, job, now):
        self.eep.call_at(job.execution_time, lambda now: self.eep.finish(job, now))


def test_scheduler_is_notified_of_a_resize_when_no_job_waits(make_trace_scenario):
    """The jobs share one slot from 1 s to 1.5 s, which delays each by 0.25 s."""

    @alansim.process
    def add_slot(env, network):
        yield env.timeout(1.5)
        network.eeps["edge"].slots = 2

    scenario = make_trace_scenario(
        [0, 1],
        proxylets__a__execution_time="2 s",
        network__eeps__edge__scheduler="ProcessorSharing",
        processes=["add_slot"],
    )
    assert list(simulate_records(scenario).end_s) == approx([2.25, 3.25])


def test_run_ends_although_a_scheduler_has_a_periodic_timer(make_trace_scenario):
    records = simulate_records(
        make_trace_scenario([0, 4.5], network__eeps__edge__scheduler="PollsPeriodically")
    )
    assert list(records.end_s) == approx([2, 6])


def test_timer_in_the_past_is_refused(make_trace_scenario):
    with pytest.raises(alansim.RunError, match="call_at needs a time of at least 5 s"):
        simulate_records(
            make_trace_scenario([0, 5], network__eeps__edge__scheduler="SchedulesInThePast")
        )
