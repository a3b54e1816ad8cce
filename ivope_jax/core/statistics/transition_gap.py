"""How far direct transitions move an estimate from instrumented ones. Confounded transitions show here."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from ..methods.direct import Direct
from ..methods.estimator import Estimator
from ..numerics.arithmetic import safe_sqrt
from ..summaries.summary import Summary
from ..uncertainty.influence import differentiate, variance
from ..values.horizon import Horizon
from ..values.quantity import Quantity


def transition_gap(
    estimator: Estimator, batch: Quantity, discount: Array, horizon: Horizon | None
) -> tuple[Array, Array]:
    """Return direct minus instrumented for a batch of quantities, and the standard error of that.

    Both sides estimate the reward alike, so that only the transitions differ.
    """
    method = estimator.method.for_transition_test()
    sides = [replace(estimator, method=side) for side in (Direct.of(method), method)]

    def one(quantity: Quantity) -> tuple[Array, Array]:
        def gap(summary: Summary) -> Array:
            direct, instrumented = (quantity.estimate(side.fit(summary), discount, horizon) for side in sides)
            return direct - instrumented

        difference, influence_of = differentiate(gap, estimator.summary)
        return difference, safe_sqrt(variance(influence_of(jnp.ones(())))) + 0 * difference

    return jax.vmap(one)(batch)
