"""Tests that ties between events or paths do not depend on rounding or on input order."""

import copy
import random
import re
from datetime import datetime, timedelta
from decimal import Decimal

import networkx as nx
import pytest
import simpy
from simulator.scenario_factory import (
    SimulationResult,
    make_link,
    make_random_policy,
    make_random_scenario,
    make_scenario,
    simulate_records,
)

from alansim import load, process
from alansim.network.paths import RoutingTables
from learners import Sees

START_TIMES = ["0", "86400", "31536000.7"]


def make_periodic_times(start, step, count=1000):
    """Return time 0, which fixes the trace's origin, followed by `count` periodic times."""
    return [0, *(Decimal(start) + 1 + Decimal(step) * index for index in range(count))]


def make_single_link_network(delay, eep, **properties):
    return {
        "links": [make_link("a", "b", delay, **properties)],
        "clients": ["a"],
        "eeps": {"b": eep},
    }


@pytest.mark.parametrize("start", START_TIMES)
@pytest.mark.parametrize("routing", ["nearest", "least-loaded"])
def test_slot_released_at_arrival_time_is_available(make_trace_scenario, start, routing):
    network = make_single_link_network(0.3, {"queue": 0}) | {"routing": routing}
    settings = {"network": network, "proxylets__a__execution_time": "100 ms"}
    assert set(
        simulate_records(make_trace_scenario(make_periodic_times(start, "0.1"), **settings)).outcome
    ) == {"completed"}
    early_records = simulate_records(
        make_trace_scenario(make_periodic_times(start, "0.099999", 10), **settings)
    )
    assert list(early_records.outcome[1:]) == ["completed", "rejected"] * 5


@pytest.mark.parametrize("start", START_TIMES)
def test_request_ending_at_deadline_completes_in_simulation_and_estimate(
    make_trace_scenario, start
):
    def run_with_timeout(time_to_live):
        settings = {
            "network": make_single_link_network(0.005, {}),
            "proxylets__a__execution_time": "20 ms",
        }
        scenario = make_trace_scenario(make_periodic_times(start, "0.1"), **settings)
        fields = {"workload.requests.time_to_live": time_to_live}
        return SimulationResult(load(scenario, fields), sees=Sees.EVERYTHING)

    on_time, late = run_with_timeout("30 ms"), run_with_timeout("29.999 ms")
    assert set(on_time.records.outcome) == {"completed"}
    assert on_time.records.latency_s.max() <= 0.03
    assert on_time.get_offered("expected_rewards").min() == 1
    assert set(late.records.outcome) == {"expired"}
    assert late.get_offered("expected_rewards").max() == 0


@pytest.mark.parametrize("start", START_TIMES)
@pytest.mark.parametrize(("execution", "speed"), [("100 ms", 1), ("100 ms", 3), ("0.7 s", 7)])
def test_rounding_errors_do_not_accumulate_in_busy_period(
    make_trace_scenario, start, execution, speed
):
    """Of 6,001 simultaneous requests, the 6,000th ends exactly at the deadline."""
    timeout = Decimal(6000) * Decimal("0.7" if speed == 7 else "0.1") / speed
    times = make_periodic_times(start, 0, 6001)
    settings = {"network__eeps__edge__speed": speed, "proxylets__a__execution_time": execution}
    records = simulate_records(
        make_trace_scenario(times, {"time_to_live": [timeout] * len(times)}, **settings)
    )
    assert list(records.outcome) == ["completed"] * 6001 + ["expired"]


@pytest.mark.parametrize("start", START_TIMES)
def test_rounding_errors_do_not_accumulate_in_link_queue(make_trace_scenario, start):
    times = make_periodic_times(start, 0, 3001)
    columns = {"time_to_live": [300.001] * len(times), "size": [100] * len(times)}
    network = make_single_link_network(0, {"slots": 9999}, bandwidth="1 kB/s")
    records = simulate_records(
        make_trace_scenario(times, columns, network=network, proxylets__a__execution_time="1 ms")
    )
    assert list(records.outcome) == ["completed"] * 3001 + ["expired"]


def format_iso_time(seconds):
    timestamp = datetime(2024, 3, 1, 12) + timedelta(milliseconds=int(seconds * 1000))
    return timestamp.isoformat(timespec="milliseconds")


