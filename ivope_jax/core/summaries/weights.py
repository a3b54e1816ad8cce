"""Sampling weights w, as one more set of moments in each cell.

Estimates need only Σw and Σwr, which take the place of a cell's count and total. Their variances need the
same moments under w². Those are held relative to the first set, so that counting a cell several times, or
taking a constant from its rewards, leaves them as they are.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ..numerics.arithmetic import divide
from ..numerics.records import record

# The count, total and ssd of some cells.
Moments = tuple[Array, Array, Array]


@record
class Weights:
    """Arrays run over the cells. The weights are scaled to add up to Kish's effective number of rows.

    Attributes:
        typical: Σw² / Σw, which is the weight itself if all the cell's rows have the same.
        shift: The mean reward under w², less that under w.
        spread: The rewards' squared deviations under w², over Σw.
        unit: What a weight of one was before that scaling, so that summaries can still be merged.
        rows: The number of logged rows over Σw, where that is known. Only reports read it.
    """

    typical: Array
    shift: Array
    spread: Array
    unit: Array
    rows: Array | None = None

    def squared(self, count: Array, total: Array) -> Moments:
        """Return the moments under w², given those under w."""
        return self.typical * count, self.typical * (total + count * self.shift), self.spread * count


def weighted_moments(plain: Moments, squared: Moments, unit: Any) -> dict[str, Any]:
    """Return the fields of a weighted summary, given the moments under w and w² for w in some unit."""
    (count, total, ssd), (count2, total2, ssd2) = plain, squared
    scale = lax.stop_gradient(divide(count.sum(), count2.sum()))
    weights = Weights(
        typical=jnp.where(count2 == 0, 1, scale * divide(count2, count)),
        shift=jnp.where(count2 == 0, 0, divide(total2, count2) - divide(total, count)),
        spread=scale * divide(ssd2, count),
        unit=divide(unit, scale) * (scale != 0),
    )
    return {"count": scale * count, "total": scale * total, "ssd": scale * ssd, "weights": weights}


def in_unit(weight: Array) -> tuple[Array, Array]:
    """Return the weights over their greatest, so that no square overflows, and that greatest."""
    unit = lax.stop_gradient(jnp.abs(weight).max())
    return divide(weight, unit), unit
