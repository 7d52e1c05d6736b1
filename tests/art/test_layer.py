import numpy as np
import pytest

from learners.art.layer import Layer


def run_reference_layer(patterns, n_nodes, winners, vigilance, bias, drift, performances):
    """Run a textbook ART layer: search by activation, reset on a mismatch, then update."""
    w, codes = [], []
    for pattern, p in zip(patterns.astype(float), performances, strict=True):
        order = sorted(
            range(len(w)), key=lambda j: -round(pattern @ w[j] / (bias + w[j].sum()), 12)
        )
        passed = [j for j in order if np.minimum(pattern, w[j]).sum() >= vigilance * pattern.sum()]
        for j in passed[:winners]:
            w[j] = (1 - p) * np.minimum(pattern, w[j]) + p * (w[j] + drift * (pattern - w[j]))
        if not passed and len(w) < n_nodes:
            passed = [len(w)]
            w.append(pattern)
        codes.append(passed[:winners] or order[:1])
    return np.array(w), codes


@pytest.mark.parametrize("winners", [1, 3])
@pytest.mark.parametrize("n_nodes", [4, 60])
@pytest.mark.parametrize("seed", range(3))
def test_kernel_matches_reference_implementation(winners, n_nodes, seed):
    rng = np.random.default_rng(seed)
    patterns = (rng.random((200, 16)) < 0.5).astype(np.uint8)
    performances = np.clip(rng.uniform(-0.4, 1.2, 20), 0, 1)
    layer = Layer(16, n_nodes, vigilance=0.47, bias=1.37, winners=winners, drift=0.2)
    outputs = [
        layer.present_patterns(batch, p)
        for batch, p in zip(np.split(patterns, 20), performances, strict=True)
    ]
    code, top_winners = map(np.concatenate, zip(*outputs, strict=True))

    w, expected = run_reference_layer(
        patterns, n_nodes, winners, 0.47, 1.37, 0.2, np.repeat(performances, 10)
    )
    assert top_winners.tolist() == [nodes[0] for nodes in expected]
    assert [np.flatnonzero(row).tolist() for row in code] == list(map(sorted, expected))
    assert max(map(len, expected)) >= min(winners, 2)
    top_down, bottom_up = layer.top_down[: layer.live].T, layer.bottom_up[:, : layer.live]
    np.testing.assert_allclose(top_down, w.T, atol=1e-12)
    np.testing.assert_allclose(bottom_up, w.T / (1.37 + w.sum(axis=1)), atol=1e-12)


@pytest.mark.parametrize(
    ("p", "expected"),
    [(0.0, [1, 0, 0.5, 0]), (1.0, [1, 0.75, 0.625, 0.25]), (0.5, [1, 0.375, 0.5625, 0.125])],
    ids=["intersection", "lvq", "halfway"],
)
def test_single_update_matches_expected_weights(p, expected):
    layer = Layer(4, 1, vigilance=0.5, bias=1, drift=0.25)
    layer.commit(np.array([1, 1, 0.5, 0]))
    layer.present_patterns(np.array([[1, 0, 1, 1]], np.uint8), p)
    assert layer.top_down[0].tolist() == expected
    assert layer.weight_movement == np.abs(np.subtract(expected, [1, 1, 0.5, 0])).sum()


def test_search_skips_node_that_fails_vigilance():
    pattern = np.array([[1, 1, 1, 1, 0, 0]], np.uint8)
    for vigilance, winner in (0.25, 0), (0.75, 1), (1.0, 2):
        layer = Layer(6, 3, vigilance=vigilance, bias=0.1)
        layer.commit(np.array([1.0, 0, 0, 0, 0, 0]))
        layer.commit(np.array([1.0, 1, 1, 0, 1, 1]))
        assert layer.present_patterns(pattern)[1] == [winner]


def test_weights_are_unchanged_without_learning():
    layer = Layer(4, 3, vigilance=0.9, bias=1)
    layer.commit(np.array([1.0, 1, 0, 0]))
    before = layer.top_down.copy()
    layer.present_patterns(np.eye(4, dtype=np.uint8), learning=False)
    assert layer.live == 1
    assert (layer.top_down == before).all()


def test_full_layer_reuses_node_only_after_idle_timeout():
    a, b, c = np.eye(3, dtype=np.uint8)
    layer = Layer(3, 2, vigilance=0.9, bias=1, idle_timeout=3)
    assert layer.present_patterns(np.array([a, b, a, c, c]))[1].tolist() == [0, 1, 0, 0, 0]
    assert layer.present_patterns(np.array([c, a]))[1].tolist() == [1, 0]
    assert layer.top_down.tolist() == [a.tolist(), c.tolist()]


def test_wrong_pattern_width_is_rejected():
    with pytest.raises(ValueError, match="4 bits, got 3"):
        Layer(4, 3, vigilance=0.5, bias=1).present_patterns(np.ones((1, 3), np.uint8))
