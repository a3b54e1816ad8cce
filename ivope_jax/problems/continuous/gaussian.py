"""The Gaussian kernel."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ...core.numerics.arithmetic import matmul


def squared_distances(points: Float[Array, "n k"], centres: Float[Array, "m k"]) -> Float[Array, "n m"]:
    lengths = (points**2).sum(axis=1)[:, None] + (centres**2).sum(axis=1)[None, :]
    return lengths - 2 * matmul(points, centres.T)


def kernel(points: Float[Array, "n k"], centres: Float[Array, "m k"]) -> Float[Array, "n m"]:
    """Return exp(−‖x − c‖² / 2), for coordinates that are in units of their length scales."""
    return jnp.exp(-squared_distances(points, centres) / 2)
