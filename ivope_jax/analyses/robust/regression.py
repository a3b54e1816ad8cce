"""One row of an evaluation as a linear IV regression of r on x = φ(s, a) − γφπ(s'), with target cᵀθ."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ...core.model import Model, Valueless
from ...core.numerics.matrices import SparseRows
from ...core.numerics.rows import Rows, block
from ...core.summaries.finite import CellList, FiniteSummary
from ...data.cells.graph import reachable
from ...data.tables.columns import Floats
from ...errors import InputError
from ...problems.problem import Problem
from ...runtime import programs
from ...runtime.engine import Engine
from ...runtime.quantities import Quantities

MOST_FEATURES = 2048
MOST_REGRESSOR_ENTRIES = 2**26


@dataclass(frozen=True, eq=False, kw_only=True)
class Regression:
    """The occupied cells, repeated for each equation.

    Attributes:
        weight: The sampling weight of each cell's typical row, by which rows count in the three moments.
        shift: The mean reward under w² less `mean`, and `squared_ssd` the squared deviations under w².
        basis: Ψ, as a sparse matrix.
        level: The column of Ψ that each cell is in, if Ψ holds dummies.
        pool: Codes of cells whose noise is probably alike: the state, if every level lies within one.
        cluster: Codes without gaps, or None for independent rows.
        equations: One for each policy involved, with its own columns of Ψ and its own pools.
    """

    count: Floats
    mean: Floats
    ssd: Floats
    weight: Floats
    shift: Floats
    squared_ssd: Floats
    regressors: Floats
    target: Floats
    basis: Any
    level: NDArray[np.intp] | None
    pool: NDArray[np.intp]
    cluster: NDArray[np.intp] | None
    reward_range: tuple[float, float]
    equations: int

    @property
    def squared_count(self) -> Floats:
        return self.count * self.weight

    def effective_rows(self, codes: NDArray[Any]) -> Floats:
        """Return how many rows of equal weight have each code, given for the first cells."""
        count, squares = (np.bincount(codes, x[: len(codes)]) for x in (self.count, self.squared_count))
        return count * (count / squares)

    @property
    def cells(self) -> int:
        return len(self.count) // self.equations


def refuse_beyond(limit: int, size: int, what: str) -> None:
    if size > limit:
        raise InputError(
            f"This problem is too large for robust_set: it has {size:,} {what}, and the limit is {limit:,}. "
            "Use fewer features, states or instrument levels, or judge conf_int by diagnostics()."
        )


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
            if not quantities.looks_ahead or jax.tree.all(jax.tree.map(np.array_equal, policy, other)):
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
    summary: Any = engine.source.summary
    if not summary.instrument.disjoint:
        refuse_beyond(MOST_FEATURES, summary.instrument.width, "instrument columns")
    if problem.features.finite:
        summary = engine.judge(_listed, engine.estimator.summary)
        places, state, regressors = _regressors_by_pair(engine, summary, policies, targets, discount, whole)
    else:
        places = np.flatnonzero(summary.count)
        state, logged = np.zeros_like(places), _host_matrix(problem.features.array)[places]
        regressors = [
            logged - discount * _host_matrix(problem.feature_map.next_features(problem, policy))[places]
            if discount
            else logged
            for policy in policies
        ]
    basis, level, pool = _instrument(summary.instrument, places, state)
    used = np.array([abs(x).sum(axis=0) > 0 for x in regressors]) | (targets != 0)
    refuse_beyond(MOST_FEATURES, int(used.sum()), "features")
    refuse_beyond(MOST_REGRESSOR_ENTRIES, equations * len(places) * int(used.sum()), "cells × features")
    blocks = [dense(x[:, np.flatnonzero(own)]) for x, own in zip(regressors, used, strict=True)]
    mixtures = helmert(equations, full=True) / np.sqrt(equations)

    def repeated(codes: NDArray[np.intp]) -> NDArray[np.intp]:
        return (codes + (codes.max() + 1) * np.arange(equations)[:, None]).ravel()

    zero = np.zeros_like(summary.count)
    parts = (*summary.moments, zero + summary.row_weight, summary.shifted(zero, 1), summary.squared.ssd)
    count, total, ssd, weight, shift, squared_ssd = (np.ravel(part)[places] for part in parts)
    differences = (0, (equations - 1) * len(count))
    cluster = None if summary.cluster is None else _renumbered(np.asarray(summary.cluster)[places])
    return Regression(
        count=np.tile(count, equations),
        mean=np.pad(total / count, differences),
        ssd=np.pad(ssd, differences),
        weight=np.tile(weight, equations),
        shift=np.pad(shift, differences),
        squared_ssd=np.pad(squared_ssd, differences),
        regressors=np.block([[share * x for share, x in zip(row, blocks, strict=True)] for row in mixtures]),
        target=targets[used],
        basis=block_diag([basis] * equations, format="csr"),
        level=None if level is None else repeated(level),
        pool=repeated(pool),
        cluster=None if cluster is None else np.tile(cluster, equations),
        reward_range=problem.facts.reward_range,
        equations=equations,
    )


def dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _renumbered(codes: NDArray[Any]) -> NDArray[np.intp]:
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def _host_matrix(matrix: Any) -> Any:
    if isinstance(matrix, SparseRows):
        return programs.on_host(SparseRows.in_scipy, matrix).tocoo().tocsr()  # Which merges the spare slots.
    return (
        programs.on_host(block, matrix, np.arange(matrix.shape[0]))
        if isinstance(matrix, Rows)
        else np.asarray(matrix)
    )


def _instrument(
    instrument: Any, places: NDArray[np.intp], state: NDArray[Any]
) -> tuple[Any, Any, NDArray[np.intp]]:
    """Return the `basis`, `level` and `pool` of a `Regression`."""
    from scipy.sparse import csr_array, eye_array

    if not instrument.disjoint:
        return csr_array(_host_matrix(instrument.matrix)[places]), None, np.zeros_like(places)
    level = _renumbered(instrument.codes[places])
    owner = np.zeros(level.max() + 1, np.intp)
    owner[level] = state
    pool = _renumbered(state) if (owner[level] == state).all() else np.zeros_like(level)
    return eye_array(len(owner), format="csr")[level], level, pool


def _listed(summary: FiniteSummary) -> CellList:
    return summary.as_list()


def _valueless(model: Model, policy: Any, discount: Any) -> Valueless:
    return model.support.valueless(model, policy, discount)


def _regressors_by_pair(
    engine: Engine, cells: Any, policies: list[Floats], targets: Floats, discount: float, whole: bool
) -> tuple[NDArray[np.intp], NDArray[Any], list[Any]]:
    """Return the places of the cells in use, their states, and for each policy their x, dense or sparse."""
    from scipy.sparse import eye_array

    features, states, actions = engine.source.features, cells.num_states, cells.num_actions
    each = (
        [engine.judge(_valueless, engine.model, policy, discount) for policy in policies] if discount else []
    )
    without_value = [found.lacking for found in each]
    places = np.flatnonzero(cells.count)
    if features.num_blocks(cells) > 1 and not whole:
        state, next_state = cells.pair[places] // actions, cells.next_state[places]
        valued = ~np.all(without_value, axis=0) if discount else np.zeros(states, bool)
        followed = np.append(valued, False)[np.minimum(next_state, states)]
        origins = (targets != 0).reshape(-1, states, actions).any(axis=(0, 2))
        places = places[reachable(origins, state[followed], next_state[followed])[state]]

    if features.tabular:
        table = eye_array(features.width, format="csr")
    else:
        refuse_beyond(MOST_REGRESSOR_ENTRIES, len(places) * features.width, "cells × features")
        table = features.array.reshape(states * actions, -1)
    state, logged = cells.pair[places] // actions, table[cells.pair[places]]
    rows = np.bincount(state, cells.count[places], states)
    following = (
        _next_pairs(policy, cut, rows * found.sound)
        for policy, cut, found in zip(policies, without_value, each, strict=False)
    )
    regressors = [
        logged - discount * (acting @ table)[np.minimum(cells.next_state[places], states)]
        for acting in following
    ]
    return places, state, regressors or [logged]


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
