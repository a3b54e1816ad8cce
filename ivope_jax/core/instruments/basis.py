"""An instrument given by any basis ψ(z), dense or sparse. Projections are least squares."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from jax import Array
from jaxtyping import Float

from ..numerics.arithmetic import divide, matmul
from ..numerics.backend import lax
from ..numerics.linalg import generalised_inverse
from ..numerics.matrices import cross, quadratic_forms
from ..numerics.records import record, traced_once
from ..numerics.rows import Matrix
from .contract import Gram, Instrument


@traced_once
def _gram_and_inverse(basis: Matrix, count: Array) -> Gram:
    gram = cross(basis, count, basis)
    return gram, generalised_inverse(gram)


def gram_inverse(basis: Matrix, count: Array) -> Float[Array, "Z Z"]:
    """Return a generalised inverse of Ψᵀ diag(count) Ψ."""
    return _gram_and_inverse(basis, count)[1]


@record
class Basis(Instrument):
    """Ψ as it is, with a row for each cell. Redundant columns are harmless."""

    rows: Matrix
    known_gram: Gram | None = None

    @property
    def width(self) -> int:
        return self.rows.shape[1]

    @property
    def matrix(self) -> Matrix:
        return self.rows

    def gram(self, count: Array) -> Gram:
        return self.known_gram or _gram_and_inverse(*lax.stop_gradient((self.rows, count)))

    def with_gram(self, gram: Gram | None) -> Self:
        return replace(self, known_gram=gram)

    def regress(self, sums: Array, count: Array) -> Array:
        # Derivatives come from the normal equations, so that none passes through the Z × Z matrices.
        gram, inverse = self.gram(count)

        def normal_equations(coefficients: Array) -> Array:
            if coefficients.ndim == 1:
                return self.sums(count * self.at(coefficients))
            return self.gram_times(count, coefficients)

        def solve(_: object, right: Array) -> Array:
            rough = matmul(inverse, right)
            return rough + matmul(inverse, right - matmul(gram, rough))

        return lax.custom_linear_solve(normal_equations, sums, solve, symmetric=True)

    def leverage(self, count: Array) -> Array:
        return quadratic_forms(self.rows, self.gram(count)[1])

    def local_mean(self, sums: Array, count: Array) -> Array:
        # Rows count by their squared entries in the hat matrix, which for dummies gives the level's mean.
        inverse = self.gram(count)[1]
        middle = matmul(inverse, matmul(self.cross(sums, self.rows), inverse))
        return divide(quadratic_forms(self.rows, middle), self.leverage(count))

    def merged(self, others: Sequence["Basis"], counts: Sequence[Array]) -> "Basis":
        """Return the instrument of its own rows followed by the others', given each one's counts."""
        raise AssertionError(
            "merge needs results of summarize_rows whose instruments have the same columns, and are all "
            "arrays or all by_rows. For summaries from to_core, join the tables and fit again."
        )
