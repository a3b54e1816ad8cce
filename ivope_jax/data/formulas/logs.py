"""The checked and pooled rows of a per-row fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...core.summaries.two_way import TwoWay
from ...core.summaries.weights import Weights
from ..rows.facts import Facts
from ..rows.history import History
from ..rows.start_rows import StartRows
from ..rows.weights import RowCount
from ..tables.columns import Floats
from .style import Style
from .variables import (
    columns_of,
    distinct_rows,
    sum_by,
    take,
)


@dataclass(frozen=True, eq=False)
class Weighted:
    """Distinct rows, and how many logged rows each stands for, or their total weight.

    Attributes:
        unweighted: With weights, how many logged rows that is.
        kinds: For each row that they were made from, its place among them.
    """

    frame: pd.DataFrame
    count: Floats
    kinds: NDArray[np.intp]
    unweighted: Floats | None = None

    @staticmethod
    def of(frame: pd.DataFrame, count: Floats, weight: Floats | None = None) -> "Weighted":
        return Weighted.grouped(frame, *distinct_rows(columns_of(frame), len(frame)), count, weight)

    @staticmethod
    def grouped(frame: pd.DataFrame, examples: Any, kinds: Any, count: Floats, weight: Any) -> "Weighted":
        frame, rows = take(frame, examples), sum_by(kinds, count)
        if weight is None:
            return Weighted(frame, rows, kinds)
        return Weighted(frame, sum_by(kinds, count * weight), kinds, rows)

    @property
    def rows(self) -> Floats:
        """How many logged rows each stands for, whatever they weigh."""
        return self.count if self.unweighted is None else self.unweighted


@dataclass(frozen=True, eq=False, kw_only=True)
class FormulaLogs:
    """Checked logs, in cells of rows that differ only in their reward.

    Attributes:
        cells: The formulas' variables in each cell.
        reward: That of each row in use, and `count` the logged rows that it stands for, or their weight.
        total: The sum of each cell's rewards.
        ssd: The sum of their squared deviations from the cell's mean.
        cluster: Codes without gaps, or None for independent rows.
        weights: None if all rows weigh the same. Otherwise a cell's rows share a weight, by which they count.
        ways: For two-way clusters, whose crossing is then `cluster`.
        endings: The terminal rows.
        arrivals: The distinct next states. None if the logs say nothing of what followed a row.
        successor: For each cell its row of `arrivals`, or -1 if it has none.
        next_action: For each cell the action of the next row, which may be missing. None unless the rows
            are linked into episodes and clustered.
        logged: The states and actions of all complete rows, censored ones included.
        first: Those with which episodes begin, or None without episodes.
        start_rows: The rows behind `logged`.
        followed: With kept censored rows, each cell's weight in the fit of the transitions.
        basis: That of `iv.randomized`, for which each row is a cell.
        whole: With that, the variables in every row of the table, and the rows that are cells.
        history_cells: The cell of each of the history's transitions.
        carried: The state columns that are only absorbed.
        steps: The table's rows in use, whatever their counts, or None without episodes.
    """

    cells: Weighted
    reward: Floats
    count: Floats
    total: Floats
    ssd: Floats
    cluster: NDArray[np.int32] | None
    weights: Weights | None
    ways: TwoWay | None
    endings: RowCount
    arrivals: pd.DataFrame | None
    successor: NDArray[np.intp]
    next_action: pd.DataFrame | None
    logged: Weighted
    first: Weighted | None
    start_rows: StartRows
    followed: Floats | None
    kept_censored: int
    basis: Any
    whole: tuple[pd.DataFrame, NDArray[np.intp]] | None
    history: History | None
    history_cells: NDArray[np.intp] | None
    carried: tuple[str, ...]
    steps: int | None
    style: Style
    facts: Facts
