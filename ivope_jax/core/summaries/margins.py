"""Logs reduced to their margins, which are all that the two-stage fit reads.

In each level these are the rows by next state, the rows by pair and the sum of the rewards.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from ..instruments.levels import GridLevels, levels_of
from ..numerics.arithmetic import divide, matmul, segment_sum
from ..numerics.records import record
from ..numerics.strips import Strips, StripShape, folded_squares, look_up
from .cell_list import CellList
from .grid import Grid
from .summary import Summary, pool


@record
class Margins(Grid):
    """A grid summed over its next states, for the two-stage fit alone."""

    by_next_state: Float[Array, "Z S+1"]
    logged: Bool[Array, "S A S+1"] | None

    @property
    def sums_of_rows(self) -> dict[str, Array]:
        return {"count": self.count, "total": self.total, "by_next_state": self.by_next_state}

    def arrivals(self) -> Array:
        return self.by_next_state

    def next_sums(self, next_values: Array) -> Array:
        """Share each level's sum evenly among its rows, so that only sums by level are right."""
        sums = matmul(self.by_next_state, self._padded(next_values))
        return self.count * self.instrument.at(divide(sums, self.by_level(self.count)))

    def successors(self) -> Array:
        assert self.logged is not None
        return self.logged

    def endings(self) -> Array:
        # The margins do not say which pairs end, and the estimate being resampled has passed that check.
        return jnp.full((self.num_states, self.num_actions), self.by_next_state[:, -1].sum() > 0)


def margin_shape(cells: CellList) -> tuple[int, int, int]:
    """Return the levels, the pairs in each, and the next states with the ending."""
    return cells.instrument.width, cells.pairs_per_level, cells.num_states + 1 if cells.has_next else 1


class _Cell(NamedTuple):
    group: Array
    level: Array
    next_state: Array
    count: Array  # type: ignore[assignment]
    total: Array


@record
class ClusteredMargins(Margins):
    """A view of a clustered cell list, for the values of many policies and their standard errors.

    All that depends on a policy is a small table over the margins. The cells are visited only to add up
    entries of those tables within clusters. `cluster` is still that of the cells.

    Attributes:
        strips: The cells, by cluster.
    """

    strips: Strips
    ended: Bool[Array, "S A"]
    rows_by_cluster: Float[Array, " clusters"]

    @staticmethod
    def suits(summary: Summary) -> bool:
        if not isinstance(summary, CellList) or not summary.discrete or summary.cluster is None:
            return False
        levels, pairs, next_states = margin_shape(summary)
        return summary.is_plain and levels * (pairs + next_states) <= len(summary.count)

    @staticmethod
    def of(cells: Any, tabular: bool, shape: StripShape | None = None) -> "ClusteredMargins":
        levels, (width, pairs, next_states) = levels_of(cells.instrument), margin_shape(cells)
        group = cells.group_on_grid
        count, total, ssd = (
            sums.reshape(width, pairs, 1)
            for sums in pool(
                (cells.count, cells.total, cells.ssd),
                lambda values: segment_sum(values, group, width * pairs),
                lambda groups: groups[group],
            )
        )
        return ClusteredMargins(
            **cells.sizes,
            instrument=GridLevels(strata=levels.strata, per_stratum=levels.per_stratum),
            count=count,
            total=total,
            ssd=ssd,
            by_next_state=levels.tabulate(cells.count, cells.next_state, next_states),
            logged=cells.successors() if tabular else None,
            ended=cells.endings(),
            cluster=cells.cluster,
            num_clusters=cells.num_clusters,
            rows_by_cluster=cells.cluster_rows,
            strips=Strips.of(
                _Cell(group, levels.codes, cells.next_state, cells.count, cells.total),
                cells.cluster,
                cells.num_clusters,
                shape or StripShape.bounding(len(cells.count), cells.num_clusters),
            ),
        )

    @property
    def variance_entries(self) -> int:
        return max(self.count.size, self.by_next_state.size, self.num_clusters + len(self.strips.owner))

    @property
    def cluster_rows(self) -> Array:
        return self.rows_by_cluster

    def endings(self) -> Array:
        return self.ended

    def by_cluster(self, cells: Array) -> Array:
        """Share each group's sum evenly among its rows."""
        means = jnp.ravel(divide(cells, self.count))
        return self.strips.sums(lambda cell, table: cell.count * look_up(table, cell.group), means)

    def residuals_by_cluster(
        self, weights: Array, fitted: Array, next_values: Array, offset: Any = 0
    ) -> Array:
        def term(cell: Any, tables: Any) -> Array:
            (group, level, next_state, count, total), (constant, terms) = cell, tables
            return sum(
                (look_up(weight, level) * (total + count * look_up(v, next_state)) for weight, v in terms),
                count * look_up(constant, group),
            )

        constant = jnp.broadcast_to(offset - (weights * fitted).sum(axis=0), self.count.shape).ravel()
        terms = [(w.ravel(), self._padded(v)) for w, v in zip(weights, next_values, strict=True)]
        return self.strips.sums(term, (constant, terms))

    def influence_by_cluster(self, offset: Array, slope: Array, arrival: Any) -> Array:
        def term(cell: Any, tables: Any) -> Array:
            (group, level, next_state, count, total), (constant, by_reward, by_arrival) = cell, tables
            arrival = level * self.by_next_state.shape[1] + next_state
            fixed = look_up(constant, group) + look_up(by_arrival, arrival)
            return count * fixed + total * look_up(by_reward, group)

        return self.strips.sums(term, ((offset - slope * self.mean).ravel(), slope.ravel(), arrival.ravel()))

    def squares(self, scores: Array) -> tuple[Array, Array]:
        return folded_squares(scores)
