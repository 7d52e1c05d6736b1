"""A learner from a policy that was trained in the Gymnasium environment."""

import dataclasses
import hashlib
import inspect
import pickle
from annotationlib import Format
from collections.abc import Callable
from typing import Any, ClassVar

import cloudpickle
import gymnasium
import numpy as np

from alansim.errors import InputError
from alansim.gym.environment import SelectionEnv, resolve_action
from alansim.gym.observation import Observation, Observer
from alansim.simulation.problem import build_problem
from learners import FIELDS, Learner, Problem, Requests, Sees, registry
from learners.arrays import Flags, Indices

_STABLE_BASELINES_PREFIXES = ("stable_baselines3.", "sb3_contrib.")


def from_policy(
    policy: Any, env: gymnasium.Env[Any, Any], name: str | None = None, *, allow_stale: bool = False
) -> type[Learner]:
    """Create a learner from a trained policy, for `run`, `compare` and `sweep`.

    The learner gets the observations of `env`, with its encoder's edges, and is not trained
    further. Results mark it as trained. A scenario with different choices, or without the clients
    and fields that it observes, is rejected before any run starts.

    Args:
        policy: A function that maps an observation and a mask to an action, or an object with
            stable-baselines3's `predict`, which is called with `deterministic=True`.
        env: The training environment, or one created with the same arguments.
        name: The learner's name in results. Defaults to the name of the function or class.
        allow_stale: Whether to allow backlogs that are updated less often than in `env`.

    Returns:
        A `Learner` subclass.

    Raises:
        InputError: `policy` is incompatible with `env`, or `name` is an installed learner's.

    Examples:
        >>> from_policy(lambda observation, mask: 0, SelectionEnv("bandwidth"), "first").__name__
        'first'
    """
    base_env = getattr(env, "unwrapped", None)
    if not isinstance(base_env, SelectionEnv):
        raise InputError(
            f"env must be one environment from gymnasium.make, got {type(env).__name__}."
        )
    if not (hasattr(policy, "predict") or callable(policy)):
        raise InputError(
            "policy must be a function of the observation and the mask, or have a predict "
            f"method, got {type(policy).__name__}."
        )
    name = name or getattr(policy, "__name__", type(policy).__name__)
    if name in registry.get_entry_points():
        raise InputError(f"name '{name}' is an installed learner. Pass a different name.")
    _check_spaces(policy, env, base_env)
    policy, weights_description = _snapshot_policy(policy)
    scenario, observer = base_env.scenario, base_env.observer
    members = {
        # Provenance hashes the source of the class's module.
        "__module__": getattr(policy, "__module__", None) or __name__,
        "__doc__": "A trained policy, which learns nothing during a run.",
        "source": f"a policy trained on {scenario.name}{weights_description}",
        "trained_on": scenario.name,
        "policy": staticmethod(policy),
        "observer": observer,
        "training_problem": build_problem(scenario, observer.encoder, Sees.NOTHING),
        "allow_stale": allow_stale,
    }
    return type(name, (TrainedPolicy,), members)


class TrainedPolicy(Learner):
    """The base of the classes that `from_policy` creates."""

    sees = Sees.REWARDS  # It was trained on rewards, so it is not ranked with fixed rules.
    policy: ClassVar[Any]
    observer: ClassVar[Observer]
    training_problem: ClassVar[Problem]
    allow_stale: ClassVar[bool]

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        super().__init__(problem, rng)
        self.check_problem(problem)
        self._predict_action = (
            _create_predictor(self.policy) if hasattr(self.policy, "predict") else self.policy
        )
        self._replaced_count = 0

    def select(self, requests: Requests) -> Indices:
        """Return the policy's action for each request, replacing any that is unavailable."""
        # This scenario's edges may differ from those that the policy was trained on.
        bits = self.observer.encoder.encode(requests.values)
        observations = self.observer(dataclasses.replace(requests, bits=bits))
        choices = []
        for observation, mask in zip(observations, requests.available, strict=True):
            action = self._predict_action(observation, mask.copy())
            choices.append(resolve_action(action, mask, self.rng))
            self._replaced_count += choices[-1] != int(action)
        return np.array(choices, np.intp)

    def diagnostics(self) -> dict[str, float]:
        """Return the number of actions that were replaced in the last epoch."""
        replaced_count, self._replaced_count = self._replaced_count, 0
        return {"replaced_actions": replaced_count}

    @classmethod
    def check_problem(cls, problem: Problem, **parameters: Any) -> None:
        """Raise ValueError if `problem` is incompatible with the policy's training scenario."""
        observer, training_problem = cls.observer, cls.training_problem
        trained_names, current_names = (
            [metafile.name for metafile in source.metafiles]
            for source in (training_problem, problem)
        )
        _require_same_names("choices", trained_names, current_names)
        if observer.clients:
            _require_same_names("clients", list(observer.clients), list(problem.clients))
        for field in (*observer.encoder.edges, *observer.fields):
            if field not in (*FIELDS, *problem.fields):
                raise ValueError(f"the policy observes '{field}'. Add it to `workload.fields`.")
        if not observer.includes_backlog or cls.allow_stale:
            return
        for key in ("decide_every", "network.load_reports"):
            trained_value, current_value = (
                getattr(source, key.rpartition(".")[2]) for source in (training_problem, problem)
            )
            if current_value > trained_value:
                raise ValueError(
                    f"the policy was trained on more recent backlogs: `{key}` was "
                    f"{trained_value or 'not set'}, and is now {current_value}. Use the "
                    "training value, train on this scenario, or pass "
                    "allow_stale=True to from_policy."
                )


