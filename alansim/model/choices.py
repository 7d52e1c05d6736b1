"""The learner's action space: pairs of a proxylet type and a route to an EEP."""

import numpy as np

from alansim.scenario.scenario import Scenario
from alansim.schema.conditions import Conditions
from alansim.workload.population import get_request_classes
from learners.arrays import Flags, Indices


class Choices:
    """Types × routes, indexed as `type × route count + route`."""

    def __init__(self, scenario: Scenario) -> None:
        self.names, self._types = scenario.choices, scenario.types
        self.proxylets, self.routes = np.divmod(np.arange(len(self.names)), len(scenario.routes))
        """The type index and the route index of each choice."""
        classes = get_request_classes(scenario.settings.workload).values()
        self.allowed = np.ones((len(classes), len(self._types)), bool)
        """Classes × types: which types can serve which class."""
        for row, request_class in zip(self.allowed, classes, strict=True):
            if request_class.proxylets:
                row[:] = np.isin(self._types, request_class.proxylets)

    def __len__(self) -> int:
        return len(self.names)

    def get_availability_mask(
        self, conditions: Conditions, classes: Indices, is_route_up: Flags
    ) -> Flags:
        """Return the availability mask, as requests × choices.

        `classes` holds each request's class index. `is_route_up` is requests × routes, and is true
        where the route has an EEP that is up.
        """
        is_offered = np.array([name not in conditions.withdrawn for name in self._types])
        types = (self.allowed & is_offered).take(classes, axis=0)
        if is_route_up.shape[1] == 1:
            return np.asarray(types)
        routes = is_route_up | ~is_route_up.any(axis=1, keepdims=True)
        return np.asarray(types[:, :, None] & routes[:, None, :]).reshape(len(classes), -1)

    def tile_by_type(self, by_route: Indices) -> Indices:
        """Tile `by_route` from requests × routes to a read-only requests × choices array."""
        by_choice = np.tile(by_route, len(self._types))
        by_choice.flags.writeable = False
        return by_choice
