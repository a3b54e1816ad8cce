"""The one pass over the rows: counts and reward moments on a dense grid."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..numerics.arithmetic import as_float, divide, segment_sum, summation_blocks
from ..numerics.devices import on_cpu
from ..numerics.records import jit

# Few enough rows that a chunk's keys and moments never leave the processor's cache.
CHUNK_ROWS = 2**15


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
    sums = sums * jnp.where(jnp.isfinite(sums).all() & (sums[0, -1] == 0), 1, jnp.nan)
    count, first, second = (sums[power, :-1].reshape(sizes) for power in range(3))
    return count, first + centre * count, jnp.maximum(second - first * divide(first, count), 0)


def add_to_cells(tables: list[Array], key: Array, moments: list[Array]) -> list[Array]:
    """Add each row's moments to its cell."""
    # Three scatters of scalars are several times faster than one of triples.
    return [
        table.at[key].add(moment, mode="promise_in_bounds", wrap_negative_indices=False)
        for table, moment in zip(tables, moments, strict=True)
    ]


def in_range(codes: tuple[Array, ...], sizes: tuple[int, ...]) -> Array:
    """Say which rows have every code in range. Combined codes cannot tell: a bad one lands next door."""
    valid = jnp.full(codes[0].shape, True)
    for code, size in zip(codes, sizes, strict=True):
        wide = code.astype(jnp.int32) if code.dtype.itemsize < 4 else code
        valid &= (wide >= 0) & (wide < size)
    return valid


def keyed_moments(
    sizes: tuple[int, ...], codes: tuple[Array, ...], deviation: Array, weight: Array | None
) -> tuple[Array, list[Array]]:
    """Return each row's cell, one past the last for a bad row, and what the row adds to the three sums."""
    key = jnp.zeros(deviation.shape, jnp.int32)
    for code, size in zip(codes, sizes, strict=True):
        key = key * size + code.astype(jnp.int32)
    valid = in_range(codes, sizes) & (True if weight is None else weight >= 0)
    weighted = deviation if weight is None else weight * deviation
    count = jnp.ones_like(key) if weight is None else jnp.where(valid, weight, 1)
    return jnp.where(valid, key, math.prod(sizes)), [count, weighted, weighted * deviation]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _moments(
    sizes: tuple[int, ...], codes: tuple[Array, ...], reward: Array, weight: Array | None, centre: Array
) -> Array:
    num_rows, num_cells = len(reward), math.prod(sizes) + 1
    block_rows, blocks = summation_blocks(num_rows, num_cells)

    def add(tables: list[Array] | None, first_row: Array | int, length: int) -> list[Array]:
        chunk = jax.tree.map(
            lambda x: lax.dynamic_slice_in_dim(x, first_row, length), (codes, reward, weight)
        )
        key, moments = lax.optimization_barrier(keyed_moments(sizes, chunk[0], chunk[1] - centre, chunk[2]))
        if blocks > 1:
            key += (first_row + jnp.arange(length)) // block_rows * num_cells
        tables = tables or [jnp.zeros(blocks * num_cells, moment.dtype) for moment in moments]
        return add_to_cells(tables, key, moments)

    # An accelerator takes the rows in one piece.
    chunks, rest = divmod(num_rows, CHUNK_ROWS) if on_cpu() else (0, num_rows)
    tables = add(None, num_rows - rest, rest)
    if chunks:
        tables = lax.fori_loop(0, chunks, lambda i, tables: add(tables, i * CHUNK_ROWS, CHUNK_ROWS), tables)
    return jnp.stack([as_float(table.reshape(blocks, num_cells).sum(axis=0)) for table in tables])


@_moments.defjvp
def _moments_jvp(sizes: tuple[int, ...], primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Transposing the loop would write a whole-length array for every chunk.
    codes, reward, weight, centre = primals

    def in_one_piece(reward: Array, weight: Array | None) -> Array:
        key, moments = keyed_moments(sizes, codes, reward - centre, weight)
        return jnp.stack([segment_sum(as_float(moment), key, math.prod(sizes) + 1) for moment in moments])

    return jax.jvp(in_one_piece, (reward, weight), tangents[1:3])
