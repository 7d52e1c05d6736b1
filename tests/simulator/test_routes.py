"""Tests of routing rules, the routing state in offers, and each route's offered load."""

import collections

import pytest
from pytest import approx
from simulator.scenario_factory import SimulationResult, make_link, make_scenario, simulate_records

import alansim
from alansim import load
from alansim.analysis.offered_load import compute_offered_load
from learners import Sees


def make_star_network(routing, delays=(0, 0, 0), **eeps):
    """Build a network with one client that is linked to the EEPs x, y and z."""
    links = [make_link("user", name, delay) for name, delay in zip("xyz", delays, strict=True)]
    eeps = {name: {} for name in "xyz"} | eeps
    return {"links": links, "clients": ["user"], "eeps": eeps, "routing": routing}


def measure_eep_shares(network, request_count=3000, **overrides):
    """Return the fraction of requests that each EEP receives when no requests overlap."""
    settings = {"epochs": request_count // 50, "workload__arrivals": {"periodic": "9 s"}}
    counts = collections.Counter(
        simulate_records(make_scenario(network=network, **settings, **overrides)).eep
    )
    return [counts[name] / request_count for name in "xyz"]


@pytest.mark.parametrize("rule", ["random", "least-loaded", "two-choices", "least-delay"])
def test_equal_eeps_get_equal_shares(rule):
    assert measure_eep_shares(make_star_network(rule)) == approx([1 / 3] * 3, abs=0.03)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("random", [1 / 3] * 3), ("two-choices", [0, 1 / 3, 2 / 3]), ("least-loaded", [0, 0, 1])],
)
def test_equal_loads_are_resolved_by_delay(rule, expected):
    assert measure_eep_shares(make_star_network(rule, (0.3, 0.2, 0.1))) == approx(
        expected, abs=0.03
    )


def test_round_robin_cycles_through_available_eeps(make_trace_scenario):
    events = [{"time": "35 s", "eep_down": "y"}]
    scenario = make_trace_scenario(
        range(0, 80, 10), network=make_star_network("round-robin", (3, 2, 1)), events=events
    )
    assert "".join(simulate_records(scenario).eep) == "xyzx" + "xzxz"


def test_least_delay_accounts_for_speed_load_and_delay(make_trace_scenario):
    """At load k, x takes k + 1 s, y takes 0.3 (k + 1) s, and z takes 1.1 s more than y."""
    fast_eep = {"speed": 10 / 3}
    network = make_star_network("least-delay", (0, 0, 0.55), y=fast_eep, z=fast_eep)
    assert "".join(simulate_records(make_trace_scenario([0] * 7, network=network)).eep) == "yyyxyzy"


def test_local_rule_selects_eep_on_client_node():
    network = make_star_network(["local", "z"]) | {"clients": ["x", "y", "user"]}
    result = SimulationResult(
        make_scenario(network=network), lambda requests: requests.available.argmax(axis=1)
    )
    client_eep_pairs = set(zip(result.records.client, result.records.eep, strict=True))
    assert client_eep_pairs == {("x", "x"), ("y", "y"), ("user", "z")}


def test_choices_are_types_by_routes_and_failed_routes_are_unavailable(make_trace_scenario):
    events = [
        {"time": f"{time} s", "eep_down": name}
        for time, name in zip((5, 15, 15), "yxz", strict=True)
    ]
    scenario = make_trace_scenario(
        [0, 10, 20], network=make_star_network("learner"), proxylets__b={}, events=events
    )
    assert scenario.choices == ("a@x", "a@y", "a@z", "b@x", "b@y", "b@z")
    result = SimulationResult(scenario, [4, 2, 0])
    assert result.get_offered("available").tolist() == [[1] * 6, [1, 0, 1] * 2, [1] * 6]
    assert result.get_offered("eeps").tolist() == [[0, 1, 2] * 2, [0, -1, 2] * 2, [-1] * 6]
    assert list(result.records.proxylet + result.records.eep) == ["by", "az", "a"]
    assert list(result.records.outcome) == ["completed", "completed", "failed"]


