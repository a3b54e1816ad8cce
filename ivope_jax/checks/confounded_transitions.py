"""A test of direct transitions against instrumented ones, which differ if the transitions are confounded."""

from typing import Any

import numpy as np

from ..core.statistics.transition_gap import transition_gap
from ..problems.estimates import Estimates
from .contract import SIGNIFICANCE, Finding, Skipped, check
from .lasting_confounder import instrumented_transitions

TRANSITION_FIELDS = ("transition_difference", "transition_std_error", "transition_p_value")


@check(Estimates, "diagnostics", *TRANSITION_FIELDS)
def confounded_transitions(estimates: Estimates) -> Finding | Skipped:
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
