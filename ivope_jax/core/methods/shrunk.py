"""The shrunk jackknife: two-stage, less as much of each row's part in its own first stage as is safe.

Let P project on the instrument and Y = [r, onehot(s')]. Tildes mark what the exogenous features leave, and D
holds the blocks of P̃ that pair a row with its own cluster. Then

    A = ΦᵀPΦ    a = ΦᵀPY    B = Φ̃ᵀDΦ̃    b = Φ̃ᵀDỸ        VᵀAV = I    VᵀBV = diag(1/F)
    [ŵ, ν̂] = V diag(F/h) (Vᵀa − κ Vᵀb)                    h = F − κ

κ is near one in a strong direction, as in a jackknife. In a weak one it falls so that h stays above zero, as
in Fuller's estimator. With no spare levels it is zero. Derivatives hold V, κ and b fixed. They are stretched
in the weak directions, so that standard errors are wide where the instrument says little.
"""

from dataclasses import dataclass, replace
from typing import cast

from jax import Array
from jaxtyping import Float

from .. import equations
from ..features.contract import Features
from ..model import Model
from ..numerics import lapack
from ..numerics.arithmetic import divide, matmul, tolerance
from ..numerics.backend import lax, xp
from ..numerics.records import record
from ..statistics.f_statistics import CanonicalVariates
from ..statistics.leverage import Leverage
from ..statistics.own_part import OwnPart, by_block
from ..summaries.dynamics import Dynamics
from ..summaries.summary import Summary
from .contract import Method, register
from .two_stage import Factors

# If more of the first stage than this lies within single clusters, only single rows can be left out.
MOST_WITHIN_CLUSTERS = 0.75
# Scores are stretched by 1 + 2 min(1, this × τ² / h²). With normal sums and a confounding correlation of
# 0.95, intervals then cover 90% or more at any strength.
STRETCH = 5


@record
class PlainFit:
    """What the two-stage fit's first stage shows: φ̂ρ, the factors of Σ̂, and what is endogenous."""

    stage: equations.FirstStage
    factors: Factors
    canonical: CanonicalVariates

    @staticmethod
    def of(summary: Summary, features: Features, ridge: Array) -> "PlainFit":
        summary = summary.with_gram()
        stage = equations.conditional_features(summary, features)
        sigma, gram = equations.feature_moment(stage), summary.instrument.gram(summary.group_count)
        return PlainFit(
            factors=replace(Factors.of(summary, features, ridge, stage), gram=gram),
            stage=stage,
            canonical=CanonicalVariates.of(sigma, features.second_moment(summary)),
        )


@record
class Directions:
    """In each block of Σ̂, m combinations of the endogenous features. Those that a block lacks are zero.

    Attributes:
        plain: The fit that they were found from.
        vectors: V.
        own: 1 / F.
        instruments: K, the excluded instruments.
        endogenous: d, the directions that they identify.
        own_signal: The share of the fitted values themselves that D holds, up to a half.
        on_exogenous: EEᵀBV, for E the exogenous variates. It takes what they explain of Y out of b.
        leverage: What D is made of.
        by_rows: Whether D is only the diagonal, though there may be clusters.
    """

    plain: PlainFit
    vectors: Float[Array, "B k m"]
    own: Float[Array, "B m"]
    instruments: Float[Array, " B"]
    endogenous: Float[Array, " B"]
    own_signal: Float[Array, " B"]
    on_exogenous: Float[Array, "B k m"]
    leverage: Leverage
    by_rows: Array

    @staticmethod
    def of(summary: Summary, features: Features, plain: PlainFit, most: int | None) -> "Directions":
        """No block may have more than `most` endogenous variates."""
        summary = replace(summary, instrument=summary.instrument.with_gram(plain.factors.gram))
        canonical = plain.canonical
        leverage = Leverage.given(summary, features, plain.stage, plain.factors.span, plain.factors.inverse)
        explained = canonical.explained[:, :most]
        used = canonical.endogenous[:, :most] & (explained > tolerance(0.75))
        unit = canonical.directions[:, :, :most] * xp.where(used, lax.rsqrt(explained), 0)[:, None, :]

        count, blocks, diagonal = summary.group_count, len(unit), leverage.own
        # One pass tries the variates' sum. Their signs are arbitrary, and so are set by their leverage.
        moments = features.moments(summary, count * leverage.second).reshape(blocks, 1, -1)
        together = (unit * xp.where(matmul(moments, unit) < 0, -1, 1)).sum(axis=2)
        fitted = equations.conditional_mean(summary, features.at(summary, together.ravel()))
        signal, in_rows, in_clusters = (
            by_block(summary, count * fitted * part, blocks)
            for part in (fitted, diagonal * fitted, leverage.clusters.own_part(summary, diagonal)(fitted))
        )
        by_rows = in_clusters.sum() > MOST_WITHIN_CLUSTERS * signal.sum()

        cross = OwnPart.of(summary, features, leverage, by_rows, unit.shape[2]).cross(unit)
        own, rotation = lapack.eigh(matmul(unit.mT, cross))
        exogenous = canonical.directions * canonical.exogenous[:, None, :]
        levels = by_block(summary, count / summary.row_weight * leverage.first, blocks)
        return Directions(
            plain=plain,
            vectors=matmul(unit, rotation),
            own=xp.maximum(own, 0),
            instruments=xp.maximum(xp.round(levels) - canonical.exogenous.sum(axis=1), used.sum(axis=1)),
            endogenous=1.0 * used.sum(axis=1),
            own_signal=xp.clip(divide(xp.where(by_rows, in_rows, in_clusters), signal), 0, 0.5),
            on_exogenous=matmul(exogenous, matmul(exogenous.mT, matmul(cross, rotation))),
            leverage=leverage,
            by_rows=by_rows,
        )

    @property
    def noise(self) -> Float[Array, "B m"]:
        """One over the effective F. With few clusters, F itself is low however strong the instrument is."""
        return xp.maximum(self.own - self.own_signal[:, None], 0) / (1 - self.own_signal[:, None])

    def squared_bias(self) -> Array:
        """Bound that of any two-stage estimate, in standard errors: Σ (K − d)² / KF over the blocks."""
        return (divide((self.instruments - self.endogenous) ** 2, self.instruments) * self.noise[:, -1]).sum()

    def shrinkage(self) -> tuple[Array, Array, Array]:
        """Return κ, h / F and the stretch, where h = [F − k + √((F − k)² + 4kτ²)] / 2."""
        own, instruments, endogenous = self.own, self.instruments[:, None], self.endogenous[:, None]
        k, tau2 = divide(instruments - endogenous, instruments), divide(endogenous + 1, instruments)
        root = xp.sqrt((1 - k * own) ** 2 + 4 * k * tau2 * own**2)
        kappa = 2 * k * (1 - tau2 * own) / (1 + k * own + root)
        kept = 1 - kappa * own
        # The scores are those of the fitted values, less the part that is left out. That takes a share of
        # their signal, and the same share of the variance of their noise.
        out = xp.maximum(kappa, 0) * self.own_signal[:, None]
        left = xp.sqrt((1 - out) * (1 - out * xp.maximum(1 - own, 0)))
        return kappa, kept, left * (1 + 2 * xp.minimum(1, STRETCH * tau2 * (self.noise / kept) ** 2))


