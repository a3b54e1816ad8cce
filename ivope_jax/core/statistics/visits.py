"""The weights on the logged next states that stand for a policy's own visits."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ..model import Model
from ..numerics.arithmetic import matmul
from ..values.bellman import solve
from ..values.horizon import Horizon


def arrival_weights(model: Model, occupancy: Float[Array, " d"]) -> Array:
    """Return ν̂ᵀ occupancy. In per-row logs that is each cell's share of the rows times φ̂ρᵀΣ̂⁻¹ occupancy."""
    nothing = jnp.zeros(model.features.policy_shape[0])
    return jax.grad(lambda values: matmul(occupancy, model.dynamics.expect(values)))(nothing)


def later_visits(
    model: Model, policy: Any, start: Float[Array, " d"], discount: Array, horizon: Horizon | None = None
) -> Array:
    """Return the fitted discounted visits to each next state. Some may be negative."""
    plain = model.without_policy()
    return discount * arrival_weights(plain, solve(plain, policy, start, discount, horizon).occupancy)
