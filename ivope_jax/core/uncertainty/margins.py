"""Resampled logs reduced to their margins, which are all that the two-stage fit reads.

In each level these are the rows by next state, the rows by pair and the sum of the rewards.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, PRNGKeyArray

from ..instruments.levels import GridLevels, levels_of
from ..methods.estimator import Estimator
from ..numerics import lapack
from ..numerics.arithmetic import divide, einsum, safe_sqrt
from ..numerics.matrices import gather_sum
from ..numerics.records import record, static
from ..summaries.cell_list import CellList
from ..summaries.grid import SMALL_GRID, Grid
from .influence import Result
from .noise import count_noise, normal_noise
from .resampling import BATCH_CELLS, OneAtATime, Resampled, Sampler, times_drawn

# Below this many rows in a group, the normal residual could make its count negative.
LEAST_IN_GROUP = 25


@record
class Margins(Grid):
    """A grid summed over its next states, for the two-stage fit alone."""

    by_next_state: Float[Array, "Z S+1"]
    logged: Bool[Array, "S A S+1"] | None

    def arrivals(self) -> Array:
        return self.by_next_state

    def successors(self) -> Array:
        assert self.logged is not None
        return self.logged

    def endings(self) -> Array:
        # The margins do not say which pairs end, and the estimate being resampled has passed that check.
        return jnp.full((self.num_states, self.num_actions), self.by_next_state[:, -1].sum() > 0)


@record
class GridMargins(OneAtATime):
    """The joint law of a well-filled grid's margins, from far fewer draws than it has cells.

    The arrivals are drawn as cells are. A level's m other sums (its pairs' counts, then its centred rewards)
    follow from their regression on those, plus a normal residual. So the margins have exactly the mean and
    covariance that drawing every cell would give them.

    Attributes:
        loadings: The sums' covariance with the standardised arrivals.
        residual: A square root of the covariance that is left.
    """

    prepared = True

    observed: Margins
    mean_reward: Float[Array, " Z"]
    loadings: Float[Array, "Z m S+1"]
    residual: Float[Array, "Z m m"]

    @staticmethod
    def entries(estimator: Estimator) -> int | None:
        """Return the size of a replicate, or None unless this sampler is sound and beats drawing cells."""
        grid = estimator.summary
        if not isinstance(grid, Grid):
            return None
        (levels, pairs, next_states), groups = grid.count.shape, grid.group_count
        return (
            levels * next_states
            if groups[groups > 0].min() >= LEAST_IN_GROUP and pairs < next_states
            else None
        )

    @staticmethod
    def of(estimator: Any) -> "GridMargins":
        return margin_law(estimator.summary)

    def draw(self, key: PRNGKeyArray) -> Margins:
        observed, (for_arrivals, for_residual) = self.observed, jax.random.split(key)
        noise = count_noise(for_arrivals, observed.by_next_state)
        change = einsum("zmt,zt->zm", self.loadings, noise)
        change += einsum("zmk,zk->zm", self.residual, normal_noise(for_residual, change.shape))
        count = observed.count + change[:, :-1, None]
        mean_reward = self.mean_reward + divide(change[:, -1], observed.by_level(count))
        return replace(
            observed,
            count=count,
            total=count * observed.instrument.at(mean_reward),
            by_next_state=observed.by_next_state + jnp.sqrt(observed.by_next_state) * noise,
        )


def margin_law(grid: Grid) -> GridMargins:
    count, arrivals = grid.group_count, grid.arrivals()
    mean_reward = divide(grid.by_level(grid.total), grid.by_level(count))
    centred = grid.total - grid.count * grid.instrument.at(mean_reward)
    squares = grid.by_level(grid.ssd + centred * divide(centred, grid.count))

    variances = jnp.hstack([count[:, :, 0], squares[:, None]])
    with_rewards = jnp.pad(grid.by_group(centred), ((0, 0), (0, 1), (grid.pairs_per_level, 0)))
    covariance = jax.vmap(jnp.diag)(variances) + with_rewards + with_rewards.swapaxes(1, 2)
    by_next_state = jnp.concatenate([grid.count, centred.sum(axis=1, keepdims=True)], axis=1)
    loadings = divide(by_next_state, jnp.sqrt(arrivals)[:, None])

    scale = safe_sqrt(variances)[:, :, None]
    left = covariance - einsum("zmt,zkt->zmk", loadings, loadings)
    eigenvalues, vectors = lapack.eigh(divide(left, scale * scale.swapaxes(1, 2)))
    # The counts by pair and by next state have one total, so an eigenvalue is zero but for round-off.
    roots = safe_sqrt(jnp.where(eigenvalues < 1e-12, 0, eigenvalues))
    residual = scale * einsum("zmj,zj,zkj->zmk", vectors, roots, vectors)

    total = count * grid.instrument.at(mean_reward)
    observed = Margins(
        **grid.sizes,
        instrument=grid.instrument,
        count=count,
        total=total,
        ssd=0 * count,
        by_next_state=arrivals,
        logged=grid.successors(),
    )
    return GridMargins(observed=observed, mean_reward=mean_reward, loadings=loadings, residual=residual)


@record
class ClusterMargins(Sampler):
    """The margins of resampled clusters, with each cell visited once for a whole batch of replicates."""

    cells: CellList
    tabular: bool = static()

    @staticmethod
    def entries(estimator: Estimator) -> int | None:
        """As in `GridMargins`."""
        cells = estimator.summary
        if not isinstance(cells, CellList) or not cells.discrete or cells.cluster is None:
            return None
        next_states = cells.num_states + 1
        entries = cells.instrument.width * (cells.pairs_per_level + next_states) + cells.num_clusters
        entries += estimator.features.tabular * cells.num_pairs * next_states
        # It is cheap only in wide batches, so it asks for eight times the usual room.
        return entries // 8 if entries <= min(2 * cells.count.size, 4 * BATCH_CELLS) else None

    @staticmethod
    def of(estimator: Any) -> "ClusterMargins":
        return ClusterMargins(cells=estimator.summary, tabular=estimator.features.tabular)

    def map(self, statistic: Callable[[Any], Result], keys: PRNGKeyArray) -> Result:
        cells, levels = self.cells, levels_of(self.cells.instrument)
        assert cells.cluster is not None
        cluster, by_cluster = cells.cluster, jax.vmap(times_drawn, (None, 0), 1)(cells, keys)
        level, pairs, next_states = levels.codes, cells.pairs_per_level, cells.num_states + 1

        def add(values: Array, place: Array, *shape: int) -> Array:
            return gather_sum(values, by_cluster, cluster, place, math.prod(shape)).T.reshape(-1, *shape)

        count = add(cells.count, level * pairs + cells.pair % pairs, levels.width, pairs, 1)
        rewards = add(cells.total, level, levels.width, 1, 1)
        moves = cells.pair * next_states + cells.next_state
        margins = Margins(
            **cells.sizes,
            instrument=GridLevels(strata=levels.strata, per_stratum=levels.per_stratum),
            count=count,
            total=count * divide(rewards, count.sum(axis=2, keepdims=True)),
            ssd=0 * count,
            by_next_state=add(cells.count, level * next_states + cells.next_state, levels.width, next_states),
            logged=add(cells.count, moves, cells.num_states, cells.num_actions, next_states) > 0
            if self.tabular
            else None,
        )
        return jax.vmap(statistic)(margins)


def fastest_sampler(estimator: Estimator) -> tuple[Any, int]:
    """Choose the class of sampler for logs held on the host. Return it with the size of one replicate."""
    cells = estimator.summary.count.size
    if cells > SMALL_GRID and estimator.follows_theorem(None):
        for sampler in (GridMargins, ClusterMargins):
            if entries := sampler.entries(estimator):
                return sampler, entries
    return Resampled, cells
