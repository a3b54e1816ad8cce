"""The record that every way of reading logs ends in."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Labels = tuple[Hashable, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Cells:
    """Checked logs, grouped by (cluster, state, level, action, next state), with the labels of the codes.

    The arrays from `state` to `ssd` have one entry per occupied cell. Labels are plain Python values.

    Attributes:
        states: Labels of the state codes. A bandit has the one state `None`.
        levels: Labels of the instrument levels in use; when `crossed`, of the columns other than the state.
        crossed: Whether the instrument is the pair (state, level).
        next_state: With S states, S marks an ending and S + 1 a censored row that was kept.
            None if the logs say nothing of what followed a row.
        cluster: Codes below `num_clusters`, each in use. None for independent rows.
        count: Rows in the cell, at least one.
        mean: Their mean reward.
        ssd: The sum of their rewards' squared deviations from that mean.
        logged_states: Rows in each state, counted before censoring.
        first_states: Episodes that begin in each state, counted before censoring. None without episodes.
        reward_range: The least and the greatest reward.
        left_out: Rows left out, by a reason that completes "12 rows left out: ...".
        instrument_fixed: Whether episodes have several steps and none sees the instrument change, the state
            apart. None where the logs cannot tell.
        concerns: The warnings that reading gave, for reports to repeat.
        states_declared: Whether the user gave the states' order; likewise `actions_declared`.
    """

    states: Labels
    actions: Labels
    levels: Labels
    crossed: bool
    state: NDArray[np.int32]
    action: NDArray[np.int32]
    level: NDArray[np.int32]
    next_state: NDArray[np.int32] | None
    cluster: NDArray[np.int32] | None
    num_clusters: int
    count: NDArray[np.float64]
    mean: NDArray[np.float64]
    ssd: NDArray[np.float64]
    logged_states: NDArray[np.float64]
    first_states: NDArray[np.float64] | None
    reward_range: tuple[float, float]
    left_out: Mapping[str, int] = field(default_factory=dict)
    instrument_fixed: bool | None = None
    concerns: tuple[str, ...] = ()
    states_declared: bool = False
    actions_declared: bool = False
