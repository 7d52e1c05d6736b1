"""Per-request records, buffered from generation until every request of the epoch has ended."""

import math
from collections.abc import Callable, Iterable
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from alansim.model.measures import FIELD_COLUMNS, RequestRecords, get_record_columns
from alansim.model.numbers import Numbers, where
from alansim.model.rewards import Criteria
from alansim.model.services import Catalogue
from alansim.network.observations import OBSERVED_COLUMNS
from alansim.workload.source import RequestBatch
from learners import Outcome
from learners.arrays import Floats, Indices

Records = dict[str, NDArray[Any]]
"""The columns of `requests.parquet` for completed epochs. Categorical columns hold indices."""

Sink = Callable[[Records], None]

_COMPLETED = int(Outcome.COMPLETED)
_MAX_SCALAR_COUNT = 5
"""Up to this request count, scoring scalars is faster than scoring arrays."""


class ScoredRequests(NamedTuple):
    """Ended requests, with their rewards and their row indices in the log."""

    ids: NDArray[np.int64]
    rows: Indices
    choices: Indices
    outcomes: NDArray[np.int8]
    rewards: Floats
    latencies: Floats


class RequestLog:
    """Columns with a row for each request. Row 0 is request `first_id`."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, scenario = catalogue, catalogue.scenario
        self._epoch_length = scenario.settings.epoch_length
        self._has_classes = bool(scenario.settings.workload.classes)
        self._route_count = len(scenario.routes)
        self.criteria = Criteria(scenario)
        self.first_id = 0
        self.columns: Records = {}
        self._pending_results: list[tuple[Floats, Floats]] = []
        """Observations and rewards since the last flush, which copies them into `columns`."""
        generated_names = "epoch", "arrival_s", "client", "class", "work", *FIELD_COLUMNS
        self._column_names = (
            *OBSERVED_COLUMNS,
            *generated_names,
            *scenario.settings.workload.fields,
        )

    def __len__(self) -> int:
        return len(self.columns.get("reward", ()))

    def extend(self, batch: RequestBatch, **extra_columns: NDArray[Any]) -> None:
        """Append rows for `batch`, with any `extra_columns` that feedback needs."""
        row_count = len(batch)
        classes = batch.classes if self._has_classes else np.full(row_count, -1)
        values = batch.values.view(np.float64).reshape(row_count, -1)
        generated = batch.epochs, batch.arrivals, batch.clients, classes, batch.work, values
        new_columns = {
            "generated": np.column_stack(generated),
            "observed": np.empty((row_count, len(OBSERVED_COLUMNS))),
            "reward": np.full(row_count, np.nan),
            **extra_columns,
        }
        if len(self):
            new_columns = {
                name: np.concatenate([self.columns[name], new_columns[name]])
                for name in new_columns
            }
        self.columns = new_columns

    def record(self, observed: Floats) -> ScoredRequests:
        """Score the ended requests in `observed`, and buffer the results until `flush`."""
        integer_columns = observed[:, :4].T.astype(np.int64, order="C")
        ids, choices, outcomes = (
            integer_columns[0],
            integer_columns[1],
            integer_columns[3],
        )  # Unpacking an array is slow.
        rows = ids - self.first_id
        generated = self.columns["generated"].take(rows, 0)
        if ids.size <= _MAX_SCALAR_COUNT:
            scores = map(
                self._score_requests, map(add, observed.tolist(), generated.tolist(), strict=False)
            )
            rewards, latencies = map(np.array, zip(*scores))  # noqa: B905
        else:
            rewards, latencies = self._score_requests([*observed.T, *generated.T])
        self._pending_results.append((observed, rewards.copy()))
        return ScoredRequests(ids, rows, choices, outcomes.astype(np.int8), rewards, latencies)

    def _score_requests(self, values: list[Numbers]) -> tuple[Numbers, Numbers]:
        records = assemble_records(
            RequestRecords, self._column_names, values, self._catalogue, self._route_count
        )
        latency = where(records["completed"], records["latency_s"], math.nan)
        return self.criteria.score(records), latency

    def flush(self, sink: Sink | None, is_final: bool = False) -> None:
        """Pass the leading epochs whose requests have all ended to `sink`, and drop their rows."""
        if self._pending_results:
            observed, rewards = map(np.concatenate, zip(*self._pending_results, strict=True))
            rows = observed[:, 0].astype(np.intp) - self.first_id
            self.columns["observed"][rows], self.columns["reward"][rows] = observed, rewards
            self._pending_results.clear()
        is_in_flight = np.isnan(self.columns["reward"])
        row_count = int(is_in_flight.argmax()) if is_in_flight.any() else len(self)
        if not is_final:
            row_count -= row_count % self._epoch_length
        if row_count and sink:
            sink(
                self._build_records(
                    {name: column[:row_count] for name, column in self.columns.items()}
                )
            )
        self.first_id += row_count
        self.columns = {name: column[row_count:] for name, column in self.columns.items()}

    def _build_records(self, rows: Records) -> Records:
        observed, generated = (
            np.ascontiguousarray(rows[name].T) for name in ("observed", "generated")
        )
        records = assemble_records(
            RequestRecords,
            self._column_names,
            [*observed, *generated],
            self._catalogue,
            self._route_count,
        )
        records |= {
            name: records[name].astype(np.intp)
            for name in ("id", "epoch", "client", "class", "outcome")
        }
        records |= {
            # Simultaneous times may differ by a tick.
            "end_s": np.maximum(records["end_s"], records["arrival_s"]),
            "wait_s": np.maximum(records["wait_s"], 0),
            "latency_s": np.where(records["completed"], records["latency_s"], np.nan),
            "cold_start": records["cold_start"] > 0,
            "reward": rows["reward"],
        }
        return {name: records[name] for name in get_record_columns(self._catalogue.scenario)}


def assemble_records[T: RequestRecords](
    cls: type[T],
    names: Iterable[str],
    values: Iterable[Numbers],
    catalogue: Catalogue,
    route_count: int,
) -> T:
    """Return ended requests, simulated or live, with the derived columns that reward terms read.

    `values` holds a float for each of `names` for one request, or an array for several.
    """
    records = cls(zip(names, values))  # noqa: B905
    choice, eep = records["choice"], records["eep"]
    if type(eep) is float:
        choice, records["eep"] = int(choice), int(eep)
    else:
        choice, records["eep"] = choice.astype(np.intp), eep.astype(np.intp)
    records["proxylet"], records["route"] = divmod(choice, route_count)
    records["catalogue"], records["completed"] = catalogue, records["outcome"] == _COMPLETED
    # Rounding must not put the latency below 0, or above the time to live.
    elapsed, time_to_live = abs(records["end_s"] - records["arrival_s"]), records["time_to_live_s"]
    records["latency_s"] = where(elapsed > time_to_live, time_to_live, elapsed)
    return records
