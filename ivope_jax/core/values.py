"""Values of a policy in a fitted model. Whatever the logs do not determine is NaN."""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from .bellman import solve
from .estimators import as_matrix
from .model import Model
from .numerics import as_float, nan_unless
from .records import jit
from .summary import action_table


def checked_policy(model: Model, policy: Any, horizon: int | None) -> Any:
    """Return the policy in the caller's float mode, after checking its shape."""
    policy = as_matrix(policy)
    one_step = model.features.shape if model.support is None else model.support.unfollowed.shape
    if horizon is not None:
        chex.assert_scalar_positive(horizon)
    chex.assert_equal(policy.shape, (horizon, *one_step) if len(policy.shape) == 3 else one_step)
    return policy


def first_step(policy: Any) -> Any:
    """Return what a policy, which may change by step, does first."""
    return jax.tree.map(lambda steps: steps[0], policy) if len(policy.shape) == 3 else policy


def start_target(model: Model, policy: Any, start: ArrayLike) -> Float[Array, " d"]:
    """Return the c for which cᵀθ is the policy's value from the start."""
    start = as_float(start)
    chex.assert_shape(start, (policy.shape[-1 if model.support is None else -2],))
    return model.expected_features(first_step(policy), start)


@jit("horizon")
def value(
    model: Model, policy: ArrayLike, *, discount: ArrayLike, start: ArrayLike, horizon: int | None = None
) -> Array:
    """Return the policy's value, Σₛ start(s) V̂(s).

    It is NaN if it is not identified, or if the discount is 1 and the fitted process never ends.

    Args:
        model: The result of `fit`.
        policy: Probabilities of shape (S, A); with a horizon, also (horizon, S, A). They are not checked.
        discount: γ, between 0 and 1.
        start: The distribution of the first state, of shape (S,).
        horizon: The number of rewards to count; by default all.
    """
    table = checked_policy(model, policy, horizon)
    return solve(model, table, start_target(model, table, start), as_float(discount), horizon).value


def _masked(
    model: Model,
    policy: Any,
    discount: ArrayLike,
    horizon: int | None,
    read: Callable[[Array], Array],
) -> Array:
    """Apply the linear map `read` to θ̂, and give NaN for each entry that is not identified."""
    nothing = jnp.zeros_like(model.reward_coefficients)
    entries = read(solve(model, policy, nothing, as_float(discount), horizon).coefficients)
    transposed = jax.linear_transpose(read, nothing)

    def usable(index: Array) -> Array:
        (target,) = transposed(jnp.zeros(entries.size).at[index].set(1).reshape(entries.shape))
        return solve(*lax.stop_gradient((model, policy, target, as_float(discount))), horizon).usable

    batch = max(2**22 // max(entries.size, len(nothing)), 1)
    return nan_unless(
        lax.map(usable, jnp.arange(entries.size), batch_size=batch).reshape(entries.shape), entries
    )


def _action_table(model: Model, coefficients: Array) -> Array:
    if model.support is None:
        raise AssertionError("A per-row model has no table of states. Use value_coefficients instead.")
    return action_table(model.features, coefficients, model.support.unfollowed.shape[1])


@jit("horizon")
def value_coefficients(
    model: Model, policy: ArrayLike, *, discount: ArrayLike, horizon: int | None = None
) -> Float[Array, " d"]:
    """Return θ̂ = (I − γÂ)⁻¹ŵ. The arguments are those of `value`."""
    return _masked(model, checked_policy(model, policy, horizon), discount, horizon, lambda theta: theta)


@jit("horizon")
def action_values(
    model: Model, policy: ArrayLike, *, discount: ArrayLike, horizon: int | None = None
) -> Float[Array, "S A"]:
    """Return Q̂(s, a) = φ(s, a)ᵀθ̂. The arguments are those of `value`."""
    table = checked_policy(model, policy, horizon)
    return _masked(model, table, discount, horizon, lambda theta: _action_table(model, theta))


@jit("horizon")
def state_values(
    model: Model, policy: ArrayLike, *, discount: ArrayLike, horizon: int | None = None
) -> Float[Array, " S"]:
    """Return V̂(s) = Σₐ π(a|s) Q̂(s, a). The arguments are those of `value`."""
    table = checked_policy(model, policy, horizon)
    first = first_step(table)
    return _masked(
        model, table, discount, horizon, lambda theta: (first * _action_table(model, theta)).sum(axis=1)
    )
