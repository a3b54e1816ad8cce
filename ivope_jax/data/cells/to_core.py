"""From cells on the host to the core's summary, in the layout that suits their number."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.features.contract import Features
from ...core.instruments.basis import Basis
from ...core.instruments.levels import GridLevels, Levels
from ...core.summaries.cell_list import CellList
from ...core.summaries.finite import FiniteSummary
from ...core.summaries.grid import Grid
from ...core.summaries.summary import Summary
from ...errors import InputError
from ..matrices.padding import padded, padded_moments
from ..rows.start_rows import StartRows
from ..rows.weights import for_each_cell
from .cells import Cells, Labels

ALWAYS_A_GRID = 2**16
LARGEST_GRID = 2**23
LARGEST_MATRIX = 2**27
MOST_COUPLED_FEATURES = 4096


def without_instrument(cells: Cells, width: int) -> Cells:
    """Return the same cells with (state, action) as their instrument.

    Each state gets `width` levels or more, so that the fit can run the programs of one with as many.
    """
    levels = cells.actions + (None,) * (width - len(cells.actions))
    return replace(cells, level=cells.action, levels=levels, crossed=True)


def one_cell_for_each_row(cells: Cells) -> Cells:
    """Return the history's transitions in their order, in its units, and with the state trusted."""
    history, keys = cells.history and cells.history.transitions, cells.row_keys
    assert history is not None and keys is not None and history.unit is not None

    def codes(role: str, labels: Labels) -> NDArray[np.int32]:
        place = {label: code for code, label in enumerate(labels)}
        known = [place.get(label, 0) for label in keys[role].values()]
        return np.array([*known, len(labels), len(labels) + 1], np.int32)[keys[role].codes]

    return replace(
        cells,
        state=codes("state", cells.states),
        action=codes("action", cells.actions),
        next_state=codes("next_state", cells.states),
        level=history.rows.astype(np.int32) if history.nudges else codes("level", cells.levels),
        basis=history.nudges and history.nudges.crossed,
        cluster=history.unit[history.rows],
        ways=history.ways,
        weights=history.weights,
        count=history.mass[history.rows],
        mean=history.reward[history.rows],
        ssd=np.zeros(len(history.rows)),
        followed=None,
    )


def to_summary(cells: Cells, features: Features, in_order: bool = False) -> FiniteSummary:
    """Return a summary whose leaves are NumPy arrays. If `in_order`, clustered cells keep their places."""
    num_states, num_actions, has_next = len(cells.states), len(cells.actions), cells.next_state is not None
    sizes: dict[str, Any] = {"num_states": num_states, "num_actions": num_actions, "has_next": has_next}
    pair = cells.state * np.int32(num_actions) + cells.action
    next_state = np.zeros_like(pair) if cells.next_state is None else cells.next_state
    if cells.basis is not None:
        _refuse_oversized(cells, features, 1, cells.basis.shape[1])
        from ..matrices.conditioning import conditioned_basis  # Plain fits are spared SciPy's import.

        basis = Basis(rows=conditioned_basis(cells.basis[cells.level], cells.count)[0])
        return _as_list(
            cells, {"pair": pair, "next_state": next_state}, slice(None), instrument=basis, **sizes
        )

    level, strata, per_stratum = _levels(cells, features.tabular)
    _refuse_oversized(cells, features, strata, per_stratum)
    shape = (strata * per_stratum, num_states * num_actions // strata, num_states + 1 if has_next else 1)
    group = _groups(cells, level, strata)
    censored = bool(next_state.max() > num_states) and cells.followed is None
    dense_enough = math.prod(shape) <= max(ALWAYS_A_GRID, min(LARGEST_GRID, 32 * len(pair)))
    plain = cells.cluster is None and cells.weights is None and cells.followed is None
    if dense_enough and plain and not censored:
        moments = _on_grid(cells, group * shape[2] + next_state, shape)
        return Grid(**sizes, instrument=GridLevels(strata=strata, per_stratum=per_stratum), **moments)

    keys = {"pair": pair, "next_state": next_state}
    if censored:
        keys["peers"] = np.unique(group, return_inverse=True)[1].astype(np.int32)
    order: Any = slice(None)
    if cells.cluster is not None and not in_order:
        order = np.argsort(cells.cluster.astype(np.int64) * shape[0] + level, kind="stable")
    levels = Levels(
        codes=padded(level[order], "edge"),
        strata=strata,
        per_stratum=per_stratum,
        ordered=cells.cluster is not None and not in_order,
    )
    return _as_list(cells, keys, order, instrument=levels, **sizes)


def _groups(cells: Cells, level: NDArray[np.int32], strata: int) -> NDArray[np.int64]:
    """Number each cell's (level, state, action) as a grid does."""
    pairs, actions = len(cells.states) * len(cells.actions) // strata, len(cells.actions)
    return level.astype(np.int64) * pairs + (cells.state * actions + cells.action) % pairs


def placed_in(summary: Summary, rows: StartRows, cells: Cells, tabular: bool) -> StartRows:
    """Return the rows of a start with their places among the summary's units."""
    if summary.cluster is not None or summary.weights is not None or rows.place is None:
        return rows
    if summary.instrument.num_strata == len(cells.states):  # The start is then uncorrelated with the fit.
        return replace(rows, place=None)
    if not isinstance(summary, Grid):
        return rows
    groups = _groups(cells, *_levels(cells, tabular)[:2])
    places = groups * summary.count.shape[2] + (0 if cells.next_state is None else cells.next_state)
    return replace(rows, place=np.where(rows.place < 0, -1, places[rows.place]))


def _as_list(cells: Cells, keys: dict[str, Any], order: Any, **others: Any) -> CellList:
    cluster = None if cells.cluster is None else cells.cluster[order]
    if cells.followed is not None:
        others["followed"] = padded(cells.followed[order])
    count, total, ssd = cells.count[order], (cells.count * cells.mean)[order], cells.ssd[order]
    weights = for_each_cell(cells.weights, lambda values: values[order])
    moments = padded_moments(count, total, ssd, cluster, weights, cells.ways)
    columns: dict[str, Any] = {name: padded(key[order], "edge") for name, key in keys.items()}
    return CellList(**columns, **moments, **others)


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


def _levels(cells: Cells, tabular: bool) -> tuple[NDArray[np.int32], int, int]:
    """Return the core's level codes, its strata and the levels in each.

    Levels that each belong to one state (judges within courts, or a column that the user crossed) are
    numbered within their state. That is the same instrument, and it makes Σ̂ block diagonal.
    """
    num_states, num_levels = len(cells.states), len(cells.levels)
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


def _refuse_oversized(cells: Cells, features: Features, strata: int, per_stratum: int) -> None:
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
