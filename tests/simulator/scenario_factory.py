"""Factories of minimal and random test scenarios, and helpers that simulate them."""

import functools
import itertools
import random

import numpy as np
import pandas as pd

from alansim import Simulation, load, process
from alansim.model.measures import get_column_labels
from alansim.network.eep import EEP_TOTALS
from learners import Sees


def make_scenario(**overrides):
    """Build a scenario with one client and one slot. An override `a__b` sets the key `a.b`."""
    defaults = {
        "epochs": 1,
        "network": {"clients": ["edge"], "eeps": {"edge": {}}},
        "proxylets": {"a": {"execution_time": "1 s"}},
        "workload": {"arrivals": {"poisson": "1/s"}},
        "feedback": {"criteria": [{"weights": {"long_execution": 1}}]},
    }
    return load(defaults, {key.replace("__", "."): value for key, value in overrides.items()})


def make_link(source, target, delay=0, **properties):
    return {"ends": [source, target], "delay": f"{delay} s", **properties}


class SimulationResult:
    """Runs `scenario` to completion, and stores its offers, feedback and records.

    `policy` is one choice index for all requests, one index per request, or a function of an offer.
    """

    def __init__(self, scenario, policy=0, sees=Sees.REWARDS, seed=None, steps=(None,), **options):
        blocks, self.offers, self.feedbacks, self.issued = [], [], [], []
        self.simulation = simulation = Simulation(
            scenario, sees, seed=seed, sink=blocks.append, **options
        )
        if not callable(policy):
            fixed_choices = np.broadcast_to(policy, simulation.arrivals.request_count)
            policy = lambda requests: fixed_choices[requests.ids]  # noqa: E731
        for limit in itertools.cycle(steps):
            self.offers.append(simulation.offer(limit))
            self.feedbacks.append(simulation.step(policy(self.offers[-1])))
            self.issued.append(simulation.issued_count)
            if simulation.done:
                break
        columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
        self.choices = columns["proxylet"] * len(scenario.routes) + columns["route"]
        for name, names in get_column_labels(scenario).items():
            columns[name] = np.array([*names, ""], object)[columns[name]]
        self.records = pd.DataFrame(columns)

    def get_offered(self, name):
        return np.concatenate([getattr(requests, name) for requests in self.offers])

    def get_chosen(self, name):
        """Return the offer attribute `name` at each request's selected choice."""
        return self.get_offered(name)[self.records.id, self.choices]

    def get_eep_totals(self):
        node = len(EEP_TOTALS)
        totals = np.reshape(
            self.simulation.network.get_eep_totals(self.simulation.time), (-1, node)
        )
        return pd.DataFrame(totals, list(self.simulation.scenario.layout.eeps), EEP_TOTALS)


def simulate_records(scenario, policy=0, **options):
    return SimulationResult(scenario, policy, **options).records


def make_random_policy(scenario, seed=0):
    """Return a policy that selects a random available choice, determined by the request id."""
    scores = np.random.default_rng(seed).random((scenario.n_requests, len(scenario.choices)))
    return lambda requests: requests.best(scores[requests.ids % len(scores)])


def rescale_slots(env, network, period=0.3):
    """Resize each EEP by its load every `period`, often to fewer slots than are busy."""
    for step in itertools.count():
        yield env.timeout(period)
        for eep in network.eeps.values():
            eep.slots = 1 if step % 3 == 2 else min(1 + eep.load + eep.waiting, 5)


def register_rescale_processes():
    """Register `rescale_slots` as a process for each time unit: `rescale s`, `rescale min`, etc."""
    for unit, seconds in {"ms": 0.001, "s": 1, "min": 60, "h": 3600}.items():
        function = functools.partial(rescale_slots, period=0.3 * seconds)
        function.__name__ = f"rescale {unit}"
        process(function)


