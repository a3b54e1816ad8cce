"""The ways to get from a summary to a model."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from . import two_stage
from .matrices import SparseRows
from .model import Model
from .numerics import as_float
from .records import jit
from .summary import Summary

METHODS: dict[str, Callable[[Summary, Any, Array], Model]] = {"two_stage": two_stage.fit}
TRANSITIONS = ("instrumented",)


@jit("method", "transitions")
def fit(
    summary: Summary,
    features: ArrayLike | None = None,
    *,
    ridge: ArrayLike = 0.0,
    method: str = "two_stage",
    transitions: str = "instrumented",
) -> Model:
    """Estimate the linear MDP behind the logs. No policy is involved yet.

    Args:
        summary: The logs.
        features: φ of shape (S, A, d), or None for one feature per (s, a).
        ridge: λ in (Σ̂ + λI)⁻¹. Above zero, values that are not identified are given, shrunk towards zero.
        method: The estimator.
        transitions: How next states are regressed.
    """
    if method not in METHODS or transitions not in TRANSITIONS:
        raise ValueError(
            f"method must be one of {list(METHODS)}, and transitions one of {list(TRANSITIONS)}."
        )
    table = as_matrix(features)
    summary.check(table)
    penalty = as_float(ridge)
    return METHODS[method](summary, table, penalty * jnp.where(penalty >= 0, 1, jnp.nan))


def as_matrix(values: Any) -> Any:
    """Convert features or a policy to the caller's float mode, leaving None and sparse rows alone."""
    return values if values is None or isinstance(values, SparseRows) else as_float(values)
