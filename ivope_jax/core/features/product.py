"""Features that are functions of the action times functions of the state."""

from jax import Array
from jaxtyping import Float

from ..numerics.backend import xp
from ..numerics.products import ProductRows
from ..numerics.records import record, static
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
        undamped: The leading functions of the state that are not bumps of height one.
    """

    rows: ProductRows
    following: Float[Array, "n m"]
    undamped: int = static()

    covering = True

    @property
    def policy_shape(self) -> tuple[int, ...]:
        return self.rows.left.shape

    @property
    def solve_entries(self) -> int:
        return max(self.rows.left.size, self.width**2)

    def penalty(self, summary: Summary) -> Array:
        """One row's worth for each bump."""
        return (
            xp.concatenate([xp.arange(size) >= self.undamped for size in self.rows.sizes]) / summary.num_rows
        )

    @property
    def iterates(self) -> bool:
        return LEAST_WIDTH <= self.width <= self.policy_shape[0] // LEAST_ROWS_PER_FEATURE

    def reference_policy(self, policies: Array, count: int) -> Array | None:
        return policies.mean(axis=0) if self.iterates and count >= LEAST_POLICIES else None

    def under(self, policy: Array) -> Matrix:  # type: ignore[override]
        return ProductRows(left=policy, right=self.following, sizes=self.rows.sizes)
