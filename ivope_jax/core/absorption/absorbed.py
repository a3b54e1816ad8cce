"""What a summary remembers of the effects that were projected out of its rewards."""

from typing import Any

from jax import Array

from ..numerics.records import record, static
from .dummies import Dummies


@record
class Absorbed:
    """Arrays run over the cells.

    Attributes:
        reward: What the projection took from the mean reward.
        leverage: A row's part in its own effects other than the intercept, for each unit of its weight.
        in_clusters: The finest of the factors that lie within clusters, if any.
        crossed_levels: The size of the matrix that the exact leverage of effects and instrument inverts.
    """

    reward: Array
    leverage: Array
    in_clusters: Dummies | None
    crossed_levels: int = static()

    def hidden(self, count: Array, row_weight: Any, fitted: Array) -> Array:
        """Return the variance that the effects take out of Σ fitted × noise, for noise of variance one."""
        if self.in_clusters is None:
            return (count * fitted**2 * row_weight * self.leverage).sum()
        others = self.leverage - self.in_clusters.leverage(count)
        return (count * (fitted**2 * row_weight * others + self.in_clusters.fitted(fitted, count) ** 2)).sum()
