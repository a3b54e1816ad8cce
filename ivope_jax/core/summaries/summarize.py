"""From logged rows to summaries."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ..instruments.levels import GridLevels, Levels, levels_of
from ..numerics.arithmetic import as_float, divide, rank_keys, segment_sum
from ..numerics.records import jit, record
from ..numerics.shapes import require_shape
from .accumulate import accumulate, in_range
from .finite import CellList, FiniteSummary
from .grid import Grid
from .summary import Summary, pool
from .weights import Moments, in_unit, weighted_moments

LARGEST_GRID = 2**22


@record
class Transitions:
    """Logged rows as arrays of one length. States, actions and instruments are integer codes from zero.

    Attributes:
        next_state: The number of states marks an ending. With None, only discount 0 can be evaluated.
        weight: How many identical rows each stands for. Zero pads a batch to a fixed length.
        cluster: Codes of groups of dependent rows, such as episodes.
        sample_weight: Sampling or importance weights. Their scale does not matter, and they add no rows.
    """

    state: ArrayLike
    action: ArrayLike
    instrument: ArrayLike
    reward: ArrayLike
    next_state: ArrayLike | None = None
    weight: ArrayLike | None = None
    cluster: ArrayLike | None = None
    sample_weight: ArrayLike | None = None


@jit("num_states", "num_actions", "num_instruments", "crossed", "num_clusters", "max_cells")
def summarize(
    rows: Transitions,
    *,
    num_states: int,
    num_actions: int,
    num_instruments: int,
    crossed: bool = False,
    num_clusters: int | None = None,
    max_cells: int | None = None,
) -> Summary:
    """Read the rows once, into the count, mean and spread of the rewards in each cell (z, s, a, s').

    Grids of up to 2²² cells are held densely, and the summary's size is then free of the number of rows.
    With larger grids, or with clusters, each row stays a cell of its own unless `max_cells` is given.
    A code out of range, a reward that is not finite or a negative weight makes all later results NaN.

    Args:
        rows: The logs.
        num_states: S.
        num_actions: A.
        num_instruments: The number of values of `rows.instrument`.
        crossed: Take the instrument to be the pair (state, `rows.instrument`).
        num_clusters: A bound on the cluster codes; by default the number of rows.
        max_cells: Keep only the occupied cells, at most this many. More than that gives NaN.
    """
    require_shape("rows.reward", rows.reward, "n")
    for name, column in vars(rows).items():
        if column is not None:
            require_shape(f"rows.{name}", column, *jnp.shape(rows.reward))
    sizes: dict[str, Any] = {"num_states": num_states, "num_actions": num_actions}
    sizes["has_next"] = rows.next_state is not None
    axes = _Axes(num_states, num_actions, num_states if crossed else 1, num_instruments)
    codes, bounds = axes.codes(rows)
    if rows.cluster is None and max_cells is None and math.prod(bounds) <= LARGEST_GRID:
        levels = GridLevels(strata=axes.strata, per_stratum=num_instruments)
        weight = None if rows.weight is None else as_float(rows.weight)

        def on_grid(weight: Array | None) -> Grid:
            moments = accumulate(codes, bounds, as_float(rows.reward), weight)
            count, total, ssd = (table.reshape(levels.width, -1, bounds[-1]) for table in moments)
            return Grid(**sizes, instrument=levels, count=count, total=total, ssd=ssd)

        if rows.sample_weight is None:
            return on_grid(weight)
        relative, unit = _relative_weights(rows.sample_weight, weight)
        plain, squared = (
            on_grid(relative**power * (1 if weight is None else weight)).as_list() for power in (1, 2)
        )
        return replace(plain, **weighted_moments(plain.moments, squared.moments, unit))
    level, pair, next_state = axes.keys(rows)
    cells = CellList(
        **sizes,
        instrument=Levels(codes=level, strata=axes.strata, per_stratum=num_instruments),
        pair=pair,
        next_state=next_state,
        **checked_rows(
            codes, bounds, rows.reward, rows.weight, rows.sample_weight, rows.cluster, num_clusters
        ),
    )
    return cells if max_cells is None else _compact(cells, max_cells)


class _Axes(NamedTuple):
    """The sizes that give the rows' codes their places."""

    states: int
    actions: int
    strata: int
    per_stratum: int

    @staticmethod
    def of(summary: FiniteSummary) -> "_Axes":
        levels = levels_of(summary.instrument)
        return _Axes(summary.num_states, summary.num_actions, levels.strata, levels.per_stratum)

    def codes(self, rows: Transitions) -> tuple[tuple[Array, ...], tuple[int, ...]]:
        """Return the rows' codes in the order of the grid's axes, and the bound on each."""
        state, level = (rows.state, self.states), (rows.instrument, self.per_stratum)
        last = (0, 1) if rows.next_state is None else (rows.next_state, self.states + 1)
        axes = [*((state, level) if self.strata > 1 else (level, state)), (rows.action, self.actions), last]
        codes = tuple(jnp.broadcast_to(code, jnp.shape(rows.reward)) for code, _ in axes)
        if any(jnp.issubdtype(code.dtype, jnp.inexact) for code in codes):
            raise AssertionError("States, actions, instruments and next states must be integer codes.")
        return codes, tuple(bound for _, bound in axes)

    def keys(self, rows: Transitions) -> tuple[Array, Array, Array]:
        """Return each row's level, pair and next state. Bad codes are clipped, so check `in_range`."""
        first, second, action, next_state = (
            jnp.clip(code.astype(jnp.int32), 0, bound - 1)
            for code, bound in zip(*self.codes(rows), strict=True)
        )
        state, level = (first, first * self.per_stratum + second) if self.strata > 1 else (second, first)
        return level, state * self.actions + action, next_state


def _cell_keys(cells: CellList) -> tuple[Array, Array, Array]:
    return levels_of(cells.instrument).codes, cells.pair, cells.next_state


def find_cells(cells: CellList, rows: Transitions) -> tuple[Array, Array]:
    """Return the cell that each row belongs to, and whether there is one."""
    axes, size = _Axes.of(cells), len(cells.count)
    keys = list(zip(_cell_keys(cells), axes.keys(rows), strict=True))
    if cells.cluster is not None and rows.cluster is not None:
        keys.append((cells.cluster, jnp.asarray(rows.cluster, jnp.int32)))
    ranks = rank_keys(*(jnp.concatenate(key) for key in keys))
    occupied = jnp.where(cells.count > 0, jnp.arange(size), -1)
    cell = jnp.full(len(ranks), -1).at[ranks[:size]].max(occupied)[ranks[size:]]
    return cell, (cell >= 0) & in_range(*axes.codes(rows))


def checked_rows(
    codes: tuple[Array, ...],
    bounds: tuple[int, ...],
    reward: ArrayLike,
    weight: ArrayLike | None,
    sample_weight: ArrayLike | None,
    cluster: ArrayLike | None,
    num_clusters: int | None,
) -> dict[str, Any]:
    """Return the fields of a summary in which each row is a cell; all NaN if any row is bad."""
    reward = as_float(reward)
    count = jnp.ones_like(reward) if weight is None else as_float(weight)
    require_shape("weight", count, *reward.shape)
    clusters: dict[str, Any] = {}
    if cluster is not None:
        cluster, bound = jnp.asarray(cluster), num_clusters or len(reward)
        require_shape("cluster", cluster, *reward.shape)
        chex.assert_type(cluster, int)
        codes, bounds = (*codes, cluster), (*bounds, bound)
        clusters = {"cluster": jnp.clip(cluster.astype(jnp.int32), 0, bound - 1), "num_clusters": bound}
    sound = (jnp.isfinite(reward * count) & (count >= 0)).all() & (
        in_range(codes, bounds).all() if codes else True
    )
    count *= jnp.where(sound, 1, jnp.nan)
    if sample_weight is None:
        return {"count": count, "total": count * reward, "ssd": jnp.zeros_like(count), **clusters}
    require_shape("sample_weight", sample_weight, *reward.shape)
    relative, unit = _relative_weights(sample_weight, count)
    plain, squared = ((w, w * reward, jnp.zeros_like(w)) for w in (count * relative, count * relative**2))
    return weighted_moments(plain, squared, unit) | clusters


def _relative_weights(sample_weight: ArrayLike, count: Array | None) -> tuple[Array, Array]:
    """Return `in_unit` of the weights, with NaN for bad ones. Those of padding set no scale."""
    weight = as_float(sample_weight)
    weight *= jnp.where(weight >= 0, 1, jnp.nan)
    return in_unit(weight if count is None else weight * (count != 0))


def joined_moments(parts: list[Any]) -> dict[str, Any]:
    """Return the moments of several summaries' cells, end to end."""

    def joined(moments: list[Moments]) -> Any:
        return jax.tree.map(lambda *chunks: jnp.concatenate(chunks), *moments)

    if len({(part.cluster is None, part.weights is None) for part in parts}) > 1:
        raise AssertionError("merge needs clusters in all of the summaries or in none, and so with weights.")
    if any(part.ways is not None for part in parts):
        raise AssertionError("merge does not take two-way clusters. Join the tables and fit again.")
    if parts[0].weights is None:
        return dict(zip(("count", "total", "ssd"), joined([part.moments for part in parts]), strict=True))
    sizes, unit = in_unit(jnp.stack([part.weights.unit for part in parts]))
    plain = [part.rescaled(size).moments for part, size in zip(parts, sizes, strict=True)]
    squared = [part.squared.rescaled(size**2).moments for part, size in zip(parts, sizes, strict=True)]
    return weighted_moments(joined(plain), joined(squared), unit)


def _compact(cells: CellList, max_cells: int) -> CellList:
    keys = (cells.cluster, *_cell_keys(cells))
    ranks = rank_keys(*jax.tree.leaves(keys))
    overflow = jnp.where(ranks.max() < max_cells, 1, jnp.nan)
    ranks = jnp.minimum(ranks, max_cells - 1)

    def pooled(part: CellList) -> Moments:
        moments = part.rescaled(overflow).moments
        return pool(moments, lambda values: segment_sum(values, ranks, max_cells), lambda pools: pools[ranks])

    moments: dict[str, Any] = dict(zip(("count", "total", "ssd"), pooled(cells), strict=True))
    if cells.weights is not None:
        moments = weighted_moments(pooled(cells), pooled(cells.squared), cells.weights.unit)
    if cells.followed is not None:
        moments["followed"] = divide(pooled(cells.rescaled(cells.followed))[0], pooled(cells)[0])
    cluster, level, pair, next_state = jax.tree.map(
        lambda key: jnp.zeros(max_cells, jnp.int32).at[ranks].set(key), keys
    )
    cells = replace(cells, cluster=cluster, pair=pair, next_state=next_state, **moments)
    return replace(cells, instrument=replace(levels_of(cells.instrument), codes=level, ordered=True))


def merge_cells(parts: list[Any], max_cells: int | None) -> Summary:
    """Do the work of `merge` for finite summaries."""
    kinds = [(_Axes.of(part), part.has_next, part.cluster is None) for part in parts]
    for kind in kinds:
        chex.assert_equal(kind, kinds[0])
    if max_cells is None and all(isinstance(part, Grid) for part in parts):
        stacked = jax.tree.map(lambda *tables: jnp.stack(tables), *parts)
        count, total, ssd = pool(
            (stacked.count, stacked.total, stacked.ssd), lambda x: x.sum(axis=0), lambda x: x[None]
        )
        return replace(parts[0], count=count, total=total, ssd=ssd)
    lists = [part.as_list() for part in parts]
    moments, bound = joined_moments(lists), max(part.num_clusters for part in lists)
    alike = [replace(part.clustered_by(part.cluster, bound), weights=None) for part in lists]
    if any(part.followed is not None for part in lists):
        alike = [
            replace(x, followed=jnp.ones_like(x.count) if x.followed is None else x.followed) for x in alike
        ]
    cells = replace(jax.tree.map(lambda *columns: jnp.concatenate(columns), *alike), **moments)
    places = math.prod((cells.instrument.width, cells.pairs_per_level, cells.has_next * cells.num_states + 1))
    if max_cells is None and cells.weights is not None and cells.cluster is None:
        # As on a grid, which weighted cells never lie on, the size stays free of the number of chunks.
        max_cells = places if places < len(cells.count) and cells.followed is None else None
    return cells if max_cells is None else _compact(cells, max_cells)
