"""Which states and actions keep a policy's value from being identified, in words."""

import math
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from ..core.features.contract import FiniteFeatures
from ..core.values.identification import TabularSupport
from ..data.cells.graph import Moves
from ..data.logs.logs import Logs
from ..data.tables.coding import Mask
from ..data.tables.columns import Floats
from ..errors import InputError, listing
from .cures import either, fewer_coefficients, merge_states, tell_states_apart
from .problem import Problem
from .residual_tests import residual_tests

# The history test is made at one discount for all, and so at a looser level than that of its warning.
TYPICAL_DISCOUNT, DOUBT = 0.9, 0.05


def identified_pairs(problem: Problem) -> tuple[Mask, Mask]:
    """Say for which (s, a) the logs determine the mean reward, and for which they lack the next state."""
    engine, features, logs = problem.engine, cast(FiniteFeatures, problem.features), problem.logs
    known = engine.judge(type(features).identified, engine.estimator.features, engine.model.span)
    support = engine.model.support
    if isinstance(support, TabularSupport):
        return known, known & np.asarray(support.unfollowed)
    unfollowed = np.zeros_like(known)
    if logs.followed is not None and not support.all_followed:
        unfollowed[logs.state, logs.action] = True
        unfollowed[logs.state[logs.followed > 0], logs.action[logs.followed > 0]] = False
    return known, unfollowed


def _needed_pairs(cells: Logs, policy: Floats, start: Floats, steps: int | None) -> Mask:
    """Say which pairs the policy can take, going by the logged transitions."""
    moves, present = Moves.of(cells), start > 0
    if policy.ndim == 2:
        return moves.reached(policy > 0, present, (steps or math.inf) - 1)[:, None] & (policy > 0)
    needed = np.zeros(policy.shape[1:], bool)
    for current in policy[:steps]:
        taken = present[:, None] & (current > 0)
        needed, present = needed | taken, moves.after(taken)
    return needed


def explain_pairs(problem: Problem, policy: Floats, start: Floats, steps: int | None) -> str:
    """Name the pairs at fault, each with its cause, and the remedies."""
    cells, shared, width = problem.logs, not problem.features.tabular, problem.features.width
    known, unfollowed = identified_pairs(problem)
    needed = _needed_pairs(cells, policy, start, steps)
    logged = np.zeros_like(needed)
    logged[cells.state, cells.action] = True
    if known[needed].all() and not unfollowed[needed].any():
        # Shared features, or confounded transitions, carry the policy where no logged transition leads.
        needed = policy.reshape(-1, *needed.shape).sum(axis=0) > 0
    causes = {
        "the logs have no row for {}": needed & ~known & ~logged,
        "the instrument does not tell {} apart from the other rows": needed & ~known & logged,
        "rows of {} are censored, and those that continue do not show what follows": unfollowed
        & (needed | shared)
        & (steps != 1),
    }
    found = [cause.format(_pair_names(cells, pairs)) for cause, pairs in causes.items() if pairs.any()]
    several = len(cells.states) > 1
    change = "change the policy or the start" if several else "change the policy"
    advice = either(change, merge_states(problem), fewer_coefficients(problem))
    history = problem.history
    moves = history is not None and bool(history.moving) and problem.instrumented
    if known[needed].all():  # The instrument is not at fault.
        if not found:
            found = ["the fitted transitions lead where the logs do not show the rewards or what follows"]
        if unfollowed.any():
            advice = either(
                "mark those rows with terminal= if they are true endings", "log their next states", change
            )
    elif shared and _nearly_collinear(problem.features.array[logged]):
        advice = (
            "Some features are collinear to within a millionth, as a date is with the constant, and that is "
            "beyond the precision of the fit. Subtract a typical value from such features."
        )
    elif moves and history and history.nudges and problem.num_levels < width:
        advice = tell_states_apart(problem) if logged[needed].all() else advice
    elif cells.basis is None and not cells.crossed and several and problem.num_levels < width:
        advice = f"The instrument has {problem.num_levels:,} levels for {width:,} features. "
        if moves and steps != 1 and _state_is_in_doubt(problem):
            advice += "The previous step casts doubt on the state as an instrument. "
            advice += tell_states_apart(problem)
        else:
            advice += "If the confounder is drawn afresh at each step, list the state's columns in "
            advice += "instrument= too."
    if not known[needed].all():
        found.append(f"the first stage has rank {problem.rank:,} of {width:,}")
    return f"{'; '.join(found)}. {advice}"


def _state_is_in_doubt(problem: Problem) -> bool:
    """Make the history test that a fit with the state in its instrument would face."""
    trusting = replace(problem, logs=replace(problem.logs, crossed=True))
    try:
        return residual_tests(trusting, TYPICAL_DISCOUNT).past < DOUBT
    except InputError:  # That fit would be too large, and has never been tested.
        return False


def _nearly_collinear(features: NDArray[np.float64]) -> bool:
    sample = features[:: len(features) // 20_000 + 1]
    lengths = np.linalg.norm(sample, axis=0)
    sizes = np.linalg.svd(sample / np.where(lengths > 0, lengths, 1), compute_uv=False)
    return bool(((sizes > 1e-13) & (sizes < 1e-5)).any())


def _pair_names(cells: Logs, pairs: NDArray[np.bool_]) -> str:
    if cells.states == (None,):
        return "action " + listing(cells.actions[action] for action in np.flatnonzero(pairs))
    return "(state, action) " + listing(
        ((cells.states[s], cells.actions[a]) for s, a in np.argwhere(pairs)), 12
    )
