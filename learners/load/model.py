"""The load model, which any learner can put between its scores and its choices.

- Slot times start from the metafiles, and are learned by request size and bits.
- The wait is the last reported load, plus the requests sent since, minus those that should have
  ended.
- The reward lost by waiting comes from comparing similar requests with different waits.
- One part of the price follows the queue as it nears the time to live or its bound. The other
  rises with the reward lost in the queue, and falls with idle capacity.
- An EEP's links count as one more queue once replies show a delay that slots do not explain.

Exploration pays the same charges, so expensive choices are tried when there is spare capacity.
"""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from learners.arrays import Floats, Indices
from learners.interface import EepSpec, Feedback, Outcome, Problem, Requests, State
from learners.load import learning, pricing
from learners.load import tables as t
from learners.load.blind import Inference
from learners.load.failures import update_failure_rates
from learners.saved import Saved

OUTCOME_VARIANCES = np.where(np.isin(list(Outcome), [Outcome.LOST, Outcome.FAILED]), np.inf, 0)
"""By outcome. Lost and failed requests go into the failure rates, and not the idle rewards."""
BALANCING = {"least-loaded", "least-delay", "two-choices"}
"""These routing rules spread a batch over the EEPs, whichever EEP they name as it is offered."""
SLOPE_STEP = 0.3
"""The weight of each estimate that `learn_wait_slope` is given."""


class IdleRewards(NamedTuple):
    """What the requests of one feedback say of their choices, with the effect of load removed."""

    rewards: Floats
    """What each would have earned had it not waited."""
    variances: Floats
    """The uncertainty that this adds to each. It is 0 for a request that did not wait, above 1 for
    one that probably expired by waiting, and infinite for one that says nothing of its choice.
    Where feedback has no rewards, it is the predicted chance that the request was dropped."""


