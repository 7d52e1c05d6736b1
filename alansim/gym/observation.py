"""Encodes requests as observations, for both the environment and a trained policy."""

from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from alansim.errors import InputError
from alansim.scenario.scenario import Scenario
from alansim.workload.encoder import Encoder
from learners import FIELDS, Requests
from learners.arrays import Floats
from learners.parameters import format_suggestion

Observation = NDArray[Any]

FIELD_UNITS = {"bandwidth": 1e5, "time_to_live": 0.1, "size": 1e4, "loss": 0.01}
"""Divisors that scale typical values to about 1, in bit/s, s, bytes and fractions. Default: 1."""
MAX_LOG_VALUE = 50.0
"""The clipping bound for log-scaled features. Only values above 10^21 units reach it."""


class Observer:
    """Encodes requests as their bits, followed by the features that `observe` names.

    The feature order is fixed, and does not depend on the order of `observe`.

    Attributes:
        names: The name of each element of an observation.
        space: The Gymnasium space of the observations.
    """

    def __init__(self, scenario: Scenario, observe: str | Iterable[str]) -> None:
        fields = (*FIELDS, *scenario.settings.workload.fields)
        requested_names = [observe] if isinstance(observe, str) else list(observe)
        valid_names = ("bits", "backlog", "client", "fields", *fields)
        for name in requested_names:
            if name not in valid_names:
                raise InputError(
                    f"observe has the unknown name {name!r}. "
                    f"{format_suggestion(str(name), valid_names)}"
                )
        self.encoder = encoder = Encoder.from_scenario(scenario)
        self.includes_backlog = "backlog" in requested_names
        self.clients = tuple(scenario.layout.clients) if "client" in requested_names else ()
        self.fields = tuple(
            name for name in fields if name in requested_names or "fields" in requested_names
        )
        self._units = np.array([FIELD_UNITS.get(name, 1.0) for name in self.fields])
        self._client_indices = np.arange(len(self.clients))

        bit_indices = range(encoder.bits_per_field)
        bounds = {
            f"{name}:bit{index}": (0.0, 1.0) for name in encoder.edges for index in bit_indices
        }
        bounds |= {
            f"backlog@{name}": (0, MAX_LOG_VALUE)
            for name in scenario.choices
            if self.includes_backlog
        }
        bounds |= {f"client={name}": (0, 1) for name in self.clients}
        bounds |= {
            name: (0 if name in FIELDS else -MAX_LOG_VALUE, MAX_LOG_VALUE) for name in self.fields
        }
        bounds |= {f"{name}:absent": (0, 1) for name in self.fields}
        self.names = tuple(bounds)
        self._has_only_bits = len(bounds) == encoder.n_bits
        low, high = np.array(list(bounds.values()), np.float32).T
        self.space: gymnasium.Space[Any] = (
            gymnasium.spaces.MultiBinary(encoder.n_bits)
            if self._has_only_bits
            else gymnasium.spaces.Box(low, high)
        )

    def __call__(self, requests: Requests) -> Observation:
        """Return a row for each request. Their bits must be those of `encoder`."""
        if self._has_only_bits:
            return requests.bits.astype(np.int8)
        features: list[NDArray[Any]] = [requests.bits]
        if self.includes_backlog:
            features.append(_apply_log_scale(requests.backlog))
        if self.clients:
            features.append(requests.clients[:, None] == self._client_indices)
        if self.fields:
            values = np.array([requests.values[name] for name in self.fields]).T / self._units
            is_absent = np.isnan(values)
            values[is_absent] = 0
            features += np.copysign(_apply_log_scale(np.abs(values)), values), is_absent
        return np.concatenate(features, axis=1, dtype=np.float32)


def _apply_log_scale(values: Floats) -> Floats:
    return np.fmin(np.log1p(values), MAX_LOG_VALUE)
