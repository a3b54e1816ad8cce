"""Sums of a constructed instrument ζ times all that is regressed on it."""

from typing import Any

from jax import Array
from jaxtyping import Float

from ...features.contract import Features
from ...numerics.arithmetic import einsum
from ...numerics.records import record
from ...summaries.dynamics import Dynamics
from ...summaries.summary import Summary


@record
class CrossProducts:
    """Σ ζφᵀ and Σ ζr in B blocks of k features, and Σ ζ onehot(s')ᵀ. They add up as the ζ do."""

    features: Float[Array, "B k k"]
    reward: Float[Array, "B k"]
    dynamics: Any

    @staticmethod
    def of(summary: Summary, features: Features, coefficients: Float[Array, "B L k"]) -> "CrossProducts":
        """Return the sums for ζ = Ψ coefficients."""
        feature_sums = features.sums(summary, summary.group_count).reshape(coefficients.shape)
        reward_sums = summary.by_level(summary.total).reshape(coefficients.shape[:2])
        return CrossProducts(
            features=einsum("blj,blk->bjk", coefficients, feature_sums),
            reward=einsum("blk,bl->bk", coefficients, reward_sums),
            dynamics=summary.dynamics(coefficients) if summary.has_next else None,
        )

    def __add__(self, other: "CrossProducts") -> "CrossProducts":
        return CrossProducts(
            features=self.features + other.features,
            reward=self.reward + other.reward,
            dynamics=self.dynamics and self.dynamics + other.dynamics,
        )

    def solve(self, inverse: Float[Array, "B k k"]) -> tuple[Float[Array, " d"], Dynamics | None]:
        """Return ŵ and ν̂, given the inverse of Σ ζφᵀ."""
        reward = einsum("bjk,bk->bj", inverse, self.reward).ravel()
        return reward, self.dynamics and self.dynamics.premultiplied(inverse)
