"""Whether the Bellman residual is uncorrelated with variables that the instrument's validity says it is.

With X = φ − γφπ(s') and ζ = φ̂ρ, fitting θ takes part of the noise out of Σ ve. So the sum that is compared
with its spread is Σ qe, for q = v − ζ(Xᵀζ)⁻¹Xᵀv.
"""

from typing import Any

from jax import Array
from jaxtyping import Float

from .. import equations
from ..features.contract import Features
from ..instruments.basis import gram_inverse
from ..methods.two_stage import plain_fit
from ..model import Model
from ..numerics import lapack
from ..numerics.arithmetic import divide, matmul, segment_sum, tolerance
from ..numerics.backend import lax, vmap, xp
from ..numerics.matrices import Matrix, cross
from ..summaries.summary import Summary
from ..values.bellman import solve

# The variables that pass through the instrument together.
AT_ONCE = 16


def residual_moments(
    summary: Summary, features: Features, policy: Any, variables: Float[Array, "m n"], discount: Array
) -> tuple[Float[Array, "m clusters"], Float[Array, " m"]]:
    """Return each cluster's Σ qe for each variable v, and the variance of Σ ve, by which to judge round-off.

    The summary has clusters, and a cell for each row.
    """
    model = plain_fit(summary := summary.with_gram(), features)
    errors, occupancies = _solve_all(summary, model, policy, variables, discount)

    def moments(case: tuple[Array, Array]) -> tuple[Array, Array]:
        net, plain = (summary.count * errors * x for x in (_net(summary, model, *case), case[0]))
        return summary.by_cluster(net), (summary.by_cluster(plain) ** 2).sum()

    return lax.map(moments, (variables, occupancies))


def moment_covariance(
    summary: Summary,
    model: Model,
    policy: Any,
    variables: Float[Array, "m n"],
    weight: Float[Array, " n"],
    discount: Array,
) -> tuple[Float[Array, " m"], Float[Array, "m m"], Float[Array, " m"]]:
    """Return each Σ qe, their covariance about zero, and the variance of each Σ ve over independent rows.

    Args:
        summary: Per-row logs, whose cells may pool rows.
        model: Their two-stage fit with no ridge.
        policy: None at discount 0.
        variables: The v.
        weight: The factor by which each cell has been `rescaled`, which adds no rows.
        discount: γ.
    """
    errors, occupancies = _solve_all(summary, model, policy, variables, discount)
    net = lax.map(lambda case: _net(summary, model, *case), (variables, occupancies), batch_size=AT_ONCE)
    terms = net * (summary.count * errors)[None, :]
    squares = weight * summary.row_squares(errors)
    if summary.cluster is None:
        covariance = matmul(net * squares[None, :], net.T)
    else:
        covariance = summary.over_pairs(lambda way: way.products(vmap(way.by_cluster)(terms)))
    return terms.sum(axis=1), covariance, matmul(variables**2, squares)


def beyond_instrument(summary: Summary, variables: Float[Array, "m n"]) -> Float[Array, "m n"]:
    """Return what the instrument leaves unexplained of each variable, or zero if that is only round-off."""
    coefficients = equations.rho(summary, summary.instrument.cross(summary.count, variables.T), summary.count)
    rest = variables - lax.map(summary.instrument.at, coefficients.T, batch_size=AT_ONCE)
    return rest * (matmul(rest**2, summary.count) > 1e-8 * matmul(variables**2, summary.count))[:, None]


def unexplained_share(features: Matrix, weight: Array, outcomes: Float[Array, "n k"]) -> Float[Array, " k"]:
    """Return 1 − R² for each outcome's plain regression on the features, or zero if it does not vary."""
    centred = outcomes - divide(matmul(weight, outcomes), weight.sum())[None, :]
    sums, total = cross(features, weight, centred), matmul(weight, centred**2)
    explained = (sums * matmul(gram_inverse(features, weight), sums)).sum(axis=0)
    return xp.where(total > tolerance(1) * matmul(weight, outcomes**2), 1 - divide(explained, total), 0)


def _net(summary: Summary, model: Model, variable: Array, occupancy: Float[Array, " d"]) -> Array:
    """Return q, given the occupancy of the target Xᵀv."""
    if model.features.finite:
        combination = model.features.at(summary, model.precondition(occupancy))
        return variable - equations.conditional_mean(summary, combination)
    # Per row, ν̂ already holds the first stage.
    return variable - divide(summary.num_rows * model.dynamics.arrivals(occupancy), summary.count)


def _solve_all(
    summary: Summary, model: Model, policy: Any, variables: Float[Array, "m n"], discount: Array
) -> tuple[Float[Array, " n"], Float[Array, "m d"]]:
    """Return e at each cell's mean reward, and the occupancy of each target Xᵀv."""
    route = _by_solves if model.features.finite else _by_one_factorisation
    coefficients, next_values, occupancies = route(summary, model, policy, variables, discount)
    return summary.mean + summary.at_next(next_values) - model.features.at(summary, coefficients), occupancies


def _by_solves(
    summary: Any, model: Any, policy: Any, variables: Array, discount: Array
) -> tuple[Array, Array, Array]:
    """Return θ̂, γV̂ and the occupancies. Some finite states may have no value, which `solve` knows about."""
    features = model.features

    def mean_product(variable: Array) -> Array:
        share = variable / summary.num_rows
        logged = features.weighted_by(summary.by_pair(summary.count * share).reshape(1, -1))[0]
        arrivals = segment_sum(summary.continuing * share, summary.next_state, summary.num_states + 2)
        return logged - discount * features.next_features(policy, arrivals[:-2])

    targets = lax.map(mean_product, variables)
    solutions = vmap(lambda target: solve(model, policy, target, discount, None))(targets)
    return solutions.coefficients[0], solutions.next_values[0], solutions.occupancy


def _by_one_factorisation(
    summary: Summary, model: Model, policy: Any, variables: Array, discount: Array
) -> tuple[Array, Array, Array]:
    """Do the same for per-row logs, where Â is formed once for all the targets."""
    features, share = model.features, summary.count / summary.num_rows
    targets = cross(features.matrix(summary), share, variables.T)
    if policy is None:
        return model.reward_coefficients, 0 * share, targets.T
    targets = targets - discount * cross(features.under(policy), share, variables.T)
    step = discount * equations.transition_matrix(model.dynamics, features, policy)
    scale = model.span.scale.ravel()
    inverse = lapack.inv(xp.eye(len(step)) - step * scale[None, :] / scale[:, None])
    coefficients = equations.value_coefficients(model.reward_coefficients, step, targets[:, 0], scale)[0]
    occupancies = matmul(targets.T * scale[None, :], inverse) / scale[None, :]
    return coefficients, discount * features.state_values(policy, coefficients), occupancies
