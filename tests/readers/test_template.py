"""`alansim init` reads a file correctly, or fails with the option that resolves it."""

import json
import random
from datetime import UTC, datetime
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

import alansim
from alansim.errors import InputError
from alansim.scenario.template import ScenarioTemplate


def assert_runs(scenario):
    assert alansim.run(scenario, learner="random").epochs.performance.mean() > 0.1


@pytest.mark.parametrize(
    ("trace", "topology", "options", "request_count"),
    [
        ("azure_llm_code.csv", "Geant2001.graphml", "", 8819),
        ("azure_functions_2021_200.csv", None, "", 199),
        ("norway_tram_56.txt", None, "--time 1:s --rate 2:Mbit/s", None),
        ("norway_tram_56.txt", "Geant2001.graphml", "--time 1:s --rate 2:Mbit/s", None),
        (None, "Geant2001.graphml", "", None),
    ],
)
def test_real_files_give_runnable_scenarios(
    run_init, data_directory, trace, topology, options, request_count
):
    scenario, _ = run_init(
        trace and data_directory / trace, topology and data_directory / topology, options
    )
    assert (scenario.trace and len(scenario.trace.arrivals)) == request_count
    assert len(scenario.layout.rate_traces) == (trace == "norway_tram_56.txt")
    assert_runs(scenario)


def test_access_log_on_topohub_network_runs(run_init):
    log_path = Path(__file__).parents[2] / "scenarios" / "data" / "access.log.gz"
    scenario, stdout = run_init(log_path, "sndlib/norway")
    assert "Assumed `defaults: {delay: 5 ms, bandwidth: 1 Gbit/s}`" in stdout
    assert_runs(scenario)


def format_csv(header, *columns):
    return "\n".join([header, *(",".join(map(str, row)) for row in zip(*columns, strict=True))])


ISO_TIMES = "2031-05-06T07:00:00", "2031-05-06T07:00:02", "2031-05-06T07:00:09"
SIZES = 1000, 3000, 2000
LOG_ENTRIES = [(timestamp[11:], size) for timestamp, size in zip(ISO_TIMES, SIZES, strict=True)]


def format_log(line, header=""):
    return header + "".join(line.format(t=t, n=n) + "\n" for t, n in LOG_ENTRIES)


