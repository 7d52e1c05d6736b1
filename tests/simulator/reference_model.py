"""A reference model of every simulator feature, in unoptimised SimPy.

It schedules every delay, and has one process per request, message and idle instance. It shares only
the scenario's parameters and the random draws with alansim.
"""

import collections
import contextlib
import itertools
import math
from dataclasses import dataclass
from types import SimpleNamespace

import networkx as nx
import numpy as np
import plain_simpy
import simpy
from simulator.scenario_factory import rescale_slots

from alansim.workload.source import RequestSource


@dataclass
class ReferenceRequest(plain_simpy.PlainRequest):
    route_name: str = ""
    """The rule or the EEP that the learner chose."""
    work: float = 1.0
    execution_draw: float = 0.0
    routing_draw: float = 0.0
    energy: float = 0.0


def draw_requests(scenario, seed, choices):
    batch = RequestSource(scenario, seed).draw(len(choices))
    settings = scenario.settings
    route_names = settings.network.routing
    route_names = settings.network.eeps if route_names == ["learner"] else route_names
    pairs = list(itertools.product(settings.proxylets, route_names))
    return [
        ReferenceRequest(
            batch.arrivals.item(index),
            scenario.layout.clients[batch.clients[index]],
            *(batch.values[name].item(index) for name in ("size", "time_to_live", "guarantee")),
            batch.loss_draws.item(index),
            proxylet=pairs[choice][0],
            execution=math.nan,
            bandwidth=math.nan,
            route_name=pairs[choice][1],
            work=batch.work.item(index),
            execution_draw=batch.execution_draws.item(index),
            routing_draw=batch.routing_draws.item(index),
        )
        for index, choice in enumerate(choices)
    ]


class ReferenceEep(plain_simpy.PlainEep):
    def __init__(self, env, name, config):
        super().__init__(env, name, config)
        self.env, self.config, self.is_up = env, config, True
        self.reported_load = self.in_transit = 0
        self.idle, self.busy = [], 0
        """The idle instances, longest idle first, and the number of busy instances."""
        self.energy = self.instance_time = 0.0

    @property
    def is_full(self):
        queue_capacity = math.inf if self.config.queue is None else self.config.queue
        return self.slots.count >= self.slots.capacity and len(self.slots.queue) >= queue_capacity

    @property
    def power(self):
        power = self.config.power
        if not power:
            return math.nan
        utilisation = min(self.slots.count / self.slots.capacity, 1)
        return (power.idle + (power.busy - power.idle) * utilisation) * self.is_up

    @contextlib.contextmanager
    def acquire_instance(self, proxylet, start_up):
        idle_of_type = [candidate for candidate in self.idle if candidate.proxylet == proxylet]
        if idle_of_type:
            self.idle.remove(instance := idle_of_type[-1])
        else:
            instance = ReferenceInstance(proxylet, self.env.timeout(start_up))
        self.busy += 1
        self.evict_idle_instances()
        try:
            yield instance
        finally:
            self.busy -= 1
            if self.is_up:
                self.idle.append(instance)
                self.evict_idle_instances()
                instance.expiry_process = self.env.process(self.expire_instance(instance))

    def evict_idle_instances(self):
        while self.idle and len(self.idle) + self.busy > self.slots.capacity:
            del self.idle[0]

    def expire_instance(self, instance):
        if self.config.keep_alive is not None:
            yield self.env.timeout(self.config.keep_alive)
            if instance in self.idle and instance.expiry_process is self.env.active_process:
                self.idle.remove(instance)


class ReferenceInstance:
    def __init__(self, proxylet, start_event):
        self.proxylet, self.start_event = proxylet, start_event


class ReferenceEepControl:
    """The view of an EEP that a user-defined process receives."""

    def __init__(self, eep):
        self.eep = eep

    load = property(lambda self: self.eep.load)
    waiting = property(lambda self: len(self.eep.slots.queue))

    def resize(self, slots):
        resource = self.eep.slots
        resource._capacity = slots  # SimPy has no public way to resize a resource.
        for _ in range(slots):
            resource._trigger_put(None)
        self.eep.evict_idle_instances()

    slots = property(fset=resize)


