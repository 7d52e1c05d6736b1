"""The single choice that does best under each criterion when it is simulated."""

import contextlib

import numpy as np

from alansim.analysis.offered_load import has_negligible_queueing
from alansim.errors import InputError
from alansim.model.choices import Choices
from alansim.model.rewards import Criteria
from alansim.model.services import Catalogue
from alansim.network.network import Network
from alansim.oracle.calibration import PILOT_SEED, Calibration, Pilot, race
from alansim.oracle.forecast import ROWS, forecasts
from alansim.scenario.scenario import Scenario
from alansim.workload.class_statistics import compute_class_means
from alansim.workload.source import RequestSource
from learners import Requests, Sees
from learners.arrays import Floats, Indices

_MOST_PILOTS = 16


def best_fixed_preferences(
    scenario: Scenario, pilot: Pilot, rival: Floats | None = None
) -> Floats | None:
    """Criteria × choices. The best choice has the highest, and stand-ins for it follow.

    What a choice earns on an idle network bounds what it can earn. So the choices are tried in
    that order, until none that is left could do better. Each pilot tries one for every criterion.
    Given the rewards of a `rival` in its own pilot, it returns None unless it earns more.
    """
    criteria = Criteria(scenario)
    if len(scenario.choices) == 1:
        return np.ones((len(criteria.rewards), 1))
    means, bounds = _idle_rewards(scenario, criteria)
    shortlists = [_shortlist(scenario, row) for row in bounds]
    chosen, earned = bounds.argmax(axis=1), np.full(len(means), -1.0)
    every = np.arange(len(means))

    def preferences(choices: Indices) -> Floats:
        favoured = means.copy()
        favoured[every, choices] = 2
        return favoured

    if rival is None and has_negligible_queueing(scenario):
        return preferences(chosen)
    to_beat = -np.inf if rival is None else rival.sum()
    for turn in range(max(map(len, shortlists))):
        tried = np.array([own[min(turn, len(own) - 1)] for own in shortlists])
        if (bounds[every, tried] <= earned).all() or bounds[every, tried].sum() <= to_beat:
            break
        totals = _play(scenario, criteria, preferences(tried), pilot, rival)
        chosen, earned = np.where(totals > earned, tried, chosen), np.maximum(totals, earned)
    return preferences(chosen) if earned.sum() > to_beat else None


def _idle_rewards(scenario: Scenario, criteria: Criteria) -> tuple[Floats, Floats]:
    """Each choice's mean where it is available, and its total if the best stands in elsewhere."""
    totals, counts, bounds = np.zeros((3, len(criteria.rewards), len(scenario.choices)))
    with contextlib.suppress(InputError):  # On this seed nothing arrives in time.
        source = RequestSource(scenario, PILOT_SEED)
        network = Network(Catalogue(scenario), source.changes, source.clock)
        for _ in range(0, source.arrivals.request_count, ROWS):
            batch = source.draw(ROWS)
            for forecast in forecasts(
                batch, network.prepare_batch(batch), network, criteria, source.clock, {}
            ):
                own, available = (
                    criteria.get_active_index(forecast.requests.epochs[0]),
                    forecast.available,
                )
                rewards = forecast.idle * available
                totals[own] += rewards.sum(axis=0)
                counts[own] += available.sum(axis=0)
                bounds[own] += np.where(available, rewards, rewards.max(axis=1)[:, None]).sum(0)
    return totals / counts.clip(1), np.where(counts > 0, bounds, -1)


def _play(
    scenario: Scenario, criteria: Criteria, preferences: Floats, pilot: Pilot, rival: Floats | None
) -> Floats:
    """The total reward under each criterion."""

    def select(requests: Requests) -> Indices:
        return requests.best(
            preferences[criteria.get_active_index(scenario.get_epoch(requests.ids[0]))]
        )

    rewards = race(scenario, pilot(scenario, Sees.REWARDS, select, Calibration()), rival)
    epochs = scenario.get_epoch(np.arange(len(rewards)))
    which = np.searchsorted(criteria.first_epochs, epochs, "right") - 1
    return np.bincount(which, rewards, len(preferences)).astype(np.float64)


def _shortlist(scenario: Scenario, bounds: Floats) -> Indices:
    """The choices to try, best first. Of many, any that a better one undercuts is left out."""
    order = np.argsort(-bounds, kind="stable")
    if len(order) <= _MOST_PILOTS:
        return order
    catalogue, choices = Catalogue(scenario), Choices(scenario)
    size = np.dot(*compute_class_means(scenario))
    times = catalogue.compute_mean_demand(choices.proxylets, catalogue.mean_work, size)
    uses = np.stack([times, catalogue["output_ratio"][choices.proxylets]], axis=1)
    kept: list[int] = []
    for choice in order.tolist():
        rivals = [other for other in kept if choices.routes[other] == choices.routes[choice]]
        if not (uses[rivals] <= uses[choice]).all(axis=1).any():
            kept.append(choice)
    return np.take(kept, np.unique(np.linspace(0, len(kept) - 1, _MOST_PILOTS).round().astype(int)))
