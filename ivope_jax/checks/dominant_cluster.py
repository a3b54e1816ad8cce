"""One cluster holds so much of the weight that the fit absorbs its shock, and no residual can show it."""

import numpy as np

from ..data.tables.coding import Mask
from ..problems.estimates import Estimates
from .contract import Finding, check
from .few_clusters import FEW_CLUSTERS
from .few_rows import MOST_LEVERAGE
from .weak_instrument import weak_rows

MOST_SHARE = 0.2


def dominated_rows(estimates: Estimates) -> Mask:
    suspects = estimates.suspects(lambda bounds: bounds.largest_share > MOST_SHARE)
    if not (estimates.problem.engine.num_clusters and suspects.any()):
        return np.zeros_like(suspects)
    share = np.asarray(estimates.concentration(suspects).largest_cluster)
    return suspects & (share > MOST_SHARE)


@check(Estimates, "evaluate")
def dominant_cluster(estimates: Estimates) -> Finding:
    assessment = estimates.assessment
    rows = dominated_rows(estimates) & ~weak_rows(estimates) & (assessment.mean_leverage <= MOST_LEVERAGE)
    if not rows.any() or (estimates.problem.engine.num_clusters or 0) < FEW_CLUSTERS:
        return Finding()
    return Finding(
        f"One cluster holds {'up to ' * int(rows.sum() > 1)}"
        f"{estimates.concentration(rows).largest_cluster[rows].max():.0%} of the weight in "
        f"{estimates.named(rows)}. The fit absorbs that cluster's own shock, so the standard error is "
        "probably too small, and the bootstrap is no better. Evaluate it apart from the others, or split it "
        "if its parts are independent."
    )