UNAMBIGUOUS_FILES = {
    "size column first": format_csv("bytes_sent,timestamp", SIZES, ISO_TIMES),
    "flag with start in its heading": format_csv(
        "warm_start,timestamp,bytes", (0, 1, 0), ISO_TIMES, SIZES
    ),
    "a port": format_csv("peer,timestamp,bytes", ["192.0.2.1:80"] * 3, ISO_TIMES, SIZES),
    "a second date": format_csv("joined,timestamp,size_B", ["2029-01-02"] * 3, ISO_TIMES, SIZES),
    "the only dates": format_csv("id,seen,size_B", (1, 2, 3), ISO_TIMES, SIZES),
    "a duration first": format_csv(
        "run_time_ms,ts,size_B", (5, 6, 7), 1.9e9 + np.array([0, 2, 9]), SIZES
    ),
    "ms since 1970": format_csv("bytes,ts", SIZES, 1_700_000_000_000 + np.array([0, 2000, 9000])),
    "gaps": format_csv("interarrival_ms,bytes", (500, 2000, 7000), SIZES),
    "another length": format_csv("time,path_length,size_bytes", ISO_TIMES, (4, 5, 6), SIZES),
    "a heading like a value": format_csv("time,5G,bytes", ISO_TIMES, (4, 5, 6), SIZES),
    "percentile headings": format_csv(
        "time,50%,99,99.9%,bytes", ISO_TIMES, *[("N/A", 5, 6)] * 3, SIZES
    ),
    "a unit alone": format_csv("time,kbytes", ISO_TIMES, (1, 3, 2)),
    "a unit in words": format_csv("time,Payload (KBytes)", ISO_TIMES, (1, 3, 2)),
    "short rows": format_csv("time,bytes,referer", ISO_TIMES, (1000, "3000,x", 2000)),
    "json": format_log('{{"tags": [1], "time": "2031-05-06 {t}", "sizeBytes": {n}}}'),
    "iis": format_log(
        "2031-05-06 {t} A+(b;+c) {n}", "#Version: 1\n#Fields: date time cs(UA) sc-bytes\n"
    ),
    "cloudfront": format_log(
        "2031-05-06\t{t}\t{n}\tGET", "#Fields: date time sc-bytes cs-method\n"
    ),
    "elb": format_log(
        '2031-05-06T{t}.0Z b 192.0.2.1:1 - -1 -1 -1 503 0 7 {n} "GET / HTTP/1.1" "a b" - -'
    ),
    "haproxy": format_log(
        "x haproxy[2]: 192.0.2.1:1 [06/May/2031:{t}.5] f b/s 1/0/-1/2/+3 200 {n} - -"
    ),
    "alb": format_log(
        'h2 2031-05-06T{t}.0Z b 192.0.2.1:1 - -1 -1 -1 503 0 7 {n} "GET / HTTP/2" "a b" -'
    ),
    "zeek": format_log(
        "2031-05-06T{t}\t{n}", "#path\tc\n#fields\tts\tbytes\n#types\ttime\tcount\n"
    ),
    "nested json": format_log(
        '{{"ts": "2031-05-06 {t}", "response": {{"bytes": {n}, "tags": {{}}}}}}'
    ),
    "quotes in a request": format_log(
        'a.example - - [06/May/2031:{t} -0400] "GET /"><a b="" H" 200 {n}'
    ),
    "marks in a url": format_log("2031-05-06T{t} /w?a=1&amp;b,c {n}", "time url bytes\n"),
    "a bracketed date": format_log("[2031-05-06T{t}Z] GET {n}", "time method bytes\n"),
    "the only rising times": format_csv("id,elapsed_s,body_bytes", (1, 2, 3), (0, 2, 9), SIZES),
    "ids that look like dates": format_csv("user,t_s,bytes", (19e8, 11e8, 15e8), (0, 2, 9), SIZES),
    "stamps out of order": format_csv("timestamp_s,bytes", (9, 2, 0), SIZES[::-1]),
    "tokens": format_csv("time,Request tokens", ISO_TIMES, (250, 750, 500)),
    "quoted": format_log('2031-05-06T{t} "a {n} b" {n}', "time agent bytes\n"),
}


@pytest.mark.parametrize("case_name", UNAMBIGUOUS_FILES)
def test_unambiguous_file_requires_no_option(run_init, write_file, case_name):
    scenario, stdout = run_init(write_file(UNAMBIGUOUS_FILES[case_name], "my: #trace"))
    assert scenario, stdout
    assert scenario.trace.arrivals == pytest.approx([0, 2, 9], abs=1e-5)
    assert tuple(scenario.trace.fields["size"]) == SIZES


COMPACT_DATE_OPTION = "--key date_format=%Y%m%d%H%M%S"
AMBIGUOUS_FILES = [
    (format_csv("t,bytes", (0, 2000, 9000), SIZES), "--time t:ms"),
    (format_csv("time,bytes", 48_000 + np.array([0, 2, 9]) / 86_400, SIZES), "--time time:d"),
    (format_csv("a,b,bytes", ISO_TIMES[::-1], ISO_TIMES, SIZES), "--time b"),
    (format_csv("time_ms,at_s,bytes", (7, 1, 4), (0, 2, 9), SIZES), "--time at_s"),
    (format_csv("date,at_s,bytes", ["2031-05-06"] * 3, (0, 2, 9), SIZES), "--time at_s"),
    (format_csv("id,bytes", (1 * 10**9, 10**9 + 2, 10**9 + 9), SIZES), "--time id"),
    (format_log("{n} {t} 2031-05-06 1"), "--count none --size 1:B"),
    (format_csv("time,size", ISO_TIMES, (1, 3, 2)), "--size size:kB"),
    (format_csv("time,size_kb", ISO_TIMES, (1, 3, 2)), "--size size_kb:kB"),
    (format_csv("time,request_size_B,response_size_B", ISO_TIMES, (1, 2, 3), SIZES), "--size 3"),
    (format_csv("time,bytes,count", ISO_TIMES, SIZES, (4, 5, 6)), "--count none"),
    (format_csv("time,bytes,ttl_s", ISO_TIMES, SIZES, (1, "", 2)), "--time-to-live none"),
    (
        format_log("01/02/2031 {t},{n}", "time,bytes\n") + "02/02/2031 07:00:00,1",
        "--key day_first=true",
    ),
    (
        format_csv("ts,bytes", (20310506075959, 20310506080001, 20310506080008), SIZES),
        COMPACT_DATE_OPTION,
    ),
]


