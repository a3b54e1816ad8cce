"""Rewards whose tails or skewness spoil an interval."""

import numpy as np

from ..core.statistics.assessment import Assessment
from ..core.statistics.concentration import BOUNDS_MARGIN, TAIL, Concentration, ConcentrationBounds
from ..data.tables.coding import Mask
from ..data.tables.columns import Floats
from ..problems.model_estimates import ModelEstimates
from ..problems.rare_events import event_size
from ..problems.reward_shape import RewardShape
from .contract import Finding, check
from .small_samples import MOST_HIDDEN
from .strength import weak_rows
from .uneven_weights import uneven_weights

# Hill's index of a tail of k may exceed this by NOISE_ALLOWED / √k. From 1/2 on, the variance is infinite.
MOST_INDEX = 0.45
NOISE_ALLOWED = 1.8
# A tail is at most this share of the units, and ends where they fall to this share of the second greatest.
DEEPEST_TAIL = 1 / 15
NEGLIGIBLE = 0.02
FEW_AMOUNTS = 10
# Shares of the variance: that a tail must carry to matter, and that one row may.
LEAST_TAIL_SHARE = 0.3
MOST_ROW_SHARE = 0.7
# Cells show nothing of the tail but its end, so less must do.
MOST_ROW_SHARE_IN_CELLS = 0.5
# Beyond this mean leverage × clusters, one may hold the variance by its size, which intervals allow for.
MOST_EVEN_LEVERAGE = 2.5
# Beyond either of these, misses on one side do not make up for those on the other.
MOST_WEIGHT_SKEWNESS = 0.5
MOST_IMBALANCE = 0.98


def falls_slowly(tail: Floats, units: float) -> Mask:
    """Judge tails, which lie in falling order along the last axis, by Hill's index."""
    tail = tail[..., : int(DEEPEST_TAIL * units)]
    if tail.shape[-1] < 5:
        return np.zeros(tail.shape[:-1], bool)
    kept = tail > NEGLIGIBLE * tail[..., 1:2]
    size, logs = np.maximum(kept.sum(axis=-1), 2), np.log(np.where(kept, tail, np.inf))
    with np.errstate(invalid="ignore"):
        index = np.where(kept, logs - logs.min(axis=-1, keepdims=True), 0).sum(axis=-1) / (size - 1)
    return index > MOST_INDEX + NOISE_ALLOWED / np.sqrt(size)


def has_reward_tail(rewards: RewardShape, noise: Floats) -> Mask:
    """Say where one reward stands alone, or where a few or a slowly falling tail carry much of the noise."""
    tail = rewards.tail
    lone = tail[0] ** 2 > (MOST_ROW_SHARE if rewards.from_rows else MOST_ROW_SHARE_IN_CELLS) * rewards.squares
    amounts = np.count_nonzero(tail > NEGLIGIBLE * tail[:2].min())
    few = rewards.from_rows and amounts < FEW_AMOUNTS and rewards.rows * DEEPEST_TAIL >= TAIL / 2
    matters = tail @ tail > LEAST_TAIL_SHARE * np.minimum(noise, rewards.squares)
    return lone | ((few | falls_slowly(tail, rewards.rows)) & matters)


def may_be_heavy(bounds: ConcentrationBounds, rewards: RewardShape, clusters: int | None) -> Mask:
    """Rule out the rows that `is_heavy` would clear."""
    uneven = bool(clusters) & (TAIL * np.asarray(bounds.largest_share) > LEAST_TAIL_SHARE)
    return uneven | has_reward_tail(rewards, np.asarray(bounds.residual_squares) / BOUNDS_MARGIN)


