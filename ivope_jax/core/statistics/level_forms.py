"""The checks on many policies, from small matrices that no policy enters into.

An estimate's `SumsOfSquares` are quadratic in its regressor x, and its bias is bilinear in x and the Bellman
errors. So their derivatives at a few unit vectors give all of them, and no policy need visit the cells.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from .. import equations
from ..methods.estimator import Estimator
from ..model import Model
from ..numerics.arithmetic import divide, einsum, matmul
from ..numerics.lanes import add_up, blockwise
from ..numerics.records import record
from ..numerics.strips import StripShape
from ..summaries.finite import FiniteSummary
from ..uncertainty.by_level import ClusteredRows, LevelTables, by_pair, in_lanes
from ..uncertainty.linearisation import ByLevel
from ..values.bellman import Steps
from ..values.horizon import Horizon
from ..values.quantity import Quantity
from .assessment import Assessment
from .concentration import ConcentrationBounds
from .leverage import Leverage
from .strength import SumsOfSquares, bias_of_errors, spare_rows

Result = TypeVar("Result")


@record
class LevelForms:
    """Matrices in the coordinates of x: its values at a stratum's pairs, or the adjoint if that is shorter.

    Attributes:
        squares: Those of the `SumsOfSquares`, and then of Σ w² fitted².
        with_rewards: The coefficients of x in the bias, from the rewards; likewise from γV̂ and from −Q̂.
    """

    squares: Float[Array, "6 B k k"]
    with_rewards: Float[Array, "B k"]
    with_values: Float[Array, "B k S+1"]
    with_fitted: Float[Array, "B k k"]
    spare_rows: Array

    @staticmethod
    def of(summary: FiniteSummary, model: Model) -> "LevelForms":
        leverage, features = Leverage.of(summary, model), model.features
        blocks, size = (
            (summary.instrument.num_strata, summary.pairs_per_level)
            if _in_pairs(summary, model)
            else (1, features.width)
        )

        def regressor(x: Array) -> Array:
            return summary.at_pairs(x) if _in_pairs(summary, model) else features.at(summary, x[0])

        def squares(x: Array) -> Array:
            weight = summary.squared.group_count * equations.conditional_mean(summary, regressor(x)) ** 2
            return jnp.stack([*SumsOfSquares.of(summary, regressor(x), leverage), weight.sum()])

        def row(unit: Array) -> tuple[Array, ...]:
            x = jnp.tile(unit, (blocks, 1))  # Blocks share no level, so one pass gives a row of each.
            weight = (
                jax.grad(bias_of_errors)(summary.group_count, summary, regressor(x), leverage)
                / summary.num_rows
            )
            arrivals = summary.by_level_and_next(weight * summary.count)
            return (
                jax.jacrev(squares)(x) / 2,
                summary.by_level(weight * summary.total).reshape(blocks, -1).sum(axis=1),
                arrivals.reshape(blocks, -1, arrivals.shape[1]).sum(axis=1),
                jax.linear_transpose(regressor, x)(weight * summary.group_count)[0],
            )

        forms, rewards, values, fitted = lax.map(row, jnp.eye(size))
        return LevelForms(
            squares=jnp.moveaxis(forms, 0, 2),
            with_rewards=rewards.T,
            with_values=values.swapaxes(0, 1),
            with_fitted=fitted.swapaxes(0, 1),
            spare_rows=spare_rows(summary, leverage),
        )

    def quadratic(self, x: Float[Array, "B k P"]) -> Float[Array, "6 P"]:
        products = (x[:, :, None] * x[:, None]).reshape(-1, x.shape[-1])
        return matmul(self.squares.reshape(len(self.squares), -1), products)

    def bias(self, x: Float[Array, "K B k P"], fitted: Array, next_values: Float[Array, "K S+1 P"]) -> Array:
        later = einsum("bkt,jtp->jbkp", self.with_values, next_values)
        errors = self.with_rewards[None, :, :, None] + later - blockwise(self.with_fitted, fitted)
        return (x * errors).sum(axis=(0, 1, 2))


def _in_pairs(summary: FiniteSummary, model: Model) -> bool:
    return summary.pairs_per_level <= model.features.width


def tables_and_forms(
    estimator: Estimator, model: Model, shape: StripShape | None
) -> tuple[LevelTables, LevelForms]:
    """Do all the work on the cells that many policies share."""
    summary = cast(FiniteSummary, estimator.summary)
    return LevelTables.of(summary, shape), LevelForms.of(summary, replace(model, features=estimator.features))


def assess_by_level(
    estimator: Estimator,
    model: Model,
    tables: LevelTables,
    forms: LevelForms,
    quantities: Quantity,
    discount: Array,
    horizon: Horizon | None,
    lanes: int,
) -> Assessment:
    """Solve and judge some quantities, so many at a time."""
    summary = cast(FiniteSummary, estimator.summary)
    linear = ByLevel(summary, model, discount, horizon, estimator.starts, tables)

    def assess(batch: Quantity) -> Assessment:
        solutions, h = linear.level_influence(batch)
        variance, largest = linear.squares(batch, solutions, h)
        whole = Steps(
            *(x[:, :, None] for x in (solutions.occupancy, solutions.coefficients, solutions.next_values))
        )
        *coefficients, values = in_lanes(model, summary, batch.signs, whole)
        x, fitted = (
            by_pair(model, summary, x) if _in_pairs(summary, model) else x[:, None] for x in coefficients
        )
        *squares, weights = forms.quadratic(add_up(x))
        bounds = ConcentrationBounds(
            largest_share=divide(largest, variance),
            residual_squares=tables.margins.count.sum() ** 3 * divide(variance, weights),
        )
        bias = forms.bias(x, fitted, values)
        return Assessment.of(
            batch.signs, solutions, variance, SumsOfSquares(*squares), forms.spare_rows, bias, bounds
        )

    return _in_batches(assess, quantities, lanes)


def scores_by_level(
    estimator: Estimator,
    model: Model,
    tables: LevelTables,
    quantities: Quantity,
    discount: Array,
    horizon: Horizon | None,
    lanes: int,
) -> Float[Array, "P clusters"]:
    """Return the scores that come of a fit to clustered logs."""
    linear = ByLevel(cast(FiniteSummary, estimator.summary), model, discount, horizon, None, tables)
    rows = cast(ClusteredRows, tables.rows)
    return _in_batches(lambda batch: rows.scores(linear.level_influence(batch)[1]).T, quantities, lanes)


def _in_batches(function: Callable[[Quantity], Result], quantities: Quantity, lanes: int) -> Result:
    results = lax.map(function, jax.tree.map(lambda x: x.reshape(-1, lanes, *x.shape[1:]), quantities))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), results)
