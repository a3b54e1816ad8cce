"""How far direct transitions move an estimate from instrumented ones. Confounded transitions show here."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from .assessment import Estimator, Quantity
from .influences import differentiate, variance
from .numerics import safe_sqrt
from .records import jit
from .summary import Summary


@jit("horizon")
def transition_gap(
    estimator: Estimator, quantities: Quantity, discount: Array, horizon: int | None
) -> tuple[Array, Array]:
    """Return direct minus instrumented for a batch of quantities, and the standard error of that."""
    direct, instrumented = (replace(estimator, transitions=kind) for kind in ("direct", "instrumented"))

    def one(quantity: Quantity) -> tuple[Array, Array]:
        def gap(summary: Summary) -> Array:
            first, second = (
                quantity.estimate(e.fit(summary), discount, horizon) for e in (direct, instrumented)
            )
            return first - second

        difference, influence_of = differentiate(gap, estimator.summary)
        return difference, safe_sqrt(variance(influence_of(jnp.ones(())))) + 0 * difference

    return jax.vmap(one)(quantities)
