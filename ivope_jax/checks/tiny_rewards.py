"""Rewards whose squares vanish in float64, and every standard error with them. These logs are refused."""

from ..data.rows.screening import LARGEST_REWARD
from ..errors import InputError
from ..problems.problem import Problem
from .contract import Finding, check

# One row's share of a variance is about (reward / rows)², which must stay above 2e-308.
LEAST_SCALE = 1 / LARGEST_REWARD


@check(Problem, "fit")
def tiny_rewards(problem: Problem) -> Finding:
    low, high = problem.facts.reward_range
    # A constant reward still has noise in its sum, if episodes end.
    if 0 < (high - low or abs(high)) < LEAST_SCALE:
        raise InputError(
            f"The rewards lie between {low:.3g} and {high:.3g}. On a scale below {LEAST_SCALE:g} their "
            "squares vanish in floating point, and standard errors with them. Multiply the rewards by a "
            "constant before they are fitted or summarised; values and errors change by the same factor."
        )
    return Finding()
