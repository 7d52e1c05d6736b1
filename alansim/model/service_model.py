"""The demand, output size and quality of each request on each service."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from alansim.model.numbers import Numbers, take
from alansim.schema.services import ServiceProperties
from alansim.workload.source import RequestBatch
from learners.arrays import Floats

RequestColumns = Mapping[str, Numbers]
"""One request or many, by column of `requests.parquet`. It has at least `id` and `size_bytes`."""


def compute_demand(
    execution_time: Numbers, work: Numbers, size: Numbers, processing_rate: Numbers
) -> Numbers:
    """Return the seconds of execution on an EEP of speed 1, given a drawn `execution_time`."""
    return execution_time * work + size * (8 / processing_rate)


class ServiceModel(ABC):
    """Gives each request's demand, output size and quality on each service.

    A service is a proxylet type on one kind of hardware, given by its index in the catalogue.
    Results must depend only on the request and the service, so that every learner gets the same.
    """

    @abstractmethod
    def get_demands(self, batch: RequestBatch) -> Floats:
        """Return requests × services: seconds of execution at speed 1, before any `slow_down`."""

    @abstractmethod
    def get_output_size(self, requests: RequestColumns, services: Numbers) -> Numbers:
        """Return the bytes of each reply. The arguments broadcast against each other."""

    @abstractmethod
    def get_quality(self, requests: RequestColumns, services: Numbers) -> Numbers:
        """Return the quality of each reply, or NaN. The arguments broadcast likewise."""


class ParametricServiceModel(ServiceModel):
    """Computes the responses from the properties that the scenario states for each service."""

    def __init__(self, services: Sequence[ServiceProperties]) -> None:
        self._services = services
        self._output_ratios = np.array([service.output_ratio for service in services])
        self._qualities = np.array([service.get_mean("quality") for service in services])

    def get_demands(self, batch: RequestBatch) -> Floats:
        draws, sizes = map(np.ascontiguousarray, (batch.execution_draws, batch.values["size"]))
        demands = np.empty((len(batch), len(self._services)))
        for index, service in enumerate(self._services):
            times = service.execution_time.compute_quantiles(draws)
            demands[:, index] = compute_demand(times, batch.work, sizes, service.processing_rate)
        return demands

    def get_output_size(self, requests: RequestColumns, services: Numbers) -> Numbers:
        return requests["size_bytes"] * take(self._output_ratios, services)

    def get_quality(self, requests: RequestColumns, services: Numbers) -> Numbers:
        return take(self._qualities, services)
