"""The request lifecycle in idiomatic SimPy: processes, resources and timeouts.

It shares only the scenario's parameters with alansim, so it is both the speed baseline and the
tests' independent reference for every record.
"""

import functools
import itertools
import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import simpy

from alansim.workload.source import RequestSource


@dataclass(slots=True)
class PlainRequest:
    arrival_time: float
    client: str
    size: float
    time_to_live: float
    guarantee: float
    loss_draw: float
    proxylet: str
    execution: float
    bandwidth: float
    eep: Any = None
    route: Any = None
    """The route of the message that the request is waiting for."""
    wait_time: float = math.nan
    is_cold_start: bool = False
    reply_time: float = math.inf
    end_time: float = math.nan
    outcome: str = ""


def draw_requests(scenario, seed, types):
    """Return the requests that alansim draws for `seed`. `types` gives their type indices."""
    batch = RequestSource(scenario, seed).draw(scenario.n_requests)
    type_names, type_configs = zip(*scenario.settings.proxylets.items(), strict=True)
    execution_times = np.array(
        [
            type_config.execution_time.compute_quantiles(batch.execution_draws)
            for type_config in type_configs
        ]
    )
    types = np.broadcast_to(types, len(batch))
    columns = (
        batch.arrivals,
        np.array(scenario.layout.clients)[batch.clients],
        *(batch.values[name] for name in ("size", "time_to_live", "guarantee")),
        batch.loss_draws,
        np.array(type_names)[types],
        execution_times[types, np.arange(len(batch))],
        np.array([type_config.bandwidth for type_config in type_configs])[types],
    )
    return list(map(PlainRequest, *(column.tolist() for column in columns), strict=True))


class PlainHop:
    def __init__(self, env, ends, link):
        self.ends, self.delay, self.loss, self.rate = ends, link.delay, link.loss, link.bandwidth
        self.resource = simpy.Resource(env)


class Route(NamedTuple):
    nodes: list[str]
    hops: list[PlainHop]
    delay: float
    loss: float


class PlainEep:
    def __init__(self, env, name, eep_config):
        self.name, self.speed = name, eep_config.speed
        self.uses_priority = eep_config.discipline == "priority"
        resource_class = simpy.PriorityResource if self.uses_priority else simpy.Resource
        self.slots = resource_class(env, eep_config.slots)
        self.max_load = (
            math.inf if eep_config.queue is None else eep_config.slots + eep_config.queue
        )
        self.cache_capacity = math.inf if eep_config.cache is None else eep_config.cache
        self.cache, self.fetches = OrderedDict(), {}

    @property
    def load(self):
        return self.slots.count + len(self.slots.queue)


class Model:
    def __init__(self, scenario):
        self.env = env = simpy.Environment()
        self.layout, self.types = scenario.layout, scenario.settings.proxylets
        self.graph, self.hops = nx.Graph(), {}
        self.graph.add_nodes_from(self.layout.nodes)
        for link in self.layout.links.values():
            self.graph.add_edge(*link.ends, delay=link.delay)
            self.hops |= {ends: PlainHop(env, ends, link) for ends in (link.ends, link.ends[::-1])}
        self.eeps = [
            PlainEep(env, name, eep_config) for name, eep_config in self.layout.eeps.items()
        ]
        self.get_route = functools.cache(self.find_route)

    def run(self, requests):
        self.env.process(self.generate_arrivals(requests))
        self.env.run()
        return requests

    def find_route(self, source, target):
        delay, nodes = nx.single_source_dijkstra(self.graph, source, target, weight="delay")
        hops = [self.hops[ends] for ends in itertools.pairwise(nodes)]
        return Route(nodes, hops, delay, 1 - math.prod(1 - hop.loss for hop in hops))

    def choose_eep(self, request):
        return min(self.eeps, key=lambda eep: self.get_route(request.client, eep.name).delay)

    def generate_arrivals(self, requests):
        for request in requests:
            yield self.env.timeout(max(request.arrival_time - self.env.now, 0))
            self.start_request(request)

    def start_request(self, request):
        process = self.env.process(self.record_outcome(request))
        if request.time_to_live < math.inf:
            timer = self.env.timeout(request.time_to_live)
            timer.callbacks.append(lambda _: process.is_alive and process.interrupt("expired"))
        return process

    def record_outcome(self, request):
        try:
            request.outcome = yield from self.process_request(request)
        except simpy.Interrupt as interrupt:
            request.outcome = interrupt.cause
        except nx.NetworkXNoPath, nx.NodeNotFound:
            request.outcome = "failed"
        request.end_time = self.env.now

    def process_request(self, request):
        env, layout = self.env, self.layout
        request.eep = eep = self.choose_eep(request)
        request.route = self.get_route(request.client, eep.name)
        yield env.timeout(request.route.delay)
        request.route = None
        if eep.load >= eep.max_load:
            return "rejected"

        arrival_time = env.now
        slot_request = (
            eep.slots.request(-request.guarantee) if eep.uses_priority else eep.slots.request()
        )
        with slot_request:
            yield slot_request
            request.wait_time = env.now - arrival_time
            if request.proxylet in eep.cache:
                eep.cache.move_to_end(request.proxylet)
            elif layout.proxylet_server:
                request.is_cold_start = True
                if request.proxylet not in eep.fetches:
                    route = self.get_route(layout.proxylet_server, eep.name)
                    process = env.process(self.fetch_proxylet(eep, request.proxylet, route))
                    eep.fetches[request.proxylet] = route, process
                request.route, process = eep.fetches[request.proxylet]
                yield process
            if layout.server:
                request.route = self.get_route(layout.server, eep.name)
                yield env.process(
                    self.send_message(request.route, request.size, request.route.delay)
                )
            request.route = None
            yield env.timeout(request.execution / eep.speed)

        request.reply_time = env.now
        size = request.size * self.types[request.proxylet].output_ratio
        request.route = route = self.get_route(eep.name, request.client)
        paced_end_time = request.reply_time + 8 * size / request.bandwidth + route.delay
        yield env.process(self.send_message(route, size))
        if paced_end_time > env.now:
            yield env.timeout(paced_end_time - env.now)
        return "lost" if request.loss_draw < route.loss else "completed"

    def fetch_proxylet(self, eep, proxylet, route):
        yield from self.send_message(route, self.types[proxylet].code_size, route.delay)
        del eep.fetches[proxylet]
        eep.cache[proxylet] = None
        if len(eep.cache) > eep.cache_capacity:
            eep.cache.popitem(last=False)

    def send_message(self, route, size, request_delay=0.0):
        """Transfer `size` bytes. Runs as a separate process, to continue if the request expires."""
        if request_delay:
            yield self.env.timeout(request_delay)
        for hop in route.hops:
            if size and hop.rate < math.inf:
                yield from self.transmit_on_hop(hop, size)
            yield self.env.timeout(hop.delay)

    def transmit_on_hop(self, hop, size):
        with hop.resource.request() as link_request:
            yield link_request
            yield self.env.timeout(8 * size / hop.rate)
