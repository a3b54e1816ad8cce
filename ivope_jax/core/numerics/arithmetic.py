"""Arithmetic that stays accurate in 32 bits, differentiable at zero, and loud when it fails."""

import jax
from jax import Array
from jax.typing import ArrayLike

from .backend import add_at, lax, on_host, xp


# Recent GPUs round float32 products to ten bits unless told otherwise.
def einsum(subscripts: str, *arrays: ArrayLike) -> Array:
    if on_host():
        return xp.einsum(subscripts, *arrays, optimize=len(arrays) > 2)
    return xp.einsum(subscripts, *arrays, precision="highest")


def matmul(left: ArrayLike, right: ArrayLike) -> Array:
    return xp.matmul(left, right) if on_host() else xp.matmul(left, right, precision="highest")


def total(values: Array) -> Array:
    return values.sum()


def as_float(values: ArrayLike) -> Array:
    """Convert to the caller's float mode."""
    return xp.asarray(values, dtype=float)


def tolerance(power: float) -> float:
    """Return a power of the round-off in the caller's float mode."""
    return float(xp.finfo(xp.result_type(float)).eps) ** power


def divide(numerator: ArrayLike, denominator: Array) -> Array:
    """Divide a sum by a count; an empty sum stays zero, with a finite gradient."""
    return xp.divide(numerator, xp.where(denominator == 0, 1, denominator))


def safe_sqrt(values: Array) -> Array:
    """Take a square root whose gradient at zero is zero, and which reads negative round-off as zero."""
    vanishes = values <= 0
    return xp.where(vanishes, 0, xp.sqrt(xp.where(vanishes, 1, values)))


def nan_unless(ok: ArrayLike, values: Array) -> Array:
    """Return `values` where `ok`; elsewhere NaN, and so is every derivative that passes through them.

    `where` would give a failed entry the plausible gradient zero. Multiplying by NaN would spoil the
    gradients of its sound neighbours, since 0 × NaN is NaN. So derivatives pass through a linear map of
    our own, which `custom_linear_solve` lets us define for both modes of differentiation.
    """

    def spoil(_: object, tangent: Array) -> Array:
        return xp.where(xp.logical_or(ok, tangent == 0), tangent, xp.nan)

    return lax.custom_linear_solve(lambda x: x, values, spoil, symmetric=True) + xp.where(ok, 0, xp.nan)


def summation_blocks(num_rows: int, num_segments: int) -> tuple[int, int]:
    """Return the length and number of the blocks in which rows must be added up to stay accurate.

    One long float32 sum drifts by whole percents, and its counts stop at 2²⁴.
    """
    if xp.result_type(float) == xp.float64:
        return max(num_rows, 1), 1
    length = max(2048, 8 * num_segments)
    return length, max(-(-num_rows // length), 1)


def segment_sum(values: Array, segments: Array, num_segments: int) -> Array:
    """Add up the values in each segment, accurately in either float mode. Codes must be in range."""
    if on_host() and values.ndim == 1:
        return as_float(xp.bincount(segments, values, minlength=num_segments))
    if on_host():
        return add_at(xp.zeros((num_segments, *values.shape[1:])), (segments,), as_float(values))
    length, blocks = summation_blocks(len(segments), num_segments)
    if blocks > 1:
        segments = segments + xp.arange(len(segments)) // length * num_segments
    sums = jax.ops.segment_sum(values, segments, blocks * num_segments, mode="promise_in_bounds")
    return sums.reshape(blocks, num_segments, *values.shape[1:]).sum(axis=0)


def rank_keys(*columns: Array) -> Array:
    """Number the distinct rows of some integer columns 0, 1, ... in sorted order, first column slowest."""
    order = xp.lexsort(columns[::-1])
    ordered = xp.stack(columns)[:, order]
    ranks = xp.cumsum(xp.append(False, xp.diff(ordered).any(axis=0)), dtype=xp.int32)
    return add_at(xp.zeros(len(order), xp.int32), (order,), ranks)


def pooled_by(values: Array, codes: Array) -> Array:
    """Give each entry the sum over all that share its code. Codes lie below the number of entries."""
    return segment_sum(values, codes, len(codes))[codes]


def block_diagonal(blocks: Array) -> Array:
    """Lay (B, m, k) blocks along the diagonal of a (Bm, Bk) matrix."""
    count, rows, columns = blocks.shape
    return (blocks[:, :, None, :] * xp.eye(count)[:, None, :, None]).reshape(count * rows, count * columns)


def block_product(blocks: Array, matrix: Array) -> Array:
    """Multiply a block diagonal matrix, given as its blocks stacked by rows, into a matrix."""
    size, width = blocks.shape[1], matrix.shape[1]
    count = len(matrix) // size
    return matmul(blocks.reshape(count, -1, size), matrix.reshape(count, size, width)).reshape(-1, width)


def sorting_order(codes: Array) -> Array:
    """Return `argsort(codes)`, at little cost if they are in order already."""
    in_order = (codes[1:] >= codes[:-1]).all()
    return lax.cond(in_order, lambda: xp.arange(len(codes)), lambda: xp.argsort(codes))
