"""The same trace, in many variants of delimiter, encoding, header and number format."""

import csv
import io
from datetime import datetime, timedelta

import pandas as pd
import pytest

START = datetime(2024, 2, 28, 23, 59, 58, 250_000)
ARRIVALS = [0, 1.5, 2.25, 46_802]
SIZES = [4808, 110, 0, 1_250_000]
DEADLINES = [0.5, 1.25, 2, 3.5]
CLIENTS = ["Köln", "Paris", "Paris", "Köln"]
KEYS = {
    "time": "arrival_time",
    "columns": {
        "size": {"column": "size", "unit": "B"},
        "time_to_live": {"column": "deadline", "unit": "s"},
        "client": "client",
    },
}
TIMESTAMPS = [START + timedelta(seconds=value) for value in ARRIVALS]


def format_table(
    delimiter=",", format_time=str, format_number=str, quoting=csv.QUOTE_MINIMAL, note="ok"
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    writer.writerow(["arrival_time", "client", "size", "deadline", "note"])
    for timestamp, client, size, deadline in zip(
        TIMESTAMPS, CLIENTS, SIZES, DEADLINES, strict=True
    ):
        writer.writerow(
            [format_time(timestamp), client, format_number(size), format_number(deadline), note]
        )
    return text.getvalue()


def format_with_dates(date_format):
    return format_table(format_time=lambda timestamp: timestamp.strftime(date_format))


def format_decimal_comma(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


BASE_CSV = format_table()
HEADER, *ROWS = BASE_CSV.splitlines(keepends=True)
VARIANTS = {
    "clean": BASE_CSV,
    "bom": "\ufeff" + BASE_CSV,
    "crlf": BASE_CSV.replace("\n", "\r\n"),
    "cr": BASE_CSV.replace("\n", "\r"),
    "no last newline": BASE_CSV.rstrip(),
    "semicolons": format_table(";", note="a, b"),
    "tabs": format_table("\t"),
    "bars": format_table("|"),
    "spaces": format_table(" ", format_time=datetime.isoformat).replace(" ", "   "),
    "padded": BASE_CSV.replace(",", " , "),
    "quoted": format_table(quoting=csv.QUOTE_ALL, note='text "a;b", then\nleft'),
    "header case": " Arrival Time ,CLIENT, Size,Deadline,Note\n" + "".join(ROWS),
    "commented header": "# " + BASE_CSV,
    "title": "Requests, by arrival_time (it's 2024)\n\n" + BASE_CSV,
    "padded title": "Requests;;;;\nExported;2024-03-01;;;\n;;;;\n" + format_table(";"),
    "title, bom and crlf": ("\ufeffRequests\n\n" + format_table("\t")).replace("\n", "\r\n"),
    "separator line": "sep=;\n" + format_table(";"),
    "empty rows": "\n" + HEADER + "\n,,,,\n  \n".join(ROWS) + ",,\n\n",
    "comments": HEADER + "# restarted\n".join(ROWS),
    "rows end in a comma": HEADER + "".join(row.replace("\n", ",\n") for row in ROWS),
    "header ends in a comma": BASE_CSV.replace("note", "note,"),
    "out of order": HEADER + "".join(ROWS[i] for i in (2, 0, 3, 1)),
    "decimal commas": format_table(";", format_number=format_decimal_comma),
    "thousands": format_table(format_number=lambda number: f"{number:,}"),
    "day first": format_with_dates("%d/%m/%Y %H:%M:%S.%f"),
    "dotted": format_with_dates("%d.%m.%Y %H:%M:%S,%f"),
    "month first": format_with_dates("%m/%d/%y %I:%M:%S.%f %p"),
    "month names": format_with_dates("%a, %d %b %Y %H:%M:%S.%f GMT"),
    "slashes": format_with_dates("%Y/%m/%d %H:%M:%S.%f"),
    "zulu": format_with_dates("%Y-%m-%dT%H:%M:%S.%fZ"),
    "offsets": format_table(
        format_time=lambda timestamp: (
            f"{timestamp + timedelta(hours=timestamp.day - 25, minutes=30)} "
            f"+0{timestamp.day - 25}:30"
        )
    ),
    "client case": BASE_CSV.replace("Köln", "KO\u0308LN"),
    "latin-1 elsewhere": format_table(note="X").encode().replace(b"X", b"caf\xe9"),
}


def assert_same_requests(trace):
    assert trace.arrivals.tolist() == ARRIVALS
    assert {name: values.tolist() for name, values in trace.fields.items()} == {
        "size": SIZES,
        "time_to_live": DEADLINES,
    }
    assert trace.clients.tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize("variant", VARIANTS)
def test_format_variant_gives_the_same_requests(load_trace, variant):
    assert_same_requests(load_trace(VARIANTS[variant], **KEYS))


@pytest.mark.parametrize("variant", [value for value in VARIANTS if value != "latin-1 elsewhere"])
def test_invalid_cell_error_has_its_line_number(load_trace, get_input_error, variant):
    text = VARIANTS[variant].replace("110", "many")
    error = get_input_error(load_trace, text, **KEYS)
    assert (error.key, error.file.name) == (("columns", "size"), "trace.csv")
    assert "many" in text.splitlines()[error.line - 1]


def test_compression_and_encoding_preserve_requests(load_trace, get_input_error):
    assert_same_requests(load_trace(BASE_CSV, "trace.csv.gz", **KEYS))
    assert_same_requests(load_trace(BASE_CSV.encode("utf-16"), encoding="utf-16", **KEYS))
    assert_same_requests(load_trace(BASE_CSV.encode("cp1252"), encoding="cp1252", **KEYS))
    assert "`encoding`" in get_input_error(load_trace, BASE_CSV.encode("utf-16"), **KEYS).message


@pytest.mark.parametrize("zone", [None, "Asia/Kolkata"])
def test_parquet_gives_the_same_requests(load_trace, get_input_error, zone):
    frame = pd.DataFrame(
        {
            "arrival_time": pd.DatetimeIndex(TIMESTAMPS).tz_localize(zone),
            "client": pd.Categorical(CLIENTS),
            "size": SIZES,
            "deadline": pd.to_timedelta(DEADLINES, "s"),
            "tags": [[1]] * 4,
        }
    )
    assert_same_requests(load_trace(frame.to_parquet(), "trace.parquet", **KEYS))
    frame["size"] = [1, 2, None, 4]
    assert "row 3: size is empty" in str(
        get_input_error(load_trace, frame.to_parquet(), "t.pq", **KEYS)
    )


def test_ambiguous_date_order_requires_day_first(load_trace, get_input_error):
    text = "at\n01/01/2024 10:00\n02/01/2024 10:00\n"
    error = get_input_error(load_trace, text, time="at")
    assert (error.key, error.line) == (("day_first",), 3)
    assert "day first or month first" in error.message
    assert load_trace(text, time="at", day_first=True).arrivals[-1] == 86_400
    assert load_trace(text, time="at", day_first=False).arrivals[-1] == 31 * 86_400


def test_two_digit_year_requires_date_format(load_trace, get_input_error):
    text = "at\n17/06/09 10:00:00\n17/06/10 10:00:00\n"
    assert "year first" in get_input_error(load_trace, text, time="at").message
    assert load_trace(text, time="at", date_format="%y/%m/%d %H:%M:%S").arrivals[-1] == 86_400


def test_later_block_resolves_date_order_and_reports_errors(load_trace, get_input_error):
    text = "at,pad\n" + f"02/01/2024 10:00,{'x' * 1000}\n" * 3000 + "13/01/2024 10:00,x\n"
    trace = load_trace(text, time="at")
    assert (len(trace.arrivals), trace.arrivals[-1]) == (3001, 11 * 86_400)
    assert get_input_error(load_trace, text + "\n01/14/2024 10:00,x\n", time="at").line == 3004


def test_ambiguous_separator_requires_decimal_key(load_trace, get_input_error):
    keys = {"time": "t_s", "columns": {"size": "size_kB"}}
    for text in 't_s,size_kB\n1,"4,808"\n2,110\n', "t_s;size_kB\n1;4.808\n2;110\n":
        assert get_input_error(load_trace, text, **keys).key == ("decimal",)
        sizes = {
            load_trace(text, decimal=notation, **keys).fields["size"][0]
            for notation in ("point", "comma")
        }
        assert sizes == {4808, 4_808_000}
    assert load_trace("t_s,size_kB\n1,4.808\n", **keys).fields["size"] == [4808]
    assert get_input_error(load_trace, "t_s,n_B\n0.5,4.808\n", time=1, columns={"size": 2}).key == (
        "decimal",
    )
    for mark in ".,":
        assert load_trace(f"t_s;a\n1{mark}250;x\n2{mark}500;x\n", time="t_s").arrivals[1] == 1.25
    assert get_input_error(load_trace, "t_ms;a\n250;x\n2.500;x\n", time="t_ms").key == ("decimal",)


def test_time_zone_resolves_dst_and_mixed_zones(load_trace, get_input_error):
    dst_start_text = "at\n2024-03-31 01:59:00\n2024-03-31 03:01:00\n"
    assert load_trace(dst_start_text, time="at", time_zone="Europe/Paris").arrivals[1] == 120
    mixed = dst_start_text + "2024-03-31T01:02:00Z\n"
    assert get_input_error(load_trace, mixed, time="at").line == 4
    assert load_trace(mixed, time="at", time_zone="Europe/Paris").arrivals[2] == 180
    dst_end_text = dst_start_text + "2024-10-27 02:30:00\n"
    assert get_input_error(load_trace, dst_end_text, time="at", time_zone="Europe/Paris").line == 4


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (BASE_CSV + "2024-03-01 00:00:00,Paris\n", 6),
        (BASE_CSV + ",,,,only a note\n", 6),
        (BASE_CSV + BASE_CSV, 6),
        (BASE_CSV + "2024-02-30 00:00:00,Paris,1,1,ok\n", 6),
        (BASE_CSV + "2024-03-01 25:00:00,Paris,1,1,ok\n", 6),
        (BASE_CSV.replace("ok", '"ok', 1), 2),
        (BASE_CSV.replace("ok", '"ok'), 2),
        (ROWS[0] + HEADER + "".join(ROWS[1:]), 1),
        (BASE_CSV.replace("110", "-110"), 3),
        (BASE_CSV.replace("110", "NaN"), 3),
        (BASE_CSV.replace("1.25", "0"), 3),
        (BASE_CSV.replace("1.25", "1,25"), 3),
    ],
)
def test_invalid_row_is_rejected_with_its_line_number(load_trace, get_input_error, text, line):
    assert get_input_error(load_trace, text, **KEYS).line == line
