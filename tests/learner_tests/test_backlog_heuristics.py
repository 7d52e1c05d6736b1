"""`earliest-finish` and `best-in-time` on small networks, where each choice is known."""

import pytest
from simulator.scenario_factory import make_link, make_scenario

import alansim
from learners import LinkSpec, Paths


def get_choices(learner, column, interarrival_time, request_count, **overrides):
    config = {
        "epoch_length": request_count,
        "decide_every": 1,
        "workload__arrivals": {"periodic": interarrival_time},
    }
    return list(alansim.run(make_scenario(**config | overrides), learner).requests[column])


def build_phone_overrides(size):
    """Return overrides with a latency of 1 s on the phone, or 0.2 s + 1 µs/byte at the edge."""
    network = {
        "links": [
            make_link("phone", "edge", 0.05, bandwidth="8 Mbit/s", reverse_bandwidth="1 kbit/s")
        ],
        "clients": ["phone"],
        "eeps": {"phone": {"slots": 100}, "edge": {"slots": 100, "speed": 10}},
        "routing": "learner",
    }
    upload = {"workload__content": "client", "workload__requests": {"size": size}}
    return {"network": network, "proxylets__a__output_ratio": 0, **upload}


def test_problem_paths_match_scenario_links():
    paths = alansim.Simulation(make_scenario(**build_phone_overrides("1 kB"))).problem.paths
    uplink = LinkSpec(("phone", "edge"), 0.05, 8e6)
    downlink = LinkSpec(("edge", "phone"), 0.05, 1e3)
    assert paths(1, 0) == Paths((uplink,), (downlink,), (), ())
    assert paths(0, 0) == Paths((), (), (), ())


@pytest.mark.parametrize(("size", "eep"), [("790 kB", "edge"), ("810 kB", "phone")])
def test_estimate_includes_upload_time(size, eep):
    assert (
        get_choices("earliest-finish", "eep", "10 s", 2, **build_phone_overrides(size)) == [eep] * 2
    )


def test_estimate_includes_uploads_in_flight():
    # An upload takes 0.35 s, so the edge is faster while the link has under 0.45 s queued.
    # The requests find 0, 0.25, 0.5, 0.4, 0.65, 0.55 s.
    eeps = get_choices("earliest-finish", "eep", "100 ms", 6, **build_phone_overrides("350 kB"))
    assert eeps == ["edge", "edge", "phone", "edge", "phone", "phone"]


@pytest.mark.parametrize(("keep_alive", "expected_type"), [("20 s", "accurate"), ("5 s", "fast")])
def test_estimate_includes_cold_start_after_first_request(keep_alive, expected_type):
    types = {
        "accurate": {"quality": 0.9, "execution_time": "10 ms", "start_up": "800 ms"},
        "fast": {"quality": 0.6, "execution_time": "10 ms"},
    }
    config = {"proxylets": types, "workload__requests": {"time_to_live": "1 s"}}
    config["network__eeps__edge__keep_alive"] = keep_alive
    assert get_choices("best-in-time", "proxylet", "10 s", 3, **config) == [
        "accurate",
        expected_type,
        expected_type,
    ]


def test_batch_is_balanced_across_eeps():
    network = {"links": [make_link("a", "b")], "clients": ["a"], "eeps": {"a": {}, "b": {}}}
    config = {"network": network | {"routing": "learner"}, "epochs": 3, "decide_every": 10}
    eeps = get_choices("earliest-finish", "eep", "600 ms", 10, **config)
    # By the third epoch the interarrival time is estimated, and the initial queue has drained.
    assert eeps[20:] in (["a", "b"] * 5, ["b", "a"] * 5)
