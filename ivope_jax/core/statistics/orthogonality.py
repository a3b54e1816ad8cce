"""Whether the Bellman residual is uncorrelated with variables that the instrument's validity says it is.

With X = φ − γφπ(s') and ζ = φ̂ρ, fitting θ takes part of the noise out of Σ ve. So the sum that is compared
with its spread is Σ qe, for q = v − ζ(Xᵀζ)⁻¹Xᵀv.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from .. import equations
from ..features.contract import Features
from ..methods.two_stage import plain_fit
from ..summaries.summary import Summary
from ..values.bellman import solve


def residual_moments(
    summary: Summary, features: Features, policy: Any, variables: Float[Array, "m n"], discount: Array
) -> tuple[Float[Array, "m clusters"], Float[Array, " m"]]:
    """Return each cluster's Σ qe for each variable v, and the variance of Σ ve, by which to judge round-off.

    The summary has clusters, and a cell for each row.
    """
    model = plain_fit(summary, features)

    def residual(coefficients: Array, next_values: Array) -> Array:
        return summary.mean + summary.at_next(next_values) - features.at(summary, coefficients)

    def mean_product(coefficients: Array, variable: Array) -> Array:
        errors = residual(coefficients, discount * features.state_values(policy, coefficients))
        return (summary.count * variable * errors).sum() / summary.num_rows

    targets = -lax.map(
        lambda variable: jax.grad(mean_product)(jnp.zeros(features.width), variable), variables
    )
    solutions = jax.vmap(lambda target: solve(model, policy, target, discount, None))(targets)
    errors = summary.count * residual(solutions.coefficients[0], solutions.next_values[0])

    def moments(case: tuple[Array, Array]) -> tuple[Array, Array]:
        variable, occupancy = case
        fitted = equations.conditional_mean(summary, features.at(summary, model.precondition(occupancy)))
        return summary.by_cluster((variable - fitted) * errors), (
            summary.by_cluster(variable * errors) ** 2
        ).sum()

    return lax.map(moments, (variables, solutions.occupancy))
