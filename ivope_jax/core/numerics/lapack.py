"""Every factorisation in the core, in a form that cannot hang however it is batched.

Before 0.11.2, jaxlib splits a batch of LAPACK work over its thread pool and waits on a thread of that same
pool. As many such calls at once as there are cores wait for ever, and `vmap` of any two functions can make
them. A single matrix is never split, nor a batch of under 2e5 flops, so on a CPU we loop over such batches.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from .arithmetic import matmul
from .backend import on_host

SPLITS_BATCHES = jax.__version_info__ < (0, 11, 2)
UNSPLIT_FLOPS = 100_000
# The flops of an eigenvalue or singular value decomposition, as a multiple of an LU's.
SPECTRAL = 16


def _in_unsplit_batches(function: Callable[..., Any], flops: int, *stacks: Array) -> Any:
    """Map a function along the first axis of its arguments."""
    count = stacks[0].shape[0]
    if jax.export.is_symbolic_dim(count * flops):
        return lax.map(lambda each: function(*each), stacks)
    most = max(UNSPLIT_FLOPS // max(flops, 1), 1)
    if count <= most:
        return jax.vmap(function)(*stacks)

    def in_turn(*stacks: Array) -> Any:
        # The last matrix pads the last batch, since a shorter batch would be compiled apart.
        turns = math.ceil(count / most)
        size = math.ceil(count / turns)
        padded = [jnp.concatenate([x, jnp.repeat(x[-1:], turns * size - count, axis=0)]) for x in stacks]
        batches = [x.reshape(turns, size, *x.shape[1:]) for x in padded]
        results = lax.map(lambda batch: jax.vmap(function)(*batch), batches)
        return jax.tree.map(lambda x: x.reshape(turns * size, *x.shape[2:])[:count], results)

    return lax.platform_dependent(*stacks, cpu=in_turn, default=jax.vmap(function))


def lengthened(mapped: Callable[..., Any], size: int, batched: list[bool], *stacks: Array) -> tuple[Any, Any]:
    """The rule by which a `vmap` lengthens the stacks, and adds no axis."""
    full = [x if b else jnp.broadcast_to(x, (size, *x.shape)) for x, b in zip(stacks, batched, strict=True)]
    count = full[0].shape[1]
    results = mapped(*(x.reshape(size * count, *x.shape[2:]) for x in full))
    results = jax.tree.map(lambda x: x.reshape(size, count, *x.shape[1:]), results)
    return results, jax.tree.map(lambda _: True, results)


def _stacked(function: Callable[..., Any], flops: int) -> Callable[..., Any]:
    """Return the function of stacks of matrices."""
    mapped = custom_vmap(partial(_in_unsplit_batches, function, flops))
    mapped.def_vmap(lambda *batch: lengthened(mapped, *batch))
    return mapped


def _each(function: Callable[..., Any], matrix: Array, *others: Array, cost: int = 1) -> Any:
    """Apply a function to each matrix along the leading axes, which the other arguments share."""
    if not SPLITS_BATCHES:
        return function(matrix, *others)
    leading, flops = matrix.shape[:-2], cost * math.prod(matrix.shape[-2:]) * max(matrix.shape[-2:])
    stacks = [x.reshape(math.prod(leading), *x.shape[len(leading) :]) for x in (matrix, *others)]
    return jax.tree.map(lambda x: x.reshape(leading + x.shape[1:]), _stacked(function, flops)(*stacks))


def _decomposition(name: str, cost: int = SPECTRAL, **options: object) -> Callable[[Array], Any]:
    """These judge rank, or choose a step or a basis, so no derivative passes through them."""

    def decompose(matrix: Array) -> Any:
        if on_host():
            return _in_numpy(partial(getattr(np.linalg, name), **options), matrix)
        return _each(partial(getattr(jnp.linalg, name), **options), lax.stop_gradient(matrix), cost=cost)

    return decompose


def _in_numpy(function: Callable[..., Any], matrix: Array, *others: Array) -> Any:
    """Give NaN, for the whole batch, where NumPy would raise."""
    with suppress(np.linalg.LinAlgError):
        if np.isfinite(matrix).all():
            return function(matrix, *others)
    sound = np.broadcast_to(np.eye(matrix.shape[-2], matrix.shape[-1]), matrix.shape)
    return jax.tree.map(lambda part: np.nan * part, function(sound, *others))


eigh = _decomposition("eigh")
eigvals = _decomposition("eigvals")
svd = _decomposition("svd", full_matrices=False)
qr_triangle = _decomposition("qr", cost=2, mode="r")
cholesky = _decomposition("cholesky", cost=1)


def inv(matrix: Float[Array, "... k k"]) -> Float[Array, "... k k"]:
    return _in_numpy(np.linalg.inv, matrix) if on_host() else _inv(matrix)


def solve(matrix: Float[Array, "... k k"], right: Float[Array, "... k m"]) -> Float[Array, "... k m"]:
    """Return matrix⁻¹ right, for no more than k columns."""
    return _in_numpy(np.linalg.solve, matrix, right) if on_host() else _solve(matrix, right)


@jax.custom_jvp
def _inv(matrix: Float[Array, "... k k"]) -> Float[Array, "... k k"]:
    return _each(jnp.linalg.inv, matrix)


@_inv.defjvp
def _inv_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = inv(*primals)
    return inverse, -matmul(inverse, matmul(tangents[0], inverse))


@jax.custom_jvp
def _solve(matrix: Float[Array, "... k k"], right: Float[Array, "... k m"]) -> Float[Array, "... k m"]:
    return _each(jnp.linalg.solve, matrix, right)


@_solve.defjvp
def _solve_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    solution = solve(*primals)
    return solution, matmul(inv(primals[0]), tangents[1] - matmul(tangents[0], solution))


def lu_solver(matrix: Float[Array, "k k"]) -> Callable[[Array, bool], Array]:
    """Factor once, and return the function that solves for a vector, with the matrix or its transpose.

    It has no derivative. `lu_solve` would rebuild the permutation each time, at more than the LU's cost.
    """
    if on_host():
        from scipy.linalg.lapack import dgetrf, dgetrs

        found = dgetrf(matrix)[:2]
        return lambda vector, transposed: dgetrs(*found, vector, trans=int(transposed))[0]
    factors, pivots = _each(lambda one: lax.linalg.lu(one)[:2], lax.stop_gradient(matrix))
    order = lax.linalg.lu_pivots_to_permutation(pivots, len(matrix))

    def solve_vector(vector: Array, transposed: bool) -> Array:
        permuted = vector if transposed else vector[order]
        solution = _substitution(transposed)(factors[None], permuted[None, :, None])[0, :, 0]
        return (
            jnp.zeros_like(solution).at[order].set(solution, unique_indices=True) if transposed else solution
        )

    return solve_vector


def _substitution(transposed: bool) -> Callable[[Array, Array], Array]:
    """Return the function of stacks of LU factors and of columns. Batches that share factors add columns."""

    def substitute(factors: Array, columns: Array) -> Array:
        lower = partial(solve_triangular, factors, trans=int(transposed), lower=True, unit_diagonal=True)
        upper = partial(solve_triangular, factors, trans=int(transposed))
        return lower(upper(columns)) if transposed else upper(lower(columns))

    if not SPLITS_BATCHES:
        return jax.vmap(substitute)

    @custom_vmap
    def mapped(factors: Array, columns: Array) -> Array:
        return _in_unsplit_batches(
            substitute, factors.shape[-1] * math.prod(columns.shape[1:]), factors, columns
        )

    @mapped.def_vmap
    def join(size: int, batched: list[bool], factors: Array, columns: Array) -> tuple[Array, bool]:
        if batched[0]:
            return lengthened(mapped, size, batched, factors, columns)
        _, count, length, width = columns.shape
        wide = mapped(factors, jnp.moveaxis(columns, 0, 2).reshape(count, length, size * width))
        return jnp.moveaxis(wide.reshape(count, length, size, width), 2, 0), True

    return mapped
