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
from ..problem import Problem
from ..quantities import Quantities

Floats = NDArray[np.float64]

MOST_FEATURES = 2048
MOST_REGRESSOR_ENTRIES = 2**26


@dataclass(frozen=True, eq=False, kw_only=True)
class Regression:
    """The occupied cells, repeated for each equation.

    Attributes:
        basis: Ψ, as a sparse matrix.
        level: The column of Ψ that each cell is in, if Ψ holds dummies.
        pool: Codes of cells whose noise is probably alike: the state, if every level lies within one.
        cluster: Codes without gaps, or None for independent rows.
        equations: One for each policy involved, with its own columns of Ψ and its own pools.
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
    equations: int

    @property
    def cells(self) -> int:
        return len(self.count) // self.equations


@dataclass(frozen=True, eq=False, kw_only=True)
class _Design:
    """The places in the summary of the cells in use, and for each policy their x, dense or sparse."""

    places: NDArray[np.intp]
    regressors: list[Any]
    basis: Any
    level: NDArray[np.intp] | None
    pool: NDArray[np.intp]


def refuse_beyond(limit: int, size: int, what: str) -> None:
    if size > limit:
        raise InputError(
            f"This problem is too large for robust_set: it has {size:,} {what}, and the limit is {limit:,}. "
            "Use fewer features, states or instrument levels, or judge conf_int by diagnostics()."
        )


def looks_ahead(quantities: Quantities) -> bool:
    return quantities.discount > 0 and quantities.horizon != 1


def targets_by_policy(quantities: Quantities, row: int) -> tuple[list[Any], Floats]:
    """Gather a row's terms into one target for each distinct θ, and leave out those that cancel."""
    policies: list[Any] = []
    targets: list[Floats] = []
    terms = quantities.terms[row]
    for owner, target in zip(
        quantities.owner[terms], quantities.signs[row, :, None] * quantities.targets(terms), strict=True
    ):
        policy = quantities.policies[owner]
        for index, other in enumerate(policies):
            if not looks_ahead(quantities) or jax.tree.all(jax.tree.map(np.array_equal, policy, other)):
                targets[index] = targets[index] + target
                break
        else:
            policies.append(policy)
            targets.append(target)
    left = [index for index, target in enumerate(targets) if target.any()]
    return [policies[index] for index in left], np.array(targets)[left]


def regression_of(
    problem: Problem, policies: list[Any], targets: Floats, discount: float, whole: bool
) -> Regression:
    """Unless `whole`, leave out the states of a tabular fit that have no bearing on the targets.

    Each policy has a θ and a residual of its own. The first equation is the residuals' mean, and the others
    are their differences, in which the reward cancels.
    """
    from scipy.linalg import helmert
    from scipy.sparse import block_diag

    engine, equations = problem.engine, len(policies)
    summary = engine.source.summary
    if isinstance(summary, RowSummary):
        design = _of_rows(summary, engine.source.features, policies, discount)
    else:
        design = _of_levels(engine, policies, targets, discount, whole)
    used = np.array([abs(x).sum(axis=0) > 0 for x in design.regressors]) | (targets != 0)
    refuse_beyond(MOST_FEATURES, int(used.sum()), "features")
    refuse_beyond(
        MOST_REGRESSOR_ENTRIES, equations * len(design.places) * int(used.sum()), "cells × features"
    )
    blocks = [dense(x[:, np.flatnonzero(own)]) for x, own in zip(design.regressors, used, strict=True)]
    mixtures = helmert(equations, full=True) / np.sqrt(equations)

    def repeated(codes: NDArray[np.intp]) -> NDArray[np.intp]:
        return (codes + (codes.max() + 1) * np.arange(equations)[:, None]).ravel()

    count, total, ssd = (
        np.ravel(part)[design.places] for part in (summary.count, summary.total, summary.ssd)
    )
    differences = (0, (equations - 1) * len(count))
    cluster = None if summary.cluster is None else _renumbered(np.asarray(summary.cluster)[design.places])
    return Regression(
        count=np.tile(count, equations),
        mean=np.pad(total / count, differences),
        ssd=np.pad(ssd, differences),
        regressors=np.block([[share * x for share, x in zip(row, blocks, strict=True)] for row in mixtures]),
        target=targets[used],
        basis=block_diag([design.basis] * equations, format="csr"),
        level=None if design.level is None else repeated(design.level),
        pool=repeated(design.pool),
        cluster=None if cluster is None else np.tile(cluster, equations),
        reward_range=problem.reward_range,
        equations=equations,
    )


def dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _renumbered(codes: NDArray[Any]) -> NDArray[np.intp]:
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def _host_matrix(matrix: Any) -> Any:
    from scipy.sparse import csr_array

    if not isinstance(matrix, SparseRows):
        return np.asarray(matrix)
    rows = np.repeat(np.arange(matrix.shape[0]), matrix.columns.shape[1])
    return csr_array((np.ravel(matrix.entries), (rows, np.ravel(matrix.columns))), shape=matrix.shape)


def _of_rows(summary: RowSummary, features: Any, policies: list[Any], discount: float) -> _Design:
    from scipy.sparse import csr_array

    refuse_beyond(MOST_FEATURES, summary.basis.shape[1], "instrument columns")
    places = np.flatnonzero(summary.count)
    logged = _host_matrix(features)[places]
    return _Design(
        places=places,
        regressors=[
            logged - discount * _host_matrix(policy)[places] if discount else logged for policy in policies
        ],
        basis=csr_array(_host_matrix(summary.basis)[places]),
        level=None,
        pool=np.zeros_like(places),
    )


def _of_levels(
    engine: Engine, policies: list[Floats], targets: Floats, discount: float, whole: bool
) -> _Design:
    from scipy.sparse import eye_array

    summary, features = engine.source.summary, engine.source.features
    assert isinstance(summary, FiniteSummary)
    states, actions = summary.num_states, summary.num_actions
    places, level, pair, next_state = _keys(summary)
    cut = doubtful = np.zeros((len(policies), states), bool)
    if features is None and discount > 0:
        with jax.enable_x64(True):
            cut, doubtful = np.stack(
                [_without_value(engine.model, policy, discount) for policy in policies], 1
            )

    if features is None and summary.crossed and not whole:
        followed = (discount > 0) & np.append(~cut.all(axis=0), False)[np.minimum(next_state, states)]
        origins = (targets != 0).reshape(-1, states, actions).any(axis=(0, 2))
        kept = _reached(origins, pair[followed] // actions, next_state[followed])[pair // actions]
        places, level, pair, next_state = (key[kept] for key in (places, level, pair, next_state))

    if features is None:
        table = eye_array(states * actions, format="csr")
    else:
        refuse_beyond(MOST_REGRESSOR_ENTRIES, len(places) * features.shape[-1], "cells × features")
        table = features.reshape(states * actions, -1)
    state, level, regressors = pair // actions, _renumbered(level), [table[pair]]
    if discount > 0:
        rows = np.bincount(state, np.ravel(summary.count)[places], states)
        following = map(_next_pairs, policies, cut, np.where(doubtful, 0, rows))
        regressors = [regressors[0] - discount * (acting @ table)[next_state] for acting in following]

    owner = np.zeros(level.max() + 1, np.intp)
    owner[level] = state
    return _Design(
        places=places,
        regressors=regressors,
        basis=eye_array(len(owner), format="csr")[level],
        level=level,
        pool=_renumbered(state) if (owner[level] == state).all() else np.zeros_like(level),
    )


def _next_pairs(policy: Floats, cut: NDArray[np.bool_], sound_rows: Floats) -> Any:
    """Return the chance of each (s', a') after each s' and after an ending, as a sparse matrix.

    A state that is `cut` has no value, and takes that of the sound states, as it does in the estimate.
    """
    from scipy.sparse import csr_array

    pairs = np.arange(policy.size)
    chances = np.where(cut[:, None], 0, policy).ravel()
    acting = csr_array((chances, (pairs // policy.shape[1], pairs)), (len(policy) + 1, policy.size))
    stand_in = csr_array(np.append(sound_rows, 0)[None] / max(sound_rows.sum(), 1)) @ acting
    return acting + csr_array(np.append(cut, False)[:, None].astype(float)) @ stand_in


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
