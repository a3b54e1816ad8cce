"""Whether a nudge was randomised as the user says, and stays so among those who remain."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ..data.rows.history import History
from ..data.rows.missing import in_rows
from ..data.rows.variables import Variable
from ..data.rows.weights import ratio
from ..data.tables.columns import Floats
from ..problems.model_estimates import ModelEstimates
from ..problems.problem import Problem
from ..problems.residual_tests import carry_over_p_value
from .contract import AUTOMATIC_LEVEL, Finding, check

CORRECT_THEM = "Correct probability=, or leave it out to estimate the chances within given=."
STATE_COLUMNS = 6
# With fewer rows than this, a label's mean reward says as much of its own nudges as of the label.
ROWS_TO_RANK = 100


def _of_states(history: History) -> Floats:
    """Many labels are merged by their mean rewards, by which nudges are often aimed, if those are known."""
    labels = max((np.nanmax(column.values) + 1 for column in history.state if column.labelled), default=1)
    ranked = history.count[history.rows].sum() >= ROWS_TO_RANK * labels
    return history.contrasts(history.state, STATE_COLUMNS, by_reward=ranked)


@check(Problem, "fit")
def wrong_chances(problem: Problem) -> Finding:
    """The chances that `iv.randomized` was given, or estimated, disagree with the logged nudges."""
    history = problem.history
    if history is None or (nudges := history.nudges) is None:
        return Finding()
    if nudges.impossible:
        return Finding(
            f"In {in_rows(nudges.impossible)}, the logged nudge had a stated chance of 0. {CORRECT_THEM}"
        )
    stated = [nudges.chances[:, :1]] * nudges.stated
    settings = np.hstack([*stated, _of_states(history), history.periods(8)])
    against = np.column_stack([np.ones(len(history.rows)), history.centred(settings)])
    if (p_value := history.test_uncorrelated(nudges.centred[history.rows, :3], against)) >= AUTOMATIC_LEVEL:
        return Finding()
    if stated:
        return Finding(
            f"The logged nudges disagree with their stated probabilities (p = {p_value:.2g}), overall or in "
            f"some states or periods. The instrument is then not centred, and estimates are biased. "
            f"{CORRECT_THEM}"
        )
    return Finding(
        f"The nudge's rate varies with the state or the time in a way that given= leaves out (p = "
        f"{p_value:.2g}). The instrument is then not centred, and estimates may be biased. Add those columns "
        "to given=, or give each row's probability=."
    )


@check(Problem, "fit")
def certain_nudges(problem: Problem) -> Finding:
    """Rows that were not randomised, though the user did not say so."""
    if problem.nudges is None or not problem.nudges.certain:
        return Finding()
    return Finding(
        f"In {in_rows(problem.nudges.certain)} the nudge was certain, so the logs cannot show what another "
        "would have done. Every policy keeps the logged action there. If that is what you mean, mark the "
        "other rows with available= in iv.randomized."
    )


@check(Problem, "evaluate")
def predictable_nudge(problem: Problem) -> Finding:
    """A nudge that was randomised afresh cannot be related to anything that came before it."""
    history = problem.history
    if not problem.instrumented or history is None or history.nudges is None or history.links is None:
        return Finding()
    nudges = history.nudges.centred[:, :3]
    past = [Variable(history.reward, labelled=False).contrasts(1), nudges[:, :1]]
    past += [history.contrasts([history.action], 2), history.contrasts(history.moving, 4)]
    p_value = history.test_uncorrelated(nudges[history.rows], history.centred(np.hstack(past), previous=True))
    if p_value >= AUTOMATIC_LEVEL:
        return Finding()
    return Finding(
        f"The nudge is related to the previous step's reward, state, action or nudge (p = {p_value:.2g}), "
        "so it was not randomised afresh with these chances, and estimates are biased. Give iv.randomized "
        "each row's true probability=, or add to given= whatever the targeting used."
    )


# The most groups into which each state column that never changes is divided.
SUBGROUPS = 32


@check(ModelEstimates, "evaluate")
def selective_endings(estimates: ModelEstimates) -> Finding:
    """The Markov model values those who stay as it does everyone else in their state."""
    problem, history, quantities = estimates.problem, estimates.problem.history, estimates.quantities
    if not problem.instrumented or history is None or history.nudges is None:
        return Finding()
    if not history.has_earlier_rows:
        return Finding(*[_NO_EARLIER_ROWS] * (quantities.looks_ahead and bool(history.state)))
    if "coefficient" in (quantities.kind, quantities.term_kind):
        return Finding()
    placed = quantities.kind in ("state", "action") or (quantities.kind == "policy" and quantities.placed)
    remarks = [_AVERAGE_PERSON] if placed and history.moving else []
    if not (quantities.looks_ahead and _endings_are_selective(history.transitions)):
        return Finding(remarks=remarks)
    differ = _leavers_earned_otherwise(history.transitions) or estimates.residual_tests.past < AUTOMATIC_LEVEL
    return Finding(*[f"{_SURVIVORS} {_without_the_model(estimates)}"] * differ, remarks=remarks)


@check(ModelEstimates, "evaluate")
def carry_over(estimates: ModelEstimates) -> Finding:
    """If the state holds all that earlier nudges did, their sum is unrelated to the reward's residual."""
    problem, history = estimates.problem, estimates.problem.history
    if not (problem.instrumented and problem.nudges and history and history.has_earlier_rows):
        return Finding()
    if (
        not estimates.quantities.looks_ahead
        or (p_value := carry_over_p_value(problem.gross)) >= AUTOMATIC_LEVEL
    ):
        return Finding()
    return Finding(
        f"Earlier nudges affect rewards in a way that the state does not hold (p = {p_value:.2g}), as with "
        "fatigue or habit. The Markov model misses that, and may have the wrong sign. Add what carries over "
        f"to the state. {_without_the_model(estimates)}"
    )


