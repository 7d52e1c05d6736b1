"""One run's references, as a learner that sees everything can ask them."""

import functools

from alansim.clock import Clock
from alansim.model.rewards import Criteria
from alansim.network.network import Network
from alansim.oracle.best_fixed import best_fixed_preferences
from alansim.oracle.calibration import (
    Calibration,
    Pilot,
    checkpoints,
    default_prices,
    pilot_scenario,
    shared_calibration,
    shortened,
)
from alansim.oracle.oracle import Oracle
from alansim.oracle.pricing import Prices
from alansim.oracle.search import search
from alansim.scenario.scenario import Scenario
from learners.arrays import Floats, Indices


class References:
    """Works nothing out until it is asked. Without a `calibration`, it uses this process's."""

    def __init__(
        self,
        network: Network,
        criteria: Criteria,
        clock: Clock,
        pilot: Pilot,
        calibration: Calibration | None,
    ) -> None:
        self._scenario, self._pilot = network.router.catalogue.scenario, pilot
        self._given = calibration
        forecasts = calibration.forecasts if calibration else None
        self.state = Oracle(network, criteria, clock, self._prices, forecasts)

    def offered(self, rows: slice, eeps: Indices, criterion: int) -> None:
        """These rows of the batch are now on offer."""
        self._rows, self._eeps, self._criterion = rows, eeps, criterion

    def oracle(self) -> Indices:
        return self.state.choose(self._rows, self._eeps)

    def best_fixed(self) -> Floats:
        preferences = _preferences(self._scenario, self._calibration, self._pilot)
        return preferences[self._criterion].copy()  # type: ignore[no-any-return]

    @functools.cached_property
    def _calibration(self) -> Calibration:
        return self._given or shared_calibration(self._scenario)

    def _prices(self, first_id: int) -> Prices | Floats:
        return _prices_at(self._scenario, self._calibration, first_id, self._pilot)


def calibrate(scenario: Scenario, pilot: Pilot, best_fixed: bool) -> Calibration:
    """Do now the pilots that the oracle, or else `best-fixed`, would ask for during a run."""
    calibration = shared_calibration(scenario)
    if best_fixed:
        _preferences(scenario, calibration, pilot)
    else:
        for first_id in checkpoints(scenario):
            _prices_at(scenario, calibration, first_id, pilot)
    return calibration


def _prices_at(
    scenario: Scenario, calibration: Calibration, first_id: int, pilot: Pilot
) -> Prices | Floats:
    """For an offer that starts with this request."""
    if calibration.fixed:
        calibration.charged = True
        return calibration.fixed
    seen = max(n for n in checkpoints(scenario) if n <= first_id) if scenario.trace else 0
    if seen not in calibration.prices:
        if scenario.trace and seen < scenario.settings.epoch_length:
            return default_prices(scenario)
        known = shortened(scenario, seen) if scenario.trace else pilot_scenario(scenario)
        calibration.prices[seen] = search(known, scenario.n_requests, pilot)
    return calibration.prices[seen]


def _preferences(scenario: Scenario, calibration: Calibration, pilot: Pilot) -> Floats:
    if calibration.preferences is None:
        calibration.preferences = best_fixed_preferences(pilot_scenario(scenario), pilot)
    assert calibration.preferences is not None
    return calibration.preferences
