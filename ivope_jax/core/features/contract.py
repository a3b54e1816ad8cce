"""What the estimators may ask of the features."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import chex
from jax import Array
from jaxtyping import Bool, Float

from ..absorption.absorbed import Absorbed
from ..instruments.basis import Basis
from ..numerics.arithmetic import as_float
from ..numerics.linalg import Span
from ..numerics.matrices import as_matrix, times, transposed_times
from ..numerics.records import record
from ..numerics.rows import Matrix
from ..numerics.shapes import require_shape
from ..summaries.finite import FiniteSummary
from ..summaries.summary import Summary


@record
class Features(ABC):
    """The matrix Φ, with a row φ(s, a) for each group of a summary and d columns.

    The features also say in what form a policy and a start are given.
    """

    # Whether states and actions are finitely many, and can be listed.
    finite: ClassVar[bool] = False
    # Whether each (s, a) has a feature of its own, so that no state shares strength with another.
    tabular: ClassVar[bool] = False
    # Whether the user gave a function in place of Φ, so that nothing may hold an array of that size.
    # Policies are then the same at every step.
    computed: ClassVar[bool] = False
    # Whether they cover every logged state, however thinly. Nothing then says that Â is near a true process,
    # so its solutions are held to what one could give.
    covering: ClassVar[bool] = False
    # Whether they come of an iteration, and so are collinear only to within its tolerance.
    inexact: ClassVar[bool] = False

    @property
    @abstractmethod
    def array(self) -> Any:
        """The features as the public functions take them."""

    @property
    @abstractmethod
    def width(self) -> int:
        """d."""

    @property
    @abstractmethod
    def policy_shape(self) -> tuple[int, ...]:
        """The shape of a policy at one step. Its first axis runs over the next states."""

    @property
    def start_rank(self) -> int:
        """The number of axes of one start."""
        return 1

    @property
    def solved_by_state(self) -> bool:
        """Whether the Bellman equation is smaller as S equations for V̂ than as d equations for θ̂."""
        return False

    @property
    def solve_entries(self) -> int:
        """The size of the largest array in one policy's Bellman equation, if it has no horizon."""
        states = self.policy_shape[0]
        return states * min(states, self.width)

    def penalty(self, summary: Summary) -> Float[Array, " d"] | None:
        """Return the diagonal of P, if some features may have so little first stage as to need damping."""
        return None

    def steps(self, occupancy: Float[Array, " d"]) -> Array:
        """Return the discounted number of steps behind a sum of `covering` features."""
        raise NotImplementedError

    def row_by_row(self) -> "Features":
        """Return them in a form whose rows can be sampled or repeated, with Φπ for a policy."""
        return self

    def of_rows(self, take: Callable[[Any], Any]) -> Self:
        """Return `row_by_row` features for other rows, given how to take those from arrays over the rows."""
        return cast(Self, take(self))

    def num_blocks(self, summary: Summary) -> int:
        """Return B, the number of diagonal blocks of Σ̂."""
        return 1

    def read_policy(self, policy: Any, horizon: int | None) -> Any:
        """Return a policy in the caller's float mode, after checking its shape."""
        policy, one_step = as_matrix(policy), self.policy_shape
        if horizon is not None:
            chex.assert_scalar_positive(horizon)
        steps = [horizon] if horizon and len(policy.shape) == 3 else []
        require_shape("policy", policy, *steps, *one_step)
        return policy

    def read_policies(self, policies: Any, horizon: int | None) -> tuple[Any, int]:
        """Return a pytree whose leaves have a leading axis of policies, and the length of that axis."""
        shape = (policies := as_matrix(policies)).shape
        if len(shape) < 3 or not shape[0]:
            raise AssertionError(f"policies needs a leading axis of one or more policies; got {shape}.")
        if len(shape) > 3 and horizon is None:
            raise AssertionError(f"Policies of shape {shape} change by step, and so need a horizon.")
        return policies, shape[0]

    @property
    def iterates(self) -> bool:
        """Whether a batch of policies shares the passes of an iteration, so that larger ones are faster."""
        return False

    def reference_policy(self, policies: Any, count: int) -> Any:
        """Return a policy to iterate from, if that solves so many faster than forming each one's Â."""
        return None

    def net_rewards(self, summary: Summary, coefficients: Array) -> tuple[Array, Absorbed | None]:
        """Return the summary's `total` and `absorbed`, once φᵀ coefficients is taken from every reward."""
        return summary.total - summary.count * self.at(summary, coefficients), summary.absorbed

    def uninstrumented(self, summary: Summary) -> Summary:
        """Return the same rows with (s, a) as their instrument."""
        return replace(summary, instrument=Basis(rows=self.matrix(summary)))

    def state_values(self, policy: Any, coefficients: Float[Array, " d"]) -> Array:
        """Return V = Φπθ."""
        return times(self.under(policy), coefficients)

    def moments(self, summary: Summary, groups: Array) -> Float[Array, " d"]:
        """Return Φᵀx."""
        return transposed_times(self.matrix(summary), groups)

    def next_features(self, policy: Any, weights: Array) -> Float[Array, " d"]:
        """Return Φπᵀ weights, for weights on the next states."""
        return transposed_times(self.under(policy), weights)

    @abstractmethod
    def under(self, policy: Any) -> Matrix:
        """Return Φπ, whose rows are φπ(s) = Σₐ π(a|s) φ(s, a)."""

    @abstractmethod
    def expected(self, policy: Any, start: Any) -> Float[Array, " d"]:
        """Return Φπᵀ start."""

    @abstractmethod
    def action_values(self, coefficients: Float[Array, " d"]) -> Float[Array, "S A"]:
        """Return Q(s, a) = φ(s, a)ᵀθ."""

    @abstractmethod
    def at(self, summary: Any, coefficients: Float[Array, " d"]) -> Array:
        """Return Φθ."""

    @abstractmethod
    def matrix(self, summary: Any) -> Matrix:
        """Return Φ itself."""

    @abstractmethod
    def sums(self, summary: Any, count: Array) -> Float[Array, "Z k"]:
        """Return Ψᵀ diag(count) Φ, each level keeping only the k features of its own block."""

    @abstractmethod
    def mean_squares(self, summary: Any) -> Float[Array, " d"]:
        """Return each feature's mean square, against which the rank of Σ̂ is judged."""

    @abstractmethod
    def second_moment(self, summary: Any) -> Float[Array, "B k k"]:
        """Return the mean of φφᵀ, in the blocks of Σ̂."""


