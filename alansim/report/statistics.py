"""Statistics pooled over the requests of several seeds, with 95% confidence intervals."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from alansim.experiments.histogram import BIN_RATIO
from alansim.experiments.metric_definitions import (
    FRACTION_LIMITS,
    UNBOUNDED_LIMITS,
    Limits,
    MetricDefinition,
)
from alansim.report import metric_lookup
from alansim.report.blocks import BLOCK_COUNT, TraceBlocks, get_totals
from alansim.report.windows import SlidingWindows
from learners.support.intervals import compute_t_quantile

NO_DIFFERENCE = "no clear difference"
CENSORING_TOLERANCE = 0.05
CENSORED_NOTE = (
    f"*: this percentile would be over {CENSORING_TOLERANCE:.0%} higher, or have no value, if the "
    "requests that did not complete counted as the slowest."
)


class Estimate(NamedTuple):
    """A value and its interval bounds, as scalars or arrays. With one seed, the bounds are NaN."""

    value: Any
    low: Any = math.nan
    high: Any = math.nan
    limits: Limits = UNBOUNDED_LIMITS

    def rescale(self, factor: float) -> Estimate:
        value, low, high, min_value, max_value = (x * factor for x in (*self[:3], *self.limits))
        return Estimate(value, low, high, (min_value, max_value))

    def format_text(self, digits: int = 3) -> str:
        """Format as `value ± half width`, or `value [low, high]` for an asymmetric interval."""
        if math.isnan(self.value):
            return ""
        half_width = (self.high - self.low) / 2
        value, low, high, half_width_text = (f"{x:z.{digits}f}" for x in (*self[:3], half_width))
        if math.isnan(half_width):
            return value
        if (
            not float(half_width_text)
            and math.isinf(self.limits[1])
            and half_width > 1e-9 * abs(self.value)
        ):
            half_width_text = f"{0.1**digits:.{digits}f}"  # "± 0.0" would imply an exact value.
        is_centred = abs(self.low + half_width - self.value) < 0.1**digits / 2
        limit_distance = min(float(value) - self.limits[0], self.limits[1] - float(value))
        # Rounding may exceed a limit.
        if is_centred and float(half_width_text) <= limit_distance + 1e-12:
            return f"{value} ± {half_width_text}"
        return f"{value} [{low}, {high}]"


def mark_censored(text: str, censored: bool) -> str:
    return f"{text} *" if text and censored else text


def get_censoring_note(texts: Iterable[str]) -> str:
    """Return `CENSORED_NOTE` if `mark_censored` marked any of `texts`, and otherwise ""."""
    return CENSORED_NOTE * any(text.endswith(" *") for text in texts)


def estimate_ratio(
    numerators: Any,
    denominators: Any,
    train_seeds: Any = None,
    limits: Limits = UNBOUNDED_LIMITS,
    by_block: bool = False,
) -> Estimate:
    """Estimate sum(`numerators`) / sum(`denominators`) over the first axis, the seeds.

    The interval is Student's t for a ratio estimator, clipped to `limits`. With equal denominators
    it equals that of the mean. Runs that share a meta-training are dependent, so if `train_seeds`
    has several values, each is one observation. NaN numerators are excluded. With `by_block`, the
    second axis indexes trace blocks, whose variance is included.
    """
    numerators = np.asarray(numerators, np.float64)
    denominators = np.asarray(denominators, np.float64)
    sums = np.where(np.isfinite(numerators), np.broadcast_arrays(numerators, denominators), 0)
    if train_seeds is not None and pd.Series(train_seeds).nunique() > 1:
        groups = np.asarray(train_seeds)
        sums = np.stack(
            [sums[:, groups == group].sum(axis=1) for group in np.unique(groups)], axis=1
        )
    numerators, denominators = sums
    axes = (0, 1) if by_block else 0
    total = np.where(denominators.any(axis=axes), denominators.sum(axis=axes), np.nan)
    value = numerators.sum(axis=axes) / total
    estimate_variance = _estimate_crossed_variance if by_block else _estimate_variance
    variance, dof = estimate_variance(numerators - value * denominators, denominators)
    half_width = compute_t_quantile(dof) * np.sqrt(variance) / total
    value, low, high = np.clip([value, value - half_width, value + half_width], *limits)
    return Estimate(value, low, high, limits)


def _estimate_variance(residuals: Any, denominators: Any) -> tuple[Any, Any]:
    """Return the variance of the sum along the first axis, and its degrees of freedom."""
    count = np.count_nonzero(denominators, axis=0)
    dof = np.where(count > 1, count - 1, np.nan)
    return (residuals**2).sum(axis=0) * count / dof, dof


def _estimate_crossed_variance(residuals: Any, denominators: Any) -> tuple[Any, Any]:
    """Return the variance for seeds × blocks, and Satterthwaite's degrees of freedom.

    Seeds and blocks are crossed random effects. Both of their variances include the interaction, so
    it is subtracted once.
    """
    (seed_variance, seed_dof), (block_variance, block_dof) = (
        _estimate_variance(residuals.sum(axis), denominators.sum(axis)) for axis in (1, 0)
    )
    seed_means = residuals.sum(axis=1, keepdims=True) / (block_dof + 1)
    block_means = residuals.sum(axis=0) / (seed_dof + 1)
    sum_of_squares = ((residuals - seed_means - block_means) ** 2).sum(
        axis=(0, 1), where=denominators != 0
    )
    interaction = sum_of_squares * (1 + 1 / seed_dof) * (1 + 1 / block_dof)
    variance = np.maximum(
        seed_variance + block_variance - interaction, np.maximum(seed_variance, block_variance)
    )
    divisor = seed_variance**2 / seed_dof + block_variance**2 / block_dof
    # If `divisor` is 0, so is `variance`, and the degrees of freedom have no effect.
    dof = (seed_variance + block_variance) ** 2 / np.where(divisor == 0, np.inf, divisor)
    return variance, np.maximum(dof, 1)


def estimate_mean(
    values: Any, train_seeds: Any = None, limits: Limits = UNBOUNDED_LIMITS, by_block: bool = False
) -> Estimate:
    """Estimate the mean over the seeds, with a t interval. See `estimate_ratio`."""
    return estimate_ratio(values, 1, train_seeds, limits, by_block)


def get_train_seeds(rows: pd.DataFrame) -> pd.Series | None:
    return rows.groupby("seed")["train_seed"].max() if "train_seed" in rows else None


def estimate_percentile(
    histograms: pd.DataFrame, level: Any, windows: SlidingWindows | None = None
) -> Estimate:
    """Estimate the pooled latency percentile at `level`, per window or for the whole run.

    `histograms` are one learner's rows of `Results.latencies`. The interval is Woodruff's: the
    interval of the CDF at the percentile, inverted to latencies and extended to the outer bin
    edges. Without `windows`, it includes the variance over the column `block`, if present.
    """
    bins, values = pd.factorize(histograms["latency_s"], sort=True)
    by_block = not windows and "block" in histograms
    if windows:
        groups, group_count = windows.find_blocks(histograms["epoch"]), windows.block_count
    else:
        groups, group_count = np.asarray(histograms.get("block", 0)), BLOCK_COUNT if by_block else 1
    cells, size = bins + len(values) * groups, len(values) * group_count
    requests = histograms["requests"].to_numpy()

    def accumulate_counts(seed: int | None, rows: Any) -> np.ndarray:
        counts = np.bincount(cells[rows], requests[rows], size).reshape(-1, len(values)).T
        return (windows.sum_blocks(counts, seed) if windows else counts).cumsum(axis=0)

    rows_by_seed = histograms.groupby("seed").indices.items()
    row_groups = rows_by_seed if windows and windows.is_time_based else [(None, slice(None))]
    pooled: Any = sum(itertools.starmap(accumulate_counts, row_groups))
    pooled = pooled.sum(axis=1, keepdims=True) if by_block else pooled
    max_rank = np.where(pooled[-1] > 0, np.maximum(pooled[-1] - 1, 0), np.nan)

    def find_bin(rank: np.ndarray) -> np.ndarray:
        return np.asarray((pooled <= rank).sum(axis=0))

    def interpolate_latency(share: Any) -> np.ndarray:
        rank = share * max_rank
        low, high = (
            values.to_numpy()[find_bin(round_rank(rank))] for round_rank in (np.floor, np.ceil)
        )
        return np.asarray(low + (high - low) * (rank % 1))

    # Latencies can be tied, so the lower bound uses the CDF just below the percentile's bin.
    bin_indices = find_bin(level * max_rank)
    group_indices = np.arange(group_count if by_block else len(max_rank))
    counts = np.array(
        [
            (
                cumulative_counts[bin_indices - 1, group_indices] * (bin_indices > 0),
                cumulative_counts[bin_indices, group_indices],
                cumulative_counts[-1],
            )
            for cumulative_counts in itertools.starmap(accumulate_counts, rows_by_seed)
        ]
    )
    counts = counts.swapaxes(1, 2)[..., None] if by_block else counts
    numerators, denominators = counts[..., :2, :], counts[..., 2:, :]
    share = estimate_ratio(numerators, denominators, get_train_seeds(histograms), by_block=by_block)
    # On the logit scale, the interval of a share near 1 stays under 1.
    lower_offset, upper_offset = (share.high - share.value) / (level * (1 - level))
    bounds = scipy.special.expit(
        scipy.special.logit(level) + np.array([-lower_offset, upper_offset])
    )
    value, low, high = map(interpolate_latency, (level, *bounds))
    low, high = low * (1 + BIN_RATIO) / (2 * BIN_RATIO), high * (1 + BIN_RATIO) / 2
    return Estimate(value, low, high) if windows else Estimate(value[0], low[0], high[0])


def is_censored(
    histograms: pd.DataFrame,
    level: float,
    completed_share: Any,
    windows: SlidingWindows | None = None,
) -> Any:
    """Return whether the percentile at `level` is censored, per window or for the whole run.

    `CENSORED_NOTE` gives the definition. With empty `histograms`, only undefined percentiles are
    detected.
    """
    is_undefined = completed_share < level
    if histograms.empty or not np.any(~is_undefined & (completed_share < 1)):
        return is_undefined
    adjusted_level = np.minimum(level / np.maximum(completed_share, level), 1 - 1e-9)
    completed_percentile, adjusted_percentile = (
        estimate_percentile(histograms, quantile_level, windows).value
        for quantile_level in (level, adjusted_level)
    )
    return is_undefined | (adjusted_percentile > (1 + CENSORING_TOLERANCE) * completed_percentile)


def estimate_cdf(histograms: pd.DataFrame) -> tuple[np.ndarray, Estimate]:
    """Return the distinct latencies in `histograms`, and the estimated CDF at each."""
    keys = [key for key in ("seed", "block") if key in histograms] + ["latency_s"]
    indices, labels = zip(*(pd.factorize(histograms[key], sort=True) for key in keys), strict=True)
    counts = np.zeros([len(unique_values) for unique_values in labels])
    np.add.at(counts, indices, histograms["requests"].to_numpy())
    cumulative_counts, train_seeds = counts.cumsum(axis=-1), get_train_seeds(histograms)
    share = estimate_ratio(
        cumulative_counts,
        cumulative_counts[..., -1:],
        train_seeds,
        FRACTION_LIMITS,
        "block" in keys,
    )
    return labels[-1].to_numpy(), share


def group_by_variant(
    summary: pd.DataFrame, varied: Sequence[str]
) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """Yield each combination of `varied` values with its runs, in the study's order."""
    if not varied:
        yield {}, summary
        return
    for values, runs in summary.groupby(list(varied), sort=False):
        yield dict(zip(varied, values, strict=True)), runs


