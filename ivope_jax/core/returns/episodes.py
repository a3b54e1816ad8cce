"""A randomised experiment as arrays of one shape, and its two estimators as pure functions."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

from ..numerics import lapack
from ..numerics.arithmetic import as_float, divide, matmul, safe_sqrt, tolerance
from ..numerics.records import jit, record
from ..numerics.shapes import require_shape
from . import design
from .correction import Panel, Plan
from .experiment import Experiment, Units
from .shrinkage import LEAST_F, TRACE, inverses


@record
class Episodes:
    """N independent episodes of up to T steps, with a nudge that was randomised afresh at each.

    Attributes:
        state: (N, T) integer codes, or (N, T, q) terms of the state.
        action: (N, T) integer codes, or (N, T, k) terms of the action without a constant, such as its powers.
        nudge: (N, T) integer codes, or (N, T, c) terms of a continuous nudge, less their known means.
        chances: For codes, the (N, T, L) chances of all the levels, or the (N, T) chance that the nudge is 1.
        reward: Shape (N, T).
        present: Whether the episode has a row at that step; by default always. Other entries are not read.
        ended: Whether a row is a true ending. An episode that stops without one is taken to be lost at
            random. By default every episode ends where it stops.
        available: Where this is false, or the nudge was certain, every policy keeps the logged action.
    """

    state: ArrayLike
    action: ArrayLike
    nudge: ArrayLike
    reward: ArrayLike
    chances: ArrayLike | None = None
    present: ArrayLike | None = None
    ended: ArrayLike | None = None
    available: ArrayLike | None = None


@record
class Returns:
    """The result of `corrected_returns`. A pytree.

    Attributes:
        value: Shape (P,).
        scores: Shape (P, N), with an entry for each episode. `scores @ scores.T` is the values' covariance.
    """

    value: Float[Array, "*P"]
    scores: Float[Array, "*P N"]

    @property
    def std_error(self) -> Array:
        """That of each value."""
        return safe_sqrt((self.scores**2).sum(axis=-1))

    def contrast(self, a: int, b: int) -> "Returns":
        """Return policy `a` less policy `b`."""
        a, b = (range(self.value.shape[-1])[place] for place in (a, b))  # JAX would clamp a bad index.
        scores = self.scores[..., a, :] - self.scores[..., b, :]
        return Returns(value=self.value[..., a] - self.value[..., b], scores=scores)


@record
class _Rows:
    """The episodes' rows, step by step. Those that are not present hold zero, and bad ones NaN."""

    present: Bool[Array, "T N"]
    reward: Float[Array, " n"]
    state: Float[Array, "n q"]
    free: Bool[Array, " n"]
    chances: Float[Array, "n c"]
    centred: Float[Array, "n c"]
    scaled: Float[Array, "n c"]

    @staticmethod
    def of(episodes: Episodes, num_states: int | None) -> "_Rows":
        require_shape("episodes.reward", episodes.reward, "N", "T")
        shape = jnp.shape(episodes.reward)
        for name, column in vars(episodes).items():
            if column is not None:
                require_shape(f"episodes.{name}", column, *shape, *["k"] * (jnp.ndim(column) == 3))
        present = jnp.ones(shape, bool) if episodes.present is None else jnp.asarray(episodes.present, bool)
        read, free = partial(_by_step, present), present.T.ravel()
        if episodes.available is not None:
            free &= read(episodes.available) != 0
        if (episodes.chances is None) != (jnp.ndim(episodes.nudge) == 3):
            raise AssertionError("A nudge is either (N, T) codes with chances, or (N, T, c) terms without.")
        if episodes.chances is None:
            centred = scaled = jnp.where(free[:, None], read(episodes.nudge), 0.0)
            chances = centred[:, :0]
        else:
            chances = as_float(read(episodes.chances))
            chances = jnp.column_stack([1 - chances, chances]) if chances.ndim == 1 else chances
            chex.assert_axis_dimension_gt(chances, 1, 1, custom_message="chances needs two levels or more.")
            drawn = _terms(jnp.where(free, read(episodes.nudge), 0), chances.shape[1])
            own = (drawn * chances).sum(axis=1)
            spoilt = jnp.where(free & ~((own > 0) & (own <= 1)), jnp.nan, 0)[:, None]
            free &= (own > 0) & (own < 1)
            chances = jnp.where(free[:, None], chances, 0)
            centred, scaled = (x[:, 1:] + spoilt for x in design.nudge_contrasts(drawn > 0, chances))
            chances = chances[:, 1:]
        # An episode has no gaps, and begins at the first step.
        whole = present[:, 0].all() & (present[:, :-1] >= present[:, 1:]).all()
        return _Rows(
            present=present.T,
            reward=read(episodes.reward) + jnp.where(whole, 0, jnp.nan),
            state=_terms(read(episodes.state), num_states) * present.T.reshape(-1, 1),
            free=free,
            chances=chances,
            centred=centred,
            scaled=scaled,
        )

    @property
    def weight(self) -> Float[Array, " n"]:
        return as_float(self.present).ravel()

    def laid_out(self, values: Array) -> Float[Array, "T N ..."]:
        return values.reshape(*self.present.shape, *values.shape[1:])


