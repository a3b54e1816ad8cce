"""The weight of a row, or of its cluster, in its own fitted values. No policy enters into it."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from .cell_list import CellList
from .finite import FiniteSummary, by_action
from .matrices import SparseRows, cross
from .model import Model
from .numerics import divide, einsum, matmul, rank_keys, segment_sum
from .records import record
from .rows import RowSummary
from .summary import Summary
from .two_stage import stage_one

# In (Σ̂ + κΩ)⁻¹, with Ω the features' unexplained moment, a large κ leaves only the exogenous directions.
EXOGENOUS_ONLY = 1e4


def fits_itself(leverage: Array) -> Array:
    return leverage > 1 - 1e-7


def second_moment(summary: Summary, features: Any) -> Float[Array, "B k k"]:
    """Return the mean of φφᵀ, in the blocks of Σ̂."""
    if not isinstance(summary, FiniteSummary):
        return cross(features, summary.count, features)[None] / summary.num_rows
    shares = summary.by_pair(summary.group_count) / summary.num_rows
    if features is not None:
        return by_action(lambda share, phi: cross(phi, share, phi), shares, features).sum(axis=0)[None]
    shares = shares.reshape(summary.num_blocks(None), -1)
    return shares[:, :, None] * jnp.eye(shares.shape[1])[None]


def _over_block(summary: FiniteSummary, groups: Array) -> Array:
    """Give each group the sum over its state if that is part of the instrument, or else over all."""
    sums = summary.by_level(groups).reshape(-1, summary.num_instruments).sum(axis=1)
    return summary.at_levels(jnp.repeat(sums, summary.num_instruments))


def _pooled(values: Array, codes: Array) -> Array:
    return segment_sum(values, codes, len(codes))[codes]


@record
class ClusterLevels:
    """The terms of xᵀPx that pair rows of one cluster, for a finite instrument. Arrays run over cells.

    Attributes:
        visit: A code that the cells of one (cluster, level) share.
        stay: Likewise for (cluster, state) if the state is part of the instrument, or else for the cluster.
        rows: The number of rows in the cell's visit.
        alone: Whether the visit is all of its level.
        first: Stage one's leverage, raised to undo the shrinkage of the visit's residuals.
        exogenous: Likewise, the part of it that is due to exogenous features.
        surplus: Likewise, the part of it that stage two does not share.
    """

    visit: Int[Array, " cells"]
    stay: Int[Array, " cells"]
    rows: Array
    alone: Array
    first: Array
    exogenous: Array
    surplus: Array

    @staticmethod
    def of(cells: CellList, first: Array, second: Array, exogenous: Array) -> "ClusterLevels":
        assert cells.cluster is not None
        visit, block = cells.cluster_levels(), cells.level // cells.num_instruments
        if cells.ordered:
            changes = (jnp.diff(cells.cluster) != 0) | (jnp.diff(block) != 0)
            stay = jnp.cumulative_sum(changes, dtype=jnp.int32, include_initial=True)
        else:
            stay = rank_keys(cells.cluster, block)
        rows = _pooled(cells.count, visit)
        alone = fits_itself(rows * first)
        inflation = 1 / jnp.where(alone, 1, 1 - rows * first)
        # A stay has room for one exogenous direction. Others stay in the noise, which errs on the safe side.
        exogenous /= jnp.maximum(_over_block(cells, cells.count * exogenous), 1)
        return ClusterLevels(
            visit=visit,
            stay=stay,
            rows=rows,
            alone=alone,
            first=first * inflation,
            exogenous=exogenous * inflation,
            surplus=(first - second) * inflation,
        )

    def noise(self, summary: Summary, residual_sums: Array) -> Array:
        common = residual_sums * jnp.sqrt(self.exogenous)
        own = self.first * residual_sums * _pooled(residual_sums, self.visit)
        return own - common * _pooled(common, self.stay)

    def bias(self, summary: Summary, residual_sums: Array, error_sums: Array, by_rows: Array) -> Array:
        by_visits = self.surplus * error_sums * _pooled(residual_sums, self.visit)
        return jnp.where(self.alone, by_rows, by_visits).sum()


@record
class ClusterBasis:
    """The same terms for per-row data, as the middles M of projections ΨMΨᵀ.

    Attributes:
        excluded: For the instrument beyond the exogenous features.
        surplus: For the instrument beyond all that it explains of the features.
        second: For all that it explains of the features.
    """

    excluded: Float[Array, "Z Z"]
    surplus: Float[Array, "Z Z"]
    second: Float[Array, "Z Z"]

    def _form(self, summary: Summary, left: Array, middle: Array, right: Array) -> Array:
        assert isinstance(summary, RowSummary) and summary.cluster is not None
        ones = jnp.ones((len(left), 1))
        clusters = SparseRows(columns=summary.cluster[:, None], entries=ones, width=summary.num_clusters)
        sums = [cross(clusters, values, summary.basis) for values in (left, right)]
        return (matmul(sums[0], middle) * sums[1]).sum()

    def noise(self, summary: Summary, residual_sums: Array) -> Array:
        return self._form(summary, residual_sums, self.excluded, residual_sums)

    def hidden(self, summary: Summary, weight_sums: Array) -> Array:
        """Return the variance that stage two takes out of the clusters' weighted sums of unit noise."""
        return self._form(summary, weight_sums, self.second, weight_sums)

    def bias(self, summary: Summary, residual_sums: Array, error_sums: Array, by_rows: Array) -> Array:
        # An instrument made of cluster dummies leaves no sums by cluster to go by.
        by_clusters = self._form(summary, residual_sums, self.surplus, error_sums)
        return jnp.where(jnp.abs(by_clusters) > jnp.abs(by_rows.sum()), by_clusters, by_rows.sum())


@record
class Leverage:
    """A row's weight in its own fitted value, by group, in three nested regressions.

    Attributes:
        first: On the instrument.
        second: On φ̂ρ.
        exogenous: On the combinations of features that the instrument determines, such as a constant.
        clusters: What takes their place for clusters.
    """

    first: Array
    second: Array
    exogenous: Array
    clusters: ClusterLevels | ClusterBasis | None

    @staticmethod
    def of(summary: Summary, features: Any, model: Model) -> "Leverage":
        explained, weighted = stage_one(summary, features)
        rows = summary.num_rows
        first, second = summary.leverage(), summary.fitted_leverage(explained, model.inverse) / rows
        if features is None:
            assert isinstance(summary, FiniteSummary)
            exogenous = divide(1, _over_block(summary, summary.group_count))
        else:
            sigma = einsum("blj,blk->bjk", explained, weighted)
            inverse = model.span.invert(sigma + EXOGENOUS_ONLY * (second_moment(summary, features) - sigma))
            exogenous = jnp.clip(summary.fitted_leverage(explained, inverse) / rows, 0, first)

        clusters: ClusterLevels | ClusterBasis | None = None
        if summary.cluster is not None and isinstance(summary, CellList):
            clusters = ClusterLevels.of(summary, first, second, exogenous)
        elif summary.cluster is not None and isinstance(summary, RowSummary):
            whole = summary.gram_inverse(summary.count)
            given, fitted = (
                einsum("zj,jk,yk->zy", explained[0], middle[0], explained[0]) / rows
                for middle in (inverse, model.inverse)
            )
            clusters = ClusterBasis(excluded=whole - given, surplus=whole - fitted, second=fitted)
        return Leverage(first=first, second=second, exogenous=exogenous, clusters=clusters)
