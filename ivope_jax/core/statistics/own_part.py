"""The part of each row's fitted value that is its own, or its cluster's, and the moments that it makes.

D holds the blocks of the projection on the excluded instruments that pair a row with its own cluster. It is
applied to as few regressors as will give ΦᵀDΦ and ΦᵀDY, since each takes a pass over the logs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar, cast

from jax import Array
from jaxtyping import Float

from ..features.contract import Features, FiniteFeatures
from ..features.one_hot import OneHot
from ..instruments.basis import Basis
from ..instruments.levels import LARGEST_TABLE
from ..numerics.arithmetic import einsum, matmul
from ..numerics.backend import lax, xp
from ..summaries.dynamics import Dynamics, StateDynamics
from ..summaries.finite import CellList, FiniteSummary
from ..summaries.summary import Summary
from .leverage import Leverage

# Compiled programs take so many regressors at a time.
AT_ONCE = 16

# In each block of Σ̂, m combinations of the features. Blocks share no row, so a pass serves one of each.
Vectors = Float[Array, "B k m"]
Outcomes = tuple[Float[Array, " d"], Dynamics | None]
Result = TypeVar("Result")


def by_block(summary: Summary, groups: Array, blocks: int) -> Float[Array, " B"]:
    if blocks == 1:
        return groups.sum()[None]
    return summary.instrument.sums(groups).reshape(blocks, -1).sum(axis=1)


@dataclass(frozen=True, eq=False)
class OwnPart:
    """D, applied to each combination of the features in turn. Where `by_rows`, it is only the diagonal."""

    summary: Summary
    features: Features
    leverage: Leverage
    by_rows: Array

    @staticmethod
    def of(summary: Summary, features: Features, leverage: Leverage, by_rows: Array, most: int) -> "OwnPart":
        """Choose the form that takes the fewest passes for so many combinations."""
        kind = OwnPart
        if isinstance(summary, CellList) and summary.discrete and summary.cluster is None:
            kind = OwnRows
        elif isinstance(summary, FiniteSummary) and summary.discrete and summary.pairs_per_level < most:
            kind = OwnPairs if summary.num_pairs * summary.grid_shape[2] <= LARGEST_TABLE else OwnPart
        return kind(summary, features, leverage, by_rows)

    def cross(self, vectors: Vectors) -> Vectors:
        """Return the mean of ΦᵀDΦV."""
        summary, count = self.summary, self.summary.group_count
        columns = self._each(lambda own: self.features.moments(summary, count * own), vectors)
        return columns.T.reshape(vectors.shape) / summary.num_rows

    def outcomes(self, vectors: Vectors, weights: Vectors) -> Outcomes:
        """Return `weights` times the means of VᵀΦᵀDr and of VᵀΦᵀD onehot(s')."""
        summary, blocks = self.summary, len(vectors)
        total, weights = summary.by_group(summary.total), weights / summary.num_rows
        if not summary.discrete:
            own = self._each(lambda own: own, vectors)
            logs = replace(summary, instrument=Basis(rows=own.T))
            moves = logs.dynamics(weights.mT) if summary.has_next else None
            return matmul(weights[0], matmul(own, total)), moves

        def sums(own: Array) -> tuple[Array, Array | None]:
            moves = (
                cast(FiniteSummary, summary).next_states_by_block(own, blocks) if summary.has_next else None
            )
            return by_block(summary, own * total, blocks), moves

        rewards, arrivals = self._each(sums, vectors)
        reward = einsum("bkm,mb->bk", weights, rewards).ravel()
        if arrivals is None:
            return reward, None
        return reward, StateDynamics(matrix=matmul(weights, arrivals.swapaxes(0, 1)).reshape(len(reward), -1))

    def _each(self, read: Callable[[Array], Result], vectors: Vectors) -> Result:
        diagonal = self.leverage.own
        blocks = self.leverage.clusters.own_part(self.summary, diagonal)

        def column(vector: Array) -> Result:
            regressor = self.features.at(self.summary, vector)
            return read(lax.cond(self.by_rows, lambda x: diagonal * x, blocks, regressor))

        return lax.map(column, vectors.reshape(-1, vectors.shape[2]).T, batch_size=AT_ONCE)


class OwnPairs(OwnPart):
    """For a table of many features and few actions. D is applied to each action's dummy, in every state."""

    def _tabular(self) -> tuple[OwnPart, Vectors, Float[Array, "pairs d"]]:
        logs = cast(FiniteSummary, self.summary)
        dummies = xp.tile(xp.eye(logs.pairs_per_level), (logs.instrument.num_strata, 1, 1))
        one_hot = OneHot(num_states=logs.num_states, num_actions=logs.num_actions)
        table = cast(FiniteFeatures, self.features).in_blocks(logs).reshape(logs.num_pairs, -1)
        return OwnPart(logs, one_hot, self.leverage, self.by_rows), dummies, table

    def cross(self, vectors: Vectors) -> Vectors:
        tabular, dummies, table = self._tabular()
        own = matmul(tabular.cross(dummies), matmul(table, vectors[0]).reshape(*dummies.shape[:2], -1))
        return matmul(table.T, own.reshape(len(table), -1))[None]

    def outcomes(self, vectors: Vectors, weights: Vectors) -> Outcomes:
        tabular, dummies, table = self._tabular()
        reward, moves = tabular.outcomes(dummies, dummies)
        from_pairs = matmul(weights[0], matmul(table, vectors[0]).T)
        moves = moves and StateDynamics(matrix=matmul(from_pairs, cast(StateDynamics, moves).matrix))
        return matmul(from_pairs, reward), moves


class OwnRows(OwnPart):
    """For a list of independent rows. These are the moments of least squares, weighted by the diagonal."""

    def cross(self, vectors: Vectors) -> Vectors:
        logs = replace(self.summary, count=self.summary.count * self.leverage.own)
        mean = xp.where(logs.num_rows > 0, self.features.second_moment(logs) * logs.num_rows, 0)
        return matmul(mean, vectors) / self.summary.num_rows

    def outcomes(self, vectors: Vectors, weights: Vectors) -> Outcomes:
        cells = cast(CellList, self.summary)
        logs = cells.by_pairs().rescaled(self.leverage.own / cells.num_rows)
        table = (
            cast(FiniteFeatures, self.features).in_blocks(cells).reshape(len(vectors), -1, vectors.shape[1])
        )
        mix, rewards = matmul(weights, vectors.mT), self.features.moments(cells, logs.total)
        reward = matmul(mix, rewards.reshape(*mix.shape[:2], 1)).ravel()
        if not cells.has_next:
            return reward, None
        # The product is the same either way round, and takes the smaller table.
        if cells.num_pairs * table.shape[2] <= len(reward) * cells.num_states:
            return reward, logs.dynamics(matmul(table, mix.mT))
        return reward, logs.dynamics(table).premultiplied(mix)
