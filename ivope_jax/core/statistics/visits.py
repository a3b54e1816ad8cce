"""The weights on the logged next states that stand for a policy's own visits."""

from typing import Any

from jax import Array
from jaxtyping import Float

from ..model import Model
from ..values.bellman import solve
from ..values.horizon import Horizon


def later_visits(
    model: Model, policy: Any, start: Float[Array, " d"], discount: Array, horizon: Horizon | None = None
) -> Array:
    """Return the fitted discounted visits to each next state. Some may be negative."""
    plain = model.without_policy()
    return discount * plain.dynamics.arrivals(solve(plain, policy, start, discount, horizon).occupancy)
