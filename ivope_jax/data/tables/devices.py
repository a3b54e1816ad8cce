"""Add up rows on the devices of a mesh."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from numpy.typing import NDArray

from ...core.summaries.accumulate import accumulate
from ...errors import InputError
from ...runtime import programs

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
    mesh: Mesh,
    cells_of: Callable[[slice], NDArray[Any]],
    reward: NDArray[np.float64],
    centre: float,
    size: int,
) -> NDArray[np.float64]:
    """Return the sums of 1, reward − centre and its square in each of `size` cells, as (3, size).

    The rows go to this process's devices in chunks of one length, so that new row counts compile nothing.
    """
    local = Mesh(np.array(mesh.local_devices), ("devices",))
    step = local.size * ROWS_PER_DEVICE
    totals = np.zeros((3, size + 1))
    for start in range(0, len(reward), step):
        rows = slice(start, start + step)
        spare = (0, step - len(reward[rows]))
        # Spare rows go to an extra cell.
        chunk = np.pad(cells_of(rows), spare, constant_values=size), np.pad(reward[rows] - centre, spare)
        cells, centred = programs.to_device(chunk, NamedSharding(local, jax.P("devices")))
        count, total, ssd = programs.run(_sum_chunk, cells, centred, size=size + 1)
        totals += [count, total, ssd + total**2 / np.maximum(count, 1)]
    return totals[:, :size]


def _sum_chunk(cells: Any, reward: Any, size: int) -> Any:
    return accumulate((cells,), (size,), reward)
