"""What a summary remembers of the effects that were projected out of its rewards."""

from jax import Array

from ..numerics.records import record, static


@record
class Absorbed:
    """Arrays run over the cells.

    Attributes:
        reward: What the projection took from the mean reward.
        leverage: A row's part in its own effects other than the intercept, for each unit of its weight.
        exact: Whether the effects fit the cell's one row exactly, so that it says nothing of any slope.
        inflation: 1 / √(1 − h), where h is the leverage of the effects that do not lie within clusters. It
            undoes their shrinkage of the residuals.
        crossed_levels: The size of the matrix that the exact leverage of effects and instrument inverts.
    """

    reward: Array
    leverage: Array
    exact: Array
    inflation: Array
    crossed_levels: int = static()
