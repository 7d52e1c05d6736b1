"""Convolutional backbones. Inputs are tasks × rows × channels × height × width.

Batch statistics are computed from each task's support set only, so queries are independent.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from learners.meta.networks import Backbone, Weights

BATCH_NORM_EPSILON = 1e-5
MIN_IMAGE_SIZE = 16
"""Each backbone downsamples its feature maps by a factor of 2 four times."""

FeatureMaps = list[Tensor]
"""Feature maps of the support set and the query set, if any: images × channels × height × width."""


class ConvUnit(NamedTuple):
    """A convolution and its batch normalisation."""

    name: str
    n_in: int
    n_out: int
    input_size: int
    """The height and width of the input, in pixels."""
    pooled: bool = False
    kernel_size: int = 3


@dataclass(frozen=True)
class ConvNet(Backbone):
    channels: int
    size: int
    width: int = 64

    @abstractmethod
    def iter_units(self) -> Iterator[ConvUnit]: ...

    def apply_units(self, weights: Weights, maps: FeatureMaps, n_tasks: int) -> FeatureMaps:
        for unit in self.iter_units():
            maps = [activations.relu() for activations in _apply_unit(unit, weights, maps, n_tasks)]
        return maps

    def extract_features(self, maps: Tensor) -> Tensor:
        return maps.mean((2, 3))

    @property
    def n_features(self) -> int:
        return [*self.iter_units()][-1].n_out

    @property
    def multiplication_count(self) -> int:
        return sum(
            unit.n_in * unit.n_out * (unit.kernel_size * unit.input_size) ** 2
            for unit in self.iter_units()
        )

    def initialise_weights(self, generator: torch.Generator) -> Weights:
        weights = {}
        for name, n_in, n_out, _, _, kernel_size in self.iter_units():
            # Normalisation cancels the scale, which only sets the effective learning rate.
            noise = torch.randn(n_out, n_in, kernel_size, kernel_size, generator=generator)
            weights[f"{name}.kernel"] = noise * (2 / (n_in + n_out)) ** 0.5 / kernel_size
            weights[f"{name}.gain"], weights[f"{name}.bias"] = torch.ones(n_out), torch.zeros(n_out)
        return weights

    def embed(self, weights: Weights, support: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        n_tasks = len(support)
        images = [batch.flatten(0, 1) for batch in (support, query) if batch.shape[1]]
        maps = self.apply_units(weights, images, n_tasks)
        support_features, *query_features = (
            self.extract_features(batch).reshape(n_tasks, -1, self.n_features) for batch in maps
        )
        return support_features, query_features[0] if query_features else support_features[:, :0]

    def embed_per_task(self, weights: Weights, inputs: Tensor, n_support: int) -> Tensor:
        # Run all tasks in one grouped convolution, with one channel group per task.
        n_tasks, n_rows = inputs.shape[:2]
        grouped_weights = {name: weight.flatten(0, 1) for name, weight in weights.items()}
        images = inputs.transpose(0, 1).flatten(1, 2).tensor_split([n_support])
        maps = torch.cat(
            self.apply_units(grouped_weights, [batch for batch in images if len(batch)], 1)
        )
        features = self.extract_features(maps.reshape(n_rows * n_tasks, -1, *maps.shape[2:]))
        return features.view(n_rows, n_tasks, -1).transpose(0, 1)


class Cnn4(ConvNet):
    """Four blocks of 3×3 convolution, batch normalisation, ReLU and 2×2 max pooling."""

    def iter_units(self) -> Iterator[ConvUnit]:
        for i in range(4):
            n_in = self.width if i else self.channels
            yield ConvUnit(f"conv{i + 1}", n_in, self.width, self.size >> i, pooled=True)

    def extract_features(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)

    @property
    def n_features(self) -> int:
        return self.width * (self.size >> 4) ** 2


class Vgg(ConvNet):
    """VGG-11's eight convolutions with batch normalisation, then global average pooling."""

    def iter_units(self) -> Iterator[ConvUnit]:
        n_in, input_size = self.channels, self.size
        for i, multiplier in enumerate((1, 2, 4, 4, 8, 8, 8, 8), 1):
            pooled = i in (1, 2, 4, 6)
            yield ConvUnit(f"conv{i}", n_in, multiplier * self.width, input_size, pooled)
            n_in, input_size = multiplier * self.width, input_size >> pooled


