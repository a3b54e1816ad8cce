"""Two-step GMM on E[r + γV(s') − Q(s, a) | z] = 0, whose best weights depend on the policy.

The unknown is not θ but w = (I − γÂ)θ, with the two-stage ν̂ kept. That is the same estimator, and it leaves
identification, endings and states without a value to `bellman.solve`.
"""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ..errors import InputError
from . import efficient_weights, two_stage
from .bellman import solve
from .finite import FiniteSummary
from .matrices import cross
from .model import Model
from .numerics import einsum, matmul
from .records import record
from .rows import RowSummary
from .summary import Summary

# From w to θ and γV(s'), which is None when only the reward counts.
Response = Callable[[Array], tuple[Array, Any]]


@record
class EfficientModel(Model):
    """Its ŵ is weighted for the reward alone, and is fitted again for each policy."""

    summary: Summary

    def given(self, policy: Any, discount: Array, horizon: int | None) -> Model:
        plain = Model(**_fields(self))
        if self.dynamics is None or horizon == 1:
            return plain
        if horizon is not None:
            raise InputError(
                "method='efficient' does not apply with a horizon, since each step would need weights of its "
                "own. Fit with method='two_stage', or with transitions='direct'."
            )
        return replace(plain, reward_coefficients=_fit_for_policy(plain, self.summary, policy, discount))


def _fields(model: Model) -> dict[str, Any]:
    return {field.name: getattr(model, field.name) for field in fields(Model)}


def fit(summary: Summary, features: Any, ridge: Array) -> Model:
    """Weight each level by the inverse of its residual variance in a first, unweighted fit."""
    model = two_stage.fit(summary, features, ridge)
    explained = two_stage.stage_one(summary, features)[0]
    identity = jnp.eye(explained.shape[-1])[None]
    reward = _two_step(
        model, summary, explained, jnp.zeros_like(explained), identity, model.span.null, lambda w: (w, None)
    )
    return EfficientModel(**_fields(replace(model, reward_coefficients=reward)), summary=summary)


def _fit_for_policy(model: Model, summary: Summary, policy: Any, discount: Array) -> Float[Array, " d"]:
    def respond(reward: Array) -> tuple[Array, Array]:
        solution = solve(replace(model, reward_coefficients=reward), policy, nothing, discount, None)
        return solution.coefficients, solution.next_values

    nothing = jnp.zeros_like(model.reward_coefficients)
    identity = jnp.eye(len(nothing))
    coefficients, next_values = lax.stop_gradient(jax.vmap(respond, out_axes=(1, 0))(identity))
    if isinstance(summary, RowSummary):
        following = discount * matmul(cross(summary.basis, summary.count, policy), coefficients)
    else:
        following = _next_sums(summary, next_values)
    explained = _joined(two_stage.stage_one(summary, model.features)[0])
    surprise = summary.regress(following, summary.group_count)[None] - matmul(
        explained, coefficients - identity
    )
    return _two_step(
        model, summary, explained, surprise, coefficients[None], _joined(model.span.null), respond
    )


def _joined(blocks: Float[Array, "B m k"]) -> Float[Array, "1 Bm Bk"]:
    """Lay blocks along the diagonal of one."""
    count, rows, columns = blocks.shape
    spread = blocks[:, :, None, :] * jnp.eye(count)[:, None, :, None]
    return spread.reshape(1, count * rows, count * columns)


def _next_sums(summary: Summary, next_values: Float[Array, "k S"]) -> Float[Array, "Z k"]:
    """Add up V(s') by level. This is the transpose of `dynamics`, which knows where censored rows go."""
    assert isinstance(summary, FiniteSummary)
    _, transposed = jax.vjp(summary.dynamics, jnp.zeros((1, summary.num_levels, len(next_values))))
    return transposed(next_values)[0][0]


