"""A standard error that rests on a handful of rows or clusters, whose residuals hide much of their noise."""

import numpy as np

from ..problems.cures import either, fewer_coefficients
from ..problems.estimates import Estimates
from .contract import Finding, check
from .weak_instrument import weak_rows

MOST_LEVERAGE = 1 / 7


@check(Estimates, "evaluate")
def few_rows(estimates: Estimates) -> Finding:
    rows = (
        (np.asarray(estimates.assessment.mean_leverage) > MOST_LEVERAGE)
        & estimates.identified
        & ~weak_rows(estimates)
    )
    if not rows.any():
        return Finding()
    effects = estimates.problem.feature_map.fixed_effects
    if effects and effects.of_clusters:
        return Finding(
            f"The standard error of {estimates.named(rows)} is probably too small, perhaps many times "
            f"over. With {effects.of_clusters} the clusters have fixed effects of their own, whose "
            "noise neither clustered errors nor the bootstrap can show. They usually cancel in a "
            "contrast between policies. Otherwise fit with cluster=False, if the effects are all that "
            "rows have in common."
        )
    cure = either("merge rare states or actions", fewer_coefficients(estimates.problem))
    cure = "The bootstrap is no better. Merge rare categories, or use fewer terms." if effects else cure
    if estimates.problem.engine.source.summary.absorbed is not None:
        return Finding(
            f"The standard error of {estimates.named(rows)} is probably too small: absorbed effects with few "
            "rows each hide part of the noise, or it rests on a handful of rows. For a contrast or a "
            "coefficient, cluster by the finest effect."
        )
    units = "clusters" if estimates.problem.engine.num_clusters else "rows"
    return Finding(
        f"The standard error of {estimates.named(rows)} rests on only a handful of {units}, and is "
        f"probably too small. {cure}"
    )
