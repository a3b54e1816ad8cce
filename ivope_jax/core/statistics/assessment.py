"""Batches of estimates, with all that the checks on every evaluation need."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jaxtyping import Float

from ..methods.estimator import Estimator
from ..model import Model
from ..numerics.arithmetic import safe_sqrt
from ..numerics.backend import lax, vmap, xp
from ..numerics.records import record
from ..uncertainty.influence import Influence
from ..uncertainty.linearisation import Linearisation, linearise
from ..uncertainty.theorem import adjoint_regressor
from ..values.bellman import Solution
from ..values.horizon import Horizon
from ..values.quantity import Quantity
from .concentration import Concentration, ConcentrationBounds, concentration
from .leverage import Leverage
from .strength import SumsOfSquares, own_row_bias, spare_rows


@record
class Assessment:
    """An estimate, NaN if there is none, and the numbers by which to judge it.

    Attributes:
        identified: As in `Solution`, for all terms.
        ends: As in `Solution`, for all terms.
        strength: The first-stage F of the combination of features that this estimate rests on.
        bias: The many-instrument bias of the two-stage estimator, in the value's units.
        mean_leverage: The share of the variance that residuals hide, since rows help to fit themselves.
        concentration: Its `Concentration`, or else `ConcentrationBounds` that may clear it.
    """

    value: Array
    std_error: Array
    identified: Array
    ends: Array
    strength: Array
    bias: Array
    mean_leverage: Array
    concentration: Concentration | ConcentrationBounds

    @staticmethod
    def of(
        signs: Float[Array, "... K"],
        solutions: Solution,
        variance: Array,
        squares: SumsOfSquares,
        spare_rows: Array,
        bias: Array,
        concentration: Concentration | ConcentrationBounds,
    ) -> "Assessment":
        missing = xp.where(solutions.usable.all(axis=-1), 0, xp.nan)
        return Assessment(
            value=(signs * solutions.estimate).sum(axis=-1) + missing,
            std_error=safe_sqrt(variance) + missing,
            identified=solutions.identified.all(axis=-1),
            ends=solutions.ends.all(axis=-1),
            strength=squares.first_stage_f(spare_rows) + missing,
            bias=bias + missing,
            mean_leverage=squares.mean_leverage + missing,
            concentration=concentration,
        )


def judge(
    estimator: Estimator,
    model: Model,
    leverage: Leverage,
    signs: Float[Array, " K"],
    solutions: Solution,
    variance: Array,
) -> Assessment:
    """Assess a signed sum of terms, given the solution of each and the sum's variance."""
    summary = estimator.summary

    def judge_term(solution: Solution, sign: Array) -> tuple[Array, Array]:
        regressor = sign * adjoint_regressor(summary, model, solution)
        return regressor, own_row_bias(summary, model.features, solution, regressor, leverage)

    regressors, biases = vmap(judge_term)(solutions, signs)
    squares = SumsOfSquares.of(summary, regressors.sum(axis=0), leverage)
    shape = concentration(estimator, model, leverage, solutions, regressors)
    return Assessment.of(
        signs, solutions, variance, squares, spare_rows(summary, leverage), biases.sum(), shape
    )


def assess(
    estimator: Estimator,
    model: Model,
    leverage: Leverage,
    batch: Quantity,
    discount: Array,
    horizon: Horizon | None,
    iterate: bool = False,
) -> Assessment:
    """Solve and judge a batch of quantities, of which there are too many to hold the scores."""
    linear = linearise(estimator, discount, horizon, model)
    linear = _iterating(linear, batch) if iterate else linear
    return jax.vmap(lambda one: judge(estimator, model, leverage, one.signs, *linear.variance(one)))(batch)


def _iterating(linear: Linearisation, batch: Quantity) -> Linearisation:
    terms = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), batch.policies)
    return linear.iterating(terms, len(batch.signs))


def influences(
    estimator: Estimator, batch: Quantity, discount: Array, horizon: Horizon | None
) -> tuple[Solution, Array, Array]:
    """Fit, and return each quantity's solutions, with the offset and slope of its `Influence`."""
    linear = linearise(estimator, discount, horizon)

    def of(quantity: Quantity) -> tuple[Solution, Array, Array]:
        solutions, influence = linear.influence(quantity)
        return solutions, influence.offset, influence.slope

    # In turn, since a batch of a few takes longer to trace and runs no faster.
    return lax.map(of, batch)


def read_influences(
    estimator: Estimator,
    model: Model,
    batch: Quantity,
    discount: Array,
    horizon: Horizon | None,
    read: Callable[[Influence], Any],
) -> Any:
    """Apply `read` to the influence function of each quantity in a batch."""
    linear = linearise(estimator, discount, horizon, model)
    return jax.vmap(lambda quantity: read(linear.influence(quantity)[1]))(batch)


def rows_dropped(estimator: Estimator) -> Array | None:
    """Count the rows that the method cannot use; None if it always uses all."""
    used = estimator.method.rows_used(estimator.summary, estimator.features)
    return None if used is None else estimator.summary.logged_rows.sum() - used.logged_rows.sum()
