"""From cells on the host to the core's summary, in the layout that suits their number."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.features.contract import Features
from ...core.instruments.basis import Basis
from ...core.instruments.levels import GridLevels, Levels
from ...core.summaries.finite import CellList, FiniteSummary
from ...core.summaries.grid import Grid
from ...core.summaries.summary import Summary
from ...errors import InputError
from ..logs.logs import Logs
from ..matrices.padding import padded
from ..rows.start_rows import StartRows
from ..tables.coding import Coded

ALWAYS_A_GRID = 2**16
LARGEST_GRID = 2**23
LARGEST_MATRIX = 2**27
MOST_COUPLED_FEATURES = 4096


def without_instrument(cells: Logs, width: int) -> Logs:
    """Return the same cells with (state, action) as their instrument.

    Each state gets `width` levels or more, so that the fit can run the programs of one with as many.
    """
    level = Coded(cells.action, np.arange(max(width, len(cells.actions))))
    return replace(cells, keys={**cells.keys, "level": level}, crossed=True)


def to_summary(cells: Logs, features: Features, in_order: bool = False) -> FiniteSummary:
    """Return a summary whose leaves are NumPy arrays. If `in_order`, clustered cells keep their places."""
    num_states, num_actions, has_next = len(cells.states), len(cells.actions), cells.next_state is not None
    sizes: dict[str, Any] = {"num_states": num_states, "num_actions": num_actions, "has_next": has_next}
    pair = cells.state * np.int32(num_actions) + cells.action
    next_state = np.zeros_like(pair) if cells.next_state is None else cells.next_state
    if cells.basis is not None:
        _refuse_oversized(cells, features, 1, cells.basis.shape[1])
        from ..matrices.conditioning import conditioned_basis  # Plain fits are spared SciPy's import.

        basis = Basis(rows=conditioned_basis(cells.basis[cells.level], cells.count)[0])
        keys: dict[str, Any] = {"pair": padded(pair, "edge"), "next_state": padded(next_state, "edge")}
        keys["forced"] = None if cells.forced is None else padded(cells.forced)
        return CellList(**sizes, **keys, instrument=basis, **cells.moments())

    level, strata, per_stratum = _levels(cells, features.tabular)
    _refuse_oversized(cells, features, strata, per_stratum)
    shape = (strata * per_stratum, num_states * num_actions // strata, num_states + 1 if has_next else 1)
    dense_enough = math.prod(shape) <= max(ALWAYS_A_GRID, min(LARGEST_GRID, 32 * len(pair)))
    plain = cells.cluster is None and cells.weights is None and cells.followed is None
    if dense_enough and plain:
        moments = _on_grid(cells, _groups(cells, level, strata) * shape[2] + next_state, shape)
        return Grid(**sizes, instrument=GridLevels(strata=strata, per_stratum=per_stratum), **moments)

    order: Any = slice(None)
    if cells.cluster is not None and not in_order:
        order = np.argsort(cells.cluster.astype(np.int64) * shape[0] + level, kind="stable")
    levels = Levels(
        codes=padded(level[order], "edge"),
        strata=strata,
        per_stratum=per_stratum,
        ordered=cells.cluster is not None and not in_order,
    )
    keys = {"pair": padded(pair[order], "edge"), "next_state": padded(next_state[order], "edge")}
    return CellList(**sizes, **keys, instrument=levels, **cells.moments(order))


def _groups(cells: Logs, level: NDArray[np.int32], strata: int) -> NDArray[np.int64]:
    """Number each cell's (level, state, action) as a grid does."""
    pairs, actions = len(cells.states) * len(cells.actions) // strata, len(cells.actions)
    return level.astype(np.int64) * pairs + (cells.state * actions + cells.action) % pairs


def placed_in(summary: Summary, rows: StartRows, cells: Logs, tabular: bool) -> StartRows:
    """Return the rows of a start with their places among the summary's units."""
    if summary.cluster is not None or summary.weights is not None or rows.place is None:
        return rows
    if summary.instrument.num_strata == len(cells.states):  # The start is then uncorrelated with the fit.
        return replace(rows, place=None)
    if not isinstance(summary, Grid):
        return rows
    return replace(
        rows, place=np.where(rows.place < 0, -1, places_on_grid(summary, cells, tabular)[rows.place])
    )


def places_on_grid(grid: Grid, cells: Logs, tabular: bool) -> NDArray[np.int64]:
    groups = _groups(cells, *_levels(cells, tabular)[:2])
    return groups * grid.count.shape[2] + (0 if cells.next_state is None else cells.next_state)


def _on_grid(cells: Logs, place: NDArray[Any], shape: tuple[int, ...]) -> dict[str, Any]:
    def add(values: NDArray[np.float64]) -> NDArray[Any]:
        return np.bincount(place, values, math.prod(shape))

    if (place[1:] > place[:-1]).all():
        count, total, ssd = np.zeros((3, math.prod(shape)))
        count[place], total[place], ssd[place] = cells.count, cells.count * cells.mean, cells.ssd
    else:  # Cells share a place once the instrument is dropped.
        count, total = add(cells.count), add(cells.count * cells.mean)
        ssd = add(cells.ssd + cells.count * (cells.mean - total[place] / count[place]) ** 2)
    return {"count": count.reshape(shape), "total": total.reshape(shape), "ssd": ssd.reshape(shape)}


def _levels(cells: Logs, tabular: bool) -> tuple[NDArray[np.int32], int, int]:
    """Return the core's level codes, its strata and the levels in each.

    Levels that each belong to one state (judges within courts, or a column that the user crossed) are
    numbered within their state. That is the same instrument, and it makes Σ̂ block diagonal.
    """
    num_states, num_levels = len(cells.states), len(cells.keys["level"].labels)
    if cells.crossed and num_states * num_levels <= max(len(cells.level), 1024):
        return cells.state * np.int32(num_levels) + cells.level, num_states, num_levels
    if not cells.crossed:
        owner = np.zeros(num_levels, np.int32)
        owner[cells.level] = cells.state
        if not tabular or (owner[cells.level] != cells.state).any():
            return cells.level, 1, num_levels
    used, index = np.unique(cells.state.astype(np.int64) * num_levels + cells.level, return_inverse=True)
    states = used // num_levels
    within = np.arange(len(used)) - np.searchsorted(states, states)
    width = int(within.max()) + 1
    return (states * width + within).astype(np.int32)[index], num_states, width


def _refuse_oversized(cells: Logs, features: Features, strata: int, per_stratum: int) -> None:
    states, levels = len(cells.states), strata * per_stratum
    coupled = features.width // (strata if features.tabular else 1)
    remedy = "Give features= with fewer entries, coarsen the labels, or use iv.fit_formula."
    if coupled > MOST_COUPLED_FEATURES:
        crossing = (
            "If it is valid, list the state in instrument=. " if features.tabular and strata < states else ""
        )
        raise InputError(
            f"{coupled:,} features would have to be solved for together, and the limit is "
            f"{MOST_COUPLED_FEATURES:,}. {crossing}{remedy}"
        )
    for name, size in (
        ("instrument levels", levels * coupled),
        ("states", (cells.next_state is not None) * states * features.width),
    ):
        if size > LARGEST_MATRIX:
            raise InputError(
                f"The table of {name} by features would have {size:,} entries, and the limit is "
                f"{LARGEST_MATRIX:,}. {remedy}"
            )
