"""What a learned table gains in each state: the change in value if today's policy gives way there alone."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from ...data.policies.logged import as_logged, logged_shares
from ...data.tables.columns import Floats
from ...problems.estimates import Estimates
from ...problems.evaluating import evaluate
from ...problems.problem import Problem

MOST_STATES = 40


def gains_by_state(
    problem: Problem, policy: Floats, discount: float, start: object, horizon: int | None
) -> tuple[NDArray[np.intp], Estimates]:
    """Return the most logged states, in their order, and a row for each. Any cost is in the `problem`."""
    logs = problem.logs
    rows = np.bincount(logs.state, logs.count, len(policy))
    shown = np.sort(np.argsort(-rows, kind="stable")[:MOST_STATES])
    # These are the rows of the table that `as_logged` passes to a change.
    state, action = np.nonzero(logged_shares(logs))

    def change(place: int, _: object) -> dict[object, Floats]:
        return {
            label: np.where(state == place, policy[place, x], action == x)
            for x, label in enumerate(logs.actions)
        }

    policies = {place: as_logged(partial(change, place)) for place in shown.tolist()} | {-1: as_logged()}
    values = evaluate(problem, policies, discount, start, horizon, None)
    return shown, values.contrast(values.names[:-1], range(len(shown)), [len(shown)] * len(shown))
