"""Skewed rewards bias a method that weights levels by their variances, which then move with their means."""

import numpy as np

from ..core.statistics.assessment import Assessment
from ..core.statistics.concentration import Concentration
from ..data.tables.coding import Mask
from ..problems.estimates import Estimates
from ..problems.reward_shape import RewardShape
from .contract import Finding, check

# In standard errors.
MOST_BIAS = 0.4


def is_pulled(assessment: Assessment, shape: Concentration, rewards: RewardShape) -> Mask:
    """The tails hold only part of the third moment, so this understates the bias."""
    scale = rewards.tail[0]
    if not scale > 0:
        return np.zeros(np.shape(assessment.value), bool)
    cubes = ((rewards.high / scale) ** 3).sum() - ((rewards.low / scale) ** 3).sum()
    squares = np.maximum(shape.residual_squares, rewards.squares) / scale**2
    bias = shape.weighting_bias * scale * cubes / squares
    noise = np.asarray(shape.residual_squares)
    return (np.abs(bias) > MOST_BIAS * assessment.std_error) & rewards.within_noise(noise)


@check(Estimates, "evaluate", needs_instrument=True)
def skewed_weights(estimates: Estimates) -> Finding:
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
