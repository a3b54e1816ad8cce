"""What is to be estimated: a policy's value, or a contrast of values."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, TypeVar

import jax
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from ..features.contract import Features
from ..model import Model
from ..numerics.backend import vmap, xp
from ..numerics.records import record
from .bellman import Solution, solve
from .horizon import Horizon, policy_at

Result = TypeVar("Result")


@record
class Quantity:
    """A signed sum of K terms cᵀθ, each with its own policy: one for a value, two for a contrast."""

    policies: Any
    targets: Float[Array, "K d"]
    signs: Float[Array, " K"]
    # With per-row features and a start counted from the logs, each term's Φπ over the start states.
    start_policies: Any = None
    # For tables of policies that were counted from the logs: their derivative in the logged shares, and the
    # weight in each target of the states in which its policy chooses the first action.
    from_logged: Float[Array, "K ... S A A"] | None = None
    opening: Float[Array, "K S"] | None = None

    @staticmethod
    def value_of(features: Features, policy: Any, start: ArrayLike, horizon: Horizon | None) -> "Quantity":
        """Return one policy's value from a start, after checking their shapes."""
        policy = features.read_policy(policy, horizon.room if horizon else None)
        target = features.expected(policy_at(policy, 0), start)
        return Quantity(
            policies=jax.tree.map(lambda x: xp.asarray(x)[None], policy),
            targets=target[None],
            signs=xp.ones(1),
        )

    def solve(self, model: Model, discount: Array, horizon: Horizon | None) -> Solution:
        """Return the solution of each term, along a leading axis."""
        return over_terms(lambda policy, target: solve(model, policy, target, discount, horizon))(
            self.policies, self.targets
        )

    def total(self, terms: Float[Array, " K"]) -> Array:
        return (self.signs * terms).sum()

    def estimate(self, model: Model, discount: Array, horizon: Horizon | None) -> Array:
        """Return the sum, or NaN if it has no answer."""
        return self.total(self.solve(model, discount, horizon).value)


def over_terms(function: Callable[..., Result]) -> Callable[..., Result]:
    """Return `vmap(function)`, which for one term would only take longer to trace."""

    def mapped(*stacks: object) -> Result:
        if len(jax.tree.leaves(stacks)[0]) > 1:
            return vmap(function)(*stacks)
        return jax.tree.map(
            lambda leaf: xp.asarray(leaf)[None], function(*jax.tree.map(itemgetter(0), stacks))
        )

    return mapped
