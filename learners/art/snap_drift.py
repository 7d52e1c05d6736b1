"""Performance-guided ART: dP-ART extracts features, and sP-ART's categories select the types."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from annotated_types import Interval
from numpy.typing import NDArray

from learners.arrays import Floats, Indices
from learners.art import selection
from learners.art.credit import CreditMap
from learners.art.layer import Layer, NodeCount
from learners.art.reselection import FixedMap, ProvisionalMap
from learners.art.validation import VALUES_DTYPE, RequestValidator
from learners.interface import Feedback, Learner, Problem, Requests, Sees, State
from learners.load import LoadModel
from learners.parameters import Count, Positive, Share
from learners.recovery import PolicyRetry
from learners.saved import Saved

LIVE_CATEGORY_WINDOW = 200
"""A category is live if it won in this epoch, or among this many latest requests."""
NO_VALUES = np.zeros(0, VALUES_DTYPE)
NO_MODEL = LoadModel(Problem(1, 1)).arrays
NO_REPORTS = np.zeros(0, np.intp), np.zeros((0, 0)), np.zeros((0, 0), np.intp)

Policy = tuple[Floats, int, int]
"""A map's `preferences` and `deciding_bits`."""


class SnapDrift(Saved, Learner):
    """A P-ART pair that snaps when performance is poor and drifts when it is good.

    The weight rule is from Palmer-Brown, Lee, Tepper and Roadknight's slides, Fast Learning Neural
    Nets. dP-ART encodes a request's bits as features, and sP-ART assigns those to a category. The
    slides specify no map from category to type, so `provisional` and `credit` reselection are
    alansim's additions. The parameters from `exploration` on apply only to `credit`.

    Args:
        problem: The selection problem.
        rng: The source of randomness.
        reselect: How categories map to types. `none` is a fixed random map, `provisional` tries
            random changes and reverts those that lower performance, and `credit` samples from a
            regression of performance.
        training: Whether both layers learn in every epoch, or in alternate epochs.
        features: The number of dP-ART nodes.
        winners: The number of dP-ART nodes that win for each request.
        categories: The number of sP-ART nodes.
        feature_vigilance: The share of a pattern's bits that a dP-ART node must match.
        category_vigilance: The share of the active features that an sP-ART node must match.
        drift: The learning rate of the drift (LVQ) update.
        bias: Added to a node's weight sum in the denominator of its activation.
        patience: The number of requests without a win after which a node may be reused.
        exploration: Multiplies the posterior's standard deviation in each sample.
        optimism: The bonus for a type that is untried since the last change.
        retention: The correlation of the coefficients before and after a change.
        attention: Whether a single field's bands may replace the categories.
        restarts: Whether to detect changes, and to retry the best earlier policy.
        metafiles: Whether the priors use the advertised properties.
        load: Whether a `LoadModel` charges each choice for the load.
        feedback: Whether it learns from the mean reward or from each request's reward.

    Example:
        >>> problem, rng = Problem(n_types=4, n_bits=25), np.random.default_rng(0)
        >>> SnapDrift(problem, rng, reselect="none", categories=8).map.preferences.shape
        (8, 4)
    """

    sees = Sees.PERFORMANCE
    source = (
        "The weight rule of Palmer-Brown, Lee, Tepper and Roadknight's slides, Fast Learning "
        "Neural Nets. They give no map from category to type, and no way to read the metafiles"
    )
    saved = ("dp_art", "sp_art", "map", "p", "updates")
    former_defaults: ClassVar = {"metafiles": False, "load": False}
    fixed_p: ClassVar[float | None] = None
    """The p of the weight rule, if it is not the performance."""

    def __init__(
        self,
        problem: Problem,
        rng: np.random.Generator,
        *,
        reselect: Literal["none", "provisional", "credit"] = "credit",
        training: Literal["simultaneous", "interleaved"] = "simultaneous",
        features: NodeCount = 32,
        winners: NodeCount = 3,
        categories: NodeCount = 48,
        feature_vigilance: Share = 0.8,
        category_vigilance: Share = 0.6,
        drift: Share = 0.05,
        bias: Positive = 2.0,
        patience: Count = 500,
        exploration: Annotated[float, Interval(ge=0, le=10)] = 0.8,
        optimism: Share = 0.3,
        retention: Annotated[float, Interval(ge=0, lt=1)] = 0.7,
        attention: bool = True,
        restarts: bool = True,
        metafiles: bool = True,
        load: bool = True,
        feedback: Literal["performance", "rewards"] = "performance",
    ) -> None:
        super().__init__(problem, rng)
        reads_load = load and bool(problem.metafiles and problem.eeps)
        reads_metafiles = metafiles and bool(problem.metafiles)
        layer_parameters: dict[str, Any] = {"bias": bias, "drift": drift, "idle_timeout": patience}
        self.dp_art = Layer(
            problem.n_bits,
            features,
            vigilance=feature_vigilance,
            winners=winners,
            **layer_parameters,
        )
        self.sp_art = Layer(features, categories, vigilance=category_vigilance, **layer_parameters)
        self.map: FixedMap
        if reselect == "credit":
            self.map = CreditMap(
                problem,
                self.sp_art.committed_at,
                rng,
                exploration=exploration,
                optimism=optimism,
                retention=retention,
                attention=attention and categories > 1,
                restarts=restarts,
                reads_metafiles=reads_metafiles,
                reads_load=reads_load,
                by_type=feedback == "rewards",
            )
        else:
            map_class = {"none": FixedMap, "provisional": ProvisionalMap}[reselect]
            self.map = map_class(categories, problem.n_types, rng)
            reads_load = reads_metafiles = False
        self._frozen_map: FixedMap | None = None
        self._retry = PolicyRetry[Policy](rng) if reselect == "credit" and restarts else None
        self._last_ids: NDArray[np.int64] = np.zeros(0, np.int64)
        self.p, self.updates = 0.0, 0
        self._is_simultaneous = training == "simultaneous"
        bit_keys = np.random.default_rng(0).integers(2**48, size=problem.n_bits)
        self._repeat_counts = np.zeros(2, np.int64)
        """The counts of this epoch's repeated patterns, and of those that changed type."""
        self._history = (
            bit_keys,
            np.zeros((selection.HISTORY_SIZE, 2), np.int64),
            self._repeat_counts,
        )
        codes = (np.empty((selection.BLOCK_SIZE, n), np.uint8) for n in (features, categories))
        self._buffers = *codes, np.empty(problem.n_types)
        self._reads_values = reads_load or reads_metafiles
        self._validator = RequestValidator(problem, self._reads_values, reads_load)
        self._cached_arguments: tuple[Any, ...] = ()
        """The arguments of `selection.select` that are constant until the next feedback."""
        self._begin_epoch(0.0, 0.0)

    def select(self, requests: Requests) -> Indices:
        requests, mapping = self._validator.validate(requests), self._frozen_map or self.map
        n, load = len(requests.ids), mapping.load
        types, self._last_ids = np.empty(n, np.intp), requests.ids
        selection.get_entry_point()(
            requests.ids,
            requests.bits,
            requests.available,
            requests.values if self._reads_values else NO_VALUES,
            load.reports(requests) if load and len(requests.eeps) else NO_REPORTS,
            mapping.pending.reserve_rows(n) if mapping.pending else mapping.scratch_records,
            *(self._cached_arguments or self._cache_arguments(mapping)),
            types,
        )
        return types

    def _cache_arguments(self, mapping: FixedMap) -> tuple[Any, ...]:
        mapping.refresh()
        is_learning, is_dp_epoch = mapping is self.map, self.updates % 2 == 0
        p = self.p if self.fixed_p is None else self.fixed_p
        layers_learn = (
            is_learning and (self._is_simultaneous or is_dp_epoch),
            is_learning and (self._is_simultaneous or not is_dp_epoch),
        )
        model = mapping.load.arrays if mapping.load else NO_MODEL
        trial_policy = self._retry.trial_policy if self._retry else None
        policy = trial_policy or (mapping.preferences, *mapping.deciding_bits)
        self._cached_arguments = (
            (self.dp_art.kernel_arguments, self.sp_art.kernel_arguments, p, *layers_learn),
            (*policy, mapping.advertised_costs, mapping.lateness, model),
            self._history,
            self._buffers,
        )
        return self._cached_arguments

    def update(self, feedback: Feedback) -> None:
        self.p = float(feedback.performance)
        self.updates += 1
        if self._retry and len(self._last_ids):
            self._retry.update(feedback, self._last_ids.item(-1) + 1, self._copy_policy)
        self.map.update(feedback)
        self._cached_arguments = ()

    def _copy_policy(self) -> Policy:
        return self.map.preferences.copy(), *self.map.deciding_bits

    def stop_learning(self) -> None:
        self._retry = None
        self.dp_art.freeze()
        self.sp_art.freeze()
        # The map may be stale after the last feedback, so it is resampled on a copy.
        self._frozen_map, self._cached_arguments = self.map.copy_frozen(), ()

    def diagnostics(self) -> dict[str, float]:
        won_at, _, totals = self.sp_art.kernel_arguments[3:6]
        _, clock, movement = totals.tolist()
        movement += self.dp_art.weight_movement
        window_start = max(min(self._epoch_start, clock - LIVE_CATEGORY_WINDOW), 0.0)
        metrics = {
            "live_categories": float(np.count_nonzero(won_at > window_start)),
            "weight_movement": (movement - self._epoch_start_movement)
            / max(clock - self._epoch_start, 1),
            "reselected_share": self._repeat_counts.item(1) / max(self._repeat_counts.item(0), 1),
        }
        self._begin_epoch(clock, movement)
        return metrics

    def _begin_epoch(self, clock: float, movement: float) -> None:
        self._epoch_start, self._epoch_start_movement = clock, movement
        self._repeat_counts[:] = 0

    def load_state(self, state: State, prefix: str = "") -> None:
        super().load_state(state, prefix)
        self._cached_arguments = ()
        self.diagnostics()  # Excludes the saved run's patterns from the first epoch's metrics.

    @classmethod
    def addition(cls, **parameters: Any) -> str | None:
        reselect = parameters.get("reselect", "credit")
        if reselect != "credit":
            return None if reselect == "none" else f"{reselect} reselection"
        inputs = " and ".join(name for name in ("metafiles", "load") if parameters.get(name, True))
        return f"credit reselection, reading {inputs}" if inputs else "credit reselection"

    @classmethod
    def check_problem(cls, problem: Problem, **parameters: Any) -> None:
        if parameters.get("feedback") == "rewards" and parameters["reselect"] != "credit":
            raise ValueError(
                f"feedback=rewards requires reselect=credit, got reselect={parameters['reselect']}."
            )


class Art(SnapDrift):
    """The P-ART pair with snap alone: the weights take ART's intersection.

    It is Carpenter and Grossberg's ART, as the p = 0 case of the snap-drift rule, and takes the
    parameters of `SnapDrift`.
    """

    source = "Carpenter and Grossberg's ART, as the p = 0 case of snap-drift"
    fixed_p = 0.0


class Lvq(SnapDrift):
    """The P-ART pair with drift alone: the weights move toward the pattern, as in LVQ.

    It is Kohonen's Learning Vector Quantization, as the p = 1 case of the snap-drift rule, and
    takes the parameters of `SnapDrift`.
    """

    source = "Learning Vector Quantization, as the p = 1 case of snap-drift"
    fixed_p = 1.0
