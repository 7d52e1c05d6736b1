"""Parses topology files with networkx. XML and GML elements keep their line numbers."""

import io
import json
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

import networkx as nx

from alansim.errors import InputError
from alansim.readers.topology.graph import Edge, Node, TopologyGraph, check_size

MAX_FILE_BYTES = 64_000_000
_ERROR_KEY = ("file",)
_GML_TOKEN = re.compile(
    r'"[^"]*"|#[^\n]*|\n'
    r"|\b(?P<block>graph|node|edge)\s*\["
    r"|(?P<flag>\b(?:multigraph|key)\s+\d+\b)"
    r"|(?P<number>(?<!\S)[-+]?(?:\d+[eE][-+]?\d+|NaN\b|Inf\b))"
)
_FORMATS_HINT = "Supported formats: GraphML, GML, GEXF, node-link JSON and YAFS's JSON."
_ARCHIVE_SIGNATURES = {
    "zip": rb"PK\x03\x04",
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh",
    "xz": rb"\xfd7zXZ",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "7z": rb"7z\xbc\xaf",
    "tar": rb"(?s).{257}ustar(?:\x00|  \x00)",
}
_YAFS_UNIT_HINT = (
    "YAFS computes a link's latency as bytes / (BW * 10^6) + PR, in an unspecified time unit: "
    "PR in s implies BW in MB/s, and PR in ms implies BW in GB/s."
)
_IS_DIRECTED = dict.fromkeys(("true", "1", "directed"), True)
_IS_DIRECTED |= dict.fromkeys(("false", "0", "undirected"), False)
"""By the value of a GraphML edge's `directed` attribute or a GEXF edge's `type` attribute."""
# networkx raises any of these for a malformed file.
_PARSE_ERRORS = (
    nx.NetworkXError,
    expat.ExpatError,
    SyntaxError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RuntimeError,
)


