"""Random topologies from an allowlist of networkx generators."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import networkx as nx

from alansim.errors import InputError
from alansim.readers.topology.graph import MAX_NODES, Edge, Node, TopologyGraph, check_size
from alansim.schema import units

_ERROR_KEY = ("parameters",)
_INTEGER_PARAMETERS = {"n", "m", "k", "d"}


class GeneratorSpec(NamedTuple):
    function_name: str
    example_parameters: dict[str, float]
    """An example value for every parameter, keyed by its name in networkx."""
    estimate_link_count: Callable[..., float]
    """Used to reject a topology above `MAX_LINKS` before it is generated."""
    max_nodes: int = MAX_NODES


GENERATORS = {
    "barabasi_albert": GeneratorSpec(
        "barabasi_albert_graph", {"n": 100, "m": 2}, lambda n, m: n * m
    ),
    "erdos_renyi": GeneratorSpec(
        "fast_gnp_random_graph", {"n": 100, "p": 0.08}, lambda n, p: p * n * (n - 1) / 2
    ),
    "random_geometric": GeneratorSpec(
        "random_geometric_graph",
        {"n": 100, "radius": 0.2, "width_km": 1000},
        lambda n, radius: min(1, math.pi * radius**2) * n * (n - 1) / 2,
    ),
    "random_internet_as": GeneratorSpec("random_internet_as_graph", {"n": 1000}, lambda n: 3 * n),
    "random_regular": GeneratorSpec(
        "random_regular_graph", {"n": 100, "d": 3}, lambda n, d: n * d / 2
    ),
    "random_tree": GeneratorSpec("random_labeled_tree", {"n": 100}, lambda n: n - 1),
    "watts_strogatz": GeneratorSpec(
        "connected_watts_strogatz_graph", {"n": 100, "k": 4, "p": 0.1}, lambda n, k, p: n * k / 2
    ),
    "waxman": GeneratorSpec(
        "waxman_graph",
        {"n": 100, "beta": 0.4, "alpha": 0.2, "width_km": 1000},
        lambda n, beta, alpha: min(1, 4 * math.pi * alpha**2) * beta * n * (n - 1) / 2,
        max_nodes=2000,  # networkx iterates over all node pairs.
    ),
}


def generate_graph(name: str, parameters: dict[str, Any], seed: int) -> TopologyGraph:
    generator = GENERATORS.get(name.lower().replace("-", "_").removesuffix("_graph"))
    if generator is None:
        message = f"generator must be one of {', '.join(GENERATORS)}, got {name!r}."
        raise InputError(message, ("generator",))
    example = generator.example_parameters
    example_text = ", ".join(f"{key}: {value}" for key, value in example.items())
    hint = f"Example: `parameters: {{{example_text}}}`."
    if unknown_keys := [key for key in parameters if key not in example]:
        message = f"{name} has no parameter {unknown_keys[0]!r}. {hint}"
        raise InputError(message, (*_ERROR_KEY, unknown_keys[0]))
    if missing_keys := sorted(example.keys() - {*parameters, "width_km"}):
        raise InputError(f"{name} requires parameter {missing_keys[0]!r}. {hint}", _ERROR_KEY)
    arguments = {key: _parse_parameter(key, value) for key, value in parameters.items()}
    width_km = arguments.pop("width_km", None)
    if not 2 <= (node_count := arguments["n"]) <= generator.max_nodes:
        message = f"n must be in [2, {generator.max_nodes:,}] for {name}, got {node_count}. {hint}"
        raise InputError(message, (*_ERROR_KEY, "n"))
    # For a higher degree, networkx's rejection sampling effectively never terminates.
    if (degree := arguments.get("d", 0)) > node_count / 2:
        message = f"d must be <= n / 2, got d={degree} and n={node_count}. {hint}"
        raise InputError(message, (*_ERROR_KEY, "d"))
    check_size(node_count, generator.estimate_link_count(**arguments), _ERROR_KEY)
    try:
        graph = getattr(nx, generator.function_name)(**arguments, seed=seed)
    except (nx.NetworkXException, ValueError, LookupError, ArithmeticError) as error:
        message = f"{name} failed with parameters {arguments}: {error}. {hint}"
        raise InputError(message, _ERROR_KEY) from None
    check_size(len(graph), graph.number_of_edges(), _ERROR_KEY)
    positions = nx.get_node_attributes(graph, "pos")
    edges = [
        Edge(
            str(u), str(v), length_km=width_km and width_km * math.dist(positions[u], positions[v])
        )
        for u, v in sorted(map(sorted, graph.edges()))
    ]
    return TopologyGraph(
        f"{name}, seed {seed}", {str(node): Node({}) for node in sorted(graph)}, edges
    )


def _parse_parameter(name: str, value: Any) -> float:
    try:
        number = (units.SHARE if name in ("p", "beta") else units.NUMBER).parse(value)
    except ValueError as error:
        raise InputError(str(error), (*_ERROR_KEY, name)) from None
    if name in _INTEGER_PARAMETERS and not number.is_integer():
        raise InputError(f"{name} must be an integer, got {value!r}.", (*_ERROR_KEY, name))
    return int(number) if name in _INTEGER_PARAMETERS else number
