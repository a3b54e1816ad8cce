"""Arithmetic on many small problems at once, which lie along the last axis of every array, in *lanes*.

`vmap` puts a batch first. A short axis is then innermost, and no loop over it fills a vector register.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jaxtyping import Float

from . import lapack
from .arithmetic import einsum, tolerance
from .linalg import neumann_series

# Sums over an axis up to this length are written out, so that they fuse with their terms.
SHORT = 8
# A larger system leaves a processor's cache, where LAPACK is as fast.
LARGEST_SYSTEM = 40


def add_up(terms: Array, axis: int = 0) -> Array:
    return _folded(operator.add, terms, axis).sum(axis=axis)


def _folded(combine: Callable[[Array, Array], Array], terms: Array, axis: int) -> Array:
    """Shorten an axis by combining a few slices of it, which spares XLA from writing out every term."""
    folds = next(count for count in range(SHORT, 0, -1) if terms.shape[axis] % count == 0)
    return reduce(combine, jnp.split(terms, folds, axis))


def greatest(terms: Array, axis: int) -> Array:
    return _folded(jnp.maximum, terms, axis).max(axis=axis)


def blockwise(blocks: Float[Array, "B m k"], vectors: Float[Array, "J B k P"]) -> Float[Array, "J B m P"]:
    """Multiply a block diagonal matrix into J vectors in each lane."""
    if blocks.shape[2] > SHORT:
        return einsum("bmk,jbkp->jbmp", blocks, vectors)
    return add_up(blocks[None, :, :, :, None] * vectors[:, :, None], axis=3)


def sum_and_greatest(terms: Float[Array, "n P"]) -> tuple[Array, Array]:
    """Return the sum of terms that are not negative, and a bound on each: the greatest sum of a few."""
    parts = _folded(operator.add, terms, 0)
    return parts.sum(axis=0), parts.max(axis=0)


def _gauss_jordan(step: Float[Array, "n n P"], right: Array, left: Array) -> tuple[Array, Array]:
    """Sweep each pivot of [[I − step, right], [leftᵀ, 0]]. Its border then holds both solutions."""
    size, identity = len(step), jnp.eye(len(step) + 1)[:, :, None]
    top = jnp.concatenate([identity[:-1, :-1] - step, right[:, None]], axis=1)
    bordered = jnp.concatenate([top, jnp.pad(left, ((0, 1), (0, 0)))[None]])

    def factors(matrix: Array, pivot: Array | int) -> tuple[Array, Array]:
        return matrix[:, pivot] - identity[pivot], (matrix[pivot] + identity[pivot]) / matrix[pivot, pivot][
            None
        ]

    def sweep(pivot: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        # The row and the column are carried, so that the matrix can be updated in place.
        matrix = carry[0] - carry[1][:, None] * carry[2][None]
        return matrix, *factors(matrix, pivot + 1)

    matrix, column, row = lax.fori_loop(0, size - 1, sweep, (bordered, *factors(bordered, 0)))
    return matrix[:-1, -1] - column[:-1] * row[-1:], column[-1:] * row[:-1] - matrix[-1, :-1]


def _stacked_series(step: Array, right: Array, left: Array) -> tuple[Array, Array, Array]:
    """Nothing is pivoted, so a batch with a large residual or a nearly endless sum goes to LAPACK."""
    if len(step) < SHORT or step.shape[1] > LARGEST_SYSTEM:
        return jax.vmap(neumann_series)(step, right, left)
    matrix = jnp.moveaxis(step, 0, -1)
    forward, backward = _gauss_jordan(matrix, right.T, left.T)

    def is_sound(solution: Array, image: Array, given: Array) -> Array:
        size, error = jnp.abs(solution).sum(axis=0), jnp.abs(solution - image - given).sum(axis=0)
        return (
            (error <= tolerance(0.85) * size) & (tolerance(0.35) * size <= jnp.abs(given).sum(axis=0))
        ).all()

    sound = is_sound(forward, (matrix * forward[None]).sum(axis=1), right.T)
    sound &= is_sound(backward, (matrix * backward[:, None]).sum(axis=0), left.T)
    found = forward.T, backward.T, jnp.ones(len(step), bool)
    return lax.cond(sound, lambda: found, lambda: jax.vmap(neumann_series)(step, right, left))


def neumann_series_in_lanes(step: Array, right: Array, left: Array) -> tuple[Array, Array, Array]:
    """Return the `neumann_series`, in a form that is faster under `vmap` over many small systems."""
    stacked = custom_vmap(_stacked_series)
    stacked.def_vmap(partial(lapack.lengthened, stacked))
    # A custom batching rule has no reverse derivative, so derivatives take the plain route.
    series = jax.custom_jvp(lambda *system: tuple(x[0] for x in stacked(*(part[None] for part in system))))
    series.defjvp(partial(jax.jvp, neumann_series))
    return series(step, right, left)
