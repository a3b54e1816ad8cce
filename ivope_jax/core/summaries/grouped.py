"""A view of a cell list whose groups (z, s, a) are few enough to lie on a grid.

Values and their variances by Theorem 4.2 work group by group, and visit the cells only for V(s'), which
halves the time on large sparse problems. The view serves those alone: its counts and totals are the groups',
so it has no influence function.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from ..instruments.levels import GridLevels, levels_of
from ..numerics.arithmetic import divide, segment_sum
from ..numerics.records import record
from .cell_list import CellList
from .grid import Grid
from .summary import Summary


@record
class Grouped(Grid):
    cells: CellList
    group: Array

    @staticmethod
    def suits(summary: Summary) -> bool:
        if not isinstance(summary, CellList) or not summary.discrete or summary.cluster is not None:
            return False
        return summary.is_plain and 2 * summary.instrument.width * summary.pairs_per_level <= len(
            summary.count
        )

    @staticmethod
    def of(cells: CellList) -> "Grouped":
        levels = levels_of(cells.instrument)
        count, total, ssd = (
            cells.by_level_and_pair(x)[:, :, None] for x in (cells.count, cells.total, cells.ssd)
        )
        return Grouped(
            **cells.sizes,
            instrument=GridLevels(strata=levels.strata, per_stratum=levels.per_stratum),
            count=count,
            total=total,
            ssd=ssd,
            cells=cells,
            group=cells.group_on_grid,
        )

    @property
    def variance_by_group(self) -> bool:
        return True

    @property
    def variance_entries(self) -> int:
        return self.cells.count.size // 2

    def next_sums(self, next_values: Array) -> Array:
        sums = segment_sum(self.cells.next_sums(next_values), self.group, self.count.size)
        return sums.reshape(self.count.shape)

    def spread_within_groups(self, next_values: Array) -> Array:
        cells, means = self.cells, jnp.ravel(divide(self.outcome_sums(next_values), self.count))
        deviation = cells.mean + cells.at_next(next_values) - means[self.group]
        return self.instrument.at(self.by_level(self.ssd) + cells.by_level(cells.count * deviation**2))

    def reach_within_groups(self, next_values: Array) -> Array:
        cells, means = self.cells, jnp.ravel(divide(self.total, self.count))
        rewards = jnp.where(cells.count > 0, jnp.abs(cells.mean - means[self.group]), 0).max()
        return rewards + jnp.ptp(self._padded(next_values))

    def dynamics(self, coefficients: Array) -> Any:
        return self.cells.dynamics(coefficients)

    def successors(self) -> Array:
        return self.cells.successors()

    def endings(self) -> Array:
        return self.cells.endings()

    def as_list(self) -> CellList:
        return self.cells
