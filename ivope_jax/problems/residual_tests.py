"""Tests of the Bellman residual against the previous step and against the calendar, from one pass."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.statistics.orthogonality import residual_moments
from ..data.matrices.padding import padded, padded_size
from ..data.rows.history import wald_p_value
from ..data.rows.two_way import variance_for_test
from .problem import Problem

ACTION_COLUMNS, STATE_COLUMNS, PERIOD_COLUMNS = 3, 7, 6


@dataclass(frozen=True)
class ResidualTests:
    """What the tests found.

    Attributes:
        past: The p-value for the residual being unrelated to the previous action and state.
        action_z: The largest z statistic among the previous action's columns; likewise `state_z`.
        calendar: The p-value for the residual's mean being the same at all times.
    """

    past: float
    action_z: float
    state_z: float
    calendar: float


def residual_tests(problem: Problem, discount: float) -> ResidualTests:
    """Test the two-stage fit that trusts the state, under one fixed policy. The logs must be in episodes."""
    if (tested := problem.feature_map.discount_to_test(problem, discount)) is None:
        return ResidualTests(past=1.0, action_z=0.0, state_z=0.0, calendar=1.0)
    history = problem.history and problem.history.transitions
    assert history is not None
    groups = [
        history.centred(history.contrasts([history.action], ACTION_COLUMNS), previous=True),
        history.centred(history.contrasts(history.moving, STATE_COLUMNS), previous=True),
        history.centred(history.periods(PERIOD_COLUMNS)),
    ]
    summary, features, policy = problem.by_transition()
    variables = np.zeros((ACTION_COLUMNS + STATE_COLUMNS + PERIOD_COLUMNS, len(summary.count)))
    used = np.hstack(groups).T
    variables[: len(used), : used.shape[1]] = used
    sums, sizes = problem.engine.judge(residual_moments, summary, features, policy, variables, tested)
    action, state, periods, _ = np.split(
        np.arange(len(sums)), np.cumsum([group.shape[1] for group in groups])
    )
    squared = np.ones(len(history.rows)) if history.weight is None else history.weight[history.rows] ** 2
    # Rewards that the fit explains exactly leave residuals that are only round-off.
    sizes = np.where(sizes > 1e-20 * (history.reward[history.rows] ** 2 @ squared), sizes, 0)
    squares, units = variance_for_test(sums, history.ways)

    def p_value(chosen: NDArray[np.intp]) -> float:
        return (
            wald_p_value(sums[chosen].sum(axis=1), squares[np.ix_(chosen, chosen)], units, sizes[chosen])
            if len(chosen)
            else 1.0
        )

    spread = np.diag(squares)
    z = np.abs(sums.sum(axis=1)) / np.sqrt(np.where((spread > 1e-8 * sizes) & (sizes > 0), spread, np.inf))
    return ResidualTests(
        past=p_value(np.append(action, state)),
        action_z=float(z[action].max(initial=0)),
        state_z=float(z[state].max(initial=0)),
        calendar=p_value(periods),
    )


def carry_over_p_value(problem: Problem) -> float:
    """Test the reward's residual, in the fit on `iv.randomized`, against the sum of all earlier nudges."""
    history, logs, engine = problem.history, problem.logs, problem.engine
    assert history is not None and history.nudges is not None and history.unit is not None
    rows = logs.keys["level"].labels[logs.level]
    earlier = history.sums_so_far(history.nudges.centred[:, :ACTION_COLUMNS])[rows]
    summary = replace(engine.estimator.summary, followed=None)
    if summary.cluster is None:
        unit: Any = padded(np.unique(history.unit[rows], return_inverse=True)[1], "edge")
        summary = summary.clustered_by(unit, padded_size(int(unit.max()) + 1))
    policy = problem.feature_map.any_policy() if problem.features.finite else None
    arguments = summary, engine.estimator.features, policy, padded(earlier).T, 0.0
    sums, sizes = engine.judge(residual_moments, *arguments)
    sizes = np.where(sizes > 1e-20 * (np.asarray(summary.total) ** 2).sum(), sizes, 0)
    return wald_p_value(sums.sum(axis=1), *variance_for_test(sums, logs.ways), sizes)
