"""The routes to an estimate's influence function, and the one place that chooses between them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array

from ..methods.estimator import Estimator
from ..model import Model
from ..numerics.lanes import neumann_series_in_lanes, sum_and_greatest
from ..summaries.finite import FiniteSummary
from ..summaries.grid import SMALL_GRID, Grid
from ..summaries.summary import Summary
from ..values.bellman import Solution, solve_by_step
from ..values.horizon import Horizon
from ..values.preconditioner import Preconditioner
from ..values.quantity import Quantity, over_terms
from . import theorem
from .by_level import IndependentRows, LevelInfluence, LevelTables, by_pair, in_lanes
from .influence import Influence, centred, differentiate, variance
from .logged_actions import at_logged, influence_by_pair, recounted
from .starts import StartError

# Less work, in cells × terms, would not repay the time that `LevelTables` take to compile and to add up.
FEW_TERMS, WORK_WORTH_TABLES = 16, 2**22


@dataclass(frozen=True, eq=False)
class Linearisation(ABC):
    """A fit, made once, that gives the sampling error of any number of quantities."""

    summary: Summary
    model: Model
    discount: Array
    horizon: Horizon | None
    starts: StartError | None

    @abstractmethod
    def influence(self, quantity: Quantity) -> tuple[Solution, Influence]:
        """Return the solution of each of a quantity's terms, and the influence function of their sum."""

    def iterating(self, policies: Any, count: int) -> "Linearisation":
        """Return the fit prepared to solve so many policies by iteration, if that is faster."""
        return self  # The gradient of the whole fit costs each policy as much as forming Â.

    def variance(self, quantity: Quantity) -> tuple[Solution, Array]:
        """Return the solutions, and the variance of their sum with that of a logged start."""
        solutions, influence = self.influence(quantity)
        if self.starts is None:
            return solutions, variance(influence)
        return solutions, self.starts.variance(self.start_scores(quantity, solutions), influence)

    def variances(self, batch: Quantity) -> tuple[Solution, Array]:
        return jax.vmap(self.variance)(batch)

    def start_scores(self, quantity: Quantity, solutions: Solution) -> Array:
        assert self.starts is not None
        theta = solutions.coefficients
        return self.starts.scores_in(self.summary, self.model, quantity, theta, self.discount, self.horizon)


class ByTheorem(Linearisation):
    """Theorem 4.2, which differentiates through ρ̂ alone."""

    def iterating(self, policies: Any, count: int) -> Linearisation:
        model = self.model
        if model.dynamics is None or (reference := model.features.reference_policy(policies, count)) is None:
            return self
        preconditioner = Preconditioner.of(
            model.inverse[0],
            model.span.scale[0],
            model.dynamics,
            model.features.under(reference),
            self.discount,
        )
        return replace(self, model=replace(model, preconditioner=preconditioner))

    def _expand(self, quantity: Quantity) -> tuple[Solution, theorem.Expansion]:
        """Return each term's solution, and its influence with its sign."""

        def term(solution: Solution, sign: Array) -> theorem.Expansion:
            signed = replace(solution, occupancy=sign * solution.occupancy)
            return theorem.expand(self.summary, self.model, signed)

        solutions = quantity.solve(self.model, self.discount, None)
        return solutions, over_terms(term)(solutions, quantity.signs)

    def influence(self, quantity: Quantity) -> tuple[Solution, Influence]:
        solutions, terms = self._expand(quantity)
        f = self.summary.residuals(terms.slope, terms.fitted, terms.next_values)
        offset = f + terms.first_stage.sum(axis=0)
        if quantity.from_logged is not None:
            summary = cast(FiniteSummary, self.summary)
            offset += at_logged(
                summary, influence_by_pair(quantity, summary, self.model, self.discount, None)
            )
        return solutions, centred(self.summary, offset, terms.slope.sum(axis=0))


