"""Routing rules, which select the EEP of each request. To add one, subclass `RoutingRule`."""

import functools
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from alansim.model.numbers import EPSILON, Numbers
from alansim.model.services import Catalogue
from alansim.network.eep_state import EepState
from alansim.network.paths import Candidates, RoutingTable
from alansim.network.schedulers.base import Scheduler
from alansim.network.schedulers.registry import get_scheduler_classes
from alansim.workload.source import RequestBatch
from learners.arrays import Flags, Floats, Indices

RULES: dict[str, type[RoutingRule]] = {}


@dataclass(slots=True)
class RoutingRequest:
    """A request to be routed, identified by its row in a batch."""

    batch: RequestBatch
    row: int
    proxylets: Numbers
    """Its type index, or an array of type indices to select an EEP for each."""
    candidates: Candidates
    sequence_number: int
    """The number of earlier requests on this route."""

    @property
    def draw(self) -> float:
        """The request's uniform random number for routing."""
        return self.batch.routing_draws.item(self.row)


class RoutingRule:
    """A routing rule. A static rule overrides `get_default_eeps`, and a dynamic one `select`."""

    dynamic: ClassVar[bool] = False
    """Whether `select` is called for each request."""
    reads_request: ClassVar[bool] = False
    """Whether `select` reads the request's size, `draw` or `sequence_number`."""
    spread: ClassVar[Literal["first", "even", "capacity"]] = "first"
    """The long-run distribution of a client's requests over the EEPs, for the offered load."""

    def __init_subclass__(cls, name: str = "") -> None:
        if name:
            RULES[name] = cls

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue, self.layout = catalogue, catalogue.scenario.layout

    def get_default_eeps(self, table: RoutingTable) -> Indices:
        """Return each client's EEP index, or −1 if it has none."""
        return table.find_nearest_eeps()

    def varies_by_request(self, table: RoutingTable) -> bool:
        """Return whether one client's requests may go to different EEPs under the same loads."""
        return self.reads_request

    def select(self, request: RoutingRequest, state: EepState) -> Numbers:
        """Return an index into `request.candidates`, or one for each of `request.proxylets`."""
        return 0

    def predict(self, request: RoutingRequest, state: EepState) -> Numbers:
        """Predict the result of `select`, for a request that is not being sent yet."""
        return self.select(request, state)

    def compute_shares(self, table: RoutingTable) -> Floats:
        """Return EEPs × clients: the fraction of each client's requests that each EEP receives."""
        weights = np.isfinite(table.client_delays).astype(np.float64)
        if self.spread == "first":
            weights *= np.arange(len(weights))[:, None] == self.get_default_eeps(table)
        elif self.spread == "capacity":
            weights *= np.array([[eep.slots * eep.speed] for eep in self.layout.eeps.values()])
        return np.asarray(weights / weights.sum(axis=0).clip(EPSILON))


class NamedEepRule(RoutingRule):
    """Routes every request to one named EEP."""

    def __init__(self, catalogue: Catalogue, eep: int) -> None:
        super().__init__(catalogue)
        self._eep = eep

    def get_default_eeps(self, table: RoutingTable) -> Indices:
        return np.where(np.isfinite(table.client_delays[self._eep]), self._eep, -1)


class NearestRule(RoutingRule, name="nearest"): ...


class LocalRule(RoutingRule, name="local"):
    def get_default_eeps(self, table: RoutingTable) -> Indices:
        eeps = {name: index for index, name in enumerate(self.layout.eeps)}
        local_eeps = np.array([eeps.get(client, -1) for client in self.layout.clients])
        return np.where(
            np.isfinite(table.client_delays[local_eeps, np.arange(len(local_eeps))]), local_eeps, -1
        )


class OnPathRule(RoutingRule, name="on-path"):
    def get_default_eeps(self, table: RoutingTable) -> Indices:
        # Rounded, so that all EEPs on one path tie.
        total_delays = np.round(table.client_delays + table.server_delays[:, None], 12)
        return table.find_nearest_eeps(eep_mask=total_delays == total_delays.min(axis=0))


class CachedRule(RoutingRule, name="cached"):
    dynamic = True

    def select(self, request: RoutingRequest, state: EepState) -> Numbers:
        has_code = state.cached[:, request.proxylets] | state.fetching[:, request.proxylets]
        return has_code.take(request.candidates.eeps, axis=0).argmax(axis=0)


class RandomRule(RoutingRule, name="random"):
    dynamic, reads_request, spread = True, True, "even"

    def select(self, request: RoutingRequest, state: EepState) -> Numbers:
        return int(request.draw * len(request.candidates.eeps))


