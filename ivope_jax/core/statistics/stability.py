"""Whether the fitted process is stable under a policy.

ν̂ is signed, so under some policies I − γÂ is nearly singular, and the value can be anything.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from .. import equations
from ..model import Model
from ..numerics import lapack
from ..numerics.arithmetic import divide, matmul, safe_sqrt
from ..values.bellman import solve
from ..values.horizon import Horizon

# All eigenvalues of larger matrices take seconds, so their spectral radius comes from powers.
LARGEST_SPECTRUM = 256
POWERS = 200
SQUARINGS = 20


def _transitions(model: Any, policy: Any, discount: Array) -> Array:
    """Return the smaller of Φπν̂ and Â, which share their non-zero eigenvalues, as `solve` sees it."""
    if model.features.solved_by_state:
        acting = model.support.valueless(model, policy, discount).acting(policy)
        return model.features.state_transitions(acting, model.dynamics.matrix)
    return equations.transition_matrix(model.dynamics, model.features, policy)


def spectral_radius(model: Model, policy: Any, discount: Array) -> Array:
    """Return that of γÂ. A true MDP's is at most γ, and from 1 on the sum of discounted rewards diverges."""
    step = discount * _transitions(model.given(policy, discount, None), policy, discount)
    if not model.features.solved_by_state:
        step *= model.span.scale / model.span.scale.T
    if len(step) <= LARGEST_SPECTRUM:
        return jnp.abs(lapack.eigvals(step)).max()

    def power(vector: Array, _: None) -> tuple[Array, Array]:
        image = matmul(step, vector)
        length = jnp.linalg.norm(image)
        return divide(image, length), jnp.log(length)

    growth = lax.scan(power, 1 + jnp.sin(jnp.arange(len(step))), length=2 * POWERS)[1]
    return jnp.exp(growth[POWERS:].mean())


def amplification(model: Model, policy: Any, discount: Array, horizon: Horizon | None) -> Array:
    """Return (1 − γ)‖(I − γΦπν̂)⁻¹‖∞: how many times more than a true MDP the fit can magnify errors.

    Where episodes end, 1 / (1 − γ) gives way to their longest expected length. With more states than
    features, the spectral radius of Â takes the place of the norm. A horizon H counts as a further
    discount of 1 − 1 / H, and of a policy that changes by step the worst step counts.
    """
    model = model.given(policy, discount, horizon)
    if model.dynamics is None:
        return jnp.ones(())
    discount = discount * (1 - 1 / horizon.steps if horizon else 1)
    measure = _by_norm if model.features.solved_by_state else _by_spectrum
    if len(policy.shape) == 3:
        return lax.map(lambda step: measure(model, step, discount), policy).max()
    return measure(model, policy, discount)


def weight_length(
    model: Model, policy: Any, target: Array, discount: Array, horizon: Horizon | None
) -> Array:
    """Return the root mean square of the weights that one value puts on the rows' errors."""
    occupancy = solve(model, policy, target, discount, horizon).occupancy
    return safe_sqrt(matmul(occupancy, model.precondition(occupancy)))


def amplification_limit(first: ArrayLike, discount: ArrayLike) -> Array:
    """Return what a search must stay below, given the amplification of its first policy."""
    return jnp.where(jnp.less(first, 2) & jnp.less(discount, 1), 2, 2 * jnp.maximum(first, 1))


def _by_norm(model: Model, policy: Float[Array, "S A"], discount: Array) -> Array:
    chain, ones = _transitions(model, policy, discount), jnp.ones(len(policy))
    goes_on = model.features.action_values(model.dynamics.expect(ones))
    # Compare with a true MDP close by: negative probabilities are clipped to zero, and the rest rescaled.
    ending = (policy * jnp.minimum(jnp.abs(1 - goes_on), 1)).sum(axis=1, keepdims=True)
    positive = jnp.maximum(chain, 0)
    proper = (1 - ending) * divide(positive, positive.sum(axis=1, keepdims=True))
    identity = jnp.eye(len(chain))
    longest = lapack.solve(identity - discount * proper, ones[:, None]).max()
    return jnp.abs(lapack.inv(identity - discount * chain)).sum(axis=1).max() / longest


def _by_spectrum(model: Model, policy: Any, discount: Array) -> Array:
    """At discount one this is the time that the slowest mode takes to die out."""

    def square(power: Array, _: None) -> tuple[Array, Array]:
        size = jnp.abs(power).max()
        unit = divide(power, size)
        return matmul(unit, unit), size

    # Gelfand's limit of ‖Aᵏ‖^(1/k), which unlike `eigvals` can run inside a search on every device.
    sizes = lax.scan(square, _transitions(model, policy, discount), length=SQUARINGS)[1]
    gap = 1 - discount * jnp.prod(sizes ** (0.5 ** jnp.arange(SQUARINGS)))
    return jnp.where(gap > 0, jnp.where(discount < 1, 1 - discount, 1) / gap, jnp.inf)
