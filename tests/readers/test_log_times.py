"""Known arrivals and durations, written as each server logs them, are read back."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest

import alansim
from alansim.experiments.scenario_warnings import collect_warnings

EPOCH = 1_900_000_000
ISO_FORMAT = "%Y-%m-%dT%H:%M:%S.%fZ"
COMMON_LOG_FORMAT = "%d/%b/%Y:%H:%M:%S +0000"
HANDSHAKE_FAILURE = (
    "lb haproxy[7]: 192.0.2.9:9 [17/Mar/2030:17:46:41.000] in/1: SSL handshake failure"
)


def format_time(seconds, date_format):
    return datetime.fromtimestamp(EPOCH + seconds, UTC).strftime(date_format)


def format_nginx(start, duration, size):
    time = format_time(start + duration, COMMON_LOG_FORMAT)
    return f'192.0.2.1 - - [{time}] "GET / HTTP/1.1" 200 {size} "-" "a b" {duration:.3f}'


def format_apache(start, duration, size):
    time = format_time(start, COMMON_LOG_FORMAT)
    return f'192.0.2.1 - - [{time}] "GET / HTTP/1.1" 200 {size} "-" "a b" {duration * 1e6:.0f}'


def format_elb(start, duration, size):
    fields = f'lb 192.0.2.1:1 192.0.2.2:80 0.000 {duration:.3f} 0.000 200 200 7 {size} "GET / H"'
    return f'{format_time(start, ISO_FORMAT)} {fields} "a b" - -'


def format_alb(start, duration, size):
    line = format_elb(start + duration, duration, size)
    return f'h2 {line} arn:x "Root=1" "-" "-" 0 {format_time(start, ISO_FORMAT)} "forward" "-"'


def format_haproxy(start, duration, size):
    time = format_time(start, "%d/%b/%Y:%H:%M:%S.%f")[:-3]
    timers = f"0/0/0/1/{duration * 1000:.0f}"
    return f'lb haproxy[7]: 192.0.2.1:1 [{time}] in b/s {timers} 200 {size} - - ---- "GET / H"'


def format_w3c(start, duration, size):
    time = format_time(start + duration, "%Y-%m-%d %H:%M:%S")
    return f'{time} "a=1; b=""2 3""" {size} {duration * 1000:.0f}'


def format_caddy(start, duration, size):
    return json.dumps({"ts": EPOCH + start + duration, "duration": duration, "bytes": size})


def format_csv(start, duration, size):
    return f"{format_time(start, ISO_FORMAT)},{duration},{size}"


def format_k6(start, duration, size):
    time = int(EPOCH + start + duration)
    return f"http_reqs,{time},1,{size}\nhttp_req_duration,{time},{duration * 1000:.3f},{size}"


# The formatter, the header, init's options, and the resolution of the times in seconds.
FORMATS = {
    "nginx": (format_nginx, "", "--duration 9:s", 1),
    "apache": (format_apache, "", "--work 9:us", 1),
    "elb": (format_elb, "", "--duration backend_s", 1e-6),
    "alb": (format_alb, "", "--duration backend_s", 1e-6),
    "haproxy": (format_haproxy, "", "--duration total_ms", 1e-3),
    "w3c": (
        format_w3c,
        "#Fields: date time cs(Cookie) sc-bytes time-taken\n",
        "--duration time-taken:ms",
        1,
    ),
    "caddy": (format_caddy, "", "--duration duration:s", 1e-6),
    "csv": (format_csv, "start_time,duration_s,bytes\n", "--duration duration_s", 1e-6),
    "k6": (
        format_k6,
        "metric_name,timestamp,metric_value,bytes\n",
        "--where metric_name=http_req_duration --duration metric_value:ms",
        1,
    ),
}


def count_peak(arrivals, window=0.1):
    return (arrivals.searchsorted(arrivals + window) - np.arange(len(arrivals))).max()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", FORMATS)
def test_arrivals_round_trip_within_resolution_without_bursts(run_init, write_file, name, seed):
    format_line, header, options, resolution = FORMATS[name]
    rng = np.random.default_rng(seed)
    rate, mean_duration = rng.uniform(20, 200), [0.005, 0.05, 0.5, 3][seed]
    starts = rng.exponential(1 / rate, 1000).cumsum()
    durations = rng.exponential(mean_duration, len(starts)).round(3)
    order = (starts + durations).argsort().tolist()  # A server writes a line as a request ends.
    lines = [format_line(starts.item(i), durations.item(i), i) for i in order]
    scenario, stdout = run_init(write_file(header + "\n".join(lines), "t.log"), options=options)
    assert scenario, stdout
    trace = scenario.trace
    indices = trace.fields["size"].astype(int)
    assert sorted(indices) == list(range(len(starts)))
    errors = trace.arrivals - starts[indices]
    assert np.ptp(errors) / 2 <= resolution  # Both clocks start at an arbitrary time.
    assert trace.fields["work"] == pytest.approx(durations[indices])
    assert count_peak(trace.arrivals) <= 1.5 * count_peak(starts)


def test_template_for_short_requests_in_whole_seconds_completes_all(run_init, write_file):
    starts = np.random.default_rng(0).exponential(0.01, 2000).cumsum().tolist()
    path = write_file("\n".join(format_nginx(start, 0.02, 1000) for start in starts), "t.log")
    scenario = alansim.load(run_init(path, options="--duration 9:s")[0].document.file)
    assert (alansim.run(scenario, learner="random").requests.outcome == "completed").all()


