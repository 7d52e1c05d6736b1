"""Builds a scenario's network: reads the topology, and validates every node name."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from alansim.errors import InputError, KeyPath, prefix_error_key
from alansim.rates import RateSchedule
from alansim.readers.topology import MAX_NODES, TopologyLink, find_central_nodes, read_topology
from alansim.readers.topology.network import FIBRE_KM_PER_S, compute_great_circle_km
from alansim.readers.traces import read_rate_trace
from alansim.schema import network as schema
from alansim.schema.conditions import Component, make_link_component
from alansim.schema.network import MAX_EEPS
from learners.parameters import format_suggestion


@dataclass(frozen=True)
class NetworkLayout:
    nodes: dict[str, tuple[float, float] | None]
    """Each node's longitude and latitude, or None."""
    links: dict[Component, TopologyLink]
    rate_traces: dict[Component, RateSchedule]
    clients: tuple[str, ...]
    eeps: dict[str, schema.EepConfig]
    server: str | None
    proxylet_server: str | None
    notes: tuple[str, ...]
    reverse_bandwidths: dict[tuple[str, str], float]
    """The bandwidth of each direction that overrides its link's."""
    link_energy: dict[Component, float]
    """Joules per bit."""


def require_known_name(
    name: str, known_names: Collection[str], description: str, key: KeyPath, hint: str = ""
) -> None:
    """Raise InputError, suggesting the closest of `known_names`, unless `name` is among them."""
    if name not in known_names:
        raise InputError(
            f"there is no {description} '{name}'. {format_suggestion(name, known_names)}{hint}", key
        )


def build_layout(
    network: schema.NetworkConfig, base_directory: Path, version: int
) -> NetworkLayout:
    nodes: dict[str, tuple[float, float] | None] = {}
    links: dict[Component, TopologyLink] = {}
    notes: list[str] = []
    if network.topology:
        with prefix_error_key("topology"):
            topology = read_topology(network.topology, base_directory, version=version)
        nodes, notes = dict(topology.nodes), list(topology.notes)
        links = {make_link_component(*link.ends): link for link in topology.links}
        _check_new_nodes(network, nodes)
    # Sorted, so that `clients: all` does not depend on the order of the links.
    nodes |= dict.fromkeys(sorted({end for link in network.links for end in link.ends} - {*nodes}))
    rate_traces = _add_links(network.links, nodes, links, base_directory, notes)
    if not nodes:  # With no links, the clients or EEPs define the nodes.
        nodes = dict.fromkeys(network.clients or network.eeps)
    if len(nodes) > MAX_NODES:
        raise InputError(
            f"a network must have <= {MAX_NODES:,} nodes, got {len(nodes):,}.", ("links",)
        )

    clients = network.clients or list(nodes)
    seen: set[str] = set()
    for i, client in enumerate(clients):
        require_known_name(client, nodes, "node", ("clients", i))
        if client in seen:
            raise InputError(f"'{client}' is listed twice.", ("clients", i))
        seen.add(client)
    for key in ("server", "proxylet_server"):
        if name := getattr(network, key):
            require_known_name(name, nodes, "node", (key,))
    eeps = _resolve_eeps(network.eeps, nodes, links)
    servers = network.server, network.proxylet_server
    reverse = {
        (link.ends[1], link.ends[0]): link.reverse_bandwidth
        for link in network.links
        if link.reverse_bandwidth
    }
    energy = {make_link_component(*link.ends): link.energy for link in network.links if link.energy}
    return NetworkLayout(
        nodes, links, rate_traces, tuple(clients), eeps, *servers, tuple(notes), reverse, energy
    )


def _check_new_nodes(network: schema.NetworkConfig, known_names: Collection[str]) -> None:
    """Reject a node that is not in the topology, has one link and has no role, as misspelt."""
    degrees = Counter(end for link in network.links for end in link.ends)
    nodes_with_roles = {
        *(network.clients or ()),
        *network.eeps,
        network.server,
        network.proxylet_server,
    }
    for i, link in enumerate(network.links):
        for end in link.ends:
            if degrees[end] == 1 and end not in nodes_with_roles:
                require_known_name(end, known_names, "node", ("links", i, "ends"))


def _add_links(
    link_configs: list[schema.LinkConfig],
    nodes: dict[str, tuple[float, float] | None],
    links: dict[Component, TopologyLink],
    base_directory: Path,
    notes: list[str],
) -> dict[Component, RateSchedule]:
    """Add `link_configs` to `links`. An existing link changes only in the keys that are set."""
    rate_traces = {}
    seen: set[Component] = set()
    for i, link in enumerate(link_configs):
        source, target = link.ends
        if (component := make_link_component(source, target)) in seen:
            message = (
                f"{source} and {target} are already joined. Keep one link, with their total rate."
            )
            raise InputError(message, ("links", i, "ends"))
        seen.add(component)
        overrides = {"delay": link.delay, "bandwidth": link.bandwidth, "loss": link.loss}
        if link.bandwidth_trace:
            with prefix_error_key("links", i, "bandwidth_trace"):
                rate_traces[component], (summary, *details) = read_rate_trace(
                    link.bandwidth_trace, base_directory
                )
            notes += [f"{source} – {target} follows {summary}", *details]
            overrides["bandwidth"] = rate_traces[component].mean
        source_coordinates, target_coordinates = nodes[source], nodes[target]
        delay = (
            compute_great_circle_km(source_coordinates, target_coordinates) / FIBRE_KM_PER_S
            if source_coordinates and target_coordinates
            else 0.0
        )
        base = links.get(component) or TopologyLink((source, target), delay)
        overrides = {key: value for key, value in overrides.items() if value is not None}
        links[component] = replace(base, **overrides)  # type: ignore[arg-type]
    return rate_traces


def _resolve_eeps(
    eeps: dict[str, schema.EepConfig],
    nodes: dict[str, tuple[float, float] | None],
    links: dict[Component, TopologyLink],
) -> dict[str, schema.EepConfig]:
    if isinstance(rule := eeps.get("most_central"), schema.CentralEepConfig):
        if rule.most_central > (max_count := min(len(nodes), MAX_EEPS)):
            raise InputError(
                f"must be <= {max_count}, got {rule.most_central}.", ("eeps", "most_central")
            )
        return dict.fromkeys(
            find_central_nodes(nodes, tuple(links.values()), rule.most_central), rule
        )
    for name in eeps:
        require_known_name(name, nodes, "node", ("eeps", name))
    return eeps
