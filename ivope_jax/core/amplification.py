"""How much more the fitted process magnifies errors under a policy than a true MDP could.

ν̂ is signed, so a search can find policies under which I − γÂ is nearly singular and the value is anything.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from .bellman import unknown_states
from .model import Model
from .numerics import divide, einsum, matmul
from .reach import leading_to, moves
from .records import jit

SQUARINGS = 20


@jit("horizon")
def amplification(model: Model, policy: Any, discount: Array, horizon: int | None) -> Array:
    """Return (1 − γ)‖(I − γΦπν̂)⁻¹‖∞, which is 1 for a true MDP, or its analogue.

    Where episodes end, 1 / (1 − γ) gives way to their longest expected length. With more states than
    features, the spectral radius of Â takes the place of the norm. A horizon H counts as a further
    discount of 1 − 1 / H, and of a policy that changes by step the worst step counts.
    """
    model = model.given(policy, discount, horizon)
    if model.dynamics is None:
        return jnp.ones(())
    discount = discount * (1 - 1 / horizon if horizon else 1)
    few_states = model.support is not None and policy.shape[-2] <= len(model.reward_coefficients)
    measure = _by_norm if few_states else _by_spectrum
    if len(policy.shape) == 3:
        return lax.map(lambda step: measure(model, step, discount), policy).max()
    return measure(model, policy, discount)


def amplification_limit(first: ArrayLike, discount: ArrayLike) -> Array:
    """Return what a search must stay below, given the amplification of its first policy."""
    return jnp.where(jnp.less(first, 2) & jnp.less(discount, 1), 2, 2 * jnp.maximum(first, 1))


def _by_norm(model: Model, policy: Float[Array, "S A"], discount: Array) -> Array:
    assert model.support is not None and isinstance(model.dynamics, Array)
    goes_on = model.dynamics.sum(axis=1)
    if model.features is None:
        chain = einsum("sa,sat->st", policy, model.dynamics.reshape(*policy.shape, -1))
        goes_on = goes_on.reshape(policy.shape)
        # As in the Bellman equation, nothing follows from a state that has no value.
        logged, unknown = moves(model.support, policy != 0), unknown_states(model, policy)
        valued = leading_to(logged[:, :-1], logged[:, -1] | unknown | (discount < 1)) & ~unknown
        chain = jnp.where(valued[:, None], chain, 0)
    else:
        chain = matmul(model.policy_features(policy), model.dynamics)
        goes_on = matmul(model.features, goes_on)
    # The yardstick is a true MDP close by, in which no negative chance of ending cancels a positive one.
    ending = (policy * jnp.minimum(jnp.abs(1 - goes_on), 1)).sum(axis=1, keepdims=True)
    positive = jnp.maximum(chain, 0)
    proper = (1 - ending) * divide(positive, positive.sum(axis=1, keepdims=True))
    identity = jnp.eye(len(chain))
    longest = jnp.linalg.solve(identity - discount * proper, jnp.ones(len(chain))).max()
    return jnp.abs(jnp.linalg.inv(identity - discount * chain)).sum(axis=1).max() / longest


def _by_spectrum(model: Model, policy: Any, discount: Array) -> Array:
    """At discount one this is the time that the slowest mode takes to die out."""
    gap = 1 - discount * _spectral_radius(model.transition(model.policy_features(policy)))
    return jnp.where(gap > 0, jnp.where(discount < 1, 1 - discount, 1) / gap, jnp.inf)


def _spectral_radius(matrix: Float[Array, "d d"]) -> Array:
    """Take Gelfand's limit of ‖Aᵏ‖^(1/k) by squaring, which unlike `eig` runs on every device."""

    def square(power: Array, _: None) -> tuple[Array, Array]:
        size = jnp.abs(power).max()
        unit = divide(power, size)
        return matmul(unit, unit), size

    sizes = lax.scan(square, matrix, length=SQUARINGS)[1]
    return jnp.prod(sizes ** (0.5 ** jnp.arange(SQUARINGS)))
