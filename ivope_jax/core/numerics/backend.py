"""The core's array namespace, which is JAX's, or NumPy's within `in_numpy`.

A statistic that is judged once would take far longer to compile than to compute. So code that needs no
derivative is written against `xp` and `lax`, and the same lines serve both. They must not change an array in
place, as `+=` does in NumPy. A function that takes a derivative, or uses `jnp` or `.at`, must be compiled.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from . import loops

_NUMPY = ContextVar("numpy", default=False)


def on_host() -> bool:
    return _NUMPY.get()


@contextmanager
def in_numpy(wanted: bool = True) -> Iterator[None]:
    token = _NUMPY.set(wanted)
    try:
        with np.errstate(all="ignore"):  # As in JAX, a branch that `where` discards may overflow.
            yield
    finally:
        _NUMPY.reset(token)


class _Namespace:
    def __init__(self, traced: ModuleType, host: ModuleType) -> None:
        self._modules = traced, host

    def __getattr__(self, name: str) -> object:
        return getattr(self._modules[_NUMPY.get()], name)


if TYPE_CHECKING:
    import jax.numpy as xp
    from jax import lax
else:
    xp, lax = _Namespace(jnp, np), _Namespace(jax.lax, loops)

__all__ = ["add_at", "in_numpy", "lax", "on_host", "vmap", "xp"]


def vmap(function: Callable[..., Any]) -> Callable[..., Any]:
    """Map a function along the first axis of all its arguments."""
    if on_host():
        return lambda *stacks: loops.map(lambda each: function(*each), stacks)
    return jax.vmap(function)


def add_at(total: Array, places: tuple[Array, ...], values: Array) -> Array:
    """Return `total.at[places].add(values)`, for places in range. The `total` that was passed is used up."""
    if not on_host():
        return total.at[places].max(values) if total.dtype == bool else total.at[places].add(values)
    # NumPy is several times faster with one flat index.
    flat, rest = np.ravel_multi_index(places, total.shape[: len(places)]), total.shape[len(places) :]
    flat = np.add.outer(flat * math.prod(rest), np.arange(math.prod(rest)).reshape(rest)) if rest else flat
    sums = np.ascontiguousarray(total)
    np.add.at(sums.reshape(-1), flat.ravel(), np.broadcast_to(values, flat.shape).ravel())
    return xp.asarray(sums)
