"""What one more rare event would do to an estimate: a reward that is seldom seen, or an ending.

The rows that matter to an estimate may show no such event, and then their scores show no noise. Yet events
whose mean count is −log(tail) all fail to appear with the chance `tail`. So intervals reach at least that
many times as far as one would move the estimate.
"""

import math

import numpy as np

from ..data.rows.weights import ratio
from ..data.tables.columns import Floats
from ..runtime.quantities import Quantities
from .problem import Problem

FEW_EVENTS_PER_FEATURE, FEW_ENDINGS = 5, 10
# Logs that are this many times longer than the value looks ahead, with no ending, are taken to have none.
ENOUGH_WITHOUT_ENDING = 100


def rare_reward(problem: Problem) -> float:
    """If the rewards take two values and one is rare, return it less the other. Otherwise return zero."""
    (low, high), cells = problem.gross.facts.reward_range, problem.gross.logged_cells
    if low == high:
        # A constant cost per step is a design, but no reward at all is an event that has yet to happen.
        return float(low == 0)

    def of_each_value(count: Floats, total: Floats, _: Floats) -> Floats:
        highs = (total.sum() - low * count.sum()) / (high - low)
        return np.array([highs, count.sum() - highs])

    count, total, ssd = map(np.asarray, cells.moments)
    weight = of_each_value(count, total, ssd)
    events = ratio(weight**2, of_each_value(*map(np.asarray, cells.squared.moments)))
    if events.min() >= FEW_EVENTS_PER_FEATURE * problem.features.width:
        return 0.0
    # Σ (r − low)(high − r) vanishes only if every reward is one or the other.
    mean = ratio(total, count)
    if (count * (mean - low) * (high - mean) - ssd).sum() > 1e-6 * weight.min() * (high - low) ** 2:
        return 0.0
    return high - low if events.argmin() == 0 else low - high


def lost_to_an_ending(problem: Problem, quantities: Quantities) -> float:
    """If the logs show few endings, return the share of a value that one more would take away."""
    if not (problem.facts.can_end and quantities.looks_ahead):
        return 0.0
    if (endings := (ended := problem.logs.endings).effective) >= FEW_ENDINGS:
        return 0.0
    # With weights, n counts rows that weigh what an ending does.
    size, discount = problem.effective_rows * (endings / ended.weight if endings else 1), quantities.discount
    # One more ending raises each step's chance of one by 1 / n, and forfeits about the value itself.
    fading = max(1 - discount + discount * endings / size, 1 / size)
    steps = min(discount / fading, ((quantities.horizon or math.inf) - 1) / 2)
    return 0.0 if not endings and size >= ENOUGH_WITHOUT_ENDING * steps else steps / size
