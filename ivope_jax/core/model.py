"""The linear MDP that an estimator returns: all that is known before a policy is chosen."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from .finite import FiniteSummary
from .linalg import Span
from .matrices import Matrix
from .numerics import einsum, matmul
from .records import record
from .rows import RowDynamics
from .summary import Summary


@record
class Support:
    """What the logs showed, as opposed to what the signed ν̂ suggests.

    Attributes:
        successors: For tabular fits, the next states seen after each pair. The last is the ending.
        unfollowed: Pairs whose censored rows have no continuing row to stand in for them.
        state_count: Rows in each state.
        may_end: Pairs seen to end and, if there are any, the pairs never logged.
    """

    successors: Bool[Array, "S A S+1"] | None
    unfollowed: Bool[Array, "S A"]
    state_count: Float[Array, " S"]
    may_end: Bool[Array, "S A"]

    @staticmethod
    def of(summary: Summary, features: Any) -> "Support | None":
        if not isinstance(summary, FiniteSummary):
            return None
        summary = lax.stop_gradient(summary)
        count, endings = summary.by_pair(summary.group_count), summary.endings()
        return Support(
            successors=summary.successors() if features is None and summary.has_next else None,
            unfollowed=summary.unfollowed(),
            state_count=count.sum(axis=1),
            may_end=endings | ((count == 0) & endings.any()),
        )


@record
class Model:
    """A linear MDP with the confounding removed: rewards φᵀŵ and transitions φᵀν̂. An opaque pytree.

    It comes from `fit`. Its fields and methods are not public.
    """

    features: Any
    reward_coefficients: Float[Array, " d"]
    dynamics: Float[Array, "d S"] | RowDynamics | None
    # (Σ̂ + ridge I)⁻¹ by blocks, and the range of Σ̂, which holds all that is identified.
    inverse: Float[Array, "B k k"]
    span: Span
    ridge: Array
    support: Support | None

    def given(self, policy: Any, discount: Array, horizon: int | None) -> "Model":
        """Return the model to evaluate this policy in. Only estimators that weight by policy differ."""
        return self

    def policy_features(self, policy: Any) -> Matrix:
        """Return Φπ, whose rows are Σₐ π(a|s) φ(s, a). With per-row data the policy is given as that."""
        if self.support is None:
            return policy
        if self.features is None:
            return (jnp.eye(len(policy))[:, :, None] * policy[None]).reshape(len(policy), -1)
        return einsum("sa,sad->sd", policy, self.features)

    def expected_features(self, policy: Any, start: Array) -> Float[Array, " d"]:
        """Return Φπᵀ start. With per-row data the start is given as that."""
        if self.support is None:
            return start
        mass = (start[:, None] * policy).ravel()
        return mass if self.features is None else matmul(mass, self.features.reshape(len(mass), -1))

    def transition(self, policy_features: Matrix) -> Float[Array, "d d"]:
        """Return Â = ν̂Φπ."""
        if isinstance(self.dynamics, RowDynamics):
            return self.dynamics.transition(policy_features)
        return matmul(self.dynamics, policy_features)

    def expect(self, next_values: Array) -> Float[Array, " d"]:
        """Return ν̂V, the coefficients of the expected next value."""
        if isinstance(self.dynamics, RowDynamics):
            return self.dynamics.expect(next_values)
        return matmul(self.dynamics, next_values)

    def precondition(self, vector: Float[Array, " d"]) -> Float[Array, " d"]:
        """Return (Σ̂ + ridge I)⁻¹ vector."""
        return einsum("bj,bjk->bk", vector.reshape(self.span.scale.shape), self.inverse).ravel()
