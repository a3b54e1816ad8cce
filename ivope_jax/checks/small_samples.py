"""Intervals that rest on too few rows, clusters or events, however large the logs are."""

from ..core.absorption.hidden_noise import HiddenNoise
from ..problems.cures import either, fewer_coefficients, merge_states
from ..problems.model_estimates import ModelEstimates
from ..problems.problem import Problem
from .contract import Finding, check
from .rows import LEAST_CLUSTERS
from .strength import weak_rows

# Residuals hide about 1 / k of the variance if k rows or clusters stand behind each coefficient. Intervals
# allow for that, which works down to about two. Methods that make no such allowance need about seven.
MOST_HIDDEN, MOST_LEVERAGE = 0.6, 1 / 7


@check(ModelEstimates, "evaluate")
def few_rows(estimates: ModelEstimates) -> Finding:
    """An estimate rests on one or two rows or clusters, whose noise no residual can show."""
    rows = (estimates.hidden_share > MOST_HIDDEN) & estimates.identified & ~weak_rows(estimates)
    if not rows.any():
        return Finding()
    problem, effects = estimates.problem, estimates.problem.feature_map.fixed_effects
    if effects and effects.in_clusters and estimates.quantities.kind == "coefficient":
        cure = "Evaluate a policy from a start in those levels, which allows for the noise of their effects."
    elif effects:
        cure = "Merge rare categories, or use fewer terms."
    else:
        cure = either(merge_states(problem), fewer_coefficients(problem))
    return Finding(
        f"{estimates.named(rows)}: most of the weight lies on one or two "
        f"{'clusters' if problem.engine.num_clusters else 'rows'}, whose noise the fit absorbs. So the "
        f"interval may be far too narrow. {cure}"
    )


@check(ModelEstimates, "evaluate")
def own_effects(estimates: ModelEstimates) -> Finding:
    """Within one cluster, nothing tells its effect from noise that drifts slowly."""
    starts = estimates.quantities.logged_starts
    if estimates.quantities.kind != "policy" or not (isinstance(starts, HiddenNoise) and starts.in_clusters):
        return Finding()
    return Finding(
        "These values hold effects that lie within clusters. Their errors take a cluster's rows as "
        "independent apart from its effect, and are too small if the noise lasts from row to row. A start "
        "from the logs, such as iv.LOGGED_STATES, needs no such assumption, and nor do contrasts."
    )


@check(ModelEstimates, "evaluate")
def small_subgroup(estimates: ModelEstimates) -> Finding:
    """A subgroup's start is counted from too few clusters or rows for its sampling error to be estimated."""
    size = estimates.quantities.start_size
    if size is None or size >= LEAST_CLUSTERS:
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


@check(Problem, "fit")
def no_rewards(problem: Problem) -> Finding:
    """Logs that show no event say nothing of what one is worth."""
    if problem.facts.reward_range != (0, 0):
        return Finding()
    return Finding("Every reward is zero. Intervals allow for rare rewards of 1, and for no larger ones.")
