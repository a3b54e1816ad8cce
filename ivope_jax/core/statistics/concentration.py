"""How few rows or clusters carry an estimate's variance.

Every method is judged by the leading term of the two-stage influence function: a row's *weight*, adjointᵀφ̂ρ,
times its Bellman residual. That takes no further derivative, and no method's weights can hide a tail from it.
"""

from functools import partial

import jax
from jax import Array

from .. import equations
from ..methods.contract import Method
from ..methods.estimator import Estimator
from ..model import Model
from ..numerics.arithmetic import as_float, divide, safe_sqrt
from ..numerics.backend import lax, vmap, xp
from ..numerics.records import record
from ..summaries.summary import Summary, pool
from ..values.bellman import Solution
from .leverage import Leverage

# A tail is this many of the most extreme rows or clusters.
TAIL = 30
# Bounds have the noise of the whole influence, which may be so many times that of its leading term.
BOUNDS_MARGIN = 10


@record
class Concentration:
    """The shape of one estimate's influence u, over the rows or else the clusters.

    Attributes:
        largest_share: The most of the variance that one cluster has, or one row at its cell's mean reward.
        residual_squares: The sum of squares over all rows of a noise that would give the estimate's variance.
        reward_share: The variance that the rewards alone would give in independent rows, over the whole.
        weight_skewness: That of the weights, times √n: 1 or more for a value, 0 for an even contrast.
        imbalance: The share of the variance that has positive weight, less the share that has negative.
        weighting_bias: What the method's estimated weights cause, per unit of E e³ / E e².
        cluster_tail: The greatest |u| in falling order, over √Σu². Empty for independent rows.
    """

    largest_share: Array
    residual_squares: Array
    reward_share: Array
    weight_skewness: Array
    imbalance: Array
    weighting_bias: Array
    cluster_tail: Array


@record
class ConcentrationBounds:
    """What `LevelTables` show of the `Concentration`, at next to no cost.

    Attributes:
        largest_share: A bound on that of `Concentration`.
        residual_squares: As in `Concentration`.
    """

    largest_share: Array
    residual_squares: Array


def concentration(
    estimator: Estimator, model: Model, leverage: Leverage, solutions: Solution, regressors: Array
) -> Concentration:
    """Describe the sum of some terms, given the solution and the signed adjoint regressor of each."""
    ways = estimator.summary.each_way()
    first, *others = (_one_way(way, estimator.method, model, leverage, solutions, regressors) for way in ways)
    for other in others:  # The way that gives the greater variance counts.
        first = jax.tree.map(partial(xp.where, first.residual_squares > other.residual_squares), first, other)
    return first


def _one_way(
    summary: Summary, method: Method, model: Model, leverage: Leverage, solutions: Solution, regressors: Array
) -> Concentration:
    count, squared_count = summary.group_count, summary.squared.group_count
    weights = vmap(lambda regressor: equations.conditional_mean(summary, regressor))(regressors)
    weight = weights.sum(axis=0)
    fitted = vmap(lambda theta: model.features.at(summary, theta))(solutions.coefficients)
    total_weight = (squared_count * weight**2).sum()

    if summary.cluster is None:
        units, unit_weight = count / summary.row_weight, summary.row_weight * weight
        mean = summary.shifted(summary.residuals(weights, fitted, solutions.next_values), weight)
        squares = summary.by_group(summary.squared.count * mean**2 + weight**2 * summary.squared.ssd)
        largest, tail = xp.where(summary.count > 0, (summary.row_weight * mean) ** 2, 0).max(), xp.zeros(0)
    else:
        sums = summary.by_cluster(summary.count * summary.residuals(weights, fitted, solutions.next_values))
        units, unit_weight = as_float(summary.cluster_rows > 0), summary.by_cluster(count * weight)
        squares, largest = sums**2, (sums**2).max()
        # XLA selects without a full sort only in 32 bits.
        sizes = divide(xp.abs(sums), safe_sqrt(squares.sum())).astype(xp.float32)
        tail = lax.top_k(sizes, min(TAIL, len(sizes)))[0]

    reward_squares = _reward_squares(summary)
    variance, trust = squares.sum(), method.trust_in_variances(summary, model)
    weight_skewness = (units * _standard_cubes(unit_weight, (units * unit_weight**2).sum())).sum()
    return Concentration(
        largest_share=divide(largest, variance),
        residual_squares=summary.num_rows * divide(variance, total_weight),
        reward_share=divide((weight**2 * reward_squares).sum(), variance),
        weight_skewness=weight_skewness * xp.sqrt(units.sum()),
        imbalance=divide((xp.sign(unit_weight) * squares).sum(), variance),
        weighting_bias=-(count * weight * trust * (leverage.first - leverage.second)).sum()
        / summary.num_rows,
        cluster_tail=tail,
    )


def _standard_cubes(values: Array, variance: Array) -> Array:
    """Divide before cubing, since the cubes of large rewards overflow."""
    return divide(values, safe_sqrt(variance)) ** 3


def _reward_squares(summary: Summary) -> Array:
    """Return the squares of what the instrument leaves unexplained of the rewards, by group."""
    count, total, ssd = pool(summary.squared.moments, summary.by_group, lambda each: each)
    explained = equations.conditional_mean(
        summary, divide(summary.by_group(summary.total), summary.group_count)
    )
    return ssd + count * (divide(total, count) - explained) ** 2
