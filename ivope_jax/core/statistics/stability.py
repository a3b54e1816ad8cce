"""Whether the fitted process is stable under a policy.

ν̂ is signed, so under some policies I − γÂ is nearly singular, and the value can be anything.
"""

from typing import Any

from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from .. import equations
from ..model import Model
from ..numerics import lapack
from ..numerics.arithmetic import divide, matmul, safe_sqrt
from ..numerics.backend import lax, xp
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
    step = discount * _transitions(model, policy, discount)
    if not model.features.solved_by_state:
        step = step * model.span.scale / model.span.scale.T
    if len(step) <= LARGEST_SPECTRUM:
        return xp.abs(lapack.eigvals(step)).max()

    def power(vector: Array, _: None) -> tuple[Array, Array]:
        image = matmul(step, vector)
        length = xp.linalg.norm(image)
        return divide(image, length), xp.log(length)

    growth = lax.scan(power, 1 + xp.sin(xp.arange(len(step))), length=2 * POWERS)[1]
    return xp.exp(growth[POWERS:].mean())


def amplification(model: Model, policy: Any, discount: Array, horizon: Horizon | None) -> Array:
    """Return (1 − γ)‖(I − γΦπν̂)⁻¹‖∞: how many times more than a true MDP the fit can magnify errors.

    Where episodes end, 1 / (1 − γ) gives way to their longest expected length. With more states than
    features, the spectral radius of Â takes the place of the norm. A horizon H counts as a further
    discount of 1 − 1 / H, and of a policy that changes by step the worst step counts.
    """
    if model.dynamics is None:
        return xp.ones(())
    discount = discount * (1 - 1 / horizon.steps if horizon else 1)
    measure = _by_norm if model.features.solved_by_state else _by_spectrum
    if len(policy.shape) == 3:
        return lax.map(lambda step: measure(model, step, discount), policy).max()
    return measure(model, policy, discount)


def weight_length(
    model: Model, policy: Any, target: Array, discount: Array, horizon: Horizon | None
) -> Array:
    """Return the root mean square of the weights that one value puts on the rows' errors."""
    occupancy = solve(model.without_policy(), policy, target, discount, horizon).occupancy
    return safe_sqrt(matmul(occupancy, model.precondition(occupancy)))


def amplification_limit(first: ArrayLike, discount: ArrayLike) -> Array:
    """Return what a search must stay below, given the amplification of its first policy."""
    return xp.where(xp.less(first, 2) & xp.less(discount, 1), 2, 2 * xp.maximum(first, 1))


def _by_norm(model: Model, policy: Float[Array, "S A"], discount: Array) -> Array:
    chain, ones = _transitions(model, policy, discount), xp.ones(len(policy))
    goes_on = model.features.action_values(model.dynamics.expect(ones))
    # Compare with a true MDP close by: negative probabilities are clipped to zero, and the rest rescaled.
    ending = (policy * xp.minimum(xp.abs(1 - goes_on), 1)).sum(axis=1, keepdims=True)
    positive = xp.maximum(chain, 0)
    proper = (1 - ending) * divide(positive, positive.sum(axis=1, keepdims=True))
    identity = xp.eye(len(chain))
    longest = lapack.solve(identity - discount * proper, ones[:, None]).max()
    return xp.abs(lapack.inv(identity - discount * chain)).sum(axis=1).max() / longest


def _by_spectrum(model: Model, policy: Any, discount: Array) -> Array:
    """At discount one this is the time that the slowest mode takes to die out."""

    def square(power: Array, _: None) -> tuple[Array, Array]:
        size = xp.abs(power).max()
        unit = divide(power, size)
        return matmul(unit, unit), size

    # Gelfand's limit of ‖Aᵏ‖^(1/k), which unlike `eigvals` can run inside a search on every device.
    sizes = lax.scan(square, _transitions(model, policy, discount), length=SQUARINGS)[1]
    gap = 1 - discount * xp.prod(sizes ** (0.5 ** xp.arange(SQUARINGS)))
    return xp.where(gap > 0, xp.where(discount < 1, 1 - discount, 1) / gap, xp.inf)
