"""Writes a live run's files, which are those of `run` without the simulator-only columns."""

import math
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from alansim.errors import InputError
from alansim.experiments import provenance
from alansim.experiments.columns import IDENTITY_COLUMNS
from alansim.experiments.journal import JOURNAL_FILE, Measurements
from alansim.experiments.metrics import MetricsAccumulator, compute_settled_mean
from alansim.experiments.network_metrics import RequestBreakdown, build_event_table
from alansim.experiments.recovery import build_change_columns
from alansim.experiments.run_result import RunResult, build_table
from alansim.experiments.store import DirectoryStore, MemoryStore, Store
from alansim.experiments.writer import TableWriter
from alansim.model.measures import get_column_labels, get_record_columns
from alansim.scenario.document import Document
from alansim.scenario.scenario import Scenario
from alansim.workload.encoder import Encoder
from alansim.workload.source import RequestSource

MAX_SEND_DELAY = 0.01
"""A request is late if its send delay exceeds this many seconds."""


def write_requests(
    store: Store,
    scenario: Scenario,
    encoder: Encoder,
    source: RequestSource,
    measurements: Measurements,
) -> RunResult:
    """Write `requests.parquet`, and return the summary and the other tables."""
    records, request_count = measurements.get_columns(), measurements.request_count
    arrivals, epoch_ends = records["arrival_s"], measurements.epoch_ends

    metrics = MetricsAccumulator(
        scenario,
        request_count,
        arrivals[0],
        excluded_columns=("cold_starts", "energy_j", "client_energy_j"),
    )
    breakdown = RequestBreakdown(scenario, encoder)
    metrics.add_records(records)
    breakdown(records)
    for epoch, epoch_end in epoch_ends.items():
        metrics.end_epoch(epoch, epoch_end.time, epoch_end.completed_count, epoch_end.feedback)
        metrics.add_diagnostics(epoch, epoch_end.diagnostics)
    penultimate_epoch_end = epoch_ends.get(len(epoch_ends) - 1)
    summary, tables = metrics.finish(
        penultimate_epoch_end.in_flight_count if penultimate_epoch_end else 0
    )
    summary |= {
        "cold_starts": math.nan,
        "late": int((records["send_delay_s"] > MAX_SEND_DELAY).sum()),
    }
    summary |= build_change_columns(scenario, source.changes, request_count)
    if len(unscored_ids := np.flatnonzero(np.isnan(records["reward"]))):  # A reward term failed.
        rewards = records["reward"][: unscored_ids[0]]
        if len(rewards):
            summary["performance"] = float(rewards.mean())
            summary["settled_performance"] = compute_settled_mean(rewards, np.ones(len(rewards)))
    tables["breakdown.csv"] = build_table(breakdown.build_columns())
    tables["events.csv"] = build_event_table(scenario, source.changes, request_count, arrivals[-1])

    missing_values = np.full(request_count, np.nan)
    columns: dict[str, Any] = dict.fromkeys(get_record_columns(scenario), missing_values) | records
    columns |= {key: (records[key], names) for key, names in get_column_labels(scenario).items()}
    columns["cold_start"] = pa.nulls(request_count, pa.bool_())
    with TableWriter(store) as writer:
        writer.append("requests.parquet", build_table(columns))
    decision_us = epoch_ends[len(epoch_ends)].decision_time / request_count * 1e6
    return RunResult(summary, {"run_s": summary["duration_s"], "decision_us": decision_us}, tables)


class RecoveredDirectoryStore(DirectoryStore):
    """The output directory of an unfinished live run, with tables built in memory from its journal.

    It needs no plugins, and writes nothing. Raises `InputError` if the journal is unreadable.
    """

    def __init__(self, path: Path | str) -> None:
        super().__init__(path)
        self._recovered = recovered = MemoryStore()
        metadata, summary = provenance.read_provenance(self), self.read_json("summary.json")
        document = Document.read(self.path / "scenario.yaml").with_overrides(
            {"saved_learner": None}
        )
        scenario = Scenario.read(document, self.path.resolve())
        source = RequestSource(scenario, scenario.settings.seed)
        try:
            with self.open(JOURNAL_FILE) as file:
                measurements = Measurements.read_journal(
                    file, scenario, source.arrivals.request_count
                )
            if not measurements.request_count:
                raise ValueError("no complete entry")
        except (IndexError, TypeError, ValueError) as error:
            message = f"cannot read the journal ({error}). Repeat the run."
            raise InputError(message, file=self.path / JOURNAL_FILE) from None

        edges = {name: tuple(values) for name, values in metadata["edges"].items()}
        encoder = Encoder(scenario.settings.encoding.bits_per_field, edges)
        result = write_requests(recovered, scenario, encoder, source, measurements)
        with TableWriter(recovered) as writer:
            for name, table in result.tables.items():
                writer.append(name, table, {key: summary[key] for key in IDENTITY_COLUMNS})
        last_epoch_end = measurements.epoch_ends[len(measurements.epoch_ends)]
        note = (
            f"The run did not finish. Its journal has {last_epoch_end.sent_count:,} requests of "
            f"{source.arrivals.request_count:,}. {last_epoch_end.in_flight_count:,} were in "
            "flight, and count as failed."
        )
        recovered.write_json("summary.json", summary | result.summary)
        metadata |= {"cautions": [note], "contents": metadata["contents"] | writer.contents}
        metadata["timings"]["runs"][0] |= result.timings
        recovered.write_json(provenance.PROVENANCE_FILE, metadata)

    def open(self, name: str) -> BinaryIO:
        return self._recovered.open(name) if self._recovered.has_file(name) else super().open(name)

    def has_file(self, name: str) -> bool:
        return self._recovered.has_file(name) or super().has_file(name)

    def list_files(self) -> list[str]:
        stored_names = (name for name in super().list_files() if not name.startswith("."))
        return sorted({*stored_names, *self._recovered.list_files()} - {JOURNAL_FILE})
