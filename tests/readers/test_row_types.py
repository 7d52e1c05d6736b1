"""Rows that are not one request each, the `where` filter, and columns that name a service."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from pydantic import ValidationError

import alansim
from alansim.cli import cli
from alansim.readers.traces import TraceSpec

FRAME = pd.DataFrame(
    {"t_s": [None, 1, 2, 4, 8], "status": [200, 200, 404, 304, 200], "ok": [True] * 4 + [False]}
)


def format_counts(heading, times, values):
    return f"t_s,{heading}\n" + "".join(f"{t},{v}\n" for t, v in zip(times, values, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        FRAME.to_csv(index=False).lower(),
        FRAME.to_json(orient="records", lines=True),
        FRAME.to_parquet(),
    ],
    ids=["csv", "json", "parquet"],
)
@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({}, [0, 1, 3, 7]),
        ({"status": 200}, [0, 7]),
        ({"status": [200, 304]}, [0, 3, 7]),
        ({"status": {"not": 404}, "ok": True}, [0, 3]),
    ],
)
def test_where_selects_rows(load_trace, content, where, expected):
    trace = load_trace(content, time="t_s", where={"t_s": {"not": ""}, **where})
    assert trace.arrivals.tolist() == expected
    assert f"rows that `where` excludes: {5 - len(expected)} of 5" in trace.notes


def test_where_errors_name_the_cause(load_trace, get_input_error):
    text = "t_s,kind\n,a\n1,b\nx,b\n"
    assert "where: {t_s: {not: ''}}" in get_input_error(load_trace, text, time=1).message
    assert get_input_error(load_trace, text, time=1, where={"kind": "b"}).line == 4
    assert "['a', 'b']" in get_input_error(load_trace, text, time=1, where={"kind": "c"}).message
    assert get_input_error(load_trace, text, time=1, where={"knd": "b"}).key == ("where", "knd")


def test_where_option_is_written_to_the_scenario(run_init, write_file):
    path = write_file("t_s,kind\n,a\n1,a\n2,b\n5,c\n", "t.csv")
    assert "--where" in run_init(path)[1]
    scenario, _ = run_init(path, options="--where t_s!= --where 2=a --where 2=c")
    assert scenario.trace.arrivals.tolist() == [0, 4]
    assert "COLUMN=TEXT" in run_init(path, options="--where kind")[1]


@pytest.mark.parametrize(
    "keys",
    [
        {"where": {"a": {"nto": 1}}},
        {"where": {"a": [[1]]}},
        {"count_type": "rate"},
        {"count": "n", "count_type": "batch", "interval": "1 s"},
        {"count": "n", "deadline": "d"},
        {"deadline": "d", "columns": {"time_to_live": "d"}},
    ],
)
def test_invalid_key_combinations_are_rejected(keys):
    with pytest.raises(ValidationError):
        TraceSpec(file="t.csv", time="t", **keys)


def test_metric_samples_require_a_filter(run_init, write_file):
    rows = [f"{name},{1_900_000_000 + t},1" for t in (0, 1, 5) for name in ("http_reqs", "vus")]
    path = write_file("\n".join(["metric_name,timestamp,metric_value", *rows]), "t.csv")
    scenario, stdout = run_init(path)
    assert scenario is None and "--where metric_name=" in stdout
    scenario, _ = run_init(path, options="--where metric_name=http_reqs")
    assert scenario.trace.arrivals.tolist() == [0, 1, 5]


def test_rates_are_multiplied_by_the_interval(run_init, write_file):
    path = write_file(format_counts("value", (0, 0, 10, 50), (0.25, 0.25, 2, 4)), "t.csv")
    assert "count_type=rate" in run_init(path)[1]
    assert "count_type: rate" in run_init(path, options="--count value")[1]
    arrivals = run_init(path, options="--count value --key count_type=rate")[0].trace.arrivals
    assert len(arrivals) == 65 and np.count_nonzero(arrivals > 30) == 40


@pytest.mark.parametrize("heading", ["requests", "http_requests_total"])
def test_running_total_is_a_question(run_init, write_file, heading):
    path = write_file(format_counts(heading, range(6), (50, 55, 61, 70, 72, 80)), "t.csv")
    assert (
        run_init(path)[0] is None
        and "count_type" in run_init(path, options=f"--count {heading}")[1]
    )
    for count_type, expected in ("cumulative", 30), ("interval", 388):
        scenario, _ = run_init(path, options=f"--count {heading} --key count_type={count_type}")
        assert len(scenario.trace.arrivals) == expected


def test_running_total_allows_a_reset_but_not_several_series(load_trace, get_input_error):
    keys = {"time": 1, "count": 2, "count_type": "cumulative"}
    arrivals = load_trace(format_counts("n", (0, 10, 15, 45), (7, 207, 207, 100)), **keys).arrivals
    assert len(arrivals) == 300
    assert arrivals[[199, 200, -1]] == pytest.approx([10, 15, 45], abs=1.5)
    two_series = format_counts("n", (0, 0, 1, 1), (10, 50, 12, 55))
    assert "`where`" in get_input_error(load_trace, two_series, **keys).message


def test_json_list_of_requests_is_a_batch(run_init, write_file):
    rows = [{"t_s": t, "requests": [{"id": 1}] * n} for t, n in [(0, 2), (0.4, 0), (1.5, 3)]]
    path = write_file("\n".join(map(json.dumps, rows)), "t.jsonl")
    assert "What does each row represent?" in run_init(path)[1]
    assert "columns not used: requests" in run_init(path, options="--count none")[1]
    scenario, _ = run_init(path, options="--count requests --key count_type=batch")
    assert scenario.trace.arrivals.tolist() == [0, 0, 1.5, 1.5, 1.5]


def test_durations_of_several_models_are_a_question(run_init, write_file):
    path = write_file("t_s,model,duration_ms\n0,big,400\n1.5,tiny,40\n4,tiny,60\n", "t.csv")
    for options in "", "--duration duration_ms":
        scenario, stdout = run_init(path, options=options)
        assert scenario is None and "--where model=" in stdout
    assert "work" not in run_init(path, options="--work none")[0].trace.fields
    assert run_init(path, options="--where model=tiny")[0].trace.fields["work"].tolist() == [
        0.04,
        0.06,
    ]


@pytest.mark.parametrize(
    "headings",
    [
        "input_length,output_length",
        "input_toks,output_toks",
        "usage.prompt_tokens,usage.completion_tokens",
        "prompt_len,num_output_tokens",
    ],
)
def test_token_headings_are_recognised(run_init, write_file, headings):
    fields = run_init(write_file(f"t_s,{headings}\n0,10,100\n1,20,200\n", "t.csv"))[0].trace.fields
    assert (fields["size"].tolist(), fields["work"].tolist()) == ([40, 80], [1, 2])


def test_functions_do_not_share_instances(run_init, write_file):
    rows = ["a,f,0,0.1", "b,f,10,0.1", "b,g,25,0.1", "a,f,30,0.1"]
    scenario, _ = run_init(write_file("\n".join(["app,func,start_s,duration_s", *rows]), "t.csv"))
    assert scenario.types == ("a/f", "b/f", "b/g")
    requests = alansim.run(scenario, learner="random").requests
    assert requests.cold_start.tolist() == [True, True, True, False]


def test_empty_function_name_is_rejected(load_trace, get_input_error):
    columns = {"class": {"column": "func", "group": "app"}}
    assert (
        get_input_error(load_trace, "t_s,app,func\n0,a,f\n1,a,\n", time=1, columns=columns).line
        == 3
    )


def test_validate_reports_no_rate_for_one_instant(run_init, write_file):
    scenario, _ = run_init(write_file("t_s,bytes\n3,10\n3,20\n", "t.csv"))
    stdout = CliRunner().invoke(cli, ["validate", str(scenario.document.file)]).output
    assert "no rate" in stdout and "inf " not in stdout and "overload" not in stdout


def test_locust_aggregate_rows_require_a_filter(run_init, write_file):
    rows = [f"{t},{name},{rate}" for t in range(4) for name, rate in [("/a", 5), ("Aggregated", 5)]]
    path = write_file("\n".join(["t_s,Name,Requests/s", *rows]), "t.csv")
    options = "--count 3 --key count_type=rate"
    scenario, stdout = run_init(path, options=options)
    assert scenario is None and "--where Name=Aggregated" in stdout
    assert len(run_init(path, options=f"{options} --where Name=Aggregated")[0].trace.arrivals) == 20


def test_staggered_rate_series_require_an_interval(run_init, write_file):
    path = write_file(format_counts("value", (0, 5, 15, 20, 30, 35), [2] * 6), "t.csv")
    options = "--count value --key count_type=rate"
    scenario, stdout = run_init(path, options=options)
    assert scenario is None and "`interval`" in stdout
    assert len(run_init(path, options=f"{options} --key interval=15s")[0].trace.arrivals) == 180


def test_long_function_names_are_truncated_and_stay_distinct(run_init, write_file):
    scenario, _ = run_init(write_file(f"t_s,func\n0,{'f' * 250}a\n3,{'f' * 250}b\n", "t.csv"))
    assert len(set(scenario.types)) == 2 and {*map(len, scenario.types)} == {200}
    assert len(alansim.run(scenario, learner="random").requests) == 2


def test_k6_json_points_are_read_as_ends(run_init, write_file):
    rows = [{"type": "Metric", "data": {"type": "trend"}, "metric": "http_req_duration"}]
    for second, duration in (1, 1000), (5, 2000):
        data = {"time": f"2031-05-06T07:00:0{second}Z", "value": duration}
        rows.append({"metric": "http_req_duration", "type": "Point", "data": data})
    options = "--where type=Point --where metric=http_req_duration --duration data.value:ms"
    scenario, _ = run_init(write_file("\n".join(map(json.dumps, rows)), "t.json"), options=options)
    assert scenario.trace.arrivals.tolist() == [0, 3]
