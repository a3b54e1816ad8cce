"""Learned features that had to be simpler than the user may think."""

from ..problems.problem import Problem
from .contract import Finding, check


@check(Problem, "fit")
def forced_assumptions(problem: Problem) -> Finding:
    return Finding(*problem.feature_map.assumptions)
