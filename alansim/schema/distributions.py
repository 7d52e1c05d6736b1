"""Distributions, each sampled by applying its quantile function to a uniform draw."""

import functools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
import scipy
from pydantic import PlainValidator

from alansim.schema import units
from alansim.schema.units import Dimension
from learners.arrays import Floats
from learners.parameters import format_suggestion


class Distribution(ABC):
    @classmethod
    @abstractmethod
    def parse(cls, argument: Any, dimension: Dimension) -> Self: ...

    @abstractmethod
    def compute_quantiles(self, probabilities: Floats) -> Floats: ...

    @property
    @abstractmethod
    def mean(self) -> float: ...


@dataclass(frozen=True)
class Constant(Distribution):
    value: float

    @classmethod
    def parse(cls, argument: Any, dimension: Dimension) -> Self:
        return cls(dimension.parse(argument))

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        return np.full(probabilities.shape, self.value)

    @property
    def mean(self) -> float:
        return self.value


@dataclass(frozen=True)
class Exponential(Distribution):
    scale: float

    @classmethod
    def parse(cls, argument: Any, dimension: Dimension) -> Self:
        return cls(_make_unsigned(dimension).parse(argument))

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        return -self.scale * np.log1p(-probabilities)

    @property
    def mean(self) -> float:
        return self.scale


@dataclass(frozen=True)
class Uniform(Distribution):
    low: float
    high: float

    @classmethod
    def parse(cls, argument: Any, dimension: Dimension) -> Self:
        if not isinstance(argument, list) or len(argument) != 2:
            raise ValueError(f"`uniform` requires [LOW, HIGH], got {argument!r:.60}.")
        low, high = map(dimension.parse, argument)
        if low > high:
            raise ValueError(
                f"`uniform` requires LOW <= HIGH, got {argument[0]} and {argument[1]}."
            )
        return cls(low, high)

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        return self.low + (self.high - self.low) * probabilities

    @property
    def mean(self) -> float:
        return (self.low + self.high) / 2


@dataclass(frozen=True)
class Lognormal(Distribution):
    median: float
    sigma: float

    @classmethod
    def parse(cls, argument: Any, dimension: Dimension) -> Self:
        if not isinstance(argument, dict) or set(argument) != {"median", "sigma"}:
            raise ValueError(f"`lognormal` requires {{median: M, sigma: S}}, got {argument!r:.60}.")
        sigma = units.NUMBER.parse(argument["sigma"])
        if sigma > 10:
            raise ValueError(
                f"`sigma`, the standard deviation of the logarithm, must be <= 10, got {sigma:g}."
            )
        return cls(_make_unsigned(dimension).parse(argument["median"]), sigma)

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        normal = scipy.special.ndtri(np.maximum(probabilities, 2.0**-54))
        return np.asarray(self.median * np.exp(self.sigma * normal))

    @property
    def mean(self) -> float:
        return self.median * math.exp(self.sigma**2 / 2)


@dataclass(frozen=True)
class ChoiceDistribution(Distribution):
    values: tuple[float, ...]

    @classmethod
    def parse(cls, argument: Any, dimension: Dimension) -> Self:
        if not isinstance(argument, list) or not argument:
            raise ValueError(f"`choice` requires a non-empty list, got {argument!r:.60}.")
        return cls(tuple(sorted(map(dimension.parse, argument))))

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        return np.array(self.values)[(probabilities * len(self.values)).astype(np.intp)]

    @property
    def mean(self) -> float:
        return sum(self.values) / len(self.values)


@dataclass(frozen=True)
class Pareto(Distribution):
    shape: float
    scale: float

    @classmethod
    def parse(cls, argument: Any, dimension: Dimension) -> Self:
        if not isinstance(argument, dict) or set(argument) != {"shape", "scale"}:
            raise ValueError(f"`pareto` requires {{shape: A, scale: MIN}}, got {argument!r:.60}.")
        shape = units.NUMBER.parse(argument["shape"])
        if shape <= 1:
            raise ValueError(f"`shape` must be > 1, or the mean is infinite; got {shape:g}.")
        return cls(shape, _make_unsigned(dimension).parse(argument["scale"]))

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        return np.asarray(self.scale * (1 - probabilities) ** (-1 / self.shape))

    @property
    def mean(self) -> float:
        return self.scale * self.shape / (self.shape - 1)


@dataclass(frozen=True)
class Quantiles(Distribution):
    values: tuple[float, ...]

    @classmethod
    def parse(cls, argument: Any, dimension: Dimension) -> Self:
        if not isinstance(argument, list) or len(argument) < 2:
            raise ValueError(f"`quantiles` requires [MIN, ..., MAX], got {argument!r:.60}.")
        if (values := list(map(dimension.parse, argument))) != sorted(values):
            raise ValueError(f"`quantiles` must be in ascending order, got {argument!r:.60}.")
        return cls(tuple(values))

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        return np.asarray(
            np.interp(probabilities, np.linspace(0, 1, len(self.values)), self.values)
        )

    @property
    def mean(self) -> float:
        return float(np.trapezoid(self.values)) / (len(self.values) - 1)


def _make_unsigned(dimension: Dimension) -> Dimension:
    """Return `dimension` without negative values, for a scale parameter."""
    return replace(dimension, signed=False)


DISTRIBUTION_CLASSES: dict[str, type[Distribution]] = {
    "exponential": Exponential,
    "uniform": Uniform,
    "lognormal": Lognormal,
    "choice": ChoiceDistribution,
    "pareto": Pareto,
    "quantiles": Quantiles,
}


def parse_distribution(dimension: Dimension, value: Any) -> Distribution:
    if isinstance(value, list):
        raise ValueError(
            f"a list requires {{uniform: [...]}} or {{choice: [...]}}, got {value!r:.60}."
        )
    if not isinstance(value, dict):
        return Constant.parse(value, dimension)
    if len(value) != 1:
        raise ValueError(
            f"a distribution requires exactly one of {', '.join(DISTRIBUTION_CLASSES)}, "
            f"got {list(value)}."
        )
    [(kind, argument)] = value.items()
    if kind not in DISTRIBUTION_CLASSES:
        raise ValueError(
            f"there is no distribution '{kind}'. {format_suggestion(kind, DISTRIBUTION_CLASSES)}"
        )
    return DISTRIBUTION_CLASSES[kind].parse(argument, dimension)


def _make_validator(dimension: Dimension) -> PlainValidator:
    return PlainValidator(functools.partial(parse_distribution, dimension))


TimeDistribution = Annotated[Distribution, _make_validator(units.TIME)]
SizeDistribution = Annotated[Distribution, _make_validator(units.SIZE)]
ShareDistribution = Annotated[Distribution, _make_validator(units.SHARE)]
NumberDistribution = Annotated[Distribution, _make_validator(units.NUMBER)]
BandwidthDistribution = Annotated[Distribution, _make_validator(units.BANDWIDTH)]
