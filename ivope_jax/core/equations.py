"""The paper's intermediate quantities as dense arrays, for reading along. Estimation never forms them all."""

from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from .estimators import as_matrix, fit
from .finite import FiniteSummary
from .model import Model
from .numerics import as_float, einsum, nan_unless
from .records import jit
from .summary import Summary
from .two_stage import stage_one
from .values import checked_policy


@jit()
def rho(summary: Summary) -> Float[Array, "Z S A"]:
    """Return ρ̂(s, a | z), equation 20. If crossed, level z is state × num_instruments + instrument."""
    if not isinstance(summary, FiniteSummary):
        raise AssertionError("A per-row summary has no table of states and actions.")
    shares = summary.regress(summary.by_level_and_pair(summary.group_count), summary.group_count)
    if summary.crossed:
        own_state = jnp.repeat(jnp.eye(summary.num_states), summary.num_instruments, axis=0)
        return own_state[:, :, None] * shares[:, None, :]
    return shares.reshape(-1, summary.num_states, summary.num_actions)


@jit()
def conditional_features(rho: ArrayLike, features: ArrayLike) -> Float[Array, "Z d"]:
    """Return φ̂ρ(z) = Σ ρ̂(s, a | z) φ(s, a), equation 21, for `rho` (Z, S, A) and `features` (S, A, d)."""
    chex.assert_rank([rho, features], 3)
    return einsum("zsa,sad->zd", as_float(rho), as_float(features))


def _stage_one(summary: Summary, features: ArrayLike | None) -> tuple[Array, Array]:
    summary.check(as_matrix(features))
    return stage_one(summary, as_matrix(features))


@jit()
def feature_moment(summary: Summary, features: ArrayLike | None = None) -> Float[Array, "d d"]:
    """Return Σ̂, the mean of φ̂ρ(z) φ̂ρ(z)ᵀ, equation 23."""
    explained, weighted = _stage_one(summary, features)
    blocks, _, size = explained.shape
    return einsum("blj,blk,bc->bjck", explained, weighted, jnp.eye(blocks)).reshape(blocks * size, -1)


@jit()
def reward_moment(summary: Summary, features: ArrayLike | None = None) -> Float[Array, " d"]:
    """Return τ̂, the mean of φ̂ρ(z) r, equation 23."""
    explained, _ = _stage_one(summary, features)
    reward_sums = summary.by_level(summary.by_group(summary.total)).reshape(explained.shape[:2])
    return einsum("blk,bl->bk", explained, reward_sums).ravel() / summary.num_rows


@jit()
def transition_moment(summary: Summary, features: ArrayLike | None, policy: ArrayLike) -> Float[Array, "d d"]:
    """Return B̂, the mean of φ̂ρ(z) φπ(s')ᵀ, equation 23."""
    explained, _ = _stage_one(summary, features)
    unsolved = replace(fit(summary, features), dynamics=summary.dynamics(explained / summary.num_rows))
    return _transition(unsolved, policy)


def _transition(model: Model, policy: ArrayLike) -> Array:
    if model.dynamics is None:
        raise AssertionError("The logs have no next states.")
    return model.transition(model.policy_features(checked_policy(model, policy, None)))


def _identified_coefficients(model: Model) -> Array:
    units = jnp.broadcast_to(
        jnp.eye(model.inverse.shape[1])[:, None], (model.inverse.shape[1], *model.span.scale.shape)
    )
    return jax.vmap(model.span.contains_pieces)(units).T.ravel() | (model.ridge > 0)


@jit()
def reward_coefficients(model: Model) -> Float[Array, " d"]:
    """Return ŵ = Σ̂⁻¹τ̂, equation 22, with NaN for each entry that is not identified."""
    return nan_unless(_identified_coefficients(model), model.reward_coefficients)


@jit()
def transition_matrix(model: Model, policy: ArrayLike) -> Float[Array, "d d"]:
    """Return Â = Σ̂⁻¹B̂, equation 22, with NaN for each row that is not identified."""
    return nan_unless(_identified_coefficients(model)[:, None], _transition(model, policy))
