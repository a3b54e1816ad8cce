"""Features that were still changing the values when they could grow no further."""

import math

from ..problems.estimates import Estimates
from .contract import Finding, check


@check(Estimates, "evaluate")
def unsettled_values(estimates: Estimates) -> Finding:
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
