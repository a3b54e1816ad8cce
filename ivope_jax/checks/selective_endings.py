"""What `iv.randomized` cannot promise of a level, as opposed to a contrast."""

import numpy as np

from ..data.rows.history import History
from ..problems.estimates import Estimates
from .contract import AUTOMATIC_LEVEL, Finding, check

# The most groups into which each state column that never changes is divided.
SUBGROUPS = 32


@check(Estimates, "evaluate")
def selective_endings(estimates: Estimates) -> Finding:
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
