"""The compiled estimate of each choice's chance of being lost or of failing."""

import math

import numpy as np
from numpy.typing import NDArray

from learners.arrays import Floats, Indices
from learners.interface import Outcome
from learners.load import tables as t
from learners.load.compiling import entry

LOST, FAILED = int(Outcome.LOST), int(Outcome.FAILED)

DECAY_REQUESTS = 500
"""The counts decay by a factor of e over this many requests, whichever choices those had."""
MAX_TRIAL_COUNT = 200
"""The most requests that one choice's counts cover."""


@entry
def update_failure_rates(
    choices: Floats, routes: Indices, types: Indices, outcomes: NDArray[np.int8]
) -> None:
    """Count ended requests, and set the failure rates in `choices`.

    A choice has the rate of its route, which `routes` gives, unless its own is higher by two
    standard deviations. The counts of an unused choice decay, so that it is tried again.
    """
    decay = math.exp(-len(types) / DECAY_REQUESTS)
    for choice in range(len(choices)):
        choices[choice, t.TRIAL_COUNT] *= decay
        choices[choice, t.FAILURE_COUNT] *= decay
    for row in range(len(types)):
        choice_row = choices[types[row]]
        weight = min(1.0, (MAX_TRIAL_COUNT - 1) / max(choice_row[t.TRIAL_COUNT], 1.0))
        choice_row[t.TRIAL_COUNT] = weight * choice_row[t.TRIAL_COUNT] + 1
        choice_row[t.FAILURE_COUNT] = weight * choice_row[t.FAILURE_COUNT] + (
            outcomes[row] in (LOST, FAILED)
        )
    route_trials, route_failures = np.full(len(choices), 1e-12), np.zeros(len(choices))
    for choice in range(len(choices)):
        route_trials[routes[choice]] += choices[choice, t.TRIAL_COUNT]
        route_failures[routes[choice]] += choices[choice, t.FAILURE_COUNT]
    for choice in range(len(choices)):
        choice_row, route = choices[choice], routes[choice]
        trials, failures = choice_row[t.TRIAL_COUNT] + 1e-12, choice_row[t.FAILURE_COUNT]
        failures -= 2 * math.sqrt(failures * max(1 - failures / trials, 0.0))
        choice_row[t.MEASURED_FAILURE_RATE] = max(
            failures / trials, route_failures[route] / route_trials[route]
        )
        choice_row[t.FAILURE_RATE] = max(
            failures / (trials + t.PRIOR_SUCCESS_COUNT),
            route_failures[route] / (route_trials[route] + t.PRIOR_SUCCESS_COUNT),
        )
