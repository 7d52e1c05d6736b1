"""Network metrics: load per EEP and link, and latency and drop rate per request group."""

import itertools
import math
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from alansim.experiments.metrics import divide_or_nan
from alansim.experiments.run_result import build_table
from alansim.network.eep import EEP_TOTALS
from alansim.scenario.scenario import Scenario
from alansim.schema.conditions import ConditionChange
from alansim.simulation.request_log import Records
from alansim.simulation.simulation import Simulation
from alansim.workload.encoder import Encoder

MAX_SAMPLES = 250_000
"""The limit for all EEPs and links together. Above it, a sample spans several epochs."""


def compute_sample_interval(scenario: Scenario, component_count: int) -> int:
    return math.ceil(scenario.n_epochs * component_count / MAX_SAMPLES)


class NetworkSampler:
    """Samples the network's cumulative totals between epochs."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._eeps, self._hops = list(simulation.scenario.layout.eeps), simulation.network.hops
        component_count = len(self._eeps) + len(self._hops)
        self.sample_interval = compute_sample_interval(simulation.scenario, component_count)
        self._sample_times: list[tuple[int, float]] = []
        self._eep_totals, self._hop_totals = array("d"), array("d")
        self.record_sample(0)

    def record_sample(self, epoch: int) -> None:
        now = self._simulation.time
        self._sample_times.append((epoch, now))
        self._eep_totals.extend(self._simulation.network.get_eep_totals(now))
        self._hop_totals.extend(self._simulation.network.get_hop_totals(now))

    def build_eep_columns(self) -> dict[str, Any]:
        time_columns, deltas = self._compute_deltas(
            self._eep_totals, len(self._eeps), len(EEP_TOTALS)
        )
        deltas_by_name = dict(zip(EEP_TOTALS, deltas, strict=True))
        hits, cold_starts = deltas_by_name["hits"], deltas_by_name["cold_starts"]
        utilisation = divide_or_nan(
            deltas_by_name["slot_time"], deltas_by_name["slot_time_available"]
        )
        return time_columns | {
            "eep": (np.arange(len(hits)) % len(self._eeps), self._eeps),
            "utilisation": np.clip(utilisation, 0, 1),
            "queue_length": np.maximum(
                divide_or_nan(deltas_by_name["queue_time"], time_columns["duration_s"]), 0
            ),
            "cache_hit_rate": divide_or_nan(hits, hits + cold_starts),
            "cold_starts": cold_starts.astype(np.int64),
            "cache_hits": hits.astype(np.int64),
            "instances": np.maximum(
                divide_or_nan(deltas_by_name["instance_time"], time_columns["duration_s"]), 0
            ),
            "energy_j": deltas_by_name["energy"],
        }

    def build_link_columns(self) -> dict[str, Any]:
        """Return the columns of `links.csv`, omitting the directions that sent no bytes."""
        time_columns, (busy_time, bytes_sent) = self._compute_deltas(
            self._hop_totals, len(self._hops), 2
        )
        hop_indices = np.arange(len(busy_time)) % max(len(self._hops), 1)
        is_used = (np.bincount(hop_indices, bytes_sent) > 0)[hop_indices]
        utilisation = divide_or_nan(busy_time, time_columns["duration_s"])
        return {name: column[is_used] for name, column in time_columns.items()} | {
            "from": (hop_indices[is_used], [ends[0] for ends in self._hops]),
            "to": (hop_indices[is_used], [ends[1] for ends in self._hops]),
            "bytes": bytes_sent[is_used],
            "utilisation": np.clip(utilisation, 0, 1)[is_used],
        }

    def _compute_deltas(
        self, totals: Sequence[float], component_count: int, totals_per_component: int
    ) -> tuple[dict[str, Any], Any]:
        epochs, times = np.array(self._sample_times).T
        time_columns = {
            "epoch": np.repeat(epochs[1:], component_count).astype(np.int64),
            "epochs": np.repeat(np.diff(epochs), component_count).astype(np.int64),
            "duration_s": np.repeat(np.diff(times), component_count),
        }
        deltas = np.diff(
            np.array(totals).reshape(len(times), component_count * totals_per_component), axis=0
        )
        return time_columns, deltas.reshape(-1, totals_per_component).T


class RequestBreakdown:
    """Latency and drop rate by class, and by the encoder's bands of time to live."""

    def __init__(self, scenario: Scenario, encoder: Encoder) -> None:
        self._encoder = encoder
        edges = [0.0, *encoder.edges["time_to_live"], math.inf]
        bands = [
            f"{low:.3g} to {high:.3g} s" if high < math.inf else f"over {low:.3g} s"
            for low, high in itertools.pairwise(edges)
        ]
        self._groups = {"time_to_live": [*(bands if len(bands) > 1 else ["any"]), "none"]}
        if classes := scenario.settings.workload.classes:
            self._groups["class"] = list(classes)
        self._sums = {
            dimension: np.zeros((5, len(names))) for dimension, names in self._groups.items()
        }

    def __call__(self, records: Records) -> None:
        times_to_live, completed = records["time_to_live_s"], records["outcome"] == 0
        no_deadline_index = len(self._groups["time_to_live"]) - 1
        bands = np.where(
            np.isnan(times_to_live),
            no_deadline_index,
            self._encoder.get_bin_indices("time_to_live", times_to_live),
        )
        latencies = np.where(completed, records["latency_s"], 0)
        for dimension, sums in self._sums.items():
            groups = records["class"] if dimension == "class" else bands
            columns = None, completed, latencies, records["reward"], records["charge"]
            sums += [np.bincount(groups, column, sums.shape[1]) for column in columns]

    def build_columns(self) -> dict[str, Any]:
        """Return the columns of `breakdown.csv`, omitting the groups with no requests."""
        sums = np.hstack(list(self._sums.values()))
        nonempty = np.flatnonzero(sums[0])
        request_counts, completed, latency, reward, charge = sums[:, nonempty]
        return {
            "by": (
                nonempty,
                [dimension for dimension, names in self._groups.items() for _ in names],
            ),
            "group": (nonempty, [name for names in self._groups.values() for name in names]),
            "requests": request_counts.astype(np.int64),
            "drop_rate": 1 - completed / request_counts,
            "latency_mean_s": divide_or_nan(latency, completed),
            "performance": reward / request_counts,
            "charge": charge,
        }


