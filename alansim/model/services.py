"""Services: the actual properties of each proxylet type on each kind of hardware."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from alansim.model.numbers import Numbers
from alansim.model.service_model import ParametricServiceModel, ServiceModel, compute_demand
from alansim.plugins import Plugins, reload_plugins
from alansim.scenario.scenario import Scenario
from alansim.schema.conditions import Conditions, SlowdownFactors
from alansim.schema.distributions import Constant, Distribution
from alansim.schema.services import ServiceProperties
from alansim.workload.class_statistics import compute_class_means, get_work_distributions
from learners.arrays import Floats

QUANTILE_LEVELS = (np.arange(16) + 0.5) / 16
"""The quantile levels of execution time over which the oracle averages."""

_FINE_QUANTILE_LEVELS = (np.arange(64) + 0.5) / 64


@dataclass(frozen=True, slots=True)
class Service:
    """A proxylet type on one kind of hardware, with the slowdown of one phase applied."""

    index: int
    proxylet: int
    properties: ServiceProperties
    bandwidth: float
    slowdown: float
    output_ratio: float

    def compute_demand(self, execution_time: Numbers, work: Numbers, size: Numbers) -> Numbers:
        return (
            compute_demand(execution_time, work, size, self.properties.processing_rate)
            * self.slowdown
        )


class Catalogue:
    """A scenario's services: its types, followed by each type's hardware overrides.

    `catalogue["price"]` is that property of each service, or its mean if it is a distribution.
    """

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        types, eeps = scenario.settings.proxylets.values(), scenario.layout.eeps.values()
        self.properties: list[ServiceProperties] = list(types)
        self._proxylets = list(range(len(types)))
        hardware_names = {name for type_config in types for name in type_config.hardware}
        hardware_kinds = [None, *sorted(hardware_names.intersection(eep.hardware for eep in eeps))]
        self.hardware = np.array(
            [
                hardware_kinds.index(eep.hardware) if eep.hardware in hardware_kinds else 0
                for eep in eeps
            ]
            + [0]
        )
        """The hardware index of each EEP. The last entry is for requests that have no EEP."""
        self.service_indices_by_hardware = np.tile(np.arange(len(types)), (len(hardware_kinds), 1))
        """Hardware kinds × types: the service index."""
        for row, kind in zip(self.service_indices_by_hardware, hardware_kinds, strict=True):
            for proxylet, type_config in enumerate(types):
                if kind in type_config.hardware:
                    row[proxylet] = len(self.properties)
                    self.properties.append(type_config.with_overrides(type_config.hardware[kind]))
                    self._proxylets.append(proxylet)
        self.service_model: ServiceModel = ParametricServiceModel(self.properties)
        self._columns: dict[str, Floats] = {}
        self._eep_prices = np.array([*(eep.price for eep in eeps), 0.0])
        charging_levels = scenario.settings.feedback.charging
        self._charging_thresholds = np.array([level.from_guarantee for level in charging_levels])
        self._charging_factors = np.array([1.0, *(level.factor for level in charging_levels)])
        self.get_time_quantiles = functools.cache(self._compute_time_quantiles)

    def __getitem__(self, property_name: str) -> Floats:
        if property_name not in self._columns:
            self._columns[property_name] = np.array(
                [properties.get_mean(property_name) for properties in self.properties]
            )
        return self._columns[property_name]

    def get_service_index(self, eeps: Numbers, proxylets: Numbers) -> Numbers:
        """Return the service index of the types `proxylets` on the EEPs `eeps`."""
        if len(self.service_indices_by_hardware) == 1:
            return proxylets
        return self.service_indices_by_hardware[self.hardware[eeps], proxylets]

    def build_services(self, conditions: Conditions) -> list[Service]:
        """Return all services, with the slowdowns in `conditions` applied."""
        services = []
        for index, (proxylet, properties) in enumerate(
            zip(self._proxylets, self.properties, strict=True)
        ):
            slowdown = conditions.slowdowns.get(self.scenario.types[proxylet], SlowdownFactors())
            bandwidth = properties.bandwidth / slowdown.bandwidth
            services.append(
                Service(
                    index,
                    proxylet,
                    properties,
                    bandwidth,
                    slowdown.execution,
                    properties.output_ratio,
                )
            )
        return services

    def compute_mean_demand(self, services: Numbers, work: Numbers, size: Numbers) -> Numbers:
        """Return the mean seconds of execution at speed 1, before any slowdown."""
        rates = self["processing_rate"][services]
        return compute_demand(self["execution_time"][services], work, size, rates)

    def _compute_time_quantiles(self, service: int) -> Floats:
        """Return the quantiles of `execution_time` × `work`, as `QUANTILE_LEVELS` × classes.

        The result has a single row if both are constant.
        """
        execution_time, work_distributions = (
            self.properties[service].execution_time,
            self._work_distributions,
        )
        if all(
            isinstance(distribution, Constant)
            for distribution in (execution_time, *work_distributions)
        ):
            return np.array([[execution_time.mean * work.mean for work in work_distributions]])
        quantiles_by_work = {
            work: _compute_product_quantiles(execution_time, work)
            for work in set(work_distributions)
        }
        return np.stack([quantiles_by_work[work] for work in work_distributions], axis=1)

    def compute_charge(self, services: Numbers, eeps: Numbers, guarantees: Numbers) -> Numbers:
        """Return the service's price × the charging level's factor + the EEP's price."""
        level_indices = self._charging_thresholds.searchsorted(guarantees, "right")
        return (
            self["price"][services] * self._charging_factors[level_indices] + self._eep_prices[eeps]
        )

    @functools.cached_property
    def _work_distributions(self) -> list[Distribution]:
        return get_work_distributions(self.scenario)

    @functools.cached_property
    def class_mean_work(self) -> Floats:
        """Each class's mean `work`."""
        return np.array([work.mean for work in self._work_distributions])

    @functools.cached_property
    def mean_work(self) -> float:
        return float(compute_class_means(self.scenario)[0] @ self.class_mean_work)

    @functools.cached_property
    def max_charge(self) -> float:
        has_level_at_zero = len(self._charging_thresholds) and not self._charging_thresholds[0]
        factor = self._charging_factors[1 if has_level_at_zero else 0 :].max()
        return float(self["price"].max() * factor + self._eep_prices.max())

    @functools.cached_property
    def max_bandwidth(self) -> float:
        return float(self["bandwidth"].max())

    @functools.cached_property
    def max_execution_time(self) -> float:
        """The largest mean execution time of any service, at speed 1 and mean `work` and size."""
        shares, sizes = compute_class_means(self.scenario)
        has_distinct_work = any(
            work != self._work_distributions[0] for work in self._work_distributions
        )
        work = self.mean_work if has_distinct_work else self._work_distributions[0].mean
        return float(self.compute_mean_demand(slice(None), work, shares @ sizes).max())

    @functools.cached_property
    def attributes(self) -> list[str]:
        """The names of the types' user-defined attributes."""
        return sorted({name for properties in self.properties for name in properties.attributes})

    @functools.cached_property
    def plugins(self) -> Plugins:
        """The scenario's plugins, reloaded for this run."""
        return reload_plugins(self.scenario.plugins)

    @functools.cached_property
    def has_energy(self) -> bool:
        layout = self.scenario.layout
        return bool(layout.link_energy) or any(eep.power for eep in layout.eeps.values())

    @functools.cached_property
    def has_instances(self) -> bool:
        return not all(map(math.isnan, self["start_up"]))


def _compute_product_quantiles(execution_time: Distribution, work: Distribution) -> Floats:
    if isinstance(work, Constant):
        return execution_time.compute_quantiles(QUANTILE_LEVELS) * work.value
    return np.quantile(
        np.outer(
            execution_time.compute_quantiles(_FINE_QUANTILE_LEVELS),
            work.compute_quantiles(_FINE_QUANTILE_LEVELS),
        ),
        QUANTILE_LEVELS,
    )
