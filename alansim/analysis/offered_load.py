"""The load that a scenario offers to each EEP and link, before events and cold starts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alansim.model.choices import Choices
from alansim.model.numbers import EPSILON
from alansim.model.services import Catalogue
from alansim.network.paths import NetworkPath, RoutingTable, RoutingTables
from alansim.network.phase import Phase, Router
from alansim.scenario.scenario import Scenario
from alansim.schema.conditions import Conditions
from alansim.workload.arrivals import compute_mean_rate, compute_peak_rate
from alansim.workload.class_statistics import compute_class_means
from learners.arrays import Floats, Indices

HopEndpoints = tuple[str, str]

_MAX_WAIT_PROBABILITY = 0.05
"""The largest fraction of requests that may wait for queueing to count as negligible."""


class OfferedLoad(NamedTuple):
    """The load offered to an EEP or a hop at the mean arrival rate."""

    rate: float
    """Requests per second for an EEP, or the maximum bit/s for a hop."""
    min_utilisation: float
    """Offered work ÷ capacity, if every request used the type with the lowest demand."""
    max_utilisation: float
    """Offered work ÷ capacity, if every request used the type with the highest demand."""


@dataclass(frozen=True)
class RouteLoad:
    """The loads if every request used one route. EEPs and hops with no traffic are omitted."""

    eeps: dict[str, OfferedLoad]
    hops: dict[HopEndpoints, OfferedLoad]
    paths: list[NetworkPath]
    """The path from each client's EEP to the client. A dynamic rule uses the nearest EEP."""


def compute_offered_load(scenario: Scenario) -> Iterator[tuple[str, RouteLoad]]:
    """Yield the name and the loads of each route in `scenario`."""
    catalogue = Catalogue(scenario)
    phase = Phase(Router(catalogue, RoutingTables(scenario)), Conditions())
    demands, output_ratios = _compute_hardware_ranges(catalogue)
    shares, sizes = _compute_client_means(scenario)
    for route, name in enumerate(scenario.routes):
        with np.errstate(invalid="ignore"):  # The rate is infinite if all trace times are equal.
            eep_shares = phase.router.rules[route].compute_shares(phase.table) * shares
            rates = np.where(eep_shares > 0, eep_shares * compute_mean_rate(scenario), 0)
            eeps, hops = _compute_loads(phase, rates, sizes, demands, output_ratios)
        pairs = [
            (eep, client)
            for client, eep in enumerate(phase.default_eeps[:, route].tolist())
            if eep >= 0
        ]
        paths = [path for pair in pairs if (path := phase.table.get_path_to_client(*pair))]
        yield name, RouteLoad(eeps, hops, paths)


def has_negligible_queueing(scenario: Scenario) -> bool:
    """Return True only if no fixed choice causes significant queueing or cold starts."""
    settings, layout, arrivals = (
        scenario.settings,
        scenario.layout,
        scenario.settings.workload.arrivals,
    )
    dynamic_settings = (
        settings.events,
        settings.failures,
        settings.processes,
        settings.workload.mobility,
    )
    has_uncached_eep = any(eep.cache == 0 for eep in layout.eeps.values())
    if (
        not arrivals
        or any(dynamic_settings)
        or layout.rate_traces
        or has_uncached_eep
        or Catalogue(scenario).has_instances
    ):
        return False
    peak_factor = compute_peak_rate(scenario)[0] / compute_mean_rate(scenario)
    for _, route in compute_offered_load(scenario):
        loads = [(load, layout.eeps[name].slots) for name, load in route.eeps.items()]
        for load, slots in (*loads, *((load, 1) for load in route.hops.values())):
            utilisation = load.max_utilisation * peak_factor
            blocking_probability = (
                compute_erlang_b(utilisation * slots, slots) if utilisation < 1 else 1.0
            )
            # Erlang C: the wait probability is the blocking probability ÷ this denominator.
            denominator = 1 - utilisation * (1 - blocking_probability)
            if blocking_probability > _MAX_WAIT_PROBABILITY * denominator:
                return False
    return True


def compute_erlang_b(load: float, servers: int) -> float:
    """Return the Erlang B blocking probability for `load` erlangs on `servers` servers."""
    probability = 1.0
    for server_count in range(1, servers + 1):
        if (probability := load * probability / (server_count + load * probability)) < EPSILON:
            break
    return probability


