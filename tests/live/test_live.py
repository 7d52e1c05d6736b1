"""Live runs against servers on loopback. No assertion depends on the machine's speed."""

import base64
import resource
import signal
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import alansim
from alansim import InputError
from alansim.experiments import single_run
from alansim.live import runner
from alansim.live.client import Endpoint
from alansim.live.run import SendDelayWarning
from learners import Learner, Sees

pytestmark = pytest.mark.filterwarnings("ignore::alansim.live.run.SendDelayWarning")
TWO_EEPS = {
    "network.links": [{"ends": ["edge", "cloud"]}],
    "network.eeps.cloud": {"slots": 4, "price": 1},
}
FAILURE = {"eep": "edge", "mean_time_to_failure": "1 s", "mean_time_to_repair": "1 s"}


def run_small_scenario(endpoints, learner=None, **options):
    return alansim.run_live("small.yaml", endpoints, learner, progress=False, **options)


def get_notes(results):
    return " ".join(results.provenance["cautions"])


def test_live_run_matches_simulated_requests_and_choices(server):
    overrides = {
        "workload.classes": {"a": {"proxylets": ["fine", "plain"]}, "b": {"loss": 0.1}},
        "events": [
            {"epoch": 2, "surge": 2},
            {"time": "70 ms", "withdraw": "fine"},
            {"epoch": 4, "introduce": "fine"},
            {"epoch": 3, "mix": {"a": 5}},
        ],
    }
    live = run_small_scenario(server.build_endpoints(), seed=7, set=overrides)
    simulated = alansim.run("small.yaml", seed=7, set=overrides)
    shared_columns = [
        "id",
        "epoch",
        "arrival_s",
        "client",
        "eep",
        "proxylet",
        "class",
        "loss",
        "outcome",
    ]
    shared_columns += ["reward", "charge", "quality", "route"]
    pd.testing.assert_frame_equal(live.requests[shared_columns], simulated.requests[shared_columns])
    pd.testing.assert_frame_equal(live.events, simulated.events)
    assert list(live.requests["size_bytes"]) == list(simulated.requests["size_bytes"].round())
    sent = zip("/" + live.requests["proxylet"], live.requests["size_bytes"], strict=True)
    assert sorted((request.path, len(request.body)) for request in server.requests) == sorted(sent)
    assert list(live.epochs["performance"]) == pytest.approx(list(simulated.epochs["performance"]))
    assert live.epochs["completions"].sum() == 40


def test_live_results_omit_simulator_only_columns(server, run_cli):
    power = "--set=network.eeps.edge.power={busy: 5 W}", "--set=proxylets.fine.start_up=1 s"
    output = run_cli("live", "small.yaml", *power, *server.build_options(), "--out", "out")
    results = alansim.load_results("out")
    assert "oracle" not in output
    assert "egret" not in output + run_cli("table", "out")
    unmeasured_columns = ["wait_s", "execution_s", "cold_start", "energy_j", "work"]
    assert results.requests[unmeasured_columns].isna().all(axis=None)
    assert list(results.requests)[:-1] == list(alansim.run("small.yaml").requests)
    assert results.summary["cold_starts"].isna().all()
    assert not {"cold_starts", "energy_j", "eep_energy_j", "instances"} & set(results.epochs)
    assert {"performance.png", "report.html"} <= {file.name for file in Path("out").iterdir()}
    assert not any(Path("out", f"{name}.csv").exists() for name in ("references", "eeps", "links"))


def test_arrivals_are_open_loop(server):
    """The server sends no reply until it has received every request."""
    server.on_request = lambda: len(server.requests) == 120 and server.release_event.set()
    requests = run_small_scenario(
        server.build_endpoints("hang", "hang"), set={"epochs": 12}
    ).requests
    assert set(requests["outcome"]) == {"completed"}
    assert requests["end_s"].min() >= requests["arrival_s"].max()


