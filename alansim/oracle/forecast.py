"""What each choice can expect to earn after a wait, and what it would use, for many requests."""

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from alansim.analysis.idle import compute_expected_rewards, generate_idle_estimators
from alansim.clock import Clock
from alansim.model.measures import RequestRecords
from alansim.model.rewards import Criteria, Reward
from alansim.network.network import Network
from alansim.network.phase import Phase, Router
from alansim.workload.source import RequestBatch
from learners.arrays import Flags, Floats

LEVELS, _LEVEL_OF_SLACK = 7, 4.5
"""Rewards are tabulated at waits of slack × (level ÷ 4.5)², so that short waits get most levels."""

ROWS = 4096
"""The most requests in one forecast."""

_MOST_KINDS = 6
"""With more, EEPs are told apart only by their hardware, and not by price or power."""
_SHORTEST_SLACK = 1e-9
_SLACK_WITHOUT_DEADLINE = 30
"""In latencies on an idle network."""


def eep_kinds(router: Router) -> list[int]:
    """A number for each EEP. Where a rule leads to EEPs with different ones, rewards may differ."""
    catalogue, eeps = router.catalogue, router.catalogue.scenario.layout.eeps.values()
    if not any(rule.dynamic for rule in router.rules):
        return [0] * len(eeps)
    figures = np.nan_to_num([(eep.price, eep.compute_slot_power(eep.slots)) for eep in eeps])
    hardware = catalogue.hardware[:-1, None]
    kinds = np.unique(np.hstack([hardware, figures]), axis=0, return_inverse=True)[1]
    if kinds.max() >= _MOST_KINDS:
        kinds = np.unique(hardware, return_inverse=True)[1]
    return kinds.ravel().tolist()


class Forecast:
    """For consecutive requests that meet one phase and one criterion."""

    def __init__(
        self, requests: RequestBatch, available: Flags, phase: Phase, reward: Reward, clock: Clock
    ) -> None:
        self.requests, self.available, self.phase = requests, available, phase
        self.reward, self.clock = reward, clock
        self.idle = compute_expected_rewards(requests, phase, reward, clock)
        """Requests × choices: the expected reward on an idle network."""

    @functools.cached_property
    def tables(self) -> list[Tables]:
        """By kind of EEP. These take longer, and are needed only where requests queue."""
        kinds = np.array(eep_kinds(self.phase.router))
        if not kinds.any():
            return [Tables(self, None)]
        return [Tables(self, kinds == kind) for kind in range(kinds.max() + 1)]

    @functools.cached_property
    def cold_losses(self) -> Floats:
        """Requests × choices: the reward lost by fetching the code and starting an instance."""
        return self.idle - compute_expected_rewards(
            self.requests, self.phase, self.reward, self.clock, True
        )

    def cold_loss(self, rows: slice) -> float:
        """The mean of those losses for a few requests' best choices, with no work for the rest."""
        cold = compute_expected_rewards(
            self.requests[rows], self.phase, self.reward, self.clock, True
        )
        best = np.where(self.available[rows], self.idle[rows], -1).argmax(axis=1)
        return float((self.idle[rows] - cold)[np.arange(len(best)), best].mean())


def forecasts(
    batch: RequestBatch,
    available: Flags,
    network: Network,
    criteria: Criteria,
    clock: Clock,
    known: dict[int, Forecast],
) -> Iterator[Forecast]:
    """Those that cover a batch, in order. `known` keeps them by their first requests."""
    switches = batch.epochs.searchsorted(criteria.first_epochs)
    for conditions, stretch in batch.phases:
        phase = Phase(network.router, conditions)
        inside = switches[(switches > stretch.start) & (switches < stretch.stop)].tolist()
        cuts = {*range(stretch.start, stretch.stop, ROWS), *inside, stretch.stop}
        for rows in itertools.starmap(slice, itertools.pairwise(sorted(cuts))):
            first = batch.first_id + rows.start
            if first not in known or len(known[first].idle) != rows.stop - rows.start:
                reward = criteria.rewards[criteria.get_active_index(batch.epochs[rows.start])]
                known[first] = Forecast(batch[rows], available[rows], phase, reward, clock)
            yield known[first]


class Tables:
    """Requests × choices, flat. A memoryview is the quickest way to read one number."""

    def __init__(self, forecast: Forecast, among: Flags | None) -> None:
        requests, phase, idle = forecast.requests, forecast.phase, forecast.idle.copy()
        lives, sizes = requests.values["time_to_live"], requests.values["size"]
        rewards = np.zeros((*idle.shape, LEVELS), np.float32)
        slacks, slot_times, replies = np.empty((3, *idle.shape))
        eeps = np.empty(idle.shape, np.intp)
        for choice, proxylet, journeys in generate_idle_estimators(
            requests, phase, forecast.clock, among
        ):
            served = journeys.build_records(proxylet)
            if among is not None:
                idle[:, choice] = journeys.expect_reward(forecast.reward, served)
            latency = served["latency_s"].mean(axis=0)
            slack = np.where(
                lives < np.inf,
                np.maximum(lives - latency, lives / 10),
                _SLACK_WITHOUT_DEADLINE * latency,
            ).clip(_SHORTEST_SLACK)
            for level in range(1, LEVELS):
                later = _delayed(served, slack * (level / _LEVEL_OF_SLACK) ** 2)
                rewards[:, choice, level] = journeys.expect_reward(forecast.reward, later)
            slacks[:, choice], eeps[:, choice] = slack, journeys.eeps
            slot_times[:, choice] = served["slot_time_s"].mean(axis=0)
            replies[:, choice] = sizes * served.get_service_property("output_ratio")
        rewards[..., 0] = idle

        self.arrays = np.where(forecast.available, idle, -1), slot_times
        """The reward with no wait, or −1 where a choice is not available; and the slot time."""
        self.rewards = rewards.reshape(-1).data
        """Each has `LEVELS` values."""
        self.slacks = slacks.reshape(-1).data
        """The longest wait after which the request is still in time, on average."""
        self.slot_times, self.replies = slot_times.reshape(-1).data, replies.reshape(-1).data
        self.eeps = eeps.reshape(-1).data
        """The EEP that these figures are for."""
        order = np.where(forecast.available, -idle, np.inf).argsort(axis=1, kind="stable")
        self.ranked = order.reshape(-1).data
        """Each request's choices, from the best on an idle network down, and then the others."""
        columns = forecast.available.sum(axis=1), requests.clients, sizes
        self.rows = list(zip(*(column.tolist() for column in columns), strict=True))
        """Each request's number of available choices, its client and its size."""

    def reward(self, cell: int, wait: float) -> float:
        """What a request can expect from a choice after this wait."""
        rewards, at = self.rewards, cell * LEVELS
        if wait <= 0:
            return rewards[at]
        level = _LEVEL_OF_SLACK * math.sqrt(wait / self.slacks[cell])
        if level >= LEVELS - 1:
            return rewards[at + LEVELS - 1]
        at += (whole := int(level))
        return rewards[at] + (level - whole) * (rewards[at + 1] - rewards[at])


def _delayed(served: RequestRecords, wait: Floats) -> RequestRecords:
    latency = served["latency_s"] + wait
    in_time = ~(latency > served["fields"]["time_to_live"])
    later = RequestRecords(served)
    later |= {"wait_s": wait, "latency_s": latency, "end_s": served["end_s"] + wait}
    later["completed"] = served["completed"] & in_time
    return later
