"""From cells on the host to the core's summary, in the layout that suits their number."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.cell_list import CellList
from ..core.finite import FiniteSummary
from ..core.grid import Grid
from ..errors import InputError
from .cells import Cells

ALWAYS_A_GRID = 2**16
LARGEST_GRID = 2**23
LARGEST_MATRIX = 2**27
MOST_COUPLED_FEATURES = 4096


def padded_size(size: int, least: int = 1024) -> int:
    """Round a length up to one of a few, so that new logs seldom need a new compilation."""
    step = 2 ** math.ceil(math.log2(max(size, least)))
    step = step if step <= 2**14 else step // 16
    return -(-max(size, 1) // step) * step


def without_instrument(cells: Cells) -> Cells:
    """Return the same cells with (state, action) as their instrument."""
    return replace(cells, level=cells.action, levels=cells.actions, crossed=True, instrument_fixed=None)


def to_summary(cells: Cells, num_features: int | None) -> FiniteSummary:
    """Return a summary whose leaves are NumPy arrays. `num_features` is None for a tabular fit."""
    num_states, num_actions = len(cells.states), len(cells.actions)
    level, num_instruments, crossed = _levels(cells, tabular=num_features is None)
    sizes: dict[str, Any] = {
        "num_states": num_states,
        "num_actions": num_actions,
        "num_instruments": num_instruments,
        "crossed": crossed,
        "has_next": cells.next_state is not None,
    }
    _refuse_oversized(sizes, num_features)
    pair = cells.state * np.int32(num_actions) + cells.action
    next_state = np.zeros_like(pair) if cells.next_state is None else cells.next_state
    shape = (
        num_instruments * (num_states if crossed else 1),
        num_actions * (1 if crossed else num_states),
        1 if cells.next_state is None else num_states + 1,
    )
    group = level.astype(np.int64) * shape[1] + (cells.action if crossed else pair)
    censored = bool(next_state.max() > num_states)
    dense_enough = math.prod(shape) <= max(ALWAYS_A_GRID, min(LARGEST_GRID, 32 * len(pair)))
    if dense_enough and cells.cluster is None and not censored:
        return Grid(**sizes, **_on_grid(cells, group * shape[2] + next_state, shape))

    keys = {"level": level, "pair": pair, "next_state": next_state}
    if censored:
        keys["peers"] = np.unique(group, return_inverse=True)[1].astype(np.int32)
    order: Any = slice(None)
    if cells.cluster is not None:
        keys["cluster"] = cells.cluster
        order = np.argsort(cells.cluster.astype(np.int64) * shape[0] + level, kind="stable")
        sizes |= {"num_clusters": padded_size(cells.num_clusters, 128), "ordered": True}
    spare = (0, padded_size(len(pair)) - len(pair))
    moments = {"count": cells.count, "total": cells.count * cells.mean, "ssd": cells.ssd}
    columns: dict[str, Any] = {name: np.pad(key[order], spare, mode="edge") for name, key in keys.items()}
    columns |= {name: np.pad(moment[order], spare) for name, moment in moments.items()}
    return CellList(**sizes, **columns)


def _on_grid(cells: Cells, place: NDArray[Any], shape: tuple[int, ...]) -> dict[str, Any]:
    def add(values: NDArray[np.float64]) -> NDArray[Any]:
        return np.bincount(place, values, math.prod(shape))

    if (place[1:] > place[:-1]).all():
        count, total, ssd = np.zeros((3, math.prod(shape)))
        count[place], total[place], ssd[place] = cells.count, cells.count * cells.mean, cells.ssd
    else:  # Cells share a place once the instrument is dropped.
        count, total = add(cells.count), add(cells.count * cells.mean)
        ssd = add(cells.ssd + cells.count * (cells.mean - total[place] / count[place]) ** 2)
    return {"count": count.reshape(shape), "total": total.reshape(shape), "ssd": ssd.reshape(shape)}


def _levels(cells: Cells, tabular: bool) -> tuple[NDArray[np.int32], int, bool]:
    """Return the core's level codes, its `num_instruments` and its `crossed`.

    Levels that each belong to one state (judges within courts, or a column that the user crossed) are
    numbered within their state. That is the same instrument, and it makes Σ̂ block diagonal.
    """
    num_states, num_levels = len(cells.states), len(cells.levels)
    if cells.crossed and num_states * num_levels <= max(len(cells.level), 1024):
        return cells.state * np.int32(num_levels) + cells.level, num_levels, True
    if not cells.crossed:
        owner = np.zeros(num_levels, np.int32)
        owner[cells.level] = cells.state
        if not tabular or (owner[cells.level] != cells.state).any():
            return cells.level, num_levels, False
    used, index = np.unique(cells.state.astype(np.int64) * num_levels + cells.level, return_inverse=True)
    states = used // num_levels
    within = np.arange(len(used)) - np.searchsorted(states, states)
    width = int(within.max()) + 1
    return (states * width + within).astype(np.int32)[index], width, True


def _refuse_oversized(sizes: dict[str, Any], num_features: int | None) -> None:
    states, actions = sizes["num_states"], sizes["num_actions"]
    levels = sizes["num_instruments"] * (states if sizes["crossed"] else 1)
    features = num_features or states * actions
    coupled = actions if sizes["crossed"] and num_features is None else features
    remedy = "Give features= with fewer entries, coarsen the labels, or use iv.fit_formula."
    if coupled > MOST_COUPLED_FEATURES:
        crossing = (
            "" if sizes["crossed"] or num_features else "If it is valid, list the state in instrument=. "
        )
        raise InputError(
            f"{coupled:,} features would have to be solved for together, and the limit is "
            f"{MOST_COUPLED_FEATURES:,}. {crossing}{remedy}"
        )
    for name, size in (
        ("instrument levels", levels * coupled),
        ("states", sizes["has_next"] * states * features),
    ):
        if size > LARGEST_MATRIX:
            raise InputError(
                f"The table of {name} by features would have {size:,} entries, and the limit is "
                f"{LARGEST_MATRIX:,}. {remedy}"
            )
