"""Tests of invariants, on random scenarios with random events."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from simulator.scenario_factory import SimulationResult, make_random_policy, make_random_scenario

from alansim import load
from alansim.scenario import bundled
from alansim.simulation import simulation
from learners import Outcome, Sees

SHARED_SCENARIO_DIRECTORY = Path(__file__).parents[3] / "shared" / "scenarios"
RANDOM_COLUMNS = [
    "arrival_s",
    "client",
    "class",
    "bandwidth_bps",
    "time_to_live_s",
    "size_bytes",
    "work",
]

pytestmark = pytest.mark.filterwarnings("error")


def list_shared_scenarios():
    """Return the shared scenario files, or one skipped case if there are none."""
    skip = pytest.mark.skip(reason=f"no scenario files in {SHARED_SCENARIO_DIRECTORY}")
    paths = sorted(SHARED_SCENARIO_DIRECTORY.glob("*.yaml"))
    return paths or [pytest.param(None, id="shared-scenarios", marks=skip)]


@pytest.fixture(params=range(60))
def scenario(request):
    return make_random_scenario(request.param, round_numbers=request.param % 2)


def check_records(result):
    records = result.records
    assert list(records.id) == list(range(result.simulation.arrivals.request_count))
    completed, expired = records.outcome == "completed", records.outcome == "expired"
    elapsed, timeout = records.end_s - records.arrival_s, records.time_to_live_s.fillna(math.inf)
    assert records.arrival_s.is_monotonic_increasing and records.arrival_s[0] >= 0
    assert elapsed.between(0, timeout + 1e-9).all() and np.isfinite(elapsed).all()
    np.testing.assert_allclose(elapsed[expired], timeout[expired], atol=1e-9)
    assert records.latency_s.notna().equals(completed)
    assert (records.wait_s + records.execution_s <= elapsed + 1e-9)[completed].all()
    assert not (records.wait_s < 0).any() and (records.execution_s >= 0).all()
    assert not (records.energy_j < 0).any()
    assert records.reward.between(0, 1).all() and not records.reward[~completed].any()


def check_feedback(result, by_epoch):
    """Check that each feedback contains exactly the requests that ended since the previous one."""
    records, is_reported = result.records, np.zeros(len(result.records), bool)
    ends, rewards = records.end_s.to_numpy(), records.reward.to_numpy()
    times = [*records.arrival_s, math.inf]
    outcomes = np.array([Outcome[name.upper()] for name in records.outcome])
    settings = result.simulation.scenario.settings
    for feedback, issued in zip(result.feedbacks, result.issued, strict=True):
        if by_epoch and issued % settings.epoch_length and issued < len(records):
            assert feedback is None
            continue
        expected_ids = np.flatnonzero(
            (ends[:issued] <= times[issued] + 1e-10) & ~is_reported[:issued]
        )
        assert list(expected_ids) == (list(feedback.ids) if feedback else [])
        is_reported[expected_ids] = True
        if feedback:
            assert feedback.performance == pytest.approx(rewards[expected_ids].mean())
            assert list(feedback.outcomes) == list(outcomes[expected_ids])
    assert is_reported.all()


def check_resources_released(result):
    network = result.simulation.network
    load, caches = network._state.counts, network._state.cached
    assert not any(load)
    # With processes, the clock stops at the end, so an expired request's transfer may remain.
    if not result.simulation.scenario.settings.processes:
        assert network.in_transit_message_count == 0 and not network._lifecycle.fetches
    for eep, cached in zip(network._eeps, caches, strict=True):
        assert (eep.scheduler.slots.busy, eep.waiting_count) == (0, 0)
        assert eep.instances._count == len(eep.instances._idle) <= eep.slots
        if result.simulation.scenario.layout.proxylet_server:
            assert set(np.flatnonzero(cached)) == set(eep.cache)
    for hop in network._graph.hops.values():
        assert -1e-9 <= hop.get_busy_time(hop.busy_until) <= hop.busy_until + 1e-9 < math.inf


def test_invariants_hold_and_records_are_the_same_at_any_step_size(scenario, monkeypatch):
    choose = make_random_policy(scenario)
    batched = SimulationResult(scenario, choose, Sees.EVERYTHING)
    assert (abs(batched.get_offered("expected_rewards") - 0.5) <= 0.5).all()
    monkeypatch.setattr(simulation, "MIN_BATCH_SIZE", 20)
    stepped = SimulationResult(scenario, choose, steps=[1, 1, 3, 1, 17])
    pd.testing.assert_frame_equal(stepped.records, batched.records, check_exact=True)
    pd.testing.assert_frame_equal(stepped.get_eep_totals(), batched.get_eep_totals(), rtol=1e-9)
    check_records(batched)
    for result in (batched, stepped):
        check_feedback(result, by_epoch=result is batched)
        check_resources_released(result)


def test_offer_reports_eep_backlog_and_availability_of_each_choice(scenario):
    result = SimulationResult(scenario, make_random_policy(scenario), steps=[1])
    records, settings, eeps = result.records, scenario.settings, result.get_chosen("eeps")
    assert list(np.array([*scenario.layout.eeps, ""])[eeps]) == list(records.eep)

    has_eep, slots = eeps >= 0, np.array([eep.slots for eep in result.simulation.problem.eeps])
    loads = np.array([offer.load for offer in result.offers])[records.id, eeps]
    if not settings.processes:
        assert list(result.get_chosen("backlog")) == list(np.where(has_eep, loads / slots[eeps], 0))

    is_usable = result.get_offered("eeps") >= 0
    is_usable |= ~is_usable.any(axis=1, keepdims=True)
    allowed = {
        name: request_class.proxylets or scenario.types
        for name, request_class in settings.workload.classes.items()
    }
    types = np.repeat(scenario.types, len(scenario.routes))
    is_usable &= np.array([np.isin(types, allowed[name]) for name in records["class"]])
    never_withdrawn = types != "t1"
    assert (result.get_offered("available") == is_usable)[:, never_withdrawn].all()
    assert not (result.get_offered("available") & ~is_usable).any()


@pytest.mark.parametrize("seed", [0, 2, 3, 4, 5, 6])
def test_random_draws_depend_only_on_seed(seed):
    scenario = make_random_scenario(seed)
    first, second = (
        SimulationResult(scenario, make_random_policy(scenario, policy_seed)).records
        for policy_seed in (1, 2)
    )
    assert first[RANDOM_COLUMNS].equals(second[RANDOM_COLUMNS])
    assert not first.proxylet.equals(second.proxylet)
    is_same_service = (first.proxylet == second.proxylet) & (first.eep == second.eep)
    assert first.execution_s[is_same_service].equals(second.execution_s[is_same_service])
    assert not first[RANDOM_COLUMNS].equals(
        SimulationResult(scenario, make_random_policy(scenario), seed=99).records[RANDOM_COLUMNS]
    )

    # The times of epoch events depend on `epoch_length`, so they are excluded.
    timed_events = [event for event in scenario.document.data["events"] if "time" in event]
    length_overrides = [
        {"epochs": 120 // epoch_length, "epoch_length": epoch_length, "events": timed_events}
        for epoch_length in (1, 40)
    ]
    length_overrides = [
        overrides | {"duration": None, "decide_every": None} for overrides in length_overrides
    ]
    short_epochs, long_epochs = (load(scenario, overrides) for overrides in length_overrides)
    short_epochs, long_epochs = (
        SimulationResult(variant, make_random_policy(variant)).records
        for variant in (short_epochs, long_epochs)
    )
    assert short_epochs.drop(columns=["epoch", "reward"]).equals(
        long_epochs.drop(columns=["epoch", "reward"])
    )


@pytest.mark.parametrize("name", [*bundled.list_names(), *list_shared_scenarios()], ids=str)
def test_invariants_hold_on_bundled_and_shared_scenarios(name):
    scenario = load(name)
    if scenario.n_requests > 50_000:
        scenario = load(scenario, {"epochs": 20})
    result = SimulationResult(scenario, make_random_policy(scenario))
    check_records(result)
    check_resources_released(result)
