import numpy as np
import pytest

from learners import Feedback, Problem, Requests
from learners.art.smart import Smart


def create_smart(n_bits=4, **parameters):
    return Smart(Problem(4, n_bits), np.random.default_rng(0), **parameters)


def send_labels(smart, patterns, labels):
    ids = np.arange(len(labels))
    smart.update(Feedback(0.0, 0.0, ids, np.array(patterns), 0 * ids, labels=np.array(labels)))


def select_types(smart, patterns, available=True):
    request_count = len(patterns)
    available = np.broadcast_to(available, (request_count, 4))
    requests = Requests(
        np.arange(request_count), np.array(patterns), None, None, available, None, None
    )
    return smart.select(requests).tolist()


def test_correct_winner_snaps_and_misclassification_adds_node():
    smart = create_smart(vigilance=0.5)
    send_labels(smart, [[1, 1, 1, 0], [1, 1, 0, 1], [0, 0, 1, 1]], [2, 2, -1])
    layer = smart.nets[0].layer
    assert (layer.live, layer.top_down[0].tolist()) == (1, [1, 1, 0, 0])
    send_labels(smart, [[1, 1, 1, 1]], [3])
    assert select_types(smart, [[1, 1, 1, 1], [1, 1, 0, 0]]) == [3, 2]


def test_node_limit_adds_subnets_that_learn_parity():
    patterns = np.unpackbits(np.arange(32, dtype=np.uint8)[:, None], axis=1)[:, 3:]
    labels = patterns.sum(axis=1, dtype=int) % 2
    complement_coded = np.hstack([patterns, 1 - patterns])
    smart = create_smart(10, nodes=3, nets=100, vigilance=0.9)
    for _ in range(10):
        send_labels(smart, complement_coded, labels)
    assert smart.diagnostics()["subnets"] >= 10
    assert select_types(smart, complement_coded) == labels.tolist()

    loaded = create_smart(10, nodes=3, nets=100, vigilance=0.9)
    loaded.load_state(smart.state())
    assert select_types(loaded, complement_coded) == labels.tolist()


def test_a_pattern_whose_label_changes_is_relabelled():
    smart = create_smart()
    send_labels(smart, [[1, 1, 0, 0]] * 2, [1, 3])
    assert (select_types(smart, [[1, 1, 0, 0]]), smart.nets[0].layer.live) == ([3], 1)


def test_random_labels_cannot_grow_the_tree_past_its_limit():
    rng, smart = np.random.default_rng(0), create_smart(20, nodes=2, nets=5)
    send_labels(smart, rng.integers(2, size=(300, 20)), rng.integers(4, size=300))
    assert len(smart.nets) == 5


def test_unavailable_label_falls_back_to_most_frequent():
    smart = create_smart()
    assert set(select_types(smart, [[1, 1, 0, 0]] * 50, [False, True, False, True])) == {1, 3}
    send_labels(smart, [[1, 1, 0, 0]] * 2 + [[0, 0, 1, 1]], [0, 0, 2])
    assert select_types(smart, [[1, 1, 0, 0], [0, 0, 1, 1]], [False, True, True, True]) == [2, 2]


def test_saved_tree_with_cycle_is_rejected():
    smart = create_smart(nodes=2)
    send_labels(smart, np.eye(4), [0, 1, 2, 3])
    state = smart.state()
    state["targets"][1, 0] = -1
    with pytest.raises(ValueError, match="form a cycle"):
        create_smart(nodes=2).load_state(state)