def _compute_loads(
    phase: Phase, rates: Floats, sizes: Floats, demands: Floats, output_ratios: Floats
) -> tuple[dict[str, OfferedLoad], dict[HopEndpoints, OfferedLoad]]:
    """Return the EEP loads and hop loads. `rates` is EEPs × clients, and `sizes` is by client."""
    table, scenario = phase.table, phase.catalogue.scenario
    graph, server = table.graph, scenario.content_server
    clients, hop_flows = np.array(graph.clients), np.zeros((len(graph.hops), 2))
    eeps = {}
    for index, (name, eep_config) in enumerate(scenario.layout.eeps.items()):
        if not (request_rate := float(rates[index].sum())):
            continue
        hardware, flows = phase.catalogue.hardware[index], rates[index] * sizes
        for outbound_hops, inbound_hops, flow in _traverse_paths(table, index, clients, flows):
            np.add.at(hop_flows, outbound_hops, flow * output_ratios[hardware])
            np.add.at(hop_flows, inbound_hops, flow * scenario.has_uploads)
        slot_demand = request_rate * demands[hardware] / eep_config.speed
        if server and (server_path := table.get_path_from_server(index, server)):
            content_flow = flows.sum(keepdims=True)
            slot_demand += request_rate * 2 * server_path.delay + sum(
                content_flow / hop.rate for hop in server_path.hops
            )
            for _, inbound_hops, flow in _traverse_paths(
                table, index, np.array([graph.index[server]]), content_flow
            ):
                hop_flows[inbound_hops] += flow
        eeps[name] = OfferedLoad(request_rate, *(slot_demand / eep_config.slots).tolist())
    hops = {
        ends: OfferedLoad(8 * flow[1], *(flow / graph.hops[ends].rate).tolist())
        for ends, flow in zip(graph.ordered_hops, hop_flows, strict=True)
        if flow[1] > 0
    }
    return eeps, hops


def _traverse_paths(
    table: RoutingTable, eep: int, nodes: Indices, flows: Floats
) -> Iterator[tuple[Indices, Indices, Floats]]:
    """Step from all `nodes` toward `eep`, yielding outbound hops, inbound hops and flows."""
    predecessors, get_hop_indices = (
        table.paths.get_tree(eep)[1].astype(np.intp),
        table.graph.get_hop_indices,
    )
    while (is_active := (predecessors[nodes] >= 0) & (flows > 0)).any():
        nodes, flows = nodes[is_active], flows[is_active]
        yield (
            get_hop_indices(predecessors[nodes], nodes),
            get_hop_indices(nodes, predecessors[nodes]),
            flows[:, None],
        )
        nodes = predecessors[nodes]


def _compute_hardware_ranges(catalogue: Catalogue) -> tuple[Floats, Floats]:
    """Return the ranges of mean demand and of output ratio, each as hardware kinds × 2.

    Each class contributes the minimum and the maximum over the types that can serve it.
    """
    shares, sizes = compute_class_means(catalogue.scenario)
    allowed, services = (
        Choices(catalogue.scenario).allowed,
        catalogue.service_indices_by_hardware[:, None, :],
    )

    def compute_range(values: Floats, weights: Floats) -> Floats:
        allowed_values = np.where(allowed, values, np.nan)
        return np.stack(
            [np.nanmin(allowed_values, 2) @ weights, np.nanmax(allowed_values, 2) @ weights], axis=1
        )

    demands = catalogue.compute_mean_demand(
        services, catalogue.class_mean_work[:, None], sizes[:, None]
    )
    byte_shares = shares * sizes / max(float(shares @ sizes), EPSILON)
    return compute_range(demands, shares), compute_range(
        catalogue["output_ratio"][services], byte_shares
    )


def _compute_client_means(scenario: Scenario) -> tuple[Floats, Floats]:
    """Return each client's share of the requests, and its mean request size."""
    client_count, trace = len(scenario.layout.clients), scenario.trace
    mean_sizes = np.full(client_count, np.dot(*compute_class_means(scenario)))
    if not trace or trace.clients is None:
        return np.full(client_count, 1 / client_count), mean_sizes
    counts = np.bincount(trace.clients, minlength=client_count)
    if "size" in trace.fields:
        mean_sizes = np.bincount(
            trace.clients, np.nan_to_num(trace.fields["size"]), client_count
        ) / counts.clip(1)
    return counts / counts.sum(), mean_sizes
