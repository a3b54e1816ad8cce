"""Draw from a JAX key with the calls of a NumPy generator, so that each world's law is written once."""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

Shape = int | tuple[int, ...]
Arrays = dict[str, Array]
Carry = TypeVar("Carry")


class KeyGenerator:
    """It splits its key at every call, so it must not outlive one trace."""

    def __init__(self, key: Array) -> None:
        self.key = key

    def split(self) -> Array:
        self.key, fresh = jax.random.split(self.key)
        return fresh

    def random(self, size: Shape = ()) -> Array:
        return jax.random.uniform(self.split(), np.atleast_1d(size).tolist())

    def uniform(self, low: float, high: float, size: Shape = ()) -> Array:
        return low + (high - low) * self.random(size)

    def integers(self, high: int, size: int, dtype: DTypeLike = int) -> Array:
        return jax.random.randint(self.split(), (size,), 0, high, dtype)

    def standard_normal(self, size: Shape) -> Array:
        return jax.random.normal(self.split(), np.atleast_1d(size).tolist())

    def lognormal(self, mean: float, sigma: float, size: int) -> Array:
        return lax.exp(mean + sigma * self.standard_normal(size))

    def roll_out(
        self, step: Callable[["KeyGenerator", Array, Carry], tuple[Carry, Arrays]], first: Carry, steps: int
    ) -> Arrays:
        """Run `step(generator, time, carry)`, and return its rows with the shape (episodes, steps)."""
        each = jax.random.split(self.split(), steps), lax.iota(int, steps)
        rows = lax.scan(lambda carry, now: step(KeyGenerator(now[0]), now[1], carry), first, each)[1]
        return {name: column.T for name, column in rows.items()}