class LoadModel(Saved):
    """Charges each choice for its expected loss by waiting or failing, and the capacity it takes.

    A learner estimates what each choice earns on an idle network, and leaves the rest to this:

        def select(self, requests):
            return self.load.choose(requests, self.scores(requests))

        def update(self, feedback):
            rewards, variances = self.load.update(feedback)

    Scores must be in units of reward. Where nothing queues or fails, every charge is 0. Slot times
    start from the metafiles. Pass `blind` if the feedback has no rewards: `inference` then learns
    from the reported loads, and from which requests have ended.
    """

    saved: ClassVar[tuple[str, ...]] = ("choices", "work", "shared")

    def __init__(self, problem: Problem, blind: bool = False) -> None:
        eeps, routes = problem.eeps, {metafile.route for metafile in problem.metafiles}
        self._pooled = blind and min(problem.decide_every, len(eeps)) > 1 and routes <= BALANCING
        if self._pooled:
            slots = sum(eep.slots for eep in eeps)
            eeps = (EepSpec("", slots, sum(eep.slots * eep.speed for eep in eeps) / slots),)
        n = len(eeps) + 1
        self.stations = np.zeros((2 * n, t.STATION_COLUMNS))
        self.stations[:, t.SLOTS] = [*(eep.slots for eep in eeps), 1e12, *[1] * n]
        self.stations[:, t.SPEED] = [*(eep.speed for eep in eeps), 1, *[math.inf] * n]
        self._slots = self.stations[:, t.SLOTS].copy()
        self.choices = np.zeros((problem.n_types, t.CHOICE_COLUMNS))
        self.choices[:, t.SPREAD] = 0.3
        for own, metafile in zip(self.choices, problem.metafiles, strict=False):
            own[t.LINK_BYTES] = max(metafile.output_ratio, problem.uploads)
            own[t.TIME] = metafile.execution_time
            own[t.PER_BYTE] = 8 / metafile.processing_rate
            own[t.LEAST_TRANSIT_PER_BYTE] = blind * 8 * metafile.output_ratio / metafile.bandwidth
        self._initial_choices = self.choices.copy()
        route_names = [metafile.route for metafile in problem.metafiles] or [""] * problem.n_types
        self._route_indices = np.unique(route_names, return_inverse=True)[1]
        self.work = np.zeros((2, problem.n_bits))
        self.shared = np.zeros(t.SHARED_COLUMNS)
        self._queues = np.zeros((2 * n, t.QUEUE_COLUMNS))
        self._clock = np.zeros(t.CLOCK_COLUMNS)
        self._clock[t.REPORT_INTERVAL], self._clock[t.BLIND] = problem.load_reports, blind
        self._last = np.zeros((509, 4))
        self._keep(np.full((4096, t.SENT_COLUMNS), -1.0))
        self.inference = Inference(problem, self.arrays) if blind else None
        if blind:
            self.saved += ("inference",)  # type: ignore[misc]

    def _keep(self, sent: Floats) -> None:
        self._sent = sent
        self.arrays = (
            self.stations,
            self._queues,
            self.choices,
            self.work,
            self.shared,
            self._clock,
            sent,
        )

    def reports(self, requests: Requests) -> tuple[Indices, Floats, Indices]:
        """Take note of the requests' `load`, and return it with their `backlog` and `eeps`."""
        load, backlog, eeps = requests.load, requests.backlog, requests.eeps
        if self._pooled:
            load, backlog, eeps = (
                load.sum(keepdims=True),
                np.zeros_like(backlog),
                np.minimum(eeps, 0),
            )
        if self.inference and self.inference.due:
            self.inference.revise(self.arrays, load)
        return load, backlog, eeps

    def inputs(self, requests: Requests) -> pricing.Inputs:
        """Return what `pricing.decide` needs, for a learner with a compiled loop of its own."""
        values = requests.values
        own = requests.ids, requests.bits, values["size"], values["time_to_live"]
        if self.inference:
            return self.arrays, own, self.reports(requests)
        return self.arrays, own, (requests.load, requests.backlog, requests.eeps)

    def choose(self, requests: Requests, scores: Floats) -> Indices:
        """Return each request's available choice with the highest score, net of its charges.

        `scores` is n × n_types, or one row for all, and is left as it is. Each choice adds to the
        load that later rows see. Call this once for every request, in order.
        """
        net = np.empty(requests.available.shape)
        net[:] = scores
        return pricing.choose(self.inputs(requests), net, requests.available)

    def update(self, feedback: Feedback) -> IdleRewards:
        """Learn from the requests that have ended. With no rewards, each is taken to earn p."""
        ids, time = feedback.ids, float(feedback.time)
        if self._sent[ids[0] % len(self._sent), t.ID] > ids[0]:  # More are under way than it holds.
            self._keep(np.tile(self._sent, (2, 1)))
        if self.inference:
            risks = self.inference.update(self.arrays, feedback)
            return IdleRewards(np.full(len(ids), feedback.performance), risks)
        rewards, outcomes = feedback.rewards, feedback.outcomes
        if rewards is None or outcomes is None:
            raise ValueError("this feedback has no rewards, so the load model must be blind.")
        update_failure_rates(self.choices, self._route_indices, feedback.types, outcomes)
        if feedback.latencies is None or feedback.slot_times is None:
            return IdleRewards(rewards, OUTCOME_VARIANCES[outcomes])
        ended = ids, feedback.bits, feedback.types, rewards, outcomes
        times = feedback.latencies, feedback.slot_times
        return IdleRewards(*learning.learn(self.arrays, self._last, time, *ended, *times))

    def reset_slot_time(self, choice: int) -> None:
        """Return the estimate of a choice's slot time to what its metafile advertises."""
        columns = slice(t.OBSERVED, t.SPREAD + 1)
        self.choices[choice, columns] = self._initial_choices[choice, columns]

    def learn_wait_slope(self, lost: float) -> None:
        """Tell a blind model your estimate of the reward lost by waiting a whole time to live."""
        slope = self.shared.item(t.WAIT_SLOPE)
        self.shared[t.WAIT_SLOPE] = slope + SLOPE_STEP * (min(max(lost, 0.0), 1.0) - slope)

    def diagnostics(self) -> dict[str, float]:
        """Return `slot_price`: the lasting price of a second in a slot, at the dearest EEP."""
        eeps = self.stations[: len(self.stations) // 2]
        prices = eeps[:, t.PRICE] / eeps[:, t.SLOTS]
        return {"slot_price": max(prices.tolist()) / (self.shared.item(t.GAP) or math.inf)}

    def state(self, prefix: str = "") -> State:
        stations = self.stations.copy()
        stations[:, t.SLOTS] = self._slots  # A process may change them, even in a frozen run.
        choices = self.choices.copy()
        choices[:, t.FAILURE_RATE] = choices[:, t.MEASURED_FAILURE_RATE]  # `choose` changes it.
        return super().state(prefix) | {f"{prefix}stations": stations, f"{prefix}choices": choices}

    def load_state(self, state: State, prefix: str = "") -> None:
        """What was learned of the EEPs is loaded only if they have the same slots and speeds.

        A state that was learned with no load model leaves this one as it starts.
        """
        if not any(key.startswith(prefix) for key in state):
            return
        key = f"{prefix}choices"
        if np.shape(state.get(key, ()))[1:] == (t.CHOICE_COLUMNS_0_2,):
            padding = (0, 0), (0, t.CHOICE_COLUMNS - t.CHOICE_COLUMNS_0_2)
            state = state | {key: np.pad(state[key], padding)}
        super().load_state(state, prefix)
        saved, n = np.asarray(state[f"{prefix}stations"]), len(self.stations) // 2
        if saved.shape == self.stations.shape and (saved[:n, :2] == self.stations[:n, :2]).all():
            self.stations[:] = saved
