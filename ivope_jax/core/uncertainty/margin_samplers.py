"""Bootstrap samplers that draw only the margins of large logs."""

from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, PRNGKeyArray

from ..instruments.levels import GridLevels, levels_of
from ..methods.estimator import Estimator
from ..numerics import lapack
from ..numerics.arithmetic import divide, einsum, safe_sqrt
from ..numerics.records import record
from ..numerics.strips import Strips, StripShape, look_up
from ..summaries.finite import CellList
from ..summaries.grid import SMALL_GRID, Grid
from ..summaries.summary import Summary
from .by_level import LevelTables
from .noise import count_noise, normal_noise
from .resampling import BATCH_CELLS, Resampled, Sampler, times_drawn

# Below this many rows in a group, the normal residual could make its count negative.
LEAST_IN_GROUP = 25
# Fewer are resampled whole in less time than strips take to compile.
CELLS_WORTH_STRIPS = 2**15

Result = TypeVar("Result")


@record
class MarginGrid(Grid):
    """A grid summed over its next states, for the two-stage fit alone."""

    by_next_state: Float[Array, "Z S+1"]
    logged: Bool[Array, "S A S+1"] | None

    def arrivals(self) -> Array:
        return self.by_next_state

    def along_tangent(self, statistic: Callable[[Summary], Result]) -> Callable[[Summary], Result]:
        """Return the statistic of other margins, to first order about these."""
        logged = {name: getattr(self, name) for name in ("count", "total", "by_next_state")}
        value, tangent = jax.linearize(lambda margins: statistic(replace(self, **margins)), logged)

        def moved(drawn: Summary) -> Result:
            change = tangent({name: getattr(drawn, name) - margin for name, margin in logged.items()})
            return jax.tree.map(jnp.add, value, change)

        return moved

    def successors(self) -> Array:
        assert self.logged is not None
        return self.logged

    def endings(self) -> Array:
        # The margins do not say which pairs end, and the estimate being resampled has passed that check.
        return jnp.full((self.num_states, self.num_actions), self.by_next_state[:, -1].sum() > 0)


@record
class GridMargins(Sampler):
    """The joint law of a well-filled grid's margins, from far fewer draws than it has cells.

    The arrivals are drawn as cells are. A level's m other sums (its pairs' counts, then its centred rewards)
    follow from their regression on those, plus a normal residual. So the margins have exactly the mean and
    covariance that drawing every cell would give them.

    Attributes:
        loadings: The sums' covariance with the standardised arrivals.
        residual: A square root of the covariance that is left.
    """

    prepared = True

    observed: MarginGrid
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

    def linearised(self, statistic: Callable[[Summary], Result]) -> Callable[[Summary], Result]:
        return self.observed.along_tangent(statistic)

    def draw(self, key: PRNGKeyArray) -> MarginGrid:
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
    observed = MarginGrid(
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
    """The margins of resampled clusters, with each cell visited once for a whole batch of replicates.

    Attributes:
        by_group: The cells' cluster, count and total, by (z, s, a).
        by_arrival: Their cluster and count, by (z, s').
        by_move: The same by (s, a, s'), for the identification of tabular fits.
    """

    prepared = True

    cells: CellList
    in_use: Bool[Array, " clusters"]
    by_group: Strips
    by_arrival: Strips
    by_move: Strips | None

    @staticmethod
    def entries(estimator: Estimator) -> int | None:
        """As in `GridMargins`."""
        cells: Any = estimator.summary
        if cells.cluster is None or not LevelTables.suit(estimator) or len(cells.count) < CELLS_WORTH_STRIPS:
            return None
        entries = cells.num_clusters + sum(size for _, size in _margins_of_cells(estimator))
        # It is cheap only in wide batches, so it asks for eight times the usual room.
        return entries // 8 if entries <= min(2 * cells.count.size, 4 * BATCH_CELLS) else None

    @staticmethod
    def options(estimator: Estimator) -> dict[str, Any]:
        return {"shapes": tuple(StripShape.fitting(*margin) for margin in _margins_of_cells(estimator))}

    @staticmethod
    def of(estimator: Any, shapes: tuple[StripShape, ...]) -> "ClusterMargins":
        cells = estimator.summary
        by_group, by_arrival, *by_move = (
            Strips.of((cells.cluster, cells.count, cells.total)[:columns], *margin, shape)
            for columns, margin, shape in zip((3, 2, 2), _margins_of_cells(estimator), shapes, strict=False)
        )
        return ClusterMargins(
            cells=jax.tree.map(lambda column: column[:0], replace(cells, weights=None)),
            in_use=cells.cluster_rows > 0,
            by_group=by_group,
            by_arrival=by_arrival,
            by_move=by_move[0] if by_move else None,
        )

    def draw(self, key: PRNGKeyArray) -> Array:
        return times_drawn(self.in_use, key)

    def replicates(self, statistic: Callable[[Summary], Result], key: PRNGKeyArray, numbers: Array) -> Result:
        drawn = super().replicates(lambda times: times, key, numbers).T
        return jax.vmap(lambda *margins: statistic(self._logs(*margins)))(*self._sums(drawn))

    def linearised(self, statistic: Callable[[Summary], Result]) -> Callable[[Summary], Result]:
        once = self._sums(self.in_use[:, None].astype(jnp.uint8))
        return self._logs(*jax.tree.map(itemgetter(0), once)).along_tangent(statistic)

    def _sums(self, drawn: Array) -> tuple[Array, Array, Array, Array | None]:
        def add(strips: Strips, column: int = 1) -> Array:
            return strips.sums(lambda cell, table: cell[column] * look_up(table, cell[0]), drawn).T

        return (
            add(self.by_group),
            add(self.by_group, 2),
            add(self.by_arrival),
            add(self.by_move) if self.by_move else None,
        )

    def _logs(self, count: Array, total: Array, arrivals: Array, moves: Array | None) -> MarginGrid:
        cells, levels = self.cells, levels_of(self.cells.instrument)
        return MarginGrid(
            **cells.sizes,
            instrument=GridLevels(strata=levels.strata, per_stratum=levels.per_stratum),
            count=count.reshape(levels.width, -1, 1),
            total=total.reshape(levels.width, -1, 1),
            ssd=0 * count.reshape(levels.width, -1, 1),
            by_next_state=arrivals.reshape(levels.width, -1),
            logged=None if moves is None else moves.reshape(cells.num_states, cells.num_actions, -1) > 0,
        )


def _margins_of_cells(estimator: Any) -> list[tuple[Array, int]]:
    """Return each cell's place in each margin, and the margin's size."""
    cells = estimator.summary
    level, (levels, pairs, next_states) = cells.instrument.codes, cells.grid_shape
    return [
        (cells.group_on_grid, levels * pairs),
        (level * next_states + cells.next_state, levels * next_states),
        (cells.pair * next_states + cells.next_state, cells.num_pairs * next_states),
    ][: 2 + estimator.features.tabular]


def fastest_sampler(estimator: Estimator) -> tuple[Any, int]:
    """Choose the class of sampler for logs held on the host. Return it with the size of one replicate."""
    cells = estimator.summary.count.size
    if cells > SMALL_GRID and estimator.follows_theorem(None):
        for sampler in (GridMargins, ClusterMargins):
            if entries := sampler.entries(estimator):
                return sampler, entries
    return Resampled, cells
