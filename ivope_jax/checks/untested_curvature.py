"""An instrument with few levels identifies only a few powers of a continuous action."""

from ..problems.problem import Problem
from .contract import Finding, check


@check(Problem, "fit", needs_instrument=True)
def untested_curvature(problem: Problem) -> Finding:
    if not problem.forced_linear:
        return Finding()
    return Finding(
        "The instrument has too few levels to show a curve in the action, so its effect is taken as linear "
        "in each state. That is untested, and matters most far from the logged actions. To accept it without "
        "this warning, say so with features= or iv.fit_formula."
    )
