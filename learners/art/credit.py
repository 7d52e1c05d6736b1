"""Credit reselection: estimates each category's reward for each type from the performance p."""

from typing import ClassVar

import numpy as np

from learners.arrays import Bits, Floats, Indices
from learners.art import design, metafiles, priors
from learners.art.layer import copy_bits
from learners.art.model_bank import ModelBank
from learners.art.pending_requests import PendingRequests, Records
from learners.art.reselection import FixedMap
from learners.interface import Feedback, Outcome, Problem, State
from learners.load import LoadModel

SWITCHING_NOISE = 5.0
"""The noise scale added when every request changes type, which perturbs the queues."""
LOAD_NOISE = np.array([10.0, 100.0, 300.0])
"""The noise scale added per squared load feature, so that a burst does not signal a change."""
EXPLORATION_PAUSE_THRESHOLD = 2.0
"""Exploration pauses while the CUSUM for a fall of p is above this."""
EXPLORATION_DECAY_MARGIN = 0.1
"""No reward exceeds 1, so exploration decreases when p is within this margin of 1."""
TYPE_COUNT_THRESHOLD = 12
"""With more types than this, untried ones are explored less."""
MAX_POOL_SIZE = 40
"""Short epochs are pooled into observations of up to this many requests, as a regime ages."""
MAX_GROUP_COUNT = 6
"""The maximum number of observations from one batch of rewards. The rarest types share one."""
NO_LOAD = np.zeros(0), np.zeros(0), 0.0
OUTCOME_VARIANCES = np.where(np.array(list(Outcome)) == Outcome.REJECTED, np.inf, 0)
"""The variance added to a reward, by outcome. A rejection reflects the queue, not the choice."""


