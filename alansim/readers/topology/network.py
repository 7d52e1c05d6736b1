"""Converts a parsed source graph into the nodes and links of a simulation."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

lazy import networkx as nx

from alansim.errors import InputError
from alansim.readers import headings
from alansim.readers.topology import attributes, speed_labels
from alansim.readers.topology.graph import Coordinates, TopologyGraph
from alansim.readers.topology.topohub_reader import read_topohub
from alansim.schema import units
from alansim.schema.topology import Attribute, Defaults, TopologySpec
lazy from alansim.readers.topology.file_formats import read_file
lazy from alansim.readers.topology.generators import generate_graph

EARTH_RADIUS_KM = 6371.0
FIBRE_KM_PER_S = 200_000.0
_DEFAULT_ORIGIN = "by default"
_UNIT_EXAMPLES = {
    "delay": "s or ms",
    "bandwidth": "Mbit/s",
    "loss": "%, as in Mininet, or 1 for fractions",
}


@dataclass(frozen=True)
class TopologyLink:
    """A symmetric link. `delay` is in seconds, and `bandwidth` in bit/s (inf if unlimited)."""

    ends: tuple[str, str]
    delay: float
    bandwidth: float = math.inf
    loss: float = 0.0


@dataclass(frozen=True)
class Topology:
    nodes: dict[str, Coordinates | None]
    """Coordinates by node name, or None if unknown."""
    links: tuple[TopologyLink, ...]
    """At most one per node pair."""
    notes: tuple[str, ...] = ()
    """Diagnostics: the origin of each quantity, and the input that was ignored."""
    junctions: frozenset[str] = frozenset()
    """The Topology Zoo's `hyperedge` nodes, which join links and are not sites."""
    applied_defaults: frozenset[str] = frozenset()
    """The keys of `defaults` that were applied to at least one link."""
    largest_component: frozenset[str] = frozenset()
    """The nodes of the largest connected component."""


def read_topology(
    spec: TopologySpec, base_directory: Path, require_units: bool = False, version: int = 2
) -> Topology:
    """Read or generate a topology.

    Args:
        spec: The scenario's `network.topology` section.
        base_directory: The directory that a relative `spec.file` is resolved against.
        require_units: If True, unitless values raise one InputError that lists `init`'s options.
        version: The scenario format version. Version 1 has default units for YAFS files.
    """
    if spec.generator:
        graph = generate_graph(spec.generator, spec.parameters, spec.seed)
    elif spec.topohub:
        graph = read_topohub(spec.topohub)
    else:
        graph = read_file(base_directory / os.path.expanduser(str(spec.file)))  # noqa: PTH111
    if not graph.nodes:
        raise InputError("a topology must have >= 1 node, got 0.", ("file",), graph.file)
    if version == 1 and graph.format_attributes:  # Stored runs depend on these defaults.
        graph.implicit_units |= {"pr": "ms", "bw": "Mbit/s"}
        note = "under `version: 1`, PR defaults to ms and BW to Mbit/s."
        graph.notes.append(f"{note} {graph.unit_hint}")
    self_loops = [edge.source for edge in graph.edges if edge.source == edge.target]
    graph.add_note("self-loops, ignored", self_loops)
    graph.edges = [edge for edge in graph.edges if edge.source != edge.target]
    attributes.assign_node_names(graph, spec.attributes.name)
    attributes.assign_node_coordinates(graph)
    unused_attribute_notes = _parse_link_attributes(graph, spec, require_units)
    _apply_defaults(graph, spec.defaults)
    quantities = attributes.DIMENSIONS
    links = []
    for edge in graph.edges:
        values = (edge.values[quantity][0] for quantity in quantities)
        links.append(link := TopologyLink(graph.get_endpoint_names(edge), *values))
        if edge.bidirectional:
            links.append(replace(link, ends=link.ends[::-1]))
    links = _merge_links_by_node_pair(links, graph)
    nodes = {node.name: node.coordinates for node in graph.nodes.values()}
    largest_component = _find_largest_component(nodes, links)
    graph.add_note("nodes outside the largest component", list(nodes.keys() - largest_component))
    summary = f"{graph.title}: {len(nodes):,} nodes, {len(links):,} links"
    junctions = frozenset(
        node.name for node in graph.nodes.values() if node.attributes.get("hyperedge") in (1, "1")
    )
    applied_defaults = frozenset(
        quantity
        for edge in graph.edges
        for quantity in quantities
        if edge.values[quantity][1] == _DEFAULT_ORIGIN
    )
    notes = summary, *graph.notes, *unused_attribute_notes
    return Topology(nodes, tuple(links), notes, junctions, applied_defaults, largest_component)


