"""How a policy moves in the fitted model, whose transitions are signed, and Theorem 4.1's ingredients."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from . import two_stage
from .assessment import identified_pairs
from .bellman import solve, unknown_states
from .model import Model
from .numerics import divide, einsum, matmul
from .reach import leading_to, moves
from .records import jit, record
from .summary import Summary
from .values import start_target

# All eigenvalues of larger matrices take seconds, so their spectral radius comes from powers.
LARGEST_SPECTRUM = 256
POWERS = 200


def _transition(model: Model, policy: Any, discount: Array) -> Array:
    """Return the smallest matrix with the non-zero eigenvalues of Â."""
    if model.features is None:
        assert model.support is not None and isinstance(model.dynamics, Array)
        logged, unknown = moves(model.support, policy != 0), unknown_states(model, policy)
        ends = leading_to(logged[:, :-1], logged[:, -1] | unknown | (discount < 1))
        # As in the Bellman equation, states that have no value are left out.
        acting = jnp.where((ends & ~(unknown & (model.ridge == 0)))[:, None], policy, 0)
        return einsum("sa,sat->st", acting, model.dynamics.reshape(*policy.shape, -1))
    features, scale = model.policy_features(policy), model.span.scale.ravel()
    if model.support is not None and features.shape[0] < len(scale):
        return matmul(features, model.dynamics)
    return model.transition(features) * scale[None, :] / scale[:, None]


@jit()
def spectral_radius(model: Model, policy: Any, discount: Array) -> Array:
    """Return that of γÂ. A true MDP's is at most γ, and from 1 on the sum of discounted rewards diverges."""
    step = discount * _transition(model.given(policy, discount, None), policy, discount)
    if len(step) <= LARGEST_SPECTRUM:
        return jnp.abs(jnp.linalg.eigvals(step)).max()

    def power(vector: Array, _: None) -> tuple[Array, Array]:
        image = matmul(step, vector)
        length = jnp.linalg.norm(image)
        return divide(image, length), jnp.log(length)

    growth = lax.scan(power, 1 + jnp.sin(jnp.arange(len(step))), length=2 * POWERS)[1]
    return jnp.exp(growth[POWERS:].mean())


@jit("horizon")
def visits(
    model: Model, policy: Array, start: Float[Array, " S"], discount: Array, horizon: int | None
) -> Float[Array, "S A"]:
    """Return the expected discounted visits to each (s, a) of a finite model. Some may be negative."""
    if model.features is None or horizon is None:
        occupancy = solve(model, policy, start_target(model, policy, start), discount, horizon).occupancy
        if model.features is None:
            return occupancy.reshape(policy.shape[-2:])
    dynamics = model.given(policy, discount, horizon).dynamics

    def arrivals(expected_features: Array) -> Array:
        return 0 * start if dynamics is None else discount * matmul(expected_features, dynamics)

    if horizon is None:
        return (start + arrivals(occupancy))[:, None] * policy

    def forward(step: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        present, total = carry
        current = policy[step] if policy.ndim == 3 else policy
        return arrivals(model.expected_features(current, present)), total + present[:, None] * current

    return lax.fori_loop(0, horizon, forward, (start, jnp.zeros(policy.shape[-2:])))[1]


@record
class Design:
    """The ingredients of Theorem 4.1 that no policy enters into. A singular Σ̂ is taken on its range.

    Attributes:
        sigma_min: The least eigenvalue of Σ̂.
        rank: Its rank, which takes the place of d.
        norms: ‖φ(s, a)‖² under Σ̂⁻¹; infinite for pairs that are not identified. None for per-row data.
    """

    sigma_min: Array
    rank: Array
    norms: Float[Array, "S A"] | None


@jit()
def design(summary: Summary, features: Any) -> Design:
    model = two_stage.fit(summary, features, jnp.zeros(()))
    eigenvalues = jnp.linalg.eigvalsh(einsum("blj,blk->bjk", *two_stage.stage_one(summary, features)))
    nullity = jnp.round(jnp.trace(model.span.null, axis1=1, axis2=2))
    in_range = jnp.arange(eigenvalues.shape[1])[None, :] >= nullity[:, None]
    norms = None
    if model.support is not None:
        if features is None:
            norms = jax.vmap(jnp.diagonal)(model.inverse).reshape(model.support.unfollowed.shape)
        else:
            norms = (matmul(features, model.inverse) * features).sum(axis=-1)
        norms = jnp.where(identified_pairs(model), norms, jnp.inf)
    sigma_min = jnp.maximum(jnp.where(in_range, eigenvalues, jnp.inf).min(), 0)
    return Design(sigma_min=sigma_min, rank=model.span.rank, norms=norms)


@jit()
def coverage(visits: Float[Array, "S A"], norms: Float[Array, "S A"]) -> Array:
    """Return the mean of `Design.norms` over the visits, leaving out the negative ones."""
    positive = jnp.where(visits > 1e-12 * jnp.abs(visits).sum(), visits, 0)
    return jnp.where(positive > 0, positive * norms, 0).sum() / positive.sum()
