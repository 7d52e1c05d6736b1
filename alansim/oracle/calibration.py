"""What the references find out about a scenario in pilot runs. All of its runs share that."""

import dataclasses
import functools
import hashlib
import pickle
from collections.abc import Callable, Iterator

import numpy as np

from alansim.oracle.forecast import Forecast
from alansim.oracle.pricing import Prices
from alansim.plugins import hash_plugins
from alansim.scenario.scenario import Scenario
from learners import Requests, Sees
from learners.arrays import Floats, Indices

PILOT_SEED = 2**80
"""Far from any seed that a study would use."""

_BEHIND_IF_STEADY, _BEHIND = 0.002, 0.01
"""A pilot is given up when it has lost this much to its rival, as a mean over its whole length."""
_STEADY_PILOT = 5000
"""Requests in a pilot of a scenario in which nothing changes."""
_BURSTS = 5
"""If arrivals are bursty, it lasts for at least this many cycles."""
_TRACE_CHECKPOINTS = (500, 2000, 8000, 32_000)
"""After this many of a trace's requests, the prices are calibrated on those requests."""


Ended = Iterator[tuple[Indices, Floats]]
"""The ids and rewards of a run's requests, as they end."""
Pilot = Callable[[Scenario, Sees, Callable[[Requests], Indices], "Calibration"], Ended]
"""Runs a scenario on `PILOT_SEED`, with a function that chooses and with this calibration."""


@dataclasses.dataclass
class Calibration:
    """It is filled in as it is needed, and can be sent to a worker."""

    prices: dict[int, Prices | Floats] = dataclasses.field(default_factory=dict)
    """By the number of a trace's requests that they rest on, which is 0 without a trace.

    Where a fixed choice earns more than any prices, its `preferences` stand in their place.
    """
    preferences: Floats | None = None
    """Criteria × choices: `best-fixed` takes the available choice with the highest of these."""
    fixed: Prices | None = None
    """In a pilot, the prices on trial."""
    charged: bool = False
    """In a pilot, whether the oracle has asked for them."""
    forecasts: dict[int, Forecast] | None = None
    """In a pilot, those that earlier pilots have made."""


def default_prices(scenario: Scenario) -> Prices:
    """Requests that are chosen for together need more spare capacity, since bursts go unseen."""
    alone = scenario.settings.decide_every == 1
    return Prices(0.03, 0.1) if alone else Prices(0.1, 0.4)


def checkpoints(scenario: Scenario) -> list[int]:
    """The requests at which the prices are chosen. Late in a trace it is not worth the time."""
    later = _TRACE_CHECKPOINTS if scenario.trace else ()
    return [0, *(n for n in later if 2 * n <= scenario.n_requests)]


def shared_calibration(scenario: Scenario) -> Calibration:
    """The one that this process keeps for the scenario, whatever its seed and its learner."""
    ignored = {"seed", "learner", "saved_learner"}
    settings = {key: value for key, value in scenario.settings if key not in ignored}
    files = pickle.dumps((scenario.layout, scenario.trace))
    digest = hashlib.sha256(repr(settings).encode() + files).digest()
    own = tuple(each.function for kind in scenario.plugins.values() for each in kind.values())
    return _kept(digest, own, hash_plugins(scenario.plugins))


@functools.lru_cache(256)
def _kept(*key: object) -> Calibration:
    return Calibration()


def pilot_scenario(scenario: Scenario) -> Scenario:
    """The scenario, cut short if its start is like the rest."""
    settings, arrivals = scenario.settings, scenario.settings.workload.arrivals
    if not (arrivals and _is_steady(scenario)):
        return scenario
    cycle = sum(state.rate * state.mean_duration for state in arrivals.bursty or ())
    return shortened(scenario, max(_STEADY_PILOT, 20 * settings.epoch_length, int(_BURSTS * cycle)))


def _is_steady(scenario: Scenario) -> bool:
    settings, arrivals = scenario.settings, scenario.settings.workload.arrivals
    changes = settings.events, settings.failures, settings.processes, settings.workload.mobility
    steady = arrivals and not arrivals.daily and len(settings.feedback.criteria) == 1
    return bool(steady) and not any(changes)


def shortened(scenario: Scenario, n_requests: int) -> Scenario:
    settings = scenario.settings
    if n_requests >= scenario.n_requests:
        return scenario
    epochs = {"epochs": n_requests // settings.epoch_length}
    return dataclasses.replace(scenario, settings=settings.model_copy(update=epochs))


def race(scenario: Scenario, ended: Ended, rival: Floats | None) -> Floats:
    """A pilot's rewards by request, up to where it fell clearly behind those of a `rival`."""
    behind = scenario.n_requests * (_BEHIND_IF_STEADY if _is_steady(scenario) else _BEHIND)
    parts, lost = [(np.zeros(0, np.intp), np.zeros(0))], 0.0
    for ids, rewards in ended:
        parts.append((ids, rewards))
        if (
            rival is not None
            and (lost := lost + np.sum(rival.take(ids, mode="clip") - rewards)) > behind
        ):
            break
    ids, rewards = map(np.concatenate, zip(*parts, strict=True))
    return np.bincount(ids, rewards, 1).astype(np.float64)
