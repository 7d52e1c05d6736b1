"""Validates endpoint URLs, and posts to them from a dedicated thread.

Any part of a URL may contain credentials, so no message includes more than its host and port.
"""

import asyncio
import base64
import contextlib
import importlib.util
import math
import os
import string
import threading
from collections.abc import Coroutine, Mapping
from time import perf_counter
from types import SimpleNamespace
from typing import Any, NamedTuple, Self
from urllib.parse import quote, unquote_to_bytes, urlsplit

lazy import aiohttp
lazy import yarl

from alansim.errors import InputError
from alansim.live.headers import Headers, resolve_headers
from alansim.scenario.layout import require_known_name
from alansim.scenario.scenario import Scenario
from learners import Outcome

TIMEOUT_CAUSE = "timed out"
MIN_TRANSFER_TIME = 0.005
"""A shorter interval from a reply's headers to its end measures scheduling and not bandwidth."""
_OVERLOAD_STATUSES = (429, 503)


class Endpoint:
    """A validated URL. Its `repr` has only the host and port."""

    def __init__(self, choice: str, url: str, headers: Mapping[str, str] | None = None) -> None:
        url = str(url).strip()
        try:
            parts = urlsplit(url)
            self.host = parts.hostname or ""
            self.port = parts.port or {"http": 80, "https": 443}[parts.scheme]
            origin = yarl.URL(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}")
            is_valid = parts.scheme in ("http", "https") and self.host
        except KeyError, ValueError:
            is_valid = False
        # With an unescaped `/` in a password, part of the credentials would be parsed as the host.
        if not is_valid or url.count("@") > parts.netloc.count("@"):
            raise InputError(
                f"the URL of {choice} is not valid. Use the form http://127.0.0.1:8080/path, "
                "with %2F for a `/` in a password and %40 for an `@` in a path."
            )
        # A signature covers the exact path and query, so only what HTTP cannot carry is quoted.
        target = quote(f"{parts.path}?{parts.query}", safe=string.punctuation)
        self.url = yarl.URL(f"{origin}{target}", encoded=True)
        self.headers = dict(headers or {})
        if parts.username or parts.password:
            if "Authorization" in self.headers:
                raise InputError(
                    f"{choice} has credentials in its URL and an Authorization header. Remove one."
                )
            # aiohttp would encode credentials in the URL as Latin-1 instead of UTF-8.
            token = base64.b64encode(unquote_to_bytes(f"{parts.username}:{parts.password or ''}"))
            self.headers["Authorization"] = f"Basic {token.decode()}"

    def __repr__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def resolve_endpoints(
    scenario: Scenario, urls: Mapping[str, str], headers: Headers
) -> dict[str, Endpoint]:
    """Return the endpoints by choice, in the scenario's order. Raises InputError if invalid."""
    if importlib.util.find_spec("aiohttp") is None:
        raise InputError('real services need aiohttp. In a clone: pip install ".[live]"')
    if not (urls and isinstance(urls, Mapping)):
        raise InputError(
            f"endpoints must map each choice to a URL, as in --endpoint {scenario.choices[0]}=URL."
        )
    for name in urls:
        if name in scenario.types and name not in scenario.choices:
            routes = ", ".join(scenario.routes)
            raise InputError(
                f"endpoint '{name}' needs a route, one of {routes}. Use {name}@ROUTE=URL."
            )
        require_known_name(name, scenario.choices, "choice", ())
    names = [name for name in scenario.choices if name in urls]
    headers_by_choice = resolve_headers(headers, names)
    return {name: Endpoint(name, urls[name], headers_by_choice[name]) for name in names}


def format_hosts(endpoints: Mapping[str, Endpoint]) -> str:
    return ", ".join(dict.fromkeys(map(str, endpoints.values())))


class HttpReply(NamedTuple):
    outcome: Outcome
    cause: str = ""
    """The reason for an outcome other than `COMPLETED`."""
    size: int = 0
    bandwidth: float = math.nan
    """The body rate in bit/s, timed from the headers if streamed, and else from the request."""


