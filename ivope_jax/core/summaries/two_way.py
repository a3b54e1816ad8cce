"""Rows that may depend on each other if they share either of two clusters, such as a firm or a year.

A summary's `cluster` is then the crossing of the two. The variance is that by the first way, plus that by the
second, less that by the crossing (Cameron, Gelbach and Miller 2011). By chance that can come near zero or
fall below it, so it is never taken to be less than half of either way's own.
"""

from jax import Array
from jaxtyping import Float, Int

from ..numerics import lapack
from ..numerics.arithmetic import divide, matmul, safe_sqrt, segment_sum
from ..numerics.backend import lax, vmap, xp
from ..numerics.records import record, static

LEAST_SHARE = 0.5


@record
class TwoWay:
    """For each way, the cluster that each crossed cluster lies in, and a bound on those codes."""

    codes: tuple[Int[Array, " crossed"], Int[Array, " crossed"]]
    sizes: tuple[int, int] = static()

    def totals(self, scores: Float[Array, " units"]) -> list[Array]:
        """Add up scores in each way's clusters. Units beyond the crossed clusters stand alone in both."""
        crossed, alone = xp.split(scores, [len(self.codes[0])])
        pairs = zip(self.codes, self.sizes, strict=True)
        return [xp.append(segment_sum(crossed, codes, size), alone) for codes, size in pairs]

    def squares(self, scores: Float[Array, " units"]) -> tuple[Array, Array]:
        """Return the variance, and the most that one cluster adds to it."""
        first, second = (totals**2 for totals in self.totals(scores))
        floor = LEAST_SHARE * xp.maximum(first.sum(), second.sum())
        variance = xp.maximum(first.sum() + second.sum() - (scores**2).sum(), floor)
        return variance, xp.maximum(first.max(), second.max())

    def factors(self, scores: Float[Array, "P units"]) -> tuple[Array, Array, Float[Array, " P"]]:
        """Return L and R such that L Rᵀ is the covariance before its `psd_projection`, and the variances."""
        ways, (variances, _) = vmap(self.totals)(scores), vmap(self.squares)(scores)
        return xp.hstack([*ways, scores]), xp.hstack([*ways, -scores]), variances

    def covariance(self, scores: Float[Array, "P units"]) -> Float[Array, "P P"]:
        left, right, variances = self.factors(scores)
        return psd_projection(matmul(left, right.T), variances)

    def floored_covariance(self, scores: Float[Array, "P units"]) -> Float[Array, "P P"]:
        ways = xp.hstack(vmap(self.totals)(scores))
        return with_eigenvalue_floor(matmul(ways, ways.T), matmul(scores, scores.T))


def with_eigenvalue_floor(both: Float[Array, "P P"], crossed: Float[Array, "P P"]) -> Float[Array, "P P"]:
    """Return the two ways' covariances less the crossing's, and in no direction less than half of `both`.

    A test of several sums seeks out the direction of least variance, which chance can take to zero.
    """
    size = safe_sqrt(xp.nan_to_num(xp.diagonal(both)))
    both, crossed = (divide(xp.nan_to_num(matrix), xp.outer(size, size)) for matrix in (both, crossed))
    spread, axes = lapack.eigh(both)
    root = safe_sqrt(xp.where(spread > 1e-13 * spread[-1], spread, 0))[None, :]
    whitener = divide(axes, root)
    shared, turn = lapack.eigh(matmul(whitener.T, matmul(crossed, whitener)))
    factor = size[:, None] * matmul(axes * root, turn)
    return matmul(factor * xp.clip(1 - shared, LEAST_SHARE, 1)[None, :], factor.T)


def psd_projection(covariance: Float[Array, "P P"], variances: Float[Array, " P"]) -> Float[Array, "P P"]:
    """Return a positive semi-definite matrix with these variances: the same one, if it is such already."""
    size, identity = safe_sqrt(variances), xp.eye(len(variances), dtype=bool)
    outer = xp.outer(size, size)
    correlation = xp.where(identity, 1, xp.where(outer > 0, divide(covariance, outer), 0))
    eigenvalues, axes = lapack.eigh(lax.stop_gradient(correlation))
    correlation = correlation - matmul(axes * xp.minimum(eigenvalues, 0)[None, :], axes.T)
    size = size * lax.rsqrt(xp.diagonal(correlation))
    return correlation * xp.outer(size, size)