def compute_paired_differences(
    summary: pd.DataFrame,
    varied: Sequence[str],
    measure: str | MetricDefinition,
    blocks: TraceBlocks | None = None,
) -> pd.DataFrame:
    """Compare each pair of learners in `measure`, on the seeds that both finished.

    A summary column that stores a total is compared as a total. `first` is the learner with the
    higher value. With `blocks`, runs are also paired by block. Raises InputError if `measure` is
    neither a metric nor a column.
    """
    metric = (
        measure
        if isinstance(measure, MetricDefinition)
        else _resolve_comparison_metric(summary, measure)
    )
    (min_value, max_value), rows = metric.limits, []
    for values, runs in group_by_variant(summary, varied):
        numerator, denominator = metric.compute_totals(runs)
        totals = runs[["seed", "learner"]].assign(
            numerator=numerator, denominator=denominator, row=range(len(runs))
        )
        numerators, denominators, indices = (
            totals.pivot(index="seed", columns="learner", values=name)
            for name in ("numerator", "denominator", "row")
        )
        run_totals = np.array(get_totals(runs, metric, blocks))
        train_seeds = get_train_seeds(runs)
        trained_learners = (
            set() if train_seeds is None else set(runs.dropna(subset="train_seed")["learner"])
        )
        sees = dict(zip(runs["learner"], runs["sees"], strict=True))
        order = (
            (numerators.sum() / denominators[numerators.notna()].sum())
            .sort_values(ascending=False, kind="stable")
            .index
        )
        for first, second in itertools.combinations(order, 2):
            common_seeds = numerators[[first, second]].dropna().index
            first_totals, second_totals = (
                run_totals[:, indices[name][common_seeds].astype(int)] for name in (first, second)
            )
            differences = combine_ratios(
                [(1, first_totals[0], first_totals[1]), (-1, second_totals[0], second_totals[1])]
            )
            paired_train_seeds = (
                train_seeds[common_seeds]
                if train_seeds is not None and trained_learners & {first, second}
                else None
            )
            limits = min_value - max_value, max_value - min_value
            difference = estimate_mean(differences, paired_train_seeds, limits, bool(blocks))
            if difference.value < 0:
                first, second = second, first
                difference = Estimate(-difference.value, -difference.high, -difference.low, limits)
            verdict = f"{first} is higher" if difference.low > 0 else NO_DIFFERENCE
            if np.isinf(numerators.loc[common_seeds, [first, second]].to_numpy(np.float64)).any():
                difference, verdict = Estimate(math.nan), "some seeds did not recover"
            elif math.isnan(difference.low):
                verdict = "too few blocks" if blocks and len(common_seeds) > 1 else "too few seeds"
            pair = (
                first,
                sees[first],
                second,
                sees[second],
                len(differences),
                *map(float, difference[:3]),
            )
            rows.append([*values.values(), *pair, verdict])
    header = ["first", "first_sees", "second", "second_sees", "seeds", "difference", "low", "high"]
    return pd.DataFrame(rows, columns=[*varied, *header, "verdict"])


