"""The Anderson-Rubin statistic gᵀΩ⁻¹g, and a search for its least value under one linear constraint.

The residual is e = b₀r − xᵀθ. Both g = Ψᵀe and its variance Ω are taken at the same b = (b₀, θ), so the
statistic ignores the length of b. It lives on a sphere, where infinite θ is the ordinary point b₀ = 0.
"""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from ..numerics import lapack
from ..numerics.arithmetic import divide, einsum, matmul
from ..numerics.records import record

MOST_STEPS = 150
# The variance of a moment whose residuals all vanish, where that of an ordinary moment is about one.
LEAST_VARIANCE = 1e-8


@record
class Quadratic:
    """The statistic at one point, its derivatives, and the `noise` of `Moments.pencil` there."""

    statistic: Array
    gradient: Float[Array, " p"]
    hessian: Float[Array, "p p"]
    noise: Float[Array, "p p"]


@record
class Moments:
    """Moments that are linear in b, and their variance, which is quadratic in b. Spare entries are zero.

    They come in B uncorrelated blocks of K: a block for each level if rows are independent, or else just one.

    Attributes:
        sums: G, so that g = Gb.
        spread: The quadratic form that gives each entry of each block of Ω, as a symmetric matrix.
    """

    sums: Float[Array, "B K p"]
    spread: Float[Array, "B K K p p"]

    def _variance_slope(self, point: Array) -> Float[Array, "B K K p"]:
        """Return half the derivative of Ω in b."""
        # Here and below, XLA is several times faster on a flat matrix than on the five axes.
        return matmul(self.spread.reshape(-1, len(point)), point).reshape(self.spread.shape[:-1])

    def _precision(self, slope: Float[Array, "B K K p"], point: Array) -> Float[Array, "B K K"]:
        variance = matmul(slope, point) + LEAST_VARIANCE * jnp.eye(slope.shape[1])[None]
        if slope.shape[1] == 1:
            return 1 / variance
        # Where some moments are nearly noiseless, the inverse's round-off is harmless only if symmetric.
        inverse = lapack.inv(variance)
        return (inverse + inverse.mT) / 2

    def _product(self, rows: Float[Array, "B K p"], precision: Array) -> Float[Array, "p p"]:
        return einsum("bkp,bkq->pq", rows, matmul(precision, rows))

    def _weighted_spread(self, weights: Float[Array, "... B K K"]) -> Float[Array, "... p p"]:
        batch, size = weights.shape[:-3], self.sums.shape[-1]
        return matmul(weights.reshape(*batch, -1), self.spread.reshape(-1, size**2)).reshape(
            *batch, size, size
        )

    def expand(self, point: Float[Array, " p"]) -> Quadratic:
        """Differentiate in closed form, since `jax.hessian` would read `spread` p times and this does twice.

        With u = Ω⁻¹g held fixed, `drift` is ∂(Ωu)/∂b and `curvature` is half the Hessian of uᵀΩu.
        """
        moments, slope = matmul(self.sums, point), self._variance_slope(point)
        precision = self._precision(slope, point)
        weights = einsum("bkl,bl->bk", precision, moments)
        drift = 2 * (weights[:, :, None, None] * slope).sum(axis=1)
        curvature, noise = self._weighted_spread(
            jnp.stack([weights[:, :, None] * weights[:, None], precision])
        )
        return Quadratic(
            statistic=(weights * moments).sum(),
            gradient=einsum("bk,bkp->p", weights, 2 * self.sums - drift),
            hessian=2 * (self._product(self.sums - drift, precision) - curvature),
            noise=noise,
        )

    def pencil(self, point: Float[Array, " p"]) -> tuple[Float[Array, "p p"], Float[Array, "p p"]]:
        """With W = Ω⁻¹ held at one point, return the forms of the signal gᵀWg and the noise tr WΩ."""
        precision = self._precision(self._variance_slope(point), point)
        return self._product(self.sums, precision), self._weighted_spread(precision)


@record
class Descent:
    """Where a search ended. Unless it `settled`, the statistic may be lower nearby."""

    point: Float[Array, " p"]
    statistic: Array
    settled: Bool[Array, ""]


