"""pip install ./examples/plugin, then: alansim compare mixed -l table -l thompson"""

import numpy as np

from learners import Learner, Sees
from learners.parameters import Share


class Table(Learner):
    """Tabulates the mean reward of each type per bit pattern. Selects untried types first."""

    sees = Sees.REWARDS
    source = "optimistic action values"

    def __init__(self, problem, rng, *, rate: Share = 0.5):
        super().__init__(problem, rng)
        self.rate = rate
        self.initial_values = np.full(problem.n_types, np.inf)
        self.values = {}

    def select(self, requests):
        rows = [
            self.values.get(pattern, self.initial_values)
            for pattern in encode_patterns(requests.bits)
        ]
        return requests.best(np.array(rows))

    def update(self, feedback):
        rows = zip(encode_patterns(feedback.bits), feedback.types, feedback.rewards, strict=True)
        for pattern, type_index, reward in rows:
            row = self.values.setdefault(pattern, self.initial_values.copy())
            previous_value = reward if row[type_index] == np.inf else row[type_index]
            row[type_index] = previous_value + self.rate * (reward - previous_value)

    def state(self):
        return {pattern: row.copy() for pattern, row in self.values.items()}

    def load_state(self, state):
        self.values = {pattern: row.copy() for pattern, row in state.items()}

    def diagnostics(self):
        return {"patterns": len(self.values)}


def encode_patterns(bits):
    return [row.tobytes().hex() for row in np.packbits(bits, axis=1)]
