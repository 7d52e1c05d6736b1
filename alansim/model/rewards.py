"""Rewards, computed with the criterion that was active when each request was issued."""

import bisect
from collections.abc import Mapping
from functools import partial

import numpy as np

from alansim.errors import InputError, KeyPath
from alansim.model.measures import MEASURES, RequestRecords, get_record_columns
from alansim.model.numbers import Numbers, maximum, minimum, where
from alansim.model.services import Catalogue
from alansim.model.terms import TERMS
from alansim.model.user_term import evaluate_user_term
from alansim.plugins import PLUGIN_USAGE_HINT, REGISTERED_PLUGINS, REWARD_TERM
from alansim.scenario.layout import require_known_name
from alansim.scenario.scenario import Scenario
from alansim.schema.services import ServiceProperties
from learners import FIELDS

_RESERVED_NAMES = (
    *("catalogue", "choice", "fields", "completed", "transit_s", "pace_bps", "slot_time_s"),
    *("slot_power_w", "link_energy_j", "time", "draw"),
)
"""The keys of `RequestRecords` and attributes of `RoutedRequest` that are not stored columns."""


class Reward:
    """The weighted mean of terms that are clipped to [0, 1], or 0 for an incomplete request."""

    def __init__(self, weights: Mapping[str, float], scenario: Scenario) -> None:
        total_weight, user_terms = sum(weights.values()), scenario.plugins[REWARD_TERM]
        self._terms = [
            (
                partial(evaluate_user_term, name) if name in user_terms else TERMS[name].score,
                weight / total_weight,
            )
            for name, weight in weights.items()
            if weight
        ]

    def __call__(self, records: RequestRecords) -> Numbers:
        reward = 0.0
        for score, weight in self._terms:
            reward = reward + weight * minimum(maximum(score(records), 0.0), 1.0)
        return where(records["completed"], minimum(reward, 1.0), 0.0)


class Criteria:
    """A scenario's rewards, each with the first epoch whose requests it scores."""

    def __init__(self, scenario: Scenario) -> None:
        criteria = scenario.settings.feedback.criteria
        self.rewards = [Reward(criterion.weights, scenario) for criterion in criteria]
        self.first_epochs = [criterion.from_epoch for criterion in criteria]

    def get_active_index(self, epoch: float) -> int:
        """Return the index of the criterion that scores the requests issued in `epoch`."""
        return bisect.bisect_right(self.first_epochs, epoch) - 1

    def score(self, records: RequestRecords) -> Numbers:
        """Return the reward of one request, or of many that are sorted by epoch."""
        if type(epochs := records["epoch"]) is float:
            return self.rewards[self.get_active_index(epochs)](records)
        first_index = self.get_active_index(epochs[0])
        rewards = self.rewards[first_index](records)
        for index in range(first_index + 1, self.get_active_index(epochs[-1]) + 1):
            is_active = epochs >= self.first_epochs[index]
            rewards = np.where(is_active, self.rewards[index](records), rewards)
        return rewards


def check_criteria(scenario: Scenario) -> None:
    """Raise InputError for a term that is unknown, or that the scenario leaves undefined."""
    catalogue = Catalogue(scenario)
    for index, criterion in enumerate(scenario.settings.feedback.criteria):
        for name, weight in criterion.weights.items():
            key = ("feedback", "criteria", index, "weights", name)
            if name in scenario.plugins[REWARD_TERM]:
                if name in TERMS:
                    message = (
                        f"the plugin term {name!r} has the name of a built-in term. Rename it."
                    )
                    raise InputError(message, key)
                continue
            known_names = [*TERMS, *REGISTERED_PLUGINS[REWARD_TERM], *scenario.plugins[REWARD_TERM]]
            require_known_name(name, known_names, "term", key, PLUGIN_USAGE_HINT)
            if weight and not TERMS[name].is_defined(catalogue):
                message = (
                    f"the term {name!r} is undefined in this scenario. "
                    f"It requires {TERMS[name].requirement}."
                )
                raise InputError(message, key)


def check_user_names(scenario: Scenario) -> None:
    """Raise InputError if a user-defined field or attribute has a reserved name."""
    fields = scenario.settings.workload.fields
    reserved = {
        *get_record_columns(scenario)[: -len(fields) or None],
        *MEASURES,
        *FIELDS,
        *_RESERVED_NAMES,
    }
    user_names: list[tuple[str, KeyPath, set[str]]] = [
        (name, ("workload", "fields", name), reserved) for name in fields
    ]
    for proxylet, type_config in scenario.settings.proxylets.items():
        for properties in (type_config, *type_config.hardware.values()):
            key, other_names = (
                ("proxylets", proxylet, "attributes"),
                {*fields, *ServiceProperties.model_fields},
            )
            user_names += [
                (name, (*key, name), reserved | other_names) for name in properties.attributes
            ]
    for name, error_key, unavailable_names in user_names:
        if name in unavailable_names:
            raise InputError(
                f"the name {name!r} is reserved or already in use. Rename it.", error_key
            )
