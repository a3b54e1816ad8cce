"""One row of an evaluation as a linear IV regression of r on x = φ(s, a) − γφπ(s'), with target cᵀθ."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ...core.bellman import unknown_states
from ...core.cell_list import CellList
from ...core.finite import FiniteSummary
from ...core.matrices import SparseRows
from ...core.model import Model
from ...core.reach import leading_to, moves
from ...core.records import jit
from ...core.rows import RowSummary
from ...errors import InputError
from ..engine import Engine
from ..estimates import Estimates

Floats = NDArray[np.float64]

MOST_FEATURES = 2048
MOST_REGRESSOR_ENTRIES = 2**26


@dataclass(frozen=True, eq=False, kw_only=True)
class Regression:
    """The occupied cells.

    Attributes:
        basis: Ψ, as a sparse matrix.
        level: The column of Ψ that each cell is in, if Ψ holds dummies.
        pool: Codes of cells whose noise is probably alike: the state, if every level lies within one.
        cluster: Codes without gaps, or None for independent rows.
    """

    count: Floats
    mean: Floats
    ssd: Floats
    regressors: Floats
    target: Floats
    basis: Any
    level: NDArray[np.intp] | None
    pool: NDArray[np.intp]
    cluster: NDArray[np.intp] | None
    reward_range: tuple[float, float]


def refuse_beyond(limit: int, size: int, what: str) -> None:
    if size > limit:
        raise InputError(
            f"This problem is too large for robust_set: it has {size:,} {what}, and the limit is {limit:,}. "
            "Use fewer features, states or instrument levels, or judge conf_int by diagnostics()."
        )


def regression_of(estimates: Estimates, row: int, whole: bool) -> Regression:
    """Unless `whole`, leave out the states of a tabular fit that have no bearing on the row."""
    quantities, engine = estimates.quantities, estimates.problem.engine
    discount = 0.0 if quantities.horizon == 1 else quantities.discount
    target = quantities.signs[row] @ quantities.targets(quantities.terms[row])
    summary, policy = engine.source.summary, quantities.policy(row)
    if isinstance(summary, RowSummary):
        cells, parts = _of_rows(summary, engine.source.features, policy, discount)
    else:
        cells, parts = _of_levels(engine, policy, target, discount, whole)
    regressors = parts.pop("regressors")
    columns = np.flatnonzero((abs(regressors).sum(axis=0) > 0) | (target != 0))
    refuse_beyond(MOST_FEATURES, len(columns), "features")
    refuse_beyond(MOST_REGRESSOR_ENTRIES, len(cells) * len(columns), "cells × features")
    regressors = regressors[:, columns]
    count, total, ssd = (np.ravel(part)[cells] for part in (summary.count, summary.total, summary.ssd))
    return Regression(
        count=count,
        mean=total / count,
        ssd=ssd,
        regressors=regressors if isinstance(regressors, np.ndarray) else regressors.toarray(),
        target=target[columns],
        cluster=None if summary.cluster is None else _renumbered(np.asarray(summary.cluster)[cells]),
        reward_range=estimates.problem.reward_range,
        **parts,
    )


def _renumbered(codes: NDArray[Any]) -> NDArray[np.intp]:
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def _host_matrix(matrix: Any) -> Any:
    from scipy.sparse import csr_array

    if not isinstance(matrix, SparseRows):
        return np.asarray(matrix)
    rows = np.repeat(np.arange(matrix.shape[0]), matrix.columns.shape[1])
    return csr_array((np.ravel(matrix.entries), (rows, np.ravel(matrix.columns))), shape=matrix.shape)


def _of_rows(summary: RowSummary, features: Any, policy: Any, discount: float) -> tuple[Any, dict[str, Any]]:
    from scipy.sparse import csr_array

    refuse_beyond(MOST_FEATURES, summary.basis.shape[1], "instrument columns")
    cells = np.flatnonzero(summary.count)
    regressors = _host_matrix(features)[cells]
    if discount > 0:
        regressors = regressors - discount * _host_matrix(policy)[cells]
    basis = csr_array(_host_matrix(summary.basis)[cells])
    return cells, {"regressors": regressors, "basis": basis, "level": None, "pool": np.zeros_like(cells)}


def _of_levels(
    engine: Engine, policy: Floats, target: Floats, discount: float, whole: bool
) -> tuple[Any, dict[str, Any]]:
    from scipy.sparse import csr_array, eye_array

    summary, features = engine.source.summary, engine.source.features
    assert isinstance(summary, FiniteSummary)
    states, actions = summary.num_states, summary.num_actions
    cells, level, pair, next_state = _keys(summary)
    state, counted = pair // actions, np.ravel(summary.count)[cells]
    cut = doubtful = np.zeros(states, bool)
    if features is None and discount > 0:
        with jax.enable_x64(True):
            cut, doubtful = jax.device_get(_without_value(engine.model, policy, discount))

    if features is None and summary.crossed and not whole:
        followed = (discount > 0) & ~np.append(cut, [True, True])[next_state]
        origins = (target != 0).reshape(states, actions).any(axis=1)
        kept = _reached(origins, state[followed], next_state[followed])[state]
        cells, level, pair, next_state, state, counted = (
            key[kept] for key in (cells, level, pair, next_state, state, counted)
        )

    if features is None:
        table = eye_array(states * actions, format="csr")
    else:
        refuse_beyond(MOST_REGRESSOR_ENTRIES, len(cells) * features.shape[-1], "cells × features")
        table = features.reshape(states * actions, -1)
    regressors = table[pair]
    if discount > 0:
        # A state without a value takes that of the sound ones, as in the estimate. The last row is an ending.
        every_pair = np.arange(states * actions)
        acting = csr_array(
            (policy.ravel(), (every_pair // actions, every_pair)), (states + 1, len(every_pair))
        )
        sound = np.bincount(state, counted, states + 1) * np.append(~doubtful, False)
        stand_in = csr_array(sound[None] / max(sound.sum(), 1)) @ acting
        is_cut = np.append(cut, False)[:, None].astype(float)
        acting = csr_array(acting.multiply(1 - is_cut)) + csr_array(is_cut) @ stand_in
        regressors = regressors - discount * (acting @ table)[next_state]

    level = _renumbered(level)
    owner = np.zeros(level.max() + 1, np.intp)
    owner[level] = state
    pool = _renumbered(state) if (owner[level] == state).all() else np.zeros_like(level)
    basis = eye_array(len(owner), format="csr")[level]
    return cells, {"regressors": regressors, "basis": basis, "level": level, "pool": pool}


def _keys(summary: FiniteSummary) -> tuple[NDArray[Any], ...]:
    """Return the place, level, pair and next state of each occupied cell."""
    cells = np.flatnonzero(summary.count)
    if isinstance(summary, CellList):
        return cells, *(np.asarray(key)[cells] for key in (summary.level, summary.pair, summary.next_state))
    level, pair, next_state = np.unravel_index(cells, summary.count.shape)
    return cells, level, pair + level // summary.num_instruments * summary.num_actions, next_state


def _reached(
    origins: NDArray[np.bool_], source: NDArray[Any], destination: NDArray[Any]
) -> NDArray[np.bool_]:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    edges = (source.astype(np.int32), destination.astype(np.int32))
    graph = csr_array((np.ones(len(source)), edges), shape=(len(origins), len(origins)))
    return np.isfinite(dijkstra(graph, indices=np.flatnonzero(origins), min_only=True))


@jit()
def _without_value(model: Model, policy: Any, discount: Any) -> tuple[jax.Array, jax.Array]:
    """Say which states are unknown or endless under the policy, and which lead to those."""
    assert model.support is not None
    logged, unknown = moves(model.support, policy != 0), unknown_states(model, policy)
    cut = unknown | ~leading_to(logged[:, :-1], logged[:, -1] | unknown | (discount < 1))
    return cut, leading_to(logged[:, :-1], cut)
