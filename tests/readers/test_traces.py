import gzip
import json
import runpy
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from alansim.readers.traces import RateTraceSpec, TraceSpec, read_rate_trace, read_trace, rows
from alansim.schema.trace import Column

LOG = """\
192.0.2.1 - - [10/Oct/2024:13:55:36 -0700] "GET / HTTP/1.0" 200 2326
2001:db8::1 - jo e [10/Oct/2024:20:55:39 +0000] "GET /\\"q\\" HTTP/1.1" 304 - "-" "Mozilla (a, b)"

example.org:443 192.0.2.1 - - [10/Oct/2024:22:55:37 +0200] "-" 408 17 "-" "-" 0.003
192.0.2.1, 192.0.2.9 - - [10/Oct/2024:20:55:40 +0000] "\\x16\\x03" 400 5 "-" "-"
"""


def test_azure_llm_trace_matches_pandas(data_directory):
    columns = {"size": {"column": "ContextTokens", "unit": "4 B"}}
    spec = TraceSpec(file="azure_llm_code.csv", time="TIMESTAMP", columns=columns)
    trace = read_trace(spec, data_directory, [])
    frame = pd.read_csv(data_directory / spec.file, parse_dates=[0])
    assert trace.notes[0] == "azure_llm_code.csv: 8,819 requests over 3,435.948 s"
    assert trace.arrivals == pytest.approx(
        (frame.TIMESTAMP - frame.TIMESTAMP[0]).dt.total_seconds()
    )
    assert (trace.fields["size"] == 4 * frame.ContextTokens).all()


def test_azure_function_arrivals_are_end_minus_duration(data_directory):
    spec = TraceSpec(
        file="azure_functions_2021_200.csv",
        end={"column": "end_timestamp", "unit": "s"},
        duration={"column": "duration", "unit": "s"},
    )
    frame = pd.read_csv(data_directory / spec.file)
    starts = np.sort(frame.end_timestamp - frame.duration)
    assert len(starts) == 199
    assert read_trace(spec, data_directory, []).arrivals == pytest.approx(starts - starts[0])


def test_bandwidth_trace_matches_numpy(data_directory):
    schedule, _ = read_rate_trace(
        RateTraceSpec(file="norway_tram_56.txt", unit="Mbit/s"), data_directory
    )
    times, rates = schedule.times, schedule.rates
    rows = np.loadtxt(data_directory / "norway_tram_56.txt")
    assert (len(times), len(rates)) == (244, 243)
    assert np.c_[times[:-1], rates / 1e6] == pytest.approx(rows)


def test_units_come_from_the_key_the_heading_or_the_cell(load_trace, get_input_error):
    text = "t,Size (KiB),ttl,loss,guarantee_percent\n1500,2,20 ms,3%,90\n2000,1,1.5s,0.5,100\n"
    columns = {"size": 2, "time_to_live": "ttl", "loss": "loss", "guarantee": 5}
    trace = load_trace(text, time={"column": "t", "unit": "ms"}, columns=columns)
    assert trace.arrivals.tolist() == [0, 0.5]
    assert {name: values.tolist() for name, values in trace.fields.items()} == {
        "size": [2048, 1024],
        "time_to_live": [0.02, 1.5],
        "loss": [0.03, 0.5],
        "guarantee": [0.9, 1],
    }
    assert "has no unit" in get_input_error(load_trace, text, time="t").message
    assert (
        "maximum of 1"
        in get_input_error(load_trace, "t_s,x\n1,5\n", time=1, columns={"loss": "x"}).message
    )


def test_ties_keep_file_order(load_trace):
    text = "t_s,size_B\n" + "".join(f"{1 - i % 2},{i}\n" for i in range(100))
    sizes = load_trace(text, time=1, columns={"size": 2}).fields["size"]
    assert sizes.tolist() == [*range(1, 100, 2), *range(0, 100, 2)]


def test_window_is_applied_before_time_scale(load_trace, get_input_error):
    text = "t_s,size_B\n" + "".join(f"{100 + 10 * i},{i}\n" for i in range(10))
    trace = load_trace(text, time=1, columns={"size": 2}, window=["15 s", "50 s"], time_scale=0.5)
    assert (trace.arrivals.tolist(), trace.fields["size"].tolist()) == ([0, 5, 10], [2, 3, 4])
    assert "rows outside the window: 7" in trace.notes
    assert get_input_error(load_trace, text, time=1, window={"start": "1 h"}).key == ("window",)


