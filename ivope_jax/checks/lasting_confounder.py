"""The history test: with a fresh confounder and a Markov state, the whole past is a valid instrument."""

from ..problems.cures import either, trust_the_randomisation
from ..problems.estimates import Estimates
from ..problems.misfit import misfit
from .contract import AUTOMATIC_LEVEL, Finding, check


def direct_transitions(estimates: Estimates) -> str:
    """Offer direct transitions, unless the fit has them or this test rejects the state that they trust."""
    problem, history = estimates.problem, estimates.problem.history
    if not (problem.instrumented and problem.method.instruments_transitions):
        return ""
    tested = history is not None and history.has_earlier_rows and (history.trusts_state or history.nudges)
    if tested and estimates.residual_tests.past < AUTOMATIC_LEVEL:
        return ""
    return 'fit with transitions="direct" if only rewards are confounded'


def instrumented_transitions(estimates: Estimates) -> str:
    """Tell a fit with direct transitions to give them up, and its method too if that needs them."""
    problem, method = estimates.problem, estimates.problem.method.with_instrumented_transitions()
    refused = method.refusal(problem.engine.source.summary, problem.features) or (
        estimates.quantities.horizon and not method.takes_horizon
    )
    return 'Fit with transitions="instrumented"' + (' and method="two_stage".' if refused else ".")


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
            f"the state. {instrumented_transitions(estimates)}"
        )
    cure = f"{either(randomized)} " if (randomized := trust_the_randomisation(problem)) else ""
    features = " Too few features also cause this, so cure that first."
    features *= misfit(estimates).p_value < AUTOMATIC_LEVEL
    return Finding(
        f"{evidence} Either way the state is not a valid instrument, and estimates may be far off or have "
        f"the wrong sign. {cure}If the state is at fault, add what it lacks.{features}"
    )
