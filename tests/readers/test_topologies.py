import json
import math
import shutil
from pathlib import Path

import networkx as nx
import pytest
import topohub

from alansim.readers.topology import (
    TopologyLink,
    TopologySpec,
    centrality,
    find_central_nodes,
    read_topology,
)
from alansim.readers.topology.generators import GENERATORS

COORDINATES = {"A": (0, 0), "B": (90, 0), "C": (0, 90)}
YAFS_UNITS = {"delay": {"unit": "ms"}, "bandwidth": {"unit": "Mbit/s"}}
QUARTER_CIRCLE_DELAY = 6371 * math.pi / 2 / 200_000


def load_topology(**options):
    return read_topology(TopologySpec(**options), Path())


@pytest.fixture(params=["graphml", "gml"])
def make_topology(request, tmp_path):
    def load_generated_topology(
        edges, coordinates=COORDINATES, labels=None, graph_class=nx.MultiGraph, **options
    ):
        graph = graph_class()
        for name, position in coordinates.items():
            graph.add_node(name, **dict(zip(("Longitude", "Latitude"), position, strict=False)))
        graph.add_edges_from(edges)
        path = tmp_path / f"net.{request.param}"
        if request.param == "gml":
            text = "\n".join(nx.generate_gml(graph)).replace("multigraph 1", "")
            for node_id, label in (labels or {}).items():
                text = text.replace(f'label "{node_id}"', f'label "{label}"')
            path.write_text(text, encoding="utf-8")
        else:
            nx.set_node_attributes(graph, labels or {}, "label")
            nx.write_graphml(graph, path)
        return load_topology(file=str(path), **options)

    return load_generated_topology


def test_geant_delays_match_topohub(data_directory):
    actual = read_topology(TopologySpec.model_validate("Geant2001.graphml"), data_directory)
    expected = {
        frozenset(link.ends): link.delay for link in load_topology(topohub="geant2001").links
    }
    assert (len(actual.nodes), len(actual.links)) == (27, 38)
    assert {frozenset(link.ends): link.delay for link in actual.links} == pytest.approx(
        expected, rel=0.01
    )
    assert {link.bandwidth for link in actual.links} >= {34e6, 155e6, 2.5e9, 10e9}


def test_delay_precedence_is_attribute_distance_default(make_topology, get_input_error):
    edges = [("A", "B", {"delay": "3 ms"}), ("A", "C", {}), ("C", "D", {})]
    coordinates = {**COORDINATES, "D": ()}
    links = make_topology(edges, coordinates, defaults={"delay": "7 ms", "loss": "1%"}).links
    assert [link.delay for link in links] == pytest.approx([0.003, QUARTER_CIRCLE_DELAY, 0.007])
    assert {(link.bandwidth, link.loss) for link in links} == {(math.inf, 0.01)}
    error = get_input_error(make_topology, edges, coordinates)
    assert "C – D has no delay, and D has no coordinates" in error.message
    lines = error.file.read_text().splitlines()
    assert error.line == max(i for i, text in enumerate(lines, 1) if "edge " in text)


def test_partially_missing_bandwidth_requires_default(make_topology, get_input_error):
    edges = [("A", "B", {"LinkSpeedRaw": 1e9}), ("A", "C", {})]
    assert "A – C has no bandwidth" in get_input_error(make_topology, edges).message
    for default, value in ("2 Mbit/s", 2e6), ("unlimited", math.inf):
        links = make_topology(edges, defaults={"bandwidth": default}).links
        assert [link.bandwidth for link in links] == [1e9, value]


def test_unitless_value_requires_unit(make_topology, get_input_error):
    edges = [("A", "B", {"capacity": 100, "latency_ms": 4, "drop": 2})]
    assert get_input_error(make_topology, edges).key == ("attributes", "bandwidth")
    attributes = {"bandwidth": {"unit": "Mbit/s"}, "loss": {"attribute": "drop", "unit": "%"}}
    assert make_topology(edges, attributes=attributes).links == (
        TopologyLink(("A", "B"), 0.004, 1e8, 0.02),
    )
    assert "capacity" in get_input_error(make_topology, edges, attributes={"delay": "dely"}).message


@pytest.mark.parametrize("values", [{"bw": "fast"}, {"bw_Mbps": 0}, {"delay_s": -1}, {"loss": 2}])
def test_invalid_value_error_names_link(make_topology, get_input_error, values):
    assert "the link A – B" in get_input_error(make_topology, [("A", "B", values)]).message


