"""A reward that takes one of two values, the rarer of them too seldom for a normal interval."""

import math
from typing import Any

import numpy as np

from ..core.statistics.assessment import Assessment
from ..data.rows.weights import ratio
from ..data.tables.coding import Mask
from ..problems.estimates import Estimates
from ..problems.value_range import Range, beyond
from .contract import Finding, check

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


def has_few_events(assessment: Assessment, events: float, allowed: Range | None, reward_range: Range) -> Mask:
    excess, width = beyond(assessment, allowed, reward_range)
    # A rate that rests on k events lies √k standard errors from zero.
    near_bound = -excess <= math.sqrt(FEW_EVENTS) * np.asarray(assessment.std_error) + 1e-8 * width
    return (np.isfinite(assessment.value) & (events < FEW_EVENTS)) | (near_bound & (events < math.inf))


@check(Estimates, "evaluate")
def rare_events(estimates: Estimates) -> Finding:
    problem, summary = estimates.problem.gross, estimates.problem.gross.logged_cells
    reward_range = problem.facts.reward_range
    squared = summary.squared.moments if problem.weighted else None
    events = count_events(*summary.moments, reward_range, problem.features.width, squared)
    if events == math.inf:
        return Finding()
    gross = estimates.gross
    rows = has_few_events(gross.assessment, events, gross.allowed_range, reward_range) & gross.identified
    if not rows.any():
        return Finding()
    others = f"rows worth {events:,.0f} of equal weight" if problem.weighted else f"{events:,.0f} of the rows"
    return Finding(
        f"The reward is the same in all but {others}, which is too few for "
        f"{estimates.named(rows)} to have a reliable interval. Gather more rows, or merge states or actions."
    )
