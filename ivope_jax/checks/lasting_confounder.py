"""The history test: with a fresh confounder and a Markov state, the whole past is a valid instrument."""

from ..problems.estimates import Estimates
from .contract import AUTOMATIC_LEVEL, Finding, check

TRUST_THE_RANDOMISATION = "If the nudge was randomised at each step, pass instrument=iv.randomized(nudge)"


@check(Estimates, "evaluate")
def lasting_confounder(estimates: Estimates) -> Finding:
    problem, history = estimates.problem, estimates.problem.history
    if not (problem.instrumented and estimates.quantities.looks_ahead):
        return Finding()
    if history is None or not history.has_earlier_rows:
        return Finding(
            remarks=[
                "Not checked: whether a confounder lasts from step to step, which would invalidate these "
                "values. That needs episodes of several rows, with episode= and time=, in one table."
            ]
        )
    direct = bool(history.nudges and history.moving) and not problem.method.instruments_transitions
    if not (history.trusts_state or direct) or (tests := estimates.residual_tests).past >= AUTOMATIC_LEVEL:
        return Finding()
    evidence = (
        f"The previous step predicts this step's errors (z = {tests.action_z:.1f} for its action, and "
        f"{tests.state_z:.1f} for its state). So a confounder lasts, or the state leaves out something that "
        "matters."
    )
    if direct:
        return Finding(
            f"{evidence} Direct transitions do not use the randomisation, and are biased if that also moves "
            'the state. Fit with transitions="instrumented".'
        )
    return Finding(
        f"{evidence} Either way the state is not a valid instrument, and estimates may be far off or have "
        f"the wrong sign. {TRUST_THE_RANDOMISATION}. If the state is at fault, add what it lacks."
    )
