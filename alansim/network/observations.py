"""The values that the network reports for each ended request."""

import struct

import numpy as np

from alansim.network.messages import Job
from learners.arrays import Floats

OBSERVED_COLUMNS = (
    *("id", "choice", "eep", "outcome", "end_s", "wait_s", "execution_s", "cold_start"),
    *("transit_s", "pace_bps", "slot_time_s", "slot_power_w", "link_energy_j"),
)
"""These are keys of `RequestRecords`, which documents those that are not stored."""

_pack = struct.Struct(f"{len(OBSERVED_COLUMNS)}d").pack


def pack_observations(jobs: list[Job]) -> Floats:
    """Return an `OBSERVED_COLUMNS` row for each job. Packing is 3 times as fast as `np.array`."""
    rows = [
        _pack(
            job.id, job.choice, job.eep_index, job.outcome, job.end_time, job.wait_time,
            job.execution_time, job.is_cold_start, job.transit_time, job.service.bandwidth,
            job.server_time, job.slot_power, job.link_energy,
        )
        for job in jobs
    ]  # fmt: skip
    return np.ndarray((len(rows), len(OBSERVED_COLUMNS)), np.float64, b"".join(rows))