@dataclass(frozen=True, eq=False)
class ByGradient(Linearisation):
    """The derivative of the whole fit, which holds for every method, for horizons and for censored rows."""

    pull_back: Callable[[Model], Influence]

    def influence(self, quantity: Quantity) -> tuple[Solution, Influence]:
        def estimate(model: Model, count: Array) -> tuple[Array, Solution]:
            moved = recounted(quantity, replace(self.summary, count=count), self.model.features)
            solutions = moved.solve(model, self.discount, self.horizon)
            # As in the theorem, this is cᵀθ̂ before any cap on it, which would hide its noise.
            return moved.total((moved.targets * solutions.coefficients).sum(axis=1)), solutions

        gradient = jax.grad(estimate, (0, 1), has_aux=True, allow_int=True)
        (by_model, by_policies), solutions = gradient(self.model, self.summary.count)
        of_fit = self.pull_back(by_model)
        return solutions, replace(of_fit, offset=of_fit.offset + self.summary.num_rows * by_policies)


@dataclass(frozen=True, eq=False)
class ByLevel(ByTheorem):
    """The theorem for the variances of a whole batch, step by step, with no array over the cells."""

    summary: FiniteSummary
    tables: LevelTables

    def level_influence(self, batch: Quantity) -> tuple[Solution, LevelInfluence]:
        model, summary = replace(self.model, series=neumann_series_in_lanes), self.summary
        solve_term = partial(solve_by_step, model, discount=self.discount, horizon=self.horizon)
        solutions, steps = jax.vmap(jax.vmap(solve_term))(batch.policies, batch.targets)
        adjoint, theta, values = in_lanes(model, summary, batch.signs, steps)
        h = self.tables.margins.influence(
            by_pair(model, summary, adjoint), by_pair(model, summary, theta), values
        )
        if batch.from_logged is None:
            return solutions, h
        added = jax.vmap(influence_by_pair, (0, None, None, None, None), -1)(
            batch, summary, self.model, self.discount, self.horizon
        )
        return solutions, replace(h, offset=h.offset + added.reshape(len(h.offset), 1, *h.offset.shape[2:]))

    def squares(self, batch: Quantity, solutions: Solution, h: LevelInfluence) -> tuple[Array, Array]:
        """Return the variances, and a bound on what one cluster, or one row at its cell's mean, adds."""
        summary, rows, starts = self.summary, self.tables.rows, self.starts
        added = 0 if starts is None else jax.vmap(self.start_scores, out_axes=1)(batch, solutions)
        if isinstance(rows, IndependentRows):
            total, largest = (squares / self.tables.margins.count.sum() ** 2 for squares in rows.squares(h))
            return total + (0 if starts is None else jnp.sum(added**2, axis=0)), largest
        scores = rows.scores(h)
        if starts is not None:
            scores = added + jnp.pad(scores, ((0, starts.num_units - starts.shared), (0, 0)))
        return (
            sum_and_greatest(scores**2) if summary.ways is None else jax.vmap(summary.ways.squares, 1)(scores)
        )

    def variances(self, batch: Quantity) -> tuple[Solution, Array]:
        solutions, h = self.level_influence(batch)
        return solutions, self.squares(batch, solutions, h)[0]

    def variance(self, quantity: Quantity) -> tuple[Solution, Array]:
        return jax.tree.map(itemgetter(0), self.variances(jax.tree.map(itemgetter(None), quantity)))


def linearise(
    estimator: Estimator, discount: Array, horizon: Horizon | None, model: Model | None = None
) -> Linearisation:
    """Take the fastest route to influence functions. Pass the `model` if it has been fitted already."""
    summary = estimator.summary
    if estimator.follows_theorem(horizon):
        return ByTheorem(summary, model or estimator.fit(summary), discount, horizon, estimator.starts)
    fitted, pull_back = differentiate(estimator.fit, summary)
    return ByGradient(summary, fitted, discount, horizon, estimator.starts, pull_back)


def for_variances(
    estimator: Estimator, discount: Array, horizon: Horizon | None, terms: int = 1
) -> Linearisation:
    """Take the fastest route to the variances of so many terms."""
    summary = cast(FiniteSummary, estimator.summary)
    if not by_level(estimator, terms):
        return linearise(estimator, discount, horizon)
    return ByLevel(
        summary, estimator.fit(summary), discount, horizon, estimator.starts, LevelTables.of(summary)
    )


def by_level(estimator: Estimator, terms: int) -> bool:
    """Say whether so many terms repay `LevelTables`. Those of a large grid cost no more than one term."""
    summary = estimator.summary
    many = terms > FEW_TERMS and terms * summary.count.size >= WORK_WORTH_TABLES
    large_grid = isinstance(summary, Grid) and summary.count.size > SMALL_GRID
    return (many or large_grid) and LevelTables.suit(estimator)
