"""Tests that the simulation reads arrivals and responses only through their interfaces."""

import numpy as np
import pandas as pd
import pytest
from simulator.scenario_factory import (
    SimulationResult,
    make_link,
    make_random_policy,
    make_random_scenario,
    make_scenario,
    simulate_records,
)

from alansim.model import services
from alansim.model.service_model import ServiceModel
from alansim.workload.arrival_process import OpenLoopArrivals


class IncrementalArrivals(OpenLoopArrivals):
    """Reveals at most 7 arrival times in a call, so that batches end inside epochs."""

    def take(self, max_count):
        return super().take(min(max_count, 7))


class TableServiceModel(ServiceModel):
    """Looks up each request's responses by its id."""

    DEMANDS, OUTPUT_SIZES, QUALITIES = np.array([[1, 3, 2], [1000, 0, 4000], [0.1, 0.9, 0.5]])

    def __init__(self, services):
        pass

    def get_demands(self, batch):
        return self.DEMANDS[batch.ids, None]

    def get_output_size(self, requests, services):
        return self.OUTPUT_SIZES[np.asarray(requests["id"], int)]

    def get_quality(self, requests, services):
        return self.QUALITIES[np.asarray(requests["id"], int)]


@pytest.mark.parametrize("seed", range(8))
def test_records_do_not_depend_on_when_arrivals_are_revealed(seed):
    scenario = make_random_scenario(seed)
    expected = simulate_records(scenario, make_random_policy(scenario))
    arrivals = IncrementalArrivals(scenario, scenario.settings.seed)
    actual = SimulationResult(
        scenario, make_random_policy(scenario), steps=[5], arrivals=arrivals
    ).records
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


def test_table_can_replace_the_parametric_service_model(monkeypatch):
    monkeypatch.setattr(services, "ParametricServiceModel", TableServiceModel)
    network = {"links": [make_link("user", "edge", bandwidth="1 kB/s")], "eeps": {"edge": {}}}
    scenario = make_scenario(
        epoch_length=3,
        network=network | {"clients": ["user"]},
        proxylets__a__quality=1,
        workload__arrivals={"periodic": "10 s"},
        feedback__criteria=[{"weights": {"quality": 1}}],
    )
    records = simulate_records(scenario)
    assert list(records.latency_s) == [1 + 1, 3 + 0, 2 + 4]
    assert list(records.reward) == [0.1, 0.9, 0.5]
