"""The per-row layout, for continuous states and actions."""

from itertools import accumulate
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ..instruments.whitening import whitened
from ..numerics.arithmetic import einsum
from ..numerics.matrices import as_matrix
from ..numerics.records import jit, record
from ..numerics.rows import Rows
from ..numerics.shapes import require_shape
from .dynamics import Dynamics, RowDynamics
from .summarize import checked_rows, joined_moments
from .summary import Summary

Tree = TypeVar("Tree")


@record
class RowSummary(Summary):
    """Each cell is its own group and its own next state."""

    # Never quite zero, so that a cluster's own fixed effect stays identified.
    undrawn_weight = 1e-4

    def at_next(self, next_values: Array) -> Array:
        return next_values

    def dynamics(self, coefficients: Array) -> Dynamics:
        return RowDynamics(terms=((coefficients[0].T, self.instrument, self.count),))


@jit("num_clusters")
def summarize_rows(
    *,
    instrument: ArrayLike | Rows,
    reward: ArrayLike,
    weight: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
    num_clusters: int | None = None,
    sample_weight: ArrayLike | None = None,
) -> Summary:
    """Summarise logs whose states, actions or instruments are continuous.

    The result goes to the same functions as a finite summary, with per-row arrays in place of the tables:
    `features` is φ(sᵢ, aᵢ), of shape (n, d); `policy` is the policy's expected features at s'ᵢ, of shape
    (n, d) and zero after an ending; and `start` is its expected features at the start, of shape (d,).
    Where such arrays are too large, give functions: see `by_rows` and `feature_function`.

    Args:
        instrument: The basis ψ(zᵢ), of shape (n, Z), with a constant and any exogenous features among its
            columns. Redundant columns are harmless. It may come from `by_rows`.
        reward: Shape (n,).
        weight: How many identical rows each stands for.
        cluster: Integer codes of groups of dependent rows.
        num_clusters: A bound on those codes; by default n.
        sample_weight: Sampling or importance weights. Their scale does not matter, and they add no rows.
    """
    basis = as_matrix(instrument)
    require_shape("instrument", basis, "n", "Z")
    require_shape("reward", reward, basis.shape[0])
    cells = checked_rows((), (), reward, weight, sample_weight, cluster, num_clusters)
    return RowSummary(instrument=whitened(basis, cells["count"]), **cells)


def merge_rows(parts: list[Any]) -> RowSummary:
    """Do the work of `merge` for per-row summaries."""
    moments, ends = joined_moments(parts), list(accumulate(len(part.count) for part in parts))
    first, *others = (part.instrument for part in parts)
    return RowSummary(
        instrument=first.merged(others, jnp.split(moments["count"], ends[:-1])),
        cluster=jax.tree.map(lambda *chunks: jnp.concatenate(chunks), *(part.cluster for part in parts)),
        num_clusters=max(part.num_clusters for part in parts),
        **moments,
    )


def mean(summary: Summary, per_row: Tree) -> Tree:
    """Return a mean over the logged rows that `covariance`, `influence` and `bootstrap` can see.

    Those vary the summary's weights. A plain mean of an array that a statistic closes over does not move with
    them, and so would seem to have no sampling error.

    Args:
        summary: A result of `summarize_rows`: the one that the statistic was given.
        per_row: An array whose first axis runs over its rows, a result of `by_rows`, or a pytree of those.
    """
    if not isinstance(summary, RowSummary):
        raise AssertionError("mean needs a result of summarize_rows, since summarize pools the rows.")

    def of(values: Any) -> Array:
        values = as_matrix(values)
        require_shape("per_row", values, len(summary.count), *["k"] * (len(values.shape) - 1))
        if isinstance(values, Rows):
            return values.transposed_times(summary.count) / summary.num_rows
        return einsum("n,n...->...", summary.count, values) / summary.num_rows

    return jax.tree.map(of, per_row, is_leaf=lambda part: isinstance(part, Rows))
