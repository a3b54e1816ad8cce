"""Starts beside absorbed effects. Each moves the intercept, and a counted one draws its states' effects."""

from dataclasses import replace
from typing import Any

import jax
from jax import Array
from jaxtyping import Float

from .. import equations
from ..methods.estimator import Estimator
from ..model import Model
from ..numerics.arithmetic import divide, matmul
from ..numerics.backend import lax, vmap, xp
from ..numerics.records import record
from ..uncertainty.starts import LoggedStarts
from ..values.horizon import Horizon, policy_at, single_step
from ..values.quantity import Quantity
from .dummies import Dummies


@record
class AbsorbedStarts(LoggedStarts):
    """`levels` holds those of each start state."""

    levels: Dummies

    def scores_in(
        self,
        summary: Any,
        model: Any,
        quantity: Quantity,
        theta: Array,
        discount: Array,
        horizon: Horizon | None,
    ) -> Array:
        """The effects in each start state's value are those in the discounted Bellman residuals."""
        reward, absorption = summary.mean + summary.absorbed.reward, model.features.absorption

        def residuals(policy: Array, theta: Array) -> Array:
            now = reward - matmul(model.features.logged, theta)
            if model.dynamics is None or single_step(horizon):
                return now
            if horizon is None:
                return divide(now + discount * matmul(policy, theta), 1 - discount)
            return _over_horizon(model, reward, policy, discount, horizon)

        total = matmul(quantity.signs, vmap(residuals)(quantity.policies, theta))
        dummies, count = absorption.dummies, absorption.count
        effects = self.levels.at(dummies.regress(dummies.sums(count * total), count))
        return self.scores(model.features, quantity, theta, effects)


def _over_horizon(model: Model, reward: Array, policy: Array, discount: Array, horizon: Horizon) -> Array:
    features: Any = model.features

    def back(later: tuple[Array, Array], step: Array) -> tuple[tuple[Array, Array], None]:
        next_values, total = later
        theta = equations.backup(model.reward_coefficients, model.dynamics, next_values)
        total = reward + next_values - matmul(features.logged, theta) + discount * total
        now = discount * matmul(policy_at(policy, step), theta), total
        return jax.tree.map(lambda new, old: xp.where(step < horizon.steps, new, old), now, later), None

    return lax.scan(back, (0 * reward, 0 * reward), xp.arange(horizon.room), reverse=True)[0][1]


def restarted(estimator: Estimator, shares: Float[Array, " levels"], instrumented: bool) -> Estimator:
    """Make the intercept stand for the mean of the effects under some shares of their levels."""
    summary: Any = estimator.summary
    features: Any = estimator.features
    old, new = features.absorption, features.absorption.starting_at(shares)
    reward = summary.mean + summary.absorbed.reward
    projected, more = old.moved_to(new, summary.mean, reward), new.leverage - old.leverage
    features = replace(features, absorption=new, rows=old.moved_to(new, features.rows, features.logged))
    absorbed = replace(summary.absorbed, reward=reward - projected, leverage=summary.absorbed.leverage - more)
    summary = replace(summary, total=summary.count * projected, absorbed=absorbed)
    if instrumented:
        summary = replace(summary, instrument=summary.instrument.with_intercept(new.intercept, more))
    return replace(
        estimator, features=features, summary=summary if instrumented else features.uninstrumented(summary)
    )
