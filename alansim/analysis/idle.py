"""The expected reward of each choice for a request on an otherwise idle network."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from alansim.clock import Clock
from alansim.model.measures import RequestRecords
from alansim.model.numbers import Numbers
from alansim.model.rewards import Reward
from alansim.network.eep_state import EepState
from alansim.network.links import Hop, VaryingHop
from alansim.network.paths import NULL_PATH, NetworkPath
from alansim.network.phase import Phase
from alansim.network.routing import RoutingRequest
from alansim.scenario.scenario import Scenario
from alansim.schema.conditions import Component
from alansim.schema.events import Failure
from alansim.workload.source import RequestBatch
from learners.arrays import Flags, Floats, Indices

_NULL_HOP = Hop(("", ""), 0.0, np.inf, 0.0, Clock())


def compute_expected_rewards(
    requests: RequestBatch, phase: Phase, reward: Reward, clock: Clock, is_cold: bool = False
) -> Floats:
    """Return requests × choices: the expected reward on an idle network.

    Code caches and instances are assumed to be warm unless `is_cold` is true.
    """
    expected = np.empty((len(requests), len(phase.catalogue.scenario.choices)))
    for choice, proxylet, estimator in generate_idle_estimators(requests, phase, clock):
        expected[:, choice] = estimator.expect_reward(
            reward, estimator.build_records(proxylet, is_cold)
        )
    # Rounding errors grow with simulated time, and must not break ties between equal choices.
    return expected.round(9)


def generate_idle_estimators(
    requests: RequestBatch, phase: Phase, clock: Clock, eep_mask: Flags | None = None
) -> Iterator[tuple[int, int, IdleEstimator]]:
    """Yield the choice index, type index and route estimator of each choice.

    If `eep_mask` is given, a dynamic rule routes to the nearest EEP that the mask selects.
    """
    n_routes = len(phase.router.rules)
    for route in range(n_routes):
        estimator = None
        for proxylet, eeps in enumerate(resolve_idle_eeps(requests, phase, route, eep_mask).T):
            if estimator is None or (eeps != estimator.eeps).any():
                estimator = IdleEstimator(requests, phase, route, eeps, clock)
            yield proxylet * n_routes + route, proxylet, estimator


def resolve_idle_eeps(
    requests: RequestBatch, phase: Phase, route: int, eep_mask: Flags | None
) -> Indices:
    """Return requests × types: the EEP that `route` selects on an idle network, or −1."""
    scenario, rule = phase.catalogue.scenario, phase.router.rules[route]
    default_eeps, types = (
        phase.default_eeps[requests.clients, route],
        np.arange(len(scenario.types)),
    )
    if eep_mask is not None and rule.dynamic:
        default_eeps = phase.table.find_nearest_eeps(eep_mask[:, None])[requests.clients]
    eeps = np.broadcast_to(default_eeps[:, None], (len(requests), len(types)))
    if eep_mask is None and rule.varies_by_request(phase.table):
        eeps, idle_state = eeps.copy(), EepState(scenario)
        for row in np.flatnonzero(default_eeps >= 0).tolist():
            candidates = phase.table.get_candidates(requests.clients.item(row))
            request = RoutingRequest(requests, row, types, candidates, requests.ids.item(row))
            eeps[row] = candidates.eeps[rule.predict(request, idle_state)]
    return eeps


class _VectorizedPaths:
    """One path per request, stored by hop index so that all are traversed in one operation."""

    def __init__(self, paths: Sequence[NetworkPath], path_indices: Indices) -> None:
        self._paths, self._path_indices = paths, path_indices
        self.delay = np.array([path.delay for path in paths])[path_indices]
        self.loss = np.array([path.loss for path in paths])[path_indices]
        self.energy = np.array([path.energy for path in paths])[path_indices]
        self._hop_columns = []
        for hop_index in range(max(len(path.hops) for path in paths)):
            hops = [
                path.hops[hop_index] if hop_index < len(path.hops) else _NULL_HOP for path in paths
            ]
            rates, delays = np.array([(hop.rate, hop.delay) for hop in hops])[path_indices].T
            varying_hop_rows = {
                hop: np.flatnonzero(np.array([other is hop for other in hops])[path_indices])
                for hop in set(hops)
                if isinstance(hop, VaryingHop)
            }
            self._hop_columns.append((rates, delays, varying_hop_rows))

    def get_failure_rates(self, failures: Sequence[Failure]) -> Floats:
        """Return each path's failures per second, while all of its nodes and links are up."""
        rates = [
            sum(
                1 / failure.mean_time_to_failure
                for failure in failures
                if path.crosses_any(frozenset(failure.components))
            )
            for path in self._paths
        ]
        return np.array(rates, np.float64)[self._path_indices]

    def compute_delivery_times(self, start: Floats, sizes: Floats) -> Floats:
        """Return the delivery times of messages of `sizes` bytes that are sent at `start`."""
        time = start
        for rates, delays, varying_hop_rows in self._hop_columns:
            send_end_time = time + sizes / rates
            for hop, rows in varying_hop_rows.items():
                send_end_time[..., rows] = hop.compute_send_end(time[..., rows], sizes[rows])
            time = send_end_time + delays
        return np.where(sizes > 0, time, start + self.delay)


