"""Exploration that finds a choice which has recovered from a fault.

A learner stops using a faulty choice, and so gets no feedback that would correct its estimate.
Both classes count requests and not seconds, so they behave identically at any arrival rate.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from learners.arrays import Bits, Flags, Floats, Indices
from learners.interface import Feedback, Requests

PROBE_INTERVAL, DEMOTED_PROBE_INTERVAL = 3000, 500
"""Requests between the probes of one choice, and of one whose share of requests has fallen."""
MAX_PROBE_SHARE = 0.01
"""With many choices, the intervals grow so that probes stay within this share of requests."""
DEMOTION_MARGIN, SHARE_WINDOW = 0.1, 200
"""A choice is demoted if its share of the latest requests is this far below its highest share."""
CUSUM_ALLOWANCE, CUSUM_THRESHOLD = 0.5, 3.0
"""In standard deviations of a probe's reward."""

PERFORMANCE_WINDOW, PERFORMANCE_MARGIN = 100, 0.02
"""Requests in one measurement of performance, and the smallest difference that counts."""
RETRY_DELAY_RANGE = 1500, 3500
"""The requests from a fall in performance, or from a failed trial, to the next trial."""
MIN_TRIAL_SIZE, MAX_TRIAL_COUNT = 20, 5
"""Requests in the first trial of a series, and the maximum number of trials in a series."""
MAX_TRIAL_SHARE = 0.04
"""With long epochs, the delay grows so that failed trials stay within this share of requests."""


class Prober:
    """For a learner that sees rewards: forces single requests onto each choice in turn.

    A CUSUM test for each choice sums the errors of its probes. While the sum is positive, the
    choice is probed again after each feedback.
    """

    def __init__(self, choice_count: int) -> None:
        self._shares, self._peak_shares = np.zeros((2, choice_count))
        self._round_robin_credits, self._cusums = np.zeros((2, choice_count))
        self._window_choices: list[Indices] = []
        """The choices of the feedback that `_shares` does not yet include."""
        self._window_count = 0
        self._pending_ids: list[int] = []
        self._repeated_choices: list[int] = []
        self._scheduled_id = self._due_id = math.inf

    def restrict_choices(self, requests: Requests) -> Requests:
        """Return `requests`, with only the probed choice available to each that is a probe."""
        ids = requests.ids
        if not len(ids) or ids.item(-1) < self._due_id:
            return requests
        available = requests.available.copy()
        for row, request_id in enumerate(ids.tolist()):
            if request_id < self._due_id:
                continue
            if self._repeated_choices:
                choice = self._repeated_choices.pop()
            else:
                choice = self._schedule_probe(request_id, available[row])
            if available[row, choice]:
                available[row] = np.arange(available.shape[1]) == choice
                self._pending_ids.append(request_id)
            self._due_id = 0 if self._repeated_choices else self._scheduled_id
        # numba would compile each kernel again for an array with other flags.
        available.flags.writeable = requests.available.flags.writeable
        return replace(requests, available=available)

    def _schedule_probe(self, request_id: int, available: Flags) -> int:
        """Return the next choice by weighted round robin, and set the id of the following probe."""
        demoted = self._shares < self._peak_shares - DEMOTION_MARGIN
        rates = available / np.where(demoted, DEMOTED_PROBE_INTERVAL, PROBE_INTERVAL)
        self._round_robin_credits += rates / rates.sum()
        choice = int(np.where(available, self._round_robin_credits, -np.inf).argmax())
        self._round_robin_credits[choice] -= 1
        self._scheduled_id = request_id + 1 / min(rates.sum(), MAX_PROBE_SHARE)
        return choice

    def find_recovered_choices(
        self,
        feedback: Feedback,
        rewards: Floats,
        variances: Floats,
        predict: Callable[[Bits], tuple[Floats, Floats]],
    ) -> list[int]:
        """Return the choices whose probes have earned significantly more than was predicted.

        `rewards` and `variances` are those of `IdleRewards`. `predict` returns the mean and the
        standard deviation of a reward, as requests × choices.
        """
        self._update_shares(feedback)
        recovered = []
        for request_id in tuple(self._pending_ids):
            row = int(feedback.ids.searchsorted(request_id))
            if row == len(feedback.ids) or feedback.ids[row] != request_id:
                continue
            self._pending_ids.remove(request_id)
            if variances[row] > 1:
                continue
            choice, reward = int(feedback.types[row]), rewards[row]
            means, deviations = (values[0] for values in predict(feedback.bits[row : row + 1]))
            error = (reward - means[choice]) / math.sqrt(deviations[choice] ** 2 + variances[row])
            # A model also has errors on poor choices, where a better estimate would change no
            # decision.
            if reward < min(means.max(), feedback.performance) - PERFORMANCE_MARGIN:
                error = min(error, 0.0)
            self._cusums[choice] = max(0.0, self._cusums[choice] + error - CUSUM_ALLOWANCE)
            if self._cusums[choice] > CUSUM_THRESHOLD:
                self._cusums[choice] = 0.0
                recovered.append(choice)
            elif self._cusums[choice] and error > 0:
                self._repeated_choices.append(choice)
                self._due_id = 0
        return recovered

    def _update_shares(self, feedback: Feedback) -> None:
        self._window_choices.append(feedback.types)
        self._window_count += len(feedback.types)
        if self._window_count < SHARE_WINDOW:
            return
        counts = np.bincount(np.concatenate(self._window_choices), minlength=len(self._shares))
        self._shares = counts / self._window_count
        self._peak_shares = np.maximum(self._peak_shares, self._shares)
        self._window_choices, self._window_count = [], 0
        if self._scheduled_id == math.inf:
            self._scheduled_id = self._due_id = feedback.ids.item(-1) + DEMOTED_PROBE_INTERVAL


