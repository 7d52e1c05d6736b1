"""A live run's measurements, and the append-only file that keeps them if the process is killed.

An entry of the file is a line of JSON, with a row count and an `EpochEnd`, followed by that many
rows of little-endian float64. An in-flight request has a provisional row until a later entry.
"""

import json
import math
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import numpy as np

from alansim.errors import RunError
from alansim.model.measures import get_column_labels, get_record_columns
from alansim.scenario.scenario import Scenario
from alansim.simulation.request_log import Records
from learners.arrays import Floats

JOURNAL_FILE = "live.journal"
SIMULATOR_ONLY_COLUMNS = (
    "wait_s",
    "execution_s",
    "cold_start",
    "energy_j",
    "client_energy_j",
    "work",
)
"""The columns of `requests.parquet` that only a simulator can populate."""

_DTYPE = np.dtype("<f8")


class EpochEnd(NamedTuple):
    """The state of a run at the end of an epoch. `feedback` is the mean reward, or NaN.

    The field names are part of the journal's file format.
    """

    time: float
    sent_count: int
    completed_count: int
    in_flight_count: int
    decision_time: float
    feedback: float
    diagnostics: dict[str, float]


class Measurements:
    """A row of `column_names` for each request, indexed by id, and an `EpochEnd` by epoch."""

    def __init__(self, scenario: Scenario, max_request_count: int) -> None:
        self._scenario = scenario
        measured_names = [
            name for name in get_record_columns(scenario) if name not in SIMULATOR_ONLY_COLUMNS
        ]
        self.column_names = [*measured_names, "send_delay_s"]
        self.rows = np.empty((max_request_count, len(self.column_names)))
        self.epoch_ends: dict[int, EpochEnd] = {}
        self.request_count = 0

    @classmethod
    def read_journal(cls, file: BinaryIO, scenario: Scenario, max_request_count: int) -> Self:
        """Read the complete entries. SIGKILL or a full disk may have truncated the last one."""
        measurements = cls(scenario, max_request_count)
        column_count = len(measurements.column_names)
        while (line := file.readline()).endswith(b"\n"):
            row_count, fields = json.loads(line)
            byte_count = row_count * column_count * _DTYPE.itemsize
            if len(data := file.read(byte_count)) < byte_count:
                break
            rows = np.frombuffer(data, _DTYPE).reshape(row_count, column_count)
            measurements.add_epoch(EpochEnd(**fields), rows)
        return measurements

    def add_epoch(self, epoch_end: EpochEnd, rows: Floats) -> None:
        self.rows[rows[:, 0].astype(np.intp)] = rows
        self.request_count = epoch_end.sent_count
        epoch = math.ceil(self.request_count / self._scenario.settings.epoch_length)
        self.epoch_ends[epoch] = epoch_end

    def get_columns(self) -> Records:
        columns = dict(zip(self.column_names, self.rows[: self.request_count].T, strict=True))
        integer_names = "id", "epoch", *get_column_labels(self._scenario)
        return columns | {name: columns[name].astype(np.intp) for name in integer_names}


class Journal:
    """Appends entries to `path`, or discards them if it is None. `append` raises `RunError`."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._has_failed = path, False

    def append(self, epoch_end: EpochEnd, rows: Floats) -> None:
        # An entry that followed a truncated one could not be read.
        if self._path is None or self._has_failed:
            return
        line = json.dumps([len(rows), epoch_end._asdict()])
        try:
            with self._path.open("ab") as file:
                file.write(f"{line}\n".encode() + rows.astype(_DTYPE).tobytes())
        except OSError as error:
            self._has_failed = True
            raise RunError(f"cannot write {self._path}: {error.strerror or error}.") from error

    def delete(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)
