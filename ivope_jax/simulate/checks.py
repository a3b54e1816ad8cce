"""Checks on the arguments of worlds."""

from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpy.typing import NDArray

from ..core.numerics.arithmetic import as_float
from ..core.numerics.shapes import require_shape
from ..data.arguments import Seed, checked_seed
from ..data.logs.logs import Labels
from ..data.policies.probabilities import as_numbers
from ..data.policies.start import LOGGED_STATES, start_distribution
from ..errors import InputError


def whole(name: str, value: Any) -> int:
    """Return a positive count, which may be written as 1e6."""
    if isinstance(value, bool) or not isinstance(value, Real) or not (float(value) >= 1 and value % 1 == 0):
        raise InputError(f"{name} must be a whole number, at least 1, not {value!r}.")
    return int(float(value))


def generator(seed: Seed) -> np.random.Generator:
    is_key = isinstance(seed, jax.Array) or getattr(seed, "dtype", None) == np.uint32
    return np.random.default_rng(checked_seed(seed) if is_key else seed)


def within(
    name: str, value: Any, low: float = -np.inf, high: float = np.inf, shape: tuple[int, ...] = ()
) -> NDArray[np.float64]:
    """Return finite numbers from `low` to `high`, broadcast to `shape`."""
    numbers = as_numbers(value, name)
    if not np.all(np.isfinite(numbers) & (low <= numbers) & (numbers <= high)):
        raise InputError(f"{name} must be finite and from {low:g} to {high:g}, not {value!r}.")
    try:
        return np.broadcast_to(numbers, shape)
    except ValueError:
        other = f" or an array that broadcasts to {shape}" if shape else ""
        raise InputError(f"{name} has shape {numbers.shape}. Give one number{other}.") from None


def checked_table(policy: ArrayLike, shape: tuple[int, ...], horizon: int | None) -> jax.Array:
    """Return a policy of some shape, or one such for each step of the horizon, for JAX."""
    table = as_float(policy)
    require_shape("policy", table, *([horizon] if horizon and table.ndim > len(shape) else []), *shape)
    return table


def checked_start(start: ArrayLike | None, own: NDArray[np.float64]) -> jax.Array:
    require_shape("start", chances := as_float(own if start is None else start), len(own))
    return chances


def checked_discount(discount: ArrayLike) -> jax.Array:
    """One outside [0, 1] becomes NaN."""
    gamma = as_float(discount)
    return gamma * jnp.where((gamma >= 0) & (gamma <= 1), 1, jnp.nan)


def first_states(start: Any, states: Labels, own: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the chance of starting in each state, which by default is the world's `own`."""
    if start is LOGGED_STATES:
        raise InputError("The logged states depend on the logs. Give their shares as start=.")
    if start is None:
        return own
    return start_distribution(start, states, discount=1, logged_states=own, first_states=own)
