"""The shortest paths from every EEP, over the nodes and links that are up.

Paths are compared by delay, at picosecond resolution. Ties are broken by the number of links, and
then by the alphabetical order of the node names, starting at the EEP. The result therefore depends
neither on unrelated nodes nor on the order of the links in the scenario.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array

from alansim.clock import Clock
from alansim.network.links import Hop, build_hops
from alansim.scenario.layout import NetworkLayout
from alansim.scenario.scenario import Scenario
from alansim.schema.conditions import Component, ConditionChange, make_link_component
from learners.arrays import Flags, Floats, Indices

_PICOSECONDS_PER_SECOND = 1e12
"""Integer sums are exact, so 0.1 s + 0.2 s equals 0.3 s."""
_PATH_CACHE_SIZE = 100_000

Nodes = NDArray[np.int32]


class NetworkPath:
    """The hops that a message crosses, in order, with their total delay, loss and energy."""

    __slots__ = ("delay", "energy", "hops", "loss", "nodes")

    def __init__(self, nodes: list[str], hops: list[Hop], delay: float) -> None:
        self.nodes, self.hops, self.delay = nodes, hops, delay
        self.loss = 1.0 - math.prod([1 - hop.loss for hop in hops])
        self.energy = sum([hop.energy for hop in hops])

    def crosses_any(self, components: frozenset[Component]) -> bool:
        return any(("node", node) in components for node in self.nodes) or any(
            make_link_component(*hop.ends) in components for hop in self.hops
        )


NULL_PATH = NetworkPath([], [], 0.0)
"""The zero-length path, used when the scenario defines no server."""


class NetworkGraph:
    """A run's nodes and hops. Nodes are indexed in alphabetical order."""

    def __init__(
        self, layout: NetworkLayout, changes: Sequence[ConditionChange], clock: Clock
    ) -> None:
        self.layout = layout
        self.hops = build_hops(layout, changes, clock)
        self.names = sorted(layout.nodes)
        self.index = {name: index for index, name in enumerate(self.names)}
        self.eeps = [self.index[name] for name in layout.eeps]
        self.clients = [self.index[name] for name in layout.clients]
        self.ordered_hops = sorted_hops = sorted(self.hops)
        ends = [[self.index[end] for end in hop] for hop in sorted_hops]
        self._ends = np.array(ends, np.int32).reshape(-1, 2)
        self._delays = np.round(
            np.array([self.hops[hop].delay for hop in sorted_hops]) * _PICOSECONDS_PER_SECOND
        )
        self._hop_indices = {hop: index for index, hop in enumerate(sorted_hops)}
        self._hop_keys = self._ends[:, 0].astype(np.intp) * len(self.names) + self._ends[:, 1]

    def get_hop_indices(self, starts: Indices, ends: Indices) -> Indices:
        """Return the indices in `ordered_hops` of the hops from `starts` to `ends`."""
        return self._hop_keys.searchsorted(starts * len(self.names) + ends)

    def get_available_hops(self, down: frozenset[Component]) -> tuple[Nodes, Nodes, Floats]:
        """Return the source, target and picosecond delay of each hop that is up, sorted."""
        failed_nodes = [self.index[component[1]] for component in down if component[0] == "node"]
        is_up = np.asarray(~np.isin(self._ends, failed_nodes).any(axis=1))
        for _, source, target in (component for component in down if component[0] == "link"):
            is_up[[self._hop_indices[source, target], self._hop_indices[target, source]]] = False
        return self._ends[is_up, 0], self._ends[is_up, 1], self._delays[is_up]


class ShortestPaths:
    """The shortest paths while the components in `down` are down. EEPs are given by index."""

    def __init__(self, graph: NetworkGraph, down: frozenset[Component]) -> None:
        self.graph = graph
        self._starts, self._ends, self._weights = graph.get_available_hops(down)
        self._distances = csgraph.dijkstra(
            self._build_adjacency_matrix(slice(None)), indices=graph.eeps
        )
        self._distances[[("node", name) in down for name in graph.layout.eeps]] = np.inf
        self.get_tree = functools.cache(self._build_tree)
        self.get_path = functools.lru_cache(_PATH_CACHE_SIZE)(self._build_path)

    def get_delays(self, nodes: Sequence[int] | int) -> Floats:
        """Return the seconds from each EEP to `nodes`, or infinity where there is no path."""
        return np.asarray(self._distances[:, nodes] / _PICOSECONDS_PER_SECOND)

    @functools.cached_property
    def seconds_per_byte(self) -> Floats:
        """2 × EEPs × nodes: the transmission time on an idle path, from the EEP and back to it."""
        names, hops = self.graph.names, self.graph.hops
        times = np.zeros((2, *self._distances.shape))
        for eep in range(len(self.graph.eeps)):
            order, predecessors = (array.tolist() for array in self.get_tree(eep))
            outbound, inbound = [0.0] * len(names), [0.0] * len(names)
            for node in order[1:]:
                source, target = names[predecessors[node]], names[node]
                outbound[node] = outbound[predecessors[node]] + 1 / hops[source, target].rate
                inbound[node] = inbound[predecessors[node]] + 1 / hops[target, source].rate
            times[:, eep] = outbound, inbound
        return times

    def _build_adjacency_matrix(self, hops: slice | Indices) -> csr_array:
        node_count = len(self.graph.names)
        row_offsets = self._starts[hops].searchsorted(np.arange(node_count + 1)).astype(np.int32)
        # SciPy treats a stored zero as an edge of weight 0.
        return csr_array(
            (self._weights[hops], self._ends[hops], row_offsets), shape=(node_count, node_count)
        )

    def _build_tree(self, eep: int) -> tuple[Nodes, Nodes]:
        """Return the nodes reachable from `eep` in breadth-first order, and their predecessors."""
        distances = self._distances[eep]
        is_on_shortest_path = distances[self._starts] + self._weights == distances[self._ends]
        # Breadth-first search minimises the hop count, and visits neighbours in index order.
        matrix = self._build_adjacency_matrix(np.flatnonzero(is_on_shortest_path))
        order, predecessors = csgraph.breadth_first_order(matrix, self.graph.eeps[eep])
        return order, predecessors

    def _build_path(self, eep: int, node: int, is_outbound: bool) -> NetworkPath | None:
        """Return the path from `eep` to `node`, reversed unless `is_outbound`, or None."""
        delay = self._distances.item(eep, node) / _PICOSECONDS_PER_SECOND
        if delay == math.inf:
            return None
        nodes, predecessors = [], self.get_tree(eep)[1]
        while node >= 0:
            nodes.append(self.graph.names[node])
            node = predecessors.item(node)
        if is_outbound:
            nodes.reverse()
        return NetworkPath(
            nodes, [self.graph.hops[ends] for ends in itertools.pairwise(nodes)], delay
        )


