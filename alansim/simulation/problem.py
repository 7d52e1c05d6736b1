"""Builds the `Problem` that a learner is constructed with."""

import dataclasses
import functools
import itertools
import math
from typing import Any

from alansim.network.paths import RoutingTable, RoutingTables
from alansim.scenario.scenario import Scenario
from alansim.schema.services import ServiceProperties
from alansim.simulation.practice import PracticeTaskGenerator
from alansim.workload.encoder import Encoder
from learners import EepSpec, LinkSpec, Metafile, Paths, Problem, Sees

_ADVERTISED_PROPERTIES = {field.name for field in dataclasses.fields(Metafile)} & {
    *ServiceProperties.model_fields
}


def build_problem(scenario: Scenario, encoder: Encoder, sees: Sees) -> Problem:
    """Return the `Problem` for `scenario`. Each metafile has its type's advertised properties."""
    eeps, metafiles = scenario.layout.eeps, []
    pairs = itertools.product(scenario.settings.proxylets.items(), scenario.routes)
    for name, ((proxylet, config), route) in zip(scenario.choices, pairs, strict=True):
        hardware = eeps[route].hardware if route in eeps else None
        for overrides in (config.hardware.get(hardware or ""), config.advertised):
            config = config.with_overrides(overrides) if overrides else config
        means = {key: config.get_mean(key) for key in _ADVERTISED_PROPERTIES - {"attributes"}}
        properties: dict[str, Any] = {
            key: mean for key, mean in means.items() if not math.isnan(mean)
        }
        properties["attributes"] = dict(config.attributes)
        metafiles.append(Metafile(name, proxylet=proxylet, route=route, **properties))
    practice = (
        PracticeTaskGenerator(scenario, encoder) if sees in (Sees.LABELS, Sees.REWARDS) else None
    )
    eep_specs = tuple(EepSpec(name, eep.slots, eep.speed) for name, eep in eeps.items())
    settings = scenario.settings
    return Problem(
        len(metafiles),
        encoder.n_bits,
        tuple(metafiles),
        practice,
        eep_specs,
        settings.network.load_reports or 0.0,
        scenario.has_uploads,
        decide_every=settings.decide_every,
        clients=tuple(scenario.layout.clients),
        fields=tuple(settings.workload.fields),
        n_encoded=len(encoder.edges),
        keep_alive=tuple(
            math.inf if eep.keep_alive is None else eep.keep_alive for eep in eeps.values()
        ),
        paths=_LazyPaths(scenario),
    )


class _LazyPaths:
    """Computes the routing table lazily, since few learners call `Problem.paths`."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario

    @functools.cached_property
    def _routing_table(self) -> RoutingTable:
        return RoutingTables(self._scenario)[frozenset()]

    def __call__(self, eep: int, client: int) -> Paths:
        scenario, table = self._scenario, self._routing_table
        paths = (
            table.get_path_from_client(eep, client) if scenario.has_uploads else None,
            table.get_path_to_client(eep, client),
            table.get_path_from_server(eep, scenario.content_server),
            table.get_path_from_server(eep, scenario.layout.proxylet_server),
        )
        return Paths._make(
            tuple(LinkSpec(hop.ends, hop.delay, 8 * hop.rate) for hop in path.hops) if path else ()
            for path in paths
        )
