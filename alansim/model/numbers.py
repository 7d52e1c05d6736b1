"""Equivalents of NumPy functions that avoid NumPy's microsecond of overhead on scalars."""

from typing import Any

import numpy as np

type Numbers = Any
"""A scalar for one request, or an array with requests on its last axis."""

EPSILON = 1e-100
"""A lower bound for divisors, which prevents division by 0."""

_Array = np.ndarray


def minimum(a: Numbers, b: Numbers) -> Numbers:
    return np.minimum(a, b) if type(a) is _Array or type(b) is _Array else a if a < b else b


def maximum(a: Numbers, b: Numbers) -> Numbers:
    return np.maximum(a, b) if type(a) is _Array or type(b) is _Array else a if a > b else b


def where(condition: Numbers, a: Numbers, b: Numbers) -> Numbers:
    return np.where(condition, a, b) if type(condition) is _Array else a if condition else b


def take(array: Numbers, indices: Numbers) -> Numbers:
    return array.item(indices) if type(indices) is int else array[indices]
