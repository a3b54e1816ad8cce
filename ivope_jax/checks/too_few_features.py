"""Features that cannot represent the action values give narrow intervals in the wrong place."""

from ..errors import listing
from ..problems.cures import either
from ..problems.estimates import Estimates
from ..problems.misfit import LEVEL, misfit
from .contract import Finding, Skipped, check

_HARMLESS = "The features leave some misfit, but their last doubling did not move the values."


@check(Estimates, "evaluate", "features_p_value")
def too_few_features(estimates: Estimates) -> Finding | Skipped:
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