class HttpClient:
    """Runs an event loop in another thread, isolated from Ctrl-C and from a notebook's loop.

    It uses no proxy, follows no redirect and keeps no cookie.
    """

    def __enter__(self) -> Self:
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        self.run(self._open_sessions())
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.run(self._close_sessions())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    def run[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Wait for a coroutine to finish on the client's loop."""
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    async def post(self, endpoint: Endpoint, body: bytes | memoryview, timeout: float) -> HttpReply:
        """POST `body` to `endpoint`. Server and network errors are returned as the outcome."""
        start_time = perf_counter()
        try:
            async with (
                asyncio.timeout(timeout),
                await self._send_request(endpoint, body) as response,
            ):
                headers_time = perf_counter()
                size = initial_size = len(response.content.read_nowait())
                async for chunk in response.content.iter_any():
                    size += len(chunk)
                end_time = perf_counter()
        except self._request_errors as error:
            if isinstance(error, TimeoutError) and not error.errno:
                return HttpReply(Outcome.EXPIRED, TIMEOUT_CAUSE)
            return HttpReply(Outcome.FAILED, _describe_error(error))
        if 200 <= (status := response.status) < 300:
            if size > initial_size and end_time - headers_time >= MIN_TRANSFER_TIME:
                bandwidth = 8 * (size - initial_size) / (end_time - headers_time)
            else:
                bandwidth = 8 * size / (end_time - start_time) if size else math.inf
            return HttpReply(Outcome.COMPLETED, "", size, bandwidth)
        cause = f"status {status}" + ", a redirect" * (300 <= status < 400)
        return HttpReply(
            Outcome.REJECTED if status in _OVERLOAD_STATUSES else Outcome.FAILED, cause
        )

    async def _send_request(
        self, endpoint: Endpoint, body: bytes | memoryview
    ) -> aiohttp.ClientResponse:
        """Wait for the response headers, with one retry if a keep-alive connection was stale.

        A server may close an idle connection while a request is in transit. aiohttp retries only
        idempotent methods in that case.
        """
        if endpoint not in self._sessions:
            self._sessions[endpoint] = _create_session(keep_alive=True)
        connection = SimpleNamespace(reused=False)
        options: dict[str, Any] = {
            "data": body,
            "headers": endpoint.headers,
            "allow_redirects": False,
            "trace_request_ctx": connection,
        }
        try:
            return await self._sessions[endpoint].post(endpoint.url, **options)
        except aiohttp.ClientConnectionError:
            if not connection.reused:
                raise
        return await self._retry_session.post(endpoint.url, **options)

    async def _open_sessions(self) -> None:
        # Each in-flight request uses a file descriptor, and the default limit can be 256 or 1,024.
        with contextlib.suppress(ImportError, ValueError):
            import resource

            soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (max(soft_limit, min(hard_limit, 65_536)), hard_limit)
            )
        self._request_errors = (
            aiohttp.ClientError,
            aiohttp.http.HttpProcessingError,
            OSError,
            ValueError,
        )
        self._sessions: dict[Endpoint, aiohttp.ClientSession] = {}
        self._retry_session = _create_session(keep_alive=False)

    async def _close_sessions(self) -> None:
        other_tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in other_tasks:
            task.cancel()
        await asyncio.gather(*other_tasks, return_exceptions=True)
        for session in (*self._sessions.values(), self._retry_session):
            await session.close()


def _create_session(keep_alive: bool) -> aiohttp.ClientSession:
    tracing = aiohttp.TraceConfig()
    tracing.on_connection_reuseconn.append(_mark_reused)
    return aiohttp.ClientSession(
        # A connection limit would be a queue in the client.
        connector=aiohttp.TCPConnector(limit=0, force_close=not keep_alive),
        timeout=aiohttp.ClientTimeout(total=None),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=["Accept-Encoding"],
        auto_decompress=False,
        trust_env=False,
        trace_configs=[tracing],
    )


async def _mark_reused(_session: object, context: SimpleNamespace, _parameters: object) -> None:
    context.trace_request_ctx.reused = True


def _describe_error(error: Exception) -> str:
    """Describe `error` without its message, which may contain the URL."""
    os_error: Any = getattr(error, "os_error", error)
    # TLS and DNS errors have codes that are not `errno` values.
    has_errno = isinstance(os_error, ConnectionError | TimeoutError) or type(os_error) is OSError
    return (
        os.strerror(os_error.errno).lower()
        if has_errno and os_error.errno
        else type(error).__name__
    )