def _without_the_model(estimates: ModelEstimates) -> str:
    assert estimates.problem.nudges is not None
    asked = ", without markov=True," * estimates.problem.nudges.markov
    return (
        f"With many episodes, start=iv.FIRST_STATES and a horizon within the logs{asked} need no such model."
    )


def _within(stratum: NDArray[np.integer], columns: Floats, weight: Floats) -> Floats:
    for column in columns.T:
        column -= ratio(np.bincount(stratum, weight * column), np.bincount(stratum, weight))[stratum]
    return columns


def _strata(
    stratum: NDArray[np.integer], columns: Iterable[Variable], rows: NDArray[np.intp]
) -> NDArray[np.integer]:
    for column in columns:
        stratum = np.unique(
            stratum * (SUBGROUPS + 1) + column.groups(SUBGROUPS)[rows] + 1, return_inverse=True
        )[1]
    return stratum


def _leavers_earned_otherwise(history: History) -> bool:
    """Test whether endings are related to the previous reward, among rows of one state."""
    stratum, ranks = (
        _strata(0 * history.rows, history.state, history.rows),
        Variable(history.reward, False).contrasts(1),
    )
    columns = np.hstack([1.0 * history.terminal[history.rows, None], history.centred(ranks, previous=True)])
    columns = _within(stratum, columns, history.mass[history.rows])
    return history.test_uncorrelated(columns[:, :1], columns[:, 1:]) < AUTOMATIC_LEVEL


def _endings_are_selective(history: History) -> bool:
    """Test whether endings depend on the moving state or on the action, within a step and a subgroup.

    Subgroups may end at rates of their own, since each has its own constant in the instrument.
    """
    assert history.links is not None
    steady = (column for column in history.state if column not in history.moving)
    stratum = _strata(history.links.step[history.rows].astype(np.int64), steady, history.rows)
    causes = np.hstack([history.contrasts([history.action], 3), history.contrasts(history.moving, 5)])
    columns = _within(
        stratum, history.centred(np.column_stack([history.terminal, causes])), history.mass[history.rows]
    )
    return history.test_uncorrelated(columns[:, :1], columns[:, 1:]) < AUTOMATIC_LEVEL


_SURVIVORS = (
    "Endings depend on the state or the action, and people differ in lasting ways. The Markov model takes "
    "those whom a policy keeps to be like everyone else, so values may be far off, and even contrasts may "
    "have the wrong sign."
)
_NO_EARLIER_ROWS = (
    "No row is known to follow another, so iv.randomized has no earlier nudges, and trusts the state to tell "
    "what follows an action. That fails if people differ in lasting ways. Fit logs with several steps for "
    "each person, naming episode= and time=, or evaluate at discount=0."
)
_AVERAGE_PERSON = (
    "These describe an average logged person who is placed in the state, and not the people found there, "
    "who may differ in lasting ways. Only columns that never change pick out a subgroup. "
    "start=iv.FIRST_STATES describes the logged people themselves."
)
