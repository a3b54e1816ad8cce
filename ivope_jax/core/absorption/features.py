"""Per-row features beside fixed effects that every step of an episode shares."""

from dataclasses import replace
from typing import Any

from jax import Array
from jaxtyping import Float

from ..features.per_row import PerRow
from ..numerics.arithmetic import divide, matmul
from ..numerics.backend import xp
from ..numerics.matrices import column_squares, times
from ..numerics.records import record
from ..summaries.summary import Summary
from .absorbed import Absorbed
from .projection import Absorption


@record
class AbsorbedFeatures(PerRow):
    """Its `rows` are projected. Policies and starts come as they are, with an intercept for the effects.

    Attributes:
        logged: The features before the projection.
    """

    inexact = True

    rows: Float[Array, "n d"]
    logged: Float[Array, "n d"]
    absorption: Absorption

    def under(self, policy: Any) -> Array:
        return self.absorption.of_columns(policy)

    def state_values(self, policy: Any, coefficients: Array) -> Array:
        return self.absorption.of(matmul(policy, coefficients))

    def next_features(self, policy: Any, weights: Array) -> Array:
        count = self.absorption.count  # Under which the projection is symmetric.
        return matmul(count * self.absorption.of(divide(weights, count)), policy)

    def mean_squares(self, summary: Summary) -> Array:
        # The projected intercept is never round-off, however little the start's levels weigh.
        sizes = (column_squares(x, summary.count) for x in (self.rows[:, :1], self.logged[:, 1:]))
        return xp.concatenate(list(sizes)) / summary.num_rows

    def row_by_row(self) -> PerRow:
        return PerRow(rows=self.rows)

    def net_rewards(self, summary: Summary, coefficients: Array) -> tuple[Array, Absorbed]:
        assert summary.absorbed is not None
        taken = matmul(self.logged, coefficients) - times(self.rows, coefficients)
        return super().net_rewards(summary, coefficients)[0], replace(
            summary.absorbed, reward=summary.absorbed.reward - taken
        )
