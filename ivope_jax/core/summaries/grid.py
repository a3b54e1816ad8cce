"""The dense layout: every cell has its place, so that sums over cells are matrix products."""

from typing import Any

from jax import Array
from jaxtyping import Float

from ..instruments.levels import GridLevels, Levels
from ..numerics.arithmetic import block_product, divide, matmul
from ..numerics.backend import xp
from ..numerics.records import record
from .cell_list import CellList
from .dynamics import StateDynamics
from .finite import FiniteSummary
from .summary import pool

# Up to this many cells, variances come from deviations cell by cell, which cannot cancel.
SMALL_GRID = 2**14


@record
class Grid(FiniteSummary):
    """Cells on the axes (level, pair within the level, next state). Groups keep a last axis of length one."""

    instrument: GridLevels

    @property
    def _shape_by_stratum(self) -> tuple[int, int, int]:
        return self.instrument.strata, self.instrument.per_stratum, self.pairs_per_level

    @property
    def variance_by_group(self) -> bool:
        return self.count.size > SMALL_GRID

    @property
    def variance_entries(self) -> int:
        return self.instrument.width * self.pairs_per_level if self.variance_by_group else self.count.size

    @property
    def cell_count(self) -> Float[Array, "Z pairs S+1"]:
        return self.count

    def by_group(self, cells: Array) -> Array:
        return cells.sum(axis=2, keepdims=True)

    def by_level_and_pair(self, groups: Array) -> Array:
        return groups[:, :, 0]

    def by_pair(self, groups: Array) -> Array:
        return groups.reshape(self._shape_by_stratum).sum(axis=1).reshape(self.num_states, self.num_actions)

    def table_sums(self, count: Array, table: Array) -> Array:
        return block_product(self.by_level_and_pair(count), table)

    def at_pairs(self, table: Array) -> Array:
        spread = xp.broadcast_to(table.reshape(-1, 1, self.pairs_per_level), self._shape_by_stratum)
        return spread.reshape(-1, self.pairs_per_level, 1)

    def at_next(self, next_values: Array) -> Array:
        return self._padded(next_values)[None, None, :]

    def _padded(self, next_values: Array) -> Array:
        return xp.append(next_values, 0) if self.has_next else xp.zeros(1)

    def _sum_over_next(self, padded: Array) -> Array:
        # Under `vmap` over policies this is one matrix product for all of them.
        return matmul(self.cell_count.reshape(-1, len(padded)), padded).reshape(*self.count.shape[:2], 1)

    def _centred(self, next_values: Array) -> tuple[Array, Array]:
        values = self._padded(next_values)
        typical = matmul(self.arrivals().sum(axis=0), values) / self.num_rows
        return typical, values - typical

    def next_sums(self, next_values: Array) -> Array:
        typical, values = self._centred(next_values)
        return self._sum_over_next(values) + typical * self.group_count

    def spread_within_groups(self, next_values: Array) -> Array:
        if self.variance_by_group:
            return PooledGrid.of(self).spread_within_groups(next_values)
        outcome = self.total + self.count * self.at_next(next_values)
        ssd = pool((self.count, outcome, self.ssd), self.by_group, lambda groups: groups)[2]
        return self.instrument.at(self.instrument.sums(ssd))

    @property
    def reward_reach(self) -> Array:
        """The furthest that a cell's mean reward lies from that of its group."""
        deviation = self.mean - divide(self.by_group(self.total), self.group_count)
        return xp.where(self.count > 0, xp.abs(deviation), 0).max()

    def reach_within_groups(self, next_values: Array) -> Array:
        values, logged = self._padded(next_values), self.arrivals().sum(axis=0) > 0
        return (
            self.reward_reach
            + values.max(where=logged, initial=-xp.inf)
            - values.min(where=logged, initial=xp.inf)
        )

    def arrivals(self) -> Float[Array, "Z S+1"]:
        """Count each level's rows by next state."""
        return self.count.sum(axis=1)

    def dynamics(self, coefficients: Array) -> StateDynamics:
        sums = matmul(coefficients.mT, self.arrivals().reshape(*coefficients.shape[:2], -1))
        return StateDynamics(matrix=sums[:, :, :-1].reshape(-1, self.num_states))

    def successors(self) -> Array:
        logged = (self.cell_count > 0).reshape(*self._shape_by_stratum, -1).any(axis=1)
        return logged.reshape(self.num_states, self.num_actions, -1)

    def endings(self) -> Array:
        return self.by_pair(self.cell_count[:, :, -1:]) > 0

    def as_list(self) -> CellList:
        level, pair, next_state = (axis.ravel() for axis in xp.indices(self.count.shape, xp.int32))
        strata, per_stratum, _ = self._shape_by_stratum
        return CellList(
            **self.sizes,
            instrument=Levels(codes=level, strata=strata, per_stratum=per_stratum),
            pair=pair + level // per_stratum * self.num_actions,
            next_state=next_state,
            count=self.count.ravel(),
            total=self.total.ravel(),
            ssd=self.ssd.ravel(),
        )


@record
class PooledGrid(Grid):
    """A view of a grid with the sums that no policy enters into. Like `Grouped`, it serves Theorem 4.2 alone.

    Attributes:
        deviations: The rewards less their groups' means, added up by level and next state.
    """

    cells: Float[Array, "Z pairs S+1"]
    by_next_state: Float[Array, "Z S+1"]
    deviations: Float[Array, "Z S+1"]
    furthest_reward: Array

    @staticmethod
    def of(grid: Any) -> "PooledGrid":
        count, total, ssd = pool((grid.count, grid.total, grid.ssd), grid.by_group, lambda groups: groups)
        return PooledGrid(
            **grid.sizes,
            instrument=grid.instrument,
            count=count,
            total=total,
            ssd=ssd,
            cells=grid.count,
            furthest_reward=grid.reward_reach,
            by_next_state=grid.arrivals(),
            deviations=(grid.total - grid.count * divide(total, count)).sum(axis=1),
        )

    @property
    def variance_by_group(self) -> bool:
        return True

    @property
    def cell_count(self) -> Array:
        return self.cells

    @property
    def reward_reach(self) -> Array:
        return self.furthest_reward

    def arrivals(self) -> Array:
        return self.by_next_state

    def spread_within_groups(self, next_values: Array) -> Array:
        levels, (_, values) = self.instrument, self._centred(next_values)
        between = levels.sums(divide(1, self.count) * self._sum_over_next(values) ** 2)
        squares = matmul(self.by_next_state, values**2)
        return levels.at(levels.sums(self.ssd) + 2 * matmul(self.deviations, values) + squares - between)
