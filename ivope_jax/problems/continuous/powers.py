"""Functions of a few columns, such as the action: dummies for their levels, times powers of the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial.hermite_e import hermevander
from numpy.typing import NDArray

from ...data.formulas.frames import DistinctRows
from ...data.formulas.variables import describe_row, distinct_rows, stack, take
from ...data.tables.columns import Floats
from ...errors import InputError, listing
from .coordinates import MOST_VALUES, Coordinate, in_units, is_discrete


@dataclass(frozen=True, eq=False)
class Powers:
    """The terms come in order of their total degree.

    Attributes:
        levels: The logged combinations of the discrete columns, sorted. There is one if there are none.
    """

    levels: pd.DataFrame
    continuous: tuple[Coordinate, ...]

    @staticmethod
    def of(rows: DistinctRows, names: Sequence[str]) -> "Powers":
        frame = rows.frame
        discrete = [x for x in names if is_discrete(frame[x])]
        levels = take(frame, distinct_rows((frame[x].values for x in discrete), len(frame))[0], discrete)
        levels = levels.sort_values(discrete, ignore_index=True)
        return Powers(levels, tuple(Coordinate.of(rows, name) for name in names if name not in discrete))

    def monomials(self, degree: int) -> list[tuple[int, ...]]:
        """Return each product of up to so many continuous columns, as their places."""
        places = range(len(self.continuous))
        return [x for total in range(degree + 1) for x in combinations_with_replacement(places, total)]

    def degrees(self, degree: int) -> list[int]:
        """Return that of each term."""
        return [len(monomial) for monomial in self.monomials(degree) for _ in range(len(self.levels))]

    def names(self, degree: int) -> list[str]:
        levels = [describe_row(self.levels, row) * bool(self.levels.size) for row in range(len(self.levels))]
        powers = (" ".join(str(self.continuous[j].name) for j in x) for x in self.monomials(degree))
        return [" × ".join(filter(None, (level, power))) for power in powers for level in levels]

    def __call__(self, frame: pd.DataFrame, degree: int) -> Floats:
        dummies = np.eye(len(self.levels))[self._codes(frame)]
        # Hermite's polynomials span what powers do, and are far less collinear.
        each = hermevander(in_units(self.continuous, frame), degree)
        places = np.arange(len(self.continuous))
        orders = (np.bincount(np.array(x, int), minlength=len(places)) for x in self.monomials(degree))
        return np.hstack([dummies * each[:, places, order].prod(axis=1)[:, None] for order in orders])

    def _codes(self, frame: pd.DataFrame) -> NDArray[np.intp]:
        both = stack(self.levels, frame)
        columns = (self._snapped(both[name].values, name) for name in both)
        kinds = distinct_rows(columns, len(both))[1][len(self.levels) :]
        if (unknown := kinds >= len(self.levels)).any():
            logged = (describe_row(self.levels, row) for row in range(len(self.levels)))
            raise InputError(
                f"{describe_row(frame, int(unknown.argmax()), self.levels)} was never logged. An action with "
                f"{MOST_VALUES} values or fewer counts as discrete, so choose among "
                f"{listing(logged, 10)}. To go between them, give features= or use iv.fit_formula."
            )
        return kinds

    def _snapped(self, values: Any, name: str) -> Any:
        """Take 0.1 for the logged level that single precision made of it."""
        if not isinstance(values, np.ndarray):
            return values
        logged = np.unique(self.levels[name])
        nearest = logged[np.abs(values[:, None] - logged).argmin(axis=1)]
        return np.where(np.isclose(values, nearest, rtol=1e-7, atol=0), nearest, values) + 0.0
