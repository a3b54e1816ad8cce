"""Hansen's test that all of the instrument agrees on one set of reward coefficients.

With g = Ψᵀ(r − Φŵ), W its variance and M the map that removes what another ŵ could explain,
J = (Mg)ᵀ (MWMᵀ)⁺ Mg. That is the minimum of two-step GMM, and it needs no inverse of W itself.
"""

from typing import cast

import jax
from jax import Array
from jaxtyping import Float

from .. import equations
from ..features.contract import Features
from ..instruments.contract import Gram
from ..instruments.levels import levels_of
from ..methods.two_stage import plain_fit
from ..model import Model
from ..numerics import lapack
from ..numerics.arithmetic import divide, matmul, pooled_by, sorting_order
from ..numerics.backend import lax, on_host, xp
from ..numerics.linalg import Span
from ..numerics.matrices import SparseRows, cross, grouped_cross
from ..numerics.records import record
from ..summaries.summary import Summary, pool
from .leverage import fits_itself
from .p_values import p_value

CHUNK_ENTRIES = 2**22
# Adding to one scattered entry takes about as long as so many terms of a matrix product.
SCATTER_COST = 128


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

    def p_value(self, summary: Summary) -> Array:
        one_way = summary.cluster is not None and summary.ways is None
        return p_value(self.statistic, self.degrees_of_freedom, summary.clusters_in_use if one_way else None)


def _clustered_variance(summary: Summary, error_sums: Array) -> Float[Array, "Z Z"]:
    """Add up the outer products of the clusters' moments."""
    return summary.over_pairs(lambda way: _one_way_variance(way, error_sums))


def _one_way_variance(summary: Summary, error_sums: Array) -> Float[Array, "Z Z"]:
    assert summary.cluster is not None
    basis, clusters = summary.instrument.matrix, summary.num_clusters
    if on_host() and isinstance(basis, SparseRows):
        return grouped_cross(summary.cluster_dummies, basis, error_sums)
    if not isinstance(basis, SparseRows) or basis.width <= SCATTER_COST:
        return _cluster_by_cluster(summary, error_sums)
    cluster = xp.where(summary.count > 0, summary.cluster, clusters)
    longest = xp.bincount(cluster, length=clusters).max()
    worth_it = clusters * basis.width**2 / (SCATTER_COST * basis.columns.size * basis.columns.shape[1])
    return lax.cond(
        longest <= worth_it,
        lambda: _pair_by_pair(basis, cluster, error_sums, longest),
        lambda: _cluster_by_cluster(summary, error_sums),
    )


