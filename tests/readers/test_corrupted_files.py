"""A corrupted file gives a valid result or an InputError."""

import json
import random

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from alansim.errors import InputError
from alansim.readers.topology import TopologySpec, read_topology
from alansim.readers.traces import RateTraceSpec, TraceSpec, read_rate_trace, read_trace
from alansim.scenario.template import ScenarioTemplate

ITERATION_COUNT = 60
FRAGMENTS = [*"\n\r\t\0\"',;.:-+#[]<>/ 09eé%", "", "nan", "1e999", "9" * 30, "\n\n", "\ufeff", "٣"]
GRAPH = nx.Graph([("a", "b", {"bw": "1 Gbit/s", "loss": 0.5}), ("b", "c", {"bw": "2 Mbit/s"})])
nx.set_node_attributes(GRAPH, 45.5, "lat")
nx.set_node_attributes(GRAPH, {"a": 1.0, "b": 2.0, "c": 3.0}, "lon")
FRAME = pd.DataFrame({"time": pd.date_range("2024-03-14", periods=3), "size_B": 1, "client": "a"})
FILES = {
    "iso.csv": FRAME.to_csv(index=False),
    "local.csv": "Title\ntime;size_B;client\n" + "14.03.2024 1:02:03,5 PM +01;1.234,5;a\n" * 3,
    "units.csv": 'time,size_B,client\n1.5 ms,"2",a\n2 s,3 kB,b\n',
    "t.parquet": FRAME.to_parquet(),
    "access.log": '192.0.2.1 - - [10/Oct/2024:13:55:36 -0700] "GET / HTTP/1.0" 200 2326\n' * 2,
    "rates.txt": "0.0 1.5\n1.9 0\n2.75 1.45\n",
    "net.graphml": "\n".join(nx.generate_graphml(GRAPH)),
    "net.gexf": "\n".join(nx.generate_gexf(GRAPH)),
    "net.json": json.dumps(nx.node_link_data(GRAPH, edges="links")),
    "t.jsonl": FRAME.to_json(orient="records", lines=True, date_format="iso"),
    "w3c.log": "#Fields: time size_B client\n2024-03-14T01:02:03 5 a\n2024-03-14T01:02:04 6 b\n",
    "net.gml": "\n".join(nx.generate_gml(GRAPH)),
}


def corrupt_content(content, rng):
    content = bytearray(content.encode() if isinstance(content, str) else content)
    for _ in range(rng.randint(1, 3)):
        offset = rng.randrange(len(content) + 1)
        fragment = rng.choice(FRAGMENTS).encode() if rng.random() < 0.9 else rng.randbytes(2)
        content[offset : offset + rng.choice([0, 1, 1, 2, 8, 60])] = fragment
    return bytes(content)


def read_and_check(path):
    if path.stem == "net":
        topology = read_topology(TopologySpec(file=path.name), path.parent)
        for link in topology.links:
            assert set(link.ends) <= topology.nodes.keys()
            assert 0 <= link.delay < np.inf and link.bandwidth > 0 and 0 <= link.loss <= 1
    elif path.stem == "rates":
        schedule, _ = read_rate_trace(RateTraceSpec(file=path.name, unit="bps"), path.parent)
        times, rates = schedule.times, schedule.rates
        assert times[0] == 0 and (np.diff(times) > 0).all() and (rates >= 0).all()
    else:
        keys = {"time": "time", "columns": {"size": "size_B", "client": "client"}}
        spec = TraceSpec(file=path.name, **{} if path.stem == "access" else keys)
        trace = read_trace(spec, path.parent, ["a", "b"])
        assert trace.arrivals[0] == 0 and (np.diff(trace.arrivals) >= 0).all()
        assert np.isfinite(trace.fields["size"]).all() and (trace.fields["size"] >= 0).all()


def build_template(path):
    options = {"time": "1:s", "rate": "2:bps"} if path.stem == "rates" else {"link_loss": "loss:1"}
    ScenarioTemplate(path.parent, *(None, path) if path.stem == "net" else (path, None), options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("read_file", "iteration_fraction"), [(read_and_check, 1), (build_template, 0.25)]
)
def test_corrupted_file_raises_only_input_error(write_file, name, read_file, iteration_fraction):
    read_file(write_file(FILES[name], name))
    rng = random.Random(name)
    for _ in range(int(ITERATION_COUNT * iteration_fraction)):
        try:
            read_file(write_file(corrupt_content(FILES[name], rng), name))
        except InputError as error:
            assert error.file or error.key
