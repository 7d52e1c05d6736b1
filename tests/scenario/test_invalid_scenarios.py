"""Each invalid scenario raises an InputError with its file, line, key and cause."""

import subprocess
import sys
from fractions import Fraction

import pytest

from alansim import InputError, load
from alansim.scenario.document import parse_value
from alansim.schema import units

VALID_SCENARIO = """\
epochs: 2
network:
  links:
    - {ends: [user, edge], delay: 2 ms, bandwidth: 1 Mbit/s}
    - {ends: [moon, crater]}
  clients: [user]
  eeps:
    edge: {slots: 2}
proxylets:
  relay: {execution_time: 10 ms, price: 1}
workload:
  arrivals: {poisson: 4/s}
  requests: {size: 5 kB}
feedback:
  criteria:
    - {from_epoch: 1, weights: {price: 1}}
events:
  - {epoch: 2, link_down: [user, edge]}
"""


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, overrides=None):
        (tmp_path / "s.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load(tmp_path / "s.yaml", overrides)

    return load_text


@pytest.mark.parametrize(
    ("old", "new", "line", "key", "expected"),
    [
        ("slots", "slost", 8, "network.eeps.edge.slost", "Did you mean 'slots'?"),
        ("workload:", "Workload:", 11, "Workload", "Did you mean 'workload'?"),
        ("proxylets:", "epochs: 3\nproxylets:", 9, "epochs", "already on line 1. Remove one"),
        ("2 ms", "2 kB", 4, "network.links.0.delay", "Example: 20 ms"),
        ("2 ms", "2 mss", 4, "network.links.0.delay", "not a unit for a time"),
        ("2 ms", "2", 4, "network.links.0.delay", "has no unit"),
        ("2 ms", "-2 ms", 4, "network.links.0.delay", "must be >= 0"),
        ("2 ms", ".nan", 4, "network.links.0.delay", "Example:"),
        ("2 ms", "1e999", 4, "network.links.0.delay", "not a finite number"),
        ("1 Mbit/s", "0", 4, "network.links.0.bandwidth", "above 0"),
        ("1 Mbit/s", "1e-99 bit/s", 4, "network.links.0.bandwidth", "too small"),
        ("5 kB", "3%", 13, "workload.requests.size", "not a unit for a size"),
        ("5 kB", "5 kb", 13, "workload.requests.size", "60 kB or 480 kbit"),
        ("5 kB", "{uniform: [2 kB, 1 kB]}", 13, "workload.requests.size", "LOW <= HIGH"),
        ("5 kB", "{unifrom: [0, 1 B]}", 13, "workload.requests.size", "Did you mean 'uniform'?"),
        ("4/s", "2 Mbit/s", 12, "workload.arrivals.poisson", "4/s or 100/min"),
        ("4/s", "0.001/d", 12, "workload.arrivals", "Increase the arrival rate"),
        ("slots: 2", "slots: 0", 8, "network.eeps.edge.slots", "at least 1"),
        ("slots: 2", "slots: 1.5", 8, "network.eeps.edge.slots", "integer, got 1.5"),
        ("[user]", "[usr]", 6, "network.clients.0", "Did you mean 'user'?"),
        ("[user]", "[user, moon]", 6, "network.clients.1", "no route to an EEP. Add a link"),
        ("edge: {s", "moon: {s", 8, "network.eeps.moon", "no client has a route"),
        ("  eeps:", "  server: moon\n  eeps:", 9, "network.eeps.edge", "has no route to"),
        ("  eeps:", "  routing: near\n  eeps:", 7, "network.routing", "Did you mean 'nearest'?"),
        ("  eeps:", "  topology: no.gml\n  eeps:", 7, "network.topology.file", "no.gml"),
        ("arrivals: {poisson: 4/s}", "trace: no.csv", 12, "workload.trace.file", "no.csv"),
        ("{price: 1}", "{prize: 1}", 16, "feedback.criteria.0.weights.prize", "Did you mean"),
        (
            "from_epoch: 1",
            "from_epoch: 2",
            16,
            "feedback.criteria.0.from_epoch",
            "must be 1, got 2",
        ),
        ("down: [user, edge]", "down: [user, moon]", 18, "events.0.link_down", "moon is joined to"),
        ("link_down", "link_dwon", 18, "events.0.link_dwon", "Did you mean 'link_down'?"),
        ("epoch: 2, ", "", 18, "events.0", "one of `epoch` and `time`"),
        ("epochs: 2", "epochs: 999999999", 1, "epochs", "Reduce `epochs`"),
        ("epochs: 2", "version: 3", 1, "version", "Upgrade"),
        ("epochs: 2", "epochs: !!python/name:os.system", 1, "epochs", "YAML tags"),
        ("[user]", "[user", 6, "", "Check the brackets"),
        ("  clients", "\tclients", 6, "", "no tabs"),
        ("slots: 2", "queue: ", 8, "network.eeps.edge.queue", "has no value"),
    ],
)
def test_error_has_file_line_key_and_cause(load_text, old, new, line, key, expected):
    with pytest.raises(InputError) as exc_info:
        load_text(VALID_SCENARIO.replace(old, new))
    assert f"s.yaml:{line}: {key}" in str(exc_info.value)
    assert expected in exc_info.value.message


def test_invalid_trace_row_error_has_trace_line(load_text, tmp_path):
    (tmp_path / "t.csv").write_text("time_s\n1\nsoon\n")
    with pytest.raises(InputError, match=r"t\.csv:3: workload\.trace\.time.*soon"):
        load_text(VALID_SCENARIO, {"workload": {"trace": {"file": "t.csv", "time": "time_s"}}})


def test_invalid_override_error_has_no_line(load_text):
    with pytest.raises(InputError, match=r"as changed by an option: network\.eeps\.edge\.slots"):
        load_text(VALID_SCENARIO, {"network.eeps.edge.slots": -1})
    with pytest.raises(InputError, match="has 2 items"):
        load_text(VALID_SCENARIO, {"network.links.2.delay": "1 s"})


@pytest.mark.parametrize(
    "content",
    [
        VALID_SCENARIO.replace("\n", "\r\n").encode("utf-8-sig"),
        VALID_SCENARIO.encode("utf-16"),
        VALID_SCENARIO.replace("2 ms", "2\u00a0ms").replace("5 kB", "5000B"),
        "---\n" + VALID_SCENARIO.replace("{slots: 2}", "{<<: {slots: 9}, slots: 2}"),
    ],
)
def test_encoding_and_syntax_variants_give_equal_settings(load_text, content):
    assert load_text(content).settings == load_text(VALID_SCENARIO).settings


def test_plain_scalars_follow_yaml_1_2():
    assert parse_value("[NO, on, 010, 1e3, 1:30, true, ~]") == [
        *("NO", "on", "010", 1000.0, "1:30", True, None)
    ]


@pytest.mark.parametrize(
    ("dimension", "quantities", "value"),
    [
        (units.TIME, ["350 ms", "0.35s", "350000 µs", "3.5e8 nanoseconds"], 0.35),
        (units.TIME, ["1 d", "24 hours", "1440 min"], 86_400),
        (units.SIZE, ["60 kB", "60 KB", "480 kbit", "0.06 megabytes"], 60_000),
        (units.SIZE, ["1 MiB", "1024 KiB"], 2**20),
        (units.BANDWIDTH, ["2 Mbit/s", "2 mbps", "2 Mb/s", "250 kB / s", "120 Mbits/min"], 2e6),
        (units.RATE, ["0.5/s", "30/min", "0.5 Hz"], 0.5),
        (units.SHARE, ["3%", "3 percent", 0.03], float(Fraction(3, 100))),
    ],
)
def test_equivalent_quantities_parse_equally(dimension, quantities, value):
    assert {dimension.parse(quantity) for quantity in quantities} == {value}


RLIMIT_SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
import alansim
for file in sys.argv[1:]:
    try:
        print("accepted", alansim.load(file))
    except alansim.InputError as error:
        print(error.message)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the resource limits require Linux")
def test_limits_are_enforced_under_memory_and_cpu_rlimits(tmp_path):
    def make_workload(keys):
        return VALID_SCENARIO.replace("requests: {size: 5 kB}", keys)

    alias_bomb = "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}]\n" for i in range(1, 15))
    dense_topology = (
        "{generator: erdos_renyi, parameters: {n: 10000, p: 1}, defaults: {delay: 1 ms}}"
    )
    bursts = "bursty: [&b {rate: 1/h, mean_duration: 1 ns}, *b]"
    failures = "failures: [{eep: edge, mean_time_to_failure: 1 ns, mean_time_to_repair: 1 ns}]"
    cases = {
        "#" * 11_000_000: "10,000,000 bytes",
        "a: " + "[" * 30 + "]" * 30: "nested 20 deep",
        "a: " + "[" * 5_000_000: "nest",
        "a0: &a0 [x]\n" + alias_bomb: "500,000 values",
        "a: [" + "1," * 4_000_000 + "]": "500,000 values",
        VALID_SCENARIO.replace("epochs: 2", f"epochs: {10**30}"): "at most",
        VALID_SCENARIO.replace("  eeps:", f"  topology: {dense_topology}\n  eeps:"): "200,000",
        VALID_SCENARIO.replace("poisson: 4/s", bursts): "changes of state",
        make_workload("mobility: {users: 999999, stay: 1 ns}"): "moves",
        make_workload("patterns: 9") + "  - {epoch: 1, new_patterns: 999999}": "1,000,000 patterns",
        VALID_SCENARIO + failures: "Increase `mean_time_to_failure`",
    }
    files = [tmp_path / f"{i}.yaml" for i in range(len(cases))]
    for file, text in zip(files, cases, strict=True):
        file.write_text(text)
    command = [sys.executable, "-c", RLIMIT_SCRIPT, *files]
    single_thread_env = {"OPENBLAS_NUM_THREADS": "1"}  # Each would reserve address space.
    result = subprocess.run(
        command, capture_output=True, text=True, check=True, env=single_thread_env
    )
    for expected, message in zip(cases.values(), result.stdout.splitlines(), strict=True):
        assert expected in message


def test_run_without_plot_or_topology_skips_slow_imports():
    slow_modules = {"matplotlib", "networkx", "numba", "torch"}
    code = "import sys, alansim; alansim.run('outage', 'random'); print(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not slow_modules & set(result.stdout.split())
