"""The projection that absorbs fixed effects, all but the one combination of them that a value needs.

By Frisch, Waugh and Lovell, estimates and their influence functions stay the same if what the dummies D
explain is taken out of the reward, the features and the instrument. But a value also holds cᵀα, the mean of
the effects at its start. That is a weighted sum over the rows, with weights u = D(DᵀWD)⁺c. So u alone is left
in: the intercept becomes a multiple of it, and the intercept's coefficient stands for cᵀα.
"""

from dataclasses import replace

from jax import Array
from jaxtyping import Float

from ..numerics.arithmetic import matmul, tolerance
from ..numerics.backend import lax, xp
from ..numerics.devices import widened
from ..numerics.records import record
from .dummies import Dummies


@record
class Absorption:
    """Arrays run over the cells.

    Attributes:
        count: W, as logged.
        start_weight: u, which is 1 / ΣW for a start at the logged rows.
    """

    dummies: Dummies
    count: Array
    start_weight: Array

    @property
    def intercept(self) -> Array:
        """What is left of a column of ones."""
        return self.start_weight / matmul(self.count, self.start_weight**2)

    def starting_at(self, shares: Float[Array, " levels"]) -> "Absorption":
        """Return the projection for a start with these shares c. It is NaN unless cᵀα is identified."""
        weight = self.dummies.at(self.dummies.regress(shares, self.count))
        missed = xp.abs(self.dummies.sums(self.count * weight) - shares).sum()
        return replace(self, start_weight=xp.where(missed <= tolerance(0.5), weight, xp.nan))

    def at_start(self, values: Float[Array, "n ..."]) -> Array:
        """Return the mean at the start of the effects that fit some variables."""
        return matmul(self.count * self.start_weight, values)

    def within(self, values: Float[Array, " n"]) -> Float[Array, " n"]:
        """Return what the effects leave unexplained of a variable, or zero if that is only round-off."""
        centred = values - matmul(self.count, values) / self.count.sum()
        rest = centred - self.dummies.fitted(centred, self.count)
        left, varied, whole = (matmul(self.count, x**2) for x in (rest, centred, values))
        return xp.where(left <= tolerance(1.25) * varied + 4 * tolerance(2) * whole, 0, rest)

    def of(self, values: Float[Array, " n"]) -> Float[Array, " n"]:
        """Project a variable."""
        return values - self.dummies.fitted(values, self.count) + self.intercept * self.at_start(values)

    def of_columns(self, matrix: Float[Array, "n k"]) -> Float[Array, "n k"]:
        return lax.map(self.of, matrix.T, batch_size=widened(1)).T

    def moved_to(self, other: "Absorption", projected: Array, logged: Array) -> Array:
        """Turn its projection of some variables into that for another start."""
        old, new = (xp.tensordot(x.intercept, x.at_start(logged), 0) for x in (self, other))
        return projected - old + new

    @property
    def leverage(self) -> Array:
        """A row's part in its own fit on the `intercept`, for each unit of its weight."""
        return self.intercept * self.start_weight
