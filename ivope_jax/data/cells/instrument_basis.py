"""An `instrument=` for `iv.fit` that is a basis computed from the rows, and not a set of levels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import InputError, listing
from ..rows.nudges import Nudges
from ..rows.screening import Blanks, Columns, Screened
from ..tables.coding import Coded
from ..tables.columns import read_numbers


@dataclass(frozen=True)
class InstrumentBasis:
    """A constant and some numeric columns. Subclasses compute other bases.

    Attributes:
        columns: Those that it reads, which every row must fill.
    """

    columns: tuple[str, ...]

    @property
    def instruments(self) -> tuple[str, ...]:
        """Those of its columns that move the action."""
        return self.columns

    def excusing(self, blanks: Blanks, table: Columns) -> Blanks:
        """Return the missing values, less any that it can do without."""
        return blanks

    def matrix(self, rows: Screened, state: Coded) -> Any:
        """Return ψ for every row of the table, dense or SciPy sparse. Incomplete rows are not read."""
        numbers = [read_numbers(rows.columns.raw[name], name) for name in self.columns]
        return np.column_stack([np.ones(len(state.codes)), *numbers])

    def build(self, rows: Screened, state: Coded, coded: Mapping[Any, Coded]) -> tuple[Any, Nudges | None]:
        """Return the checked `matrix`, and the randomisation behind it if there is one."""
        from scipy import sparse

        given = self.matrix(rows, state)
        matrix = sparse.csr_array(given, dtype=float) if sparse.issparse(given) else np.asarray(given, float)
        if matrix.ndim != 2 or matrix.shape[0] != len(state.codes):
            raise InputError(
                f"The instrument's basis has shape {matrix.shape} for {len(state.codes):,} rows."
            )
        if not np.isfinite(abs(matrix).sum(axis=1)[rows.complete]).all():
            raise InputError(
                f"The instrument's basis from {listing(self.columns)} is not finite in every row."
            )
        return matrix, None
