"""The variables of a per-row fit's logs, as the tables that formulas and policies read."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..logs.logs import Logs
from ..tables.columns import Floats
from .style import Style
from .variables import (
    columns_of,
    distinct_rows,
    sum_by,
    take,
)


@dataclass(frozen=True, eq=False)
class DistinctRows:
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
    def of(frame: pd.DataFrame, count: Floats, unweighted: Floats | None = None) -> "DistinctRows":
        examples, kinds = distinct_rows(columns_of(frame), len(frame))
        rows = None if unweighted is None else sum_by(kinds, unweighted)
        return DistinctRows(take(frame, examples), sum_by(kinds, count), kinds, rows)

    @property
    def rows(self) -> Floats:
        """How many logged rows each stands for, whatever they weigh."""
        return self.count if self.unweighted is None else self.unweighted


@dataclass(frozen=True, eq=False, kw_only=True)
class Frames:
    """The values behind the keys of some `logs`.

    Attributes:
        cells: The variables in each cell, whose rows share a weight. Its kinds are of the rows in use.
        reward: That of each of those rows, and `count` the logged rows that it stands for.
        arrivals: The distinct next states. None if the logs say nothing of what followed a row.
        successor: For each cell its row of `arrivals`, or -1 if it has none.
        next_action: For each cell the action of the next row, which may be missing. None unless the rows
            are linked into episodes and clustered.
        logged: The states and actions of the `start_rows`, censored ones included.
        first: Those with which episodes begin, or None without episodes.
        whole: With `iv.randomized`, for which each row is a cell, the variables in every row of the table.
        carried: The state columns that are only absorbed.
    """

    logs: Logs
    cells: DistinctRows
    reward: Floats
    count: Floats
    arrivals: pd.DataFrame | None
    successor: NDArray[np.intp]
    next_action: pd.DataFrame | None
    logged: DistinctRows
    first: DistinctRows | None
    whole: pd.DataFrame | None
    carried: tuple[str, ...]
    style: Style

    def earning(self, logs: Logs) -> "Frames":
        """Take the rewards of `Logs.earning`."""
        assert logs.outcomes is not None and logs.cell_of_row is not None
        return replace(self, logs=logs, reward=logs.outcomes.added(logs.outcome)[logs.cell_of_row >= 0])
