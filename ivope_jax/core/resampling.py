"""The bootstrap, drawn cell by cell or cluster by cluster, so that the rows are never read again."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, PRNGKeyArray

from .noise import count_noise, normal_noise
from .numerics import as_float, divide, safe_sqrt, segment_sum
from .rows import RowSummary
from .summary import Summary

Result = TypeVar("Result")

BATCH_CELLS = 2**20
# What a cluster that was not drawn still weighs in a per-row summary, so that its fixed effect exists.
TRACE_WEIGHT = 1e-4


def cell_noise(summary: Summary, key: PRNGKeyArray) -> tuple[Array, Array]:
    """Return independent standardised draws, for each cell's count and for its rewards."""
    for_count, for_rewards = jax.random.split(key)
    return count_noise(for_count, summary.count), normal_noise(for_rewards, summary.count.shape)


def times_drawn(summary: Summary, key: PRNGKeyArray) -> Float[Array, " clusters"]:
    """Draw, with replacement, as many clusters as are in use. `num_clusters` is only a bound."""
    in_use = summary.by_cluster(summary.count) > 0
    size, used = len(in_use), in_use.sum().astype(jnp.uint32)
    # Half the cost of `randint`, and uneven by at most one part in 2³² / used.
    picks = (jax.random.bits(key, (size,), jnp.uint32) % used).astype(jnp.int32)
    by_rank = segment_sum(as_float(jnp.arange(size) < used), picks, size)
    return jnp.where(in_use, by_rank[jnp.cumsum(in_use) - 1], 0)


def resample(summary: Summary, key: PRNGKeyArray) -> Summary:
    """Return one bootstrap copy of the logs."""
    if summary.cluster is not None:
        least = TRACE_WEIGHT if isinstance(summary, RowSummary) else 0
        weight = jnp.maximum(times_drawn(summary, key), least)[summary.cluster]
        return replace(
            summary, count=weight * summary.count, total=weight * summary.total, ssd=weight * summary.ssd
        )
    for_count, for_rewards = cell_noise(summary, key)
    # A weight that stands for less than half a row has no resampling law, and could turn negative.
    spread = jnp.where((summary.count == 0) | (summary.count >= 0.5), safe_sqrt(summary.count), jnp.nan)
    weight = 1 + divide(1, spread) * for_count
    return replace(
        summary,
        count=weight * summary.count,
        total=weight * summary.total + safe_sqrt(summary.ssd) * for_rewards,
        ssd=weight * summary.ssd,
    )


def bootstrap(
    statistic: Callable[[Summary], Result],
    summary: Summary,
    key: PRNGKeyArray,
    *,
    replicates: int,
    batch_size: int | None = None,
) -> Result:
    """Return a statistic of resampled logs, with a leading axis of replicates. Failed ones are NaN.

    Clusters are drawn whole, with replacement. Without clusters, a cell of n rows gets a positive count of
    mean n and variance n, and its rewards the variance that resampling them would give, so the cost does
    not depend on the number of rows. Weights count rows: one between 0 and 1/2 gives NaN.

    It is for `method="two_stage"`. Resampling gives a jackknife fit its bias back, and efficient weights
    need the rewards' true spread, so use `covariance` for those.

    Args:
        statistic: Any function from a summary to a pytree of arrays. It should call `fit` itself.
        summary: The logs.
        key: A PRNG key. Replicate i depends on it and on i alone.
        replicates: How many to draw.
        batch_size: How many to hold in memory at once; by default about a million cells' worth.

    Example:
        `bootstrap(lambda s: value(fit(s), policy, discount=0.9, start=start), summary, key, replicates=999)`
    """
    chex.assert_scalar_positive(replicates)
    if batch_size is None:
        batch_size = min(max(BATCH_CELLS // summary.count.size, 1), 64)
    chex.assert_scalar_positive(batch_size)

    def replicate(index: Array) -> Result:
        return statistic(resample(summary, jax.random.fold_in(key, index)))

    # Whole batches only: a remainder would be a second copy of the statistic to compile.
    size = min(batch_size, replicates)
    draws = lax.map(replicate, jnp.arange(replicates + -replicates % size), batch_size=size)
    return jax.tree.map(lambda leaf: leaf[:replicates], draws)
