"""An agent that learns in the Gymnasium environment: a mean reward for each pattern and type."""

from collections import defaultdict

import gymnasium
import numpy as np

env = gymnasium.make("alansim.gym:alansim/Selection-v0", scenario="mixed")
# Optimistic initialisation: one pseudo-observation with reward 1 makes it explore every type.
reward_sums = defaultdict(lambda: np.ones(env.action_space.n))
selection_counts = defaultdict(lambda: np.ones(env.action_space.n))
history, rewards = [], []

bits, info = env.reset(seed=1)
done = False
while not done:
    pattern = bits.tobytes()
    action = np.argmax(info["action_mask"] * reward_sums[pattern] / selection_counts[pattern])
    history.append((pattern, action))
    bits, reward, done, _, info = env.step(action)
    # Rewards are delayed: credit each to the step that issued its request.
    for step, request_reward in zip(info["ended"], info["rewards"], strict=True):
        pattern, action = history[step]
        reward_sums[pattern][action] += request_reward
        selection_counts[pattern][action] += 1
        rewards.append(request_reward)

print(f"first 100 requests: {np.mean(rewards[:100]):.2f}")
print(f"last 1,000 requests: {np.mean(rewards[-1000:]):.2f}")