TENTH_SECOND_TIMES = [Decimal(index) / 10 for index in range(3000)]
SECONDS_COLUMN = {"column": "t", "unit": "s"}
LATE_WINDOW = {"window": ["2000000.7 s", "2000300.7 s"]}
TIMES_AFTER_GAP = [
    0,
    *(Decimal("2000000.7") + time for time in [Decimal("-0.1"), *TENTH_SECOND_TIMES, 300]),
]
TRACES = {
    "Unix seconds": (
        [Decimal("1700000000.123456") + time for time in TENTH_SECOND_TIMES],
        {"time": SECONDS_COLUMN},
    ),
    "Unix ms": (
        [Decimal("1700000000123.4") + 1000 * time for time in TENTH_SECOND_TIMES],
        {"time": SECONDS_COLUMN | {"unit": "ms"}},
    ),
    "ISO dates": (
        [format_iso_time(time + Decimal("0.007")) for time in TENTH_SECOND_TIMES],
        {"time": "t"},
    ),
    "gaps": ([0.1] * 3000, {"gap": SECONDS_COLUMN}),
    "scaled": (
        [3 * time + 1_700_000_000 for time in TENTH_SECOND_TIMES],
        {"time": SECONDS_COLUMN, "time_scale": 1 / 3},
    ),
    "a window": (TIMES_AFTER_GAP, {"time": SECONDS_COLUMN} | LATE_WINDOW),
    "a window of dates": (list(map(format_iso_time, TIMES_AFTER_GAP)), {"time": "t"} | LATE_WINDOW),
    "a window in ms": (
        [1000 * time for time in TIMES_AFTER_GAP],
        {"time": SECONDS_COLUMN | {"unit": "ms"}} | LATE_WINDOW,
    ),
}


@pytest.mark.parametrize("name", TRACES)
def test_ties_are_preserved_in_every_trace_time_format(tmp_path, name):
    """Each request arrives exactly when the previous one releases the only slot."""
    cells, settings = TRACES[name]
    (file := tmp_path / "trace.csv").write_text("t,x\n" + "".join(f"{cell},1\n" for cell in cells))
    scenario = make_scenario(
        epochs=None,
        workload={"trace": {"file": str(file), **settings}},
        network__eeps__edge={"queue": 0},
        proxylets__a__execution_time="100 ms",
    )
    assert list(simulate_records(scenario).outcome) == ["completed"] * 3000
    for request_count in (3, 7, 29, 1234):
        assert load(scenario, {"duration": f"{request_count}00 ms"}).n_requests == request_count


@pytest.mark.parametrize("request_count", [3, 6, 7, 29, 57])
def test_arrival_follows_simultaneous_event_and_is_excluded_at_duration(
    make_trace_scenario, request_count
):
    settings = {"network__eeps__edge__slots": 9, "proxylets__a__execution_time": "100 ms"}
    settings |= {
        "events": [{"time": f"{request_count}00 ms", "eep_down": "edge"}],
        "duration": f"{2 * request_count}00 ms",
    }
    periodic_scenario = make_scenario(
        **settings, epochs=None, workload__arrivals={"periodic": "100 ms"}
    )
    trace_scenario = make_trace_scenario(
        [Decimal("1700000000.7") + time for time in TENTH_SECOND_TIMES[:200]], **settings
    )
    for scenario in (periodic_scenario, trace_scenario):
        assert (
            list(simulate_records(scenario).outcome)
            == ["completed"] * request_count + ["failed"] * request_count
        )


def test_process_runs_after_completions_and_before_arrivals():
    observed_loads = []

    @process
    def sample_load(env, network):
        while True:
            yield env.timeout(0.1)
            observed_loads.append(network.eeps["edge"].load)

    settings = {
        "workload__arrivals": {"periodic": "100 ms"},
        "proxylets__a__execution_time": "100 ms",
    }
    simulate_records(
        make_scenario(**settings, epochs=200, network__routing="random", processes=["sample_load"])
    )
    assert len(observed_loads) == 10_000 and not any(observed_loads)


def test_load_report_runs_after_completions_and_before_arrivals():
    settings = {
        "workload__arrivals": {"periodic": "100 ms"},
        "proxylets__a__execution_time": "200 ms",
    }
    scenario = make_scenario(
        **settings, epochs=20, network__eeps__edge__slots=9, network__load_reports="0.3 s"
    )
    assert list(SimulationResult(scenario, steps=[1]).get_offered("load")) == [0] * 3 + [1] * 997


def test_request_ending_at_outage_start_completes(make_trace_scenario):
    settings = {
        "network": make_single_link_network(0.1, {}),
        "proxylets__a__execution_time": "100 ms",
    }
    records = simulate_records(
        make_trace_scenario([0], events=[{"time": "0.3 s", "link_down": ["a", "b"]}], **settings)
    )
    assert list(records.outcome) == ["completed"]


