"""Add up rows on the devices of a mesh."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding
from numpy.typing import NDArray

from ...core.numerics.devices import widened
from ...core.summaries.accumulate import add_to_cells, keyed_moments
from ...errors import InputError
from ...runtime import programs
from .coding import Coded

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


def sum_on_devices(
    mesh: Mesh, keys: Sequence[Coded], reward: NDArray[np.float64], centre: float, most: int
) -> NDArray[np.float64]:
    """Return the sums over each cell of the keys' grid of (reward − centre)ᵖ, for p from 0 to `most` ≤ 4.

    The rows go to this process's devices in chunks of one length, so that new row counts compile nothing.
    """
    local = Mesh(np.array(mesh.local_devices), ("devices",))
    sharding, step = NamedSharding(local, jax.P("devices")), widened(ROWS_PER_DEVICE) * local.size
    varying = [key for key in keys if key.size > 1] or keys[:1]
    sizes, columns = tuple(key.size for key in varying), [*(key.codes for key in varying), reward]
    # Spare rows go to an extra cell.
    tables = [np.zeros(math.prod(sizes) + 1, dtype) for dtype in (np.uint32, *[np.float64] * most)]
    for start in range(0, len(reward), step):
        rows = min(step, len(reward) - start)
        chunk = programs.to_device(
            [np.pad(column[start:][:rows], (0, step - rows)) for column in columns], sharding
        )
        # Prepare one chunk while the last one runs, but never queue up more.
        jax.block_until_ready(tables)
        tables = programs.launch(_add_chunk, tables, chunk, rows, centre, sizes=sizes, in_place=True)
    return np.array([table[:-1] for table in jax.device_get(tables)], float)


def _add_chunk(
    tables: list[Array], chunk: list[Array], rows: Array, centre: Array, sizes: tuple[int, ...]
) -> list[Array]:
    key, moments = keyed_moments(sizes, tuple(chunk[:-1]), chunk[-1] - centre, None)
    moments += [moments[2] * power for power in moments[1 : len(tables) - 2]]
    key = jnp.where(jnp.arange(len(key)) < rows, key, math.prod(sizes))
    return add_to_cells(tables, key, [x.astype(to.dtype) for x, to in zip(moments, tables, strict=True)])
