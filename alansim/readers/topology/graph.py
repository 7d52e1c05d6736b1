"""The mutable intermediate representation that every topology source is parsed into."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from alansim.errors import InputError, KeyPath

MAX_NODES = 10_000
MAX_LINKS = 200_000

Coordinates = tuple[float, float]
"""Longitude and latitude, in degrees."""


@dataclass
class Node:
    attributes: dict[str, Any]
    line_number: int | None = None
    name: str = ""
    coordinates: Coordinates | None = None


@dataclass
class Edge:
    source: str
    target: str
    attributes: dict[str, Any] = field(default_factory=dict)
    line_number: int | None = None
    length_km: float | None = None
    values: dict[str, tuple[float, str]] = field(default_factory=dict)
    """A (value, origin) pair for each resolved quantity: `delay`, `bandwidth` or `loss`."""
    bidirectional: bool = False
    """True for an undirected edge of a directed graph."""


@dataclass
class TopologyGraph:
    title: str
    nodes: dict[str, Node]
    """Keyed by the node id in the source."""
    edges: list[Edge]
    directed: bool = False
    file: Path | None = None
    notes: list[str] = field(default_factory=list)
    format_attributes: dict[str, str] = field(default_factory=dict)
    """The attribute names that the file format defines, by quantity (`delay` or `bandwidth`)."""
    implicit_units: dict[str, str] = field(default_factory=lambda: {"linkspeedraw": "bit/s"})
    """The default units of attributes, keyed by lowercase name."""
    unit_hint: str = ""
    """Appended to the error for a value that has no unit."""

    def get_endpoint_names(self, edge: Edge) -> tuple[str, str]:
        return self.nodes[edge.source].name, self.nodes[edge.target].name

    def add_note(self, description: str, names: list[str]) -> None:
        """Record the count of `names` and the first six, unless `names` is empty."""
        if names:
            self.notes.append(f"{description}: {len(names):,} ({', '.join(sorted(names)[:6])})")

    def make_edge_error(self, edge: Edge, message: str, key: KeyPath) -> InputError:
        link_name = " – ".join(self.get_endpoint_names(edge))
        return InputError(f"the link {link_name} {message}", key, self.file, edge.line_number)


def check_size(node_count: float, link_count: float, key: KeyPath) -> None:
    """Raise InputError at `key` if a count exceeds `MAX_NODES` or `MAX_LINKS`."""
    for count, limit, noun in (node_count, MAX_NODES, "nodes"), (link_count, MAX_LINKS, "links"):
        if count > limit:
            raise InputError(f"a topology must have <= {limit:,} {noun}, got {count:,.0f}.", key)