def test_latency_includes_send_delay_and_late_requests_warn(server):
    class SlowLearner(Learner):
        sees = Sees.NOTHING

        def select(self, requests):
            time.sleep(0.1)
            return requests.best(np.zeros(2))

    with pytest.warns(SendDelayWarning, match="missed its send schedule"):
        results = run_small_scenario(
            server.build_endpoints(), SlowLearner, set={"workload.arrivals": {"periodic": "1 ms"}}
        )
    assert results.requests["latency_s"].iloc[-1] > 0.4 - 0.04
    assert (results.requests["latency_s"] > results.requests["send_delay_s"]).all()
    assert results.summary["late"][0] == 40
    assert "missed its send schedule" in get_notes(results)


@pytest.mark.parametrize(
    ("path", "outcome", "cause"),
    [
        ("status/500", "failed", "status 500"),
        ("status/404", "failed", "status 404"),
        ("status/503", "rejected", "status 503"),
        ("status/429", "rejected", "status 429"),
        ("status/307", "failed", "status 307, a redirect"),
        ("status/302", "failed", "status 302, a redirect"),
        ("drop", "failed", "ServerDisconnected"),
        ("short", "failed", "Payload"),
        ("garbage", "failed", "Error"),
        (None, "failed", "connection refused"),
    ],
)
def test_error_reply_sets_outcome_without_stopping_the_run(
    server, closed_address, path, outcome, cause
):
    url = server.build_url(path) if path else f"http://{closed_address}/"
    results = run_small_scenario(server.build_endpoints() | {"fine": url})
    outcomes = results.requests.groupby("proxylet")["outcome"].unique().map(list).to_dict()
    assert outcomes == {"plain": ["completed"], "fine": [outcome]}
    failed = results.requests.query("proxylet == 'fine'")
    assert (failed["reward"] == 0).all()
    assert failed["latency_s"].isna().all()
    assert f"{len(failed)} to fine (" in get_notes(results)
    assert cause in get_notes(results)
    # No request was retried, and no redirect was followed.
    assert len(server.requests) == 40 - len(failed) * (path is None)


@pytest.mark.parametrize("time_to_live", ["200 ms", None])
def test_a_request_that_gets_no_reply_expires(server, monkeypatch, time_to_live):
    monkeypatch.setattr("alansim.live.runner.DEFAULT_TIMEOUT", 0.2)
    overrides = {"workload.requests.time_to_live": time_to_live}
    requests = run_small_scenario(server.build_endpoints("hang", "hang"), set=overrides).requests
    assert list(requests["outcome"]) == ["expired"] * 40
    assert list(requests["end_s"] - requests["arrival_s"]) == pytest.approx([0.2] * 40)


def test_unbounded_reply_expires_without_being_buffered(server):
    overrides = {"epochs": 1, "epoch_length": 1, "workload.requests.time_to_live": "500 ms"}
    run_small_scenario(server.build_endpoints(), set=overrides)
    tracemalloc.start()
    try:
        requests = run_small_scenario(
            server.build_endpoints("endless", "endless"), set=overrides
        ).requests
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert list(requests["outcome"]) == ["expired"]
    assert peak < 15e6


def test_low_file_descriptor_limit_fails_no_request(server):
    server.on_request = lambda: len(server.requests) == 120 and server.release_event.set()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, limits[1]))
    try:
        requests = run_small_scenario(
            server.build_endpoints("hang", "hang"), set={"epochs": 12}
        ).requests
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert set(requests["outcome"]) == {"completed"}


def test_run_continues_after_the_server_is_killed(example_server):
    kill_times = []

    class ServerKillingLearner(Learner):
        sees = Sees.REWARDS

        def select(self, requests):
            return np.zeros(len(requests), int)

        def update(self, feedback):
            if feedback.rewards.any() and not kill_times:
                example_server.kill()
                example_server.wait()
                kill_times.append(feedback.time)

    url = f"{example_server.url}/zlib"
    requests = run_small_scenario(
        {"plain": url, "fine": url}, ServerKillingLearner, set={"epochs": 30}
    ).requests
    assert len(requests) == 300
    assert "completed" in set(requests["outcome"])
    assert set(requests["outcome"][requests["arrival_s"] >= kill_times[0]]) == {"failed"}


def send_sigint_after(server, request_count):
    once_lock = threading.Lock()

    def send_sigint():
        if len(server.requests) >= request_count and once_lock.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    server.on_request = send_sigint


