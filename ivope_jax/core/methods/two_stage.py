"""The paper's estimator: regress the reward and the next state on φ̂ρ(z)."""

import jax.numpy as jnp
from jax import Array, lax

from .. import equations
from ..features.contract import Features
from ..model import Model
from ..numerics.linalg import Span
from ..summaries.summary import Summary
from .contract import Method, register


class TwoStage(Method):
    def fit(self, summary: Summary, features: Features, ridge: Array) -> Model:
        stage = equations.conditional_features(summary, features)
        sigma = equations.feature_moment(stage)
        sizes = features.mean_squares(summary).reshape(sigma.shape[:2])
        span = Span.of(sigma, sizes, lenient=features.tabular or features.inexact)
        damping = _damping(sigma, span, features.penalty(summary))
        inverse = span.invert(sigma if damping is None else sigma + damping, ridge)
        reward_coefficients, dynamics = equations.coefficients(summary, stage, inverse, ridge, damping)
        return Model(
            features=features,
            reward_coefficients=reward_coefficients,
            dynamics=dynamics,
            inverse=inverse,
            span=span,
            ridge=ridge,
            support=features.support(summary),
        )


def _damping(sigma: Array, span: Span, penalty: Array | None) -> Array | None:
    """Return P(Σ̂ + 2P)⁻¹P, the ridge of twice iterated Tikhonov. It fades fast where Σ̂ is larger than P."""
    if penalty is None:
        return None
    sigma, penalty = lax.stop_gradient((sigma, penalty))
    return jnp.outer(penalty, penalty)[None] * span.invert(sigma + 2 * jnp.diag(penalty)[None])


TWO_STAGE = register(TwoStage("two_stage", follows_theorem=True))


def plain_fit(summary: Summary, features: Features) -> Model:
    """Return the two-stage fit with no ridge, by which instruments are judged whatever the method."""
    return TWO_STAGE.fit(summary, features, jnp.zeros(()))
