"""Device placement tests, with torch's `meta` device as a substitute for a GPU."""

import pytest

pytest.importorskip("torch")

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from learners.meta.convnets import Cnn4
from learners.meta.inner_loop import InnerLoop
from learners.meta.losses import CrossEntropyLoss
from learners.meta.method_registry import METHODS, make_method
from learners.meta.networks import MlpBackbone, NeuralNetwork
from learners.meta.tasks import TaskBatch

CASES = [(name, MlpBackbone((6, 8, 7)), (6,)) for name in METHODS]
CASES += [(name, Cnn4(1, 16, 10), (1, 16, 16)) for name in ("maml", "laanil")]


class SingleDeviceMode(TorchDispatchMode):
    """Rejects non-scalar operands on different devices, as CUDA does and `meta` does not."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [value for value in tree_leaves((args, kwargs)) if torch.is_tensor(value)]
        assert len({value.device for value in tensors if value.ndim}) <= 1, function
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(("name", "backbone", "shape"), CASES)
def test_meta_gradient_is_computed_on_the_device_of_the_weights(name, backbone, shape):
    method, network = make_method(name, {"steps": 1}), NeuralNetwork(backbone, 3)
    initial_weights = method.initialise_weights(network, torch.Generator())
    weights = {key: weight.to("meta").requires_grad_() for key, weight in initial_weights.items()}
    tasks = TaskBatch.from_rows(torch.zeros(1, 5, *shape), torch.zeros(1, 5).long(), 3).to("meta")
    step_weights = method.compute_step_weights(0)
    loop = InnerLoop(network, CrossEntropyLoss(), step_weights.keys(), second_order=True)
    with SingleDeviceMode():
        objective, _ = method.compute_objective(loop, weights, tasks, step_weights)
        gradients = torch.autograd.grad(objective, [*weights.values()], materialize_grads=True)
    assert all(gradient.is_meta for gradient in gradients)
