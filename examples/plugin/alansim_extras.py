"""pip install ./examples/plugin, then any scenario can name these:

alansim run offloading --set network.routing=emptiest
alansim run inference --set "feedback.criteria.0.weights={useful: 1}"
"""

import alansim


@alansim.reward_term
def useful(served):
    """Return each reply's quality if its latency is under 200 ms, and 0 otherwise."""
    return served["quality"] * (served["latency_s"] < 0.2)


@alansim.routing_rule
def emptiest(request, eeps):
    """Return the EEP with the lowest load. Ties go to the nearest, which is first in `eeps`."""
    return min(eeps, key=lambda eep: eep.load)
