"""Generated scenarios under load, with a baseline that is independent of the oracle.

`generate_scenario(number)` is deterministic. Its baseline, `get_best_map(number)`, is the best
fixed map from class to choice that a coordinate search finds by simulation. Tune on `TUNING`, with
seeds from 1001, and reserve `REPORTED` and `HELD_OUT` for the final results.

    python benchmarks/loaded.py [--reported] [LEARNER ...]

Numbers above 1000 are the wide family, which also varies distance, loss, failures, short faults,
priority and the number of EEPs. Its baseline is `random`. Tune on `WIDE_TUNING`, and reserve
`WIDE_HELD_OUT` for the final results.

    python benchmarks/loaded.py --wide [--reported] [--seeds N] [LEARNER ...]
"""

import argparse
import functools
import hashlib
import json

import numpy as np
import pandas as pd
from measure import format_interval, print_table

import alansim
from alansim.experiments import metrics
from alansim.experiments.learner_config import resolve_learner
from alansim.experiments.learner_setup import LearnerPreparer
from alansim.experiments.runner import Runner
from alansim.network.eep import EEP_TOTALS
from alansim.workload.encoder import Encoder
from learners import Sees
from learners.meta.cache import get_cache_directory

TUNING = tuple(range(1, 13))
REPORTED, HELD_OUT = tuple(range(101, 111)), tuple(range(301, 311))
TUNING_SEEDS, REPORTED_SEEDS = (1001, 1002, 1003), tuple(range(1, 21))
EPOCH_COUNT, EPOCH_LENGTH = 150, 50
WIDE_TUNING, WIDE_HELD_OUT = tuple(range(1001, 1041)), tuple(range(2001, 2031))
WIDE_EPOCH_COUNT = 100
WIDE_LEARNERS = (
    *("oracle", "thompson", "linucb", "epsilon-greedy", "thompson(feedback=performance)"),
    *("snap-drift", "art", "lvq"),
    *(f"{name}(feedback=rewards)" for name in ("snap-drift", "art", "lvq")),
)
TOLERANCE = 0.02
"""The maximum allowed deficit in a learner's settled performance, relative to `random`."""

_SEARCH_SEED, _SEARCH_EPOCH_COUNT = 5001, 80
_SHORTLIST_SEEDS, _SHORTLIST_SIZE = (5002, 5003, 5004), 10
_IDLE_ARRIVALS = {"poisson": "0.001/s"}
_REWARD_WEIGHTS = (
    {"fit": 1},
    {"quality": 1},
    {"quality": 3, "latency": 1},
    {"fit": 3, "latency": 1},
    {"quality": 3, "price": 1},
)
_NETWORK_SHAPES = (
    "one EEP",
    "two routes",
    "low-bandwidth link",
    "one EEP",
    "three routes",
    "one rule",
)


def draw_properties(number):
    """Return the properties of scenario `number`. The moduli differ, to vary their combinations."""
    if number >= WIDE_TUNING[0]:
        return _draw_wide_properties(number)
    rng = np.random.default_rng([number, 0])
    return {
        "network": _NETWORK_SHAPES[number % 6],
        "weights": _REWARD_WEIGHTS[number % 5],
        "each_request": number % 4 in (1, 2),
        "load": round(0.7 + 1.5 * (number * 0.618034 % 1), 2),
        "bursty": bool(rng.random() < 0.4),
        "bounded": bool(rng.random() < 0.5),
        "short_deadlines": bool(rng.random() < 0.5),
        "misleading": bool(rng.random() < 0.3),
    }


