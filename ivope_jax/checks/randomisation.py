"""Whether a nudge was randomised as the user says, and stays so among those who remain."""

import numpy as np

from ..data.rows.history import History
from ..data.rows.missing import in_rows
from ..data.rows.variables import Variable
from ..data.tables.columns import Floats
from ..problems.estimates import Estimates
from ..problems.problem import Problem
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
    stated = [] if nudges.stated is None else [nudges.stated[:, :1]]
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


@check(Estimates, "evaluate")
def selective_endings(estimates: Estimates) -> Finding:
    """What `iv.randomized` cannot promise of a level, as opposed to a contrast."""
    problem, history, quantities = estimates.problem, estimates.problem.history, estimates.quantities
    if not problem.instrumented or history is None or history.nudges is None:
        return Finding()
    if not history.has_earlier_rows:
        return Finding(*[_NO_EARLIER_ROWS] * (quantities.looks_ahead and bool(history.state)))
    if quantities.kind not in ("policy", "state", "action"):
        return Finding()
    placed = quantities.kind != "policy" or quantities.placed
    remarks = [_AVERAGE_PERSON] if placed and history.moving else []
    if not (quantities.looks_ahead and _endings_are_selective(history.transitions)):
        return Finding(remarks=remarks)
    return Finding(*[_SURVIVORS] * (estimates.residual_tests.past < AUTOMATIC_LEVEL), remarks=remarks)


def _endings_are_selective(history: History) -> bool:
    """Test whether endings depend on the moving state or on the action, within a step and a subgroup.

    Subgroups may end at rates of their own, since each has its own constant in the instrument.
    """
    assert history.links is not None
    stratum = history.links.step[history.rows].astype(np.int64)
    for column in history.state:
        if column not in history.moving:
            stratum = stratum * (SUBGROUPS + 1) + column.groups(SUBGROUPS)[history.rows] + 1
            stratum = np.unique(stratum, return_inverse=True)[1]
    causes = np.hstack([history.contrasts([history.action], 3), history.contrasts(history.moving, 5)])
    columns, weight = (
        history.centred(np.column_stack([history.terminal, causes])),
        history.mass[history.rows],
    )
    for column in columns.T:
        column -= np.bincount(stratum, weight * column)[stratum] / np.bincount(stratum, weight)[stratum]
    return history.test_uncorrelated(columns[:, :1], columns[:, 1:]) < AUTOMATIC_LEVEL


_SURVIVORS = (
    "Endings depend on the state or the action, and the logs show a lasting confounder. So those who stay "
    "are not like those who start, and a policy's own value may be off by several standard errors. "
    "Differences between policies suffer far less: use result.contrast(a, b)."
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
