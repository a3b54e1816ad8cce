"""Features given as a function φ(state, action), whose policies are functions too."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike
from jaxtyping import Float

from ..numerics.arithmetic import as_float, matmul
from ..numerics.computed import ComputedRows, as_column, by_rows, result_on_rows
from ..numerics.modules import as_partial, pick
from ..numerics.records import record, static
from ..numerics.rows import Rows, fold_rows, map_rows, narrowed
from ..numerics.shapes import require_shape
from .per_row import PerRow

# Forming Â costs d² a row. Iteration costs d a row a dozen times over, for the instrument and each action.
WIDTH_PER_ACTION, LEAST_ROWS_PER_FEATURE, LEAST_POLICIES = 64, 32, 8


@record
class Decisions:
    """A policy's function, with what it does at each next state, so that a network is run only once.

    Attributes:
        made: The chances of the listed actions if it is `random`, and otherwise the actions.
    """

    function: Partial | None
    made: Array
    random: bool = static()

    @property
    def shape(self) -> tuple[int, ...]:
        """As for a table: states, then what is done in each."""
        return len(self.made), self.made[0].size


@record
class _Mixed(Rows):
    """Σₐ chance(a) φ(state, a). In the products only the chances and the vector differ between policies."""

    function: Partial
    states: Array
    actions: Array
    chances: Float[Array, "n A"]
    goes_on: Float[Array, " n"]
    width: int = static()

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.states), self.width

    def _terms(self, rows: Array) -> tuple[Float[Array, "A m"], Float[Array, "A m d"]]:
        states = self.states[rows]

        def taking(action: Array) -> Array:
            return as_float(self.function(states, jnp.broadcast_to(action, (len(rows), *action.shape))))

        return self.chances[rows].T * self.goes_on[rows][None, :], jax.vmap(taking)(self.actions)

    def block(self, rows: Array) -> Array:
        chances, features = self._terms(rows)
        return reduce(jnp.add, (chances[j, :, None] * features[j] for j in range(len(chances))))

    def times(self, vector: Array) -> Array:
        def values(rows: Array) -> Array:
            chances, features = self._terms(rows)
            return (chances * matmul(features.reshape(-1, self.width), vector).reshape(chances.shape)).sum(0)

        return map_rows(values, len(self.states), narrowed(len(self.actions) * self.width))

    def transposed_times(self, vector: Array) -> Array:
        def add(total: Array, rows: Array, weight: Array) -> Array:
            chances, features = self._terms(rows)
            return total + matmul((chances * weight[None, :]).ravel(), features.reshape(-1, self.width))

        return fold_rows(add, jnp.zeros(self.width), vector, narrowed(len(self.actions) * self.width))


def _unless_ended(function: Partial, states: Array, actions: Array, goes_on: Array) -> Array:
    return goes_on[:, None] * function(states, actions)


@record
class FeatureFunction(PerRow):
    """A policy is a `Partial` of states, and a start is an array of equally likely states."""

    rows: ComputedRows
    next_states: Array
    goes_on: Float[Array, " n"]
    actions: Array | None

    computed = True

    @property
    def array(self) -> Any:
        return self

    @property
    def policy_shape(self) -> tuple[int, ...]:
        listed = self.rows.arrays[1][0].size if self.actions is None else len(self.actions)
        return len(self.next_states), listed

    @property
    def start_rank(self) -> int:
        return self.next_states.ndim

    @property
    def solve_entries(self) -> int:
        return max(self.policy_shape[0] * self.policy_shape[1], self.width**2)

    def read_policies(self, policies: Any, horizon: int | None) -> tuple[Any, int]:
        sizes = {jnp.shape(leaf)[:1] for leaf in jax.tree.leaves(_require_function(policies))} - {()}
        if len(sizes) != 1 or (0,) in sizes:
            raise AssertionError(
                "policies needs parameters that all have the same leading axis, of one or more policies: "
                "pass Partial(apply, stacked_params), and let apply close over what the policies share."
            )
        return policies, sizes.pop()[0]

    def read_policy(self, policy: Any, horizon: int | None) -> Decisions:
        if horizon is not None:
            chex.assert_scalar_positive(horizon)
        return self._decide(_require_function(policy), self.next_states)

    def reference_policy(self, policies: Any, count: int) -> Decisions | None:
        rows, listed = self.policy_shape
        wide = WIDTH_PER_ACTION * (listed + 1) <= self.width <= rows // LEAST_ROWS_PER_FEATURE
        if not wide or count < LEAST_POLICIES:
            return None
        if not self._is_random(pick(policies, 0)):
            return None  # Each policy has features of its own, so a batch shares no work.
        return Decisions(function=None, made=jnp.full((rows, listed), 1 / listed), random=True)

    def under(self, policy: Decisions) -> Rows:  # type: ignore[override]
        return self._under(policy, self.next_states, self.goes_on)

    def expected(self, policy: Decisions, start: ArrayLike) -> Array:  # type: ignore[override]
        states = as_column(start)
        require_shape("start", states, "m", *self.next_states.shape[1:])
        if not len(states):
            raise AssertionError("start needs one or more states.")
        assert policy.function is not None
        first = self._under(self._decide(policy.function, states), states, jnp.ones(len(states)))
        return first.transposed_times(jnp.ones(len(states))) / len(states)

    def _is_random(self, policy: Partial) -> bool:
        row, action = result_on_rows("policy", policy, self.next_states), self.rows.arrays[1].shape[1:]
        if self.actions is not None and row == self.actions.shape[:1]:
            return True
        if row not in (action, action or (1,)):
            chances = "give feature_function its actions" if self.actions is None else "return one for each"
            listed = "" if self.actions is None else f" of the {len(self.actions)} actions"
            raise AssertionError(
                f"policy gives the shape {row} for each state, but a logged action has {action}. "
                f"For probabilities, {chances}{listed}."
            )
        return False

    def _decide(self, policy: Partial, states: Array) -> Decisions:
        random = self._is_random(policy)
        made = map_rows(lambda rows: as_column(policy(states[rows])), len(states), self.width)
        made = made if random else made.reshape(len(states), *self.rows.arrays[1].shape[1:])
        return Decisions(function=policy, made=made, random=random)

    def _under(self, policy: Decisions, states: Array, goes_on: Array) -> Rows:
        function = self.rows.function
        if self.actions is None or not policy.random:
            ending = Partial(_unless_ended, function)
            return replace(self.rows, function=ending, arrays=(states, policy.made, goes_on))
        return _Mixed(
            function=function,
            states=states,
            actions=self.actions,
            chances=policy.made,
            goes_on=goes_on,
            width=self.width,
        )


def _require_function(policy: Any) -> Partial:
    if not callable(policy):
        raise AssertionError(
            "With feature_function, a policy is a function of states. "
            "Pass jax.tree_util.Partial(apply, params)."
        )
    return as_partial(policy)


def feature_function(
    function: Callable[[Array, Array], Array],
    *,
    state: ArrayLike,
    action: ArrayLike,
    next_state: ArrayLike,
    ended: ArrayLike | None = None,
    actions: ArrayLike | None = None,
) -> FeatureFunction:
    """Give the `features` of a per-row summary as a function, so that no (n, d) array is ever held.

    A `policy` is then `jax.tree_util.Partial(apply, params)`, where `apply(params, states)` gives m states
    their (m, A) probabilities of `actions`, or else their actions. `params` may be an Equinox or Flax module.
    The policy is the same at every step. For `evaluate`, every array has a leading axis of policies. A
    `start` is an array of equally likely states.

    Args:
        function: φ, from m states and m actions to (m, d). The rules are those of `by_rows`.
        state: The logged states, along the first axis.
        action: The logged actions, along the first axis.
        next_state: Of the shape of `state`. It is not read where a row `ended`.
        ended: Whether each row ends its episode; by default none does. Values but 0 and 1 give NaN.
        actions: The A actions to which policies give probabilities, along the first axis.
    """
    state, action, next_state = map(as_column, (state, action, next_state))
    require_shape("state", state, "n", *state.shape[1:])
    require_shape("action", action, len(state), *action.shape[1:])
    require_shape("next_state", next_state, *state.shape)
    require_shape("ended", ended := jnp.zeros(len(state)) if ended is None else as_float(ended), len(state))
    goes_on = jnp.where((ended == 0) | (ended == 1), 1 - ended, jnp.nan)
    if actions is not None:
        require_shape("actions", actions := as_column(actions), "A", *action.shape[1:])
    return FeatureFunction(
        rows=by_rows(function, state, action),
        next_states=jnp.where(goes_on.reshape(-1, *[1] * (state.ndim - 1)) != 0, next_state, state),
        goes_on=goes_on,
        actions=actions,
    )
