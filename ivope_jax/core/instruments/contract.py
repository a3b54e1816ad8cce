"""What the estimators may ask of an instrument."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

from jax import Array
from jaxtyping import Float

from ..numerics.arithmetic import einsum, matmul
from ..numerics.matrices import cross, one_hot_rows, quadratic_forms, times, transposed_times
from ..numerics.records import record
from ..numerics.rows import Matrix

# Ψᵀ diag(count) Ψ, and a generalised inverse of it.
Gram = tuple[Float[Array, "Z Z"], Float[Array, "Z Z"]]


@record
class Instrument(ABC):
    """The matrix Ψ, with a row ψ(z) for each group of a summary and Z columns.

    The concrete methods work for any Ψ. An instrument overrides those that it can do faster.
    """

    # Whether each row is in exactly one column, so that ΨᵀΨ is diagonal. Some statistics then have closed
    # forms.
    disjoint: ClassVar[bool] = False
    # Whether ΨᵀΨ may be formed, and describes the instrument alone.
    has_gram: ClassVar[bool] = True

    @property
    @abstractmethod
    def width(self) -> int:
        """Z."""

    @property
    @abstractmethod
    def matrix(self) -> Matrix:
        """Ψ itself."""

    @property
    def num_strata(self) -> int:
        """S if the columns come in equal runs that each lie within one state, and otherwise 1."""
        return 1

    @property
    def nearest_levels(self) -> "Instrument | None":
        """Levels such that it pairs a row mostly with the others of its level, if there are any."""
        return None

    @abstractmethod
    def regress(self, sums: Float[Array, "Z ..."], count: Array) -> Float[Array, "Z ..."]:
        """Return (Ψᵀ diag(count) Ψ)⁻¹ sums: least-squares coefficients, given the sums Ψᵀ diag(count) x."""

    @abstractmethod
    def leverage(self, count: Array) -> Array:
        """Return ψᵀ(Ψᵀ diag(count) Ψ)⁻¹ψ for each group: a row's weight in its own fitted value."""

    @abstractmethod
    def local_mean(self, sums: Array, count: Array) -> Array:
        """Return a variable's mean in each group's level, given its sums by group, or a basis's analogue."""

    def gram(self, count: Array) -> Gram | None:
        """Return what regressions under these counts share, if that is costly."""
        return None

    def with_gram(self, gram: Gram | None) -> Self:
        """Return the instrument that takes this for its `gram`, whatever the counts. None undoes that."""
        return self

    def sums(self, groups: Array) -> Float[Array, " Z"]:
        """Return Ψᵀx."""
        return transposed_times(self.matrix, groups)

    def at(self, coefficients: Float[Array, " Z"]) -> Array:
        """Return Ψβ."""
        return times(self.matrix, coefficients)

    def cross(self, weight: Array, other: Matrix) -> Array:
        """Return Ψᵀ diag(weight) other."""
        return cross(self.matrix, weight, other)

    def gram_times(self, weight: Array, coefficients: Float[Array, "Z k"]) -> Float[Array, "Z k"]:
        """Return Ψᵀ diag(weight) Ψ coefficients."""
        return matmul(self.cross(weight, self.matrix), coefficients)

    def fitted_forms(self, explained: Float[Array, "B L k"], middle: Float[Array, "B k k"]) -> Array:
        """Return φ̂ρᵀ middle φ̂ρ for each group."""
        return quadratic_forms(self.matrix, einsum("zj,jk,yk->zy", explained[0], middle[0], explained[0]))

    def tabulate(self, weight: Array, codes: Array, size: int) -> Float[Array, "Z size"]:
        """Return Ψᵀ diag(weight) onehot(codes)."""
        return self.cross(weight, one_hot_rows(codes, size))

    def table_sums(self, weight: Array, table: Float[Array, "size k"], codes: Array) -> Float[Array, "Z k"]:
        """Return Ψᵀ diag(weight) table[codes]."""
        return matmul(self.tabulate(weight, codes, len(table)), table)

    def sums_by_code(
        self, coefficients: Float[Array, "B L k"], weight: Array, codes: Array, size: int
    ) -> Float[Array, "B k size"]:
        """Return (Ψ coefficients)ᵀ diag(weight) onehot(codes), block by block."""
        table = self.tabulate(weight, codes, size).reshape(*coefficients.shape[:2], size)
        return matmul(coefficients.mT, table)

    def by_value(self, groups: Array) -> Array:
        """Add up the groups that share a value of z. With a basis, every row may have a value of its own."""
        return groups