class RoutingTable:
    """The delays and paths between EEPs and clients, both of which are given by index."""

    def __init__(
        self, paths: ShortestPaths, down: frozenset[Component], needs_server: bool
    ) -> None:
        self.paths, self.graph = paths, paths.graph
        layout = self.graph.layout
        self.server_delays = np.zeros(len(layout.eeps))
        if layout.server:
            self.server_delays = paths.get_delays(self.graph.index[layout.server])
        self.client_delays = paths.get_delays(self.graph.clients)
        """EEPs × clients: the delay, or infinity where the EEP cannot serve the client."""
        is_eep_down = np.array([("eep", name) in down for name in layout.eeps])
        self.client_delays[is_eep_down | (np.isinf(self.server_delays) & needs_server)] = np.inf
        self._eeps_in_name_order = np.argsort(list(layout.eeps))
        self.get_candidates = functools.cache(self._build_candidates)

    def find_nearest_eeps(self, eep_mask: Flags | bool = True) -> Indices:
        """Return each client's nearest EEP in `eep_mask`, or −1. Ties are broken by name."""
        delays = np.where(eep_mask, self.client_delays, np.inf)[self._eeps_in_name_order]
        return np.where(
            np.isinf(delays.min(axis=0)), -1, self._eeps_in_name_order[delays.argmin(axis=0)]
        )

    @functools.cached_property
    def has_equally_near_eeps(self) -> bool:
        """Whether two EEPs have the same delay from any one client."""
        delays = np.sort(self.client_delays, axis=0)
        return bool(((delays[1:] == delays[:-1]) & np.isfinite(delays[1:])).any())

    def _build_candidates(self, client: int) -> Candidates:
        delays = self.client_delays[:, client]
        eeps = self._eeps_in_name_order[delays[self._eeps_in_name_order].argsort(kind="stable")]
        eeps = eeps[np.isfinite(delays[eeps])]
        return Candidates(eeps, delays[eeps], self)

    def get_path_from_client(self, eep: int, client: int) -> NetworkPath | None:
        return self.paths.get_path(eep, self.graph.clients[client], False)

    def get_path_to_client(self, eep: int, client: int) -> NetworkPath | None:
        return self.paths.get_path(eep, self.graph.clients[client], True)

    def make_client_path_lookup(self, eep: int) -> Callable[[int], NetworkPath | None]:
        """Return a cached function from a client index to the path from `eep` to that client."""
        cache_size = _PATH_CACHE_SIZE // len(self.graph.eeps)
        return functools.lru_cache(cache_size)(functools.partial(self.get_path_to_client, eep))

    def get_path_from_server(self, eep: int, server: str | None) -> NetworkPath | None:
        return self.paths.get_path(eep, self.graph.index[server], False) if server else NULL_PATH


class Candidates(NamedTuple):
    """The EEPs that can serve a client, in order of delay and then of name."""

    eeps: Indices
    delays: Floats
    table: RoutingTable


class RoutingTables:
    """An LRU cache: `tables[down]` is the routing table while the components `down` are down."""

    def __init__(
        self,
        scenario: Scenario,
        changes: Sequence[ConditionChange] = (),
        clock: Clock | None = None,
    ) -> None:
        self.graph = graph = NetworkGraph(scenario.layout, changes, clock or Clock())
        self._needs_server = not scenario.has_uploads
        self._get_paths = functools.lru_cache(8)(functools.partial(ShortestPaths, graph))
        self._get_table = functools.lru_cache(8)(self._build_table)

    def __getitem__(self, down: frozenset[Component]) -> RoutingTable:
        return self._get_table(down)

    def _build_table(self, down: frozenset[Component]) -> RoutingTable:
        # The node of a failed EEP still forwards, so an EEP outage changes no path.
        paths = self._get_paths(frozenset(component for component in down if component[0] != "eep"))
        return RoutingTable(paths, down, self._needs_server)