def make_random_scenario(seed, round_numbers=False):
    """Build a random scenario that uses every feature, with enough load to fill the queues.

    If `round_numbers` is true, delays and execution times are often equal, so events coincide.
    """
    rng = random.Random(seed)

    def draw_quantity(low, high, unit=""):
        value = rng.choice([low, high / 2, high]) if round_numbers else rng.uniform(low, high)
        return f"{value:.7f} {unit}"

    def sample_keys(probability=0.7, **properties):
        return {key: value for key, value in properties.items() if rng.random() < probability}

    def draw_service_properties():
        return sample_keys(
            0.4,
            start_up=draw_quantity(0, 300, "ms"),
            processing_rate=draw_quantity(0.4, 2, "MB/s"),
            output_ratio=draw_quantity(0, 2),
            code_size=draw_quantity(0, 80, "kB"),
        )

    def draw_distribution(low, high, unit=""):
        continuous = [
            {"uniform": [f"{low} {unit}", f"{high} {unit}"]},
            {"exponential": draw_quantity(high / 4, high / 2, unit)},
            {"lognormal": {"median": draw_quantity(high / 4, high / 2, unit), "sigma": 0.5}},
        ]
        discrete = [f"{high} {unit}", {"choice": [f"{low} {unit}", f"{high} {unit}"]}]
        return rng.choice(discrete if round_numbers else continuous)

    nodes = [f"n{index}" for index in range(rng.randint(2, 7))]
    pairs = [(rng.choice(nodes[:index]), nodes[index]) for index in range(1, len(nodes))]
    # A tree with equal delays has equidistant EEPs, but no tied paths.
    common_delay = sample_keys(0.3, delay=draw_quantity(0, 80, "ms"))
    candidate_pairs = [] if common_delay else itertools.combinations(nodes, 2)
    pairs += [pair for pair in candidate_pairs if pair not in pairs and rng.random() < 0.3]
    links = [
        {"ends": pair, "delay": draw_quantity(0, 80, "ms")}
        | common_delay
        | sample_keys(bandwidth=draw_quantity(1, 8, "Mbit/s"), loss=draw_quantity(0, 0.1))
        | sample_keys(
            0.4,
            reverse_bandwidth=draw_quantity(1, 8, "Mbit/s"),
            energy=draw_quantity(10, 400, "nJ/bit"),
        )
        for pair in pairs
    ]
    eeps = {
        name: sample_keys(
            slots=rng.randint(1, 4),
            queue=rng.randint(0, 6),
            cache=rng.randint(0, 3),
            speed=draw_quantity(0.5, 2),
            discipline=rng.choice(["fifo", "priority"]),
            hardware=rng.choice(["gpu", "tpu"]),
            keep_alive=draw_quantity(0, 1, "s"),
            power={"idle": draw_quantity(0, 10, "W"), "busy": draw_quantity(10, 40, "W")},
            price=draw_quantity(0, 2),
        )
        for name in rng.sample(nodes, rng.randint(1, min(4, len(nodes))))
    }
    clients = rng.sample(nodes, rng.randint(1, 2))
    network = {"links": links, "eeps": eeps, "clients": clients}
    network |= sample_keys(server=rng.choice(nodes), proxylet_server=rng.choice(nodes))
    network |= sample_keys(0.4, load_reports=draw_quantity(0.1, 1, "s"))
    rules = ["nearest", "least-loaded", "cached", *["on-path"] * ("server" in network)]
    rules += ["random", "round-robin", "two-choices", "least-delay"]
    routes = [*rules, *eeps, *["local"] * 2 * any(client in eeps for client in clients)]
    route_subset = list(dict.fromkeys(rng.sample(routes, rng.randint(2, 4))))
    route_subset += ["nearest"] * (route_subset == ["local"])
    network["routing"] = rng.choice([rng.choice(rules)] * 3 + [route_subset] * 4 + ["learner"])
    proxylets = {
        f"t{index}": {
            "execution_time": draw_distribution(0, 200, "ms"),
            "price": draw_quantity(1, 4),
        }
        | {"bandwidth": draw_quantity(0.2, 6, "Mbit/s"), "quality": draw_quantity(0.2, 1)}
        | sample_keys(code_size=draw_quantity(0, 80, "kB"), loss=draw_quantity(0, 0.05))
        | draw_service_properties()
        for index in range(rng.randint(2, 4))
    }
    for type_config in proxylets.values():
        gpu_properties = sample_keys(
            execution_time=draw_distribution(0, 100, "ms"),
            bandwidth=draw_quantity(0.2, 6, "Mbit/s"),
        )
        type_config |= sample_keys(
            0.5,
            hardware={
                "gpu": gpu_properties
                | sample_keys(quality=draw_quantity(0.2, 1))
                | draw_service_properties()
            },
        )

    terms = ["bandwidth", "long_execution", "short_execution", "price", "fit", "quality"]
    terms += ["energy"] * 2 * any("power" in eep for eep in eeps.values())
    fields = {
        "bandwidth": draw_distribution(1, 4, "Mbit/s"),
        "guarantee": {"choice": [0.1, 0.5, 0.9]},
    }
    fields |= sample_keys(
        time_to_live=draw_distribution(0, 2, "s"), loss=draw_distribution(0, 0.05)
    )
    fields |= sample_keys(0.5, work=draw_distribution(0.5, 2))
    terms += ["latency"] * ("time_to_live" in fields)
    rate = rng.uniform(4, 20)
    bursts = [{"rate": f"{state_rate}/s", "mean_duration": "1 s"} for state_rate in (0, 2 * rate)]
    daily = {"mean": f"{rate}/s", "swing": 1, "period": "5 s"}
    arrivals = [{"poisson": f"{rate}/s"}, {"bursty": bursts}, {"daily": daily}]
    arrivals += [{"periodic": draw_quantity(50, 200, "ms")}] * (1 + 2 * round_numbers)
    workload = {
        "arrivals": rng.choice(arrivals),
        "content": rng.choice(["server", "client"]),
        "requests": fields,
        "classes": {
            name: sample_keys(share=draw_quantity(1, 4), size=draw_distribution(0, 60, "kB"))
            for name in "xy"
        },
    } | sample_keys(patterns=rng.randint(2, 30), mobility={"users": 3, "stay": "2 s"})
    workload["classes"]["y"] |= sample_keys(
        0.5, work=draw_distribution(0.5, 3), proxylets=["t0", "t1"][: 1 + seed % 2]
    )
    if "patterns" in workload:
        workload["zipf"] = rng.random()

    epochs, epoch_length = rng.randint(4, 12), rng.randint(1, 40)
    span = epochs * epoch_length / rate
    components = (
        [("link", pair) for pair in pairs]
        + [("node", node) for node in nodes]
        + [("eep", item) for item in eeps]
    )
    candidate_events = [{"surge": rng.uniform(0.3, 3)}, {"mix": {"x": rng.choice([0, 9])}}]
    candidate_events += [{rng.choice(["withdraw", "introduce"]): "t1"} for _ in range(2)]
    candidate_events += [{"slow_down": {"proxylet": "t0", "execution": 2.5, "bandwidth": 1.5}}]
    candidate_events += [{"new_patterns": rng.randint(1, 9)}] * ("patterns" in workload)
    candidate_events += [
        {"link_rate": {"ends": link_config["ends"], "bandwidth": draw_quantity(0.5, 8, "Mbit/s")}}
        for link_config in links
        if "bandwidth" in link_config
    ]
    for kind, name in rng.sample(components, 2):
        candidate_events += [{f"{kind}_down": name}, {f"{kind}_up": name}]
    events = [
        rng.choice([{"epoch": rng.randint(1, epochs + 1)}, {"time": draw_quantity(0, span, "s")}])
        | event
        for event in candidate_events
        if rng.random() < 0.5
    ]
    failures = [
        {kind: name, "mean_time_to_failure": "3 s", "mean_time_to_repair": "0.3 s"}
        for kind, name in rng.sample(components, rng.randint(0, 3))
    ]
    criteria = [
        {
            "from_epoch": start,
            "weights": {term: draw_quantity(1, 3) for term in rng.sample(terms, 3)},
        }
        for start in (1, 3)
    ]
    # An EEP event cannot be paired with an event of its node.
    for up, down in (("node_up", "eep_down"), ("eep_up", "node_down"), ("node_up", "eep_up")):
        events = [
            item
            for item in events
            if up not in item or all(other_event.get(down) != item[up] for other_event in events)
        ]
    charging = sample_keys(charging=[{"from_guarantee": 0.5, "factor": 2}])
    run_settings = rng.choice([{"epochs": epochs}] * 2 + [{"duration": f"{round(span) + 4} s"}])
    run_settings |= sample_keys(
        0.4, decide_every=rng.choice([1, rng.randint(1, epoch_length)]), processes=["rescale s"]
    )
    register_rescale_processes()
    return load(
        {"seed": seed, "epoch_length": epoch_length, "network": network}
        | run_settings
        | {"proxylets": proxylets, "workload": workload, "events": events, "failures": failures}
        | {"feedback": {"criteria": criteria, "energy_budget": "5 J"} | charging}
    )
