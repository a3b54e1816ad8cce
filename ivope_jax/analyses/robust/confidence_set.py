"""A set of values that need not be an interval."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ...report.tables import number

Pieces = tuple[tuple[float, float], ...]
WHOLE_LINE: Pieces = ((-math.inf, math.inf),)
# Takes what the user must be told about one row's set.
Note = Callable[[str], None]
NOT_DETERMINED = "the instrument does not determine this, so the set is the whole line."


@dataclass(frozen=True, repr=False)
class ConfidenceSet:
    """The values that the logs do not rule out. It may be unbounded, in pieces or empty.

    It comes from `Evaluation.robust_set`. `value in confidence_set` tests one value.
    """

    _pieces: Pieces

    @property
    def intervals(self) -> list[tuple[float, float]]:
        """The (low, high) of each piece, from left to right. An end may be infinite."""
        return [(float(low), float(high)) for low, high in self._pieces]

    def __contains__(self, value: float) -> bool:
        return any(low <= value <= high for low, high in self._pieces)

    def __repr__(self) -> str:
        ends = [end for piece in self._pieces for end in piece if math.isfinite(end)]
        # Show the digits in which the ends differ, however far they are from zero.
        detail = min(ends[-1] - ends[0], *map(abs, ends)) if len(ends) > 1 else None

        def written(low: float, high: float) -> str:
            left, right = (number(end, detail).replace(",", "") for end in (low, high))
            return f"{'(' if math.isinf(low) else '['}{left}, {right}{')' if math.isinf(high) else ']'}"

        return f"ConfidenceSet({' or '.join(written(*piece) for piece in self._pieces) or 'empty'})"


def widened(pieces: Pieces, estimate: float, margin: float) -> Pieces:
    """Add an independent error: in quadrature to the piece that holds the estimate, and whole to others."""
    if not margin:
        return pieces
    wider: list[tuple[float, float]] = []
    for low, high in pieces:
        if low <= estimate <= high:
            low, high = (
                estimate - math.hypot(estimate - low, margin),
                estimate + math.hypot(high - estimate, margin),
            )
        else:
            low, high = low - margin, high + margin
        if wider and low <= wider[-1][1]:
            low, high = min(low, wider[-1][0]), max(high, wider.pop()[1])
        wider.append((low, high))
    return tuple(wider)