@functools.cache
def generate_scenario(number):
    """Generate and load scenario `number`. Its `document.data` holds the generated keys."""
    properties, rng = draw_properties(number), np.random.default_rng([number, 1])
    if number >= WIDE_TUNING[0]:
        return alansim.load(_build_wide_scenario(properties, rng))
    network = _build_network(properties, rng)
    types = _build_types(properties, rng, has_multiple_routes=isinstance(network["routing"], list))
    document = {
        "epochs": EPOCH_COUNT,
        "epoch_length": EPOCH_LENGTH,
        "decide_every": 1 if properties["each_request"] else EPOCH_LENGTH,
        "network": network,
        "proxylets": types,
        "workload": {"arrivals": _IDLE_ARRIVALS, "classes": _build_classes(properties, rng, types)},
        "feedback": {"criteria": [{"weights": properties["weights"]}]},
    }
    rate = properties["load"] * _measure_capacity(alansim.load(document))
    document["workload"]["arrivals"] = _build_arrivals(rate, properties["bursty"], rng)
    return alansim.load(document)


def _build_arrivals(rate, is_bursty, rng):
    if not is_bursty:
        return {"poisson": f"{rate:.3g}/s"}
    # A cycle has 150 to 500 requests on average, and the mean rate equals `rate`.
    cycle_s, burst_fraction, burst_ratio = (
        rng.uniform(150, 500) / rate,
        rng.uniform(0.1, 0.3),
        rng.uniform(3, 6),
    )
    base_rate = rate / (1 - burst_fraction + burst_fraction * burst_ratio)
    states = (
        (base_rate, cycle_s * (1 - burst_fraction)),
        (base_rate * burst_ratio, cycle_s * burst_fraction),
    )
    return {
        "bursty": [
            {"rate": f"{state_rate:.3g}/s", "mean_duration": f"{duration:.3g} s"}
            for state_rate, duration in states
        ]
    }


def _draw_wide_properties(number):
    """Return the properties. `load` is the slot utilisation under uniformly random types."""
    rng = np.random.default_rng([number, 0])
    eep_count = (2, 3, 1, 5, 2, 10, 20)[number % 7]
    routings = ["learner", "learner", "learner", "least-loaded"]
    return {
        "eep_count": eep_count,
        "routing": str(rng.choice(routings)) if eep_count > 1 else "nearest",
        "distance": ("near", "mixed", "far")[number % 3],
        "loss": str(rng.choice(["none", "none", "some", "all"])),
        "failures": str(rng.choice(["none", "none", "some", "all"])),
        "transient_fault": ("none", "eep_down", "slow_down", "link_down")[number % 4],
        "priority": bool(rng.random() < 0.35),
        "weights": _REWARD_WEIGHTS[number % 5],
        "load": round(0.3 + 0.9 * (number * 0.618034 % 1), 2),
        "bursty": bool(rng.random() < 0.3),
        "bounded": bool(rng.random() < 0.5),
        "short_deadlines": bool(rng.random() < 0.5),
        "misleading": bool(rng.random() < 0.3),
    }


