"""How far an estimate can be moved by reweighting the logs.

Give row or cluster i the weight 1 + δᵢ. The least Σδᵢ² that brings some moments to zero is their
Anderson-Rubin statistic gᵀΩ⁻¹g. So a just-identified estimate ranges over its Anderson-Rubin set as δ ranges
over a ball. That needs no Ω and no coefficients for each step, only the gradient of the fit.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from ..methods.estimator import Estimator
from ..model import Model
from ..numerics.arithmetic import divide, safe_sqrt
from ..numerics.records import record
from ..summaries.summary import Summary
from ..uncertainty.resampling import require_one_way
from ..values.horizon import Horizon
from ..values.quantity import Quantity

MOST_STEPS = 60
# A climb has settled when the tangent plane promises no more than this share of the gain so far.
PRECISION = 1e-3
# A gain of so many times that of the first tangent plane is taken for a pole.
RUNAWAY = 300


@record
class Foothold:
    """A δ, and there the signed estimate, its gradient, and the size of its round-off."""

    tilt: Array
    height: Array
    slope: Array
    round_off: Array


@record
class Climb:
    """The best δ so far, and the height and the promised gain at δ = 0.

    Attributes:
        stride: The share of the way to the tangent plane's best δ that the next step will try.
    """

    steps: Array
    stride: Array
    here: Foothold
    base: Array
    first_promise: Array


def _weight(tilt: Array) -> Array:
    """Return 1 + δ, bent smoothly below ¼ so that no cell empties and changes what is identified."""
    return jnp.where(tilt > -0.75, 1 + tilt, -1 / (16 * jnp.minimum(tilt, -0.75) + 8))


def reweighted(summary: Summary, tilt: Array) -> Summary:
    """Apply a δ for each cluster or, to independent rows, a δ of the same norm as `tilt`.

    The rows of a cell matter only through their count and total. So `tilt` has two entries for each cell: for
    a δ that is constant within it, and for one that is proportional to the rewards' deviations.
    """
    if summary.cluster is not None:
        require_one_way(summary, "A robust set")
        return summary.rescaled(_weight(tilt)[summary.cluster])
    return summary.perturbed(_weight(divide(tilt[0], safe_sqrt(summary.effective_rows))), tilt[1])


def features_in_use(
    model: Model, quantity: Quantity, discount: Array, horizon: Horizon | None
) -> Bool[Array, " d"]:
    """Say which features have any weight in an estimate."""
    visits = jnp.abs(quantity.solve(model, discount, horizon).occupancy).sum(axis=0)
    return visits > 1e-10 * visits.max()


def estimate_range(
    estimator: Estimator, quantity: Quantity, radius: Array, discount: Array, horizon: Horizon | None
) -> Float[Array, " 2"]:
    """Climb to the least and the greatest estimate over ‖δ‖ ≤ radius, by Frank-Wolfe steps.

    The second is infinite if either climb ran away, met logs that give no answer, or did not settle.
    """
    summary = estimator.summary
    level = jnp.zeros((2, *summary.count.shape) if summary.cluster is None else summary.num_clusters)

    def visit(tilt: Array, side: Array) -> Foothold:
        def height(tilt: Array) -> tuple[Array, tuple[Array, Array]]:
            terms = quantity.solve(estimator.fit(reweighted(summary, tilt)), discount, horizon)
            return side * quantity.total(terms.estimate), (terms.usable.all(), jnp.abs(terms.estimate).sum())

        (value, (usable, size)), slope = jax.value_and_grad(height, has_aux=True)(tilt)
        value = jnp.where(usable, value, jnp.nan)
        return Foothold(tilt=tilt, height=value, slope=slope, round_off=1e-11 * size)

    def promised(here: Foothold) -> Array:
        return radius * jnp.linalg.norm(here.slope) - (here.slope * here.tilt).sum()

    def settled(climb: Climb) -> Array:
        here = climb.here
        return promised(here) <= PRECISION * (here.height - climb.base) + here.round_off

    def tame(climb: Climb) -> Array:
        return climb.here.height - climb.base <= RUNAWAY * climb.first_promise + climb.here.round_off

    def unfinished(climb: Climb) -> Array:
        return (climb.steps == 0) | (tame(climb) & ~settled(climb) & (climb.steps < MOST_STEPS))

    def end(bounded: Array, side: Array) -> tuple[Array, Array]:
        def advance(climb: Climb) -> Climb:
            here, first = climb.here, climb.steps == 0
            towards = radius * divide(here.slope, jnp.linalg.norm(here.slope))
            there = visit(here.tilt + climb.stride * (towards - here.tilt), side)
            # A NaN counts as better, so that it stops the climb.
            better = ~(there.height <= here.height)
            return Climb(
                steps=climb.steps + 1,
                stride=jnp.where(better, jnp.minimum(1.5 * climb.stride, 1), climb.stride / 3),
                here=lax.cond(better, lambda: there, lambda: here),
                base=jnp.where(first, there.height, climb.base),
                first_promise=jnp.where(first, promised(there), climb.first_promise),
            )

        # The first step has no slope to follow, and so visits δ = 0. The fit is then compiled only once.
        zero = jnp.zeros(())
        unvisited = Foothold(tilt=level, height=zero - jnp.inf, slope=level, round_off=zero)
        start = Climb(steps=jnp.asarray(0), stride=zero + 1, here=unvisited, base=zero, first_promise=zero)
        top = lax.while_loop(lambda climb: bounded & unfinished(climb), advance, start)
        bounded &= tame(top) & settled(top)
        return bounded, side * jnp.where(bounded, top.here.height + promised(top.here), jnp.inf)

    return lax.scan(end, jnp.asarray(True), jnp.array([-1.0, 1.0]))[1]