def _by_step(present: Bool[Array, "N T"], values: ArrayLike) -> Array:
    values = jnp.asarray(values)
    kept = jnp.where(present.reshape(*present.shape, *[1] * (values.ndim - 2)), values, 0)
    return kept.swapaxes(0, 1).reshape(present.size, *values.shape[2:])


def _terms(values: Array, size: int | None) -> Float[Array, "n k"]:
    """Give codes their dummies."""
    if values.ndim == 2:
        return as_float(values)
    if size is None or jnp.issubdtype(values.dtype, jnp.inexact):
        raise AssertionError("Give integer codes, and num_states for those of states, or (N, T, k) terms.")
    return (
        jax.nn.one_hot(values, size, dtype=float)
        + jnp.where((values >= 0) & (values < size), 0, jnp.nan)[:, None]
    )


def _whitener(distinct: Float[Array, "m q"], weight: Float[Array, " m"]) -> Float[Array, "q+1 q+1"]:
    """Turn a constant and the state's terms into coordinates where a row in each state gives the identity."""
    mean = matmul(weight, distinct) / weight.sum()
    spread = matmul((distinct - mean[None, :]).T * weight[None, :], distinct - mean[None, :]) / weight.sum()
    size = jnp.diagonal(spread)
    scale = jnp.where(size > tolerance(1.5) * mean**2, size, jnp.inf) ** -0.5
    sizes, axes = lapack.eigh(scale[:, None] * spread * scale[None, :])
    present = sizes > tolerance(0.57)
    rest = scale[:, None] * axes * jnp.where(present, sizes, jnp.inf)[None, :] ** -0.5
    whitener = jnp.block([[jnp.ones((1, 1)), -matmul(mean, rest)[None]], [0 * mean[:, None], rest]])
    return jax.lax.stop_gradient(whitener / jnp.sqrt(1 + present.sum()))


def _with_more(whitener: Array, size: int) -> Array:
    """Further columns have unit spread already."""
    spare = size - len(whitener)
    return jnp.pad(whitener, (0, spare)) + jnp.diag(jnp.arange(size) >= len(whitener))


def _fitted(columns: Array, values: Array, weight: Array, ridge: float = TRACE) -> Array:
    gram = matmul(columns.T * weight[None, :], columns)
    ridged = gram + jnp.maximum(ridge, tolerance(0.85) * jnp.trace(gram)) * jnp.eye(len(gram))
    return matmul(columns, matmul(lapack.inv(ridged), matmul(columns.T * weight[None, :], values)))


def _modifiers(rows: _Rows, action: Array, coded: bool) -> tuple[Array, Array, Array]:
    """Return f with the control last, its whitener, and roughly the mean of g given the state and chances."""
    weight, randomised, states = rows.weight, as_float(rows.centred.any(axis=1)), rows.state.shape[1]
    whitener = _whitener(jnp.eye(states), jnp.ones(states)) if coded else _whitener(rows.state, weight)
    known = jnp.column_stack([weight, rows.state, design.chance_terms(rows.chances, randomised, True)])
    fitted = partial(_fitted, matmul(known, _with_more(whitener, known.shape[1])))

    expected = fitted(action, as_float(rows.free), LEAST_F)
    prompted = design.prompted_part((action - expected) * weight[:, None], rows.centred, randomised)
    earlier = [x.reshape(prompted.shape) for x in design.before(rows.laid_out(prompted))]

    standard = design.standardised(rows.reward[:, None] / jnp.abs(rows.reward).max().clip(1e-30), weight)
    each = rows.laid_out(jnp.column_stack([standard, fitted(standard, weight), weight]))
    sums = (each.cumsum(axis=0) - each).reshape(-1, 3) * weight[:, None]
    control = design.forecast(sums, standard[:, 0], weight, fitted)
    modifiers = jnp.column_stack([known, *earlier, control]) * weight[:, None]
    return modifiers, _with_more(whitener, modifiers.shape[1]), expected