def _unit(vector: Array) -> Array:
    return divide(vector, jnp.linalg.norm(vector))


def _enter(point: Array, normal: Array, metric: Array) -> Array:
    """Move onto the plane normalᵀb = 0 by the route that disturbs the moments least."""
    stiffness = jnp.outer(point, point) + 1e-15 * jnp.eye(len(point))
    route = lapack.solve(metric + jnp.trace(metric) * stiffness, normal[:, None])[:, 0]
    gap = matmul(normal, point)
    return _unit(point - jnp.where(gap == 0, 0, gap / matmul(normal, route)) * route)


def _newton_step(
    here: Quadratic, point: Array, normal: Array, in_use: Array, radius: Array
) -> tuple[Array, Array]:
    """Minimise the quadratic model in a box along the Hessian's axes; return the step and its promised gain.

    The box is measured in noise, so that quiet levels and loud ones change in proportion. Along an axis that
    curves down the step goes to the wall, so that a saddle does not pass for a minimum.
    """
    root = lapack.cholesky(here.noise + jnp.diag(jnp.where(in_use, 1e-14 * jnp.trace(here.noise), 1)))
    whiten = lapack.inv(root.T).T
    along, across = _unit(matmul(point, root)), _unit(matmul(whiten, normal))
    held = jnp.diag(~in_use) + jnp.outer(along, along) + jnp.outer(across, across)
    free = matmul(jnp.eye(len(point)) - held, whiten)
    hessian = matmul(free, matmul(here.hessian, free.T))
    curvatures, axes = lapack.eigh(hessian + (1 + jnp.abs(hessian).max()) * held)
    axes = matmul(free.T, axes)
    slopes = matmul(here.gradient, axes)
    inside = curvatures * radius > jnp.abs(slopes)
    lengths = jnp.where(inside, -slopes / curvatures, jnp.where(slopes > 0, -radius, radius))
    return matmul(axes, lengths), -matmul(lengths, slopes + curvatures * lengths / 2)


def descend(
    moments: Moments, start: Float[Array, " p"], normal: Float[Array, " p"], critical: Array | float
) -> Descent:
    """Find a local minimum of the statistic among the b with normalᵀb = 0, by trust-region Newton steps.

    Args:
        moments: The moments.
        start: A unit vector, on the plane or near it.
        normal: A unit vector, or zero for no constraint.
        critical: The value that the minimum will be compared with. The closer it is, the finer the search.
    """
    in_use = (moments.sums != 0).any(axis=(0, 1)).at[0].set(True)
    State = tuple[Array, Array, Quadratic, Array, Array, Array]

    def advance(state: State) -> State:
        steps, point, here, radius, trial, promised = state
        there = moments.expand(trial)
        gain = here.statistic - there.statistic
        point, here = lax.cond(gain > 0, lambda: (trial, there), lambda: (point, here))
        radius = jnp.where(gain > promised / 2, jnp.minimum(2 * radius, 2), radius)
        radius = jnp.where((steps == 0) | (gain > promised / 10), radius, radius / 4)
        step, promised = _newton_step(here, point, normal, in_use, radius)
        return steps + 1, point, here, radius, _unit(point + step), promised

    def settled(state: State) -> Array:
        steps, _, here, _, _, promised = state
        # A search that crawls along a valley far from the critical value is given less and less time.
        patience = 1e-4 * (1 + steps**2 / 25)
        return (steps > 0) & (promised < patience * jnp.abs(here.statistic - critical) + 1e-9 * critical)

    first, endless = _enter(start, normal, moments.pencil(start)[0]), jnp.asarray(jnp.inf)
    blank = jnp.eye(len(start))
    unvisited = Quadratic(statistic=endless, gradient=blank[0], hessian=blank, noise=blank)
    initial = (jnp.asarray(0), first, unvisited, jnp.asarray(0.5), first, endless)
    last = lax.while_loop(lambda state: ~settled(state) & (state[0] < MOST_STEPS), advance, initial)
    return Descent(
        point=last[1], statistic=last[2].statistic, settled=settled(last) & (last[2].statistic < endless)
    )
