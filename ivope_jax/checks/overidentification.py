"""Hansen's test that all of the instrument agrees about the mean rewards."""

import math

from ..core.statistics.hansen import hansen
from ..problems.cures import either
from ..problems.problem import Problem
from .contract import AUTOMATIC_LEVEL, SIGNIFICANCE, Finding, Skipped, check

# Limits on the moments of a test whose variance is a dense matrix, and on the work of adding that up.
MOST_MOMENTS = 2048
MOST_WORK = 2e11
MOST_SET_ASIDE = 0.2


@check(Problem, "evaluate", "j_statistic", needs_instrument=True)
def overidentification(problem: Problem) -> Finding | Skipped:
    from scipy.special import betaincc, chdtrc

    engine, levels, restrictions = problem.engine, problem.num_levels, problem.spare_levels
    instrument, clusters = engine.source.summary.instrument, engine.num_clusters
    if restrictions <= 0:
        return Skipped("the instrument exactly identifies the features, which leaves nothing to test")
    if clusters is not None and clusters < 2 * (restrictions + 1):
        return Skipped(f"{clusters:,} clusters are too few to test {restrictions:,} restrictions")
    if not instrument.has_gram:
        return Skipped("beside absorb=, a term of the instrument with many levels gets no columns to test")
    moments, summed = instrument.width, engine.source.summary.num_clusters if problem.two_way else clusters
    if (clusters or not instrument.disjoint) and (
        moments > MOST_MOMENTS or (summed or 0) * moments**2 > MOST_WORK
    ):
        return Skipped(f"the covariance of the instrument's {moments:,} moments would be too large")

    test = engine.judge(hansen, engine.estimator.summary, engine.estimator.features)
    statistic, freedom, set_aside = float(test.statistic), int(test.degrees_of_freedom), int(test.set_aside)
    silent = "lie within one cluster" if clusters else "have one row"
    silent += ", or have rewards that never vary, and so show nothing of their noise"
    if set_aside > MOST_SET_ASIDE * levels or freedom < 1:
        return Skipped(f"{set_aside:,} of the {levels:,} levels {silent}")
    if math.isnan(statistic):
        return Skipped("the covariance of the instrument's moments is singular")
    p_value = chdtrc(freedom, statistic)
    if clusters is not None and not problem.two_way:
        # The statistic cannot exceed the number of clusters, so χ² would reject too seldom.
        p_value = betaincc(freedom / 2, (clusters - freedom) / 2, min(statistic / clusters, 1))

    return Finding(
        *([_rejection(problem, p_value)] if p_value < AUTOMATIC_LEVEL else []),
        remarks=[f"Hansen's J leaves out {set_aside:,} levels that {silent}."] if set_aside else [],
        j_statistic=statistic,
        j_degrees_of_freedom=freedom,
        j_p_value=float(p_value),
    )


@check(Problem, "diagnostics")
def marginal_overidentification(problem: Problem) -> Finding:
    """Diagnostics are asked for, so they also report a rejection at the usual level."""
    p_value = overidentification(problem).statistics.get("j_p_value", 1.0)
    return Finding(_rejection(problem, p_value)) if AUTOMATIC_LEVEL <= p_value < SIGNIFICANCE else Finding()


def _rejection(problem: Problem, p_value: float) -> str:
    randomized = problem.history is not None and problem.history.nudges is not None
    lacking = "the state misses" if problem.features.tabular else "the features miss"
    cure = either(
        "try parts of the instrument" * (not randomized),
        "add to the state what it lacks" if problem.features.tabular else "use richer features",
    )
    return (
        f"Hansen's J test rejects (p = {p_value:.2g}): the instrument's levels disagree about the "
        f"mean rewards. It acts on the reward directly, {lacking} something, or effects differ "
        f"between the units that different levels move. {cure}"
    )
