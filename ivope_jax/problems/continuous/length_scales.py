"""Automatic relevance determination: a length scale for each column of the state, by marginal likelihood.

Two Gaussian processes on (state, action) share the scales. One is for the reward. The other is for the reward
plus the discounted value of the next state under the logging policy, which brings in the columns that matter
only through the transitions. Both are confounded, but they only choose features, and estimate no effect.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from ...core.numerics import lapack
from ...core.numerics.arithmetic import divide, matmul
from ...core.numerics.records import record

# The first rows serve as the centres of a Nyström approximation.
CENTRES = 96
STEPS, RATE = 80, 0.2
DISCOUNT = 0.9
# The log likelihood that a column must add. One that is irrelevant adds about one.
LEAST_GAIN = 6.0
JITTER = 1e-6


@record
class Sample:
    """Logged rows in random order, in standard units.

    Attributes:
        column: The state column behind each coordinate. A category has a coordinate for each level.
        continues: Zero after an ending, and otherwise one. A row that was cut off stays in its state.
        present: Zero for rows that are padding.
    """

    state: Float[Array, "n k"]
    next_state: Float[Array, "n k"]
    column: Int[Array, " k"]
    action: Float[Array, "n j"]
    reward: Float[Array, " n"]
    continues: Float[Array, " n"]
    present: Float[Array, " n"]


@record
class LengthScales:
    """For each state column: one over its length scale, and whether the likelihood needs it."""

    inverse: Float[Array, " columns"]
    relevant: Bool[Array, " columns"]


def _log_determinant(matrix: Array, inverse: Array) -> Array:
    """The factorisation has no derivative, so tr(M⁻¹ dM) is attached to its value."""
    tangent = (inverse * (matrix - lax.stop_gradient(matrix))).sum()
    return 2 * jnp.log(jnp.diagonal(lapack.cholesky(matrix))).sum() + tangent


def _log_likelihood(bumps: Array, present: Array, outcomes: Array, signal: Array) -> Array:
    """Add it up over the outcomes, each with its ratio of signal to noise. The noise is profiled out."""
    prior, bumps = bumps[:CENTRES] + JITTER * jnp.eye(CENTRES), present[:, None] * bumps
    gram, rows = matmul(bumps.T, bumps), present.sum()
    of_prior = _log_determinant(prior, lapack.inv(lax.stop_gradient(prior)))

    def of(outcome: Array, signal: Array) -> Array:
        outcome = present * (outcome - matmul(present, outcome) / rows)
        posterior = prior + signal * gram
        inverse = lapack.inv(lax.stop_gradient(posterior))
        # These minimise the penalised squares, so no derivative need pass through them.
        weights = lax.stop_gradient(signal * matmul(inverse, matmul(outcome, bumps)))
        squares = ((outcome - matmul(bumps, weights)) ** 2).sum()
        squares += matmul(weights, matmul(prior, weights)) / signal + JITTER * rows
        return -(rows * jnp.log(squares) + _log_determinant(posterior, inverse) - of_prior) / 2

    return jax.vmap(of)(outcomes, signal).sum()


def learn_length_scales(sample: Sample, num_columns: int) -> LengthScales:
    """Maximise the likelihood with Adam, and then drop the columns that it can spare, weakest first."""
    import optax

    def of_state(inverse: Array, state: Array) -> Array:
        scale = inverse[sample.column][None, :]
        return kernel(state * scale, sample.state[:CENTRES] * scale)

    def likelihood(params: dict[str, Array], outcome: Array) -> Array:
        action = sample.action * params["action"][None, :]
        bumps = of_state(params["state"], sample.state) * kernel(action, action[:CENTRES])
        return _log_likelihood(bumps, sample.present, jnp.stack([sample.reward, outcome]), params["signal"])

    def backed_up(inverse: Array, outcome: Array) -> Array:
        """Take one step of value iteration."""
        bumps = of_state(inverse, sample.state)
        weighted = sample.present[:, None] * bumps
        moment = matmul(weighted.T, bumps) + 0.1 * bumps[:CENTRES] + JITTER * jnp.eye(CENTRES)
        level = divide(matmul(sample.present, outcome), sample.present.sum())
        weights = lapack.solve(moment, matmul(outcome - level, weighted)[:, None])[:, 0]
        value = level + matmul(of_state(inverse, sample.next_state), weights)
        return sample.reward + DISCOUNT * sample.continues * jnp.clip(value, outcome.min(), outcome.max())

    optimizer = optax.adam(optax.cosine_decay_schedule(RATE, STEPS, 0.2), b2=0.9)

    def step(carry: tuple[Any, Any, Array], _: None) -> tuple[tuple[Any, Any, Array], None]:
        logs, state, outcome = carry
        gradient = jax.grad(lambda logs: -likelihood(jax.tree.map(jnp.exp, logs), outcome))(logs)
        update, state = optimizer.update(gradient, state)
        logs = jax.tree.map(lambda log: jnp.clip(log, -7, 7), optax.apply_updates(logs, update))
        return (logs, state, backed_up(jnp.exp(logs["state"]), outcome)), None

    first = {
        "state": jnp.full(num_columns, -jnp.log(num_columns) / 2),
        "action": jnp.full(sample.action.shape[1], -1.0),
        "signal": jnp.zeros(2),
    }
    (logs, _, outcome), _ = lax.scan(step, (first, optimizer.init(first), sample.reward), length=STEPS)
    params = jax.tree.map(jnp.exp, logs)

    def try_without(carry: tuple[Array, Array], column: Array) -> tuple[tuple[Array, Array], None]:
        # One at a time, so that of two columns which say the same one is kept.
        fewer = jnp.where(jnp.arange(num_columns) == column, 0, carry[0])
        height = likelihood(params | {"state": fewer}, outcome)
        spared = height > carry[1] - LEAST_GAIN
        return (jnp.where(spared, fewer, carry[0]), jnp.where(spared, height, carry[1])), None

    # The first turn drops no column, and only finds the height.
    turns = jnp.append(num_columns, jnp.argsort(params["state"]))
    (kept, _), _ = lax.scan(try_without, (params["state"], jnp.full((), -jnp.inf, float)), turns)
    return LengthScales(inverse=params["state"], relevant=kept > 0)


def squared_distances(points: Float[Array, "n k"], centres: Float[Array, "m k"]) -> Float[Array, "n m"]:
    lengths = (points**2).sum(axis=1)[:, None] + (centres**2).sum(axis=1)[None, :]
    return lengths - 2 * matmul(points, centres.T)


def kernel(points: Float[Array, "n k"], centres: Float[Array, "m k"]) -> Float[Array, "n m"]:
    """Return exp(−‖x − c‖² / 2), for coordinates that are in units of their length scales."""
    return jnp.exp(-squared_distances(points, centres) / 2)
