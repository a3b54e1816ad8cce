"""What one more rare event would do to an estimate: the other of two rewards, or an ending.

The rows that matter to an estimate may show no such event, and then their scores show no noise. Yet events
whose mean count is −log(tail) all fail to appear with the chance `tail`. So intervals reach at least that
many times as far as one would move the estimate.
"""

import math

import numpy as np

from ..data.rows.weights import ratio
from ..runtime.quantities import Quantities
from .problem import Problem

FEW_ENDINGS = 10
# Logs that are this many times longer than the value looks ahead, with no ending, are taken to have none.
ENOUGH_WITHOUT_ENDING = 100


def event_size(problem: Problem) -> float:
    """If the rewards take only two values, return their distance. Otherwise return zero."""
    (low, high), (count, total, ssd) = problem.gross.facts.reward_range, problem.gross.logged_cells.moments
    if low == high:
        # A constant cost per step is a design, but no reward at all is an event that has yet to happen.
        return float(low == 0)
    # Σ (r − low)(high − r) vanishes only if every reward is one or the other.
    mean = (ratio(np.asarray(total), np.asarray(count)) - low) / (high - low)
    between = (count * mean * (1 - mean) - ssd / (high - low) ** 2).sum()
    return (high - low) * bool(between <= 1e-6 * min((count * mean).sum(), (count * (1 - mean)).sum()))


def relative_weight(problem: Problem) -> float:
    """Return the rarer reward's typical weight over the other's, if oversampling puts that below one."""
    (low, high), cells = problem.gross.facts.reward_range, problem.gross.logged_cells
    if not problem.weighted or low == high:
        return 1.0
    weights, squares = (
        np.array([high * count.sum() - total.sum(), total.sum() - low * count.sum()])
        for count, total, _ in (cells.moments, cells.squared.moments)
    )
    rare, common = ratio(squares, weights)[np.argsort(weights)]
    return float(min(rare / common, 1))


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
