"""A policy's Bellman equation in a fitted model (equation 24), and whether the logs determine the answer."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from .linalg import neumann_series
from .matrices import Matrix, squared, times
from .model import Model
from .numerics import einsum, matmul, nan_unless
from .reach import is_leak, leading_to, moves, stand_in
from .records import record


@record
class Solution:
    """The solution for one target cᵀθ. Its numbers are finite, and meaningless, when a flag is false.

    Attributes:
        estimate: cᵀθ̂.
        coefficients: θ̂.
        next_values: γV̂(s'), by next state.
        occupancy: The discounted sum of expected features, f = (I − γÂᵀ)⁻¹c, so that the estimate is fᵀŵ.
        identified: Whether the logs determine the target without a ridge.
        ends: Whether the discounted sum exists.
        usable: Whether there is an answer, perhaps thanks to a ridge.
    """

    estimate: Array
    coefficients: Float[Array, " d"]
    next_values: Array
    occupancy: Float[Array, " d"]
    identified: Bool[Array, ""]
    ends: Bool[Array, ""]
    usable: Bool[Array, ""]

    @property
    def value(self) -> Array:
        return nan_unless(self.usable, self.estimate)


def solve(
    model: Model, policy: Any, target: Float[Array, " d"], discount: Array, horizon: int | None
) -> Solution:
    """Solve θ = ŵ + γÂθ. With a horizon the policy may have a leading axis of steps."""
    model = model.given(policy, discount, horizon)
    if model.dynamics is None:
        assert model.support is not None
        no_values = jnp.zeros_like(model.support.state_count)
        known = jnp.logical_or(discount == 0, horizon == 1)
        solution = _solution(
            model, target, model.reward_coefficients, no_values, target, model.span.contains(target)
        )
        return replace(solution, identified=solution.identified & known, usable=solution.usable & known)
    if horizon is not None:
        return _solve_backwards(model, policy, target, discount, horizon)
    if model.features is None:
        return _solve_tabular(model, policy, target, discount)
    return _solve_linear(model, policy, target, discount)


def _solution(
    model: Model,
    target: Array,
    coefficients: Array,
    next_values: Array,
    occupancy: Array,
    identified: Array,
    ends: Array | bool = True,
) -> Solution:
    return Solution(
        estimate=matmul(target, coefficients),
        coefficients=coefficients,
        next_values=next_values,
        occupancy=occupancy,
        identified=identified,
        ends=jnp.asarray(ends),
        usable=(identified | (model.ridge > 0)) & ends,
    )


def _all_followed(model: Model) -> Array:
    """With shared features, a pair whose next state is unknown spoils every transition."""
    return jnp.asarray(True) if model.support is None else ~model.support.unfollowed.any()


def _can_end(model: Model, policy: Any, policy_features: Matrix) -> Array:
    """Without endings, features that miss the constant could still give a finite undiscounted sum."""
    vanishes = (times(squared(policy_features), jnp.ones_like(model.reward_coefficients)) == 0).any()
    return vanishes if model.support is None else vanishes | (model.support.may_end & (policy != 0)).any()


def _solve_linear(model: Model, policy: Any, target: Array, discount: Array) -> Solution:
    policy_features = model.policy_features(policy)
    reward = model.reward_coefficients
    if model.support is not None and policy_features.shape[0] < len(reward):
        assert isinstance(policy_features, Array)
        step = discount * matmul(policy_features, model.dynamics)
        arrivals = discount * matmul(target, model.dynamics)
        values, visits, settled = neumann_series(step, matmul(policy_features, reward), arrivals)
        coefficients = reward + discount * model.expect(values)
        occupancy = target + matmul(visits, policy_features)
    else:
        scale = model.span.scale.ravel()
        step = discount * model.transition(policy_features) * scale[None, :] / scale[:, None]
        coefficients, occupancy, settled = neumann_series(step, reward / scale, target * scale)
        coefficients, occupancy = coefficients * scale, occupancy / scale
        values = times(policy_features, coefficients)
    identified = model.span.contains(occupancy) & ((discount == 0) | _all_followed(model))
    ends = settled & ((discount < 1) | _can_end(model, policy, policy_features))
    return _solution(model, target, coefficients, discount * values, occupancy, identified, ends)


def unknown_states(model: Model, policy: Array) -> Bool[Array, " S"]:
    """Say in which states of a tabular fit the logs do not determine what the policy's action does."""
    assert model.support is not None
    return ~model.span.contains_pieces(policy) | ((policy != 0) & model.support.unfollowed).any(axis=1)


def _leads_to(model: Model, target: Array, states: Array) -> Array:
    assert model.support is not None
    first_moves = moves(model.support, (target != 0).reshape(model.support.unfollowed.shape))
    return (first_moves[:, :-1].any(axis=0) & states).any()


def _starts_unfollowed(model: Model, target: Array) -> Array:
    assert model.support is not None
    return ((target != 0) & model.support.unfollowed.ravel()).any()


def _solve_tabular(model: Model, policy: Array, target: Array, discount: Array) -> Solution:
    assert model.support is not None and isinstance(model.dynamics, Array)
    logged = moves(model.support, policy != 0)
    edges, terminates = logged[:, :-1], logged[:, -1]
    unknown = unknown_states(model, policy)
    endless = ~leading_to(edges, terminates | unknown | (discount < 1))
    doubtful, unending = jax.vmap(leading_to, (None, 0))(edges, jnp.stack([unknown, endless]))

    cut = endless | (unknown & (model.ridge == 0))
    step = discount * einsum("sa,sat->st", policy, model.dynamics.reshape(*policy.shape, -1))
    step = jnp.where(cut[:, None], stand_in(model.support, ~(doubtful | unending))[None, :], step)
    acting = jnp.where(cut[:, None], 0, policy)
    reward = (acting * model.reward_coefficients.reshape(policy.shape)).sum(axis=1)
    values, visits, settled = neumann_series(step, reward, discount * matmul(target, model.dynamics))

    occupancy = target + (visits[:, None] * acting).ravel()
    future_known = ~(_leads_to(model, target, doubtful) | _starts_unfollowed(model, target))
    future_known &= is_leak(model, occupancy, visits, unknown)
    return _solution(
        model,
        target,
        model.reward_coefficients + discount * model.expect(values),
        discount * values,
        occupancy,
        model.span.contains(target) & ((discount == 0) | future_known),
        settled & ~_leads_to(model, target, unending) & is_leak(model, occupancy, visits, endless),
    )


def _solve_backwards(model: Model, policy: Any, target: Array, discount: Array, horizon: int) -> Solution:
    by_step, states = len(policy.shape) == 3, policy.shape[-2]
    tabular = model.features is None

    def state_values(policy: Any, coefficients: Array, doubtful: Array, is_last: Array) -> tuple[Array, ...]:
        if not tabular:
            return times(model.policy_features(policy), coefficients), doubtful, doubtful
        assert model.support is not None
        unknown = jnp.where(is_last, ~model.span.contains_pieces(policy), unknown_states(model, policy))
        doubtful = unknown | (moves(model.support, policy != 0)[:, :-1] & doubtful[None, :]).any(axis=1)
        values = (policy * coefficients.reshape(policy.shape)).sum(axis=1)
        typical = matmul(stand_in(model.support, ~doubtful), values)
        return jnp.where(unknown & (model.ridge == 0), typical, values), doubtful, unknown

    def estimate(rewards: Float[Array, "H d"], tolls: Float[Array, " S"]) -> tuple[Array, tuple[Array, ...]]:
        def back(carry: tuple[Array, ...], step: Array) -> tuple[tuple[Array, ...], None]:
            next_values, doubtful, ever_unknown = carry
            current = jax.tree.map(lambda steps: steps[step], policy) if by_step else policy
            coefficients = rewards[step] + model.expect(next_values)
            values, doubtful, unknown = state_values(current, coefficients, doubtful, step == horizon - 1)
            return (
                discount * (values + jnp.where(unknown, tolls, 0)),
                doubtful,
                ever_unknown | unknown,
            ), None

        nothing: tuple[Array, ...] = (jnp.zeros(states), jnp.zeros(states, bool), jnp.zeros(states, bool))
        after_first, _ = lax.scan(back, nothing, jnp.arange(1, horizon), reverse=True)
        coefficients = rewards[0] + model.expect(after_first[0])
        return matmul(target, coefficients), (coefficients, *after_first)

    # Each step's expected features are the derivative with respect to that step's copy of ŵ, and the visits
    # to unknown states are the derivative with respect to a toll on them.
    copies = jnp.tile(model.reward_coefficients, (horizon, 1))
    (occupancies, visits), results = jax.grad(estimate, (0, 1), has_aux=True)(copies, jnp.zeros(states))
    (coefficients, next_values, doubtful, unknown), occupancy = results, occupancies.sum(axis=0)
    if tabular:
        future_known = ~(_leads_to(model, target, doubtful) | _starts_unfollowed(model, target))
        future_known &= is_leak(model, occupancy, visits, unknown)
    else:
        future_known = jax.vmap(model.span.contains)(occupancies).all() & _all_followed(model)
    identified = model.span.contains(target) & ((discount == 0) | (horizon == 1) | future_known)
    return _solution(model, target, coefficients, next_values, occupancy, identified)
