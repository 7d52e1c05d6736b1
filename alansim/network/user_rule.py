"""User-defined routing rules, and the arguments that they receive."""

import functools
from typing import Any, NamedTuple

import numpy as np

from alansim.model.numbers import Numbers
from alansim.model.services import Catalogue
from alansim.network.eep_state import EepState
from alansim.network.routing import RoutingRequest, RoutingRule
from alansim.plugins import ROUTING_RULE, Plugin


class EepReport(NamedTuple):
    """A candidate EEP. If `load_reports` is set, `load` is the value at the last report."""

    name: str
    load: int
    slots: int
    speed: float
    delay: float


class RoutedRequest:
    """The `request` argument of a user's rule. Fields such as `size` are also attributes."""

    def __init__(self, request: RoutingRequest, client: str, proxylet: str) -> None:
        batch, row, values = request.batch, request.row, request.batch.values
        self.id, self.time = batch.ids.item(row), batch.arrivals.item(row)
        self.client, self.draw = client, request.draw
        vars(self).update(zip(values.dtype.names or (), values.item(row), strict=True))
        self._proxylet, self._was_proxylet_read = proxylet, False

    @property
    def proxylet(self) -> str:
        self._was_proxylet_read = True
        return self._proxylet


class UserRule(RoutingRule):
    """Wraps a user's routing function. That may be stateful, so calls are kept to a minimum."""

    dynamic, spread = True, "capacity"

    def __init__(self, catalogue: Catalogue, name: str) -> None:
        super().__init__(catalogue)
        self._name, self._eeps = name, list(self.layout.eeps.items())
        self._last_selected = -1

    @functools.cached_property
    def _plugin(self) -> Plugin:
        return self.catalogue.plugins[ROUTING_RULE][self._name]

    def select(self, request: RoutingRequest, state: EepState) -> Numbers:
        eeps, delays, _ = request.candidates
        columns = (array.tolist() for array in (eeps, state.load[eeps], state.slots[eeps], delays))
        reports = [
            EepReport(self._eeps[eep][0], load, int(slots), self._eeps[eep][1].speed, delay)
            for eep, load, slots, delay in zip(*columns, strict=True)
        ]
        client = self.layout.clients[request.batch.clients[request.row]]
        selected_indices = []
        for proxylet in np.ravel(request.proxylets).tolist():
            routed_request = RoutedRequest(request, client, self.catalogue.scenario.types[proxylet])
            selected_indices.append(
                self._get_report_index(self._plugin(routed_request, list(reports)), reports)
            )
            if len(selected_indices) == 1 and not routed_request._was_proxylet_read:
                break
        self._last_selected = eeps.item(selected_indices[0])
        return selected_indices if len(selected_indices) > 1 else selected_indices[0]

    def predict(self, request: RoutingRequest, state: EepState) -> Numbers:
        """Return the index of the last selected EEP if it is a candidate, or else the nearest."""
        return (request.candidates.eeps == self._last_selected).argmax()

    def _get_report_index(self, selected: Any, reports: list[EepReport]) -> int:
        if not (isinstance(selected, EepReport) and selected in reports):
            raise self._plugin.make_result_error(
                f"must return one of its `eeps`, not {selected!r:.60}."
            )
        return reports.index(selected)