def test_sigint_preserves_ended_requests(server, run_cli, default_sigint_handler, monkeypatch):
    monkeypatch.setattr(runner, "GRACE_PERIOD", 30)
    send_sigint_after(server, 25)
    arguments = "--set=epochs=1000", "--learner=thompson", "--save-learner=saved", "--out=out"
    output = run_cli("live", "small.yaml", *arguments, *server.build_options(), status=130)
    results = alansim.load_results("out")
    request_count = len(results.requests)
    assert 25 <= request_count == len(server.requests) < 10_000
    assert f"The {request_count:,} requests so far are kept in out" in output
    assert f"interrupted after {request_count:,} requests of 10,000" in get_notes(results)
    assert results.summary["completed"][0] == results.epochs["requests"].sum() == request_count
    run_cli("plot", "out")
    alansim.run("small.yaml", load_learner="saved")


def test_sigint_does_not_wait_for_an_unresponsive_server(
    server, monkeypatch, default_sigint_handler
):
    monkeypatch.setattr(runner, "GRACE_PERIOD", 0.3)
    send_sigint_after(server, 25)
    with pytest.raises(KeyboardInterrupt) as exc_info:
        run_small_scenario(server.build_endpoints(fine="hang"), set={"epochs": 1000})
    requests = exc_info.value.results.requests
    assert set(requests.query("proxylet == 'fine'")["outcome"]) == {"failed"}
    assert "completed" in set(requests["outcome"])
    assert "count as failed" in get_notes(exc_info.value.results)


def test_repeated_sigint_does_not_interrupt_writing_results(
    server, monkeypatch, default_sigint_handler
):
    def write_run(*arguments):
        for _ in range(3 if server.requests else 0):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.1)
        original_write_run(*arguments)

    original_write_run = single_run.write_run
    monkeypatch.setattr(single_run, "write_run", write_run)
    send_sigint_after(server, 25)
    with pytest.raises(KeyboardInterrupt):
        run_small_scenario(server.build_endpoints(), set={"epochs": 1000}, out="out")
    assert len(alansim.load_results("out").requests) >= 25


def test_credentials_are_sent_but_never_logged_or_stored(server, closed_address, run_cli):
    url_template = "http://s3cretname:s3cretword%2F€@{}/s3cretpath?key=s3cretkey"
    plain, fine = (url_template.format(host) for host in (server.host, closed_address))
    arguments = ["small.yaml", "--endpoint", f"plain={plain}", "--endpoint", f"fine={fine}"]
    output = run_cli("live", *arguments, "--out", "out")
    output += run_cli("profile", *arguments, "--out", "never.yaml", status=1)
    output += run_cli("profile", *arguments[:3], "--calls", "5", "--out", "out/measured.yaml")
    for invalid_endpoint in (
        plain,
        f"plain=ftp{plain[4:]}",
        "plain=" + plain.replace("word", "/word"),
    ):
        output += run_cli(
            "live", "small.yaml", "--endpoint", invalid_endpoint, *arguments[3:], status=2
        )
    assert "s3cret" not in output
    assert [file.name for file in Path("out").iterdir() if b"s3cret" in file.read_bytes()] == []
    token = base64.b64encode("s3cretname:s3cretword/€".encode()).decode()
    assert {request.headers["Authorization"] for request in server.requests} == {f"Basic {token}"}
    assert {request.path for request in server.requests} == {"/s3cretpath?key=s3cretkey"}


@pytest.mark.parametrize("address", ["http://s3cret/x@{}/", "http://me:x@s3cret/y@{}/"])
def test_password_is_never_parsed_as_the_host(server, address):
    with pytest.raises(InputError, match="%2F") as exc_info:
        Endpoint("plain", address.format(server.host))
    assert "s3cret" not in str(exc_info.value)


