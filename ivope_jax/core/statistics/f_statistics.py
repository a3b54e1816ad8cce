"""First-stage F statistics that no policy enters into.

With several endogenous features, each statistic is that of their weakest combination: the one with the least
canonical correlation with the instrument. Its classical form is then Cragg and Donald's.
"""

from collections.abc import Callable

from jax import Array
from jaxtyping import Bool, Float

from .. import equations
from ..features.contract import Features, FiniteFeatures
from ..features.reading import read_features
from ..methods.two_stage import plain_fit
from ..numerics import lapack
from ..numerics.arithmetic import divide, einsum, matmul, total
from ..numerics.backend import lax, xp
from ..numerics.records import record
from ..summaries.finite import FiniteSummary
from ..summaries.summary import Summary
from .leverage import Leverage
from .strength import SumsOfSquares, spare_rows


@record
class FStatistics:
    """Infinite where the instrument determines the features, and NaN where there is nothing to judge.

    Attributes:
        classical: For independent rows with equal noise.
        robust: The effective F, which allows for unequal noise and for clusters.
    """

    classical: Array
    robust: Array


@record
class CanonicalVariates:
    """For each block, combinations of features that have mean square one and are uncorrelated, weakest first.

    Attributes:
        directions: Their coefficients, in columns.
        explained: The share of each that the instrument explains.
        exogenous: Whether that is all.
        endogenous: Whether it is not. A combination that is zero in every row is neither.
    """

    directions: Float[Array, "B k k"]
    explained: Float[Array, "B k"]
    exogenous: Bool[Array, "B k"]
    endogenous: Bool[Array, "B k"]

    @staticmethod
    def of(sigma: Float[Array, "B k k"], moment: Float[Array, "B k k"]) -> "CanonicalVariates":
        """Solve Σ̂v = explained × moment v, within the range of the features' second moment."""
        eps = xp.finfo(sigma.dtype).eps
        size = xp.diagonal(moment, axis1=1, axis2=2)
        scale = lax.rsqrt(xp.where(size > 0, size, 1))[:, :, None]
        spread, axes = lapack.eigh(scale * moment * scale.mT)
        present = spread > eps**0.75 * xp.maximum(spread[:, -1:], 1)
        whitener = scale * axes * xp.where(present, lax.rsqrt(spread), 0)[:, None, :]
        # Explained shares are at most 1, so the value 2 sorts the absent combinations last.
        absent = 2 * ~present[:, :, None] * xp.eye(size.shape[1])[None]
        explained, rotation = lapack.eigh(matmul(whitener.mT, matmul(sigma, whitener)) + absent)
        directions = matmul(whitener, rotation)
        round_off = eps**0.6 + 100 * eps * ((directions / scale) ** 2).sum(axis=1)
        endogenous = explained < 1 - round_off
        return CanonicalVariates(
            directions=directions,
            explained=explained,
            exogenous=~endogenous & (explained < 1.5),
            endogenous=endogenous,
        )


def _statistics(
    summary: Summary,
    leverage: Leverage,
    regressor: Array,
    exogenous: Array,
    endogenous: Array,
    add: Callable[[Array], Array] = total,
) -> FStatistics:
    """Judge a regressor that is net of the `exogenous` features. `add` is as in `SumsOfSquares.of`."""
    squares, rows = (
        SumsOfSquares.of(summary, regressor, leverage, add),
        summary.group_count / summary.row_weight,
    )
    levels = xp.round(add(rows * leverage.first))
    excluded, spare = levels - exogenous, add(rows) - xp.round(add(rows * leverage.whole))
    signal, unexplained = squares.signal, squares.unexplained

    def settled(f: Array) -> Array:
        f = xp.where((excluded > 0) & (signal > 1e-16 * unexplained), f, 0)
        return xp.where(spare > 0, xp.where(endogenous, f, xp.inf), xp.nan)

    return FStatistics(
        classical=settled(divide(signal, excluded) / divide(unexplained, spare)),
        robust=settled(squares.first_stage_f(spare_rows(summary, leverage))),
    )


def by_state(summary: FiniteSummary, features: FiniteFeatures) -> FStatistics:
    """Return the F of each state's weakest contrast of actions, for levels that each lie within one state.

    With features, only the contrasts that they make count. A state whose rows show no contrast gives NaN.
    """
    one_hot, contrasts = read_features(summary, None), features.action_contrasts()
    sigma, moment = (
        matmul(contrasts.mT, matmul(blocks, contrasts))
        for blocks in (
            equations.feature_moment(equations.conditional_features(summary, one_hot)),
            one_hot.second_moment(summary),
        )
    )
    canonical = CanonicalVariates.of(sigma, moment)
    regressor = summary.at_pairs(einsum("sak,sk->sa", contrasts, canonical.directions[:, :, 0]))
    statistics = _statistics(
        summary,
        Leverage.of(summary, plain_fit(summary, one_hot)),
        regressor,
        exogenous=canonical.exogenous.sum(axis=1),
        endogenous=canonical.endogenous[:, 0],
        add=lambda groups: summary.by_pair(groups).sum(axis=1),
    )
    varies = (canonical.exogenous | canonical.endogenous).sum(axis=1) > 1
    return FStatistics(
        classical=xp.where(varies, statistics.classical, xp.nan),
        robust=xp.where(varies, statistics.robust, xp.nan),
    )


def by_features(summary: Summary, features: Features, each: bool) -> tuple[FStatistics, FStatistics | None]:
    """Return the F of the weakest combination of all the features and, if wanted, that of `each` alone.

    Σ̂ must be a single block.
    """
    summary = summary.with_gram()
    sigma = equations.feature_moment(equations.conditional_features(summary, features))
    moment = features.second_moment(summary)
    canonical, leverage = (
        CanonicalVariates.of(sigma, moment),
        Leverage.of(summary, plain_fit(summary, features)),
    )
    directions, endogenous = canonical.directions[0], canonical.endogenous[0]

    def judge(coefficients: Array) -> FStatistics:
        regressor = features.at(summary, coefficients)
        return _statistics(summary, leverage, regressor, canonical.exogenous.sum(), endogenous.any())

    if not each:
        return judge(directions[:, 0]), None
    # Row j is feature j net of the exogenous features. The weakest combination comes last.
    partialled = matmul(matmul(moment[0], directions) * endogenous[None, :], directions.T)
    wanted = xp.diagonal((moment - sigma)[0]) > 1e-10 * xp.diagonal(moment[0])
    skipped = FStatistics(classical=xp.full((), xp.inf), robust=xp.full((), xp.inf))
    both = lax.map(
        lambda row: lax.cond(row[0], judge, lambda _: skipped, row[1]),
        (xp.append(wanted, True), xp.vstack([partialled, directions[:, 0]])),
    )
    return (
        FStatistics(classical=both.classical[-1], robust=both.robust[-1]),
        FStatistics(classical=both.classical[:-1], robust=both.robust[:-1]),
    )
