"""Binary encoding of request fields. Bin k sets bits k and k + 1, so adjacent bins share a bit."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from alansim.scenario.scenario import Scenario
from alansim.workload.bin_edges import compute_default_edges
from alansim.workload.population import FieldValues, sample_typical_requests
from learners import FIELDS
from learners.arrays import Floats, Indices


@dataclass(frozen=True)
class Encoder:
    bits_per_field: int
    edges: dict[str, tuple[float, ...]]

    @classmethod
    def from_scenario(cls, scenario: Scenario) -> Encoder:
        """Create an encoder with the scenario's edges, and default edges for the other fields.

        The defaults depend neither on the seed nor on a trace's window.
        """
        encoding, workload = scenario.settings.encoding, scenario.settings.workload
        columns = scenario.trace.field_samples if scenario.trace else {}
        sample, balanced_sample = (
            sample_typical_requests(workload),
            sample_typical_requests(workload, equal_shares=True),
        )
        edges = {}
        for name in (*FIELDS, *encoding.fields):
            values = columns.get(name, sample[name]), columns.get(name, balanced_sample[name])
            configured_edges = getattr(encoding.edges, name, None) if name in FIELDS else None
            max_edge_count = encoding.bits_per_field - 2
            edges[name] = (
                compute_default_edges(*values, max_edge_count)
                if configured_edges is None
                else tuple(configured_edges)
            )
        return cls(encoding.bits_per_field, edges)

    @property
    def n_bits(self) -> int:
        return len(self.edges) * self.bits_per_field

    def get_bin_indices(self, name: str, values: Floats) -> Indices:
        """Return each value's bin: the lower bin for a value on an edge, and bin 0 for NaN."""
        bins = np.zeros(len(values), np.intp)
        for edge in self.edges[name]:
            bins += values > edge
        return bins

    def encode(self, values: FieldValues) -> NDArray[np.uint8]:
        width = self.bits_per_field
        codes = np.eye(width, dtype=np.uint8) + np.eye(width, k=1, dtype=np.uint8)
        bins = np.stack([self.get_bin_indices(name, values[name]) for name in self.edges], axis=1)
        return np.asarray(codes.take(bins, axis=0).reshape(len(values), self.n_bits))
