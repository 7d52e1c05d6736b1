"""A Gymnasium environment, and the adapter that makes a learner from a policy trained in it.

Make the environment with `gymnasium.make("alansim.gym:alansim/Selection-v0", scenario=...)`.
"""

import gymnasium

from alansim.gym.environment import SelectionEnv
from alansim.gym.policy import from_policy

__all__ = ["SelectionEnv", "from_policy"]

# Gymnasium's default wrappers would hide `action_masks`.
gymnasium.register(
    "alansim/Selection-v0",
    entry_point=f"{__name__}:SelectionEnv",
    order_enforce=False,
    disable_env_checker=True,
)
