"""A start that was counted from the logs draws its states' fixed effects along with them."""

from typing import Any

import jax
from jax import Array

from .. import equations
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