def _resolve_comparison_metric(summary: pd.DataFrame, name: str) -> MetricDefinition:
    is_column = name in summary.select_dtypes("number")
    if is_column and (
        name.startswith("change_") or metric_lookup.find_metric(summary, name).is_total
    ):
        return MetricDefinition(name, name, limits=UNBOUNDED_LIMITS, denominator=None)
    metric = metric_lookup.find_metric(summary, name)
    return metric if metric.denominator else replace(metric, limits=UNBOUNDED_LIMITS)


def combine_ratios(terms: Sequence[tuple[float, Any, Any]]) -> np.ndarray:
    """Linearise a weighted sum of pooled ratios, given as (weight, numerators, denominators).

    The result has one value per seed, or per seed and block. The mean of the values is the weighted
    sum, and their variance gives its interval. A block that is empty in every term is NaN.
    """
    values, included = np.zeros(()), np.zeros((), bool)
    for _, _, denominators in terms:
        included = included | (denominators.any(axis=0) if denominators.ndim > 1 else True)
    for weight, numerators, denominators in terms:
        with np.errstate(invalid="ignore", divide="ignore"):  # A recovery can be infinite.
            pooled = numerators.sum() / denominators.sum()
            count = np.broadcast_to(included, denominators.shape).sum()
            values = values + weight * (
                pooled + (numerators - pooled * denominators) * count / denominators.sum()
            )
    return np.where(included, values, np.nan)