def test_spread_ties_stops_at_next_time(load_trace):
    text = "t_s\n0\n0\n0\n0\n5\n5\n5.5\n"
    assert (load_trace(text, time=1).tied_fraction, load_trace(text, time=1).time_resolution) == (
        4 / 7,
        "0.5 s",
    )
    arrivals = load_trace(text, time=1, spread_ties="1 s").arrivals
    assert arrivals.tolist() == [0, 0.25, 0.5, 0.75, 5, 5.25, 5.5]


def test_separate_date_column_is_combined_with_time(load_trace):
    text = "day,clock\n2024-12-31,23:59:59\n2025-01-01,0:00:01\n"
    assert load_trace(text, date="day", time="clock").arrivals.tolist() == [0, 2]


def test_client_hashing_is_uniform_and_independent_of_other_rows(load_trace):
    rows = [f"{i},10.0.{i // 250}.{i % 250}\n" for i in range(2000)]
    keys = {"time": 1, "columns": {"client": "who"}, "clients": list("abcd")}
    clients = load_trace("t_s,who\n" + "".join(rows), **keys).clients
    assert np.bincount(clients) == pytest.approx([500] * 4, abs=70)
    assert (load_trace("t_s,who\n" + "".join(rows[1500:]), **keys).clients == clients[1500:]).all()


@pytest.mark.parametrize("names", [("Paris", "Pariss"), ("Paris", "Rome"), ("Rome", "Pariss")])
def test_unknown_client_name_is_rejected(load_trace, get_input_error, names):
    text = "t_s,who\n0,{}\n1,{}\n".format(*names)
    assert get_input_error(load_trace, text, time=1, columns={"client": "who"}).line == 3
    spread = {"client": {"column": "who", "spread": True}}
    assert "spread by hash" in load_trace(text, time=1, columns=spread).notes[-1]


@pytest.mark.parametrize(("name", "keys"), [("a.log.gz", {}), ("a", {"format": "access-log"})])
def test_access_log_requires_no_column_mapping(load_trace, get_input_error, name, keys):
    trace = load_trace(LOG, name, clients=[f"c{i}" for i in range(100)], **keys)
    assert trace.arrivals.tolist() == [0, 1, 3, 4]
    assert trace.fields["size"].tolist() == [2326, 17, 0, 5]
    assert (trace.clients == trace.clients[0]).tolist() == [True, True, False, True]
    assert get_input_error(load_trace, LOG + "192.0.2.1 - - [10/Oct", name, **keys).line == 6
    assert (
        get_input_error(load_trace, LOG.replace("Oct/2024:22", "Okt/2024:22"), name, **keys).line
        == 4
    )


def test_bundled_log_matches_its_generator():
    directory = Path(__file__).parents[2] / "scenarios" / "data"
    expected_text = runpy.run_path(str(directory / "make_access_log.py"))["format_log"]()
    assert gzip.decompress((directory / "access.log.gz").read_bytes()).decode() == expected_text
    trace = read_trace(TraceSpec(file="access.log.gz"), directory, ["a"])
    assert len(trace.arrivals) == expected_text.count("\n")


@pytest.fixture
def load_rates(write_file):
    def load_rates(text, **keys):
        path = write_file(text, "rates.txt")
        schedule, _ = read_rate_trace(RateTraceSpec(file=path.name, **keys), path.parent)
        return [schedule.times.tolist(), schedule.rates.tolist()]

    return load_rates


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("10\t1.5\n11\t0\n13\t2\n16\t1\n", {"unit": "Mbit/s"}),
        ("A tram ride\n\n 10  1.5\n 11    0\n 13    2\n 16    1\n", {"unit": "Mbit/s"}),
        ("16;1\n10;1,5\n11;0\n13;2\n13;2\n", {"unit": "Mbit/s"}),
        ("# time_ms rate_kbps\n0 1500\n1000 0\n3000 2000\n6000 1000\n", {}),
        ("t,x,Rate (Mbit/s)\n0,a,1.5\n1,a,0\n3,a,2\n6,a,1\n", {"rate": 3}),
    ],
)
def test_rates_hold_until_the_next_time(load_rates, text, keys):
    assert load_rates(text, **keys) == [[0, 1, 3, 6, 8], [1.5e6, 0, 2e6, 1e6]]


