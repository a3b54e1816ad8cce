"""The shrunk jackknife: two-stage, less as much of each row's part in its own first stage as is safe.

Let P project on the instrument and Y = [r, onehot(s')]. Tildes mark what the exogenous features leave, and D
holds the blocks of P̃ that pair a row with its own cluster. Then

    A = ΦᵀPΦ    a = ΦᵀPY    B = Φ̃ᵀDΦ̃    b = Φ̃ᵀDỸ        VᵀAV = I    VᵀBV = diag(1/F)
    [ŵ, ν̂] = V diag(F/h) (Vᵀa − κ Vᵀb)                    h = F − κ

κ is near one in a strong direction, as in a jackknife. In a weak one it falls so that h stays above zero, as
in Fuller's estimator. With no spare levels it is zero. Derivatives hold V, κ and b fixed. They are stretched
in the weak directions, so that standard errors are wide where the instrument says little.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

from jax import Array
from jaxtyping import Float

from .. import equations
from ..features.contract import Features
from ..instruments.basis import Basis
from ..model import Model
from ..numerics import lapack
from ..numerics.arithmetic import divide, einsum, matmul, tolerance
from ..numerics.backend import lax, xp
from ..numerics.records import record
from ..statistics.f_statistics import CanonicalVariates
from ..statistics.leverage import Leverage
from ..summaries.dynamics import Dynamics, StateDynamics
from ..summaries.finite import FiniteSummary
from ..summaries.summary import Summary
from .contract import Method, register
from .two_stage import TWO_STAGE, Factors

# If more of the first stage than this lies within single clusters, only single rows can be left out.
MOST_WITHIN_CLUSTERS = 0.75
# Scores are stretched by 1 + 2 min(1, this × τ² / h²). With normal sums and a confounding correlation of
# 0.95, intervals then cover 90% or more at any strength.
STRETCH = 5
# Compiled programs take so many directions at a time.
AT_ONCE = 16


def canonical_variates(summary: Summary, features: Features) -> CanonicalVariates:
    sigma = equations.feature_moment(equations.conditional_features(summary, features))
    return CanonicalVariates.of(sigma, features.second_moment(summary))


@record
class Directions:
    """In each block of Σ̂, m combinations of the endogenous features. Those that a block lacks are zero.

    Attributes:
        vectors: V.
        own: 1 / F.
        instruments: K, the excluded instruments.
        endogenous: d, the directions that they identify.
        own_signal: The share of the fitted values themselves that D holds, up to a half.
        by_rows: Whether D is only the diagonal, though there may be clusters.
    """

    vectors: Float[Array, "B k m"]
    own: Float[Array, "B m"]
    instruments: Float[Array, " B"]
    endogenous: Float[Array, " B"]
    own_signal: Float[Array, " B"]
    by_rows: Array

    @staticmethod
    def of(
        summary: Summary,
        features: Features,
        leverage: Leverage,
        canonical: CanonicalVariates,
        most: int | None,
    ) -> "Directions":
        """No block may have more than `most` endogenous variates."""
        explained = canonical.explained[:, :most]
        used = canonical.endogenous[:, :most] & (explained > tolerance(0.75))
        unit = canonical.directions[:, :, :most] * xp.where(used, lax.rsqrt(explained), 0)[:, None, :]

        count, blocks = summary.group_count, len(unit)
        fitted = equations.conditional_mean(summary, features.at(summary, unit.sum(axis=2).ravel()))
        signal, in_rows, in_clusters = (
            _by_block(summary, count * fitted * part, blocks)
            for part in (fitted, *(leverage.own_part(summary, fitted, by_rows) for by_rows in (True, False)))
        )
        by_rows = in_clusters.sum() > MOST_WITHIN_CLUSTERS * signal.sum()

        def column(vector: Array) -> Array:
            own = leverage.own_part(summary, features.at(summary, vector), by_rows)
            return features.moments(summary, count * own)

        columns = lax.map(column, _columns(unit), batch_size=AT_ONCE).reshape(-1, *unit.shape[:2])
        own, rotation = lapack.eigh(matmul(unit.mT, xp.moveaxis(columns, 0, 2)) / summary.num_rows)
        levels = _by_block(summary, count / summary.row_weight * leverage.first, blocks)
        return Directions(
            vectors=matmul(unit, rotation),
            own=xp.maximum(own, 0),
            instruments=xp.maximum(xp.round(levels) - canonical.exogenous.sum(axis=1), used.sum(axis=1)),
            endogenous=1.0 * used.sum(axis=1),
            own_signal=xp.clip(divide(xp.where(by_rows, in_rows, in_clusters), signal), 0, 0.5),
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
    """The fit is two-stage with the matrix `widened`, plus constants that bring it to the shrunk estimate.

    Attributes:
        plain: The factors of the two-stage fit.
        widened: The same for Σ̂ times h / F over the stretch, in each direction.
    """

    plain: Factors
    widened: Factors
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

    def factor(self, summary: Summary, features: Features, ridge: Array) -> Correction:
        summary = summary.with_gram()
        plain, stage = (
            TWO_STAGE.factor(summary, features, ridge),
            equations.conditional_features(summary, features),
        )
        sigma, count = equations.feature_moment(stage), summary.group_count
        canonical = CanonicalVariates.of(sigma, features.second_moment(summary))
        leverage = Leverage.of(summary, plain.model(replace(summary, has_next=False), features, ridge, stage))
        directions = Directions.of(summary, features, leverage, canonical, self.most)
        kappa, kept, stretch = directions.shrinkage()
        loadings = matmul(sigma, directions.vectors)

        def scaled_by(factor: Array) -> Factors:
            added = matmul(loadings * (factor - 1)[:, None, :], loadings.mT)
            added = added if plain.damping is None else added + plain.damping
            return replace(plain, damping=added, inverse=plain.span.invert(sigma + added, ridge))

        shrunk, widened = scaled_by(kept), scaled_by(kept / stretch)
        exogenous = canonical.directions * canonical.exogenous[:, None, :]
        on_exogenous = matmul(exogenous, exogenous.mT) / summary.num_rows

        def instrument(vectors: tuple[Array, Array]) -> Array:
            """Return one column of ζ. The constants are `shrunk.inverse` AV times the mean of ζY."""
            of_fitted, of_own = vectors
            own = leverage.own_part(summary, features.at(summary, of_own), directions.by_rows)
            sums = features.moments(summary, count * own).reshape(sigma.shape[:2])
            own = own - features.at(summary, einsum("bjk,bk->bj", on_exogenous, sums).ravel())
            fitted = einsum("blk,bk->bl", stage.explained, of_fitted.reshape(sigma.shape[:2]))
            return summary.instrument.at(fitted.ravel()) - own

        vectors = (
            _columns(matmul(widened.inverse, loadings) * (kept / stretch - kept)[:, None, :]),
            _columns(directions.vectors * kappa[:, None, :]),
        )
        weights = matmul(shrunk.inverse, loadings) / summary.num_rows
        reward, dynamics = _outcome_sums(summary, instrument, vectors, weights)
        return Correction(plain=plain, widened=widened, reward=reward, dynamics=dynamics)

    def fit_from(self, factors: object, summary: Summary, features: Features, ridge: Array) -> Model:
        assert isinstance(factors, Correction)
        summary = replace(summary, instrument=summary.instrument.with_gram(factors.plain.gram))
        stage, inverse = equations.conditional_features(summary, features), factors.widened.inverse
        model, sigma = factors.widened.model(summary, features, ridge, stage), equations.feature_moment(stage)
        # It is the identity, with the derivative that takes residuals at the shrunk estimate.
        moved = xp.eye(sigma.shape[1])[None] - matmul(inverse, sigma - lax.stop_gradient(sigma))
        reward = einsum("bjk,bk->bj", moved, factors.reward.reshape(sigma.shape[:2])).ravel()
        return replace(
            model,
            reward_coefficients=model.reward_coefficients + reward,
            dynamics=factors.dynamics and model.dynamics + factors.dynamics.premultiplied(moved),
            inverse=factors.plain.inverse,
            widened=inverse,
        )


def _columns(blocks: Float[Array, "B k m"]) -> Float[Array, "m d"]:
    """Blocks share no row, so one pass over the rows serves a direction of each."""
    return blocks.reshape(-1, blocks.shape[2]).T


def _by_block(summary: Summary, groups: Array, blocks: int) -> Float[Array, " B"]:
    return (
        groups.sum()[None] if blocks == 1 else summary.instrument.sums(groups).reshape(blocks, -1).sum(axis=1)
    )


def _outcome_sums(
    summary: Summary,
    instrument: Callable[[tuple[Array, Array]], Array],
    vectors: tuple[Array, Array],
    weights: Float[Array, "B k m"],
) -> tuple[Float[Array, " d"], Dynamics | None]:
    """Return `weights` times Σ ζr and Σ ζ onehot(s')ᵀ, given what makes each column of ζ."""
    blocks, total = len(weights), summary.by_group(summary.total)
    if not summary.discrete:
        zeta = lax.map(instrument, vectors, batch_size=AT_ONCE)
        moves = (
            replace(summary, instrument=Basis(rows=zeta.T)).dynamics(weights.mT) if summary.has_next else None
        )
        return matmul(weights[0], matmul(zeta, total)), moves

    finite = cast(FiniteSummary, summary)

    def sums(vector: tuple[Array, Array]) -> tuple[Array, Array | None]:
        zeta = instrument(vector)
        return _by_block(summary, zeta * total, blocks), finite.next_states_by_block(
            zeta, blocks
        ) if summary.has_next else None

    rewards, arrivals = lax.map(sums, vectors)
    reward = einsum("bkm,mb->bk", weights, rewards).ravel()
    if arrivals is None:
        return reward, None
    return reward, StateDynamics(matrix=matmul(weights, arrivals.swapaxes(0, 1)).reshape(len(reward), -1))


# A resampled row's copies cannot be left out, so refitting would bring the bias back.
SHRUNK = register(
    Shrunk(
        "shrunk_jackknife", follows_theorem=True, resampled_by_refitting=False, biased_by_thin_levels=False
    )
)
