"""The probabilities given to `iv.randomized` disagree with the logged nudges."""

import numpy as np

from ..data.rows.missing import in_rows
from ..problems.problem import Problem
from .contract import AUTOMATIC_LEVEL, Finding, check


@check(Problem, "fit")
def stated_chances(problem: Problem) -> Finding:
    history = problem.history
    if history is None or history.nudges is None or (nudges := history.nudges).stated is None:
        return Finding()
    cure = "Correct probability=, or leave it out to estimate the chances within given=."
    if nudges.impossible:
        return Finding(f"In {in_rows(nudges.impossible)}, the logged nudge had a stated chance of 0. {cure}")
    settings = np.hstack([nudges.stated[:, :1], history.contrasts(history.state, 6), history.periods(4)])
    against = np.column_stack([np.ones(len(history.rows)), history.centred(settings)])
    if (p_value := history.test_uncorrelated(nudges.centred[history.rows, :3], against)) >= AUTOMATIC_LEVEL:
        return Finding()
    return Finding(
        f"The logged nudges disagree with their stated probabilities (p = {p_value:.2g}), overall or in some "
        f"states or periods. The instrument is then not centred, and estimates are biased. {cure}"
    )
