"""The sampling error of a start distribution that was counted from the logs.

A value is Σ p̂(s) V̂(s), so each row that was counted adds V̂(s) − value to the influence function.
"""

from abc import ABC, abstractmethod

import jax
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from ..features.contract import Features
from ..model import Model
from ..numerics.arithmetic import matmul, segment_sum
from ..numerics.backend import vmap, xp
from ..numerics.matrices import times
from ..numerics.records import record, static
from ..summaries.summary import Summary
from ..values.horizon import Horizon, policy_at
from ..values.quantity import Quantity
from .influence import Influence, scores, variance
from .resampling import linearised_errors


@record
class StartError(ABC):
    """What a start adds to the scores of the fit.

    The first `shared` units are the entries of an influence function's `scores`, with which their noise is
    correlated. The others are independent of the fit.

    Attributes:
        chance: p̂, over the start states.
    """

    chance: Float[Array, " m"]
    shared: int = static()
    num_units: int = static()

    @abstractmethod
    def scores_in(
        self,
        summary: Summary,
        model: Model,
        quantity: Quantity,
        theta: Array,
        discount: Array,
        horizon: Horizon | None,
    ) -> Float[Array, " units"]:
        """Return those of a quantity in a fitted model, given each term's θ."""

    def variance(self, own: Float[Array, " units"], fit: Influence) -> Array:
        """Return the variance that the start's `own` scores and the fit give together."""
        if not self.shared:
            return variance(fit) + (own**2).sum()
        return fit.summary.variance(self.joined(own, scores(fit)))

    def joined(self, own: Float[Array, "... units"], of_fit: Float[Array, "... m"]) -> Array:
        """Return the scores of the start and the fit together."""
        if not self.shared:
            return xp.concatenate([of_fit, own], axis=-1)
        return xp.concatenate([of_fit + own[..., : self.shared], own[..., self.shared :]], axis=-1)


@record
class LoggedStarts(StartError):
    """The counted rows, as a list of (state, unit, weight)."""

    state: Int[Array, " entries"]
    unit: Int[Array, " entries"]
    weight: Float[Array, " entries"]

    def scores(
        self,
        features: Features,
        quantity: Quantity,
        coefficients: Array,
        beyond_features: Array | float = 0.0,
    ) -> Float[Array, " units"]:
        """Return a vector whose sum of squares is the variance that the start adds, given each term's θ.

        `beyond_features` is what the quantity is worth in each start state, apart from φπᵀθ.
        """
        if quantity.start_policies is None:
            policies = vmap(lambda policy: policy_at(policy, 0))(quantity.policies)
            each = vmap(features.state_values)(policies, coefficients)
        else:
            each = vmap(times)(quantity.start_policies, coefficients)
        values = matmul(quantity.signs, each) + beyond_features
        # A state that no row starts in may have no value, and its number means nothing.
        deviation = xp.where(self.chance > 0, values - matmul(self.chance, values), 0)
        return segment_sum(self.weight * deviation[self.state], self.unit, self.num_units)

    def scores_in(
        self,
        summary: Summary,
        model: Model,
        quantity: Quantity,
        theta: Array,
        discount: Array,
        horizon: Horizon | None,
    ) -> Float[Array, " units"]:
        return self.scores(model.features, quantity, theta)


def start_scores(
    starts: StartError,
    summary: Summary,
    model: Model,
    batch: Quantity,
    discount: Array,
    horizon: Horizon | None,
) -> Array:
    """Return the `scores` of each quantity in a batch."""

    def of(quantity: Quantity) -> Array:
        theta = quantity.solve(model, discount, horizon).coefficients
        return starts.scores_in(summary, model, quantity, theta, discount, horizon)

    return vmap(of)(batch)


def start_errors(
    summary: Summary, key: PRNGKeyArray, scores: Float[Array, "P units"], numbers: Array, shared: int
) -> Array:
    """Return how far resampling the start moves each estimate, in step with the fit's replicates."""

    def own_noise(number: Array) -> Array:
        return jax.random.normal(
            jax.random.fold_in(jax.random.fold_in(key, number), 2**31), scores[0, shared:].shape
        )

    apart = matmul(vmap(own_noise)(numbers), scores[:, shared:].T)
    return apart + linearised_errors(summary, key, scores[:, :shared], numbers) if shared else apart