def test_invalid_rate_trace_is_rejected(load_rates, get_input_error):
    assert "unit: Mbit/s" in get_input_error(load_rates, "0\t1\n").message
    assert "every rate is 0" in get_input_error(load_rates, "0\t0\n1\t0\n", unit="bit/s").message
    assert "`rate:`" in get_input_error(load_rates, "0\t1\t2\n", unit="bit/s").message
    assert get_input_error(load_rates, "\t1\n1\t1\n2\t2\n", unit="bit/s").line == 1


def test_unreadable_file_error_names_the_cause(load_trace, get_input_error, tmp_path):
    assert (
        "no file" in get_input_error(read_trace, TraceSpec(file="x", time=1), tmp_path, []).message
    )
    assert "no rows" in get_input_error(load_trace, "t_s,a\n", time="t_s").message
    assert "Did you mean 'time'" in get_input_error(load_trace, "time,a\n1,2\n", time="tme").message
    assert "2 or 3" in get_input_error(load_trace, "a,t,t\n1,2,3\n", time="t").message
    assert (
        "54 years" in get_input_error(load_trace, "t\n1970-01-01\n2024-01-01\n", time="t").message
    )
    (tmp_path / "cut.gz").write_bytes(gzip.compress(LOG.encode() * 5000)[:-100])
    assert (
        "truncated"
        in get_input_error(read_trace, TraceSpec(file="cut.gz"), tmp_path, ["a"]).message
    )