def read_file(path: Path) -> TopologyGraph:
    """Parse `path`, detecting its format from its content."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        hint = "Use a path relative to the scenario, or a name such as {topohub: sndlib/geant}."
        cause = getattr(error, "strerror", error)
        raise InputError(f"cannot read {path}: {cause}. {hint}", _ERROR_KEY) from None
    if len(content) > MAX_FILE_BYTES:
        message = f"the file exceeds the size limit of {MAX_FILE_BYTES // 10**6} MB."
        raise InputError(message, _ERROR_KEY, path)
    if not content.strip():
        raise InputError(f"the file is empty. {_FORMATS_HINT}", _ERROR_KEY, path)
    for archive_format, signature in _ARCHIVE_SIGNATURES.items():
        if re.match(signature, content):
            message = f"the file is a {archive_format} archive. Extract the topology file from it."
            raise InputError(f"{message} {_FORMATS_HINT}", _ERROR_KEY, path)
    parsers = {
        "JSON": (rb"\A[\xef\xbb\xbf\xfe\xff]{0,3}\s*[{\[]", _parse_json),
        "GraphML": (rb"<(\w+:)?graphml\b", _parse_xml),
        "GEXF": (rb"<gexf\b", _parse_xml),
        "GML": (rb"\bgraph\s*\[", _parse_gml),
    }
    without_nulls = content.replace(b"\0", b"")  # XML and JSON may be UTF-16.
    matches = (name for name, (pattern, _) in parsers.items() if re.search(pattern, without_nulls))
    file_format = next(matches, None)
    if file_format is None:
        hint = "SNDlib topologies are available by name, such as sndlib/polska."
        raise InputError(f"unrecognised file format. {_FORMATS_HINT} {hint}", _ERROR_KEY, path)
    try:
        return parsers[file_format][1](path, content)
    except InputError:
        raise
    except _PARSE_ERRORS as error:
        location = re.search(r"(?:: line | at \()(\d+),? (?:column )?\d+", str(error))
        cause = str(error)[: location.start() if location else None]
        cause = f"missing key {cause}" if isinstance(error, KeyError) else cause
        message = f"invalid {file_format}: {cause[:200].rstrip('.')}. {_FORMATS_HINT}"
        line_number = int(location[1]) if location else None
        raise InputError(message, _ERROR_KEY, path, line_number) from None


def _convert_networkx_graph(path: Path, graph: Any) -> TopologyGraph:
    node_defaults = graph.graph.get("node_default", {})
    edge_defaults = graph.graph.get("edge_default", {})
    nodes = {str(node_id): Node(node_defaults | data) for node_id, data in graph.nodes.data()}
    edges = [Edge(str(u), str(v), edge_defaults | data) for u, v, data in graph.edges.data()]
    items: list[Node | Edge] = [*nodes.values(), *edges]
    for item in items:
        item.line_number = item.attributes.pop("alansim_line", None)
    for edge in edges:
        edge.bidirectional = edge.attributes.pop("alansim_bidirectional", False)
    edges.sort(key=lambda edge: edge.attributes.pop("alansim_order", edge.line_number or 0))
    return TopologyGraph(path.name, nodes, edges, graph.is_directed(), path)


def _parse_json(path: Path, content: bytes) -> TopologyGraph:
    data = json.loads(content)
    match data:
        case {"entity": list(nodes), "link": list(links)}:  # YAFS keeps one link per node pair.
            is_yafs, endpoint_keys = True, {"source": "s", "target": "d"}
        case {"nodes": list(nodes), "links": list(links)} | {
            "nodes": list(nodes),
            "edges": list(links),
        }:
            is_yafs, endpoint_keys = False, {}
            # networkx would merge parallel links that share a key.
            links = [link | {"key": None} for link in links]
        case _:
            actual = f"keys {list(data)[:10]}" if isinstance(data, dict) else "an array"
            raise InputError(
                "unsupported JSON schema: expected top-level arrays 'nodes' and 'links' or 'edges' "
                f"(node-link), or 'entity' and 'link' (YAFS), got {actual}. {_FORMATS_HINT}",
                _ERROR_KEY,
                path,
            )
    check_size(len(nodes), len(links), _ERROR_KEY)
    data |= {"multigraph": not is_yafs, "nodes": nodes, "links": links}
    graph = _convert_networkx_graph(path, nx.node_link_graph(data, edges="links", **endpoint_keys))
    if len(graph.nodes) != len(nodes):  # networkx adds and merges nodes silently.
        raise ValueError(
            f"duplicate or undefined node id ({len(nodes)} nodes, {len(graph.nodes)} distinct ids)"
        )
    if is_yafs:
        graph.format_attributes = {"delay": "PR", "bandwidth": "BW"}
        graph.unit_hint = _YAFS_UNIT_HINT
    return graph


def _parse_xml(path: Path, content: bytes) -> TopologyGraph:
    """Parse GraphML or GEXF, after normalizing it so that networkx reads it losslessly."""
    # The XML declaration must precede any whitespace.
    content = re.sub(rb"^(\s+)(<\?xml[^>]*>)", rb"\2\1", content)
    line_numbers: list[int] = []
    scanner = expat.ParserCreate()
    scanner.StartElementHandler = lambda *_: line_numbers.append(scanner.CurrentLineNumber)
    scanner.Parse(content, True)
    root = ElementTree.fromstring(content)
    is_gexf = root.tag.endswith("gexf")
    namespace = "http://www.gexf.net/1.2draft" if is_gexf else nx.GraphMLReader.NS_GRAPHML
    node_lines: dict[str, int] = {}
    edge_lines: list[int] = []
    for element, line_number in zip(root.iter(), line_numbers, strict=True):
        tag = element.tag.rpartition("}")[2]
        if element.tag == tag or is_gexf:  # GEXF's namespace URI varies between tools.
            element.tag = f"{{{namespace}}}{tag}"
        if tag == "key":  # Keep values as strings, so that a parse error can name its link.
            element.set("attr.type", "string")
            element.attrib.setdefault("attr.name", element.get("id", ""))
        elif tag == "edge":  # networkx would overwrite parallel edges that share an id.
            element.set("id", str(len(edge_lines)))
            edge_lines.append(line_number)
        elif tag == "node":
            if (node_id := element.attrib["id"]) in node_lines:
                raise InputError(f"duplicate node id {node_id!r}.", _ERROR_KEY, path, line_number)
            node_lines[node_id] = line_number
    check_size(len(node_lines), len(edge_lines), _ERROR_KEY)
    bidirectional_ids = _normalize_directions(root, is_gexf)
    file = io.BytesIO(ElementTree.tostring(root))
    graph = nx.read_gexf(file) if is_gexf else nx.read_graphml(file, force_multigraph=True)
    if graph.number_of_edges() < len(edge_lines):
        raise ValueError("nested or multiple graphs are not supported")
    if not is_gexf:
        graph.graph |= {f"{tag}_default": _read_key_defaults(root, tag) for tag in ("node", "edge")}
    nx.set_node_attributes(graph, node_lines, "alansim_line")
    for *endpoints, data in graph.edges.data() if is_gexf else graph.edges.data(keys=True):
        edge_id = int(data["id"] if is_gexf else endpoints.pop())
        data |= {"alansim_line": edge_lines[edge_id], "alansim_order": edge_id}
        data["alansim_bidirectional"] = edge_id in bidirectional_ids
        if undefined_ids := {*endpoints} - node_lines.keys():
            message = f"an edge references the undefined node id {undefined_ids.pop()!r}."
            raise InputError(message, _ERROR_KEY, path, edge_lines[edge_id])
    return _convert_networkx_graph(path, graph)


def _normalize_directions(root: ElementTree.Element, is_gexf: bool) -> set[int]:
    """Make a mixed graph directed, as networkx requires. Return the ids of its undirected edges."""
    graph_key, edge_key = ("defaultedgetype", "type") if is_gexf else ("edgedefault", "directed")
    graph = root.find("{*}graph")
    if graph is None:
        return set()
    default = graph.get(graph_key) == "directed"
    # networkx expands a GEXF `mutual` edge into both directions itself.
    edges = [edge for edge in graph.iterfind(".//{*}edge") if edge.get(edge_key) != "mutual"]
    directed = {
        int(edge.attrib["id"]): _IS_DIRECTED.get(edge.attrib.pop(edge_key, ""), default)
        for edge in edges
    }
    if not default and not any(directed.values()):
        return set()
    graph.set(graph_key, "directed")
    return {edge_id for edge_id, is_directed in directed.items() if not is_directed}


def _read_key_defaults(root: ElementTree.Element, tag: str) -> dict[str, str]:
    """Return the GraphML defaults for `tag`. networkx ignores keys whose `for` is `all`."""
    return {
        key.attrib["attr.name"]: default
        for key in root.iterfind("{*}key")
        if key.get("for", "all") in (tag, "all") and (default := key.findtext("{*}default"))
    }


def _parse_gml(path: Path, content: bytes) -> TopologyGraph:
    line_number = 1
    block_counts = {"graph": 0, "node": 0, "edge": 0}

    def rewrite_token(token: re.Match[str]) -> str:
        nonlocal line_number
        text = token[0]
        if block := token["block"]:
            block_counts[block] += 1
            # The Topology Zoo's files have parallel edges but do not declare `multigraph`.
            text += " multigraph 1 " if block == "graph" else f" alansim_line {line_number} "
        elif token["flag"]:
            text = "\n" * text.count("\n")
        elif token["number"]:  # networkx would parse 1e-3 as 1 and a key `e`, and reject NaN.
            text = f'"{text}"'
        line_number += token[0].count("\n")
        return text

    text = _GML_TOKEN.sub(rewrite_token, "\n".join(content.decode("utf-8-sig").splitlines()))
    check_size(block_counts["node"], block_counts["edge"], _ERROR_KEY)
    graph = nx.parse_gml(text, label=None)
    return _convert_networkx_graph(path, graph)
