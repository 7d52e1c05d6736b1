"""Evaluation of user-defined reward terms, and the mapping that they receive."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alansim.model.measures import RequestRecords, get_column_labels, get_record_columns
from alansim.model.numbers import Numbers
from alansim.plugins import REWARD_TERM


class UnmeasuredColumnError(Exception):
    """A term read an unmeasured column. It is not a KeyError, which `get` would suppress."""

    def __init__(self, column: str) -> None:
        super().__init__(f"`{column}` is not measured for these requests to real services.")
        self.column = column


class CompletedRequests(Mapping[str, NDArray[Any]]):
    """The completed requests of `records`, as flat arrays with indices converted to labels."""

    def __init__(self, records: RequestRecords) -> None:
        self._records, catalogue = records, records.catalogue
        self.mask = np.asarray(records["completed"])
        columns = get_record_columns(catalogue.scenario)
        excluded = "reward", *records.unmeasured_columns
        self._keys = [*(name for name in columns if name not in excluded), *catalogue.attributes]

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name in self._records.unmeasured_columns:
            raise UnmeasuredColumnError(name)
        if name not in self._keys:
            raise KeyError(f"unknown column {name!r}; the columns are {', '.join(self._keys)}")
        values = np.broadcast_to(self._records[name], self.mask.shape)[self.mask]
        if labels := get_column_labels(self._records.catalogue.scenario).get(name):
            return np.asarray(np.array(labels, object)[values.astype(np.intp)])
        if name == "class":
            return np.full(len(values), None)
        return np.asarray(
            values.astype({"id": int, "epoch": int, "cold_start": bool}.get(name, float))
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


def evaluate_user_term(name: str, records: RequestRecords) -> Numbers:
    """Return the plugin term `name` for each request, or 0 if it did not complete."""
    plugin, completed = records.catalogue.plugins[REWARD_TERM][name], CompletedRequests(records)
    scores = np.zeros(completed.mask.shape)
    if count := np.count_nonzero(completed.mask):
        result = plugin(completed)
        try:
            values = np.asarray(result, np.float64)
        except TypeError, ValueError:
            raise plugin.make_result_error(f"must return numbers, not {result!r:.60}.") from None
        if result is None or values.shape != (count,):
            actual = "None" if result is None else f"shape {values.shape}"
            raise plugin.make_result_error(
                f"must return one number per request, shape ({count},), not {actual}."
            )
        if np.isnan(values).any():
            request_id = completed["id"][np.isnan(values).argmax()]
            raise plugin.make_result_error(
                f"returned NaN for request {request_id}; it must return a number."
            )
        scores[completed.mask] = values
    return scores if scores.ndim else float(scores)