@jit()
def corrected_returns(
    episodes: Episodes, policies: ArrayLike, *, discount: ArrayLike, cost: ArrayLike | None = None
) -> Returns:
    """Estimate what policies would earn over the episodes' T steps, as `iv.randomized` does by default.

    Each observed return is corrected for the actions that a policy would have changed. Where a state never
    saw an action, the step's common effect stands in. Derivatives in the policies and the cost are exact.

    Args:
        episodes: The experiment. Slice its steps for a shorter horizon.
        policies: For states that are codes, (P, S, A) or (P, T, S, A) probabilities. For terms of the state,
            (P, N, T, A). For terms of the action, their k means take the place of the A probabilities.
        discount: γ.
        cost: That of each action, or of each of its terms.
    """
    coded, tables = jnp.ndim(episodes.state) == 2, as_float(policies)
    (count, steps), width = jnp.shape(episodes.reward)[:2], tables.shape[-1]
    require_shape(
        "policies", tables, "P", *([steps] * (tables.ndim > 3) + ["S"] if coded else [count, steps]), width
    )
    rows = _Rows.of(episodes, tables.shape[-2] if coded else None)
    read, weight, free = partial(_by_step, rows.present.T), rows.weight, as_float(rows.free)
    require_shape("cost", price := jnp.zeros(width) if cost is None else as_float(cost), width)
    require_shape("episodes.action", logged := _terms(read(episodes.action), width), len(weight), width)

    # g has mean zero and unit covariance in the free rows. Of dummies, the first is left out.
    terms = jnp.eye(width)[:, int(jnp.ndim(episodes.action) == 2) :]
    centred = logged - (centre := matmul(free, logged)[None, :] / free.sum())
    spread = matmul(terms.T, matmul(matmul(centred.T * free[None, :], centred), terms)) / free.sum()
    whitening = matmul(terms, lapack.inv(lapack.cholesky(spread)).T)
    action = matmul(centred, whitening) * weight[:, None]
    modifiers, whitener, expected = _modifiers(rows, action, coded)

    def laid_out(values: Array) -> Array:
        return jnp.moveaxis(rows.laid_out(values), 1, -1)

    goes_on = jnp.pad(as_float(rows.present[1:]), ((0, 1), (0, 0)))
    going = (
        goes_on if episodes.ended is None else laid_out(weight * (read(episodes.ended) == 0)).at[-1].set(0)
    )
    nudge = design.instrument(rows.scaled, rows.centred, action, as_float(rows.centred.any(axis=1)))
    panel = Panel(
        reward=laid_out(rows.reward),
        weight=laid_out(weight),
        going=going,
        followed=None if episodes.ended is None else going * goes_on,
        free=laid_out(free),
        action=laid_out(action),
        nudge=laid_out(nudge),
        modifiers=rows.laid_out(modifiers),
    )
    experiment = Experiment(
        panel=panel,
        inverses=inverses(panel, whitener),
        units=Units(of_episode=jnp.arange(count), scale=jnp.full(count, (1 - 1 / count) ** -0.5), ways=None),
        discount=as_float(discount),
        steps=jnp.asarray(steps),
        tail=None,
    )

    def of_policy(table: Array) -> Returns:
        means = matmul(rows.laid_out(rows.state), table).reshape(logged.shape) if coded else read(table)
        chosen = matmul(means - centre, whitening)
        charged = weight * matmul(jnp.where(rows.free[:, None], means, logged), price)
        plan = Plan.of(panel, laid_out(chosen), laid_out(chosen - expected), laid_out(charged))
        found = experiment.estimate(None, plan, None)
        return Returns(value=found.value, scores=found.scores)

    return jax.vmap(of_policy)(tables)


@jit("num_states", "lags")
def nudge_basis(
    episodes: Episodes, *, num_states: int | None = None, lags: int = 3, steady: ArrayLike | None = None
) -> Float[Array, "N T Z"]:
    """Return the instrument of `iv.randomized(markov=True)`, for `summarize_rows`.

    With c the centred nudge times the state's terms, it is [steady, cₜ, cₜ₋₁, …], centred within episodes.
    Flatten it, weight the rows by `present` and cluster them by episode.

    Args:
        episodes: The experiment.
        num_states: S, if the states are codes.
        lags: How many earlier nudges identify what the state does.
        steady: (N, T, m) terms of the state that do not move at random; by default a constant.
    """
    chex.assert_scalar_non_negative(lags)
    rows = _Rows.of(episodes, num_states)
    present, steps = as_float(rows.present), len(rows.present)
    today = rows.laid_out((rows.scaled[:, :, None] * rows.state[:, None, :]).reshape(present.size, -1))
    deviation = present * (rows.laid_out(rows.reward) - divide(rows.reward.sum(), present.sum()))
    share = design.lasting_share(present.sum(axis=0), deviation.sum(axis=0), (deviation**2).sum())
    lagged = [
        jnp.pad(today[: steps - lag], ((lag, 0), (0, 0), (0, 0))) - share * today[: steps - lag].sum(0)[None]
        for lag in range(min(lags + 1, steps))
    ]
    constant = present[:, :, None] if steady is None else rows.laid_out(_by_step(rows.present.T, steady))
    return (jnp.concatenate([constant, *lagged], axis=2) * present[:, :, None]).swapaxes(0, 1)