def _parse_link_attributes(
    graph: TopologyGraph, spec: TopologySpec, require_units: bool
) -> list[str]:
    """Set each edge's explicit values. Return a note that lists any unused attributes."""
    used_names: set[str | None] = {"id", "key", "networkx_key"}
    ambiguities = []
    for quantity, examples in _UNIT_EXAMPLES.items():
        config = getattr(spec.attributes, quantity) or Attribute()
        name, unit = attributes.resolve_link_attribute(graph, quantity, config)
        used_names.add(name)
        raw_values = (edge.attributes.get(name or "") for edge in graph.edges)
        unitless_values = filter(attributes.is_unitless_number, raw_values)
        if require_units and not unit and (number := next(unitless_values, None)):
            subject = f"{name} ({number})"
            ambiguities.append(
                headings.format_unit_ambiguity(subject, f"--link-{quantity}", name, examples)
            )
            continue
        attributes.parse_edge_values(graph, quantity, name, unit)
    used_names |= speed_labels.read_speed_labels(graph, spec.defaults.bandwidth)
    available = attributes.list_attribute_names(graph.edges)
    unused_names = ", ".join([name[:40] for name in available if name not in used_names][:20])
    usage = "`attributes: {delay: {attribute: NAME, unit: ms}}`, or likewise `bandwidth` or `loss`"
    if require_units:
        usage = "--link-delay NAME:ms, --link-bandwidth NAME:Mbit/s or --link-loss NAME:%"
    note = f"link attributes not used: {unused_names}. To use one, set {usage}"
    notes = [note] if unused_names else []
    hints = [graph.unit_hint] if graph.unit_hint else []
    headings.raise_ambiguities(ambiguities and ambiguities + hints + notes, graph.file)
    return notes


def _apply_defaults(graph: TopologyGraph, defaults: Defaults) -> None:
    """Set each edge's missing values, and add a note on the origins and range of each quantity."""
    bandwidths = [edge.values["bandwidth"] for edge in graph.edges if "bandwidth" in edge.values]
    fallbacks = {key: (value, _DEFAULT_ORIGIN) for key, value in defaults if value is not None}
    # An unlimited fallback would make a link with no bandwidth faster than every link with one.
    label_origins = speed_labels.LABEL_ORIGIN, speed_labels.RANGE_ORIGIN
    if all(origin in label_origins for _, origin in bandwidths):
        min_bandwidth = min(bandwidths)[0] if bandwidths else math.inf
        rule = "at the lowest labelled bandwidth" if bandwidths else "unlimited"
        origin = f"{rule}, as `defaults.bandwidth` is unset"
        fallbacks.setdefault("bandwidth", (min_bandwidth, origin))
    for edge in graph.edges:
        source, target = graph.nodes[edge.source], graph.nodes[edge.target]
        if edge.length_km is None and source.coordinates and target.coordinates:
            edge.length_km = compute_great_circle_km(source.coordinates, target.coordinates)
        if edge.length_km is not None:
            origin = f"from distance at {FIBRE_KM_PER_S:,.0f} km/s"
            edge.values.setdefault("delay", (edge.length_km / FIBRE_KM_PER_S, origin))
        edge.values = fallbacks | edge.values
        unlocated_node = target if source.coordinates else source
        for quantity, detail, example in (
            ("delay", f"and {unlocated_node.name} has no coordinates", "5 ms"),
            ("bandwidth", "though other links have one", "1 Gbit/s"),
        ):
            if quantity not in edge.values:
                hint = f"Set a default, such as `defaults: {{{quantity}: {example}}}`."
                message = f"has no {quantity}, {detail}. {hint}"
                raise graph.make_edge_error(edge, message, ("defaults", quantity))
    for quantity, unit in attributes.DISPLAY_UNITS.items() if graph.edges else ():
        values, origins = zip(*(edge.values[quantity] for edge in graph.edges), strict=True)
        counts = ", ".join(f"{count:,} {origin}" for origin, count in Counter(origins).items())
        scale = attributes.DIMENSIONS[quantity].get_scale_factor(unit)
        minimum, maximum = min(values) / scale, max(values) / scale
        value_range = f"; {units.format_range(minimum, maximum)} {unit}" * (minimum < math.inf)
        graph.notes += [f"{quantity}: {counts}{value_range}"] * (quantity != "loss" or maximum > 0)


