"""Features that finitely many pairs (s, a) share, given as a table."""

from collections.abc import Callable
from typing import Any

from jax import Array
from jaxtyping import Float

from ..numerics import lapack
from ..numerics.arithmetic import block_product, divide, einsum, matmul
from ..numerics.backend import lax, vmap, xp
from ..numerics.linalg import Span
from ..numerics.matrices import cross
from ..numerics.records import record
from ..summaries.finite import CellList, FiniteSummary
from .contract import FiniteFeatures


@record
class FeatureTable(FiniteFeatures):
    table: Float[Array, "S A d"]

    @property
    def array(self) -> Array:
        return self.table

    @property
    def width(self) -> int:
        return self.table.shape[-1]

    @property
    def policy_shape(self) -> tuple[int, ...]:
        return self.table.shape[:2]

    @property
    def _by_pair(self) -> Float[Array, "pairs d"]:
        return self.table.reshape(-1, self.width)

    def _by_action(self, function: Callable[[Array, Array], Any], count: Float[Array, "S A"]) -> Any:
        """Stack `function(count[:, a], φ[:, a])` over the actions, never copying all the features."""
        count, table = xp.asarray(count), xp.asarray(self.table)
        return lax.map(lambda action: function(count[:, action], table[:, action]), xp.arange(count.shape[1]))

    def under(self, policy: Array) -> Array:
        return einsum("sa,sad->sd", policy, self.table)

    def action_values(self, coefficients: Array) -> Array:
        return matmul(self.table, coefficients)

    def matrix(self, summary: CellList) -> Array:
        return self._by_pair[summary.pair]

    def sums(self, summary: FiniteSummary, count: Array) -> Array:
        return summary.table_sums(count, self._by_pair)

    def mean_squares(self, summary: FiniteSummary) -> Array:
        logged, largest = self._by_action(
            lambda rows, phi: (matmul(rows, phi**2), (phi**2).max(axis=0)),
            summary.by_pair(summary.group_count),
        )
        # A feature that no row shows is sized as if one row had shown it at its largest.
        return xp.where(logged.sum(axis=0) == 0, largest.max(axis=0), logged.sum(axis=0)) / summary.num_rows

    def second_moment(self, summary: FiniteSummary) -> Array:
        shares = summary.by_pair(summary.group_count) / summary.num_rows
        return self._by_action(lambda share, phi: cross(phi, share, phi), shares).sum(axis=0)[None]

    def weighted_by(self, weights: Array) -> Array:
        return block_product(weights, self._by_pair)

    def state_transitions(self, policy: Array, dynamics: Array) -> Array:
        return matmul(self.under(policy), dynamics)

    def in_blocks(self, summary: FiniteSummary) -> Array:
        return self.table

    def action_contrasts(self) -> Array:
        scaled = divide(self.table, xp.abs(self.table).max(axis=(0, 1), keepdims=True))
        with_constant = xp.pad(scaled, ((0, 0), (0, 0), (1, 0)), constant_values=1)
        basis, lengths, _ = lapack.svd(with_constant)
        return basis * (lengths > 1e-10 * lengths[:, :1])[:, None, :]

    def identified(self, span: Span) -> Array:
        return vmap(span.contains_each)(self.table.swapaxes(0, 1)).T

    def norms(self, inverse: Array) -> Array:
        return (matmul(self.table, inverse) * self.table).sum(axis=-1)
