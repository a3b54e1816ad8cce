"""Whether the instrument is strong enough for one particular estimate.

An estimate cᵀθ̂ rests on the first stage of one regressor, x = adjointᵀφ. With P the projection on the
instrument, its signal is xᵀPx. A row's own part in P (with clusters, its cluster's) adds noise to that
signal, and carries the row's confounder into the estimate.
"""

from typing import Any

from jax import Array

from .. import equations
from ..features.contract import Features
from ..numerics.arithmetic import divide, total
from ..numerics.backend import xp
from ..summaries.summary import Summary
from ..values.bellman import Solution
from .leverage import Leverage, fits_itself

# Rows beyond each level's first that must agree before the instrument is believed to determine a regressor.
CONVINCING_ROWS = 20


def _residual(regressor: Array, fitted: Array, leverage: Leverage) -> Array:
    """A row that fits itself cannot show any of its regressor to be signal, so all of it counts as noise."""
    return regressor - xp.where(fits_itself(leverage.whole), 0, fitted)


def _inflation(leverage: Leverage) -> Array:
    """Undo the shrinkage of products of residuals."""
    return 1 / xp.where(fits_itself(leverage.whole), 1, 1 - leverage.whole)


def cluster_noise(summary: Summary, regressor: Array, leverage: Leverage) -> Array:
    residual = _residual(regressor, equations.conditional_mean(summary, regressor), leverage)
    return leverage.clusters.noise(summary, summary.group_count * residual, None)


def first_stage_f(
    summary: Summary, regressor: Array, leverage: Leverage, add: Any = total, adjoint: Any = None
) -> Array:
    """Return one regressor's effective F statistic, signal over noise; infinite if the instrument fixes it.

    The noise is what the instrument, beyond the exogenous features, would explain of residuals like these.
    With clusters it is never taken to be less than without, as levels inside one cluster would show none.
    `add` sums an array over all groups, or over those of each state.
    """
    count, fitted = summary.group_count, equations.conditional_mean(summary, regressor)
    residual = _residual(regressor, fitted, leverage)
    excluded = xp.maximum(leverage.first - leverage.exogenous, 0)
    noise = add(count * excluded * _inflation(leverage) * residual**2)
    noise = xp.maximum(noise, add(leverage.clusters.noise(summary, count * residual, adjoint)))
    signal, unexplained = add(count * fitted**2), add(count * (regressor - fitted) ** 2)
    convincing = (count / summary.row_weight * (1 - leverage.whole)).sum() >= CONVINCING_ROWS
    determined = (convincing & (unexplained <= 1e-16 * signal)) | (noise <= 1e-16 * signal)
    return xp.where(determined, xp.inf, divide(signal, noise))


def bias_of_errors(
    error_sums: Array, summary: Summary, regressor: Array, leverage: Leverage, term: Any = None
) -> Array:
    """Return the part of xᵀPe that pairs a row with itself or its cluster, given each group's sum of e."""
    residual = _residual(regressor, equations.conditional_mean(summary, regressor), leverage)
    by_rows = (leverage.first - leverage.second) * _inflation(leverage) * residual * error_sums
    return leverage.clusters.bias(summary, summary.group_count * residual, error_sums, by_rows, term)


def own_row_bias(
    summary: Summary, features: Features, solution: Solution, adjoint: Array, leverage: Leverage
) -> Array:
    """Return the bias that comes of each row's part, or each cluster's, in its own first stage."""
    fitted = summary.group_count * features.at(summary, solution.coefficients)
    error_sums = summary.outcome_sums(solution.next_values) - fitted
    error_sums = error_sums if summary.followed is None else error_sums * summary.followed
    regressor = features.at(summary, adjoint)
    return bias_of_errors(error_sums, summary, regressor, leverage, (adjoint, solution)) / summary.num_rows


def mean_leverage(summary: Summary, regressor: Array, leverage: Leverage) -> Array:
    """Return the share of the estimate's variance that residuals hide, since rows help to fit themselves.

    It is about one over the number of rows, or clusters, behind each coefficient that matters. What comes
    of the clusters' own fixed effects is hidden entirely.
    """
    fitted = equations.conditional_mean(summary, regressor)
    hidden = leverage.clusters.hidden(summary, fitted, leverage.second)
    if summary.absorbed is not None:
        hidden = hidden + summary.absorbed.hidden(summary.count, summary.row_weight, fitted)
    return divide(hidden, (summary.group_count * fitted**2).sum())
