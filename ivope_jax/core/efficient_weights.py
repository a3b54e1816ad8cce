"""The weights of two-step GMM, guarded against variances that rest on too few rows.

Such variances are noisy, and when the noise is skewed they move with their level's mean, which biases the
estimate by about skewness × √(surplus levels / rows per level) standard errors. So a level's own variance is
trusted in proportion to its rows, and the pooled variance makes up the rest.
"""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from .linalg import Span
from .matrices import cross, quadratic_forms
from .numerics import divide, matmul, tolerance
from .rows import RowSummary
from .summary import Summary

# A level is fully trusted from the greater of these numbers of rows.
ENOUGH_ROWS = 20
ROWS_PER_SURPLUS_LEVEL = 4
# No level's variance counts as less than this share of the pooled one.
LEAST_VARIANCE = 1e-4


def _nearby_mean(summary: Summary, sums: Array) -> Array:
    """Average a variable over each group's level, given its sums by group.

    With a continuous instrument the rows count by their squared entries in the hat matrix.
    """
    if not isinstance(summary, RowSummary):
        return summary.at_levels(summary.regress(summary.by_level(sums), summary.group_count))
    inverse = summary.gram_inverse(summary.count)
    middle = matmul(inverse, matmul(cross(summary.basis, sums, summary.basis), inverse))
    return divide(quadratic_forms(summary.basis, middle), summary.leverage())


def _binary_skew_squared(summary: Summary) -> Array:
    """Return the squared skewness of rewards that are all 0 or 1, else 0: a summary has no third moments."""
    rate = summary.total.sum() / summary.num_rows
    excess = summary.ssd + summary.total * (summary.mean - 1)
    binary = jnp.abs(excess).sum() <= tolerance(0.4) * summary.total.sum()
    return jnp.where(binary, divide((1 - 2 * rate) ** 2, rate * (1 - rate)), 0)


def trust(summary: Summary, rank: Array) -> Array:
    """Return how far each group's level is trusted, from 0 to 1, when the features have this rank."""
    leverages = summary.group_count * summary.leverage()
    surplus = jnp.round(leverages.sum()) - rank
    enough = ROWS_PER_SURPLUS_LEVEL * surplus * jnp.maximum(3 * _binary_skew_squared(summary), 1)
    return 1 / jnp.maximum(jnp.maximum(enough, ENOUGH_ROWS) * _nearby_mean(summary, leverages), 1)


def mean_trust(summary: Summary, trusted: Array) -> Array:
    """Average the trust over the levels."""
    leverages = summary.group_count * summary.leverage()
    return 1 - (leverages * (1 - trusted)).sum() / leverages.sum()


def weights(summary: Summary, squares: Array, trusted: Array) -> Float[Array, "blocks m m"]:
    """Return (Ψᵀ diag(variance) Ψ)⁻¹ ΨᵀΨ by diagonal blocks, given each group's sum of squared residuals.

    Variances are relative to the pooled one, so with equal noise this is the identity.
    """
    count, pooled = summary.group_count, squares.sum() / summary.num_rows
    variances = jnp.where(pooled == 0, count, trusted * squares / pooled + (1 - trusted) * count)
    variances += count * jnp.maximum(LEAST_VARIANCE - _nearby_mean(summary, variances), 0)
    if not isinstance(summary, RowSummary):
        return divide(summary.by_level(count), summary.by_level(variances))[:, None, None]
    gram, noise = (cross(summary.basis, weight, summary.basis)[None] for weight in (count, variances))
    inverse = Span.of(gram, jnp.diagonal(gram, axis1=1, axis2=2)).invert(noise)
    # As a correction to the identity, it loses nothing to an ill-conditioned basis when the noise is equal.
    return jnp.eye(gram.shape[-1])[None] + matmul(inverse, gram - noise)