def test_proxy_and_netrc_environment_variables_are_ignored(server, other_server, monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        for variable in (name, name.upper()):
            monkeypatch.setenv(variable, "" if name == "no_proxy" else other_server.build_url())
    Path("netrc").write_text("machine 127.0.0.1 login me password secret\n")
    monkeypatch.setenv("NETRC", str(Path("netrc").resolve()))
    run_small_scenario(server.build_endpoints())
    alansim.profile("small.yaml", server.build_endpoints(), calls=5, progress=False)
    assert (len(server.requests), other_server.requests) == (40 + 2 * 8, [])
    assert not any(
        {"Authorization", "Cookie"} & set(request.headers) for request in server.requests
    )


def test_planned_traffic_is_printed_before_the_first_request(server, capsys):
    stderr_snapshots = []
    server.on_request = lambda: stderr_snapshots or stderr_snapshots.append(capsys.readouterr().err)
    overrides = {"workload.arrivals": {"periodic": "10 ms"}, "events": [{"epoch": 3, "surge": 4}]}
    alansim.run_live("small.yaml", server.build_endpoints(), set=overrides)
    assert f"Sending 40 requests to {server.host}" in "".join(stderr_snapshots)
    assert "peak rate is 400/s" in "".join(stderr_snapshots)


@pytest.mark.parametrize(
    ("learner", "overrides", "message"),
    [
        ("oracle", {}, "oracle needs the oracle's knowledge"),
        ("logistic", {}, "logistic needs labels"),
        (None, {"events": [{"epoch": 2, "eep_down": "edge"}]}, "events.0.eep_down"),
        (None, {"events": [{"epoch": 2, "slow_down": {"proxylet": "fine"}}]}, "0.slow_down"),
        (None, TWO_EEPS | {"events": [{"time": 0, "link_down": ["edge", "cloud"]}]}, "link_down"),
        (None, {"failures": [FAILURE]}, "failures"),
        (None, {"feedback.profile": [{"performance": 0.5}]}, "feedback.profile"),
        (None, TWO_EEPS | {"network.routing": "least-loaded"}, "'least-loaded' can select"),
        (None, TWO_EEPS | {"network.clients": "all", "network.routing": "local"}, "'local' can"),
        (None, TWO_EEPS | {"network.routing": "learner"}, "plain@ROUTE=URL"),
        (None, {"proxylets.third": {"quality": 1}}, "no endpoint for third"),
        (None, {"workload.requests.size": "2 GB"}, "`size` must be at most"),
        (None, {"epochs": 600_000}, "a live run allows at most"),
    ],
)
def test_unsupported_configuration_is_rejected_with_its_key(server, learner, overrides, message):
    with pytest.raises(InputError, match=message):
        run_small_scenario(server.build_endpoints(), learner, set=overrides, out="out")
    assert server.requests == []
    assert not Path("out").exists()


def test_invalid_arguments_are_rejected_before_any_traffic(server, run_cli):
    Path("empty").mkdir()
    for extra_arguments, message in (
        (["--out", "."], "not an empty directory"),
        (["--payloads", "empty"], "no payloads"),
        (["-l", "thompson", "--save-learner", "small.yaml"], "exists already"),
        (["--endpoint", f"fnie={server.build_url()}"], "no choice 'fnie'"),
        (server.build_options(), "twice"),
    ):
        assert message in run_cli(
            "live", "small.yaml", *server.build_options(), *extra_arguments, status=2
        )
    assert server.requests == []


def test_a_scenario_never_causes_traffic(server, run_cli):
    text, url = Path("small.yaml").read_text(), server.build_url()
    Path("named.yaml").write_text(text.replace("plain", f"'{url}'"))
    Path("keyed.yaml").write_text(text.replace("quality: 0.25", f"endpoint: '{url}'"))
    run_cli("run", "named.yaml", "--no-plot")
    assert "--endpoint" in run_cli("live", "named.yaml", status=2)
    assert "--endpoint" in run_cli("profile", "named.yaml", "--out", "new.yaml", status=2)
    assert "unknown key" in run_cli("live", "keyed.yaml", status=2)
    assert server.requests == []


def test_commands_require_the_live_extra_but_selector_does_not(server, run_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    for name in ("live", "profile"):
        assert "[live]" in run_cli(
            name, "small.yaml", *server.build_options(), "--out", "o", status=2
        )
    assert alansim.Selector("small.yaml").choose(size=1).name in ("plain", "fine")


def test_each_route_uses_a_separate_endpoint(server):
    names = [f"{type_name}@{eep}" for type_name in ("plain", "fine") for eep in ("edge", "cloud")]
    endpoints = {name: server.build_url(name.replace("@", "/")) for name in names}
    requests = run_small_scenario(endpoints, set=TWO_EEPS | {"network.routing": "learner"}).requests
    paths = "/" + requests["proxylet"] + "/" + requests["eep"]
    assert sorted(request.path for request in server.requests) == sorted(paths)
    assert paths.nunique() == 4
    expected = 3 * (requests["proxylet"] == "fine") + (requests["route"] == "cloud")
    assert list(requests["charge"]) == list(expected)


def test_payloads_are_sent_unmodified_and_their_sizes_recorded(server):
    files = {"a": b"1" * 10, "b": b"2" * 10, "in/c": b"3" * 500, ".hidden": b"no", ".git/d": b"x"}
    for name, content in files.items():
        Path("files", name).parent.mkdir(exist_ok=True, parents=True)
        Path("files", name).write_bytes(content)
    live = run_small_scenario(server.build_endpoints(), payloads="files", out="out", plot=False)
    assert {request.body for request in server.requests} == set(list(files.values())[:3])
    assert sorted(live.requests["size_bytes"]) == sorted(
        len(request.body) for request in server.requests
    )
    simulated = alansim.run("out/scenario.yaml").requests
    assert list(simulated["size_bytes"]) == list(live.requests["size_bytes"])


def test_plugin_term_scores_live_requests(server, run_cli):
    term = "def small(served):\n    return served['size_bytes'] < 2000\n"
    Path("terms.py").write_text(f"import alansim\n@alansim.reward_term\n{term}")
    plugin_options = "--plugin=terms.py", "--set=feedback.criteria=[{weights: {small: 1}}]"
    run_cli(
        "profile",
        "small.yaml",
        *plugin_options,
        *server.build_options(),
        "--calls=5",
        "--out=m.yaml",
    )
    run_cli("live", "m.yaml", plugin_options[0], *server.build_options(), "--out=out", "--no-plot")
    requests = alansim.load_results("out").requests
    assert list(requests["reward"]) == list(requests["size_bytes"] < 2000)


def test_learner_gets_feedback_once_per_request_and_batches_follow_decide_every(server):
    offers, feedback_ids = [], []

    class BatchRecorder(Learner):
        sees = Sees.REWARDS

        def select(self, requests):
            offers.append((len(requests), requests.load[0], requests.backlog[0, 1]))
            if len(offers) == 12:
                server.release_event.set()
            return requests.best(np.zeros(2))

        def update(self, feedback):
            feedback_ids.extend(feedback.ids)

    run_small_scenario(
        server.build_endpoints("hang", "hang"), BatchRecorder, set={"decide_every": 4}
    )
    expected_loads = [10 * epoch + offset for epoch in range(4) for offset in (0, 4, 8)]
    assert offers == [(2 if load % 10 == 8 else 4, load, load / 2) for load in expected_loads]
    assert sorted(feedback_ids) == list(range(40))


def test_a_learner_sees_the_load_of_the_last_report(server):
    loads = []

    class LoadRecorder(Learner):
        def select(self, requests):
            loads.append(requests.load[0])
            if len(loads) == 40:
                server.release_event.set()
            return requests.best(np.zeros(2))

    overrides = {"workload.arrivals": {"periodic": "10 ms"}, "network.load_reports": "105 ms"}
    run_small_scenario(
        server.build_endpoints("hang", "hang"),
        LoadRecorder,
        set=overrides | {"decide_every": 1, "epochs": 4},
    )
    assert loads[:21] == [0] * 11 + [11] * 10


def test_learner_failure_stops_the_traffic(server):
    class InvalidChoiceLearner(Learner):
        def select(self, requests):
            return np.full(len(requests), 7 * (requests.ids[0] == 10))

    with pytest.raises(alansim.RunError, match="failed at epoch 2"):
        run_small_scenario(server.build_endpoints(), InvalidChoiceLearner, set={"epochs": 1000})
    assert len(server.requests) <= 10


def test_a_learner_trained_in_simulation_runs_live(server):
    alansim.run("small.yaml", "thompson", set={"epochs": 100}, save_learner="trained")
    results = run_small_scenario(server.build_endpoints(), load_learner="trained", frozen=True)
    assert (results.requests["proxylet"] == "fine").mean() > 0.9


def test_plot_and_table_compare_simulated_and_live_results(server, run_cli):
    live = run_small_scenario(server.build_endpoints(), out="real", plot=False).requests[
        "latency_s"
    ]
    simulated = alansim.run("small.yaml", out="simulated", plot=False).requests["latency_s"]
    error = simulated.quantile(0.95) / live.quantile(0.95) - 1
    table = run_cli("table", "simulated", "real")
    [row] = [line for line in table.splitlines() if line.startswith("p95")]
    percentiles = [f"{series.quantile(0.95) * 1000:.1f}" for series in (simulated, live)]
    assert row.split()[-3:] == [*percentiles, f"{error:+.1%}"]
    assert "differ" not in table
    assert table == run_cli("table", "real", "simulated")
    assert "prediction.svg" in run_cli("plot", "simulated", "real", "--format", "svg")
    assert f"{error:+.1%}" in Path("real/prediction.svg").read_text()
    assert "got two simulations" in run_cli("table", "simulated", "simulated", status=2)
    assert "single results" in run_cli("plot", "simulated", "real", "-f", "cdf", status=2)


def test_prediction_notes_mismatched_seed_learner_or_scenario(closed_address):
    live = run_small_scenario(
        {"plain": f"http://{closed_address}", "fine": f"http://{closed_address}"}
    )
    for options, note in (
        ({"seed": 2}, "seeds differ"),
        ({"learner": "fixed"}, "another learner: fixed"),
        ({"set": {"network.eeps.edge.slots": 1}}, "scenarios differ"),
    ):
        assert note in repr(alansim.Prediction(alansim.run("small.yaml", **options), live))
    study = alansim.compare("small.yaml", ["fixed", "random"], seeds=2, jobs=1)
    prediction = alansim.Prediction(study, live)
    expected = study.summary.query("learner == 'random'")["performance"].mean()
    assert prediction.errors["simulated"]["performance"] == pytest.approx(expected)
    assert "off by" not in prediction.plot().caption
    with pytest.raises(InputError, match="includes the learner random"):
        alansim.Prediction(alansim.compare("small.yaml", ["fixed"], seeds=1), live)


def test_multi_seed_prediction_detects_different_scenarios(server):
    live = run_small_scenario(server.build_endpoints(), seed=2)
    other_seed = run_small_scenario(server.build_endpoints(), seed=9)
    for overrides in ({}, {"network.eeps.edge.slots": 1}):
        study = alansim.compare("small.yaml", ["random"], seeds=2, jobs=1, set=overrides)
        for results in (live, other_seed):
            assert ("scenarios differ" in repr(alansim.Prediction(study, results))) == bool(
                overrides
            )


def test_a_prediction_compares_input_files_by_content(server):
    Path("trace.csv").write_text("time\n0\n0.01\n0.02\n")
    trace = {"file": "trace.csv", "time": {"column": "time", "unit": "s"}}
    overrides = {"workload.arrivals": None, "workload.trace": trace, "epochs": None}
    live = run_small_scenario(
        server.build_endpoints(), set=overrides, out="nested/real", plot=False
    )
    assert "differ" not in repr(alansim.Prediction(alansim.run("small.yaml", set=overrides), live))
    Path("trace.csv").write_text("time\n0\n0.01\n0.03\n")
    simulated = alansim.run("small.yaml", set=overrides)
    assert "scenarios differ" in repr(alansim.Prediction(simulated, live))


def test_prediction_plot_matches_choices_by_name(server):
    live = run_small_scenario(server.build_endpoints(), "fixed(choice=fine)")
    types = {name: {"quality": 1} for name in ("fine", "other", "plain")}
    simulated = alansim.run("small.yaml", "fixed(choice=fine)", set={"proxylets": types})
    axes = alansim.Prediction(simulated, live).plot().axes[-1]
    names = [label.get_text() for label in axes.get_xticklabels()]
    heights = [[bar.get_height() for bar in series] for series in axes.containers]
    assert heights == [[name == "fine" for name in names]] * 2