def build_network_tables(
    simulation: Simulation, sampler: NetworkSampler, breakdown: RequestBreakdown
) -> dict[str, pa.Table]:
    """Return the load, breakdown and event tables of a finished run, by file name."""
    events = build_event_table(
        simulation.scenario, simulation.changes, simulation.issued_count, simulation.time
    )
    return {
        "eeps.csv": build_table(sampler.build_eep_columns()),
        "links.csv": build_table(sampler.build_link_columns()),
        "breakdown.csv": build_table(breakdown.build_columns()),
        "events.csv": events,
    }


def build_event_table(
    scenario: Scenario, changes: Sequence[ConditionChange], issued_count: int, end_time: float
) -> pa.Table:
    """Return `events.csv` for a run that had issued `issued_count` requests by `end_time`."""
    epoch_length, last_id = scenario.settings.epoch_length, issued_count - 1
    changes = [change for change in changes[1:] if change.time <= end_time]
    events = {
        "epoch": [min(change.first_id, last_id) // epoch_length + 1 for change in changes],
        "time_s": [change.time for change in changes],
        "event": [change.label for change in changes],
        "scripted": [change.scripted for change in changes],
    }
    return build_table(events)


def describe_network(scenario: Scenario) -> dict[str, Any]:
    """Return the data for plotting the network, so that results do not need the input files."""
    layout = scenario.layout
    return {
        "nodes": layout.nodes,
        "links": [link.ends for link in layout.links.values()],
        "clients": layout.clients,
        "eeps": list(layout.eeps),
        "servers": [name for name in (layout.server, layout.proxylet_server) if name],
    }
