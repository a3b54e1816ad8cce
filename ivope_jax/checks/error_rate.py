"""Theorem 4.1's ingredients. They are reported and never judged, since its constants are unknown."""

from typing import Any

import numpy as np
from jax import Array
from jaxtyping import Float

from ..core import equations
from ..core.methods.two_stage import plain_fit
from ..core.model import Model
from ..core.numerics import lapack
from ..core.numerics.arithmetic import matmul
from ..core.numerics.backend import lax, xp
from ..core.numerics.records import record
from ..core.summaries.summary import Summary
from ..core.values.bellman import solve
from ..core.values.horizon import Horizon, policy_at
from ..data.tables.columns import Floats
from ..problems.model_estimates import ModelEstimates, for_each_distinct
from .contract import Finding, check


@check(ModelEstimates, "diagnostics", "coverage", "rate")
def error_rate(estimates: ModelEstimates) -> Finding:
    """A contrast has its terms' worse coverage, and the sum of their rates."""
    problem, quantities, engine = estimates.problem, estimates.quantities, estimates.problem.engine
    sigma = engine.judge(spectrum, engine.estimator.summary, engine.estimator.features)
    reason = None
    if not problem.features.finite:
        reason = "a formula fit has no table of states and actions to visit"
    elif not {quantities.kind, quantities.term_kind} & {"policy", "state"}:
        reason = "these rows are not the values of policies from a start"
    if reason:
        return Finding(skipped={"coverage": reason, "rate": reason}, sigma_min=float(sigma.sigma_min))

    def reach(term: int) -> list[Any]:
        visits = term_visits(estimates, term)
        return [visits.sum(), engine.judge(mean_norm, visits, sigma.norms)]

    # The sum of the visits is 1 / (1 − γ) in a process without end, and stands in for that in others.
    steps, coverage = np.moveaxis(for_each_distinct(quantities.terms, reach), -1, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        rate = steps**2 * np.sqrt(
            coverage * sigma.rank * sigma.longest / (sigma.sigma_min * problem.effective_rows)
        )
    missing = 0 * estimates.value
    return Finding(
        sigma_min=float(sigma.sigma_min),
        coverage=coverage.max(axis=1) + missing,
        rate=rate.sum(axis=1) + missing,
    )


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


def term_visits(estimates: ModelEstimates, term: int) -> Floats:
    """Return the discounted visits to each (s, a) behind one term of a finite problem."""
    engine, quantities = estimates.problem.engine, estimates.quantities
    policy, start = quantities.policies[quantities.owner[term]], quantities.start
    if start is None:
        start = 1.0 * (np.arange(policy.shape[-2]) == term)
    return engine.judge(
        discounted_visits, engine.model, policy, start, quantities.discount, horizon=quantities.horizon
    )
