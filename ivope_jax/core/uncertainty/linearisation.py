"""The two routes to an estimate's influence function, and the one place that chooses between them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import jax
from jax import Array

from ..methods.estimator import Estimator
from ..model import Model
from ..summaries.summary import Summary
from ..values.bellman import Solution
from ..values.horizon import Horizon
from ..values.quantity import Quantity
from . import theorem
from .influence import Influence, centred, differentiate, variance
from .logged_actions import with_logged_actions
from .starts import LoggedStarts


@dataclass(frozen=True, eq=False)
class Linearisation(ABC):
    """A fit, made once, that gives the sampling error of any number of quantities."""

    summary: Summary
    model: Model
    discount: Array
    horizon: Horizon | None
    starts: LoggedStarts | None

    @abstractmethod
    def influence_of_fit(self, quantity: Quantity) -> tuple[Solution, Influence]:
        """Return what `influence` would, if the policies were known."""

    def influence(self, quantity: Quantity) -> tuple[Solution, Influence]:
        """Return the solution of each of a quantity's terms, and the influence function of their sum."""

        def estimate(moved: Quantity) -> Array:
            return moved.total(moved.solve(self.model, self.discount, self.horizon).estimate)

        solutions, influence = self.influence_of_fit(quantity)
        return solutions, with_logged_actions(influence, quantity, self.model.features, estimate)

    def variance(self, quantity: Quantity) -> tuple[Solution, Array]:
        """Return the solutions, and the variance of their sum with that of a logged start."""
        starts, features = self.starts, self.model.features
        if starts is None:
            return self.variance_from_known_start(quantity)
        if not starts.shared:
            solutions, known = self.variance_from_known_start(quantity)
            return solutions, known + (starts.scores(features, quantity, solutions.coefficients) ** 2).sum()
        solutions, influence = self.influence(quantity)
        return solutions, starts.variance(features, quantity, solutions.coefficients, influence)

    def variance_from_known_start(self, quantity: Quantity) -> tuple[Solution, Array]:
        solutions, influence = self.influence(quantity)
        return solutions, variance(influence)


class ByTheorem(Linearisation):
    """Theorem 4.2, which differentiates through ρ̂ alone."""

    def influence_of_fit(self, quantity: Quantity) -> tuple[Solution, Influence]:
        def term(solution: Solution, sign: Array) -> tuple[Array, Array]:
            expansion = theorem.expand(self.summary, self.model, solution)
            return sign * (expansion.f(self.summary) + expansion.first_stage), sign * expansion.slope

        solutions = quantity.solve(self.model, self.discount, None)
        offsets, slopes = jax.vmap(term)(solutions, quantity.signs)
        return solutions, centred(self.summary, offsets.sum(axis=0), slopes.sum(axis=0))

    def variance_from_known_start(self, quantity: Quantity) -> tuple[Solution, Array]:
        if len(quantity.signs) > 1 or quantity.from_logged is not None or self.summary.cluster is not None:
            return super().variance_from_known_start(quantity)
        solutions = quantity.solve(self.model, self.discount, None)
        only = jax.tree.map(lambda terms: terms[0], solutions)
        return solutions, theorem.expand(self.summary, self.model, only).variance(self.summary)


@dataclass(frozen=True, eq=False)
class ByGradient(Linearisation):
    """The derivative of the whole fit, which holds for every method, for horizons and for censored rows."""

    pull_back: Callable[[Model], Influence]

    def influence_of_fit(self, quantity: Quantity) -> tuple[Solution, Influence]:
        def estimate(model: Model) -> tuple[Array, Solution]:
            solutions = quantity.solve(model, self.discount, self.horizon)
            return quantity.total(solutions.estimate), solutions

        by_model, solutions = jax.grad(estimate, has_aux=True, allow_int=True)(self.model)
        return solutions, self.pull_back(by_model)


def linearise(
    estimator: Estimator, discount: Array, horizon: Horizon | None, model: Model | None = None
) -> Linearisation:
    """Take the fastest route that holds. Pass the `model` if it has been fitted already."""
    summary = estimator.summary
    if estimator.follows_theorem(horizon):
        return ByTheorem(summary, model or estimator.fit(summary), discount, horizon, estimator.starts)
    fitted, pull_back = differentiate(estimator.fit, summary)
    return ByGradient(summary, fitted, discount, horizon, estimator.starts, pull_back)
