"""A policy's Bellman equation θ = ŵ + γÂθ in a fitted model, equation 24."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
from jax import Array
from jaxtyping import Bool, Float

from .. import equations
from ..features.contract import Features
from ..model import Model, Path, Valueless
from ..numerics.arithmetic import matmul, nan_unless, tolerance
from ..numerics.backend import lax, xp
from ..numerics.matrices import times, transposed_times
from ..numerics.records import record
from .horizon import Horizon, policy_at, single_step

# For covering features: the longest lifetime, over that of a true process, and the steps that show a decay.
MOST_EXCESS, FOLLOWED_STEPS = 2.0, 256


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
            stalled=xp.asarray(False),
        )

    @property
    def value(self) -> Array:
        return nan_unless(self.usable, self.estimate)


def solve(
    model: Model, policy: Any, target: Float[Array, " d"], discount: Array, horizon: Horizon | None
) -> Solution:
    """Solve for the target cᵀθ. With a horizon the policy may have a leading axis of steps."""
    solution = _solve(model.given(policy, discount, horizon), policy, target, discount, horizon)
    if not model.features.covering or model.dynamics is None or single_step(horizon):
        return solution
    return _within_a_lifetime(solution, model.features, target, discount, horizon)


def _within_a_lifetime(
    solution: Solution, features: Features, target: Array, discount: Array, horizon: Horizon | None
) -> Solution:
    """No true process lasts beyond Σγᵗ steps, though a fitted chance of ending may be below zero.

    An excess is scaled away, as in self-normalised importance sampling. A large one leaves no value.
    """
    longest = 1 / xp.maximum(1 - discount, tolerance(1))
    if horizon is not None:
        longest = xp.where(discount < 1, longest * (1 - discount**horizon.steps), horizon.steps)
    is_a_start = xp.abs(features.steps(target) - 1) < tolerance(0.4)
    share = xp.where(is_a_start, features.steps(solution.occupancy) / longest, 1)
    sound = (share > 0) & (share < MOST_EXCESS)
    estimate = solution.estimate / xp.maximum(share, 1)
    return replace(solution, estimate=estimate, ends=solution.ends & sound, usable=solution.usable & sound)


def _solve(model: Model, policy: Any, target: Array, discount: Array, horizon: Horizon | None) -> Solution:
    myopic = xp.logical_or(discount == 0, single_step(horizon))
    if model.dynamics is None or single_step(horizon):
        return _solve_one_step(model, target, myopic)
    if horizon is not None:
        if model.features.computed:
            return _solve_by_powers(model, policy, target, discount, horizon, myopic)
        return _solve_backwards(model, policy, target, discount, horizon)[0]
    valueless = model.support.valueless(model, policy, discount)
    route = _by_state if model.features.solved_by_state else _by_feature
    route = route if model.preconditioner is None else _by_iteration
    coefficients, values, path, converges = route(model, policy, target, discount, valueless)
    identified = model.support.identifies(model, path, valueless, myopic)
    ends = model.support.ends(model, path, valueless, policy, discount)
    solution = Solution.of(model, path, coefficients, discount * values, identified, converges & ends)
    return replace(solution, stalled=(route is _by_iteration) & ends & ~converges)


class Steps(NamedTuple):
    """The occupancy, θ̂ and γV̂(s') of each step of a horizon. Without one, a single step stands for all."""

    occupancy: Float[Array, "steps d"]
    coefficients: Float[Array, "steps d"]
    next_values: Float[Array, "steps S"]


def solve_by_step(
    model: Model, policy: Array, target: Float[Array, " d"], discount: Array, horizon: Horizon | None
) -> tuple[Solution, Steps]:
    if model.dynamics is not None and horizon is not None and not single_step(horizon):
        return _solve_backwards(model, policy, target, discount, horizon)
    found = solve(model, policy, target, discount, horizon)
    return found, Steps(found.occupancy[None], found.coefficients[None], found.next_values[None])


def _by_feature(
    model: Model, policy: Any, target: Array, discount: Array, valueless: Valueless
) -> tuple[Array, Array, Path, Array]:
    """Solve the d equations for θ̂, as the paper does."""
    step = discount * equations.transition_matrix(model.dynamics, model.features, policy)
    scale = model.span.scale.ravel()
    coefficients, occupancy, converges = equations.value_coefficients(
        model.reward_coefficients, step, target, scale, model.series
    )
    if model.features.covering:
        converges = converges & _dies_out(model.features, *lax.stop_gradient((step, occupancy)))
    values = model.features.state_values(policy, coefficients)
    return (
        coefficients,
        values,
        Path(target=target, occupancies=occupancy[None], visits=0 * values),
        converges,
    )


def _dies_out(
    features: Features, step: Float[Array, "d d"], occupancy: Float[Array, " d"]
) -> Bool[Array, ""]:
    """Say whether the process contracts where it goes. Modes that it hardly reaches are harmless."""
    later = lax.fori_loop(0, FOLLOWED_STEPS, lambda _, visits: matmul(visits, step), occupancy)
    return xp.abs(features.steps(later)) <= xp.abs(features.steps(occupancy))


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
    solved = xp.stack([coefficients, occupancy])
    # Input that is not finite is not the iteration's failure, and its NaN must show in the estimate.
    given = jax.tree.leaves((near.offset, policy, reward, target, discount))
    sound = xp.stack([xp.isfinite(leaf).all() for leaf in given]).all()
    converges = xp.isfinite(solved).all()
    coefficients, occupancy = xp.where(converges | ~sound, solved, 0)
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
    step = xp.where(valueless.omitted[:, None], valueless.stand_in[None, :], step)
    arrivals = discount * matmul(target, model.dynamics.matrix)
    values, visits, converges = model.series(step, features.state_values(acting, reward), arrivals)
    path = Path(target=target, occupancies=(target + features.expected(acting, visits))[None], visits=visits)
    return equations.backup(reward, model.dynamics, discount * values), values, path, converges


def _solve_one_step(model: Model, target: Array, myopic: Array) -> Solution:
    """Only the first reward counts or, without next states, is known."""
    nothing = xp.zeros(model.features.policy_shape[0])
    path = Path(target=target, occupancies=target[None], visits=nothing)
    identified = model.span.contains(target) & myopic
    solution = Solution.of(model, path, model.reward_coefficients, nothing, identified, xp.asarray(True))
    return replace(solution, usable=solution.usable & myopic)


def _solve_backwards(
    model: Model, policy: Any, target: Array, discount: Array, horizon: Horizon
) -> tuple[Solution, Steps]:
    """Back up the values from the last step to the first."""
    states = model.features.policy_shape[0]
    each = model.support.valueless_by_step(model, policy, horizon)
    steps = xp.arange(1, horizon.room), each

    def back(next_values: Array, at: tuple[Array, Valueless | None]) -> tuple[Array, tuple[Array, Array]]:
        (step, now), theta = at, equations.backup(model.reward_coefficients, model.dynamics, next_values)
        values = model.features.state_values(policy_at(policy, step), theta)
        if now is not None:
            values = xp.where(now.omitted, matmul(now.stand_in, values), values)
        return xp.where(step < horizon.steps, discount * values, 0), (theta, next_values)

    next_values, later = lax.scan(back, xp.zeros(states), steps, reverse=True)
    coefficients = equations.backup(model.reward_coefficients, model.dynamics, next_values)
    path = _path_forwards(*lax.stop_gradient((model, policy, target, discount, horizon, steps)))
    valueless = Valueless.none(states)
    if each is not None:
        valueless = replace(
            valueless, unknown=each.unknown.any(axis=0), before_unknown=each.before_unknown[0]
        )
    identified = model.support.identifies(model, path, valueless, discount == 0)
    solution = Solution.of(
        model, replace(path, target=target), coefficients, next_values, identified, xp.asarray(True)
    )
    return solution, Steps(
        path.occupancies, xp.vstack([coefficients, later[0]]), xp.vstack([next_values, later[1]])
    )


def _path_forwards(
    model: Model,
    policy: Any,
    target: Array,
    discount: Array,
    horizon: Horizon,
    steps: tuple[Array, Valueless | None],
) -> Path:
    """Follow the expected features from the first step to the last."""

    def forward(
        carry: tuple[Array, Array], at: tuple[Array, Valueless | None]
    ) -> tuple[tuple[Array, Array], Array]:
        (occupancy, visits), (step, now) = carry, at
        arrivals = xp.where(step < horizon.steps, discount * model.dynamics.arrivals(occupancy), 0)
        if now is not None:
            visits = visits + xp.where(now.unknown, arrivals, 0)
            diverted = xp.where(now.omitted, arrivals, 0)
            arrivals = arrivals - diverted + diverted.sum() * now.stand_in
        occupancy = model.features.next_features(policy_at(policy, step), arrivals)
        return (occupancy, visits), occupancy

    (_, visits), later = lax.scan(forward, (target, xp.zeros(model.features.policy_shape[0])), steps)
    return Path(target=target, occupancies=xp.vstack([target, later]), visits=visits)


def _solve_by_powers(
    model: Model, policy: Any, target: Array, discount: Array, horizon: Horizon, myopic: Array
) -> Solution:
    """Sum powers of γÂ, for a policy that is the same at every step. No step then reads the rows."""
    step = discount * equations.transition_matrix(model.dynamics, model.features, policy)

    def advance(carry: tuple[Array, Array], number: Array) -> tuple[tuple[Array, Array], Array]:
        later, occupancy = carry
        counts = number < horizon.steps
        later = xp.where(counts, model.reward_coefficients + matmul(step, later), later)
        occupancy = xp.where(counts, matmul(occupancy, step), 0)
        return (later, occupancy), occupancy

    (later, _), occupancies = lax.scan(advance, (xp.zeros_like(target), target), xp.arange(1, horizon.room))
    coefficients = model.reward_coefficients + matmul(step, later)
    values = model.features.state_values(policy, later)
    path = Path(target=target, occupancies=xp.vstack([target, occupancies]), visits=0 * values)
    identified = model.support.identifies(model, path, Valueless.none(len(values)), myopic)
    return Solution.of(model, path, coefficients, discount * values, identified, xp.asarray(True))
