"""Thompson sampling on the rewards that an adapted network predicts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from learners.arrays import Bits, Floats, Indices
from learners.bandits.thompson import Thompson
from learners.interface import Feedback, Problem, Requests, State
from learners.load import LoadModel
from learners.meta.reward_model import RewardModel
from learners.recovery import Prober

# The regression's prior standard deviations, as multiples of the residual RMS on the window.
TYPE_PRIOR_SCALE, BIT_PRIOR_SCALE = 0.5, 0.35
MIN_RESIDUAL_STD = 0.02
SMALL_SAMPLE_STD = 0.5
"""Divided by √(reward count) and added in quadrature to the residual RMS, for overfitting."""
RANDOM_SCORE_STD = 0.1
"""The standard deviation, in reward units, of the random scores used before the first reward."""


class RewardObservations(NamedTuple):
    """The bits, choices and `IdleRewards` of a batch of requests."""

    bits: Bits
    choices: Indices
    rewards: Floats
    variances: Floats

    def select_rows(self, indices: slice | Indices) -> RewardObservations:
        return RewardObservations._make(column[indices] for column in self)


class NetworkBandit:
    """Thompson sampling around a few-shot network's predictions, net of the load charges.

    The network adapts to the first `window_size` rewards. A Bayesian linear regression per choice
    models the network's residuals, and scores are sampled from its posterior. Both are reset when
    the regression detects a change. Before the first reward, the scores are random.
    """

    def __init__(
        self,
        problem: Problem,
        rng: np.random.Generator,
        reward_model: RewardModel,
        window_size: int,
        exploration: float,
    ) -> None:
        self._problem, self._rng, self._reward_model = problem, rng, reward_model
        self._window_size, self._exploration = window_size, exploration
        self._load_model = LoadModel(problem)
        self._prober: Prober | None = Prober(problem.n_types)
        self._restart_count = self._next_id = 0
        self._reset_window()

    def select(self, requests: Requests) -> Indices:
        noise = self._rng.standard_normal(requests.available.shape)
        self._next_id = int(requests.ids[-1]) + 1
        if self._residual_model is None:
            return self._load_model.choose(requests, 1 + RANDOM_SCORE_STD * noise)
        if self._prober:
            requests = self._prober.restrict_choices(requests)
        residuals, deviations = self._residual_model.predict(requests.bits)
        scores = (
            self._reward_model.predict_all(requests.bits)
            + residuals
            + self._exploration * deviations * noise
        )
        # Round, so that ties do not depend on floating-point error, which varies with batch size.
        return self._load_model.choose(requests, scores.round(9))

    def update(self, feedback: Feedback) -> None:
        observations = RewardObservations(
            feedback.bits, feedback.types, *self._load_model.update(feedback)
        )
        if self._prober and self._residual_model:
            recovered = self._prober.find_recovered_choices(
                feedback, observations.rewards, observations.variances, self._predict_rewards
            )
            for choice in recovered:
                self._load_model.reset_slot_time(choice)
            if recovered:
                self._restart_count += 1
                self._reset_window()
        is_current = feedback.ids >= self._first_id
        free_rows = self._window_size - len(self._window.rewards)
        if free_rows <= 0:
            if self._fit_residuals(
                observations.select_rows(np.flatnonzero(is_current)), detect_change=True
            ):
                self._restart_count += 1
                self._reset_window()
            return
        # The network weights all rewards equally, so exclude high-variance (load or loss) ones.
        if len(usable_indices := np.flatnonzero(is_current & (observations.variances <= 1))):
            pairs: Iterable[Any] = zip(
                self._window, observations.select_rows(usable_indices[:free_rows]), strict=True
            )
            self._adapt_network(RewardObservations._make(map(np.concatenate, pairs)))
            self._fit_residuals(self._window, detect_change=False)
            self._fit_residuals(
                observations.select_rows(usable_indices[free_rows:]), detect_change=False
            )

    def stop_learning(self) -> None:
        self._prober = None

    def _predict_rewards(self, bits: Bits) -> tuple[Floats, Floats]:
        assert self._residual_model is not None
        residuals, deviations = self._residual_model.predict_rewards(bits)
        return self._reward_model.predict_all(bits) + residuals, deviations

    def get_diagnostics(self) -> dict[str, float]:
        return {"restarts": self._restart_count} | self._load_model.diagnostics()

    def get_state(self) -> State:
        window = {name: column.copy() for name, column in self._window._asdict().items()}
        residual_state = self._residual_model.state("errors.") if self._residual_model else {}
        return window | residual_state | self._load_model.state("load.")

    def load_state(self, state: State) -> None:
        """Load the result of `get_state`. A state with only meta-trained weights has no effect."""
        if "rewards" in state:
            self._load_model.load_state(state, "load.")
            if len(state["rewards"]):
                window = RewardObservations._make(
                    state[name].copy() for name in RewardObservations._fields
                )
                self._adapt_network(window).load_state(state, "errors.")

    def _reset_window(self) -> None:
        """Clear the window, and exclude in-flight requests, whose choices were not random."""
        bits = np.zeros((0, self._problem.n_bits), np.uint8)
        self._window = RewardObservations(bits, np.zeros(0, np.intp), np.zeros(0), np.zeros(0))
        self._residual_model: Thompson | None = None
        self._first_id = self._next_id

    def _adapt_network(self, window: RewardObservations) -> Thompson:
        """Adapt the network to `window`, and create a regression scaled to its residuals."""
        self._window = window
        self._reward_model.adapt(window.bits, window.choices, window.rewards)
        residuals = self._compute_residuals(window)
        residual_std = np.sqrt(
            np.mean(residuals**2) + SMALL_SAMPLE_STD**2 / len(residuals) + MIN_RESIDUAL_STD**2
        )
        self._residual_model = Thompson(
            self._problem,
            self._rng,
            prior=0.0,
            load=False,
            type_spread=TYPE_PRIOR_SCALE * residual_std,
            bit_spread=BIT_PRIOR_SCALE * residual_std,
        )
        return self._residual_model

    def _fit_residuals(self, observations: RewardObservations, detect_change: bool) -> bool:
        """Update the regression. Return True if `detect_change` is set and a change is detected."""
        assert self._residual_model is not None
        rows = (
            observations.bits,
            observations.choices,
            self._compute_residuals(observations),
            observations.variances,
        )
        return self._residual_model.learn(rows, detect_change)

    def _compute_residuals(self, observations: RewardObservations) -> Floats:
        predictions = self._reward_model.predict_chosen(observations.bits, observations.choices)
        return observations.rewards - predictions
