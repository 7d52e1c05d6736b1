"""Steps per second in the Gymnasium environment, compared with CartPole."""

import functools

import gymnasium
import numpy as np
from measure import compute_ratios, format_interval, print_table, time_interleaved

STEP_COUNT = 30_000


def run_random_actions(env: gymnasium.Env) -> None:
    env.reset(seed=1)
    for action in np.random.default_rng(1).integers(env.action_space.n, size=STEP_COUNT).tolist():
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()


def main() -> None:
    envs = {"CartPole-v1": gymnasium.make("CartPole-v1")}
    for name in ("bandwidth", "mixed", "congested"):
        envs[name] = gymnasium.make("alansim.gym:alansim/Selection-v0", scenario=name)
    for name in ("congested", "offloading"):
        envs[f"{name}, observing everything"] = gymnasium.make(
            "alansim.gym:alansim/Selection-v0",
            scenario=name,
            observe=["backlog", "client", "fields"],
        )
    seconds = time_interleaved(
        {name: functools.partial(run_random_actions, env) for name, env in envs.items()}
    )
    rows = [
        (
            name,
            format_interval([STEP_COUNT / duration for duration in durations], ",.0f"),
            format_interval(speed_ratios, ".2f"),
        )
        for name, durations in seconds.items()
        for speed_ratios in [compute_ratios(seconds["CartPole-v1"], durations)]
    ]
    print_table(("Random actions", "Steps per CPU-second", "÷ CartPole"), rows)


if __name__ == "__main__":
    main()
