"""The ingredients of Theorem 4.1, which bounds a value's error up to constants."""

from typing import Any

from jax import Array
from jaxtyping import Float

from .. import equations
from ..methods.two_stage import plain_fit
from ..model import Model
from ..numerics import lapack
from ..numerics.arithmetic import matmul
from ..numerics.backend import lax, xp
from ..numerics.records import record
from ..summaries.summary import Summary
from ..values.bellman import solve
from ..values.horizon import Horizon, policy_at


@record
class Spectrum:
    """What the theorem needs of Σ̂. A singular one is taken on its range.

    Attributes:
        sigma_min: Its least eigenvalue.
        rank: Its rank, which takes the place of d.
        norms: ‖φ(s, a)‖² under Σ̂⁻¹; infinite for pairs that are not identified. None for per-row logs.
        longest: The greatest ‖φ(s, a)‖², which the theorem takes to be one. None for per-row logs.
    """

    sigma_min: Array
    rank: Array
    norms: Float[Array, "S A"] | None
    longest: Array | None


def spectrum(summary: Summary, features: Any) -> Spectrum:
    model = plain_fit(summary, features)
    eigenvalues, _ = lapack.eigh(equations.feature_moment(equations.conditional_features(summary, features)))
    nullity = xp.round(xp.trace(model.span.null, axis1=1, axis2=2))
    in_range = xp.arange(eigenvalues.shape[1])[None, :] >= nullity[:, None]
    norms = longest = None
    if features.finite:
        norms = xp.where(features.identified(model.span), features.norms(model.inverse), xp.inf)
        longest = features.norms(xp.broadcast_to(xp.eye(model.inverse.shape[1]), model.inverse.shape)).max()
    sigma_min = xp.maximum(xp.where(in_range, eigenvalues, xp.inf).min(), 0)
    return Spectrum(sigma_min=sigma_min, rank=model.span.rank, norms=norms, longest=longest)


def discounted_visits(
    model: Model, policy: Array, start: Float[Array, " S"], discount: Array, horizon: Horizon | None
) -> Float[Array, "S A"]:
    """Return the expected discounted visits to each (s, a) of a finite model. Some may be negative."""
    features = model.features
    occupancy = solve(
        model.without_policy(), policy, features.expected(policy_at(policy, 0), start), discount, horizon
    ).occupancy
    if features.tabular:
        return features.action_values(occupancy)

    def arrivals(expected: Array) -> Array:
        return 0 * start if model.dynamics is None else discount * matmul(expected, model.dynamics.matrix)

    if horizon is None:
        return (start + arrivals(occupancy))[:, None] * policy

    def forward(step: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (present, total), current = carry, policy_at(policy, step)
        return arrivals(features.expected(current, present)), total + present[:, None] * current

    return lax.fori_loop(0, horizon.steps, forward, (start, xp.zeros(features.policy_shape)))[1]


def mean_norm(visits: Float[Array, "S A"], norms: Float[Array, "S A"]) -> Array:
    """Return the theorem's coverage term: the mean of `Spectrum.norms` over the positive visits."""
    positive = xp.where(visits > 1e-12 * xp.abs(visits).sum(), visits, 0)
    return xp.where(positive > 0, positive * norms, 0).sum() / positive.sum()
