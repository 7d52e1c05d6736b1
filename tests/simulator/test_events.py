"""Tests of routing rules and timed events, against analytical results. Execution takes 1 s."""

import pytest
from pytest import approx
from simulator.scenario_factory import SimulationResult, make_link, make_scenario, simulate_records

from alansim import InputError
from learners import Sees

TWO_TYPES = {"a": {"execution_time": "1 s"}, "b": {"execution_time": "1 s"}}


def make_fork_network(**overrides):
    """Build a network with `near` 1 s from the user, and `far` 2 s away on the path to `origin`."""
    links = [
        make_link("user", "near", 1),
        make_link("user", "far", 2),
        make_link("far", "origin", 1),
    ]
    return {"links": links, "clients": ["user"], "eeps": {"far": {}, "near": {}}, **overrides}


def make_ring_network(**overrides):
    """Build a network with `edge` 1 s from the user directly, or 4 s via `hub`."""
    links = [make_link("user", "edge", 1), make_link("user", "hub", 2), make_link("hub", "edge", 2)]
    return {"links": links, "clients": ["user"], "eeps": {"edge": {"slots": 9}}, **overrides}


def make_event(seconds, **event):
    return {"time": f"{seconds} s", **event}


def get_outcomes_and_end_times(records):
    return list(zip(records.outcome, records.end_s.round(9), strict=True))


def test_nearest_and_on_path_rules_select_expected_eep(make_trace_scenario):
    assert (
        simulate_records(make_trace_scenario([0], network=make_fork_network(server="origin"))).eep[
            0
        ]
        == "near"
    )
    on_path = make_fork_network(server="origin", routing="on-path")
    assert simulate_records(make_trace_scenario([0], network=on_path)).eep[0] == "far"
    on_path["eeps"]["origin"] = {}  # The nearer of two on-path EEPs is selected.
    assert simulate_records(make_trace_scenario([0], network=on_path)).eep[0] == "far"


def test_least_loaded_reads_load_at_departure(make_trace_scenario):
    records = simulate_records(
        make_trace_scenario([0, 0.5, 1.5, 9], network=make_fork_network(routing="least-loaded"))
    )
    # The first request is still in transit to `near` when the second leaves.
    assert list(records.eep) == ["near", "far", "near", "near"]


def test_cached_rule_selects_eep_with_cached_code(make_trace_scenario):
    scenario = make_trace_scenario(
        [0, 20, 40],
        network=make_fork_network(routing="cached", proxylet_server="origin"),
        proxylets=TWO_TYPES,
        events=[make_event(10, eep_up="near")],
    )
    records = simulate_records(scenario, [0, 0, 1])
    assert list(records.eep) == ["far", "far", "near"]
    assert list(records.cold_start) == [True, False, True]


def test_link_outage_fails_in_flight_requests_and_reroutes_others(make_trace_scenario):
    ends = ["edge", "user"]
    events = [make_event(2.5, link_down=ends), make_event(20, link_up=ends)]
    records = simulate_records(
        make_trace_scenario([0, 1, 2, 3, 20], network=make_ring_network(), events=events)
    )
    # At the outage, request 0 is replying, request 1 is running and request 2 is in transit.
    assert get_outcomes_and_end_times(records) == [
        ("failed", 2.5),
        ("completed", 3 + 4),
        ("failed", 2.5),
        ("completed", 3 + 4 + 1 + 4),
        ("completed", 23),
    ]


def test_eep_outage_fails_its_requests_and_clears_its_cache(make_trace_scenario):
    events = [make_event(12, eep_down="near"), make_event(30, eep_up="near")]
    network = make_fork_network(proxylet_server="near")
    records = simulate_records(
        make_trace_scenario([0, 9.5, 10, 10.25, 11.5, 13, 30], network=network, events=events)
    )
    assert get_outcomes_and_end_times(records)[:5] == [
        ("completed", 3),
        ("completed", 12.5),
        *[("failed", 12)] * 3,
    ]
    assert list(records.eep[5:]) == ["far", "near"]
    assert list(records.cold_start) == [True, False, False, False, False, True, True]