def _find_largest_component(nodes: Iterable[str], links: Iterable[TopologyLink]) -> frozenset[str]:
    graph = nx.empty_graph(nodes)
    graph.add_edges_from(link.ends for link in links)
    return frozenset(max(nx.connected_components(graph), key=len))


def compute_great_circle_km(a: Coordinates, b: Coordinates) -> float:
    (lon_a, lat_a), (lon_b, lat_b) = map(math.radians, a), map(math.radians, b)
    longitude_term = math.cos(lat_a) * math.cos(lat_b) * math.sin((lon_b - lon_a) / 2) ** 2
    haversine = math.sin((lat_b - lat_a) / 2) ** 2 + longitude_term
    return 2 * EARTH_RADIUS_KM * math.asin(min(1.0, math.sqrt(haversine)))


def _merge_links_by_node_pair(
    links: list[TopologyLink], graph: TopologyGraph
) -> list[TopologyLink]:
    """Merge parallel links, then merge opposite directions by taking the worse of each value."""
    groups: dict[object, list[TopologyLink]] = defaultdict(list)
    for link in links:
        groups[link.ends if graph.directed else frozenset(link.ends)].append(link)
    parallel_pairs = [" – ".join(group[0].ends) for group in groups.values() if len(group) > 1]
    graph.add_note("node pairs with parallel links, merged into one link each", parallel_pairs)
    links_by_pair: dict[frozenset[str], TopologyLink] = {}
    asymmetric_pairs = []
    for link in map(_merge_parallel_links, groups.values()):
        existing = links_by_pair.setdefault(frozenset(link.ends), link)
        if replace(link, ends=existing.ends) != existing:
            asymmetric_pairs.append(" – ".join(existing.ends))
            links_by_pair[frozenset(link.ends)] = TopologyLink(
                existing.ends,
                max(link.delay, existing.delay),
                min(link.bandwidth, existing.bandwidth),
                max(link.loss, existing.loss),
            )
    if graph.directed:
        graph.notes.append("the graph is directed, and every link is treated as bidirectional")
    graph.add_note("asymmetric links, set to the worse of each value", asymmetric_pairs)
    return list(links_by_pair.values())


def _merge_parallel_links(links: list[TopologyLink]) -> TopologyLink:
    """Sum the bandwidths of the minimum-delay links, which are the only ones that routes use."""
    min_delay = min(link.delay for link in links)
    active_links = [link for link in links if link.delay == min_delay]
    total_bandwidth = sum(link.bandwidth for link in active_links)
    if len(active_links) == 1 or total_bandwidth == math.inf:
        return max(active_links, key=lambda link: link.bandwidth)
    mean_loss = sum(link.loss * link.bandwidth for link in active_links) / total_bandwidth
    return TopologyLink(active_links[0].ends, min_delay, total_bandwidth, mean_loss)
