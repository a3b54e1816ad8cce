"""The paper's estimator: regress the reward and the next state on φ̂ρ(z)."""

from dataclasses import replace

from jax import Array
from jaxtyping import Float

from .. import equations
from ..features.contract import Features
from ..instruments.contract import Gram
from ..model import Model, Support
from ..numerics.backend import lax, xp
from ..numerics.linalg import Span
from ..numerics.records import record
from ..summaries.summary import Summary
from ..values.identification import support_of
from .contract import Method, register


@record
class Factors:
    """All that the fit inverts or judges. The rest of it is sums and products."""

    gram: Gram | None = None
    span: Span
    damping: Float[Array, "B k k"] | None
    inverse: Float[Array, "B k k"]
    regularised: Array
    support: Support

    @staticmethod
    def of(summary: Summary, features: Features, ridge: Array, stage: equations.FirstStage) -> "Factors":
        sigma = equations.feature_moment(stage)
        sizes = features.mean_squares(summary).reshape(sigma.shape[:2])
        span = Span.of(sigma, sizes, lenient=features.tabular or features.inexact)
        damping = _damping(sigma, span, features.penalty(summary))
        return Factors(
            span=span,
            damping=damping,
            inverse=span.invert(sigma if damping is None else sigma + damping, ridge),
            regularised=span.filled_by(ridge),
            support=support_of(summary, features),
        )

    def model(self, summary: Summary, features: Features, ridge: Array, stage: equations.FirstStage) -> Model:
        reward, dynamics = equations.coefficients(summary, stage, self.inverse, ridge, self.damping)
        return Model(
            features=features,
            reward_coefficients=reward,
            dynamics=dynamics,
            inverse=self.inverse,
            span=self.span,
            ridge=ridge,
            regularised=self.regularised,
            support=self.support,
        )


class TwoStage(Method):
    def fit(self, summary: Summary, features: Features, ridge: Array) -> Model:
        stage = equations.conditional_features(summary, features)
        return Factors.of(summary, features, ridge, stage).model(summary, features, ridge, stage)

    def factor(self, summary: Summary, features: Features, ridge: Array, found: object = None) -> Factors:
        if isinstance(found, Factors):
            return found
        summary = summary.with_gram()
        factors = Factors.of(summary, features, ridge, equations.conditional_features(summary, features))
        return replace(factors, gram=summary.instrument.gram(summary.group_count))

    def fit_from(self, factors: object, summary: Summary, features: Features, ridge: Array) -> Model:
        assert isinstance(factors, Factors)
        summary = replace(summary, instrument=summary.instrument.with_gram(factors.gram))
        return factors.model(summary, features, ridge, equations.conditional_features(summary, features))


def _damping(sigma: Array, span: Span, penalty: Array | None) -> Array | None:
    """Return P(Σ̂ + 2P)⁻¹P, the ridge of twice iterated Tikhonov. It fades fast where Σ̂ is larger than P."""
    if penalty is None:
        return None
    sigma, penalty = lax.stop_gradient((sigma, penalty))
    return xp.outer(penalty, penalty)[None] * span.invert(sigma + 2 * xp.diag(penalty)[None])


TWO_STAGE = register(TwoStage("two_stage", follows_theorem=True))


def plain_fit(summary: Summary, features: Features) -> Model:
    """Return the two-stage fit with no ridge, by which instruments are judged whatever the method."""
    return TWO_STAGE.fit(summary, features, xp.zeros(()))
