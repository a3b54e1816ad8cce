"""Signs that the instrument is related to the noise."""

import math

from ..core.statistics.hansen import Hansen, hansen
from ..errors import listing
from ..problems.cures import either, trust_the_randomisation
from ..problems.misfit import misfit
from ..problems.model_estimates import ModelEstimates
from ..problems.problem import Problem
from ..problems.residual_tests import PERIOD_COLUMNS
from ..runtime import programs
from .contract import AUTOMATIC_LEVEL, SIGNIFICANCE, Finding, Skipped, check

# Limits on the moments of a test whose variance is a dense matrix, and on the work of adding that up.
MOST_MOMENTS = 2048
MOST_WORK = 2e11
MOST_SET_ASIDE = 0.2


@check(Problem, "evaluate", "j_statistic", needs_instrument=True)
def overidentification(problem: Problem) -> Finding | Skipped:
    """Hansen's test that all of the instrument agrees about the mean rewards."""
    engine, levels, restrictions = problem.engine, problem.num_levels, problem.spare_levels
    instrument, clusters = engine.source.summary.instrument, engine.num_clusters
    if restrictions <= 0:
        return Skipped("the instrument exactly identifies the features, which leaves nothing to test")
    if clusters is not None and clusters < 2 * (restrictions + 1):
        return Skipped(f"{clusters:,} clusters are too few to test {restrictions:,} restrictions")
    if not instrument.has_gram:
        return Skipped("beside absorb=, a term of the instrument with many levels gets no columns to test")
    moments, summed = instrument.width, engine.source.summary.num_clusters if problem.two_way else clusters
    if (clusters or not instrument.disjoint) and (
        moments > MOST_MOMENTS or (summed or 0) * moments**2 > MOST_WORK
    ):
        return Skipped(f"the covariance of the instrument's {moments:,} moments would be too large")

    test = engine.judge(hansen, engine.estimator.summary, engine.estimator.features)
    statistic, freedom, set_aside = float(test.statistic), int(test.degrees_of_freedom), int(test.set_aside)
    silent = "lie within one cluster" if clusters else "have one row"
    silent += ", or have rewards that never vary, and so show nothing of their noise"
    if set_aside > MOST_SET_ASIDE * levels or freedom < 1:
        return Skipped(f"{set_aside:,} of the {levels:,} levels {silent}")
    if math.isnan(statistic):
        return Skipped("the covariance of the instrument's moments is singular")
    p_value = programs.on_host(Hansen.p_value, test, engine.source.summary)

    return Finding(
        *([_rejection(problem, p_value)] if p_value < AUTOMATIC_LEVEL else []),
        remarks=[f"Hansen's J leaves out {set_aside:,} levels that {silent}."] if set_aside else [],
        j_statistic=statistic,
        j_degrees_of_freedom=freedom,
        j_p_value=float(p_value),
    )


@check(Problem, "diagnostics")
def marginal_overidentification(problem: Problem) -> Finding:
    """Diagnostics are asked for, so they also report a rejection at the usual level."""
    p_value = overidentification(problem).statistics.get("j_p_value", 1.0)
    return Finding(_rejection(problem, p_value)) if AUTOMATIC_LEVEL <= p_value < SIGNIFICANCE else Finding()


def _rejection(problem: Problem, p_value: float) -> str:
    randomized = problem.history is not None and problem.history.nudges is not None
    lacking = "the state misses" if problem.features.tabular else "the features miss"
    cure = either(
        "try parts of the instrument" * (not randomized),
        "add to the state what it lacks" if problem.features.tabular else "use richer features",
    )
    return (
        f"Hansen's J test rejects (p = {p_value:.2g}): the instrument's levels disagree about the "
        f"mean rewards. It acts on the reward directly, {lacking} something, or effects differ "
        f"between the units that different levels move. {cure}"
    )


