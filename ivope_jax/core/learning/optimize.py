"""Learning a policy by gradient ascent on value − κ × standard error."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jax.typing import ArrayLike

from ..features.contract import Features
from ..methods.contract import Method
from ..methods.estimator import Estimator, choose_method
from ..numerics.arithmetic import as_float
from ..numerics.modules import Tree, as_partial, hide_statics, is_traceable, show_statics
from ..numerics.records import jit
from ..summaries.summary import Summary
from ..values.horizon import Horizon
from .ascent import Ascent, ascend
from .goals import Goal, ModelGoal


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
    With per-row features, the value's weight on the rows may grow eightfold. No step may double either.

    It compiles once for each `apply`, `optimizer` and set of shapes. To change the data that a function
    reads without compiling again, pass `jax.tree_util.Partial(function, data)`. It composes with `jit` and
    `vmap`; `grad` does not pass through the search.

    Args:
        summary: The logs.
        features: As in `fit`.
        apply: Maps the parameters to a policy, in a form that `value` takes.
        params: The first parameters: any pytree or module, whose floats are learned. The logging policy is
            the safest place to begin.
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
    free = jax.tree.map(lambda leaf: leaf if _is_float(leaf) else None, params)
    if not jax.tree.leaves(free):
        raise AssertionError("params holds no floats, so there is nothing to learn. Write 0.0 for 0.")
    fixed = hide_statics(jax.tree.map(lambda leaf: None if _is_float(leaf) else leaf, params))
    first = Partial(_of_whole, as_partial(start), fixed) if callable(start) else start
    arguments = (Partial(_of_whole, as_partial(apply), fixed), free, discount, first, pessimism)
    ascent = _optimize(
        summary, features, ridge, arguments, choose_method(method, transitions), horizon, optimizer, steps
    )
    return replace(ascent, params=_whole(fixed, ascent.params))


def _is_float(leaf: object) -> bool:
    return is_traceable(leaf) and jnp.issubdtype(jnp.result_type(leaf), jnp.floating)


def _whole(fixed: Tree, free: Tree) -> Tree:
    return jax.tree.map(
        lambda one, other: other if one is None else one,
        free,
        show_statics(fixed),
        is_leaf=lambda node: node is None,
    )


def _of_whole(function: Callable[[Tree], object], fixed: Tree, free: Tree) -> object:
    return function(_whole(fixed, free))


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
    apply, params, discount, start, pessimism = arguments
    estimator = Estimator.of(summary, features, ridge, method)
    setting = {"discount": discount, "pessimism": pessimism, "horizon": Horizon.exact(horizon)}
    goal = ModelGoal(estimator=estimator, apply=apply, start=start, **setting)
    return climb(goal, params, optimizer=optimizer, steps=steps)


def climb(goal: Goal, params: Any, *, optimizer: Any, steps: int) -> Ascent:
    """Do the work of `optimize`."""
    import optax

    # The gradients are exact, so their signs suffice; and signs do not fade as a softmax saturates.
    optimizer = optax.rprop(0.1, max_step_size=0.5) if optimizer is None else optimizer
    objective, danger, limit, unit = goal.objective()
    return ascend(objective, danger, limit, jax.tree.map(as_float, params), optimizer, steps, unit)
