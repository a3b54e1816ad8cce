"""An instrument that was assigned once for each episode, and not afresh at each step."""

from ..problems.problem import Problem
from .contract import Finding, Skipped, check


@check(Problem, "evaluate", "instrument_fixed", needs_instrument=True)
def fixed_instrument(problem: Problem) -> Finding | Skipped:
    if problem.facts.instrument_fixed is None:
        return Skipped("it takes episode=, in one table, and episodes of several steps")
    if not problem.facts.instrument_fixed:
        return Finding(instrument_fixed=False)
    return Finding(
        "The instrument never varies within an episode. Later states are then among its effects, so having "
        "been randomised once does not make it valid at later steps, and no statistic can show that it is. "
        "Use an instrument that is drawn afresh at each step, or argue that what moves the state does not "
        "also move rewards; result.sensitivity(delta) shows how much a violation would matter.",
        instrument_fixed=True,
    )
