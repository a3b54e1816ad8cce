"""An estimate outside the range that the observed rewards allow."""

import numpy as np

from ..core.statistics.assessment import Assessment
from ..data.tables.coding import Mask
from ..problems.estimates import Solved
from ..problems.value_range import Range, beyond
from ..report.tables import number
from .contract import Finding, Skipped, check


def is_impossible(assessment: Assessment | Solved, allowed: Range | None, reward_range: Range) -> Mask:
    excess, width = beyond(assessment.value, allowed, reward_range)
    # Noise may carry a sound estimate a little past a bound that the truth is close to.
    return excess > np.minimum(3 * assessment.std_error, 0.05 * width) + 1e-8 * (
        np.abs(assessment.value) + width
    )


@check(Solved, "evaluate", "allowed_range")
def impossible_value(estimates: Solved) -> Finding | Skipped:
    if (allowed := estimates.allowed_range) is None:
        return Skipped("these rows are not values")
    rows = is_impossible(estimates, allowed, estimates.problem.facts.reward_range) & estimates.identified
    if not rows.any():
        return Finding(allowed_range=allowed)
    cause = "The instrument is too weak or not valid" if estimates.instrumented else "The rows are too few"
    cause += "" if estimates.problem.features.tabular else ", or the features do not fit"
    return Finding(
        f"The estimate for {estimates.named(rows)} lies outside what the observed rewards allow, which is "
        f"{number(allowed[0])} to {number(allowed[1])}. {cause}. Do not use the number; "
        "see result.diagnostics() and fit.diagnostics().",
        allowed_range=allowed,
    )
