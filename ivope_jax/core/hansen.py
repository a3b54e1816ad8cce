"""Hansen's test that all of the instrument agrees on one set of reward coefficients.

With g = Ψᵀ(r − Φŵ), W its variance and M the map that removes what another ŵ could explain,
J = (Mg)ᵀ (MWMᵀ)⁺ Mg. That is the minimum of two-step GMM, and it needs no inverse of W itself.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from . import two_stage
from .cell_list import CellList
from .finite import FiniteSummary
from .leverage import ClusterLevels, Leverage
from .linalg import Span
from .matrices import Matrix, SparseRows, cross
from .model import Model
from .numerics import divide, einsum, matmul
from .records import jit, record
from .rows import RowSummary
from .summary import Summary, pool

CHUNK_ENTRIES = 2**22


@record
class Hansen:
    """The statistic, which is NaN if the moments' variance is singular.

    Attributes:
        set_aside: Levels left out, because they show nothing of their own noise: the reward never varies
            in them, or they lie within one cluster.
    """

    statistic: Array
    degrees_of_freedom: Array
    set_aside: Array


def _clustered_variance(summary: Summary, basis: Matrix, error_sums: Array) -> Float[Array, "Z Z"]:
    """Add up the outer products of the clusters' moments, a bounded number of clusters at a time."""
    assert summary.cluster is not None
    cluster, width = summary.cluster[:, None], basis.shape[1]
    size = min(summary.num_clusters, max(CHUNK_ENTRIES // width, 1))

    def add(chunk: Array, total: Array) -> Array:
        members = SparseRows(columns=cluster % size, entries=1.0 * (cluster // size == chunk), width=size)
        moments = cross(members, error_sums, basis)
        return total + matmul(moments.T, moments)

    return lax.fori_loop(0, -(-summary.num_clusters // size), add, jnp.zeros((width, width)))


def _quadratic_form(moments: Array, variance: Array, size: Array, rank: Array) -> Array:
    """Return gᵀW⁺g, for a W that should have this rank and whose entries have roughly these sizes."""
    scale = lax.rsqrt(jnp.where(size > 0, size, 1))
    spread, axes = jnp.linalg.eigh(scale[:, None] * variance * scale[None, :])
    terms = matmul(scale * moments, axes) ** 2 / jnp.where(spread > 1e-11, spread, jnp.nan)
    return jnp.where(jnp.arange(len(size)) >= len(size) - rank, terms, 0).sum()


def _by_levels(summary: FiniteSummary, features: Any, model: Model, errors: Array, squares: Array) -> Hansen:
    def add(cells: Array) -> Array:
        return summary.by_level(summary.by_group(cells))

    count, total, reward_ssd = pool((summary.count, summary.total, summary.ssd), add, summary.at_levels)
    noise = add(squares)
    usable = jnp.minimum(reward_ssd, noise) > 1e-22 * (reward_ssd + total * divide(total, count))
    clusters = Leverage.of(summary, features, model).clusters
    if isinstance(clusters, ClusterLevels):
        usable &= add(summary.count * clusters.alone) == 0

    sums = two_stage.stage_one(summary, features)[1]
    blocks = sums.shape[:2]
    weight = jnp.where(usable, divide(1, noise), 0)
    sums *= usable.reshape(*blocks, 1)
    weighted = sums * weight.reshape(*blocks, 1)
    normal = einsum("blj,blk->bjk", weighted, sums)
    span = Span.of(normal, jnp.diagonal(normal, axis1=1, axis2=2))

    def unexplained(columns: Float[Array, "Z m"]) -> Float[Array, "Z m"]:
        columns = (columns * usable[:, None]).reshape(*blocks, -1)
        fitted = matmul(sums, matmul(span.invert(normal), matmul(weighted.mT, columns)))
        return (columns - fitted).reshape(len(usable), -1)

    moments, freedom = unexplained(add(errors)[:, None])[:, 0], usable.sum() - span.rank
    if summary.cluster is None:
        statistic = (weight * moments**2).sum()
    else:
        assert isinstance(summary, CellList)
        dummies = SparseRows(
            columns=summary.level[:, None], entries=jnp.ones((len(errors), 1)), width=len(noise)
        )
        variance = unexplained(unexplained(_clustered_variance(summary, dummies, errors)).T)
        statistic = _quadratic_form(moments, variance, noise, freedom)
    return Hansen(statistic=statistic, degrees_of_freedom=freedom, set_aside=((count > 0) & ~usable).sum())


def _by_basis(summary: RowSummary, features: Any, model: Model, errors: Array, squares: Array) -> Hansen:
    explained, weighted = (part[0] for part in two_stage.stage_one(summary, features))
    remover = jnp.eye(len(explained)) - matmul(weighted, matmul(model.inverse[0], explained.T))
    if summary.cluster is None:
        variance = cross(summary.basis, squares, summary.basis)
    else:
        variance = _clustered_variance(summary, summary.basis, errors)
    freedom = jnp.round((summary.count * summary.leverage()).sum()).astype(int) - model.span.rank
    statistic = _quadratic_form(
        matmul(remover, summary.by_level(errors)),
        matmul(remover, matmul(variance, remover.T)),
        summary.feature_sizes(summary.basis) * squares.sum(),
        freedom,
    )
    noisy = squares.sum() > 1e-22 * (summary.total * summary.mean).sum()
    return Hansen(
        statistic=jnp.where(noisy, statistic, jnp.nan),
        degrees_of_freedom=freedom,
        set_aside=jnp.zeros((), int),
    )


@jit()
def hansen(summary: Summary, features: Any) -> Hansen:
    """Test E[r − φᵀw | z] = 0, with the variance taken from the two-stage residuals."""
    model = two_stage.fit(summary, features, jnp.zeros(()))
    errors = summary.total - summary.count * summary.at_features(features, model.reward_coefficients)
    squares = summary.ssd + errors * divide(errors, summary.count)
    if isinstance(summary, RowSummary):
        return _by_basis(summary, features, model, errors, squares)
    assert isinstance(summary, FiniteSummary)
    return _by_levels(summary, features, model, errors, squares)
