"""Whether the fitted transitions are stable, and whether they need the instrument."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.methods.direct import Direct
from ..core.methods.estimator import Estimator
from ..core.numerics.arithmetic import safe_sqrt
from ..core.statistics import stability
from ..core.summaries.summary import Summary
from ..core.uncertainty.influence import differentiate, variance
from ..core.values.horizon import Horizon
from ..core.values.quantity import Quantity
from ..problems.cures import either, fewer_coefficients, merge_states
from ..problems.model_estimates import ModelEstimates
from .contract import SIGNIFICANCE, Finding, Skipped, check
from .validity import direct_transitions, instrumented_transitions


def steadier_transitions(estimates: ModelEstimates, first: str) -> str:
    problem = estimates.problem
    return either(first, merge_states(problem) or fewer_coefficients(problem), direct_transitions(estimates))


def is_unstable(radius: Any) -> Any:
    return radius >= 1 + 1e-9


@check(ModelEstimates, "diagnostics", "spectral_radius")
def unstable_transitions(estimates: ModelEstimates) -> Finding | Skipped:
    """The spectral radius of γÂ is one or more, so the fitted process diverges."""
    if not estimates.quantities.looks_ahead:
        return Finding(spectral_radius=0 * np.abs(estimates.value))
    if len(estimates.quantities.policies[0].shape) == 3:
        return Skipped("policies that change by step have no single transition matrix")
    radius = estimates.worst_over_policies(stability.spectral_radius)
    if not (rows := is_unstable(radius)).any():
        return Finding(spectral_radius=radius)
    return Finding(
        f"The fitted transitions are unstable under {estimates.named(rows)}: errors grow from step to "
        f"step instead of fading. {steadier_transitions(estimates, 'lower the discount')}",
        spectral_radius=radius,
    )


MOST_AMPLIFICATION = 2.0


@check(ModelEstimates, "diagnostics", "amplification")
def amplified_errors(estimates: ModelEstimates) -> Finding:
    """Negative fitted transition probabilities magnify errors more than any true process could."""
    if not estimates.quantities.looks_ahead:
        return Finding(amplification=1 + 0 * estimates.value)
    factor = estimates.worst_over_policies(stability.amplification, horizon=estimates.quantities.horizon)
    unstable = is_unstable(unstable_transitions(estimates).statistics.get("spectral_radius", 0 * factor))
    # Shared features add up noisy transitions to single states, to no harm.
    if not (rows := estimates.problem.features.tabular & ~unstable & (factor >= MOST_AMPLIFICATION)).any():
        return Finding(amplification=factor)
    return Finding(
        f"Under {estimates.named(rows)}, negative transition probabilities can magnify errors in the "
        f"rewards up to {factor[rows].max():,.1f} times. "
        + steadier_transitions(estimates, "gather more rows"),
        amplification=factor,
    )


TRANSITION_FIELDS = ("transition_difference", "transition_std_error", "transition_p_value")


@check(ModelEstimates, "diagnostics", *TRANSITION_FIELDS)
def confounded_transitions(estimates: ModelEstimates) -> Finding | Skipped:
    """Test direct transitions against instrumented ones, which differ if the transitions are confounded."""
    from scipy.special import ndtr, stdtr

    problem, engine = estimates.problem, estimates.problem.engine
    if problem.method.instruments_transitions:
        return Skipped('it is for fits with transitions="direct"')
    if not estimates.quantities.looks_ahead:
        return Skipped("transitions do not enter into these values")
    if problem.method.for_transition_test().refusal(engine.source.summary, problem.features):
        return Skipped("the method cannot instrument the transitions of these logs")
    difference, std_error = (
        engine.map(transition_gap, estimates.quantities, engine.estimator) + 0 * estimates.value
    )
    # When the two sides are one estimator, the ratio of their round-off errors is no statistic.
    same = np.abs(difference) + std_error <= 1e-7 * estimates.std_error + 1e-10 * np.abs(estimates.value)
    difference, std_error = np.where(same, 0.0, difference), np.where(same, 0.0, std_error)
    with np.errstate(divide="ignore"):
        lower = -np.abs(difference) / np.where(same, 1.0, std_error)
    degrees = estimates.degrees_of_freedom
    p_value = 2 * (ndtr(lower) if degrees is None else stdtr(degrees, lower))

    statistics: dict[str, Any] = dict(zip(TRANSITION_FIELDS, (difference, std_error, p_value), strict=True))
    # Bonferroni's correction, so that a sweep over many policies is not sure to reject.
    if not (rows := p_value < SIGNIFICANCE / len(p_value)).any():
        return Finding(**statistics)
    return Finding(
        f"Direct and instrumented transitions disagree about {estimates.named(rows)}, so transitions "
        f"look confounded too. {instrumented_transitions(estimates)}",
        **statistics,
    )


def transition_gap(
    estimator: Estimator, batch: Quantity, discount: Array, horizon: Horizon | None
) -> tuple[Array, Array]:
    """Return direct minus instrumented for a batch of quantities, and the standard error of that.

    Both sides estimate the reward alike, so that only the transitions differ.
    """
    method = estimator.method.for_transition_test()
    sides = [replace(estimator, method=side) for side in (Direct.of(method), method)]

    def one(quantity: Quantity) -> tuple[Array, Array]:
        def gap(summary: Summary) -> Array:
            direct, instrumented = (quantity.estimate(side.fit(summary), discount, horizon) for side in sides)
            return direct - instrumented

        difference, influence_of = differentiate(gap, estimator.summary)
        return difference, safe_sqrt(variance(influence_of(jnp.ones(())))) + 0 * difference

    return jax.vmap(one)(batch)
