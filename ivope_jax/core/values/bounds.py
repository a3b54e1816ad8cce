"""Bounds on tabular values: stop at the first state that is not identified, and be paid a fixed amount.

The estimate is then earned + chance × amount, where chance is E[γ^τ] for the time τ of stopping.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ..methods.estimator import Estimator
from ..model import Model
from ..numerics.arithmetic import matmul, safe_sqrt
from ..numerics.linalg import neumann_series
from ..uncertainty.influence import differentiate, variance
from ..uncertainty.logged_actions import recounted
from .bellman import solve
from .horizon import Horizon, policy_at, single_step
from .identification import leading_to
from .quantity import Quantity


def _step(model: Model, mass: Float[Array, "S A"], unknown: Array) -> tuple[Array, Float[Array, " d"]]:
    """Return the (reward earned, mass stopped) in one step, and the mass that goes on."""
    acting = jnp.where(unknown[:, None], 0, mass).ravel()
    stopped = jnp.where(unknown[:, None], mass, 0).sum()
    return jnp.stack([matmul(acting, model.reward_coefficients), stopped]), acting


def _over_horizon(model: Any, policy: Array, acting: Array, discount: Array, horizon: Horizon) -> Array:
    def forward(acting: Array, step: Array) -> tuple[Array, Array]:
        current = policy_at(policy, step)
        mass = discount * matmul(acting, model.dynamics.matrix)[:, None] * current
        totals, acting = _step(model, mass, model.support.unknown(model, current, step == horizon.steps - 1))
        return acting, jnp.where(step < horizon.steps, totals, 0)

    return lax.scan(forward, acting, jnp.arange(1, horizon.room))[1].sum(axis=0)


def _for_ever(model: Any, policy: Array, acting: Array, discount: Array) -> Array:
    support, dynamics = model.support, model.dynamics.matrix
    valueless = support.valueless(model, policy, discount)
    unknown, endless = valueless.unknown, valueless.endless
    # A path stops at an unknown state, so it does not matter what lies beyond one.
    trapped = leading_to(support.moves(policy)[:, :-1] & ~unknown[:, None], endless)

    step = discount * model.features.state_transitions(policy, dynamics)
    step = jnp.where(endless[:, None], support.stand_in(~trapped)[None, :], step)
    step = jnp.where(unknown[:, None], 0, step)
    arrivals = discount * matmul(acting, dynamics)
    _, visits, converges = neumann_series(step, jnp.zeros_like(arrivals), arrivals)
    totals, _ = _step(model, jnp.where(endless, 0, visits)[:, None] * policy, unknown)
    return totals + jnp.where(converges & ~support.leads_to(acting, trapped).any(), 0, jnp.nan)


def earned_and_chance(
    model: Any, policy: Array, target: Float[Array, " d"], discount: Array, horizon: Horizon | None
) -> Float[Array, " 2"]:
    """Return the discounted reward earned before stopping, and the discounted chance of stopping."""
    solution = solve(model, policy, target, discount, horizon)
    model = model.given(policy, discount, horizon)
    mass = target.reshape(policy.shape[-2:])
    totals, acting = _step(
        model, mass, model.support.unknown(model, mass, (discount == 0) | single_step(horizon))
    )
    if model.dynamics is not None and horizon is None:
        totals += _for_ever(model, policy, acting, discount)
    elif model.dynamics is not None and horizon is not None:
        totals += _over_horizon(model, policy, acting, discount, horizon)
    # ν̂ leaks a little mass to states that the logs give no path to. That is noise, and no reason to stop.
    whole = jnp.stack([solution.estimate, 0]) + jnp.where(solution.ends, 0, jnp.nan)
    return jnp.where(solution.identified, whole, totals)


def _bounds(
    model: Model, quantity: Quantity, amounts: Float[Array, " 2"], discount: Array, horizon: Horizon | None
) -> tuple[Float[Array, " 2"], Float[Array, " K"]]:
    earned, chances = jax.vmap(
        lambda policy, target: earned_and_chance(model, policy, target, discount, horizon)
    )(quantity.policies, quantity.targets).T
    # A negative sign, or a chance that the signed ν̂ puts below zero, swaps the two amounts.
    paid = jnp.sort((quantity.signs * chances)[:, None] * amounts[None, :], axis=1)
    return matmul(quantity.signs, earned) + paid.sum(axis=0), chances


def value_bounds(
    model: Model, amounts: Float[Array, " 2"], batch: Quantity, discount: Array, horizon: Horizon | None
) -> tuple[Float[Array, "P 2"], Float[Array, "P K"]]:
    """Return the (low, high) of each quantity in a batch, and the chance that each of its terms stops."""
    return jax.vmap(lambda quantity: _bounds(model, quantity, amounts, discount, horizon))(batch)


def bound_errors(
    estimator: Estimator,
    quantity: Quantity,
    amounts: Float[Array, " 2"],
    discount: Array,
    horizon: Horizon | None,
) -> Float[Array, " 2"]:
    """Return the standard errors of one quantity's low and high."""
    features, starts = estimator.features, estimator.starts

    def ends_of(summary: Any, targets: Array) -> Array:
        moved = recounted(replace(quantity, targets=targets), summary, features)
        return _bounds(estimator.fit(summary), moved, amounts, discount, horizon)[0]

    ends, influence_of = differentiate(lambda summary: ends_of(summary, quantity.targets), estimator.summary)

    def spread(end: Array) -> Array:
        if starts is None:
            return variance(influence_of(end))
        slopes = jax.grad(lambda targets: matmul(end, ends_of(estimator.summary, targets)))(quantity.targets)
        return starts.variance(
            starts.scores(features, quantity, quantity.signs[:, None] * slopes), influence_of(end)
        )

    return safe_sqrt(lax.map(spread, jnp.eye(2))) + 0 * ends
