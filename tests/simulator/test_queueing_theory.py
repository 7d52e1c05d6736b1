"""Tests of long runs against queueing theory, with a tolerance of 5%."""

import math

import numpy as np
import pytest
from scipy.optimize import brentq
from simulator.scenario_factory import SimulationResult, make_link, make_scenario, simulate_records

from alansim.network.eep import EEP_TOTALS


def approx_theory(expected):
    return pytest.approx(expected, rel=0.05)


def make_queue_scenario(rate, execution_time=None, request_count=100_000, **overrides):
    return make_scenario(
        epochs=request_count // 1000,
        epoch_length=1000,
        workload__arrivals={"poisson": f"{rate}/s"},
        proxylets__a={"execution_time": execution_time or {"exponential": "1 s"}},
        **overrides,
    )


@pytest.mark.parametrize(("slots", "rate"), [(1, 0.5), (4, 2.8)])
def test_m_m_c_queue_matches_erlang_c(slots, rate):
    records = simulate_records(
        make_queue_scenario(rate, request_count=200_000, network__eeps__edge={"slots": slots})
    )
    saturation_term = rate**slots / math.factorial(slots) / (1 - rate / slots)
    erlang_c = saturation_term / (
        saturation_term + sum(rate**k / math.factorial(k) for k in range(slots))
    )
    assert (records.wait_s > 0).mean() == approx_theory(erlang_c)
    assert records.wait_s.mean() == approx_theory(erlang_c / (slots - rate))
    assert records.latency_s.mean() == approx_theory(erlang_c / (slots - rate) + 1)


def test_m_d_1_queue_matches_mean_wait():
    assert simulate_records(make_queue_scenario(0.6, "1 s")).wait_s.mean() == approx_theory(
        0.6 / (2 * (1 - 0.6))
    )


def test_m_m_1_k_queue_matches_blocking_and_latency():
    rate, capacity = 1.2, 4
    records = simulate_records(
        make_queue_scenario(rate, network__eeps__edge={"queue": capacity - 1})
    )
    probabilities = rate ** np.arange(capacity + 1) / (rate ** np.arange(capacity + 1)).sum()
    assert (records.outcome == "rejected").mean() == approx_theory(probabilities[-1])
    mean_population = probabilities @ np.arange(capacity + 1)
    assert records.latency_s.mean() == approx_theory(
        mean_population / (rate * (1 - probabilities[-1]))
    )


def test_totals_and_records_satisfy_littles_law():
    result = SimulationResult(
        make_queue_scenario(2.4, request_count=30_000, network__eeps__edge={"slots": 3})
    )
    end_time = result.simulation.time
    totals = dict(zip(EEP_TOTALS, result.simulation.network.get_eep_totals(end_time), strict=True))
    assert totals["queue_time"] / end_time == approx_theory(2.4 * result.records.wait_s.mean())
    assert totals["slot_time"] / end_time == approx_theory(2.4)
    # Poisson arrivals see time averages, so the load in offers also follows Little's law.
    result = SimulationResult(
        make_scenario(epochs=20_000, epoch_length=1, workload__arrivals={"poisson": "0.5/s"})
    )
    assert result.get_offered("load").mean() == approx_theory(0.5 * result.records.latency_s.mean())


def test_priority_waits_match_cobhams_formula():
    guarantees = {"guarantee": {"choice": [0.9, 0.5, 0.1]}}
    eep = {"discipline": "priority"}
    scenario = make_queue_scenario(
        0.6, request_count=200_000, network__eeps__edge=eep, workload__requests=guarantees
    )
    waits = simulate_records(scenario).groupby("guarantee").wait_s.mean()
    residual = 0.6 * 2 / 2
    for rank, guarantee in enumerate([0.9, 0.5, 0.1]):
        assert waits[guarantee] == approx_theory(
            residual / ((1 - 0.2 * rank) * (1 - 0.2 * (rank + 1)))
        )


def test_slot_and_link_in_tandem_match_jackson_network():
    """The slot's departures are Poisson, and the link serves exponential sizes."""
    network = {"links": [make_link("user", "edge", 0.25, bandwidth="1 kB/s")], "clients": ["user"]}
    scenario = make_queue_scenario(
        0.5,
        network=network | {"eeps": {"edge": {}}},
        workload__requests={"size": {"exponential": "1.2 kB"}},
    )
    assert simulate_records(scenario).latency_s.mean() == approx_theory(
        1 / (1 - 0.5) + 1 / (1 / 1.2 - 0.5) + 0.5
    )


@pytest.mark.parametrize(("zipf", "cache"), [(0.8, 20), (1.2, 10)])
def test_cache_hit_rate_matches_ches_approximation(zipf, cache):
    """Each pattern has a distinct size, which the policy maps to a distinct type."""
    pattern_count = 100
    scenario = make_scenario(
        epochs=30,
        epoch_length=1000,
        network__eeps__edge={"slots": 100, "cache": cache},
        network__proxylet_server="edge",
        proxylets={f"t{index}": {"execution_time": "1 ms"} for index in range(pattern_count)},
        workload__patterns=pattern_count,
        workload__zipf=zipf,
        workload__requests={"size": {"uniform": ["1 kB", "2 kB"]}},
    )
    types = {}

    def select_type_by_pattern(requests):
        return [types.setdefault(size, len(types)) for size in requests.values["size"]]

    popularity = (
        np.arange(1, pattern_count + 1) ** -zipf / (np.arange(1, pattern_count + 1) ** -zipf).sum()
    )
    characteristic_time = brentq(lambda t: (1 - np.exp(-popularity * t)).sum() - cache, 0, 1e6)
    hit_rate = popularity @ (1 - np.exp(-popularity * characteristic_time))
    assert 1 - simulate_records(
        scenario, select_type_by_pattern
    ).cold_start.mean() == approx_theory(hit_rate)


def test_losses_compound_over_the_route():
    links = [make_link("user", "hub", loss="10%"), make_link("hub", "edge", loss="20%")]
    scenario = make_queue_scenario(
        0.1, request_count=20_000, network__links=links, network__clients=["user"]
    )
    assert (simulate_records(scenario).outcome == "lost").mean() == approx_theory(1 - 0.9 * 0.8)


def test_random_failures_match_configured_availability():
    failure = {"eep": "edge", "mean_time_to_failure": "9 s", "mean_time_to_repair": "3 s"}
    records = simulate_records(
        make_queue_scenario(0.5, "1 ms", request_count=20_000, failures=[failure])
    )
    assert (records.outcome == "failed").mean() == approx_theory(3 / 12)
