"""A mutated scenario either runs or raises an InputError."""

import copy
import math
import random

import pytest
from simulator.scenario_factory import SimulationResult, make_random_policy, make_random_scenario

from alansim import InputError, load
from alansim.scenario import bundled
from learners import Sees

EDGE_CASE_VALUES = [
    *(None, True, 0, 1, 2, -1, 0.5, 10**9, 10**30, 1e-18, 1e18, math.nan, math.inf),
    *("", " ", "all", "n0", "t0", "x", "a.b", "\0", "~", "~nobody/a", ".", "é" * 300, "100%"),
    *(f"{n} {unit}" for n in (0, 1e-18, 1e18) for unit in ("s", "B", "bit/s", "/s")),
    *([], {}, [[]], [None], ["n0", "n0"], {"n0": None}, {"choice": [0]}, {"most_central": 1}),
    *({"lognormal": {"median": m, "sigma": 10}} for m in ("1 s", "1e18 B", "1 bit/s", 1)),
]
OPTIONAL_KEYS = [
    "topology",
    "trace",
    "bandwidth_trace",
    "encoding",
    "learner",
    "saved_learner",
    "profile",
]
OPTIONAL_KEYS += [
    "advertised",
    "events",
    "failures",
    "links",
    "classes",
    "path",
    "time",
    "epoch",
    "speed",
]

pytestmark = pytest.mark.filterwarnings("error")


def iter_entries(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from iter_entries(value[key])


def try_running(scenario):
    try:
        scenario = load(scenario)
    except InputError as error:
        assert error.message.endswith((".", "?")), error
        return False
    if scenario.n_requests < 1000:
        records = SimulationResult(scenario, make_random_policy(scenario), Sees.EVERYTHING).records
        assert len(records) == scenario.n_requests and records.reward.between(0, 1).all()
    return True


def mutate_value(data, rng):
    data = copy.deepcopy(data) | {"epochs": 3, "epoch_length": 5, "decide_every": 2}
    for key in ("duration", "processes"):  # A process would make a long run too slow.
        data.pop(key, None)
    container, key = rng.choice(list(iter_entries(data)))
    replacement, draw = copy.deepcopy(rng.choice(EDGE_CASE_VALUES)), rng.random()
    if draw < 0.1:
        del container[key]
    elif draw < 0.3 and isinstance(container, dict):
        container[rng.choice(OPTIONAL_KEYS)] = replacement
    elif draw < 0.6 and isinstance(container[key], str) and " " in container[key]:
        container[key] = f"{rng.choice([0, 1e-18, 1e-9, 1e9, 1e18])} {container[key].split(' ')[1]}"
    else:
        container[key] = replacement
    return data


def mutate_bytes(text, rng):
    text = bytearray(text)
    for _ in range(rng.randint(1, 3)):
        offset = rng.randrange(len(text))
        replacement = rng.choice([*b"\0\t\n !\"#%&'*,-.0:<>?@[]{}|\xff"])
        text[offset : offset + rng.choice([0, 1, 1, 9])] = [replacement] * rng.choice([0, 1, 1, 3])
    return bytes(text)


def test_mutated_values_run_or_raise_input_error():
    rng, documents = (
        random.Random(1),
        [make_random_scenario(seed).document.data for seed in range(10)],
    )
    assert 50 < sum(try_running(mutate_value(rng.choice(documents), rng)) for _ in range(600)) < 550


def test_mutated_bytes_run_or_raise_input_error(tmp_path):
    rng, text, accepted_count = (
        random.Random(1),
        bundled.locate_scenario("drifting-mix").read_bytes(),
        0,
    )
    for _ in range(400):
        (tmp_path / "s.yaml").write_bytes(mutate_bytes(text, rng))
        accepted_count += try_running(tmp_path / "s.yaml")
    assert 10 < accepted_count < 390
