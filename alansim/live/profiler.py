"""`alansim profile` as a function: times real services, and writes a fitted scenario."""

import asyncio
import copy
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from alansim.errors import InputError, RunError
from alansim.experiments.arguments import OptionalPath
from alansim.experiments.store import DirectoryStore, require_writable
from alansim.live.client import Endpoint, HttpClient, format_hosts, resolve_endpoints
from alansim.live.driver import DEFAULT_TIMEOUT
from alansim.live.execution_time_fit import ExecutionTimeFit
from alansim.live.headers import Headers
from alansim.live.payloads import Payloads, load_payloads
from alansim.model.choices import Choices
from alansim.model.services import Catalogue
from alansim.network.phase import Phase
from alansim.plugins import PluginLike
from alansim.random_streams import create_random_stream
from alansim.report.markup import ResultTable
from alansim.scenario.document import dump_yaml
from alansim.scenario.scenario import Scenario, rebase_paths
from alansim.simulation.loading import ScenarioLike, load
from alansim.workload.source import RequestSource
from learners.arrays import Floats
from learners.support.intervals import compute_half_width
from learners.support.progress import show_progress

WARM_UP_CALLS = 3
"""The number of initial calls to each endpoint that are not timed."""
MIN_CALLS, MAX_CALLS = 5, 100_000

_MIN_SAMPLE_SIZE = 20_000
_UNLIMITED_RATE = "1000 TB/s"
_TABLE_HEADER = (
    *("choice", "calls", "mean (ms)", "p50 (ms)", "fitted", "p95 (ms)", "fitted"),
    *("processing rate", "R²", "output ratio"),
)


class Profile(NamedTuple):
    """The `scenario` with the measured properties, and a goodness-of-fit `table`."""

    scenario: Scenario
    table: ResultTable


@dataclass
class _ProfiledService:
    """An endpoint, the type and hardware that it represents, and its measurements."""

    name: str
    endpoint: Endpoint
    proxylet: str
    hardware: str | None
    speed: float
    configured_round_trip: float
    planned_sizes: Floats
    round_trip: float = 0.0
    sizes: list[float] = field(default_factory=list)
    durations: list[float] = field(default_factory=list)
    reply_bytes: int = 0
    failure_causes: list[str] = field(default_factory=list)

    @property
    def demands(self) -> Floats:
        """Each call's execution time in seconds, normalized to speed 1."""
        return np.asarray((np.array(self.durations) - self.round_trip).clip(0) * self.speed)


