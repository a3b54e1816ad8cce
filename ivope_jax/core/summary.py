"""What the estimators may ask of summarised logs, however these are laid out.

A *cell* holds rows that differ only in their reward. A *group* holds cells that differ only in their next
state; a layout may also make each cell its own group. Arrays over groups broadcast against arrays over cells.
Ψ is the instrument's basis, with a row per group: one dummy per level, unless the instrument is continuous.
"""

from abc import ABC, abstractmethod
from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from .numerics import divide, matmul, segment_sum
from .records import record, static


@record
class Summary(ABC):
    """Logs reduced to all that estimates and their variances depend on. An opaque pytree.

    It comes from `summarize`, `summarize_rows` or `merge`. Its fields and methods are not public.
    """

    count: Array
    total: Array
    ssd: Array
    cluster: Int[Array, " cells"] | None = None
    num_clusters: int = static(default=0)

    @property
    def num_rows(self) -> Array:
        return self.count.sum()

    @property
    def mean(self) -> Array:
        return divide(self.total, self.count)

    @property
    def group_count(self) -> Array:
        return self.by_group(self.count)

    def by_cluster(self, cells: Array) -> Float[Array, " clusters"]:
        assert self.cluster is not None
        return segment_sum(cells, self.cluster, self.num_clusters)

    def by_group(self, cells: Array) -> Array:
        return cells

    def next_sums(self, next_values: Array) -> Array:
        """Add up V(s') over the rows of each group."""
        return self.count * self.at_next(next_values)

    def spread_within_groups(self, next_values: Array) -> Array:
        """Return the squared deviations of r + V(s') within groups, summed to the shape of `at_levels`."""
        return self.ssd

    def project(self, groups: Array, count: Array | None = None) -> Array:
        """Return the least-squares fit of the instrument to a variable: its mean within each level.

        With `count`, as if the groups held so many rows. This is how derivatives reach ρ̂.
        """
        count = self.group_count if count is None else count
        return self.at_levels(self.regress(self.by_level(count * groups), count))

    def num_blocks(self, features: Any) -> int:
        """Return the number of diagonal blocks of Σ̂. A level touches only the features of its own block."""
        return 1

    @abstractmethod
    def by_level(self, groups: Array) -> Float[Array, " Z"]:
        """Return Ψᵀx."""

    @abstractmethod
    def at_levels(self, levels: Float[Array, " Z"]) -> Array:
        """Return Ψβ."""

    @abstractmethod
    def regress(self, sums: Float[Array, "Z ..."], count: Array) -> Float[Array, "Z ..."]:
        """Return (Ψᵀ diag(count) Ψ)⁻¹ sums."""

    @abstractmethod
    def leverage(self) -> Array:
        """Return the weight of a row of each group in its own `project`ion."""

    @abstractmethod
    def fitted_leverage(self, explained: Float[Array, "B L k"], inverse: Float[Array, "B k k"]) -> Array:
        """Return φρᵀ inverse φρ for each group."""

    @abstractmethod
    def at_features(self, features: Any, coefficients: Float[Array, " d"]) -> Array:
        """Return φᵀθ for each group."""

    @abstractmethod
    def at_next(self, next_values: Array) -> Array:
        """Return V(s') for each cell, which is zero after an ending."""

    @abstractmethod
    def feature_sums(self, features: Any, count: Array) -> Float[Array, "Z k"]:
        """Return Ψᵀ diag(count) Φ, each level keeping only the k features of its block."""

    @abstractmethod
    def feature_sizes(self, features: Any) -> Float[Array, " d"]:
        """Return each feature's mean square, the yardstick of rank."""

    @abstractmethod
    def dynamics(self, weights: Float[Array, "B L k"]) -> Any:
        """Return Σᵢ weights(zᵢ) onehot(s'ᵢ)ᵀ, a d × S operator; None if next states were not logged."""

    @abstractmethod
    def uninstrumented(self, features: Any) -> "Summary":
        """Return the same rows with (s, a) as their instrument."""

    @abstractmethod
    def check(self, features: Any) -> None:
        """Raise unless the features have the right shape."""


def action_table(features: Array | None, coefficients: Array, num_actions: int) -> Float[Array, "S A"]:
    """Return φ(s, a)ᵀθ."""
    return coefficients.reshape(-1, num_actions) if features is None else matmul(features, coefficients)


def pool(summaries: tuple[Array, Array, Array], add: Any, spread: Any) -> tuple[Array, Array, Array]:
    """Pool the cells' (count, total, ssd), given how to `add` cells up and `spread` pools back out."""
    count, total, ssd = summaries
    pooled_count, pooled_total = add(count), add(total)
    deviation = divide(total, count) - spread(divide(pooled_total, pooled_count))
    return pooled_count, pooled_total, add(ssd + count * jnp.square(deviation))
