"""The jackknife's ζ for finite logs: (mean φ of the level's other rows) + α (φ̄ₛ − that of the state's)."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from .cell_list import CellList
from .finite import FiniteSummary
from .linalg import Span
from .moments import Moments, rescaled
from .numerics import divide, einsum, matmul, rank_keys, segment_sum, tolerance


def predictable(summary: FiniteSummary, features: Array | None) -> Array:
    """Say which groups are in a level with a second row or, if there are clusters, a second cluster."""
    if summary.cluster is None:
        return summary.at_levels(summary.by_level(summary.group_count) > 1 + tolerance(0.5))
    assert isinstance(summary, CellList)
    visit = summary.cluster_levels()
    share_of_visit = divide(summary.count, segment_sum(summary.count, visit, len(visit))[visit])
    return summary.at_levels(summary.by_level(share_of_visit) > 1.5)


def states_are_exogenous(summary: FiniteSummary, features: Array | None) -> Bool[Array, ""]:
    """Return α: whether the state dummies lie in the span of both the instrument and the features.

    Only then do they have coefficients of their own. Otherwise the state term would put a row's own action
    back into its instrument.
    """
    count, shape = summary.group_count, (summary.num_states, summary.num_actions)
    exogenous = jnp.asarray(True)
    if not summary.crossed:
        state = summary.at_pairs(jnp.indices(shape, float)[0])
        exogenous = ((count == 0) | (jnp.abs(state - summary.project(state)) < 0.25)).all()
    if features is None:
        return exogenous
    shares = summary.by_pair(count) / summary.num_rows
    gram = einsum("saj,sak->jk", shares[:, :, None] * features, features)[None]
    inverse = Span.of(gram, jnp.diagonal(gram, axis1=1, axis2=2)).invert(gram)[0]
    sums = einsum("sa,sad->sd", shares, features)
    explained = (matmul(sums, inverse) * sums).sum(axis=1)
    return exogenous & (explained >= (1 - tolerance(0.4)) * shares.sum(axis=1)).all()


def moments(summary: FiniteSummary, features: Array | None) -> Moments:
    """Return the sums of ζ over logs whose rows are all `predictable`."""
    alpha = states_are_exogenous(*lax.stop_gradient((summary, features))).astype(float)
    table, blocks = _block_features(summary, features), summary.num_blocks(features)
    pair_count = summary.by_pair(summary.group_count)
    state_means = divide(einsum("sa,sak->sk", pair_count, table), pair_count.sum(axis=1, keepdims=True))
    if summary.cluster is None:
        return _without_own_row(summary, table, blocks, alpha, state_means)
    assert isinstance(summary, CellList)
    return _without_own_cluster(summary, table, blocks, alpha, state_means)


def _block_features(summary: FiniteSummary, features: Array | None) -> Float[Array, "S A k"]:
    """Return each pair's features within its own block of Σ̂."""
    if features is not None:
        return features
    size = summary.pairs_per_level
    return jnp.tile(jnp.eye(size), (summary.num_pairs // size, 1)).reshape(summary.num_states, -1, size)


def _without_own_row(
    summary: FiniteSummary, table: Array, blocks: int, alpha: Array, state_means: Float[Array, "S k"]
) -> Moments:
    """ζ = (n_z φ̄_z − φ) / (n_z − 1) + α (φ − φ̄ₛ) / (nₛ − 1): a term for the level and one for the pair."""
    count, shape = summary.group_count, (blocks, -1, table.shape[-1])
    level_share = divide(1, summary.by_level(count) - 1)
    state_share = divide(alpha, summary.by_pair(count).sum(axis=1, keepdims=True) - 1)
    # Where α is 1, the state's mean is the same throughout a level.
    state_term = jnp.broadcast_to((state_share * state_means)[:, None, :], table.shape)
    by_level = level_share[:, None] * summary.feature_sums(table, count)
    by_level -= summary.regress(summary.feature_sums(state_term, count), count)
    own = summary.at_pairs(jnp.broadcast_to(state_share, table.shape[:2])) - summary.at_levels(level_share)
    by_pair = Moments.of(rescaled(summary, own).uninstrumented(table), table, table.reshape(shape))
    return Moments.of(summary, table, by_level.reshape(shape)) + by_pair


def _without_own_cluster(
    cells: CellList, table: Array, blocks: int, alpha: Array, state_means: Float[Array, "S k"]
) -> Moments:
    assert cells.cluster is not None
    states, size = cells.num_states, table.shape[-1]
    state = cells.pair // cells.num_actions
    sums = cells.count[:, None] * table.reshape(-1, size)[cells.pair]

    def mean_of_others(key: Array, bound: int, visit: Array) -> Float[Array, "cells k"]:
        def others(values: Array) -> Array:
            return segment_sum(values, key, bound)[key] - segment_sum(values, visit, len(visit))[visit]

        return divide(others(sums), others(cells.count)[:, None])

    zeta = mean_of_others(cells.level, cells.num_levels, cells.cluster_levels())
    zeta += alpha * (state_means[state] - mean_of_others(state, states, rank_keys(cells.cluster, state)))

    block = state if blocks > 1 else jnp.zeros_like(state)
    destination = block * states + jnp.minimum(cells.next_state, states - 1)
    arrivals = segment_sum(cells.continuing[:, None] * zeta, destination, blocks * states)
    by_pair = segment_sum(cells.count[:, None] * zeta, cells.pair, cells.num_pairs)
    return Moments(
        features=einsum("bpj,bpk->bjk", by_pair.reshape(blocks, -1, size), table.reshape(blocks, -1, size)),
        reward=segment_sum(cells.total[:, None] * zeta, block, blocks),
        dynamics=arrivals.reshape(blocks, states, size).mT.reshape(-1, states) if cells.has_next else None,
    )