def direct_transitions(estimates: ModelEstimates) -> str:
    """Offer direct transitions, unless the fit has them or this test rejects the state that they trust."""
    problem, history = estimates.problem, estimates.problem.history
    if not (problem.instrumented and problem.method.instruments_transitions):
        return ""
    tested = history is not None and history.has_earlier_rows and (history.trusts_state or history.nudges)
    if tested and estimates.residual_tests.past < AUTOMATIC_LEVEL:
        return ""
    return 'fit with transitions="direct" if only rewards are confounded'


def instrumented_transitions(estimates: ModelEstimates) -> str:
    """Tell a fit with direct transitions to give them up, and its method too if that needs them."""
    problem, method = estimates.problem, estimates.problem.method.with_instrumented_transitions()
    refused = method.refusal(problem.engine.source.summary, problem.features) or (
        estimates.quantities.horizon and not method.takes_horizon
    )
    return 'Fit with transitions="instrumented"' + (' and method="two_stage".' if refused else ".")


@check(ModelEstimates, "evaluate")
def lasting_confounder(estimates: ModelEstimates) -> Finding:
    """The history test: with a fresh confounder and a Markov state, the whole past is a valid instrument."""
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


@check(ModelEstimates, "evaluate")
def drifting_instrument(estimates: ModelEstimates) -> Finding:
    """The instrument's rate changes with the calendar while rewards do, so the calendar confounds it."""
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


@check(ModelEstimates, "evaluate")
def episodes_in_parts(estimates: ModelEstimates) -> Finding:
    """The two tests above need each episode's rows in order, which a stream does not keep."""
    facts = estimates.problem.facts
    lasting = facts.past_untested and estimates.quantities.looks_ahead
    doubts = ["a confounder lasts from step to step, which makes the state an invalid instrument"] * lasting
    doubts += ["the instrument's rate drifts with time, as in a staged roll-out"] * facts.time_unused
    if not (estimates.problem.instrumented and doubts):
        return Finding()
    return Finding(
        f"The logs were read in parts, so it was not tested whether {', or whether '.join(doubts)}. If so, "
        "estimates may be far off or have the wrong sign. To run the tests, fit one table with episode= and "
        "time=, such as a random sample of whole episodes."
    )


@check(Problem, "evaluate", "instrument_fixed", needs_instrument=True)
def fixed_instrument(problem: Problem) -> Finding | Skipped:
    """An instrument that was assigned once for each episode, and not afresh at each step."""
    if problem.facts.instrument_fixed is None:
        return Skipped("it takes episode=, and episodes of several steps")
    if not problem.facts.instrument_fixed:
        return Finding(instrument_fixed=False)
    return Finding(
        "The instrument never varies within an episode. Later states are then among its effects, so having "
        "been randomised once does not make it valid at later steps, and no statistic can show that it is. "
        "Use an instrument that is drawn afresh at each step, or argue that what moves the state does not "
        "also move rewards; result.sensitivity(delta) shows how much a violation would matter.",
        instrument_fixed=True,
    )


# With G effects and n rows, the bias of an autoregression is G / √n × √((1 + ρ) / (1 − ρ)) standard errors.
# This bound on G / √n keeps it under a half for a persistence ρ of up to 0.6.
MOST_EFFECTS_PER_ROOT_ROW = 0.25


@check(Problem, "evaluate")
def nickell_bias(problem: Problem) -> Finding:
    """Fixed effects for short episodes, beside a moving state in the instrument."""
    if not (problem.instrumented and (effects := problem.feature_map.fixed_effects)):
        return Finding()
    steps = effects.steps
    if not (found := effects.of_episodes(more_than=MOST_EFFECTS_PER_ROOT_ROW * math.sqrt(steps))):
        return Finding()
    term, groups, moving = found
    return Finding(
        f"instrument= has {listing(moving)}, which moves from step to step, beside the fixed effects "
        f"{term}, with only {steps / groups:,.0f} rows each. An effect fitted to so "
        "few steps takes in the shocks that moved the state, so estimates may be off by several "
        "standard errors, or have the wrong sign (Nickell bias). More groups do not help. Drop the "
        "fixed effects if the groups are alike, or replace the moving state in instrument= by lag() "
        "of the instrument proper."
    )
