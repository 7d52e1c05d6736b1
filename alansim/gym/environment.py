"""The Gymnasium environment."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from alansim.gym.observation import Observation, Observer
from alansim.random_streams import create_random_stream
from alansim.simulation.loading import ScenarioLike, load
from alansim.simulation.simulation import Simulation
from learners import Sees
from learners.arrays import Flags

Info = dict[str, Any]


class SelectionEnv(gymnasium.Env[Observation, np.int64]):
    """An episode is a run, an observation describes a request, and an action is a choice for it.

    A request's reward is known only when it ends, often after later requests have arrived. A
    step's reward is therefore the sum over the requests that ended before the next arrival.
    `info["ended"]` has their ids, which are 0-based step numbers, and `info["rewards"]` their
    individual rewards.

    Args:
        scenario: A YAML file, a bundled name, a mapping with a file's keys, or a `Scenario`.
        set: Overrides by dotted key, as in `{"decide_every": 1}`.
        render_mode: Must be None. The environment does not render.
        observe: Features to append to the request's bits: "backlog", "client", a field's name, or
            "fields" for every field. Backlogs are read once every `decide_every` requests, as
            they are for a learner.

    Attributes:
        observation_names: The name of each element of an observation.

    Raises:
        InputError: The scenario is invalid, or `observe` has an unknown name.

    Examples:
        >>> SelectionEnv("bandwidth", observe="size").observation_names[-2:]
        ('size', 'size:absent')
    """

    def __init__(
        self,
        scenario: ScenarioLike = "mixed",
        set: Mapping[str, Any] | None = None,
        render_mode: None = None,
        observe: str | Iterable[str] | None = None,
    ) -> None:
        self.render_mode = render_mode
        self.scenario = load(scenario, set)
        self.observer = Observer(self.scenario, observe or ())
        self.observation_names = self.observer.names
        self.observation_space = self.observer.space
        self.action_space = gymnasium.spaces.Discrete(len(self.scenario.choices))
        self._mask: Flags | None = None

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observation, Info]:
        """Start an episode.

        Args:
            seed: Selects the same requests as `alansim run --seed`. Defaults to a random seed.
            options: Ignored.

        Returns:
            The first observation, and an info dictionary with `action_mask`.

        Raises:
            InputError: The scenario generates no valid workload for `seed`.

        Examples:
            >>> observation, info = SelectionEnv("bandwidth").reset(seed=1)
            >>> list(info)
            ['action_mask']
        """
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        self.simulation = Simulation(
            self.scenario,
            Sees.REWARDS,
            seed=seed,
            encoder=self.observer.encoder,
            immediate_feedback=True,
        )
        # The learner's stream, so that `run` replaces a policy's unavailable actions identically.
        self._rng = create_random_stream(seed, "learner")
        self._observations = self._iterate_observations()
        observation, self._mask = next(self._observations)
        return observation, {"action_mask": self._mask.astype(np.int8)}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, Info]:
        """Issue the current request, and process events up to the next arrival.

        Args:
            action: A choice index. A random available choice replaces an unavailable one.

        Returns:
            The observation, the reward, `terminated`, `truncated` (always False), and an info
            dictionary with `action`, `ended`, `rewards` and `action_mask`.

        Raises:
            gymnasium.error.ResetNeeded: `reset` has not been called.
            ValueError: `action` is outside the action space.

        Examples:
            >>> env = SelectionEnv("bandwidth")
            >>> observation, info = env.reset(seed=1)
            >>> observation, reward, terminated, truncated, info = env.step(0)
            >>> info["action"], terminated
            (0, False)
        """
        mask = self._get_mask()
        simulation, action = self.simulation, resolve_action(action, mask, self._rng)
        feedback = simulation.step_first(action)
        # Tuples, since a vector environment would stack arrays and their lengths differ.
        ended_ids: tuple[int, ...] = ()
        rewards: tuple[float, ...] = ()
        if feedback is not None and feedback.rewards is not None:
            ended_ids, rewards = tuple(feedback.ids.tolist()), tuple(feedback.rewards.tolist())
        if simulation.done:
            observation = np.zeros(len(self.observation_names), self.observation_space.dtype)
        else:
            observation, mask = next(self._observations)
            self._mask = mask
        info = {"action": action, "ended": ended_ids, "rewards": rewards}
        info["action_mask"] = mask.astype(np.int8)
        return observation, sum(rewards, 0.0), simulation.done, False, info

    def action_masks(self) -> Flags:
        """Return the action mask, under the method name that `MaskablePPO` requires.

        Returns:
            A boolean array: whether each choice is available for the next request.

        Raises:
            gymnasium.error.ResetNeeded: `reset` has not been called.

        Examples:
            >>> env = SelectionEnv("bandwidth")
            >>> observation, info = env.reset(seed=1)
            >>> bool(env.action_masks().all())
            True
        """
        return self._get_mask().copy()

    def _get_mask(self) -> Flags:
        if self._mask is None:
            raise gymnasium.error.ResetNeeded("no episode has started. Call reset() first.")
        return self._mask

    def _iterate_observations(self) -> Iterator[tuple[Observation, Flags]]:
        """Yield each request's observation and mask, computed in a learner's batches."""
        while True:
            requests = self.simulation.offer()
            observations = self.observer(requests)
            for row in range(len(requests)):
                yield observations[row].copy(), requests.available[row]


def resolve_action(action: Any, mask: Flags, rng: np.random.Generator) -> int:
    """Return `action`, or a random available action if `mask` excludes it."""
    index = operator.index(action)
    if 0 <= index < len(mask) and not mask[index]:
        return int(rng.choice(np.flatnonzero(mask)))
    return index
