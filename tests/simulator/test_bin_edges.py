"""Tests of the encoder's default bin edges."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from simulator.scenario_factory import make_scenario

import alansim
from alansim.workload.encoder import Encoder


def get_bin_indices(scenario, sizes):
    return Encoder.from_scenario(scenario).get_bin_indices("size", np.array(sizes, float)).tolist()


@pytest.mark.parametrize("share", [10, 1, 0.01, 0])
@pytest.mark.parametrize("factor", [100, 0.01])
@pytest.mark.parametrize("sigma", [0.05, 0.6])
def test_rare_class_with_distinct_values_gets_separate_bin(share, factor, sigma):
    def make_size_distribution(median):
        return {"lognormal": {"median": f"{median} B", "sigma": sigma}}

    classes = {"common": {"share": 90, "size": make_size_distribution(1000)}}
    classes["rare"] = {"share": share, "size": make_size_distribution(1000 * factor)}
    size_factors, scenario = (
        np.exp(sigma * np.array([-2, 0, 2])),
        make_scenario(workload__classes=classes),
    )
    assert not set(get_bin_indices(scenario, 1000 * size_factors)) & set(
        get_bin_indices(scenario, 1000 * factor * size_factors)
    )
    assert len(set(get_bin_indices(scenario, 1000 * size_factors))) > 1


def test_rare_group_in_trace_gets_separate_bin(make_trace_scenario):
    rng = np.random.default_rng(1)
    sizes = rng.uniform(90, 110, 2000) * np.where(rng.random(2000) < 0.03, 100, 1)
    common_bin, rare_bin = get_bin_indices(
        make_trace_scenario(range(2000), {"size": sizes}), [110, 9000]
    )
    assert common_bin < rare_bin


def test_thompson_learns_both_common_and_rare_class():
    def make_request_class(rate):
        return {"bandwidth": {"uniform": [f"{0.9 * rate} kbit/s", f"{1.1 * rate} kbit/s"]}}

    scenario = make_scenario(
        epochs=60,
        proxylets={"slow": {"bandwidth": "100 kbit/s"}, "fast": {"bandwidth": "10 Mbit/s"}},
        workload__classes={
            "web": {"share": 9} | make_request_class(100),
            "video": make_request_class(10_000),
        },
        feedback__criteria=[{"weights": {"fit": 1}}],
    )
    summary = alansim.compare(scenario, ["thompson"], seeds=2, jobs=1).summary
    assert summary["settled_regret"].max() < 0.01


@pytest.mark.parametrize(
    ("size", "expected_distribution"),
    [
        ({"exponential": "1 kB"}, stats.expon(scale=1000)),
        ({"lognormal": {"median": "1 kB", "sigma": 2}}, stats.lognorm(2, scale=1000)),
    ],
)
def test_long_tail_is_not_detected_as_gap(size, expected_distribution):
    edges = Encoder.from_scenario(make_scenario(workload__requests={"size": size})).edges["size"]
    assert expected_distribution.cdf(edges) == approx([0.25, 0.5, 0.75], abs=0.02)


def test_edges_do_not_depend_on_trace_window(make_trace_scenario):
    full_scenario = make_trace_scenario(range(100), {"size": range(100, 200)})
    halves = [
        alansim.load(full_scenario, {"workload.trace.window": window})
        for window in ([0, "50 s"], ["50 s", "1 h"])
    ]
    assert (
        Encoder.from_scenario(halves[0])
        == Encoder.from_scenario(halves[1])
        == Encoder.from_scenario(full_scenario)
    )
