"""The paper's estimator: regress the reward and the next state on φ̂ρ(z)."""

import jax.numpy as jnp
from jax import Array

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
        span = Span.of(
            sigma, features.mean_squares(summary).reshape(sigma.shape[:2]), indicators=features.tabular
        )
        inverse = span.invert(sigma, ridge)
        reward_coefficients, dynamics = equations.coefficients(summary, stage, inverse, ridge)
        return Model(
            features=features,
            reward_coefficients=reward_coefficients,
            dynamics=dynamics,
            inverse=inverse,
            span=span,
            ridge=ridge,
            support=features.support(summary),
        )


TWO_STAGE = register(TwoStage("two_stage", follows_theorem=True))


def plain_fit(summary: Summary, features: Features) -> Model:
    """Return the two-stage fit with no ridge, by which instruments are judged whatever the method."""
    return TWO_STAGE.fit(summary, features, jnp.zeros(()))