def _get_failure_rates(
    scenario: Scenario,
    eeps: Indices,
    reply_paths: _VectorizedPaths,
    content_paths: _VectorizedPaths,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return failures per second of each EEP, of it or its node, and of the two paths."""
    failures, rates = scenario.settings.failures, defaultdict[Component, float](float)
    for failure in failures:
        rates[failure.components[0]] += 1 / failure.mean_time_to_failure
    eep_rate, node_rate = np.array(
        [(rates["eep", name], rates["node", name]) for name in scenario.layout.eeps]
    )[eeps].T
    content_path_rate = np.maximum(content_paths.get_failure_rates(failures) - node_rate, 0)
    return (
        eep_rate,
        eep_rate + node_rate,
        reply_paths.get_failure_rates(failures),
        content_path_rate,
    )


class IdleEstimator:
    """Estimates each request's records on an idle network, for one route.

    `eeps` holds the EEP index of each request, or −1 for none.
    """

    def __init__(
        self, requests: RequestBatch, phase: Phase, route: int, eeps: Indices, clock: Clock
    ) -> None:
        self._requests, self._phase, self._route, self.eeps = requests, phase, route, eeps
        self._tolerance, table, scenario = clock.tolerance, phase.table, phase.catalogue.scenario
        n_clients, eep_configs = len(scenario.layout.clients), scenario.layout.eeps.values()
        pair_keys, path_indices = np.unique(
            eeps.clip(0) * n_clients + requests.clients, return_inverse=True
        )
        pairs = [divmod(pair, n_clients) for pair in pair_keys.tolist()]
        self._reply_paths = _VectorizedPaths(
            [table.get_path_to_client(*pair) or NULL_PATH for pair in pairs], path_indices
        )
        self._delivery_probability = np.where(eeps >= 0, 1 - self._reply_paths.loss, 0.0)
        """The probability that the request has an EEP and its reply is not lost."""
        self._speeds, self._slot_powers = np.array(
            [(config.speed, config.compute_slot_power(config.slots)) for config in eep_configs]
        )[eeps].T
        self._sizes = sizes = np.ascontiguousarray(requests.values["size"])
        self._deadlines = requests.arrivals + np.fmin(requests.values["time_to_live"], np.inf)
        if scenario.has_uploads:
            content_paths = _VectorizedPaths(
                [table.get_path_from_client(*pair) or NULL_PATH for pair in pairs], path_indices
            )
            self._eep_arrival_times = self._content_ready_times = (
                content_paths.compute_delivery_times(requests.arrivals, sizes)
            )
        else:
            server = scenario.content_server
            content_paths = _VectorizedPaths(
                [table.get_path_from_server(eep, server) or NULL_PATH for eep, _ in pairs],
                path_indices,
            )
            self._eep_arrival_times = requests.arrivals + self._reply_paths.delay
            self._content_ready_times = content_paths.compute_delivery_times(
                self._eep_arrival_times + content_paths.delay, sizes
            )
        self._content_energy = sizes * content_paths.energy
        self._failure_rates = None
        if scenario.settings.failures:
            self._failure_rates = _get_failure_rates(
                scenario, eeps, self._reply_paths, content_paths
            )

    def expect_reward(self, reward: Reward, records: RequestRecords) -> Floats:
        """Return each request's mean reward, given the link losses and the random failures."""
        rewards = reward(records)
        if self._failure_rates is not None:
            # Times to failure are exponential, so survival depends only on the time exposed.
            eep_rate, eep_and_node_rate, reply_rate, content_rate = self._failure_rates
            outbound = self._eep_arrival_times - self._requests.arrivals
            eep_time = records["wait_s"] + records["slot_time_s"]
            inbound = records["transit_s"] + self._reply_paths.delay
            exposure = (
                eep_rate * outbound
                + eep_and_node_rate * eep_time
                + reply_rate * (outbound + inbound)
            )
            rewards = rewards * np.exp(
                -exposure - content_rate * (self._content_ready_times - self._eep_arrival_times)
            )
        return np.asarray(rewards.mean(axis=0) * self._delivery_probability)

    def build_records(self, proxylet: int, is_cold: bool = False) -> RequestRecords:
        """Return the records of type `proxylet`, as execution time quantiles × requests.

        If `is_cold` is true, they include the code fetch and the instance start-up.
        """
        requests, catalogue = self._requests, self._phase.catalogue
        services = catalogue.get_service_index(self.eeps, proxylet)
        first_service, *other_services = np.unique(services).tolist()
        properties = self._get_service_properties(first_service)
        for index in other_services:  # The same type on other hardware.
            pairs = zip(self._get_service_properties(index), properties, strict=True)
            properties = [np.where(services == index, *pair) for pair in pairs]
        demand, bandwidth, output_ratio = properties
        execution = demand / self._speeds
        start_up_time = self._compute_start_up_time(services) if is_cold else 0.0
        send_end_time = self._content_ready_times + start_up_time + execution
        size, delay = self._sizes * output_ratio, self._reply_paths.delay
        delivery_time = self._reply_paths.compute_delivery_times(send_end_time, size)
        end_time = np.maximum(delivery_time, send_end_time + 8 * size / bandwidth + delay)
        records = RequestRecords(catalogue=catalogue, fields=requests.values, service=services)
        records |= {
            "id": requests.ids,
            "arrival_s": requests.arrivals,
            "client": requests.clients,
            "class": requests.classes,
            "work": catalogue.class_mean_work[requests.classes],
            "eep": self.eeps,
            "proxylet": proxylet,
            "route": self._route,
            "outcome": 0,
            "cold_start": is_cold,
            "completed": (end_time - self._deadlines <= self._tolerance) & (self.eeps >= 0),
            "wait_s": 0.0,
            "execution_s": execution,
            "end_s": end_time,
            "latency_s": end_time - requests.arrivals,
            "transit_s": np.where(size > 0, delivery_time - send_end_time - delay, 0.0),
            "pace_bps": bandwidth,
            "slot_time_s": self._content_ready_times
            - self._eep_arrival_times
            + start_up_time
            + execution,
            "slot_power_w": self._slot_powers,
            "link_energy_j": self._content_energy + size * self._reply_paths.energy,
        }
        return records

    def _compute_start_up_time(self, services: Numbers) -> Floats:
        """Return the seconds needed to fetch the code and start an instance."""
        catalogue, table = self._phase.catalogue, self._phase.table
        server = catalogue.scenario.layout.proxylet_server
        eeps, eep_indices = np.unique(self.eeps.clip(0), return_inverse=True)
        code_paths = _VectorizedPaths(
            [table.get_path_from_server(eep, server) or NULL_PATH for eep in eeps.tolist()],
            eep_indices,
        )
        now, sizes = (
            self._eep_arrival_times,
            np.broadcast_to(catalogue["code_size"][services], eep_indices.shape),
        )
        fetch_time = code_paths.compute_delivery_times(now + code_paths.delay, sizes) - now
        return fetch_time + np.nan_to_num(catalogue["start_up"][services])

    def _get_service_properties(self, index: int) -> list[Numbers]:
        """Return the demand quantiles, bandwidth and output ratio of service `index`."""
        service, times = (
            self._phase.services[index],
            self._phase.catalogue.get_time_quantiles(index),
        )
        times = times if times.shape[1] == 1 else times[:, self._requests.classes]
        return [
            service.compute_demand(times, 1.0, self._sizes),
            service.bandwidth,
            service.output_ratio,
        ]
