"""The paper's estimator, equations 20 to 23."""

from typing import Any

from jax import Array
from jaxtyping import Float

from .linalg import Span
from .model import Model, Support
from .numerics import einsum, matmul
from .summary import Summary


def stage_one(summary: Summary, features: Any) -> tuple[Float[Array, "B L k"], Float[Array, "B L k"]]:
    """Return φ̂ρ(z) and p̂(z) φ̂ρ(z), for the L levels in each of Σ̂'s B diagonal blocks."""
    sums = summary.feature_sums(features, summary.group_count)
    blocks = (summary.num_blocks(features), -1, sums.shape[-1])
    return summary.regress(sums, summary.group_count).reshape(blocks), sums.reshape(blocks) / summary.num_rows


def fit(summary: Summary, features: Any, ridge: Array) -> Model:
    """Regress the reward and the next state on φ̂ρ(z): ŵ = (Σ̂ + λI)⁻¹τ̂ and ν̂ = (Σ̂ + λI)⁻¹M̂."""
    explained, weighted = stage_one(summary, features)
    sigma = einsum("blj,blk->bjk", explained, weighted)
    span = Span.of(
        sigma, summary.feature_sizes(features).reshape(sigma.shape[:2]), indicators=features is None
    )
    inverse = span.invert(sigma, ridge)
    weights = matmul(explained, inverse)
    # A Newton step wins back the digits that forming Σ̂ loses, which rewards far from zero need.
    weights = 2 * weights - matmul(weights, einsum("blj,blk->bjk", weighted, weights) + ridge * inverse)
    weights /= summary.num_rows
    reward_sums = summary.by_level(summary.by_group(summary.total)).reshape(weights.shape[:2])
    return Model(
        features=features,
        reward_coefficients=einsum("blk,bl->bk", weights, reward_sums).ravel(),
        dynamics=summary.dynamics(weights),
        inverse=inverse,
        span=span,
        ridge=ridge,
        support=Support.of(summary, features),
    )
