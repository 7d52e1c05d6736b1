"""The pilot runs that choose the oracle's prices."""

import numpy as np

from alansim.oracle.best_fixed import best_fixed_preferences
from alansim.oracle.calibration import Calibration, Pilot, default_prices, race
from alansim.oracle.forecast import Forecast
from alansim.oracle.pricing import Prices
from alansim.scenario.scenario import Scenario
from learners import Requests, Sees
from learners.arrays import Floats, Indices

_LADDERS = (
    (0.0, 0.01, 0.03, 0.1, 0.25, 0.6, 1.5),
    (0.0, 0.03, 0.1, 0.4, 1.5, 5.0),
    (0.1, 0.3, 1.0, 3.0),
)
"""The values that each of the prices may take."""
_FREE = Prices(0.0, 0.0)
_MOST_RUNS, _FEW_REQUESTS = 4, 30_000
"""The search ends once its pilots are as long as this many runs, or this many requests if more."""
_LEAST_GAIN = 0.001
"""In mean reward. A smaller gain in one pilot may be chance."""
_LEAST_GAIN_ON_A_TRACE = 0.005
"""Its start may be unlike the rest."""
_MOST_KEPT = 1_000_000
"""Requests × choices for which the pilots share their forecasts."""


def search(scenario: Scenario, run_length: int, pilot: Pilot) -> Prices | Floats:
    """The best prices, or the preferences of `best-fixed` if those earn more."""
    best = default_prices(scenario)
    trials = _Trials(scenario, pilot, max(_MOST_RUNS * run_length, _FEW_REQUESTS))
    if len(scenario.choices) == 1 or not trials.run(best):
        return best
    least = _LEAST_GAIN_ON_A_TRACE if scenario.trace else _LEAST_GAIN
    axes = (0, 1, 2, 0, 1) if len(scenario.routes) > 1 else (0, 1, 0, 1)
    best = _climb(trials, best, least, axes)
    # Where waiting does no harm, any charge is a loss.
    if _FREE not in trials.rewards:
        trials.run(_FREE, best)
    best = _FREE if trials.gain(_FREE, best) >= least - _LEAST_GAIN else best
    if scenario.trace:  # What did best on its start may fail badly in the next burst.
        return best
    fixed = best_fixed_preferences(scenario, pilot, trials.rewards[best] + _LEAST_GAIN)
    return best if fixed is None else fixed


def _climb(trials: _Trials, best: Prices, least: float, axes: tuple[int, ...]) -> Prices:
    """Move one price at a time along its ladder, for as long as that pays."""
    for axis in axes:
        ladder, start = _LADDERS[axis], best
        for step in (1, -1):
            rung, level = ladder.index(best[axis]), False
            while 0 <= (rung := rung + step) < len(ladder):
                other = best._replace(**{Prices._fields[axis]: ladder[rung]})
                if (gain := trials.gain(other, best)) >= least:
                    best = other
                elif gain <= -least or level or axis or step < 0:
                    break
                else:  # Few choices have changed yet, so try a much higher price.
                    rung, level = max(rung, len(ladder) - 2), True
            if best != start:
                break
    return best


class _Trials:
    """Pilots with different prices on the same requests, up to `budget` requests in all."""

    def __init__(self, scenario: Scenario, pilot: Pilot, budget: int) -> None:
        self._scenario, self._pilot, self._budget = scenario, pilot, budget
        self.rewards: dict[Prices, Floats] = {}
        small = scenario.n_requests * len(scenario.choices) <= _MOST_KEPT
        self._forecasts: dict[int, Forecast] | None = {} if small else None

    def run(self, prices: Prices, rival: Prices | None = None) -> bool:
        """Run a pilot, and return whether it charged for capacity."""
        trial = Calibration(fixed=prices, forecasts=self._forecasts)
        ended = self._pilot(self._scenario, Sees.EVERYTHING, _as_the_oracle, trial)
        self.rewards[prices] = own = race(self._scenario, ended, rival and self.rewards[rival])
        self._budget -= len(own)
        return trial.charged

    def gain(self, prices: Prices, rival: Prices) -> float:
        """In mean reward. It is −1 for prices that there is no budget left to try."""
        if prices not in self.rewards:
            if self._budget <= 0:
                return -1.0
            self.run(prices, rival)
        gain = np.sum(self.rewards[prices]) - np.sum(self.rewards[rival])
        return float(gain) / self._scenario.n_requests


def _as_the_oracle(requests: Requests) -> Indices:
    assert requests.references
    return requests.references.oracle()
