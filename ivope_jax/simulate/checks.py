"""Checks on the arguments of worlds."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.logs.logs import Labels
from ..data.policies.probabilities import as_numbers
from ..data.policies.start import LOGGED_STATES, start_distribution
from ..errors import InputError


def whole(name: str, value: Any) -> int:
    """Return a positive count, which may be written as 1e6."""
    if isinstance(value, bool) or not isinstance(value, Real) or not (float(value) >= 1 and value % 1 == 0):
        raise InputError(f"{name} must be a whole number, at least 1, not {value!r}.")
    return int(float(value))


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


def first_states(start: Any, states: Labels, own: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the chance of starting in each state, which by default is the world's `own`."""
    if start is LOGGED_STATES:
        raise InputError("The logged states depend on the logs. Give their shares as start=.")
    if start is None:
        return own
    return start_distribution(start, states, discount=1, logged_states=own, first_states=own)
