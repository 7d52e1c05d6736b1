"""Reads the topologies that are bundled with the topohub package."""

import json
from pathlib import Path

import topohub

from alansim.errors import InputError
from alansim.readers.topology.graph import Edge, Node, TopologyGraph, check_size
from learners.parameters import format_suggestion

_ERROR_KEY = ("topohub",)
_ZOO_NODE_COUNTS = {"Basnet": 7, "HiberniaIreland": 8, "Nordu1989": 7, "Renam": 5}
"""Original node counts of the Zoo topologies whose highest ids topohub omits, leaving no gap."""


def read_topohub(name: str) -> TopologyGraph:
    qualified_name, path = _find_topology(name)
    # `topohub.get` leaks the file handle and decodes with the locale's encoding.
    data = json.loads(path.read_bytes())
    check_size(len(data["nodes"]), len(data["edges"]), _ERROR_KEY)
    # Gabriel graphs have Cartesian coordinates in km. Some SNDlib topologies have integer pixel
    # coordinates, which topohub treats as degrees, so their link lengths are invalid.
    is_cartesian = qualified_name.startswith("gabriel/")
    has_integer_positions = all(value % 1 == 0 for node in data["nodes"] for value in node["pos"])
    has_pixel_positions = qualified_name.startswith("sndlib/") and has_integer_positions
    axes = () if is_cartesian or has_pixel_positions else ("longitude", "latitude")
    nodes = {
        str(node["id"]): Node(dict(zip(axes, node["pos"], strict=False), name=node.get("name")))
        for node in data["nodes"]
    }
    edges = [
        Edge(
            str(edge["source"]),
            str(edge["target"]),
            length_km=None if has_pixel_positions else edge["dist"],
        )
        for edge in data["edges"]
    ]
    notes = []
    if qualified_name.startswith("topozoo/"):  # Zoo ids start at 0, and topohub preserves them.
        original_count = _ZOO_NODE_COUNTS.get(path.stem, max(map(int, nodes)) + 1)
        if missing_count := original_count - len(nodes):
            reason = "topohub drops those with no coordinates, and their links"
            notes = [f"this copy lacks at least {missing_count} of the Zoo's nodes: {reason}"]
    return TopologyGraph(qualified_name, nodes, edges, notes=notes)


def _find_topology(name: str) -> tuple[str, Path]:
    """Return the `GROUP/NAME` and the path for `name`, which may omit the group."""
    root = Path(topohub.__file__).parent / "data"
    paths = {path.relative_to(root).as_posix()[:-5]: path for path in sorted(root.rglob("*.json"))}
    query = name.casefold()
    matches = [key for key in paths if query in (key.casefold(), key.casefold().partition("/")[2])]
    if len(matches) == 1:
        return matches[0], paths[matches[0]]
    if matches:
        message = f"topohub name {name!r} is ambiguous. Use {' or '.join(matches)}."
        raise InputError(message, _ERROR_KEY)
    raise InputError(f"unknown topohub name {name!r}. {format_suggestion(name, paths)}", _ERROR_KEY)