class ReferenceModel(plain_simpy.Model):
    def __init__(self, scenario, changes):
        super().__init__(scenario)
        self.settings, self.changes = scenario.settings, collections.deque(changes)
        self.eeps = [ReferenceEep(self.env, *item) for item in self.layout.eeps.items()]
        self.uploads = self.settings.workload.content == "client"
        self.server = None if self.uploads else self.layout.server
        self.full_graph, self.failed_components, self.slowdowns = self.graph, frozenset(), {}
        self.requests, self.transfers, self.change_event = {}, {}, self.env.event()
        self.route_counts, self.reverse_hops = collections.Counter(), set()
        for link in self.settings.network.links:
            forward, reverse = tuple(link.ends), tuple(link.ends[::-1])
            self.hops[forward].energy = self.hops[reverse].energy = link.energy or 0
            if link.reverse_bandwidth:
                self.hops[reverse].rate = link.reverse_bandwidth
                self.reverse_hops.add(reverse)

    def run(self, requests):
        """Simulate `requests`, and meter the EEPs until all have ended and `duration` elapses."""
        env, self.pending_count = self.env, len(requests)
        env.process(self.generate_arrivals(requests))
        if self.settings.network.load_reports:
            env.process(self.report_load(self.settings.network.load_reports))
        if self.settings.processes:
            env.process(
                rescale_slots(
                    env,
                    SimpleNamespace(eeps={eep.name: ReferenceEepControl(eep) for eep in self.eeps}),
                )
            )
        duration_timeout = env.timeout(self.settings.duration or 0)
        while self.pending_count or not duration_timeout.processed:
            if elapsed := env.peek() - env.now:
                for eep in self.eeps:
                    eep.energy += elapsed * eep.power
                    eep.instance_time += elapsed * (len(eep.idle) + eep.busy)
            env.step()
        return requests

    def report_load(self, period):
        while True:
            yield self.env.timeout(period)
            for eep in self.eeps:
                eep.reported_load = eep.load + eep.in_transit

    def generate_arrivals(self, requests):
        for request_id, request in enumerate([*requests, None]):
            while self.changes and self.changes[0].first_id <= request_id:
                change = self.changes.popleft()
                yield self.env.timeout(max(change.time - self.env.now, 0))
                self.apply_conditions(change.conditions)
                while self.env.peek() == self.env.now:  # Its effects precede an arrival.
                    yield self.env.timeout(0)
            if request:
                yield self.env.timeout(max(request.arrival_time - self.env.now, 0))
                self.requests[self.start_request(request)] = request

    def apply_conditions(self, conditions):
        newly_failed, self.failed_components = (
            conditions.failed_components - self.failed_components,
            conditions.failed_components,
        )
        self.slowdowns = conditions.slowdowns
        self.graph = self.full_graph.copy()
        self.graph.remove_edges_from(
            component[1:] for component in self.failed_components if component[0] == "link"
        )
        self.graph.remove_nodes_from(
            component[1] for component in self.failed_components if component[0] == "node"
        )
        self.get_route.cache_clear()

        def is_hop_failed(ends):
            return ("link", *sorted(ends)) in newly_failed or any(
                ("node", end) in newly_failed for end in ends
            )

        def is_route_failed(route):
            return route and (
                is_hop_failed(route.nodes[:1]) or any(is_hop_failed(hop.ends) for hop in route.hops)
            )

        failed_eeps = [
            eep for eep in self.eeps if {("eep", eep.name), ("node", eep.name)} & newly_failed
        ]
        for process, request in self.requests.items():
            is_at_failed_eep = request.eep in failed_eeps and request.reply_time == math.inf
            if process.is_alive and (is_at_failed_eep or is_route_failed(request.route)):
                process.interrupt("failed")
        for process, route in self.transfers.items():
            if is_route_failed(route):
                self.transfers[process] = None
        for eep in self.eeps:
            for proxylet, (route, process) in list(eep.fetches.items()):
                if eep in failed_eeps or is_route_failed(route):
                    self.transfers[process] = None
                    del eep.fetches[proxylet]
            eep.is_up = not {("eep", eep.name), ("node", eep.name)} & self.failed_components
            if eep in failed_eeps:
                eep.cache.clear()
                eep.idle.clear()
        for ends, hop in self.hops.items():
            if ends not in self.reverse_hops:
                hop.rate = conditions.link_rates.get(("link", *sorted(ends)), hop.rate)
            if is_hop_failed(ends):
                hop.resource = simpy.Resource(self.env)
        self.change_event.succeed()
        self.change_event = self.env.event()

    def get_service(self, proxylet, eep):
        type_config = self.types[proxylet]
        hardware_config = type_config.hardware.get(eep.config.hardware)
        overrides = (
            {name: getattr(hardware_config, name) for name in hardware_config.model_fields_set}
            if hardware_config
            else {}
        )
        return SimpleNamespace(**dict(type_config) | overrides)

    def get_load(self, eep):
        return (
            eep.reported_load if self.settings.network.load_reports else eep.load + eep.in_transit
        )

    def choose_eep(self, request):
        sequence_number = self.route_counts[request.route_name]
        self.route_counts[request.route_name] += 1
        delays = {}
        for eep in self.eeps:
            with contextlib.suppress(nx.NetworkXNoPath, nx.NodeNotFound):
                if eep.is_up and self.get_route(eep.name, self.server or eep.name):
                    delays[eep] = round(self.get_route(request.client, eep.name).delay, 12)
        eeps, draw = sorted(delays, key=lambda eep: (delays[eep], eep.name)), request.routing_draw
        if request.route_name == "local" or request.route_name in self.layout.eeps:
            name = request.client if request.route_name == "local" else request.route_name
            eeps = [eep for eep in eeps if eep.name == name]
        if not eeps:
            raise nx.NetworkXNoPath

        def get_load_key(eep):
            return self.get_load(eep) / (eep.slots.capacity * eep.speed), delays[eep]

        def select_minimum(get_cost):
            costs = list(map(get_cost, eeps))
            tied = [eep for eep, cost in zip(eeps, costs, strict=True) if cost == min(costs)]
            return tied[int(draw * len(tied))]

        def get_total_delay(eep):
            with contextlib.suppress(nx.NetworkXNoPath, nx.NodeNotFound):
                return round(delays[eep] + self.get_route(eep.name, self.layout.server).delay, 9)
            return math.inf

        match request.route_name:
            case "cached" if self.layout.proxylet_server:
                return min(eeps, key=lambda eep: request.proxylet not in {*eep.cache, *eep.fetches})
            case "on-path":
                return min(eeps, key=get_total_delay)
            case "random":
                return eeps[int(draw * len(eeps))]
            case "round-robin":
                return list(delays)[sequence_number % len(delays)]
            case "two-choices" if len(eeps) > 1:
                eep_count = len(eeps)
                pairs = [
                    (eeps[first], eeps[(first + offset) % eep_count])
                    for first in range(eep_count)
                    for offset in range(1, eep_count)
                ]
                return min(pairs[int(draw * len(pairs))], key=get_load_key)
            case "least-loaded":
                return select_minimum(get_load_key)
            case "least-delay":
                return select_minimum(
                    lambda eep: (round(self.estimate_latency(request, eep), 9), delays[eep])
                )
        return eeps[0]

    def estimate_latency(self, request, eep):
        """Return the expected latency on `eep`, assuming that all requests equal `request`."""
        workload, service = self.settings.workload, self.get_service(request.proxylet, eep)

        def compute_transfer_time(source, target, size):
            route = self.get_route(source, target)
            return route.delay + sum(8 * size / self.get_configured_rate(hop) for hop in route.hops)

        classes = workload.classes.values()
        class_mean_work = [
            getattr(request_class.work or workload.requests.work, "mean", 1)
            for request_class in classes
        ]
        work = np.average(
            class_mean_work, weights=[request_class.share for request_class in classes]
        )
        service_time = (
            service.execution_time.mean * work + 8 * request.size / service.processing_rate
        )
        service_time /= eep.speed
        if self.server:
            service_time += compute_transfer_time(eep.name, self.server, 0)
            service_time += compute_transfer_time(self.server, eep.name, request.size)
        return (
            compute_transfer_time(request.client, eep.name, request.size * self.uploads)
            + service_time * max((self.get_load(eep) + 1) / eep.slots.capacity, 1)
            + compute_transfer_time(eep.name, request.client, request.size * service.output_ratio)
        )

    def get_configured_rate(self, hop):
        if hop.ends in self.reverse_hops:
            return hop.rate
        return self.layout.links["link", *sorted(hop.ends)].bandwidth

    def record_outcome(self, request):
        yield from super().record_outcome(request)
        self.pending_count -= 1

    def process_request(self, request):
        env, (execution_factor, bandwidth_factor) = (
            self.env,
            self.slowdowns.get(request.proxylet, (1, 1)),
        )
        request.eep = eep = self.choose_eep(request)
        service = self.get_service(request.proxylet, eep)
        execution_time = service.execution_time.compute_quantiles(
            np.array([request.execution_draw])
        ).item()
        demand = execution_time * request.work + 8 * request.size / service.processing_rate
        request.execution = demand * execution_factor / eep.speed

        eep.in_transit += 1
        try:
            yield self.start_transfer(
                request, request.client, eep.name, request.size * self.uploads
            )
        finally:
            eep.in_transit -= 1
        request.route = None
        if eep.is_full:
            return "rejected"
        eep_arrival_time = env.now
        resource_request = (
            eep.slots.request(-request.guarantee) if eep.uses_priority else eep.slots.request()
        )
        with resource_request:
            yield resource_request
            request.wait_time, start_time, power = (
                env.now - eep_arrival_time,
                env.now,
                eep.config.power,
            )
            slot_power = (power.busy - power.idle) / eep.slots.capacity if power else 0
            try:
                yield from self.serve_request(request, eep, service)
            finally:
                request.energy += slot_power * (env.now - start_time)

        request.reply_time, size = env.now, request.size * service.output_ratio
        yield self.start_transfer(request, eep.name, request.client, size)
        rate_limited_time = (
            request.reply_time
            + 8 * size * bandwidth_factor / service.bandwidth
            + request.route.delay
        )
        if rate_limited_time > env.now:
            yield env.timeout(rate_limited_time - env.now)
        return "lost" if request.loss_draw < request.route.loss else "completed"

    def serve_request(self, request, eep, service):
        if request.proxylet in eep.cache:
            eep.cache.move_to_end(request.proxylet)
        elif self.layout.proxylet_server:
            request.is_cold_start = True
            if request.proxylet not in eep.fetches:
                route = self.get_route(self.layout.proxylet_server, eep.name)
                process = self.env.process(self.fetch_proxylet(eep, request.proxylet, route))
                eep.fetches[request.proxylet] = route, process
            request.route, process = eep.fetches[request.proxylet]
            yield process
            request.route = None
        with contextlib.ExitStack() as stack:
            if service.start_up is not None:
                instance = stack.enter_context(
                    eep.acquire_instance(request.proxylet, service.start_up)
                )
                if not instance.start_event.processed:
                    request.is_cold_start = True
                    yield instance.start_event
            if self.server:
                yield self.start_transfer(
                    request, self.server, eep.name, request.size, is_round_trip=True
                )
                request.route = None
            yield self.env.timeout(request.execution)

    def fetch_proxylet(self, eep, proxylet, route):
        yield from self.send_message(route, self.get_service(proxylet, eep).code_size, route.delay)
        del eep.fetches[proxylet]
        eep.cache[proxylet] = None
        if len(eep.cache) > eep.cache_capacity:
            eep.cache.popitem(last=False)

    def start_transfer(self, request, source, target, size, is_round_trip=False):
        request.route = route = self.get_route(source, target)
        request.energy += 8 * size * sum(hop.energy for hop in route.hops)
        return self.env.process(self.send_message(route, size, route.delay * is_round_trip))

    def send_message(self, route, size, request_delay=0.0):
        """Send `size` bytes. An aborted message finishes its current hop, and then stops."""
        process = self.env.active_process
        self.transfers[process] = route
        yield self.env.timeout(request_delay)
        for hop in route.hops:
            if self.transfers[process] and size and hop.rate < math.inf:
                yield from self.transmit_on_hop(hop, size)
            yield self.env.timeout(hop.delay)
        if not self.transfers.pop(process):
            yield self.env.event()

    def transmit_on_hop(self, hop, size):
        with hop.resource.request() as resource_request:
            yield resource_request
            bits = 8 * size
            while bits > 0:
                start_time, rate, timeout = (
                    self.env.now,
                    hop.rate,
                    self.env.timeout(bits / hop.rate),
                )
                yield timeout | self.change_event
                bits = 0 if timeout.processed else bits - (self.env.now - start_time) * rate
