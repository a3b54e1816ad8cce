"""The uncertainty of one policy's value."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from . import theorem
from .bellman import solve
from .estimators import as_matrix, fit
from .influences import Influence, differentiate, variance
from .numerics import as_float, nan_unless, safe_sqrt
from .records import jit
from .summary import Summary
from .values import checked_policy, start_target, value


def _expand(
    summary: Summary,
    features: ArrayLike | None,
    policy: ArrayLike,
    discount: ArrayLike,
    start: ArrayLike,
    ridge: ArrayLike,
) -> tuple[theorem.Expansion, Array]:
    model = fit(summary, features, ridge=ridge)
    table = checked_policy(model, policy, None)
    solution = solve(model, table, start_target(model, table, start), as_float(discount), None)
    return theorem.expand(summary, as_matrix(features), model, solution), solution.usable


@jit("horizon", "method", "transitions")
def std_error(
    summary: Summary,
    features: ArrayLike | None,
    policy: ArrayLike,
    *,
    discount: ArrayLike,
    start: ArrayLike,
    horizon: int | None = None,
    ridge: ArrayLike = 0.0,
    method: str = "two_stage",
    transitions: str = "instrumented",
) -> Array:
    """Return the standard error of `value(fit(summary, features), policy)`, by Theorem 4.2.

    It equals the root of `covariance` of that statistic, and is much faster under `vmap` over policies.
    The arguments are those of `fit` and `value`. The start distribution counts as known.
    """
    if theorem.applies(summary, horizon, method, transitions):
        expansion, usable = _expand(summary, features, policy, discount, start, ridge)
        return nan_unless(usable, safe_sqrt(expansion.variance(summary)))

    def statistic(summary: Summary) -> Array:
        model = fit(summary, features, ridge=ridge, method=method, transitions=transitions)
        return value(model, policy, discount=discount, start=start, horizon=horizon)

    estimate, influence_of = differentiate(statistic, summary)
    return nan_unless(~jnp.isnan(estimate), safe_sqrt(variance(influence_of(jnp.ones(())))))


@jit()
def influence_parts(
    summary: Summary,
    features: ArrayLike | None,
    policy: ArrayLike,
    *,
    discount: ArrayLike,
    start: ArrayLike,
    ridge: ArrayLike = 0.0,
) -> tuple[Influence, Influence]:
    """Split the influence function of a two-stage value into the two terms of equation 28.

    Returns:
        f, which takes ρ as known, and the term that comes from estimating ρ. Only their sum gives a
        standard error.
    """
    if not theorem.applies(summary, None, "two_stage", "instrumented"):
        raise AssertionError(
            "Theorem 4.2 does not cover censored rows that were kept. Use influence instead."
        )
    expansion, usable = _expand(summary, features, policy, discount, start, ridge)
    terms = (expansion.slope, expansion.first_stage)
    slope, first_stage = jax.tree.map(lambda term: nan_unless(usable, term), terms)
    return replace(expansion, slope=slope, first_stage=first_stage).parts(summary)