@pytest.mark.parametrize(("text", "option"), AMBIGUOUS_FILES)
def test_ambiguous_file_error_names_the_option(run_init, write_file, text, option):
    scenario, stdout = run_init(write_file(text, "t.csv"))
    assert scenario is None and option.split()[0] in stdout
    trace = run_init(write_file(text, "t.csv"), options=option)[0].trace
    assert trace.arrivals[:3] == pytest.approx([0, 2, 9], abs=1e-5)
    assert tuple(trace.fields["size"][:3]) == SIZES


def test_question_lists_candidate_values(run_init, write_file):
    stdout = run_init(write_file(format_csv("lon,clock", (1.5, 1.6), (10, 20)), "t.csv"))[1]
    assert "lon (1.5, 1.6)" in stdout and "clock (10, 20)" in stdout


def test_ip_address_is_not_a_time_candidate(run_init, write_file):
    stdout = run_init(
        write_file(format_csv("peer,a,b", ("192.0.2.1", "192.0.2.2"), (1, 2), (3, 4)), "t.csv")
    )[1]
    assert "a (1, 2)" in stdout and "peer" not in stdout


def test_compact_dates_are_not_read_as_unix_seconds(run_init, write_file):
    file = write_file(
        format_csv("timestamp,bytes", (2021050622, 2021050623, 2021050703), SIZES), "t.csv"
    )
    scenario, stdout = run_init(file)
    assert scenario is None and "--key date_format=%Y%m%d%H if" in stdout
    scenario, _ = run_init(file, options="--key date_format=%Y%m%d%H")
    assert scenario.trace.arrivals.tolist() == [0, 3600, 18_000]


def test_date_format_parses_unrecognised_column(run_init, write_file):
    file = write_file(format_csv("at", ("d310506h0700", "d310506h0702")), "t.csv")
    scenario, _ = run_init(file, options="--time at --key date_format=d%y%m%dh%H%M")
    assert scenario.trace.arrivals.tolist() == [0, 120]


@pytest.mark.parametrize(
    ("times", "arrivals"),
    [
        (("23:59:58", "00:00:00", "00:00:07"), [0, 2, 9]),
        (("23:59:58", "00:00:01", "23:59:59", "00:00:07"), [0, 1, 3, 9]),  # One row is late.
    ],
)
def test_times_of_day_wrap_at_midnight(run_init, write_file, times, arrivals):
    file = write_file(format_csv("time", times), "t.csv")
    scenario, stdout = run_init(file, options="--time time --key date_format=%H:%M:%S")
    assert scenario.trace.arrivals.tolist() == arrivals
    assert "within 24 hours" in stdout


@pytest.mark.parametrize(("shuffled", "days"), [(False, 3), (True, 1)])
def test_sorted_times_of_day_span_days(run_init, write_file, shuffled, days):
    rng = np.random.default_rng(1)
    seconds = 50_000 + np.sort(rng.integers(days * 86_400, size=500))
    seconds = rng.permutation(seconds % 86_400) if shuffled else seconds
    times = [f"{t // 3600 % 24}:{t // 60 % 60:02}:{t % 60:02}" for t in seconds]
    file = write_file(format_csv("time", times), "t.csv")
    options = "--time time --key date_format=%H:%M:%S" + " --key day_rollover=false" * shuffled
    scenario, stdout = run_init(file, options=options)
    assert scenario.trace.arrivals.tolist() == sorted(seconds - seconds.min())
    assert ("over several days" in stdout) == (days > 1)


def test_unit_question_lists_several_units(run_init, write_file):
    stdout = run_init(
        write_file(format_csv("Timestamp,size kb", (5, 45, 118), SIZES), "t.csv"),
        options="--size 2",
    )[1]
    assert "--time Timestamp:UNIT, with a unit such as s, ms" in stdout
    assert "--size 'size kb:UNIT', with a unit such as B, kB or kbit" in stdout


def test_time_option_keeps_separate_date_column(run_init, write_file):
    file = write_file("#Fields: date time\n2031-05-06 07:00:00\n2031-05-08 07:00:01\n", "t.log")
    assert run_init(file, options="--time time")[0].trace.arrivals.tolist() == [0, 172_801]


