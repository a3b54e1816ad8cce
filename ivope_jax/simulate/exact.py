"""Exact values by dynamic programming. It shares no code with the estimators that it judges."""

import numpy as np

from ..errors import InputError
from .process import Floats, Process


class Planner:
    """The MDP that a policy faces when it acts without seeing the confounder.

    The confounder's terms are additive with mean zero, so they average out even when it persists.
    """

    def __init__(self, process: Process, discount: float) -> None:
        self.discount = discount
        self.factors = process.factors
        self.landing = process.landing.mean(axis=0)[:, :-1]
        self.rewards = process.rewards
        if process.payoff is not None:
            self.rewards = self.rewards + process.factors @ process.payoff

    def action_values(self, next_values: Floats) -> Floats:
        return self.rewards + self.discount * (self.factors @ (self.landing @ next_values))

    def finite_values(self, steps: Floats) -> Floats:
        """Return each state's value under the (H, S, A) policy `steps`, by backward induction."""
        values = np.zeros(len(self.rewards))
        for policy in steps[::-1]:
            values = (policy * self.action_values(values)).sum(axis=1)
        return values

    def values(self, policy: Floats) -> Floats:
        """Solve Bellman's equation in the chain from factor to factor, which needs no S × S table."""
        rewards = (policy * self.rewards).sum(axis=1)
        factors = np.einsum("sa,sak->sk", policy, self.factors)
        chain = self.landing @ factors
        identity = np.eye(len(chain))
        if self.discount == 1:
            durations = np.linalg.solve(identity - (1 - 1e-10) * chain, np.ones(len(chain)))
            if durations.max() > 1e9:
                raise InputError("This world's episodes do not end. Use a discount below 1, or a horizon.")
        onward = np.linalg.solve(identity - self.discount * chain, self.landing @ rewards)
        return rewards + self.discount * factors @ onward

    def best_policy(self) -> Floats:
        """Run policy iteration. Only a gain beyond rounding changes an action, so ties cannot cycle."""
        one_hot = np.eye(self.rewards.shape[1])
        choice = self.rewards.argmax(axis=1)
        while True:
            values = self.values(one_hot[choice])
            options = self.action_values(values)
            gains = options.max(axis=1) > values + 1e-10 * np.abs(options).max()
            if not gains.any():
                return one_hot[choice]
            choice = np.where(gains, options.argmax(axis=1), choice)
