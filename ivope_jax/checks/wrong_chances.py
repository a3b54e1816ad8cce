"""The chances that `iv.randomized` was given, or estimated, disagree with the logged nudges."""

import numpy as np

from ..data.rows.history import History
from ..data.rows.missing import in_rows
from ..data.tables.columns import Floats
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
