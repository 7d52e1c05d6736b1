import contextlib
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from alansim.cli import cli

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
SMALL_SCENARIO = """\
seed: 1
epochs: 4
epoch_length: 10
network:
  clients: [edge]
  eeps:
    edge: {slots: 2}
proxylets:
  plain: {quality: 0.25, execution_time: 1 ms}
  fine: {quality: 0.75, execution_time: 2 ms, price: 3}
workload:
  arrivals: {poisson: 200/s}
  requests:
    size: {uniform: [1 kB, 3 kB]}
    time_to_live: 30 s
feedback:
  criteria:
    - {from_epoch: 1, weights: {quality: 1}}
learner: random
"""


class RecordedRequest(NamedTuple):
    path: str
    headers: dict
    body: bytes


class MockHandler(BaseHTTPRequestHandler):
    """The path selects the behavior. By default the reply is the first half of the body."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body, server = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server
        server.requests.append(RecordedRequest(self.path, dict(self.headers), body))
        server.on_request()
        _, behavior, *parameters = self.path.split("/")
        if behavior == "hang":
            server.release_event.wait(30)
        if behavior == "sleep":
            server.release_event.wait(float(parameters[0]))
        if behavior == "garbage":
            self.wfile.write(b"this is not HTTP\r\n\r\n")
        if behavior == "endless":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            while not server.release_event.wait(0.005):
                self.wfile.write(bytes(1_000_000))
        if behavior == "stream":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 101000\r\n\r\n" + bytes(1000))
            server.release_event.wait(0.4)
            self.wfile.write(bytes(100_000))
            return
        if behavior in ("drop", "garbage"):
            self.close_connection = True
            return
        reply = body[: len(body) // 2]
        self.send_response(int(parameters[0]) if behavior == "status" else 200)
        self.send_header("Location", server.build_url("elsewhere"))
        self.send_header("Set-Cookie", "visit=1")
        self.send_header("Content-Length", str(len(reply) + (behavior == "short")))
        self.end_headers()
        self.wfile.write(reply)
        self.close_connection = behavior == "short"

        if behavior == "stale":  # The connection closes while the next request is in transit.
            self.connection.recv(1, socket.MSG_PEEK)
            self.close_connection = True

    do_GET = do_CONNECT = do_POST

    def log_message(self, *arguments):
        pass


class MockServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MockHandler)
        self.requests, self.release_event, self.on_request = [], threading.Event(), lambda: None
        self.host = f"127.0.0.1:{self.server_port}"

    def build_url(self, path=""):
        return f"http://{self.host}/{path}"

    def build_endpoints(self, plain="plain", fine="fine"):
        return {"plain": self.build_url(plain), "fine": self.build_url(fine)}

    def build_options(self, **paths):
        return [f"--endpoint={name}={url}" for name, url in self.build_endpoints(**paths).items()]

    def handle_error(self, *arguments):
        """Ignore errors, since the tests disconnect clients deliberately."""


@contextlib.contextmanager
def run_mock_server():
    with MockServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.release_event.set()
        server.shutdown()


@pytest.fixture
def server():
    with run_mock_server() as mock_server:
        yield mock_server


@pytest.fixture
def other_server():
    with run_mock_server() as mock_server:
        yield mock_server


@pytest.fixture
def closed_address():
    """The host and port of a bound socket that does not listen."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound_socket.getsockname()[1]}"


@pytest.fixture
def example_server():
    """The process of the example compression server, with a `url` attribute."""
    arguments = [sys.executable, EXAMPLES_DIRECTORY / "compression_server.py", "--port", "0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        process.url = process.stdout.readline().split()[-1]
        yield process
        process.kill()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    (tmp_path / "small.yaml").write_text(SMALL_SCENARIO)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_cli():
    def invoke_cli(*arguments, status=0):
        result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return invoke_cli
