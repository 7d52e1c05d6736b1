"""Per-request measures, which reward terms read and `requests.parquet` stores."""

from collections.abc import Callable, Collection

import numpy as np

from alansim.model.numbers import EPSILON, Numbers, maximum, minimum, take, where
from alansim.model.services import Catalogue
from alansim.scenario.scenario import Scenario
from learners import Outcome

FIELD_COLUMNS = {
    "bandwidth_bps": "bandwidth",
    "time_to_live_s": "time_to_live",
    "size_bytes": "size",
    "loss": "loss",
    "guarantee": "guarantee",
}
"""A request's fields, by the names of their columns in `requests.parquet`."""


class RequestRecords(dict[str, Numbers]):
    """The values of one request or many, keyed by the column names of `requests.parquet`.

    It is built from the `catalogue`, the request's `fields`, and the values that the network
    observed or the oracle estimated. Some of those are not stored: `completed`; `transit_s`, the
    reply's time on links excluding propagation; `pace_bps`, the type's bandwidth at that time;
    `slot_time_s` and `slot_power_w`, of the request's slot; and `link_energy_j`. Registered
    measures and type attributes are computed on first access.
    """

    __slots__ = ()
    unmeasured_columns: Collection[str] = ()
    """The columns that a user's term must not read. A subclass for real services sets it."""

    @property
    def catalogue(self) -> Catalogue:
        catalogue: Catalogue = self["catalogue"]
        return catalogue

    def __missing__(self, name: str) -> Numbers:
        if name in MEASURES:
            value = MEASURES[name](self)
        elif name in FIELD_COLUMNS or name in self.catalogue.scenario.settings.workload.fields:
            value = self["fields"][FIELD_COLUMNS.get(name, name)]
        elif name in self.catalogue.attributes:
            value = self.get_service_property(name)
        else:
            raise KeyError(name)
        self[name] = value
        return value

    def get_service_property(self, name: str) -> Numbers:
        """Return the property `name` of each request's service."""
        return take(self["catalogue"][name], self["service"])


def get_record_columns(scenario: Scenario) -> list[str]:
    """Return the column names of `requests.parquet`, in order."""
    return [
        *("id", "epoch", "arrival_s", "end_s", "client", "eep", "proxylet", *FIELD_COLUMNS),
        *("outcome", "wait_s", "execution_s", "latency_s", "cold_start", "reward", "class"),
        *(*RECORDED_MEASURES, "work", "route", *scenario.settings.workload.fields),
    ]


def get_column_labels(scenario: Scenario) -> dict[str, list[str]]:
    """Return the labels of each column that stores indices. The index −1 means none."""
    return {
        "client": list(scenario.layout.clients),
        "eep": list(scenario.layout.eeps),
        "proxylet": list(scenario.types),
        "outcome": [outcome.name.lower() for outcome in Outcome],
        "class": list(scenario.settings.workload.classes),
        "route": list(scenario.routes),
    }


Measure = Callable[[RequestRecords], Numbers]

MEASURES: dict[str, Measure] = {}
RECORDED_MEASURES: list[str] = []
"""The measures that are columns of `requests.parquet`."""


def register_measure(name: str, is_recorded: bool) -> Callable[[Measure], Measure]:
    """Return a decorator that registers a measure as `name`, and as a column if `is_recorded`."""

    def register(function: Measure) -> Measure:
        MEASURES[name] = function
        RECORDED_MEASURES.extend([name] * is_recorded)
        return function

    return register


@register_measure("service", is_recorded=False)
def get_service_index(records: RequestRecords) -> Numbers:
    """Return the index of each request's service in the catalogue."""
    return records.catalogue.get_service_index(records["eep"], records["proxylet"])


@register_measure("epoch", is_recorded=False)
def get_epoch(records: RequestRecords) -> Numbers:
    return records.catalogue.scenario.get_epoch(records["id"])


@register_measure("delivered_bps", is_recorded=False)
def compute_delivered_bandwidth(records: RequestRecords) -> Numbers:
    """Return reply bits ÷ transit time, capped at the type's bandwidth."""
    bits = records["catalogue"].service_model.get_output_size(records, records["service"]) * 8
    transit_time = records["transit_s"]
    return minimum(
        where(transit_time > 0, bits / maximum(transit_time, EPSILON), np.inf), records["pace_bps"]
    )


@register_measure("charge", is_recorded=True)
def compute_charge(records: RequestRecords) -> Numbers:
    """Return each request's charge, which is 0 unless it completed."""
    full_charge = records.catalogue.compute_charge(
        records["service"], records["eep"], records["guarantee"]
    )
    return full_charge * records["completed"]


@register_measure("quality", is_recorded=True)
def get_quality(records: RequestRecords) -> Numbers:
    return records["catalogue"].service_model.get_quality(records, records["service"])


@register_measure("energy_j", is_recorded=True)
def compute_energy(records: RequestRecords) -> Numbers:
    """Return the joules used by each request's slot and by its link transfers."""
    if not records.catalogue.has_energy:
        return records["execution_s"] * np.nan
    return records["slot_time_s"] * records["slot_power_w"] + records["link_energy_j"]


@register_measure("client_energy_j", is_recorded=True)
def compute_client_energy(records: RequestRecords) -> Numbers:
    """Return the slot energy of each request whose EEP is on a client node, and otherwise 0."""
    if not records.catalogue.has_energy:
        return records["execution_s"] * np.nan
    layout = records.catalogue.scenario.layout
    is_on_client = np.isin(list(layout.eeps), layout.clients)
    return records["slot_time_s"] * records["slot_power_w"] * is_on_client[records["eep"]]
