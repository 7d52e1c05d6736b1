"""Closeness centrality, which selects the EEP nodes for `eeps: {most_central: N}`."""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import csgraph, csr_array

from alansim.readers.topology.network import TopologyLink

MAX_SOURCE_NODES = 2000
"""In a larger network, shortest paths are computed from a fixed sample of this many nodes."""


def find_central_nodes(
    nodes: Iterable[str], links: Iterable[TopologyLink], count: int
) -> list[str]:
    """Return the `count` nodes with the lowest total delay to the others, in ascending order.

    Nodes in larger connected components come first. Ties are broken by hop count, then by name.
    """
    names = sorted(nodes)
    node_indices = {name: index for index, name in enumerate(names)}
    # Integer picoseconds sum exactly, so equivalent nodes tie. Adding 1 counts the hop.
    weights = {
        tuple(map(node_indices.get, link.ends)): round(link.delay * 1e12) + 1.0 for link in links
    }
    rows, columns = np.array(list(weights), np.int32).reshape(-1, 2).T
    graph = csr_array((list(weights.values()), (rows, columns)), shape=(len(names), len(names)))
    components = csgraph.connected_components(graph, directed=False)[1]
    sources = np.random.default_rng(0).permutation(len(names))[:MAX_SOURCE_NODES]
    total_delays = np.zeros(len(names))
    for start in range(0, len(sources), 250):
        delays = csgraph.dijkstra(graph, directed=False, indices=sources[start : start + 250])
        total_delays += delays.sum(axis=0, where=np.isfinite(delays))
    ranking = np.lexsort((total_delays, components, -np.bincount(components)[components]))
    return [names[index] for index in ranking[:count]]
