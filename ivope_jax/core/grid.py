"""The dense layout: every cell has its place, so that sums over cells are matrix products."""

import jax.numpy as jnp
from jax import Array

from .cell_list import CellList
from .finite import FiniteSummary
from .numerics import divide, einsum, matmul
from .records import record
from .summary import pool

# Up to this many cells, variances come from deviations cell by cell, which cannot cancel.
SMALL_GRID = 2**14


@record
class Grid(FiniteSummary):
    """Cells on the axes (level, pair within the level, next state). Groups keep a last axis of length one."""

    @property
    def _shape_by_state(self) -> tuple[int, int, int]:
        return (self.num_states if self.crossed else 1, self.num_instruments, self.pairs_per_level)

    def _padded(self, next_values: Array) -> Array:
        return jnp.append(next_values, 0) if self.has_next else jnp.zeros(1)

    def by_group(self, cells: Array) -> Array:
        return cells.sum(axis=2, keepdims=True)

    def by_level(self, groups: Array) -> Array:
        return groups.sum(axis=(1, 2))

    def by_level_and_pair(self, groups: Array) -> Array:
        return groups[:, :, 0]

    def by_pair(self, groups: Array) -> Array:
        return groups.reshape(self._shape_by_state).sum(axis=1).reshape(self.num_states, self.num_actions)

    def at_levels(self, levels: Array) -> Array:
        return levels[:, None, None]

    def at_pairs(self, table: Array) -> Array:
        spread = jnp.broadcast_to(table.reshape(-1, 1, self.pairs_per_level), self._shape_by_state)
        return spread.reshape(self.num_levels, self.pairs_per_level, 1)

    def at_next(self, next_values: Array) -> Array:
        return self._padded(next_values)[None, None, :]

    def _sum_over_next(self, cells: Array, padded: Array) -> Array:
        # Under `vmap` over policies this is one matrix product for all of them.
        return matmul(cells.reshape(-1, len(padded)), padded).reshape(*cells.shape[:2], 1)

    def _centred(self, next_values: Array) -> tuple[Array, Array]:
        values = self._padded(next_values)
        typical = matmul(self.count.sum(axis=(0, 1)), values) / self.num_rows
        return typical, values - typical

    def next_sums(self, next_values: Array) -> Array:
        typical, values = self._centred(next_values)
        return self._sum_over_next(self.count, values) + typical * self.group_count

    def spread_within_groups(self, next_values: Array) -> Array:
        if self.count.size <= SMALL_GRID:
            outcome = self.total + self.count * self.at_next(next_values)
            ssd = pool((self.count, outcome, self.ssd), self.by_group, lambda groups: groups)[2]
            return self.at_levels(self.by_level(ssd))
        count, total, ssd = pool((self.count, self.total, self.ssd), self.by_group, lambda groups: groups)
        deviations = (self.total - self.count * divide(total, count)).sum(axis=1)
        _, values = self._centred(next_values)
        between = self.by_level(divide(1, count) * self._sum_over_next(self.count, values) ** 2)
        squares = matmul(self.count.sum(axis=1), values**2)
        return self.at_levels(self.by_level(ssd) + 2 * matmul(deviations, values) + squares - between)

    def dynamics(self, weights: Array) -> Array | None:
        if not self.has_next:
            return None
        followed = self.count.sum(axis=1)[:, :-1].reshape(*weights.shape[:2], self.num_states)
        return einsum("blk,blt->bkt", weights, followed).reshape(-1, self.num_states)

    def successors(self) -> Array:
        logged = (self.count > 0).reshape(*self._shape_by_state, -1).any(axis=1)
        return logged.reshape(self.num_states, self.num_actions, -1)

    def endings(self) -> Array:
        return self.by_pair(self.count[:, :, -1:]) > 0

    def as_list(self) -> CellList:
        level, pair, next_state = (axis.ravel() for axis in jnp.indices(self.count.shape, jnp.int32))
        return CellList(
            **self.sizes,
            level=level,
            pair=pair + level // self.num_instruments * self.num_actions,
            next_state=next_state,
            count=self.count.ravel(),
            total=self.total.ravel(),
            ssd=self.ssd.ravel(),
        )

    def uninstrumented(self, features: Array | None) -> CellList:
        return self.as_list().uninstrumented(features)
