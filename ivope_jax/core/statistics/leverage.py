"""The weight of a row, or of its cluster, in its own fitted values. No policy enters into it.

P is the projection on the instrument. For a regressor x, the terms of xᵀPx that pair a row with itself, or
with another row of its cluster, are noise and not signal.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from jax import Array
from jax.custom_batching import sequential_vmap
from jaxtyping import Float, Int

from .. import equations
from ..features.contract import Features
from ..instruments.contract import Gram
from ..instruments.levels import levels_of
from ..model import Model
from ..numerics.arithmetic import divide, einsum, matmul, pooled_by, safe_sqrt
from ..numerics.backend import on_host, xp
from ..numerics.linalg import Span
from ..numerics.matrices import SparseRows, cross, grouped_cross, row_products
from ..numerics.records import record
from ..numerics.rows import Matrix
from ..summaries.summary import Summary

# In (Σ̂ + κΩ)⁻¹, with Ω the features' unexplained moment, a large κ leaves only the exogenous directions.
EXOGENOUS_ONLY = 1e4
# Beyond so many clusters × columns of a basis, the shrunk jackknife leaves out single rows.
LARGEST_CLUSTER_TABLE = 2**26

Operator = Callable[[Array], Array]


def fits_itself(leverage: Array) -> Array:
    return leverage > 1 - 1e-7


@record
class OwnCluster:
    """The terms that pair rows of one cluster. This base is for independent rows, where there are none."""

    def own_part(self, summary: Summary, diagonal: Array) -> Operator:
        """Return x ↦ Dx, where D is the own-cluster blocks of P beyond the exogenous features."""
        return lambda regressor: diagonal * regressor

    def noise(self, summary: Summary, residual_sums: Array) -> Array:
        """Return what they add to xᵀPx, by group or in all, given the sums of x's first-stage residuals."""
        return xp.zeros_like(residual_sums)

    def bias(self, summary: Summary, residual_sums: Array, error_sums: Array, by_rows: Array) -> Array:
        """Return what they add to xᵀPe, given what each group's rows would add if they were independent."""
        return by_rows.sum()

    def hidden(self, summary: Summary, fitted: Array, second: Array) -> Array:
        """Return the variance that stage two takes out of Σ fitted × noise, for noise of variance one."""
        return (summary.group_count * fitted**2 * second).sum()


@record
class OwnClusterByLevel(OwnCluster):
    """For an instrument with levels, P pairs only the rows of one level. Arrays run over the cells.

    Attributes:
        cluster_level: A code that the cells of one (cluster, level) share.
        cluster_stratum: Likewise for (cluster, stratum).
        rows: The number of rows in the cell's (cluster, level), in units of its own rows' weight.
        alone: Whether those are all the rows of the level.
        inflation: What undoes the shrinkage of those rows' residuals.
        first: Stage one's leverage.
        exogenous: The part of it that is due to exogenous features.
        surplus: The part of it that stage two does not share.
    """

    cluster_level: Int[Array, " cells"]
    cluster_stratum: Int[Array, " cells"]
    rows: Array
    alone: Array
    inflation: Array
    first: Array
    exogenous: Array
    surplus: Array

    @staticmethod
    def of(summary: Summary, first: Array, second: Array, exogenous: Array) -> "OwnClusterByLevel":
        assert summary.cluster is not None
        levels = levels_of(summary.instrument)
        cluster_level = levels.within(summary.cluster)
        rows = pooled_by(summary.count, cluster_level)
        alone = fits_itself(rows * first)
        # Summing within a (cluster, stratum) can take out only one exogenous regressor, the stratum's
        # constant. Any others still count as noise, which understates F and so errs on the safe side.
        exogenous = exogenous / xp.maximum(levels.stratum_totals(summary.count * exogenous), 1)
        return OwnClusterByLevel(
            cluster_level=cluster_level,
            cluster_stratum=levels.within(summary.cluster, by_stratum=True),
            rows=rows / summary.row_weight,
            alone=alone,
            inflation=1 / xp.where(alone, 1, 1 - rows * first),
            first=first,
            exogenous=exogenous,
            surplus=first - second,
        )

    def own_part(self, summary: Summary, diagonal: Array) -> Operator:
        # Levels and strata only approximate P̃ beside other exogenous features. This makes its diagonal exact.
        scale = divide(diagonal, summary.row_weight * (self.first - self.exogenous))
        by_level, by_stratum = safe_sqrt(scale * self.first), safe_sqrt(scale * self.exogenous)

        def apply(regressor: Array) -> Array:
            sums = summary.count * regressor
            own = by_level * pooled_by(by_level * sums, self.cluster_level)
            return own - by_stratum * pooled_by(by_stratum * sums, self.cluster_stratum)

        return apply

    def noise(self, summary: Summary, residual_sums: Array) -> Array:
        common = residual_sums * xp.sqrt(self.inflation * self.exogenous)
        own = self.inflation * self.first * residual_sums * pooled_by(residual_sums, self.cluster_level)
        return own - common * pooled_by(common, self.cluster_stratum)

    def bias(self, summary: Summary, residual_sums: Array, error_sums: Array, by_rows: Array) -> Array:
        by_clusters = (
            self.inflation * self.surplus * error_sums * pooled_by(residual_sums, self.cluster_level)
        )
        return xp.where(self.alone, by_rows, by_clusters).sum()

    def hidden(self, summary: Summary, fitted: Array, second: Array) -> Array:
        return super().hidden(summary, fitted, second * self.rows)