@record
class FiniteFeatures(Features):
    """Features of finitely many pairs (s, a). A policy has the shape (S, A), and a start (S,)."""

    finite = True

    @property
    def solved_by_state(self) -> bool:
        return self.policy_shape[0] <= self.width

    def at(self, summary: FiniteSummary, coefficients: Array) -> Array:
        return summary.at_pairs(self.action_values(coefficients))

    def moments(self, summary: Summary, groups: Array) -> Array:
        return self.weighted_by(cast(FiniteSummary, summary).by_pair(groups).reshape(1, -1))[0]

    def uninstrumented(self, summary: Summary) -> Summary:
        return cast(FiniteSummary, summary).by_pairs()

    def expected(self, policy: Array, start: Any) -> Array:
        require_shape("start", start := as_float(start), self.policy_shape[0])
        return self.next_features(policy, start)

    def next_features(self, policy: Array, weights: Array) -> Array:
        return self.weighted_by((weights[:, None] * policy).reshape(1, -1))[0]

    @abstractmethod
    def weighted_by(self, weights: Float[Array, "m pairs"]) -> Float[Array, "m k"]:
        """Return Σ weights(s, a) φ(s, a) for each row of weights."""

    @abstractmethod
    def state_transitions(self, policy: Array, dynamics: Float[Array, "d S"]) -> Float[Array, "S S"]:
        """Return Φπν̂, the fitted chances of moving between states. It has the non-zero eigenvalues of Â."""

    @abstractmethod
    def in_blocks(self, summary: Any) -> Float[Array, "S A k"]:
        """Return each pair's features within its own block of Σ̂."""

    @abstractmethod
    def action_contrasts(self) -> Float[Array, "S A m"]:
        """Return a zero-padded basis for what a constant and the features tell apart in each state."""

    @abstractmethod
    def identified(self, span: Span) -> Bool[Array, "S A"]:
        """Say for which pairs φ(s, a) lies in the range of Σ̂, so that the logs determine the mean reward."""

    @abstractmethod
    def norms(self, inverse: Float[Array, "B k k"]) -> Float[Array, "S A"]:
        """Return φ(s, a)ᵀ inverse φ(s, a)."""
