"""From a rule's parameters to what `climb` needs. Each function is for a `Partial`, with `params` last."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from .ascent import Ascent, ascend
from .normal import normal_nodes
from .weights import interpolation_weights

Function = Callable[[Any], Any]
STEPS_TO_ENTER = 40


def outputs(rule: Callable[[Any, Array], Array], fixed: list[Any], states: Array, params: Any) -> Array:
    """Apply a rule to its arrays: those that are fixed and, in place of each None, a leaf of `params`."""
    free = iter(jax.tree.leaves(params))
    return rule([next(free) if array is None else array for array in fixed], states).astype(states.dtype)


def mixed(mixing: Function, rule: Function, knots: Float[Array, " K"] | None, params: Any) -> Array:
    """Mix by the rule's probabilities or, given `knots`, by the weights that interpolate its actions."""
    output = rule(params)
    if knots is None:
        return mixing(output)
    actions, chances = (output[None], jnp.ones((1, 1))) if output.ndim == 1 else normal_nodes(*output.T)
    return mixing((chances[:, :, None] * jax.vmap(interpolation_weights, (None, 0))(knots, actions)).sum(0))


def centres(outputs: Array) -> Float[Array, " n"]:
    """Return a rule's actions or, if it is Gaussian, their means."""
    return outputs if outputs.ndim == 1 else outputs[:, 0]


def after_rows(at_states: Function, successor: Int[Array, " n"], params: Any) -> Array:
    """Give each row the policy at its next state, or zero where the successor is −1."""
    return jnp.where(successor[:, None] >= 0, at_states(params)[successor], 0)


def where_free(free: Array, forced: Array, function: Function, params: Any) -> Array:
    """Give the policy its share of the steps, and add the part that is forced."""
    return free * function(params) + forced


def constant(policy: Any, params: Any) -> Any:
    return policy


def enter_range(rule: Function, low: Array, high: Array, params: Any) -> Ascent:
    """Move a rule's actions into the middle half of a range, outside which clipping leaves no gradient."""
    import optax

    def nearness(params: Any) -> Array:
        distance = jnp.abs(centres(rule(params)) - (low + high) / 2) / (high - low)
        return -jnp.square(jnp.maximum(distance - 0.25, 0)).mean()

    params = jax.tree.map(lambda leaf: leaf.astype(float), params)
    return ascend(
        nearness,
        lambda _: jnp.zeros(()),
        jnp.ones_like,
        params,
        optax.lbfgs(),
        STEPS_TO_ENTER,
        jnp.ones(()),
    )
