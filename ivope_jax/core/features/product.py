"""Features that are functions of the action times functions of the state."""

from jax import Array
from jaxtyping import Float

from ..numerics.matrices import Matrix
from ..numerics.products import ProductRows
from ..numerics.records import record
from .per_row import PerRow


@record
class Product(PerRow):
    """φ(s, a) = g(a) ⊗ f(s), for each logged row.

    All policies share f at the next states. So a policy is only the (n, J) expected g there, which is zero
    after an ending. A start is given as its d expected features.
    """

    rows: ProductRows
    following: Float[Array, "n m"]

    @property
    def policy_shape(self) -> tuple[int, ...]:
        return self.rows.left.shape

    @property
    def solve_entries(self) -> int:
        return max(self.rows.left.size, self.width**2)

    def under(self, policy: Array) -> Matrix:  # type: ignore[override]
        return ProductRows(left=policy, right=self.following, sizes=self.rows.sizes)
