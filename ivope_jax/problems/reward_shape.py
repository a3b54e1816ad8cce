"""The spread and the tails of the logged rewards, whatever the policy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.rows.tails import Tails, sum_of_squares
from ..data.tables.coding import Mask
from ..data.tables.columns import Floats
from .value_range import Range


@dataclass(frozen=True)
class RewardShape:
    """What is known of the rewards' shape.

    Attributes:
        squares: Their sum of squared deviations.
        low: As in `Tails`, like `high`. Only the ends of the range, if the logs came as cells.
    """

    rows: float
    squares: float
    low: Floats
    high: Floats
    from_rows: bool

    @staticmethod
    def of(count: Any, total: Any, ssd: Any, bounds: Range, tails: Tails | None) -> "RewardShape":
        rows, squares = count.sum(), sum_of_squares(count, total / np.where(count > 0, count, 1), ssd)
        ends = np.abs(np.asarray(bounds) - total.sum() / rows)
        low, high = (tails.low or ends[:1], tails.high or ends[1:]) if tails else (ends[:1], ends[1:])
        return RewardShape(rows, squares, np.asarray(low), np.asarray(high), from_rows=tails is not None)

    @property
    def tail(self) -> Floats:
        """The heavier side."""
        return max(self.low, self.high, key=lambda side: float(side @ side))

    @property
    def furthest(self) -> float:
        return float(max(self.low[0], self.high[0]))

    def within_noise(self, residual_squares: Floats) -> Mask:
        """Say where the tail can be part of the noise, and not explained or in states that do not matter."""
        typical = self.tail[2:]
        return residual_squares >= max(0.1 * typical @ typical, 0.01 * self.tail[0] ** 2)
