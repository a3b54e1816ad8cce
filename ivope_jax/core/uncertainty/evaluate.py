"""One fit, then the values of many policies with their standard errors, in bounded memory."""

from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ..features.contract import Features
from ..methods.estimator import Estimator, choose_method
from ..model import Model
from ..numerics.arithmetic import as_float, nan_unless, safe_sqrt, tolerance
from ..numerics.modules import pick
from ..numerics.records import jit, record
from ..numerics.shapes import require_shape
from ..summaries.summary import Summary
from ..values.bellman import Solution
from ..values.horizon import Horizon, single_step
from ..values.quantity import Quantity
from .batches import affordable_lanes, affordable_terms
from .linearisation import ByLevel, Linearisation, for_variances

ANSWERED, NOT_IDENTIFIED, NEVER_ENDS, NO_NEXT_STATES, BAD_INPUT, STALLED, IMPRECISE = range(7)


@record
class Estimate:
    """What `evaluate` returns."""

    value: Array
    std_error: Array
    status: Array


def estimate(linear: Linearisation, quantity: Quantity) -> Estimate:
    return _with_status(linear, quantity, *linear.variance(quantity))


def _with_status(linear: Linearisation, quantity: Quantity, solutions: Solution, variance: Array) -> Estimate:
    value, answered = quantity.total(solutions.estimate), solutions.usable.all()
    looks_ahead = (linear.discount != 0) & (not single_step(linear.horizon))
    sampling, round_off = safe_sqrt(variance), _round_off(linear.model, lax.stop_gradient(solutions))
    # Below discount one, a sum fails to exist only by being too near a pole for these floats.
    endless = jnp.where(linear.discount < 1, IMPRECISE, NEVER_ENDS)
    status = jnp.where(solutions.ends.all(), NOT_IDENTIFIED, endless)
    status = jnp.where(answered, jnp.where(round_off > sampling, IMPRECISE, ANSWERED), status)
    status = jnp.where(solutions.stalled.any(), STALLED, status)
    status = jnp.where(looks_ahead & (not linear.summary.has_next), NO_NEXT_STATES, status)
    status = jnp.where(jnp.isfinite(value + linear.discount), status, BAD_INPUT)
    value, std_error = nan_unless(
        answered, jnp.stack([value, jnp.where(round_off > sampling, round_off, sampling)])
    )
    return Estimate(value=value, std_error=std_error, status=status)


def _round_off(model: Model, solutions: Solution) -> Array:
    """Return how far a value moves if each moment is off in its last digit. In 64 bits that is nothing."""
    if jnp.result_type(float) == jnp.float64:
        return jnp.zeros(())
    scale = model.span.scale[None]
    adjoint, theta = (
        jnp.linalg.norm(x.reshape(-1, *scale.shape[1:]) / scale, axis=2)
        for x in (jax.vmap(model.precondition)(solutions.occupancy), solutions.coefficients)
    )
    return lax.stop_gradient(tolerance(1) * (adjoint * theta).sum())


@jit("horizon", "batch_size", "method", "transitions")
def evaluate(
    summary: Summary,
    features: ArrayLike | Features | None,
    policies: Any,
    *,
    discount: ArrayLike,
    start: ArrayLike,
    horizon: int | None = None,
    batch_size: int | None = None,
    ridge: ArrayLike = 0.0,
    method: str = "two_stage",
    transitions: str = "instrumented",
) -> Estimate:
    """Fit once, and give `value` and `std_error` for each of many policies, a batch at a time.

    Args:
        summary: The logs.
        features: As in `fit`.
        policies: Policies as `value` takes them, along a leading axis. A function has it in its parameters.
        discount: As in `value`.
        start: As in `value`, or with a leading axis, one for each policy. It counts as known.
        horizon: As in `value`.
        batch_size: How many policies to hold in memory at once; by default as many as suit the device.
        ridge: As in `fit`.
        method: As in `fit`.
        transitions: As in `fit`.

    Returns:
        A pytree with the arrays `value`, `std_error` and `status`, each with an entry for every policy.
        The status is 0 if there is a value, and otherwise says why it is NaN: 1, the logs do not identify it;
        2, the fitted process never ends; 3, the logs have no next states; 4, a row is bad or an argument is
        not finite; 5, the iteration for a wide `feature_function` did not converge, and `batch_size=1` would
        solve directly. At 6 the floats have too few digits: the value is NaN, or its round-off passes its
        sampling error and is given as `std_error`. Use 64 bits, or centre the rewards.
        As in `value`, probabilities and the range of the discount are not checked.
    """
    estimator = Estimator.of(summary, features, ridge, choose_method(method, transitions))
    policies, count = estimator.features.read_policies(policies, horizon)
    start, steps = jnp.asarray(start), Horizon.exact(horizon)
    chex.assert_rank(as_float(discount), 0, custom_message="discount must be one number; vmap over several.")
    if own_starts := start.ndim > estimator.features.start_rank:
        require_shape("start", start, count, *start.shape[1:])
    linear = for_variances(estimator, as_float(discount), steps, count)
    affordable = (
        affordable_lanes(estimator, steps)
        if isinstance(linear, ByLevel)
        else affordable_terms(estimator, linear.model, steps)
    )
    most = affordable if batch_size is None else batch_size
    chex.assert_scalar_positive(most)
    linear = linear.iterating(policies, count) if most > 1 else linear

    def quantity(index: Array) -> Quantity:
        own_start = start[index] if own_starts else start
        return Quantity.value_of(estimator.features, pick(policies, index), own_start, steps)

    def of_batch(indices: Array) -> Estimate:
        batch = jax.vmap(quantity)(indices)
        return jax.vmap(partial(_with_status, linear))(batch, *linear.variances(batch))

    # Whole batches only: a remainder would be a second copy of the work to compile.
    turns = -(-count // most)
    batches = jnp.minimum(jnp.arange(count + -count % turns), count - 1).reshape(turns, -1)
    # Without the checkpoint, a gradient would store every batch's intermediate arrays.
    results = lax.map(jax.checkpoint(of_batch, prevent_cse=False), batches)
    return jax.tree.map(lambda leaf: leaf.ravel()[:count], results)
