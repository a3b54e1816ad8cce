"""Policies as weights on K actions in each state, in which their expected features are linear."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ..numerics.arithmetic import einsum, matmul
from ..numerics.products import ProductRows


def mixture(tables: Float[Array, "n K d"], weights: Float[Array, "n K"]) -> Float[Array, "n d"]:
    """Return Σₖ wₖ(s) φ(s, aₖ) for each state."""
    return einsum("nkd,nk->nd", tables, weights)


def mean_of_mixture(
    tables: Float[Array, "n K d"], share: Float[Array, " n"], weights: Float[Array, "n K"]
) -> Float[Array, " d"]:
    return matmul(share, mixture(tables, weights))


def interpolation_weights(knots: Float[Array, " K"], actions: Float[Array, " n"]) -> Float[Array, "n K"]:
    """Return Lagrange's weights on the four knots around each action, after clipping it to their range.

    They are exact for features that are at most cubic in the action. The knots must increase.
    """
    size, actions = min(len(knots), 4), jnp.clip(actions, knots[0], knots[-1])
    first = jnp.clip((knots[None, :] <= actions[:, None]).sum(axis=1) - 2, 0, len(knots) - size)
    weights = jnp.zeros((len(actions), len(knots)))
    for own in range(size):
        weight = jnp.ones_like(actions)
        for other in set(range(size)) - {own}:
            weight *= (actions - knots[first + other]) / (knots[first + own] - knots[first + other])
        weights += weight[:, None] * (jnp.arange(len(knots))[None, :] == (first + own)[:, None])
    return weights


def mixture_of_terms(terms: Float[Array, "K J"], weights: Float[Array, "n K"]) -> Float[Array, "n J"]:
    """Return Σₖ wₖ(s) g(aₖ), for features g(a) ⊗ f(s)."""
    return matmul(weights, terms)


def mean_of_products(
    states: ProductRows, terms: Float[Array, "K J"], share: Float[Array, " n"], weights: Float[Array, "n K"]
) -> Float[Array, " d"]:
    """Return the mean of such features, given a product whose right factor is f."""
    return replace(states, left=mixture_of_terms(terms, weights)).transposed_times(share)
