"""The only switch to float64, the cache of compiled programs, and the compiler options that they get.

A float64 array on a device decays to float32 if it is used outside 64-bit mode. So what `launch` and
`to_device` return may only be passed back in here, or fetched.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import jax

# "tuned" suits programs that mostly sum over a grid. Those for "tiny" jobs would take far longer to optimise
# than to run.
Tuning = Literal["default", "tuned", "tiny"]


def launch(function: Callable[..., Any], *arrays: Any, tuning: Tuning = "default", **static: Any) -> Any:
    """Run a module-level core function, and leave its results on the device. Keyword arguments are static."""
    with _float64():
        return _program(function, tuning, tuple(static))(*arrays, **static)


def run(function: Callable[..., Any], *arrays: Any, **options: Any) -> Any:
    """`launch`, and return NumPy."""
    return jax.device_get(launch(function, *arrays, **options))


def to_device(tree: Any, sharding: Any = None) -> Any:
    with _float64():
        return jax.device_put(tree, sharding)


def shared_with_device(tree: Any) -> Any:
    """Return NumPy arrays that a CPU device can use without a further copy."""
    return jax.device_get(to_device(tree))


def _float64() -> Any:
    return jax.enable_x64(True)


@cache
def _program(function: Callable[..., Any], tuning: Tuning, static: tuple[str, ...]) -> Callable[..., Any]:
    options = None if tuning == "default" else _options(tiny=tuning == "tiny")
    return jax.jit(function, static_argnames=static, compiler_options=options)


def _options(tiny: bool) -> dict[str, Any]:
    # These options may go, so only the releases known to have them get them.
    options: dict[str, Any] = {}
    if jax.__version_info__ < (0, 13):
        # By default sums of elementwise terms go to a library that is slow at them in float64.
        options["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
        # The default order of work doubles the memory.
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    if jax.__version_info__ < (0, 11):
        # The older code generator compiles in half the time, and its programs run as fast.
        options["xla_cpu_use_fusion_emitters"] = False
        # Not with the newer one: unoptimised, jax 0.11.2 was seen to get a second derivative wrong.
        if tiny:
            options["xla_backend_optimization_level"] = 0
    return options