def _within_clusters(dummies: SparseRows, basis: Matrix, middle: Array, *sides: Array) -> Array:
    """Return Σ xᵀΨ middle Ψᵀy over the clusters, given x and y, or one vector for both."""
    return (grouped_cross(dummies, basis, *sides) * middle).sum()


@record
class OwnClusterOnBasis(OwnCluster):
    """For any basis: three projections, each stored as the Z × Z matrix M in ΨMΨᵀ.

    Attributes:
        excluded: On the instrument beyond the exogenous features.
        surplus: On the instrument beyond all that it explains of the features.
        second: On all that it explains of the features.
    """

    excluded: Float[Array, "Z Z"]
    surplus: Float[Array, "Z Z"]
    second: Float[Array, "Z Z"]

    @staticmethod
    def of(summary: Summary, explained: Array, exogenous: Array, inverse: Array) -> "OwnClusterOnBasis":
        whole = cast(Gram, summary.instrument.gram(summary.count))[1]
        given, fitted = (
            einsum("zj,jk,yk->zy", explained[0], middle[0], explained[0]) / summary.num_rows
            for middle in (exogenous, inverse)
        )
        return OwnClusterOnBasis(excluded=whole - given, surplus=whole - fitted, second=fitted)

    def _form(self, summary: Summary, middle: Array, *sides: Array) -> Array:
        # One at a time, as each takes a table of clusters × columns.
        form = _within_clusters if on_host() else sequential_vmap(_within_clusters)
        return form(summary.cluster_dummies, summary.instrument.matrix, middle, *sides)

    def own_part(self, summary: Summary, diagonal: Array) -> Operator:
        basis = summary.instrument.matrix
        if summary.num_clusters * basis.shape[1] > LARGEST_CLUSTER_TABLE:
            return super().own_part(summary, diagonal)

        def apply(regressor: Array) -> Array:
            sums = cross(summary.cluster_dummies, summary.count * regressor, basis)
            return row_products(basis, matmul(sums, self.excluded), summary.cluster)

        return apply

    def noise(self, summary: Summary, residual_sums: Array) -> Array:
        return self._form(summary, self.excluded, residual_sums)

    def bias(self, summary: Summary, residual_sums: Array, error_sums: Array, by_rows: Array) -> Array:
        # An instrument made of cluster dummies leaves no sums by cluster to go by.
        by_clusters = self._form(summary, self.surplus, residual_sums, error_sums)
        return xp.where(xp.abs(by_clusters) > xp.abs(by_rows.sum()), by_clusters, by_rows.sum())

    def hidden(self, summary: Summary, fitted: Array, second: Array) -> Array:
        return self._form(summary, self.second, summary.count * fitted)


