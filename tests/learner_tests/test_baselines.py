import math

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import log_softmax, softmax

from learners import Feedback, Metafile, Problem, Sees, registry
from learners.testing import environment

CLASSIFIERS = ["logistic", "nearest-neighbour", "perceptron", "mlp"]


def create_learner(name, problem=None):
    return registry.find(name).create_learner(
        problem or environment.build_problem(Sees.LABELS), np.random.default_rng(1)
    )


def generate_requests(request_count, n_types):
    requests = environment.SyntheticEnvironment(Sees.NOTHING).generate_requests(request_count)
    requests.available = np.ones((request_count, n_types), bool)
    return requests


def send_labels(learner, bits, labels):
    bits, labels = np.array(bits, np.uint8), np.array(labels)
    learner.update(Feedback(0, 0, np.arange(len(bits)), bits, 0 * labels, labels=labels))


def generate_labelled_bits(request_count):
    requests = environment.SyntheticEnvironment(Sees.LABELS).generate_requests(request_count)
    return requests.bits, environment.compute_expected_rewards(requests).argmax(axis=1)


def test_rule_of_thumb_selects_nearest_bandwidth():
    metafiles = tuple(Metafile(str(b), b) for b in (300, math.inf, 100, 1000))
    learner = create_learner("rule-of-thumb", Problem(4, 25, metafiles))
    requests = generate_requests(6, 4)
    requests.values["bandwidth"] = [120, 600, 9e9, math.nan, math.nan, 300]
    requests.available[4, 1] = False
    requests.available[5] = [False, True, False, False]
    assert learner.select(requests).tolist() == [2, 0, 3, 1, 3, 1]


def test_best_fixed_follows_the_running_mean_of_each_criterion():
    learner, requests = create_learner("best-fixed", Problem(2, 25)), generate_requests(3, 2)
    requests.criterion = 0
    requests.expected_rewards = np.array([[0.9, 0.5], [0.3, 0.6], [0.0, 0.9]])
    assert learner.select(requests).tolist() == [0, 0, 1]
    requests.expected_rewards = np.tile([0.5, 0.2], (3, 1))
    assert learner.select(requests).tolist() == [1, 1, 0]
    requests.criterion = 1
    requests.expected_rewards = np.tile([0.5, 0.501], (3, 1))
    assert learner.select(requests).tolist() == [1, 1, 1]


def test_best_fixed_mean_excludes_requests_where_type_was_unavailable():
    learner, requests = create_learner("best-fixed", Problem(2, 25)), generate_requests(4, 2)
    requests.expected_rewards = np.tile([0.5, 0.6], (4, 1))
    requests.available[:3, 1] = False
    assert learner.select(requests).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_learns_each_class_and_adapts_to_change(name):
    learner, (bits, labels) = create_learner(name), generate_labelled_bits(500)
    for true_labels in (labels, environment.N_TYPES - 1 - labels):
        for rows in np.arange(200).reshape(-1, 5):
            send_labels(learner, bits[rows], true_labels[rows])
        assert (
            np.mean(
                learner.select(generate_requests(500, environment.N_TYPES))[200:]
                == true_labels[200:]
            )
            > 0.9
        )


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_single_label_determines_choice(name):
    learner = create_learner(name)
    send_labels(learner, generate_labelled_bits(3)[0], [-1, 3, -1])
    assert learner.select(generate_requests(1, environment.N_TYPES)).tolist() == [3]


def test_window_holds_the_latest_labels():
    learner, bits = create_learner("logistic(window=3)"), generate_labelled_bits(6)[0]
    send_labels(learner, bits[:3], [0, 1, -1])
    send_labels(learner, bits[3:], [3, -1, 5])
    assert learner.labels.tolist() == [1, 3, 5]
    assert (learner.bits == bits[[1, 3, 5]]).all()


def test_logistic_reaches_the_penalised_optimum():
    learner, (bits, labels) = create_learner("logistic(penalty=0.5)"), generate_labelled_bits(25)
    send_labels(learner, bits, labels)
    labelled_types, x = np.unique(labels), np.c_[bits, np.ones(25)]
    weights = np.zeros((26, len(labelled_types)))
    for _ in range(3000):
        errors = softmax(x @ weights, axis=1) - (labels[:, None] == labelled_types)
        weights -= 0.01 * (x.T @ errors + 0.5 * weights)
    np.testing.assert_allclose(learner.weights[:, labelled_types], weights, atol=0.02)


