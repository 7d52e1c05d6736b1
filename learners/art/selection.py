"""The compiled function that maps requests through both layers to choices."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from learners.arrays import Bits, Flags, Floats, Indices
from learners.art.design import compute_lateness
from learners.art.kernel import LayerArguments, present_patterns
from learners.art.pending_requests import RECORD_DTYPE, Records
from learners.art.validation import VALUES_DTYPE
from learners.compiled import compiled
from learners.load import pricing

HISTORY_SIZE = 8192
"""The size of the hash table that stores each pattern's last type."""
BLOCK_SIZE = 64
"""The number of rows in each layer's output buffer."""


# `_nrt=False` disables reference counting, which has no public switch. With reference counting here
# and in `present_patterns`, a decision takes about 40% more CPU time.
@compiled(error_model="numpy", _nrt=False)
def select(
    ids: NDArray[np.int64],
    patterns: Bits,
    available: Flags,
    values: Records,
    reports: tuple[Indices, Floats, Indices],
    pending: tuple[Records, int],
    layers: tuple[LayerArguments, LayerArguments, float, bool, bool],
    mapping: tuple[Floats, int, int, Floats, float, pricing.Arrays],
    history: tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]],
    buffers: tuple[Bits, Bits, Floats],
    types: Indices,
) -> None:
    """Fill `types` with each request's available choice of the highest value, net of its cost.

    `reports` are those of `LoadModel`. If they are empty the load is not read, and `values` may
    then be empty too. Each request's record is written to `pending`, starting at the given row.
    Records that do not fit overwrite the last row.

    `layers` has dP-ART, sP-ART, p, and whether each layer learns. `mapping` has the map's
    `preferences`, `deciding_bits`, `advertised_costs` and `lateness`, and its load model's arrays.
    `buffers` hold each layer's winners and for one request's scores.

    `history` has a key for each bit, a hash table of (a pattern's summed keys, its last type), and
    counts of the patterns that were found there and of those that changed type.
    """
    dp_art, sp_art, p, dp_learns, sp_learns = layers
    preferences, first_bit, last_bit, advertised_costs, lateness, model = mapping
    features, categories, scores = buffers
    bandwidths, times_to_live, sizes = values["bandwidth"], values["time_to_live"], values["size"]
    inputs = model, (ids, patterns, sizes, times_to_live), reports
    # The layers process blocks that fit `buffers`, and write the categories to `types`.
    for start in range(0, len(patterns), BLOCK_SIZE):
        block = patterns[start : start + BLOCK_SIZE]
        block_size = min(BLOCK_SIZE, len(patterns) - start)
        present_patterns(block, dp_art, p, dp_learns, features, types[start:])
        present_patterns(features[:block_size], sp_art, p, sp_learns, categories, types[start:])
    (records, first_record), (bit_keys, table, counts) = pending, history
    for row in range(len(patterns)):
        record = records[min(first_record + row, len(records) - 1)]
        record.id, record.category, record.time_to_live = ids[row], types[row], math.inf
        if len(sizes):
            record.bandwidth, record.size = bandwidths[row], sizes[row] if sizes[row] > 0 else 0.0
            record.time_to_live = (
                max(times_to_live[row], 1e-9) if times_to_live[row] >= 0 else math.inf
            )
        preference_row = types[row]
        if last_bit > first_bit:
            preference_row = patterns[row, first_bit:last_bit].argmax()

        for choice in range(len(scores)):
            scores[choice] = preferences[preference_row, choice]
            if lateness and len(advertised_costs):
                scores[choice] -= lateness * compute_lateness(record, advertised_costs[choice])
        if len(reports[2]):
            choice = pricing.decide(inputs, row, scores, available[row])
        else:
            choice = max(pricing.best(scores, available[row]), 0)
        types[row] = choice

        key = 1
        for i in range(patterns.shape[1]):
            key += patterns[row, i] * bit_keys[i]
        slot = key % HISTORY_SIZE
        if table[slot, 0] == key:
            counts[0] += 1
            counts[1] += table[slot, 1] != choice
        table[slot, 0], table[slot, 1] = key, choice


@functools.cache
def get_entry_point() -> Callable[..., None]:
    """Return the compiled `select` without numba's type dispatch, which dominates a call.

    The requests' arrays may have any layout. A `RequestValidator` must have validated them.
    """
    numba_types: Any = numba.types

    def make_input_type(dtype: Any, ndim: int = 1) -> Any:
        return numba_types.Array(dtype, ndim, "A", readonly=True)

    def make_tuple_type(*members: Any) -> Any:
        return numba_types.BaseTuple.from_types(members)

    float64, int64, boolean = numba_types.float64, numba_types.int64, numba_types.boolean
    model = make_tuple_type(*[float64[:, ::1]] * 4, float64[::1], float64[::1], float64[:, ::1])
    scratch = float64[:, ::1], numba_types.intp[::1]
    layer = make_tuple_type(
        *[float64[:, ::1]] * 2, *[float64[::1]] * 4, *scratch, int64, *[float64] * 4
    )
    signature = (
        *(
            make_input_type(int64),
            make_input_type(numba_types.uint8, 2),
            make_input_type(boolean, 2),
            make_input_type(numba.from_dtype(VALUES_DTYPE)),
        ),
        make_tuple_type(
            make_input_type(numba_types.intp),
            make_input_type(float64, 2),
            make_input_type(numba_types.intp, 2),
        ),
        make_tuple_type(numba.from_dtype(RECORD_DTYPE)[::1], int64),
        make_tuple_type(layer, layer, float64, boolean, boolean),
        make_tuple_type(float64[:, ::1], int64, int64, float64[:, ::1], float64, model),
        make_tuple_type(int64[::1], int64[:, ::1], int64[::1]),
        make_tuple_type(numba_types.uint8[:, ::1], numba_types.uint8[:, ::1], float64[::1]),
        numba_types.intp[::1],
    )
    return select.compile(signature)  # type: ignore[attr-defined, no-any-return]
