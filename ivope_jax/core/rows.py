"""The per-row layout, for continuous states, actions and instruments.

Stage one is least squares on an instrument basis. Features, and the next features under a policy, are
matrices with one row for each logged row.
"""

from dataclasses import replace

import chex
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from .linalg import Span
from .matrices import Matrix, SparseRows, cross, quadratic_forms, squared, times, transposed_times
from .numerics import as_float, divide, einsum, matmul
from .records import jit, record
from .summarizing import checked_rows
from .summary import Summary


@record
class RowDynamics:
    """ν̂ as a sum of products K Ψᵀ diag(weight), since as a matrix it would be d × rows."""

    terms: tuple[tuple[Float[Array, "d Z"], Matrix, Array], ...]

    def transition(self, next_features: Matrix) -> Float[Array, "d d"]:
        return sum(
            (matmul(k, cross(basis, weight, next_features)) for k, basis, weight in self.terms), jnp.zeros(())
        )

    def expect(self, next_values: Array) -> Float[Array, " d"]:
        parts = (matmul(k, transposed_times(basis, weight * next_values)) for k, basis, weight in self.terms)
        return sum(parts, jnp.zeros(()))


@jit()
def _gram_and_inverse(basis: Matrix, count: Array) -> tuple[Float[Array, "Z Z"], Float[Array, "Z Z"]]:
    gram = cross(basis, count, basis)
    return gram, Span.of(gram[None], jnp.diagonal(gram)[None]).invert(gram[None])[0]


@record
class RowSummary(Summary):
    """Cells with a row of the instrument's basis each. Each is its own group and its own next state."""

    basis: Matrix

    def gram_inverse(self, count: Array) -> Float[Array, "Z Z"]:
        return _gram_and_inverse(self.basis, count)[1]

    def by_level(self, groups: Array) -> Array:
        return transposed_times(self.basis, groups)

    def at_levels(self, levels: Array) -> Array:
        return times(self.basis, levels)

    def regress(self, sums: Array, count: Array) -> Array:
        # Derivatives come from the normal equations, so that none passes through the Z × Z matrices.
        gram, inverse = _gram_and_inverse(*lax.stop_gradient((self.basis, count)))

        def normal_equations(coefficients: Array) -> Array:
            if coefficients.ndim == 1:
                return self.by_level(count * self.at_levels(coefficients))
            return matmul(cross(self.basis, count, self.basis), coefficients)

        def solve(_: object, right: Array) -> Array:
            rough = matmul(inverse, right)
            return rough + matmul(inverse, right - matmul(gram, rough))

        return lax.custom_linear_solve(normal_equations, sums, solve, symmetric=True)

    def leverage(self) -> Array:
        return quadratic_forms(self.basis, self.gram_inverse(self.count))

    def fitted_leverage(self, explained: Array, inverse: Array) -> Array:
        return quadratic_forms(self.basis, einsum("zj,jk,yk->zy", explained[0], inverse[0], explained[0]))

    def at_features(self, features: Matrix, coefficients: Array) -> Array:
        return times(features, coefficients)

    def at_next(self, next_values: Array) -> Array:
        return next_values

    def feature_sums(self, features: Matrix, count: Array) -> Array:
        return cross(self.basis, count, features)

    def feature_sizes(self, features: Matrix) -> Array:
        return transposed_times(squared(features), self.count) / self.num_rows

    def dynamics(self, weights: Array) -> RowDynamics:
        return RowDynamics(terms=((weights[0].T, self.basis, self.count),))

    def uninstrumented(self, features: Matrix) -> "RowSummary":
        return replace(self, basis=features)

    def check(self, features: Matrix | None) -> None:
        if features is None or len(features.shape) != 2 or features.shape[0] != len(self.count):
            raise AssertionError(f"A per-row summary needs features of shape ({len(self.count)}, d).")


@jit("num_clusters")
def summarize_rows(
    *,
    instrument: ArrayLike,
    reward: ArrayLike,
    weight: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
    num_clusters: int | None = None,
) -> Summary:
    """Summarise logs whose states, actions or instruments are continuous.

    The result goes to the same functions as a finite summary, with per-row arrays in place of the tables:
    `features` is φ(sᵢ, aᵢ), of shape (n, d); `policy` is the policy's expected features at s'ᵢ, of shape
    (n, d) and zero after an ending; and `start` is its expected features at the start, of shape (d,).

    Args:
        instrument: The basis ψ(zᵢ), of shape (n, Z), with a constant and any exogenous features among its
            columns. Redundant columns are harmless.
        reward: Shape (n,).
        weight: How many identical rows each stands for.
        cluster: Integer codes of groups of dependent rows.
        num_clusters: A bound on those codes; by default n.
    """
    basis = instrument if isinstance(instrument, SparseRows) else as_float(instrument)
    chex.assert_equal(len(basis.shape), 2)
    chex.assert_shape(reward, basis.shape[:1])
    cells = checked_rows((), (), reward, weight, cluster, num_clusters)
    return RowSummary(
        basis=basis if isinstance(basis, SparseRows) else _whiten(basis, cells["count"]), **cells
    )


def _whiten(basis: Float[Array, "n Z"], count: Array) -> Array:
    """Return orthonormal columns with the same span, which is all that stage one depends on.

    Their Gram matrix then loses no digits, and takes no nearly collinear column for a redundant one.
    """
    weighted = lax.stop_gradient(jnp.sqrt(count / count.sum())[:, None] * basis)
    scale = divide(1, jnp.linalg.norm(weighted, axis=0, keepdims=True))
    _, sizes, directions = jnp.linalg.svd(jnp.linalg.qr(weighted * scale, mode="r"), full_matrices=False)
    redundant = sizes <= jnp.finfo(sizes.dtype).eps ** 0.75 * sizes[0]
    return matmul(basis, scale.T * directions.T * jnp.where(redundant, 0, 1 / sizes)[None, :])
