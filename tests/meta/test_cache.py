import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from learners.meta.cache import load_or_compute

ARRAYS = {"weights": np.arange(600.0).reshape(20, 30), "count": np.array(3)}


def load_and_check(computed_keys, **dependencies):
    arrays = load_or_compute(
        "test", dependencies, lambda: computed_keys.append(dependencies) or ARRAYS
    )
    np.testing.assert_equal(arrays, ARRAYS)


def test_entry_is_computed_once_per_key():
    computed_keys = []
    for seed in (1, 2, 1, 2):
        load_and_check(computed_keys, seed=seed)
    assert computed_keys == [{"seed": 1}, {"seed": 2}]


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data[:-99] + b"?" + data[-98:],
        lambda data: data.replace(b"F64", b"I64"),
        lambda data: data.replace(b'"weights"', b'"weighty"'),
    ],
)
def test_corrupt_entry_is_recomputed(corrupt, cache_directory):
    computed_keys = []
    load_and_check(computed_keys)
    [entry] = cache_directory.iterdir()
    entry.write_bytes(corrupt(entry.read_bytes()))
    load_and_check(computed_keys)
    load_and_check(computed_keys)
    assert len(computed_keys) == 2


def test_concurrent_writers_of_one_entry_both_succeed(cache_directory):
    barrier = threading.Barrier(2, timeout=10)

    def compute_arrays():
        barrier.wait()
        return ARRAYS

    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_equal(
            list(pool.map(lambda _: load_or_compute("test", {}, compute_arrays), "ab")),
            [ARRAYS] * 2,
        )
    load_and_check(computed_keys := [])
    assert not computed_keys and len(list(cache_directory.iterdir())) == 1


def test_unwritable_cache_logs_a_warning(cache_directory, caplog):
    cache_directory.write_text("A file at the directory's path blocks writes, even by root.")
    load_and_check([])
    assert "Set ALANSIM_CACHE" in caplog.text
