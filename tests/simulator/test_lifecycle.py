"""Tests of the request lifecycle, against analytical results."""

import gc
import math

import numpy as np
import pytest
from pytest import approx
from simulator.scenario_factory import SimulationResult, make_link, make_scenario, simulate_records

from alansim import RunError, Simulation
from alansim.network.messages import Job
from alansim.simulation import simulation

nan = math.nan


def approx_column(values):
    return approx(values, abs=1e-12, nan_ok=True)


def make_network(*links, **overrides):
    return {"links": list(links), "clients": ["user"], "eeps": {"edge": {"slots": 9}}, **overrides}


def test_cold_start_latency_over_two_hops(make_trace_scenario):
    network = make_network(
        make_link("user", "hub", 0.002, bandwidth="8 Mbit/s"),
        make_link("hub", "edge", 0.003, bandwidth="4 Mbit/s"),
        make_link("edge", "store", 0.010, bandwidth="16 Mbit/s"),
        make_link("edge", "origin", 0.020, bandwidth="2 Mbit/s"),
        server="origin",
        proxylet_server="store",
    )
    type_config = {"execution_time": "100 ms", "code_size": "60 kB", "output_ratio": 0.5}
    records = simulate_records(
        make_trace_scenario(
            [0, 10], {"size": [20_000] * 2}, network=network, proxylets__a=type_config
        )
    )
    outbound_time, code_fetch_time, content_fetch_time = 0.005, 0.020 + 0.030, 0.040 + 0.080
    reply_time = (0.020 + 0.003) + (0.010 + 0.002)
    warm_latency = outbound_time + content_fetch_time + 0.1 + reply_time
    assert list(records.latency_s) == approx_column([warm_latency + code_fetch_time, warm_latency])
    assert list(records.cold_start) == [True, False]
    assert list(records.wait_s) == [0, 0]


def test_type_bandwidth_limits_reply_rate(make_trace_scenario):
    network = make_network(make_link("user", "edge", 0.5, bandwidth="10 kB/s"))
    type_config = {"execution_time": "1 s", "bandwidth": "1 kB/s"}
    records = simulate_records(
        make_trace_scenario(
            [0, 0], {"size": [2000, 3000]}, network=network, proxylets__a=type_config
        )
    )
    assert list(records.latency_s) == approx_column([0.5 + 1 + 2 + 0.5, 0.5 + 1 + 3 + 0.5])


def test_link_is_available_during_propagation(make_trace_scenario):
    network = make_network(make_link("user", "edge", 10, bandwidth="1 kB/s"))
    records = simulate_records(
        make_trace_scenario([0, 0, 0], {"size": [1000, 2000, 0]}, network=network)
    )
    assert list(records.end_s) == approx_column([22, 24, 21])  # An empty reply never queues.


def test_link_directions_are_independent(make_trace_scenario):
    """The second request's content is received while the first reply is sent."""
    network = make_network(make_link("user", "edge", bandwidth="1 kB/s"), server="user")
    records = simulate_records(make_trace_scenario([0, 3], {"size": [2000, 2000]}, network=network))
    assert list(records.end_s) == approx_column([5, 8])


def test_microsecond_times_are_not_truncated(make_trace_scenario):
    records = simulate_records(
        make_trace_scenario([0, 0], proxylets__a={"execution_time": "1.5 us"})
    )
    assert list(records.end_s) == approx([1.5e-6, 3e-6], rel=1e-12)


def test_latency_includes_wait_and_full_queue_rejects(make_trace_scenario):
    records = simulate_records(
        make_trace_scenario([0, 0.25, 0.5, 1], network__eeps__edge={"queue": 1})
    )
    # The last request arrives as a slot is released, and the release is processed first.
    assert list(records.outcome) == ["completed", "completed", "rejected", "completed"]
    assert list(records.wait_s) == approx_column([0, 0.75, nan, 1])
    assert list(records.latency_s) == approx_column([1, 1.75, nan, 2])
    assert list(records.end_s) == approx_column([1, 2, 0.5, 3])


def test_priority_orders_the_queue_and_does_not_preempt(make_trace_scenario):
    guarantees = {"guarantee": [0.1, 0.5, 0.9, 0.5]}
    eep = {"discipline": "priority", "speed": 0.5}
    records = simulate_records(
        make_trace_scenario([0, 0.1, 0.2, 0.3], guarantees, network__eeps__edge=eep)
    )
    assert list(records.end_s) == approx_column([2, 6, 4, 8])
    assert list(records.execution_s) == [2] * 4


