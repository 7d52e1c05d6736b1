"""Bandwidths from the Topology Zoo's free-text link labels, such as `OC-48` or `5-20 Mbps`."""

import math
import re

from alansim.readers.headings import normalize_name
from alansim.readers.topology.attributes import list_attribute_names
from alansim.readers.topology.graph import TopologyGraph

LABEL_ORIGIN = "from the Zoo's labels"
RANGE_ORIGIN = "from the bound of a labelled range"
_LABEL_ATTRIBUTES = ("linklabel", "linktype")
_CARRIER_MBPS = {"T1": 1.544, "DS1": 1.544, "T3": 44.736, "DS3": 44.736, "E1": 2.048, "E3": 34.368}
_CARRIER_MBPS |= {"GE": 1e3, "GIGE": 1e3, "GBE": 1e3, "FASTETHERNET": 100}
_CARRIER_MBPS |= {"OC": 51.84, "STM": 155.52}  # Multiplied by the level: OC-n, STM-n.
_NUMBER = r"\d+(?:\.\d+)?"
_RATE_PATTERN = re.compile(rf"({_NUMBER}) ?([KMG])(?:BPS|BITS?|B/S|B?E|IGE?|B)?\b")
_CARRIER_PATTERN = re.compile(r"\b(?:(OC|STM)(\d+)C?|([TE][13]|DS[13]|GB?E|GIGE|FASTETHERNET))\b")
_SEPARATOR = r" ?(?:[-–/]|TO|OR) ?"
_SHARED_UNIT_PATTERN = re.compile(
    rf"(?<![\w.,])({_NUMBER}){_SEPARATOR}(?=(?:{_NUMBER}{_SEPARATOR}){{0,4}}{_NUMBER} ?([KMG]))"
)
"""A number that takes its unit from a later one, such as the `5` of `5-20 Mbps`."""


def read_speed_labels(graph: TopologyGraph, default: float | None) -> set[str]:
    """Set the bandwidth of each edge that has none from its `LinkLabel` or `LinkType`.

    An edge labelled with a range is left to `default` if that is within the range. Otherwise it
    gets the upper bound, or the lower bound if the range has no upper one.

    Returns:
        The names of the attributes that were used, or that duplicate one that was.
    """
    names = list_attribute_names(graph.edges)
    label_names = [
        name for key in _LABEL_ATTRIBUTES for name in names if normalize_name(name) == key
    ]
    used_names: set[str] = set()
    unparsed_labels: set[str] = set()
    for edge in graph.edges:
        labels = [str(edge.attributes.get(name, ""))[:200] for name in label_names]
        bounds = next(filter(None, map(parse_speed_label, labels)), None)
        if bounds:
            used_names |= {*label_names, "LinkSpeed", "LinkSpeedUnits"}
        if "bandwidth" in edge.values:
            continue
        if not bounds:
            unparsed_labels.update(repr(label[:40]) for label in labels if re.search(r"\d", label))
            continue
        lower, upper = bounds
        if lower == upper:
            edge.values["bandwidth"] = lower, LABEL_ORIGIN
        elif default is None or not lower <= default <= upper:
            edge.values["bandwidth"] = (upper if upper < math.inf else lower), RANGE_ORIGIN
    graph.add_note("link labels not parsed as a bandwidth", list(unparsed_labels))
    return used_names


def parse_speed_label(label: str) -> tuple[float, float] | None:
    """Return the lower and upper bounds of a label's bandwidth in bit/s, or None if it has none."""
    text = re.sub(r"\b(OC|STM|DS|FAST|[TE])[- ]", r"\1", label.strip().upper())
    multiplier_match = re.search(r"^(\d\d?) ?[X*] ?| ?[X*] ?(\d\d?)$", text)
    multiplier = int(multiplier_match[1] or multiplier_match[2]) if multiplier_match else 1
    text = text.replace(multiplier_match[0], " ") if multiplier_match else text
    text = _SHARED_UNIT_PATTERN.sub(r"\1\2 ", text)
    if re.search(r"\+.|\d ?([-,/X]|TO) ?\d", text):  # A sum, or an ambiguous pair of numbers.
        return None
    rates = {
        float(number) * 1000 ** ("KMG".index(prefix) - 1)
        for number, prefix in _RATE_PATTERN.findall(text)
    }
    carrier_rates = {
        _CARRIER_MBPS[family or carrier] * int(level or 1)
        for family, level, carrier in _CARRIER_PATTERN.findall(text)
    }
    speeds = sorted(round(mbps * 1e6, 0) * multiplier for mbps in rates or carrier_rates)
    if not any(speeds):
        return None
    lower = 0.0 if len(speeds) == 1 and re.search("[<≤]", text) else speeds[0]
    upper = math.inf if len(speeds) == 1 and re.search("[>≥+]", text) else speeds[-1]
    return (lower, upper) if lower or upper < math.inf else None
