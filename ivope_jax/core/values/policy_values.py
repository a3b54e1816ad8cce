"""Values of a policy in a fitted model. Whatever the logs do not determine is NaN."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial
from jax.typing import ArrayLike
from jaxtyping import Float

from ..model import Model
from ..numerics.arithmetic import as_float, nan_unless
from ..numerics.records import jit
from .bellman import solve
from .horizon import Horizon, policy_at


@jit("horizon")
def value(
    model: Model,
    policy: ArrayLike | Partial,
    *,
    discount: ArrayLike,
    start: ArrayLike,
    horizon: int | None = None,
) -> Array:
    """Return the policy's value, Σₛ start(s) V̂(s).

    It is NaN if it is not identified, or if the discount is 1 and the fitted process never ends.

    Args:
        model: The result of `fit`.
        policy: Probabilities of shape (S, A); with a horizon, also (horizon, S, A). They are not checked.
            For per-row logs see `summarize_rows` and `feature_function`.
        discount: γ, between 0 and 1.
        start: The distribution of the first state, of shape (S,).
        horizon: The number of rewards to count; by default all.
    """
    table = model.features.read_policy(policy, horizon)
    target = model.features.expected(policy_at(table, 0), start)
    return solve(model, table, target, as_float(discount), Horizon.exact(horizon)).value


def _masked(
    model: Model,
    policy: Any,
    discount: ArrayLike,
    horizon: int | None,
    read: Callable[[Array], Array],
) -> Array:
    """Apply the linear map `read` to θ̂, and give NaN for each entry that is not identified."""
    nothing, steps = jnp.zeros_like(model.reward_coefficients), Horizon.exact(horizon)
    entries = read(solve(model, policy, nothing, as_float(discount), steps).coefficients)
    transposed = jax.linear_transpose(read, nothing)

    def usable(index: Array) -> Array:
        (target,) = transposed(jnp.zeros(entries.size).at[index].set(1).reshape(entries.shape))
        return solve(*lax.stop_gradient((model, policy, target, as_float(discount))), steps).usable

    batch = max(2**22 // max(entries.size, len(nothing)), 1)
    return nan_unless(
        lax.map(usable, jnp.arange(entries.size), batch_size=batch).reshape(entries.shape), entries
    )


@jit("horizon")
def value_coefficients(
    model: Model, policy: ArrayLike | Partial, *, discount: ArrayLike, horizon: int | None = None
) -> Float[Array, " d"]:
    """Return θ̂ = (I − γÂ)⁻¹ŵ. The arguments are those of `value`."""
    return _masked(model, model.features.read_policy(policy, horizon), discount, horizon, lambda theta: theta)


@jit("horizon")
def action_values(
    model: Model, policy: ArrayLike, *, discount: ArrayLike, horizon: int | None = None
) -> Float[Array, "S A"]:
    """Return Q̂(s, a) = φ(s, a)ᵀθ̂. The arguments are those of `value`."""
    table = model.features.read_policy(policy, horizon)
    return _masked(model, table, discount, horizon, model.features.action_values)


@jit("horizon")
def state_values(
    model: Model, policy: ArrayLike, *, discount: ArrayLike, horizon: int | None = None
) -> Float[Array, " S"]:
    """Return V̂(s) = Σₐ π(a|s) Q̂(s, a). The arguments are those of `value`."""
    table = model.features.read_policy(policy, horizon)
    first = policy_at(table, 0)
    return _masked(
        model,
        table,
        discount,
        horizon,
        lambda theta: (first * model.features.action_values(theta)).sum(axis=1),
    )
