"""The only switch to float64, the cache of compiled programs, and the compiler options that they get.

A float64 array on a device decays to float32 if it is used outside 64-bit mode. So what `launch` and
`to_device` return may only be passed back in here, or fetched.
"""

import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import Any, Literal

import jax
import numpy as np

from ..core.numerics.devices import on_cpu
from ..core.values.horizon import Horizon

# "tuned" suits programs that mostly sum over a grid. Those for "tiny" jobs would take far longer to optimise
# than to run, and those that loop over "small" arrays repay only a little of it.
Tuning = Literal["default", "tuned", "small", "tiny"]
TINY_ENTRIES = 2**17

# Each program holds hundreds of memory maps, and a process that passes Linux's limit of 65,530 crashes.
MOST_PROGRAMS = 64


def launch(
    function: Callable[..., Any],
    *arrays: Any,
    tuning: Tuning = "default",
    in_place: bool = False,
    **static: Any,
) -> Any:
    """Run a module-level core function, and leave its results on the device.

    Keyword arguments are static, but for a `Horizon`. If `in_place`, the first array is given up.
    """
    traced = {name: static.pop(name) for name in list(static) if isinstance(static[name], Horizon)}
    leaves, structure = jax.tree.flatten((arrays, traced))
    shapes = structure, tuple((np.shape(leaf), getattr(leaf, "dtype", None)) for leaf in leaves)
    with _on_device():
        return _program(function, tuning, in_place, tuple(static.items()), shapes)(*arrays, **traced)


def run(function: Callable[..., Any], *arrays: Any, **options: Any) -> Any:
    """`launch`, and return NumPy."""
    return jax.device_get(launch(function, *arrays, **options))


def is_tiny(arrays: Any) -> bool:
    return all(np.size(leaf) <= TINY_ENTRIES for leaf in jax.tree.leaves(arrays))


def to_device(tree: Any, sharding: Any = None) -> Any:
    with _on_device():
        return jax.device_put(tree, sharding)


def to_processor(tree: Any) -> Any:
    """Place arrays on the CPU, where programs on them then run, unless JAX_PLATFORMS leaves it out."""
    allowed = "cpu" in (jax.config.jax_platforms or "cpu")  # type: ignore[attr-defined]
    return to_device(tree, jax.local_devices(backend="cpu")[0] if allowed else None)


def shared_with_device(tree: Any) -> Any:
    """Return NumPy arrays that a CPU device can use without a further copy. Others would copy them back."""
    return jax.device_get(to_device(tree)) if on_cpu() else jax.tree.map(np.asarray, tree)


@contextmanager
def _on_device() -> Iterator[None]:
    """Work in float64 and outside the caller's mesh, whose axes and devices need not be the job's."""
    if os.getpid() != _first_process():
        raise RuntimeError(
            "This process was forked after JAX had started its threads, so it would hang. Start workers with "
            "multiprocessing.get_context('spawn'), or pass that as mp_context= to ProcessPoolExecutor."
        )
    with (
        jax.core.eval_context(),  # `set_mesh` refuses to run within a caller's `grad` or `jit`.
        jax.set_mesh(None),
        jax.enable_x64(True),
        jax.default_matmul_precision("highest"),  # Or a GPU gives a user's float32 products three digits.
    ):
        yield


@cache
def _first_process() -> int:
    return os.getpid()


@lru_cache(MOST_PROGRAMS)
def _program(
    function: Callable[..., Any],
    tuning: Tuning,
    in_place: bool,
    static: tuple[tuple[str, Any], ...],
    shapes: Hashable,
) -> Callable[..., Any]:
    """JAX keeps programs for as long as their function lives, so each set of shapes gets its own."""
    tuned = tuning != "default" and on_cpu()
    options = {name: value for name, value in _options(tuning).items() if tuned and _accepted(name, value)}
    return jax.jit(
        partial(function, **dict(static)), compiler_options=options, donate_argnums=(0,) * in_place
    )


def _options(tuning: Tuning) -> dict[str, Any]:
    options: dict[str, Any] = {
        # By default sums of elementwise terms go to a library that is slow at them in float64.
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
        # The default order of work doubles the memory.
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    }
    if tuning in ("tiny", "small"):
        # These split sums and loops into parts, each of which is compiled apart.
        options["xla_disable_hlo_passes"] = "tree_reduction_rewriter,cpu-parallel-task-assigner"
    if jax.__version_info__ < (0, 11):
        # The older code generator compiles in half the time, and its programs run as fast.
        options["xla_cpu_use_fusion_emitters"] = False
        # Not with the newer one: unoptimised, jax 0.11.2 was seen to get a second derivative wrong.
        if tuning in ("tiny", "small"):
            options["xla_backend_optimization_level"] = int(tuning == "small")
    return options


@cache
def _accepted(name: str, value: Any) -> bool:
    """These options are undocumented, and one that the compiler no longer knows would fail every program."""
    try:
        jax.jit(lambda: None).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
