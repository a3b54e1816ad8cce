"""Theorem 4.1's ingredients. They are reported and never judged, since its constants are unknown."""

from typing import Any

import numpy as np

from ..core.statistics.error_rate import mean_norm, spectrum
from ..problems.estimates import Estimates, for_each_distinct
from .contract import Finding, check


@check(Estimates, "diagnostics", "coverage", "rate")
def error_rate(estimates: Estimates) -> Finding:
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
        visits = estimates.visits(term)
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