@pytest.mark.parametrize("node", ["user", "origin", "far"])
def test_request_without_route_fails_immediately(make_trace_scenario, node):
    events = [make_event(20, node_down=node), make_event(40, node_up=node)]
    records = simulate_records(
        make_trace_scenario([0, 30, 40], network=make_fork_network(server="origin"), events=events)
    )
    assert get_outcomes_and_end_times(records) == [
        ("completed", 11),
        ("failed", 30),
        ("completed", 51),
    ]
    assert records.eep[1] == ""


def test_only_cached_types_run_while_proxylet_server_is_down(make_trace_scenario):
    network, events = (
        make_fork_network(proxylet_server="origin"),
        [make_event(20, node_down="origin")],
    )
    scenario = make_trace_scenario([0, 30, 40], network=network, events=events, proxylets=TWO_TYPES)
    assert get_outcomes_and_end_times(simulate_records(scenario, [0, 0, 1]))[1:] == [
        ("completed", 33),
        ("failed", 41),
    ]


def test_link_rate_change_applies_to_in_flight_message(make_trace_scenario):
    network = make_ring_network()
    network["links"][0]["bandwidth"] = "1 kB/s"
    event = make_event(4, link_rate={"ends": ["user", "edge"], "bandwidth": "4 kB/s"})
    records = simulate_records(
        make_trace_scenario([0], {"size": [10_000]}, network=network, events=[event])
    )
    assert records.end_s[0] == approx(2 + 2 + 8 / 4 + 1)


def test_epoch_event_applies_between_simultaneous_requests(make_trace_scenario):
    events = [{"epoch": 2, "slow_down": {"proxylet": "a", "execution": 3}}]
    records = simulate_records(make_trace_scenario([0, 0, 0, 0], epoch_length=2, events=events))
    assert list(records.execution_s) == [1, 1, 3, 3]


def test_slow_down_event_applies_and_resets(make_trace_scenario):
    slowdown = {"proxylet": "a", "execution": 2, "bandwidth": 4}
    scenario = make_trace_scenario(
        [0, 10, 20],
        {"size": [1000] * 3},
        proxylets__a__bandwidth="1 kB/s",
        events=[make_event(0.5, slow_down=slowdown), make_event(20, slow_down={"proxylet": "a"})],
    )
    assert list(simulate_records(scenario).latency_s) == [2, 6, 2]


def test_withdraw_and_introduce_events_change_availability():
    events = [{"epoch": 2, "introduce": "b"}, {"epoch": 3, "withdraw": "a"}]
    scenario = make_scenario(epochs=3, epoch_length=1, proxylets=TWO_TYPES, events=events)
    assert SimulationResult(scenario, [0, 1, 1]).get_offered("available").tolist() == [
        [1, 0],
        [1, 1],
        [0, 1],
    ]
    with pytest.raises(ValueError, match=r"type 0 \(a\) is not available"):
        SimulationResult(scenario, 0)
    with pytest.raises(InputError, match="every proxylet type is withdrawn"):
        make_scenario(events=[{"epoch": 1, "withdraw": "a"}])


def test_events_after_end_of_run_have_no_effect():
    late_events = [
        {"epoch": 9, "eep_down": "edge"},
        {"epoch": 9, "surge": 5},
        make_event(1e9, withdraw="a"),
    ]
    assert simulate_records(make_scenario(events=late_events)).equals(
        simulate_records(make_scenario())
    )


def test_random_repair_does_not_end_scripted_outage():
    failure = {"eep": "edge", "mean_time_to_failure": "1 s", "mean_time_to_repair": "1 s"}
    records = simulate_records(
        make_scenario(failures=[failure], events=[{"epoch": 1, "eep_down": "edge"}])
    )
    assert set(records.outcome) == {"failed"}


def test_expected_rewards_reflect_outages(make_trace_scenario):
    scenario = make_trace_scenario(
        [0, 20, 40],
        {"time_to_live": [10] * 3},
        network=make_fork_network(),
        events=[make_event(10, eep_down="near"), make_event(30, node_down="far")],
        feedback__criteria=[{"weights": {"latency": 1}}],
    )
    expected = SimulationResult(scenario, sees=Sees.EVERYTHING).get_offered("expected_rewards")
    assert expected.tolist() == [[0.7], [0.5], [0]]
