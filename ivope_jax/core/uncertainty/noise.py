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


def _standardised(values: Any) -> Any:
    return (values - np.mean(values)) / np.std(values)


NORMAL = _standardised(np.array([NormalDist().inv_cdf((byte + 0.5) / 256) for byte in range(256)]))
# For counts too small for the normal's lower tail. It has the skewness of a Poisson count of one.
SKEWED = _standardised(np.arange(256) >= 185)
LEAST_FOR_NORMAL = 9


def _bytes(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    size = math.prod(shape)
    words = jax.random.bits(key, (-(-size // 4),), jnp.uint32)
    # Without the barrier XLA unpacks the words inside the look-up's loop, several times more slowly.
    unpacked = lax.optimization_barrier(lax.bitcast_convert_type(words, jnp.uint8))
    return unpacked.ravel()[:size].reshape(shape).astype(jnp.int32)


def normal_noise(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Draw from 256 quantiles of the standard normal."""
    return as_float(NORMAL).at[_bytes(key, shape)].get(mode="promise_in_bounds")


def count_noise(key: PRNGKeyArray, count: Array) -> Array:
    """Draw T for each count n, such that n + √n T is positive whenever n is at least 1/2."""
    index = _bytes(key, count.shape) + 256 * (count < LEAST_FOR_NORMAL)
    return as_float(np.concatenate([NORMAL, SKEWED])).at[index].get(mode="promise_in_bounds")
