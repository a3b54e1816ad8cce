"""The Anderson-Rubin statistic gᵀΩ⁻¹g, and a search for its least value under one linear constraint.

The residual is e = b₀r − xᵀθ. Both g = Ψᵀe and its variance Ω are taken at the same b = (b₀, θ), so the
statistic ignores the length of b. It lives on a sphere, where infinite θ is the ordinary point b₀ = 0.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Bool, Float

from .numerics import einsum, matmul
from .records import jit, record

MOST_STEPS = 200
# The variance of a moment whose residuals all vanish, where that of an ordinary moment is about one.
LEAST_VARIANCE = 1e-10


@record
class Expansion:
    """The statistic at one point, its derivatives, and the metric GᵀΩ⁻¹G of the moments there."""

    statistic: Array
    gradient: Float[Array, " p"]
    hessian: Float[Array, "p p"]
    metric: Float[Array, "p p"]


@record
class Moments:
    """Z moments that are linear in b, and their variance, which is quadratic in b. Spare entries are zero.

    Attributes:
        sums: G, so that g = Gb.
        spread: The quadratic forms that give Ω: for its diagonal if the moments are uncorrelated, of shape
            (Z, p, p), or else for all its entries, of shape (Z, p, Z, p).
    """

    sums: Float[Array, "Z p"]
    spread: Array

    def expand(self, point: Float[Array, " p"]) -> Expansion:
        """Differentiate in closed form, since `jax.hessian` would read `spread` p times and this does twice.

        With λ = Ω⁻¹g held fixed, `drift` is ∂(Ωλ)/∂b and `curvature` is half the Hessian of λᵀΩλ.
        """
        moments, lean = matmul(self.sums, point), matmul(self.spread, point)
        if self.spread.ndim == 3:
            variance = matmul(lean, point) + LEAST_VARIANCE
            weights = moments / variance
            drift = 2 * weights[:, None] * lean
            curvature = einsum("z,zpq->pq", weights**2, self.spread)
            weighted_sums, weighted_drift = self.sums / variance[:, None], drift / variance[:, None]
        else:
            factor = cho_factor(einsum("zpy,p->zy", lean, point) + LEAST_VARIANCE * jnp.eye(len(moments)))
            weighted_sums = cho_solve(factor, self.sums)
            weights = matmul(weighted_sums, point)
            drift = matmul(lean, weights) + einsum("y,ypz->zp", weights, lean)
            curvature = einsum("pyq,y->pq", einsum("z,zpyq->pyq", weights, self.spread), weights)
            weighted_drift = cho_solve(factor, drift)
        return Expansion(
            statistic=matmul(weights, moments),
            gradient=matmul(weights, 2 * self.sums - drift),
            hessian=2 * (matmul((self.sums - drift).T, weighted_sums - weighted_drift) - curvature),
            metric=matmul(self.sums.T, weighted_sums),
        )


@record
class Descent:
    """Where a search ended. Unless it `settled`, the statistic may be lower nearby."""

    point: Float[Array, " p"]
    statistic: Array
    settled: Bool[Array, ""]


def _unit(vector: Array) -> Array:
    return vector / jnp.linalg.norm(vector)


def _enter(point: Array, normal: Array, metric: Array) -> Array:
    """Move onto the plane normalᵀb = 0 by the route that disturbs the moments least."""
    stiffness = jnp.outer(point, point) + 1e-12 * jnp.eye(len(point))
    route = jnp.linalg.solve(metric + jnp.trace(metric) * stiffness, normal)
    gap = matmul(normal, point)
    return _unit(point - jnp.where(gap == 0, 0, gap / matmul(normal, route)) * route)


def _newton_step(expansion: Expansion, free: Array, radius: Array) -> tuple[Array, Array]:
    """Minimise the quadratic model in a box along the Hessian's axes; return the step and its promised gain.

    Along an axis that curves down the step goes to the wall, so that a saddle does not pass for a minimum.
    """
    held = (1 + jnp.abs(expansion.hessian).max()) * (jnp.eye(len(free)) - free)
    curvatures, axes = jnp.linalg.eigh(matmul(free, matmul(expansion.hessian, free)) + held)
    slopes = matmul(matmul(expansion.gradient, free), axes)
    inside = curvatures * radius > jnp.abs(slopes)
    lengths = jnp.where(inside, -slopes / curvatures, jnp.where(slopes > 0, -radius, radius))
    return matmul(free, matmul(axes, lengths)), -matmul(lengths, slopes + curvatures * lengths / 2)


@jit()
def descend(
    moments: Moments, start: Float[Array, " p"], normal: Float[Array, " p"], critical: Array
) -> Descent:
    """Find a local minimum of the statistic among the b with normalᵀb = 0, by trust-region Newton steps.

    Args:
        moments: The moments.
        start: A unit vector, on the plane or near it.
        normal: A unit vector, or zero for no constraint.
        critical: The value that the minimum will be compared with. The closer it is, the finer the search.
    """
    in_use = jnp.abs(moments.sums).sum(axis=0) > 0
    plane = jnp.diag(in_use.at[0].set(True).astype(float)) - jnp.outer(normal, normal)
    State = tuple[Array, Array, Expansion, Array, Array, Array]

    def advance(state: State) -> State:
        steps, point, here, radius, trial, promised = state
        there = moments.expand(trial)
        gain = here.statistic - there.statistic
        point, here = lax.cond(gain > 0, lambda: (trial, there), lambda: (point, here))
        radius = jnp.where(gain > promised / 2, jnp.minimum(2 * radius, 0.5), radius)
        radius = jnp.where((steps == 0) | (gain > promised / 10), radius, radius / 4)
        step, promised = _newton_step(here, plane - jnp.outer(point, point), radius)
        return steps + 1, point, here, radius, _unit(point + step), promised

    def settled(state: State) -> Array:
        steps, _, here, _, _, promised = state
        return (steps > 0) & (promised < 1e-4 * jnp.abs(here.statistic - critical) + 1e-9 * critical)

    near = moments.expand(start)
    first, endless = _enter(start, normal, near.metric), jnp.asarray(jnp.inf)
    unvisited = Expansion(statistic=endless, gradient=near.gradient, hessian=near.hessian, metric=near.metric)
    initial = (jnp.asarray(0), first, unvisited, jnp.asarray(0.25), first, endless)
    last = lax.while_loop(lambda state: ~settled(state) & (state[0] < MOST_STEPS), advance, initial)
    return Descent(
        point=last[1], statistic=last[2].statistic, settled=settled(last) & (last[2].statistic < endless)
    )
