"""Correct each episode's return for the actions that a policy would have changed.

This is Robins's g-estimation of a structural nested mean model. From the last step to the first,

    Y = r + γU                   the return from here, were the policy followed after this step
    Y ≈ fᵀη + fᵀβ g(a)           by two-stage regression, with the nudge Z as the instrument for g(a)
    U = Y + fᵀβ (g(π) − g(a))    the return, were it followed at this step too

where f describes the past and g the action. The value is the mean of U at the first step.
"""

import operator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from ..numerics.arithmetic import divide, einsum, matmul
from ..numerics.backend import xp
from ..numerics.matrices import times, transposed_times
from ..numerics.records import record
from ..numerics.rows import Matrix


@record
class Panel:
    """N episodes over T steps, or one of those steps. Where an episode has no row, all is zero.

    Attributes:
        going: Whether the episode did not end there.
        followed: Whether it went on, and its sequel is known. None if that is so of all that went on.
        free: Whether a policy may change the action.
        action: g(a), with mean zero and unit covariance.
        nudge: Z, which has mean zero given the past, and is scaled so that the mean of Z gᵀ is the identity.
        modifiers: f, which begins with a constant. It was known before the nudge was drawn.
    """

    reward: Float[Array, "T N"]
    weight: Float[Array, "T N"]
    going: Float[Array, "T N"]
    followed: Float[Array, "T N"] | None
    free: Float[Array, "T N"]
    action: Float[Array, "T k N"]
    nudge: Float[Array, "T k N"]
    modifiers: Matrix


@record
class Inverses:
    """For each step, what turns moments into coefficients: for the return, and for a lost sequel.

    Attributes:
        leverage: The share of their noise that the rows' residuals hide, on average.
        first_stage: The inverse of `pooled_first_stage`, which is the same at every step.
    """

    effects: Float[Array, "T m m"]
    sequel: Float[Array, "T q q"] | None
    leverage: Float[Array, " T"]
    first_stage: Float[Array, "T k k"]


@record
class Plan:
    """What a policy changes in the rows of a panel.

    Attributes:
        shift: g(π) − g(a).
        aim: The part of that which could be foreseen before the nudge was drawn.
        cost: The policy's mean cost, or that of the logged action where it is not free.
    """

    shift: Float[Array, "T k N"]
    aim: Float[Array, "T k N"]
    cost: Float[Array, "T N"]

    @staticmethod
    def of(panel: Panel, action: Array, foreseen: Array, cost: Array) -> "Plan":
        """Take a policy's mean g, and a forecast of its shift that may be off by a constant at each step."""
        weight, shift = panel.weight * panel.free, panel.free[:, None] * (action - panel.action)
        rest = divide(einsum("tkn,tn->tk", shift - foreseen, weight), weight.sum(axis=1)[:, None])
        return Plan(shift=shift, aim=foreseen + rest[:, :, None], cost=cost)


def pooled_first_stage(panel: Panel, factor: Float[Array, " N"] | None = None) -> Float[Array, "k k"]:
    """Return the mean of Z gᵀ over the free rows of all steps, with each episode's weight times a factor."""
    weight = panel.weight * panel.free
    by_episode, mass = einsum("tjn,tkn->jkn", weight[:, None] * panel.nudge, panel.action), weight.sum(axis=0)
    factor = xp.ones_like(mass) if factor is None else factor
    return divide(matmul(by_episode, factor), matmul(mass, factor))


def corrected_return(
    panel: Panel,
    inverses: Inverses,
    plan: Plan,
    discount: Array,
    steps: Int[Array, ""],
    ending: Float[Array, " N"],
    change: Float[Array, " N"],
) -> Array:
    """Return the value over the first `steps` steps, after which each episode is worth its `ending`.

    `change` must be zero. The gradient in it is that in the logarithm of each episode's weight, which gives
    the scores, and needs no derivative of the inverses.
    """
    known = inverses.first_stage[0]
    rescale = 2 * known - matmul(known, matmul(pooled_first_stage(panel, 1 + change), known))

    def back(later: Array, step: tuple[Array, Panel, Inverses, Plan]) -> tuple[Array, None]:
        number, rows, inverse, policy = step
        moved = change / (1 - inverse.leverage)  # As in a jackknife.
        outcome = rows.reward + discount * _sequel(rows, inverse, later, change)
        instruments, regressors = (
            jnp.pad(x, ((1, 0), (0, 0)), constant_values=1) for x in (rows.nudge, rows.action)
        )
        slopes, residual = _regress(rows, inverse.effects, instruments, regressors, outcome, moved)
        # Thin states are shrunk, and f may miss what the policy reads. The residuals then still hold some of
        # the policy's effect, and weighting them by the nudge recovers its mean.
        weight, along = rows.weight * (1 + moved), _dot(policy.aim, matmul(rescale, rows.nudge))
        missed = divide(matmul(weight, along * residual), weight.sum())
        corrected = outcome - policy.cost + _dot(policy.shift, slopes[1:]) + missed
        return jnp.where(number < steps, corrected, later), None

    first = lax.scan(back, ending, (jnp.arange(len(panel.weight)), panel, inverses, plan), reverse=True)[0]
    weight = panel.weight[0] * (1 + change)
    return matmul(weight, first) / weight.sum()


def _dot(left: Float[Array, "k N"], right: Float[Array, "k N"]) -> Float[Array, " N"]:
    """Written out, so short a sum fuses with what surrounds it."""
    return reduce(operator.add, left * right)


def _regress(
    rows: Panel, inverse: Array, instruments: Array, regressors: Array, outcome: Array, change: Array
) -> tuple[Float[Array, "j N"], Float[Array, " N"]]:
    """Regress on f ⊗ regressors. Return each row's slope on each regressor, and its residual."""
    # Returns far from zero would lose digits.
    centred = outcome - divide(matmul(rows.weight, outcome), rows.weight.sum())
    fit = rows.modifiers, inverse, instruments * rows.weight[None, :]
    slopes = _slopes(*fit, centred)
    slopes += _reweighted(*fit, centred - _dot(slopes, regressors), change)
    return slopes, centred - _dot(slopes, regressors)


def _slopes(modifiers: Matrix, inverse: Array, instruments: Array, outcome: Array) -> Array:
    moments = jax.vmap(partial(transposed_times, modifiers))(jnp.stack([z * outcome for z in instruments]))
    return jax.vmap(partial(times, modifiers))(matmul(inverse, moments.ravel()).reshape(moments.shape))


@jax.custom_jvp
def _reweighted(
    modifiers: Matrix, inverse: Array, instruments: Array, residual: Array, change: Array
) -> Array:
    """Return what no change in the weights adds to the slopes. Its derivative is the fit to the residuals."""
    return jnp.zeros_like(instruments)


@_reweighted.defjvp
def _reweighted_jvp(given: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    modifiers, inverse, instruments, residual, _ = given
    return jnp.zeros_like(instruments), _slopes(modifiers, inverse, instruments, residual * tangents[-1])


def _sequel(rows: Panel, inverse: Inverses, later: Array, change: Array) -> Array:
    """Return U. Where it is unknown f predicts it, and those who were followed stand in for the rest."""
    if rows.followed is None or inverse.sequel is None:
        return rows.going * later
    known, ones = replace(rows, weight=rows.weight * rows.followed), jnp.ones((1, len(later)))
    surprise = _regress(known, inverse.sequel, ones, ones, later, change)[1]
    stands_for = divide(matmul(rows.weight * rows.going, 1 + change), matmul(known.weight, 1 + change))
    return rows.going * (later - surprise) + rows.followed * stands_for * surprise
