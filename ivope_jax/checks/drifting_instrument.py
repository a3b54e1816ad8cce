"""The instrument's rate changes with the calendar while rewards do, so the calendar confounds it."""

from ..problems.cures import either, trust_the_randomisation
from ..problems.estimates import Estimates
from ..problems.residual_tests import PERIOD_COLUMNS
from .contract import AUTOMATIC_LEVEL, Finding, check


@check(Estimates, "evaluate")
def drifting_instrument(estimates: Estimates) -> Finding:
    problem, history = estimates.problem, estimates.problem.history
    if not problem.instrumented or (history and history.nudges):
        return Finding()
    if history is None or history.links is None:
        return Finding(
            remarks=[
                "Not checked: whether the instrument's rate drifts with time, as in a staged roll-out. That "
                "needs episode= and time=, in one table."
            ]
        )
    instruments, periods = history.contrasts(history.instruments, 3), history.periods(PERIOD_COLUMNS)
    if history.test_uncorrelated(history.centred(instruments), history.centred(periods)) >= AUTOMATIC_LEVEL:
        return Finding()
    if estimates.residual_tests.calendar >= AUTOMATIC_LEVEL:
        return Finding()
    place = "the state" if problem.features.finite else "the formulas"
    return Finding(
        "The instrument's rate changes over time, as in a staged roll-out, and so do the rewards for reasons "
        "that the state does not hold. The estimates mix the two up. "
        + either(trust_the_randomisation(problem), f"put the period in {place}")
    )
