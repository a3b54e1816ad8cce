"""What the results of further analyses of an evaluation share."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..report.tables import MOST_ROWS, Reported, number
from .estimates import Estimates


class Analysis(Reported):
    """A result with one entry for each row of an evaluation."""

    __slots__ = ("_estimates",)

    def __init__(self, estimates: Estimates) -> None:
        self._estimates = estimates

    @property
    def names(self) -> NDArray[np.object_]:
        """The rows' names."""
        return np.fromiter(self._estimates.names, object)

    def _table(self, *columns: Sequence[str]) -> list[list[object]]:
        return [
            [name, *(column[row] for column in columns if row < MOST_ROWS)]
            for row, name in enumerate(self._estimates.names)
        ]


def written(values: NDArray[np.float64], errors: NDArray[np.float64] | None = None) -> list[str]:
    """Write the entries of a column that a report shows, to the precision that their errors warrant."""
    shown = enumerate(values[:MOST_ROWS])
    return [number(value, None if errors is None else errors[row]) for row, value in shown]
