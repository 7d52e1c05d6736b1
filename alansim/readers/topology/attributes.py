"""Resolves node names and coordinates, and link quantities, from a source's attributes."""

import contextlib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from alansim.errors import InputError
from alansim.readers.headings import normalize_name, split_unit
from alansim.readers.topology.graph import Edge, Node, TopologyGraph
from alansim.schema import units
from alansim.schema.topology import Attribute
from learners.parameters import format_suggestion

_DEFAULT_ATTRIBUTE_NAMES = {
    "delay": "delay latency propagationdelay",
    "bandwidth": "linkspeedraw bandwidth bw capacity speed rate datarate linkrate",
    "loss": "loss packetloss lossrate",
}
DIMENSIONS = {"delay": units.TIME, "bandwidth": units.BANDWIDTH, "loss": units.SHARE}
DISPLAY_UNITS = {"delay": "ms", "bandwidth": "Mbit/s", "loss": "%"}


def list_attribute_names(items: Iterable[Node | Edge]) -> list[str]:
    return list({name: 0 for item in items for name in item.attributes if name is not None})


def _get_text(item: Node | Edge, attribute: str | None) -> str:
    """Return the attribute's value as text, or "" if it is missing or NaN."""
    text = str(item.attributes.get(attribute or "")).strip()
    return "" if text.lower() in ("nan", "none") else text


def _find_attribute(
    available: list[str], candidates: Sequence[str], required_by: str = ""
) -> str | None:
    """Return the name in `available` that matches the earliest of `candidates`.

    If there is none, return None, or raise InputError at `attributes.<required_by>` if that is set.
    """
    matches = (
        name
        for stem in map(normalize_name, candidates)
        for name in available
        if normalize_name(name) == stem
    )
    match = next(matches, None)
    if required_by and not match:
        message = (
            f"attribute {candidates[0]!r} not found. {format_suggestion(candidates[0], available)}"
        )
        raise InputError(message, ("attributes", required_by))
    return match


def assign_node_names(graph: TopologyGraph, name_attribute: str | None) -> None:
    """Set each node's `name`. Every node with a duplicate label gets its id as a suffix."""
    available = list_attribute_names(graph.nodes.values())
    candidates = [name_attribute] if name_attribute else ["label", "name"]
    attribute = None
    if name_attribute != "id":
        attribute = _find_attribute(available, candidates, "name" if name_attribute else "")
    for node_id, node in graph.nodes.items():
        label = node.attributes.get(attribute or "")
        text = unicodedata.normalize("NFC", str("" if label is None else label))
        node.name = " ".join(text.split()) or node_id
    name_counts = Counter(node.name for node in graph.nodes.values())
    duplicates = {
        node_id: node for node_id, node in graph.nodes.items() if name_counts[node.name] > 1
    }
    for node_id, node in duplicates.items():
        while node.name in name_counts:
            node.name += f"-{node_id}"
        name_counts[node.name] = 1
    new_names = [node.name for node in duplicates.values()]
    graph.add_note("nodes with a duplicate label, suffixed with their id", new_names)


def assign_node_coordinates(graph: TopologyGraph) -> None:
    available = list_attribute_names(graph.nodes.values())
    longitude_attribute = _find_attribute(available, ("longitude", "lon", "lng", "long"))
    latitude_attribute = _find_attribute(available, ("latitude", "lat"))

    def parse_degrees(node: Node, attribute: str | None, limit: int) -> float | None:
        with contextlib.suppress(ValueError):
            if not (text := _get_text(node, attribute)) or abs(float(text)) <= limit:
                return float(text) if text else None
        message = (
            f"{attribute} of node {node.name} must be in [-{limit}, {limit}] degrees, got {text!r}."
        )
        raise InputError(message, (), graph.file, node.line_number)

    for node in graph.nodes.values():
        longitude = parse_degrees(node, longitude_attribute, 180)
        latitude = parse_degrees(node, latitude_attribute, 90)
        node.coordinates = None if longitude is None or latitude is None else (longitude, latitude)


def resolve_link_attribute(
    graph: TopologyGraph, quantity: str, config: Attribute
) -> tuple[str | None, str | None]:
    """Return the name and unit of the edge attribute for `quantity`, a key of `DIMENSIONS`."""
    available, dimension = list_attribute_names(graph.edges), DIMENSIONS[quantity]
    names_by_stem = {
        normalize_name(split_unit(name, dimension)[0]): name for name in reversed(available)
    }
    format_attribute = graph.format_attributes.get(quantity, "?")
    candidates = [normalize_name(format_attribute), *_DEFAULT_ATTRIBUTE_NAMES[quantity].split()]
    name = next((names_by_stem[stem] for stem in candidates if stem in names_by_stem), None)
    name = _find_attribute(available, [config.attribute], quantity) if config.attribute else name
    implicit_unit = graph.implicit_units.get(normalize_name(name or ""))
    return name, config.unit or split_unit(name or "", dimension)[1] or implicit_unit


def parse_edge_values(
    graph: TopologyGraph, quantity: str, attribute: str | None, unit: str | None
) -> None:
    """Set `quantity` on each edge that has `attribute`. `unit` applies to unitless numbers."""
    dimension = DIMENSIONS[quantity]
    for edge in graph.edges:
        try:
            if is_unitless_number(text := _get_text(edge, attribute)):
                # A unitless loss of 1 is ambiguous: it more likely means 1% than 100%.
                if not unit and (dimension.unit or float(text) >= 1):
                    example = f"`attributes: {{{quantity}: {{unit: '{DISPLAY_UNITS[quantity]}'}}}}`"
                    hint = f"Set one on the topology, such as {example}. {graph.unit_hint}".rstrip()
                    raise ValueError(f"'{text}' has no unit. {hint}")
                text = (
                    f"{float(text) * dimension.get_scale_factor(unit or 1):.15g} {dimension.unit}"
                )
            unlimited = quantity == "bandwidth" and text.lower().lstrip("+") in ("inf", "infinity")
            if text:
                value = math.inf if unlimited else dimension.parse(text)
                edge.values[quantity] = value, f"from {attribute}"
            if text and not value and quantity == "bandwidth":
                raise ValueError(f"bandwidth must be > 0, got {text!r}.")
        except ValueError as error:
            raise graph.make_edge_error(
                edge, f"has an invalid {attribute}: {error}", ("attributes", quantity)
            ) from None


def is_unitless_number(value: Any) -> bool:
    """Return True if `value` is a nonzero number with no unit."""
    return bool(
        re.fullmatch(r"\s*[-+]?(?=[.0]*[1-9])(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", str(value))
    )
