"""Features predicted from any basis with a row, or its cluster, left out: the jackknife's instrument ζ.

Leaving rows out of least squares multiplies their residuals by (I − H)⁻¹, where H is their own block of the
hat matrix. So nothing is refitted: H is a number for a row, and a small linear system for a cluster.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import cg
from jaxtyping import Float

from ... import equations
from ...features.contract import Features
from ...instruments.basis import Basis, gram_inverse
from ...numerics.arithmetic import divide, matmul, tolerance
from ...numerics.linalg import Span
from ...numerics.matrices import (
    column_squares,
    cross,
    quadratic_forms,
    row_products,
    scaled_columns,
    times,
    transposed_times,
)
from ...numerics.records import record
from ...numerics.rows import Matrix
from ...summaries.summary import Summary
from .cross_products import CrossProducts


@record
class Projection:
    """Least squares on the rows, with the hat matrix basis × inverse × basisᵀ × diag(count)."""

    summary: Summary
    basis: Matrix
    inverse: Float[Array, "Z Z"]

    @staticmethod
    def on_instrument(summary: Summary) -> "Projection":
        basis = summary.instrument.matrix
        return Projection(summary=summary, basis=basis, inverse=gram_inverse(basis, summary.count))

    @staticmethod
    def on_exogenous(summary: Summary, features: Features) -> "Projection":
        """Project on the combinations of features that the instrument predicts without error."""
        directions = exogenous_directions(summary, features)
        within = matmul(directions.T, matmul(features.second_moment(summary)[0], directions))[None]
        inverse = Span.of(within, jnp.ones(within.shape[:2])).invert(within)[0] / summary.num_rows
        inverse = matmul(directions, matmul(inverse, directions.T))
        return Projection(summary=summary, basis=features.matrix(summary), inverse=inverse)

    def leverage(self) -> Array:
        own = self.summary.row_weight * quadratic_forms(self.basis, self.inverse)
        return jnp.where(self.summary.count == 0, 0, own)

    def fitted(self, values: Array) -> Array:
        return times(
            self.basis, matmul(self.inverse, transposed_times(self.basis, self.summary.count * values))
        )

    def from_own_cluster(self, values: Array) -> Array:
        """Return H values: the part of each fitted value that comes from the row's own cluster."""
        sums = cross(self.summary.cluster_dummies, self.summary.count * values, self.basis)
        return row_products(self.basis, matmul(sums, self.inverse), self.summary.cluster)

    def inflate(self, values: Array) -> Array:
        """Return (I − H + ε)⁻¹ values. The ε lets a cluster have its own columns, such as a dummy."""
        count = self.summary.count
        weight = jnp.where(count == 0, 1, count)

        def symmetric(x: Array) -> Array:
            return (1 + _slack()) * weight * x - count * self.from_own_cluster(x)

        return cg(symmetric, count * values, tol=tolerance(0.8), M=lambda x: x / lax.stop_gradient(weight))[0]

    def error_without_cluster(self, values: Array) -> Array:
        """Return the values less what the other clusters predict of them."""
        rough = self.inflate(values - self.fitted(values))
        return rough + _slack() * self.inflate(rough)


def exogenous_directions(summary: Summary, features: Features) -> Float[Array, "d d"]:
    """Return columns that span the combinations of features which the instrument predicts without error."""
    sigma = equations.feature_moment(equations.conditional_features(summary, features))
    # This difference carries more round-off than the rank test allows for.
    span = Span.of((features.second_moment(summary) - sigma) / 100, features.mean_squares(summary)[None])
    return span.scale.T * span.null[0]


def _slack() -> float:
    """Return how near to one a leverage may come before it counts as one."""
    return tolerance(0.4)


def _only(summary: Summary, kept: Array) -> Summary:
    """Drop rows, and the columns that they alone filled: whitening leaves round-off in the other rows."""
    basis, left = summary.instrument.matrix, summary.rescaled(kept)
    filled = column_squares(basis, left.count) > tolerance(1) * column_squares(basis, summary.count)
    return replace(left, instrument=Basis(rows=scaled_columns(basis, filled)))


def predictable(summary: Summary, features: Features) -> Summary:
    """Keep the rows that the others can predict. A cluster may have exogenous columns of its own."""
    fixed, features = lax.stop_gradient((summary, features))
    kept = Projection.on_instrument(fixed).leverage() < 1 - _slack()
    if summary.cluster is None:
        return _only(summary, kept)
    # ε(I − H + ε)⁻¹ keeps only the part of a vector that a cluster alone determines. An irregular vector
    # has such a part wherever there is one.
    probe = 1.5 + jnp.sin(jnp.arange(len(kept), dtype=float)) / 2

    def drop(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        left = _only(fixed, carry[0])
        own = Projection.on_instrument(left).inflate(probe) - Projection.on_exogenous(left, features).inflate(
            probe
        )
        alone = jnp.abs(own) > _slack() ** -0.5
        return carry[0] & ~alone, alone.any()

    return _only(summary, lax.while_loop(lambda carry: carry[1], drop, (kept, jnp.asarray(True)))[0])


def cross_products(summary: Summary, features: Features) -> CrossProducts:
    """Return the sums of ζ over logs whose rows are all `predictable`."""
    instrument, exogenous = Projection.on_instrument(summary), Projection.on_exogenous(summary, features)
    identity = jnp.eye(features.width)
    if summary.cluster is not None:

        def column(unit: Array) -> Array:
            values = features.at(summary, unit)
            errors = exogenous.error_without_cluster(values) - instrument.error_without_cluster(values)
            return errors + exogenous.fitted(values)

        zeta = Basis(rows=lax.map(jax.checkpoint(column), identity).T)
        return CrossProducts.of(replace(summary, instrument=zeta), features, identity[None])

    # With x = H / (1 − H), ζ = φ̂ρ − x_Ψ (φ − φ̂ρ) + x_W (φ − φ̂_W). Term by term, sparse rows stay sparse.
    excess, exogenous_excess = (divide(h, 1 - h) for h in (instrument.leverage(), exogenous.leverage()))
    explained = equations.conditional_features(summary, features).explained
    on_exogenous = matmul(exogenous.inverse, features.second_moment(summary)[0] * summary.num_rows)
    own = replace(summary, instrument=Basis(rows=features.matrix(summary)))
    return (
        CrossProducts.of(summary.rescaled(1 + excess), features, explained)
        + CrossProducts.of(own.rescaled(exogenous_excess - excess), features, identity[None])
        + CrossProducts.of(own.rescaled(exogenous_excess), features, -on_exogenous[None])
    )


def cluster_tables(summary: Summary, features: Features) -> dict[str, int]:
    """Return the sizes of the tables that leaving out clusters needs."""
    return {
        "rows by features": summary.count.size * features.width,
        "clusters by instrument columns": summary.num_clusters * summary.instrument.width,
    }
