"""Learning a policy by gradient ascent on value − κ × standard error."""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial
from jax.typing import ArrayLike

from ..features.contract import Features
from ..methods.contract import Method
from ..methods.estimator import Estimator, choose_method
from ..numerics.arithmetic import as_float, safe_sqrt
from ..numerics.records import jit
from ..statistics.stability import amplification, amplification_limit, weight_length
from ..summaries.summary import Summary, pool
from ..uncertainty.evaluate import estimate
from ..uncertainty.linearisation import for_variances
from ..values.horizon import Horizon
from ..values.quantity import Quantity
from .ascent import Ascent, ascend

# A search on covering features may put so many times the first policy's weight on the rows' errors.
MOST_WEIGHT_GROWTH = 8


def optimize(
    summary: Summary,
    features: ArrayLike | Features | None,
    apply: Callable[[Any], Any],
    params: Any,
    *,
    discount: ArrayLike,
    start: ArrayLike | Callable[[Any], ArrayLike],
    horizon: int | None = None,
    pessimism: ArrayLike = 1.0,
    optimizer: Any = None,
    steps: int = 300,
    ridge: ArrayLike = 0.0,
    method: str = "two_stage",
    transitions: str = "instrumented",
) -> Ascent:
    """Maximise `value` − `pessimism` × `std_error` over a policy's parameters, in one compiled loop.

    The logs are fitted once, and gradients pass through the standard error too. A step is halved if it
    leads to a policy that has no value, or under which the fitted process magnifies errors twice as much as
    a true MDP can. If the first policy is already that far, or the discount is 1, the limit is twice its own.

    It compiles once for each `apply`, `optimizer` and set of shapes. To change the data that a function
    reads without compiling again, pass `jax.tree_util.Partial(function, data)`. It composes with `jit` and
    `vmap`; `grad` does not pass through the search.

    Args:
        summary: The logs.
        features: As in `fit`.
        apply: Maps the parameters to a policy, in a form that `value` takes.
        params: The first parameters, a pytree of floats. The logging policy is the safest place to begin.
        discount: As in `value`.
        start: As in `value`, or a function of the parameters, which per-row summaries need.
        horizon: As in `value`.
        pessimism: κ, the price of one standard error.
        optimizer: Any optax optimiser; by default Rprop. It minimises minus the objective, in units of the
            logged rewards' standard deviation, and is given `value`, `grad` and `value_fn`. That loss may be
            negative, so an optimiser that needs its least value, as `polyak_sgd` does, must be told it.
        steps: The most steps to take. Halving a step counts as one.
        ridge: As in `fit`.
        method: As in `fit`.
        transitions: As in `fit`.

    Returns:
        The best parameters met, and how the search went. They are NaN if the first policy has no value.
    """
    chex.assert_scalar_positive(steps)
    arguments = (_as_pytree(apply), params, discount, _as_pytree(start), pessimism)
    return _optimize(
        summary, features, ridge, arguments, choose_method(method, transitions), horizon, optimizer, steps
    )


def _as_pytree(argument: Any) -> Any:
    return Partial(argument) if callable(argument) and not isinstance(argument, Partial) else argument


@jit("method", "horizon", "optimizer", "steps")
def _optimize(
    summary: Summary,
    features: Any,
    ridge: Any,
    arguments: Any,
    method: Method,
    horizon: Any,
    optimizer: Any,
    steps: int,
) -> Ascent:
    estimator = Estimator.of(summary, features, ridge, method)
    return climb(estimator, *arguments, horizon=Horizon.exact(horizon), optimizer=optimizer, steps=steps)


def climb(
    estimator: Estimator,
    apply: Callable[[Any], Any],
    params: Any,
    discount: ArrayLike,
    start: Any,
    pessimism: ArrayLike,
    *,
    horizon: Horizon | None,
    optimizer: Any,
    steps: int,
) -> Ascent:
    """Do the work of `optimize`."""
    import optax

    summary, features, gamma = estimator.summary, estimator.features, as_float(discount)
    linear = for_variances(estimator, gamma, horizon)

    def quantity(params: Any) -> Quantity:
        return Quantity.value_of(
            features, apply(params), start(params) if callable(start) else start, horizon
        )

    def objective(params: Any) -> Array:
        found = estimate(linear, quantity(params))
        return found.value - as_float(pessimism) * found.std_error

    def magnification(params: Any) -> Array:
        value = quantity(params)
        policy, target = jax.tree.map(lambda terms: terms[0], (value.policies, value.targets))
        if features.covering:
            return weight_length(linear.model, policy, target, gamma, horizon)
        return amplification(linear.model, policy, gamma, horizon)

    def limit(first: Array) -> Array:
        return MOST_WEIGHT_GROWTH * first if features.covering else amplification_limit(first, gamma)

    # The gradients are exact, so their signs suffice; and signs do not fade as a softmax saturates.
    optimizer = optax.rprop(0.1, max_step_size=0.5) if optimizer is None else optimizer
    params = jax.tree.map(as_float, params)
    return ascend(objective, magnification, limit, params, optimizer, steps, unit=_reward_spread(summary))


def _reward_spread(summary: Summary) -> Array:
    count, total, ssd = pool((summary.count, summary.total, summary.ssd), jnp.sum, lambda pooled: pooled)
    # Constant rewards have only round-off for a spread.
    spread = jnp.maximum(safe_sqrt(ssd / count), 1e-6 * jnp.abs(total / count))
    return lax.stop_gradient(jnp.where(spread > 0, spread, 1))
