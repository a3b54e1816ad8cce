"""Instruments beside absorbed effects: a projected basis, and one with thousands of levels."""

from dataclasses import replace

from jax import Array
from jaxtyping import Float

from ..instruments.basis import Basis
from ..instruments.contract import Instrument
from ..instruments.levels import Levels
from ..numerics.arithmetic import matmul
from ..numerics.backend import lax, xp
from ..numerics.devices import widened
from ..numerics.matrices import SparseRows
from ..numerics.records import record
from ..numerics.rows import Matrix
from .dummies import Dummies


@record
class WithinBasis(Basis):
    """The intercept, then what the effects leave unexplained of each other column."""

    rows: Array

    def with_intercept(self, intercept: Array, more_leverage: Array) -> Instrument:
        return WithinBasis(rows=xp.column_stack([intercept, self.rows[:, 1:]]))


@record
class ManyLevels(Instrument):
    """Ψ = [dummies, basis]. The dummies hold the effects too, which explain nothing of a projected variable.

    Attributes:
        basis: The instrument's other columns, less what the dummies explain of them under the logged counts.
        finest: The factor of the instrument proper that has the most levels.
        beyond_effects: The leverage that the dummies add to `Absorbed.leverage`, under the logged counts.
    """

    has_gram = False

    dummies: Dummies
    basis: Basis
    finest: Levels
    beyond_effects: Array

    @property
    def width(self) -> int:
        return self.dummies.width + self.basis.width

    @property
    def matrix(self) -> Matrix:
        sparse, dense = self.dummies.matrix, xp.asarray(self.basis.rows)
        columns = xp.broadcast_to(xp.arange(sparse.width, self.width)[None, :], dense.shape)
        columns, entries = xp.hstack([sparse.columns, columns]), xp.hstack([sparse.entries, dense])
        return SparseRows(columns=columns, entries=entries, width=self.width)

    @property
    def nearest_levels(self) -> Levels:
        return self.finest

    def with_intercept(self, intercept: Array, more_leverage: Array) -> Instrument:
        """Any intercept lies among the dummies, and only its leverage counts apart from the effects'."""
        return replace(self, beyond_effects=self.beyond_effects + more_leverage)

    def sums(self, groups: Array) -> Array:
        return xp.concatenate([self.dummies.sums(groups), self.basis.sums(groups)])

    def at(self, coefficients: Array) -> Array:
        of_dummies, of_basis = xp.split(coefficients, [self.dummies.width])
        return self.dummies.at(of_dummies) + self.basis.at(of_basis)

    def regress(self, sums: Array, count: Array) -> Array:
        if sums.ndim > 1:
            return lax.map(lambda column: self.regress(column, count), sums.T, batch_size=widened(1)).T
        fixed = lax.stop_gradient(count)

        def solve(_: object, right: Array) -> Array:
            of_dummies, of_basis = xp.split(right, [self.dummies.width])
            return xp.append(self.dummies.regress(of_dummies, fixed), self.basis.regress(of_basis, fixed))

        return lax.custom_linear_solve(lambda x: self.sums(count * self.at(x)), sums, solve, symmetric=True)

    def leverage(self, count: Array) -> Array:
        return self.beyond_effects + self.basis.leverage(count)

    def local_mean(self, sums: Array, count: Array) -> Array:
        return self.finest.local_mean(sums, count)

    def fitted_forms(self, explained: Float[Array, "1 Z k"], middle: Float[Array, "1 k k"]) -> Array:
        fitted = lax.map(self.at, explained[0].T)
        return (matmul(middle[0], fitted) * fitted).sum(axis=0)
