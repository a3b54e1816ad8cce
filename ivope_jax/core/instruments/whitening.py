"""A user's basis in orthonormal columns with the same span, which is all that stage one depends on.

Their Gram matrix then loses no digits, and takes no nearly collinear column for a redundant one.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ..numerics import lapack
from ..numerics.arithmetic import divide, matmul, tolerance
from ..numerics.computed import ComputedRows, joined
from ..numerics.records import record
from ..numerics.rows import Matrix, Rows
from .basis import Basis


@record
class WhitenedArray(Basis):
    """The basis as it was given is `rows` × `undo`."""

    rows: Array
    undo: Float[Array, "Z given"]

    @staticmethod
    def of(basis: Float[Array, "n Z"], count: Array) -> "WhitenedArray":
        weighted = lax.stop_gradient(jnp.sqrt(count / count.sum())[:, None] * basis)
        scale = divide(1, jnp.linalg.norm(weighted, axis=0, keepdims=True))
        _, sizes, directions = lapack.svd(lapack.qr_triangle(weighted * scale))
        redundant = sizes <= jnp.finfo(sizes.dtype).eps ** 0.75 * sizes[0]
        rows = matmul(basis, scale.T * directions.T * jnp.where(redundant, 0, 1 / sizes)[None, :])
        return WhitenedArray(rows=rows, undo=sizes[:, None] * directions / scale)

    def merged(self, others: Sequence[Basis], counts: Sequence[Array]) -> Basis:
        parts = [part for part in (self, *others) if isinstance(part, WhitenedArray)]
        if len(parts) <= len(others) or len({part.undo.shape[1] for part in parts}) > 1:
            return super().merged(others, counts)
        # A chunk of padding alone has no whitening, and its rows count for nothing.
        given = [
            jnp.where(count.sum() == 0, 0, matmul(part.rows, part.undo))
            for part, count in zip(parts, counts, strict=True)
        ]
        return WhitenedArray.of(jnp.concatenate(given), jnp.concatenate(counts))


@record
class _Combined(Rows):
    """X W. A product with a vector applies W to the vector, and so costs no more than one with X."""

    given: ComputedRows
    weights: Float[Array, "Z Z"]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.given.shape

    def block(self, rows: Array) -> Array:
        return matmul(self.given.block(rows), self.weights)

    def times(self, vector: Array) -> Array:
        return self.given.times(matmul(self.weights, vector))

    def transposed_times(self, vector: Array) -> Array:
        return matmul(self.given.transposed_times(vector), self.weights)


@record
class WhitenedFunction(Basis):
    """A computed basis, which keeps the `count` under which its columns are orthonormal or else zero."""

    rows: _Combined
    count: Array

    @staticmethod
    def of(basis: ComputedRows, count: Array) -> "WhitenedFunction":
        """Whiten by the Gram matrix, and if that has lost half its digits, by that of the result too.

        This is as accurate as a QR decomposition in chunks, at a fraction of the cost.
        """
        fixed, count = lax.stop_gradient((basis, count))
        share = count / count.sum()
        gram = fixed.cross(share, fixed)
        scale = divide(1, jnp.sqrt(jnp.diagonal(gram)))
        sizes, directions = lapack.eigh(scale[:, None] * gram * scale[None, :])
        # No direction is dropped yet: the second pass can tell a small one from round-off.
        floor = 16 * tolerance(1) * sizes[-1]
        rough = scale[:, None] * directions * lax.rsqrt(jnp.maximum(sizes, floor))[None, :]

        def refined() -> Array:
            once = _Combined(given=fixed, weights=rough)
            sizes, directions = lapack.eigh(once.cross(share, once))
            # Products with a direction below √ε of the largest would keep under half their digits.
            return matmul(rough, directions * jnp.where(sizes < 1 / 16, 0, lax.rsqrt(sizes))[None, :])

        weights = lax.cond(sizes[0] > tolerance(0.5) * sizes[-1], lambda: rough, refined)
        return WhitenedFunction(rows=_Combined(given=basis, weights=weights), count=count)

    def cross(self, weight: Array, other: Matrix) -> Array:
        return matmul(self.rows.weights.T, self.rows.given.cross(weight, other))

    def gram(self, count: Array) -> tuple[Array, Array]:
        # Every batch of policies regresses with the same counts. Only a replicate or a subset has others.
        def known() -> tuple[Array, Array]:
            kept = jnp.diag((self.rows.weights != 0).any(axis=0).astype(count.dtype))
            return kept * count.sum(), kept / count.sum()

        count = lax.stop_gradient(count)
        return lax.cond((count == self.count).all(), known, lambda: Basis.gram(self, count))

    def merged(self, others: Sequence[Basis], counts: Sequence[Array]) -> Basis:
        parts = [part.rows.given for part in (self, *others) if isinstance(part, WhitenedFunction)]
        if len(parts) <= len(others):
            return super().merged(others, counts)
        basis, same = joined(parts)
        return WhitenedFunction.of(basis, jnp.concatenate(counts) * jnp.where(same, 1, jnp.nan))


def whitened(basis: Matrix, count: Array) -> Basis:
    """Return the instrument for a basis. One with a structure of its own keeps it, and is used as given."""
    if isinstance(basis, ComputedRows):
        return WhitenedFunction.of(basis, count)
    return Basis(rows=basis) if isinstance(basis, Rows) else WhitenedArray.of(basis, count)
