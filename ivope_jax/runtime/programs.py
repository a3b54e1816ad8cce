"""The only switch to float64, the cache of compiled programs, and the compiler options that they get.

A float64 array on a device decays to float32 if it is used outside 64-bit mode. So what `launch` and
`to_device` return may only be passed back in here, or fetched.
"""

import os
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax._src import xla_bridge

from ..core.numerics.backend import in_numpy
from ..core.numerics.devices import on_cpu
from ..core.values.horizon import Horizon

# Each program holds hundreds of memory maps, and a process that passes Linux's limit of 65,530 crashes.
MOST_PROGRAMS = 64

# Each saves half the time or memory of some benchmark. They are undocumented, and a name that the compiler
# lacks is an error, so each goes with the newest JAX that is known to have it.
CPU_OPTIONS = {
    # By default sums of elementwise terms go to a library that is slow at them in float64.
    "xla_cpu_experimental_ynn_fusion_type": ("LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT", (0, 12, 2)),
    # The default order of work doubles the memory.
    "xla_cpu_scheduler_type": ("CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED", (0, 12, 2)),
}
# The older code generator compiles in half the time, but does not vectorise loops over lanes.
QUICK_TO_COMPILE = {"xla_cpu_use_fusion_emitters": (False, (0, 10, 2))}


def launch(
    function: Callable[..., Any],
    *arrays: Any,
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
        return _program(function, in_place, tuple(static.items()), shapes)(*arrays, **traced)


def run(function: Callable[..., Any], *arrays: Any, **options: Any) -> Any:
    """`launch`, and return NumPy."""
    return jax.device_get(launch(function, *arrays, **options))


def on_host(function: Callable[..., object], *arrays: object, **static: object) -> Any:
    """Run a core function that takes no derivative in NumPy, which compiles nothing. It returns NumPy."""
    with in_numpy():
        return function(*jax.tree.map(_read_only, arrays), **static)


def _read_only(leaf: object) -> object:
    """NumPy's `+=` would change what the caller holds."""
    view = np.asarray(leaf).view()
    view.flags.writeable = False
    return view if view.ndim else view[()]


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
def in_float_mode(x64: bool) -> Iterator[None]:
    """Compute in 64 or 32 bits, and at full precision: a GPU would give float32 products three digits."""
    with jax.enable_x64(x64), jax.default_matmul_precision("highest"):
        yield


@contextmanager
def _on_device() -> Iterator[None]:
    """Work in float64 and outside the caller's mesh, whose axes and devices need not be the job's."""
    if os.getpid() != _threads_started_in.get("process", os.getpid()):
        raise RuntimeError(
            "This process was forked after JAX had started its threads, so it would hang. Start workers with "
            "multiprocessing.get_context('spawn'), or pass that as mp_context= to ProcessPoolExecutor."
        )
    with (
        jax.core.eval_context(),  # `set_mesh` refuses to run within a caller's `grad` or `jit`.
        in_numpy(False),
        jax.set_mesh(None),
        in_float_mode(True),
    ):
        yield


_threads_started_in: dict[str, int] = {}


def _before_fork() -> None:
    if xla_bridge.backends_are_initialized():
        _threads_started_in.setdefault("process", os.getpid())


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork)


@lru_cache(MOST_PROGRAMS)
def _program(
    function: Callable[..., Any],
    in_place: bool,
    static: tuple[tuple[str, Any], ...],
    shapes: Hashable,
) -> Callable[..., Any]:
    """JAX keeps programs for as long as their function lives, so each set of shapes gets its own."""
    wanted = CPU_OPTIONS if "lanes" in dict(static) else CPU_OPTIONS | QUICK_TO_COMPILE
    options = {name: value for name, (value, newest) in wanted.items() if jax.__version_info__ <= newest}
    return jax.jit(
        partial(function, **dict(static)),
        compiler_options=options if on_cpu() else None,
        donate_argnums=(0,) * in_place,
    )
