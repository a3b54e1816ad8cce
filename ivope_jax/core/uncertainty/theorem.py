"""Theorem 4.2 for the two-stage estimator, one target cᵀθ at a time.

With the adjoint (Σ̂ − γB̂)⁻ᵀc held fixed, the theorem's f and its derivative in ρ involve only two numbers for
each (s, a): adjointᵀφ and θ̂ᵀφ. That makes it far cheaper than differentiating the whole fit.
"""

import jax
import jax.numpy as jnp
from jax import Array

from .. import equations
from ..model import Model
from ..numerics.arithmetic import divide
from ..numerics.records import record
from ..summaries.summary import Summary
from ..values.bellman import Solution
from .influence import Spread


@record
class Expansion:
    """The influence function, equation 28: h = slope × (r + γV̂(s') − fitted) + first_stage.

    Attributes:
        slope: adjointᵀφ̂ρ(z). Its product with the bracket is the paper's f.
        fitted: θ̂ᵀφ̂ρ(z).
        first_stage: The term that comes of estimating ρ.
        next_values: γV̂, by next state.
        outcome_sums: The sum of r + γV̂(s') in each group.
    """

    slope: Array
    fitted: Array
    first_stage: Array
    next_values: Array
    outcome_sums: Array

    def f(self, summary: Summary) -> Array:
        return self.slope * (summary.mean + summary.at_next(self.next_values) - self.fitted)

    def mean(self, summary: Summary) -> Array:
        """Return the mean of h over all rows, which is zero but for a ridge."""
        count = summary.group_count
        sums = self.slope * (self.outcome_sums - count * self.fitted) + count * self.first_stage
        return sums.sum() / summary.num_rows

    def group_means(self, summary: Summary) -> Array:
        """Return the mean of h in each group, less its mean over all rows."""
        mean_outcome = divide(self.outcome_sums, summary.group_count)
        return self.slope * (mean_outcome - self.fitted) + self.first_stage - self.mean(summary)

    def spread(self, summary: Summary) -> Spread:
        """Return the variance for independent rows, between and within groups, without visiting each cell."""
        count, means, rows = summary.group_count, self.group_means(summary), summary.num_rows
        within = (self.slope**2 * summary.spread_within_groups(self.next_values)).sum()
        furthest = jnp.where(count > 0, jnp.abs(means), 0).max()
        furthest += jnp.abs(self.slope).max() * summary.reach_within_groups(self.next_values)
        return Spread(variance=((count * means**2).sum() + within) / rows**2, largest=(furthest / rows) ** 2)


def adjoint_regressor(summary: Summary, model: Model, solution: Solution) -> Array:
    """Return adjointᵀφ by group: the one combination of features whose first stage the estimate rests on."""
    return model.features.at(summary, model.precondition(solution.occupancy))


def expand(summary: Summary, model: Model, solution: Solution) -> Expansion:
    """Return the influence function of the solution's estimate."""
    count, outcome_sums = summary.group_count, summary.outcome_sums(solution.next_values)
    adjoint = adjoint_regressor(summary, model, solution)
    action_values = model.features.at(summary, solution.coefficients)
    slope, fitted = (equations.conditional_mean(summary, variable) for variable in (adjoint, action_values))

    def summed_f(slope: Array, fitted: Array) -> Array:
        return (slope * (outcome_sums - count * fitted)).sum()

    def through_rho(counts: Array) -> tuple[Array, Array]:
        pairs = (adjoint, slope), (action_values, fitted)
        return tuple(equations.moved_mean(summary, *pair, counts) for pair in pairs)  # type: ignore[return-value]

    # A row moves the counts behind ρ̂ by g, so this chain of derivatives is the theorem's ∇ρE[f] · ∇d · g.
    (first_stage,) = jax.vjp(through_rho, count)[1](jax.grad(summed_f, (0, 1))(slope, fitted))
    return Expansion(
        slope=slope,
        fitted=fitted,
        first_stage=first_stage,
        next_values=solution.next_values,
        outcome_sums=outcome_sums,
    )
