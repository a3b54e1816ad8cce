"""Add up rows on the default device, or on those of a mesh."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from numpy.typing import NDArray

from ...core.numerics.devices import on_cpu, widened
from ...core.summaries.accumulate import CHUNK_ROWS, add_to_cells, keyed_moments
from ...errors import InputError
from ...runtime import programs
from .coding import Coded

# Stands in for a mesh where JAX is about to be started anyway. It gets only tables that repay a compilation.
DEFAULT_DEVICE = object()
LARGE_TABLE = 2**22
ROWS_PER_DEVICE = 2**18
# A CPU device reads an array in place only if it begins at a multiple of so many bytes.
ALIGNMENT = 64


def flat_mesh(mesh: Any) -> Mesh | None:
    """Return the user's devices along one automatic axis, whatever axes they came with."""
    if mesh is None:
        return None
    if not isinstance(mesh, Mesh):
        raise InputError(
            f"mesh= takes a jax.sharding.Mesh, as from jax.make_mesh, not {type(mesh).__name__}."
        )
    return Mesh(mesh.devices.ravel(), ("devices",))


def uses_devices(mesh: Any, rows: int) -> bool:
    return rows >= LARGE_TABLE if mesh is DEFAULT_DEVICE else mesh is not None


def sum_on_devices(
    mesh: Any, keys: Sequence[Coded], reward: NDArray[np.float64], centre: float
) -> NDArray[np.float64]:
    """Return the sums of 1, reward − centre and its square in each cell of the keys' grid, as (3, cells).

    The rows go to this process's devices in chunks of one length, so that new row counts compile nothing.
    """
    local = None if mesh is DEFAULT_DEVICE else Mesh(np.array(mesh.local_devices), ("devices",))
    sharding = local and NamedSharding(local, jax.P("devices"))
    step = widened(ROWS_PER_DEVICE) * (local.size if local else 1)
    shares_memory = local is None and on_cpu()
    slack, turns = (ALIGNMENT, max(step // CHUNK_ROWS, 1)) if shares_memory else (0, 1)
    varying = [key for key in keys if key.size > 1] or keys[:1]
    sizes, columns = tuple(key.size for key in varying), [*(key.codes for key in varying), reward]
    # Spare rows go to an extra cell.
    tables = [np.zeros(math.prod(sizes) + 1, dtype) for dtype in (np.uint32, np.float64, np.float64)]
    for start in range(0, len(reward), step):
        windows, firsts = zip(*(_window(column, start, step, slack) for column in columns), strict=True)
        chunk = programs.to_device(windows, sharding), np.array([*firsts, len(reward) - start]), centre
        # Prepare one chunk while the last one runs, but never queue up more.
        jax.block_until_ready(tables)
        tables = programs.launch(
            _add_chunk, tables, *chunk, shape=(sizes, step // turns, turns), in_place=True
        )
    return np.array([table[:-1] for table in jax.device_get(tables)])


def _window(column: NDArray[Any], start: int, length: int, slack: int) -> tuple[NDArray[Any], int]:
    """Return `length + slack` entries that hold a chunk, aligned if possible, and where it begins."""
    back = column[start:].ctypes.data % slack // column.itemsize if slack else 0
    if back <= start <= len(column) - length - slack:
        return column[start - back :][: length + slack], back
    chunk = column[start : start + length]
    return np.pad(chunk, (0, length + slack - len(chunk))), 0


def _add_chunk(tables: Any, windows: Any, places: Any, centre: Any, shape: Any) -> Any:
    """`places` has where the chunk begins in each window, and then the number of rows that are left."""
    sizes, rows, turns = shape

    def add(turn: Any, tables: Any) -> Any:
        firsts = places + turn * rows
        *codes, reward = (lax.dynamic_slice_in_dim(x, firsts[index], rows) for index, x in enumerate(windows))
        key, moments = keyed_moments(sizes, tuple(codes), reward - centre, None)
        key = jnp.where(turn * rows + jnp.arange(rows) < places[-1], key, math.prod(sizes))
        return add_to_cells(tables, key, [x.astype(to.dtype) for x, to in zip(moments, tables, strict=True)])

    return lax.fori_loop(0, turns, add, tables)
