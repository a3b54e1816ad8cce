"""A subgroup's start is counted from too few episodes for its sampling error to be estimated."""

from ..problems.estimates import Estimates
from .contract import Finding, check
from .few_clusters import FEW_CLUSTERS


@check(Estimates, "evaluate")
def small_subgroup(estimates: Estimates) -> Finding:
    size = estimates.quantities.start_size
    if size is None or size >= FEW_CLUSTERS:
        return Finding()
    return Finding(
        f"The subgroup in start= has only {size} logged {'start' if size == 1 else 'starts'}, which show "
        "little of the states that it begins in, so intervals may be too narrow. Take a larger subgroup, or "
        "give the start's states themselves."
    )