def test_unweighted_nearest_neighbour_selects_nearest_available_label():
    learner = create_learner("nearest-neighbour(reach=0.01, relevance=0)", Problem(4, 4))
    send_labels(learner, [[1, 1, 0, 0], [0, 0, 1, 1], [0, 1, 1, 1]], [1, 2, 3])
    requests = generate_requests(4, 4)
    requests.bits = np.array([[1, 0, 0, 0], [0, 0, 0, 1], [1, 1, 1, 1], [1, 1, 0, 0]], np.uint8)
    requests.available[3, 1] = False
    assert learner.select(requests).tolist() == [1, 2, 3, 3]


def test_relevance_is_the_share_of_variance_that_labels_explain():
    learner = create_learner("nearest-neighbour(relevance=1)", Problem(2, 4))
    send_labels(learner, [[0, 0, 0, 1], [0, 1, 0, 1], [1, 0, 0, 1], [1, 1, 1, 1]], [0, 0, 1, 1])
    np.testing.assert_allclose(learner.weights, [1, 0, 1 / 3, 0])


def test_delta_rule_matches_expected_weights():
    learner = create_learner("perceptron(rate=0.5)", Problem(2, 2))
    send_labels(learner, [[1, 0], [0, 1]], [0, 1])
    # The first row adds 1/4 to type 0's bit 0 and bias, so the second finds an error of −1/4.
    np.testing.assert_allclose(learner.weights, [[1 / 4, 0], [-1 / 16, 1 / 4], [3 / 16, 1 / 4]])


def test_mlp_update_matches_numerical_gradient():
    learner = create_learner("mlp(hidden=3, steps=1, rate=1, decay=0.1)")
    (bits, labels) = generate_labelled_bits(10)
    learner.second = np.random.default_rng(0).normal(size=(4, 6))

    def get_weights():
        return np.append(learner.first, learner.second)

    def compute_loss(flat_weights):
        hidden_weights = flat_weights[:78].reshape(26, 3)
        output_weights = flat_weights[78:].reshape(4, 6)
        scores = (
            np.tanh(bits @ hidden_weights[:-1] + hidden_weights[-1]) @ output_weights[:-1]
            + output_weights[-1]
        )
        return (
            0.05 * flat_weights @ flat_weights
            - log_softmax(scores, axis=1)[np.arange(10), labels].mean()
        )

    before = get_weights()
    send_labels(learner, bits, labels)
    np.testing.assert_allclose(
        before - get_weights(), approx_fprime(before, compute_loss), atol=1e-5
    )


def test_mlp_learns_exclusive_or():
    learner = create_learner("mlp(steps=2000, decay=0)", Problem(2, 2))
    requests = generate_requests(4, 2)
    requests.bits = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.uint8)
    send_labels(learner, requests.bits, [0, 1, 1, 0])
    assert learner.select(requests).tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("name", "expected_last_choice"), [("logistic", 1), ("logistic(load=false)", 0)]
)
def test_labels_set_a_limit_on_the_backlog(name, expected_last_choice):
    """`slow` is labelled at a backlog of 3, and `fast` at 6. Most labels are `slow`."""
    metafiles = Metafile("slow", execution_time=1.0), Metafile("fast", execution_time=0.1)
    learner, requests = create_learner(name, Problem(2, 25, metafiles)), generate_requests(4, 2)
    requests.bits[:], requests.eeps = 0, np.full((4, 2), -1)
    requests.backlog = np.repeat([[0.0], [1.0], [3.0], [6.0]], 2, axis=1)
    choices, labels = learner.select(requests), np.array([0, 0, 0, 1])
    learner.update(Feedback(1.0, 1.0, requests.ids, requests.bits, choices, labels=labels))
    loaded = create_learner(name, learner.problem)
    loaded.load_state(learner.state())
    assert loaded.select(requests).tolist() == [0, 0, 0, expected_last_choice]
