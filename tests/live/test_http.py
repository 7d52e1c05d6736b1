"""The HTTP client's requests, and its measurements of replies."""

from pathlib import Path

import pytest

import alansim
from alansim import InputError
from alansim.live.client import Endpoint, HttpClient

pytestmark = pytest.mark.filterwarnings("ignore::alansim.live.run.SendDelayWarning")


def post_requests(url, request_count=1, body=bytes(10_000)):
    endpoint = Endpoint("plain", url)
    with HttpClient() as client:
        return [client.run(client.post(endpoint, body, 30)) for _ in range(request_count)]


def test_a_stale_keep_alive_connection_is_not_a_failure(server):
    assert [reply.cause for reply in post_requests(server.build_url("stale"), 6)] == [""] * 6
    assert len(server.requests) == 6


def test_a_request_is_retried_at_most_once(server):
    def fail_after_first_request():
        if len(server.requests) > 1:
            raise ConnectionAbortedError

    server.on_request = fail_after_first_request
    assert [bool(reply.cause) for reply in post_requests(server.build_url(), 3)] == [
        False,
        True,
        True,
    ]
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("a%2fb/../%7Ec%3A?sig=a%2Fb%3d%2B+&list[]=%7e:%", None),
        ("a b/é?q=é#fragment", "a%20b/%C3%A9?q=%C3%A9"),
        ("", None),
    ],
)
def test_the_path_and_query_are_sent_verbatim(server, target, expected):
    post_requests(server.build_url(target))
    assert server.requests[0].path == f"/{expected or target}"


def test_a_body_that_comes_with_its_headers_is_timed_over_the_whole_request(server):
    [reply] = post_requests(server.build_url("sleep/0.1"), body=bytes(200))
    assert 0 < reply.bandwidth <= 8 * 100 / 0.1


def test_a_streamed_body_is_timed_from_its_headers(server):
    [reply] = post_requests(server.build_url("stream"))
    assert reply.size == 101_000
    assert reply.bandwidth == pytest.approx(8 * 100_000 / 0.4, rel=0.6)


def test_headers_reach_their_endpoints_and_no_output(server, run_cli):
    headers = "content-type: text/plain", "X-Key: s3cret=a:b", "fine=x-key: s3cret-fine"
    arguments = ["small.yaml", *server.build_options(), *(f"--header={text}" for text in headers)]
    output = run_cli("live", *arguments, "--out=out")
    output += run_cli("profile", *arguments, "--calls=5", "--out=out/measured.yaml")
    for invalid in ("s3cret", "X-Other: s3cret\x01", "s3cret=a: b", "X-KEY: s3cret"):
        output += run_cli("live", *arguments, f"--header={invalid}", status=2)
    assert "s3cret" not in output
    assert [file.name for file in Path("out").iterdir() if b"s3cret" in file.read_bytes()] == []
    assert {
        (request.path, request.headers["Content-Type"], request.headers["X-Key"])
        for request in server.requests
    } == {
        ("/plain", "text/plain", "s3cret=a:b"),
        ("/fine", "text/plain", "s3cret-fine"),
    }
    assert "fine=X-Key: VALUE" in alansim.load_results("out").provenance["command"]


@pytest.mark.parametrize(
    ("headers", "message"),
    [
        ({"X-Key": "a\r\nX-Other: b"}, "control characters"),
        ({"X-Key": 1}, "must be a string"),
        ({"X Key": "a"}, "name is not valid"),
        ({"content-length": "1"}, "is computed from"),
        ({"authorization": "a"}, "credentials in its URL"),
    ],
)
def test_an_invalid_header_is_rejected_before_any_traffic(server, headers, message):
    endpoints = server.build_endpoints() | {"fine": f"http://name:word@{server.host}/"}
    with pytest.raises(InputError, match=message):
        alansim.run_live("small.yaml", endpoints, headers=headers)
    assert server.requests == []
