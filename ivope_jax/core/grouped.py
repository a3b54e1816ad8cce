"""A view of a cell list whose groups (z, s, a) are few enough to lie on a grid.

Values and their variances by Theorem 4.2 work group by group, and visit the cells only for V(s').
The view serves those alone: its counts and totals are the groups', so it has no influence function.
"""

import jax.numpy as jnp
from jax import Array

from .cell_list import CellList
from .grid import Grid
from .numerics import divide, segment_sum
from .records import record
from .summary import Summary


@record
class Grouped(Grid):
    cells: CellList
    group: Array

    @staticmethod
    def suits(summary: Summary) -> bool:
        if not isinstance(summary, CellList) or summary.cluster is not None or summary.peers is not None:
            return False
        return 2 * summary.num_levels * summary.pairs_per_level <= len(summary.count)

    @staticmethod
    def of(cells: CellList) -> "Grouped":
        group = cells.level * cells.pairs_per_level + cells.pair % cells.pairs_per_level
        count, total, ssd = (
            cells.by_level_and_pair(x)[:, :, None] for x in (cells.count, cells.total, cells.ssd)
        )
        return Grouped(**cells.sizes, count=count, total=total, ssd=ssd, cells=cells, group=group)

    def next_sums(self, next_values: Array) -> Array:
        return segment_sum(self.cells.next_sums(next_values), self.group, self.count.size).reshape(
            self.count.shape
        )

    def spread_within_groups(self, next_values: Array) -> Array:
        cells = self.cells
        means = jnp.ravel(divide(self.total + self.next_sums(next_values), self.count))
        deviation = cells.mean + cells.at_next(next_values) - means[self.group]
        return self.at_levels(self.by_level(self.ssd) + cells.by_level(cells.count * deviation**2))

    def dynamics(self, weights: Array) -> Array | None:
        return self.cells.dynamics(weights)

    def successors(self) -> Array:
        return self.cells.successors()

    def endings(self) -> Array:
        return self.cells.endings()

    def as_list(self) -> CellList:
        return self.cells
