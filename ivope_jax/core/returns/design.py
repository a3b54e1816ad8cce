"""From an experiment's rows to the instrument Z and the modifiers f, in shapes that the data do not set.

Arrays have a row for each step of each episode. A column that would say nothing comes out as zero.
"""

from collections.abc import Callable

from jax import Array
from jaxtyping import Bool, Float

from ..numerics import lapack
from ..numerics.arithmetic import divide, matmul, safe_sqrt, tolerance
from ..numerics.backend import xp
from ..numerics.linalg import Span

# Regresses some columns on what was known of the rows, under some weights.
Regression = Callable[[Array, Array], Array]


def nudge_contrasts(drawn: Bool[Array, "n L"], chances: Float[Array, "n L"]) -> tuple[Array, Array]:
    """Compare each row's level with all those that it could have had, whose chances are not zero.

    Returns:
        The dummies less their chances. And the dummies less their plain mean, over the chance of the level
        that was drawn, which averages effects over the rows and not by how evenly each was randomised.
    """
    possible, own = chances > 0, (drawn * chances).sum(axis=1, keepdims=True)
    drawn = 1.0 * (drawn & possible)
    return drawn - chances, divide(drawn - divide(1.0 * possible, possible.sum(axis=1, keepdims=True)), own)


def instrument(
    scaled: Array, centred: Array, action: Float[Array, "n k"], weight: Array
) -> Float[Array, "n k"]:
    """Return the Z for which the mean of Z gᵀ is the identity, and which counts the nudge's levels alike."""
    moved, own = (matmul(scaled.T * weight[None, :], x) / weight.sum() for x in (action, centred))
    response = _least_squares(own, moved)
    return matmul(scaled, matmul(response, lapack.inv(matmul(moved.T, response))))


def standardised(columns: Float[Array, "n j"], weight: Float[Array, " n"]) -> Float[Array, "n j"]:
    """Give the columns mean zero and unit spread among the rows of any weight. The other rows get zero."""
    columns = (columns - divide(matmul(weight, columns), weight.sum())[None, :]) * (weight > 0)[:, None]
    spread = safe_sqrt(divide(matmul(weight, columns**2), weight.sum()))[None, :]
    return xp.where(spread > tolerance(0.57), divide(columns, spread), 0)


def chance_terms(chances: Float[Array, "n L"], randomised: Array, stated: bool) -> Array:
    """Chances may tell who gains more. Which stated ones are zero tells who never gets an arm."""
    possible = xp.column_stack([chances, 1 - chances.sum(axis=1)]) > tolerance(0.57)
    return standardised(xp.hstack([chances, possible]) if stated else chances, randomised)


def prompted_part(surprise: Float[Array, "n k"], centred: Array, weight: Array) -> Float[Array, "n k"]:
    """Return the part of g's surprise that the centred nudges explain, scaled by how far it can be trusted.

    A policy's effect through it is extrapolated from a share R² of the action, at every step again. So with a
    spread of R³ it is shrunk away until the logs are large enough for that noise not to build up.
    """
    prompted = matmul(centred, _least_squares(centred, surprise))
    explained = divide(*(matmul(weight, (x**2).sum(axis=1)) for x in (prompted, surprise)))
    return standardised(prompted, weight) * explained**1.5


def before(values: Float[Array, "T N j"]) -> tuple[Array, Array]:
    """Return some columns at each row's last step, and their sums over the steps before that."""
    padded = xp.pad(values, ((2, 0), (0, 0), (0, 0)))
    return padded[1:-1], padded[:-2].cumsum(axis=0)


def forecast(sums: Float[Array, "n 3"], reward: Array, weight: Array, fitted: Regression) -> Array:
    """Return what a person's past adds to the state's forecast of the reward, with unit spread.

    It is a regression on two means so far. `sums` has those of the standardised rewards, of what their states
    led one to expect, and of ones.
    """
    past, counted = divide(sums[:, :2], sums[:, 2:]), weight * (sums[:, 2] > 0)
    news, root = past - fitted(past, counted), safe_sqrt(counted)[:, None]
    combined = matmul(past, _least_squares(root * news, root * reward[:, None]))[:, 0]
    mean = xp.average(combined, weights=weight > 0)
    return divide(combined, safe_sqrt(xp.average((combined - mean) ** 2, weights=weight > 0)))


def lasting_share(sizes: Float[Array, " N"], sums: Float[Array, " N"], squares: Array) -> Array:
    """Return the share of an episode's total to take from each of its nudges, so that a lasting term cancels.

    It is ρ / (1 + (T − 1)ρ), for ρ the correlation of two of its rewards. The arguments are each episode's
    rows and sum of centred rewards, and the sum of all their squares.
    """
    pairs = divide(matmul(sums, sums) - squares, matmul(sizes, sizes - 1) * squares / sizes.sum())
    correlation, length = xp.clip(pairs, 0, 1), matmul(sizes, sizes) / sizes.sum()
    return correlation / (1 + (length - 1) * correlation)


def _least_squares(columns: Float[Array, "n j"], outcomes: Float[Array, "n k"]) -> Float[Array, "j k"]:
    """The columns share their units, so one that is round-off beside the others counts as zero."""
    gram = matmul(columns.T, columns)[None]
    span = Span.of(gram, xp.full(gram.shape[:2], gram.max()))
    return matmul(span.invert(gram)[0], matmul(columns.T, outcomes))
