"""What the layouts for finitely many states, actions and instrument levels have in common."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import chex
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from .numerics import divide, einsum, matmul
from .records import record, static
from .summary import Summary, action_table

if TYPE_CHECKING:
    from .cell_list import CellList


def by_action(function: Callable[[Array, Array], Any], table: Array, features: Array) -> Any:
    """Stack `function(table[:, a], features[:, a])` over the actions, never copying all the features."""
    table, features = jnp.asarray(table), jnp.asarray(features)
    return lax.map(lambda action: function(table[:, action], features[:, action]), jnp.arange(table.shape[1]))


@record
class FiniteSummary(Summary):
    """Cells keyed on (z, s, a, s'). When `crossed`, level z = s × num_instruments + the logged instrument."""

    num_states: int = static()
    num_actions: int = static()
    num_instruments: int = static()
    crossed: bool = static()
    has_next: bool = static()

    @property
    def num_levels(self) -> int:
        return self.num_instruments * (self.num_states if self.crossed else 1)

    @property
    def num_pairs(self) -> int:
        return self.num_states * self.num_actions

    @property
    def pairs_per_level(self) -> int:
        return self.num_actions if self.crossed else self.num_pairs

    @property
    def sizes(self) -> dict[str, Any]:
        names = ("num_states", "num_actions", "num_instruments", "crossed", "has_next")
        return {name: getattr(self, name) for name in names}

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
    def successors(self) -> Bool[Array, "S A S+1"]:
        """Say which next states were logged after each (s, a). The last is the ending."""

    @abstractmethod
    def as_list(self) -> "CellList":
        """Return the same cells in the list layout."""

    def unfollowed(self) -> Bool[Array, "S A"]:
        """Say which pairs have censored rows, and no continuing row to stand in for them."""
        return jnp.zeros((self.num_states, self.num_actions), bool)

    @abstractmethod
    def endings(self) -> Bool[Array, "S A"]:
        """Say after which pairs an ending was logged."""

    def num_blocks(self, features: Array | None) -> int:
        return self.num_states if self.crossed and features is None else 1

    def regress(self, sums: Array, count: Array) -> Array:
        return divide(sums, self.by_level(count).reshape(-1, *[1] * (sums.ndim - 1)))

    def leverage(self) -> Array:
        return self.at_levels(divide(1, self.by_level(self.group_count)))

    def fitted_leverage(self, explained: Array, inverse: Array) -> Array:
        return self.at_levels((matmul(explained, inverse) * explained).sum(axis=-1).ravel())

    def at_features(self, features: Array | None, coefficients: Array) -> Array:
        return self.at_pairs(action_table(features, coefficients, self.num_actions))

    def feature_sums(self, features: Array | None, count: Array) -> Array:
        table = self.by_level_and_pair(count)
        if features is None:
            return table
        if not self.crossed:
            return matmul(table, features.reshape(self.num_pairs, -1))
        by_state = table.reshape(self.num_states, self.num_instruments, self.num_actions)
        return einsum("sla,sad->sld", by_state, features).reshape(self.num_levels, -1)

    def feature_sizes(self, features: Array | None) -> Array:
        count = self.by_pair(self.group_count)
        # A feature that no row shows is sized as if one row had shown it at its largest.
        if features is None:
            return jnp.where(count == 0, 1, count).ravel() / self.num_rows
        logged, largest = by_action(
            lambda rows, phi: (matmul(rows, phi**2), (phi**2).max(axis=0)), count, features
        )
        return jnp.where(logged.sum(axis=0) == 0, largest.max(axis=0), logged.sum(axis=0)) / self.num_rows

    def check(self, features: Array | None) -> None:
        if features is not None:
            chex.assert_shape(features, (self.num_states, self.num_actions, None))
