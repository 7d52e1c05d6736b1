"""Records of the requests that await feedback."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from learners.compiled import compiled

Record = Any
"""One row of an array of records."""
Records = NDArray[np.void]

RECORD_DTYPE = np.dtype(
    [(name, float) for name in ("id", "category", "bandwidth", "time_to_live", "size")], align=True
)


class PendingRequests:
    """A table of request records, sorted by id, which `selection.select` fills."""

    def __init__(self) -> None:
        self._records, self._row_count = np.zeros(0, RECORD_DTYPE), 0

    def reserve_rows(self, row_count: int) -> tuple[Records, int]:
        """Reserve `row_count` rows, and return the table and the index of the first."""
        if self._row_count + row_count > len(self._records):
            used = self._records[: self._row_count]
            pending = used[used["category"] >= 0]
            self._records = np.zeros(2 * (len(pending) + row_count) + 1024, RECORD_DTYPE)
            self._row_count = len(pending)
            self._records[: self._row_count] = pending
        self._row_count += row_count
        return self._records, self._row_count - row_count

    def pop_records(self, ids: NDArray[np.int64]) -> Records:
        """Remove and return the records of `ids`. An unknown id gets a category of −1."""
        popped = np.zeros(len(ids), RECORD_DTYPE)
        _pop_records(self._records, self._row_count, np.array(ids, np.int64), popped)
        return popped


@compiled()
def _pop_records(records: Records, row_count: int, ids: NDArray[np.int64], popped: Records) -> None:
    for row in range(len(ids)):
        low, high = 0, row_count
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if records[middle].id < ids[row] else (low, middle)
        if low < row_count and records[low].id == ids[row]:
            popped[row] = records[low]
            records[low].category = -1
        else:
            popped[row].category, popped[row].time_to_live = -1, math.inf
