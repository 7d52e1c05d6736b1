"""ε-greedy: exploration by random choices."""

from dataclasses import dataclass

import numpy as np

from learners.arrays import Indices
from learners.bandits.kernels import COUNT, predict
from learners.bandits.linear import LinearBandit
from learners.interface import Requests
from learners.parameters import Positive, Share


@dataclass(eq=False, kw_only=True)
class EpsilonGreedy(LinearBandit):
    """Chooses the type with the best estimate, or with probability ε a random type.

    This is ε-greedy (Sutton and Barto, Reinforcement Learning: An Introduction) on a linear
    regression. The probability starts at 1, also after a change, and decays toward `epsilon`. To
    explore, it gives each type a random score, from which the load charges are still subtracted. It
    also takes the parameters of `LinearBandit`.

    Args:
        epsilon: The asymptotic probability of exploring.
        trials: The number of rewards per type over which the excess probability falls by a factor
            of e.
        bit_spread: The prior standard deviation of each bit's weight.
    """

    source = "ε-greedy on linear regression"

    epsilon: Share = 0.01
    trials: Positive = 2
    bit_spread: Share = 0.15

    def select(self, requests: Requests) -> Indices:
        reward_count = self.statistics[:-1, COUNT].sum()
        excess = np.exp(-reward_count / (self.trials * self.problem.n_types))
        probability = self.epsilon + (1 - self.epsilon) * excess
        draws = self.rng.random((len(requests), 1 + self.problem.n_types))
        expected = predict(*self.model, requests.bits, 0.0)[0].T
        return self.choose(requests, np.where(draws[:, :1] < probability, draws[:, 1:], expected))
