"""A policy's Bellman equation θ = ŵ + γÂθ in a fitted model, equation 24."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from .. import equations
from ..model import Model
from ..numerics.arithmetic import matmul, nan_unless
from ..numerics.linalg import neumann_series
from ..numerics.matrices import times, transposed_times
from ..numerics.records import record
from .horizon import Horizon, single_step
from .identification import Path, Valueless


@record
class Solution:
    """The solution for one target cᵀθ. Its numbers are finite, and meaningless, when a flag is false.

    Attributes:
        estimate: cᵀθ̂.
        coefficients: θ̂.
        next_values: γV̂(s'), by next state.
        occupancy: The discounted sum of expected features, (I − γÂᵀ)⁻¹c. Its product with ŵ is the estimate.
        identified: Whether the logs determine the target without a ridge.
        ends: Whether the discounted sum exists.
        usable: Whether there is an answer, perhaps thanks to a ridge.
        stalled: Whether `ends` is false only because an iteration did not converge.
    """

    estimate: Array
    coefficients: Float[Array, " d"]
    next_values: Array
    occupancy: Float[Array, " d"]
    identified: Bool[Array, ""]
    ends: Bool[Array, ""]
    usable: Bool[Array, ""]
    stalled: Bool[Array, ""]

    @staticmethod
    def of(
        model: Model, path: Path, coefficients: Array, next_values: Array, identified: Array, ends: Array
    ) -> "Solution":
        return Solution(
            estimate=matmul(path.target, coefficients),
            coefficients=coefficients,
            next_values=next_values,
            occupancy=path.occupancies.sum(axis=0),
            identified=identified,
            ends=ends,
            usable=(identified | model.regularised) & ends,
            stalled=jnp.asarray(False),
        )

    @property
    def value(self) -> Array:
        return nan_unless(self.usable, self.estimate)


def solve(
    model: Model, policy: Any, target: Float[Array, " d"], discount: Array, horizon: Horizon | None
) -> Solution:
    """Solve for the target cᵀθ. With a horizon the policy may have a leading axis of steps."""
    model = model.given(policy, discount, horizon)
    myopic = jnp.logical_or(discount == 0, single_step(horizon))
    if model.dynamics is None:
        return _solve_one_step(model, target, myopic)
    if horizon is not None:
        over_horizon = _solve_by_powers if model.features.computed else _solve_backwards
        return over_horizon(model, policy, target, discount, horizon, myopic)
    valueless = model.support.valueless(model, policy, discount)
    route = _by_state if model.features.solved_by_state else _by_feature
    route = route if model.preconditioner is None else _by_iteration
    coefficients, values, path, converges = route(model, policy, target, discount, valueless)
    identified = model.support.identifies(model, path, valueless, myopic)
    ends = model.support.ends(model, path, valueless, policy, discount)
    solution = Solution.of(model, path, coefficients, discount * values, identified, converges & ends)
    return replace(solution, stalled=(route is _by_iteration) & ends & ~converges)


def _by_feature(
    model: Model, policy: Any, target: Array, discount: Array, valueless: Valueless
) -> tuple[Array, Array, Path, Array]:
    """Solve the d equations for θ̂, as the paper does."""
    step = discount * equations.transition_matrix(model.dynamics, model.features, policy)
    scale = model.span.scale.ravel()
    coefficients, occupancy, converges = equations.value_coefficients(
        model.reward_coefficients, step, target, scale
    )
    values = model.features.state_values(policy, coefficients)
    return (
        coefficients,
        values,
        Path(target=target, occupancies=occupancy[None], visits=0 * values),
        converges,
    )


def _by_iteration(
    model: Any, policy: Any, target: Array, discount: Array, valueless: Valueless
) -> tuple[Array, Array, Path, Array]:
    """Solve the d equations from products with Â = ν̂Φπ, each of which costs n × d where Â costs n × d²."""
    following, reward, near = model.features.under(policy), model.reward_coefficients, model.preconditioner

    def step(coefficients: Array) -> Array:
        return discount * model.dynamics.expect(times(following, coefficients))

    def step_back(occupancy: Array) -> Array:
        return discount * transposed_times(following, model.dynamics.arrivals(occupancy))

    forward, backward = near.solvers(following)
    coefficients = lax.custom_linear_solve(lambda x: x - step(x), reward, forward, backward)
    occupancy = lax.custom_linear_solve(lambda x: x - step_back(x), target, backward, forward)
    solved = jnp.stack([coefficients, occupancy])
    # Input that is not finite is not the iteration's failure, and its NaN must show in the estimate.
    given = jax.tree.leaves((near.offset, policy, reward, target, discount))
    sound = jnp.stack([jnp.isfinite(leaf).all() for leaf in given]).all()
    converges = jnp.isfinite(solved).all()
    coefficients, occupancy = jnp.where(converges | ~sound, solved, 0)
    values = times(following, coefficients)
    return (
        coefficients,
        values,
        Path(target=target, occupancies=occupancy[None], visits=0 * values),
        converges,
    )


def _by_state(
    model: Any, policy: Array, target: Array, discount: Array, valueless: Valueless
) -> tuple[Array, Array, Path, Array]:
    """Multiply through by Φπ, and solve the S equations V̂ = Φπŵ + γΦπν̂V̂."""
    features, reward, acting = model.features, model.reward_coefficients, valueless.acting(policy)
    step = discount * features.state_transitions(policy, model.dynamics.matrix)
    step = jnp.where(valueless.omitted[:, None], valueless.stand_in[None, :], step)
    arrivals = discount * matmul(target, model.dynamics.matrix)
    values, visits, converges = neumann_series(step, features.state_values(acting, reward), arrivals)
    path = Path(target=target, occupancies=(target + features.expected(acting, visits))[None], visits=visits)
    return equations.backup(reward, model.dynamics, discount * values), values, path, converges


def _solve_one_step(model: Model, target: Array, myopic: Array) -> Solution:
    """Without next states, only the first reward is known."""
    nothing = jnp.zeros(model.features.policy_shape[0])
    path = Path(target=target, occupancies=target[None], visits=nothing)
    identified = model.span.contains(target) & myopic
    solution = Solution.of(model, path, model.reward_coefficients, nothing, identified, jnp.asarray(True))
    return replace(solution, usable=solution.usable & myopic)


def _solve_backwards(
    model: Model, policy: Any, target: Array, discount: Array, horizon: Horizon, myopic: Array
) -> Solution:
    """Back up the values from the last step to the first."""
    states = model.features.policy_shape[0]

    def estimate(rewards: Float[Array, "H d"], bonus: Float[Array, " S"]) -> tuple[Array, tuple[Any, ...]]:
        def back(carry: tuple[Array, Valueless], step: Array) -> tuple[tuple[Array, Valueless], None]:
            next_values, later = carry
            current = policy_at(policy, step)
            now = model.support.valueless_at_step(model, current, later, step == horizon.steps - 1)
            values = model.features.state_values(
                current, equations.backup(rewards[step], model.dynamics, next_values)
            )
            values = jnp.where(now.omitted, matmul(now.stand_in, values), values) + jnp.where(
                now.unknown, bonus, 0
            )
            backed_up = (discount * values, replace(now, unknown=now.unknown | later.unknown))
            return jax.tree.map(partial(jnp.where, step < horizon.steps), backed_up, carry), None

        last = (jnp.zeros(states), Valueless.none(states))
        (next_values, valueless), _ = lax.scan(back, last, jnp.arange(1, horizon.room), reverse=True)
        coefficients = equations.backup(rewards[0], model.dynamics, next_values)
        return matmul(target, coefficients), (coefficients, next_values, valueless)

    # Each step's expected features are the derivative with respect to that step's copy of ŵ. Likewise, with a
    # dummy reward in each unknown state, the derivative with respect to it is the discounted number of
    # visits.
    copies = jnp.tile(model.reward_coefficients, (horizon.room, 1))
    (occupancies, visits), results = jax.grad(estimate, (0, 1), has_aux=True)(copies, jnp.zeros(states))
    coefficients, next_values, valueless = results
    path = Path(target=target, occupancies=occupancies, visits=visits)
    identified = model.support.identifies(model, path, valueless, myopic)
    return Solution.of(model, path, coefficients, next_values, identified, jnp.asarray(True))


def _solve_by_powers(
    model: Model, policy: Any, target: Array, discount: Array, horizon: Horizon, myopic: Array
) -> Solution:
    """Sum powers of γÂ, for a policy that is the same at every step. No step then reads the rows."""
    step = discount * equations.transition_matrix(model.dynamics, model.features, policy)

    def advance(carry: tuple[Array, Array], number: Array) -> tuple[tuple[Array, Array], Array]:
        later, occupancy = carry
        counts = number < horizon.steps
        later = jnp.where(counts, model.reward_coefficients + matmul(step, later), later)
        occupancy = jnp.where(counts, matmul(occupancy, step), 0)
        return (later, occupancy), occupancy

    (later, _), occupancies = lax.scan(advance, (jnp.zeros_like(target), target), jnp.arange(1, horizon.room))
    coefficients = model.reward_coefficients + matmul(step, later)
    values = model.features.state_values(policy, later)
    path = Path(target=target, occupancies=jnp.vstack([target, occupancies]), visits=0 * values)
    identified = model.support.identifies(model, path, Valueless.none(len(values)), myopic)
    return Solution.of(model, path, coefficients, discount * values, identified, jnp.asarray(True))


def policy_at(policy: Any, step: Array | int) -> Any:
    """Return what a policy, which may change by step, does at one step."""
    return jax.tree.map(lambda steps: steps[step], policy) if len(policy.shape) == 3 else policy
