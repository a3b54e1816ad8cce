"""The ways to get from a summary to a model."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ..errors import InputError
from . import efficient, jackknife, two_stage
from .cell_list import CellList
from .direct import with_direct_transitions
from .finite import FiniteSummary
from .matrices import SparseRows
from .model import Model
from .numerics import as_float
from .records import jit
from .rows import RowSummary
from .summary import Summary

METHODS: dict[str, Callable[[Summary, Any, Array], Model]] = {
    "two_stage": two_stage.fit,
    "jackknife": jackknife.fit,
    "efficient": efficient.fit,
}
TRANSITIONS = ("instrumented", "direct")

# Entries in the largest matrix that an estimator needs beyond those of the two-stage fit.
LARGEST_MATRIX = 2**25
MOST_EFFICIENT_FEATURES = 2048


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
        method: "two_stage", the paper's estimator; "jackknife", for many thinly filled instrument levels; or
            "efficient", two-step GMM, for noise that differs between levels. The derivatives of an efficient
            fit take its weights as fixed.
        transitions: "instrumented", or "direct" if only the reward is confounded.

    Raises:
        InputError: The method does not apply to these logs.
    """
    table = as_matrix(features)
    summary.check(table)
    check(summary, table, method, transitions)
    penalty = as_float(ridge)
    model = METHODS[method](summary, table, penalty * jnp.where(penalty >= 0, 1, jnp.nan))
    return with_direct_transitions(model, summary) if transitions == "direct" else model


def borrows_next_states(summary: Summary) -> bool:
    """Say whether censored rows were kept."""
    return isinstance(summary, CellList) and summary.peers is not None


def check(summary: Summary, features: Any, method: str, transitions: str) -> None:
    """Raise an `InputError` if the estimator does not apply. Only shapes are read."""
    if method not in list(METHODS) or transitions not in TRANSITIONS:
        raise InputError(
            f"method must be one of {list(METHODS)}, and transitions one of {list(TRANSITIONS)}; "
            f"got {method!r} and {transitions!r}."
        )
    if method == "jackknife" and transitions == "instrumented" and borrows_next_states(summary):
        raise InputError(
            "method='jackknife' does not apply with censored='keep': censored rows borrow the next states of "
            "other rows, so no row can be left out. Use transitions='direct', or censored='drop'."
        )
    if method == "jackknife" and summary.cluster is not None:
        _check_clustered_jackknife(summary, features)
    if method == "efficient" and transitions == "instrumented" and isinstance(summary, FiniteSummary):
        size = summary.num_pairs if features is None else features.shape[-1]
        too_large = size > MOST_EFFICIENT_FEATURES or size * summary.num_levels > LARGEST_MATRIX
        if summary.has_next and too_large:
            raise InputError(
                f"method='efficient' would solve for {size:,} features over {summary.num_levels:,} "
                f"levels together, for each policy. The limits are {MOST_EFFICIENT_FEATURES:,} features and "
                f"{LARGEST_MATRIX:,} for the product. Use transitions='direct', fewer features, or "
                "method='two_stage'."
            )


def _check_clustered_jackknife(summary: Summary, features: Any) -> None:
    if isinstance(summary, RowSummary):
        tables = {
            "rows by features": math.prod(features.shape),
            "clusters by instrument columns": summary.num_clusters * summary.basis.shape[1],
        }
    else:
        assert isinstance(summary, FiniteSummary)
        width = summary.pairs_per_level if features is None else features.shape[-1]
        tables = {"cells by features": summary.count.size * width}
    for name, size in tables.items():
        if size > LARGEST_MATRIX:
            raise InputError(
                f"With clusters, method='jackknife' needs a table of {name} with {size:,} entries, and the "
                f"limit is {LARGEST_MATRIX:,}. Use fewer features, or method='two_stage' with fewer levels."
            )


def as_matrix(values: Any) -> Any:
    """Convert features or a policy to the caller's float mode, leaving None and sparse rows alone."""
    return values if values is None or isinstance(values, SparseRows) else as_float(values)
