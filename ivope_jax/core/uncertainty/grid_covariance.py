"""Covariances of two-stage estimates on a large grid, without visiting each cell for each pair of them.

Within a group the influence varies only through slope(z) × (r + V(s')). Of the covariance of two such terms,
one part needs the cells: Σ count × slope slope' × V V'. As slope(z) = adjointᵀφ̂ρ(z), that has only d × S
terms.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from .. import equations
from ..methods.estimator import Estimator
from ..model import Model
from ..numerics.arithmetic import divide, matmul, safe_sqrt
from ..summaries.grid import SMALL_GRID, Grid
from ..values.bellman import Solution
from ..values.quantity import Quantity
from . import theorem
from .by_level import IndependentRows


def grid_factor_length(estimator: Estimator, horizon: object) -> int | None:
    """Return the length of each quantity's factors, or None unless this route holds and is the faster."""
    grid = estimator.summary
    if not (isinstance(grid, Grid) and grid.has_next and grid.count.size > SMALL_GRID):
        return None
    length = (
        2 * grid.instrument.width * (grid.pairs_per_level + 1) + estimator.features.width * grid.num_states
    )
    return length if estimator.follows_theorem(horizon) else None


def covariance_factors(
    grid: Grid, model: Model, batch: Quantity, discount: Array, horizon: None
) -> tuple[Float[Array, "P m"], Float[Array, "P m"]]:
    """Return L and R for a batch of quantities, such that their covariance is the symmetric part of L Rᵀ."""
    explained = equations.conditional_features(grid, model.features).explained
    rows, count = IndependentRows.of(grid), grid.group_count
    arrivals = rows.arrivals
    root = safe_sqrt(count)

    def factors(solution: Solution, sign: Array) -> tuple[Array, Array]:
        expansion = theorem.expand(grid, model, solution)
        means = expansion.slope * (divide(grid.outcome_sums(solution.next_values), count) - expansion.fitted)
        means += expansion.first_stage
        between = root * (means - (count * means).sum() / grid.num_rows)

        # Values far from zero would cancel, so they are centred, and an ending is no longer worth zero.
        ending = -matmul(arrivals.sum(axis=0)[:-1], solution.next_values) / grid.num_rows
        values = jnp.append(solution.next_values + ending, ending)
        slope = expansion.slope.ravel()
        group_means = expansion.slope * root * matmul(rows.moves, values)[:, :, None]
        moment = grid.dynamics(explained * slope.reshape(*explained.shape[:2], 1)).matrix
        pairs = [
            (between, between),
            (slope * (rows.ssd + 2 * matmul(rows.deviations, values)), slope),
            (moment * values[None, :-1], jnp.outer(model.precondition(solution.occupancy), values[:-1])),
            (slope * ending * arrivals[:, -1], slope * ending),
            (-group_means, group_means),
        ]
        left, right = (jnp.concatenate([part.ravel() for part in side]) for side in zip(*pairs, strict=True))
        return sign * left / grid.num_rows, sign * right / grid.num_rows

    def of_quantity(quantity: Quantity) -> tuple[Array, Array]:
        left, right = jax.vmap(factors)(quantity.solve(model, discount, horizon), quantity.signs)
        return left.sum(axis=0), right.sum(axis=0)

    return jax.vmap(of_quantity)(batch)
