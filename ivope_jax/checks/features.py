"""Whether the features of a per-row fit are rich enough."""

import math

from ..errors import listing
from ..problems.cures import either
from ..problems.misfit import LEVEL, misfit
from ..problems.model_estimates import ModelEstimates
from ..problems.problem import Problem
from .contract import Finding, Skipped, check


@check(Problem, "fit")
def forced_assumptions(problem: Problem) -> Finding:
    """Learned features that had to be simpler than the user may think."""
    return Finding(*problem.feature_map.assumptions)


@check(ModelEstimates, "evaluate")
def unsettled_values(estimates: ModelEstimates) -> Finding:
    """Features that were still changing the values when they could grow no further."""
    if (growth := estimates.problem.feature_map.growth) is None:
        return Finding()
    path = ", ".join(f"{width:,}" for width in growth.widths)
    watched = f", watching {growth.watched} of the {growth.policies:,} policies" * (
        growth.watched < growth.policies
    )
    step = f"The last step moved a value or contrast by up to {growth.move:.2g}"
    if growth.settled:
        return Finding(
            remarks=[f"The features grew through {path}{watched}. {step}, which is within the noise."]
        )
    evidence = "No larger size could be compared" if math.isnan(growth.move) else f"{step}, beyond the noise"
    return Finding(
        f"The values have not settled: the features stopped at {growth.widths[-1]:,}, since "
        f"{growth.obstacle}. {evidence}, so the intervals may be in the wrong place. Log more rows, leave "
        "needless columns out of state=, or give features of your own."
    )


_HARMLESS = "The features leave some misfit, but their last doubling did not move the values."


@check(ModelEstimates, "evaluate", "features_p_value")
def too_few_features(estimates: ModelEstimates) -> Finding | Skipped:
    """Features that cannot represent the action values give narrow intervals in the wrong place."""
    found = misfit(estimates)
    if found.skipped:
        return Skipped(found.skipped)
    growth = estimates.problem.feature_map.growth
    if not (columns := found.at_fault(growth.refined, growth.state) if growth else found.columns(LEVEL)):
        return Finding(features_p_value=found.p_value, remarks=[_HARMLESS] * (found.p_value < LEVEL))
    evidence = "p < 1e-12" if found.p_value < 1e-12 else f"p = {found.p_value:.2g}"
    cure = either(estimates.problem.feature_map.more_features)
    return Finding(
        f"The features are too few: functions of {listing(columns)} predict the "
        f"errors of the fitted action values ({evidence}). Estimates may be off by many standard errors. "
        f"{cure} If that does not help, the instrument may not be valid.",
        features_p_value=found.p_value,
    )
