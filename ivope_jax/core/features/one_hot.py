"""One feature for each (s, a): the tabular case. Φ is never formed."""

from jax import Array

from ..numerics.arithmetic import block_diagonal, einsum
from ..numerics.backend import vmap, xp
from ..numerics.linalg import Span
from ..numerics.matrices import one_hot_rows
from ..numerics.records import record, static
from ..numerics.rows import Matrix
from ..summaries.finite import CellList, FiniteSummary
from ..summaries.summary import Summary
from .contract import FiniteFeatures


@record
class OneHot(FiniteFeatures):
    """If the state is part of the instrument, Σ̂ has a block of A features for each state."""

    tabular = True

    num_states: int = static()
    num_actions: int = static()

    @property
    def array(self) -> None:
        return None

    @property
    def width(self) -> int:
        return self.num_states * self.num_actions

    @property
    def policy_shape(self) -> tuple[int, ...]:
        return self.num_states, self.num_actions

    def num_blocks(self, summary: Summary) -> int:
        return summary.instrument.num_strata

    def under(self, policy: Array) -> Array:
        return block_diagonal(policy[:, None, :])

    def state_values(self, policy: Array, coefficients: Array) -> Array:
        return (policy * self.action_values(coefficients)).sum(axis=1)

    def action_values(self, coefficients: Array) -> Array:
        return coefficients.reshape(*self.policy_shape, *coefficients.shape[1:])

    def matrix(self, summary: CellList) -> Matrix:
        return one_hot_rows(summary.pair, self.width)

    def sums(self, summary: FiniteSummary, count: Array) -> Array:
        return summary.by_level_and_pair(count)

    def mean_squares(self, summary: FiniteSummary) -> Array:
        count = summary.by_pair(summary.group_count)
        # A pair that no row shows is sized as if one row had shown it.
        return xp.where(count == 0, 1, count).ravel() / summary.num_rows

    def second_moment(self, summary: FiniteSummary) -> Array:
        shares = summary.by_pair(summary.group_count).reshape(self.num_blocks(summary), -1) / summary.num_rows
        return shares[:, :, None] * xp.eye(shares.shape[1])[None]

    def weighted_by(self, weights: Array) -> Array:
        return weights

    def state_transitions(self, policy: Array, dynamics: Array) -> Array:
        return einsum("sa,sat->st", policy, dynamics.reshape(*self.policy_shape, -1))

    def in_blocks(self, summary: FiniteSummary) -> Array:
        size = summary.pairs_per_level
        return xp.tile(xp.eye(size), (self.width // size, 1)).reshape(*self.policy_shape, size)

    def action_contrasts(self) -> Array:
        return xp.tile(xp.eye(self.num_actions)[None], (self.num_states, 1, 1))

    def identified(self, span: Span) -> Array:
        return vmap(span.contains_pieces)(self.action_contrasts().swapaxes(0, 1)).T

    def norms(self, inverse: Array) -> Array:
        return xp.diagonal(inverse, axis1=1, axis2=2).reshape(self.policy_shape)
