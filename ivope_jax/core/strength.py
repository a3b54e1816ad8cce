"""Whether the instrument is strong enough for one particular estimate."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from .bellman import Solution
from .cell_list import CellList
from .matrices import SparseRows, cross, quadratic_forms
from .model import Model
from .numerics import divide, segment_sum
from .records import record
from .rows import RowSummary
from .summary import Summary
from .two_stage import stage_one


@record
class Leverage:
    """A row's weight in its own fitted value, by group, in stage one and in stage two."""

    first: Array
    second: Array

    @staticmethod
    def of(summary: Summary, features: Any, model: Model) -> "Leverage":
        second = summary.fitted_leverage(stage_one(summary, features)[0], model.inverse) / summary.num_rows
        return Leverage(first=summary.leverage(), second=second)


def _deflated(values: Array, leverage: Array) -> Array:
    """Undo the shrinkage of squared residuals. A row that fits itself has no residual to speak of."""
    return jnp.where(leverage < 1 - 1e-9, divide(values, 1 - leverage), 0)


def noise_fit(summary: Summary, residual: Array, leverage: Leverage) -> Array:
    """Return the sum of squares that the instrument would explain of pure noise like these residuals."""
    if summary.cluster is None:
        return _deflated(summary.group_count * leverage.first * residual**2, leverage.first).sum()
    if isinstance(summary, RowSummary):
        ones = jnp.ones((len(residual), 1))
        clusters = SparseRows(columns=summary.cluster[:, None], entries=ones, width=summary.num_clusters)
        sums = cross(clusters, summary.count * residual, summary.basis)
        return quadratic_forms(sums, summary.gram_inverse(summary.count)).sum()
    assert isinstance(summary, CellList)
    visit = summary.cluster_levels()
    weighted, own_share = (
        segment_sum(summary.count * values, visit, len(visit))
        for values in (residual * jnp.sqrt(leverage.first), leverage.first)
    )
    return _deflated(weighted**2, own_share).sum()


def direction(summary: Summary, features: Any, model: Model, solution: Solution) -> Array:
    """Return λᵀφ by group: the one combination of features whose first stage the estimate rests on."""
    return summary.at_features(features, model.precondition(solution.occupancy))


def first_stage_f(summary: Summary, regressor: Array, leverage: Leverage) -> Array:
    """Return the effective F statistic of one regressor; infinite if the instrument determines it."""
    fitted = summary.project(regressor)
    signal = (summary.group_count * fitted**2).sum()
    noise = noise_fit(summary, regressor - fitted, leverage)
    return jnp.where(noise > 1e-20 * signal, signal / noise, jnp.inf)


def own_row_bias(
    summary: Summary, features: Any, solution: Solution, regressor: Array, leverage: Leverage
) -> Array:
    """Return the bias that comes of each row's part in its own first stage."""
    outcome_sums = summary.by_group(summary.total) + summary.next_sums(solution.next_values)
    residual_sums = outcome_sums - summary.group_count * summary.at_features(features, solution.coefficients)
    weight = _deflated(leverage.first - leverage.second, leverage.first)
    return (weight * (regressor - summary.project(regressor)) * residual_sums).sum() / summary.num_rows
