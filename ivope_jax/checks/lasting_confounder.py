"""The history test: with a fresh confounder and a Markov state, the whole past is a valid instrument."""

from ..problems.estimates import Estimates
from .contract import AUTOMATIC_LEVEL, Finding, check

TRUST_THE_RANDOMISATION = "If the nudge was randomised at each step, pass instrument=iv.randomized(nudge)"


@check(Estimates, "evaluate")
def lasting_confounder(estimates: Estimates) -> Finding:
    problem, history = estimates.problem, estimates.problem.history
    if not (problem.instrumented and estimates.quantities.looks_ahead):
        return Finding()
    if history is None or history.links is None:
        return Finding(
            remarks=[
                "Not checked: whether a confounder lasts from step to step, and whether the instrument "
                "drifts with time. Either would invalidate these values. The checks need episode= and "
                "time=, in one table."
            ]
        )
    if not history.trusts_state or (tests := estimates.residual_tests).past >= AUTOMATIC_LEVEL:
        return Finding()
    return Finding(
        f"The previous step predicts this step's errors (z = {tests.action_z:.1f} for its action, and "
        f"{tests.state_z:.1f} for its state). So a confounder lasts, or the state leaves out something that "
        "matters. Either way the state is not a valid instrument, and estimates may be far off or have the "
        f"wrong sign. {TRUST_THE_RANDOMISATION}. If the state is at fault, add what it lacks."
    )