def is_heavy(
    assessment: Assessment, shape: Concentration, rewards: RewardShape, clusters: int | None
) -> Mask:
    noise = np.asarray(shape.residual_squares)
    heavy = (
        has_reward_tail(rewards, noise)
        & rewards.within_noise(noise)
        & (shape.reward_share > LEAST_TAIL_SHARE)
    )
    if clusters:
        sizes = np.asarray(shape.cluster_tail)
        heavy |= falls_slowly(sizes, clusters) & ((sizes**2).sum(axis=-1) > LEAST_TAIL_SHARE)
        heavy |= (sizes[:, 0] ** 2 > MOST_ROW_SHARE) & (
            clusters * assessment.mean_leverage < MOST_EVEN_LEVERAGE
        )
    lopsided = (np.abs(shape.weight_skewness) > MOST_WEIGHT_SKEWNESS) | (
        np.abs(shape.imbalance) > MOST_IMBALANCE
    )
    # Without noise, the residuals are round-off, which may have any shape.
    return heavy & lopsided & (assessment.std_error > 1e-10 * np.abs(assessment.value))


@check(ModelEstimates, "evaluate")
def heavy_tails(estimates: ModelEstimates) -> Finding:
    """A few extreme rows or clusters carry the variance, so the interval misses what the logs have yet to
    see.

    The runs that miss are those with no outlier, whose own skewness looks mild. So the main rule goes by how
    fast the tail falls off, which such runs show as well as any.
    """
    assessment, clusters = estimates.assessment, estimates.problem.engine.num_clusters
    rewards = estimates.problem.reward_shape
    if not (suspects := estimates.suspects(lambda bounds: may_be_heavy(bounds, rewards, clusters))).any():
        return Finding()
    if event_size(estimates.problem):  # Intervals allow for the other of two rewards.
        return Finding()
    rows = suspects & is_heavy(assessment, estimates.concentration(suspects), rewards, clusters)
    # These other causes also leave the variance to a few, and have cures of their own.
    rows &= ~weak_rows(estimates) & (estimates.hidden_share <= MOST_HIDDEN)
    if not rows.any():
        return Finding()
    if uneven_weights(estimates.problem.gross).warnings:
        return Finding()
    return Finding(
        f"A few extreme {'clusters' if clusters else 'rows'} carry much of the variance of "
        f"{estimates.named(rows)}, as with heavy-tailed or rare rewards. The interval may miss on the side "
        "of extremes that the logs have yet to see, and the bootstrap is no better. Cap the reward at an "
        "amount chosen beforehand, evaluate whether any was earned, or gather more rows. An evenly "
        "randomised contrast suffers less."
        + " Large weights have the same effect, and can be capped too."
        * estimates.problem.weighted
    )


# In standard errors.
MOST_WEIGHTING_BIAS = 0.4


def is_pulled(assessment: Assessment, shape: Concentration, rewards: RewardShape) -> Mask:
    """The tails hold only part of the third moment, so this understates the bias."""
    scale = rewards.tail[0]
    if not scale > 0:
        return np.zeros(np.shape(assessment.value), bool)
    cubes = ((rewards.high / scale) ** 3).sum() - ((rewards.low / scale) ** 3).sum()
    squares = np.maximum(shape.residual_squares, rewards.squares) / scale**2
    bias = shape.weighting_bias * scale * cubes / squares
    noise = np.asarray(shape.residual_squares)
    return (np.abs(bias) > MOST_WEIGHTING_BIAS * assessment.std_error) & rewards.within_noise(noise)


@check(ModelEstimates, "evaluate", needs_instrument=True)
def skewed_weights(estimates: ModelEstimates) -> Finding:
    """Skewed rewards bias a method that weights levels by variances that then move with their means."""
    if estimates.problem.method.follows_theorem:  # Its weights owe nothing to the rewards.
        return Finding()
    shape = estimates.concentration(estimates.identified)
    rows = is_pulled(estimates.assessment, shape, estimates.problem.reward_shape) & estimates.identified
    if not rows.any():
        return Finding()
    return Finding(
        "The rewards are too skewed for this method. It gives less weight to the levels that happened to see "
        f"extreme rewards, which biases {estimates.named(rows)} and shrinks the standard error. Fit with "
        'method="two_stage", or merge levels.'
    )
