"""Requests per CPU-second of the simulator, plain SimPy, Ciw, ns.py and cimba.

python benchmarks/simulator_speed.py [queue] [lifecycle]

alansim is timed from `alansim.run` to its last file, without plots. The peers keep their records
in memory, and the plain SimPy lifecycle gets pre-generated requests.
"""

import copy
import random
import statistics
import sys
import tempfile
from functools import partial

import numpy as np
import plain_simpy
import simpy
from measure import compute_ratios, format_interval, print_table, time_interleaved

import alansim

# The parameters of reference-job.yaml, and their mean latency by the Erlang C formula.
ARRIVAL_RATE, SLOT_COUNT, MEAN_EXECUTION_S, LINK_DELAY_S, EXPECTED_LATENCY_S = (
    280,
    4,
    0.010,
    0.001,
    0.01557,
)
REQUEST_COUNT = 100_000


def run_alansim(scenario, learner=None):
    with tempfile.TemporaryDirectory() as directory:
        alansim.run(scenario, learner, out=directory, plot=False)


def run_simpy_queue():
    env, rng, records = simpy.Environment(), random.Random(1), []
    slots = simpy.Resource(env, SLOT_COUNT)

    def process_request(request_id):
        arrival = env.now
        yield env.timeout(LINK_DELAY_S)
        with slots.request() as slot_request:
            yield slot_request
            wait = env.now - arrival - LINK_DELAY_S
            yield env.timeout(execution := rng.expovariate(1 / MEAN_EXECUTION_S))
        yield env.timeout(LINK_DELAY_S)
        records.append((request_id, arrival, wait, execution, env.now - arrival))

    def generate_arrivals():
        for request_id in range(REQUEST_COUNT):
            yield env.timeout(rng.expovariate(ARRIVAL_RATE))
            env.process(process_request(request_id))

    env.process(generate_arrivals())
    env.run()
    return [record[-1] for record in records]


def run_ciw_queue():
    """Return latencies. The link is not simulated, since it would need two more Ciw nodes."""
    import ciw

    ciw.seed(1)
    network = ciw.create_network(
        arrival_distributions=[ciw.dists.Exponential(ARRIVAL_RATE)],
        service_distributions=[ciw.dists.Exponential(1 / MEAN_EXECUTION_S)],
        number_of_servers=[SLOT_COUNT],
    )
    simulation = ciw.Simulation(network)
    simulation.simulate_until_max_customers(REQUEST_COUNT)
    return [
        record.exit_date - record.arrival_date + 2 * LINK_DELAY_S
        for record in simulation.get_all_records()
    ]


def run_ns_queue():
    """Return latencies. Four ports share one buffer, between two `Wire` elements."""
    from ns.packet.dist_generator import DistPacketGenerator
    from ns.packet.sink import PacketSink
    from ns.port.port import Port
    from ns.port.wire import Wire

    env, rng = simpy.Environment(), random.Random(1)
    draw_interarrival, draw_size = (
        partial(rng.expovariate, ARRIVAL_RATE),
        partial(rng.expovariate, 1 / MEAN_EXECUTION_S),
    )
    source = DistPacketGenerator(
        env, "client", draw_interarrival, draw_size, finish=REQUEST_COUNT / ARRIVAL_RATE
    )
    request_wire, reply_wire, sink = (
        Wire(env, lambda: LINK_DELAY_S),
        Wire(env, lambda: LINK_DELAY_S),
        PacketSink(env),
    )
    ports = [Port(env, rate=8) for _ in range(SLOT_COUNT)]
    for port in ports:
        port.store, port.out = ports[0].store, reply_wire
    source.out, request_wire.out, reply_wire.out = request_wire, ports[0], sink
    env.run()
    return sink.waits[0]


def run_cimba_queue():
    """Return only the mean latency. The link is not simulated, and no records are kept."""
    from cimba_queue import simulate_mean_latency

    return [simulate_mean_latency(REQUEST_COUNT) + 2 * LINK_DELAY_S]


def print_throughput(title, seconds, request_count, baseline):
    rows = [
        (
            name,
            format_interval([request_count / duration for duration in durations], ",.0f"),
            format_interval(compute_ratios(seconds[baseline], durations), ".2f"),
        )
        for name, durations in seconds.items()
    ]
    print_table([title, "Requests per CPU-second", f"÷ {baseline}"], rows)


def benchmark_queue():
    scenario = alansim.load("reference-job", {"epochs": REQUEST_COUNT // 1000})
    peers = {
        "plain SimPy": run_simpy_queue,
        "Ciw": run_ciw_queue,
        "ns.py": run_ns_queue,
        "cimba": run_cimba_queue,
    }
    latencies = {name: statistics.fmean(peer()) for name, peer in peers.items()}
    latencies["alansim"] = alansim.run(scenario).requests.latency_s.mean()
    assert all(abs(mean / EXPECTED_LATENCY_S - 1) < 0.05 for mean in latencies.values()), latencies
    seconds = time_interleaved({"alansim": partial(run_alansim, scenario), **peers})
    print_table(
        ["reference-job", "Requests per CPU-second", "alansim's ÷ this", "Mean latency, ms"],
        [
            (
                name,
                format_interval([REQUEST_COUNT / duration for duration in durations], ",.0f"),
                format_interval(compute_ratios(durations, seconds["alansim"]), ".2f"),
                f"{latencies[name] * 1000:.2f}",
            )
            for name, durations in seconds.items()
        ],
    )


def benchmark_lifecycle():
    request_count = 30_000
    per_epoch = alansim.load("mixed", {"epochs": request_count // 50, "decide_every": 50})
    per_request = alansim.load(per_epoch, {"decide_every": 1})
    single_request_epochs = alansim.load("mixed", {"epochs": request_count, "epoch_length": 1})
    # The fastest type minimises the work of the plain model, since few requests queue.
    type_index = per_epoch.types.index("tcp-bridge")
    requests = plain_simpy.draw_requests(per_epoch, 1, type_index)
    copies = [list(map(copy.copy, requests)) for _ in range(6)]

    def step_simulation():
        simulation, choice = alansim.Simulation(per_request), np.array([type_index])
        while not simulation.done:
            simulation.offer()
            simulation.step(choice)

    implementations = {
        "plain SimPy": lambda: plain_simpy.Model(per_epoch).run(copies.pop()),
        "snap-drift, `decide_every: 50`": partial(run_alansim, per_epoch, "snap-drift"),
        "snap-drift, `decide_every: 1`": partial(run_alansim, per_request, "snap-drift"),
        "thompson, `decide_every: 1`": partial(run_alansim, per_request, "thompson"),
        "snap-drift, `epoch_length: 1`": partial(run_alansim, single_request_epochs, "snap-drift"),
        "thompson, `epoch_length: 1`": partial(run_alansim, single_request_epochs, "thompson"),
        "`Simulation` alone, `decide_every: 1`": step_simulation,
    }
    print_throughput("mixed", time_interleaved(implementations), request_count, "plain SimPy")


PARTS = {"queue": benchmark_queue, "lifecycle": benchmark_lifecycle}

if __name__ == "__main__":
    for part_name in sys.argv[1:] or PARTS:
        PARTS[part_name]()
