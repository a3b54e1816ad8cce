"""Covariances of two-stage estimates on a large grid, without visiting each cell for each pair of them.

Within a group the influence varies only through slope(z) × (r + V(s')). Of the covariance of two such terms,
one part needs the cells: Σ count × slope slope' × V V'. As slope(z) = φ̂ρ(z)ᵀλ, that has only d × S terms.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from . import theorem
from .assessment import Estimator, Quantity
from .bellman import Solution
from .grid import Grid
from .model import Model
from .numerics import divide, matmul, safe_sqrt
from .records import jit
from .summary import pool
from .two_stage import stage_one


def factor_length(grid: Grid, num_features: int) -> int:
    return 2 * grid.num_levels * (grid.pairs_per_level + 1) + num_features * grid.num_states


@jit()
def covariance_factors(
    estimator: Estimator, model: Model, quantities: Quantity, discount: Array
) -> tuple[Float[Array, "P m"], Float[Array, "P m"]]:
    """Return L and R for a batch of quantities, such that their covariance is the symmetric part of L Rᵀ."""
    grid, features = estimator.summary, estimator.features
    assert isinstance(grid, Grid)
    explained, _ = stage_one(grid, features)
    count, total, ssd = pool((grid.count, grid.total, grid.ssd), grid.by_group, lambda groups: groups)
    level_ssd, arrivals = grid.by_level(ssd), grid.count.sum(axis=1)
    reward_deviations = (grid.total - grid.count * divide(total, count)).sum(axis=1)
    root = safe_sqrt(count)

    def factors(solution: Solution, sign: Array) -> tuple[Array, Array]:
        expansion = theorem.expand(grid, features, model, solution)
        mean = expansion.slope * (divide(expansion.outcome_sums, count) - expansion.fitted)
        mean += expansion.first_stage
        between = root * (mean - (count * mean).sum() / grid.num_rows)

        # Values far from zero would cancel, so they are centred, and an ending is no longer worth zero.
        ending = -matmul(arrivals.sum(axis=0)[:-1], solution.next_values) / grid.num_rows
        values = jnp.append(solution.next_values + ending, ending)
        slope = expansion.slope.ravel()
        group_means = expansion.slope * divide(grid.next_sums(solution.next_values) + count * ending, root)
        moment = grid.dynamics(explained * slope.reshape(*explained.shape[:2], 1))
        assert moment is not None
        pairs = [
            (between, between),
            (slope * (level_ssd + 2 * matmul(reward_deviations, values)), slope),
            (moment * values[None, :-1], jnp.outer(model.precondition(solution.occupancy), values[:-1])),
            (slope * ending * arrivals[:, -1], slope * ending),
            (-group_means, group_means),
        ]
        left, right = (jnp.concatenate([part.ravel() for part in side]) for side in zip(*pairs, strict=True))
        return sign * left / grid.num_rows, sign * right / grid.num_rows

    def of_quantity(quantity: Quantity) -> tuple[Array, Array]:
        left, right = jax.vmap(factors)(quantity.solve(model, discount, None), quantity.signs)
        return left.sum(axis=0), right.sum(axis=0)

    return jax.vmap(of_quantity)(quantities)