def _build_wide_scenario(properties, rng):
    """Return the keys of a scenario of the wide family."""
    network = _build_wide_network(properties, rng)
    eep_names = list(network["eeps"])
    types = _build_types(properties, rng, has_multiple_routes=True)
    if properties["routing"] == "learner":
        types = dict(list(types.items())[: max(1, 30 // len(eep_names))])
    classes = _build_classes(properties, rng, types)
    if len(types) == 1:
        for request_class in classes.values():
            request_class.pop("proxylets", None)
    shares, work_factors = np.array(
        [(config["share"], config["work"]) for config in classes.values()]
    ).T
    mean_time = np.mean(
        [_get_typical_time(type_config["execution_time"]) for type_config in types.values()]
    )
    capacity = sum(eep["slots"] * eep["speed"] for eep in network["eeps"].values())
    rate = properties["load"] * capacity / (mean_time * np.average(work_factors, weights=shares))
    duration = WIDE_EPOCH_COUNT * EPOCH_LENGTH / rate
    failures = []
    for name in _select_affected(properties["failures"], eep_names, rng):
        period, downtime_fraction = duration / rng.uniform(10, 60), rng.uniform(0.05, 0.4)
        failures.append(
            {
                "eep": name,
                "mean_time_to_failure": f"{period * (1 - downtime_fraction):.3g} s",
                "mean_time_to_repair": f"{period * downtime_fraction:.3g} s",
            }
        )
    return {
        "epochs": WIDE_EPOCH_COUNT,
        "epoch_length": EPOCH_LENGTH,
        "decide_every": 1,
        "network": network,
        "proxylets": types,
        "workload": {
            "arrivals": _build_arrivals(rate, properties["bursty"], rng),
            "classes": classes,
        },
        "failures": failures,
        "events": _build_transient_fault(properties["transient_fault"], eep_names, types, rng),
        "feedback": {"criteria": [{"weights": properties["weights"]}]},
    }


def _get_typical_time(execution_time):
    """Return the constant, mean or median of a distribution from `_build_types`, in seconds."""
    while isinstance(execution_time, dict):
        execution_time = next(iter(execution_time.values()))
    return float(execution_time.split()[0])


def _select_affected(extent, eep_names, rng):
    """Return none of `eep_names`, a random third of them, or all."""
    count = {"none": 0, "some": -(-len(eep_names) // 3), "all": len(eep_names)}[extent]
    return sorted(map(str, rng.permutation(eep_names)[:count]))


def _build_wide_network(properties, rng):
    """Return a star with one link from the client to each EEP."""
    eep_names, links, eeps = [f"eep-{i + 1}" for i in range(properties["eep_count"])], [], {}
    lossy_eeps = _select_affected(properties["loss"], eep_names, rng)
    delay_range = {"near": (1, 8), "mixed": (1, 150), "far": (40, 150)}[properties["distance"]]
    for name in eep_names:
        slot_count = int(rng.integers(1, 5 if len(eep_names) < 10 else 3))
        eeps[name] = {"slots": slot_count, "speed": round(rng.uniform(0.5, 2), 2)}
        if properties["bounded"]:
            eeps[name]["queue"] = slot_count * int(rng.integers(3, 13))
        if properties["priority"]:
            eeps[name]["discipline"] = "priority"
        delay = f"{rng.uniform(*delay_range):.0f} ms"
        links.append({"ends": ["users", name], "delay": delay, "bandwidth": "1 Gbit/s"})
        if name in lossy_eeps:
            links[-1]["loss"] = round(rng.uniform(0.05, 0.45), 2)
    return {"links": links, "clients": ["users"], "eeps": eeps, "routing": properties["routing"]}


def _build_transient_fault(fault, eep_names, types, rng):
    """Return the events of a fault that lasts 1 to 4 epochs, in the first quarter of the run."""
    if fault == "none":
        return []
    start_epoch = int(rng.integers(5, 20))
    end_epoch, name = start_epoch + int(rng.integers(1, 5)), str(rng.choice(eep_names))
    if fault == "slow_down":
        slowed_type = {
            "proxylet": max(types, key=lambda type_name: types[type_name]["output_ratio"])
        }
        start_event, end_event = {fault: slowed_type | {"execution": 100}}, {fault: slowed_type}
    else:
        target = name if fault == "eep_down" else ["users", name]
        start_event, end_event = {fault: target}, {fault.replace("down", "up"): target}
    return [{"epoch": start_epoch} | start_event, {"epoch": end_epoch} | end_event]


def _build_network(properties, rng):
    shape = properties["network"]
    eep_count = {"two routes": 2, "three routes": 3, "one rule": int(rng.integers(2, 4))}.get(
        shape, 1
    )
    eep_names, links, eeps = ("edge", "metro", "core")[:eep_count], [], {}
    for i, name in enumerate(eep_names):
        slot_count = 16 if shape == "low-bandwidth link" else int(rng.integers(1, 5))
        eeps[name] = {"slots": slot_count, "speed": round(rng.uniform(0.5, 2), 2) if i else 1}
        if properties["bounded"]:
            eeps[name]["queue"] = slot_count * int(rng.integers(3, 13))
        delay = rng.uniform(10, 60) if i else rng.uniform(1, 8)
        bandwidth = "4 Mbit/s" if shape == "low-bandwidth link" else "1 Gbit/s"
        ends = [eep_names[i - 1] if i else "users", name]
        links.append({"ends": ends, "delay": f"{delay:.0f} ms", "bandwidth": bandwidth})
    routing = (
        list(eep_names) if "routes" in shape else "least-loaded" if eep_count > 1 else "nearest"
    )
    return {"links": links, "clients": ["users"], "eeps": eeps, "routing": routing}


def _build_types(properties, rng, has_multiple_routes):
    """Return types whose execution times span 30-fold and correlate with quality and output."""
    type_count = int(rng.integers(4, 8) if has_multiple_routes else rng.integers(6, 13))
    levels = np.sort(np.r_[0, rng.random(type_count - 2), 1])
    times = 0.012 * 30**levels
    ranks = np.clip(levels + rng.normal(0, 0.12, type_count), 0, 1)
    min_quality, distribution = (
        rng.uniform(0.3, 0.65),
        rng.choice(["constant", "lognormal", "exponential"]),
    )
    types = {}
    for i in rng.permutation(type_count):
        time = f"{times[i]:.3g} s"
        distribution_parameters = {"lognormal": {"median": time, "sigma": 0.4}, "exponential": time}
        type_config = {
            "execution_time": time
            if distribution == "constant"
            else {str(distribution): distribution_parameters[distribution]}
        }
        type_config["output_ratio"] = round(float(0.05 * 15 ** ranks[i]), 3)
        if "fit" in properties["weights"]:
            rank = np.clip(ranks[i] + rng.normal(0, 0.2), 0, 1)
            type_config["bandwidth"] = f"{400 * 8**rank:.0f} kbit/s"
        else:
            type_config["quality"] = round(
                float(min_quality + (0.95 - min_quality) * ranks[i] ** 0.6), 3
            )
        if "price" in properties["weights"]:
            type_config["price"] = round(rng.uniform(1, 5), 1)
        types[f"type-{len(types) + 1}"] = type_config
    for name in rng.permutation(list(types))[: type_count // 3] if properties["misleading"] else ():
        advertised = {"execution_time": f"{rng.uniform(0.01, 0.04):.3g} s"}
        if "fit" in properties["weights"]:
            advertised["bandwidth"] = f"{400 * 8 ** rng.random():.0f} kbit/s"
        else:
            advertised["quality"] = round(rng.uniform(0.85, 0.99), 3)
        types[name]["advertised"] = advertised
    return types


def _build_classes(properties, rng, types):
    """Return the classes. `guarantee` has no effect here, and is unique to identify a class."""
    classes, class_count = {}, int(rng.integers(3, 6))
    for i in range(class_count):
        size = 20 * 5 ** rng.random()
        time_to_live = rng.uniform(0.6, 2) if properties["short_deadlines"] else rng.uniform(4, 15)
        class_config = {
            "share": round(rng.uniform(1, 3), 1),
            "guarantee": round(0.5 + 0.1 * i, 1),
            "size": {"uniform": [f"{0.7 * size:.1f} kB", f"{1.3 * size:.1f} kB"]},
            "time_to_live": {
                "uniform": [f"{0.8 * time_to_live:.2f} s", f"{1.2 * time_to_live:.2f} s"]
            },
        }
        if "fit" in properties["weights"]:
            requested_kbps = 400 * 8 ** ((i + rng.random()) / class_count)
            class_config["bandwidth"] = {
                "uniform": [f"{factor * requested_kbps:.0f} kbit/s" for factor in (0.9, 1.1)]
            }
        elif rng.random() < 0.3:
            class_config["proxylets"] = sorted(map(str, rng.permutation(list(types))[1:]))
        class_config["work"] = round(2 ** rng.uniform(-1, 0.6), 2)
        classes[f"class-{i + 1}"] = class_config
    return classes


def _measure_capacity(idle_scenario):
    """Return the requests/s that saturate the busiest EEP or link under idle-network choices."""
    simulation = alansim.Simulation(idle_scenario, Sees.EVERYTHING, seed=_SEARCH_SEED)
    for _ in range(10):
        requests = simulation.offer(EPOCH_LENGTH)
        simulation.step(requests.best(requests.expected_rewards))
    network, now, eeps = simulation.network, simulation.time, simulation.problem.eeps
    slot_times = np.array(network.get_eep_totals(now)[:: len(EEP_TOTALS)])
    slots, speeds = np.array([(eep.slots, eep.speed) for eep in eeps]).T
    # A load-aware routing rule distributes the work across all EEPs.
    busy_time = (
        (slot_times / slots).max()
        if len(idle_scenario.routes) > 1
        else slot_times @ speeds / (slots @ speeds)
    )
    return simulation.issued_count / max(busy_time, *network.get_hop_totals(now)[::2])


def _get_class_indices(requests):
    return np.rint((requests.values["guarantee"] - 0.5) * 10).astype(int)


def _simulate_map(scenario, choices, seed):
    """Return the performance per epoch of `choices`, a map from class index to choice index."""
    rewards, choices = [], np.array(choices)
    sink = lambda records: rewards.append(records["reward"])  # noqa: E731
    simulation = alansim.Simulation(scenario, Sees.NOTHING, seed=seed, sink=sink)
    while not simulation.done:
        simulation.step(choices[_get_class_indices(simulation.offer(EPOCH_LENGTH))])
    return np.concatenate(rewards).reshape(-1, EPOCH_LENGTH).mean(axis=1)


def _search_best_map(number):
    """Run a coordinate search from three initial maps, then simulate the best maps in full."""
    full_scenario = generate_scenario(number)
    short_scenario = alansim.load(full_scenario, {"epochs": _SEARCH_EPOCH_COUNT})
    scores = {}

    def score_map(choices):
        if choices not in scores:
            scores[choices] = _simulate_map(short_scenario, choices, _SEARCH_SEED)[
                _SEARCH_EPOCH_COUNT // 3 :
            ].mean()
        return scores[choices]

    sample_scenario = alansim.load(
        full_scenario, {"epochs": 1, "epoch_length": 500, "workload.arrivals": _IDLE_ARRIVALS}
    )
    requests = alansim.Simulation(sample_scenario, Sees.EVERYTHING, seed=_SEARCH_SEED).offer(500)
    class_indices, idle_rewards = _get_class_indices(requests), []
    for class_index in range(class_indices.max() + 1):
        mean_rewards = requests.expected_rewards[class_indices == class_index].mean(axis=0)
        idle_rewards.append(
            np.where(requests.available[class_indices == class_index][0], mean_rewards, -1)
        )
    available_choices = [np.flatnonzero(row >= 0).tolist() for row in idle_rewards]
    greedy_map = tuple(int(row.argmax()) for row in idle_rewards)
    common_choices = set.intersection(*map(set, available_choices))
    constant_maps = sorted(
        ((candidate,) * len(idle_rewards) for candidate in common_choices),
        key=score_map,
        reverse=True,
    )
    for best_map in (greedy_map, *constant_maps[:2]):
        previous = None
        while best_map != previous:
            previous = best_map
            for class_index, choices in enumerate(available_choices):
                best_map = max(
                    [
                        best_map,
                        *(
                            (*best_map[:class_index], candidate, *best_map[class_index + 1 :])
                            for candidate in choices
                        ),
                    ],
                    key=score_map,
                )
    shortlist = sorted(scores, key=scores.get, reverse=True)[:_SHORTLIST_SIZE]
    mean_curves = {
        candidate: np.mean(
            [_simulate_map(full_scenario, candidate, seed) for seed in _SHORTLIST_SEEDS], axis=0
        )
        for candidate in shortlist
    }
    return max(shortlist, key=lambda choices: mean_curves[choices][EPOCH_COUNT // 3 :].mean())


def _load_or_compute(number, name, compute):
    """Return `compute()`, cached on disk under `name` and the scenario's digest."""
    digest = hashlib.sha256(
        json.dumps(generate_scenario(number).document.data).encode()
    ).hexdigest()[:16]
    file = get_cache_directory() / "loaded" / f"{number}-{digest}-{name}.json"
    if not file.exists():
        value = compute()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(value))
    return json.loads(file.read_text())


def get_best_map(number):
    """Return each class's choice index in the best map. The search has dedicated seeds."""
    return _load_or_compute(number, "map", lambda: _search_best_map(number))


def measure_best_map(number, seeds):
    """Return the best map's settled performance on each seed."""
    choices = get_best_map(number)
    name = "-".join(map(str, choices))

    def simulate_seed(seed):
        return metrics.compute_settled_mean(
            _simulate_map(generate_scenario(number), choices, seed), np.ones(EPOCH_COUNT)
        )

    return np.array(
        [
            _load_or_compute(number, f"{name}-seed-{seed}", functools.partial(simulate_seed, seed))
            for seed in seeds
        ]
    )


def measure_settled_performance(learner, number, seeds):
    """Return a learner's mean reward in the last quarter of the run, on each seed."""
    scenario = generate_scenario(number)
    setup = LearnerPreparer().build_setup(
        scenario, resolve_learner(scenario, learner, {}), Encoder.from_scenario(scenario)
    )
    return np.array([Runner(setup, seed).run().summary["settled_performance"] for seed in seeds])


def measure_relative_performance(learner, numbers=TUNING, seeds=TUNING_SEEDS):
    """Return settled performance ÷ the best map's, as scenarios × seeds.

    `learner` is any value that `alansim.run` accepts.
    """
    rows = {
        number: measure_settled_performance(learner, number, seeds)
        / measure_best_map(number, seeds)
        for number in numbers
    }
    return pd.DataFrame.from_dict(rows, "index", columns=list(seeds))


def measure_advantage(learner, numbers=WIDE_TUNING, seeds=TUNING_SEEDS):
    """Return settled performance minus that of `random` on the same seed, as scenarios × seeds."""
    rows = {
        number: measure_settled_performance(learner, number, seeds)
        - _measure_random(number, tuple(seeds))
        for number in numbers
    }
    return pd.DataFrame.from_dict(rows, "index", columns=list(seeds))


@functools.cache
def _measure_random(number, seeds):
    return measure_settled_performance("random", number, seeds)


def print_advantages(learners, numbers, seeds):
    """Print the mean, with an interval over scenarios, and the worst, with one over seeds."""

    def build_row(learner):
        advantages = measure_advantage(learner, numbers, seeds)
        means = advantages.mean(axis=1)
        worst_number, failed_numbers = means.idxmin(), means.index[means < -TOLERANCE]
        intervals = (
            format_interval(values, "+.3f").replace("± +", "± ")
            for values in (means, advantages.T[worst_number])
        )
        return (
            f"`{learner}`",
            *intervals,
            worst_number,
            ", ".join(map(str, failed_numbers)) or "none",
        )

    header = "Minus `random`", "Mean", "Worst scenario", "Scenario number", f"Below −{TOLERANCE}"
    print_table(header, map(build_row, learners))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("learners", nargs="*", metavar="LEARNER")
    parser.add_argument("--wide", action="store_true", help="compare with random")
    parser.add_argument("--reported", action="store_true", help="use the held-out scenarios")
    parser.add_argument("--seeds", type=int, default=3, help="the seed count, with --wide")
    arguments = parser.parse_args()
    if arguments.wide:
        if arguments.seeds < 2:
            parser.error(f"--seeds must be >= 2 for an interval, got {arguments.seeds}")
        numbers, first_seed = (WIDE_HELD_OUT, 1) if arguments.reported else (WIDE_TUNING, 1001)
        seeds = range(first_seed, first_seed + arguments.seeds)
        print_advantages(arguments.learners or WIDE_LEARNERS, numbers, seeds)
        return
    numbers, seeds = (REPORTED, REPORTED_SEEDS) if arguments.reported else (TUNING, TUNING_SEEDS)
    table = pd.DataFrame({number: draw_properties(number) for number in numbers}).T
    table["best map"] = [measure_best_map(number, seeds).mean() for number in numbers]
    for learner in arguments.learners:
        table[learner] = measure_relative_performance(learner, numbers, seeds).mean(axis=1)
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
