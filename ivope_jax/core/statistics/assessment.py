"""Batches of estimates, with all that the checks on every evaluation need."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool

from ..methods.estimator import Estimator
from ..model import Model
from ..numerics.records import record
from ..summaries.finite import FiniteSummary
from ..uncertainty.evaluate import Estimate, estimate
from ..uncertainty.influence import Influence
from ..uncertainty.linearisation import Linearisation, linearise
from ..values.bellman import Solution
from ..values.horizon import Horizon
from ..values.quantity import Quantity
from . import strength
from .concentration import Outline, concentration
from .leverage import Leverage


@record
class Assessment:
    """An estimate, NaN if there is none, and the numbers by which to judge it.

    Attributes:
        identified: As in `Solution`, for all terms.
        ends: As in `Solution`, for all terms.
        strength: The first-stage F of the combination of features that this estimate rests on.
        bias: The many-instrument bias of the two-stage estimator, in the value's units.
        own_fit: The share of the variance that residuals hide, since rows help to fit themselves.
        outline: An `Outline` in a brief assessment, and otherwise None.
        concentration: A `Concentration`, or None in a brief assessment.
    """

    value: Array
    std_error: Array
    identified: Array
    ends: Array
    strength: Array
    bias: Array
    own_fit: Array
    outline: Any
    concentration: Any


def prepare(estimator: Estimator) -> tuple[Model, Leverage]:
    """Do the work that no policy enters into."""
    model = estimator.fit(estimator.summary)
    return model, Leverage.of(estimator.summary, model)


def assess(
    estimator: Estimator,
    model: Model,
    leverage: Leverage,
    batch: Quantity,
    discount: Array,
    horizon: Horizon | None,
    brief: bool = False,
    iterate: bool = False,
) -> Assessment:
    """Assess a batch of quantities."""
    summary, linear = estimator.summary, linearise(estimator, discount, horizon, model)
    linear = _iterating(linear, batch) if iterate else linear

    def judge_term(solution: Solution, sign: Array) -> tuple[Array, Array, Array]:
        adjoint = sign * model.precondition(solution.occupancy)
        bias = strength.own_row_bias(summary, model.features, solution, adjoint, leverage)
        return adjoint, model.features.at(summary, adjoint), bias

    def assess_one(quantity: Quantity) -> Assessment:
        found, solutions, spread = estimate(linear, quantity)
        adjoints, regressors, biases = jax.vmap(judge_term)(solutions, quantity.signs)
        regressor, missing = regressors.sum(axis=0), jnp.where(solutions.usable.all(), 0, jnp.nan)
        return Assessment(
            value=found.value,
            std_error=found.std_error,
            identified=solutions.identified.all(),
            ends=solutions.ends.all(),
            strength=strength.first_stage_f(summary, regressor, leverage, adjoint=adjoints.sum(axis=0))
            + missing,
            bias=biases.sum() + missing,
            own_fit=strength.own_fit(summary, regressor, leverage) + missing,
            outline=Outline.of(summary, spread, regressor) if brief else None,
            concentration=None if brief else concentration(estimator, model, leverage, solutions, regressors),
        )

    return jax.vmap(assess_one)(batch)


def _iterating(linear: Linearisation, batch: Quantity) -> Linearisation:
    terms = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), batch.policies)
    return linear.iterating(terms, len(batch.signs))


def estimate_each(
    estimator: Estimator,
    model: Model,
    batch: Quantity,
    discount: Array,
    horizon: Horizon | None,
    iterate: bool = False,
) -> Estimate:
    """Estimate a batch of quantities that no check will read."""
    linear = linearise(estimator, discount, horizon, model)
    linear = _iterating(linear, batch) if iterate else linear
    return jax.vmap(lambda quantity: estimate(linear, quantity)[0])(batch)


def values_and_scores(
    estimator: Estimator, batch: Quantity, discount: Array, horizon: Horizon | None = None
) -> tuple[Array, Array]:
    """Fit, and return each quantity with its `scores`. One program thus serves to compare two fits."""
    linear = linearise(estimator, discount, horizon)

    def of(quantity: Quantity) -> tuple[Array, Array]:
        solutions, found = linear.scores(quantity)
        return quantity.total(solutions.value), found

    return jax.vmap(of)(batch)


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


def identified_pairs(summary: FiniteSummary, model: Any) -> tuple[Bool[Array, "S A"], Bool[Array, "S A"]]:
    """Say for which (s, a) the logs determine the mean reward, and for which they lack the next state."""
    return model.features.identified(model.span), summary.unfollowed()
