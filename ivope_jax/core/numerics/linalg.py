"""Linear algebra that tests rank, since solvers return plausible numbers for singular systems."""

from collections.abc import Callable
from dataclasses import replace

from jax import Array
from jaxtyping import Bool, Float

from . import lapack
from .arithmetic import einsum, matmul, tolerance
from .backend import lax, xp
from .records import record, traced_once

Series = Callable[[Array, Array, Array], tuple[Array, Array, Array]]


@record
class Span:
    """The range of a positive semi-definite matrix with B diagonal blocks of size k.

    Attributes:
        scale: Multipliers that free the coordinates of their units.
        null: The projector on the null space, in scaled coordinates.
        slack: The share of a vector's length that round-off may put in the null space.
    """

    scale: Float[Array, "B k"]
    null: Float[Array, "B k k"]
    slack: Array

    @staticmethod
    def of(matrix: Float[Array, "B k k"], size: Float[Array, "B k"], lenient: bool = False) -> "Span":
        """Find the range of a second-moment matrix whose variables have the mean squares `size`."""
        matrix, size = lax.stop_gradient((matrix, size))
        scale = lax.rsqrt(xp.where(size == 0, 1, size))
        eigenvalues, vectors = lapack.eigh(scale[:, :, None] * matrix * scale[:, None, :])
        vanishes = eigenvalues < tolerance(0.75) * xp.maximum(eigenvalues[:, -1:], 1)
        # A feature far from zero, such as a date, is all but collinear with the constant. Its direction
        # counts as null and leaks very little, so only the projector's own error may be forgiven.
        condition = xp.maximum(eigenvalues.max(), 1) / xp.where(vanishes, xp.inf, eigenvalues).min()
        return Span(
            scale=scale,
            null=matmul(xp.where(vanishes[:, None], vectors, 0), vectors.mT),
            slack=xp.minimum(tolerance(0.45), xp.inf if lenient else tolerance(0.8) * condition),
        )

    @property
    def rank(self) -> Array:
        return xp.round(self.scale.size - xp.trace(self.null, axis1=1, axis2=2).sum()).astype(int)

    def filled_by(self, ridge: Array | float) -> Bool[Array, ""]:
        """Say whether a ridge lifts the null space above round-off. A smaller one settles nothing there."""

        def lifts_all() -> Array:
            lift = xp.minimum(ridge * self.scale**2, 1)[:, None, :] - 1
            least = lapack.eigh(matmul(self.null * lift, self.null) + xp.eye(self.null.shape[1])[None])[0]
            return least.min() >= tolerance(0.75)

        return lax.cond(xp.greater(ridge, 0), lifts_all, lambda: xp.asarray(False))

    def invert(self, matrix: Float[Array, "B k k"], ridge: Array | float = 0.0) -> Float[Array, "B k k"]:
        """Return (matrix + ridge I)⁻¹, or for too small a ridge a generalised inverse, exact on the range."""
        outer = self.scale[:, :, None] * self.scale[:, None, :]
        scaled = outer * (matrix + ridge * xp.eye(matrix.shape[-1])[None])
        return outer * lapack.inv(scaled + xp.where(self.filled_by(ridge), 0, self.null))

    def contains(self, vector: Float[Array, " d"]) -> Bool[Array, ""]:
        """Say whether a vector lies in the range, round-off apart."""
        return self.contains_each(vector[None])[0]

    def contains_each(self, vectors: Float[Array, "m d"]) -> Bool[Array, " m"]:
        scaled = lax.stop_gradient(vectors).reshape(-1, *self.scale.shape) * self.scale[None]
        leak = matmul(scaled.swapaxes(0, 1), self.null)
        return (leak**2).sum(axis=(0, 2)) <= self.slack**2 * (scaled**2).sum(axis=(1, 2))

    def contains_pieces(self, pieces: Float[Array, "m j"]) -> Bool[Array, " m"]:
        """Cut a vector into equal pieces, and say of each whether it lies in the range on its own."""
        blocks, size = self.scale.shape
        scaled = (self.scale * lax.stop_gradient(pieces).reshape(blocks, size)).reshape(
            blocks, -1, pieces.shape[1]
        )
        leak = einsum("bkmj,bmj->bmk", self.null.reshape(blocks, size, *scaled.shape[1:]), scaled)
        return ((leak**2).sum(-1) <= self.slack**2 * (scaled**2).sum(-1)).ravel()


def generalised_inverse(gram: Float[Array, "k k"]) -> Float[Array, "k k"]:
    """Invert a Gram matrix on its range, judging its rank against its own diagonal."""
    return Span.of(gram[None], xp.diagonal(gram)[None]).invert(gram[None])[0]


def invert_within(
    matrix: Float[Array, "B k k"], span: Span, ridge: Array
) -> tuple[Float[Array, "B k k"], Span]:
    """Invert the mean of ζφᵀ within the range of Σ̂, and return the part of that range where this works.

    Leaving rows out gives the matrix rank where the instrument has none, and in thin levels can cancel rank
    that it has. Neither may pass for identification.
    """
    identity = xp.eye(matrix.shape[-1])[None]
    outer = span.scale[:, :, None] * span.scale[:, None, :]
    inside = identity - span.null
    left, sizes, right = lapack.svd(matmul(inside, matmul(outer * lax.stop_gradient(matrix), inside)))
    vanishes = sizes < tolerance(0.75) * xp.maximum(sizes[:, :1], 1)
    null = einsum("bki,bk,bkj->bij", right, vanishes.astype(sizes.dtype), right)

    span = replace(span, null=null)
    used = ~vanishes | span.filled_by(ridge)
    left, right = left * used[:, None, :], right * used[:, :, None]
    middle = einsum("bik,bij,blj->bkl", left, outer * (matrix + ridge * identity), right)
    inverse = einsum("bki,bkl,bjl->bij", right, lapack.inv(middle + identity * ~used[:, None, :]), left)
    return outer * inverse, span


@traced_once
def neumann_series(step: Array, right: Array, left: Array) -> tuple[Array, Array, Bool[Array, ""]]:
    """Return (I − step)⁻¹ right, (I − stepᵀ)⁻¹ left, and whether the second is well defined.

    The factors are those of a slightly shrunken step, so that they exist even for an endless process at
    discount one. Refinement removes the shrinkage; if its first round moves the answer, there is none.
    """
    frozen = lax.stop_gradient(step)
    lu_solve = lapack.lu_solver(xp.eye(len(step)) - (1 - tolerance(2 / 3)) * frozen)

    def correction(vector: Array, rough: Array, transposed: bool) -> Array:
        image = matmul(rough, frozen) if transposed else matmul(frozen, rough)
        return lu_solve(vector - rough + image, transposed)

    def solver(transposed: bool) -> Callable[[object, Array], Array]:
        def refined(_: object, vector: Array) -> Array:
            solution = lu_solve(vector, transposed)
            for _ in range(1 if xp.result_type(float) == xp.float64 else 3):
                solution = solution + correction(vector, solution, transposed)
            return solution

        return refined

    forward, backward = solver(False), solver(True)
    from_right = lax.custom_linear_solve(lambda x: x - matmul(step, x), right, forward, backward)
    from_left = lax.custom_linear_solve(lambda x: x - matmul(x, step), left, backward, forward)
    # As an auxiliary output of that solve, this would break `jacfwd` on jax 0.10. XLA merges the repeat.
    rough = lu_solve(left := lax.stop_gradient(left), True)
    moved = xp.abs(correction(left, rough, True)).sum()
    return from_right, from_left, moved <= tolerance(0.2) * xp.abs(rough).sum()