def profile(
    scenario: ScenarioLike,
    endpoints: Mapping[str, str],
    *,
    headers: Headers | None = None,
    payloads: OptionalPath = None,
    out: OptionalPath = None,
    calls: int = 100,
    set: Mapping[str, Any] | None = None,
    plugins: Sequence[PluginLike] = (),
    progress: bool = True,
) -> Profile:
    """Call real services one request at a time, and fit a scenario to the measurements.

    Each type gets its `execution_time`, `processing_rate` and `output_ratio`. With `payloads`,
    requests get the files' sizes too. Separately measured EEPs without a `hardware` are assigned
    one. All other values are unchanged. Requires the `live` extra.

    Args:
        scenario: A YAML file, a bundled name, a mapping with a file's keys, or a `Scenario`.
        endpoints: The URL of each type, or of each "TYPE@ROUTE" if there are several routes.
        headers: HTTP headers by name. A mapping under a choice's name applies to that choice only.
        payloads: A directory of files to send. Defaults to synthetic text of the workload's sizes.
        out: A new file to write the measured scenario to.
        calls: The number of timed calls to each endpoint.
        set: Scenario overrides by dotted key.
        plugins: Python files or decorated functions that define the scenario's plugins.
        progress: Whether to print the planned traffic and a progress bar to standard error.

    Returns:
        A named tuple of the measured `scenario` and a goodness-of-fit `table`.

    Raises:
        InputError: The scenario or an argument is invalid, or `out` exists. Nothing has been sent.
        RunError: An endpoint failed its first call or over 10% of its calls. Nothing is written.

    Examples:
        This needs `examples/compression_server.py` to be running.

        >>> urls = {"zlib": "http://127.0.0.1:8080/zlib"}
        >>> scenario, table = profile("examples/compression.yaml", urls)  # doctest: +SKIP
    """
    loaded = load(scenario, set, plugins=plugins)
    resolved_endpoints = resolve_endpoints(loaded, endpoints, headers or {})
    if not (isinstance(calls, int) and MIN_CALLS <= calls <= MAX_CALLS):
        raise InputError(
            f"calls must be an integer from {MIN_CALLS} to {MAX_CALLS:,}, got {calls!r}."
        )
    if file := Path(out).expanduser() if out else None:
        _require_new_file(file)
    bodies, sized_scenario = load_payloads(loaded, payloads)
    base_scenario = _assign_hardware(sized_scenario, resolved_endpoints)
    services = _plan_services(base_scenario, resolved_endpoints, bodies, calls)
    request_count = len(services) * (WARM_UP_CALLS + calls)
    if progress:
        print(
            f"Sending {request_count:,} requests to {format_hosts(resolved_endpoints)}, "
            "one at a time.",
            file=sys.stderr,
        )
    with (
        HttpClient() as client,
        show_progress("profile", request_count, "requests", progress) as advance,
    ):
        client.run(_measure_services(client, services, bodies, advance))

    types, rows = copy.deepcopy(base_scenario.document.data["proxylets"]), []
    for proxylet, hardware in dict.fromkeys(
        (service.proxylet, service.hardware) for service in services
    ):
        group = [
            service
            for service in services
            if (service.proxylet, service.hardware) == (proxylet, hardware)
        ]
        sizes = np.concatenate([service.sizes for service in group])
        fit = ExecutionTimeFit.from_samples(
            sizes, np.concatenate([service.demands for service in group])
        )
        type_config = types.setdefault(proxylet, {})
        if hardware:
            type_config = type_config.setdefault("hardware", {}).setdefault(hardware, {})
        type_config |= _format_properties(base_scenario, group, fit)
        rows += [_format_row(service, fit) for service in group]
    measured = load(base_scenario, {"proxylets": types})
    notes = [*_generate_notes(base_scenario, services)]
    notes += ["Requests now have the sizes of the payloads."] * (sized_scenario is not loaded)
    notes += ["EEPs now have a `hardware`, so that each has separate properties."] * (
        base_scenario is not sized_scenario
    )
    if file:
        _require_new_file(file)
        data = rebase_paths(measured.document.data, measured.directory, file.parent)
        DirectoryStore(file.parent).write(file.name, dump_yaml(data).encode())
    return Profile(
        measured, ResultTable(f"Execution times for {loaded.name}", _TABLE_HEADER, rows, notes)
    )


def _require_new_file(file: Path) -> None:
    if file.exists():
        raise InputError("out exists already. Pass a new file name.", file=file)
    require_writable(file.parent)


def _assign_hardware(scenario: Scenario, endpoints: dict[str, Endpoint]) -> Scenario:
    """Return `scenario` with distinct `hardware` for the measured EEPs, since machines differ.

    One route may set a type's base properties. The EEP of every other route gets its name as its
    `hardware`, unless it has one.
    """
    routes, eeps = scenario.routes, scenario.document.data["network"]["eeps"]
    used_routes = dict.fromkeys(
        routes[scenario.choices.index(name) % len(routes)] for name in endpoints
    )
    # A rule cannot have a `hardware`, so rules come first.
    routes_without_hardware = sorted(
        (route for route in used_routes if not eeps.get(route, {}).get("hardware")),
        key=eeps.__contains__,
    )
    return load(
        scenario,
        {
            f"network.eeps.{route}.hardware": route
            for route in routes_without_hardware[1:]
            if route in eeps
        },
    )


