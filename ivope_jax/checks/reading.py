"""What looked wrong while the columns were read: likely typos, uneven times, next states that disagree."""

from ..problems.problem import Problem
from .contract import Finding, check


@check(Problem, "fit")
def reading(problem: Problem) -> Finding:
    """These need the table itself, which is gone by now, so `data/` has put them in words."""
    return Finding(*problem.facts.warnings)
