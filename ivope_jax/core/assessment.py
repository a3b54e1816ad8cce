"""Batches of estimates with all that a report needs. The labelled layer calls these."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from . import strength, theorem
from .bellman import Solution, solve
from .estimators import fit
from .influences import Influence, centred, differentiate, scores, variance
from .model import Model
from .numerics import safe_sqrt
from .records import jit, record, static
from .summary import Summary


@record
class Estimator:
    """Logs, and how to fit them."""

    summary: Summary
    features: Any
    ridge: Any
    method: str = static()
    transitions: str = static()

    def fit(self, summary: Summary) -> Model:
        """Fit these logs, or a perturbed copy of them."""
        return fit(summary, self.features, ridge=self.ridge, method=self.method, transitions=self.transitions)


@record
class Quantity:
    """A signed sum of K terms cᵀθ, each with its own policy: one for a value, two for a contrast."""

    policies: Any
    targets: Float[Array, "K d"]
    signs: Float[Array, " K"]

    def solve(self, model: Model, discount: Array, horizon: int | None) -> Solution:
        return jax.vmap(lambda policy, target: solve(model, policy, target, discount, horizon))(
            self.policies, self.targets
        )

    def estimate(self, model: Model, discount: Array, horizon: int | None) -> Array:
        """Return the sum, or NaN if it has no answer."""
        return (self.signs * self.solve(model, discount, horizon).value).sum()


@record
class Assessment:
    """An estimate, NaN if there is none, and the numbers by which to judge it.

    Attributes:
        identified: As in `Solution`, for all terms.
        ends: As in `Solution`, for all terms.
        strength: The first-stage F of the direction that matters to this estimate.
        bias: The many-instrument bias of the two-stage estimator, in the value's units.
        own_fit: The share of the variance that residuals hide.
    """

    value: Array
    std_error: Array
    identified: Array
    ends: Array
    strength: Array
    bias: Array
    own_fit: Array


@jit()
def prepare(estimator: Estimator) -> tuple[Model, strength.Leverage]:
    """Do the work that no policy enters into."""
    model = estimator.fit(estimator.summary)
    return model, strength.Leverage.of(estimator.summary, estimator.features, model)


def _by_theorem(estimator: Estimator, horizon: int | None) -> bool:
    return theorem.applies(estimator.summary, horizon, estimator.method, estimator.transitions)


def influence_of(
    estimator: Estimator, model: Model, quantity: Quantity, discount: Array, horizon: int | None
) -> Influence:
    """Return a quantity's influence function by the fastest route that holds."""
    summary = estimator.summary
    if not _by_theorem(estimator, horizon):
        _, pull_back = differentiate(
            lambda s: quantity.estimate(estimator.fit(s), discount, horizon), summary
        )
        return pull_back(jnp.ones(()))

    def term(solution: Solution, sign: Array) -> tuple[Array, Array]:
        influence = theorem.expand(summary, estimator.features, model, solution).influence(summary)
        return sign * influence.offset, sign * influence.slope

    offsets, slopes = jax.vmap(term)(quantity.solve(model, discount, horizon), quantity.signs)
    return centred(summary, offsets.sum(axis=0), slopes.sum(axis=0))


@jit("horizon")
def assess(
    estimator: Estimator,
    model: Model,
    leverage: strength.Leverage,
    quantities: Quantity,
    discount: Array,
    horizon: int | None,
) -> Assessment:
    """Assess a batch of quantities."""
    summary, features = estimator.summary, estimator.features

    def judge_term(solution: Solution, sign: Array) -> tuple[Array, Array]:
        regressor = sign * strength.direction(summary, features, model, solution)
        return regressor, strength.own_row_bias(summary, features, solution, regressor, leverage)

    def assess_one(quantity: Quantity) -> Assessment:
        solutions = quantity.solve(model, discount, horizon)
        if len(quantity.signs) == 1 and _by_theorem(estimator, horizon):
            only = jax.tree.map(lambda terms: terms[0], solutions)
            spread = theorem.expand(summary, features, model, only).variance(summary)
        else:
            spread = variance(influence_of(estimator, model, quantity, discount, horizon))
        regressors, biases = jax.vmap(judge_term)(solutions, quantity.signs)
        missing = jnp.where(solutions.usable.all(), 0, jnp.nan)
        return Assessment(
            value=(quantity.signs * solutions.estimate).sum() + missing,
            std_error=safe_sqrt(spread) + missing,
            identified=solutions.identified.all(),
            ends=solutions.ends.all(),
            strength=strength.first_stage_f(summary, regressors.sum(axis=0), leverage) + missing,
            bias=biases.sum() + missing,
            own_fit=strength.own_fit(summary, regressors.sum(axis=0), leverage) + missing,
        )

    return jax.vmap(assess_one)(quantities)


@jit("horizon", "read")
def read_influences(
    estimator: Estimator,
    model: Model,
    quantities: Quantity,
    discount: Array,
    horizon: int | None,
    read: Callable[[Influence], Any] = scores,
) -> Any:
    """Apply `read` to the influence function of each quantity in a batch."""
    return jax.vmap(lambda quantity: read(influence_of(estimator, model, quantity, discount, horizon)))(
        quantities
    )


@jit()
def identified_pairs(model: Model) -> Array:
    """Say for which (s, a) of a finite model the logs determine the mean reward."""
    assert model.support is not None
    states, actions = model.support.unfollowed.shape
    if model.features is None:
        always = jnp.broadcast_to(jnp.eye(actions)[:, None], (actions, states, actions))
        return jax.vmap(model.span.contains_pieces)(always).T
    return jax.lax.map(jax.vmap(model.span.contains), model.features, batch_size=1024)
