"""Resampled logs reduced to their margins, which are all that the two-stage fit reads.

In each level these are the rows by next state, the rows by pair and the sum of the rewards.
"""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, PRNGKeyArray

from .cell_list import CellList
from .grid import Grid
from .matrices import gather_sum
from .noise import count_noise, normal_noise
from .numerics import divide, einsum, safe_sqrt
from .records import jit, record

# Below this many rows in a group, the normal residual could make its count negative.
LEAST_IN_GROUP = 25


@record
class Margins(Grid):
    """A grid summed over its next states, with what `two_stage.fit` must know of them. For that fit alone."""

    arrivals: Float[Array, "Z S+1"]
    logged: Bool[Array, "S A S+1"] | None

    def dynamics(self, weights: Array) -> Array | None:
        if not self.has_next:
            return None
        followed = self.arrivals.reshape(*weights.shape[:2], -1)
        return einsum("blk,blt->bkt", weights, followed)[:, :, :-1].reshape(-1, self.num_states)

    def successors(self) -> Array:
        assert self.logged is not None
        return self.logged

    def endings(self) -> Array:
        # The margins do not say which pairs end, and the estimate being resampled has passed that check.
        return jnp.full((self.num_states, self.num_actions), self.arrivals[:, -1].sum() > 0)


@record
class MarginLaw:
    """The joint law of a well-filled grid's margins, from far fewer draws than it has cells.

    The arrivals are drawn as cells are. A level's m other sums (its pairs' counts, then its centred rewards)
    follow from their regression on those, plus a normal residual. So the margins have exactly the mean and
    covariance that drawing every cell would give them.

    Attributes:
        loadings: The sums' covariance with the standardised arrivals.
        residual: A square root of the covariance that is left.
    """

    observed: Margins
    mean_reward: Float[Array, " Z"]
    loadings: Float[Array, "Z m S+1"]
    residual: Float[Array, "Z m m"]

    def draw(self, key: PRNGKeyArray) -> Margins:
        observed, (for_arrivals, for_residual) = self.observed, jax.random.split(key)
        noise = count_noise(for_arrivals, observed.arrivals)
        change = einsum("zmt,zt->zm", self.loadings, noise)
        change += einsum("zmk,zk->zm", self.residual, normal_noise(for_residual, change.shape))
        count = observed.count + change[:, :-1, None]
        mean_reward = self.mean_reward + divide(change[:, -1], observed.by_level(count))
        return replace(
            observed,
            count=count,
            total=count * observed.at_levels(mean_reward),
            arrivals=observed.arrivals + jnp.sqrt(observed.arrivals) * noise,
        )


@jit()
def margin_law(grid: Grid) -> MarginLaw:
    count, arrivals = grid.group_count, grid.count.sum(axis=1)
    mean_reward = divide(grid.by_level(grid.total), grid.by_level(count))
    centred = grid.total - grid.count * grid.at_levels(mean_reward)
    squares = grid.by_level(grid.ssd + centred * divide(centred, grid.count))

    variances = jnp.hstack([count[:, :, 0], squares[:, None]])
    with_rewards = jnp.pad(grid.by_group(centred), ((0, 0), (0, 1), (grid.pairs_per_level, 0)))
    covariance = jax.vmap(jnp.diag)(variances) + with_rewards + with_rewards.swapaxes(1, 2)
    by_next_state = jnp.concatenate([grid.count, centred.sum(axis=1, keepdims=True)], axis=1)
    loadings = divide(by_next_state, jnp.sqrt(arrivals)[:, None])

    scale = safe_sqrt(variances)[:, :, None]
    left = covariance - einsum("zmt,zkt->zmk", loadings, loadings)
    eigenvalues, vectors = jnp.linalg.eigh(divide(left, scale * scale.swapaxes(1, 2)))
    # The counts by pair and by next state have one total, so an eigenvalue is zero but for round-off.
    roots = safe_sqrt(jnp.where(eigenvalues < 1e-12, 0, eigenvalues))
    residual = scale * einsum("zmj,zj,zkj->zmk", vectors, roots, vectors)

    total = count * grid.at_levels(mean_reward)
    observed = Margins(
        **grid.sizes, count=count, total=total, ssd=0 * count, arrivals=arrivals, logged=grid.successors()
    )
    return MarginLaw(observed=observed, mean_reward=mean_reward, loadings=loadings, residual=residual)


def margin_entries(cells: CellList, tabular: bool) -> int:
    """Return the size of the tables that `weighted_margins` fills for each replicate."""
    next_states = cells.num_states + 1
    return cells.num_levels * (cells.pairs_per_level + next_states) + tabular * cells.num_pairs * next_states


def weighted_margins(cells: CellList, weights: Float[Array, "B clusters"], tabular: bool) -> Margins:
    """Return a batch of margins, one for each weighting of the clusters. No row may be censored.

    Each cell is visited once for the whole batch, where `vmap` would visit it once for each replicate.
    """
    assert cells.cluster is not None
    cluster, by_cluster = cells.cluster, weights.T
    levels, pairs, next_states = cells.num_levels, cells.pairs_per_level, cells.num_states + 1

    def add(values: Array, place: Array, *shape: int) -> Array:
        return gather_sum(values, by_cluster, cluster, place, math.prod(shape)).T.reshape(-1, *shape)

    count = add(cells.count, cells.level * pairs + cells.pair % pairs, levels, pairs, 1)
    rewards = add(cells.total, cells.level, levels, 1, 1)
    moves = cells.pair * next_states + cells.next_state
    return Margins(
        **cells.sizes,
        count=count,
        total=count * divide(rewards, count.sum(axis=2, keepdims=True)),
        ssd=0 * count,
        arrivals=add(cells.count, cells.level * next_states + cells.next_state, levels, next_states),
        logged=add(cells.count, moves, cells.num_states, cells.num_actions, next_states) > 0
        if tabular
        else None,
    )