@pytest.mark.parametrize("unused_node_count", [0, 60])
@pytest.mark.parametrize("order", [1, -1])
def test_path_ties_are_broken_by_hop_count_then_name(unused_node_count, order):
    """Every path has a delay of 0.3 s, and only the path via m is lossless."""
    links = [make_link("user", "m", 0.1), make_link("m", "edge", 0.2)]
    links += [make_link("user", "n", 0.15, loss=1), make_link("n", "edge", 0.15)]
    links += [
        make_link("user", "a", 0.1, loss=1),
        make_link("a", "b", 0.1),
        make_link("b", "edge", 0.1),
    ]
    links += [make_link("edge", f"spare{index}", 1) for index in range(unused_node_count)]
    network = {"links": links[::order], "clients": ["user"], "eeps": {"edge": {}}}
    assert set(simulate_records(make_scenario(network=network)).outcome) == {"completed"}


def test_eep_ties_are_broken_by_name():
    network = {"links": [make_link("user", name, 1) for name in "zy"], "clients": ["user"]}
    assert set(
        simulate_records(make_scenario(network=network | {"eeps": {"z": {}, "y": {}}})).eep
    ) == {"y"}


@pytest.mark.parametrize("seed", range(5))
def test_paths_match_networkx_shortest_paths(seed):
    rng, graph = random.Random(seed), nx.connected_watts_strogatz_graph(14, 4, 0.3, seed=seed)
    graph = nx.relabel_nodes(graph, {index: f"n{rng.random():.6f}" for index in graph})
    nx.set_edge_attributes(graph, {edge: rng.choice([0, 1, 1, 2]) for edge in graph.edges}, "w")
    links = [
        make_link(source, target, weight / 10) for source, target, weight in graph.edges(data="w")
    ]
    eep = next(iter(graph))
    scenario = make_scenario(network={"links": links, "clients": "all", "eeps": {eep: {}}})
    table = RoutingTables(scenario)[frozenset()]
    for index, client in enumerate(scenario.layout.clients):
        shortest_paths = nx.all_shortest_paths(graph, eep, client, "w")
        assert table.get_path_to_client(0, index).nodes == min(
            shortest_paths, key=lambda path: (len(path), path)
        )


def replace_time_unit(value, unit):
    """Return the scenario data `value` with seconds replaced by `unit`."""
    if isinstance(value, dict):
        return {key: replace_time_unit(item, unit) for key, item in value.items()}
    if isinstance(value, list):
        return [replace_time_unit(item, unit) for item in value]
    if isinstance(value, str):
        return re.sub(r"(?<=[ /])s$", unit, re.sub(r" ms$", "e-3 s", value))
    return value


@pytest.mark.parametrize("seed", range(40))
def test_outcomes_are_invariant_to_unused_nodes_link_order_and_time_unit(seed):
    scenario, rng = make_random_scenario(seed, round_numbers=True), random.Random(seed)
    data = copy.deepcopy(scenario.document.data)
    links = data["network"]["links"]
    if seed % 4 == 0:
        data["network"]["clients"] = "all"
    choose, columns = make_random_policy(scenario), ["client", "eep", "outcome", "cold_start"]
    expected = simulate_records(load(data), choose)[columns]

    rng.shuffle(links)
    for link_config in links:
        rng.shuffle(link_config["ends"] if "reverse_bandwidth" not in link_config else [])
    if seed % 4:
        links += [make_link(rng.choice(links)["ends"][0], f"{rng.random()}") for _ in range(50)]
    assert simulate_records(load(data), choose)[columns].equals(expected)
    for unit in ("ms", "min", "h"):
        assert simulate_records(load(replace_time_unit(data, unit)), choose)[columns].equals(
            expected
        ), unit


@pytest.mark.parametrize("step", [0.1, 0.7, 1 / 3])
def test_process_clock_equals_plain_simpy_on_a_schedule(step):
    """Each time is listed twice, so a clock that is ahead at all gives a negative delay."""
    schedule = [step * (index // 2) for index in range(2, 200)]

    def follow_schedule(env):
        for time in schedule:
            yield env.timeout(time - env.now)
            observed.append(env.now)

    observed = []
    plain_env = simpy.Environment()
    plain_env.run(plain_env.process(follow_schedule(plain_env)))
    expected = observed.copy()
    observed.clear()

    @process
    def run_schedule(env, network):
        return follow_schedule(env)

    simulate_records(make_scenario(epochs=None, duration="100 s", processes=["run_schedule"]))
    assert observed == expected
