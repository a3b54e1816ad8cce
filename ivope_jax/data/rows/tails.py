"""The most extreme rewards, which the moments of a cell cannot show."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ...core.statistics.concentration import TAIL
from ..tables.columns import Floats

# Tails are read only if the range allows one row this share of the rewards' variance.
LEAST_SHARE = 0.002
MEDIAN_SAMPLE = 1000


@dataclass(frozen=True)
class Tails:
    """How far the lowest and the highest rewards lie from the median, times their weights, furthest first.

    Both are empty if no reward is far enough out to matter.
    """

    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @staticmethod
    def of(
        reward: Floats,
        count: Floats | None,
        weight: Floats | None,
        bounds: tuple[float, float],
        squares: float,
    ) -> "Tails":
        """Read the tails of some rows if their range is wide, given their sum of squared deviations.

        Weights are at most one, and that sum is under their squares.
        """
        if not len(reward) or (bounds[1] - bounds[0]) ** 2 <= LEAST_SHARE * squares:
            return Tails()
        return Tails.read(reward, count, weight)

    @staticmethod
    def read(reward: Floats, count: Floats | None, weight: Floats | None = None) -> "Tails":
        """Read the tails of one or more rows, whatever their range."""
        deviation = reward - _median(reward, count)
        deviation = deviation if weight is None else weight * deviation
        return Tails(furthest(-deviation, count), furthest(deviation, count))

    def times(self, factor: float) -> "Tails":
        """Multiply every weight by a factor."""
        return Tails(*(tuple(factor * size for size in side) for side in (self.low, self.high)))

    @staticmethod
    def merged(chunks: Iterable["Tails | None"]) -> "Tails | None":
        """Join the tails of chunks, each measured from its own median. None if any is unknown."""
        low: list[float] = []
        high: list[float] = []
        for chunk in chunks:
            if chunk is None:
                return None
            low += chunk.low
            high += chunk.high
        return Tails(*(tuple(sorted(side, reverse=True)[:TAIL]) for side in (low, high)))


def sum_of_squares(count: Floats, mean: Floats, ssd: Floats) -> float:
    """Return the squared deviations of all the rewards from their mean, given the cells' moments."""
    centre = (count * mean).sum() / max(count.sum(), 1)
    return float((ssd + count * (mean - centre) ** 2).sum())


def _median(reward: Floats, count: Floats | None) -> float:
    if count is None:
        # A fixed random sample, since evenly spaced rows could all be the same step of their episodes.
        few = len(reward) <= MEDIAN_SAMPLE
        return float(np.median(reward if few else np.random.default_rng(0).choice(reward, MEDIAN_SAMPLE)))
    order = np.argsort(reward)
    below = np.cumsum(count[order])
    return float(reward[order[np.searchsorted(below, below[-1] / 2)]])


def furthest(deviation: Floats, count: Floats | None, most: int = TAIL) -> tuple[float, ...]:
    """Return the greatest of some positive values, in falling order."""
    # The least of the maxima of so many blocks leaves few rows to sort, and at least that many.
    blocks = deviation[: len(deviation) // most * most].reshape(most, -1)
    floor = blocks.max(axis=1, initial=0).min()
    rows = np.flatnonzero(deviation >= floor if floor > 0 else deviation > 0)
    rows = rows[np.argsort(-deviation[rows])[:most]]
    times = 1 if count is None else np.minimum(np.ceil(count[rows]), most).astype(int)
    return tuple(np.repeat(deviation[rows], times)[:most].tolist())
