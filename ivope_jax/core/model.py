"""The linear MDP that an estimator returns: all that is known before a policy is chosen."""

from dataclasses import fields
from typing import Any

from jax import Array
from jaxtyping import Float

from .features.contract import Features
from .numerics.arithmetic import einsum
from .numerics.linalg import Series, Span, neumann_series
from .numerics.records import record, static
from .values.horizon import Horizon
from .values.identification import Support
from .values.preconditioner import Preconditioner


@record
class Model:
    """A linear MDP with the confounding removed: rewards φᵀŵ and transitions φᵀν̂. An opaque pytree.

    It comes from `fit`. Its fields and methods are not public.
    """

    features: Features
    reward_coefficients: Float[Array, " d"]
    # ν̂, as a `Dynamics`. None if the logs have no next states.
    dynamics: Any
    # (Σ̂ + λI)⁻¹ by blocks, and the range of Σ̂, which holds all that is identified.
    inverse: Float[Array, "B k k"]
    span: Span
    ridge: Array
    # Whether the ridge gives an answer for what is not identified.
    regularised: Array
    support: Support
    # If given, Bellman equations are solved by iteration, and Â is not formed.
    preconditioner: Preconditioner | None = None
    series: Series = static(default=neumann_series)

    def identifies_all(self) -> Array:
        """Say whether the logs determine the reward and the next state of every φ."""
        return (self.span.rank == self.span.scale.size) & self.support.all_followed

    def given(self, policy: Any, discount: Array, horizon: Horizon | None) -> "Model":
        """Return the model to evaluate this policy in. Only methods that weight by policy differ."""
        return self

    def without_policy(self) -> "Model":
        """Return the model as it stands, never to be fitted again for a policy."""
        return Model(**{field.name: getattr(self, field.name) for field in fields(Model)})

    def precondition(self, vector: Float[Array, " d"]) -> Float[Array, " d"]:
        """Return (Σ̂ + λI)⁻¹ vector."""
        return einsum("bj,bjk->bk", vector.reshape(self.span.scale.shape), self.inverse).ravel()
