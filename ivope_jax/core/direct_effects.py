"""How far an estimate moves if the instrument acts on the reward directly."""

import jax.numpy as jnp
from jax import Array

from .finite import FiniteSummary
from .influences import Influence


def bias_per_delta(influence: Influence) -> Array:
    """Return Σ_z |∂ estimate / ∂ mean reward in z|, the largest bias when every |E[ε | z]| ≤ 1.

    A continuous instrument may have any effect within that limit, so each row is then a level of its own.
    """
    summary = influence.summary
    pull = summary.count * influence.slope / summary.num_rows
    if isinstance(summary, FiniteSummary):
        pull = summary.by_level(summary.by_group(pull))
    return jnp.abs(pull).sum()
