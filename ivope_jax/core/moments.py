"""Sums of an instrument ζ times all that it is regressed on, for estimators that build their own ζ."""

from dataclasses import replace
from typing import Any, TypeVar

from jax import Array
from jaxtyping import Float

from .numerics import einsum, matmul
from .records import record
from .rows import RowDynamics
from .summary import Summary

Layout = TypeVar("Layout", bound=Summary)


def rescaled(summary: Layout, factor: Array) -> Layout:
    """Count the rows of each group so many times."""
    return replace(
        summary, count=summary.count * factor, total=summary.total * factor, ssd=summary.ssd * factor
    )


@record
class Moments:
    """Σ ζφᵀ and Σ ζr in B blocks of k features, and Σ ζ onehot(s')ᵀ. They add up as the ζ do."""

    features: Float[Array, "B k k"]
    reward: Float[Array, "B k"]
    dynamics: Any

    @staticmethod
    def of(summary: Summary, features: Any, weights: Float[Array, "B L k"]) -> "Moments":
        """Return the sums for ζ = Ψ weights."""
        feature_sums = summary.feature_sums(features, summary.group_count).reshape(weights.shape)
        reward_sums = summary.by_level(summary.by_group(summary.total)).reshape(weights.shape[:2])
        return Moments(
            features=einsum("blj,blk->bjk", weights, feature_sums),
            reward=einsum("blk,bl->bk", weights, reward_sums),
            dynamics=summary.dynamics(weights),
        )

    def __add__(self, other: "Moments") -> "Moments":
        if isinstance(self.dynamics, RowDynamics):
            dynamics: Any = RowDynamics(terms=self.dynamics.terms + other.dynamics.terms)
        else:
            dynamics = None if self.dynamics is None else self.dynamics + other.dynamics
        return Moments(
            features=self.features + other.features, reward=self.reward + other.reward, dynamics=dynamics
        )

    def solve(self, inverse: Float[Array, "B k k"]) -> tuple[Float[Array, " d"], Any]:
        """Return ŵ and ν̂, given the inverse of Σ ζφᵀ."""
        dynamics = self.dynamics
        if isinstance(dynamics, RowDynamics):
            dynamics = RowDynamics(
                terms=tuple((matmul(inverse[0], k), basis, weight) for k, basis, weight in dynamics.terms)
            )
        elif dynamics is not None:
            dynamics = matmul(inverse, dynamics.reshape(*self.reward.shape, -1)).reshape(dynamics.shape)
        return einsum("bjk,bk->bj", inverse, self.reward).ravel(), dynamics