def _require_same_names(label: str, trained_names: list[str], current_names: list[str]) -> None:
    if trained_names != current_names:
        descriptions = [
            ", ".join(names[:12]) + ", ..." * (len(names) > 12)
            for names in (trained_names, current_names)
        ]
        raise ValueError(
            f"the policy was trained with the {label} {descriptions[0]}, and this scenario has "
            f"{descriptions[1]}. List the same {label} in the same order, "
            "or train on this scenario."
        )


def _check_spaces(policy: Any, env: gymnasium.Env[Any, Any], base_env: SelectionEnv) -> None:
    normalizer = getattr(policy, "get_vec_normalize_env", lambda: None)()
    is_transformed, wrapper = bool(normalizer and normalizer.norm_obs), env
    while isinstance(wrapper, gymnasium.Wrapper):
        is_transformed |= isinstance(
            wrapper, gymnasium.ObservationWrapper | gymnasium.ActionWrapper
        )
        wrapper = wrapper.env
    if is_transformed or env.observation_space != base_env.observation_space:
        raise InputError(
            "a wrapper of env changes the observations or actions, and a run has no wrappers. "
            "Pass env.unwrapped, and a policy function that applies the same transformation."
        )
    for attribute in ("observation_space", "action_space"):
        space = getattr(base_env, attribute)
        if (policy_space := getattr(policy, attribute, space)) != space:
            descriptions = [
                f"Box of shape {item.shape}" if isinstance(item, gymnasium.spaces.Box) else item
                for item in (policy_space, space)
            ]
            raise InputError(
                f"the policy's {attribute} ({descriptions[0]}) differs from "
                f"env's ({descriptions[1]}). Create env with the `scenario` and `observe` "
                "used in training."
            )


def _snapshot_policy(policy: Any) -> tuple[Any, str]:
    """Return a copy of a stable-baselines3 model's network and its digest, or `policy` as is.

    The model holds its environments, which cannot be sent to a worker, and may be trained further.
    """
    if not getattr(getattr(policy, "predict", None), "__module__", "").startswith(
        _STABLE_BASELINES_PREFIXES
    ):
        return policy, ""
    network = pickle.loads(cloudpickle.dumps(getattr(policy, "policy", policy)))
    digest = hashlib.sha256(network.parameters_to_vector().tobytes()).hexdigest()
    return network, f", whose weights have the SHA-256 {digest}"


def _create_predictor(model: Any) -> Callable[[Observation, Flags], Any]:
    """Wrap `model.predict` as a policy function that keeps the recurrent state of one run."""
    parameters = inspect.signature(model.predict, annotation_format=Format.FORWARDREF).parameters
    accepts_any_keyword = any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
    )
    state, is_first_step = None, True

    def predict_action(observation: Observation, mask: Flags) -> Any:
        nonlocal state, is_first_step
        options = {
            "state": state,
            "episode_start": np.array([is_first_step]),
            "deterministic": True,
        }
        options = {
            key: value for key, value in options.items() if accepts_any_keyword or key in parameters
        }
        if "action_masks" in parameters:
            options["action_masks"] = mask
        action, state = model.predict(observation, **options)
        is_first_step = False
        return action

    return predict_action