def _residual_sums(summary: Summary, features: Any, coefficients: Array, next_values: Any) -> Array:
    """Return Ψᵀe."""
    sums = summary.by_group(summary.total) - summary.group_count * summary.at_features(features, coefficients)
    if next_values is None:
        return summary.by_level(sums)
    if isinstance(summary, RowSummary):
        return summary.by_level(sums + summary.next_sums(next_values))
    return summary.by_level(sums) + _next_sums(summary, next_values[None])[:, 0]


def _residual_squares(summary: Summary, features: Any, coefficients: Array, next_values: Any) -> Array:
    """Return Σe² by group."""
    residual = summary.mean - summary.at_features(features, coefficients)
    residual += 0 if next_values is None else summary.at_next(next_values)
    return summary.by_group(summary.ssd + summary.count * residual**2)


def _two_step(
    model: Model,
    summary: Summary,
    explained: Float[Array, "B L k"],
    surprise: Float[Array, "B L k"],
    theta_slope: Float[Array, "B k k"],
    null: Float[Array, "B k k"],
    respond: Response,
) -> Float[Array, " d"]:
    """Return the w at which the weighted residuals vanish. Its derivatives take the weights as fixed.

    Args:
        model: The two-stage fit.
        summary: The logs.
        explained: φ̂ρ(z).
        surprise: The derivative in w of each level's mean γV(s'), less what ν̂ predicts of that.
        theta_slope: The derivative of θ in w.
        null: The projector on the null space of Σ̂, in the same blocks.
        respond: The linear map from w to θ and γV(s').
    """
    fixed, surprise, theta_slope, ridge = lax.stop_gradient((summary, surprise, theta_slope, model.ridge))
    trusted = efficient_weights.trust(fixed, model.span.rank)
    # The surprise shares its noise with the residuals, so thin levels must not instrument with it either.
    unweighted = explained - efficient_weights.mean_trust(fixed, trusted) * surprise
    slope = _level_sums(fixed, lax.stop_gradient(explained) - surprise) / fixed.num_rows
    scale = model.span.scale.reshape(null.shape[:2])
    null = jnp.where(ridge == 0, null, 0)
    inside = scale[:, :, None] * (jnp.eye(null.shape[-1])[None] - null)
    reward_sums = fixed.by_level(fixed.by_group(fixed.total))

    def newton_step(instrument: Array, residual_sums: Array, shrinkage: Array | float = 0.0) -> Array:
        system = einsum("blj,blk->bjk", lax.stop_gradient(instrument), slope) + ridge * theta_slope
        restricted = matmul(inside.mT, matmul(system, inside)) + null
        moment = einsum("blk,bl->bk", instrument, residual_sums.reshape(slope.shape[:2])) / summary.num_rows
        step = jnp.linalg.solve(restricted, matmul(inside.mT, (moment - shrinkage)[:, :, None]))
        return matmul(inside, step).ravel()

    # The equations are linear, so a step from zero solves them. One from the root has the root's derivatives.
    first = lax.stop_gradient(newton_step(unweighted, reward_sums))
    squares = lax.stop_gradient(_residual_squares(fixed, model.features, *respond(first)))
    weights = efficient_weights.weights(fixed, squares, trusted)
    weighted = matmul(weights, unweighted.reshape(*weights.shape[:2], -1)).reshape(slope.shape)
    root = lax.stop_gradient(newton_step(weighted, reward_sums))
    coefficients, next_values = respond(root)
    residual_sums = _residual_sums(summary, model.features, coefficients, next_values)
    return root + newton_step(weighted, residual_sums, model.ridge * coefficients.reshape(scale.shape))


def _level_sums(summary: Summary, means: Float[Array, "B L k"]) -> Float[Array, "B L k"]:
    """Return ΨᵀΨ means."""
    if isinstance(summary, RowSummary):
        return matmul(cross(summary.basis, summary.count, summary.basis)[None], means)
    return summary.by_level(summary.group_count).reshape(*means.shape[:2], 1) * means
