"""The routing and service state of the network between two condition changes."""

import functools

import numpy as np

from alansim.model.services import Catalogue
from alansim.network.paths import RoutingTable, RoutingTables
from alansim.network.routing import RULES, NamedEepRule, RoutingRule
from alansim.network.user_rule import UserRule
from alansim.plugins import ROUTING_RULE
from alansim.scenario.scenario import Scenario
from alansim.schema.conditions import Component, Conditions
from learners.arrays import Indices


class Router:
    """The routing rule of each route in a scenario, and the routing tables."""

    def __init__(self, catalogue: Catalogue, tables: RoutingTables) -> None:
        self.catalogue, self.tables = catalogue, tables
        self.rules = [self._create_rule(name) for name in catalogue.scenario.routes]
        self.get_default_eeps = functools.lru_cache(8)(self._compute_default_eeps)

    def _create_rule(self, name: str) -> RoutingRule:
        scenario = self.catalogue.scenario
        if scenario.settings.network.routing != ["learner"]:
            if name in RULES:
                return RULES[name](self.catalogue)
            if name in scenario.plugins[ROUTING_RULE]:
                return UserRule(self.catalogue, name)
        return NamedEepRule(self.catalogue, list(scenario.layout.eeps).index(name))

    def _compute_default_eeps(self, down: frozenset[Component]) -> Indices:
        return np.stack([rule.get_default_eeps(self.tables[down]) for rule in self.rules], axis=1)


class Phase:
    """The services and routes that apply under one set of `conditions`."""

    def __init__(self, router: Router, conditions: Conditions) -> None:
        self.router, self.conditions, self.catalogue = router, conditions, router.catalogue
        self.services = services = router.catalogue.build_services(conditions)
        self.services_by_hardware = [
            [services[index] for index in row]
            for row in self.catalogue.service_indices_by_hardware.tolist()
        ]
        """Hardware kinds × types: the service."""

    @classmethod
    def create_initial(cls, scenario: Scenario) -> Phase:
        """Create the phase of `scenario` before any event."""
        return cls(Router(Catalogue(scenario), RoutingTables(scenario)), Conditions())

    @functools.cached_property
    def table(self) -> RoutingTable:
        return self.router.tables[self.conditions.failed_components]

    @property
    def default_eeps(self) -> Indices:
        """Clients × routes: the EEP, or −1 for none. For a dynamic rule it is the nearest."""
        return self.router.get_default_eeps(self.conditions.failed_components)
