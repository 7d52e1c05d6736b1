"""The bandits' shared model of rewards, which restarts after a change."""

import bisect
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from learners.arrays import Bits, Floats, Indices
from learners.bandits import kernels
from learners.interface import Feedback, Learner, Problem, Requests, Sees, State
from learners.load.model import LoadModel
from learners.parameters import Positive, Share
from learners.recovery import Prober
from learners.saved import Saved


@dataclass(eq=False)
class LinearBandit(Saved, Learner):
    """A Bayesian linear regression of reward on the request's bits, for each type.

    The noise variance is estimated. When a change is detected, all types are reset, since an old,
    low estimate would hide a type that has become the best.

    Args:
        problem: The selection problem.
        rng: The source of randomness.
        prior: The prior mean of each type's reward.
        type_spread: The prior standard deviation of each type's intercept.
        bit_spread: The prior standard deviation of each bit's weight.
        drift: The share of its prior variance that an unused type regains for every `n_types`
            rewards, so that it is tried again.
        threshold: The log odds of a change at which all types are reset.
        restarts: Whether to detect changes, and to probe for types that have recovered from a
            fault. A recovered type is reset individually.
        load: Whether the regression learns the reward without waiting or failures, and a
            `LoadModel` charges for those.
        published: Disables alansim's additions to the method: `load`, `restarts` and `drift`.
    """

    sees = Sees.REWARDS
    saved = ("means", "covariances", "statistics")
    stored_as: ClassVar = {"statistics": "tallies"}
    former_defaults: ClassVar = {"load": False}

    problem: Problem
    rng: np.random.Generator
    _: KW_ONLY
    prior: Share = 1.0
    type_spread: Share = 0.15
    bit_spread: Share = 0.1
    drift: Share = 1e-5
    threshold: Positive = 25
    restarts: bool = True
    load: bool = True
    published: bool = False

    def __post_init__(self) -> None:
        n_types, n_bits = self.problem.n_types, self.problem.n_bits
        self.drift = 0.0 if self.published else float(self.drift)
        self.threshold = float(self.threshold) if self.restarts and not self.published else np.inf
        self.load &= not self.published
        self.load_model = (
            LoadModel(self.problem, self.sees is not Sees.REWARDS) if self.load else None
        )
        self.prior_means = np.append(np.zeros(n_bits), self.prior)
        self.variances = np.append(np.full(n_bits, self.bit_spread), self.type_spread) ** 2.0
        self.means = np.tile(self.prior_means, (n_types, 1))
        self.covariances = np.tile(np.diag(self.variances), (n_types, 1, 1))
        self.statistics = np.zeros((n_types + 1, kernels.N_STATISTICS))
        self.statistics[-1, kernels.NOISE] = kernels.INITIAL_NOISE
        self._buffers = *kernels.allocate_buffers(self.means, 64), np.empty(n_types)
        self._prober = Prober(n_types) if self.threshold < np.inf else None
        self.n_restarts = 0
        self.changed_at = 0
        """The id of the request that signalled the last change. Earlier requests are ignored."""
        # The kernels change these arrays in place, so they are never replaced.
        self.model = self.means, self.covariances, self.statistics, self.variances, self.drift

    def choose_by_posterior(
        self,
        requests: Requests,
        optimism: float = 0.0,
        draws: Floats | None = None,
        pending: Floats | None = None,
    ) -> Indices:
        """Choose a type for each request. `kernels.choose` documents the arguments."""
        if self._prober:
            requests = self._prober.restrict_choices(requests)
        load = self.load_model.inputs(requests) if self.load_model else None
        bits, choices = requests.bits, np.empty(len(requests.ids), np.intp)
        kernels.choose(
            *self.model,
            bits,
            requests.available,
            optimism,
            draws,
            pending,
            load,
            *self._buffers,
            choices,
        )
        return choices

    def choose(self, requests: Requests, scores: Floats) -> Indices:
        """Choose the types with the highest `scores` (requests × types) minus load charges."""
        if self._prober:
            requests = self._prober.restrict_choices(requests)
        if self.load_model:
            return self.load_model.choose(requests, scores)
        return requests.best(scores)

    def predict(self, bits: Bits) -> tuple[Floats, Floats]:
        """Return the expected rewards and their posterior deviations, requests × types."""
        expected, deviations = kernels.predict(*self.model, bits, 1.0)
        return expected.T, deviations.T

    def predict_rewards(self, bits: Bits) -> tuple[Floats, Floats]:
        """Return what `predict` does, with the noise of one reward added to the deviations."""
        expected, deviations = self.predict(bits)
        return expected, np.sqrt(deviations**2 + kernels.get_noise_variances(self.statistics))

    def learn(self, rows: tuple[Bits, Indices, Floats, Floats], detect_change: bool) -> bool:
        """Learn from `kernels.learn`'s rows.

        With `detect_change`, stop and return True at a change.
        """
        return (
            kernels.learn(*self.model, self.threshold if detect_change else np.inf, *rows, 0) >= 0
        )

    def update(self, feedback: Feedback) -> None:
        assert feedback.rewards is not None
        if self.load_model:
            rewards, added_variances = self.load_model.update(feedback)
        else:
            rewards, added_variances = feedback.rewards, np.zeros(len(feedback.rewards))
        if prober := self._prober:
            for type_ in prober.find_recovered_choices(
                feedback, rewards, added_variances, self.predict_rewards
            ):
                self._reset_estimates(type_)
                if self.load_model:
                    self.load_model.reset_slot_time(type_)
        ids, rows = feedback.ids, (feedback.bits, feedback.types, rewards, added_variances)
        start = bisect.bisect_left(ids, self.changed_at)
        while (row := kernels.learn(*self.model, self.threshold, *rows, start)) >= 0:
            self.restart()
            self.changed_at, start = int(ids[row]), row + 1

    def restart(self) -> None:
        self._reset_estimates(slice(self.problem.n_types))
        self.n_restarts += 1

    def _reset_estimates(self, types: int | slice) -> None:
        self.means[types] = self.prior_means
        self.covariances[types] = np.diag(self.variances)
        self.statistics[types] = 0
        self.statistics[types, kernels.LAST_UPDATE] = self.statistics[-1, kernels.COUNT]

    def stop_learning(self) -> None:
        self._prober = None

    @classmethod
    def addition(cls, **parameters: Any) -> str | None:
        return (
            None if parameters["published"] else ", ".join(cls.list_additions(parameters)) or None
        )

    @classmethod
    def list_additions(cls, parameters: dict[str, Any]) -> list[str]:
        names = {"restarts": "restarts", "load": "a price on load"}
        return [description for name, description in names.items() if parameters[name]]

    def diagnostics(self) -> dict[str, float]:
        prices = self.load_model.diagnostics() if self.load_model else {}
        return {"restarts": self.n_restarts} | prices

    def get_components(self) -> dict[str, Saved | None]:
        """Return the components that are saved with the regression, by key prefix."""
        return {"load.": self.load_model}

    def state(self, prefix: str = "") -> State:
        state = super().state(prefix)
        for name, component in self.get_components().items():
            state |= component.state(prefix + name) if component else {}
        return state

    def load_state(self, state: State, prefix: str = "") -> None:
        super().load_state(state, prefix)
        for name, component in self.get_components().items():
            if component:
                component.load_state(state, prefix + name)