def test_minimum_delay_parallel_links_are_summed(make_topology):
    edges = [
        ("A", "B", {"bw_Mbps": speed, "delay_ms": delay, "loss": loss})
        for speed, delay, loss in ((10, 1, 0.0), (30, 1, 0.4), (500, 300, 0.0))
    ]
    topology = make_topology([*edges, ("A", "A", {})])
    assert topology.links == (TopologyLink(("A", "B"), 0.001, 40e6, 0.3),)
    assert "outside the largest component: 1 (C)" in topology.notes[-1]


def test_opposite_directions_are_not_summed(make_topology):
    edges = [("A", "B", {"bw_Mbps": 10, "delay_ms": 1}), ("B", "A", {"bw_Mbps": 20, "delay_ms": 2})]
    assert make_topology(edges, graph_class=nx.DiGraph).links == (
        TopologyLink(("A", "B"), 0.002, 10e6),
    )


def test_duplicate_labels_get_id_suffix(make_topology):
    topology = make_topology([("A", "B", {})], labels={"A": "Köln", "B": "Köln"})
    assert list(topology.nodes) in (["Köln-A", "Köln-B", "C"], ["Köln-0", "Köln-1", "C"])


def test_gml_exponents_and_duplicate_graphml_edge_ids(write_file):
    gml = "graph [ node [ id 0 lat NaN ] node [ id 1 ] edge [ source 0 target 1 delay_s 2e-3 ] ]"
    assert load_topology(file=str(write_file(gml, "a.gml"))).links[0].delay == 0.002
    graphml = """<graphml><key id="s" for="edge" attr.name="bw_Mbps"><default>5</default></key>
    <graph edgedefault="undirected"><node id="a"/><node id="b"/>
    <edge id="e" source="a" target="b"/><edge id="e" source="a" target="b"/></graph></graphml>"""
    links = load_topology(file=str(write_file(graphml, "a.xml")), defaults={"delay": 0}).links
    assert links == (TopologyLink(("a", "b"), 0, 10e6),)


@pytest.mark.parametrize(
    ("text", "name", "line"),
    [
        ("\n<graphml>\n<graph>\n</graphml>", "a.graphml", 4),
        ('<graphml><graph>\n<node id="a"/>\n<node id="a"/></graph></graphml>', "a.graphml", 3),
        ('<graphml><graph><node id="a"/>\n<edge source="a" target="b"/></graph></graphml>', "a", 2),
        ("graph [\n node [ id 0 ]\n node ? ]", "a.gml", 3),
        ("graph [\n node [ id 0 Latitude 91 ] ]", "a.gml", 2),
    ],
)
def test_parse_error_reports_line_number(write_file, get_input_error, text, name, line):
    assert get_input_error(load_topology, file=str(write_file(text, name))).line == line


def test_topohub_lookup_and_link_lengths(get_input_error):
    expected = topohub.get("gabriel/25/0")
    actual = load_topology(topohub="gabriel/25/0")
    assert [link.delay * 200_000 for link in actual.links] == pytest.approx(
        [edge["dist"] for edge in expected["edges"]]
    )
    assert set(actual.nodes.values()) == {None}
    assert load_topology(topohub="sndlib/polska").nodes["Gdansk"] == (18.6, 54.2)
    assert get_input_error(load_topology, topohub="sndlib/india35").key == (
        "defaults",
        "delay",
    )  # Pixel coordinates.
    assert (
        "sndlib/abilene or topozoo/Abilene"
        in get_input_error(load_topology, topohub="abilene").message
    )
    assert "sndlib/germany50" in get_input_error(load_topology, topohub="germany5").message


@pytest.mark.parametrize("name", GENERATORS)
def test_generator_is_deterministic_per_seed(name):
    options = {
        "parameters": GENERATORS[name].example_parameters | {"n": 60},
        "defaults": {"delay": "1 ms"},
    }
    first, same_seed, other_seed = (
        load_topology(generator=name, seed=seed, **options) for seed in (1, 1, 2)
    )
    assert len(first.nodes) == 60
    assert first.links == same_seed.links != other_seed.links


@pytest.mark.parametrize(
    ("name", "parameters", "key"),
    [
        ("read_gml", {}, ("generator",)),
        ("barabasi_albert", {"n": 10}, ("parameters",)),
        ("barabasi_albert", {"n": 10, "m": 10}, ("parameters",)),
        ("barabasi_albert", {"n": 10, "m": 1.5}, ("parameters", "m")),
        ("barabasi_albert", {"n": 10, "m": 1, "create_using": 1}, ("parameters", "create_using")),
        ("barabasi_albert", {"n": 10**9, "m": 1}, ("parameters", "n")),
        ("erdos_renyi", {"n": 10_000, "p": 1}, ("parameters",)),
    ],
)
def test_generator_rejects_invalid_parameters(get_input_error, name, parameters, key):
    assert get_input_error(load_topology, generator=name, parameters=parameters).key == key