class PolicyRetry[Policy]:
    """For a learner of mean rewards, in which one probe would not show: retries a former policy.

    It keeps the policy that had the highest performance. While performance is below that, it
    periodically makes the policy the `trial_policy`, which the learner follows until the next
    feedback. A trial that raises performance is followed by one of twice the size, so the learner
    gets enough feedback to correct its estimates.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        # A separate generator leaves the learner's draws unchanged.
        self._rng = rng.spawn(1)[0]
        self.trial_policy: Policy | None = None
        self._best_policy: Policy | None = None
        self._best_performance = -math.inf
        self._baseline = self._reward_sum = 0.0
        self._ended_count = self._trial_count = self._trial_size = 0
        self._due_id = self._start_id = self._stop_id = math.inf

    def update(self, feedback: Feedback, next_id: int, copy_policy: Callable[[], Policy]) -> None:
        """`next_id` is the next request's id.

        `copy_policy` returns the learner's current policy.
        """
        if self._trial_count:
            self._update_trial(feedback, next_id)
            return
        self._reward_sum += feedback.performance * len(feedback.ids)
        self._ended_count += len(feedback.ids)
        if self._ended_count < PERFORMANCE_WINDOW:
            return
        performance = self._reward_sum / self._ended_count
        self._reward_sum, self._ended_count = 0.0, 0
        if performance >= self._best_performance - PERFORMANCE_MARGIN:
            self._best_performance = max(self._best_performance, performance)
            self._best_policy, self._due_id = copy_policy(), math.inf
        elif self._due_id == math.inf:
            self._due_id = next_id + self._rng.uniform(*RETRY_DELAY_RANGE)
        elif next_id >= self._due_id:
            self._baseline = performance
            self._start_trial(next_id, MIN_TRIAL_SIZE)

    def _start_trial(self, next_id: int, size: int) -> None:
        self.trial_policy, self._trial_size = self._best_policy, size
        self._start_id, self._stop_id = next_id, math.inf
        self._trial_count += 1

    def _update_trial(self, feedback: Feedback, next_id: int) -> None:
        if self.trial_policy is not None and next_id >= self._start_id + self._trial_size:
            self.trial_policy, self._stop_id = None, next_id
            self._trial_size = int(next_id - self._start_id)
        ids = feedback.ids
        if count := int(np.count_nonzero((ids >= self._start_id) & (ids < self._stop_id))):
            # The other requests of the feedback are assumed to have earned the baseline.
            self._reward_sum += (feedback.performance - self._baseline) * len(ids)
            self._ended_count += count
        ended = self._ended_count >= 0.9 * self._trial_size
        if self.trial_policy is not None or not (ended or next_id > self._stop_id + PROBE_INTERVAL):
            return
        improved = ended and self._reward_sum > PERFORMANCE_MARGIN * self._ended_count
        self._reward_sum, self._ended_count = 0.0, 0
        if improved and self._trial_count < MAX_TRIAL_COUNT:
            self._start_trial(next_id, 2 * self._trial_size)
            return
        delay = self._rng.uniform(*RETRY_DELAY_RANGE)
        if self._trial_count == 1:
            delay = max(delay, self._trial_size / MAX_TRIAL_SHARE)
        self._due_id, self._trial_count = next_id + delay, 0
