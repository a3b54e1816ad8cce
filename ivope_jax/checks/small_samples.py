"""Intervals that rest on too few rows, clusters, events or endings, however large the logs are."""

import math
from typing import Any

import numpy as np

from ..core.statistics.assessment import Assessment
from ..data.rows.weights import ratio
from ..data.tables.coding import Mask
from ..problems.cures import either, fewer_coefficients
from ..problems.estimates import Estimates
from ..problems.model_estimates import ModelEstimates
from ..problems.value_range import Range, beyond
from .contract import Finding, check
from .rows import FEW_CLUSTERS
from .strength import weak_rows

# Residuals hide about 1 / k of the variance if k rows or clusters stand behind each coefficient. Intervals allow
# for that, which works down to about two. Methods that make no such allowance need about seven.
MOST_HIDDEN, MOST_LEVERAGE = 0.6, 1 / 7


@check(ModelEstimates, "evaluate")
def few_rows(estimates: ModelEstimates) -> Finding:
    """An estimate rests on one or two rows or clusters, whose noise no residual can show."""
    rows = (estimates.hidden_share > MOST_HIDDEN) & estimates.identified & ~weak_rows(estimates)
    if not rows.any():
        return Finding()
    problem, effects = estimates.problem, estimates.problem.feature_map.fixed_effects
    if effects and effects.in_clusters:
        cure = "Evaluate a policy from a start in those levels, which allows for the noise of their effects."
    elif effects:
        cure = "Merge rare categories, or use fewer terms."
    else:
        cure = either("merge rare states or actions", fewer_coefficients(problem))
    return Finding(
        f"{estimates.named(rows)}: most of the weight lies on one or two "
        f"{'clusters' if problem.engine.num_clusters else 'rows'}, whose noise the fit absorbs. So the interval "
        f"may be far too narrow. {cure}"
    )


@check(ModelEstimates, "evaluate")
def small_subgroup(estimates: ModelEstimates) -> Finding:
    """A subgroup's start is counted from too few clusters or rows for its sampling error to be estimated."""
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


FEW_EVENTS = 10
FEW_EVENTS_PER_FEATURE = 5


def count_events(
    count: Any, total: Any, ssd: Any, reward_range: Range, num_features: int, squared: Any = None
) -> float:
    """Count the rarer of two reward values in these cells; infinite if it is not rare or there are more.

    Given the moments under `squared` weights, it is the number of equal weight that they are worth.
    """
    low, high = reward_range
    if low == high:
        # A constant cost per step is a design, but no reward at all is an event that has yet to happen.
        return 0 if low == 0 else math.inf

    def of_each_value(count: Any, total: Any, _: Any) -> Any:
        highs = (total.sum() - low * count.sum()) / (high - low)
        return np.array([highs, count.sum() - highs])

    weight = of_each_value(count, total, ssd)
    events = round((weight if squared is None else ratio(weight**2, of_each_value(*squared))).min())
    if events >= FEW_EVENTS_PER_FEATURE * num_features:
        return math.inf
    # Σ (r − low)(high − r) vanishes only if every reward is one or the other.
    mean = total / np.where(count > 0, count, 1)
    between = (count * (mean - low) * (high - mean) - ssd).sum()
    return (
        events
        if between <= 1e-6 * (events if squared is None else weight.min()) * (high - low) ** 2
        else math.inf
    )


def has_few_events(
    assessment: Assessment | Estimates, events: float, allowed: Range | None, reward_range: Range
) -> Mask:
    excess, width = beyond(assessment.value, allowed, reward_range)
    # A rate that rests on k events lies √k standard errors from zero.
    near_bound = -excess <= math.sqrt(FEW_EVENTS) * np.asarray(assessment.std_error) + 1e-8 * width
    return (np.isfinite(assessment.value) & (events < FEW_EVENTS)) | (near_bound & (events < math.inf))


@check(Estimates, "evaluate")
def rare_events(estimates: Estimates) -> Finding:
    """A reward that takes one of two values, the rarer of them too seldom for a normal interval."""
    problem, summary = estimates.problem.gross, estimates.problem.gross.logged_cells
    reward_range = problem.facts.reward_range
    squared = summary.squared.moments if problem.weighted else None
    events = count_events(*summary.moments, reward_range, problem.features.width, squared)
    if events == math.inf:
        return Finding()
    gross = estimates.gross
    rows = has_few_events(gross, events, gross.allowed_range, reward_range) & gross.identified
    if not rows.any():
        return Finding()
    others = f"rows worth {events:,.0f} of equal weight" if problem.weighted else f"{events:,.0f} of the rows"
    return Finding(
        f"The reward is the same in all but {others}, which is too few for "
        f"{estimates.named(rows)} to have a reliable interval. Gather more rows, or merge states or actions."
    )


FEW_ENDINGS = 10
# In standard errors: the noise that the count of endings must add, and what a first ending must change.
LEAST_NOISE = 0.5
LEAST_CHANGE = 2.0
# Logs that are this many times longer than the value looks ahead, with no ending, are taken to have none.
ENOUGH_WITHOUT_ENDING = 100


@check(ModelEstimates, "evaluate")
def rare_endings(estimates: ModelEstimates) -> Finding:
    """A value that rests on how soon episodes end, in logs that show only a few endings."""
    problem, quantities = estimates.problem, estimates.quantities
    if not (problem.facts.can_end and quantities.looks_ahead):
        return Finding()
    if (endings := (ended := problem.logs.endings).effective) >= FEW_ENDINGS:
        return Finding()
    discount = quantities.discount
    # With weights, n counts rows that weigh what an ending does.
    size = problem.effective_rows * (endings / ended.weight if endings else 1)
    # One more ending raises each step's chance of one by 1 / n, and forfeits about the value itself.
    fading = max(1 - discount + discount * endings / size, 1 / size)
    steps = min(discount / fading, ((quantities.horizon or math.inf) - 1) / 2)
    if not endings and size >= ENOUGH_WITHOUT_ENDING * steps:
        return Finding()
    change = np.abs(estimates.value) * steps / size
    bound = LEAST_NOISE / math.sqrt(endings) if endings else LEAST_CHANGE
    if not (rows := (change > bound * estimates.std_error) & estimates.identified).any():
        return Finding()
    seen = f"only {ended.rows:,} ending{'s' * (ended.rows > 1)}" if endings else "no ending"
    seen += f", worth {endings:.0f} of equal weight" * (round(endings) < ended.rows)
    nearer = " or a shorter horizon" if quantities.horizon else " or a horizon" * problem.method.takes_horizon
    return Finding(
        f"The logs show {seen}, too few for a reliable interval: {estimates.named(rows)} would change much "
        f"with one more. Gather more rows, or look less far ahead with a lower discount{nearer}."
        + " If episodes cannot end, leave out the terminal column."
        * (not endings)
    )