@pytest.mark.parametrize(
    ("header", "options", "assumed"),
    [
        ("ts,duration_ms", "", "give --duration duration_ms if they are ends"),
        ("ts,duration_ms", "--duration duration_ms", "Assumed `end: {column: ts, unit: s}`"),
        ("ts,deadline_s", "", "counted from the arrival"),
        ("ts,bytes", "", "of one request, though rows come at a steady step"),
    ],
)
def test_ambiguous_column_is_marked_as_assumed(run_init, write_file, header, options, assumed):
    file = write_file(format_csv(header, 1.9e9 + np.arange(3), (5, 6, 4)), "t.csv")
    assert assumed in run_init(file, options=options)[1]


@pytest.mark.parametrize(
    "options",
    [
        "--time 1 --gap 2:s",
        "--gap 1 --duration 2:s",
        "--rate 2:B --size 2:B",
        "--key columns=1",
        "--key time=2",
        "--key counts_from=[1]",
    ],
)
def test_conflicting_option_is_rejected(run_init, write_file, options):
    file = write_file(format_csv("t_s,bytes", (0, 2, 9), SIZES), "t.csv")
    assert run_init(file)[0] and run_init(file, options=options)[0] is None


def test_multiline_heading_gives_valid_yaml_comment(run_init, write_file):
    assert run_init(
        write_file(format_csv('time,"seen\nlast: [",bytes', ISO_TIMES, ISO_TIMES, SIZES), "t.csv")
    )[0]


def test_second_time_column_is_reported(run_init, write_file):
    stdout = run_init(
        write_file(format_csv("created_at,asked,bytes", ISO_TIMES, ISO_TIMES, SIZES), "t.csv")
    )[1]
    assert "Assumed `time: created_at`" in stdout and "other time columns: asked" in stdout


def test_per_minute_totals_require_count_option(run_init, write_file):
    minutes = [f"2031-05-06 07:0{minute}:00" for minute in range(3)]
    file = write_file(format_csv("timestamp,num_req,bytes", minutes, (4, 5, 6), SIZES), "t.csv")
    scenario, stdout = run_init(file)
    assert scenario is None and "--count" in stdout and "num_req (4, 5)" in stdout
    assert len(run_init(file, options="--count num_req")[0].trace.arrivals) == 15


def test_constant_column_range_is_one_number(run_init, write_file):
    stdout = run_init(write_file(format_csv("time,size_MB", ISO_TIMES, (2, 2, 2)), "t.csv"))[1]
    assert "size: size_MB in MB, 2,000,000 B" in stdout


@pytest.mark.parametrize(
    "text", ["graph G { graph [rankdir=LR]; a -- b }", '{"nodes": [{"id": 1}], "adjacency": [[]]}']
)
def test_unsupported_topology_error_lists_formats(run_init, write_file, text):
    scenario, stdout = run_init(topology=write_file(text, "network.txt"))
    assert scenario is None and "Supported formats: GraphML" in stdout


def test_assumptions_and_unused_columns_are_printed(run_init, write_file):
    stdout = run_init(
        write_file(format_csv("ts,who,tokens", (1.7e9, 1.7e9 + 3), "ab", (5, 6)), "t.csv")
    )[1]
    assert "Assumed `time: {column: ts, unit: s}`" in stdout and "unit: 10 ms" in stdout
    assert "columns not used: who" in stdout and "gives no size or time_to_live" in stdout


def test_durations_map_to_work_and_functions_to_classes(run_init, write_file):
    text = format_csv("app,func,end_timestamp,duration", "aab", "gfg", (4, 9.5, 40), (4, 0.5, 20))
    scenario, _ = run_init(write_file(text, "t.csv"))
    trace = scenario.trace
    assert (trace.arrivals.tolist(), trace.fields["work"].tolist()) == ([0, 9, 20], [4, 0.5, 20])
    assert [trace.class_names[i] for i in trace.classes] == ["a/g", "a/f", "b/g"]
    assert {proxylet.execution_time.mean for proxylet in scenario.settings.proxylets.values()} == {
        1
    }


