"""Validates the arrays of `Requests`, since the compiled `select` does not check its arguments."""

import dataclasses
from operator import attrgetter
from typing import Any

import numpy as np

from learners.interface import FIELDS, Problem, Requests

VALUES_DTYPE = np.dtype([(name, float) for name in FIELDS])
"""The dtype of `Requests.values` without custom fields."""


class RequestValidator:
    """Validates the arrays that a learner reads, whenever a dtype or a shape changes."""

    def __init__(self, problem: Problem, reads_values: bool, reads_load: bool) -> None:
        # Each array's dtype, and the shape of one row.
        self._expected: dict[str, tuple[Any, tuple[int, ...]]] = {
            "ids": (np.int64, ()),
            "bits": (np.uint8, (problem.n_bits,)),
            "available": (bool, (problem.n_types,)),
        }
        if reads_values:
            self._expected["values"] = VALUES_DTYPE, ()
        if reads_load:
            self._expected["backlog"] = float, (problem.n_types,)
            self._expected["eeps"] = np.intp, (problem.n_types,)
            self._expected["load"] = np.intp, ()
        attribute_paths = (
            f"{name}.{attribute}" for name in self._expected for attribute in ("dtype", "shape")
        )
        self._get_layout, self._layout = attrgetter(*attribute_paths), ()
        self._names_to_convert: list[str] = []

    def validate(self, requests: Requests) -> Requests:
        """Return `requests`, or a copy with the expected dtypes.

        Raises ValueError for a bad shape.
        """
        if (layout := self._get_layout(requests)) != self._layout:
            self._validate_layout(requests)
            self._layout = layout
        if not self._names_to_convert:
            return requests
        arrays = {name: getattr(requests, name) for name in self._names_to_convert}
        if "values" in arrays:
            arrays["values"] = arrays["values"][list(FIELDS)]
        converted_arrays = {
            name: array.astype(self._expected[name][0]) for name, array in arrays.items()
        }
        return dataclasses.replace(requests, **converted_arrays)

    def _validate_layout(self, requests: Requests) -> None:
        request_count, names_to_convert = len(requests.bits), []
        for name, (dtype, row_shape) in self._expected.items():
            array = getattr(requests, name)
            shape = (array.size,) if name == "load" else (request_count, *row_shape)
            # Requests that were not built by a simulation may omit `backlog` and `eeps`.
            is_omitted = name in ("backlog", "eeps") and not len(requests.eeps)
            if array.shape != shape and not is_omitted:
                raise ValueError(f"requests.{name} must have shape {shape}, got {array.shape}.")
            if array.dtype != dtype:
                names_to_convert.append(name)
        self._names_to_convert = names_to_convert