class ResNet12(ConvNet):
    """Four residual blocks of three convolutions. Each block doubles the channel count."""

    def iter_units(self) -> Iterator[ConvUnit]:
        n_in = self.channels
        for i in range(4):
            name, n_out, input_size = f"block{i + 1}", self.width << i, self.size >> i
            yield ConvUnit(f"{name}.shortcut", n_in, n_out, input_size, kernel_size=1)
            for j in range(3):
                yield ConvUnit(f"{name}.conv{j + 1}", n_out if j else n_in, n_out, input_size)
            n_in = n_out

    def apply_units(self, weights: Weights, maps: FeatureMaps, n_tasks: int) -> FeatureMaps:
        units = [*self.iter_units()]
        for block_start in range(0, len(units), 4):
            shortcut, *hidden_units, output_unit = units[block_start : block_start + 4]
            shortcut_maps = _apply_unit(shortcut, weights, maps, n_tasks)
            for unit in hidden_units:
                maps = [
                    _apply_leaky_relu(activations)
                    for activations in _apply_unit(unit, weights, maps, n_tasks)
                ]
            pairs = zip(
                _apply_unit(output_unit, weights, maps, n_tasks), shortcut_maps, strict=True
            )
            maps = [
                _apply_leaky_relu(functional.max_pool2d(residual + skip, 2))
                for residual, skip in pairs
            ]
        return maps


CONVNETS: dict[str, type[ConvNet]] = {"cnn4": Cnn4, "vgg": Vgg, "resnet12": ResNet12}


def _apply_leaky_relu(maps: Tensor) -> Tensor:
    return functional.leaky_relu(maps, 0.1)


def _apply_unit(unit: ConvUnit, weights: Weights, inputs: FeatureMaps, n_tasks: int) -> FeatureMaps:
    """Apply `unit`'s convolution, batch normalisation and optional max pooling to `inputs`.

    Pooling runs before normalisation, which then processes a quarter of the pixels. A maximum
    commutes only with a positive scale factor, so the sign of the gain is folded into the kernel.
    """
    kernel, gain, bias = (weights[f"{unit.name}.{suffix}"] for suffix in ("kernel", "gain", "bias"))
    sign = torch.ones_like(gain).copysign(gain.detach())
    kernel = (kernel * sign[:, None, None, None]).to(memory_format=torch.channels_last, copy=True)
    groups = inputs[0].shape[1] // unit.n_in
    maps = [
        functional.conv2d(x, kernel, padding=unit.kernel_size // 2, groups=groups) for x in inputs
    ]
    if unit.n_in * unit.kernel_size**2 < unit.n_out and not inputs[0].requires_grad:
        mean, variance = _compute_patch_moments(inputs[0], kernel, n_tasks)
    else:
        pixels = _flatten_pixels(maps[0], n_tasks)
        mean = pixels.mean(1, keepdim=True)
        deviations = pixels - mean
        variance = (deviations * deviations).mean(1, keepdim=True)
    scale = gain * sign * (variance + BATCH_NORM_EPSILON).rsqrt()
    shift = bias - mean * scale
    if unit.pooled:
        maps = [functional.max_pool2d(activations, 2) for activations in maps]
    return [
        shift.addcmul(_flatten_pixels(activations, n_tasks), scale)
        .view(len(activations), *activations.shape[2:], -1)
        .permute(0, 3, 1, 2)
        for activations in maps
    ]


def _flatten_pixels(maps: Tensor, n_tasks: int) -> Tensor:
    """Reshape to tasks × pixels × channels. Channels-last `maps` are not copied."""
    return maps.permute(0, 2, 3, 1).reshape(n_tasks, -1, maps.shape[1])


def _compute_patch_moments(images: Tensor, kernel: Tensor, n_tasks: int) -> tuple[Tensor, Tensor]:
    """Return the mean and variance of a convolution's output, from its input patches.

    For patches with mean μ and covariance C, filter k has output mean k·μ and variance kᵀCk. In the
    first layer the patches are much smaller than the feature maps, and need no gradient.
    """
    kernel_size = kernel.shape[-1]
    padded = torch.unflatten(functional.pad(images, [kernel_size // 2] * 4), 0, (n_tasks, -1))
    windows = padded.unfold(3, kernel_size, 1).unfold(4, kernel_size, 1)
    groups, patch_size = images.shape[1] // kernel.shape[1], kernel[0].numel()
    patches = windows.permute(0, 2, 5, 6, 1, 3, 4).reshape(n_tasks, groups, patch_size, -1)
    mean = patches.mean(3, keepdim=True)
    deviations = patches - mean
    covariance = deviations @ deviations.mT / patches.shape[3]
    filters = kernel.reshape(groups, -1, patch_size).mT
    variance = (covariance @ filters * filters).sum(2).clamp(min=0)
    return (mean.mT @ filters).view(n_tasks, 1, -1), variance.view(n_tasks, 1, -1)