@record
class OwnClustersInTwoWays(OwnCluster):
    """The terms for each of `Summary.signed_ways`."""

    parts: tuple[OwnCluster, ...]

    def _each(self, summary: Summary) -> list[tuple[int, Summary, OwnCluster]]:
        return [(*way, part) for way, part in zip(summary.signed_ways(), self.parts, strict=True)]

    def own_part(self, summary: Summary, diagonal: Array) -> Operator:
        first, second, crossed = (own.own_part(way, diagonal) for _, way, own in self._each(summary))
        return lambda regressor: first(regressor) + second(regressor) - crossed(regressor)

    def noise(self, summary: Summary, residual_sums: Array) -> Any:
        return sum(sign * own.noise(way, residual_sums) for sign, way, own in self._each(summary))

    def bias(self, summary: Summary, *sums: Any) -> Any:  # type: ignore[override]
        return sum(sign * own.bias(way, *sums) for sign, way, own in self._each(summary))

    def hidden(self, summary: Summary, fitted: Array, second: Array) -> Any:
        return sum(sign * own.hidden(way, fitted, second) for sign, way, own in self._each(summary))


@record
class Leverage:
    """A row's weight in its own fitted value, by group, in three nested regressions.

    Attributes:
        first: On the instrument.
        second: On φ̂ρ.
        exogenous: On the combinations of features that the instrument determines, such as a constant.
        absorbed: On fixed effects that were projected out before all three.
        clusters: What takes their place for clusters.
    """

    first: Array
    second: Array
    exogenous: Array
    absorbed: Any
    clusters: OwnCluster

    @property
    def whole(self) -> Array:
        """On the instrument and the absorbed effects, by which first-stage residuals shrink."""
        return self.first + self.absorbed

    @property
    def own(self) -> Array:
        """On the excluded instruments, raised for the noise that the exogenous features took from a row."""
        controls = self.exogenous + self.absorbed
        return xp.maximum(self.first - self.exogenous, 0) / xp.where(fits_itself(controls), 1, 1 - controls)

    @staticmethod
    def of(summary: Summary, model: Model) -> "Leverage":
        stage = equations.conditional_features(summary, model.features)
        return Leverage.given(summary, model.features, stage, model.span, model.inverse)

    @staticmethod
    def given(
        summary: Summary, features: Features, stage: equations.FirstStage, span: Span, fit_inverse: Array
    ) -> "Leverage":
        instrument, count = summary.instrument, summary.group_count
        first = instrument.leverage(count)
        second = instrument.fitted_forms(stage.explained, fit_inverse) / summary.num_rows
        if features.tabular and instrument.disjoint:
            exogenous = divide(1, levels_of(instrument).stratum_totals(count))
        else:
            sigma = equations.feature_moment(stage)
            inverse = span.invert(sigma + EXOGENOUS_ONLY * (features.second_moment(summary) - sigma))
            exogenous = xp.clip(
                instrument.fitted_forms(stage.explained, inverse) / summary.num_rows, 0, first
            )

        def own_cluster(way: Summary) -> OwnCluster:
            if way.cluster is None:
                return OwnCluster()
            if (levels := way.instrument.nearest_levels) is not None:
                own = levels.leverage(count)
                return OwnClusterByLevel.of(
                    replace(way, instrument=levels), own, second + own - first, exogenous
                )
            return OwnClusterOnBasis.of(way, stage.explained, inverse, fit_inverse)

        parts, weight = tuple(own_cluster(way) for _, way in summary.signed_ways()), summary.row_weight
        return Leverage(
            first=weight * first,
            second=weight * second,
            exogenous=weight * exogenous,
            absorbed=0.0 if summary.absorbed is None else weight * summary.absorbed.leverage,
            clusters=OwnClustersInTwoWays(parts=parts) if parts[1:] else parts[0],
        )