def test_expiry_releases_slot_or_queue_entry(make_trace_scenario):
    timeouts = {"time_to_live": [0.5, 0.125, 9, 9]}
    records = simulate_records(
        make_trace_scenario([0, 0.125, 0.375, 0.4], timeouts, network__eeps__edge={"queue": 1})
    )
    assert list(records.outcome) == ["expired", "expired", "completed", "rejected"]
    assert list(records.end_s) == approx_column([0.5, 0.25, 1.5, 0.4])
    assert list(records.wait_s) == approx_column([0, nan, 0.125, nan])


def test_request_ending_exactly_at_deadline_completes(make_trace_scenario):
    records = simulate_records(make_trace_scenario([0, 0], {"time_to_live": [1, 2]}))
    assert list(records.outcome) == ["completed", "completed"]


def test_request_expires_in_transit_in_either_direction(make_trace_scenario):
    timeouts = {"time_to_live": [1, 4]}
    records = simulate_records(
        make_trace_scenario([0, 0], timeouts, network=make_network(make_link("user", "edge", 2)))
    )
    assert list(records.outcome) == ["expired", "expired"]
    assert list(records.end_s) == [1, 4]
    assert list(records.wait_s) == approx_column([nan, 0])


def test_transfer_continues_after_request_expires(make_trace_scenario):
    network = make_network(
        make_link("user", "edge"), make_link("edge", "origin", bandwidth="1 kB/s")
    )
    columns = {"size": [5000, 1000], "time_to_live": [1, 99]}
    records = simulate_records(
        make_trace_scenario([0, 2], columns, network=network | {"server": "origin"})
    )
    assert list(records.end_s) == approx_column([1, 5 + 1 + 1])


def test_requests_share_code_fetch_and_cache_evicts_lru(make_trace_scenario):
    scenario = make_trace_scenario(
        [0, 1, 10, 20, 30, 40, 50],
        network=make_network(
            make_link("user", "edge"), make_link("edge", "store", 1), proxylet_server="store"
        ),
        network__eeps__edge__cache=2,
        proxylets={name: {"execution_time": "1 s"} for name in "abc"},
    )
    records = simulate_records(scenario, [0, 0, 1, 0, 2, 0, 1])
    assert list(records.cold_start) == [True, True, True, False, True, False, True]
    assert list(records.end_s[:2]) == [3, 3]


def test_link_follows_and_repeats_bandwidth_trace(make_trace_scenario, tmp_path):
    (tmp_path / "rates.txt").write_text("0 1\n2 0\n4 3\n")
    rates = {"file": str(tmp_path / "rates.txt"), "unit": "kB/s"}
    network = make_network(make_link("user", "edge", bandwidth_trace=rates))
    records = simulate_records(
        make_trace_scenario([0, 0, 0], {"size": [4000, 4000, 1000]}, network=network)
    )
    assert list(records.end_s) == approx_column([5, 7, 8])


def test_ended_jobs_are_freed_before_their_deadline():
    workload_overrides = {
        "workload__arrivals": {"poisson": "0.9/s"},
        "epochs": 30,
        "epoch_length": 1000,
    }
    failure = {"eep": "edge", "mean_time_to_failure": "999 s", "mean_time_to_repair": "1 s"}
    run = Simulation(
        make_scenario(
            **workload_overrides, workload__requests={"time_to_live": "9 d"}, failures=[failure]
        )
    )
    gc.collect()
    initial_job_count = sum(type(obj) is Job for obj in gc.get_objects())
    for _ in range(29):
        run.step(np.zeros(len(run.offer()), int))
    assert sum(type(obj) is Job for obj in gc.get_objects()) - initial_job_count < 3000


@pytest.mark.parametrize(
    ("overrides", "message_pattern"),
    [
        ({}, "EEP 'edge' is overloaded.*`queue`"),
        (
            {
                "network": make_network(
                    make_link("user", "hub", bandwidth="1 Mbit/s"),
                    make_link("hub", "edge", bandwidth="1 kB/s"),
                ),
                "workload__requests": {"size": "1 kB", "time_to_live": "5 s"},
            },
            "link from 'edge' to 'hub' is overloaded.*`bandwidth`",
        ),
        ({"network": make_network(make_link("user", "edge", 1e6))}, "faster than they end"),
    ],
)
def test_unbounded_backlog_error_names_cause(monkeypatch, overrides, message_pattern):
    monkeypatch.setattr(simulation, "MAX_IN_FLIGHT", 1000)
    with pytest.raises(RunError, match=message_pattern):
        SimulationResult(
            make_scenario(epochs=99, workload__arrivals={"poisson": "5/s"}, **overrides)
        )