class CreditMap(FixedMap):
    """Maps each category to its best type, by Thompson sampling on a regression of p.

    p is the mean reward of the requests that ended, so it is linear in each choice's reward. A
    category's reward for a type is the sum of three terms: one for the type, one that is linear in
    the category's mean pattern, which generalises across similar categories, and one for the pair.
    `update` pools feedback into observations for a `ModelBank` of such regressions, and `reselect`
    samples new preferences from it after each one.

    With `attention`, the bank also has a model for each single field. While one of those is the
    leader, that field's bands replace the categories. With `reads_metafiles`, it has models with
    terms from the metafiles. With `reads_load`, every model has terms for the load, and a
    `LoadModel` charges each choice for it. With `by_type`, each type's mean reward replaces p, and
    the load model removes the effect of waiting from it.
    """

    saved = (
        *FixedMap.saved,
        *("bank", "means", "counts", "counted_from", "sums", "reward", "n_pooled"),
        *("trials", "shares", "field", "n_seen"),
    )
    stored_as: ClassVar = {"n_pooled": "covered"}

    def __init__(
        self,
        problem: Problem,
        committed_at: Floats,
        rng: np.random.Generator,
        *,
        exploration: float,
        optimism: float,
        retention: float,
        attention: bool,
        restarts: bool,
        reads_metafiles: bool,
        reads_load: bool,
        by_type: bool,
    ) -> None:
        """Create the map. `committed_at` is shared with sP-ART, and shows when a node is reused."""
        n_types, n_bits, n_categories = problem.n_types, problem.n_bits, len(committed_at)
        n_fields = 1 if n_bits % problem.n_encoded else problem.n_encoded
        self._field_width = width = n_bits // n_fields
        super().__init__(max(n_categories, width), n_types, rng)
        # Band k sets bits k and k + 1. Bits are centred as if the bands were equally likely.
        bands = np.eye(width) + np.eye(width, k=1)
        centre = bands[: max(width - 1, 1)].mean(axis=0)
        self._bands, self._centre = bands - centre, np.tile(centre, n_fields)

        rows = priors.DesignRowCounts(
            n_types, 0, 0, 0, len(LOAD_NOISE) * (reads_load and not by_type)
        )
        self.basis = np.zeros((0, n_types))
        """Weights that combine the types' design rows into the shared rows that follow them."""
        self.typical = np.zeros((n_categories + width, design.TYPICAL_COLUMN_COUNT))
        """The typical request of each category, and then of each band of the first field."""
        if reads_metafiles:
            similarities = metafiles.compute_similarities(problem)
            trends = metafiles.compute_trends(problem)
            self.basis = np.concatenate([similarities, trends])
            self.advertised_costs = metafiles.compute_advertised_costs(problem)
            rows = rows._replace(similarities=len(similarities), trends=len(trends), matches=4)
            self.saved += ("basis", "typical", "lateness")  # type: ignore[misc]
        if reads_load:
            self.load = LoadModel(problem, blind=not by_type)
            self.saved += ("load",)  # type: ignore[misc]
        n_proxylets = len({metafile.proxylet or metafile.name for metafile in problem.metafiles})
        self._exploration_scale = TYPE_COUNT_THRESHOLD / max(n_proxylets, TYPE_COUNT_THRESHOLD)
        self._rows, self._first_match_row = rows, n_types + len(self.basis)
        self._models = priors.build_models(rows, centre, n_fields, n_categories, attention)
        self.bank = ModelBank(
            n_types, *self._models[:4], retention, restarts=restarts, by_type=by_type
        )
        self._exploration, self._optimism, self._by_type = exploration, optimism, by_type

        self.pending = PendingRequests()
        self._ended: list[tuple[Bits, Indices, Records, Floats]] = []
        """The rewards that have not been pooled yet, with their requests."""
        self.means, self.counts = np.zeros((n_categories, n_bits)), np.zeros(n_categories, np.int64)
        """Each category's mean centred pattern, and the number of requests in that mean."""
        self._committed_at, self.counted_from = committed_at, committed_at.copy()
        self.sums, self.reward, self.n_pooled = np.zeros(self.bank.designs.shape[:2]), 0.0, 0
        """The incomplete observation: its summed features by type, summed reward and size."""
        self._design = np.empty_like(self.sums)
        self.shares, self.trials = np.zeros(n_types), np.zeros(n_types)
        """Each type's share of the last observation, and the sum of its shares in this regime."""
        self.field = -1
        """The field whose bands decide, or −1 for the categories."""
        self.n_seen = 0
        """The number of categories with feedback. They are committed in index order."""

    def reselect(self) -> None:
        category_count, shared_feature_count = self.n_seen, 1 + len(self._centre)
        # After a drop in p, exploit, to distinguish a bad trial from a change in the network.
        exploration = (
            0.0 if self.bank.fall.total > EXPLORATION_PAUSE_THRESHOLD else self._exploration
        )
        last_p = self.bank.performances.item(max(self.bank.n - 1, 0))
        headroom = min(max(1 - last_p, 0.0) / EXPLORATION_DECAY_MARGIN, 1.0)
        rows, leader = self._rows, self.bank.leader
        if self._models.metafile_weights[leader]:
            # With many similar types, the highest sample is mostly noise, so explore less.
            exploration *= self._exploration_scale
        coefficients, level = self.bank.sample_posterior(
            self.rng, headroom * exploration, shared_feature_count + category_count
        )
        theta = coefficients[: rows.types]
        metafile_weight = self._models.metafile_weights.item(leader)
        theta[:, 0] += headroom * self._optimism * (1 - metafile_weight) * np.exp(-4 * self.trials)
        if rows.types > TYPE_COUNT_THRESHOLD:
            # With many types, an untried one would otherwise always have the highest sample.
            tried_count = max(int(np.count_nonzero(self.trials)), TYPE_COUNT_THRESHOLD)
            untried_scale = (TYPE_COUNT_THRESHOLD / tried_count) ** 0.25 * (
                TYPE_COUNT_THRESHOLD / rows.types
            ) ** 0.15
            theta[self.trials == 0] *= untried_scale
        if self.load and rows.waits and self.pending:
            self.load.learn_wait_slope(-coefficients.item(-2, 0))
        self._set_deciding_field(self._models.fields.item(leader))
        by_category = self.field < 0
        patterns = self.means[:category_count] if by_category else self._bands
        # The charges for load need values in units of reward.
        terms = 1 + self.deciding_bits[0], by_category, level if self.load else 0.0
        design.compute_values(coefficients, self.basis, patterns, *terms, self.preferences)
        if rows.matches:
            category_match_weight, band_match_weight, time_weight, lateness_weight = coefficients[
                self._first_match_row : self._first_match_row + 4, 0
            ].tolist()
            self.lateness = -lateness_weight
        if metafile_weight:
            if by_category:
                design.add_matches(
                    self.typical[:category_count],
                    self.advertised_costs,
                    category_match_weight,
                    time_weight,
                    self.preferences,
                )
            else:
                bands = self.typical[-self._field_width :]
                design.add_matches(
                    bands, self.advertised_costs, band_match_weight, 0.0, self.preferences
                )

    def _set_deciding_field(self, field: int) -> None:
        self.field = field
        self.deciding_bits = max(field, 0) * self._field_width, (field + 1) * self._field_width

    def update(self, feedback: Feedback) -> None:
        if not len(feedback.ids) or not self.pending:
            return
        bits, types = copy_bits(feedback.bits), np.array(feedback.types, np.intp)
        records = self.pending.pop_records(feedback.ids)
        idle_rewards = self.load.update(feedback) if self.load else None
        pool_size = min(self.bank.age / 8, MAX_POOL_SIZE)
        if not self._by_type or feedback.rewards is None or feedback.outcomes is None:
            load, inference = NO_LOAD, self.load and self.load.inference
            if inference and idle_rewards:
                load = inference.waits, idle_rewards.variances, inference.surge
            self._pool_requests(
                bits, types, records, float(feedback.performance) * len(types), load
            )
            if self.n_pooled and self.n_pooled >= pool_size:
                self._add_observation(SWITCHING_NOISE)
            return
        rewards, variances = idle_rewards or (
            feedback.rewards,
            OUTCOME_VARIANCES[feedback.outcomes],
        )
        is_informative = variances <= 1
        self._ended.append(
            (
                bits[is_informative],
                types[is_informative],
                records[is_informative],
                rewards[is_informative],
            )
        )
        if sum(len(part[1]) for part in self._ended) >= max(pool_size, 1):
            self._add_observations_by_type(*map(np.concatenate, zip(*self._ended, strict=True)))
            self._ended.clear()

    def _pool_requests(
        self,
        bits: Bits,
        types: Indices,
        records: Records,
        reward: float,
        load: tuple[Floats, Floats, float],
    ) -> None:
        """Add requests and their summed reward to the next observation."""
        accumulators = self.sums, self.means, self.counts, self.typical
        arguments = (
            bits,
            types,
            records,
            *load,
            self._centre,
            self.advertised_costs,
            self._first_match_row,
            *accumulators,
        )
        added_count, category_count = design.accumulate_features(*arguments)
        if added_count:
            self.n_seen = max(self.n_seen, category_count)
            self.reward += reward
            self.n_pooled += added_count

    def _add_observations_by_type(
        self, bits: Bits, types: Indices, records: Records, rewards: Floats
    ) -> None:
        ranks = np.argsort(np.argsort(-np.bincount(types), kind="stable"))
        groups = np.minimum(ranks[types], MAX_GROUP_COUNT - 1)
        totals, counts = np.bincount(groups, rewards), np.bincount(groups)
        # The lowest mean is last, since exploration decreases if the last p is near 1.
        for group in np.argsort(-totals / counts, kind="stable"):
            in_group = groups == group
            self._pool_requests(
                bits[in_group], types[in_group], records[in_group], totals.item(group), NO_LOAD
            )
            if self.n_pooled:
                self._add_observation(0.0)

    def _add_observation(self, switching_noise: float) -> None:
        """Add the pooled feedback to the bank as one observation."""
        x, n_shared = self._design, 1 + len(self._centre)
        switched_share = design.average_features(
            self.sums, self.n_pooled, self.basis, n_shared, self.shares, x
        )
        # A fifth of the variance over 50 requests is assumed not to average out.
        noise_scale = 0.2 + 40 / self.n_pooled + switching_noise * switched_share**2
        if self._rows.waits:
            noise_scale += LOAD_NOISE @ x[-3:, 0] ** 2
        if self.bank.observe(
            x[:, : n_shared + self.n_seen], self.reward / self.n_pooled, noise_scale
        ):
            self.trials[:] = 0
        self.trials += self.shares * min(self.n_pooled / 10, 1)
        self.reward, self.n_pooled = 0.0, 0
        # A node that sP-ART has recommitted is a new category, so its mean is reset.
        if (is_recommitted := self.counted_from != self._committed_at).any():
            self.counts[is_recommitted] = self.typical[: len(is_recommitted)][
                is_recommitted, design.COUNT
            ] = 0
            self.counted_from[:] = self._committed_at
        self.stale = True

    def load_state(self, state: State, prefix: str = "") -> None:
        super().load_state(state, prefix)
        self.check_index("n_seen", len(self.counts))
        self._set_deciding_field(self.field)
        self.pending, self._ended = PendingRequests(), []
