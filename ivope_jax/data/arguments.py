"""Checks on the scalar arguments that several public functions share."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import jax
import numpy as np

from ..errors import InputError, listing

Seed = int | jax.Array


def checked_number(name: str, value: Any, low: float = 0.0, high: float = math.inf) -> float:
    number = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(number, Real) or not math.isfinite(number) or not low <= float(number) <= high:
        bounds = f"in [{low:g}, {high:g}]" if math.isfinite(high) else f"of at least {low:g}"
        bounds = bounds if math.isfinite(low) else "that is finite"
        raise InputError(f"{name} must be one number {bounds}; got {value!r}.")
    return float(number)


def checked_count(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        bounds = f"from {low:,} to {high:,}" if math.isfinite(high) else f"of at least {low:,}"
        raise InputError(f"{name} must be a whole number {bounds}; got {value!r}.")
    return int(value)


def checked_seed(seed: object) -> int:
    """Take a whole number or a JAX key. `jax.random.key(n)` stands for n."""
    if isinstance(seed, jax.core.Tracer):
        raise InputError("seed= must be concrete. Within jit or vmap, use a world's draw and ivope_jax.core.")
    if isinstance(seed, jax.Array) and jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key):
        seed = jax.random.key_data(seed)
    if isinstance(seed, jax.Array | np.ndarray) and seed.dtype == np.uint32 and seed.shape in ((2,), (4,)):
        return int.from_bytes(np.asarray(seed, ">u4").tobytes()) % 2**63
    number = seed.item() if isinstance(seed, jax.Array | np.ndarray) and not seed.ndim else seed
    if isinstance(number, bool) or not isinstance(number, Integral) or int(number) < 0:
        raise InputError(f"seed= is a whole number, 0 or more, or one JAX key; got {seed!r}.")
    return int(number)


def checked_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {listing(choices)}; got {value!r}.")
    return value


def checked_level(level: Any) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"level must lie strictly between 0 and 1, such as 0.95; got {level!r}.")
    return float(level)


def checked_horizon(horizon: Any) -> int | None:
    return None if horizon is None else checked_count("horizon", horizon, high=100_000)


# Wide enough for a softmax in float32, too narrow for thirds typed as 0.333.
PROBABILITY_TOLERANCE = 1e-5
