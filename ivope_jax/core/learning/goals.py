"""What a search maximises: value − κ × standard error, for each kind of estimate."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from ..methods.estimator import Estimator
from ..model import Model
from ..numerics.arithmetic import as_float, matmul, safe_sqrt
from ..numerics.records import record
from ..returns.correction import Plan
from ..returns.experiment import Experiment
from ..statistics.stability import amplification, amplification_limit, weight_length
from ..summaries.summary import pool
from ..uncertainty.evaluate import estimate
from ..uncertainty.linearisation import for_variances
from ..values.horizon import Horizon, single_step
from ..values.quantity import Quantity

Function = Callable[[Any], Any]
# A search on per-row features may put so many times the first policy's weight on the rows' errors.
MOST_WEIGHT_GROWTH = 8


class Objective(NamedTuple):
    """As `ascend` takes them."""

    height: Function
    danger: Function
    limit: Function
    unit: Array


class Goal(ABC):
    @abstractmethod
    def objective(self) -> Objective:
        """Do the work that no policy enters into, and return functions of the parameters."""


class Slope(NamedTuple):
    """An `Objective` at one point, with the `limit` that its `danger` would set if it were the first."""

    height: Array
    gradient: Array
    danger: Array
    limit: Array
    unit: Array


def slope(goal: Goal, params: Any) -> Slope:
    """The gradient is flat, in the order of the parameters' leaves."""
    height, danger, limit, unit = goal.objective()
    value, gradient = jax.value_and_grad(height)(params)
    return Slope(value, ravel_pytree(gradient)[0], risk := danger(params), limit(risk), unit)


@record
class ModelGoal(Goal):
    """The value in the fitted model. `apply` gives the policy, and `start` may be a function too."""

    estimator: Estimator
    apply: Function
    start: Any
    discount: ArrayLike
    pessimism: ArrayLike
    horizon: Horizon | None

    def objective(self) -> Objective:
        features, gamma, horizon = self.estimator.features, as_float(self.discount), self.horizon
        linear = for_variances(self.estimator, gamma, horizon)

        def quantity(params: Any) -> Quantity:
            start = self.start(params) if callable(self.start) else self.start
            return Quantity.value_of(features, self.apply(params), start, horizon)

        def height(params: Any) -> Array:
            found = estimate(linear, quantity(params))
            return found.value - as_float(self.pessimism) * found.std_error

        def danger(params: Any) -> Array:
            value = quantity(params)
            policy, target = jax.tree.map(lambda terms: terms[0], (value.policies, value.targets))
            return _magnification(linear.model, policy, target, gamma, horizon)

        unit = _reward_spread(*self.estimator.summary.moments)
        return Objective(height, danger, partial(_limit, gamma), unit)


@record
class ReturnGoal(Goal):
    """The corrected observed return, of a policy that puts weights on K actions in each of S states.

    Attributes:
        weights: Gives those from the parameters, and `later` the policy as any tail takes it.
        terms: Each action's g.
        expected: Roughly the mean of the logged g, given the past.
        logged_cost: That of each row's own action.
    """

    experiment: Experiment
    weights: Function
    later: Function | None
    state: Int[Array, "T N"]
    terms: Float[Array, "K k"]
    cost: Float[Array, "S K"]
    expected: Float[Array, "T k N"]
    logged_cost: Float[Array, "T N"]
    pessimism: ArrayLike

    def objective(self) -> Objective:
        experiment, panel, later = self.experiment, self.experiment.panel, self.later
        linear = experiment.linearised_tail()

        def height(params: Any) -> Array:
            weights, term = self.weights(params), None
            cost = jnp.where(panel.free, (weights * self.cost).sum(axis=1)[self.state], self.logged_cost)
            action = matmul(weights, self.terms)[self.state].swapaxes(1, 2)
            plan = Plan.of(panel, action, action - self.expected, cost)
            if linear and later:
                targets = jnp.zeros((1, linear.model.features.width))
                term = Quantity(policies=later(params)[None], targets=targets, signs=jnp.ones(1))
            found = experiment.estimate(linear, plan, term)
            return found.value - as_float(self.pessimism) * safe_sqrt(experiment.units.variance(found.scores))

        unit = _reward_spread(panel.weight, panel.weight * panel.reward, 0 * panel.weight)
        if not (linear and later):
            return Objective(height, lambda _: jnp.zeros(()), jnp.ones_like, unit)
        model, rows = linear.model, linear.summary.count / linear.summary.num_rows

        def danger(params: Any) -> Array:
            policy = later(params)
            target = None if model.features.finite else model.features.next_features(policy, rows)
            return _magnification(model, policy, target, linear.discount, linear.horizon)

        return Objective(height, danger, partial(_limit, linear.discount), unit)


def _magnification(model: Model, policy: Any, target: Any, discount: Array, horizon: Horizon | None) -> Array:
    """Return how much the fitted process magnifies errors, and the weight that the value puts on them.

    Per-row features give some rows negative visits, and a search would gain by acting badly in just those.
    """
    features, one = model.features, jnp.ones(())
    amplified = one if features.covering else amplification(model, policy, discount, horizon)
    if features.finite:
        return jnp.stack([amplified, one])
    counts = features.covering | ((discount > 0) & (not single_step(horizon)))
    return jnp.stack(
        [amplified, jnp.where(counts, weight_length(model, policy, target, discount, horizon), 1)]
    )


def _limit(discount: Array, first: Array) -> Array:
    return jnp.stack([amplification_limit(first[0], discount), MOST_WEIGHT_GROWTH * first[1]])


def _reward_spread(*moments: Array) -> Array:
    count, total, ssd = pool((moments[0], moments[1], moments[2]), jnp.sum, lambda pooled: pooled)
    # Constant rewards have only round-off for a spread.
    spread = jnp.maximum(safe_sqrt(ssd / count), 1e-6 * jnp.abs(total / count))
    return lax.stop_gradient(jnp.where(spread > 0, spread, 1))
