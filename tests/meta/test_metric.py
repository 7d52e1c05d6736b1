"""Tests of the metric-based methods against analytically computed values."""

import math

import pytest

pytest.importorskip("torch")

import torch

from learners.meta.inner_loop import InnerLoop
from learners.meta.losses import CrossEntropyLoss
from learners.meta.metric import MatchingNetMethod, ProtoNetMethod, SiameseMethod
from learners.meta.networks import MlpBackbone, NeuralNetwork
from learners.meta.tasks import TaskBatch

# With no layers, the features equal the inputs. Class 1 has no support example.
NETWORK = NeuralNetwork(MlpBackbone((2,)), 3)
TASKS = TaskBatch(
    torch.tensor([[[1.0, 0], [0, 2], [3, 0]]]),
    torch.tensor([[0, 2, 0]]),
    torch.tensor([[[2.0, 1], [5, 5]]]),
    torch.tensor([[0, 1]]),
)
COSINES = 2 / 5**0.5, 1 / 5**0.5
LOG_ODDS_OF_0_TO_2 = [
    (ProtoNetMethod(), -1 - -5),
    (MatchingNetMethod(), math.log(2) + 10 * (COSINES[0] - COSINES[1])),
    (SiameseMethod(), (-(2 + 2) / 2 - -3) / 2**0.5),
]


def compute_objective(method):
    loop = InnerLoop(NETWORK, CrossEntropyLoss(), [0], second_order=True)
    return method.compute_objective(
        loop, method.initialise_weights(NETWORK, torch.Generator()), TASKS, {0: 1.0}
    )


@pytest.mark.parametrize(("method", "log_odds"), LOG_ODDS_OF_0_TO_2)
def test_scores_and_loss_match_analytic_values(method, log_odds):
    weights = method.initialise_weights(NETWORK, torch.Generator())
    (outputs,) = method.predict(NETWORK, CrossEntropyLoss(), weights, TASKS, [0])
    probabilities = outputs.softmax(2)[0, 0].tolist()
    assert probabilities[1] == 0
    assert math.log(probabilities[0] / probabilities[2]) == pytest.approx(log_odds, 1e-5)
    # The second query's class has no support example, so its loss is ignored.
    assert compute_objective(method)[1].item() == pytest.approx(
        -math.log(probabilities[0]) / 2, 1e-4
    )
    predict = method.make_predictor(NETWORK, CrossEntropyLoss(), weights, *TASKS[:2])
    torch.testing.assert_close(predict(TASKS.query), outputs)


def test_siamese_weights_positive_and_negative_pairs_equally():
    positive_loss = math.log1p(math.exp(2 / 2**0.5))
    negative_loss = sum(math.log1p(math.exp(-l1 / 2**0.5)) for l1 in (3, 9, 8, 7)) / 4
    assert compute_objective(SiameseMethod())[0].item() == pytest.approx(
        (positive_loss + negative_loss) / 2
    )