def _plan_services(
    scenario: Scenario, endpoints: dict[str, Endpoint], bodies: Payloads, calls: int
) -> list[_ProfiledService]:
    """Plan each service's body sizes: shuffled, evenly spaced quantiles of its request sizes."""
    # Extend a short run to sample enough sizes, unless that would change the class mix.
    epochs = math.ceil(_MIN_SAMPLE_SIZE / scenario.settings.epoch_length)
    overrides: dict[str, Any] = {"duration": None, "epochs": epochs, "failures": []}
    has_fixed_mix = scenario.trace or any(event.kind == "mix" for event in scenario.settings.events)
    is_short = not has_fixed_mix and scenario.n_requests < _MIN_SAMPLE_SIZE
    batch = RequestSource(load(scenario, overrides) if is_short else scenario, 0).draw(
        10 * _MIN_SAMPLE_SIZE
    )
    choices, network, rng = (
        Choices(scenario),
        Phase.create_initial(scenario),
        create_random_stream(0, "profile"),
    )
    levels, services = (np.arange(calls) + 0.5) / calls, []
    for name, endpoint in endpoints.items():
        proxylet, route = divmod(scenario.choices.index(name), len(scenario.routes))
        allowed = choices.allowed[batch.classes, proxylet]
        sizes = batch.values["size"][allowed if allowed.any() else slice(None)]
        sizes = rng.permutation(np.quantile(sizes, levels, method="inverted_cdf"))
        client = int((network.default_eeps[:, route] >= 0).argmax())
        eep_index = network.default_eeps.item(client, route)
        eep, type_name = list(scenario.layout.eeps.values())[eep_index], scenario.types[proxylet]
        listed_hardware = scenario.settings.proxylets[type_name].hardware
        is_separate = len(scenario.routes) > 1 or eep.hardware in listed_hardware
        round_trip = 2 * network.table.client_delays.item(eep_index, client)
        hardware = eep.hardware if is_separate else None
        services.append(
            _ProfiledService(name, endpoint, type_name, hardware, eep.speed, round_trip, sizes)
        )
    with scenario.document.locate_errors():
        body_sizes = bodies.prepare(np.concatenate([service.planned_sizes for service in services]))
    for service, sizes in zip(services, body_sizes.reshape(len(services), calls), strict=True):
        service.planned_sizes = sizes
    return services


async def _measure_services(
    client: HttpClient,
    services: list[_ProfiledService],
    bodies: Payloads,
    progress: Callable[[int], None],
) -> None:
    """Call the endpoints round-robin, so that a transient slowdown affects them equally."""
    rng, calls, call_count = (
        create_random_stream(0, "profile bodies"),
        len(services[0].planned_sizes),
        0,
    )
    for call_index in range(-WARM_UP_CALLS, calls):
        draw = rng.random()
        for service in services:
            size = service.planned_sizes.item(call_index)
            body, start = bodies.get_body(size, draw), perf_counter()
            reply = await client.post(service.endpoint, body, DEFAULT_TIMEOUT)
            seconds = perf_counter() - start
            if reply.cause:
                service.failure_causes.append(reply.cause)
                if call_index == -WARM_UP_CALLS or len(service.failure_causes) > calls / 10:
                    location = f"{service.name} at {service.endpoint}"
                    raise RunError(
                        f"cannot measure {location}: {reply.cause}. Nothing was written."
                    )
            elif call_index >= 0:
                service.sizes.append(size)
                service.durations.append(seconds)
                service.reply_bytes += reply.size
            progress(call_count := call_count + 1)
    round_trips: dict[str, float] = {}
    for service in services:
        if (host := str(service.endpoint)) not in round_trips:
            round_trips[host] = await _measure_round_trip(service.endpoint)
        service.round_trip = min(round_trips[host], *service.durations)


