"""Linear systems that are known only by their products with vectors."""

from collections.abc import Callable

from jax import Array
from jaxtyping import Float

from .arithmetic import divide, matmul, tolerance
from .backend import lax, xp

MOST_STEPS = 100
# No relative residual below this is worth another pass over the rows.
FINEST = 1e-7
MOST_CONJUGATE_STEPS = 10_000


def minimal_residual(operator: Callable[[Array], Array], right: Float[Array, " d"]) -> Float[Array, " d"]:
    """Solve operator(x) = right by GMRES in its GCR form, or return NaN. It has no derivative.

    Each step takes one product, and none is spent on a restart or a first residual, as in
    `jax.scipy.sparse.linalg.gmres`.
    """
    size = xp.abs(right).max()  # So that no square underflows, however small a tangent is.
    right = divide(right, size)
    most = min(MOST_STEPS, len(right) + 1)

    def excess(solution: Array, residual: Array) -> Array:
        # A poor preconditioner can make the right side far longer than the solution.
        length = xp.minimum(xp.linalg.norm(right), xp.linalg.norm(solution))
        return xp.linalg.norm(residual) - max(tolerance(2 / 3), FINEST) * length

    def unfinished(carry: tuple[Array, ...]) -> Array:
        return (carry[0] < most) & (excess(*carry[1:3]) > 0)

    def advance(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        step, solution, residual, direction, directions, images = carry
        image = operator(direction)
        for _ in range(2):  # Once would lose orthogonality.
            overlap = matmul(images, image)
            direction, image = direction - matmul(overlap, directions), image - matmul(overlap, images)
        direction, image = (vector / xp.linalg.norm(image) for vector in (direction, image))
        length = matmul(image, residual)
        left = residual - length * image
        # A residual that has hardly moved is no new direction. The image is one, in the same Krylov space.
        following = xp.where(xp.linalg.norm(left) < 0.9 * xp.linalg.norm(residual), left, image)
        directions, images = directions.at[step].set(direction), images.at[step].set(image)
        return step + 1, solution + length * direction, left, following, directions, images

    empty = xp.zeros((most, len(right)))
    first: tuple[Array, ...] = xp.zeros((), int), xp.zeros_like(right), right, right, empty, empty
    solution, residual = lax.while_loop(unfinished, advance, first)[1:3]
    return xp.where(excess(solution, residual) <= 0, size * solution, xp.nan)


def conjugate_residuals(
    operator: Callable[[Array], Array], right: Array, diagonal: Array, enough: Array
) -> Array:
    """Solve a positive semi-definite system by least squares, or return NaN. It has no derivative.

    It stops once Σ residual² / diagonal is small `enough`, or the residual lies in the null space. Plain
    conjugate gradients diverge there, as they would on a right side that is only round-off.
    """
    most = min(MOST_CONJUGATE_STEPS, 3 * len(right) + MOST_STEPS)

    def advance(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        step, size, solution, residual, direction, image, curvature = carry
        own_image = operator(scaled := divide(residual, diagonal))
        own_curvature = matmul(scaled, own_image)
        carried, stuck = divide(own_curvature, curvature), own_curvature <= tolerance(0.8) * size
        direction, image = scaled + carried * direction, own_image + carried * image
        length = xp.where(stuck, 0, own_curvature / matmul(image, divide(image, diagonal)))
        residual = residual - length * image
        size = xp.where(stuck, 0, matmul(residual, divide(residual, diagonal)))
        return step + 1, size, solution + length * direction, residual, direction, image, own_curvature

    zero, size = xp.zeros_like(right), matmul(right, divide(right, diagonal))
    first: tuple[Array, ...] = xp.zeros((), int), size, zero, right, zero, zero, xp.ones(())
    _, size, solution, *_ = lax.while_loop(
        lambda carry: (carry[0] < most) & (carry[1] > enough), advance, first
    )
    return xp.where(size <= enough, solution, xp.nan)
