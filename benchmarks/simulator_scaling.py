"""How the simulator's time and memory grow with the network and with the run.

python benchmarks/simulator_scaling.py [network] [devices] [growth] [memory]

Each run is `alansim.run` with snap-drift and writes its files, without plots. The traffic is
mixed.yaml's, decided once per epoch, except in the parts `memory` and `devices`.
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from measure import (
    compute_ratios,
    format_interval,
    print_table,
    read_peak_megabytes,
    time_interleaved,
)

import alansim

ARRIVAL_RATE = 40


def run_scenario(scenario):
    with tempfile.TemporaryDirectory() as directory:
        alansim.run(scenario, "snap-drift", out=directory, plot=False)


def build_network_scenario(node_count, eep_count, request_count):
    """Make every node a client. Five EEPs and five links each fail about ten times."""
    topology = {
        "generator": "barabasi_albert",
        "parameters": {"n": node_count, "m": 2},
        "defaults": {"delay": "2 ms", "bandwidth": "1 Gbit/s"},
    }
    network = {
        "topology": topology,
        "clients": "all",
        "eeps": {"most_central": eep_count, "slots": 16, "queue": 64, "cache": 6},
        "server": "0",
        "proxylet_server": "1",
    }
    overrides = {"network": network, "workload.arrivals.poisson": f"{ARRIVAL_RATE}/s"}
    scenario = alansim.load(
        "mixed", overrides | {"epochs": request_count // 50, "decide_every": 50}
    )
    links = list(scenario.layout.links.values())
    components = [{"eep": name} for name in list(scenario.layout.eeps)[:5]]
    components += [{"link": link.ends} for link in links[:: len(links) // 5][:5]]
    duration = request_count / ARRIVAL_RATE
    failure_times = {
        "mean_time_to_failure": f"{duration / 11} s",
        "mean_time_to_repair": f"{duration / 110} s",
    }
    return alansim.load(
        scenario, {"failures": [component | failure_times for component in components]}
    )


def build_types_scenario(type_count, request_count):
    def build_type_config(i):
        bandwidth = f"{30 * 70 ** (i / type_count):.0f} kbit/s"
        return {"bandwidth": bandwidth, "execution_time": "50 ms", "code_size": "60 kB"}

    overrides = {"proxylets": {f"type-{i}": build_type_config(i) for i in range(type_count)}}
    return alansim.load("mixed", overrides | {"epochs": request_count // 50, "decide_every": 50})


def build_devices_scenario(request_count):
    """Build 1,000 clients, each with a local EEP, and 20 types × 5 routes, chosen per request."""
    devices = [f"device-{i}" for i in range(1000)]
    access_properties = {"delay": "5 ms", "bandwidth": "40 Mbit/s"}
    links = [
        {"ends": [name, f"edge-{i % 10}"], **access_properties} for i, name in enumerate(devices)
    ]
    links += [{"ends": [f"edge-{i}", "cloud"], "delay": "30 ms"} for i in range(10)]
    eeps = {name: {"speed": 0.1} for name in devices} | {"cloud": {"slots": 256, "speed": 3}}
    eeps |= {f"edge-{i}": {"slots": 8} for i in range(10)}
    routing = ["local", "edge-0", "cloud", "least-loaded", "two-choices"]
    types = {
        f"model-{i}": {"quality": 0.6 + i / 60, "execution_time": f"{3 * 1.25**i:.1f} ms"}
        | {"output_ratio": 0.01}
        for i in range(20)
    }
    network = {"links": links, "clients": devices, "eeps": eeps, "routing": routing}
    overrides = {"network": network, "proxylets": types, "workload.arrivals": {"poisson": "500/s"}}
    return alansim.load("offloading", overrides | {"epochs": request_count // 50})


def _measure_run(build_scenario):
    run_scenario(alansim.load("mixed", {"epochs": 2}))
    start = time.process_time()
    scenario = build_scenario()
    run_scenario(scenario)
    seconds = time.process_time() - start
    return scenario.n_requests, seconds, read_peak_megabytes()


def print_time_and_memory(title, builders):
    """Run each scenario once, in a separate process to isolate its peak memory."""
    rows = []
    for name, build_scenario in builders.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            request_count, seconds, peak_mb = pool.submit(_measure_run, build_scenario).result()
        rows.append(
            (name, f"{request_count:,}", f"{seconds / request_count * 1e6:.1f}", f"{peak_mb:.0f}")
        )
    print_table([title, "Requests", "CPU µs per request", "Peak memory, MB"], rows)


def benchmark_network():
    sizes = {"30 nodes, 5 EEPs": (30, 5), "1,000 nodes, 50 EEPs": (1000, 50)}
    builders = {
        name: partial(build_network_scenario, *size, 1_000_000) for name, size in sizes.items()
    }
    print_time_and_memory("With about 100 outages", builders)


def benchmark_devices():
    sizes = 100_000, 1_000_000
    builders = {
        f"{request_count:,} requests": partial(build_devices_scenario, request_count)
        for request_count in sizes
    }
    print_time_and_memory("1,000 clients with EEPs, 100 choices", builders)


def benchmark_growth():
    def build_mixed_scenario(epoch_count, epoch_length):
        return alansim.load(
            "mixed",
            {"epochs": epoch_count, "epoch_length": epoch_length, "decide_every": epoch_length},
        )

    pairs = {
        "requests: 200 epochs of 50, and of 500": (
            build_mixed_scenario(200, 50),
            build_mixed_scenario(200, 500),
        ),
        "epochs: 200, and 2,000": (build_mixed_scenario(200, 50), build_mixed_scenario(2000, 50)),
        "nodes: 100, and 1,000": (
            build_network_scenario(100, 10, 20_000),
            build_network_scenario(1000, 10, 20_000),
        ),
        "types: 10, and 100": (build_types_scenario(10, 10_000), build_types_scenario(100, 10_000)),
    }
    rows = []
    for name, pair in pairs.items():
        small, large = time_interleaved(
            {i: partial(run_scenario, scenario) for i, scenario in enumerate(pair)}, 3
        ).values()
        rows.append(
            (
                name,
                format_interval(small),
                format_interval(large),
                format_interval(compute_ratios(large, small), ".1f"),
            )
        )
    print_table(["Ten times the", "CPU seconds, 1×", "CPU seconds, 10×", "Ratio"], rows)


def benchmark_memory():
    print_time_and_memory(
        "Long runs", {"reference-job": partial(alansim.load, "reference-job", {"epochs": 10_000})}
    )


PARTS = {
    "network": benchmark_network,
    "devices": benchmark_devices,
    "growth": benchmark_growth,
    "memory": benchmark_memory,
}

if __name__ == "__main__":
    for part_name in sys.argv[1:] or PARTS:
        PARTS[part_name]()
