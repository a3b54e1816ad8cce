"""Where a policy can go in a tabular fit, judged by the logged transitions.

ν̂ is signed and leaks a little mass everywhere, so it cannot tell which states matter.
"""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from .model import Model, Support
from .numerics import divide, tolerance


def moves(support: Support, taken: Bool[Array, "S A"]) -> Bool[Array, "S S+1"]:
    """Say which next states, the ending included, were logged after the actions taken in each state."""
    assert support.successors is not None
    return (taken[:, :, None] & support.successors).any(axis=1)


def leading_to(edges: Bool[Array, "S S"], goal: Bool[Array, " S"]) -> Bool[Array, " S"]:
    """Say which states are in the goal or have a path to it."""

    def grow(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        wider = carry[0] | (edges & carry[0][None, :]).any(axis=1)
        return wider, (wider != carry[0]).any()

    return lax.while_loop(lambda carry: carry[1], grow, (goal, goal.any() & ~goal.all()))[0]


def stand_in(support: Support, sound: Bool[Array, " S"]) -> Float[Array, " S"]:
    """Return the mix of sound states whose value stands in for that of a state that has none.

    Only ν̂'s leak reaches such a state from an identified value. If `is_leak` holds it has mean zero, so any
    stand-in is valid; one on the scale of the other values adds the least noise.
    """
    count = jnp.where(sound, support.state_count, 0)
    return divide(count, count.sum())


def is_leak(
    model: Model, occupancy: Float[Array, " d"], visits: Float[Array, " S"], states: Bool[Array, " S"]
) -> Bool[Array, ""]:
    """Say whether the fitted visits to some states are within noise of none.

    With confounded transitions, the rows that never take an action can show where it leads, though no row
    that took it went there. The visits estimate an outcome of 0 or 1, whose standard deviation is at most ½.
    """
    assert model.support is not None and model.support.successors is not None
    blocks = len(model.inverse)
    feeds = (model.support.successors[:, :, :-1] & states[None, None, :]).reshape(blocks, -1).any(axis=1)
    spread = (occupancy * model.precondition(occupancy)).reshape(blocks, -1).sum(axis=1)
    largest_error = jnp.sqrt(jnp.abs(jnp.where(feeds, spread, 0).sum()) / model.support.state_count.sum()) / 2
    arrivals = jnp.where(states, visits, 0)
    round_off = tolerance(0.5) * jnp.abs(visits).sum()
    return ~states.any() | (
        jnp.maximum(jnp.abs(arrivals.sum()), jnp.abs(arrivals).max()) <= 4 * largest_error + round_off
    )
