"""The uncertainty of one policy's value."""

from dataclasses import replace

import jax
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from ..features.contract import Features
from ..methods.estimator import Estimator, choose_method
from ..methods.two_stage import TWO_STAGE
from ..numerics.arithmetic import as_float, nan_unless
from ..numerics.records import jit
from ..summaries.summary import Summary
from ..values.horizon import Horizon
from ..values.quantity import Quantity
from . import theorem
from .evaluate import estimate
from .influence import Influence, centred
from .linearisation import for_variances


@jit("horizon", "method", "transitions")
def std_error(
    summary: Summary,
    features: ArrayLike | Features | None,
    policy: ArrayLike | Partial,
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
    estimator = Estimator.of(summary, features, ridge, choose_method(method, transitions))
    quantity = Quantity.value_of(estimator.features, policy, start, Horizon.exact(horizon))
    return estimate(for_variances(estimator, as_float(discount), Horizon.exact(horizon)), quantity).std_error


@jit()
def influence_parts(
    summary: Summary,
    features: ArrayLike | Features | None,
    policy: ArrayLike | Partial,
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
    estimator = Estimator.of(summary, features, ridge, TWO_STAGE)
    if not estimator.follows_theorem(None):
        raise AssertionError(
            "Theorem 4.2 does not cover censored rows that were kept. Use influence instead."
        )
    model = estimator.fit(summary := estimator.summary)
    terms = Quantity.value_of(model.features, policy, start, None).solve(model, as_float(discount), None)
    expansion = theorem.expand(summary, model, jax.tree.map(lambda leaf: leaf[0], terms))
    slope, first_stage = (
        nan_unless(terms.usable[0], term) for term in (expansion.slope, expansion.first_stage)
    )
    f = replace(expansion, slope=slope).f(summary)
    return centred(summary, f, slope), centred(summary, first_stage, 0 * slope)