def test_tied_ends_are_spread_before_durations_are_subtracted(load_trace):
    text = "end_s,took_s\n7,0.125\n7,0.125\n7,0.5\n7,0.125\n8,0.125\n"
    trace = load_trace(text, end=1, duration=2)
    assert (trace.tied_fraction, trace.time_resolution) == (0.6, "1 s")
    trace = load_trace(text, end=1, duration=2, spread_ties="1 s")
    assert trace.arrivals.tolist() == [0, 0.125, 0.25, 0.75, 1]


def test_alb_arrivals_are_request_creation_times(load_trace):
    lines = [format_alb(0, 9, 1), format_alb(1, 2, 1), format_alb(4, 7, 1).replace("7.000", "-1")]
    trace = load_trace("\n".join(lines), columns={"work": "backend_s"})
    assert (trace.arrivals.tolist(), trace.fields["work"].tolist()) == ([0, 1, 4], [9, 2, 0])
    assert not trace.warnings
    assert "request_creation_time" in load_trace("\n".join(lines), time="time").warnings[0]


def test_haproxy_messages_are_skipped_and_counted(load_trace, get_input_error):
    lines = ["lb haproxy[7]: Proxy in started."] * 12 + [format_haproxy(0, 5, 1), HANDSHAKE_FAILURE]
    text = "\n".join([*lines, format_haproxy(2, 1, 1)])
    trace = load_trace(text)
    assert trace.arrivals.tolist() == [0, 2]
    assert "connection errors and status messages, skipped: 13" in trace.notes
    assert get_input_error(load_trace, text + "\nlb haproxy[7]: 192.0.2.1:1 [17/Mar").line == 16


@pytest.mark.parametrize(
    ("text", "end", "duration"),
    [(format_haproxy(0, 5, 1), "time", "total_ms"), ("start_s,took_s\n1,1\n", "start_s", "took_s")],
)
def test_start_read_as_end_loads_with_a_warning(write_file, text, end, duration):
    trace = {"file": str(write_file(text, "t.log")), "end": end, "duration": duration}
    scenario = alansim.load("replayed-log", set={"workload.trace": trace})
    assert any("arrival, not its end" in warning for warning in collect_warnings(scenario))


def test_restarting_times_of_day_require_day_rollover(run_init, write_file, load_trace):
    text = "time\n" + "08:00:00\n16:00:00\n" * 3
    options = "--key date_format=%H:%M:%S"
    scenario, stdout = run_init(write_file(text, "t.csv"), options=options)
    assert scenario is None and "day_rollover" in stdout
    for rollover, hours in ("true", [0, 8, 24, 32, 48, 56]), ("false", [0, 0, 0, 8, 8, 8]):
        trace = load_trace(text, time=1, date_format="%H:%M:%S", day_rollover=rollover == "true")
        assert (trace.arrivals / 3600).tolist() == hours and not trace.warnings
        assert run_init(
            write_file(text, "t.csv"), options=f"{options} --key day_rollover={rollover}"
        )[0]


def test_deadline_that_may_be_a_point_in_time_is_a_question(run_init, write_file):
    path = write_file("arrival_ms,deadline_ms\n1000,1500\n4000,4750\n9500,10000\n", "t.csv")
    scenario, stdout = run_init(path)
    assert scenario is None and "--deadline" in stdout
    for option, expected in ("deadline", [0.5, 0.75, 0.5]), ("time-to-live", [1.5, 4.75, 10]):
        trace = run_init(path, options=f"--{option} deadline_ms")[0].trace
        assert trace.fields["time_to_live"].tolist() == expected


def test_deadline_in_unix_seconds_is_a_point_in_time(run_init, write_file):
    path = write_file(f"time,deadline\n{EPOCH},{EPOCH + 2}\n{EPOCH + 5},{EPOCH + 8}\n", "t.csv")
    assert run_init(path)[0].trace.fields["time_to_live"].tolist() == [2, 3]
    assert "--deadline" in run_init(write_file("t_s,deadline\n0,2\n5,8\n", "t.csv"))[1]


def test_dated_deadline_counts_from_the_arrival(load_trace, get_input_error):
    rows = [
        f"{format_time(end, ISO_FORMAT)},2,{format_time(deadline, ISO_FORMAT)}"
        for end, deadline in [(9, 8), (3, 4.1)]
    ]
    text, keys = "\n".join(["end,took_s,due", *rows]), {"end": "end", "deadline": "due"}
    trace = load_trace(text, duration="took_s", **keys)
    assert trace.fields["time_to_live"] == pytest.approx([3.1, 1], abs=1e-9)
    assert get_input_error(load_trace, text, time="end", deadline="due").line == 2


def test_haproxy_tcp_times_are_arrivals_and_notices_are_skipped(run_init, write_file):
    line = "192.0.2.1:1 [17/Mar/2030:17:46:4{}.000] in b/s 0/0/{} 212 -- 0/0/0/0/3 0/0\n"
    text = "[NOTICE]   (1) : Loading success.\n" + line.format(0, 5000) + line.format(2, 100)
    trace = run_init(write_file(text, "t.log"), options="--duration total_ms")[0].trace
    assert (trace.arrivals.tolist(), trace.fields["work"].tolist()) == ([0, 2], [5, 0.1])


def test_ends_without_durations_are_marked_as_assumed(run_init, write_file):
    text = f"completed_at\n{format_time(0, ISO_FORMAT)}\n{format_time(3, ISO_FORMAT)}\n"
    assert "these are ends, used as arrivals" in run_init(write_file(text, "t.csv"))[1]


def test_times_of_day_question_gives_the_date_format(run_init, write_file):
    path = write_file("time\n08:00:00\n09:00:00\n", "t.csv")
    assert "--key date_format=%H:%M:%S" in run_init(path, options="--time time")[1]
