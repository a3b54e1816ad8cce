"""A nudge that was randomised afresh cannot be related to anything that came before it."""

import numpy as np

from ..data.rows.variables import Variable
from ..problems.problem import Problem
from .contract import AUTOMATIC_LEVEL, Finding, check


@check(Problem, "evaluate")
def predictable_nudge(problem: Problem) -> Finding:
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
