"""Tests of arrivals, classes, patterns, mobility and the encoder."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from simulator.scenario_factory import make_link, make_scenario

from alansim.workload.encoder import Encoder
from alansim.workload.source import RequestSource

CLASSES = {
    "small": {"share": 3, "size": {"uniform": ["1 B", "2 B"]}},
    "large": {"share": 1, "size": {"uniform": ["8 B", "9 B"]}},
}
THREE_CLIENT_NETWORK = {
    "links": [make_link(client, "edge") for client in "abc"],
    "clients": list("abc"),
    "eeps": {"edge": {}},
}


def draw_batch(epochs=40, **overrides):
    scenario = make_scenario(epochs=epochs, epoch_length=1000, **overrides)
    return RequestSource(scenario, 1).draw(scenario.n_requests)


def test_poisson_interarrival_times_are_exponential_and_clients_uniform():
    batch = draw_batch(workload__arrivals={"poisson": "240/min"}, network=THREE_CLIENT_NETWORK)
    assert stats.kstest(np.diff(batch.arrivals), stats.expon(scale=1 / 4).cdf).pvalue > 0.01
    assert stats.chisquare(np.bincount(batch.clients)).pvalue > 0.01


def test_bursts_have_the_mean_and_dispersion_of_a_markov_modulated_process():
    states = [{"rate": "1/s", "mean_duration": "3 s"}, {"rate": "9/s", "mean_duration": "1 s"}]
    arrivals = draw_batch(1000, workload__arrivals={"bursty": states}).arrivals
    counts = np.bincount((arrivals // 100).astype(int))[:-1]
    mean, variance, decay = 3, 0.75 * 0.25 * 8**2, 1 / 3 + 1
    assert counts.mean() == approx(100 * mean, rel=0.02)
    assert counts.var() == approx(100 * (mean + 2 * variance / decay), rel=0.1)


def test_daily_rate_peaks_at_configured_time():
    daily = {"mean": "1/s", "swing": "80%", "period": "1 h", "peak": "15 min"}
    arrivals = draw_batch(72, workload__arrivals={"daily": daily}).arrivals
    fourier_coefficient = np.exp(2j * np.pi * arrivals / 3600).mean()
    assert (2 * abs(fourier_coefficient), np.angle(fourier_coefficient)) == approx(
        (0.8, np.pi / 2), abs=0.02
    )
    assert arrivals[-1] == approx(72_000, rel=0.02)


def test_surge_multiplies_configured_rate_from_its_epoch_or_time():
    baseline = draw_batch().arrivals
    events = [{"time": "20000 s", "surge": 0.5}, {"epoch": 11, "surge": 4}]
    surged = draw_batch(80, events=events).arrivals
    assert list(surged[:10_001]) == list(baseline[:10_001])
    assert np.diff(surged[10_000:40_000]) == approx(np.diff(baseline[10_000:]) / 4, abs=1e-9)
    assert np.diff(surged[surged > 20_000]).mean() == approx(2, rel=0.03)


def test_timed_surge_preserves_daily_phase():
    daily = {"daily": {"mean": "1/s", "swing": 1, "period": "1 h"}}
    arrivals = draw_batch(workload__arrivals=daily, events=[{"time": "2 h", "surge": 3}]).arrivals
    assert np.bincount((arrivals // 3600).astype(int))[:4] == approx(
        [3600, 3600, 10_800, 10_800], rel=0.04
    )


@pytest.mark.parametrize(
    ("specification", "expected_distribution"),
    [
        ({"exponential": "2 kB"}, stats.expon(scale=2000)),
        ({"uniform": ["1 kB", "3 kB"]}, stats.uniform(1000, 2000)),
        ({"lognormal": {"median": "2 kB", "sigma": 0.7}}, stats.lognorm(0.7, scale=2000)),
        ({"choice": ["4 B", "2 B", "3 B"]}, stats.randint(2, 5)),
    ],
)
def test_distributions_match_scipy(specification, expected_distribution):
    distribution = make_scenario(
        workload__requests={"size": specification}
    ).settings.workload.requests.size
    levels = np.linspace(0.01, 0.99, 20)
    assert distribution.compute_quantiles(levels) == approx(expected_distribution.ppf(levels))
    assert distribution.mean == approx(expected_distribution.mean())


@pytest.mark.parametrize("patterns", [None, 10])
def test_class_shares_are_constant_until_mix_event(patterns):
    batch = draw_batch(
        workload__classes=CLASSES,
        workload__requests={"size": "1 MB", "loss": "3%"},
        workload__patterns=patterns,
        events=[{"epoch": 21, "mix": {"large": 12}}],
    )
    assert batch.classes.reshape(2, -1).mean(axis=1) == approx([1 / 4, 12 / 15], abs=0.01)
    assert list(batch.values["size"] > 5) == list(batch.classes == 1)
    assert set(batch.values["loss"]) == {0.03}
    assert len(set(batch.values["size"])) == (patterns or len(batch))


def test_zipf_is_within_a_class_and_new_patterns_are_the_most_popular():
    settings = {"workload__classes": CLASSES, "workload__patterns": 4, "workload__zipf": 1}
    batch = draw_batch(80, **settings, events=[{"epoch": 41, "new_patterns": 1}])
    halves = zip(batch.values["size"].reshape(2, -1), batch.classes.reshape(2, -1), strict=True)
    ranked = []
    for (sizes, classes), pattern_count in zip(halves, (3, 4), strict=True):
        patterns, counts = np.unique(sizes[classes == 0], return_counts=True)
        zipf = 1 / np.arange(1, pattern_count + 1)
        assert np.sort(counts)[::-1] / counts.sum() == approx(zipf / zipf.sum(), abs=0.01)
        ranked.append(list(patterns[np.argsort(-counts)]))
    assert ranked[1][1:] == ranked[0]


def test_user_follows_path_with_configured_mean_stay():
    mobility = {"users": 1, "stay": "50 s", "path": ["c", "a", "b"]}
    clients = draw_batch(200, network=THREE_CLIENT_NETWORK, workload__mobility=mobility).clients
    moves = np.diff(clients) % 3
    assert clients[0] == 2
    assert (moves == 1).mean() == approx(1 / 50, rel=0.06)
    assert (moves == 2).mean() < 1 / 1000  # Two moves between requests.


def test_users_without_path_move_uniformly_to_other_clients():
    clients = draw_batch(
        200, network=THREE_CLIENT_NETWORK, workload__mobility={"users": 1, "stay": "50 s"}
    ).clients
    assert np.bincount(np.diff(clients) % 3)[1:] / len(clients) == approx([0.01, 0.01], rel=0.1)


def test_bins_set_two_adjacent_bits_and_include_upper_edge(make_trace_scenario):
    edges = {"size": ["10 B", "20 B"]}
    scenario = make_trace_scenario(
        [0] * 4, {"size": [1, 10, 11, 99]}, encoding={"bits_per_field": 4, "edges": edges}
    )
    bits = (
        Encoder.from_scenario(scenario)
        .encode(RequestSource(scenario, 1).draw(4).values)
        .reshape(4, 5, 4)
    )
    assert bits[:, 2].tolist() == [[1, 1, 0, 0], [1, 1, 0, 0], [0, 1, 1, 0], [0, 0, 1, 1]]
    assert (np.delete(bits, 2, axis=1) == [1, 1, 0, 0]).all()


def test_default_edges_are_quantiles():
    edges = Encoder.from_scenario(
        make_scenario(workload__requests={"size": {"uniform": [0, "1 kB"]}})
    ).edges
    assert edges["size"] == approx((250, 500, 750), abs=15)
