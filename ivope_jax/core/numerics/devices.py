"""Where a processor and an accelerator want their work arranged differently."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .backend import on_host


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def widened(size: int) -> int:
    """Scale a chunk or batch that suits a processor's cache. An accelerator pays by the launch instead."""
    return size if on_host() or on_cpu() else 32 * size


def when_ready(job: Callable[[], jax.Array]) -> jax.Array:
    """Have a loop's result allocated only once its inputs exist.

    The CPU compiler would allocate those of all the loops in a program at its start.
    """
    if on_host() or not on_cpu():
        return job()
    shared = jax.checkpoint(job, prevent_cse=False)  # Traced only once.
    result = jax.eval_shape(shared)
    return lax.cond(lax.optimization_barrier(jnp.asarray(True)), shared, lambda: jnp.zeros_like(result))


def stored(arrays: Any) -> Any:
    """Have arrays written out, and not worked out again wherever an entry is looked up."""

    def behind_a_branch(arrays: Any) -> Any:
        # The CPU compiler fuses across a barrier, but not into a branch that it cannot foresee.
        taken = lax.optimization_barrier(jnp.asarray(True))
        return lax.cond(taken, lambda: arrays, lambda: jax.tree.map(jnp.zeros_like, arrays))

    return lax.platform_dependent(arrays, cpu=behind_a_branch, default=lax.optimization_barrier)
