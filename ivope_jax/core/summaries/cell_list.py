"""The sparse layout: a list of cells, for clusters, censored rows, a basis, and grids too large to hold."""

import math
from dataclasses import replace

from jax import Array
from jaxtyping import Int

from ..instruments.levels import levels_of
from ..numerics.arithmetic import divide, pooled_by, segment_sum
from ..numerics.backend import add_at, xp
from ..numerics.records import record
from .dynamics import Dynamics, StateDynamics
from .finite import FiniteSummary
from .summary import pool


@record
class CellList(FiniteSummary):
    """Cells with explicit keys, which may repeat. Each is its own group. Spare ones have count zero.

    Attributes:
        next_state: S is an ending, and S + 1 a censored row.
        peers: With censored rows, a code that the cells of one (z, s, a) share.
    """

    pair: Int[Array, " cells"]
    next_state: Int[Array, " cells"]
    peers: Int[Array, " cells"] | None = None

    @property
    def borrows_next_states(self) -> bool:
        return self.has_next and self.peers is not None

    @property
    def continuing(self) -> Array:
        return xp.where(self.next_state < self.num_states, self.count, 0)

    @property
    def censored(self) -> Array:
        return xp.where(self.next_state > self.num_states, self.count, 0)

    @property
    def group_on_grid(self) -> Int[Array, " cells"]:
        """For an instrument with levels, the place of each cell's (z, s, a) among a grid's groups."""
        return levels_of(self.instrument).codes * self.pairs_per_level + self.pair % self.pairs_per_level

    def clustered_by(self, cluster: Array, num_clusters: int) -> "CellList":
        instrument = replace(levels_of(self.instrument), ordered=False) if self.discrete else self.instrument
        return replace(super().clustered_by(cluster, num_clusters), instrument=instrument)

    def by_pair(self, groups: Array) -> Array:
        return segment_sum(groups, self.pair, self.num_pairs).reshape(self.num_states, self.num_actions)

    def by_level_and_pair(self, groups: Array) -> Array:
        return self.instrument.tabulate(groups, self.pair % self.pairs_per_level, self.pairs_per_level)

    def by_level_and_next(self, cells: Array) -> Array:
        return self.instrument.tabulate(cells, self.next_state, self.grid_shape[2])

    def table_sums(self, count: Array, table: Array) -> Array:
        return self.instrument.table_sums(count, table, self.pair)

    def at_pairs(self, table: Array) -> Array:
        return table.ravel()[self.pair]

    def at_next(self, next_values: Array) -> Array:
        if not self.has_next:
            return xp.zeros_like(self.count)
        values = xp.pad(next_values, (0, 2))[self.next_state]
        if self.peers is None:
            return values
        typical = divide(self.by_pair(self.continuing * values), self.by_pair(self.continuing))
        return xp.where(self.next_state > self.num_states, self.at_pairs(typical), values)

    def dynamics(self, coefficients: Array) -> Dynamics:
        if self.peers is None:
            return self._arrivals(self.continuing, coefficients)
        # Censored rows go where their continuing peers went or, lacking those, where their pair's rows went.
        lenders, borrowers = (pooled_by(rows, self.peers) for rows in (self.continuing, self.censored))
        size = self.num_pairs // len(coefficients)
        peerless = xp.where(lenders == 0, self.censored, 0)
        by_pair = self.instrument.sums_by_code(coefficients, peerless, self.pair % size, size)
        share = divide(self.continuing, self.at_pairs(self.by_pair(self.continuing)))
        from_peers = self._arrivals(self.continuing * (1 + divide(borrowers, lenders)), coefficients)
        return from_peers + self.uninstrumented()._arrivals(share, by_pair.mT)

    def _arrivals(self, rows: Array, coefficients: Array) -> StateDynamics:
        """`rows` is zero where there is no next state."""
        states = self.num_states
        sums = self.instrument.sums_by_code(
            coefficients, rows, xp.minimum(self.next_state, states - 1), states
        )
        return StateDynamics(matrix=sums.reshape(-1, states))

    def successors(self) -> Array:
        nowhere = self.num_states + 1
        places = self.pair, xp.where(self.count > 0, self.next_state, nowhere)
        logged = add_at(xp.zeros((self.num_pairs, nowhere + 1), bool), places, xp.asarray(True))
        return logged[:, :-1].reshape(self.num_states, self.num_actions, -1)

    def endings(self) -> Array:
        return self.by_pair(xp.where(self.next_state == self.num_states, self.count, 0)) > 0

    def unfollowed(self) -> Array:
        if self.peers is None:
            return super().unfollowed()
        return (self.by_pair(self.censored) > 0) & (self.by_pair(self.continuing) == 0)

    def on_grid(self) -> tuple[Array, Array, Array]:
        shape = self.grid_shape
        place = self.group_on_grid * shape[2] + self.next_state
        count, total, ssd = pool(
            self.moments, lambda x: segment_sum(x, place, math.prod(shape)), lambda x: x[place]
        )
        return count.reshape(shape), total.reshape(shape), ssd.reshape(shape)

    def as_list(self) -> "CellList":
        return self
