"""The one pass over the rows: counts and reward moments on a dense grid."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from .numerics import as_float, divide, segment_sum, summation_blocks
from .records import jit

# Few enough rows that a chunk's keys and moments never leave the processor's cache.
CHUNK_ROWS = 8192


@jit("sizes")
def accumulate(
    codes: tuple[Array, ...], sizes: tuple[int, ...], reward: Array, weight: Array | None = None
) -> tuple[Array, Array, Array]:
    """Return each cell's count, reward total and sum of squared reward deviations, in the shape `sizes`.

    A code out of range, a reward that is not finite or a negative weight makes every entry NaN.
    """
    reward = as_float(reward)
    # Squares of rewards far from zero would cancel, so moments are taken about a typical reward.
    centre = lax.stop_gradient(reward[:CHUNK_ROWS].mean().astype(jnp.float32).astype(reward.dtype))
    columns = (codes, reward, None if weight is None else as_float(weight))
    devices = jax.typeof(reward).sharding.mesh.size
    if devices > 1 and len(reward) % devices == 0:
        # One loop for each device's share of the rows, so that only the tables travel between devices.
        shares = jax.tree.map(lambda column: column.reshape(devices, -1), columns)
        sums = jax.vmap(lambda share: _moments(sizes, *share, centre))(shares).sum(axis=0)
    else:
        sums = _moments(sizes, *columns, centre)
    sums = sums * jnp.where(jnp.isfinite(sums).all(), 1, jnp.nan)
    count, first, second = (sums[:, power].reshape(sizes) for power in range(3))
    return count, first + centre * count, jnp.maximum(second - first * divide(first, count), 0)


def in_range(codes: tuple[Array, ...], sizes: tuple[int, ...]) -> Array:
    """Say which rows have every code in range. Combined codes cannot tell: a bad one lands next door."""
    wide = (code.astype(int) for code in codes)
    return jnp.stack([(code >= 0) & (code < size) for code, size in zip(wide, sizes, strict=True)]).all(
        axis=0
    )


def _keyed_moments(
    sizes: tuple[int, ...], codes: tuple[Array, ...], deviation: Array, weight: Array | None
) -> tuple[Array, Array]:
    key = jnp.zeros(deviation.shape, jnp.int32)
    valid = jnp.full(deviation.shape, True) if weight is None else weight >= 0
    for code, size in zip(codes, sizes, strict=True):
        valid &= (code.astype(int) >= 0) & (code.astype(int) < size)
        key = key * size + code.astype(jnp.int32)
    key = jnp.where(valid, key, -1)
    count = jnp.where(key >= 0, 1 if weight is None else weight, jnp.nan)
    return jnp.maximum(key, 0), jnp.stack([count, count * deviation, count * deviation**2], axis=1)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _moments(
    sizes: tuple[int, ...], codes: tuple[Array, ...], reward: Array, weight: Array | None, centre: Array
) -> Array:
    num_rows, num_cells = len(reward), math.prod(sizes)
    block_rows, blocks = summation_blocks(num_rows, num_cells)

    def add(table: Array, first_row: Array | int, length: int) -> Array:
        chunk = jax.tree.map(
            lambda x: lax.dynamic_slice_in_dim(x, first_row, length), (codes, reward, weight)
        )
        key, moments = _keyed_moments(sizes, chunk[0], chunk[1] - centre, chunk[2])
        if blocks > 1:
            key += (first_row + jnp.arange(length)) // block_rows * num_cells
        return table.at[key].add(moments, mode="promise_in_bounds")

    chunks, rest = divmod(num_rows, CHUNK_ROWS)
    table = add(jnp.zeros((blocks * num_cells, 3)), num_rows - rest, rest)
    if chunks:
        table = lax.fori_loop(0, chunks, lambda i, table: add(table, i * CHUNK_ROWS, CHUNK_ROWS), table)
    return table.reshape(blocks, num_cells, 3).sum(axis=0)


@_moments.defjvp
def _moments_jvp(sizes: tuple[int, ...], primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Transposing the loop would write a whole-length array for every chunk.
    codes, reward, weight, centre = primals

    def in_one_piece(reward: Array, weight: Array | None) -> Array:
        key, moments = _keyed_moments(sizes, codes, reward - centre, weight)
        return segment_sum(moments, key, math.prod(sizes))

    return jax.jvp(in_one_piece, (reward, weight), tangents[1:3])