def test_central_nodes_match_networkx_closeness(monkeypatch):
    topology = load_topology(topohub="gabriel/100/0")
    graph = nx.Graph((*link.ends, {"delay": link.delay}) for link in topology.links)
    closeness = nx.closeness_centrality(graph, distance="delay")
    expected = sorted(closeness, key=closeness.get, reverse=True)
    assert find_central_nodes(topology.nodes, topology.links, 10) == expected[:10]
    monkeypatch.setattr(centrality, "MAX_SOURCE_NODES", 50)
    assert find_central_nodes(topology.nodes, topology.links, 1)[0] in expected[:10]


def test_central_nodes_sort_by_component_size_hops_and_name():
    links = [TopologyLink(tuple(ends), 0.0) for ends in ("zy", "yx", "xw", "ab")]
    assert find_central_nodes("zyxwabc", links, 7) == list("xywzabc")


@pytest.mark.parametrize(
    ("label", "expected_mbps"),
    [
        ("34 Mbps E3", 34),
        ("2.5Gbit/s", 2500),
        ("OC-48c", 2488.32),
        ("STM-4", 622.08),
        ("DS-3", 44.736),
        ("T1", 1.544),
        ("10GE", 10_000),
        ("2 x OC-3", 311.04),
        ("GigE", 1000),
        ("1-10 Gbps", 10_000),
        ("100 Mbps to 1 Gbps", 1000),
        ("34/45/155 Mbps", 155),
        ("2 x 1-2.5G", 5000),
        ("5-20 Mbps", 7),
        ("<155 Mbps", 7),
        ("< 2 Mbps", 2),
        (">= 1 Gbps", 1000),
        ("10G+", 10_000),
        ("OC-3 or OC-12", 622.08),
        ("1 Gbps + 10 Gbps", 7),
        ("2,5 Gbps", 7),
        ("Dark fibre", 7),
    ],
)
def test_zoo_label_bandwidth(make_topology, label, expected_mbps):
    edges = [("A", "B", {"LinkLabel": label}), ("A", "C", {"LinkSpeedRaw": 5, "LinkLabel": "T1"})]
    links = make_topology(edges, defaults={"bandwidth": "7 Mbit/s"}).links
    assert [link.bandwidth for link in links] == [round(expected_mbps * 1e6), 5]


def test_unlabelled_link_gets_minimum_bandwidth(make_topology):
    topology = make_topology([("A", "B", {"LinkType": "T1"}), ("A", "C", {"owd": 3})])
    assert [link.bandwidth for link in topology.links] == [1.544e6] * 2
    assert "1 at the lowest labelled bandwidth" in topology.notes[2]
    assert "not used: owd" in topology.notes[-1] and "attributes:" in topology.notes[-1]


def test_gexf_node_link_and_yafs_give_equal_links(write_file, get_input_error):
    graph = nx.MultiGraph([("a", "b", {"delay_ms": 2, "bw_Mbps": 5})] * 2)
    expected = (TopologyLink(("a", "b"), 0.002, 10e6),)
    yafs = {"entity": [{"id": "a"}, {"id": "b"}], "link": [{"s": "a", "d": "b", "PR": 2, "BW": 10}]}
    texts = [json.dumps(nx.node_link_data(graph, edges=key)) for key in ("links", "edges")]
    for text in *texts, json.dumps(yafs), "\n".join(nx.generate_gexf(graph)):
        assert (
            load_topology(file=str(write_file(text, "net")), attributes=YAFS_UNITS).links
            == expected
        )
    assert (
        "undefined node id"
        in get_input_error(
            load_topology, file=str(write_file(texts[0].replace("b", "c", 1), "n"))
        ).message
    )


def test_topohub_reports_missing_zoo_nodes():
    assert "lacks at least 6 of the Zoo's nodes" in load_topology(topohub="topozoo/Aconet").notes[1]
    assert "lacks at least 2 of the Zoo's nodes" in load_topology(topohub="topozoo/Renam").notes[1]
    assert "lack" not in str(load_topology(topohub="topozoo/Abilene").notes)


