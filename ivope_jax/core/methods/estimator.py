"""From the arguments of a fit to a method, and from a summary to a model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from ...errors import InputError, listing
from ..features.contract import Features
from ..features.reading import read_features
from ..model import Model
from ..numerics.arithmetic import as_float
from ..numerics.records import jit, record, static
from ..summaries.summary import Summary
from ..values.identification import FullSupport
from .contract import METHODS, Method
from .direct import Direct

TRANSITIONS = ("instrumented", "direct")


def choose_method(method: Any, transitions: Any, methods: Mapping[str, Method] = METHODS) -> Method:
    """Return the method that `method=` and `transitions=` name."""
    for argument, given, choices in (("method", method, methods), ("transitions", transitions, TRANSITIONS)):
        if not isinstance(given, str) or given not in choices:
            raise InputError(f"{argument} must be one of {listing(choices)}; got {given!r}.")
    return Direct.of(methods[method]) if transitions == "direct" else methods[method]


@record
class Estimator:
    """Logs, and how to fit them.

    Attributes:
        starts: A `StartError`, if the start of the values has one.
        factors: The method's, for each of the `regressions`. With them only first derivatives are right.
        complete: Whether the logs are known to determine every value that will be asked for.
    """

    summary: Summary
    features: Features
    ridge: Any
    method: Method = static()
    starts: Any = None
    factors: tuple[object, ...] | None = None
    complete: bool = static(default=False)

    @staticmethod
    def of(summary: Summary, features: Any, ridge: ArrayLike, method: Method) -> "Estimator":
        """Read the arguments of a public function."""
        penalty = as_float(ridge)
        ridge = penalty * jnp.where(penalty >= 0, 1, jnp.nan)
        # Or XLA would work out, in its slow interpreter, all that follows from logs that are constants.
        summary = replace(summary, count=lax.optimization_barrier(summary.count))
        return Estimator(
            summary=summary, features=read_features(summary, features), ridge=ridge, method=method
        )

    def require_applicable(self) -> None:
        if refusal := self.method.refusal(self.summary, self.features):
            raise InputError(refusal)

    @staticmethod
    def for_rewards(summary: Summary) -> Summary:
        return summary if summary.followed is None else replace(summary, has_next=False)

    def regressions(self, summary: Summary) -> list[Summary]:
        """Return the logs for the rewards and then, if they are others, those for the transitions."""
        moves = [] if summary.followed is None else [summary.reweighted(summary.followed)]
        return [self.for_rewards(summary), *moves]

    def find_factors(self, found: object = None) -> tuple[object, ...] | None:
        """Return the `factors` of these very counts, if the method has any. See `Method.factor`."""
        rewards, *moves = self.regressions(self.summary)
        if (first := self.method.factor(rewards, self.features, self.ridge, found)) is None:
            return None
        return first, *(self.method.factor(logs, self.features, self.ridge) for logs in moves)

    def fit(self, summary: Summary) -> Model:
        """Fit these logs, or a perturbed copy of them."""
        self.require_applicable()
        model, *moves = (
            self.method.fit_from(self.factors[place], logs, self.features, self.ridge)
            if self.factors
            else self.method.fit(logs, self.features, self.ridge)
            for place, logs in enumerate(self.regressions(summary))
        )
        for other in moves:
            support = other.support.limited(self.features, model.span, other.span)
            model = replace(model.without_policy(), dynamics=other.dynamics, support=support)
        return replace(model, support=FullSupport()) if self.complete else model

    def follows_theorem(self, horizon: object) -> bool:
        """Say whether Theorem 4.2 describes its values."""
        return self.method.follows_theorem and horizon is None and self.summary.followed is None


@jit("method", "transitions")
def fit(
    summary: Summary,
    features: ArrayLike | Features | None = None,
    *,
    ridge: ArrayLike = 0.0,
    method: str = "two_stage",
    transitions: str = "instrumented",
) -> Model:
    """Estimate the linear MDP behind the logs. No policy is involved yet.

    Args:
        summary: The logs.
        features: φ of shape (S, A, d), or None for one feature per (s, a). For per-row logs, an
            (n, d) array or a `feature_function`.
        ridge: λ in (Σ̂ + λI)⁻¹. Above zero, values that are not identified are given, shrunk towards zero,
            unless λ is lost in the round-off of Σ̂.
        method: "two_stage", the paper's estimator; "shrunk_jackknife" or "jackknife", for thinly filled
            levels; or "efficient", two-step GMM, for noise that differs between levels. The derivatives of a
            shrunk or efficient fit are those behind its standard errors, and take its weights as fixed.
        transitions: "instrumented", or "direct" if only the reward is confounded.

    Raises:
        InputError: The method does not apply to these logs.
    """
    estimator = Estimator.of(summary, features, ridge, choose_method(method, transitions))
    return estimator.fit(estimator.summary)