def test_nginx_request_time_is_subtracted_from_ends(run_init, write_file):
    line = '192.0.2.1 - - [06/May/2031:{} +0000] "GET / HTTP/1.1" 200 {} "-" "a b" rt={}\n'
    text = line.format("07:00:05", 1, 0.25) + line.format("07:00:20", 2, 18)
    trace = run_init(write_file(text, "a.log"), options="--duration 9:s")[0].trace
    assert (trace.arrivals.tolist(), trace.fields["size"].tolist()) == ([0, 2.75], [2, 1])


def test_count_columns_in_long_and_wide_form(run_init, write_file):
    long_text = format_csv("time,requests", [f"2031-05-06 07:{m}0" for m in "012"], (30, 0, 12))
    assert len(run_init(write_file(long_text, "t.csv"))[0].trace.arrivals) == 42
    wide_path = write_file("HashFunction,Trigger,1,2,3\nf7,http,5,0,2\ng7,timer,1,1,1\n", "t.csv")
    trace = run_init(wide_path)[0].trace
    assert np.bincount(trace.classes).tolist() == [7, 3] and 60 < trace.arrivals[-1] < 180
    unknown_path = write_file("name,1,2,3\nf,5,0,2\n", "t.csv")
    assert "interval" in run_init(unknown_path)[1]
    assert run_init(unknown_path, options="--key 'interval=1 s'")[0].trace.arrivals[-1] < 3
    rates_path = write_file(long_text.replace("requests", "rate"), "t.csv")
    assert len(run_init(rates_path, options="--count rate")[0].trace.arrivals) == 42
    assert (
        "--count COLUMN" in run_init(write_file(long_text.replace("requests", "load"), "t.csv"))[1]
    )
    dense_text = format_csv("time_s,count", (0, 0, 1, 1, 2), (3, 1, 4, 1, 5))
    assert "--count none" in run_init(write_file(dense_text, "t.csv"))[1]


def test_link_rates_are_not_read_as_requests(run_init, write_file):
    times = [f"2031.05.06_07.00.0{s}" for s in "0113"]
    drive_test_path = write_file(
        format_csv("Timestamp,Longitude,DL_bitrate", times, "1234", (1, 2, 4, 5)), "t.csv"
    )
    assert "--rate COLUMN" in run_init(drive_test_path)[1]
    [link] = run_init(drive_test_path, options="--rate DL_bitrate:Mbit/s")[
        0
    ].layout.rate_traces.values()
    assert link.rates.tolist() == [1e6, 3e6, 5e6]
    layout = run_init(write_file("1\n1\n4\n6\n", "cell.down"))[0].layout
    assert "cell.down: a mean rate of 8 Mbit/s over 0.006 s" in layout.notes[0]
    for header in "t_s,bandwidth_Mbps,rtt", "t_s,goodput,rtt", "t_s,throughput_Mbps,bytes":
        file = write_file(format_csv(header, (0, 1, 2), (5, 6, 4), SIZES), "t.csv")
        assert (
            "--rate COLUMN" in run_init(file)[1] and run_init(file, options="--count none")[0].trace
        )
    assert "format=mahimahi" in run_init(write_file("1\n1\n4\n6\n", "cell"))[1]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"log": {"version": 1, "entries": [{"time": 1}]}}),
        json.dumps([{"time": 1}, {"time": 2}], indent=1),
        '<?xml version="1.0"?>\n<requests><r time="1"/></requests>',
        "Some notes\nand more of them\n",
        bytes.fromhex("d4c3b2a1020004000000000000000000ffff000001000000"),
    ],
)
def test_unsupported_file_error_lists_formats(run_init, write_file, content):
    assert "CSV, TSV" in run_init(write_file(content, "t"))[1]
    assert "GraphML, GML, GEXF" in run_init(topology=write_file(content, "t"))[1]


def test_special_node_names_unitless_values_and_isolated_node(run_init, write_file, tmp_path):
    names = ["NO", "007", "1e3", "a: b", "x #y", "null", "1.50", "[é]"]
    graph = nx.path_graph(names)
    for attribute, value in {"capacity": 1e9, "loss": 0.5, "owd": 3}.items():
        nx.set_edge_attributes(graph, value, attribute)
    graph.add_node("island")
    nx.write_graphml(graph, topology_path := tmp_path / "net.graphml")
    trace = write_file(format_csv("t_s,node", range(8), names), "t.csv")
    stdout = run_init(trace, topology_path)[1]
    assert (
        "--link-bandwidth capacity:" in stdout and "--link-loss loss:" in stdout and "owd" in stdout
    )
    options = "--link-bandwidth capacity:bit/s --link-loss loss:% --link-delay owd:ms"
    scenario, _ = run_init(trace, topology_path, options)
    assert [scenario.layout.clients[i] for i in scenario.trace.clients] == names
    links = {(link.bandwidth, link.loss, link.delay) for link in scenario.layout.links.values()}
    assert links == {(1e9, 0.005, 0.003)}
    assert_runs(scenario)


