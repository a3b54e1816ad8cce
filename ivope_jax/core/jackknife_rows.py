"""The jackknife's ζ for per-row logs.

Leaving rows out of least squares multiplies their residuals by (I − H)⁻¹, where H is their own block of the
hat matrix. So nothing is refitted: H is a number for a row, and a small linear system for a cluster.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import cg
from jaxtyping import Bool, Float

from .linalg import Span
from .matrices import Matrix, SparseRows, cross, quadratic_forms, times, transposed_times
from .moments import Moments, rescaled
from .numerics import divide, matmul, tolerance
from .records import record
from .rows import RowSummary


@record
class Projection:
    """Least squares on the rows, with the hat matrix basis × inverse × basisᵀ × diag(count)."""

    rows: RowSummary
    basis: Matrix
    inverse: Float[Array, "Z Z"]

    @staticmethod
    def on_instrument(rows: RowSummary) -> "Projection":
        return Projection(rows=rows, basis=rows.basis, inverse=rows.gram_inverse(rows.count))

    @staticmethod
    def on_exogenous(rows: RowSummary, features: Matrix) -> "Projection":
        """Project on the combinations of features that the instrument predicts without error."""
        gram, sums = cross(features, rows.count, features), rows.feature_sums(features, rows.count)
        unexplained = gram - matmul(sums.T, rows.regress(sums, rows.count))
        # This difference carries more round-off than the rank test allows for.
        span = Span.of(unexplained[None] / 100, jnp.diagonal(gram)[None])
        directions = span.scale.T * span.null[0]
        within = matmul(directions.T, matmul(gram, directions))[None]
        inverse = Span.of(within, jnp.ones_like(span.scale)).invert(within)[0]
        return Projection(
            rows=rows, basis=features, inverse=matmul(directions, matmul(inverse, directions.T))
        )

    def leverage(self) -> Array:
        return jnp.where(self.rows.count == 0, 0, quadratic_forms(self.basis, self.inverse))

    def fitted(self, values: Array) -> Array:
        return times(self.basis, matmul(self.inverse, transposed_times(self.basis, self.rows.count * values)))

    def from_own_cluster(self, values: Array) -> Array:
        """Return H values: the part of each fitted value that comes from the row's own cluster."""
        cluster, basis = self.rows.cluster, self.basis
        assert cluster is not None
        members = SparseRows(
            columns=cluster[:, None], entries=jnp.ones((len(cluster), 1)), width=self.rows.num_clusters
        )
        coefficients = matmul(cross(members, self.rows.count * values, basis), self.inverse)
        if isinstance(basis, SparseRows):
            return (basis.entries * coefficients[cluster[:, None], basis.columns]).sum(axis=1)
        return (basis * coefficients[cluster]).sum(axis=1)

    def inflate(self, values: Array) -> Array:
        """Return (I − H + ε)⁻¹ values. The ε lets a cluster have its own columns, such as a dummy."""
        count = self.rows.count
        weight = jnp.where(count == 0, 1, count)

        def symmetric(x: Array) -> Array:
            return (1 + _slack()) * weight * x - count * self.from_own_cluster(x)

        return cg(symmetric, count * values, tol=tolerance(0.8), M=lambda x: x / lax.stop_gradient(weight))[0]

    def error_without_cluster(self, values: Array) -> Array:
        """Return the values less what the other clusters predict of them."""
        rough = self.inflate(values - self.fitted(values))
        return rough + _slack() * self.inflate(rough)


def _slack() -> float:
    """Return how near to one a leverage may come before it counts as one."""
    return tolerance(0.4)


def only(rows: RowSummary, kept: Array) -> RowSummary:
    """Drop rows, and the columns that they alone filled: whitening leaves round-off in the other rows."""
    left = rescaled(rows, kept)
    if isinstance(rows.basis, SparseRows):
        return left
    before, after = (part.feature_sizes(rows.basis) * part.num_rows for part in (rows, left))
    return replace(left, basis=rows.basis * (after > tolerance(1) * before)[None, :])


def predictable(rows: RowSummary, features: Matrix) -> Bool[Array, " n"]:
    """Say which rows the others can predict. What an exogenous column of its own explains needs no help."""
    kept = Projection.on_instrument(rows).leverage() < 1 - _slack()
    if rows.cluster is None:
        return kept
    # ε(I − H + ε)⁻¹ keeps only what a cluster alone determines, and an irregular probe has a part in it.
    probe = 1.5 + jnp.sin(jnp.arange(len(kept), dtype=float)) / 2

    def drop(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        left = only(rows, carry[0])
        own = Projection.on_instrument(left).inflate(probe)
        own -= Projection.on_exogenous(left, features).inflate(probe)
        alone = jnp.abs(own) > _slack() ** -0.5
        return carry[0] & ~alone, alone.any()

    return lax.while_loop(lambda carry: carry[1], drop, (kept, jnp.asarray(True)))[0]


def moments(rows: RowSummary, features: Matrix) -> Moments:
    """Return the sums of ζ over logs whose rows are all `predictable`."""
    instrument, exogenous = Projection.on_instrument(rows), Projection.on_exogenous(rows, features)
    identity = jnp.eye(features.shape[1])
    if rows.cluster is not None:

        def column(unit: Array) -> Array:
            values = times(features, unit)
            errors = exogenous.error_without_cluster(values) - instrument.error_without_cluster(values)
            return errors + exogenous.fitted(values)

        zeta = lax.map(jax.checkpoint(column), identity).T
        return Moments.of(replace(rows, basis=zeta), features, identity[None])

    # With x = H / (1 − H), ζ = φ̂ρ − x_Ψ (φ − φ̂ρ) + x_W (φ − φ̂_W). Term by term, sparse rows stay sparse.
    excess, exogenous_excess = (divide(h, 1 - h) for h in (instrument.leverage(), exogenous.leverage()))
    first_stage = rows.regress(rows.feature_sums(features, rows.count), rows.count)
    on_exogenous = matmul(exogenous.inverse, cross(features, rows.count, features))
    own = rows.uninstrumented(features)
    return (
        Moments.of(rescaled(rows, 1 + excess), features, first_stage[None])
        + Moments.of(rescaled(own, exogenous_excess - excess), features, identity[None])
        + Moments.of(rescaled(own, exogenous_excess), features, -on_exogenous[None])
    )