async def _measure_round_trip(endpoint: Endpoint) -> float:
    """Return the median TCP handshake time, which a request spends outside any slot."""
    seconds, address = [], (endpoint.host, endpoint.port)
    for _ in range(5):
        start = perf_counter()
        try:
            async with asyncio.timeout(DEFAULT_TIMEOUT):
                _, writer = await asyncio.open_connection(*address)
        except OSError:
            raise RunError(f"{endpoint} no longer accepts connections.") from None
        seconds.append(perf_counter() - start)
        address = writer.get_extra_info("peername")[:2]  # Resolves the host name only once.
        writer.close()
    return float(np.median(seconds))


def _format_properties(
    scenario: Scenario, group: list[_ProfiledService], fit: ExecutionTimeFit
) -> dict[str, Any]:
    """Return a type's measured properties in scenario syntax."""
    proxylet, hardware = group[0].proxylet, group[0].hardware
    work = Catalogue(scenario).mean_work or 1
    # With a space, a line could break between a number and its unit.
    times = [f"{round(seconds / work * 1000, 9):.4g}ms" for seconds in fit.fixed_time.values]
    properties: dict[str, Any] = {"execution_time": {"quantiles": times}}
    if fit.seconds_per_byte:
        properties["processing_rate"] = f"{1e-6 / fit.seconds_per_byte:.4g} MB/s"
    elif hardware or scenario.settings.proxylets[proxylet].processing_rate < math.inf:
        properties["processing_rate"] = _UNLIMITED_RATE  # Overrides an inherited value.
    if sent_bytes := sum(sum(service.sizes) for service in group):
        properties["output_ratio"] = float(
            f"{sum(service.reply_bytes for service in group) / sent_bytes:.4g}"
        )
    return properties


def _format_row(service: _ProfiledService, fit: ExecutionTimeFit) -> list[str]:
    sizes, demands = np.array(service.sizes), service.demands
    scale, count = 1000 / service.speed, len(sizes)
    residuals = demands - fit.seconds_per_byte * sizes
    half_width = compute_half_width(residuals)
    fitted = np.add.outer(
        fit.fixed_time.compute_quantiles((np.arange(200) + 0.5) / 200), fit.seconds_per_byte * sizes
    )
    pairs = np.transpose([np.quantile(times, [0.5, 0.95]) for times in (demands, fitted)])
    return [
        *(service.name, str(count), f"{demands.mean() * scale:.2f} ± {half_width * scale:.2f}"),
        *(f"{value * scale:.2f}" for value in pairs.ravel()),
        f"{1e-6 / fit.seconds_per_byte * service.speed:.3g} MB/s"
        if fit.seconds_per_byte
        else "no limit",
        f"{1 - residuals.var() / demands.var() if fit.seconds_per_byte else 0:z.2f}",
        f"{service.reply_bytes / sizes.sum():.3g}" if sizes.sum() else "",
    ]


def _generate_notes(scenario: Scenario, services: list[_ProfiledService]) -> Iterator[str]:
    yield "Each measured percentile is followed by the fitted model's."
    yield "R² is the share of the variance that size explains. The mean has a 95% interval."
    for service in services:
        if service.failure_causes:
            count, cause = len(service.failure_causes), service.failure_causes[0]
            yield f"{service.name} failed {count} of its calls ({cause}), which are excluded."
    round_trips = {
        (str(service.endpoint), service.configured_round_trip): service.round_trip
        for service in services
    }
    for (host, configured), observed in round_trips.items():
        if abs(observed - configured) > 0.001 + 0.1 * observed:
            yield (
                f"A round trip to {host} takes {observed * 1000:.1f} ms, but "
                f"{configured * 1000:.1f} ms on the scenario's links. "
                "To predict this network, change their `delay`."
            )
    measured = {service.proxylet for service in services}
    if unmeasured := [name for name in scenario.types if name not in measured]:
        yield f"Not measured (no endpoint): {', '.join(unmeasured)}."
