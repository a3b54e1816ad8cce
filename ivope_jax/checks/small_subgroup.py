"""A subgroup's start is counted from too few clusters or rows for its sampling error to be estimated."""

from ..problems.estimates import Estimates
from .contract import Finding, check
from .few_clusters import FEW_CLUSTERS


@check(Estimates, "evaluate")
def small_subgroup(estimates: Estimates) -> Finding:
    size = estimates.quantities.start_size
    if size is None or size >= FEW_CLUSTERS:
        return Finding()
    unit = (
        "cluster"
        if estimates.problem.engine.num_clusters
        else "effective " * estimates.problem.weighted + "row"
    )
    return Finding(
        f"The subgroup in start= has only {size} {unit}{'s' * (size > 1)}, too few to show how its states "
        "vary, so intervals may be far too narrow. Take a larger subgroup, or give the start's states."
    )
