"""Theorem 4.2 for the two-stage estimator, one target at a time.

With λ = (Σ̂ − γB̂)⁻ᵀc held fixed, f and its derivative in ρ involve only two numbers per (s, a): λᵀφ and
θᵀφ. That makes it far cheaper than differentiating the whole fit, which `influence` does.
"""

from typing import Any

import jax
from jax import Array

from .bellman import Solution
from .cell_list import CellList
from .influences import Influence, centred, variance
from .model import Model
from .numerics import divide
from .records import record
from .summary import Summary


@record
class Expansion:
    """h = slope × (r + γV̂(s') − fitted) + first_stage, where the first product is the paper's f."""

    slope: Array
    fitted: Array
    first_stage: Array
    next_values: Array
    outcome_sums: Array

    def influence(self, summary: Summary) -> Influence:
        return centred(summary, self._f(summary) + self.first_stage, self.slope)

    def parts(self, summary: Summary) -> tuple[Influence, Influence]:
        return centred(summary, self._f(summary), self.slope), centred(
            summary, self.first_stage, 0 * self.slope
        )

    def _f(self, summary: Summary) -> Array:
        return self.slope * (summary.mean + summary.at_next(self.next_values) - self.fitted)

    def variance(self, summary: Summary) -> Array:
        """Return the variance of the estimate, between and within groups, without visiting each cell."""
        if summary.cluster is not None:
            return variance(self.influence(summary))
        count = summary.group_count
        mean = self.slope * (divide(self.outcome_sums, count) - self.fitted) + self.first_stage
        between = (count * (mean - (count * mean).sum() / summary.num_rows) ** 2).sum()
        within = (self.slope**2 * summary.spread_within_groups(self.next_values)).sum()
        return (between + within) / summary.num_rows**2


def applies(summary: Summary, horizon: int | None, method: str, transitions: str) -> bool:
    """Say whether the theorem describes this estimator."""
    borrows = isinstance(summary, CellList) and summary.peers is not None
    return horizon is None and not borrows and (method, transitions) == ("two_stage", "instrumented")


def expand(summary: Summary, features: Any, model: Model, solution: Solution) -> Expansion:
    """Return the influence function of the solution's estimate."""
    count = summary.group_count
    adjoint = summary.at_features(features, model.precondition(solution.occupancy))
    action_values = summary.at_features(features, solution.coefficients)
    outcome_sums = summary.by_group(summary.total) + summary.next_sums(solution.next_values)

    def summed_f(counts_behind_rho: Array) -> tuple[Array, tuple[Array, Array]]:
        slope = summary.project(adjoint, counts_behind_rho)
        fitted = summary.project(action_values, counts_behind_rho)
        return (slope * (outcome_sums - count * fitted)).sum(), (slope, fitted)

    # A row moves the counts behind ρ̂ by g, so this gradient is the theorem's ∇ρE[f] · ∇d · g.
    first_stage, (slope, fitted) = jax.grad(summed_f, has_aux=True)(count)
    return Expansion(
        slope=slope,
        fitted=fitted,
        first_stage=first_stage,
        next_values=solution.next_values,
        outcome_sums=outcome_sums,
    )
