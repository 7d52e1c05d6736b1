"""Train stable-baselines3's PPO on `offloading`, and compare it with the built-in learners.

python benchmarks/ppo.py train DIRECTORY [NAME ...]
python benchmarks/ppo.py compare DIRECTORY [NAME ...]
"""

import argparse
import time
from pathlib import Path

import gymnasium
import numpy as np
import torch
from measure import format_interval, print_table
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import alansim
from alansim.gym import from_policy
from learners import Learner

SCENARIO, OBSERVED_FIELDS = "offloading", ["backlog", "client", "size", "time_to_live"]
BASELINES = ["thompson", "snap-drift", "best-fixed", "oracle"]
STEP_COUNT, ENVIRONMENT_COUNT, ROLLOUT_LENGTH = 155_648, 16, 256
TRAINING_CONFIGS = {
    "ppo-1": (1001, False),
    "ppo-2": (1101, False),
    "ppo-credited-1": (1001, True),
    "ppo-credited-2": (1101, True),
}
"""Maps a name to its first seed and whether `CreditAssignmentCallback` is used."""


def make_environment() -> gymnasium.Env:
    return gymnasium.make(
        "alansim.gym:alansim/Selection-v0", scenario=SCENARIO, observe=OBSERVED_FIELDS
    )


class CreditAssignmentCallback(BaseCallback):
    """Before each update, move every reward in the rollout to the step that issued its request."""

    def _on_training_start(self) -> None:
        self.next_ids = np.zeros(ENVIRONMENT_COUNT, int)

    def _on_rollout_start(self) -> None:
        self.assigned_rewards = np.full((ROLLOUT_LENGTH, ENVIRONMENT_COUNT), np.nan)

    def _on_step(self) -> bool:
        row = self.model.rollout_buffer.pos
        for column, info in enumerate(self.locals["infos"]):
            for request_id, reward in zip(info["ended"], info["rewards"], strict=True):
                if (issue_row := row + request_id - self.next_ids[column]) >= 0:
                    self.assigned_rewards[issue_row, column] = reward
        self.next_ids = np.where(self.locals["dones"], 0, self.next_ids + 1)
        return True

    def _on_rollout_end(self) -> None:
        # Requests that are still in flight get the mean reward.
        rewards = np.nan_to_num(self.assigned_rewards, nan=np.nanmean(self.assigned_rewards))
        buffer = self.model.rollout_buffer
        buffer.rewards[:] = self.training_env.normalize_reward(rewards)
        buffer.compute_returns_and_advantage(self.locals["values"], self.locals["dones"])


def train_policy(directory: Path, name: str) -> None:
    seed, assigns_credit = TRAINING_CONFIGS[name]
    start = time.process_time()
    envs = VecNormalize(
        DummyVecEnv([make_environment] * ENVIRONMENT_COUNT), norm_obs=False, gamma=0.9
    )
    model = PPO(
        "MlpPolicy",
        envs,
        learning_rate=lambda remaining: 2e-3 * remaining,
        n_steps=ROLLOUT_LENGTH,
        batch_size=256,
        gamma=0.9,
        gae_lambda=0.6 if assigns_credit else 0.9,
        seed=seed,
    )
    model.learn(STEP_COUNT, CreditAssignmentCallback() if assigns_credit else None)
    model.save(directory / name)
    print(f"{name}: {model.num_timesteps:,} steps in {time.process_time() - start:.0f} CPU-seconds")


def load_policy(directory: Path, name: str) -> type[Learner]:
    """Return a learner that evaluates the policy in NumPy, several times faster than `predict`."""
    model, env = PPO.load(directory / name), make_environment()
    modules = *model.policy.mlp_extractor.policy_net[::2], model.policy.action_net
    *hidden_layers, output_layer = [
        (module.weight.detach().numpy(), module.bias.detach().numpy()) for module in modules
    ]

    def select_action(observation: np.ndarray, mask: np.ndarray) -> int:
        for weight, bias in hidden_layers:
            observation = np.tanh(weight @ observation + bias)
        return (output_layer[0] @ observation + output_layer[1]).argmax()

    learner = from_policy(select_action, env, name)
    numpy_records, torch_records = (
        alansim.run(SCENARIO, candidate, set={"epochs": 30}).requests
        for candidate in (learner, from_policy(model, env))
    )
    assert numpy_records.equals(torch_records), (
        f"{name}: the NumPy and torch policies select different actions"
    )
    return learner


def compare_learners(directory: Path, names: list[str], first_seed: int, seed_count: int) -> None:
    learners = [
        load_policy(directory, name) if name in TRAINING_CONFIGS else name for name in names
    ]
    options = {"first_seed": first_seed, "seeds": seed_count, "jobs": 1}
    summary = alansim.compare(SCENARIO, learners, **options).summary
    summary.to_csv(directory / "summary.csv", index=False)
    settled, whole_run = (
        summary.pivot(index="seed", columns="learner", values=metric)
        for metric in ("settled_performance", "performance")
    )
    relative_scores = settled.div(settled["oracle"], axis=0)
    print_table(
        ("Learner", "Settled", "÷ the oracle's", "Whole run"),
        [
            (
                name,
                *(format_interval(table[name]) for table in (settled, relative_scores, whole_run)),
            )
            for name in names
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("command", choices=["train", "compare"])
    parser.add_argument("directory", type=Path, help="the directory of the saved policies")
    parser.add_argument("names", nargs="*", help="the training configs or learners to run")
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if arguments.command == "train":
        for name in arguments.names or TRAINING_CONFIGS:
            train_policy(arguments.directory, name)
    else:
        compare_learners(
            arguments.directory,
            arguments.names or [*TRAINING_CONFIGS, *BASELINES],
            arguments.first_seed,
            arguments.seeds,
        )


if __name__ == "__main__":
    main()
