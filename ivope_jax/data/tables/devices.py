"""Add up rows on the default device, or on those of a mesh."""

import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from numpy.typing import NDArray

from ...core.numerics.devices import on_cpu, widened
from ...core.summaries.accumulate import add_to_cells
from ...errors import InputError
from ...runtime import programs

# Stands in for a mesh where JAX is about to be started anyway. It gets only tables that repay a compilation.
DEFAULT_DEVICE = object()
LARGE_TABLE = 2**22
ROWS_PER_DEVICE = 2**18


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
    mesh: Any,
    write_cells: Callable[[slice, NDArray[Any]], Any],
    reward: NDArray[np.float64],
    centre: float,
    size: int,
) -> NDArray[np.float64]:
    """Return the sums of 1, reward − centre and its square in each of `size` cells, as (3, size).

    The rows go to this process's devices in chunks of one length, so that new row counts compile nothing.
    """
    local = None if mesh is DEFAULT_DEVICE else Mesh(np.array(mesh.local_devices), ("devices",))
    sharding = local and NamedSharding(local, jax.P("devices"))
    step = widened(ROWS_PER_DEVICE) * (local.size if local else 1)
    workers = programs.IN_FLIGHT if local is None and on_cpu() else 1

    def sums_of(starts: range) -> NDArray[np.float64]:
        # Spare rows go to an extra cell. A worker keeps its own tables, and one chunk's buffers in its cache.
        tables = [programs.shareable(size + 1, dtype) for dtype in (np.uint32, np.float64, np.float64)]
        cells, centred = programs.shareable(step, np.int32), programs.shareable(step, np.float64)
        for start in starts:
            rows, used = slice(start, start + step), min(step, len(reward) - start)
            write_cells(rows, cells[:used])
            np.subtract(reward[rows], centre, out=centred[:used])
            cells[used:] = size
            chunk = (cells, centred) if local is None else programs.to_device((cells, centred), sharding)
            tables = jax.block_until_ready(programs.launch(_add_chunk, tables, *chunk, in_place=True))
        return np.array([table[:size] for table in jax.device_get(tables)])

    shares = [range(worker * step, len(reward), workers * step) for worker in range(workers)]
    with ThreadPoolExecutor(workers) as pool:
        return reduce(operator.iadd, pool.map(sums_of, shares))


def _add_chunk(tables: Any, cells: Any, reward: Any) -> Any:
    return add_to_cells(tables, cells, [jnp.ones_like(cells, tables[0].dtype), reward, reward**2])
