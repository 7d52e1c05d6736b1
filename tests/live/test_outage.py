"""Learners return to a real service after a brief outage."""

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

import alansim

pytestmark = pytest.mark.filterwarnings("ignore::alansim.live.run.SendDelayWarning")
SCENARIO = {
    "epochs": 100,
    "epoch_length": 20,
    "network": {
        "links": [{"ends": ["a", "b"]}],
        "clients": ["a"],
        "eeps": {"a": {"slots": 64}, "b": {"slots": 64, "hardware": "gpu"}},
        "routing": ["a", "b"],
    },
    "proxylets": {
        "m": {"quality": 0.6, "execution_time": "5 ms", "hardware": {"gpu": {"quality": 0.9}}}
    },
    "workload": {"arrivals": {"poisson": "100/s"}, "requests": {"time_to_live": "30 s"}},
    "feedback": {"criteria": [{"weights": {"quality": 1}}]},
}


@pytest.mark.parametrize("outcome", ["failed", "rejected", "expired"])
@pytest.mark.parametrize("learner", ["thompson", "linucb", "snap-drift"])
def test_a_selector_returns_to_a_recovered_service(monkeypatch, learner, outcome):
    now = 0.0
    monkeypatch.setattr("alansim.live.selector.perf_counter", lambda: now)
    selector, routes = alansim.Selector(SCENARIO, learner), []
    for index in range(6100):
        now = index / 50
        selection = selector.choose()
        is_down = selection.route == "b" and 20 <= now < 22
        selector.report(selection, outcome if is_down else "completed", latency=0.005)
        routes.append(selection.route)
    assert np.mean(np.array(routes[-1000:]) == "b") > 0.9


def test_a_live_run_returns_to_a_recovered_service(server):
    def fail_during_outage():
        if 200 <= len(server.requests) < 300 and server.requests[-1].path == "/b":
            raise ConnectionAbortedError

    server.on_request = fail_during_outage
    endpoints = {"m@a": server.build_url("a"), "m@b": server.build_url("b")}
    requests = alansim.run_live(SCENARIO, endpoints, "thompson", progress=False).requests
    assert (requests["outcome"] == "failed").sum() >= 20
    assert (requests["route"][-300:] == "b").mean() > 0.8


@pytest.mark.parametrize("learner", ["thompson", "linucb", "snap-drift"])
def test_no_kernel_is_compiled_once_requests_have_started(monkeypatch, learner):
    selector, compiled_names = alansim.Selector(SCENARIO, learner), []
    original_compile = Dispatcher.compile

    def record_compile(self, signature):
        compiled_names.append(self.py_func.__name__)
        return original_compile(self, signature)

    monkeypatch.setattr(Dispatcher, "compile", record_compile)
    for index in range(2000):
        selector.report(selector.choose(), "failed" if 300 < index < 400 else "completed")
    assert compiled_names == []
