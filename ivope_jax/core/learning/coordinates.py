"""A search over a few parameters, in coordinates that each move the policy alike.

An intercept and the slope of an income trade off along a ridge so narrow that a search seems to have stopped.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from ..numerics import lapack
from ..numerics.arithmetic import matmul, tolerance
from .ascent import Ascent, ascend
from .goals import Goal

Function = Callable[[Any], Any]

MOST_STATES = 4096
# A unit step moves an action by this share of its range, or a probability's logarithm by one.
SHARE_OF_RANGE = 0.1


def climb_evenly(
    goal: Goal, params: Any, rule: Function, knots: Array | None, *, optimizer: Any, steps: int
) -> Ascent:
    """`climb`, given also the rule's outputs in the states: probabilities, or actions among some `knots`."""
    first, unravel = ravel_pytree(jax.tree.map(lambda leaf: jnp.asarray(leaf, float), params))
    axes = even_axes(params, rule, knots)

    def at(point: Array) -> Any:
        return unravel(first + matmul(axes, point))

    height, danger, limit, unit = goal.objective()
    ascent = ascend(
        lambda x: height(at(x)), lambda x: danger(at(x)), limit, 0 * first, optimizer, steps, unit
    )
    return replace(ascent, params=at(ascent.params))


def even_axes(params: Any, rule: Function, knots: Array | None) -> Float[Array, "p p"]:
    """Return the coordinates, as columns of changes to the flattened parameters."""
    first, unravel = ravel_pytree(jax.tree.map(lambda leaf: jnp.asarray(leaf, float), params))

    def outputs(flat: Array) -> Array:
        found = rule(unravel(flat))
        found = found[:: len(found) // MOST_STATES + 1].ravel()
        return (
            jnp.log(jnp.maximum(found, 1e-30)) if knots is None else found / (SHARE_OF_RANGE * jnp.ptp(knots))
        )

    return _unit_steps(jax.jacfwd(outputs)(first))


def _unit_steps(slopes: Float[Array, "outputs p"]) -> Float[Array, "p p"]:
    """Return columns that change the outputs by one, and apart from each other. Idle ones keep their size."""
    slopes = jnp.where(jnp.isfinite(slopes), slopes, 0)
    size = jnp.sqrt((slopes**2).mean(axis=0))
    scale = 1 / jnp.where(size > tolerance(0.75) * size.max(), size, 1)
    scaled = slopes * scale[None, :]
    spread, axes = lapack.eigh(matmul(scaled.T, scaled) / len(scaled))
    return scale[:, None] * axes * jnp.where(spread > tolerance(0.6), spread, 1)[None, :] ** -0.5
