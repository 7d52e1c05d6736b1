"""Topologies from files, from topohub and from seeded generators."""

from alansim.readers.topology.centrality import find_central_nodes
from alansim.readers.topology.graph import MAX_NODES
from alansim.readers.topology.network import Topology, TopologyLink, read_topology
from alansim.schema.topology import TopologySpec

__all__ = [
    "MAX_NODES",
    "Topology",
    "TopologyLink",
    "TopologySpec",
    "find_central_nodes",
    "read_topology",
]
