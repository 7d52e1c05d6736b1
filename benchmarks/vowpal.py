"""Vowpal Wabbit's contextual bandit as a learner: -l benchmarks/vowpal.py:VowpalWabbit"""

from typing import Literal

import numpy as np
from vowpalwabbit import Workspace

from learners import Learner, Outcome, Sees
from learners.parameters import Positive, Share


class VowpalWabbit(Learner):
    """--cb_explore_adf with every request bit crossed with every type.

    A request's cost is `baseline` − reward, so an untried type's expected reward is `baseline`.
    """

    sees = Sees.REWARDS
    source = "Vowpal Wabbit"

    def __init__(
        self,
        problem,
        rng,
        *,
        method: Literal["epsilon", "squarecb"] = "squarecb",
        epsilon: Share = 0.02,
        gamma_scale: Positive = 10,
        rate: Positive = 1.5,
        power_t: Share = 0.5,
        baseline: Share = 1,
    ):
        exploration_options = {
            "epsilon": f"--epsilon {epsilon}",
            "squarecb": f"--squarecb --gamma_scale {gamma_scale}",
        }[method]
        self.workspace = Workspace(
            f"--cb_explore_adf {exploration_options} -q ct -l {rate} --power_t {power_t} --quiet"
        )
        self.rng, self.baseline = rng, baseline
        self.actions = [f"|t {type_index}" for type_index in range(problem.n_types)]
        self.in_flight = {}

    def select(self, requests):
        choices = []
        draws = self.rng.random(len(requests)).tolist()
        columns = requests.ids.tolist(), requests.bits.tolist(), requests.available.tolist(), draws
        for request_id, bits, available, draw in zip(*columns, strict=True):
            available_types = [
                type_index for type_index, is_available in enumerate(available) if is_available
            ]
            context = " ".join(["shared |c", *(str(i) for i, bit in enumerate(bits) if bit)])
            lines = [context, *(self.actions[type_index] for type_index in available_types)]
            probabilities = self.workspace.predict(lines)
            action_index = _sample_index(probabilities, draw * sum(probabilities))
            self.in_flight[request_id] = lines, action_index, probabilities[action_index]
            choices.append(available_types[action_index])
        return np.array(choices)

    def update(self, feedback):
        columns = feedback.ids.tolist(), feedback.rewards.tolist(), feedback.outcomes.tolist()
        for request_id, reward, outcome in zip(*columns, strict=True):
            lines, action_index, probability = self.in_flight.pop(request_id)
            if outcome in (Outcome.LOST, Outcome.FAILED):  # The built-in bandits skip these too.
                continue
            lines[1 + action_index] = (
                f"0:{self.baseline - reward}:{probability} {lines[1 + action_index]}"
            )
            self.workspace.learn(lines)

    def close(self):
        self.workspace.finish()


def _sample_index(probabilities, draw):
    for action_index, probability in enumerate(probabilities):
        draw -= probability
        if draw < 0:
            return action_index
    return int(np.argmax(probabilities))
