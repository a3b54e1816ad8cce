"""Draws of mean 0 and variance 1 from one random byte each. Gamma or Poisson draws cost far more."""

import math
from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PRNGKeyArray

from ..numerics.arithmetic import as_float


def _quantiles(points: int, among: int) -> Any:
    """Return the normal's first quantiles, at the middles of so many equally likely parts."""
    return np.array([NormalDist().inv_cdf((point + 0.5) / among) for point in range(points)])


def _standardised(values: Any) -> Any:
    return (values - np.mean(values)) / np.std(values)


def _refined(body: Any, tail: Any) -> Any:
    """Return a table for `_places`, in which each outermost value of `body` gives way to those of a tail."""
    # Shuffled, so that the depth in a tail says next to nothing of the draw whose byte chose it.
    tail = tail[(157 * np.arange(256) + 128) % 256]
    variance = ((body[1:-1] ** 2).sum() + 2 * np.mean(tail**2)) / 256
    return np.concatenate([body, tail, -tail]) / np.sqrt(variance)


def _unrefined(body: Any) -> Any:
    return np.concatenate([body, np.repeat(body[[0, -1]], 256)])


# It reaches ±4.33, with tails as fine as 65,536 quantiles would make them.
NORMAL = _refined(_quantiles(256, 256), _quantiles(256, 256**2))
# For counts too small for that lower tail: one that ends at −2.9, and one with the skewness of a Poisson
# count of one.
SHORT = _unrefined(_standardised(_quantiles(256, 256)))
SKEWED = _unrefined(_standardised(np.arange(256) >= 185))
LEAST_FOR_NORMAL = 19
LEAST_FOR_SHORT = 9
# Of 256 bytes, those that give 0 to 5: a Poisson law of mean one, rounded so that its variance stays one.
POISSON = (94, 95, 46, 16, 4, 1)


def _bytes(key: PRNGKeyArray, size: int) -> Array:
    """Draw a few more than so many."""
    words = jax.random.bits(key, (size // 4 + 1,), jnp.uint32)
    # Without the barrier XLA unpacks the words inside the look-up's loop, several times more slowly.
    return lax.optimization_barrier(lax.bitcast_convert_type(words, jnp.uint8)).ravel()


def _places(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Draw places in a table. A byte of 0 or 255 is in a tail, and the next draw's byte says how far out.

    That leaves the two draws uncorrelated, since the tails mirror each other.
    """
    size = math.prod(shape)
    unpacked = _bytes(key, size)
    own, following = (unpacked[first : first + size].reshape(shape).astype(jnp.int32) for first in range(2))
    return jnp.where(own == 0, 256 + following, jnp.where(own == 255, 512 + following, own))


def normal_noise(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Draw from quantiles of the standard normal."""
    return as_float(NORMAL).at[_places(key, shape)].get(mode="promise_in_bounds")


def count_noise(key: PRNGKeyArray, count: Array) -> Array:
    """Draw T for each count n, such that n + √n T is positive whenever n is at least 1/2."""
    table = (count < LEAST_FOR_NORMAL).astype(jnp.int32) + (count < LEAST_FOR_SHORT)
    index = _places(key, count.shape) + len(NORMAL) * table
    return as_float(np.concatenate([NORMAL, SHORT, SKEWED])).at[index].get(mode="promise_in_bounds")


def poisson_counts(key: PRNGKeyArray, size: int) -> Array:
    """Draw counts of mean 1 and variance 1, as bytes."""
    drawn = _bytes(key, size)[:size]
    return sum(((drawn >= int(least)).astype(jnp.uint8) for least in np.cumsum(POISSON[:-1])), jnp.uint8(0))
