"""The jackknife: θ̂ = (Σ ζxᵀ)⁻¹ Σ ζr, where ζ is φ predicted without the row itself, or without its cluster.

With Ψ the instrument and W the exogenous features, ζ = (φ from Ψ, left out) − (φ from W, left out) + (φ from
W). That is UJIVE (Kolesár 2013), and JIVE1 when W is empty. Rows that nothing else predicts are dropped.
"""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from . import jackknife_cells, jackknife_rows, two_stage
from .linalg import Span
from .model import Model
from .moments import rescaled
from .numerics import einsum, matmul, tolerance
from .records import jit
from .rows import RowSummary
from .summary import Summary


def _layout(summary: Summary) -> Any:
    return jackknife_rows if isinstance(summary, RowSummary) else jackknife_cells


def predictable(summary: Summary, features: Any) -> Summary:
    """Return the rows whose features the other rows, or the other clusters, can predict."""
    kept = _layout(summary).predictable(*lax.stop_gradient((summary, features)))
    return jackknife_rows.only(summary, kept) if isinstance(summary, RowSummary) else rescaled(summary, kept)


@jit()
def rows_dropped(summary: Summary, features: Any) -> Array:
    """Count the rows that the jackknife cannot use."""
    return summary.num_rows - predictable(summary, features).num_rows


def fit(summary: Summary, features: Any, ridge: Array) -> Model:
    """Regress the reward and the next state on φ, with ζ as the instrument."""
    kept = predictable(summary, features)
    plain = two_stage.fit(kept, features, ridge)
    moments = _layout(kept).moments(kept, features)
    inverse, span = _invert(moments.features / kept.num_rows, plain.span, ridge)
    reward_coefficients, dynamics = moments.solve(inverse / kept.num_rows)
    return replace(plain, reward_coefficients=reward_coefficients, dynamics=dynamics, span=span)


def _invert(matrix: Float[Array, "B k k"], span: Span, ridge: Array) -> tuple[Float[Array, "B k k"], Span]:
    """Invert the mean of ζφᵀ within the range of Σ̂, and return the part of that range where this works.

    Leaving rows out gives the matrix rank where the instrument has none, and in thin levels can cancel rank
    that it has. Neither may pass for identification.
    """
    identity = jnp.eye(matrix.shape[-1])[None]
    outer = span.scale[:, :, None] * span.scale[:, None, :]
    inside = identity - span.null
    left, sizes, right = jnp.linalg.svd(matmul(inside, matmul(outer * lax.stop_gradient(matrix), inside)))
    vanishes = sizes < tolerance(0.75) * jnp.maximum(sizes[:, :1], 1)
    null = einsum("bki,bk,bkj->bij", right, vanishes.astype(sizes.dtype), right)

    used = ~vanishes | (ridge > 0)
    left, right = left * used[:, None, :], right * used[:, :, None]
    middle = einsum("bik,bij,blj->bkl", left, outer * (matrix + ridge * identity), right)
    inverse = einsum("bki,bkl,bjl->bij", right, jnp.linalg.inv(middle + identity * ~used[:, None, :]), left)
    return outer * inverse, replace(span, null=null)