@pytest.mark.parametrize("namespace", ["gexf.net/1.2", "gexf.net/1.3", "www.gexf.net/1.3"])
def test_gexf_namespaces_preserve_parallel_links_and_line_numbers(
    write_file, get_input_error, namespace
):
    edge = '<edge id="e" source="a" target="b" label="%s"/>\n'
    text = f"""<gexf xmlns="http://{namespace}"><graph><nodes><node id="a"/><node id="b"/></nodes>
    <edges>{edge % "2 Mbit/s"}{edge % "3 Mbit/s"}</edges></graph></gexf>"""
    options = {"attributes": {"bandwidth": "label"}, "defaults": {"delay": 0}}
    assert load_topology(file=str(write_file(text, "n")), **options).links == (
        TopologyLink(("a", "b"), 0, 5e6),
    )
    assert (
        get_input_error(
            load_topology, file=str(write_file(text.replace("3 Mbit/s", "x"), "n")), **options
        ).line
        == 3
    )


def test_duplicate_links_are_summed_in_node_link_json_but_not_yafs(write_file):
    nodes = [{"id": 0}, {"id": 1}]
    links = [{"source": 0, "target": 1, "key": 0, "bw_bps": 4, "delay_s": 1}] * 2
    yafs = [{"s": s, "d": 1 - s, "BW": 4, "PR": 1} for s in (0, 1)]
    node_link_file = write_file(json.dumps({"nodes": nodes, "links": links}), "node_link")
    yafs_file = write_file(json.dumps({"entity": nodes, "link": yafs}), "yafs")
    assert [link.bandwidth for link in load_topology(file=str(node_link_file)).links] == [8]
    yafs_links = load_topology(file=str(yafs_file), attributes=YAFS_UNITS).links
    assert [link.bandwidth for link in yafs_links] == [4e6]


def test_yafs_requires_units(write_file, get_input_error):
    data = {"entity": [{"id": 0}, {"id": 1}], "link": [{"s": 0, "d": 1, "BW": 4, "PR": 3}]}
    path = write_file(json.dumps(data), "yafs.json")
    assert "PR in ms implies BW in GB/s" in get_input_error(load_topology, file=str(path)).message
    message = get_input_error(
        read_topology, TopologySpec(file=str(path)), Path(), require_units=True
    ).message
    for expected in "--link-delay PR:UNIT", "--link-bandwidth BW:UNIT", "BW in GB/s":
        assert expected in message


def test_version_1_keeps_default_yafs_units(write_file):
    data = {"entity": [{"id": 0}, {"id": 1}], "link": [{"s": 0, "d": 1, "BW": 4, "PR": 3}]}
    spec = TopologySpec(file=str(write_file(json.dumps(data), "yafs.json")))
    topology = read_topology(spec, Path(), version=1)
    assert topology.links == (TopologyLink(("0", "1"), 0.003, 4e6),)
    assert "PR defaults to ms and BW to Mbit/s" in topology.notes[1]


@pytest.mark.parametrize(("time_unit", "seconds", "unit"), [("s", 1, "MB/s"), ("ms", 1e-3, "GB/s")])
def test_documented_yafs_units_reproduce_its_latency(write_file, time_unit, seconds, unit):
    data = {"entity": [{"id": 0}, {"id": 1}], "link": [{"s": 0, "d": 1, "BW": 4, "PR": 3}]}
    attributes = {"delay": {"unit": time_unit}, "bandwidth": {"unit": unit}}
    (link,) = load_topology(
        file=str(write_file(json.dumps(data), "yafs.json")), attributes=attributes
    ).links
    size_bytes = 6e6
    expected = (size_bytes / (4 * 1e6) + 3) * seconds
    assert 8 * size_bytes / link.bandwidth + link.delay == pytest.approx(expected)


@pytest.mark.parametrize("defaults", [{}, {"bandwidth": "1 Gbit/s"}])
def test_speed_range_resolves_to_its_bound(make_topology, defaults):
    edges = [
        ("A", "B", {"LinkLabel": "2-8 Mbps"}),
        ("A", "C", {"LinkLabel": "< 34 Mbps"}),
        ("B", "C", {"LinkSpeedRaw": 6e8, "LinkLabel": "< 1 Gbps"}),
    ]
    topology = make_topology(edges, defaults=defaults)
    assert [link.bandwidth for link in topology.links] == [8e6, 34e6, 6e8]
    assert "2 from the bound of a labelled range" in str(topology.notes)


@pytest.mark.parametrize(
    "values",
    [
        {"LinkType": "T1", "LinkLabel": "Leased line"},
        {"LinkType": "T1", "LinkLabel": "Built 1989-1991"},
        {"link_type": "T1"},
    ],
)
def test_link_type_gives_bandwidth(make_topology, values):
    edges = [("A", "B", values), ("A", "C", {"bw_Mbps": 5})]
    topology = make_topology(edges, defaults={"bandwidth": "1 Gbit/s"})
    assert topology.links[0].bandwidth == 1.544e6


