"""The sparse layout: a list of cells, for clusters, censored rows and grids too large to hold."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from .finite import FiniteSummary
from .matrices import gather_sum
from .numerics import divide, einsum, rank_keys, segment_sum
from .records import record, static

# No table over pairs of codes is built beyond this size; the cells are then visited one by one.
LARGEST_TABLE = 2**24


@record
class CellList(FiniteSummary):
    """Cells with explicit keys, which may repeat. Each is its own group. Spare ones have count zero.

    Attributes:
        pair: s × num_actions + a.
        next_state: S is an ending, and S + 1 a censored row.
        peers: With censored rows, a code that the cells of one (z, s, a) share.
        ordered: Whether the cells of each (cluster, level) are next to each other.
    """

    level: Int[Array, " cells"]
    pair: Int[Array, " cells"]
    next_state: Int[Array, " cells"]
    peers: Int[Array, " cells"] | None = None
    ordered: bool = static(default=False)

    @property
    def continuing(self) -> Array:
        return jnp.where(self.next_state < self.num_states, self.count, 0)

    @property
    def censored(self) -> Array:
        return jnp.where(self.next_state > self.num_states, self.count, 0)

    def cluster_levels(self) -> Int[Array, " cells"]:
        """Return a code, below the number of cells, that the cells of one (cluster, level) share."""
        assert self.cluster is not None
        if not self.ordered:
            return rank_keys(self.cluster, self.level)
        changes = (jnp.diff(self.cluster) != 0) | (jnp.diff(self.level) != 0)
        return jnp.cumulative_sum(changes, dtype=jnp.int32, include_initial=True)

    def by_level(self, groups: Array) -> Array:
        return segment_sum(groups, self.level, self.num_levels)

    def by_pair(self, groups: Array) -> Array:
        return segment_sum(groups, self.pair, self.num_pairs).reshape(self.num_states, self.num_actions)

    def by_level_and_pair(self, groups: Array) -> Array:
        width = self.pairs_per_level
        key = self.level.astype(int) * width + self.pair % width
        return segment_sum(groups, key, self.num_levels * width).reshape(-1, width)

    def at_levels(self, levels: Array) -> Array:
        return levels[self.level]

    def at_pairs(self, table: Array) -> Array:
        return table.ravel()[self.pair]

    def at_next(self, next_values: Array) -> Array:
        if not self.has_next:
            return jnp.zeros_like(self.count)
        values = jnp.pad(next_values, (0, 2))[self.next_state]
        if self.peers is None:
            return values
        typical = divide(self.by_pair(self.continuing * values), self.by_pair(self.continuing))
        return jnp.where(self.next_state > self.num_states, self.at_pairs(typical), values)

    def endings(self) -> Array:
        return self.by_pair(jnp.where(self.next_state == self.num_states, self.count, 0)) > 0

    def _fits_a_table(self, columns: int, features_per_level: int) -> bool:
        return self.num_levels * columns <= min(LARGEST_TABLE, len(self.count) * features_per_level)

    def feature_sums(self, features: Array | None, count: Array) -> Array:
        if features is None or self._fits_a_table(self.pairs_per_level, features.shape[-1]):
            return super().feature_sums(features, count)
        return gather_sum(count, features.reshape(self.num_pairs, -1), self.pair, self.level, self.num_levels)

    def dynamics(self, weights: Array) -> Array | None:
        if not self.has_next:
            return None
        if self.peers is None:
            return self.arrivals(self.continuing, weights)
        # Censored rows go where their continuing peers went or, lacking those, where their pair's rows went.
        lenders, borrowers = (
            segment_sum(rows, self.peers, len(rows))[self.peers] for rows in (self.continuing, self.censored)
        )
        stranded = jnp.where(lenders == 0, self.censored, 0)
        by_level = weights.reshape(self.num_levels, -1)
        borrowed = gather_sum(stranded, by_level, self.level, self.pair, self.num_pairs)
        share = divide(self.continuing, self.at_pairs(self.by_pair(self.continuing)))
        from_pairs = self.uninstrumented(None).arrivals(
            share, borrowed.reshape(len(weights), -1, weights.shape[2])
        )
        return self.arrivals(self.continuing * (1 + divide(borrowers, lenders)), weights) + from_pairs

    def arrivals(self, rows: Array, weights: Array) -> Array:
        """Return Σ rows × weights(z) onehot(s')ᵀ over the cells. `rows` is zero where there is no s'."""
        blocks, levels, size = weights.shape
        states = self.num_states
        next_state = jnp.minimum(self.next_state, states - 1)
        if self._fits_a_table(states, size):
            table = segment_sum(rows, self.level * states + next_state, self.num_levels * states)
            return einsum("blk,blt->bkt", weights, table.reshape(blocks, levels, states)).reshape(-1, states)
        destination = self.level // levels * states + next_state
        sums = gather_sum(rows, weights.reshape(-1, size), self.level, destination, blocks * states)
        return sums.reshape(blocks, states, size).swapaxes(1, 2).reshape(-1, states)

    def successors(self) -> Array:
        logged = jnp.zeros((self.num_pairs, self.num_states + 1), bool)
        next_state = jnp.where(self.count > 0, self.next_state, self.num_states + 1)
        logged = logged.at[self.pair, next_state].set(True, mode="drop")
        return logged.reshape(self.num_states, self.num_actions, -1)

    def unfollowed(self) -> Array:
        if self.peers is None:
            return super().unfollowed()
        return (self.by_pair(self.censored) > 0) & (self.by_pair(self.continuing) == 0)

    def as_list(self) -> "CellList":
        return self

    def uninstrumented(self, features: Array | None) -> "CellList":
        return replace(self, level=self.pair, num_instruments=self.num_actions, crossed=True, ordered=False)
