"""The core's batch functions as whole programs, which unlike nested ones can take compiler options."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import jax

from ..core.assessment import Estimator, assess, prepare, read_influences
from ..core.leverage import Leverage
from ..core.model import Model
from ..core.refitting import refitted_terms


class Programs(NamedTuple):
    prepare: Callable[[Estimator], tuple[Model, Leverage]]
    assess: Callable[..., Any]
    read_influences: Callable[..., Any]
    refitted_terms: Callable[..., Any]


def _prepare(estimator: Estimator) -> tuple[Model, Leverage]:
    model, leverage = prepare(estimator)
    # Returning the features would copy them.
    return replace(model, features=None), leverage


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


@cache
def programs(tiny: bool) -> Programs:
    """Return the programs. Optimising those for `tiny` jobs would take far longer than running them."""
    options = _options(tiny)
    return Programs(
        prepare=jax.jit(_prepare, compiler_options=options),
        assess=jax.jit(assess, static_argnums=5, compiler_options=options),
        read_influences=jax.jit(read_influences, static_argnums=(4, 5), compiler_options=options),
        refitted_terms=jax.jit(
            refitted_terms, static_argnames=("horizon", "batch_size"), compiler_options=options
        ),
    )