def test_zoo_junction_gets_no_client_eep_or_server(run_init, tmp_path):
    graph = nx.star_graph(3)
    graph.nodes[0]["hyperedge"] = 1
    nx.write_gml(graph, tmp_path / "net.gml")
    layout = run_init(topology=tmp_path / "net.gml")[0].layout
    assert "0" in layout.nodes and "0" not in {*layout.clients, *layout.eeps, layout.server}


def make_random_trace(rng, row_count=30):
    """Return arrivals, sizes, and a CSV that has them among irrelevant columns."""
    times = np.cumsum([0, *(rng.randint(1, 4000) for _ in range(row_count - 1))]) / 1000
    sizes = np.array([rng.randint(1, 900) * 1000 for _ in range(row_count)])

    def format_dates(seconds):
        return [datetime.fromtimestamp(1.8e9 + s, UTC).isoformat() for s in seconds]

    def sample_integers(low, high):
        return np.array([rng.randint(low, high) for _ in range(row_count)])

    names = "timestamp", "Time", "ts", "arrival", "StartTime", "t0", "logged", "@timestamp", "x"
    time_heading = rng.choice(names)
    time_columns = [
        (time_heading, format_dates(times)),
        (time_heading, 1.8e9 + times),
        (time_heading, np.round(1.8e12 + 1000 * times).astype(int)),
        (time_heading, times),
        (time_heading, 1000 * times),
        (f"{time_heading}_ms", 1000 * times),
        (f"{time_heading} (s)", times),
        (rng.choice(["gap_s", "inter_arrival_s", "delta_s"]), np.diff(times, prepend=0)),
    ]
    size = rng.choice(["size", "Payload", "response_size", "body", "len"])
    units = [(f"{size}_bytes", 1), (f"{size} (kB)", 1000), (size, 1000), (f"{size}_kb", 1000)]
    heading, unit = rng.choice([*units, ("bytes_sent", 1), ("kbytes", 1000), ("Kbits", 125)])
    irrelevant_columns = {
        "id": range(row_count),
        "account": sample_integers(10**9, 2 * 10**9),
        "Longitude": np.sort(sample_integers(1000, 9000)) / 1e4,
        "cold_start": sample_integers(0, 1),
        "queue_length": sample_integers(0, 9),
        "retry_count": sample_integers(0, 3),
        "batch_size": sample_integers(1, 64),
        "processing_time_ms": sample_integers(1, 900),
        "response_time": sample_integers(1, 900),
        "time_in_queue_s": sample_integers(1, 9),
        "signup_date": [day[:10] for day in format_dates(-sample_integers(10**6, 10**7))],
        "status": [200] * row_count,
    }
    if rng.random() < 0.3:
        irrelevant_columns["last_login"] = format_dates(-sample_integers(10**3, 10**7))
    columns = [rng.choice(time_columns), (heading, sizes // unit)]
    columns += rng.sample(sorted(irrelevant_columns.items()), rng.randint(0, 5))
    rng.shuffle(columns)
    return (
        times,
        sizes,
        format_csv(",".join(name for name, _ in columns), *(cells for _, cells in columns)),
    )


def test_random_trace_is_read_correctly_or_rejected(write_file, tmp_path):
    correct_count = 0
    for seed in range(150):
        times, sizes, text = make_random_trace(random.Random(seed))
        try:
            template = ScenarioTemplate(tmp_path, write_file(text, "t.csv"))
        except InputError as error:
            assert " --" in error.message
            continue
        trace = alansim.load(write_file(template.text, "new.yaml")).trace
        assert trace.arrivals == pytest.approx(times, abs=1e-5), text
        if "size" in trace.fields:
            assert (trace.fields["size"] == sizes).all(), text
            correct_count += 1
        else:
            assert any("gives no size" in note for note in template.notes)
    assert correct_count > 60
