"""Tests that every record matches the unoptimised SimPy reference model."""

import collections

import numpy as np
import plain_simpy
import pytest
from simulator import reference_model
from simulator.scenario_factory import SimulationResult, make_random_policy, make_random_scenario

from alansim import load
from alansim.network.routing import RULES


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6)


def assert_records_match(records, requests):
    assert list(records.outcome) == [request.outcome for request in requests]
    assert list(records.eep) == [request.eep.name if request.eep else "" for request in requests]
    assert list(records.cold_start) == [request.is_cold_start for request in requests]
    np.testing.assert_allclose(
        records.end_s, [request.end_time for request in requests], rtol=0, atol=1e-8
    )
    np.testing.assert_allclose(
        records.wait_s, [request.wait_time for request in requests], rtol=0, atol=1e-8
    )


def check_random_scenario(seed):
    scenario = make_random_scenario(seed)
    result = SimulationResult(scenario, make_random_policy(scenario))
    records, model = (
        result.records,
        reference_model.ReferenceModel(scenario, result.simulation.changes),
    )
    requests = model.run(reference_model.draw_requests(scenario, seed, result.choices))
    assert_records_match(records, requests)
    assert list(records.route) == [request.route_name for request in requests]
    assert_close(records.energy_j.fillna(0), [request.energy for request in requests])
    has_eep = records.eep != ""
    assert_close(
        records.execution_s[has_eep], [request.execution for request in requests if request.eep]
    )
    assert_close(result.simulation.time, model.env.now)
    totals = result.get_eep_totals()
    assert_close(totals.energy, [eep.energy for eep in model.eeps])
    assert_close(totals.instance_time, [eep.instance_time for eep in model.eeps])
    return records


def test_records_match_reference_model_on_random_scenarios():
    outcomes, routes = collections.Counter(), collections.Counter()
    for seed in range(120):
        records = check_random_scenario(seed)
        outcomes.update(records.outcome)
        routes.update(records.route)
    assert len(outcomes) == 5 and min(outcomes.values()) > 100
    assert min(routes[name] for name in RULES) > 100


@pytest.mark.parametrize("name", ["bandwidth", "mixed", "congested"])
def test_records_match_benchmark_baseline_model(name):
    scenario = load(name, {"epochs": 40})
    types = np.random.default_rng(1).integers(len(scenario.types), size=scenario.n_requests)
    requests = plain_simpy.Model(scenario).run(plain_simpy.draw_requests(scenario, 1, types))
    assert_records_match(SimulationResult(scenario, types).records, requests)