class RoundRobinRule(RoutingRule, name="round-robin"):
    dynamic, reads_request, spread = True, True, "even"

    def select(self, request: RoutingRequest, state: EepState) -> Numbers:
        eeps = request.candidates.eeps
        return eeps.argsort()[request.sequence_number % len(eeps)]


class LeastLoadedRule(RoutingRule, name="least-loaded"):
    dynamic, spread = True, "capacity"

    def varies_by_request(self, table: RoutingTable) -> bool:
        return table.has_equally_near_eeps

    def select(self, request: RoutingRequest, state: EepState) -> Numbers:
        return _select_minimum((state.load / state.capacity)[request.candidates.eeps], request)


class TwoChoicesRule(RoutingRule, name="two-choices"):
    dynamic, reads_request, spread = True, True, "capacity"

    def select(self, request: RoutingRequest, state: EepState) -> Numbers:
        eeps, delays = request.candidates.eeps, request.candidates.delays
        if (candidate_count := len(eeps)) == 1:
            return 0
        # One draw selects an ordered pair of distinct EEPs, so ties are broken at random.
        first_index, offset = divmod(
            int(request.draw * candidate_count * (candidate_count - 1)), candidate_count - 1
        )

        def get_sort_key(index: int) -> tuple[float, float]:
            eep = eeps.item(index)
            return state.load.item(eep) / state.capacity.item(eep), delays.item(index)

        return min(first_index, (first_index + 1 + offset) % candidate_count, key=get_sort_key)


class LeastDelayRule(RoutingRule, name="least-delay"):
    """Minimises the expected latency: transfers on idle links, queueing and service time.

    It assumes that every request at an EEP has this request's service time at the mean `work`.
    """

    dynamic, reads_request, spread = True, True, "capacity"

    def select(self, request: RoutingRequest, state: EepState) -> Numbers:
        eeps, delays, table = request.candidates
        catalogue, client = self.catalogue, request.batch.clients.item(request.row)
        size = request.batch.values["size"].item(request.row)
        services = self._services[request.proxylets][..., eeps]
        service_time = (
            catalogue.compute_mean_demand(services, catalogue.mean_work, size) / self._speeds[eeps]
        )
        from_eep, to_eep = table.paths.seconds_per_byte
        node = table.graph.clients[client]
        transfer_time = (
            2 * delays + size * catalogue["output_ratio"][services] * from_eep[eeps, node]
        )
        if catalogue.scenario.has_uploads:
            transfer_time += size * to_eep[eeps, node]
        elif server := self.layout.server:
            service_time += (
                2 * table.server_delays[eeps] + size * to_eep[eeps, table.graph.index[server]]
            )
        latency = self._predict_latency(service_time, state, eeps)
        # Single precision makes times equal if they differ only by rounding error.
        times = (transfer_time + latency).astype(np.float32)
        return (
            _select_minimum(times, request)
            if times.ndim == 1
            else [_select_minimum(row, request) for row in times]
        )

    def _predict_latency(self, service_time: Floats, state: EepState, eeps: Indices) -> Numbers:
        load, slots, (first_class, *other_classes) = (
            state.load[eeps],
            state.slots[eeps],
            self._scheduler_masks,
        )
        latency = first_class.predict_latency(service_time, load, slots)
        for cls in other_classes:
            predicted = cls.predict_latency(service_time, load, slots)
            latency = np.where(self._scheduler_masks[cls][eeps], predicted, latency)
        return latency

    @functools.cached_property
    def _scheduler_masks(self) -> dict[type[Scheduler], Flags]:
        """For each scheduler class in use, which EEPs have it."""
        classes = get_scheduler_classes(self.catalogue)
        return {
            cls: np.array([eep_class is cls for eep_class in classes])
            for cls in dict.fromkeys(classes)
        }

    @functools.cached_property
    def _services(self) -> Indices:
        """Types × EEPs."""
        return np.ascontiguousarray(
            self.catalogue.service_indices_by_hardware[self.catalogue.hardware[:-1]].T
        )

    @functools.cached_property
    def _speeds(self) -> Floats:
        return np.array([eep.speed for eep in self.layout.eeps.values()])


def _select_minimum(scores: Numbers, request: RoutingRequest) -> int:
    """Return the index of the lowest score. Ties are broken by delay, and then at random."""
    delays, best_index = request.candidates.delays, int(scores.argmin())
    if best_index + 1 == len(delays) or delays.item(best_index + 1) > delays.item(best_index):
        return best_index
    tied_indices = np.flatnonzero((scores == scores[best_index]) & (delays == delays[best_index]))
    return int(tied_indices[int(request.draw * len(tied_indices))])
