"""Learning a policy by gradient ascent on value − κ × standard error."""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial
from jax.typing import ArrayLike

from . import theorem
from .amplification import amplification, amplification_limit
from .ascent import Ascent, ascend
from .assessment import Estimator
from .bellman import Solution, solve
from .estimators import as_matrix
from .influences import differentiate, variance
from .model import Model
from .numerics import as_float, safe_sqrt
from .records import jit
from .summary import Summary, pool
from .values import checked_policy, start_target


def optimize(
    summary: Summary,
    features: ArrayLike | None,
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
            logged rewards' standard deviation, and is given `value`, `grad` and `value_fn`.
        steps: The most steps to take. Halving a step counts as one.
        ridge: As in `fit`.
        method: As in `fit`.
        transitions: As in `fit`.

    Returns:
        The best parameters met, and how the search went. They are NaN if the first policy has no value.
    """
    chex.assert_scalar_positive(steps)
    estimator = Estimator(
        summary=summary, features=features, ridge=ridge, method=method, transitions=transitions
    )
    apply, start = _as_pytree(apply), _as_pytree(start)
    return _optimize(estimator, apply, params, discount, start, pessimism, horizon, optimizer, steps)


def _as_pytree(argument: Any) -> Any:
    return Partial(argument) if callable(argument) and not isinstance(argument, Partial) else argument


@jit("horizon", "optimizer", "steps")
def _optimize(
    estimator: Estimator,
    apply: Callable[[Any], Any],
    params: Any,
    discount: ArrayLike,
    start: Any,
    pessimism: ArrayLike,
    horizon: int | None,
    optimizer: Any,
    steps: int,
) -> Ascent:
    import optax

    summary, gamma = estimator.summary, as_float(discount)
    # Fitted and linearised once: in the loop, an influence function costs only the pull back.
    model, influence_of = differentiate(estimator.fit, summary)  # type: ignore[arg-type]
    assert isinstance(model, Model)

    def solved(model: Model, params: Any) -> Solution:
        policy = checked_policy(model, apply(params), horizon)
        target = start_target(model, policy, start(params) if callable(start) else start)
        return solve(model, policy, target, gamma, horizon)

    def std_error(params: Any, solution: Solution) -> Array:
        if theorem.applies(summary, horizon, estimator.method, estimator.transitions):
            expansion = theorem.expand(summary, as_matrix(estimator.features), model, solution)
            return safe_sqrt(expansion.variance(summary))
        by_model = jax.grad(lambda model: solved(model, params).estimate, allow_int=True)(model)
        return safe_sqrt(variance(influence_of(by_model)))

    def objective(params: Any) -> Array:
        solution = solved(model, params)
        return solution.value - as_float(pessimism) * std_error(params, solution)

    def danger(params: Any) -> Array:
        return amplification(model, as_matrix(apply(params)), gamma, horizon)

    def limit(first: Array) -> Array:
        return amplification_limit(first, gamma)

    # The gradients are exact, so their signs suffice; and signs do not fade as a softmax saturates.
    optimizer = optax.rprop(0.1, max_step_size=0.5) if optimizer is None else optimizer
    params = jax.tree.map(as_float, params)
    return ascend(objective, danger, limit, params, optimizer, steps, unit=_reward_spread(summary))


def _reward_spread(summary: Summary) -> Array:
    count, total, ssd = pool((summary.count, summary.total, summary.ssd), jnp.sum, lambda pooled: pooled)
    # Constant rewards have only round-off for a spread.
    spread = jnp.maximum(safe_sqrt(ssd / count), 1e-6 * jnp.abs(total / count))
    return lax.stop_gradient(jnp.where(spread > 0, spread, 1))
