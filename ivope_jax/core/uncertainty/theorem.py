"""Theorem 4.2 for the two-stage estimator, one target cᵀθ at a time.

With the adjoint (Σ̂ − γB̂)⁻ᵀc held fixed, the theorem's f and its derivative in ρ involve only two numbers for
each (s, a): adjointᵀφ and θ̂ᵀφ. That makes it far cheaper than differentiating the whole fit.
"""

from functools import partial

import jax
from jax import Array

from .. import equations
from ..model import Model
from ..numerics.records import record
from ..summaries.summary import Summary
from ..values.bellman import Solution


@record
class Expansion:
    """The influence function, equation 28: h = slope × (r + γV̂(s') − fitted) + first_stage.

    Attributes:
        slope: adjointᵀφ̂ρ(z). Its product with the bracket is the paper's f.
        fitted: θ̂ᵀφ̂ρ(z).
        first_stage: The term that comes of estimating ρ.
        next_values: γV̂, by next state.
    """

    slope: Array
    fitted: Array
    first_stage: Array
    next_values: Array

    def f(self, summary: Summary) -> Array:
        return self.slope * (summary.mean + summary.at_next(self.next_values) - self.fitted)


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
        moved = partial(equations.moved_mean, summary, count=counts)
        return moved(adjoint, slope), moved(action_values, fitted)

    # A row moves the counts behind ρ̂ by g, so this chain of derivatives is the theorem's ∇ρE[f] · ∇d · g.
    (first_stage,) = jax.vjp(through_rho, count)[1](jax.grad(summed_f, (0, 1))(slope, fitted))
    return Expansion(
        slope=slope,
        fitted=fitted,
        first_stage=first_stage,
        next_values=solution.next_values,
    )