def test_row_limit_is_enforced(load_trace, get_input_error, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROWS", 2)
    assert "the limit" in get_input_error(load_trace, "t_s\n1\n2\n3\n", time=1).message


@pytest.mark.parametrize(
    "keys",
    [
        {"time": {"column": "t", "unit": "kB"}},
        {"time": "t", "end": "e", "duration": "d"},
        {"end": "e"},
        {"time": 0},
        {"client": "who"},
        {"window": ["2 s", "1 s"]},
        {"columns": {"size": {"column": "s", "unit": "0 B"}}},
        {"time_zone": "Mars/Olympus"},
        {"encoding": "rot13"},
    ],
)
def test_invalid_trace_keys_are_rejected(keys):
    with pytest.raises(ValidationError):
        TraceSpec(file="t.csv", **keys)


def test_field_samples_do_not_depend_on_window(load_trace):
    text = "t_s,size_B\n" + "".join(f"{i},{i}\n" for i in range(150_000))
    full_samples = load_trace(text, time=1, columns={"size": 2}).field_samples["size"]
    assert full_samples.tolist() == list(range(0, 150_000, 2))
    windowed_trace = load_trace(text, time=1, columns={"size": 2}, window=["5 s", "9 s"])
    assert (windowed_trace.field_samples["size"] == full_samples).all()


def test_work_and_class_columns_are_parsed(load_trace, get_input_error):
    text = "t_s,took_ms,tokens,fn\n1,250,2000,b\n0,1500,500,a\n2,0,0,b\n"
    trace = load_trace(text, time=1, columns={"work": "took_ms", "class": "fn"})
    assert trace.fields["work"].tolist() == [1.5, 0.25, 0]
    assert (trace.classes.tolist(), trace.class_names) == ([0, 1, 1], ("a", "b"))
    scaled = {"work": {"column": "tokens", "unit": 0.001}}
    assert load_trace(text, time=1, columns=scaled).fields["work"].tolist() == [0.5, 2, 0]
    oversized_text = "t_s,fn\n" + "".join(f"{i},f{i}\n" for i in range(1001))
    assert get_input_error(load_trace, oversized_text, time=1, columns={"class": "fn"}).line == 1002


def test_user_defined_fields_may_be_negative(write_file, get_input_error):
    path = write_file("t_s,rssi,note\n0,-71.5,x\n1,3,y\n", "t.csv")
    spec = TraceSpec(file=path.name, time=1)
    trace = read_trace(spec, path.parent, [], {"signal": Column(column="rssi")})
    assert trace.fields["signal"].tolist() == [-71.5, 3]
    error = get_input_error(read_trace, spec, path.parent, [], {"signal": Column(column="note")})
    assert (error.key, error.line) == (("fields", "signal"), 2)


def test_gaps_accumulate_to_arrivals(load_trace):
    assert load_trace("gap_s\n7\n0.25\n0\n1\n", gap=1).arrivals.tolist() == [0, 0.25, 0.25, 1.25]


def test_counted_requests_arrive_within_their_intervals(load_trace, get_input_error):
    text = "t_s,n,size_B\n0,900,0\n60,0,1\n180,300,3\n180,300,3\n"
    trace = load_trace(text, time=1, count="n", columns={"size": 3})
    assert np.bincount(trace.fields["size"].astype(int)).tolist() == [900, 0, 0, 600]
    assert trace.arrivals[[899, 900, -1]] == pytest.approx([60, 180, 240], abs=1)
    assert np.diff(trace.arrivals[:900]).std() == pytest.approx(60 / 900, rel=0.2)  # Poisson.
    assert get_input_error(load_trace, text.replace("900", "1.5"), time=1, count="n").line == 2
    assert get_input_error(load_trace, text.replace("60,", "70,"), time=1, count="n").key == (
        "interval",
    )


def test_wide_form_counts_are_expanded(load_trace, get_input_error):
    text = "fn,1,2,3\na,200,0,0\nb,0,0,100\n"
    keys = {"counts_from": "1", "interval": "1 min", "columns": {"class": "fn"}}
    trace = load_trace(text, **keys)
    assert trace.classes.tolist() == [0] * 200 + [1] * 100
    assert trace.arrivals[[199, 200]] == pytest.approx([60, 120], abs=3)
    error = get_input_error(load_trace, text.replace("100", "-1"), **keys)
    assert error.line == 3 and error.message.startswith("3 has '-1'")


def test_request_limit_is_checked_before_allocation(load_trace, get_input_error):
    text = "t_s,n\n0,5\n60,900000000000000\n"
    tracemalloc.start()
    error = get_input_error(load_trace, text, time=1, count=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "900,000,000,000,005 requests" in error.message and peak < 10**7
    assert len(load_trace(text, time=1, count=2, window=["0 s", "1 min"]).arrivals) == 5


def test_json_lines_are_parsed_and_invalid_lines_located(load_trace, get_input_error):
    text = '{"t_s": 1, "x": [1], "n_B": 5}\n\n{"n_B": 7.5, "x": "a", "t_s": 3.5}\n'
    keys = {"time": "t_s", "columns": {"size": "n_B"}}
    trace = load_trace(text, **keys)
    assert (trace.arrivals.tolist(), trace.fields["size"].tolist()) == ([0, 2.5], [5, 7.5])
    for line in '{"t_s": 4}', '{"t_s": 4, "n_B": "x"}', '{"t_s": 4, "n_B"':
        assert get_input_error(load_trace, text + line, **keys).line == 4


def test_nested_json_keys_are_dotted_columns(load_trace, get_input_error):
    line = '{"a.b": %d, "req": {"at_s": %d, "peer": {"site": "Köln"}, "other": %s}}\n'
    text = line % (7, 1, "[]") + line % (8, 4, '{"x": 1}')
    keys = {"time": "req.at_s", "columns": {"client": "req.peer.site", "work": "a.b"}}
    trace = load_trace(text, **keys)
    assert (trace.arrivals.tolist(), trace.clients.tolist()) == ([0, 3], [1, 1])
    assert trace.fields["work"].tolist() == [7, 8]
    for invalid_line in '{"a.b": 9}', '{"a.b": 9, "req": null}', '{"a.b": 9, "req": 5}':
        assert get_input_error(load_trace, text + invalid_line, **keys).line == 3


def test_total_rows_and_columns_are_not_counted(load_trace, get_input_error):
    text, keys = "fn,1,2,Total\na,3,4,7\nb,0,5,5\n", {"counts_from": "1", "interval": "1 s"}
    trace = load_trace(text, **keys)
    assert len(trace.arrivals) == 12 and "columns not used: fn, Total" in trace.notes
    assert get_input_error(load_trace, text + "Total,3,9,12\n", **keys).line == 4
    assert len(load_trace("who,t_s\nTotal,1\nTotal,2\n", time=2).arrivals) == 2


def test_first_row_with_empty_cell_is_data(load_trace):
    text = "Export\t7\t\t\na\t1\t\t5\nb\t2\tx\t6\nc\t4\tx\t7\n"
    assert load_trace(text, time={"column": 2, "unit": "s"}).arrivals.tolist() == [0, 1, 3]


def test_class_names_are_unicode_normalised(load_trace):
    trace = load_trace("t_s,fn\n0,caf\u00e9\n1,cafe\u0301\n", time=1, columns={"class": "fn"})
    assert trace.class_names == ("caf\u00e9",)


def test_truncated_log_line_is_rejected(load_trace, get_input_error):
    first = LOG.splitlines(keepends=True)[0]
    assert get_input_error(load_trace, first + first[:55] + first, "a.log").line == 2


def test_byte_counts_are_converted_to_rates(load_rates):
    text = "9 1000 59.8 999 1000\n9 2000 59.8 500 1000\n9 4500 59.8 5000 2500\n"
    keys = {"time": {"column": 2, "unit": "ms"}, "rate": 4, "unit": "B"}
    assert load_rates(text, **keys) == [[0, 1, 3.5], [4000, 16_000]]


def test_virtual_host_is_not_the_client(load_trace):
    line = 'example.org 192.0.2.{0} - - [10/Oct/2024:13:55:3{0} +0000] "GET /" 200 1\n'
    trace = load_trace(
        "".join(map(line.format, range(3))), clients=[f"192.0.2.{i}" for i in range(3)]
    )
    assert trace.clients.tolist() == [0, 1, 2]


def test_changing_w3c_fields_are_rejected(load_trace, get_input_error):
    section = "#Fields: t_s a_B b_B\n1 2 3\n"
    assert len(load_trace(section * 2, time="t_s").arrivals) == 2
    assert (
        "differ"
        in get_input_error(
            load_trace, section + "#Fields: t_s b_B a_B\n1 2 3\n", time="t_s"
        ).message
    )


@pytest.mark.parametrize("prompt", ["Add 1,200\nand 5", "a;b\n1;2\n3;4\n5;6\n7;8\n9;0\n\n# x\n"])
def test_quoted_cell_may_span_lines(load_trace, prompt):
    assert load_trace(f't_s,prompt\n0,x\n1,"{prompt}"\n4,y\n', time=1).arrivals.tolist() == [
        0,
        1,
        4,
    ]


@pytest.mark.parametrize("first", [10**10, 2**53, 2**64 - 3])
def test_long_json_integers_keep_every_digit(load_trace, first):
    text = "".join(f'{{"t_s": {i}, "id": {first + i}}}\n' for i in range(3))
    trace = load_trace(text, time="t_s", columns={"class": "id"})
    assert trace.class_names == tuple(str(first + i) for i in range(3))


def test_json_fraction_may_follow_many_integers(load_trace):
    text = "".join(f'{{"t_s": {t}}}\n' for t in (*range(300), 300.5))
    assert load_trace(text, time="t_s").arrivals[-1] == 300.5


def test_missing_value_in_first_row_is_not_a_header(load_trace):
    assert len(load_trace("1,N/A\n2,5\n4,6\n", time={"column": 1, "unit": "s"}).arrivals) == 3


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar"])
def test_archive_error_names_the_cause(write_file, get_input_error, tmp_path, archive_format):
    write_file("t_s\n" + "1\n" * 200_000, "t.csv")
    archive = shutil.make_archive(tmp_path / "a", archive_format, tmp_path, "t.csv")
    assert (
        "archive"
        in get_input_error(read_trace, TraceSpec(file=archive, time=1), tmp_path, []).message
    )


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("document", [[{"t_s": 1}, {"t_s": 2}], {"n": 1, "rows": [{"t_s": 1}]}])
def test_json_document_error_names_the_cause(load_trace, get_input_error, document, indent):
    assert (
        "document"
        in get_input_error(load_trace, json.dumps(document, indent=indent), time="t_s").message
    )


def test_line_numbers_allow_for_short_rows_and_multiline_cells(load_trace, get_input_error):
    rows = "".join(f'{i},"a\n{"b" * 3000}"\n{i}\n# note\n' for i in range(800))  # Several blocks.
    text, keys = "t_s,note\n" + rows, {"time": 1, "delimiter": ","}
    assert load_trace(text, **keys).arrivals.tolist() == [i // 2 for i in range(1600)]
    assert get_input_error(load_trace, text + "soon\n", **keys).line == 3202


def test_mahimahi_and_duplicate_times_give_expected_rates(load_rates):
    times, rates = load_rates("0\n2\n2\n6\n", format="mahimahi")
    assert times == [0, 0.002, 0.006] and rates == pytest.approx([12e6, 6e6])
    assert load_rates("0\t1\n1\t1\n0\t2\n", unit="bit/s") == [[0, 1, 2], [1.5, 1]]
