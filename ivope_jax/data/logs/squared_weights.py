"""What weighted cells hold beside their moments under w. Two cells with the same key pool into one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.summaries.weights import Weights
from ..rows.weights import cell_weights, ratio
from ..tables.columns import Floats
from ..tables.grouping import pool
from ..tables.shapes import Sums


@dataclass(frozen=True, eq=False, kw_only=True)
class SquaredWeights:
    """Arrays run over the cells, and w is a weight over `unit`.

    Attributes:
        rows: The number of logged rows, of which `first_rows` begin an episode.
        squares: Σw², of which those have `first_squares`.
        mean: The mean reward under w², and `ssd` the squared deviations from it under w².
    """

    unit: float
    rows: Floats
    squares: Floats
    mean: Floats
    ssd: Floats
    first_rows: Floats
    first_squares: Floats

    @staticmethod
    def of_rows(weight: Floats, unit: float, count: Any, reward: Floats, first: Any) -> "SquaredWeights":
        """Take each row, which is repeated `count` times, as a cell."""
        rows, first = np.ones_like(weight) if count is None else count, 0 if first is None else first
        squares = rows * weight**2
        return SquaredWeights(
            unit=unit, rows=rows, squares=squares, mean=reward,
            ssd=np.zeros_like(rows), first_rows=first * rows, first_squares=first * squares,
        )  # fmt: skip

    @staticmethod
    def joined(parts: Sequence[Any]) -> "SquaredWeights":
        """Put parts with one unit end to end."""
        arrays = {name: np.concatenate([vars(part)[name] for part in parts]) for name in parts[0]._arrays}
        return SquaredWeights(unit=parts[0].unit, **arrays)

    @property
    def _arrays(self) -> dict[str, Any]:
        return {name: values for name, values in vars(self).items() if name != "unit"}

    @property
    def sums(self) -> Sums:
        return Sums(self.rows, self.mean, self.ssd, self.squares)

    def take(self, cells: Any) -> "SquaredWeights":
        return replace(self, **{name: values[cells] for name, values in self._arrays.items()})

    def times(self, factor: Any, unit: float) -> "SquaredWeights":
        """Multiply every w by a factor, as a change to this unit does."""
        powers = {"squares": 2, "ssd": 2, "first_squares": 2}
        return replace(self, unit=unit, **{name: vars(self)[name] * factor**k for name, k in powers.items()})

    def pooled(self, cell: NDArray[np.intp]) -> "SquaredWeights":
        """Join those that go to the same cell."""
        squares, mean, ssd = pool(cell, self.squares, self.mean, self.ssd)
        sums: dict[str, Any] = {
            name: np.bincount(cell, vars(self)[name]) for name in ("rows", "first_rows", "first_squares")
        }
        return SquaredWeights(unit=self.unit, squares=squares, mean=mean, ssd=ssd, **sums)

    def in_core(self, count: Floats, mean: Floats) -> Weights | None:
        """Return the core's record, given the moments under w. It is None if every w is one."""
        typical, spread, rows = (ratio(x, count) for x in (self.squares, self.ssd, self.rows))
        return cell_weights(typical, self.mean - mean, spread, rows, np.float64(self.unit))
