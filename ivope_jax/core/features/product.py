"""Features that are functions of the action times functions of the state."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from jax import Array
from jaxtyping import Float

from ..numerics.arithmetic import matmul
from ..numerics.backend import xp
from ..numerics.products import ProductRows
from ..numerics.records import record
from ..numerics.rows import Matrix
from ..summaries.summary import Summary
from .per_row import PerRow

# From these sizes on, iteration is faster than forming each policy's Â.
LEAST_WIDTH, LEAST_ROWS_PER_FEATURE, LEAST_POLICIES = 400, 32, 8


@record
class Product(PerRow):
    """φ(s, a) = g(a) ⊗ f(s), for each logged row.

    All policies share f at the next states. So a policy is only the (n, J) expected g there, which is zero
    after an ending. A start is given as its d expected features.

    Attributes:
        damping: For each function of the state, the rows that pull its coefficients towards zero.
        constant: The coefficients that give one.
    """

    rows: ProductRows
    following: Float[Array, "n m"]
    damping: Float[Array, " m"]
    constant: Float[Array, " d"]

    covering = True

    @property
    def policy_shape(self) -> tuple[int, ...]:
        return self.rows.left.shape

    @property
    def solve_entries(self) -> int:
        return max(self.rows.left.size, self.width**2)

    def penalty(self, summary: Summary) -> Array:
        return xp.concatenate([self.damping[:size] for size in self.rows.sizes]) / summary.num_rows

    def of_rows(self, take: Callable[[Any], Any]) -> Self:
        return replace(self, rows=take(self.rows), following=take(self.following))

    def steps(self, occupancy: Array) -> Array:
        return matmul(occupancy, self.constant)

    @property
    def iterates(self) -> bool:
        return LEAST_WIDTH <= self.width <= self.policy_shape[0] // LEAST_ROWS_PER_FEATURE

    def reference_policy(self, policies: Array, count: int) -> Array | None:
        return policies.mean(axis=0) if self.iterates and count >= LEAST_POLICIES else None

    def under(self, policy: Array) -> Matrix:  # type: ignore[override]
        return ProductRows(left=policy, right=self.following, sizes=self.rows.sizes)
