"""The same ζ as in `leave_out_basis.py`, in closed form for finitely many states and instrument levels.

ζ = (mean φ of the level's other rows) + α (mean φ of the state − that of the state's other rows), where α is
one if the states are exogenous and otherwise zero.
"""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from ... import equations
from ...features.contract import Features, FiniteFeatures
from ...features.table import FeatureTable
from ...instruments.levels import levels_of
from ...numerics.arithmetic import divide, einsum, pooled_by, rank_keys, segment_sum, tolerance
from ...numerics.linalg import generalised_inverse
from ...numerics.matrices import quadratic_forms
from ...summaries.dynamics import StateDynamics
from ...summaries.finite import CellList, FiniteSummary
from ...summaries.summary import Summary
from .cross_products import CrossProducts


def predictable(summary: Summary, features: Features) -> Summary:
    """Keep the levels that have a second row or, if there are clusters, a second cluster."""
    levels, count = levels_of(summary.instrument), lax.stop_gradient(summary.group_count)
    if summary.cluster is None:
        own = divide(levels.sums(count * lax.stop_gradient(summary.row_weight)), levels.sums(count))
        return summary.rescaled(levels.at(levels.sums(count) > own * (1 + tolerance(0.5))))
    clusters = levels.sums(divide(count, pooled_by(count, levels.within(summary.cluster))))
    return summary.rescaled(levels.at(clusters > 1.5))


def states_are_exogenous(summary: FiniteSummary, features: FiniteFeatures) -> Bool[Array, ""]:
    """Return α: whether the state dummies lie in the span of both the instrument and the features.

    Only then do they have coefficients of their own. Otherwise the state term would put a row's own action
    back into its instrument.
    """
    count, exogenous = summary.group_count, jnp.asarray(True)
    if summary.instrument.num_strata < summary.num_states:
        state = summary.at_pairs(jnp.indices(features.policy_shape, float)[0])
        exogenous = (
            (count == 0) | (jnp.abs(state - equations.conditional_mean(summary, state)) < 0.25)
        ).all()
    if features.tabular:
        return exogenous
    shares = summary.by_pair(count) / summary.num_rows
    sums = features.under(shares)
    explained = quadratic_forms(sums, generalised_inverse(features.second_moment(summary)[0]))
    return exogenous & (explained >= (1 - tolerance(0.4)) * shares.sum(axis=1)).all()


def cross_products(summary: FiniteSummary, features: FiniteFeatures) -> CrossProducts:
    """Return the sums of ζ over logs whose rows are all `predictable`."""
    alpha = states_are_exogenous(*lax.stop_gradient((summary, features))).astype(float)
    local, pair_count = FeatureTable(table=features.in_blocks(summary)), summary.by_pair(summary.group_count)
    state_means = divide(local.under(pair_count), pair_count.sum(axis=1, keepdims=True))
    if summary.cluster is None:
        return _without_own_row(summary, local, features.num_blocks(summary), alpha, state_means)
    return _without_own_cluster(summary.as_list(), local, features.num_blocks(summary), alpha, state_means)


def cluster_tables(summary: Summary, features: Features) -> dict[str, int]:
    """Return the sizes of the tables that leaving out clusters needs."""
    return {"cells by features": summary.count.size * features.width // features.num_blocks(summary)}


def _without_own_row(
    summary: FiniteSummary, local: FeatureTable, blocks: int, alpha: Array, state_means: Float[Array, "S k"]
) -> CrossProducts:
    """ζ = φ̄_z + w (φ̄_z − φ) / (n_z − w) + αw (φ − φ̄ₛ) / (nₛ − w), for a row of weight w.

    The terms with a factor w are summed under w², which takes each row's own part out exactly.
    """
    count, weight, shape = summary.group_count, summary.row_weight, (blocks, -1, local.width)
    in_state = jnp.broadcast_to(summary.by_pair(count).sum(axis=1, keepdims=True), local.policy_shape)
    level_share = divide(1, summary.instrument.at(summary.instrument.sums(count)) - weight)
    state_share = divide(alpha, summary.at_pairs(in_state) - weight)
    # Where α is 1, the state's mean is the same throughout a level.
    state_term = FeatureTable(table=jnp.broadcast_to(state_means[:, None, :], local.table.shape))
    of_level, of_state = (
        equations.rho(summary, table.sums(summary, count), count).reshape(shape)
        for table in (local, state_term)
    )
    own = summary.squared.rescaled(state_share - level_share).by_pairs()
    return (
        CrossProducts.of(summary, local, of_level)
        + CrossProducts.of(summary.squared.rescaled(level_share), local, of_level)
        + CrossProducts.of(summary.squared.rescaled(state_share), local, -of_state)
        + CrossProducts.of(own, local, local.table.reshape(shape))
    )


def _without_own_cluster(
    cells: CellList, local: FeatureTable, blocks: int, alpha: Array, state_means: Float[Array, "S k"]
) -> CrossProducts:
    assert cells.cluster is not None
    levels, states, size = levels_of(cells.instrument), cells.num_states, local.width
    state = cells.pair // cells.num_actions
    sums = cells.count[:, None] * local.matrix(cells)

    def mean_of_others(key: Array, bound: int, key_and_cluster: Array) -> Float[Array, "cells k"]:
        def others(values: Array) -> Array:
            return segment_sum(values, key, bound)[key] - pooled_by(values, key_and_cluster)

        return divide(others(sums), others(cells.count)[:, None])

    zeta = mean_of_others(levels.codes, levels.width, levels.within(cells.cluster))
    zeta += alpha * (state_means[state] - mean_of_others(state, states, rank_keys(cells.cluster, state)))

    block = state if blocks > 1 else jnp.zeros_like(state)
    destination = block * states + jnp.minimum(cells.next_state, states - 1)
    arrivals = segment_sum(cells.continuing[:, None] * zeta, destination, blocks * states)
    dynamics = StateDynamics(matrix=arrivals.reshape(blocks, states, size).mT.reshape(-1, states))
    by_pair = segment_sum(cells.count[:, None] * zeta, cells.pair, cells.num_pairs)
    return CrossProducts(
        features=einsum(
            "bpj,bpk->bjk", by_pair.reshape(blocks, -1, size), local.table.reshape(blocks, -1, size)
        ),
        reward=segment_sum(cells.total[:, None] * zeta, block, blocks),
        dynamics=dynamics if cells.has_next else None,
    )
