"""Influence functions and covariances of any statistic, by differentiating it with respect to the rows.

A row adds one to its cell's count and its reward to the cell's total. So the two gradients give the
influence of every row, and it is affine in the reward.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from typing import Any, TypeVar

import jax
from jax import Array
from jax.flatten_util import ravel_pytree

from ..numerics.arithmetic import as_float, safe_sqrt
from ..numerics.backend import lax, xp
from ..numerics.records import jit, record
from ..summaries.summarize import Transitions, find_cells
from ..summaries.summary import Summary

Result = TypeVar("Result")


@record
class Influence:
    """An influence function h, centred, so that estimate − truth ≈ the mean of h over the rows.

    With sampling weights that is the weighted mean. A pytree whose fields are not public.
    """

    summary: Summary
    # h at each cell's mean reward, and its derivative in the reward; the statistic's axes come first.
    offset: Array
    slope: Array

    def at(self, rows: Transitions | None = None) -> Array:
        """Return h, with the statistic's axes followed by one for the rows.

        Args:
            rows: Rows of a finite summary; those in a cell that it lacks give NaN. Leave this out for a
                summary from `summarize_rows`, to get h at each of its own rows.
        """
        if (rows is None) == self.summary.discrete:
            raise AssertionError(
                "Pass the rows for a result of summarize, and none for one of summarize_rows."
            )
        return self.offset if rows is None else _look_up(self, rows)


@jit()
def _look_up(influence: Any, rows: Transitions) -> Array:
    cells = influence.summary.as_list()
    size, (cell, found) = len(cells.count), find_cells(cells, rows)
    leading = influence.offset.shape[: influence.offset.ndim - influence.summary.count.ndim]

    def at_rows(offset: Array, slope: Array) -> Array:
        deviation = as_float(rows.reward) - cells.mean[cell]
        return (offset[cell] + slope[cell] * deviation) * xp.where(found, 1, xp.nan)

    flat = (influence.offset.reshape(-1, size), influence.slope.reshape(-1, size))
    return jax.vmap(at_rows)(*flat).reshape(*leading, -1)


def centred(summary: Summary, offset: Array, slope: Array) -> Influence:
    """Return the influence of one number, given up to a constant."""
    offset, slope = (xp.broadcast_to(part, summary.count.shape) for part in (offset, slope))
    mean = (summary.count * offset).sum() / summary.num_rows
    return Influence(summary=summary, offset=offset - mean, slope=slope)


def differentiate(
    statistic: Callable[[Summary], Result], summary: Summary
) -> tuple[Result, Callable[[Result], Influence]]:
    """Return the statistic, and the map from a linear combination of its entries to that one's influence."""
    estimate, pull_back = jax.vjp(
        lambda count, total: statistic(replace(summary, count=count, total=total)),
        summary.count,
        summary.total,
    )

    def influence_of(combination: Result) -> Influence:
        by_count, by_total = (summary.num_rows * gradient for gradient in pull_back(combination))
        return centred(summary, by_count + by_total * summary.mean, by_total)

    return estimate, influence_of


def scores(influence: Influence) -> Array:
    """Return a vector for one number's influence, from which `Summary.products` gives covariances."""
    summary, influence = influence.summary, _inflated(influence)
    if summary.cluster is None:
        squared, offset = summary.squared, summary.shifted(influence.offset, influence.slope)
        parts = [safe_sqrt(squared.count) * offset, safe_sqrt(squared.ssd) * influence.slope]
        return xp.concatenate([part.ravel() for part in parts]) / summary.num_rows
    return summary.by_cluster(score_scale(summary) * summary.count * influence.offset)


def _inflated(influence: Influence) -> Influence:
    if (absorbed := influence.summary.absorbed) is None:
        return influence
    return replace(
        influence, offset=absorbed.inflation * influence.offset, slope=absorbed.inflation * influence.slope
    )


def score_scale(summary: Summary) -> Array:
    """Return what turns a cluster's sum of h into its score: 1 / n, corrected for the number of clusters."""
    clusters = summary.clusters_in_use
    return xp.sqrt(xp.where(clusters > 1, clusters / (clusters - 1), xp.nan)) / summary.num_rows


def variance(influence: Influence) -> Array:
    """Return the sampling variance of one number."""
    summary = influence.summary
    if summary.cluster is not None:
        return summary.variance(scores(influence))
    influence = _inflated(influence)
    return summary.row_squares(influence.offset, influence.slope).sum() / summary.num_rows**2


def bias_per_delta(influence: Influence) -> Array:
    """Return Σ_z |∂ estimate / ∂ mean reward at z|: the largest bias when every |E[ε | z]| ≤ 1."""
    summary = influence.summary
    pull = summary.by_group(summary.count * influence.slope) / summary.num_rows
    return xp.abs(summary.instrument.by_value(pull)).sum()


def largest_weight(influence: Influence) -> Array:
    """Return the greatest |∂ estimate / ∂ reward| of any one row."""
    summary = influence.summary
    return (
        xp.abs(xp.where(summary.count > 0, summary.row_weight * influence.slope, 0)).max() / summary.num_rows
    )


def _for_each_entry(
    statistic: Callable[[Summary], Array], summary: Summary, reduce: Callable[[Influence], Array]
) -> tuple[Array, tuple[int, ...]]:
    estimate, influence_of = differentiate(statistic, summary)

    def entry(index: Array) -> Array:
        unit = xp.zeros(estimate.size, estimate.dtype).at[index].set(1).reshape(estimate.shape)
        return reduce(influence_of(unit)) * xp.where(xp.isnan(estimate.ravel()[index]), xp.nan, 1)

    batch = max(2**22 // summary.count.size, 1)
    return lax.map(entry, xp.arange(estimate.size), batch_size=batch), estimate.shape


def influence(statistic: Callable[[Summary], Array], summary: Summary) -> Influence:
    """Return the influence function of any differentiable function from a summary to an array."""
    parts, shape = _for_each_entry(statistic, summary, lambda h: xp.stack([h.offset, h.slope]))
    offset, slope = (parts[:, part].reshape(shape + summary.count.shape) for part in range(2))
    return Influence(summary=summary, offset=offset, slope=slope)


def covariance(statistic: Callable[[Summary], Any], summary: Summary) -> Any:
    """Return the sampling covariance of any differentiable function from a summary to a pytree of arrays.

    As with `jax.hessian`, the result has the statistic's structure and shape twice over: for a scalar it is
    the variance, and for a dict `result["a"]["b"]` is the covariance of two entries. With G clusters the
    influence is summed within each, and the result is scaled by G / (G − 1). Call it under `jit` for speed.
    """
    results = []  # From the one call, since tracing for shapes alone would refuse a statistic that branches.

    def flat(logs: Summary) -> Array:
        result = statistic(logs)
        results.append(jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(xp.shape(leaf), float), result))
        return ravel_pytree(result)[0]  # type: ignore[no-any-return]

    matrix = summary.products(_for_each_entry(flat, summary, scores)[0])
    leaves, structure = jax.tree.flatten(results[0])
    cuts = list(accumulate(leaf.size for leaf in leaves))[:-1]

    def with_all(rows: Array, shape: tuple[int, ...]) -> Any:
        pairs = zip(xp.split(rows, cuts, axis=1), leaves, strict=True)
        return jax.tree.unflatten(structure, [block.reshape(shape + of.shape) for block, of in pairs])

    bands = zip(xp.split(matrix, cuts), leaves, strict=True)
    return jax.tree.unflatten(structure, [with_all(rows, of.shape) for rows, of in bands])