@record
class Correction:
    """The shrunk coefficients are x + `mix` x + (`reward`, `dynamics`), for x those of the `widened` fit.

    Attributes:
        plain: The factors of the two-stage fit.
        widened: The same for Σ̂ times h / F over the stretch, in each direction.
    """

    plain: Factors
    widened: Factors
    mix: Float[Array, "B k k"]
    reward: Float[Array, " d"]
    dynamics: Dynamics | None


@dataclass(frozen=True)
class Shrunk(Method):
    """If it is known that no block has more than `most` endogenous directions, the others cost nothing."""

    most: int | None = None

    @property
    def label(self) -> str:
        return "shrunk jackknife"

    def fit(self, summary: Summary, features: Features, ridge: Array) -> Model:
        return self.fit_from(
            self.factor(*lax.stop_gradient((summary, features, ridge))), summary, features, ridge
        )

    def factor(self, summary: Summary, features: Features, ridge: Array, found: object = None) -> Correction:
        directions = cast(Directions | None, found) or Directions.of(
            summary, features, PlainFit.of(summary, features, ridge), self.most
        )
        plain, sigma = directions.plain.factors, equations.feature_moment(directions.plain.stage)
        summary = replace(summary, instrument=summary.instrument.with_gram(plain.gram))
        kappa, kept, stretch = directions.shrinkage()
        loadings = matmul(sigma, directions.vectors)

        def scaled_by(factor: Array) -> Factors:
            added = matmul(loadings * (factor - 1)[:, None, :], loadings.mT)
            added = added if plain.damping is None else added + plain.damping
            return replace(plain, damping=added, inverse=plain.span.invert(sigma + added, ridge))

        weights, widened = matmul(scaled_by(kept).inverse, loadings), scaled_by(kept / stretch)
        own = OwnPart.of(summary, features, directions.leverage, directions.by_rows, loadings.shape[2])
        reward, dynamics = own.outcomes(directions.vectors, -weights * kappa[:, None, :])
        # The first term undoes the stretch. The second turns Y into Ỹ, by a = `widened` Σ̂ times x.
        removed = directions.on_exogenous * kappa[:, None, :]
        removed = matmul(sigma + cast(Array, widened.damping), removed) + ridge * removed
        mix = matmul(weights, (loadings * (kept / stretch - kept)[:, None, :] + removed).mT)
        return Correction(plain=plain, widened=widened, mix=mix, reward=reward, dynamics=dynamics)

    def fit_from(self, factors: object, summary: Summary, features: Features, ridge: Array) -> Model:
        assert isinstance(factors, Correction)
        summary = replace(summary, instrument=summary.instrument.with_gram(factors.plain.gram))
        stage, inverse = equations.conditional_features(summary, features), factors.widened.inverse
        model, sigma = factors.widened.model(summary, features, ridge, stage), equations.feature_moment(stage)
        # It is the identity, with the derivative that takes residuals at the shrunk estimate.
        moved = xp.eye(sigma.shape[1])[None] - matmul(inverse, sigma - lax.stop_gradient(sigma))
        reward, dynamics = lax.stop_gradient((model.reward_coefficients, model.dynamics))
        reward = matmul(factors.mix, reward.reshape(*sigma.shape[:2], 1)).ravel() + factors.reward
        dynamics = dynamics and (dynamics.premultiplied(factors.mix) + factors.dynamics).premultiplied(moved)
        return replace(
            model,
            reward_coefficients=model.reward_coefficients
            + matmul(moved, reward.reshape(*sigma.shape[:2], 1)).ravel(),
            dynamics=dynamics and model.dynamics + dynamics,
            inverse=factors.plain.inverse,
            widened=inverse,
        )


# A resampled row's copies cannot be left out, so refitting would bring the bias back.
SHRUNK = register(
    Shrunk(
        "shrunk_jackknife", follows_theorem=True, resampled_by_refitting=False, biased_by_thin_levels=False
    )
)
