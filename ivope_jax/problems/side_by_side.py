"""The same rows for each of a fit's outcomes, worked out only when a summary shows them."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import methodcaller

from ..data.rows.outcomes import Mix, alone
from .estimates import Estimates
from .problem import Problem


@dataclass(frozen=True, eq=False)
class Deferred:
    """A function of some estimates. It must survive a pickle, so it is no closure."""

    function: Callable[..., Estimates]
    arguments: "tuple[Estimates | Deferred, ...]"

    @cached_property
    def estimates(self) -> Estimates:
        return self.function(*(x.estimates if isinstance(x, Deferred) else x for x in self.arguments))


EachOutcome = Mapping[Hashable, Deferred]


def with_each_outcome(
    problem: Problem, outcome: Mix, ask: Callable[[Problem, bool], Estimates]
) -> tuple[Estimates, EachOutcome]:
    """Return an outcome's estimates and, if there are others, those of each by its name, before any cost.

    `ask` evaluates the user's policies in a problem, with their cost or without. It is not kept, since
    what their functions read may change.
    """
    estimates = ask(problem.earning(outcome), True)
    mixes = {name: alone(name) for name in problem.logs.outcome_names}
    if list(mixes.values()) == [outcome]:
        return estimates, {}

    def deferred(mix: Mix) -> Deferred:
        if mix == outcome:
            return Deferred(_itself, (estimates.gross,))
        if estimates.problem.feature_map.growth:
            return Deferred(_itself, (ask(problem.earning(mix), False),))
        return Deferred(methodcaller("earning", mix), (estimates,))

    return estimates, {name: deferred(mix) for name, mix in mixes.items()}


def _itself(estimates: Estimates) -> Estimates:
    return estimates
