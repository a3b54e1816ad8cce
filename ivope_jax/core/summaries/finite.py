"""Logs of finitely many states and actions, and the list of cells that any of them can be laid out as."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any

from jax import Array
from jaxtyping import Bool, Float, Int

from ..instruments.levels import Levels, levels_of
from ..numerics.arithmetic import segment_sum
from ..numerics.backend import add_at, xp
from ..numerics.records import record, static
from .dynamics import Dynamics, StateDynamics
from .summary import Summary, pool


@record
class FiniteSummary(Summary):
    """Cells keyed on (z, s, a, s'). A *pair* is s × num_actions + a, and the next state S is an ending."""

    num_states: int = static()
    num_actions: int = static()
    # If given, one in the cells where every policy keeps the logged action.
    forced: Array | None = None

    @property
    def discrete(self) -> bool:
        return self.instrument.disjoint

    @property
    def num_pairs(self) -> int:
        return self.num_states * self.num_actions

    @property
    def pairs_per_level(self) -> int:
        """A if every level lies within one state, and otherwise S × A."""
        return self.num_pairs // self.instrument.num_strata

    @property
    def grid_shape(self) -> tuple[int, int, int]:
        """The levels, the pairs in each, and the next states with the ending."""
        return self.instrument.width, self.pairs_per_level, self.num_states + 1 if self.has_next else 1

    @property
    def sizes(self) -> dict[str, Any]:
        return {"num_states": self.num_states, "num_actions": self.num_actions, "has_next": self.has_next}

    @property
    def extent(self) -> str:
        return f"{self.num_states} states, {self.num_actions} actions, {self.count.size} cells"

    def by_pairs(self) -> "CellList":
        """Return the same cells with (s, a) as their levels."""
        cells = self.as_list()
        pairs = Levels(codes=cells.pair, strata=self.num_states, per_stratum=self.num_actions)
        return replace(cells, instrument=pairs)

    @abstractmethod
    def at_pairs(self, table: Float[Array, "S A"]) -> Array:
        """Look up each group's (s, a) in a table."""

    @abstractmethod
    def by_pair(self, groups: Array) -> Float[Array, "S A"]:
        """Add up the groups of each (s, a)."""

    @abstractmethod
    def by_level_and_pair(self, groups: Array) -> Float[Array, "Z pairs"]:
        """Add up the groups of each (z, s, a), over the pairs that a level can have."""

    @abstractmethod
    def by_level_and_next(self, cells: Array) -> Float[Array, "Z S+1"]:
        """Add up the cells of each (z, s'). The last s' is the ending."""

    @abstractmethod
    def next_states_by_block(self, groups: Array, blocks: int) -> Float[Array, "B S"]:
        """Add up a variable over the rows that go to each next state, in each stratum or else in all."""

    @abstractmethod
    def table_sums(self, count: Array, table: Float[Array, "pairs k"]) -> Float[Array, "Z k"]:
        """Return Ψᵀ diag(count) table[pair]."""

    @abstractmethod
    def successors(self) -> Bool[Array, "S A S+1"]:
        """Say which next states were logged after each (s, a). The last is the ending."""

    @abstractmethod
    def endings(self) -> Bool[Array, "S A"]:
        """Say after which pairs an ending was logged."""

    @abstractmethod
    def on_grid(self) -> tuple[Array, Array, Array]:
        """Return the `moments` in the `grid_shape`."""

    @abstractmethod
    def as_list(self) -> "CellList":
        """Return the same cells in the list layout."""


@record
class CellList(FiniteSummary):
    """Cells with explicit keys, which may repeat. Each is its own group. Spare ones have count zero.

    Attributes:
        next_state: S is an ending, and S + 1 a censored row.
    """

    pair: Int[Array, " cells"]
    next_state: Int[Array, " cells"]

    @property
    def continuing(self) -> Array:
        return xp.where(self.next_state < self.num_states, self.count, 0)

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

    def next_states_by_block(self, groups: Array, blocks: int) -> Array:
        states = self.num_states
        place = self.pair // self.num_actions % blocks * states + xp.minimum(self.next_state, states - 1)
        return segment_sum(self.continuing * groups, place, blocks * states).reshape(blocks, states)

    def table_sums(self, count: Array, table: Array) -> Array:
        return self.instrument.table_sums(count, table, self.pair)

    def at_pairs(self, table: Array) -> Array:
        return table.ravel()[self.pair]

    def at_next(self, next_values: Array) -> Array:
        if not self.has_next:
            return xp.zeros_like(self.count)
        return xp.pad(next_values, (0, 2))[self.next_state]

    def dynamics(self, coefficients: Array) -> Dynamics:
        states = self.num_states
        sums = self.instrument.sums_by_code(
            coefficients, self.continuing, xp.minimum(self.next_state, states - 1), states
        )
        return StateDynamics(matrix=sums.reshape(-1, states))

    def successors(self) -> Array:
        nowhere = self.num_states + 1
        places = self.pair, xp.where(self.count > 0, self.next_state, nowhere)
        logged = add_at(xp.zeros((self.num_pairs, nowhere + 1), bool), places, xp.asarray(True))
        return logged[:, :-1].reshape(self.num_states, self.num_actions, -1)

    def endings(self) -> Array:
        return self.by_pair(xp.where(self.next_state == self.num_states, self.count, 0)) > 0

    def on_grid(self) -> tuple[Array, Array, Array]:
        shape = self.grid_shape
        place = self.group_on_grid * shape[2] + self.next_state
        count, total, ssd = pool(
            self.moments, lambda x: segment_sum(x, place, math.prod(shape)), lambda x: x[place]
        )
        return count.reshape(shape), total.reshape(shape), ssd.reshape(shape)

    def as_list(self) -> "CellList":
        return self
