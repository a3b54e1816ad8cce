"""What the layouts for finitely many states and actions have in common."""

from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from jax import Array
from jaxtyping import Bool, Float

from ..features.contract import Features
from ..features.one_hot import OneHot
from ..features.table import FeatureTable
from ..instruments.levels import Levels
from ..numerics.arithmetic import as_float
from ..numerics.backend import xp
from ..numerics.records import record, static
from ..numerics.shapes import require_shape
from .summary import Summary

if TYPE_CHECKING:
    from .cell_list import CellList


@record
class FiniteSummary(Summary):
    """Cells keyed on (z, s, a, s'). A *pair* is s × num_actions + a, and the next state S is an ending."""

    num_states: int = static()
    num_actions: int = static()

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

    def read_features(self, features: Any) -> Features:
        if features is None:
            return OneHot(num_states=self.num_states, num_actions=self.num_actions)
        table = as_float(features)
        require_shape("features", table, self.num_states, self.num_actions, "d")
        return FeatureTable(table=table)

    def uninstrumented(self, features: Features | None = None) -> "CellList":
        cells = self.as_list()
        pairs = Levels(codes=cells.pair, strata=self.num_states, per_stratum=self.num_actions)
        return replace(cells, instrument=pairs)

    def unfollowed(self) -> Bool[Array, "S A"]:
        """Say which pairs have censored rows, and no continuing row to stand in for them."""
        return xp.zeros((self.num_states, self.num_actions), bool)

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
