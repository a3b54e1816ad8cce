"""The record that every way of reading logs ends in."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.summaries.two_way import TwoWay
from ...core.summaries.weights import Weights
from ..rows.facts import Facts
from ..rows.history import History
from ..rows.start_rows import StartRows
from ..tables.coding import Coded
from ..tables.columns import Floats

Labels = tuple[Hashable, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Cells:
    """Checked logs, grouped by (cluster, state, level, action, next state), with the labels of the codes.

    The arrays from `state` to `ssd` have one entry per occupied cell. Labels are plain Python values.

    Attributes:
        states: Labels of the state codes. A bandit has the one state `None`.
        state_columns: The columns that the states came from; likewise `action_columns`.
        named: Whether those are the user's names, and not a cell table's own.
        orders: For each of them that holds ordered categories, its labels in that order.
        levels: Labels of the instrument levels in use; when `crossed`, of the columns other than the state.
        crossed: Whether the instrument is the pair (state, level).
        next_state: With S states, S marks an ending and S + 1 a censored row that was kept.
            None if the logs say nothing of what followed a row.
        cluster: Codes without gaps. None for independent rows.
        num_clusters: Their number or, of two ways, that in the way which has fewer.
        count: Rows in the cell, at least one.
        mean: Their mean reward.
        ssd: The sum of their rewards' squared deviations from that mean.
        weights: None if all rows weigh the same. Otherwise each counts by its weight, here and below.
        ways: For two-way clusters, whose crossing is then `cluster`.
        logged_states: Rows in each state, counted before censoring.
        first_states: Episodes that begin in each state, counted before censoring. None without episodes.
        start_rows: The cells before censoring, whose states are `start_row_state`.
        basis: If the instrument is a basis, its row for each level. The levels then have no labels.
        followed: With a basis and kept censored rows, each cell's weight in the fit of the transitions.
        row_keys: As in `Tally`.
        states_declared: Whether the user gave the states' order; likewise `actions_declared`.
    """

    states: Labels
    actions: Labels
    state_columns: Labels
    action_columns: Labels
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
    weights: Weights | None
    ways: TwoWay | None
    logged_states: NDArray[np.float64]
    first_states: NDArray[np.float64] | None
    start_rows: StartRows
    start_row_state: NDArray[Any]
    facts: Facts
    basis: Any = None
    followed: Floats | None = None
    history: History | None = None
    row_keys: Mapping[str, Coded] | None = None
    states_declared: bool = False
    actions_declared: bool = False
    named: bool = True
    orders: Mapping[Hashable, Labels] = field(default_factory=dict)

    @property
    def full_level(self) -> NDArray[np.int64]:
        """Each cell's level, counting each state's apart if they are crossed."""
        return self.level + self.crossed * len(self.levels) * self.state.astype(np.int64)