def _cluster_by_cluster(summary: Summary, error_sums: Array) -> Float[Array, "Z Z"]:
    """Form the moments of a bounded number of clusters at a time."""
    assert summary.cluster is not None
    cluster, basis, width = summary.cluster[:, None], summary.instrument.matrix, summary.instrument.width
    size = min(summary.num_clusters, max(CHUNK_ENTRIES // width, 1))

    def add(chunk: Array, total: Array) -> Array:
        members = SparseRows(columns=cluster % size, entries=1.0 * (cluster // size == chunk), width=size)
        moments = cross(members, error_sums, basis)
        return total + matmul(moments.T, moments)

    return lax.fori_loop(0, -(-summary.num_clusters // size), add, xp.zeros((width, width)))


def _pair_by_pair(basis: SparseRows, cluster: Array, errors: Array, longest: Array) -> Float[Array, "Z Z"]:
    """A short cluster's moments are mostly zero, so pair each cell with the next few in its cluster."""
    order = sorting_order(cluster)
    cells = basis, cluster, errors = jax.tree.map(lambda column: column[order], (basis, cluster, errors))

    def add(lag: Array, total: Array) -> Array:
        later, its_cluster, its_errors = jax.tree.map(lambda column: xp.roll(column, -lag, axis=0), cells)
        paired = (cluster == its_cluster) & (xp.arange(len(order)) + lag < len(order))
        return total + cross(basis, paired * errors * its_errors / (1 + (lag == 0)), later)

    half = lax.fori_loop(0, longest, add, xp.zeros((basis.width, basis.width)))
    return half + half.T


def _quadratic_form(moments: Array, variance: Array, size: Array, rank: Array) -> Array:
    """Return gᵀW⁺g, for a W that should have this rank and whose entries have roughly these sizes."""
    scale = lax.rsqrt(xp.where(size > 0, size, 1))
    spread, axes = lapack.eigh(scale[:, None] * variance * scale[None, :])
    terms = matmul(scale * moments, axes) ** 2 / xp.where(spread > 1e-11, spread, xp.nan)
    return xp.where(xp.arange(len(size)) >= len(size) - rank, terms, 0).sum()


def _by_levels(summary: Summary, model: Model, errors: Array, squares: Array) -> Hansen:
    """Levels share no rows, so W is diagonal unless there are clusters, and a level can be set aside."""
    add, levels = summary.by_level, levels_of(summary.instrument)
    count, total, reward_ssd = pool((summary.count, summary.total, summary.ssd), add, levels.at)
    noise = add(squares)
    usable = xp.minimum(reward_ssd, noise) > 1e-22 * (reward_ssd + total * divide(total, count))
    for way in summary.each_way():
        if way.cluster is not None:
            own_rows = pooled_by(way.count, levels_of(way.instrument).within(way.cluster))
            usable = usable & (add(way.count * fits_itself(own_rows * levels.leverage(way.count))) == 0)

    sums = equations.conditional_features(summary, model.features).weighted
    blocks = sums.shape[:2]
    weight = xp.where(usable, divide(1, noise), 0)
    sums = sums * usable.reshape(*blocks, 1)
    weighted = sums * weight.reshape(*blocks, 1)
    normal = matmul(weighted.mT, sums)
    span = Span.of(normal, xp.diagonal(normal, axis1=1, axis2=2))

    def unexplained(columns: Float[Array, "Z m"]) -> Float[Array, "Z m"]:
        columns = (columns * usable[:, None]).reshape(*blocks, -1)
        fitted = matmul(sums, matmul(span.invert(normal), matmul(weighted.mT, columns)))
        return (columns - fitted).reshape(len(usable), -1)

    moments, freedom = unexplained(add(errors)[:, None])[:, 0], usable.sum() - span.rank
    if summary.cluster is None:
        statistic = (weight * moments**2).sum()
    else:
        variance = unexplained(unexplained(_clustered_variance(summary, errors)).T)
        statistic = _quadratic_form(moments, variance, noise, freedom)
    return Hansen(statistic=statistic, degrees_of_freedom=freedom, set_aside=((count > 0) & ~usable).sum())


def _by_basis(summary: Summary, model: Model, errors: Array, squares: Array) -> Hansen:
    instrument, stage = summary.instrument, equations.conditional_features(summary, model.features)
    remover = xp.eye(instrument.width) - matmul(stage.weighted, matmul(model.inverse, stage.explained.mT))[0]
    if summary.cluster is None:
        variance = instrument.cross(squares, instrument.matrix)
    else:
        variance = _clustered_variance(summary, errors)
    gram, inverse = cast(Gram, instrument.gram(summary.count))
    freedom = xp.round((gram * inverse).sum()).astype(int) - model.span.rank
    statistic = _quadratic_form(
        matmul(remover, summary.by_level(errors)),
        matmul(remover, matmul(variance, remover.T)),
        xp.diagonal(gram) / summary.num_rows * squares.sum(),
        freedom,
    )
    noisy = squares.sum() > 1e-22 * (summary.total * summary.mean).sum()
    return Hansen(
        statistic=xp.where(noisy, statistic, xp.nan),
        degrees_of_freedom=freedom,
        set_aside=xp.zeros((), int),
    )


def hansen(summary: Summary, features: Features) -> Hansen:
    """Test E[r − φᵀw | z] = 0, with the variance taken from the two-stage residuals."""
    model = plain_fit(summary, features)
    errors = summary.total - summary.count * features.at(summary, model.reward_coefficients)
    squares = summary.row_squares(divide(errors, summary.count))
    return (_by_levels if summary.instrument.disjoint else _by_basis)(summary, model, errors, squares)
