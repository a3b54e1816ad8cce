"""The dense layout: every cell has its place, so that sums over cells are matrix products."""

from jax import Array
from jaxtyping import Float

from ..instruments.levels import GridLevels, Levels
from ..numerics.arithmetic import block_product, matmul
from ..numerics.backend import xp
from ..numerics.records import record
from .dynamics import StateDynamics
from .finite import CellList, FiniteSummary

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
    def num_groups(self) -> int:
        return self.count.shape[0] * self.count.shape[1]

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
        return (xp.append(next_values, 0) if self.has_next else xp.zeros(1))[None, None, :]

    def next_sums(self, next_values: Array) -> Array:
        # Under `vmap` over policies this is one matrix product for all of them.
        return matmul(self.count, self.at_next(next_values).ravel())[:, :, None]

    def by_level_and_next(self, cells: Array) -> Array:
        return cells.sum(axis=1)

    def next_states_by_block(self, groups: Array, blocks: int) -> Array:
        cells = self.count.reshape(blocks, -1, self.count.shape[2])
        return matmul(groups.reshape(blocks, 1, -1), cells)[:, 0, :-1]

    def arrivals(self) -> Float[Array, "Z S+1"]:
        """Count each level's rows by next state."""
        return self.by_level_and_next(self.count)

    def dynamics(self, coefficients: Array) -> StateDynamics:
        sums = matmul(coefficients.mT, self.arrivals().reshape(*coefficients.shape[:2], -1))
        return StateDynamics(matrix=sums[:, :, :-1].reshape(-1, self.num_states))

    def successors(self) -> Array:
        logged = (self.count > 0).reshape(*self._shape_by_stratum, -1).any(axis=1)
        return logged.reshape(self.num_states, self.num_actions, -1)

    def endings(self) -> Array:
        return self.by_pair(self.count[:, :, -1:]) > 0

    def on_grid(self) -> tuple[Array, Array, Array]:
        return self.moments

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
