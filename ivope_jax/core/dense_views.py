"""The quantities of `equations.py` as the dense arrays that the paper prints."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from . import equations
from .features.contract import Features
from .features.reading import read_features
from .features.table import FeatureTable
from .model import Model
from .numerics.arithmetic import as_float, block_diagonal, nan_unless
from .numerics.records import jit
from .numerics.shapes import require_shape
from .summaries.dynamics import Dynamics
from .summaries.summary import Summary


@jit()
def rho(summary: Summary) -> Float[Array, "Z S A"]:
    """Return ρ̂(s, a | z), equation 20. If crossed, level z is state × num_instruments + instrument."""
    if not summary.discrete:
        raise AssertionError("A per-row summary has no table of states and actions.")
    one_hot = read_features(summary, None)
    shares = block_diagonal(equations.conditional_features(summary, one_hot).explained)
    return shares.reshape(-1, *one_hot.policy_shape)


@jit()
def conditional_features(rho: ArrayLike, features: ArrayLike) -> Float[Array, "Z d"]:
    """Return φ̂ρ(z) = Σ ρ̂(s, a | z) φ(s, a), equation 21, for `rho` (Z, S, A) and `features` (S, A, d)."""
    shares, table = as_float(rho), as_float(features)
    require_shape("rho", shares, "Z", "S", "A")
    require_shape("features", table, *shares.shape[1:], "d")
    return FeatureTable(table=table).weighted_by(shares.reshape(len(shares), -1))


@jit()
def feature_moment(summary: Summary, features: ArrayLike | Features | None = None) -> Float[Array, "d d"]:
    """Return Σ̂, the mean of φ̂ρ(z) φ̂ρ(z)ᵀ, equation 23."""
    stage = equations.conditional_features(summary, read_features(summary, features))
    return block_diagonal(equations.feature_moment(stage))


@jit()
def reward_moment(summary: Summary, features: ArrayLike | Features | None = None) -> Float[Array, " d"]:
    """Return τ̂, the mean of φ̂ρ(z) r, equation 23."""
    stage = equations.conditional_features(summary, read_features(summary, features))
    return equations.reward_moment(summary, stage.explained)


@jit()
def transition_moment(
    summary: Summary, features: ArrayLike | Features | None, policy: ArrayLike
) -> Float[Array, "d d"]:
    """Return B̂, the mean of φ̂ρ(z) φπ(s')ᵀ, equation 23."""
    phi = read_features(summary, features)
    moment = equations.transition_moment(summary, equations.conditional_features(summary, phi).explained)
    return _under(moment, phi, policy)


@jit()
def reward_coefficients(model: Model) -> Float[Array, " d"]:
    """Return ŵ = Σ̂⁻¹τ̂, equation 22, with NaN for each entry that is not identified."""
    return nan_unless(_identified_coefficients(model), model.reward_coefficients)


@jit()
def transition_matrix(model: Model, policy: ArrayLike) -> Float[Array, "d d"]:
    """Return Â = Σ̂⁻¹B̂, equation 22, with NaN for each row that is not identified."""
    return nan_unless(
        _identified_coefficients(model)[:, None], _under(model.dynamics, model.features, policy)
    )


def _under(dynamics: Dynamics | None, features: Features, policy: Any) -> Array:
    if dynamics is None:
        raise AssertionError("The logs have no next states.")
    return equations.transition_matrix(dynamics, features, features.read_policy(policy, None))


def _identified_coefficients(model: Model) -> Array:
    units = jnp.broadcast_to(
        jnp.eye(model.inverse.shape[1])[:, None], (model.inverse.shape[1], *model.span.scale.shape)
    )
    return jax.vmap(model.span.contains_pieces)(units).T.ravel() | model.regularised
