"""The linear MDP that an estimator returns, and what it may ask about the support of its logs."""

from abc import ABC, abstractmethod
from dataclasses import fields
from typing import Any

from jax import Array
from jaxtyping import Bool, Float

from .features.contract import Features
from .numerics.arithmetic import einsum
from .numerics.backend import xp
from .numerics.linalg import Series, Span, neumann_series
from .numerics.records import record, static
from .values.horizon import Horizon
from .values.preconditioner import Preconditioner


@record
class Valueless:
    """The states that have no value under one policy. Each array has an entry for every state.

    Attributes:
        unknown: The logs do not determine what the policy's action does there.
        endless: At discount one, no logged path leads from there to an ending.
        before_unknown: A logged path leads to an unknown state. Those count among them.
        before_endless: Likewise for the endless states.
        omitted: The Bellman equation leaves the state out. A ridge keeps the unknown ones in.
        stand_in: The mix of sound states whose value stands in for that of an omitted one. Only ν̂'s leak gets
            there from an identified value. It has mean zero, so any stand-in is valid; one on the scale of
            the other values adds the least noise.
    """

    unknown: Bool[Array, " S"]
    endless: Bool[Array, " S"]
    before_unknown: Bool[Array, " S"]
    before_endless: Bool[Array, " S"]
    omitted: Bool[Array, " S"]
    stand_in: Float[Array, " S"]

    @staticmethod
    def none(states: int) -> "Valueless":
        no = xp.zeros(states, bool)
        return Valueless(
            unknown=no,
            endless=no,
            before_unknown=no,
            before_endless=no,
            omitted=no,
            stand_in=xp.zeros(states),
        )

    @property
    def lacking(self) -> Bool[Array, " S"]:
        """The states to which the logs give no value, whatever the ridge."""
        return self.unknown | self.endless

    @property
    def sound(self) -> Bool[Array, " S"]:
        """The states that do not lead to those."""
        return ~(self.before_unknown | self.before_endless)

    def acting(self, policy: Float[Array, "S A"]) -> Float[Array, "S A"]:
        """Return the policy with no action in the omitted states."""
        return xp.where(self.omitted[:, None], 0, policy)


@record
class Support(ABC):
    """What the logs showed, as opposed to what the signed ν̂ suggests."""

    def valueless(self, model: "Model", policy: Any, discount: Array) -> Valueless:
        """Find the states that have no value when there is no horizon."""
        return Valueless.none(policy.shape[0])

    def valueless_by_step(self, model: "Model", policy: Any, horizon: Horizon) -> Valueless | None:
        """Find those of each step after the first, along a leading axis, if states can lack a value."""
        return None

    @property
    @abstractmethod
    def all_followed(self) -> Array:
        """Whether the logs show what follows wherever they show a reward."""

    @abstractmethod
    def limited(self, features: Any, rewards: Span, transitions: Span) -> "Support":
        """Allow for transitions that were fitted on fewer rows than the rewards, so may have less rank."""

    @abstractmethod
    def identifies(self, model: "Model", path: "Path", valueless: Valueless, myopic: Array) -> Array:
        """Say whether the logs determine a target. If it is `myopic`, only its first reward counts."""

    @abstractmethod
    def ends(self, model: "Model", path: "Path", valueless: Valueless, policy: Any, discount: Array) -> Array:
        """Say whether the logs bear out a finite discounted sum."""


@record
class Path:
    """Where the fitted process goes from a target.

    Attributes:
        target: c, the expected features at the start.
        occupancies: The discounted expected features at each step of a horizon, or their sum in one row.
        visits: The discounted visits to each state after the start; only those to valueless states are read.
    """

    target: Float[Array, " d"]
    occupancies: Float[Array, "steps d"]
    visits: Float[Array, " S"]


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
    # What takes the place of `inverse` in the scores, if that is another matrix.
    widened: Float[Array, "B k k"] | None = None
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

    @property
    def response(self) -> Float[Array, "B k k"]:
        """The derivative of ŵ in τ̂, as the scores take it. In the paper's estimator it is (Σ̂ + λI)⁻¹."""
        return self.inverse if self.widened is None else self.widened

    def precondition(self, vector: Float[Array, " d"]) -> Float[Array, " d"]:
        """Return the `response` times a vector."""
        return einsum("bj,bjk->bk", vector.reshape(self.span.scale.shape), self.response).ravel()