@pytest.mark.parametrize(
    ("overrides", "backlogs"),
    [
        ({"decide_every": 1}, [0, 0.5, 1, 1.5, 2, 2.5]),
        ({"decide_every": 3}, [0, 0, 0, 1.5, 1.5, 1.5]),
        ({"decide_every": 1, "network__load_reports": "2.5 s"}, [0, 0, 0, 1.5, 1.5, 2.5]),
    ],
)
def test_backlog_is_sampled_at_offer_or_last_report(make_trace_scenario, overrides, backlogs):
    settings = {
        "network": make_star_network("learner", y={"slots": 2}),
        "proxylets__a__execution_time": "1 min",
    }
    result = SimulationResult(make_trace_scenario(range(6), **settings, **overrides), 1)
    assert result.get_offered("backlog").tolist() == [[0, backlog, 0] for backlog in backlogs]
    assert [feedback is not None for feedback in result.feedbacks][-2:] == [False, True]


def test_stale_load_report_sends_consecutive_requests_to_same_eep(make_trace_scenario):
    settings = {
        "network": make_star_network("least-loaded", (1e-3, 2e-3, 3e-3)),
        "proxylets__a__execution_time": "1 h",
    }
    assert "".join(simulate_records(make_trace_scenario(range(9), **settings)).eep) == "xyz" * 3
    assert (
        "".join(
            simulate_records(
                make_trace_scenario(range(9), **settings, network__load_reports="3 s")
            ).eep
        )
        == "xxxyyyzzz"
    )


def test_offer_and_expected_rewards_match_random_tie_break():
    network = make_star_network("least-loaded", x={"speed": 2}, y={"speed": 4})
    result = SimulationResult(
        make_scenario(network=network, workload__arrivals={"periodic": "9 s"}), 0, Sees.EVERYTHING
    )
    assert ["xyz"[eep] for eep in result.get_chosen("eeps")] == list(result.records.eep)
    assert list(result.get_chosen("expected_rewards")) == list(result.records.reward)
    assert set(result.records.reward) == {0.25, 0.5, 1}


def test_first_request_sees_earlier_slot_change_by_process():
    @alansim.process
    def add_slots_to_z(env, network):
        yield env.timeout(1e-6)
        network.eeps["z"].slots = 5

    @alansim.routing_rule
    def select_max_slots(request, eeps):
        return max(eeps, key=lambda eep: eep.slots)

    scenario = make_scenario(
        network=make_star_network("select_max_slots"), processes=["add_slots_to_z"]
    )
    assert (
        set(simulate_records(scenario, steps=[1]).eep)
        == set(simulate_records(scenario).eep)
        == {"z"}
    )


def test_offered_load_matches_analytical_values_for_each_route():
    """Two phones send 4 requests/s in total, with a mean of 50 kB and 2 units of work."""
    radio_link = {"bandwidth": "2 Mbit/s", "reverse_bandwidth": "8 Mbit/s"}
    edge = {"slots": 2, "speed": 4, "hardware": "gpu"}
    heavy = {"execution_time": "200 ms", "processing_rate": "500 kB/s", "output_ratio": 0.5}
    scenario = make_scenario(
        network={
            "links": [make_link(phone, "edge", **radio_link) for phone in "pq"],
            "clients": ["p", "q"],
            "eeps": {"p": {}, "q": {}, "edge": edge},
            "routing": ["local", "edge", "random", "least-loaded"],
        },
        proxylets={
            "light": {"execution_time": "50 ms", "output_ratio": 0.1},
            "heavy": heavy | {"hardware": {"gpu": {"execution_time": "100 ms"}}},
        },
        workload={
            "arrivals": {"poisson": "4/s"},
            "content": "client",
            "requests": {"size": "50 kB", "work": {"uniform": [1, 3]}},
        },
    )
    loads = dict(compute_offered_load(scenario))
    assert loads["local"].eeps == dict.fromkeys("pq", approx((2, 2 * 0.1, 2 * 0.5)))
    assert not loads["local"].hops
    assert loads["edge"].eeps == {"edge": approx((4, 4 * 0.1 / 8, 4 * 0.3 / 8))}
    assert loads["edge"].hops["p", "edge"] == approx((800e3, 0.4, 0.4))
    assert loads["edge"].hops["edge", "p"] == approx((400e3, 0.01, 0.05))
    assert [eep_load.rate for eep_load in loads["random"].eeps.values()] == approx([4 / 3] * 3)
    assert [eep_load.rate for eep_load in loads["least-loaded"].eeps.values()] == approx(
        [0.4, 0.4, 3.2]
    )

    result = SimulationResult(load(scenario, {"epochs": 100}), scenario.choices.index("heavy@edge"))
    totals = result.get_eep_totals().loc["edge"]
    assert totals.slot_time / totals.slot_time_available == approx(0.15, rel=0.05)