def test_unparsed_speed_label_is_reported(make_topology):
    notes = make_topology([("A", "B", {"LinkLabel": "2,5 Gbps"})]).notes
    assert "link labels not parsed as a bandwidth: 1 ('2,5 Gbps')" in notes


@pytest.mark.parametrize(
    "key_attributes",
    ['id="k" for="all" attr.name="bw_Mbps"', 'id="k" attr.name="bw_Mbps"', 'id="bw_Mbps"'],
)
def test_graphml_optional_key_attributes(write_file, key_attributes):
    text = f"""<graphml><key {key_attributes}><default>25</default></key>
    <key id="delay_ms" for="edge"/><key id="lat"><default>10</default></key>
    <key id="lon" for="node"><default>20</default></key>
    <key id="loss" for="node"><default>0.5</default></key>
    <graph edgedefault="undirected"><node id="a"/><node id="b"/>
    <edge source="a" target="b"><data key="delay_ms">4</data></edge></graph></graphml>"""
    topology = load_topology(file=str(write_file(text, "net.graphml")))
    assert topology.links == (TopologyLink(("a", "b"), 0.004, 25e6),)
    assert topology.nodes == {"a": (20, 10), "b": (20, 10)}


@pytest.mark.parametrize("edge_default", ["directed", "undirected"])
@pytest.mark.parametrize("file_format", ["graphml", "gexf"])
def test_mixed_edge_directions(write_file, file_format, edge_default):
    edges = [
        ("a", "b", "undirected", 1),  # Parallel undirected edges are summed.
        ("b", "a", "undirected", 2),
        ("b", "c", "directed", 4),  # Opposite directed edges give their minimum.
        ("c", "b", "directed", 8),
        ("a", "c", "undirected", 16),  # From c to a, only this edge exists.
        ("a", "c", "directed", 32),
    ]
    node_xml, edge_xml = '<node id="a"/><node id="b"/><node id="c"/>', ""
    for source, target, direction, mbps in edges:
        edge_xml += f'<edge source="{source}" target="{target}"'
        if file_format == "gexf":
            edge_xml += f' type="{direction}"' * (direction != edge_default)
            edge_xml += f' label="{mbps} Mbit/s"/>'
        else:
            is_directed = str(direction == "directed").lower()
            edge_xml += f' directed="{is_directed}"' * (direction != edge_default)
            edge_xml += f'><data key="label">{mbps} Mbit/s</data></edge>'
    text = {
        "graphml": f"""<graphml><key id="label" for="edge"/><graph edgedefault="{edge_default}">
        {node_xml}{edge_xml}</graph></graphml>""",
        "gexf": f"""<gexf><graph defaultedgetype="{edge_default}">
        <nodes>{node_xml}</nodes><edges>{edge_xml}</edges></graph></gexf>""",
    }[file_format]
    options = {"attributes": {"bandwidth": "label"}, "defaults": {"delay": 0}}
    links = load_topology(file=str(write_file(text, "net")), **options).links
    assert {"".join(link.ends): link.bandwidth for link in links} == {
        "ab": 3e6,
        "bc": 4e6,
        "ac": 16e6,
    }


@pytest.mark.parametrize(
    ("archive_format", "expected"),
    [("zip", "zip"), ("tar", "tar"), ("gztar", "gzip"), ("bztar", "bzip2"), ("xztar", "xz")],
)
def test_archive_error_names_its_format(
    write_file, get_input_error, tmp_path, archive_format, expected
):
    write_file("graph [ node [ id 0 ] ]", "net.gml")
    path = shutil.make_archive(str(tmp_path / "zoo"), archive_format, tmp_path, "net.gml")
    assert f"is a {expected} archive" in get_input_error(load_topology, file=path).message


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"Router": [{"id": 1}], "Wire": [{"nodes": [1, 2]}]}, "keys ['Router', 'Wire']"),
        ({"nodes": [{"id": 1}], "adjacency": [[]]}, "keys ['nodes', 'adjacency']"),
        ({"nodes": {"a": {}}, "edges": []}, "keys ['nodes', 'edges']"),
        ([{"source": 1, "target": 2}], "an array"),
    ],
)
def test_unsupported_json_schema_error_lists_formats(write_file, get_input_error, data, expected):
    message = get_input_error(
        load_topology, file=str(write_file(json.dumps(data), "net.json"))
    ).message
    assert "unsupported JSON schema" in message and f"got {expected}" in message
    assert "GraphML, GML, GEXF" in message


def test_empty_file_error_names_the_cause(write_file, get_input_error):
    assert (
        "the file is empty"
        in get_input_error(load_topology, file=str(write_file("\n", "net.gml"))).message
    )
