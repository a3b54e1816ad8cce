"""The two routes to an estimate's influence function, and the one place that chooses between them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
from jax import Array

from ..methods.estimator import Estimator
from ..model import Model
from ..summaries.grid import Grid
from ..summaries.margins import ClusteredMargins
from ..summaries.summary import Summary
from ..values.bellman import Solution
from ..values.horizon import Horizon
from ..values.preconditioner import Preconditioner
from ..values.quantity import Quantity
from . import theorem
from .influence import Influence, Spread, centred, differentiate, score_scale, scores, spread
from .logged_actions import recounted
from .starts import LoggedStarts

# Less work, in cells × terms, would not repay the time that a view takes to compile and to add up.
FEW_TERMS, WORK_WORTH_A_VIEW = 16, 2**24


@dataclass(frozen=True, eq=False)
class Linearisation(ABC):
    """A fit, made once, that gives the sampling error of any number of quantities."""

    summary: Summary
    model: Model
    discount: Array
    horizon: Horizon | None
    starts: LoggedStarts | None

    @abstractmethod
    def influence(self, quantity: Quantity) -> tuple[Solution, Influence]:
        """Return the solution of each of a quantity's terms, and the influence function of their sum."""

    def iterating(self, policies: Any, count: int) -> "Linearisation":
        """Return the fit prepared to solve so many policies by iteration, if that is faster."""
        return self  # The gradient of the whole fit costs each policy as much as forming Â.

    def scores(self, quantity: Quantity) -> tuple[Solution, Array]:
        solutions, influence = self.influence(quantity)
        return solutions, scores(influence)

    def spread(self, quantity: Quantity) -> tuple[Solution, Spread]:
        """Return the solutions, and the variance of their sum with that of a logged start."""
        starts: Any = self.starts

        def of_start(solutions: Solution) -> Array:
            theta = solutions.coefficients
            return starts.scores_in(self.summary, self.model, quantity, theta, self.discount, self.horizon)

        if starts is not None and starts.shared:
            solutions, of_fit = self.scores(quantity)
            together = starts.with_fit(of_start(solutions), of_fit)
            return solutions, Spread.of(self.summary, together)
        if self.summary.cluster is None:
            solutions, known = self.spread_over_rows(quantity)
        else:
            solutions, of_fit = self.scores(quantity)
            known = Spread.of(self.summary, of_fit)
        added = 0 if starts is None else (of_start(solutions) ** 2).sum()
        return solutions, replace(known, variance=known.variance + added)

    def spread_over_rows(self, quantity: Quantity) -> tuple[Solution, Spread]:
        solutions, influence = self.influence(quantity)
        return solutions, spread(influence)


class ByTheorem(Linearisation):
    """Theorem 4.2, which differentiates through ρ̂ alone."""

    def iterating(self, policies: Any, count: int) -> Linearisation:
        model = self.model
        if model.dynamics is None or (reference := model.features.reference_policy(policies, count)) is None:
            return self
        preconditioner = Preconditioner.of(model, reference, self.discount)
        return replace(self, model=replace(model, preconditioner=preconditioner))

    def _expand(self, quantity: Quantity) -> tuple[Solution, theorem.Expansion]:
        """Return each term's solution, and its influence with its sign."""

        def term(solution: Solution, sign: Array) -> theorem.Expansion:
            signed = replace(solution, occupancy=sign * solution.occupancy)
            return theorem.expand(self.summary, self.model, signed)

        solutions = quantity.solve(self.model, self.discount, None)
        return solutions, jax.vmap(term)(solutions, quantity.signs)

    def influence_of_policies(self, quantity: Quantity) -> Array | float:
        """Return the influence that rows have through policies that were counted from them."""
        if quantity.from_logged is None:
            return 0.0

        def estimate(count: Array) -> Array:
            moved = recounted(quantity, replace(self.summary, count=count), self.model.features)
            return moved.total(moved.solve(self.model, self.discount, None).estimate)

        return self.summary.num_rows * jax.grad(estimate)(self.summary.count)

    def influence(self, quantity: Quantity) -> tuple[Solution, Influence]:
        solutions, terms = self._expand(quantity)
        f = self.summary.residuals(terms.slope, terms.fitted, terms.next_values)
        offset = f + terms.first_stage.sum(axis=0) + self.influence_of_policies(quantity)
        return solutions, centred(self.summary, offset, terms.slope.sum(axis=0))

    def scores(self, quantity: Quantity) -> tuple[Solution, Array]:
        summary = self.summary
        if summary.cluster is None:
            return super().scores(quantity)
        (solutions, terms), scale = self._expand(quantity), score_scale(summary)
        mean = jax.vmap(lambda term: term.mean(summary))(terms).sum()
        offset = terms.first_stage.sum(axis=0) - mean + self.influence_of_policies(quantity)
        return solutions, summary.residuals_by_cluster(
            scale * terms.slope, terms.fitted, terms.next_values, scale * offset
        )

    def spread_over_rows(self, quantity: Quantity) -> tuple[Solution, Spread]:
        if len(quantity.signs) > 1 or quantity.from_logged is not None or not self.summary.is_plain:
            return super().spread_over_rows(quantity)
        solutions, terms = self._expand(quantity)
        return solutions, jax.tree.map(lambda leaf: leaf[0], terms).spread(self.summary)


@dataclass(frozen=True, eq=False)
class ByGradient(Linearisation):
    """The derivative of the whole fit, which holds for every method, for horizons and for censored rows."""

    pull_back: Callable[[Model], Influence]

    def influence(self, quantity: Quantity) -> tuple[Solution, Influence]:
        def estimate(model: Model, count: Array) -> tuple[Array, Solution]:
            moved = recounted(quantity, replace(self.summary, count=count), self.model.features)
            solutions = moved.solve(model, self.discount, self.horizon)
            return moved.total(solutions.estimate), solutions

        gradient = jax.grad(estimate, (0, 1), has_aux=True, allow_int=True)
        (by_model, by_policies), solutions = gradient(self.model, self.summary.count)
        of_fit = self.pull_back(by_model)
        return solutions, replace(of_fit, offset=of_fit.offset + self.summary.num_rows * by_policies)


def linearise(
    estimator: Estimator, discount: Array, horizon: Horizon | None, model: Model | None = None
) -> Linearisation:
    """Take the fastest route that holds. Pass the `model` if it has been fitted already."""
    summary = estimator.summary
    if estimator.follows_theorem(horizon):
        return ByTheorem(summary, model or estimator.fit(summary), discount, horizon, estimator.starts)
    fitted, pull_back = differentiate(estimator.fit, summary)
    return ByGradient(summary, fitted, discount, horizon, estimator.starts, pull_back)


def _worth_a_view(estimator: Estimator, terms: int) -> bool:
    return terms > FEW_TERMS and terms * estimator.summary.count.size >= WORK_WORTH_A_VIEW


def on_margins(estimator: Estimator, terms: int) -> bool:
    """Say whether to estimate so many terms on `ClusteredMargins`."""
    suits = estimator.follows_theorem(None) and ClusteredMargins.suits(estimator.summary)
    return suits and _worth_a_view(estimator, terms)


def on_pooled_grid(estimator: Estimator, terms: int, horizon: object) -> bool:
    """Say whether to estimate so many single values on a `PooledGrid`."""
    suits = estimator.follows_theorem(horizon) and isinstance(estimator.summary, Grid)
    return suits and _worth_a_view(estimator, terms)
