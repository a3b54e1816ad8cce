"""Logged columns in one form, for tests that take labels and numbers alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..tables.coding import Coded
from ..tables.columns import Floats

# The groups into which a column of numbers is cut, to be crossed with others.
NUMBER_GROUPS = 4


@dataclass(frozen=True, eq=False)
class Variable:
    """A number for each row of the table, which is NaN where it is missing, and a code if `labelled`."""

    values: Floats
    labelled: bool

    @staticmethod
    def of(column: Any) -> "Variable":
        """Copy coded labels, a pandas categorical or an array of numbers."""
        if isinstance(column, np.ndarray):
            return Variable(column.astype(np.float64), labelled=False)
        known = column.codes < column.ended if isinstance(column, Coded) else column.codes >= 0
        return Variable(np.where(known, column.codes, np.nan), labelled=True)

    @staticmethod
    def crossed(columns: Sequence[Any]) -> "Variable":
        """Copy one column, or make several into one whose labels are the combinations of their `levels`."""
        if len(columns) == 1:
            return Variable.of(columns[0])
        levels = [Variable.of(column).levels() for column in columns]
        codes = levels[0]
        for level in levels[1:]:
            codes = np.unique(codes * (level.max(initial=0) + 2) + level, return_inverse=True)[1]
        return Variable(np.where(np.min(levels, axis=0) < 0, np.nan, codes), labelled=True)

    def levels(self) -> NDArray[np.intp]:
        """Return a code for each label, or for each of a few ranges of a number, and -1 if it is missing."""
        return self.groups(len(self.values) if self.labelled else NUMBER_GROUPS)

    def groups(self, most: int, order_by: Floats | None = None) -> NDArray[np.intp]:
        """Return codes below `most` that merge neighbouring values, and -1 where the value is missing.

        With `order_by`, labels are neighbours if their means of it are close.
        """
        known = ~np.isnan(self.values)
        codes = (
            self.values[known].astype(np.intp)
            if self.labelled
            else np.unique(self.values[known], return_inverse=True)[1]
        )
        rows = np.bincount(codes)
        order = np.flatnonzero(rows)
        if len(order) > most and self.labelled and order_by is not None:
            order = order[np.argsort(np.bincount(codes, np.nan_to_num(order_by[known]))[order] / rows[order])]
        merged, result = np.zeros(len(rows), np.intp), np.full(len(known), -1)
        middles = (np.cumsum(rows[order]) - rows[order] / 2) / max(len(codes), 1)
        merged[order] = (
            np.arange(len(order))
            if len(order) <= most
            else np.unique((middles * most).astype(int), return_inverse=True)[1]
        )
        result[known] = merged[codes]
        return result

    def contrasts(self, most: int, order_by: Floats | None = None) -> Floats:
        """Return up to `most` dummies for its groups, or the rank of a number. Missing rows are NaN."""
        groups = self.groups(most + 1 if self.labelled else 16, order_by)[:, None]
        columns = groups == np.arange(1, groups.max(initial=0) + 1) if self.labelled else groups
        return np.where(groups < 0, np.nan, columns)
