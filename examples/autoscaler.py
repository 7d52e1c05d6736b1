"""An autoscaler, as an ordinary SimPy process. To measure its effect:

cd examples
alansim sweep autoscaled.yaml --plugin autoscaler.py --vary "processes=[],[autoscale]"
"""

import math
from collections import deque
from statistics import fmean

import alansim

TARGET_UTILISATION = 0.7
WINDOW_S = 10
SCALE_UP_DELAY_S = 5
MAX_SLOTS = 32


@alansim.process
def autoscale(env, network):
    """Sample the load each second, and set the slot count from its mean every `WINDOW_S`."""
    edge = network.eeps["edge"]
    loads = deque(maxlen=WINDOW_S)
    while True:
        for _ in range(WINDOW_S):
            yield env.timeout(1)
            loads.append(edge.load)
        target_slots = min(max(math.ceil(fmean(loads) / TARGET_UTILISATION), 1), MAX_SLOTS)
        if target_slots > edge.slots:
            yield env.timeout(SCALE_UP_DELAY_S)
        edge.slots = target_slots
