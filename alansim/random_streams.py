"""Named random streams, so that extra draws from one do not affect any other."""

import zlib

import numpy as np


def create_random_stream(seed: int, name: str, index: int = 0) -> np.random.Generator:
    """Return a generator that is independent of those with another `seed`, `name` or `index`."""
    key = zlib.crc32(name.encode()), index
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
