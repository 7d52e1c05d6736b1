import bz2
import lzma
import re
import shlex
import shutil
import urllib.request
import zlib
from pathlib import Path

import numpy as np
import pytest
import yaml

import alansim
from alansim.live import profiler
from alansim.live.client import HttpClient, HttpReply
from alansim.live.execution_time_fit import ExecutionTimeFit
from learners import Outcome

ROOT = Path(__file__).parents[2]


def profile_small_scenario(endpoints, **options):
    return alansim.profile("small.yaml", endpoints, progress=False, **{"calls": 10} | options)


@pytest.fixture
def fake_timings(monkeypatch):
    """Fake the clock: a call to /N takes N ms, plus 1 ms per kB, plus a 2 ms round trip."""
    now = [0.0]

    async def post(self, endpoint, body, timeout):
        now[0] += float(endpoint.url.name) / 1000 + len(body) / 1e6 + 0.002
        return HttpReply(Outcome.COMPLETED, "", len(body) // 4)

    async def measure_round_trip(endpoint):
        return 0.002

    monkeypatch.setattr(HttpClient, "post", post)
    monkeypatch.setattr(profiler, "_measure_round_trip", measure_round_trip)
    monkeypatch.setattr(profiler, "perf_counter", lambda: now[0])


def test_fit_recovers_a_known_distribution():
    rng = np.random.default_rng(1)
    sizes = rng.uniform(1e4, 1e6, 4000)
    fit = ExecutionTimeFit.from_samples(sizes, rng.exponential(0.01, 4000) + sizes / 25e6)
    assert 1 / fit.seconds_per_byte == pytest.approx(25e6, rel=0.05)
    levels = np.array([0.25, 0.5, 0.9])
    assert fit.fixed_time.compute_quantiles(levels) == pytest.approx(
        -0.01 * np.log(1 - levels), rel=0.15
    )


@pytest.mark.parametrize(
    "timing_model",
    [
        lambda sizes, draws: 0.01 + draws / 1000,
        lambda sizes, draws: sizes * (1 + draws) / 1e7,
        lambda sizes, draws: (sizes / 1e6) ** 2,
        lambda sizes, draws: 2 - sizes / 1e6,
        lambda sizes, draws: 0.01 + (draws == draws.max()),
        lambda sizes, draws: 0 * draws,
    ],
    ids=["flat", "proportional", "quadratic", "falling", "one slow call", "instant"],
)
@pytest.mark.parametrize("size_range", [0, 1e6])
def test_fit_preserves_the_mean_for_any_timing_model(timing_model, size_range):
    rng = np.random.default_rng(2)
    sizes = 1000 + size_range * rng.random(100)
    seconds = timing_model(sizes, rng.random(100))
    fit = ExecutionTimeFit.from_samples(sizes, seconds)
    assert fit.fixed_time.mean + fit.seconds_per_byte * sizes.mean() == pytest.approx(
        seconds.mean()
    )
    assert fit.seconds_per_byte >= 0
    assert list(fit.fixed_time.values) == sorted(np.abs(fit.fixed_time.values))


def test_a_simulation_of_the_measured_scenario_gives_the_measured_times(server, fake_timings):
    overrides = {"network.eeps.edge.speed": 0.5, "workload.requests.work": 4}
    measured, table = profile_small_scenario(server.build_endpoints("5", "20"), set=overrides)
    requests = alansim.run(measured).requests
    fixed_times = requests["proxylet"].map({"plain": 0.005, "fine": 0.02})
    expected = fixed_times + requests["size_bytes"] / 1e6
    assert list(requests["execution_s"]) == pytest.approx(list(expected), rel=1e-3)
    assert measured.settings.proxylets["fine"].output_ratio == pytest.approx(0.25, abs=0.001)
    assert table.rows[1][:2] == ["fine", "10"]
    assert table.rows[1][-3:] == ["1 MB/s", "1.00", "0.25"]
    assert "takes 2.0 ms, but 0.0 ms on the scenario's links" in table.text()


def test_each_hardware_gets_separate_properties(server, fake_timings):
    overrides = {
        "network.links": [{"ends": ["edge", "cloud"]}],
        "network.eeps.cloud": {"hardware": "gpu.1"},
        "network.routing": "learner",
    }
    endpoints = {"fine@edge": server.build_url("30"), "fine@cloud": server.build_url("3")}
    measured, table = profile_small_scenario(endpoints, set=overrides)
    fine = measured.settings.proxylets["fine"]
    means = fine.execution_time.mean, fine.hardware["gpu.1"].execution_time.mean
    assert means == pytest.approx((0.03, 0.003))
    assert "Not measured (no endpoint): plain" in table.text()


def test_eeps_without_hardware_are_not_pooled(server, fake_timings):
    overrides = {
        "network.links": [{"ends": ["edge", "cloud.1"]}],
        "network.eeps": {"edge": {"slots": 9}, "cloud.1": {"slots": 9, "speed": 2}},
        "network.routing": "learner",
        "workload.requests.size": 0,
    }
    times = {"plain@edge": 10, "plain@cloud.1": 40, "fine@edge": 30, "fine@cloud.1": 3}
    measured, table = profile_small_scenario(
        {name: server.build_url(ms) for name, ms in times.items()}, set=overrides
    )
    requests = alansim.run(measured).requests
    expected = (requests["proxylet"] + "@" + requests["eep"]).map(times) / 1000
    assert list(requests["execution_s"]) == pytest.approx(list(expected))
    assert table.text().count("A round trip") == 1


def test_measured_properties_override_catalogue_hardware_entries(server, fake_timings):
    gpu = "{execution_time: {exponential: 9 s}, processing_rate: 1 B/s, price: 2}"
    Path("types.yaml").write_text(f"fine: {{quality: 1, hardware: {{gpu: {gpu}}}}}")
    overrides = {"proxylets": {"file": "types.yaml"}, "network.eeps.edge.hardware": "gpu"}
    overrides["workload.requests.size"] = "1 kB"
    profile_small_scenario({"fine": server.build_url("5")}, set=overrides, out="deep/er/m.yaml")
    requests = alansim.run("deep/er/m.yaml").requests
    assert list(requests["execution_s"]) == pytest.approx([0.006] * 40)
    assert set(requests["charge"]) == {2}
    assert not re.search(r"^ *ms", Path("deep/er/m.yaml").read_text(), re.MULTILINE)


def test_the_sizes_before_and_after_a_change_of_mix_are_timed(server):
    classes = {"a": {"size": "10 B"}, "b": {"size": "20 B", "share": 0}}
    events = [{"epoch": 3, "mix": {"a": 0, "b": 1}}]
    profile_small_scenario(
        server.build_endpoints(), set={"workload.classes": classes, "events": events}
    )
    assert {len(request.body) for request in server.requests} == {10, 20}


def test_unmeasured_scenario_values_are_unchanged(server, run_cli):
    Path("trace.csv").write_text("time,size\n0,100\n1,2000\n2,30000\n")
    Path("types.csv").write_text("name,quality,processing_rate\nplain,0.5,1 B/s\nv1.5,0.7,2 B/s\n")
    original = yaml.safe_load(Path("small.yaml").read_text())
    time, size = {"column": "time", "unit": "s"}, {"column": "size", "unit": "B"}
    original["workload"] = {"trace": {"file": "trace.csv", "time": time, "columns": {"size": size}}}
    original["proxylets"] = {"file": "types.csv", "v1.5": {"price": 2}}
    Path("other.yaml").write_text(yaml.safe_dump(original))
    endpoints = [f"--endpoint={name}={server.build_url()}" for name in ("plain", "v1.5")]
    output = run_cli("profile", "other.yaml", *endpoints, "--calls=6", "--out", "new/m.yaml")
    assert "Sending 18 requests" in output
    assert "R²" in output
    assert {len(request.body) for request in server.requests} == {100, 2000, 30000}
    updated = yaml.safe_load(Path("new/m.yaml").read_text())
    original["workload"]["trace"]["file"] = "../trace.csv"
    assert updated | {"proxylets": 0} == original | {"proxylets": 0}
    plain, other = alansim.load("new/m.yaml").settings.proxylets.values()
    assert (plain.quality, other.quality, other.price, plain.output_ratio) == (0.5, 0.7, 2, 0.5)
    assert plain.processing_rate > 8


def test_endpoints_are_called_round_robin_and_timings_include_service_time(server):
    measured = profile_small_scenario(
        server.build_endpoints(fine="sleep/0.05"), set={"workload.requests.size": 0}
    ).scenario
    assert [request.path for request in server.requests] == ["/plain", "/sleep/0.05"] * 13
    assert measured.settings.proxylets["fine"].execution_time.mean > 0.02


def test_type_is_timed_only_on_sizes_of_its_classes(server):
    classes = {"a": {"size": "10 B", "proxylets": ["plain"]}, "b": {"size": "20 B"}}
    profile_small_scenario(server.build_endpoints(), set={"workload.classes": classes})
    sent = {(request.path, len(request.body)) for request in server.requests}
    assert sent == {("/plain", 10), ("/plain", 20), ("/fine", 20)}


def test_payloads_set_the_scenario_request_sizes(server):
    Path("files").mkdir()
    for size in (10, 300):
        Path("files", str(size)).write_bytes(b"x" * size)
    measured, table = profile_small_scenario(server.build_endpoints(), payloads="files")
    assert {request.body for request in server.requests} == {b"x" * 10, b"x" * 300}
    assert set(alansim.run(measured).requests["size_bytes"]) == {10, 300}
    assert "sizes of the payloads" in table.text()


def test_existing_output_file_is_not_overwritten(server, run_cli):
    original = Path("small.yaml").read_text()
    arguments = "profile", "small.yaml", *server.build_options(), "--out"
    assert "exists already" in run_cli(*arguments, "small.yaml", status=2)
    assert (Path("small.yaml").read_text(), server.requests) == (original, [])
    server.on_request = lambda: Path("new.yaml").write_text("existing")
    assert "exists already" in run_cli(*arguments, "new.yaml", "--calls=5", status=2)
    assert Path("new.yaml").read_text() == "existing"


@pytest.mark.parametrize("path", ["status/500", "status/307", "drop"])
def test_an_endpoint_that_fails_is_named_and_nothing_is_written(server, path):
    with pytest.raises(alansim.RunError, match=f"cannot measure fine at {server.host}"):
        profile_small_scenario(server.build_endpoints(fine=path), out="new.yaml")
    assert len(server.requests) == 2
    assert not Path("new.yaml").exists()


def test_example_server_compresses_and_listens_on_loopback(example_server):
    assert example_server.url.startswith("http://127.0.0.1:")
    body = b"sample text " * 1000
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for module in (zlib, bz2, lzma):
        with opener.open(f"{example_server.url}/{module.__name__}", body) as response:
            assert module.decompress(response.read()) == body


def test_documented_commands_succeed(example_server, run_cli):
    shutil.copytree(ROOT / "examples", "examples")
    page = (ROOT / "docs" / "guides" / "live.md").read_text().replace("\\\n", " ")
    page = page.replace("http://127.0.0.1:8080", example_server.url)
    lines = re.findall(r"^alansim (.*)", page, re.MULTILINE)
    assert {line.split()[0] for line in lines} >= {"profile", "run", "live", "table", "plot"}
    extra_options = {
        "profile": "--calls 5 --set 'duration=300 ms'",
        "compare": "--no-plot --seeds 2",
    }
    extra_options |= dict.fromkeys(("run", "live"), "--no-plot")
    for line in lines:
        run_cli(*shlex.split(f"{line} {extra_options.get(line.split()[0], '')}"))
    assert Path("real/prediction.png").exists()
