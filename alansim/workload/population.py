"""The distribution of requests: classes, patterns and pattern popularity."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from alansim.random_streams import create_random_stream
from alansim.schema import workload as schema
from alansim.schema.conditions import Conditions
from alansim.schema.distributions import Constant, Distribution
from learners import FIELDS
from learners.arrays import Floats, Indices

FieldValues = NDArray[np.void]
"""The five standard fields, then the user-defined ones. NaN is no bandwidth or time to live."""

DRAWS_PER_REQUEST = 1 + len(FIELDS)
"""The number of uniform draws per request: one for its class or pattern, and one per field."""

SAMPLE_SIZE = 10_000

_FIELD_DEFAULTS = {"bandwidth": math.nan, "time_to_live": math.nan, "work": 1.0}


def get_field_distribution(
    workload: schema.Workload, request_class: schema.RequestFields, name: str
) -> Distribution:
    configured = getattr(request_class, name) or getattr(workload.requests, name, None)
    return configured or Constant(_FIELD_DEFAULTS.get(name, 0.0))


def get_request_classes(workload: schema.Workload) -> dict[str, schema.RequestClass]:
    """Return the request classes of `workload`, or one unnamed class if it defines none."""
    return workload.classes or {"": schema.RequestClass.model_construct()}


class Population:
    def __init__(self, workload: schema.Workload, seed: int) -> None:
        self._workload, self._seed = workload, seed
        self._classes = get_request_classes(workload)
        self._distributions = [
            {name: get_field_distribution(workload, request_class, name) for name in FIELDS}
            for request_class in self._classes.values()
        ]
        self.dtype = np.dtype([(name, np.float64) for name in (*FIELDS, *workload.fields)])
        self._patterns: list[tuple[Indices, FieldValues]] = []
        self._cached_pattern_table: tuple[object, Floats, Indices, FieldValues] | None = None

    def get_class_shares(self, conditions: Conditions) -> Floats:
        shares = np.array(
            [
                conditions.shares.get(name, request_class.share)
                for name, request_class in self._classes.items()
            ]
        )
        return np.asarray(shares / shares.sum())

    def draw(self, draws: Floats, conditions: Conditions) -> tuple[Indices, FieldValues]:
        """Return each request's class and fields, from its row of uniform `draws`."""
        if not self._workload.patterns:
            return self.draw_without_patterns(draws, self.get_class_shares(conditions))
        popularity, classes, values = self._get_pattern_table(conditions)
        pattern_indices = _sample_indices(popularity, draws[:, 0])
        return classes[pattern_indices], values[pattern_indices]

    def draw_without_patterns(self, draws: Floats, shares: Floats) -> tuple[Indices, FieldValues]:
        """Sample classes and fields directly from the distributions, ignoring patterns."""
        classes = _sample_indices(shares.cumsum(), draws[:, 0])
        return classes, self.draw_fields(classes, draws[:, 1:])

    def draw_work(self, classes: Indices, draws: Floats) -> Floats:
        """Return each request's `work`, from one uniform draw per request."""
        work = np.empty(len(classes))
        for index, request_class in enumerate(self._classes.values()):
            rows = classes == index if len(self._classes) > 1 else slice(None)
            work[rows] = get_field_distribution(
                self._workload, request_class, "work"
            ).compute_quantiles(draws[rows])
        return work

    def add_user_fields(
        self, values: FieldValues, get_rng: Callable[[str], np.random.Generator]
    ) -> None:
        """Fill in the user-defined fields that are distributions, each from `get_rng(name)`."""
        for name, field in self._workload.fields.items():
            if isinstance(field, Distribution):
                values[name] = field.compute_quantiles(get_rng(name).random(len(values)))

    def draw_fields(self, classes: Indices, draws: Floats) -> FieldValues:
        """Return the standard fields for `classes`, from one uniform draw per request and field."""
        values = np.zeros(len(classes), self.dtype)
        for index, fields in enumerate(self._distributions):
            rows = np.flatnonzero(classes == index) if len(self._distributions) > 1 else slice(None)
            for column, (name, distribution) in enumerate(fields.items()):
                values[name][rows] = distribution.compute_quantiles(draws[rows, column])
        for name in ("loss", "guarantee"):  # A long-tailed distribution can exceed 100%.
            np.minimum(values[name], 1, out=values[name])
        return values

    def _get_pattern_table(self, conditions: Conditions) -> tuple[Floats, Indices, FieldValues]:
        cache_key = conditions.shares, conditions.new_patterns
        if self._cached_pattern_table is None or self._cached_pattern_table[0] != cache_key:
            shares = self.get_class_shares(conditions)
            counts = (self._workload.patterns or 0, *conditions.new_patterns)
            for generation in range(len(self._patterns), len(counts)):
                classes = np.repeat(
                    np.arange(len(shares)),
                    _apportion_count(counts[generation], shares, generation == 0),
                )
                draws = create_random_stream(self._seed, "patterns", generation).random(
                    (len(classes), len(FIELDS))
                )
                self._patterns.append((classes, self.draw_fields(classes, draws)))
            # The newest patterns come first, and so are the most popular.
            newest_first = self._patterns[len(counts) - 1 :: -1]
            classes = np.concatenate([generation[0] for generation in newest_first])
            values = np.concatenate([generation[1] for generation in newest_first])
            weights = np.empty(len(classes))
            for index, share in enumerate(shares):
                rows = np.flatnonzero(classes == index)
                popularity = np.arange(1.0, len(rows) + 1) ** -self._workload.zipf
                weights[rows] = share * popularity / popularity.sum()
            self._cached_pattern_table = cache_key, weights.cumsum(), classes, values
        return self._cached_pattern_table[1:]


def sample_typical_requests(workload: schema.Workload, equal_shares: bool = False) -> FieldValues:
    """Return a deterministic sample of requests, with the configured or equal class shares."""
    population = Population(workload, seed=0)
    shares = population.get_class_shares(Conditions())
    draws = create_random_stream(0, "typical requests").random((SAMPLE_SIZE, DRAWS_PER_REQUEST))
    _, values = population.draw_without_patterns(
        draws, np.ones_like(shares) if equal_shares else shares
    )
    population.add_user_fields(values, lambda name: create_random_stream(0, f"typical {name}"))
    return values


def _sample_indices(cumulative: Floats, draws: Floats) -> Indices:
    return np.asarray((cumulative / cumulative[-1]).searchsorted(draws, "right"))


def _apportion_count(count: int, shares: Floats, at_least_one: bool) -> Indices:
    """Split `count` into integers proportional to `shares`, by the largest remainder method."""
    quotas = count * shares
    counts = quotas.astype(np.intp)
    counts[np.argsort(counts - quotas, kind="stable")[: count - counts.sum()]] += 1
    for index in np.flatnonzero(counts == 0) if at_least_one else ():
        counts[counts.argmax()] -= 1
        counts[index] = 1
    return counts
