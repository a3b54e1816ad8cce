"""The matrices of each step's regression, which no policy enters into.

A state with few rows at a step would give a wild ratio. So it is topped up with imaginary rows that show the
step's common effect, and a state with enough rows is left as it is. For any f, the "states" are the
eigenvectors of Σ f fᵀ, in coordinates where that sum counts rows.
"""

from jax import Array
from jaxtyping import Float

from ..numerics import lapack
from ..numerics.arithmetic import divide, einsum, matmul
from ..numerics.backend import lax, vmap, xp
from ..numerics.matrices import cross
from ..numerics.records import record
from .correction import Inverses, Panel, pooled_first_stage

# Each state's effect is topped up to this first-stage F, and its level to this many rows.
LEAST_F, LEAST_ROWS = 20, 3
# In rows. It settles what no row determines.
TRACE = 1e-6
MEAN_LEVERAGE_CAP = 0.5


@record
class Penalties:
    """What the imaginary rows add to the matrices behind `Inverses`."""

    effects: Float[Array, "T m m"]
    sequel: Float[Array, "T p p"] | None


def first_stage_noise(weight: Array, nudge: Array, action: Array) -> Array:
    """Return the rows that give a first-stage F of one: the mean square of Z gᵀ for each effect."""
    squares = (nudge**2).sum(axis=-2) * (action**2).sum(axis=-2) / action.shape[-2]
    return divide((weight * squares).sum(), (weight * (squares > 0)).sum())


def penalties(panel: Panel, whitener: Float[Array, "q p"]) -> Penalties:
    """Return what `inverses` adds at every step, to hold it fixed under other weights."""
    noise = first_stage_noise(panel.weight, panel.nudge, panel.action)
    return lax.map(lambda rows: _penalty(rows, whitener, _moments(rows, whitener), noise), panel)


def _penalty(rows: Panel, whitener: Array, moments: Array, noise: Array) -> Penalties:
    size, k = whitener.shape[1], len(rows.action)

    def of_levels(gram: Array) -> Array:
        return _towards_common(_top_up(gram, LEAST_ROWS), gram, 1, TRACE * (gram[0, 0] == 0))

    levels = of_levels(moments[:size, :size])
    explained = lapack.solve(moments[:size, :size] + levels, moments[:size, size:])
    partialled = moments[size:, size:] - matmul(moments[size:, :size], explained)

    randomised = rows.weight * (rows.nudge != 0).any(axis=0)
    least = LEAST_F * xp.maximum(noise, first_stage_noise(rows.weight, rows.nudge, rows.action))
    top_up = xp.kron(_top_up(_gram(rows, whitener[:, :-1], randomised), least), xp.eye(k))
    # In a thin step even the common effect is shrunk, towards zero.
    lacking = xp.maximum(least - randomised.sum(), TRACE) * whitener[0, 0] ** 2
    return Penalties(
        effects=_side_by_side(levels, _towards_common(top_up, partialled, k, lacking)),
        sequel=None
        if rows.followed is None
        else of_levels(_gram(rows, whitener, rows.weight * rows.followed)),
    )


def inverses(panel: Panel, whitener: Float[Array, "q p"], added: Penalties | None = None) -> Inverses:
    """Top up each step's matrices, and invert them.

    Args:
        panel: Its weights add up to each step's effective number of rows.
        whitener: Turns f into coordinates where one row in each state gives the identity. The first of them
            is the constant, and the last is a control that modifies no effect.
        added: Other `penalties` than the panel's own.
    """
    k, noise = panel.action.shape[1], first_stage_noise(panel.weight, panel.nudge, panel.action)
    first_stage = lapack.solve(pooled_first_stage(panel) + xp.eye(k) * ~panel.nudge.any(), xp.eye(k))
    # Coefficients run over the regressors and then f. Effects were laid out the other way round.
    by_effect = einsum("jl,qp->jqpl", xp.eye(k), whitener[:, :-1]).reshape(k * len(whitener), -1)
    change = _side_by_side(whitener, by_effect)

    def of_step(step: tuple[Panel, Penalties | None]) -> Inverses:
        rows, penalty = step
        moments, sequel = _moments(rows, whitener), None
        penalty = penalty or _penalty(rows, whitener, moments, noise)
        inverse = lapack.solve(moments + penalty.effects, xp.eye(len(moments)))
        leverage = xp.clip(divide((inverse * moments.T).sum(), rows.weight.sum()), 0, MEAN_LEVERAGE_CAP)
        if rows.followed is not None and penalty.sequel is not None:
            known = _gram(rows, whitener, rows.weight * rows.followed) + penalty.sequel
            sequel = matmul(whitener, lapack.solve(known, whitener.T))
        return Inverses(
            leverage=leverage,
            first_stage=first_stage,
            effects=matmul(change, matmul(inverse, change.T)),
            sequel=sequel,
        )

    return lax.map(of_step, (panel, added))


def _gram(rows: Panel, whitener: Array, weight: Array) -> Array:
    return matmul(whitener.T, matmul(cross(rows.modifiers, weight, rows.modifiers), whitener))


def _moments(rows: Panel, whitener: Array) -> Float[Array, "m m"]:
    """Return Σ [f, f ⊗ Z] [f, f ⊗ g]ᵀ."""
    left, right = (xp.concatenate([xp.ones_like(x[:1]), x]) for x in (rows.nudge, rows.action))
    grams = vmap(lambda z: vmap(lambda g: _gram(rows, whitener, rows.weight * z * g))(right))(left)
    size, effects = whitener.shape[1], (whitener.shape[1] - 1) * len(rows.action)
    by_pair = grams.transpose(2, 0, 3, 1)
    return xp.block(
        [
            [by_pair[:, 0, :, 0], by_pair[:, 0, :-1, 1:].reshape(size, effects)],
            [
                by_pair[:-1, 1:, :, 0].reshape(effects, size),
                by_pair[:-1, 1:, :-1, 1:].reshape(effects, effects),
            ],
        ]
    )


def _top_up(gram: Array, least: Array | float) -> Array:
    """Return the least that raises every eigenvalue to a floor."""
    rows, axes = lapack.eigh(gram)
    return matmul(axes * xp.maximum(least - rows, TRACE)[None, :], axes.T)


def _towards_common(top_up: Array, moments: Array, common: int, lacking: Array | float) -> Array:
    """Return T(I − B), where Bθ is the fit that has only the first few coefficients."""
    pooled = lapack.solve(moments[:common, :common] + lacking * xp.eye(common), moments[:common])
    return top_up - matmul(top_up[:, :common], pooled)


def _side_by_side(first: Array, second: Array) -> Array:
    """Return the block diagonal matrix."""
    return xp.vstack(
        [xp.pad(first, ((0, 0), (0, second.shape[1]))), xp.pad(second, ((0, 0), (first.shape[1], 0)))]
    )
