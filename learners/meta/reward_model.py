"""A few-shot network that predicts the reward of a request and a choice."""

import numpy as np
import torch
from torch import Tensor

from learners.arrays import Bits, Floats, Indices
from learners.interface import Metafile, Problem
from learners.meta import SetupError, cache
from learners.meta.inner_loop import InnerLoop
from learners.meta.losses import HuberLoss
from learners.meta.methods import MetaLearningMethod
from learners.meta.networks import HEAD_WEIGHT_NAMES, MlpBackbone, NeuralNetwork, Weights
from learners.meta.training import load_trained_weights, use_single_thread

ADVERTISED_PROPERTIES = (
    "bandwidth",
    "execution_time",
    "output_ratio",
    "loss",
    "price",
    "quality",
    "processing_rate",
)
REWARD_OFFSET, REWARD_SCALE = 0.5, 4.0
"""The network predicts (reward − REWARD_OFFSET) × REWARD_SCALE, whose variance is about 1."""
MAX_RATE_HALVINGS = 20


def describe_choices(problem: Problem) -> Floats:
    """Return a feature row per choice: one-hot type and route, and advertised property ranks.

    Ranks range from −1 to 1, and let the network generalise between similar choices.
    """
    metafiles = problem.metafiles or [Metafile(str(i)) for i in range(problem.n_types)]
    attributes = sorted({name for metafile in metafiles for name in metafile.attributes})
    properties = np.array(
        [
            [getattr(metafile, name) for name in ADVERTISED_PROPERTIES]
            + [metafile.attributes.get(name, np.nan) for name in attributes]
            for metafile in metafiles
        ]
    )
    above, below = properties[:, None] > properties, properties[:, None] < properties
    ranks = above.mean(axis=1) - below.mean(axis=1)
    types = _encode_one_hot([metafile.proxylet or metafile.name for metafile in metafiles])
    routes = _encode_one_hot([metafile.route for metafile in metafiles])
    optional_columns = np.hstack([routes, ranks])
    return np.hstack([types, optional_columns[:, np.ptp(optional_columns, axis=0) > 0]])


def _encode_one_hot(names: list[str]) -> Floats:
    return np.array([[name == other for other in dict.fromkeys(names)] for name in names], float)


class RewardModel:
    """Predicts a reward from a request's bits and a choice's description.

    It adapts in torch and predicts in NumPy, which is several times faster for a single request.
    """

    def __init__(
        self, method: MetaLearningMethod, network: NeuralNetwork, checkpoint: cache.Arrays
    ) -> None:
        if "descriptions" not in checkpoint:
            raise SetupError(
                "the saved weights predict labels, but feedback=rewards. Use feedback=labels."
            )
        self._network, self._steps = network, method.last_step
        self._descriptions = checkpoint["descriptions"]
        self._initial_weights = load_trained_weights(checkpoint, method, network)
        self._inner_rates = method.get_inner_rates(self._initial_weights)
        self._set_weights({name: weight[None] for name, weight in self._initial_weights.items()})

    def adapt(self, bits: Bits, choices: Indices, rewards: Floats) -> None:
        """Run the inner loop on `rewards`, starting from the meta-trained weights."""
        support = make_examples(bits, self._descriptions[choices], rewards)
        inputs, targets = (tensor[None].double() for tensor in support)
        loop = InnerLoop(self._network, HuberLoss(), [0, self._steps], second_order=False)
        # Rows that are more correlated than those in meta-training can make the steps overshoot.
        with use_single_thread():
            for halvings in range(MAX_RATE_HALVINGS):
                rates = {name: rate / 2**halvings for name, rate in self._inner_rates.items()}
                weights = list(loop.adapt_weights(self._initial_weights, inputs, targets, rates))
                outputs = (
                    self._network.compute_outputs(task_weights, inputs, 0)
                    for task_weights in weights
                )
                loss_before, loss_after = (
                    loop.loss.compute_sum(tensor, targets) for tensor in outputs
                )
                if loss_after <= loss_before:
                    break
        self._set_weights(weights[bool(loss_after <= loss_before)])

    def predict_chosen(self, bits: Bits, choices: Indices) -> Floats:
        """Return the predicted reward of each request's choice."""
        return self._apply_later_layers(bits @ self._bit_weights + self._choice_offsets[choices])

    def predict_all(self, bits: Bits) -> Floats:
        """Return the predicted rewards, requests × choices."""
        rewards = np.empty((len(bits), len(self._choice_offsets)))
        # Process chunks that fit in the CPU cache.
        chunk_size = max(1, 2**16 // self._choice_offsets.size)
        for start in range(0, len(bits), chunk_size):
            request_terms = bits[start : start + chunk_size] @ self._bit_weights
            preactivations = request_terms[:, None] + self._choice_offsets
            rewards[start : start + chunk_size] = self._apply_later_layers(preactivations)
        return rewards

    def _set_weights(self, weights: Weights) -> None:
        assert isinstance(self._network.backbone, MlpBackbone)
        (first_weight, bias), *self._later_layers = (
            (weights[weight][0].detach().numpy().T.copy(), weights[bias][0].detach().numpy())
            for weight, bias in [*self._network.backbone.layer_names, HEAD_WEIGHT_NAMES]
        )
        # The first layer's output is a request term plus a choice term. Precompute the latter.
        self._bit_weights, description_weights = np.split(
            first_weight, [-self._descriptions.shape[1]]
        )
        self._choice_offsets = self._descriptions @ description_weights + bias

    def _apply_later_layers(self, outputs: Floats) -> Floats:
        for weight, bias in self._later_layers:
            outputs = np.maximum(outputs, 0) @ weight + bias
        return outputs[..., 0] / REWARD_SCALE + REWARD_OFFSET


def make_examples(bits: Bits, descriptions: Floats, rewards: Floats) -> tuple[Tensor, Tensor]:
    """Return the network's inputs and targets for requests, their choices and their rewards."""
    inputs = np.concatenate([bits, descriptions], axis=-1, dtype=np.float32)
    targets = ((rewards[..., None] - REWARD_OFFSET) * REWARD_SCALE).astype(np.float32)
    return torch.from_numpy(inputs), torch.from_numpy(targets)
