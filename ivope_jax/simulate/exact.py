"""Exact values by dynamic programming. It shares only LAPACK with the estimators that it judges."""

import numpy as np
from jax import Array

from ..core.numerics import lapack
from ..core.numerics.arithmetic import tolerance
from ..core.numerics.backend import lax, xp
from ..errors import InputError
from .process import Floats, Process


class Planner:
    """The MDP that a policy faces when it acts without seeing the confounder.

    The confounder's terms are additive with mean zero, so they average out even when it persists.
    """

    def __init__(self, process: Process, discount: Array | float) -> None:
        self.discount = discount
        self.factors = xp.asarray(process.factors)
        self.landing = xp.asarray(process.landing.mean(axis=0)[:, :-1])
        self.rewards: Array = xp.asarray(process.rewards)
        if process.payoff is not None:
            self.rewards = self.rewards + process.factors @ process.payoff

    def action_values(self, next_values: Array) -> Array:
        return self.rewards + self.discount * (self.factors @ (self.landing @ next_values))

    def finite_values(self, steps: Array) -> Array:
        """Return each state's value under the (H, S, A) policy `steps`, by backward induction."""

        def back(values: Array, policy: Array) -> tuple[Array, None]:
            return (policy * self.action_values(values)).sum(axis=1), None

        return lax.scan(back, xp.zeros(len(self.rewards)), steps, reverse=True)[0]

    def values(self, policy: Array) -> Array:
        """Solve Bellman's equation from factor to factor, with no S × S table. An endless sum is NaN."""
        rewards = (policy * self.rewards).sum(axis=1)
        factors = xp.einsum("sa,sak->sk", policy, self.factors)
        chain, leak = self.landing @ factors, tolerance(0.64)
        identity = xp.eye(len(chain))
        durations = lapack.solve(identity - (1 - leak) * chain, xp.ones((len(chain), 1)))
        endless = (self.discount == 1) & (leak * durations.max() > 0.1)
        onward = lapack.solve(identity - self.discount * chain, (self.landing @ rewards)[:, None])[:, 0]
        return (rewards + self.discount * factors @ onward) * xp.where(endless, xp.nan, 1)

    def value(self, policy: Array, start: Array, horizon: int | None) -> Array:
        if horizon is None:
            return start @ self.values(policy)
        return start @ self.finite_values(xp.broadcast_to(policy, (horizon, *policy.shape[-2:])))

    def best_policy(self) -> Floats:
        """Run policy iteration. Only a gain beyond rounding changes an action, so ties cannot cycle."""
        one_hot = xp.eye(self.rewards.shape[1])
        choice = xp.asarray(self.rewards).argmax(axis=1)
        while True:
            values = with_an_end(self.values(one_hot[choice]))
            options = self.action_values(values)
            gains = options.max(axis=1) > values + 1e-10 * np.abs(options).max()
            if not gains.any():
                return np.asarray(one_hot[choice])
            choice = xp.where(gains, options.argmax(axis=1), choice)


def with_an_end(values: Array) -> Array:
    if np.isnan(values).any():
        raise InputError("This world's episodes do not end. Use a discount below 1, or a horizon.")
    return values
