"""Two-step GMM on E[r + γV(s') − Q(s, a) | z] = 0, whose best weights depend on the policy.

The unknown is not θ but w = (I − γÂ)θ, with the two-stage ν̂ kept. That is the same estimator, and it leaves
identification, endings and states without a value to `bellman.solve`.

A variance that rests on few rows is noisy, and when the noise is skewed it moves with its level's mean. That
biases the estimate by about skewness × √(surplus levels / rows per level) standard errors. So a level's own
variance is trusted in proportion to its rows, and the pooled variance makes up the rest.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
from jax import Array
from jaxtyping import Float

from ...errors import InputError
from .. import equations
from ..features.contract import Features
from ..model import Model
from ..numerics import lapack
from ..numerics.arithmetic import block_diagonal, divide, einsum, matmul, tolerance
from ..numerics.backend import lax, xp
from ..numerics.records import record
from ..numerics.rows import Matrix
from ..summaries.summary import Summary
from ..values.bellman import solve
from ..values.horizon import Horizon, single_step
from .contract import LARGEST_WORKSPACE, Method, register
from .two_stage import TWO_STAGE

MOST_JOINT_FEATURES = 2048
# A level is fully trusted from the greater of these numbers of rows.
ENOUGH_ROWS = 20
ROWS_PER_SURPLUS_LEVEL = 4
# No level's variance counts as less than this share of the pooled one.
LEAST_RELATIVE_VARIANCE = 1e-4

# From w to θ and γV(s'), which is None when only the reward counts.
Response = Callable[[Array], tuple[Array, Any]]


class Efficient(Method):
    def fit(self, summary: Summary, features: Features, ridge: Array) -> Model:
        model = TWO_STAGE.fit(summary, features, ridge)
        explained = equations.conditional_features(summary, features).explained
        identity = xp.eye(explained.shape[-1])[None]
        reward = _two_step(
            model, summary, explained, 0 * explained, identity, model.span.null, lambda w: (w, None)
        )
        return EfficientModel(**vars(replace(model, reward_coefficients=reward)), summary=summary)

    def refusal(self, summary: Summary, features: Features) -> str | None:
        size, levels = features.width, summary.instrument.width
        if not summary.instrument.has_gram:
            return (
                f"method={self.name!r} weighs the instrument's columns against each other, and beside "
                "absorb= a term with so many levels has none. Use method='jackknife' or 'two_stage'."
            )
        if (
            features.finite
            and summary.has_next
            and (size > MOST_JOINT_FEATURES or size * levels > LARGEST_WORKSPACE)
        ):
            return (
                f"method={self.name!r} would solve for {size:,} features over {levels:,} levels together, "
                f"for each policy. The limits are {MOST_JOINT_FEATURES:,} features and "
                f"{LARGEST_WORKSPACE:,} for the product. Use transitions='direct', fewer features, or "
                "method='two_stage'."
            )
        return None

    def workspace(self, summary: Summary, features: Features) -> int:
        return summary.has_next * features.width * max(features.width, summary.instrument.width)

    def trust_in_variances(self, summary: Summary, model: Model) -> Array:
        return _trust(summary, model.span.rank)[0]

    def for_transition_test(self) -> Method:
        return TWO_STAGE


# Its weights need the spread of real rewards, which a resampled summary does not have.
EFFICIENT = register(Efficient("efficient", resampled_by_refitting=False, takes_horizon=False))


@record
class EfficientModel(Model):
    """Its ŵ is weighted for the reward alone, and is fitted again for each policy."""

    summary: Summary

    def given(self, policy: Any, discount: Array, horizon: Horizon | None) -> Model:
        plain = self.without_policy()
        if self.dynamics is None or single_step(horizon):
            return plain
        if horizon is not None:
            raise InputError(EFFICIENT.horizon_refusal)
        return replace(plain, reward_coefficients=_fit_for_policy(plain, self.summary, policy, discount))


def _fit_for_policy(model: Model, summary: Summary, policy: Any, discount: Array) -> Float[Array, " d"]:
    def respond(reward: Array) -> tuple[Array, Array]:
        solution = solve(replace(model, reward_coefficients=reward), policy, xp.zeros(width), discount, None)
        return solution.coefficients, solution.next_values

    features, width = model.features, model.features.width
    theta_slope, next_values = lax.stop_gradient(jax.vmap(respond, out_axes=1)(xp.eye(width)))
    if features.solved_by_state:
        following = _next_sums(summary, next_values)
    else:
        following = discount * matmul(_next_sums(summary, features.under(policy)), theta_slope)
    explained = block_diagonal(equations.conditional_features(summary, features).explained)
    predicted = matmul(explained, theta_slope - xp.eye(width))
    departure = equations.rho(summary, following, summary.group_count) - predicted
    null = block_diagonal(model.span.null)
    return _two_step(model, summary, explained[None], departure[None], theta_slope[None], null[None], respond)


def _next_sums(summary: Summary, by_next_state: Matrix) -> Float[Array, "Z k"]:
    """Return Ψᵀ by_next_state[s']. It transposes `dynamics`, which knows where censored rows go."""
    nothing = xp.zeros((1, summary.instrument.width, by_next_state.shape[1]))
    return jax.grad(lambda coefficients: xp.trace(summary.dynamics(coefficients).times(by_next_state)))(
        nothing
    )[0]


def _residual_sums(summary: Summary, features: Features, coefficients: Array, next_values: Any) -> Array:
    """Return Ψᵀe."""
    errors = summary.by_group(summary.total) - summary.group_count * features.at(summary, coefficients)
    sums = summary.instrument.sums(errors)
    return sums if next_values is None else sums + _next_sums(summary, next_values[:, None])[:, 0]


def _residual_squares(summary: Summary, features: Features, coefficients: Array, next_values: Any) -> Array:
    """Return Σ(we)² by group."""
    residual = summary.mean - features.at(summary, coefficients)
    residual = residual if next_values is None else residual + summary.at_next(next_values)
    return summary.by_group(summary.row_squares(residual))


def _two_step(
    model: Model,
    summary: Summary,
    explained: Float[Array, "B L k"],
    departure: Float[Array, "B L k"],
    theta_slope: Float[Array, "B k k"],
    null: Float[Array, "B k k"],
    respond: Response,
) -> Float[Array, " d"]:
    """Return the w at which the weighted residuals vanish. Its derivatives take the weights as fixed.

    Args:
        model: The two-stage fit.
        summary: The logs.
        explained: φ̂ρ(z).
        departure: The derivative in w of each level's observed mean γV(s'), less what ν̂ predicts of that.
        theta_slope: The derivative of θ in w.
        null: The projector on the null space of Σ̂, in the same blocks.
        respond: The linear map from w to θ and γV(s').
    """
    fixed, departure, theta_slope, ridge = lax.stop_gradient((summary, departure, theta_slope, model.ridge))
    instrument, count, shape = fixed.instrument, fixed.group_count, explained.shape
    trust, mean_trust = _trust(fixed, model.span.rank)
    # The departure is built from the same next states as the residuals, so in thin levels the two are
    # correlated. It therefore enters the instrument only as far as the levels are trusted.
    unweighted = explained - mean_trust * departure
    regressors = (lax.stop_gradient(explained) - departure).reshape(-1, shape[-1])
    slope = instrument.gram_times(count, regressors).reshape(shape) / fixed.num_rows
    scale = model.span.scale.reshape(null.shape[:2])
    null = xp.where(model.regularised, 0, null)
    inside = scale[:, :, None] * (xp.eye(null.shape[-1])[None] - null)

    def newton_step(zeta: Array, residual_sums: Array, shrinkage: Array | float = 0.0) -> Array:
        system = einsum("blj,blk->bjk", lax.stop_gradient(zeta), slope) + ridge * theta_slope
        restricted = matmul(inside.mT, matmul(system, inside)) + null
        moment = einsum("blk,bl->bk", zeta, residual_sums.reshape(shape[:2])) / summary.num_rows
        step = lapack.solve(restricted, matmul(inside.mT, (moment - shrinkage)[:, :, None]))
        return matmul(inside, step).ravel()

    # The equations are linear, so a step from zero solves them. One from the root has the root's derivatives.
    first = lax.stop_gradient(newton_step(unweighted, fixed.by_level(fixed.total)))
    squares = lax.stop_gradient(_residual_squares(fixed, model.features, *respond(first)))
    noise = _relative_variances(fixed, squares, trust)
    # (Ψᵀ noise Ψ)⁻¹ ΨᵀΨ as a correction to the identity, which costs an ill-conditioned basis no digits.
    change = instrument.with_gram(None).regress(
        instrument.gram_times(count - noise, unweighted.reshape(-1, shape[-1])), noise
    )
    weighted = unweighted + change.reshape(shape)
    root = lax.stop_gradient(newton_step(weighted, fixed.by_level(fixed.total)))
    coefficients, next_values = respond(root)
    residual_sums = _residual_sums(summary, model.features, coefficients, next_values)
    return root + newton_step(weighted, residual_sums, model.ridge * coefficients.reshape(scale.shape))


def _trust(summary: Summary, rank: Array) -> tuple[Array, Array]:
    """Return how far each group's level is trusted, from 0 to 1, and the mean of that over the levels."""
    count = summary.group_count
    leverages = count * summary.instrument.leverage(count)
    surplus = xp.round(leverages.sum()) - rank
    per_row = summary.instrument.local_mean(leverages * summary.row_weight, count)
    enough = ROWS_PER_SURPLUS_LEVEL * surplus * xp.maximum(3 * _binary_skew_squared(summary), 1)
    trust = 1 / xp.maximum(xp.maximum(enough, ENOUGH_ROWS) * per_row, 1)
    return trust, 1 - (leverages * (1 - trust)).sum() / leverages.sum()


def _binary_skew_squared(summary: Summary) -> Array:
    """Return the squared skewness of rewards that are all 0 or 1, else 0: a summary has no third moments."""
    rate = summary.total.sum() / summary.num_rows
    excess = summary.ssd + summary.total * (summary.mean - 1)
    binary = xp.abs(excess).sum() <= tolerance(0.4) * summary.total.sum()
    return xp.where(binary, divide((1 - 2 * rate) ** 2, rate * (1 - rate)), 0)


def _relative_variances(summary: Summary, squares: Array, trust: Array) -> Array:
    """Return each group's rows times their residual variance, relative to the pooled variance."""
    count = summary.squared.group_count
    pooled = squares.sum() / count.sum()
    variances = xp.where(pooled == 0, count, trust * squares / pooled + (1 - trust) * count)
    shortfall = LEAST_RELATIVE_VARIANCE - summary.squared.instrument.local_mean(variances, count)
    return variances + count * xp.maximum(shortfall, 0)
